// The operands, results and attributes from which the rows of ops.h are made.

#ifndef TRO_CC_CORE_COMMON_OPERANDS_H_
#define TRO_CC_CORE_COMMON_OPERANDS_H_

#include "cc/core/op_info.h"

namespace tro::table {

inline constexpr DTypeClass kFloatT = {DTypeClass::kFloats, "T"};
inline constexpr DTypeClass kNumberT = {DTypeClass::kNumbers, "T"};
inline constexpr DTypeClass kAnyT = {DTypeClass::kAny, "T"};
inline constexpr DTypeClass kFloatS = {DTypeClass::kFloats, "S"};
inline constexpr DTypeClass kFloat64 = {DTypeClass::kFloat64};

constexpr Operand Element(const char* name, DTypeClass dtypes = kFloatT) {
  return {name, Role::kElement, dtypes};
}

constexpr Operand PerSlice(const char* name, DTypeClass dtypes = kFloatS) {
  return {name, Role::kPerSlice, dtypes};
}

// It is optional, and has a float dtype of its own.
constexpr Operand PerPosition(const char* name, const char* attribute) {
  return {name,
          Role::kPerPosition,
          {DTypeClass::kFloats, attribute},
          Arity::kOptional};
}

constexpr Operand Parameter(const char* name, Domain domain) {
  return {name, Role::kParameter, kFloat64, Arity::kOne, nullptr, domain};
}

inline constexpr Operand kAxes = {
    "axes", Role::kAxes, {DTypeClass::kIndices, "Tidx", "DT_INT32"}};
inline constexpr Operand kMask = {
    "mask", Role::kMask, {DTypeClass::kBool}, Arity::kOptional, "num_masks"};
inline constexpr Operand kDdof = Parameter("ddof", Domain::kNotNegative);
inline constexpr Operand kOrd = Parameter("ord", Domain::kNotZero);

// Reductions.

constexpr Operand Reduced(const char* name, int degree) {
  Operand result = PerSlice(name, {DTypeClass::kNumbers, "out_type"});
  result.degree = degree;
  return result;
}

inline constexpr Operand kNumbers = Element("input", kNumberT);
inline constexpr Operands kOfNumbers = {kNumbers, kAxes, kMask};
inline constexpr Operands kOneResult = {Reduced("output", 1)};

inline constexpr uint32_t kAnyToItself = kIntegerToInteger | kComplexToComplex;
inline constexpr uint32_t kRealToItself = kIntegerToInteger | kSameDTypeOnly;

// The result needs only the accuracy of a float this wide, or of the input if
// that is wider. 0 stands for the width of out_type.
inline constexpr char kAccuracyBits[] = "accuracy_bits: int = 0";
inline constexpr Attributes kReductionAttributes = {
    {"out_type", "Tidx", "num_masks", "keep_dims: bool = false",
     kAccuracyBits}};

// Maps.

inline constexpr Operand kInput = Element("input");
inline constexpr Operand kUpstream = Element("upstream");
inline constexpr Operand kOutput = Element("output");
inline constexpr Operand kEpsilon = Parameter("epsilon", Domain::kNotNegative);
inline constexpr Operand kScale = PerPosition("scale", "Tscale");
inline constexpr Operand kOffset = PerPosition("offset", "Toffset");
inline constexpr Operand kScaleGradient =
    PerPosition("scale_gradient", "Tscale");
inline constexpr Operand kOffsetGradient =
    PerPosition("offset_gradient", "Toffset");
// Those of most backward ops of reductions.
inline constexpr Operands kOfUpstream = {kInput, kAxes, PerSlice("upstream"),
                                         kMask};

// Batch norm and group norm, whose slices are channels.
inline constexpr Operand kChannelScale = PerSlice("scale");
inline constexpr Operand kChannelOffset = PerSlice("offset");

// What the attention softmax multiplies its logits by.
inline constexpr Operand kFactor =
    Parameter("factor", Domain::kPositiveOrInfinite);

// Cross-entropies.
inline constexpr Operand kLabel = {
    "labels",    Role::kPerSlice, {DTypeClass::kIndices, "Tlabels"},
    Arity::kOne, nullptr,         Domain::kPosition};
inline constexpr Operand kSmoothing =
    Parameter("label_smoothing", Domain::kNotNegative);

// A result that the forward op saves for the backward op, which takes it by the
// same name. The name begins with "saved_", and the result has no gradient.
constexpr Operand Saved(const char* name) { return PerSlice(name, kFloat64); }

// Scans.

inline constexpr Operand kStarts = {"starts",
                                    Role::kStarts,
                                    {DTypeClass::kBool},
                                    Arity::kOptional,
                                    "num_starts"};
inline constexpr Operands kOfScan = {kNumbers, kAxes, kStarts, kMask};
inline constexpr Operands kOfRecurrence = {Element("factors", kNumberT),
                                           Element("terms", kNumberT), kAxes,
                                           kStarts, kMask};

constexpr Operand Scanned(const char* name) {
  return Element(name, {DTypeClass::kNumbers, "out_type"});
}

// ScanOrder, in cc/cpu/api.h, says what these mean.
inline constexpr char kExclusive[] = "exclusive: bool = false";
inline constexpr char kReverse[] = "reverse: bool = false";
inline constexpr Attributes kScanAttributes = {{kExclusive, kReverse}};
// A recurrence starts from 0, or with `from_one` from 1.
inline constexpr Attributes kRecurrenceAttributes = {
    {kExclusive, kReverse, "terms_first: bool = false",
     "from_one: bool = false"}};

// Weighted moments. The backward ops centre their sums on `mean`, which is the
// forward op's result.
inline constexpr Operands kOfWeightedUpstream = {kInput,
                                                 Element("weights"),
                                                 kAxes,
                                                 PerSlice("mean"),
                                                 PerSlice("of_mean"),
                                                 PerSlice("of_variance"),
                                                 kMask};

// Lists.

constexpr Operand Measured(Arity arity) {
  return {
      "measured", Role::kMeasured, {DTypeClass::kFloats, "Tmeasured"}, arity};
}

constexpr Operand Clipped(const char* name) {
  return {name,
          Role::kElement,
          {DTypeClass::kFloats, "Tclipped"},
          Arity::kNonEmptyList};
}

inline constexpr Operand kNorm =
    PerSlice("norm", {DTypeClass::kWideFloats, "out_type"});
// The last `unmeasured` of the clipped tensors do not count towards the norm.
inline constexpr Attributes kClipAttributes = {
    {"unmeasured: int = 0", "out_type"}};

// Pairs.

constexpr Operand Points(const char* name) {
  return {name, Role::kPoints, kFloatT};
}

constexpr Operand PerPair(const char* name) {
  return {name, Role::kPerPair, kFloatT};
}

inline constexpr Operand kDistanceOrd =
    Parameter("ord", Domain::kPositiveOrInfinite);

// Segments. The op that `kind` names says which dtypes and parameter it takes.

constexpr Operand AnyList(const char* name, Role role, const char* attribute) {
  return {name, role, {DTypeClass::kAny, attribute}, Arity::kList};
}

inline constexpr Operand kData = Element("data", kAnyT);
inline constexpr Operand kGroups = {
    "groups", Role::kGroups, {DTypeClass::kIndices, "Tgroups"}};
// It is not read beside splits, whose length gives the number.
inline constexpr Operand kSegmentCount = {
    "num_segments", Role::kSegmentCount, {DTypeClass::kInt64}};
inline constexpr Operand kAnyParameter = Parameter("parameter", Domain::kAny);
inline constexpr Operand kDenseShape = {
    "dense_shape", Role::kDenseShape, {DTypeClass::kInt64}};

inline constexpr char kKind[] = "kind: string";
inline constexpr char kGrouping[] = "grouping: {'ids', 'splits', 'indices'}";
// The axes of a sparse tensor that are reduced.
inline constexpr char kSparseAxes[] = "axes: list(int) = []";

// Bags.

constexpr Operand Table(const char* name, DTypeClass dtypes = kFloatT) {
  return {name, Role::kTable, dtypes};
}

constexpr Operand Ids(const char* name, const char* attribute) {
  return {name, Role::kPerEntry, {DTypeClass::kIndices, attribute}};
}

constexpr Operands OfBags(Operand table) {
  return {Ids("ids", "Tids"),
          table,
          kGroups,
          kSegmentCount,
          Parameter("max_norm", Domain::kPositiveOrInfinite),
          {"weights",
           Role::kPerEntry,
           {DTypeClass::kWideFloats, "Tweights"},
           Arity::kOptional}};
}

// `groups` has row splits, or else each entry's bag, which may be the first
// column of a sparse tensor's indices. Then the bags must be
// 'sorted', or at least 'in_range', unless an entry whose bag is out of range
// is to be dropped. `sparse_gradient` makes the table's gradient IndexedSlices.
inline constexpr Attributes kBagAttributes = {
    {"T: {half, bfloat16, float, double}", "out_type",
     "grouping: {'splits', 'sorted', 'in_range', 'dropping'}",
     "combiner: {'sum', 'mean', 'sqrtn'}", "sparse_gradient: bool = false"}};
inline constexpr Operand kBagResult =
    PerSlice("output", {DTypeClass::kFloats, "out_type"});

}  // namespace tro::table

#endif  // TRO_CC_CORE_COMMON_OPERANDS_H_
