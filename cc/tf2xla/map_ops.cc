#include "cc/tf2xla/map_ops.h"

#include "cc/core/programs/all.h"
#include "cc/ops/map_signature.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/gpu_programs.h"
#include "cc/tf2xla/map_calls.h"
#include "cc/tf_private/compile_context.h"
#include "cc/tf_private/custom_call.h"

namespace tro {
namespace {

std::vector<xla::Shape> OutputShapes(tf::XlaOpKernelContext* ctx,
                                     const std::vector<Dims>& dims) {
  std::vector<xla::Shape> shapes;
  for (size_t i = 0; i < dims.size(); ++i) {
    shapes.push_back(RowMajor(ctx->output_xla_type(i), dims[i]));
  }
  return shapes;
}

}  // namespace

Arrays InputsOf(tf::XlaOpKernelContext* ctx) {
  Arrays inputs;
  for (int i = 0; i < ctx->num_inputs(); ++i) inputs.push_back(ctx->Input(i));
  return inputs;
}

absl::Status SetOutputs(tf::XlaOpKernelContext* ctx, const Arrays& outputs) {
  TF_RETURN_IF_ERROR(ctx->builder()->first_error());
  for (size_t i = 0; i < outputs.size(); ++i) {
    ctx->SetOutput(i, Convert(outputs[i], ctx->output_xla_type(i)));
  }
  return absl::OkStatus();
}

HloSlices XlaMapOp::LowerProgram(Target target, const Spec& spec,
                                 Precision precision,
                                 const std::vector<Part>& parts,
                                 const Arrays& given) const {
  HloSlices slices(target, spec, precision, parts, given);
  BuildMap(slices, spec);
  return slices;
}

void SlicesMapOp::BuildMap(HloSlices& slices, const Spec&) const {
  RunMapProgram(MapNamed(def().op()).kind, slices);
}

absl::Status SlicesMapOp::Lower(tf::XlaOpKernelContext* ctx) const {
  const MapInfo& op = MapNamed(def().op());
  TF_ASSIGN_OR_RETURN(const MapSignature signature,
                      ReadMapSignature(op, def()));
  const Arrays inputs = InputsOf(ctx);
  std::vector<Dims> shapes;
  Arrays arrays;
  for (int i = 0; i < ctx->num_inputs(); ++i) {
    shapes.push_back(KnownDims(inputs[i]));
    if (IsArrayInput(op, i)) arrays.push_back(inputs[i]);
  }
  TF_ASSIGN_OR_RETURN(const tf::Tensor axes,
                      ctx->ConstantInputTensor(op.axes_index()));
  TF_ASSIGN_OR_RETURN(const MapLayout layout,
                      LayOutMap(signature, shapes, axes));
  MapSpec spec = signature.spec;
  if (op.has_parameter()) {
    TF_ASSIGN_OR_RETURN(const tf::Tensor value,
                        ctx->ConstantInputTensor(op.parameter_index()));
    TF_ASSIGN_OR_RETURN(spec.parameter, ReadParameter(op.parameter, value));
  }
  TF_ASSIGN_OR_RETURN(const Target target, TargetOf(ctx));
  TF_ASSIGN_OR_RETURN(const bool calls,
                      ShouldCall(target, arrays, Elements(layout.dims)));
  if (calls) {
    return SetOutputs(ctx, CallMap(spec, layout.axes, arrays,
                                   OutputShapes(ctx, layout.outputs)));
  }

  const Arrays elements(inputs.begin(), inputs.begin() + op.elements.size());
  Part part{BroadcastTogether(elements, layout.dims), layout.reduced};
  // XLA would take up to a minute to fuse a longer program in float64.
  part.may_reside =
      spec.type != DType::kFloat64 || op.kind == MapKind::kSoftmax;
  if (spec.masked) part.mask = inputs[signature.mask_index];
  for (int i = 0; i < kMaxPerRole; ++i) {
    if (spec.has_position[i])
      part.positions[i] = inputs[signature.position_index[i]];
  }
  TF_RETURN_IF_ERROR(ctx->builder()->first_error());
  const auto given = inputs.begin() + op.per_slice_index();
  const HloSlices done =
      LowerProgram(target, {{}, spec.type, {}, 0, spec.parameter},
                   PrecisionFor(target, op.kind, spec.type), {part},
                   {given, given + op.per_slice.size()});
  const XlaOp model = part.elements[0];
  SizeCheck check;
  for (int i = 0; i < op.per_slice.size(); ++i)
    check.Broadcasts(given[i], model);
  if (spec.masked) check.Broadcasts(part.mask, model);
  for (const XlaOp& weights : part.positions) {
    for (size_t a = 0, own = 0; weights.valid() && a < layout.dims.size();
         ++a) {
      if (layout.reduced[a]) check.Equal(weights, own++, model, a);
    }
  }
  Arrays outputs;
  for (const XlaOp& y : check.Apply(target, done.mapped, op.name))
    outputs.push_back(WithSizes(y, SizesOf(model)));
  if (!op.gives_every_gradient()) return SetOutputs(ctx, outputs);
  if (op.per_slice.size() > 0) {
    outputs.push_back(
        AsResultOf(done.results[0].op, model, layout.reduced, true));
  }
  for (int i = 0; i < kMaxPerRole; ++i) {
    if (!spec.has_position[i]) continue;
    const XlaOp input = part.positions[i];
    outputs.push_back(WithSizes(
        BroadcastToBounds(done.across[i], DimsOf(input)), SizesOf(input)));
  }
  return SetOutputs(ctx, outputs);
}

void ListMapOp::BuildMap(HloSlices& slices, const Spec&) const {
  for (const ListInfo& op : kLists) {
    if (def().op() == op.name) programs::RunProgram(op.kind, slices);
  }
}

absl::Status ListMapOp::Lower(tf::XlaOpKernelContext* ctx) const {
  TF_ASSIGN_OR_RETURN(ListSignature signature,
                      ReadListSignature(def().op(), def()));
  const Arrays inputs = InputsOf(ctx);
  const int64_t size = signature.arrays.size();
  const Arrays given(inputs.begin() + size, inputs.end());
  for (const XlaOp& limit : given)
    TF_RETURN_IF_ERROR(CheckLimitRank(DimsOf(limit).size()));
  std::vector<Part> parts;
  std::vector<Dims> output_dims;
  DType widest = DType::kFloat32;
  int64_t elements = 0;
  for (int64_t i = 0; i < size; ++i) {
    ListArray& array = signature.arrays[i];
    const Dims dims = DimsOf(inputs[i]);
    const bool clipped = i >= signature.first_clipped;
    elements += array.size = Elements(dims);
    widest = std::max(widest, array.type);
    parts.push_back({{inputs[i]},
                     std::vector<bool>(dims.size(), true),
                     {},
                     {},
                     array.measured != 0,
                     clipped,
                     /*may_reside=*/false});
    if (clipped) output_dims.push_back(dims);
  }
  output_dims.emplace_back();
  TF_ASSIGN_OR_RETURN(const Target target, TargetOf(ctx));
  TF_ASSIGN_OR_RETURN(const bool calls, ShouldCall(target, inputs, elements));
  if (calls)
    return SetOutputs(
        ctx, CallList(signature, inputs, OutputShapes(ctx, output_dims)));

  const HloSlices done =
      LowerProgram(target, {{}, widest, {}, 0, 0},
                   PrecisionFor(target, BitsPerPart(widest)), parts, given);
  Arrays outputs;
  for (size_t i = 0; i < done.mapped.size(); ++i) {
    outputs.push_back(WithSizes(done.mapped[i],
                                SizesOf(inputs[signature.first_clipped + i])));
  }
  outputs.push_back(done.results[0].Like(xla::ConstantR0(ctx->builder(), 0.0)));
  return SetOutputs(ctx, outputs);
}

}  // namespace tro
