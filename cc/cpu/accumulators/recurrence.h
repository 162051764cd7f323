// The accumulator of the linear recurrence h = factor * h + term, from which
// the gradients of scans are made. Its merges do not commute, so only the scan
// traversal runs it.

#ifndef TRO_CC_CPU_ACCUMULATORS_RECURRENCE_H_
#define TRO_CC_CPU_ACCUMULATORS_RECURRENCE_H_

#include "cc/cpu/accumulators/products.h"

namespace tro::cpu::TRO_ISA {

// The state is the affine map h -> gain * h + offset that its steps make
// together. Both numbers are kept as a Product keeps its own, so neither leaves
// the range, nor loses accuracy with the number of steps.
template <typename Number>
struct Recurrence : Accumulator<Recurrence<Number>> {
  static constexpr int kUnroll = kFields<Number> == 1 ? 2 : 1;
  using Wide = typename Product<Number>::State;
  struct Value {
    Number factor;
    Number term;
  };
  struct State {
    Wide gain;
    Wide offset;
  };
  struct Result {
    Number mantissa;
    Doubles exponent;
  };

  TRO_INLINE State Empty() const { return State{Exact().Empty(), Wide{}}; }
  // A step is these two halves, in either order. See ScanOrder::terms_first.
  TRO_INLINE void MultiplyByFactor(State& state, const Value& x) const {
    Wide products[] = {state.gain, state.offset};
    Exact().FoldEach(products, {x.factor, x.factor});
    state = {UnlessZero(products[0], state.gain.value, x.factor),
             UnlessZero(products[1], state.offset.value, x.factor)};
  }
  // The offset mostly has no exponent, and is then a compensated sum.
  TRO_INLINE void AddTerm(State& state, const Value& x) const {
    Wide sum = Added(state.offset, Wide{x.term, {}, {}});
    const Ints is_plain = ((state.offset.exponent == 0.0) | IsZero(x.term)) &
                          (Size(sum.value) < kInfinity);
    if (!kFusesMulAdd || __builtin_expect(AnySet(~is_plain), 0)) {
      const Wide scaled = Plus(Tidied(state.offset), Wide{x.term, {}, {}});
      sum = kFusesMulAdd ? Select(is_plain, sum, Unscaled(scaled)) : scaled;
    }
    state.offset = sum;
  }
  TRO_INLINE void Seal(State& state, Doubles) const {
    state = {Tidied(state.gain), Tidied(state.offset)};
  }
  TRO_INLINE State Merge(const State& first, const State& second) const {
    const auto times_gain = [&](const Wide& x) TRO_LAMBDA {
      return UnlessZero(Exact().Merge(x, second.gain), x.value,
                        second.gain.value);
    };
    return {times_gain(first.gain),
            Plus(times_gain(first.offset), second.offset)};
  }
  // The map's value at spec.parameter, which is 0 or 1.
  TRO_INLINE Result Finish(const State& state, Doubles) const {
    Wide h = state.offset;
    if (this->spec.parameter != 0) {
      h = AnySet(~IsZero(h.value)) ? Plus(h, state.gain) : state.gain;
    }
    if (this->spec.kind == Kind::kRecurrence) {
      return {WithExponent(h.value, h.exponent), Doubles{}};
    }
    h = Product<Number>::Normalize(h);
    return {h.value, IsZero(h.value) ? Doubles{} : h.exponent};
  }

 private:
  using Exact = PreciseProduct<Number>;

  static TRO_INLINE Doubles Size(const Number& x) {
    return UnscaledProduct<Number>::Size(x);
  }
  static TRO_INLINE Ints IsZero(const Number& x) { return Size(x) == 0.0; }
  // Zero times anything is zero. So a result that has no upstream gradient adds
  // nothing, even if it is infinite or NaN.
  static TRO_INLINE Wide UnlessZero(const Wide& product, const Number& a,
                                    const Number& b) {
    return Select(IsZero(a) | IsZero(b), Wide{}, product);
  }
  static TRO_INLINE Wide Tidied(Wide x) {
    UnscaledProduct<Number>().Seal(x, Doubles{});
    return x;
  }
  static TRO_INLINE Wide Scaled(const Wide& x, Doubles k) {
    const auto scale = [&](Doubles part) TRO_LAMBDA {
      return part * Pow2OfRounded(k + kRounder);
    };
    return {Map(x.value, scale), Map(x.residue, scale), x.exponent - k};
  }
  // Moves a moderate exponent back into the value.
  static TRO_INLINE Wide Unscaled(const Wide& x) {
    const Wide plain =
        Scaled(x, Abs(x.exponent) < 500.0 ? x.exponent : Doubles{});
    return Select(IsZero(x.value), Wide{}, plain);
  }
  // Adds by TwoSum, as though both had the exponent of `a`.
  static TRO_INLINE Wide Added(const Wide& a, const Wide& b) {
    Doubles residues[kFields<Number>];
    const Number value = MakeFields<Number>([&](int part) TRO_LAMBDA {
      const auto part_of = [&](const Wide& x) TRO_LAMBDA {
        return CompensatedTotal<Doubles>{GetField<Doubles>(x.value, part),
                                         GetField<Doubles>(x.residue, part)};
      };
      CompensatedTotal<Doubles> total = part_of(a);
      total.Add(part_of(b));
      residues[part] = total.error;
      return total.sum;
    });
    return {value, BitCast<Number>(residues), a.exponent};
  }
  // Brings both to the larger exponent, and adds them. Below 2^-200 of the
  // other an operand is negligible, so it is scaled no further.
  static TRO_INLINE Wide Plus(Wide a, Wide b) {
    a = Product<Number>::Normalize(a);
    b = Product<Number>::Normalize(b);
    const Doubles top = IsZero(a.value)   ? b.exponent
                        : IsZero(b.value) ? a.exponent
                                          : Max(a.exponent, b.exponent);
    Wide sum = Added(Scaled(a, Clamp(a.exponent - top, -200, 0)),
                     Scaled(b, Clamp(b.exponent - top, -200, 0)));
    sum.exponent = top;
    return Product<Number>::Normalize(Tidied(sum));
  }
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_ACCUMULATORS_RECURRENCE_H_
