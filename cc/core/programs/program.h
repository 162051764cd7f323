// The contract of a program: the arithmetic of one map or list op in
// cc/core/ops.h. A program is written once, on numbers that are SIMD vectors
// for the CPU kernels and HLO for the portable lowering, and knows nothing of
// memory, masks or threads.
//
// A program is a function `void Run(Of<its kind>, S& s)`. The runner `s` stands
// for some slices, and is a SimdRunner (cc/cpu/isa/programs.cc) or an HloRunner
// (cc/tf2xla/hlo/runner.h). Each slice has a SliceState `z` of float64 numbers,
// in which z.per_slice[i] is per-slice operand i of the op's row in the table,
// converted to float64 even if it is an integer.
//
// A stage is what one pass does with each element `e`. It cannot see `z`:
// `coefficients(z)` returns an array of the per-slice numbers that the stage
// needs, and the runner calls `stage(e, each coefficient...)`. The program
// calls:
//
//   s.Update(f)
//       Calls f(z).
//   s.Sum(stage, coefficients, use)
//   s.Largest(stage, coefficients, use)
//       Makes a pass in which the stage returns an array of terms for each
//       unmasked element. `use(z, results)` then gets the sum or the maximum
//       of each term over the slice. Largest may overlook NaN.
//   s.Map(stage, coefficients)
//       Makes a pass that writes the stage's value for each element. Successive
//       calls write the op's element results, in the table's order.
//   s.MapAndSumAcross(stage, coefficients, terms, coefficients of terms)
//       A Map that also sums each term of the stage `terms` over the slices,
//       as the gradient of a per-position operand. `terms` gets one more
//       coefficient, a power of two by which it must multiply e.y(). That is
//       1, and where a sum overflows the runner uses ShrinkFor(s.arithmetic)
//       instead and scales the sum back.
//   s.WriteResult(f)
//       Writes f(z). Successive calls write the op's per-slice results, in the
//       table's order, each converted to that result's dtype.
//   s.Pick(position, use)
//       `use(z, x)` gets the element of the first operand at position(z) in the
//       slice, or NaN if that is out of range or masked.
//   s.Put(position, f)
//       Overwrites that element of the latest Map with f(z), if it is there.
//   s.PoolSum(f, use)
//   s.PoolLargest(f, use)
//       `use(z, total)` gets the sum or the maximum of f over the group of
//       slices, which without the trait kPoolsChannels is the one slice.
//   s.MarkForRetry(f)
//       Sets z.retry to 1 where f(z) holds and to 0 elsewhere, and returns
//       whether any slice is marked. A program thus tries cheap arithmetic
//       first, and repeats a pass with safe arithmetic only if it must. HLO
//       cannot branch, so HloRunner marks every slice.
//   s.Representable(x)
//       Rounds a number to the precision in which stages run. Only a runner
//       with S::kCanBranch has this.
//   s.HasRoughResult()
//       Whether the first per-slice result has 16 bits. Only a runner with
//       S::kCanBranch has this.
//   s.MeasureSafely(sums, epsilon, sum_products)
//       Does the work of Measure in measure.h with no retries. Only a runner
//       without S::kCanBranch has this.
//
// `s.arithmetic`, `s.parameter` (the op's scalar, such as epsilon), `s.masked`
// and `S::kCanBranch` are plain C++ values. An element `e` has:
//
//   e.x(), e.y()           Its value in the op's first and second element
//                          operands.
//   e.scale(), e.offset()  The per-position operands, or else 1 and 0. A
//                          backward op gets the scale divided by
//                          2^s.scale_exponent, to keep products with it in
//                          range. See ExcessOfScale.
//   e.Scaled(v, factor)    v * factor, for a power of two that keeps v in
//                          range. With has_spare_range no scaling is needed,
//                          so this returns v and ignores the factor.
//   e.Exp(shift, power)    exp(x - shift) * 2^power for an integer `power`. A
//                          subnormal result may be flushed to 0. Only
//                          `x - shift` is rounded before the exponential is
//                          taken, unless the stage has bits to spare.
//   e.Exp(shift, power, k) The same, of (x - shift) * k, which is rounded too.
//   e.precise()            As in Arithmetic.
//
// Numbers mix with doubles, and have the usual operators, Select, Abs, Sqrt,
// Max, Min, MulAdd and Fence. Those of float64 also have Round, Exp, Log,
// Log1p, Exponent (floor(log2 |x|), clamped to ±1022) and Pow2.
//
// Fence(x) is x, but an optimiser cannot reassociate through it. XLA regroups
// products and sums, so a fence stands wherever the order of operations
// prevents overflow, underflow or cancellation.

