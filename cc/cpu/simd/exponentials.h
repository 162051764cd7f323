// Policies for logsumexp and the p-norm: sums of terms that can lie far outside
// the range of float64, and so are measured against a reference element's term.

#ifndef TRO_CC_CPU_SIMD_EXPONENTIALS_H_
#define TRO_CC_CPU_SIMD_EXPONENTIALS_H_

#include "cc/cpu/simd/math.h"
#include "cc/cpu/simd/policy.h"
#include "cc/cpu/simd/sums.h"

namespace tro::cpu::TRO_ISA {

// Derived gives LogRatio(a, b), the logarithm of a's term over b's.
template <typename Derived, bool kPrecise>
struct Referenced : Policy<Derived> {
  static constexpr int kUnroll = kPrecise ? 2 : 4;
  // The reference moves only for a term this much larger (as a logarithm), so
  // rising input is not rescaled, and rounded, at every element.
  static constexpr double kSlack = kPrecise ? 1 : 64;
  struct State {
    Doubles reference;
    Total<kPrecise> total;
  };

  TRO_INLINE State Start(Doubles x) const { return State{x, {}}; }
  TRO_INLINE void Fold(State& state, Doubles x) const {
    Doubles gap = Gap(x, state.reference);
    if (__builtin_expect(AnyGreater(gap, Splat(kSlack)), 0)) {
      const Ints moves = gap > kSlack;
      state.total.Scale(Exp<kPrecise>(moves ? -gap : Doubles{}));
      state.reference = moves ? x : state.reference;
      gap = moves ? Doubles{} : gap;
    }
    state.total.AddPositive(Exp<kPrecise>(gap));
  }
  TRO_INLINE State Merge(const State& a, const State& b) const {
    const Doubles gap = Gap(b.reference, a.reference);
    State high = Select(gap > 0.0, b, a);
    State low = Select(gap > 0.0, a, b);
    low.total.Scale(Exp<kPrecise>(-Abs(gap)));
    high.total.Add(low.total);
    return high;
  }

  TRO_INLINE Doubles Gap(Doubles a, Doubles b) const {
    const Doubles gap = static_cast<const Derived*>(this)->LogRatio(a, b);
    return a != b ? gap : Doubles{};  // Equal infinities too.
  }
  // The total is at least 1, or 0 when empty.
  static TRO_INLINE Doubles LogTotal(const State& state) {
    return Log(Max(Splat(1), state.total.Value()));
  }
};

template <bool kPrecise>
struct LogSumExp : Referenced<LogSumExp<kPrecise>, kPrecise> {
  using State = typename Referenced<LogSumExp, kPrecise>::State;

  TRO_INLINE State Empty() const { return State{Splat(-kInfinity), {}}; }
  TRO_INLINE Doubles LogRatio(Doubles a, Doubles b) const { return a - b; }
  TRO_INLINE Doubles Finish(const State& state, Doubles) const {
    return state.reference + this->LogTotal(state);
  }
};

// x^(1/p) times `factor`, from ln x. Exponents are kept apart: a small p can
// put the root out of range and the factor bring it back.
TRO_INLINE Doubles ScaleByRoot(Doubles factor, Doubles log, double p) {
  const Doubles exponent = Clamp(log / p, -2000, 2000);
  const Doubles k = exponent * (1 / kLn2) + kRounder - kRounder;
  const Doubles r = exponent - k * 0x1.62e42feep-1 - k * 0x1.a39ef35793c76p-33;
  const Doubles power = Binade(factor);
  return Ldexp(factor * InvertPow2(power) * Exp<true>(r),
               k + Log2OfPow2(power));
}

struct PNorm : Referenced<PNorm, true> {
  TRO_INLINE State Empty() const {
    return State{Splat(spec.parameter > 0 ? 0 : kInfinity), {}};
  }
  TRO_INLINE State Start(Doubles x) const { return State{Abs(x), {}}; }
  TRO_INLINE void Fold(State& state, Doubles x) const {
    Referenced::Fold(state, Abs(x));
  }
  // Exponents are taken apart first, since a / b itself may be out of range.
  TRO_INLINE Doubles LogRatio(Doubles a, Doubles b) const {
    const Doubles a_power = Binade(a);
    const Doubles b_power = Binade(b);
    const Doubles ratio = a * InvertPow2(a_power) / (b * InvertPow2(b_power));
    Doubles log = MulAdd(Log2OfPow2(a_power) - Log2OfPow2(b_power), Splat(kLn2),
                         Log(ratio));
    log = ratio == 0.0 ? Splat(-kInfinity) : log;
    log = ratio == kInfinity ? ratio : log;
    return log * spec.parameter;
  }
  TRO_INLINE Doubles Finish(const State& state, Doubles count) const {
    const Doubles norm =
        ScaleByRoot(state.reference, LogTotal(state), spec.parameter);
    return count > 0.0 ? norm : Doubles{};
  }
};

// The 3-norm and 4-norm of narrow floats, whose powers fit float64.
template <int kOrder>
struct Powers : Additive<Powers<kOrder>, PlainTotal<Doubles>> {
  TRO_INLINE void Fold(PlainTotal<Doubles>& total, Doubles x) const {
    total.AddProduct(x * x, kOrder == 3 ? Abs(x) : x * x);
  }
  TRO_INLINE Doubles Finish(const PlainTotal<Doubles>& total, Doubles) const {
    const Doubles sum = total.Value();
    if constexpr (kOrder == 4) return Sqrt(Sqrt(sum));
    const Doubles root = Exp<true>(Log(sum) * (1.0 / kOrder));
    return (sum > 0.0) & (sum < kInfinity) ? root : sum;
  }
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SIMD_EXPONENTIALS_H_
