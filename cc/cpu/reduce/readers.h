// A reader makes an accumulator's Value from what is `offset` bytes past a
// pointer into each of its tiles, whose elements are of type T.

#ifndef TRO_CC_CPU_REDUCE_READERS_H_
#define TRO_CC_CPU_REDUCE_READERS_H_

#include "cc/cpu/accumulators/accumulator.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/simd/deal.h"

namespace tro::cpu::TRO_ISA {

// Each field of the value has its own tile.
template <typename A, typename T>
struct FromInputs {
  using Element = T;
  static constexpr int kTiles = kFields<typename A::Value>;
  static TRO_INLINE auto Read(const char* const* at, int64_t offset) {
    return MakeFields<typename A::Value>([&](int input) TRO_LAMBDA {
      return LoadAs<typename A::Lanes, T>(at[input] + offset);
    });
  }
};

// Each field of the value has its own plane of one staged tile.
template <typename A>
struct FromPlanes {
  using Element = double;
  static constexpr int kTiles = 1;
  static TRO_INLINE auto Read(const char* const* at, int64_t offset) {
    return MakeFields<typename A::Value>([&](int plane) TRO_LAMBDA {
      return Load<typename A::Lanes>(at[0] + offset + plane * kPlanePitch);
    });
  }
};

template <typename A, typename T>
struct FromDifference {
  using Element = T;
  static constexpr int kTiles = 2;
  static TRO_INLINE auto Read(const char* const* at, int64_t offset) {
    return LoadDifference<typename A::Lanes, T>(at[0] + offset, at[1] + offset);
  }
};

// A shuffle pattern: the even lanes of a, and then its odd lanes.
struct EvenThenOdd {
  static constexpr int Source(int i, int n) { return 2 * i % n + 2 * i / n; }
};

template <typename T>
struct FromComplex {
  using Element = T;
  static constexpr int kTiles = 1;
  static TRO_INLINE Parts Read(const char* const* at, int64_t offset) {
    if constexpr (std::is_same_v<T, Complex<float>>) {
      const Floats z = Load<Floats>(at[0] + offset);
      const DoublesPair parts = ToDoubles(Shuffle<EvenThenOdd>(z, z));
      return {parts.low, parts.high};
    } else {
      const Doubles a = Load<Doubles>(at[0] + offset);
      const Doubles b = Load<Doubles>(at[0] + offset + kVectorBytes);
      return {Shuffle<EveryOther<0>>(a, b), Shuffle<EveryOther<1>>(a, b)};
    }
  }
};

template <typename A, typename T>
using FromElements =
    std::conditional_t<std::is_class_v<T>, FromComplex<T>, FromInputs<A, T>>;

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_REDUCE_READERS_H_
