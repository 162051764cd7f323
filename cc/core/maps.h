// The table of the ops that reduce each slice and then rewrite it: normalising,
// clipping, and the backward passes. It is read as the table in ops.h is.
//
// Stored graphs depend on the names in it, so a released row never changes.

#ifndef TRO_CC_CORE_MAPS_H_
#define TRO_CC_CORE_MAPS_H_

#include "cc/core/ops.h"

namespace tro {

enum class MapKind : int32_t {
  kLayerNorm,
  kRmsNorm,
  kSoftmax,
  kLogSoftmax,
  kL2Normalize,
  kClipByNorm,
  kLayerNormGrad,
  kRmsNormGrad,
  kSoftmaxGrad,
  kLogSoftmaxGrad,
  kL2NormalizeGrad,
  kClipByNormGrad,
  kEuclideanNormGrad,
  kMaxGrad,
  kMinGrad,
  kVarianceGrad,
  kStdGrad,
  kLogSumExpGrad,
  kAbsSumGrad,
  kAbsMaxGrad,
  kAbsMinGrad,
  kPNormGrad,
  kMomentsGrad,
  kCosineGrad,
  kProdGrad,
  kCount,  // This is how many kinds there are.
};

// No op has more than this many operands of one role.
inline constexpr int kMaxPerRole = 2;

struct Names {
  const char* names[kMaxPerRole] = {};
  constexpr int size() const { return !names[0] ? 0 : !names[1] ? 1 : 2; }
  constexpr const char* operator[](int i) const { return names[i]; }
};

// What an op gives, in order.
enum class MapResults {
  kOneArray,   // It has the shape of the elements.
  kTwoArrays,  // So do both of these.
  // One such array, then the gradient of each per-slice or per-position input.
  kEveryGradient,
};

// An op's inputs are, in order: its elements, the axes, its parameter if it has
// one, its per-slice inputs, a list of zero or one arrays for each per-position
// input, and a list of zero or one masks. All arrays are of real floats.
struct MapInfo {
  MapKind kind;
  const char* key;   // Python finds the op by this.
  const char* name;  // Graphs hold this.
  // These have one dtype, and broadcast against each other.
  Names elements;
  // These have one dtype, and broadcast to the elements' shape with the reduced
  // axes made 1.
  Names per_slice = {};
  Parameter parameter = {};
  MapResults results = MapResults::kOneArray;
  // These have the sizes of the reduced axes, in ascending order of axis.
  Names per_position = {};

