#include "cc/tf2xla/kernel.h"

#include "cc/tf2xla/hlo/dynamic_sizes.h"
#include "cc/tf_private/compile_context.h"

namespace tro {

XlaKernel::XlaKernel(tf::OpKernelConstruction* ctx) : XlaOpKernel(ctx) {
  StoreOrFail(ctx, Node::Read(OpNamed(def().op()), def()), node_);
}

absl::StatusOr<tf::Tensor> XlaKernel::ConstantOf(tf::XlaOpKernelContext* ctx,
                                                 Role role) const {
  return ctx->ConstantInputTensor(node_.inputs.Find(role));
}

absl::StatusOr<double> XlaKernel::ParameterOf(
    tf::XlaOpKernelContext* ctx) const {
  if (!node_.inputs.Has(Role::kParameter)) return 0.0;
  TF_ASSIGN_OR_RETURN(const tf::Tensor value,
                      ConstantOf(ctx, Role::kParameter));
  return ReadParameter(node_.op->operands.Find(Role::kParameter), value);
}

Arrays InputsOf(tf::XlaOpKernelContext* ctx) {
  Arrays inputs;
  for (int i = 0; i < ctx->num_inputs(); ++i) inputs.push_back(ctx->Input(i));
  return inputs;
}

std::optional<std::vector<tf::Tensor>> ConstantArrays(
    tf::XlaOpKernelContext* ctx, const Node& node) {
  std::vector<tf::Tensor> values(ctx->num_inputs());
  for (size_t i = 0; i < values.size(); ++i) {
    if (IsCompileTimeConstant(node.inputs[i].role())) continue;
    const std::optional<tf::Tensor> value = ConstantValue(ctx, i);
    if (!value) return std::nullopt;
    values[i] = *value;
  }
  return values;
}

absl::StatusOr<tf::Tensor> BoundOfCount(tf::XlaOpKernelContext* ctx, int input,
                                        bool& is_dynamic) {
  TF_RETURN_IF_ERROR(ctx->ResolveInputDynamismIntoPred(input, &is_dynamic));
  return ctx->ConstantInputTensor(
      input, is_dynamic ? xla::ValueInferenceMode::kUpperBound
                        : xla::ValueInferenceMode::kValue);
}

std::vector<Dims> KnownDimsOfEach(const Arrays& arrays) {
  std::vector<Dims> shapes;
  for (const XlaOp& x : arrays) shapes.push_back(KnownDims(x));
  return shapes;
}

XlaOp WithMergedAxes(const MergedAxes& merged, Role role, XlaOp x,
                     const Dims& dims, const std::vector<bool>& reduced) {
  if (IsCompileTimeConstant(role)) return x;
  if (role != Role::kPerPosition) {
    x = BroadcastToBounds(
        x, role == Role::kPerSlice ? ResultDims(dims, reduced, true) : dims);
  }
  return xla::Reshape(x, merged.Merge(role, DimsOf(x)));
}

Shapes OutputShapes(tf::XlaOpKernelContext* ctx,
                    const std::vector<Dims>& dims) {
  Shapes shapes;
  for (size_t i = 0; i < dims.size(); ++i) {
    shapes.push_back(RowMajor(ctx->output_xla_type(i), dims[i]));
  }
  return shapes;
}

absl::Status SetOutputs(tf::XlaOpKernelContext* ctx, const Arrays& outputs) {
  TF_RETURN_IF_ERROR(ctx->builder()->first_error());
  for (size_t i = 0; i < outputs.size(); ++i) {
    ctx->SetOutput(i, Convert(outputs[i], ctx->output_xla_type(i)));
  }
  return absl::OkStatus();
}

}  // namespace tro
