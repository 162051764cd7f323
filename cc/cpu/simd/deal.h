// Loads and stores that deal adjacent elements to kDealt vectors in turn, as
// cards are dealt. Lane i of vector u then has element kDealt * i + u.

#ifndef TRO_CC_CPU_SIMD_DEAL_H_
#define TRO_CC_CPU_SIMD_DEAL_H_

#include "cc/cpu/simd/gather.h"
#include "cc/cpu/simd/lanes.h"

namespace tro::cpu::TRO_ISA {

inline constexpr int kDealt = 4;

// The even or the odd lanes of a and b.
template <int kOdd>
struct EveryOther {
  static constexpr int Source(int i, int) { return 2 * i + kOdd; }
};

// Narrow floats are dealt before they are widened, in half as many shuffles.
// Each vector of floats then holds two hands.
template <int kPair>
struct TwoHands {
  static constexpr int Source(int i, int n) {
    return i % (n / 2) * kDealt + 2 * kPair + i / (n / 2);
  }
};
template <int kHalf>
struct FromHands {
  static constexpr int Source(int i, int n) {
    return i % kDealt * (n / 2) + (kHalf * n + i) / kDealt;
  }
};

template <typename T, typename V>
TRO_INLINE void LoadDealt(const char* from, V (&hands)[kDealt]) {
  if constexpr (std::is_same_v<V, Doubles> && sizeof(T) < 8) {
    const auto x = Lanes<Floats, 2>::From<T>(from);
    Unroll<2>([&](auto pair) TRO_LAMBDA {
      const DoublesPair wide =
          ToDoubles(Shuffle<TwoHands<pair>>(x.part[0], x.part[1]));
      hands[2 * pair] = wide.low;
      hands[2 * pair + 1] = wide.high;
    });
  } else {
    const auto x = Lanes<V, kDealt>::template From<T>(from);
    Unroll<2>([&](auto odd) TRO_LAMBDA {
      const V first = Shuffle<EveryOther<odd>>(x.part[0], x.part[1]);
      const V second = Shuffle<EveryOther<odd>>(x.part[2], x.part[3]);
      hands[odd] = Shuffle<EveryOther<0>>(first, second);
      hands[odd + 2] = Shuffle<EveryOther<1>>(first, second);
    });
  }
}

template <typename T, typename V>
TRO_INLINE void StoreDealt(const V (&hands)[kDealt], char* to) {
  if constexpr (std::is_same_v<V, Doubles> && sizeof(T) < 8) {
    const Floats first = ToFloats(hands[0], hands[1]);
    const Floats second = ToFloats(hands[2], hands[3]);
    Lanes<Floats, 2> x;
    x.part[0] = Shuffle<FromHands<0>>(first, second);
    x.part[1] = Shuffle<FromHands<1>>(first, second);
    x.To<T>(to);
  } else {
    constexpr int N = kLanes<V>;
    Unroll<2>([&](auto high) TRO_LAMBDA {
      const V even = Shuffle<Interleave<high, N>>(hands[0], hands[2]);
      const V odd = Shuffle<Interleave<high, N>>(hands[1], hands[3]);
      char* const half = to + 2 * high * N * sizeof(T);
      StoreAs<T>(Shuffle<Interleave<0, N>>(even, odd), half);
      StoreAs<T>(Shuffle<Interleave<1, N>>(even, odd), half + N * sizeof(T));
    });
  }
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SIMD_DEAL_H_
