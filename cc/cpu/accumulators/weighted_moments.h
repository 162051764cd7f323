// Accumulators for the weighted mean and variance. Weights may be negative, so
// the weights of some elements may total zero, and those have no mean. A state
// therefore keeps plain sums of the gaps d = x - origin, which are valid about
// any origin. They do not cancel while the origin is near the mean.
//
// The weights of float64 input must be scaled so that the largest is near 1.

#ifndef TRO_CC_CPU_ACCUMULATORS_WEIGHTED_MOMENTS_H_
#define TRO_CC_CPU_ACCUMULATORS_WEIGHTED_MOMENTS_H_

#include "cc/cpu/accumulators/cosine.h"
#include "cc/cpu/accumulators/variance.h"

namespace tro::cpu::TRO_ISA {

template <bool kPrecise, typename Derived>
struct Weighted : Accumulator<Derived> {
  using Value = TwoValues;  // The element, and its weight.
  struct State {
    Doubles origin;
    Doubles heft;             // The weight of which the origin is the mean.
    Doubles gaps;             // The sum of w d.
    Total<kPrecise> squares;  // The sum of w d^2.
    Total<kPrecise> weight;   // The sum of w.
    // The sum of w x. The origin may be far larger than the mean, so `gaps`
    // would not give the mean its accuracy.
    Total<kPrecise> sum;
  };

  // Each gap grows by s = old origin - new origin, and
  //
  //   sum w (d + s)   = gaps + weight * s
  //   sum w (d + s)^2 = squares + s * (gaps + the new gaps).
  static TRO_INLINE void MoveTo(State& state, Doubles origin) {
    const Doubles shift = state.origin - origin;
    const Doubles gaps = MulAdd(state.weight.Value(), shift, state.gaps);
    state.squares.Add(shift * (state.gaps + gaps));
    state.origin = origin;
    state.gaps = gaps;
  }
  // Moves the origin to the mean, unless the weights have cancelled.
  static TRO_INLINE void Centre(State& state) {
    const Doubles weight = state.weight.Value();
    const Ints has_mean = Abs(weight) > 0.5 * state.heft;
    MoveTo(state, has_mean ? state.origin + state.gaps / weight : state.origin);
    state.heft = Max(Abs(weight), state.heft);
  }
  static TRO_INLINE Doubles ElementOf(const Value& x) {
    return x.b != 0.0 ? x.a : Doubles{};
  }

  // The mean of both lies nearer to the heavier one's origin, so the sums about
  // that origin cancel by one bit at most.
  TRO_INLINE State Merge(const State& a, const State& b) const {
    State heavy = Select(b.heft > a.heft, b, a);
    State light = Select(b.heft > a.heft, a, b);
    MoveTo(light, heavy.origin);
    heavy.gaps += light.gaps;
    heavy.squares.Add(light.squares);
    heavy.weight.Add(light.weight);
    heavy.sum.Add(light.sum);
    Centre(heavy);
    return heavy;
  }

  // The sum of weighted squares about the mean.
  static TRO_INLINE Doubles Centred(const State& state) {
    return MulAdd(-state.gaps / state.weight.Value(), state.gaps,
                  state.squares.Value());
  }
  static TRO_INLINE TwoResults ResultsOf(const State& state) {
    const Doubles weight = state.weight.Value();
    return Select(
        weight == 0.0, TwoResults{},
        TwoResults{state.sum.Value() / weight, Centred(state) / weight});
  }
};

// For float64, which has no bits to spare: each element is merged in, so the
// origin follows the mean.
struct WeightedMoments : Weighted<true, WeightedMoments> {
  static constexpr int kUnroll = 2;
  static constexpr bool kFoldsSlowly = true;
  static constexpr double kRescale = kRescaleForSquares;

  TRO_INLINE void Fold(State& state, const Value& x) const {
    const Doubles element = ElementOf(x);
    state =
        Merge(state,
              State{element, Abs(x.b), {}, {}, {x.b, {}}, {element * x.b, {}}});
  }
  TRO_INLINE Checked<TwoResults> Finish(const State& state, Doubles) const {
    const Doubles squares = Abs(Centred(state));
    const Ints counts = state.weight.Value() != 0.0;
    const Ints fits = (squares < 0x1p900) &
                      (Abs(state.sum.sum + state.sum.error) < kInfinity);
    // Scaling up would lose a mean that is not small too.
    const Ints is_tiny =
        (squares > 0.0) & (squares < 0x1p-900) & (Abs(state.origin) < 0x1p300);
    return {ResultsOf(state), counts & ~fits, counts & fits & is_tiny};
  }
};

// For narrower floats. The origin is an element, and moves only to one that is
// over kSlack times as heavy. Among n elements, the sum of squares about that
// origin is at most kSlack * n times the sum about the mean, so Seal cancels
// fewer bits than float64 can spare. Until then `heft` is times kSlack.
struct QuickWeightedMoments : Weighted<false, QuickWeightedMoments> {
  static constexpr int kUnroll = 2;
  static constexpr double kSlack = 16;

  TRO_INLINE State Start(const Value& x) const {
    return State{ElementOf(x), Abs(x.b) * kSlack, {}, {}, {}, {}};
  }
  TRO_INLINE void Fold(State& state, const Value& x) const {
    const Doubles element = ElementOf(x);
    const Doubles weight = x.b;
    if (__builtin_expect(AnyGreater(Abs(weight), state.heft), 0)) {
      const Ints moves = Abs(weight) > state.heft;
      MoveTo(state, moves ? element : state.origin);
      state.heft = moves ? Abs(weight) * kSlack : state.heft;
    }
    const Doubles gap = element - state.origin;
    const Doubles weighted = weight * gap;
    state.gaps += weighted;
    state.squares.AddProduct(weighted, gap);
    state.weight.Add(weight);
    state.sum.AddProduct(weight, element);
  }
  TRO_INLINE void Seal(State& state, Doubles) const {
    state.heft *= 1 / kSlack;
    Centre(state);
  }
  TRO_INLINE TwoResults Finish(const State& state, Doubles) const {
    return ResultsOf(state);
  }
};

template <typename C>
Kernel Choose(Of<Kind::kWeightedMoments>, C choice) {
  return choice.template ByWidth<QuickWeightedMoments, WeightedMoments>();
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_ACCUMULATORS_WEIGHTED_MOMENTS_H_