  constexpr bool has_parameter() const { return parameter.name != nullptr; }
  constexpr int axes_index() const { return elements.size(); }
  constexpr int parameter_index() const { return axes_index() + 1; }
  constexpr int per_slice_index() const {
    return parameter_index() + has_parameter();
  }
  constexpr int array_count() const {
    return results == MapResults::kTwoArrays ? 2 : 1;
  }
  constexpr bool gives_every_gradient() const {
    return results == MapResults::kEveryGradient;
  }
  // Segments differ in length, so they have no positions in common.
  constexpr bool runs_by_segment() const {
    return per_position.size() == 0 && array_count() == 1;
  }
};

namespace map_table {

inline constexpr Names kX = {{"input"}};
inline constexpr Names kXAndUpstream = {{"input", "upstream"}};
inline constexpr Names kUpstream = {{"upstream"}};
inline constexpr Parameter kEpsilon = {"epsilon", Parameter::kNotNegative};
inline constexpr MapResults kOne = MapResults::kOneArray;
inline constexpr MapResults kEvery = MapResults::kEveryGradient;

// clang-format off
inline constexpr MapInfo kMaps[] = {
    {MapKind::kLayerNorm,         "layer_norm",          "TroLayerNorm",         kX, {}, kEpsilon, kOne, {{"scale", "offset"}}},
    {MapKind::kRmsNorm,           "rms_norm",            "TroRmsNorm",           kX, {}, kEpsilon, kOne, {{"scale"}}},
    {MapKind::kSoftmax,           "softmax",             "TroSoftmax",           kX},
    {MapKind::kLogSoftmax,        "log_softmax",         "TroLogSoftmax",        kX},
    {MapKind::kL2Normalize,       "l2_normalize",        "TroL2Normalize",       kX, {{"epsilon"}}},
    {MapKind::kClipByNorm,        "clip_by_norm",        "TroClipByNorm",        kX, {{"clip_norm"}}},
    {MapKind::kLayerNormGrad,     "layer_norm_grad",     "TroLayerNormGrad",     kXAndUpstream, {}, kEpsilon, kEvery, {{"scale", "offset"}}},
    {MapKind::kRmsNormGrad,       "rms_norm_grad",       "TroRmsNormGrad",       kXAndUpstream, {}, kEpsilon, kEvery, {{"scale"}}},
    {MapKind::kSoftmaxGrad,       "softmax_grad",        "TroSoftmaxGrad",       kXAndUpstream},
    {MapKind::kLogSoftmaxGrad,    "log_softmax_grad",    "TroLogSoftmaxGrad",    kXAndUpstream},
    {MapKind::kL2NormalizeGrad,   "l2_normalize_grad",   "TroL2NormalizeGrad",   kXAndUpstream, {{"epsilon"}}, {}, kEvery},
    {MapKind::kClipByNormGrad,    "clip_by_norm_grad",   "TroClipByNormGrad",    kXAndUpstream, {{"clip_norm"}}, {}, kEvery},
    {MapKind::kEuclideanNormGrad, "euclidean_norm_grad", "TroEuclideanNormGrad", kX, kUpstream},
    {MapKind::kMaxGrad,           "max_grad",            "TroMaxGrad",           kX, kUpstream},
    {MapKind::kMinGrad,           "min_grad",            "TroMinGrad",           kX, kUpstream},
    {MapKind::kVarianceGrad,      "variance_grad",       "TroVarianceGrad",      kX, kUpstream, kDdof},
    {MapKind::kStdGrad,           "std_grad",            "TroStdGrad",           kX, kUpstream, kDdof},
    {MapKind::kLogSumExpGrad,     "logsumexp_grad",      "TroLogSumExpGrad",     kX, kUpstream},
    {MapKind::kAbsSumGrad,        "abs_sum_grad",        "TroAbsSumGrad",        kX, kUpstream},
    {MapKind::kAbsMaxGrad,        "abs_max_grad",        "TroAbsMaxGrad",        kX, kUpstream},
    {MapKind::kAbsMinGrad,        "abs_min_grad",        "TroAbsMinGrad",        kX, kUpstream},
    {MapKind::kPNormGrad,         "p_norm_grad",         "TroPNormGrad",         kX, kUpstream, InfoOf(Kind::kPNorm).parameter},
    {MapKind::kMomentsGrad,       "moments_grad",        "TroMomentsGrad",       kX, {{"of_mean", "of_variance"}}, kDdof},
    {MapKind::kCosineGrad,        "cosine_grad",         "TroCosineGrad",        {{"a", "b"}}, kUpstream, {}, MapResults::kTwoArrays},
    {MapKind::kProdGrad,          "prod_grad",           "TroProdGrad",          kX, {{"product", "upstream"}}},
};
// clang-format on

}  // namespace map_table

using map_table::kMaps;
static_assert(HasARowForEachKind(kMaps), "kMaps must follow MapKind's order");

constexpr const MapInfo& InfoOf(MapKind kind) {
  return kMaps[static_cast<int>(kind)];
}

// The ops that take all the elements of a list of arrays as one slice.
enum class ListKind : int32_t {
  kGlobalNorm,
  kClipByGlobalNorm,
  kClipTogether,
  kCount
};

struct ListInfo {
  ListKind kind;
  const char* name;
  // Whether it takes a limit and rewrites arrays, besides giving the norm.
  bool clips;
};

inline constexpr ListInfo kLists[] = {
    {ListKind::kGlobalNorm, "TroGlobalNorm", false},
    {ListKind::kClipByGlobalNorm, "TroClipByGlobalNorm", true},
    {ListKind::kClipTogether, "TroClipTogether", true},
};
static_assert(HasARowForEachKind(kLists),
              "kLists must follow ListKind's order");

}  // namespace tro

#endif  // TRO_CC_CORE_MAPS_H_
