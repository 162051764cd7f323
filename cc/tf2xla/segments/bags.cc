#include "cc/tf2xla/segments/bags.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

#include "cc/ops/families/by_id/bags.h"
#include "cc/ops/gpu/padding_kernel.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/reductions/all.h"
#include "cc/tf2xla/segments/segment_slices.h"
#include "cc/tf2xla/segments/sparse_indices.h"

namespace tro {
namespace {

constexpr char kBagTarget[] = "tro_bags";
constexpr char kRowDotTarget[] = "tro_row_dots";

struct BagHeader {
  BagProblem problem;  // At the bounds.
  int64_t has_weights;
};

// After the header come the true sizes, then the table, ids, groups and
// weights.
absl::Status ExecuteBags(const void* const* operands, void* const* outputs) {
  const auto& header = *static_cast<const BagHeader*>(operands[0]);
  const auto* sizes = static_cast<const int64_t*>(operands[1]);
  BagProblem problem = header.problem;
  for (int64_t* size :
       {&problem.lookup.rows, &problem.groups.rows, &problem.groups.segments}) {
    *size = std::clamp<int64_t>(*sizes++, 0, *size);
  }
  problem.lookup.table = operands[2];
  problem.lookup.ids = operands[3];
  problem.groups.data = operands[4];
  if (header.has_weights) problem.weights = operands[5];
  problem.output = outputs[0];
  // Some of XLA's ops read the padding of a dynamic size.
  const int64_t row = problem.width * SizeOf(problem.result);
  std::memset(static_cast<char*>(outputs[0]) + problem.groups.segments * row, 0,
              (header.problem.groups.segments - problem.groups.segments) * row);
  return RunBags(problem, IntraOpThreads());
}

absl::Status ExecuteRowDots(const void* const* operands, void* const* outputs) {
  return RunRowDots(*static_cast<const RowDotProblem*>(operands[0]),
                    operands + 1, outputs[0], IntraOpThreads());
}

XlaOp SumEachRow(XlaOp matrix) {
  const XlaOp zero = Scalar(matrix, 0);
  return xla::Reduce(matrix, zero,
                     BuildComputation(matrix.builder(), {zero}, Total::Add),
                     {1});
}

// The entries' rows, as a float64 matrix. An id out of range is clamped.
XlaOp WideRows(XlaOp table, XlaOp ids) {
  const int64_t rows = std::max<int64_t>(DimsOf(table)[0], 1);
  return Convert(TakeRows(Resized(AsMatrix(table), {rows}), ids), xla::F64);
}

// Returns each entry's bag, or -1, and whether the input is valid.
std::pair<XlaOp, XlaOp> BagsOfEntries(const BagProblem& problem,
                                      const BagInputs& in) {
  XlaOp bags = problem.groups.columns > 0 ? Column(in.groups, 0) : in.groups;
  XlaOp valid = xla::ConstantR0(bags.builder(), true);
  const bool by_splits = problem.groups.grouping == Grouping::kSplits;
  if (by_splits) {
    std::tie(bags, valid) =
        ReadSplits(bags, in.bags.size, in.entries.size, in.entries.bound);
  }
  const XlaOp stored = in.entries.Within();
  const XlaOp kept = xla::And(stored, IsIndex(bags, in.bags.size));
  if (problem.must_be_sorted) valid = AreSorted(bags, in.entries);
  if (!by_splits && !problem.groups.drops) {
    valid = xla::And(valid, AllOf(xla::Eq(kept, stored)));
  }
  const XlaOp found = xla::Or(xla::Not(kept), IsIndex(in.ids, in.table_rows));
  return {RowsOr(kept, bags, -1), xla::And(valid, AllOf(found))};
}

// XLA fuses the gather and the weighting into the scatter that adds the rows.
XlaOp CombinePortably(Route route, const BagProblem& problem,
                      const BagInputs& in, XlaOp bags) {
  XlaOp terms = WideRows(in.table, in.ids);
  const XlaOp ones = xla::Broadcast(Scalar(terms, 1), {in.entries.bound});
  const XlaOp weights =
      in.weights.valid() ? Convert(in.weights, xla::F64) : ones;
  XlaOp factors = weights;
  if (!std::isinf(problem.max_norm)) {
    const XlaOp norms = xla::Sqrt(SumEachRow(terms * terms));
    const XlaOp limit = Full(norms, problem.max_norm);
    factors = factors * xla::Select(xla::Le(norms, limit), ones, limit / norms);
  }
  terms = xla::Mul(terms, factors, {0});

  // Only the terms of a float64 table need its range and its compensation.
  const bool is_wide = problem.lookup.type == DType::kFloat64;
  const auto reduce = [&](Kind kind, XlaOp x) {
    const Spec spec{kind, is_wide ? DType::kFloat64 : DType::kFloat32,
                    DType::kFloat64, is_wide ? 64 : 32, 0};
    const SegmentSlices s(spec, NormalIds(bags, in.bags.bound), in.bags.bound,
                          DimsOf(AsMatrix(x))[1], {});
    return ReductionFor(spec).LowerOn(s, AsMatrix(x), xla::F64)[0];
  };
  if (problem.combiner == Combiner::kSum) return reduce(Kind::kSum, terms);
  // The mean of the terms cannot overflow, as their sum could.
  const auto total = [&](XlaOp x) {
    return ReduceByIds(route, Kind::kSum, x, bags, in.bags);
  };
  const XlaOp divisors = problem.combiner == Combiner::kMean
                             ? total(weights)
                             : xla::Sqrt(total(weights * weights));
  const XlaOp results =
      xla::Mul(reduce(Kind::kMean, terms), total(ones) / divisors, {0});
  return RowsOr(xla::Ne(divisors, Scalar(divisors, 0)), results, 0);
}

}  // namespace

XlaOp AreSorted(XlaOp ids, const Extent& entries) {
  const XlaOp before =
      xla::PadInDim(ids, xla::MinValue(ids.builder(), TypeOf(ids)), 0, 1, -1);
  return xla::Not(AnyOf(xla::And(entries.Within(), xla::Gt(before, ids))));
}

XlaOp LowerBags(Route route, BagProblem problem, const BagInputs& in,
                xla::PrimitiveType result) {
  const Dims dims = WithRows(in.bags.bound, DimsOf(in.table));
  const XlaOp zeros = xla::Zeros(in.ids.builder(), RowMajor(result, dims));
  problem.lookup = {nullptr, DimsOf(in.table)[0], nullptr, DTypeOf(in.table),
                    DTypeOf(in.ids)};
  problem.width = DimsOf(AsMatrix(in.table))[1];
  if (in.entries.bound == 0 || problem.width == 0) return zeros;
  if (!route.calls) {
    const auto [bags, valid] = BagsOfEntries(problem, in);
    const XlaOp y =
        in.bags.bound == 0
            ? zeros
            : xla::Reshape(CombinePortably(route, problem, in, bags), dims);
    return Checked(route.target, valid, Convert(y, result),
                   "an id or a row is out of range, or out of order");
  }
  problem.groups.type = DTypeOf(in.groups);
  problem.groups.rows = in.entries.bound;
  problem.groups.segments = in.bags.bound;
  problem.result = DTypeOf(zeros);
  Arrays operands = {Stacked({in.table_rows, in.entries.size, in.bags.size}),
                     in.table, in.ids, in.groups};
  if (in.weights.valid()) {
    problem.weight_type = DTypeOf(in.weights);
    operands.push_back(in.weights);
  }
  return Call(kBagTarget, BagHeader{problem, in.weights.valid()}, Dims(),
              operands, {RowMajor(result, dims)})[0];
}

XlaBagKernel::XlaBagKernel(tf::OpKernelConstruction* ctx) : XlaKernel(ctx) {
  if (ctx->status().ok())
    StoreOrFail(ctx, ReadBagSignature(node(), def()), signature_);
}

absl::Status XlaBagKernel::Lower(tf::XlaOpKernelContext* ctx) const {
  const BagPorts at(node());
  Arrays arrays(num_inputs());
  for (int i = 0; i < num_inputs(); ++i) {
    if (node().inputs[i].type != tf::DT_RESOURCE) {
      arrays[i] = ctx->Input(i);
      continue;
    }
    TF_RETURN_IF_ERROR(ctx->ReadVariableInput(
        i, kDataTypes[static_cast<int>(signature_.lookup.type)], nullptr,
        &arrays[i]));
  }
  XlaOp& groups = arrays[at.groups];
  const bool is_padded = tf::HasNodeAttr(def(), kPaddedAttr);
  const XlaOp unpadded_bags = is_padded ? PopSize(groups) : XlaOp();
  const XlaOp unpadded_entries = is_padded ? PopSize(groups) : XlaOp();

  const bool by_splits = signature_.groups.grouping == Grouping::kSplits;
  SizeCheck check;
  std::vector<Dims> shapes;
  for (int i = 0; i < num_inputs(); ++i) {
    const bool follows_ids = i == at.weights || (i == at.groups && !by_splits);
    const XlaOp ids = arrays[at.ids];
    if (follows_ids && !DimsOf(arrays[i]).empty() && DimsOf(ids).size() == 1 &&
        !AreStatic({ids, arrays[i]})) {
      check.Equal(ids, 0, arrays[i], 0);
      arrays[i] = Resized(arrays[i], DimsOf(ids));
    }
    shapes.push_back(DimsOf(arrays[i]));
  }
  bool has_dynamic_count = false;
  TF_ASSIGN_OR_RETURN(const tf::Tensor count,
                      BoundOfCount(ctx, at.count, has_dynamic_count));
  TF_ASSIGN_OR_RETURN(const tf::Tensor max_norm,
                      ConstantOf(ctx, Role::kParameter));
  TF_ASSIGN_OR_RETURN(
      const BagProblem problem,
      SizeBagProblem(signature_, node(), shapes, count, max_norm));

  const XlaOp table = arrays[at.table];
  BagInputs in{AtBounds(table),
               RowCount(table),
               AtBounds(arrays[at.ids]),
               AtBounds(groups),
               at.weights == Ports::kAbsent ? XlaOp() : arrays[at.weights],
               Extent::OfRows(arrays[at.ids]),
               Extent::Static(ctx->builder(), problem.groups.segments)};
  if (is_padded) {
    in.entries.size = unpadded_entries;
    in.bags.size = unpadded_bags;
  } else if (by_splits) {
    in.bags.size = RowCount(groups) - Scalar(in.bags.size, 1);
    in.bags.is_dynamic = KnownDims(groups)[0] < 0;
  } else if (has_dynamic_count) {
    in.bags = {in.bags.bound, arrays[at.count], true};
  }
  TF_ASSIGN_OR_RETURN(const Route route, RouteOf(ctx));
  Arrays sizes = SizesOf(table);
  sizes[0] = {};
  const XlaOp y = WithSizes(
      in.bags.Onto(LowerBags(route, problem, in, ctx->output_xla_type(0))),
      sizes);
  return SetOutputs(ctx, check.Apply(route.target, {y}, node().op->name));
}

absl::Status XlaRowDotKernel::Lower(tf::XlaOpKernelContext* ctx) const {
  Arrays arrays = InputsOf(ctx);
  const std::vector<int> tables = node().inputs.FindAll(Role::kTable);
  const std::vector<int> ids = node().inputs.FindAll(Role::kPerEntry);
  const XlaOp entries = arrays[ids[0]];
  std::vector<Dims> shapes;
  for (const XlaOp& x : arrays) shapes.push_back(DimsOf(x));
  if (!AreStatic({entries, arrays[ids[1]]}) && shapes[ids[1]].size() == 1) {
    shapes[ids[1]] = shapes[ids[0]];
  }
  TF_ASSIGN_OR_RETURN(const RowDotProblem problem,
                      SizeRowDotProblem(node(), shapes));
  TF_ASSIGN_OR_RETURN(const Route route, RouteOf(ctx));
  XlaOp found = xla::ConstantR0(ctx->builder(), true);
  for (const int side : {0, 1}) {
    XlaOp &table = arrays[tables[side]], &own = arrays[ids[side]];
    if (!AreStatic({table}) &&
        KnownDims(table) != WithRows(-1, DimsOf(table))) {
      return Invalid("the rows of a table must have a static shape");
    }
    own = Resized(own, {problem.entries});
    found = xla::And(found, IsIndex(own, RowCount(table)));
    table = AtBounds(table);
  }
  const auto rows = [&](int side) {
    return WideRows(arrays[tables[side]], arrays[ids[side]]);
  };
  const XlaOp dots = route.calls
                         ? Call(kRowDotTarget, problem, Dims(), arrays,
                                {RowMajor(xla::F64, {problem.entries})})[0]
                         : SumEachRow(rows(0) * rows(1));
  return SetOutputs(ctx, {WithSizes(RowsOr(found, dots, 0), SizesOf(entries))});
}

bool RegisterBagCalls() {
  return RegisterCustomCall<ExecuteBags>(kBagTarget) &&
         RegisterCustomCall<ExecuteRowDots>(kRowDotTarget);
}

}  // namespace tro
