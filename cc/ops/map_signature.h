// The checks of the arguments of the ops in maps.h, shared by their shape
// functions, eager kernels and XLA kernels so that they cannot disagree.

#ifndef TRO_CC_OPS_MAP_SIGNATURE_H_
#define TRO_CC_OPS_MAP_SIGNATURE_H_

#include <array>
#include <string>
#include <vector>

#include "cc/ops/signature.h"

namespace tro {

// What a node's attributes say.
struct MapSignature {
  const MapInfo* op;
  MapSpec spec;  // Without its parameter.
  // The places of optional inputs among the node's, or -1.
  int position_index[kMaxPerRole];
  int mask_index;
};

// The attribute that lists the dtype of a per-position input, if it is given.
inline std::string PositionAttr(const char* name) {
  return std::string("T") + name;
}

absl::StatusOr<MapSignature> ReadMapSignature(const MapInfo& op,
                                              const Attrs& attrs);
const MapInfo& MapNamed(absl::string_view name);

struct MapLayout {
  Dims dims;  // The elements broadcast to these.
  std::vector<bool> reduced;
  std::vector<Axis> axes;  // They mean nothing if a size is unknown.
  std::vector<Dims> outputs;
};

// Checks the shapes of all the node's inputs.
absl::StatusOr<MapLayout> LayOutMap(const MapSignature& signature,
                                    const std::vector<Dims>& shapes,
                                    const tf::Tensor& axes);

// Whether a node's input is an array for the kernels: not axes or a parameter.
inline bool IsArrayInput(const MapInfo& op, int index) {
  return index < op.axes_index() || index >= op.per_slice_index();
}

// `arrays` are those inputs, and `outputs` the node's.
MapProblem BindMap(const MapSpec& spec, const Axis* axes, int64_t rank,
                   const void* const* arrays, void* const* outputs);

// A list op's inputs are the arrays that are only measured, those that are
// clipped, and then the limit. Its outputs are the clipped ones and the norm.
struct ListSignature {
  const ListInfo* op;
  DType norm_type;
  // All but their sizes and data.
  std::vector<ListArray> arrays;
  int64_t first_clipped;
};

absl::StatusOr<ListSignature> ReadListSignature(absl::string_view op,
                                                const Attrs& attrs);
absl::Status CheckLimitRank(int rank);

// Points `arrays` at the node's inputs and outputs.
ListProblem BindList(ListKind kind, DType norm_type, int64_t first_clipped,
                     std::vector<ListArray>& arrays, const void* const* inputs,
                     void* const* outputs);

// The distances between two sets of points have the inputs a, b and ord. Their
// gradient has the upstream gradient too, and the attribute `side`.
inline constexpr char kDistancesOp[] = "TroDistances";
inline constexpr char kDistancesGradOp[] = "TroDistancesGrad";
inline constexpr int kOrderIndex = 2;
inline constexpr int kUpstreamIndex = 3;

absl::Status CheckSide(int64_t side);
absl::StatusOr<Spec> ReadDistanceSpec(tf::DataType type,
                                      const tf::Tensor& order);
// The shape of the distances. The axes of the batch broadcast as in NumPy.
// `upstream` may be null.
absl::StatusOr<Dims> DistanceDims(const Dims& a, const Dims& b,
                                  const Dims* upstream);

struct PairTask {
  Spec spec;
  int64_t backward;
  int64_t side;
};

// Under XLA an array is laid out at its bounds, and its sizes may be smaller.
// The two sets then have one bound for their depth, with zeros as padding.
struct Pairs {
  Dims sizes[2];
  Dims bounds[2];
  Dims matrix;  // The bounds of the distances and of their upstream gradient.
};

// Runs the CPU kernels. The inputs are the two sets and the upstream gradient.
absl::Status RunPairs(const PairTask& task, const Pairs& pairs,
                      const std::array<const void*, 3>& inputs, void* output,
                      const Executor& executor);

}  // namespace tro

#endif  // TRO_CC_OPS_MAP_SIGNATURE_H_