#ifndef TRO_CC_CORE_PROGRAMS_PROGRAM_H_
#define TRO_CC_CORE_PROGRAMS_PROGRAM_H_

#include <array>
#include <cmath>
#include <limits>
#include <tuple>
#include <type_traits>

#include "cc/core/numbers.h"
#include "cc/core/ops.h"

// Marks a function that runs for each element, and so must be inlined into the
// loop. See cc/cpu/simd/vector.h for TRO_FLATTENS.
#if defined(TRO_FLATTENS) && !defined(__clang__)
#define TRO_STAGE inline
#else
#define TRO_STAGE inline __attribute__((always_inline))
#endif

namespace tro::programs {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Describes the floating-point type in which a runner evaluates stages.
struct Arithmetic {
  // The type's largest exponent: 127 for float32, or 1023 for float64.
  int range;
  // Whether any product of two or three inputs is in range, so that nothing
  // needs scaling. This holds for narrower input that is computed in float64.
  bool has_spare_range;
  // Whether the input is float64, so that the stages have no extra precision.
  bool precise;
};

// The floating-point type that a stage needs.
enum class Needs {
  kUsual,    // The type that Arithmetic describes.
  kExact,    // The stage does not round, so the input's precision will do.
  kFloat64,  // The stage takes logarithms.
  // The stage's terms do not cancel, so float32 will do for each, provided that
  // only a few are added before their sum is widened.
  kTerms,
};

// The base of every stage, with the defaults of what a runner asks about it.
struct Stage {
  static constexpr Needs kNeeds = Needs::kUsual;
  // Whether the stage's dependency chain is so long that the processor overlaps
  // consecutive elements only if the loop interleaves them.
  static constexpr bool kLong = false;
  // Whether unrolling the stage's loops would cost compile time and buy no
  // speed: the stage seldom runs, or one step already keeps the processor busy.
  static constexpr bool kCompact = false;
  // Whether e.Exp of 16-bit input must have the accuracy of float32.
  static constexpr bool kFineExp = false;
  // What a Map writes for a masked element.
  static constexpr double kMasked = 0;
  // The last kCounts terms of a Sum are 0 or 1, so a runner may add them as
  // integers.
  static constexpr int kCounts = 0;
  // With the trait kPoolsChannels, a group of slices acts as one slice: its
  // count, its retries and the results of Sum and Largest cover the group. This
  // has a bit for each term that is instead summed for each slice alone.
  static constexpr int kUnpooled = 0;
};

struct ExactStage : Stage {
  static constexpr Needs kNeeds = Needs::kExact;
};

// What a program knows of one slice. The runner sets the first three fields.
template <typename N>
struct SliceState {
  N count;                    // The number of elements, masked or not.
  N per_slice[kMaxPerSlice];  // The op's per-slice operands.
  N retry;                    // 1 or 0, from MarkForRetry.

  // Set by Measure in measure.h. Its stages work on
  //
  //   d = x * x_scale - centre,   h = y * y_scale * e.scale(),
  //
  // where x_scale and y_scale are powers of two that keep the sums in range,
  // and `centre` is an estimate of the mean that keeps them from cancelling.
  N x_scale;
  N y_scale;
  N centre;
  N mean;     // Of d.
  N squares;  // The sum of (d - mean)^2.
  N dot;      // The sum of (d - mean) * h.
  N y_total;  // The sum of h, or of h^2.
  N y_size;   // The sum of |h|.

  // For softmax.h, whose stages sum the terms e.Exp(shift, power). `peak` is
  // the slice's maximum. Other programs also use `peak`, `power` and `total`,
  // for numbers of their own.
  N peak;
  N shift;
  N power;
  N total;

  // Softmax sums the winners, which are the elements that equal the peak, apart
  // from the losers, which are all the others.
  N winners;           // Their number.
  N winner_term;       // The exponential of each.
  N winners_upstream;  // The sum of their upstream gradients.
  N losers_total;      // The sum of the losers' exponentials.
  N losers_upstream;   // See SumWithUpstream.

  // For cross_entropy.h: the label's logit, and half the weighted sum of the
  // logits' distances below the peak.
  N picked;
  N half_gaps;

  // For channel_norm.h: the channel's scale is weight * 2^weight_exponent. The
  // last two are z.dot and z.y_total, weighted and summed over the group.
  N weight;
  N weight_exponent;
  N pooled_dot;
  N pooled_total;

