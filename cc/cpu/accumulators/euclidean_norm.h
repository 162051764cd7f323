// The Euclidean norm: square, add, and take the root.

#ifndef TRO_CC_CPU_ACCUMULATORS_EUCLIDEAN_NORM_H_
#define TRO_CC_CPU_ACCUMULATORS_EUCLIDEAN_NORM_H_

#include "cc/cpu/accumulators/attempts.h"
#include "cc/cpu/accumulators/choice.h"
#include "cc/cpu/accumulators/integers.h"
#include "cc/cpu/simd/math.h"
#include "cc/cpu/simd/totals.h"

namespace tro::cpu::TRO_ISA {

// The Euclidean norm, for lanes in which no square or sum of squares can leave
// the range: float64 for float32 and bfloat16, float32 for float16.
template <typename V>
struct Squares : Additive<Squares<V>, PlainTotal<V>, V> {
  static constexpr bool kFinishesQuickly = true;

  TRO_INLINE void Fold(PlainTotal<V>& total, V x) const {
    total.AddProduct(x, x);
  }
  TRO_INLINE V Finish(const PlainTotal<V>& total, Doubles) const {
    return Sqrt(total.Value());
  }
  // Takes the root in float32, in a third of the time. Rounding the sum to
  // float32 moves its root by under 0.36 ulp and rounding the root adds 0.5, so
  // the error is under 0.86 ulp. Sums near or beyond the limits of float32's
  // normal range are flagged.
  template <typename W = V,
            typename = std::enable_if_t<std::is_same_v<W, Doubles>>>
  TRO_INLINE auto FinishRoughly(const PlainTotal<V>& total) const {
    using Roots = Vector<float, kLanes<W>>;
    const W sum = total.Value();
    return Checked<Roots>{Sqrt(__builtin_convertvector(sum, Roots)),
                          sum >= 0x1p127, (sum > 0.0) & (sum < 0x1p-126)};
  }
};

// An attempt at the norm of bfloat16. The squares are exact in float32, and
// 2^12 additions in series have a relative error of at most 2^12 * 2^-24. The
// root halves that to 2^-13, at most a quarter of an ulp of either 16-bit type.
// So the result is within 1 ulp, and only the range needs a check.
struct FloatSquares : Accumulator<FloatSquares, Floats> {
  using Safe = Squares<Doubles>;
  static constexpr bool kMergesQuickly = true;
  static constexpr int kSharedFields = 1;
  static constexpr int64_t kSerialSteps = 1 << 12;
  struct State {
    Floats squares;
    FloatBits trace;
  };

  TRO_INLINE void Fold(State& state, Floats x) const {
    state.squares = MulAdd(x, x, state.squares);
    state.trace |= BitCast<FloatBits>(x);
  }
  TRO_INLINE State Merge(const State& a, const State& b) const {
    return {a.squares + b.squares, a.trace | b.trace};
  }
  TRO_INLINE FloatBits NeedsRetry(const State& state, float, float) const {
    return MayLeaveRange(state.squares, state.trace & 0x7fffffff);
  }
  TRO_INLINE Floats Finish(const State& state, Doubles) const {
    return Sqrt(state.squares);
  }
};

// The Euclidean norm of float64, whose squares may overflow or underflow:
//
//   norm = sqrt(sum of (x * scale)^2) / scale.
//
// Each lane's scale is a power of two, so scaling adds no rounding error. The
// scale brings the lane's first element near 1, and is lowered only when a
// scaled element exceeds 2^400. Squares thus stay at or below 2^800, which
// leaves room to sum any number of them.
struct ScaledSquares : Accumulator<ScaledSquares> {
  static constexpr bool kFinishesQuickly = true;
  struct State {
    Doubles scale;
    CompensatedTotal<Doubles> total;
  };

  TRO_INLINE State Empty() const { return State{Splat(0x1p1022), {}}; }
  TRO_INLINE State Start(Doubles x) const {
    return State{InvertPow2(Binade(x)), {}};
  }
  TRO_INLINE void Fold(State& state, Doubles x) const {
    const Doubles scaled = x * state.scale;
    if (__builtin_expect(AnyGreater(Abs(scaled), Splat(0x1p400)), 0)) {
      return FoldUnstarted(state, x);
    }
    state.total.AddProduct(scaled, scaled);
  }
  TRO_INLINE void FoldUnstarted(State& state, Doubles x) const {
    Rescale(state, Abs(x * state.scale) > 0x1p400 ? InvertPow2(Binade(x))
                                                  : state.scale);
    const Doubles scaled = x * state.scale;
    state.total.AddProduct(scaled, scaled);
  }
  TRO_INLINE State Merge(State a, State b) const {
    const Doubles scale = Min(a.scale, b.scale);
    Rescale(a, scale);
    Rescale(b, scale);
    a.total.Add(b.total);
    return a;
  }
  TRO_INLINE Doubles Finish(const State& state, Doubles) const {
    return Sqrt(state.total.Value()) * InvertPow2(state.scale);
  }

  // Lowers the scale, and multiplies the sum by the square of the ratio of the
  // new scale to the old.
  //
  // A ratio below 2^-500 leaves the old sum negligible, so it is replaced by
  // zero. That avoids an underflow, which is slow on some processors and would
  // occur in every lane that starts with a zero, since zero gets the largest
  // scale. An infinite sum already has the least scale, so it is never
  // multiplied by zero.
  static TRO_INLINE void Rescale(State& state, Doubles scale) {
    const Doubles ratio = (scale * 0x1p500 < state.scale ? Doubles{} : scale) *
                          InvertPow2(state.scale);
    state.total.Scale(ratio * ratio);
    state.scale = scale;
  }
};

template <typename C>
Kernel Choose(Of<Kind::kEuclideanNorm>, C any) {
  auto choice = any.WithNeutral(0);
  if (IsInteger(choice.spec.result)) {
    return choice.template Staged<IntegerNorm>(Form::kIntegers);
  }
  choice = choice.OnParts(PartsAxis::kReduced);
  // Distances are common enough to get a loop that subtracts as it reads.
  constexpr bool kDifferences = true;
  if (choice.IsNarrow() && choice.spec.input == DType::kFloat16 &&
      choice.spec.accuracy_bits == 16) {
    return choice.template InPlace<Squares<Floats>, Half, kDifferences>();
  }
  if (choice.MayAttempt()) {
    return choice.template Attempting<FloatSquares, BFloat, kDifferences>();
  }
  return choice.template ByWidth<Squares<Doubles>, ScaledSquares, ScaledSquares,
                                 kDifferences>();
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_ACCUMULATORS_EUCLIDEAN_NORM_H_
