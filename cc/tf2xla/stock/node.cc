#include "cc/tf2xla/stock/node.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "cc/ops/families/by_id/bags.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/hlo/total.h"
#include "cc/tf2xla/segments/scatter.h"
#include "cc/tf2xla/segments/sparse_indices.h"

namespace tro {

absl::StatusOr<XlaOp> StockNode::Input(int index, int rank) const {
  const XlaOp x = ctx_->Input(index);
  if (static_cast<int>(DimsOf(x).size()) == rank) return x;
  return Invalid("input ", index, " of ", ctx_->op_kernel().type_string(),
                 " has shape ", Show(DimsOf(x)), "; its rank must be ", rank);
}

absl::StatusOr<XlaOp> StockNode::InputWithRows(int index) const {
  const int rank = DimsOf(ctx_->Input(index)).size();
  return Input(index, std::max(rank, 1));
}

absl::StatusOr<Extent> StockNode::Entries(const std::vector<XlaOp*>& arrays) {
  // The sizes must be equal, so the least bound holds for all.
  Extent entries = Extent::OfRows(*arrays[0]);
  for (const XlaOp* x : arrays) {
    const Extent own = Extent::OfRows(*x);
    if (entries.is_dynamic && (!own.is_dynamic || own.bound < entries.bound)) {
      entries = own;
    }
  }
  const std::string message = absl::StrCat(
      "the inputs of ", ctx_->op_kernel().type_string(), " differ in length");
  for (XlaOp* x : arrays) {
    const Extent own = Extent::OfRows(*x);
    if (own.is_dynamic) {
      Require(xla::Eq(own.size, entries.size), message);
    } else if (own.bound != entries.bound) {
      return Invalid(message, ": ", own.bound, " and ", entries.bound);
    }
    *x = Resized(*x, {entries.bound});
  }
  return entries;
}

absl::StatusOr<Extent> StockNode::GivenSize(int input) const {
  TF_ASSIGN_OR_RETURN(const XlaOp size, Input(input, 0));
  bool is_dynamic;
  TF_ASSIGN_OR_RETURN(const tf::Tensor value,
                      BoundOfCount(ctx_, input, is_dynamic));
  const int64_t bound = IntegerAt(value, 0);
  TF_RETURN_IF_ERROR(CheckSegmentCount(bound, 1));
  if (!is_dynamic) return Extent::Static(builder(), bound);
  return Extent{bound, Convert(size, xla::S64), true};
}

absl::StatusOr<Extent> StockNode::BoundedSize(XlaOp size, int64_t bound,
                                              const char* cure) {
  const std::string& op = ctx_->op_kernel().type_string();
  // The gradient of SegmentProd counts its zeros in int32. That gradient also
  // reads the product, which is NaN if the bound is too small.
  const bool serves_gradient =
      absl::StrContains(ctx_->op_kernel().name(), "gradient_tape/") ||
      absl::StrContains(ctx_->op_kernel().name(), "SegmentProd_grad/");
  if (route_.target != Target::kCpu && !serves_gradient &&
      xla::primitive_util::IsIntegralType(ctx_->output_xla_type(0))) {
    return Invalid("the size of the result of ", op,
                   " depends on its ids, and on this device an integer result "
                   "cannot show that XLA's bound was too small; give ",
                   cure);
  }
  size = Convert(size, xla::S64);
  const XlaOp most = Scalar(size, bound);
  Require(xla::Le(size, most),
          absl::StrCat("under XLA the result of ", op, " has room for ", bound,
                       " segments, and the ids need more; give ", cure));
  return Extent{bound, Between(Scalar(size, 0), size, most), true};
}

void StockNode::Require(XlaOp holds, std::string message) {
  conditions_.emplace_back(holds, std::move(message));
}

void StockNode::RequireOfEach(const Extent& entries, XlaOp holds,
                              std::string message) {
  Require(AllOf(xla::Or(holds, xla::Not(entries.Within()))),
          std::move(message));
}

absl::Status StockNode::Return(Arrays outputs) const {
  outputs.resize(ctx_->num_outputs());
  // Checks may run in any order, so each holds if an earlier one has failed.
  XlaOp has_failed = xla::ConstantR0(builder(), false);
  for (const auto& [holds, message] : conditions_) {
    for (XlaOp& y : outputs) {
      y = Checked(route_.target, xla::Or(holds, has_failed), y, message);
      if (route_.target == Target::kCpu) break;
    }
    has_failed = xla::Or(has_failed, xla::Not(holds));
  }
  return SetOutputs(ctx_, outputs);
}

XlaOp WithRowsAndSizesOf(XlaOp y, const Extent& rows, XlaOp model) {
  Arrays sizes = SizesOf(model);
  sizes[0] = {};
  return WithSizes(rows.Onto(y), sizes);
}

Arrays Unstacked(XlaOp vector) {
  Arrays scalars;
  for (int64_t i = 0; i < DimsOf(vector)[0]; ++i) {
    scalars.push_back(
        xla::Reshape(xla::SliceInDim(vector, i, i + 1, 1, 0), {}));
  }
  return scalars;
}

XlaOp LargestOf(XlaOp integers, XlaOp flags, int64_t least) {
  integers = RowsOr(flags, Convert(integers, xla::S64), least);
  const XlaOp start = Scalar(integers, least);
  const Reducer larger = [](const State& a, const State& b) {
    return State{xla::Max(a[0], b[0])};
  };
  // XLA takes the initial value for an identity, and may leave it out.
  return xla::Max(start, xla::ReduceAll(integers, start,
                                        BuildComputation(start.builder(),
                                                         {start}, larger)));
}

XlaOp ReduceAsStock(Route route, Kind kind, XlaOp x, XlaOp ids,
                    const Extent& segments) {
  const XlaOp y = ReduceByIds(route, kind, x, ids, segments);
  if (!InfoOf(kind).Has(kStockEmptyIsZero | kStockEmptyIsLowest |
                        kStockEmptyIsHighest)) {
    return y;
  }
  const XlaOp one = xla::ConstantR0<int32_t>(x.builder(), 1);
  const XlaOp is_used = ReduceByIds(
      route, Kind::kMax, xla::Broadcast(one, DimsOf(ids)), ids, segments);
  return RowsOr(xla::Eq(is_used, one), y, 0);
}

XlaOp SumRows(StockNode& node, Combiner combiner, BagInputs in) {
  const XlaOp found = IsIndex(in.ids, in.table_rows);
  node.RequireOfEach(in.entries, found, "an index is out of range");
  in.groups = RowsOr(xla::And(found, in.entries.Within()),
                     Convert(in.groups, xla::S64), in.bags.bound);
  const xla::PrimitiveType type = TypeOf(in.table);
  if (IsRealFloat(DTypeOf(in.table))) {
    BagProblem options{};
    options.groups.grouping = Grouping::kIds;
    options.groups.drops = true;
    options.combiner = combiner;
    options.max_norm = kInfinity;
    if (in.weights.valid() && TypeOf(in.weights) != xla::F64) {
      in.weights = Convert(in.weights, xla::F32);
    }
    return LowerBags(node.route(), options, in, type);
  }
  // Integers and complex numbers are only ever summed, so `combiner` is kSum.
  const Dims dims = WithRows(in.bags.bound, DimsOf(in.table));
  if (Elements(DimsOf(in.table)) == 0 || in.entries.bound == 0) {
    return xla::Zeros(node.builder(), RowMajor(type, dims));
  }
  const xla::PrimitiveType wide = IsComplex(in.table) ? xla::C128 : type;
  XlaOp terms = Convert(TakeRows(AsMatrix(in.table), in.ids), wide);
  if (in.weights.valid())
    terms = xla::Mul(terms, Convert(in.weights, wide), {0});
  return xla::Reshape(
      Convert(ReduceByIds(node.route(), Kind::kSum, terms, in.groups, in.bags),
              type),
      dims);
}

DistinctRows::DistinctRows(XlaOp keys, XlaOp kept) {
  const int64_t size = DimsOf(keys)[0];
  rows = keys;
  places = xla::Iota(keys.builder(), xla::S32, size);
  count = Extent::Static(keys.builder(), 0);
  if (size == 0) return;
  // A first column sends the other rows to the end.
  const XlaOp is_last = AsMatrix(Convert(xla::Not(kept), xla::S64));
  const SortedRows sorted(xla::ConcatInDim(keys.builder(), {is_last, keys}, 1));
  const XlaOp ranks = RunningSums(Convert(sorted.heads, xla::S32));
  places = RowsOr(kept, sorted.Unsorted(ranks - Scalar(ranks, 1)), -1);
  count = {size, LargestOf(places, kept, -1) + Scalar(keys, 1), true};
  const XlaOp firsts =
      Scatter(RowsOr(sorted.heads, sorted.order, 0), ranks - Scalar(ranks, 1),
              size, Scalar(ranks, 0), Total::Add);
  if (DimsOf(keys)[1] > 0) rows = TakeRows(keys, firsts);
}

}  // namespace tro