  // For products.h: how many elements are zero, infinite and NaN.
  N zeros;
  N infinities;
  N nans;
};

// An array of numbers, which may be given as doubles after the first.
template <typename N, typename... Rest>
TRO_STAGE std::array<N, 1 + sizeof...(Rest)> Pack(const N& first,
                                                  const Rest&... rest) {
  return {first, N(rest)...};
}

template <typename N, size_t K, typename Last>
std::array<N, K + 1> Appended(const std::array<N, K>& numbers,
                              const Last& last) {
  return std::apply([&](const auto&... each) { return Pack(each..., last); },
                    numbers);
}

struct NoCoefficients {
  template <typename N>
  std::array<N, 0> operator()(const SliceState<N>&) const {
    return {};
  }
};

struct Ones : ExactStage {
  static constexpr int kCounts = 1;
  template <typename E>
  TRO_STAGE auto operator()(const E& e) const {
    return Pack(decltype(e.x())(1));
  }
};

// Sets z.count to the number of unmasked elements.
template <typename S>
void CountUnmasked(S& s) {
  if (!s.masked) return;
  s.Sum(Ones(), NoCoefficients(),
        [](auto& z, const auto& sums) { z.count = sums[0]; });
}

template <typename N>
N Clamp(const N& x, double low, double high) {
  return Min(N(high), Max(N(low), x));
}

// The factor on the terms of a sum that overflowed, small enough for the sum to
// fit. Terms that underflow as a result are negligible beside such a sum.
constexpr double ShrinkFor(const Arithmetic& arithmetic) {
  return arithmetic.range == 127 ? 0x1p-64 : 0x1p-512;
}

// A backward pass multiplies the upstream gradient by e.scale() and then sums.
// That stays in range if the exponent of the scale's largest magnitude is
// between kLeastScaleExponent and LargestScaleExponent.
constexpr int LargestScaleExponent(const Arithmetic& arithmetic) {
  return (arithmetic.range + 1) / 2;
}
inline constexpr int kLeastScaleExponent = -30;

// How far that exponent is outside the limits, or 0 if it is within them. The
// runner divides the scale by 2 to this power.
template <typename N>
N ExcessOfScale(const Arithmetic& arithmetic, const N& exponent) {
  return exponent -
         Clamp(exponent, kLeastScaleExponent, LargestScaleExponent(arithmetic));
}

// `size` with the sign of x. Zero and NaN give themselves.
template <typename V>
TRO_STAGE V WithSignOf(const V& x, const V& size) {
  return Select(x > 0, size, Select(x < 0, -size, x));
}

// 1 / x, or zero for zero.
template <typename N>
N InverseOrZero(const N& x) {
  return Select(x == 0, N(0), 1 / x);
}

// The factor first * second, which may itself be out of range. A stage
// multiplies by one part and then by the other. Both are at least 1 or both at
// most 1 in magnitude, so the intermediate product leaves the range only if the
// final one does.
template <typename N>
struct Factor {
  N first;
  N second;
};

// Returns a * b * 2^k as a Factor, for any `a` and a `b` that is far from the
// ends of the range. A `b` of zero stands for a slice that has no gradient, so
// the factor is zero even if `a` is infinite.
template <typename N>
Factor<N> FactorOf(const Arithmetic& arithmetic, N a, const N& b, N k) {
  a = Select(b == 0, 0, a);
  // Nothing was scaled, so there is no power of two to undo.
  if (arithmetic.has_spare_range) return {a * b, 1};
  if (arithmetic.range == 127) {
    // Float64 holds the whole factor. Split off 2^±126 if float32 does not.
    const N whole = a * b * Pow2(k);
    const auto large = Abs(whole) > 0x1p126;
    const auto small = Abs(whole) < 0x1p-126;
    const N first = whole * Select(large, 0x1p-126, Select(small, 0x1p126, 1));
    // Clamp a finite factor to float32's range: 0 * inf would be NaN.
    return {Select(Abs(a) < kInf, Clamp(first, -0x1.fffffep127, 0x1.fffffep127),
                   first),
            Select(large, 0x1p126, Select(small, 0x1p-126, 1))};
  }
  // No wider type holds the factor. So move the exponents of `a` and of the
  // product into k, and give half of 2^k to each part. The fences keep the
  // powers of two from being multiplied together first.
  const N of_a = Exponent(a);
  const N product = Fence(a * Pow2(-of_a)) * b;
  const N of_product = Exponent(product);
  k = Clamp(k + of_a + of_product, -3066, 2046);
  const N half = Max(Round(k * 0.5 - 0.25), -1022);
  const N rest = Max(k - half, -1022);
  // The last power is 1, unless the factor is too small for any product with it
  // to be normal.
  return {Fence(Fence(product) * Pow2(-of_product)) * Pow2(half),
          Pow2(rest) * Pow2(k - half - rest)};
}

}  // namespace tro::programs

#endif  // TRO_CC_CORE_PROGRAMS_PROGRAM_H_
