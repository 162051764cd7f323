// Policies for variance and standard deviation. They work on differences from
// one of the elements, so a large mean costs no accuracy and equal elements
// give exactly zero.

#ifndef TRO_CC_CPU_SIMD_MOMENTS_H_
#define TRO_CC_CPU_SIMD_MOMENTS_H_

#include "cc/cpu/simd/policy.h"

namespace tro::cpu::TRO_ISA {

struct Moments {
  Doubles origin;
  Doubles mean;     // Measured from the origin.
  Doubles squares;  // The sum of squared distances from the mean.
  Doubles count;
};

// Chan, Golub and LeVeque's update.
TRO_INLINE Moments MergeMoments(const Moments& a, const Moments& b) {
  const Doubles origin = a.count > 0.0 ? a.origin : b.origin;
  const Doubles gap =
      b.count > 0.0 ? (b.origin - origin) + (b.mean - a.mean) : Doubles{};
  const Doubles count = a.count + b.count;
  const Doubles step = gap * (b.count / Max(count, Splat(1)));
  return {origin, a.mean + step,
          MulAdd(step * a.count, gap, a.squares + b.squares), count};
}

// Welford's update.
TRO_INLINE void FoldMoments(Moments& state, Doubles x) {
  state.origin = state.count > 0.0 ? state.origin : x;
  state.count += 1.0;
  x -= state.origin;
  const Doubles gap = x - state.mean;
  state.mean = MulAdd(gap, 1.0 / state.count, state.mean);
  state.squares = MulAdd(gap, x - state.mean, state.squares);
}

TRO_INLINE Doubles Spread(const Spec& spec, Doubles squares, Doubles count) {
  const Doubles variance = squares / Max(count - spec.parameter, Doubles{});
  return spec.kind == Kind::kStd ? Sqrt(variance) : variance;
}

template <typename Derived>
struct RealVariance : Policy<Derived> {
  using State = Moments;
  TRO_INLINE State Merge(const State& a, const State& b) const {
    return MergeMoments(a, b);
  }
  TRO_INLINE Doubles Finish(const State& state, Doubles count) const {
    return Spread(this->spec, state.squares, count);
  }
};

struct Variance : RealVariance<Variance> {
  static constexpr int kUnroll = 2;
  TRO_INLINE void Fold(State& state, Doubles x) const { FoldMoments(state, x); }
};

// Sums differences and their squares until it is sealed. The origin being an
// element, the subtraction there cancels at most log2(count) bits, which
// float64 can spare for a result of 32 bits.
struct QuickVariance : RealVariance<QuickVariance> {
  TRO_INLINE State Start(Doubles x) const { return State{x, {}, {}, {}}; }
  TRO_INLINE void Fold(State& state, Doubles x) const {
    x -= state.origin;
    state.mean += x;
    state.squares = MulAdd(x, x, state.squares);
  }
  TRO_INLINE void Seal(State& state, Doubles count) const {
    const Doubles mean = state.mean * (1.0 / count);
    state = {state.origin, mean, MulAdd(-mean, state.mean, state.squares),
             count};
  }
};

struct ComplexVariance : Policy<ComplexVariance> {
  static constexpr int kUnroll = 1;
  using Value = Parts;
  struct State {
    Moments real;
    Moments imag;
  };

  TRO_INLINE void Fold(State& state, const Parts& z) const {
    FoldMoments(state.real, z.real);
    FoldMoments(state.imag, z.imag);
  }
  TRO_INLINE State Merge(const State& a, const State& b) const {
    return {MergeMoments(a.real, b.real), MergeMoments(a.imag, b.imag)};
  }
  TRO_INLINE Doubles Finish(const State& state, Doubles count) const {
    return Spread(spec, state.real.squares + state.imag.squares, count);
  }
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SIMD_MOMENTS_H_
