// Turns segment ids into the cells of a table, and picks out those of a part.

#ifndef TRO_CC_CPU_SIMD_CELLS_H_
#define TRO_CC_CPU_SIMD_CELLS_H_

#include "cc/cpu/backend.h"
#include "cc/cpu/simd/vector.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu::TRO_ISA {

template <typename Id>
bool FindCellsOf(const Id* ids, int64_t rows, Id segments, uint32_t* cells) {
  using V = Vector<Id>;
  using Unsigned = Vector<std::make_unsigned_t<Id>>;
  constexpr int N = kLanes<V>;
  V too_large{};
  int64_t r = 0;
  for (; r + N <= rows; r += N) {
    PrefetchNear(reinterpret_cast<const char*>(ids + r), kLonePrefetchBytes);
    const V id = Load<V>(ids + r);
    too_large |= id >= segments;
    const Unsigned cell = Min(BitCast<Unsigned>(id), Splat<Unsigned>(segments));
    Store(__builtin_convertvector(cell, Vector<uint32_t, N>), cells + r);
  }
  bool fit = !AnySet(BitCast<Ints>(too_large));
  for (; r < rows; ++r) {
    fit &= ids[r] < segments;
    cells[r] = Min<LaneOf<Unsigned>>(ids[r], segments);
  }
  return fit;
}

inline bool FindCells(const Groups& groups, int64_t first, int64_t rows,
                      uint32_t* cells) {
  const auto find = [&](auto id) {
    using Id = decltype(id);
    return FindCellsOf<Id>(static_cast<const Id*>(groups.data) + first, rows,
                           groups.segments, cells);
  };
  return groups.type == DType::kInt32 ? find(int32_t{}) : find(int64_t{});
}

#if TRO_VECTOR_BYTES == 32
// For each set of 8 flags, the lanes that are set, in 4 bits each.
struct SetLanes {
  constexpr SetLanes() {
    for (int flags = 0; flags < 256; ++flags) {
      for (int lane = 7; lane >= 0; --lane) {
        if (flags >> lane & 1) of[flags] = of[flags] << 4 | lane;
      }
    }
  }
  uint32_t of[256] = {};
};
#endif

inline int64_t KeepCells(uint32_t first, uint32_t count, int64_t rows,
                         uint32_t* cells, uint32_t* places) {
  int64_t r = 0, kept = 0;
#if TRO_VECTOR_BYTES > 16
  using V = Vector<uint32_t>;
  for (; r + kLanes<V> <= rows; r += kLanes<V>) {
    const V cell = Load<V>(cells + r) - first;
#if TRO_VECTOR_BYTES == 64
    const unsigned flags = _mm512_cmplt_epu32_mask(BitCast<__m512i>(cell),
                                                   _mm512_set1_epi32(count));
    const auto packed = [&](V x) {
      return _mm512_maskz_compress_epi32(flags, BitCast<__m512i>(x));
    };
#else
    static constexpr SetLanes kSetLanes;
    const unsigned flags = _mm256_movemask_ps(BitCast<Floats>(cell < count));
    const V lanes = Splat<V>(kSetLanes.of[flags]) >> 4 * Iota<V>();
    const auto packed = [&](V x) {
      return _mm256_permutevar8x32_epi32(BitCast<__m256i>(x),
                                         BitCast<__m256i>(lanes));
    };
#endif
    Store(packed(cell), cells + kept);
    Store(packed(Iota<V>() + static_cast<uint32_t>(r)), places + kept);
    kept += __builtin_popcount(flags);
  }
#endif
  // Every row is written, since a branch would be mispredicted.
  for (; r < rows; ++r) {
    const uint32_t cell = cells[kept] = cells[r] - first;
    places[kept] = r;
    kept += cell < count;
  }
  return kept;
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SIMD_CELLS_H_
