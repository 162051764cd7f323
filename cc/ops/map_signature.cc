#include "cc/ops/map_signature.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"

namespace tro {
namespace {

std::string Show(const Dims& dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ","), "]");
}

bool MayBeEqual(int64_t a, int64_t b) { return a == b || a < 0 || b < 0; }

bool MayBeEqualDims(const Dims& a, const Dims& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), MayBeEqual);
}

absl::Status ReadFloatType(const Attrs& attrs, const char* name, DType* dtype) {
  tf::DataType type;
  TF_RETURN_IF_ERROR(attrs.Get(name, &type));
  return ToFloatDType(name, type, dtype);
}

}  // namespace

const MapInfo& MapNamed(absl::string_view name) {
  return *std::find_if(std::begin(kMaps), std::end(kMaps),
                       [&](const MapInfo& op) { return name == op.name; });
}

absl::StatusOr<MapSignature> ReadMapSignature(const MapInfo& op,
                                              const Attrs& attrs) {
  MapSignature signature{&op, {}, {-1, -1}, -1};
  MapSpec& spec = signature.spec;
  spec.kind = op.kind;
  TF_RETURN_IF_ERROR(ReadFloatType(attrs, "T", &spec.type));
  if (op.per_slice.size() > 0) {
    TF_RETURN_IF_ERROR(ReadFloatType(attrs, "S", &spec.slice_type));
  }
  int index = op.per_slice_index() + op.per_slice.size();
  for (int i = 0; i < op.per_position.size(); ++i) {
    const char* name = op.per_position[i];
    std::vector<tf::DataType> types;
    TF_RETURN_IF_ERROR(attrs.Get(PositionAttr(name), &types));
    if (types.size() > 1) {
      return Invalid(name, " holds ", types.size(), " tensors; give 0 or 1");
    }
    if (types.empty()) continue;
    TF_RETURN_IF_ERROR(ToFloatDType(name, types[0], &spec.position_types[i]));
    spec.has_position[i] = 1;
    signature.position_index[i] = index++;
  }
  TF_RETURN_IF_ERROR(attrs.Get("num_masks", &spec.masked));
  if (spec.masked > 1) {
    return Invalid("mask holds ", spec.masked, " tensors; give 0 or 1");
  }
  if (spec.masked) signature.mask_index = index;
  return signature;
}

absl::StatusOr<MapLayout> LayOutMap(const MapSignature& signature,
                                    const std::vector<Dims>& shapes,
                                    const tf::Tensor& axes) {
  const MapInfo& op = *signature.op;
  MapLayout layout;
  TF_ASSIGN_OR_RETURN(
      layout.dims,
      BroadcastDims(op.elements.names,
                    absl::MakeSpan(shapes).first(op.elements.size())));
  const Dims& dims = layout.dims;
  TF_RETURN_IF_ERROR(CheckAxesRank(axes.dims()));
  TF_ASSIGN_OR_RETURN(layout.reduced, ReadAxes(axes, dims.size()));
  layout.axes = MakeAxes(dims, layout.reduced);
  SetStrides(kMapOutput, dims, layout.axes);
  for (int i = 0; i < op.elements.size(); ++i)
    SetStrides(i, shapes[i], layout.axes);
  layout.outputs.assign(op.array_count(), dims);

  const Dims of_slices = ResultDims(dims, layout.reduced, true);
  for (int i = 0; i < op.per_slice.size(); ++i) {
    const Dims& shape = shapes[op.per_slice_index() + i];
    if (!BroadcastsTo(shape, of_slices)) {
      return Invalid(op.per_slice[i], " has shape ", Show(shape),
                     "; it must broadcast to that of the reduced input, ",
                     Show(of_slices));
    }
    SetStrides(kFirstGiven + i, shape, layout.axes);
    if (op.gives_every_gradient()) layout.outputs.push_back(of_slices);
  }
  const Dims of_positions = ResultDims(dims, Complement(layout.reduced), false);
  for (int i = 0; i < kMaxPerRole; ++i) {
    if (!signature.spec.has_position[i]) continue;
    const Dims& shape = shapes[signature.position_index[i]];
    if (!MayBeEqualDims(shape, of_positions)) {
      return Invalid(op.per_position[i], " has shape ", Show(shape),
                     "; it must have that of the normalised axes, ",
                     Show(of_positions));
    }
    if (op.gives_every_gradient()) layout.outputs.push_back(shape);
  }
  if (signature.spec.masked) {
    TF_RETURN_IF_ERROR(CheckMaskShape(shapes[signature.mask_index], dims));
    SetStrides(kMask, shapes[signature.mask_index], layout.axes);
  }
  return layout;
}

