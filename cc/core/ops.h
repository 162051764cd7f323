// The table of ops. Definitions, shape functions, kernels and their
// registration, the pybind11 module and the Python package all walk its rows.
//
// Stored graphs depend on the names and the order in a row, so a released row
// may only gain traits, and attributes that have defaults.

#ifndef TRO_CC_CORE_OPS_H_
#define TRO_CC_CORE_OPS_H_

#include <array>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <type_traits>
#include <utility>

#include "cc/core/common_operands.h"
#include "cc/core/op_info.h"

namespace tro {

// In the order of the rows.
enum class Kind : int32_t {
  kEuclideanNorm,
  kSum,
  kMean,
  kProd,
  kMax,
  kMin,
  kVariance,
  kStd,
  kLogSumExp,
  kAbsSum,
  kAbsMax,
  kAbsMin,
  kCountNonzero,
  kPNorm,
  kMoments,
  kCosine,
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
  kGlobalNorm,
  kClipByGlobalNorm,
  kClipTogether,
  kDistances,
  kDistancesGrad,
  kSegmentReduce,
  kSegmentMap,
  kSegmentSlopes,
  kFirstOccurrence,
  kCheck,
  kRemainder,
  kBatchNorm,
  kBatchNormGrad,
  kGroupNorm,
  kGroupNormGrad,
  kCrossEntropy,
  kCrossEntropyGrad,
  kSparseCrossEntropy,
  kSparseCrossEntropyGrad,
  kAttentionSoftmax,
  kAttentionSoftmaxGrad,
  kBags,
  kVariableBags,
  kRowDots,
  kRunningSum,
  kRunningProd,
  kRunningLogSumExp,
  kRunningMax,
  kRecurrence,
  kSplitRecurrence,
  kArgMax,
  kArgMin,
  kWeightedMoments,
  kWeightedMomentsGrad,
  kMomentWeightsGrad,
  kMergedNorm,
  kRescale,
  kSplitProd,
  kProdGradV2,
};

namespace table {

// clang-format off
inline constexpr OpInfo kOps[] = {
    {Kind::kEuclideanNorm, Family::kReduction, "euclidean_norm", "TroEuclideanNorm",
     kOfNumbers, kOneResult,
     kIntegerToInteger | kComplexToReal | kIgnoresZeros | kCannotCancel | kMeasuresDistance, kReductionAttributes},
    {Kind::kSum, Family::kReduction, "sum", "TroSum",
     kOfNumbers, kOneResult,
     kAnyToItself | kIgnoresZeros | kKeepsLoneElement | kLinear, kReductionAttributes},
    {Kind::kMean, Family::kReduction, "mean", "TroMean",
     kOfNumbers, kOneResult,
     kAnyToItself | kIgnoresZeros | kKeepsLoneElement | kLinear | kAverages | kNeedsCount | kStockEmptyIsZero, kReductionAttributes},
    {Kind::kProd, Family::kReduction, "prod", "TroProd",
     kOfNumbers, kOneResult,
     kAnyToItself | kKeepsLoneElement | kCannotCancel, kReductionAttributes},
    {Kind::kMax, Family::kReduction, "max", "TroMax",
     kOfNumbers, kOneResult,
     kRealToItself | kKeepsLoneElement | kStockEmptyIsLowest, kReductionAttributes},
    {Kind::kMin, Family::kReduction, "min", "TroMin",
     kOfNumbers, kOneResult,
     kRealToItself | kKeepsLoneElement | kStockEmptyIsHighest, kReductionAttributes},
    {Kind::kVariance, Family::kReduction, "variance", "TroVariance",
     {kNumbers, kAxes, kDdof, kMask}, {Reduced("output", 2)},
     kComplexToReal, kReductionAttributes},
    {Kind::kStd, Family::kReduction, "std", "TroStd",
     {kNumbers, kAxes, kDdof, kMask}, kOneResult,
     kComplexToReal, kReductionAttributes},
    {Kind::kLogSumExp, Family::kReduction, "logsumexp", "TroLogSumExp",
     kOfNumbers, kOneResult,
     kKeepsLoneElement, kReductionAttributes},
    {Kind::kAbsSum, Family::kReduction, "abs_sum", "TroAbsSum",
     kOfNumbers, kOneResult,
     kComplexToReal | kIgnoresZeros | kCannotCancel | kMeasuresDistance, kReductionAttributes},
    {Kind::kAbsMax, Family::kReduction, "abs_max", "TroAbsMax",
     kOfNumbers, kOneResult,
     kComplexToReal | kIgnoresZeros | kMeasuresDistance, kReductionAttributes},
    {Kind::kAbsMin, Family::kReduction, "abs_min", "TroAbsMin",
     kOfNumbers, kOneResult,
     kComplexToReal | kNeedsCount, kReductionAttributes},
    {Kind::kCountNonzero, Family::kReduction, "count_nonzero", "TroCountNonzero",
     kOfNumbers, kOneResult,
     kComplexToReal | kIgnoresZeros, kReductionAttributes},
    {Kind::kPNorm, Family::kReduction, "p_norm", "TroPNorm",
     {kNumbers, kAxes, kOrd, kMask}, kOneResult,
     kComplexToReal | kIgnoresZeros | kNeedsCount | kMeasuresDistance, kReductionAttributes},
    {Kind::kMoments, Family::kReduction, "moments", "TroMoments",
     {kNumbers, kAxes, kDdof, kMask}, {Reduced("mean", 1), Reduced("variance", 2)},
     0, kReductionAttributes},
    {Kind::kCosine, Family::kReduction, "cosine", "TroCosine",
     {Element("a", kNumberT), Element("b", kNumberT), kAxes, kMask}, {Reduced("output", 0)},
     kSameDTypeOnly | kCancels | kMeasuresAngle, kReductionAttributes},

    {Kind::kLayerNorm, Family::kMap, "layer_norm", "TroLayerNorm",
     {kInput, kAxes, kEpsilon, kScale, kOffset, kMask}, {kOutput}},
    {Kind::kRmsNorm, Family::kMap, "rms_norm", "TroRmsNorm",
     {kInput, kAxes, kEpsilon, kScale, kMask}, {kOutput}},
    {Kind::kSoftmax, Family::kMap, "softmax", "TroSoftmax",
     {kInput, kAxes, kMask}, {kOutput},
     kRunsBySegment},
    {Kind::kLogSoftmax, Family::kMap, "log_softmax", "TroLogSoftmax",
     {kInput, kAxes, kMask}, {kOutput},
     kRunsBySegment},
    {Kind::kL2Normalize, Family::kMap, "l2_normalize", "TroL2Normalize",
     {kInput, kAxes, PerSlice("epsilon"), kMask}, {kOutput},
     kRunsBySegment},
    {Kind::kClipByNorm, Family::kMap, "clip_by_norm", "TroClipByNorm",
     {kInput, kAxes, PerSlice("clip_norm"), kMask}, {kOutput},
     kRunsBySegment},

    // The backward op of the op with the key "k" has the key "k_grad", or
    // "k_grad_v2" if it replaces one that was released.
    {Kind::kLayerNormGrad, Family::kMap, "layer_norm_grad", "TroLayerNormGrad",
     {kInput, kUpstream, kAxes, kEpsilon, kScale, kOffset, kMask}, {kOutput, kScaleGradient, kOffsetGradient},
     kCancels},
    {Kind::kRmsNormGrad, Family::kMap, "rms_norm_grad", "TroRmsNormGrad",
     {kInput, kUpstream, kAxes, kEpsilon, kScale, kMask}, {kOutput, kScaleGradient},
     kCancels},
    {Kind::kSoftmaxGrad, Family::kMap, "softmax_grad", "TroSoftmaxGrad",
     {kInput, kUpstream, kAxes, kMask}, {kOutput},
     kRunsBySegment | kCancels},
    {Kind::kLogSoftmaxGrad, Family::kMap, "log_softmax_grad", "TroLogSoftmaxGrad",
     {kInput, kUpstream, kAxes, kMask}, {kOutput},
     kRunsBySegment | kCancels},
    {Kind::kL2NormalizeGrad, Family::kMap, "l2_normalize_grad", "TroL2NormalizeGrad",
     {kInput, kUpstream, kAxes, PerSlice("epsilon"), kMask}, {kOutput, PerSlice("epsilon_gradient")},
     kRunsBySegment | kCancels},
    {Kind::kClipByNormGrad, Family::kMap, "clip_by_norm_grad", "TroClipByNormGrad",
     {kInput, kUpstream, kAxes, PerSlice("clip_norm"), kMask}, {kOutput, PerSlice("clip_norm_gradient")},
     kRunsBySegment | kCancels},
    {Kind::kEuclideanNormGrad, Family::kMap, "euclidean_norm_grad", "TroEuclideanNormGrad",
     kOfUpstream, {kOutput},
     kRunsBySegment},
    {Kind::kMaxGrad, Family::kMap, "max_grad", "TroMaxGrad",
     kOfUpstream, {kOutput},
     kRunsBySegment},
    {Kind::kMinGrad, Family::kMap, "min_grad", "TroMinGrad",
     kOfUpstream, {kOutput},
     kRunsBySegment},
    {Kind::kVarianceGrad, Family::kMap, "variance_grad", "TroVarianceGrad",
     {kInput, kAxes, kDdof, PerSlice("upstream"), kMask}, {kOutput},
     kRunsBySegment},
    {Kind::kStdGrad, Family::kMap, "std_grad", "TroStdGrad",
     {kInput, kAxes, kDdof, PerSlice("upstream"), kMask}, {kOutput},
     kRunsBySegment},
    {Kind::kLogSumExpGrad, Family::kMap, "logsumexp_grad", "TroLogSumExpGrad",
     kOfUpstream, {kOutput},
     kRunsBySegment},
    {Kind::kAbsSumGrad, Family::kMap, "abs_sum_grad", "TroAbsSumGrad",
     kOfUpstream, {kOutput},
     kRunsBySegment},
    {Kind::kAbsMaxGrad, Family::kMap, "abs_max_grad", "TroAbsMaxGrad",
     kOfUpstream, {kOutput},
     kRunsBySegment},
    {Kind::kAbsMinGrad, Family::kMap, "abs_min_grad", "TroAbsMinGrad",
     kOfUpstream, {kOutput},
     kRunsBySegment},
    {Kind::kPNormGrad, Family::kMap, "p_norm_grad", "TroPNormGrad",
     {kInput, kAxes, kOrd, PerSlice("upstream"), kMask}, {kOutput},
     kRunsBySegment},
    {Kind::kMomentsGrad, Family::kMap, "moments_grad", "TroMomentsGrad",
     {kInput, kAxes, kDdof, PerSlice("of_mean"), PerSlice("of_variance"), kMask}, {kOutput},
     kRunsBySegment},
    {Kind::kCosineGrad, Family::kMap, "cosine_grad", "TroCosineGrad",
     {Element("a"), Element("b"), kAxes, PerSlice("upstream"), kMask}, {kOutput, Element("second_output")},
     kCancels},
    // Only stored graphs hold this one. New ones have its "_v2".
    {Kind::kProdGrad, Family::kMap, "prod_grad", "TroProdGrad",
     {kInput, kAxes, PerSlice("product"), PerSlice("upstream"), kMask}, {kOutput},
     kRunsBySegment},

    {Kind::kGlobalNorm, Family::kList, "global_norm", "TroGlobalNorm",
     {Measured(Arity::kNonEmptyList)}, {kNorm}},
    {Kind::kClipByGlobalNorm, Family::kList, "clip_by_global_norm", "TroClipByGlobalNorm",
     {Measured(Arity::kList), Clipped("tensors"), PerSlice("clip_norm", kFloat64)}, {Clipped("clipped"), kNorm},
     kInfinitySpoilsAll, kClipAttributes},
    {Kind::kClipTogether, Family::kList, "clip_together", "TroClipTogether",
     {Measured(Arity::kList), Clipped("tensors"), PerSlice("clip_norm", kFloat64)}, {Clipped("clipped"), kNorm},
     0, kClipAttributes},

    {Kind::kDistances, Family::kPairs, "distances", "TroDistances",
     {Points("a"), Points("b"), kDistanceOrd}, {PerPair("output")}},
    // It gives the gradient of a if `side` is 0, and that of b if it is 1.
    {Kind::kDistancesGrad, Family::kPairs, "distances_grad", "TroDistancesGrad",
     {Points("a"), Points("b"), kDistanceOrd, PerPair("upstream")}, {Points("output")},
     0, {{"side: int"}}},

    // `kind` is the key of the reduction or the map to run.
    {Kind::kSegmentReduce, Family::kSegments, "segment_reduce", "TroSegmentReduce",
     {kData, kGroups, kSegmentCount, kAnyParameter, kDenseShape},
     {{"outputs", Role::kPerSlice, {DTypeClass::kAny, "out_type"}, Arity::kNonEmptyList, "num_outputs"}},
     kRaises,
     {{kKind, kGrouping, "out_type", "num_outputs", kSparseAxes, kAccuracyBits, "stock_empty: bool = false"}}},
    {Kind::kSegmentMap, Family::kSegments, "segment_map", "TroSegmentMap",
     {kData, kGroups, kSegmentCount, kAnyParameter, kDenseShape,
      AnyList("upstream", Role::kElement, "Tupstream"), AnyList("given", Role::kPerSlice, "Tgiven")},
     {Element("output", kAnyT), {"given_gradient", Role::kPerSlice, kFloat64, Arity::kList, "num_gradients"}},
     kRaises,
     {{kKind, kGrouping, "Tupstream", "Tgiven", "num_gradients", kSparseAxes}}},
    // The gradient of a linear reduction. Stored graphs of format 2 also hold it
    // for other gradients and for the softmax.
    {Kind::kSegmentSlopes, Family::kSegments, "segment_slopes", "TroSegmentSlopes",
     {kData, kGroups, kSegmentCount, kAnyParameter, AnyList("upstream", Role::kPerSlice, "Tupstream")},
     {Element("slopes", kAnyT)},
     kRaises | kLinear,
     {{kKind, kGrouping, "Tupstream"}}},

    {Kind::kFirstOccurrence, Family::kFirstOccurrence, "first_occurrence", "TroFirstOccurrence",
     {Element("keys", {DTypeClass::kInt64})}, {PerSlice("positions", {DTypeClass::kInt32})}},
    {Kind::kCheck, Family::kCheck, "check", "TroCheck",
     {{"condition", Role::kCondition, {DTypeClass::kBool}}, Element("input", kAnyT)}, {Element("output", kAnyT)},
     kRaises, {{"message: string"}}},
    {Kind::kRemainder, Family::kCheck, "remainder", "TroRemainder",
     {Element("zero", kFloat64)}, {Element("output", kFloat64)},
     0, {{"order: int >= 1", "message: string"}}},

    {Kind::kBatchNorm, Family::kMap, "batch_norm", "TroBatchNorm",
     {kInput, kAxes, kEpsilon, kChannelScale, kChannelOffset, kMask}, {kOutput, PerSlice("mean"), PerSlice("variance")}},
    {Kind::kBatchNormGrad, Family::kMap, "batch_norm_grad", "TroBatchNormGrad",
     {kInput, kUpstream, kAxes, kEpsilon, kChannelScale, PerSlice("of_mean"), PerSlice("of_variance"), kMask},
     {kOutput, PerSlice("scale_gradient"), PerSlice("offset_gradient")},
     kCancels},
    {Kind::kGroupNorm, Family::kMap, "group_norm", "TroGroupNorm",
     {kInput, kAxes, kEpsilon, kChannelScale, kChannelOffset, kMask}, {kOutput},
     kPoolsChannels},
    // The gradients of the weights are float64, since they are then summed over the batch.
    {Kind::kGroupNormGrad, Family::kMap, "group_norm_grad", "TroGroupNormGrad",
     {kInput, kUpstream, kAxes, kEpsilon, kChannelScale, kMask},
     {kOutput, PerSlice("scale_gradient", kFloat64), PerSlice("offset_gradient", kFloat64)},
     kPoolsChannels | kCancels},
    {Kind::kCrossEntropy, Family::kMap, "cross_entropy", "TroCrossEntropy",
     {kInput, Element("labels"), kAxes, kMask},
     {PerSlice("loss", kFloatT), Saved("saved_peak"), Saved("saved_weight"), Saved("saved_centre"), Saved("saved_remainder")}},
    {Kind::kCrossEntropyGrad, Family::kMap, "cross_entropy_grad", "TroCrossEntropyGrad",
     {kInput, Element("labels"), kAxes, PerSlice("upstream"), Saved("saved_peak"), Saved("saved_weight"), Saved("saved_centre"), Saved("saved_remainder"), kMask},
     {kOutput}},
    {Kind::kSparseCrossEntropy, Family::kMap, "sparse_cross_entropy", "TroSparseCrossEntropy",
     {kInput, kAxes, kSmoothing, kLabel, kMask},
     {PerSlice("loss", {DTypeClass::kFloats, "out_type"}), Saved("saved_peak"), Saved("saved_total"), Saved("saved_slope")}},
    {Kind::kSparseCrossEntropyGrad, Family::kMap, "sparse_cross_entropy_grad", "TroSparseCrossEntropyGrad",
     {kInput, kAxes, kSmoothing, kLabel, PerSlice("upstream"), Saved("saved_peak"), Saved("saved_total"), Saved("saved_slope"), kMask},
     {kOutput}},
    // A softmax whose backward op reads its result, and not its logits.
    {Kind::kAttentionSoftmax, Family::kMap, "attention_softmax", "TroAttentionSoftmax",
     {kInput, kAxes, kFactor, kMask}, {Element("shares")}},
    {Kind::kAttentionSoftmaxGrad, Family::kMap, "attention_softmax_grad", "TroAttentionSoftmaxGrad",
     {Element("shares"), kUpstream, kAxes, kFactor}, {kOutput},
     kCancels},

    {Kind::kBags, Family::kBags, "bags", "TroBags",
     OfBags(Table("table")), {kBagResult},
     kRaises, kBagAttributes},
    // Once a variable has had a sparse update, reading it as a tensor copies it.
    // This op reads only the rows that it needs.
    {Kind::kVariableBags, Family::kBags, "variable_bags", "TroVariableBags",
     OfBags(Table("table", {DTypeClass::kVariable})), {kBagResult},
     kRaises, kBagAttributes},
    // An entry with an id out of range gives 0.
    {Kind::kRowDots, Family::kRowDots, "row_dots", "TroRowDots",
     {Table("a"), Ids("a_ids", "Ta_ids"), Table("b"), Ids("b_ids", "Tb_ids")},
     {{"output", Role::kPerEntry, kFloat64}}},

    // The scan of the reduction with the key "k" has the key "running_k".
    {Kind::kRunningSum, Family::kScan, "running_sum", "TroCumsum",
     kOfScan, {Scanned("output")},
     kAnyToItself, kScanAttributes},
    {Kind::kRunningProd, Family::kScan, "running_prod", "TroCumprod",
     kOfScan, {Scanned("output")},
     kAnyToItself, kScanAttributes},
    {Kind::kRunningLogSumExp, Family::kScan, "running_logsumexp", "TroCumulativeLogsumexp",
     kOfScan, {Scanned("output")},
     0, kScanAttributes},
    {Kind::kRunningMax, Family::kScan, "running_max", "TroCummax",
     kOfScan, {Scanned("output")},
     kRealToItself, kScanAttributes},
    // h = factor * h + term, from which the scans' gradients are made. The split
    // one gives h as mantissa * 2^exponent, so h may lie outside float64's range.
    {Kind::kRecurrence, Family::kScan, "recurrence", "TroRecurrence",
     kOfRecurrence, {Scanned("output")},
     kComplexToComplex, kRecurrenceAttributes},
    {Kind::kSplitRecurrence, Family::kScan, "split_recurrence", "TroSplitRecurrence",
     kOfRecurrence, {Scanned("mantissas"), Scanned("exponents")},
     kComplexToComplex, kRecurrenceAttributes},

    {Kind::kArgMax, Family::kReduction, "argmax", "TroArgmax",
     kOfNumbers, kOneResult,
     kFindsPosition, kReductionAttributes},
    {Kind::kArgMin, Family::kReduction, "argmin", "TroArgmin",
     kOfNumbers, kOneResult,
     kFindsPosition, kReductionAttributes},
    {Kind::kWeightedMoments, Family::kReduction, "weighted_moments", "TroWeightedMoments",
     {kNumbers, Element("weights", kNumberT), kAxes, kMask}, {Reduced("mean", 1), Reduced("variance", 2)},
     kWeighted | kSameDTypeOnly, kReductionAttributes},
    // The gradient of the input, and that of the weights, which is seldom wanted.
    {Kind::kWeightedMomentsGrad, Family::kMap, "weighted_moments_grad", "TroWeightedMomentsGrad",
     kOfWeightedUpstream, {kOutput},
     kCancels},
    {Kind::kMomentWeightsGrad, Family::kMap, "moment_weights_grad", "TroMomentWeightsGrad",
     kOfWeightedUpstream, {kOutput},
     kCancels},

    {Kind::kMergedNorm, Family::kMergedNorm, "merged_norm", "TroMergedNorm",
     {Table("values"), {"indices", Role::kPerEntry, {DTypeClass::kInt64}}}, {PerSlice("norm", kFloat64)}},
    {Kind::kRescale, Family::kMap, "rescale", "TroRescale",
     {kInput, kAxes, PerSlice("factor", kFloat64), kMask}, {kOutput}},

    // The product of the finite, nonzero elements, as mantissa * 2^exponent with
    // a mantissa near ±1. The product's gradient is made from it.
    {Kind::kSplitProd, Family::kReduction, "split_prod", "TroSplitProd",
     kOfNumbers, {Reduced("mantissa", 0), Reduced("exponent", 0)},
     kCannotCancel, kReductionAttributes},
    {Kind::kProdGradV2, Family::kMap, "prod_grad_v2", "TroProdGradV2",
     {kInput, kAxes, PerSlice("mantissa", kFloat64), PerSlice("exponent", kFloat64), PerSlice("upstream"), kMask}, {kOutput},
     kRunsBySegment},
};
// clang-format on

}  // namespace table

using table::kOps;

constexpr const OpInfo& InfoOf(Kind kind) {
  return kOps[static_cast<int>(kind)];
}

// The row with this key, or null.
constexpr const OpInfo* FindOp(std::string_view key) {
  for (const OpInfo& op : kOps) {
    if (key == op.key) return &op;
  }
  return nullptr;
}

// The kind whose accumulator a scan runs. A recurrence has its own.
constexpr Kind ScannedKind(Kind scan) {
  constexpr std::string_view kPrefix = "running_";
  const std::string_view key = InfoOf(scan).key;
  if (key.substr(0, kPrefix.size()) != kPrefix) return scan;
  return FindOp(key.substr(kPrefix.size()))->kind;
}

template <typename Predicate>
constexpr bool EveryRow(Predicate holds) {
  for (const OpInfo& op : kOps) {
    if (!holds(op)) return false;
  }
  return true;
}

static_assert(EveryRow([](const OpInfo& op) {
                return static_cast<int>(op.kind) == &op - kOps;
              }),
              "kOps must follow the order of Kind");
static_assert(EveryRow(FitsTheKernels),
              "a row has more arrays of one role than op_info.h allows");

// A kind as a type, on which a back end overloads its code for each op.
template <Kind kKind>
using Of = std::integral_constant<Kind, kKind>;

template <typename Result, Family kFamily, typename F, int... I>
constexpr auto ForKinds(F f, std::integer_sequence<int, I...>) {
  const auto of_kind = [f](auto kind) -> Result {
    if constexpr (InfoOf(decltype(kind)::value).family == kFamily) {
      return f(kind);
    } else {
      return {};
    }
  };
  return std::array{of_kind(Of<static_cast<Kind>(I)>())...};
}

// An array, indexed by Kind, that holds f(Of<kind>()) for each op of the
// family. A back end makes its dispatch table so, and an op that it lacks code
// for fails the build.
template <typename Result, Family kFamily, typename F>
constexpr auto ForEveryKind(F f) {
  return ForKinds<Result, kFamily>(
      f, std::make_integer_sequence<int, std::size(kOps)>());
}

}  // namespace tro

#endif  // TRO_CC_CORE_OPS_H_
