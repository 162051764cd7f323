#include "cc/ops/families/maps.h"

namespace tro {
namespace {

template <typename Index>
absl::Status CheckPositions(const Port& port, const tf::Tensor& positions,
                            int64_t length) {
  const Index* each = static_cast<const Index*>(positions.data());
  for (int64_t i = 0; i < positions.NumElements(); ++i) {
    if (each[i] >= 0 && each[i] < length) continue;
    return Invalid(port.name(), " holds ", each[i],
                   ", which is outside the valid range of [0, ", length, ")");
  }
  return absl::OkStatus();
}

class CpuMapKernel : public EagerKernel {
 public:
  explicit CpuMapKernel(tf::OpKernelConstruction* ctx) : EagerKernel(ctx) {
    if (ctx->status().ok()) StoreOrFail(ctx, ReadMapSpec(node()), spec_);
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const Ports& inputs = node().inputs;
    TF_ASSIGN_OR_RETURN(const MapLayout layout,
                        LayOutMap(node(), InputDims(ctx),
                                  ctx->input(inputs.Find(Role::kAxes))));
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].operand->domain != Domain::kPosition) continue;
      const int64_t length =
          ResultDims(layout.dims, Complement(layout.reduced), false)[0];
      const auto check = inputs[i].type == tf::DT_INT32
                             ? CheckPositions<int32_t>
                             : CheckPositions<int64_t>;
      TF_RETURN_IF_ERROR(check(inputs[i], ctx->input(i), length));
    }
    MapSpec spec = spec_;
    TF_ASSIGN_OR_RETURN(spec.parameter, ParameterOf(ctx));
    // A program's only Map is its last pass, unless it also sums across slices.
    const Operands& results = node().op->results;
    const bool may_overwrite = results.Count(Role::kElement) == 1 &&
                               node().outputs[0].role() == Role::kElement &&
                               !spec.SumsAcross();
    TF_ASSIGN_OR_RETURN(
        const auto outputs,
        AllocateOutputs(ctx, layout.outputs,
                        {may_overwrite ? inputs.FindAll(Role::kElement)
                                       : std::vector<int>()}));
    return RunCpuKernel(
        BindMap(spec, layout.axes.data(), layout.axes.size(),
                inputs.WithoutConstants(InputData(ctx)).data(), outputs.data()),
        ExecutorOf(*ctx->device()));
  }

  MapSpec spec_;
};

}  // namespace

absl::StatusOr<MapSpec> ReadMapSpec(const Node& node) {
  MapSpec spec{};
  spec.kind = node.op->kind;
  spec.masked = node.inputs.Has(Role::kMask);
  for (const Port& port : node.inputs) {
    if (port.role() == Role::kElement) {
      TF_ASSIGN_OR_RETURN(spec.type, ToFloatDType(port.name(), port.type));
    } else if (port.role() == Role::kPerSlice) {
      TF_ASSIGN_OR_RETURN(spec.slice_types[port.nth],
                          ToDType(port.name(), port.type));
    } else if (port.role() == Role::kPerPosition) {
      TF_ASSIGN_OR_RETURN(spec.position_types[port.nth],
                          ToFloatDType(port.name(), port.type));
      spec.has_position[port.nth] = 1;
    }
  }
  for (const Port& port : node.outputs) {
    if (port.role() != Role::kPerSlice) continue;
    TF_ASSIGN_OR_RETURN(spec.slice_result_types[port.nth],
                        ToDType(port.name(), port.type));
  }
  return spec;
}

