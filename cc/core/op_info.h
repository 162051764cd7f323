// What a row of the table in ops.h says about one op.

#ifndef TRO_CC_CORE_OP_INFO_H_
#define TRO_CC_CORE_OP_INFO_H_

#include <cstdint>
#include <limits>

#include "cc/core/dtype.h"
#include "cc/core/operand.h"

namespace tro {

enum class Kind : int32_t;

// Ops of one family share their shape function and their kernels.
enum class Family {
  kReduction,   // An accumulator folds each slice into a result.
  kMap,         // A program makes several passes over each slice.
  kScan,        // An accumulator gives a result for each prefix of a slice.
  kList,        // A program takes all the elements of many arrays as one slice.
  kPairs,       // A norm of the difference of each pair of points.
  kSegments,    // A reduction or a map, on groups of a matrix's rows.
  kBags,        // Rows of a table, looked up by id and added up in groups.
  kRowDots,     // The dot products of rows that are looked up in two tables.
  kMergedNorm,  // The norm of a matrix, once rows with one index are added up.
  kFirstOccurrence,
  kCheck,  // It passes a tensor on, and is there to raise errors.
};

// The properties of an op that shared code asks about, as bits.
enum Trait : uint32_t {
  // Every reduction can turn real or integer input into a float or complex
  // result. These four say what else it can do, or what it cannot.
  kIntegerToInteger = 1 << 0,
  kComplexToComplex = 1 << 1,
  kComplexToReal = 1 << 2,  // The result is real, but may have a complex dtype.
  kSameDTypeOnly = 1 << 3,

  // A zero among the elements only adds to their count. For an op with a
  // parameter, this holds while the parameter is positive.
  kIgnoresZeros = 1 << 4,
  // The result for a slice of one element is that element.
  kKeepsLoneElement = 1 << 5,
  // It is linear, so its gradient spreads the upstream value over the slice,
  // and a sparse tensor's repeated entries need not be added up first.
  kLinear = 1 << 6,
  // It divides by the number of elements.
  kAverages = 1 << 7,
  // Its accumulator's Finish needs the number of elements.
  kNeedsCount = 1 << 8,
  // Its terms cannot cancel, so a long series needs no compensation.
  kCannotCancel = 1 << 9,
  // It is a norm by which the pairs traversal can measure distance.
  kMeasuresDistance = 1 << 10,
  // What TensorFlow's own segment function gives an empty segment, where that
  // is not our result: zero, or the lowest or highest finite number.
  kStockEmptyIsZero = 1 << 11,
  kStockEmptyIsLowest = 1 << 12,
  kStockEmptyIsHighest = 1 << 13,

  // TroSegmentMap can run its program.
  kRunsBySegment = 1 << 14,
  // It subtracts terms that have each been rounded several times, so on a GPU
  // float32 input is computed in float64.
  kCancels = 1 << 15,
  // One infinite element makes every result NaN.
  kInfinitySpoilsAll = 1 << 16,

  // It raises errors for bad values, which its XLA kernel cannot do on every
  // device. So auto-clustering must leave it alone.
  kRaises = 1 << 17,
  // It is TensorFlow's own op, and not in the table.
  kStock = 1 << 18,

  // The slices along its last kept axis are a group of channels, which share
  // their sums. See Stage::kUnpooled in programs/program.h.
  kPoolsChannels = 1 << 19,

  // Its result is the position of an element, so it reduces one axis.
  kFindsPosition = 1 << 20,
  // Its second input holds weights, of which a zero masks its element. Scaling
  // the input to keep it in range leaves the weights alone.
  kWeighted = 1 << 21,
  // It is the cosine of two slices, so over all pairs it is a matrix product.
  kMeasuresAngle = 1 << 22,
};

// The most operands or results of one role that the kernels have room for.
inline constexpr int kMaxElements = 2;
inline constexpr int kMaxPerSlice = 5;
inline constexpr int kMaxPerPosition = 2;
inline constexpr int kMaxOutputs = 2;  // Of a reduction.
// The most channels in a group, which must fit a staged tile.
inline constexpr int kMaxPooledChannels = 128;

// The attributes of an op, beyond those that its operands imply.
struct Attributes {
  // Each is a definition in TensorFlow's notation. An implied attribute comes
  // before these, unless its bare name gives it a place among them.
  const char* each[8] = {};
};

struct OpInfo {
  Kind kind;
  Family family;
  const char* key;   // Python finds the op by this.
  const char* name;  // Graphs hold this.
  Operands operands;
  Operands results;
  uint32_t traits = 0;
  Attributes attributes = {};

  // Whether it has any of these traits.
  constexpr bool Has(uint32_t wanted) const { return (traits & wanted) != 0; }

  constexpr int element_count() const { return operands.Count(Role::kElement); }
  constexpr int slice_result_count() const {
    return results.Count(Role::kPerSlice);
  }

  constexpr bool IgnoresZeros(double parameter) const {
    return Has(kIgnoresZeros) && parameter >= 0;
  }
};

// Returns null if a reduction or a scan takes these dtypes, and otherwise what
// it would take.
constexpr const char* RefuseDTypes(const OpInfo& op, DType input,
                                   DType result) {
  if (op.Has(kFindsPosition)) {
    if (IsComplex(input)) return "the input must be real";
    return IsInteger(result) ? nullptr : "the result must be an integer";
  }
  if (op.Has(kWeighted) && !IsRealFloat(input)) {
    return "the input must be a real float";
  }
  if (IsComplex(input)) {
    if (!op.Has(kComplexToComplex | kComplexToReal)) {
      return "the input must be real";
    }
    if (op.Has(kComplexToComplex) && !IsComplex(result)) {
      return "for complex input the result must be complex";
    }
  }
  if (op.family == Family::kScan && IsComplex(result) && !IsComplex(input)) {
    return "for real input the result must be real";
  }
  if (op.Has(kSameDTypeOnly) && input != result) return "the two must be equal";
  if (IsInteger(result) && !(IsInteger(input) && op.Has(kIntegerToInteger))) {
    return "the result must be float or complex";
  }
  return nullptr;
}

// Returns null if the value is in the domain, and otherwise what is.
constexpr const char* RefuseParameter(Domain domain, double value) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  const bool finite = -kLargest <= value && value <= kLargest;
  switch (domain) {
    case Domain::kNotNegative:
      return finite && value >= 0 ? nullptr
                                  : "it must be finite and not negative";
    case Domain::kNotZero:
      return finite && value != 0 ? nullptr : "it must be finite and not zero";
    case Domain::kPositiveOrInfinite:
      return value > 0 ? nullptr : "it must be above 0";
    case Domain::kAny:
    case Domain::kPosition:
      break;
  }
  return nullptr;
}

// Whether the kernels of reductions and maps have room for the op's arrays.
constexpr bool FitsTheKernels(const OpInfo& op) {
  const auto fit = [](const Operands& list) {
    return list.Count(Role::kElement) <= kMaxElements &&
           list.Count(Role::kPerSlice) <= kMaxPerSlice &&
           list.Count(Role::kPerPosition) <= kMaxPerPosition;
  };
  return fit(op.operands) && fit(op.results) &&
         (op.family != Family::kReduction ||
          op.slice_result_count() <= kMaxOutputs);
}

}  // namespace tro

#endif  // TRO_CC_CORE_OP_INFO_H_
