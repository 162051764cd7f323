// Accumulators for products. The exponent is kept apart from the value, so no
// order of the factors overflows or underflows on the way.

#ifndef TRO_CC_CPU_ACCUMULATORS_PRODUCTS_H_
#define TRO_CC_CPU_ACCUMULATORS_PRODUCTS_H_

#include "cc/cpu/accumulators/choice.h"
#include "cc/cpu/accumulators/integers.h"
#include "cc/cpu/simd/math.h"
#include "cc/cpu/simd/totals.h"

namespace tro::cpu::TRO_ISA {

TRO_INLINE Parts operator+(const Parts& a, const Parts& b) {
  return {a.real + b.real, a.imag + b.imag};
}
TRO_INLINE Parts operator-(const Parts& a, const Parts& b) {
  return {a.real - b.real, a.imag - b.imag};
}
TRO_INLINE Parts operator*(const Parts& a, const Parts& b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

// A Number is Doubles, or Parts for complex numbers.
template <typename Number, typename F>
TRO_INLINE Number Map(const Number& z, F f) {
  return MakeFields<Number>(
      [&](int i) TRO_LAMBDA { return f(GetField<Doubles>(z, i)); });
}
template <typename Number>
TRO_INLINE Number One() {
  return MakeFields<Number>([](int part)
                                TRO_LAMBDA { return Splat(part == 0); });
}
TRO_INLINE Doubles Peak(Doubles x) { return Abs(x); }
TRO_INLINE Doubles Peak(const Parts& z) {
  return Max(Abs(z.real), Abs(z.imag));
}

// Returns bits in which kModerate is set where 2^-511 <= |x| < 2^513, so that
// an AND can test many vectors at once. The addition raises the biased exponent
// by 512. That leaves the exponent's top bit set just when the exponent was
// from 512 to 1535.
inline constexpr uint64_t kModerate = uint64_t{1} << 62;
TRO_INLINE UInts MarkModerate(Doubles x) {
  return BitCast<UInts>(x) + (kModerate >> 1);
}
TRO_INLINE bool AllModerate(UInts marks) {
  return !AnySet(BitCast<Ints>(~marks & kModerate));
}

// z * 2^exponent. Most products never need an exponent.
template <typename Number>
TRO_INLINE Number WithExponent(const Number& z, Doubles exponent) {
  if (!AnySet(exponent != 0.0)) return z;
  return Map(z, [&](Doubles x) TRO_LAMBDA { return Ldexp(x, exponent); });
}

// The product as value * 2^exponent, for factors of 32 bits or fewer in each
// part.
template <typename Number>
struct QuickProduct : Accumulator<QuickProduct<Number>> {
  static constexpr bool kFinishesQuickly = kFields<Number> == 1;
  using Value = Number;
  struct State {
    Number value;
    Doubles exponent;
  };

  TRO_INLINE State Empty() const { return State{One<Number>(), {}}; }
  // A moderate value times one such factor cannot leave the range of float64.
  // So states are normalised only once some value is neither moderate nor zero.
  template <int U>
  TRO_INLINE void FoldEach(State (&states)[U], const Number (&x)[U]) const {
    UInts marks = ~UInts{};
    Unroll<U>([&](int u) TRO_LAMBDA {
      states[u].value = states[u].value * x[u];
      if constexpr (kFields<Number> == 1) {
        marks &= MarkModerate(states[u].value);
      } else {
        marks &= MarkModerate(Peak(states[u].value));
      }
    });
    if (__builtin_expect(AllModerate(marks), 1)) return;
    marks = ~UInts{};
    Unroll<U>([&](int u) TRO_LAMBDA {
      const Doubles peak = Peak(states[u].value);
      marks &= MarkModerate(peak) | ~BitCast<UInts>(peak > 0.0);
    });
    if (AllModerate(marks)) return;
    Unroll<U>([&](int u) TRO_LAMBDA { Normalize(states[u]); });
  }
  TRO_INLINE void Fold(State& state, const Number& x) const {
    this->FoldAlone(state, x);
  }
  TRO_INLINE State Merge(State a, const State& b) const {
    Normalize(a);
    State product{a.value * b.value, a.exponent + b.exponent};
    Normalize(product);
    return product;
  }
  TRO_INLINE Number Finish(const State& state, Doubles) const {
    return WithExponent(state.value, state.exponent);
  }

  // Moves the value's binary exponent into `exponent`.
  static TRO_INLINE void Normalize(State& state) {
    const Doubles power = Binade(Peak(state.value));
    state.value = Map(state.value, [&](Doubles x) TRO_LAMBDA {
      return x * InvertPow2(power);
    });
    state.exponent += Log2OfPow2(power);
  }
};

// The product as (value + residue) * 2^exponent, for float64 (Doubles) and
// complex numbers (Parts). In plain float64 the error would grow with the
// number of factors, and unlike for a sum, no order of operations avoids that.
// So this is double-double arithmetic, which here carries 77 bits.
template <typename Number>
struct Product : Accumulator<Product<Number>> {
  static constexpr int kUnroll = kFields<Number> == 1 ? 2 : 1;
  using Value = Number;
  struct State {
    Number value;
    Number residue;
    Doubles exponent;
  };

  TRO_INLINE State Empty() const { return State{One<Number>(), {}, {}}; }
  TRO_INLINE void Fold(State& state, const Number& x) const {
    state = Merge(state, Normalize(State{x, {}, {}}));
  }
  // Splits each operand into high + low, in the manner of Dekker's product:
  //
  //   a * b = a_high * b_high + (a_high * b_low + a_low * b).
  //
  // The operands are normalised, so `exact` has no rounding error. `rest` is
  // about 2^-24 of the product, so its rounding error is about 2^-77. Fast2Sum
  // then splits exact + rest into the new value and residue.
  TRO_INLINE State Merge(const State& a, const State& b) const {
    const Number a_high = HighHalf(a.value);
    const Number b_high = HighHalf(b.value);
    const Number exact = a_high * b_high;
    const Number rest = a_high * (b.value - b_high + b.residue) +
                        (a.value - a_high + a.residue) * b.value;
    const Number value = exact + rest;
    const Doubles exponent = a.exponent + b.exponent;
    const Number plain = a.value * b.value;  // Right for 0, infinity and NaN.
    return Normalize(Select((Peak(plain) > 0.0) & (Peak(plain) < kInfinity),
                            State{value, exact - value + rest, exponent},
                            State{plain, {}, exponent}));
  }
  TRO_INLINE Number Finish(const State& state, Doubles) const {
    return WithExponent(state.value, state.exponent);
  }

  // Rounds to a multiple of 2^-24, the spacing of float64 near 3 * 2^27. A
  // normalised value then has so few bits that two of them multiply exactly.
  static TRO_INLINE Number HighHalf(const Number& z) {
    return Map(z, [](Doubles x) TRO_LAMBDA { return x + 0x3p27 - 0x3p27; });
  }
  // Moves the value's binary exponent into `exponent`.
  static TRO_INLINE State Normalize(const State& state) {
    const Doubles power = Binade(Peak(state.value));
    const auto scale = [&](Doubles x)
                           TRO_LAMBDA { return x * InvertPow2(power); };
    return {Map(state.value, scale), Map(state.residue, scale),
            state.exponent + Log2OfPow2(power)};
  }
};

// Returns a * b, and adds its rounding error to `error`. With a fused
// multiply-add that error is exact (TwoProduct).
TRO_INLINE Doubles MultiplyExactly(Doubles a, Doubles b, Doubles& error) {
  const Doubles product = a * b;
  error += MulAdd(a, b, -product);
  return product;
}
TRO_INLINE Parts MultiplyExactly(const Parts& a, const Parts& b, Parts& error) {
  const auto dot = [](Doubles a, Doubles b, Doubles c, Doubles d,
                      Doubles& error) TRO_LAMBDA {
    const Doubles first = MultiplyExactly(a, b, error);
    const Doubles second = MultiplyExactly(c, d, error);
    CompensatedTotal<Doubles> total{first, error};
    total.Add(second);
    error = total.error;
    return total.sum;
  };
  return {dot(a.real, b.real, -a.imag, b.imag, error.real),
          dot(a.real, b.imag, a.imag, b.real, error.imag)};
}

// A faster Product, which needs a fused multiply-add. It is the compensated
// product:
//
//   (value + residue) * x = round(value * x) + (its error + residue * x).
//
// Nothing is normalised while the value stays moderate, since no part of that
// step can then leave the range. A lane whose value would not be moderate takes
// the step of Product instead.
template <typename Number>
struct UnscaledProduct : Accumulator<UnscaledProduct<Number>> {
  using Scaled = Product<Number>;
  static constexpr int kUnroll = 4 / kFields<Number>;
  using Value = Number;
  using State = typename Scaled::State;

  TRO_INLINE State Empty() const { return Scaled().Empty(); }
  template <int U>
  TRO_INLINE void FoldEach(State (&states)[U], const Number (&x)[U]) const {
    Unroll<U>([&](int u) TRO_LAMBDA {
      State next = states[u];
      next.residue = next.residue * x[u];
      next.value = MultiplyExactly(states[u].value, x[u], next.residue);
      const Doubles size = Size(next.value);
      UInts marks = MarkModerate(size);
      if (__builtin_expect(!AllModerate(marks), 0)) {
        // If a factor was zero, a zero product is exact and not an underflow.
        marks |= BitCast<UInts>(
            (size == 0.0) & (Min(Size(states[u].value), Size(x[u])) == 0.0));
      }
      if (__builtin_expect(!AllModerate(marks), 0)) {
        State scaled = states[u];
        Seal(scaled, Doubles{});
        scaled = Scaled::Normalize(scaled);
        Scaled().Fold(scaled, x[u]);
        // Only the lanes that need the scaled step take it, so that a lane's
        // result does not depend on its neighbours.
        next = Select((marks & kModerate) != 0, next, scaled);
      }
      states[u] = next;
    });
  }
  // Adds the residue to the value by Fast2Sum, as Product::Merge expects.
  TRO_INLINE void Seal(State& state, Doubles) const {
    const Number value = state.value + state.residue;
    // Zeros and infinities are left alone, so that a zero keeps its sign and a
    // complex infinity keeps its other part.
    const Doubles size = Size(state.value);
    state = Select(
        (size > 0.0) & (size < kInfinity),
        State{value, state.value - value + state.residue, state.exponent},
        state);
  }
  TRO_INLINE State Merge(const State& a, const State& b) const {
    return Scaled().Merge(Scaled::Normalize(a), Scaled::Normalize(b));
  }
  TRO_INLINE Number Finish(const State& state, Doubles count) const {
    return Scaled().Finish(state, count);
  }

  // Unlike Peak, this is NaN if either part is.
  static TRO_INLINE Doubles Size(Doubles x) { return Abs(x); }
  static TRO_INLINE Doubles Size(const Parts& z) {
    return Abs(z.real) + Abs(z.imag);
  }
};

template <typename Number>
using PreciseProduct =
    std::conditional_t<kFusesMulAdd, UnscaledProduct<Number>, Product<Number>>;

// Runs a real product on the finite, nonzero elements, and gives its mantissa
// and its exponent apart.
template <typename Whole>
struct SplitProduct : Whole {
  static constexpr bool kFinishesQuickly = false;
  using State = typename Whole::State;

  template <int U>
  TRO_INLINE void FoldEach(State (&states)[U], const Doubles (&x)[U]) const {
    Doubles factors[U];
    Unroll<U>([&](int u) TRO_LAMBDA {
      const Doubles size = Abs(x[u]);
      factors[u] = Select((size > 0.0) & (size < kInfinity), x[u], Splat(1.0));
    });
    Whole::FoldEach(states, factors);
  }
  TRO_INLINE void Fold(State& state, Doubles x) const {
    State one[] = {state};
    FoldEach(one, {x});
    state = one[0];
  }
  TRO_INLINE TwoResults Finish(const State& state, Doubles) const {
    const Doubles power = Binade(Abs(state.value));
    return {state.value * InvertPow2(power),
            state.exponent + Log2OfPow2(power)};
  }
};

template <typename C>
Kernel Choose(Of<Kind::kSplitProd>, C choice) {
  return choice.WithNeutral(1)
      .template ByWidth<SplitProduct<QuickProduct<Doubles>>,
                        SplitProduct<PreciseProduct<Doubles>>>();
}

template <typename C>
Kernel Choose(Of<Kind::kProd>, C any) {
  const auto choice = any.WithNeutral(1);
  const Spec& spec = choice.spec;
  const bool dense = choice.use == Use::kDense;
  if (IsInteger(spec.result)) {
    return dense && SizeOf(spec.result) <= SizeOf(spec.input)
               ? choice.template AtOwnWidth<WrappingProduct>()
               : choice.template Staged<WrappingProduct<UInts>>(
                     Form::kIntegers);
  }
  if (dense && spec.input == DType::kComplex128) {
    return choice.template InPlace<PreciseProduct<Parts>, Complex<double>>();
  }
  if (dense && spec.input == DType::kComplex64 && spec.accuracy_bits <= 32) {
    return choice.template InPlace<QuickProduct<Parts>, Complex<float>>();
  }
  if (IsComplex(spec.input)) {
    return choice.template Staged<Product<Parts>>(Form::kParts);
  }
  return choice
      .template ByWidth<QuickProduct<Doubles>, PreciseProduct<Doubles>>();
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_ACCUMULATORS_PRODUCTS_H_
