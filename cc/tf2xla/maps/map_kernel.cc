#include "cc/tf2xla/maps/map_kernel.h"

#include "cc/tf2xla/calls/map_calls.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/gpu_programs.h"
#include "cc/tf2xla/lone_elements.h"

namespace tro {
namespace {

SizeCheck CheckDynamicSizes(const Ports& ports, const Arrays& inputs,
                            const Part& part) {
  const XlaOp model = part.elements[0];
  SizeCheck check;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Role role = ports[i].role();
    if (role == Role::kPerSlice || role == Role::kMask)
      check.Broadcasts(inputs[i], model);
    if (role != Role::kPerPosition) continue;
    for (size_t a = 0, own = 0; a < part.reduced.size(); ++a) {
      if (part.reduced[a]) check.Equal(inputs[i], own++, model, a);
    }
  }
  return check;
}

// What the program wrote for this output, in the output's shape.
XlaOp ResultAt(const Port& port, const HloRunner& runner, const Part& part) {
  const XlaOp model = part.elements[0];
  if (port.role() == Role::kElement) {
    return WithSizes(runner.mapped[port.nth], SizesOf(model));
  }
  if (port.role() == Role::kPerSlice) {
    // A result that depends on no array is still a literal.
    const XlaOp zeros =
        xla::Broadcast(xla::ConstantR0(model.builder(), 0.0),
                       ResultDims(DimsOf(model), part.reduced, false));
    return AsResultOf(runner.results[port.nth].Like(zeros), model, part.reduced,
                      true);
  }
  const XlaOp input = part.positions[port.nth];
  return WithSizes(BroadcastToBounds(runner.across[port.nth], DimsOf(input)),
                   SizesOf(input));
}

Arrays LowerPortably(Target target, const MapSpec& spec, const Node& node,
                     const Arrays& inputs, const Dims& dims,
                     const std::vector<bool>& reduced) {
  const Ports& ports = node.inputs;
  Part part{BroadcastTogether(ports.Select(Role::kElement, inputs), dims),
            reduced};
  part.mapped = node.op->results.Count(Role::kElement) > 0;
  part.pins = IsWorthPinning(spec.kind, spec.type);
  part.pools = PooledAxis(*node.op, reduced) >= 0;
  if (spec.masked) part.mask = inputs[ports.Find(Role::kMask)];
  for (const int i : ports.FindAll(Role::kPerPosition))
    part.positions[ports[i].nth] = inputs[i];
  HloRunner runner(target, {{}, spec.type, {}, 0, spec.parameter},
                   PrecisionFor(target, spec.kind, spec.type), {part},
                   ports.Select(Role::kPerSlice, inputs));
  RunMapProgram(spec.kind, runner);

  const SizeCheck check = CheckDynamicSizes(ports, inputs, part);
  Arrays outputs;
  for (const Port& port : node.outputs) {
    outputs.push_back(ResultAt(port, runner, part));
  }
  return check.Apply(target, outputs, node.op->name);
}

}  // namespace

absl::Status XlaMapKernel::Lower(tf::XlaOpKernelContext* ctx) const {
  const Ports& ports = node().inputs;
  const Arrays inputs = InputsOf(ctx);
  TF_ASSIGN_OR_RETURN(MapSpec spec, ReadMapSpec(node()));
  TF_ASSIGN_OR_RETURN(const tf::Tensor axes, ConstantOf(ctx, Role::kAxes));
  TF_ASSIGN_OR_RETURN(const MapLayout layout,
                      LayOutMap(node(), KnownDimsOfEach(inputs), axes));
  TF_ASSIGN_OR_RETURN(spec.parameter, ParameterOf(ctx));
  TF_ASSIGN_OR_RETURN(
      const bool is_done,
      LowerLoneElements(ctx, node(), layout.dims, layout.reduced,
                        layout.outputs, spec.parameter));
  if (is_done) return absl::OkStatus();
  TF_ASSIGN_OR_RETURN(const Target target, TargetOf(ctx));
  const Arrays arrays = ports.WithoutConstants(inputs);
  TF_ASSIGN_OR_RETURN(const bool calls,
                      ShouldCall(target, arrays, Elements(layout.dims)));
  if (calls) {
    return SetOutputs(ctx, CallMap(spec, layout.axes, arrays,
                                   OutputShapes(ctx, layout.outputs)));
  }

  TF_RETURN_IF_ERROR(ctx->builder()->first_error());
  if (target != Target::kGpu || !AreStatic(inputs)) {
    return SetOutputs(ctx, LowerPortably(target, spec, node(), inputs,
                                         layout.dims, layout.reduced));
  }
  const MergedAxes merged(*node().op, layout.dims, layout.reduced);
  Arrays reshaped;
  for (size_t i = 0; i < inputs.size(); ++i) {
    reshaped.push_back(WithMergedAxes(merged, ports[i].role(), inputs[i],
                                      layout.dims, layout.reduced));
  }
  Arrays outputs = LowerPortably(target, spec, node(), reshaped, merged.dims(),
                                 merged.reduced());
  if (IsWorthStoring(spec.kind)) {
    outputs[0] =
        xla::OptimizationBarrier(Convert(outputs[0], TypeOf(inputs[0])));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = xla::Reshape(outputs[i], layout.outputs[i]);
  }
  return SetOutputs(ctx, outputs);
}

}  // namespace tro