MapProblem BindMap(const MapSpec& spec, const Axis* axes, int64_t rank,
                   const void* const* arrays, void* const* outputs) {
  const MapInfo& op = InfoOf(spec.kind);
  MapProblem problem{spec, axes, rank, {}, {}, {}, nullptr, {}};
  for (int i = 0; i < op.elements.size(); ++i) problem.operands[i] = *arrays++;
  for (int i = 0; i < op.array_count(); ++i) problem.outputs[i] = *outputs++;
  for (int i = 0; i < op.per_slice.size(); ++i) {
    problem.operands[kFirstGiven + i] = *arrays++;
    if (op.gives_every_gradient()) problem.slice_output = *outputs++;
  }
  for (int i = 0; i < kMaxPerRole; ++i) {
    if (!spec.has_position[i]) continue;
    problem.positions[i] = *arrays++;
    if (op.gives_every_gradient()) problem.position_outputs[i] = *outputs++;
  }
  if (spec.masked) problem.operands[kMask] = *arrays;
  return problem;
}

absl::StatusOr<ListSignature> ReadListSignature(absl::string_view op,
                                                const Attrs& attrs) {
  ListSignature signature{};
  for (const ListInfo& info : kLists) {
    if (op == info.name) signature.op = &info;
  }
  TF_RETURN_IF_ERROR(ReadFloatType(attrs, "out_type", &signature.norm_type));
  std::vector<tf::DataType> types;
  TF_RETURN_IF_ERROR(attrs.Get("Tmeasured", &types));
  signature.first_clipped = types.size();
  int64_t unmeasured = 0;
  if (signature.op->clips) {
    std::vector<tf::DataType> clipped;
    TF_RETURN_IF_ERROR(attrs.Get("Tclipped", &clipped));
    TF_RETURN_IF_ERROR(attrs.Get("unmeasured", &unmeasured));
    if (unmeasured < 0 || unmeasured > static_cast<int64_t>(clipped.size())) {
      return Invalid("unmeasured is ", unmeasured, "; it must be in [0, ",
                     clipped.size(), "]");
    }
    types.insert(types.end(), clipped.begin(), clipped.end());
  }
  signature.arrays.resize(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    TF_RETURN_IF_ERROR(
        ToFloatDType("a tensor", types[i], &signature.arrays[i].type));
    signature.arrays[i].measured = i + unmeasured < types.size();
  }
  return signature;
}

absl::Status CheckLimitRank(int rank) {
  if (rank <= 0) return absl::OkStatus();
  return Invalid("clip_norm has rank ", rank, "; it must be a scalar");
}

ListProblem BindList(ListKind kind, DType norm_type, int64_t first_clipped,
                     std::vector<ListArray>& arrays, const void* const* inputs,
                     void* const* outputs) {
  const int64_t size = arrays.size();
  for (int64_t i = 0; i < size; ++i) {
    arrays[i].input = inputs[i];
    if (i >= first_clipped) arrays[i].output = *outputs++;
  }
  const double limit = kLists[static_cast<int>(kind)].clips
                           ? *static_cast<const double*>(inputs[size])
                           : 0;
  return {kind, norm_type, arrays.data(), size, limit, *outputs};
}

absl::Status CheckSide(int64_t side) {
  if (side == 0 || side == 1) return absl::OkStatus();
  return Invalid("side is ", side, "; it must be 0 or 1");
}

absl::StatusOr<Spec> ReadDistanceSpec(tf::DataType type,
                                      const tf::Tensor& order) {
  if (order.dims() != 0) {
    return Invalid("ord has shape ", Show(DimsOf(order)),
                   "; it must be a scalar");
  }
  Spec spec{};
  const double p = spec.parameter = *static_cast<const double*>(order.data());
  if (!(p > 0)) return Invalid("ord is ", p, "; it must be above 0");
  spec.kind = p == 2          ? Kind::kEuclideanNorm
              : p == 1        ? Kind::kAbsSum
              : std::isinf(p) ? Kind::kAbsMax
                              : Kind::kPNorm;
  TF_RETURN_IF_ERROR(ToFloatDType("T", type, &spec.input));
  spec.result = spec.input;
  spec.accuracy_bits = BitsPerPart(spec.input);
  return spec;
}

absl::StatusOr<Dims> DistanceDims(const Dims& a, const Dims& b,
                                  const Dims* upstream) {
  constexpr const char* kNames[] = {"a", "b"};
  absl::StatusOr<Dims> batch;
  if (a.size() >= 2 && b.size() >= 2 && MayBeEqual(a.back(), b.back())) {
    batch = BroadcastDims(
        kNames, {Dims(a.begin(), a.end() - 2), Dims(b.begin(), b.end() - 2)});
  }
  if (!batch.ok()) {
    return Invalid("a has shape ", Show(a), " and b has shape ", Show(b),
                   "; they must be [..., n, d] and [..., m, d], with leading "
                   "axes that broadcast");
  }
  Dims dims = *batch;
  dims.insert(dims.end(), {a[a.size() - 2], b[b.size() - 2]});
  if (upstream != nullptr && !MayBeEqualDims(*upstream, dims)) {
    return Invalid("upstream has shape ", Show(*upstream),
                   "; it must have that of the distances, ", Show(dims));
  }
  return dims;
}

}  // namespace tro
