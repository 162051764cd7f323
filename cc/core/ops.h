// The one table of ops. The op definitions, the dtype checks, the registration
// of kernels, the pybind11 module and the Python package all read it.
//
// Stored graphs depend on the names in it, so a released row never changes.

#ifndef TRO_CC_CORE_OPS_H_
#define TRO_CC_CORE_OPS_H_

#include <array>
#include <cstdint>
#include <iterator>
#include <limits>
#include <type_traits>
#include <utility>

#include "cc/core/dtype.h"

namespace tro {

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
  kCount,  // This is how many kinds there are.
};

// Every op can turn real or integer input into a float or complex result.
// These flags say what else it can do, or what it cannot.
enum DTypeRule {
  kRealToFloat = 0,
  kIntegerToInteger = 1,
  kComplexToComplex = 2,
  kComplexToReal = 4,  // The result is real, but may have a complex dtype.
  kSameDTypeOnly = 8,
};

// A float64 scalar input, which must be known when XLA compiles the op.
struct Parameter {
  enum Domain { kNotNegative, kNotZero };
  const char* name = nullptr;  // An op that has none leaves this null.
  Domain domain = kNotNegative;
};

struct Output {
  const char* name = nullptr;
  // Multiplying the input by s multiplies this result by s^degree. That is how
  // a scaling which keeps float64 in range is taken out again.
  int degree = 1;
};

inline constexpr int kMaxInputs = 2;
inline constexpr int kMaxOutputs = 2;

// An op's inputs are, in order: its arrays, the axes, its parameter if it has
// one, and a list of zero or one masks.
struct OpInfo {
  Kind kind;
  const char* key;   // Python finds the op by this.
  const char* name;  // Graphs hold this.
  int dtypes;        // A set of DTypeRule flags.
  Parameter parameter = {};
  Output outputs[kMaxOutputs] = {{"output"}};
  const char* inputs[kMaxInputs] = {"input"};

  constexpr int input_count() const { return inputs[1] == nullptr ? 1 : 2; }
  constexpr int output_count() const {
    return outputs[1].name == nullptr ? 1 : 2;
  }
  constexpr bool has_parameter() const { return parameter.name != nullptr; }
  constexpr int axes_index() const { return input_count(); }
  constexpr int parameter_index() const { return axes_index() + 1; }
  constexpr int mask_index() const {
    return parameter_index() + has_parameter();
  }
};

inline constexpr int kLinearRule = kIntegerToInteger | kComplexToComplex;
inline constexpr int kOrderedRule = kIntegerToInteger | kSameDTypeOnly;
inline constexpr Parameter kDdof = {"ddof", Parameter::kNotNegative};

// clang-format off
inline constexpr OpInfo kOps[] = {
    {Kind::kEuclideanNorm, "euclidean_norm", "TroEuclideanNorm", kIntegerToInteger | kComplexToReal},
    {Kind::kSum,           "sum",            "TroSum",           kLinearRule},
    {Kind::kMean,          "mean",           "TroMean",          kLinearRule},
    {Kind::kProd,          "prod",           "TroProd",          kLinearRule},
    {Kind::kMax,           "max",            "TroMax",           kOrderedRule},
    {Kind::kMin,           "min",            "TroMin",           kOrderedRule},
    {Kind::kVariance,      "variance",       "TroVariance",      kComplexToReal, kDdof, {{"output", 2}}},
    {Kind::kStd,           "std",            "TroStd",           kComplexToReal, kDdof},
    {Kind::kLogSumExp,     "logsumexp",      "TroLogSumExp",     kRealToFloat},
    {Kind::kAbsSum,        "abs_sum",        "TroAbsSum",        kComplexToReal},
    {Kind::kAbsMax,        "abs_max",        "TroAbsMax",        kComplexToReal},
    {Kind::kAbsMin,        "abs_min",        "TroAbsMin",        kComplexToReal},
    {Kind::kCountNonzero,  "count_nonzero",  "TroCountNonzero",  kComplexToReal},
    {Kind::kPNorm,         "p_norm",         "TroPNorm",         kComplexToReal, {"ord", Parameter::kNotZero}},
    {Kind::kMoments,       "moments",        "TroMoments",       kRealToFloat, kDdof, {{"mean", 1}, {"variance", 2}}},
    {Kind::kCosine,        "cosine",         "TroCosine",        kSameDTypeOnly, {}, {{"output", 0}}, {"a", "b"}},
};
// clang-format on

template <typename Row, size_t N>
constexpr bool HasARowForEachKind(const Row (&table)[N]) {
  using Enum = decltype(Row::kind);
  for (size_t i = 0; i < N; ++i) {
    if (table[i].kind != static_cast<Enum>(i)) return false;
  }
  return N == static_cast<size_t>(Enum::kCount);
}
static_assert(HasARowForEachKind(kOps), "kOps must follow the order of Kind");

constexpr const OpInfo& InfoOf(Kind kind) {
  return kOps[static_cast<int>(kind)];
}

template <typename Enum, typename F, int... I>
constexpr auto ForKinds(F f, std::integer_sequence<int, I...>) {
  return std::array{f(std::integral_constant<Enum, static_cast<Enum>(I)>())...};
}

// The array of f(kind) for every kind, each passed as a compile-time constant.
// A back end uses it to look up a template that it specializes for each kind,
// so a kind that it has missed fails the build.
template <typename Enum = Kind, typename F>
constexpr auto ForEveryKind(F f) {
  return ForKinds<Enum>(
      f, std::make_integer_sequence<int, static_cast<int>(Enum::kCount)>());
}

// Returns null if the op takes these dtypes, and otherwise what it would take.
constexpr const char* RefuseDTypes(const OpInfo& op, DType input,
                                   DType result) {
  if (IsComplex(input)) {
    if (!(op.dtypes & (kComplexToComplex | kComplexToReal))) {
      return "the input must be real";
    }
    if ((op.dtypes & kComplexToComplex) && !IsComplex(result)) {
      return "for complex input the result must be complex";
    }
  }
  if ((op.dtypes & kSameDTypeOnly) && input != result) {
    return "the two must be equal";
  }
  if (IsInteger(result) &&
      !(IsInteger(input) && (op.dtypes & kIntegerToInteger))) {
    return "the result must be float or complex";
  }
  return nullptr;
}

// Whether a zero among the elements does nothing but add to their count.
constexpr bool IgnoresZeros(Kind kind, double parameter) {
  return kind == Kind::kSum || kind == Kind::kMean ||
         kind == Kind::kEuclideanNorm || kind == Kind::kAbsSum ||
         kind == Kind::kAbsMax || kind == Kind::kCountNonzero ||
         (kind == Kind::kPNorm && parameter > 0);
}

// Whether the result for a slice of one element is that element.
constexpr bool KeepsLoneElement(Kind kind) {
  return kind == Kind::kSum || kind == Kind::kMean || kind == Kind::kProd ||
         kind == Kind::kMax || kind == Kind::kMin || kind == Kind::kLogSumExp;
}

// Returns null if the parameter may have this value, and otherwise what it may.
constexpr const char* RefuseParameter(const Parameter& parameter,
                                      double value) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  const bool finite = -kLargest <= value && value <= kLargest;
  if (parameter.domain == Parameter::kNotZero) {
    return finite && value != 0 ? nullptr : "it must be finite and not zero";
  }
  return finite && value >= 0 ? nullptr : "it must be finite and not negative";
}

}  // namespace tro

#endif  // TRO_CC_CORE_OPS_H_
