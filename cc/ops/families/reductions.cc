#include "cc/ops/families/reductions.h"

#include <algorithm>

namespace tro {
namespace {

// The axes' values are unknown, but their number may not be.
ShapeHandle ShapeForUnknownAxes(InferenceContext* c, int rank, ShapeHandle axes,
                                bool keep_dims) {
  if (keep_dims) return c->UnknownShapeOfRank(rank);
  const int64_t count = c->Value(c->NumElements(axes));
  if (count < 0 || count > rank) return c->UnknownShape();
  return c->UnknownShapeOfRank(rank - count);
}

absl::StatusOr<ShapeHandle> ReducedShape(const Node& node,
                                         InferenceContext* c) {
  TF_ASSIGN_OR_RETURN(const auto signature, ReadReductionSignature(node, c));
  TF_ASSIGN_OR_RETURN(const ShapeHandle input, ElementShape(node, c));
  if (!c->RankKnown(input)) return c->UnknownShape();
  for (const int mask : node.inputs.FindAll(Role::kMask)) {
    TF_RETURN_IF_ERROR(
        CheckMaskShape(KnownDims(c, c->input(mask)), KnownDims(c, input)));
  }
  const int axes_index = node.inputs.Find(Role::kAxes);
  const tf::Tensor* axes = c->input_tensor(axes_index);
  if (axes == nullptr) {
    return ShapeForUnknownAxes(c, c->Rank(input), c->input(axes_index),
                               signature.keep_dims);
  }
  TF_ASSIGN_OR_RETURN(const auto reduced, ReadAxes(*axes, c->Rank(input)));
  std::vector<DimensionHandle> dims;
  for (int i = 0; i < c->Rank(input); ++i) {
    if (!reduced[i]) {
      dims.push_back(c->Dim(input, i));
    } else if (signature.keep_dims) {
      dims.push_back(c->MakeDim(1));
    }
  }
  return c->MakeShape(dims);
}

// Checks that an op which finds a position has one to find, and room for it.
absl::Status CheckAxisOfPositions(const Node& node,
                                  const ReductionLayout& layout) {
  const Dims lengths =
      ResultDims(layout.dims, Complement(layout.reduced), false);
  if (lengths.size() > 1) {
    return Invalid("axes names ", lengths.size(),
                   " axes; a position counts along one");
  }
  if (lengths.empty() || lengths[0] < 0) return absl::OkStatus();
  if (lengths[0] == 0) {
    return Invalid("the axis is empty in shape ", Show(layout.dims),
                   "; it must have an element");
  }
  const tf::DataType type = node.outputs[0].type;
  TF_ASSIGN_OR_RETURN(const DType result, ToDType("out_type", type));
  if (static_cast<uint64_t>(lengths[0] - 1) <= MaxOfInteger(result)) {
    return absl::OkStatus();
  }
  return Invalid("the axis has ", lengths[0],
                 " elements, whose positions do not all fit ",
                 tf::DataTypeString(type));
}

class CpuReductionKernel : public EagerKernel {
 public:
  explicit CpuReductionKernel(tf::OpKernelConstruction* ctx)
      : EagerKernel(ctx) {
    if (!ctx->status().ok()) return;
    StoreOrFail(ctx, ReadReductionSignature(node(), def()), signature_);
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const Ports& inputs = node().inputs;
    const std::vector<Dims> shapes = InputDims(ctx);
    TF_ASSIGN_OR_RETURN(
        const auto layout,
        LayOutReduction(node(), shapes, ctx->input(inputs.Find(Role::kAxes))));
    Spec spec = signature_.spec;
    TF_ASSIGN_OR_RETURN(spec.parameter, ParameterOf(ctx));
    // The other axes of an empty input may multiply to more than fits.
    tf::TensorShape shape;
    TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(
        ResultDims(layout.dims, layout.reduced, signature_.keep_dims), &shape));

    tf::Tensor reshaped;  // It shares the input's memory, if the sizes agree.
    if (signature_.keeps_lone_element &&
        reshaped.CopyFrom(ctx->input(inputs.Find(Role::kElement)), shape)) {
      ctx->set_output(0, reshaped);
      return absl::OkStatus();
    }
    void* outputs[kMaxOutputs];
    for (int i = 0; i < num_outputs(); ++i) {
      tf::Tensor* output;
      TF_RETURN_IF_ERROR(ctx->allocate_output(i, shape, &output));
      outputs[i] = output->data();
    }
    return RunReduction(node(), spec, layout, shapes, InputData(ctx).data(),
                        outputs, ExecutorOf(*ctx->device()));
  }

