// The accumulator of argmax and argmin.

#ifndef TRO_CC_CPU_ACCUMULATORS_POSITIONS_H_
#define TRO_CC_CPU_ACCUMULATORS_POSITIONS_H_

#include "cc/cpu/accumulators/choice.h"

namespace tro::cpu::TRO_ISA {

// The position of the first largest key, or of the first NaN. The lanes are
// floats, or 64-bit integers.
template <typename V>
struct FirstExtreme : Accumulator<FirstExtreme<V>, V> {
  using Index = MaskOf<V>;
  struct State {
    V best;
    Index position;
  };

  // An XOR gives keys whose signed order is the one wanted. A float's order is
  // reversed by its sign bit, and an integer's by all its bits.
  TRO_INLINE V KeyOf(V x) const {
    using Bits = LaneOf<Index>;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
    const bool reverses = this->spec.kind == Kind::kArgMin;
    Bits flips = reverses ? kSign : 0;
    if constexpr (std::is_integral_v<LaneOf<V>>) {
      flips = (IsUnsigned(this->spec.input) ? kSign : 0) ^ -Bits{reverses};
    }
    return BitCast<V>(BitCast<Index>(x) ^ flips);
  }
  // Whether `a` is larger than `b`, or is NaN where `b` is not.
  static TRO_INLINE Index Beats(V a, V b) { return ~(a <= b) & (b == b); }

  TRO_INLINE State Empty() const { return {V{}, ~Index{}}; }
  TRO_INLINE State Start(V x) const { return {KeyOf(x), Index{}}; }
  // Without NaN, the best key does not wait for a comparison. Max keeps a NaN
  // that has won already, and no key is larger than that.
  template <int U>
  TRO_INLINE void FoldEachAt(State (&states)[U], const V (&x)[U],
                             Index position) const {
    V keys[U];
    Unroll<U>([&](int u) TRO_LAMBDA { keys[u] = KeyOf(x[u]); });
    if constexpr (std::is_floating_point_v<LaneOf<V>>) {
      if (__builtin_expect(AnyNaN(x), 0)) {
        Unroll<U>([&](int u) TRO_LAMBDA {
          states[u] = Select(Beats(keys[u], states[u].best),
                             State{keys[u], position}, states[u]);
        });
        return;
      }
    }
    Unroll<U>([&](int u) TRO_LAMBDA {
      State& s = states[u];
      s = {Max(keys[u], s.best), keys[u] > s.best ? position : s.position};
    });
  }
  TRO_INLINE State Merge(const State& a, const State& b) const {
    const Index is_earlier = ~Beats(a.best, b.best) & (b.position < a.position);
    const Index wins = (a.position < 0) | Beats(b.best, a.best) | is_earlier;
    return Select(wins & (b.position >= 0), b, a);
  }
  TRO_INLINE Index Finish(const State& state, Doubles) const {
    return state.position;
  }
};

// The state of no elements is told by its position, so it needs no count.
template <typename V>
struct Masked<FirstExtreme<V>> : FirstExtreme<V> {
  using Inner = FirstExtreme<V>;
  using typename Inner::State;
  struct Value {
    V x;
    Ints live;
  };

  TRO_INLINE State Start(const Value&) const { return this->Empty(); }
  template <int U>
  TRO_INLINE void FoldEachAt(State (&states)[U], const Value (&x)[U],
                             Ints position) const {
    Unroll<U>([&](int u) TRO_LAMBDA {
      State& s = states[u];
      const V key = this->KeyOf(x[u].x);
      const Ints wins = (s.position < 0) | Inner::Beats(key, s.best);
      s = Select(wins & (x[u].live != 0), State{key, position}, s);
    });
  }
};

// The traversal asks for 64 bits of accuracy if a position may need them.
template <typename C>
Kernel ChooseFirstExtreme(C choice) {
  if (IsInteger(choice.spec.input)) {
    return choice.template Staged<FirstExtreme<Ints>>(Form::kIntegers);
  }
  return choice.template ByWidth<FirstExtreme<Floats>, FirstExtreme<Doubles>>();
}

template <typename C>
Kernel Choose(Of<Kind::kArgMax>, C choice) {
  return ChooseFirstExtreme(choice);
}

template <typename C>
Kernel Choose(Of<Kind::kArgMin>, C choice) {
  return ChooseFirstExtreme(choice);
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_ACCUMULATORS_POSITIONS_H_
