#include "cc/tf2xla/reductions/kernel.h"

#include <algorithm>

#include "cc/tf2xla/calls/reduce_call.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/lone_elements.h"
#include "cc/tf2xla/reductions/all.h"

namespace tro {
namespace {

Request OnFewestAxes(const OpInfo& op, Request request) {
  if (request.dynamic || request.target != Target::kGpu) return request;
  const Dims dims = DimsOf(request.inputs[0]);
  const MergedAxes merged(op, dims, request.reduced);
  const auto merge = [&](XlaOp& x) {
    x = WithMergedAxes(merged, Role::kElement, x, dims, request.reduced);
  };
  for (XlaOp& x : request.inputs) merge(x);
  if (request.mask.valid()) merge(request.mask);
  request.reduced = merged.reduced();
  return request;
}

// Returns `y`, after a check that no reduced axis has a dynamic size of 0.
XlaOp UnlessEmpty(const Request& request, XlaOp y) {
  const Arrays sizes = SizesOf(request.inputs[0]);
  for (size_t a = 0; a < sizes.size(); ++a) {
    if (!request.reduced[a] || !sizes[a].valid()) continue;
    y = Checked(request.target, xla::Gt(sizes[a], Scalar(sizes[a], 0)), y,
                "the axis is empty; it must have an element");
  }
  return y;
}

}  // namespace

XlaReductionKernel::XlaReductionKernel(tf::OpKernelConstruction* ctx)
    : XlaKernel(ctx) {
  if (ctx->status().ok())
    StoreOrFail(ctx, ReadReductionSignature(node(), def()), signature_);
}

absl::StatusOr<Request> XlaReductionKernel::ReadRequest(
    tf::XlaOpKernelContext* ctx) const {
  const Ports& ports = node().inputs;
  const Arrays inputs = InputsOf(ctx);
  const std::vector<Dims> shapes = KnownDimsOfEach(inputs);
  TF_ASSIGN_OR_RETURN(const tf::Tensor axes, ConstantOf(ctx, Role::kAxes));
  TF_ASSIGN_OR_RETURN(const auto layout, LayOutReduction(node(), shapes, axes));

  Request request{};
  request.spec = signature_.spec;
  TF_ASSIGN_OR_RETURN(request.spec.parameter, ParameterOf(ctx));
  TF_ASSIGN_OR_RETURN(request.target, TargetOf(ctx));
  request.work = ReductionFor(request.spec).WorkPerElement();
  request.inputs =
      BroadcastTogether(ports.Select(Role::kElement, inputs), layout.dims);
  if (ports.Has(Role::kMask)) request.mask = inputs[ports.Find(Role::kMask)];
  request.reduced = layout.reduced;
  request.result = ctx->output_xla_type(0);
  request.stock = node().op->Has(kStock);
  for (const Dims& shape : ports.WithoutConstants(shapes)) {
    request.dynamic |= std::count(shape.begin(), shape.end(), -1) > 0;
  }
  TF_RETURN_IF_ERROR(ctx->builder()->first_error());
  return request;
}

absl::Status XlaReductionKernel::Lower(tf::XlaOpKernelContext* ctx) const {
  TF_ASSIGN_OR_RETURN(const Request request, ReadRequest(ctx));
  TF_ASSIGN_OR_RETURN(const LoweringSetting setting, ReadLoweringSetting());
  if (!request.dynamic && FoldConstants(ctx, request)) return absl::OkStatus();

  const XlaOp input = request.inputs[0];
  const auto shaped = [&](XlaOp y) {
    return AsResultOf(y, input, request.reduced, signature_.keep_dims);
  };
  const Dims dims = DimsOf(input);
  if (!request.dynamic && signature_.keeps_lone_element &&
      HasLoneElements(dims, request.reduced)) {
    return SetOutputs(ctx, {shaped(input)});
  }
  const std::vector<Dims> outputs(
      num_outputs(), ResultDims(dims, request.reduced, signature_.keep_dims));
  TF_ASSIGN_OR_RETURN(const bool is_done,
                      LowerLoneElements(ctx, node(), dims, request.reduced,
                                        outputs, request.spec.parameter));
  if (is_done) return absl::OkStatus();

  const Lowering lowering = ChooseLowering(request, setting);
  SizeCheck check;
  for (const int i : node().inputs.FindAll(Role::kElement)) {
    if (request.inputs.size() > 1) check.Broadcasts(ctx->Input(i), input);
  }
  if (request.mask.valid()) check.Broadcasts(request.mask, input);
  Arrays results =
      check.Apply(request.target,
                  lowering.way == Lowering::kCall
                      ? CallCpuKernel(request, lowering.operand)
                      : ReductionFor(request.spec)
                            .LowerPortably(OnFewestAxes(*node().op, request)),
                  def().op());
  if (node().op->Has(kFindsPosition)) {
    results[0] = UnlessEmpty(request, results[0]);
  }
  for (XlaOp& y : results) y = shaped(y);
  return SetOutputs(ctx, results);
}

bool XlaReductionKernel::FoldConstants(tf::XlaOpKernelContext* ctx,
                                       const Request& request) const {
  const auto values = ConstantArrays(ctx, node());
  if (!values) return false;
  std::vector<Dims> shapes;
  std::vector<const void*> inputs;
  for (const tf::Tensor& value : *values) {
    shapes.push_back(DimsOf(value));
    inputs.push_back(value.data());
  }
  const ReductionLayout layout{DimsOf(request.inputs[0]), request.reduced};
  tf::TensorShape shape;
  const absl::Status fits = tf::TensorShape::BuildTensorShape(
      ResultDims(layout.dims, layout.reduced, signature_.keep_dims), &shape);
  // Empty input can have a result of any size, which is best left a broadcast.
  if (!fits.ok() || shape.num_elements() >
                        std::max<int64_t>(values->front().NumElements(), 1))
    return false;

  tf::Tensor results[kMaxOutputs];
  void* outputs[kMaxOutputs];
  for (int i = 0; i < num_outputs(); ++i) {
    results[i] = tf::Tensor(output_type(i), shape);
    outputs[i] = results[i].data();
  }
  if (!RunReduction(node(), request.spec, layout, shapes, inputs.data(),
                    outputs, Executor())
           .ok())
    return false;
  for (int i = 0; i < num_outputs(); ++i) ctx->SetConstantOutput(i, results[i]);
  return true;
}

}  // namespace tro