  ReductionSignature signature_;
};

}  // namespace

absl::StatusOr<ReductionSignature> ReadReductionSignature(const Node& node,
                                                          const Attrs& attrs) {
  ReductionSignature signature{};
  int32_t bits = 0;
  TF_RETURN_IF_ERROR(attrs.Get("keep_dims", &signature.keep_dims));
  if (!node.op->Has(kStock))
    TF_RETURN_IF_ERROR(attrs.Get("accuracy_bits", &bits));
  const tf::DataType input = node.inputs[node.inputs.Find(Role::kElement)].type;
  const tf::DataType result = node.outputs[0].type;
  TF_ASSIGN_OR_RETURN(signature.spec, MakeSpec(*node.op, input, result, bits));
  signature.keeps_lone_element = node.op->Has(kKeepsLoneElement) &&
                                 input == result &&
                                 !node.inputs.Has(Role::kMask);
  return signature;
}

absl::StatusOr<Spec> MakeSpec(const OpInfo& op, tf::DataType input,
                              tf::DataType result, int bits) {
  if (bits != 0 && bits != 16 && bits != 32 && bits != 64) {
    return Invalid("accuracy_bits is ", bits, "; it must be 0, 16, 32 or 64");
  }
  Spec spec{};
  spec.kind = op.kind;
  TF_ASSIGN_OR_RETURN(spec.input, ToDType("T", input));
  TF_ASSIGN_OR_RETURN(spec.result, ToDType("out_type", result));
  if (const char* allowed = RefuseDTypes(op, spec.input, spec.result)) {
    return Invalid(op.name, " got input dtype ", tf::DataTypeString(input),
                   " and out_type ", tf::DataTypeString(result), "; ", allowed);
  }
  if (bits == 0) bits = IsInteger(spec.result) ? 64 : BitsPerPart(spec.result);
  spec.accuracy_bits = std::max(bits, BitsPerPart(spec.input));
  return spec;
}

absl::StatusOr<ReductionLayout> LayOutReduction(const Node& node,
                                                const std::vector<Dims>& shapes,
                                                const tf::Tensor& axes) {
  ReductionLayout layout;
  TF_ASSIGN_OR_RETURN(layout.dims, ElementDims(node, shapes));
  TF_RETURN_IF_ERROR(CheckAxesRank(*node.op, axes.dims()));
  TF_ASSIGN_OR_RETURN(layout.reduced, ReadAxes(axes, layout.dims.size()));
  if (const int mask = node.inputs.Find(Role::kMask); mask != Ports::kAbsent) {
    TF_RETURN_IF_ERROR(CheckMaskShape(shapes[mask], layout.dims));
  }
  if (node.op->Has(kFindsPosition)) {
    TF_RETURN_IF_ERROR(CheckAxisOfPositions(node, layout));
  }
  return layout;
}

absl::Status RunReduction(const Node& node, const Spec& spec,
                          const ReductionLayout& layout,
                          const std::vector<Dims>& shapes,
                          const void* const* inputs, void* const* outputs,
                          const Executor& executor) {
  std::vector<Axis> axes = MakeAxes(layout.dims, layout.reduced);
  Problem problem{spec, axes.data(), static_cast<int64_t>(axes.size()), {}, {}};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Port& port = node.inputs[i];
    if (IsCompileTimeConstant(port.role())) continue;
    const int slot = port.role() == Role::kMask ? kMask : port.nth;
    SetStrides(slot, shapes[i], axes);
    problem.operands[slot] = inputs[i];
  }
  std::copy_n(outputs, node.outputs.size(), problem.outputs);
  return RunCpuKernel(problem, executor);
}

absl::Status InferReductionShapes(const Node& node, InferenceContext* c) {
  TF_ASSIGN_OR_RETURN(const ShapeHandle shape, ReducedShape(node, c));
  for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, shape);
  return absl::OkStatus();
}

tf::OpKernel* MakeCpuReductionKernel(tf::OpKernelConstruction* ctx) {
  return new CpuReductionKernel(ctx);
}

}  // namespace tro