absl::StatusOr<MapLayout> LayOutMap(const Node& node,
                                    const std::vector<Dims>& shapes,
                                    const tf::Tensor& axes) {
  MapLayout layout;
  TF_ASSIGN_OR_RETURN(layout.dims, ElementDims(node, shapes));
  const Dims& dims = layout.dims;
  TF_RETURN_IF_ERROR(CheckAxesRank(*node.op, axes.dims()));
  TF_ASSIGN_OR_RETURN(layout.reduced, ReadAxes(axes, dims.size()));
  layout.axes = MakeAxes(dims, layout.reduced);
  SetStrides(kMapOutput, dims, layout.axes);
  const Dims of_slices = ResultDims(dims, layout.reduced, true);
  const Dims of_positions = ResultDims(dims, Complement(layout.reduced), false);
  const int pooled = PooledAxis(*node.op, layout.reduced);
  if (pooled >= 0 && dims[pooled] > kMaxPooledChannels) {
    return Invalid("a group has ", dims[pooled], " channels; it may have ",
                   kMaxPooledChannels);
  }

  for (size_t i = 0; i < shapes.size(); ++i) {
    const Port& port = node.inputs[i];
    const Role role = port.role();
    if (port.operand->domain == Domain::kPosition && of_positions.size() != 1) {
      return Invalid("axes must name one axis, along which ", port.name(),
                     " counts");
    }
    if (role == Role::kPerPosition && !MayBeEqual(shapes[i], of_positions)) {
      return Invalid(port.name(), " has shape ", Show(shapes[i]),
                     "; it must have that of the normalised axes, ",
                     Show(of_positions));
    }
    if (role == Role::kPerSlice && !BroadcastsTo(shapes[i], of_slices)) {
      return Invalid(port.name(), " has shape ", Show(shapes[i]),
                     "; it must broadcast to that of the reduced input, ",
                     Show(of_slices));
    }
    if (role == Role::kMask)
      TF_RETURN_IF_ERROR(CheckMaskShape(shapes[i], dims));
    if (role == Role::kPerPosition || IsCompileTimeConstant(role)) continue;
    SetStrides(MapProblem::StrideSlot(role, port.nth), shapes[i], layout.axes);
  }
  for (const Port& port : node.outputs) {
    layout.outputs.push_back(port.role() == Role::kElement    ? dims
                             : port.role() == Role::kPerSlice ? of_slices
                                                              : of_positions);
  }
  return layout;
}

MapProblem BindMap(const MapSpec& spec, const Axis* axes, int64_t rank,
                   const void* const* arrays, void* const* outputs) {
  const OpInfo& op = InfoOf(spec.kind);
  MapProblem problem{spec, axes, rank, {}, {}, {}, {}, {}};
  for (const Operand& operand : op.operands) {
    const int nth = op.operands.Ordinal(operand);
    if (spec.HasArray(operand.role, nth))
      problem.Input(operand.role, nth) = *arrays++;
  }
  for (const Operand& result : op.results) {
    const int nth = op.results.Ordinal(result);
    if (spec.HasArray(result.role, nth))
      problem.Output(result.role, nth) = *outputs++;
  }
  return problem;
}

absl::Status InferMapShapes(const Node& node, InferenceContext* c) {
  TF_RETURN_IF_ERROR(ReadMapSpec(node).status());
  TF_ASSIGN_OR_RETURN(const ShapeHandle elements, ElementShape(node, c));
  const tf::Tensor* axes = c->input_tensor(node.inputs.Find(Role::kAxes));
  bool is_known = axes != nullptr;
  for (int i = 0; i < c->num_inputs(); ++i)
    is_known &= c->RankKnown(c->input(i));
  MapLayout layout;
  if (is_known) {
    TF_ASSIGN_OR_RETURN(layout, LayOutMap(node, InputDims(c), *axes));
  }

  const std::vector<int> positions = node.inputs.FindAll(Role::kPerPosition);
  auto position = positions.begin();
  for (int i = 0; i < c->num_outputs(); ++i) {
    const Role role = node.outputs[i].role();
    c->set_output(i, role == Role::kElement       ? elements
                     : role == Role::kPerPosition ? c->input(*position++)
                     : is_known ? MakeShape(c, layout.outputs[i])
                                : c->UnknownShape());
  }
  return absl::OkStatus();
}

tf::OpKernel* MakeCpuMapKernel(tf::OpKernelConstruction* ctx) {
  return new CpuMapKernel(ctx);
}

}  // namespace tro
