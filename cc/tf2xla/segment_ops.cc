#include "cc/tf2xla/segment_ops.h"

#include "cc/tf2xla/reductions/all.h"
#include "cc/tf2xla/segment_passes.h"
#include "cc/tf2xla/sparse_ops.h"
#include "cc/tf_private/custom_call.h"
#include "cc/tf_private/threads.h"

namespace tro {
namespace {

constexpr char kSegmentTarget[] = "tro_segments";

// The call's first operand is one of these, and then the reduced axes.
struct SegmentHeader {
  SegmentProblem problem;
  int64_t is_slopes;
  int64_t has_last;
  int64_t size;
};

absl::Status ExecuteSegments(const void* const* operands,
                             void* const* outputs) {
  const auto* header = static_cast<const SegmentHeader*>(operands[0]);
  SegmentProblem problem = header->problem;
  problem.input = operands[1];
  problem.groups.data = operands[2];
  const int count =
      header->is_slopes ? 1 : InfoOf(problem.spec.kind).output_count();
  std::copy_n(outputs, count, problem.outputs);
  const auto* axes = reinterpret_cast<const int64_t*>(header + 1);
  return RunSegments(problem, header->is_slopes, {axes, size_t(header->size)},
                     header->has_last ? operands[3] : nullptr,
                     IntraOpThreads());
}

// `x` at its bounds, with `rows` rows. Those beyond its own are all `fill`.
XlaOp WithRows(XlaOp x, int64_t rows, int64_t fill) {
  const bool dynamic = KnownDims(x)[0] < 0;
  const XlaOp size = xla::GetDimensionSize(x, 0);
  x = AtBounds(x);
  if (DimsOf(x)[0] != rows) {
    x = xla::PadInDim(x, Scalar(x, fill), 0, 0, rows - DimsOf(x)[0]);
  }
  if (!dynamic) return x;
  const XlaOp places =
      xla::Iota(x.builder(), xla::ShapeUtil::MakeShape(xla::S32, DimsOf(x)), 0);
  return xla::Select(xla::Lt(places, size), x, Full(x, fill));
}

// A binary search for each row's last split that is not beyond it.
XlaOp IdsOfSplits(XlaOp splits, int64_t rows, int64_t segments) {
  enum { kStep, kFound, kSplits };
  int64_t step = 1;
  while (2 * step <= segments + 1) step *= 2;
  return BuildLoop(
      {Scalar(splits, step), xla::Broadcast(Scalar(splits, -1), {rows}),
       splits},
      [](const Arrays& loop) {
        return xla::Gt(loop[kStep], Scalar(loop[kStep], 0));
      },
      [&](const Arrays& loop) {
        const XlaOp next = loop[kFound] + loop[kStep];
        const XlaOp places = xla::Iota(next.builder(), xla::S64, rows);
        const XlaOp passes =
            xla::And(xla::Le(next, Scalar(next, segments)),
                     xla::Le(TakeRows(loop[kSplits], next), places));
        return Arrays{loop[kStep] / Scalar(next, 2),
                      xla::Select(passes, next, loop[kFound]), loop[kSplits]};
      })[kFound];
}

// Gives a dropped row the id `segments`, in the narrowest type that holds it.
XlaOp NormalIds(XlaOp ids, int64_t segments) {
  if (CounterFor(segments) == xla::S64) ids = Convert(ids, xla::S64);
  const XlaOp kept = xla::And(xla::Ge(ids, Scalar(ids, 0)),
                              xla::Lt(ids, Scalar(ids, segments)));
  return Convert(xla::Select(kept, ids, Full(ids, segments)),
                 CounterFor(segments));
}

// Moves the total at each index to its first entry, and drops the others.
void MergeRepeats(const Spec& spec, XlaOp indices, XlaOp& x, XlaOp& ids) {
  const Dims dims = DimsOf(indices);
  const XlaOp firsts = FirstOccurrencesBySorting(indices, dims[0], dims[1]);
  const xla::PrimitiveType wide = IsInteger(spec.input) ? xla::S64 : xla::F64;
  const SegmentSlices repeats(spec, firsts, dims[0], 1, {});
  x = MapParts(x, [&](XlaOp part) {
    return Convert(repeats.Sum(Convert(part, wide)), TypeOf(part));
  });
  ids = xla::Select(xla::Eq(firsts, xla::Iota(x.builder(), xla::S32, dims[0])),
                    ids, Full(ids, -1));
}

}  // namespace

bool RegisterSegmentCall() {
  return RegisterCustomCall<ExecuteSegments>(kSegmentTarget);
}

SegmentOp::SegmentOp(tf::OpKernelConstruction* ctx) : XlaOpKernel(ctx) {
  const auto signature = ReadSegmentSignature(def().op(), def());
  OP_REQUIRES_OK(ctx, signature.status());
  signature_ = *signature;
  reduction_.reset(static_cast<XlaReductionOp*>(
      XlaMakerOf(signature_.problem.spec.kind)(ctx)));
}

void SegmentOp::Compile(tf::XlaOpKernelContext* ctx) {
  OP_REQUIRES_OK(ctx, Lower(ctx));
}

absl::Status SegmentOp::Lower(tf::XlaOpKernelContext* ctx) const {
  const bool by_splits =
      signature_.problem.groups.grouping == Grouping::kSplits;
  const XlaOp data = ctx->Input(kDataInput);
  XlaOp groups = ctx->Input(kGroupsInput);
  std::vector<Dims> shapes;
  for (int i = 0; i < num_inputs(); ++i)
    shapes.push_back(DimsOf(ctx->Input(i)));
  Dims& given = shapes[kGroupsInput];
  // Equal dynamic sizes may have unequal bounds.
  if (!by_splits && !given.empty() && !shapes[kDataInput].empty() &&
      std::min(KnownDims(groups)[0], KnownDims(data)[0]) < 0) {
    given[0] = shapes[kDataInput][0];
  }
  // The number of segments may be a dynamic size, such as that of tf.unique's
  // result. The op then runs at its bound.
  bool has_dynamic_count = false;
  TF_RETURN_IF_ERROR(
      ctx->ResolveInputDynamismIntoPred(kCountInput, &has_dynamic_count));
  TF_ASSIGN_OR_RETURN(
      const auto count,
      ctx->ConstantInputTensor(
          kCountInput, has_dynamic_count ? xla::ValueInferenceMode::kUpperBound
                                         : xla::ValueInferenceMode::kValue));
  TF_ASSIGN_OR_RETURN(const auto parameter,
                      ctx->ConstantInputTensor(kParameterInput));
  TF_ASSIGN_OR_RETURN(SegmentProblem problem,
                      SizeSegmentProblem(signature_, shapes, count, parameter));
  problem.groups.drops = true;

  Arrays sizes = SizesOf(data);
  if (!signature_.is_slopes) {
    sizes[0] = by_splits ? SizesOf(groups)[0] : XlaOp();
    if (sizes[0].valid()) sizes[0] = sizes[0] - Scalar(sizes[0], 1);
  }
  const Dims dims = {
      signature_.is_slopes ? problem.groups.rows : problem.groups.segments,
      problem.width};
  // XLA cannot gather from an empty array, so that gets a row that is dropped.
  const int64_t stored = problem.groups.rows;
  const int64_t rows = problem.groups.rows = std::max<int64_t>(stored, 1);
  const XlaOp x =
      xla::PadInDim(AtBounds(data), Scalar(data, 0), 0, 0, rows - stored);
  groups = by_splits ? WithRows(groups, given[0], stored)
                     : WithRows(groups, rows, -1);
  if (has_dynamic_count && !by_splits) {
    const XlaOp size = ctx->Input(kCountInput);
    if (!signature_.is_slopes) sizes[0] = Convert(size, xla::S32);
    if (problem.groups.grouping == Grouping::kIds) {
      groups = xla::Select(xla::Lt(groups, Convert(size, TypeOf(groups))),
                           groups, Full(groups, -1));
    }
  }
  const XlaOp last =
      num_inputs() > kLastInput ? AtBounds(ctx->Input(kLastInput)) : XlaOp();

  const xla::PrimitiveType type = ctx->output_xla_type(0);
  TF_ASSIGN_OR_RETURN(const Target target, TargetOf(ctx));
  TF_ASSIGN_OR_RETURN(const LoweringSetting setting, ReadLoweringSetting());
  Arrays results;
  if (Elements(dims) == 0 || problem.groups.segments == 0) {
    results.assign(num_outputs(),
                   xla::Broadcast(xla::Zero(ctx->builder(), type), dims));
  } else if (target == Target::kGpu || setting == LoweringSetting::kPortable) {
    results = LowerPortably(problem, x, groups, last, type);
  } else {
    const SegmentHeader header{problem, signature_.is_slopes, last.valid(),
                               static_cast<int64_t>(signature_.axes.size())};
    Arrays operands = {BytesConstant(ctx->builder(), header, signature_.axes),
                       x, groups};
    if (last.valid()) operands.push_back(last);
    const XlaOp call =
        BuildCustomCall(kSegmentTarget, operands,
                        std::vector(num_outputs(), RowMajor(type, dims)));
    for (int i = 0; i < num_outputs(); ++i) {
      results.push_back(xla::GetTupleElement(call, i));
    }
  }
  for (int i = 0; i < num_outputs(); ++i) {
    const XlaOp result = WithSizes(results[i], sizes);
    TF_RETURN_IF_ERROR(ctx->builder()->first_error());
    ctx->SetOutput(i, result);
  }
  return absl::OkStatus();
}

Arrays SegmentOp::LowerPortably(const SegmentProblem& problem, XlaOp x,
                                XlaOp groups, XlaOp last,
                                xla::PrimitiveType result) const {
  const Spec& spec = problem.spec;
  const int64_t rows = problem.groups.rows;
  const int64_t segments = problem.groups.segments;
  XlaOp ids = groups;
  XlaOp length;
  if (problem.groups.grouping == Grouping::kSplits) {
    ids = IdsOfSplits(groups, rows, segments);
  } else if (problem.groups.grouping == Grouping::kIndices) {
    std::vector<bool> reduced(problem.groups.rank);
    Arrays sizes;
    for (int64_t a = 0; a < problem.groups.rank; ++a) {
      sizes.push_back(xla::Reshape(xla::SliceInDim(last, a, a + 1, 1, 0), {}));
    }
    length = xla::ConstantR0(x.builder(), 1.0);
    for (const int64_t a : signature_.axes) {
      reduced[a] = true;
      length = length * Convert(sizes[a], xla::F64);
    }
    ids = SegmentsOfIndices(groups, sizes, reduced);
    const bool linear = spec.kind == Kind::kSum || spec.kind == Kind::kMean;
    if (!linear || IsInteger(spec.input)) MergeRepeats(spec, groups, x, ids);
    x = xla::PadInDim(x, Scalar(x, 0), 0, 0, segments);
  }
  const SegmentSlices s(spec, NormalIds(ids, segments), segments, problem.width,
                        length);
  if (signature_.is_slopes) return {Convert(BuildSlopes(s, x, last), result)};
  Arrays results = !length.valid() && HasTwoPasses(spec)
                       ? ReduceInTwoPasses(s, x)
                       : reduction_->LowerOn(s, x, result);
  for (XlaOp& y : results) {
    y = Convert(y, result);
    if (!problem.has_empty) continue;
    const XlaOp empty = Convert(Full(s.Count(), problem.empty), result);
    y = xla::Select(xla::Gt(s.Count(), s.Constant(0)), y, empty);
  }
  return results;
}

}  // namespace tro
