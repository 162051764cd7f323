// The inner loops over rows that are looked up by id.

#ifndef TRO_CC_CPU_BAGS_BAG_LOOPS_H_
#define TRO_CC_CPU_BAGS_BAG_LOOPS_H_

#include "cc/cpu/backend.h"
#include "cc/cpu/simd/convert.h"
#include "cc/cpu/simd/totals.h"

namespace tro::cpu::TRO_ISA {

template <typename T>
struct BagLoops {
  static constexpr bool kPrecise = std::is_same_v<T, double>;
  static constexpr int N = kLanes<Doubles>;
  static constexpr int64_t kLoadBytes = N * sizeof(T);
  // The vectors of sums that stay in registers.
  static constexpr int kBlock = !kUnrollsLoops ? 1 : kPrecise ? 4 : 8;

  // A row need not be aligned, so its last byte may be on one more line. Unlike
  // Prefetch this asks for the first cache level, which is a fifth faster here.
  static TRO_PREFETCHES void Fetch(const char* row, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += kCacheLine)
      __builtin_prefetch(row + at);
    if ((reinterpret_cast<uintptr_t>(row) | bytes) % kCacheLine != 0) {
      __builtin_prefetch(row + bytes - 1);
    }
  }

  static TRO_INLINE void AddProduct(Total<kPrecise>& total, Doubles a,
                                    Doubles b) {
    // A compensated total's own AddProduct is for positive terms only.
    kPrecise ? total.Add(a * b) : total.AddProduct(a, b);
  }

  // Sums C vectors of one bag's columns, from `column` on. With kPartial, the
  // rows are shorter than a vector.
  template <int C, bool kPartial = false>
  static TRO_INLINE void FoldBlock(const BagTile& tile, int64_t bag,
                                   int64_t column, double* results) {
    const int64_t offset = column * sizeof(T);
    Total<kPrecise> totals[C] = {};
    for (int64_t e = tile.bounds[bag]; e < tile.bounds[bag + 1]; ++e) {
      Fetch(tile.rows[e + kPrefetchEntries] + offset,
            kPartial ? tile.width * sizeof(T) : C * kLoadBytes);
      const char* const row = tile.rows[e] + offset;
      const Doubles factor = Splat(tile.factors[e]);
      Unroll<C>([&](int u) TRO_LAMBDA {
        AddProduct(totals[u], factor,
                   kPartial ? LoadFirst<Doubles, T>(row, tile.width)
                            : LoadAs<Doubles, T>(row + u * kLoadBytes));
      });
    }
    // A division is slow, and a narrow result hides the reciprocal's rounding.
    const double divisor = tile.divisors[bag];
    Unroll<C>([&](int u) TRO_LAMBDA {
      const Doubles sum = totals[u].Value();
      const Doubles result = kPrecise ? sum / divisor : sum * (1 / divisor);
      std::memcpy(results + column + u * N, &result,
                  kPartial ? 8 * tile.width : sizeof result);
    });
  }

  // Covers the columns from `column` on with blocks of C vectors, then C / 2,
  // and so on. The last vector may overlap the one before.
  template <int C>
  static TRO_INLINE void FoldColumns(const BagTile& tile, int64_t bag,
                                     int64_t column, double* results) {
    if constexpr (C > 1) {
      for (; column + C * N <= tile.width; column += C * N) {
        FoldBlock<C>(tile, bag, column, results);
      }
      FoldColumns<C / 2>(tile, bag, column, results);
    } else {
      for (; column < tile.width; column += N) {
        FoldBlock<1>(tile, bag, Min(column, tile.width - N), results);
      }
    }
  }

  TRO_LOOP static void Fold(const BagTile& given, double* results) {
    const BagTile tile = given;  // A local copy, which no store can alias.
    for (int64_t bag = 0; bag < tile.bags; ++bag, results += tile.width) {
      tile.width < N ? FoldBlock<1, true>(tile, bag, 0, results)
                     : FoldColumns<kBlock>(tile, bag, 0, results);
    }
  }

  TRO_LOOP static void Dots(const char* const* a, const char* const* b,
                            int64_t entries, int64_t width, double* results) {
    const int64_t bytes = width * sizeof(T);
    for (int64_t e = 0; e < entries; ++e) {
      Fetch(a[e + kPrefetchEntries], Min(bytes, kPrefetchBytes));
      Fetch(b[e + kPrefetchEntries], Min(bytes, kPrefetchBytes));
      Total<kPrecise> total = {};
      int64_t at = 0;
      for (; at + kLoadBytes <= bytes; at += kLoadBytes) {
        AddProduct(total, LoadAs<Doubles, T>(a[e] + at),
                   LoadAs<Doubles, T>(b[e] + at));
      }
      if (at < bytes) {
        AddProduct(total, LoadFirst<Doubles, T>(a[e] + at, width % N),
                   LoadFirst<Doubles, T>(b[e] + at, width % N));
      }
      const Doubles sums = total.Value();
      results[e] = 0;
      for (int i = 0; i < N; ++i) results[e] += sums[i];
    }
  }
};

inline BagKernel ChooseBagKernel(DType table) {
  BagKernel kernel{};
  VisitPart(table, [&](auto part) {
    if constexpr (!std::is_integral_v<decltype(part)>) {
      using Loops = BagLoops<decltype(part)>;
      kernel = {Loops::Fold, Loops::Dots, SumOfSquares};
    }
  });
  return kernel;
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_BAGS_BAG_LOOPS_H_
