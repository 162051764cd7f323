#include "cc/tf2xla/segment_ops.h"

#include <cstring>

#include "cc/tf_private/custom_call.h"
#include "cc/tf_private/threads.h"

namespace tro {
namespace {

constexpr char kSegmentTarget[] = "tro_segments";

// The call's first operand is one of these, and then the reduced axes. Its
// second has the sizes of SegmentInputs, and the node's inputs follow.
struct SegmentHeader {
  SegmentTask task;  // At the bounds.
  int64_t size;
};

absl::Status ExecuteSegments(const void* const* operands,
                             void* const* outputs) {
  const auto* header = static_cast<const SegmentHeader*>(operands[0]);
  const auto* sizes = static_cast<const int64_t*>(operands[1]);
  SegmentTask task = header->task;
  Groups& groups = task.problem.groups;
  if (sizes[0] != sizes[1]) {
    return Invalid("the data has ", sizes[0], " rows, and its ids or indices ",
                   sizes[1], "; they must have as many");
  }
  groups.rows = std::clamp<int64_t>(sizes[0], 0, groups.rows);
  groups.segments = std::clamp<int64_t>(sizes[2], 0, groups.segments);
  for (int i = 0; i < task.outputs; ++i) {
    const int64_t row = task.problem.width * SizeOf(task.TypeOfOutput(i));
    const int64_t end = task.DimsOfOutput(i)[0];
    std::memset(static_cast<char*>(outputs[i]) + end * row, 0,
                (header->task.DimsOfOutput(i)[0] - end) * row);
  }
  const auto* axes = reinterpret_cast<const int64_t*>(header + 1);
  return RunSegments(task, {axes, size_t(header->size)}, operands + 2, outputs,
                     IntraOpThreads());
}

XlaOp RowCount(XlaOp x) {
  if (KnownDims(x)[0] >= 0) return xla::ConstantR0(x.builder(), DimsOf(x)[0]);
  return Convert(xla::GetDimensionSize(x, 0), xla::S64);
}

// The bounds of `x`, with those of `model` where a size is dynamic in either.
// Equal dynamic sizes may have unequal bounds.
Dims BoundsBeside(XlaOp x, const Dims& known, const Dims& model) {
  Dims dims = DimsOf(x);
  for (size_t a = 0; a < std::min(dims.size(), model.size()); ++a) {
    if (std::min(KnownDims(x)[a], known[a]) < 0) dims[a] = model[a];
  }
  return dims;
}

}  // namespace

bool RegisterSegmentCall() {
  return RegisterCustomCall<ExecuteSegments>(kSegmentTarget);
}

SegmentOp::SegmentOp(tf::OpKernelConstruction* ctx) : XlaOpKernel(ctx) {
  const auto signature = ReadSegmentSignature(def().op(), def());
  OP_REQUIRES_OK(ctx, signature.status());
  signature_ = *signature;
  portable_.emplace(ctx, signature_);
}

void SegmentOp::Compile(tf::XlaOpKernelContext* ctx) {
  OP_REQUIRES_OK(ctx, Lower(ctx));
}

absl::StatusOr<SegmentTask> SegmentOp::ReadTask(tf::XlaOpKernelContext* ctx,
                                                bool has_dynamic_count) const {
  // The number of segments may be a dynamic size, such as that of tf.unique's
  // result. The op then runs at its bound.
  TF_ASSIGN_OR_RETURN(
      const auto count,
      ctx->ConstantInputTensor(
          kCountInput, has_dynamic_count ? xla::ValueInferenceMode::kUpperBound
                                         : xla::ValueInferenceMode::kValue));
  TF_ASSIGN_OR_RETURN(const auto parameter,
                      ctx->ConstantInputTensor(kParameterInput));
  std::vector<Dims> shapes;
  for (int i = 0; i < num_inputs(); ++i) {
    shapes.push_back(DimsOf(ctx->Input(i)));
  }
  const SegmentTask& task = signature_.task;
  const Dims data = shapes[kDataInput];
  const Dims known = KnownDims(ctx->Input(kDataInput));
  const auto align = [&](int place, const Dims& sizes, const Dims& model) {
    if (place) shapes[place] = BoundsBeside(ctx->Input(place), sizes, model);
  };
  if (data.size() == 2 && !shapes[kGroupsInput].empty() && count.dims() == 0) {
    int64_t segments = *static_cast<const int64_t*>(count.data());
    if (task.problem.groups.grouping == Grouping::kSplits) {
      segments = shapes[kGroupsInput][0] - 1;
      has_dynamic_count = KnownDims(ctx->Input(kGroupsInput))[0] < 0;
    } else {
      align(kGroupsInput, known, {data[0]});
    }
    align(task.upstream, known, data);
    for (const int64_t place : task.given) {
      align(place, {has_dynamic_count ? -1 : segments, known[1]},
            {segments, data[1]});
    }
  }
  return SizeSegmentTask(signature_, shapes, count, parameter);
}

absl::Status SegmentOp::Lower(tf::XlaOpKernelContext* ctx) const {
  bool has_dynamic_count = false;
  TF_RETURN_IF_ERROR(
      ctx->ResolveInputDynamismIntoPred(kCountInput, &has_dynamic_count));
  TF_ASSIGN_OR_RETURN(SegmentTask task, ReadTask(ctx, has_dynamic_count));
  Groups& groups = task.problem.groups;
  groups.drops = groups.grouping == Grouping::kIds;
  const bool by_splits = groups.grouping == Grouping::kSplits;
  const XlaOp data = ctx->Input(kDataInput);
  const XlaOp given = ctx->Input(kGroupsInput);

  SegmentInputs inputs{{},
                       RowCount(data),
                       RowCount(by_splits ? data : given),
                       xla::ConstantR0(ctx->builder(), groups.segments),
                       std::min(KnownDims(data)[0], KnownDims(given)[0]) < 0};
  if (by_splits) {
    has_dynamic_count = KnownDims(given)[0] < 0;
    inputs.segments = RowCount(given) - Scalar(inputs.segments, 1);
  } else if (has_dynamic_count) {
    inputs.segments = ctx->Input(kCountInput);
  }
  std::vector<Dims> bounds;
  for (int i = 0; i < task.outputs; ++i) bounds.push_back(task.DimsOfOutput(i));

  // XLA cannot gather from an empty array, so that gets a row of padding.
  groups.rows = std::max<int64_t>(groups.rows, 1);
  const int64_t width = task.problem.width;
  for (int i = 0; i < num_inputs(); ++i) {
    const XlaOp x = ctx->Input(i);
    Dims dims;
    if (i == kDataInput || i == task.upstream) dims = {groups.rows, width};
    if (i == kGroupsInput && !by_splits) dims = {groups.rows};
    if (i > 0 && (i == task.given[0] || i == task.given[1]) &&
        !DimsOf(x).empty()) {
      dims = {groups.segments, width};
    }
    inputs.arrays.push_back(Resized(x, dims));
  }

  TF_ASSIGN_OR_RETURN(const Target target, TargetOf(ctx));
  TF_ASSIGN_OR_RETURN(const LoweringSetting setting, ReadLoweringSetting());
  const bool calls =
      target == Target::kCpu && setting != LoweringSetting::kPortable;
  std::vector<xla::Shape> shapes;
  for (int i = 0; i < task.outputs; ++i) {
    shapes.push_back(RowMajor(ctx->output_xla_type(i), task.DimsOfOutput(i)));
  }
  Arrays results;
  if (width == 0 || (!calls && groups.segments == 0)) {
    for (const xla::Shape& shape : shapes) {
      results.push_back(xla::Zeros(ctx->builder(), shape));
    }
  } else if (!calls) {
    results = portable_->Lower(target, task, inputs, ctx->output_xla_type(0));
  } else {
    const SegmentHeader header{task,
                               static_cast<int64_t>(signature_.axes.size())};
    const XlaOp call = BuildCustomCall(
        kSegmentTarget,
        Joined({BytesConstant(ctx->builder(), header, signature_.axes),
                Stacked({inputs.rows, inputs.rows_of_groups, inputs.segments})},
               inputs.arrays),
        shapes);
    for (int i = 0; i < task.outputs; ++i) {
      results.push_back(xla::GetTupleElement(call, i));
    }
  }
  for (int i = 0; i < task.outputs; ++i) {
    Arrays sizes = SizesOf(data);
    if (!task.IsByRow(i)) {
      sizes[0] =
          has_dynamic_count ? Convert(inputs.segments, xla::S32) : XlaOp();
    }
    const XlaOp result = WithSizes(
        Resized(Convert(results[i], ctx->output_xla_type(i)), bounds[i]),
        sizes);
    TF_RETURN_IF_ERROR(ctx->builder()->first_error());
    ctx->SetOutput(i, result);
  }
  return absl::OkStatus();
}

}  // namespace tro
