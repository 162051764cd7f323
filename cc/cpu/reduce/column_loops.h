// The inner loops that reduce down columns, for any accumulator or attempt and
// any reader. Each returns false as soon as a lane needs a retry.

#ifndef TRO_CC_CPU_REDUCE_COLUMN_LOOPS_H_
#define TRO_CC_CPU_REDUCE_COLUMN_LOOPS_H_

#include "cc/core/numbers.h"
#include "cc/cpu/reduce/outcomes.h"
#include "cc/cpu/reduce/readers.h"
#include "cc/cpu/simd/fetcher.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu::TRO_ISA {

template <typename A, typename Reader>
struct ColumnLoops {
  using V = typename A::Lanes;
  using State = typename A::State;
  using Value = typename A::Value;
  using T = typename Reader::Element;
  static constexpr int kTiles = Reader::kTiles;
  static constexpr int N = kLanes<V>;
  static constexpr int kLoadBytes = N * sizeof(T);
  // The states that are worked on at once.
  static constexpr int C =
      A::kUnroll * N <= kOverreadLanes ? A::kUnroll : kOverreadLanes / N;

  static constexpr bool kInOrder = kHas<hooks::FoldAt, A>;
  static constexpr int kWideRows =
      kFields<State> > 1 ? kWideSlabRows : kStreams / 2;
  // A processor's own prefetcher follows the addresses of each load
  // instruction. One that served all the rows of such a slab would lead it to
  // the wrong lines, so a loop that is bound by memory has a load for each.
  static constexpr bool kUnrollsSlab = kUnrollsLoops && !A::kFoldsSlowly &&
                                       kFields<State> <= 7 &&
                                       !std::is_same_v<Reader, FromPlanes<A>>;

  // Walks down a slab of rows with a few vectors of states in registers, then
  // moves right. A slab of wide rows takes one from each stream, unless the
  // accumulator needs its elements in order. A slab of narrow rows takes
  // adjacent ones, and prefetches in the order of memory.
  TRO_LOOP static bool FoldColumns(const Spec& spec, const Tile* tiles,
                                   States states) {
    const A accumulator = MakeAccumulator<A>(spec);
    // Local copies, so the compiler knows that no store to the states aliases
    // them.
    Tile each[kTiles];
    Unroll<kTiles>([&](int t) TRO_LAMBDA { each[t] = tiles[t]; });
    const Tile& tile = each[0];
    const int64_t width = tile.width;
    const int64_t row_bytes = width * sizeof(T);
    const bool cached =
        tile.next.span != nullptr || tile.rows * row_bytes <= kMinStreamedBytes;
    const bool is_dense = tile.stride == row_bytes;
    const bool is_wide = !cached && row_bytes > kLonePrefetchBytes;
    const int64_t slab_rows = is_wide ? kWideRows : kStreams;
    // The rows that the slabs leave over make one more.
    const int64_t slabs = cached ? 0 : tile.rows / slab_rows;
    const int64_t rest = tile.rows - slabs * slab_rows;
    Fetcher fetcher(tile.next, tile.rows * CeilDiv(width, C * N));
    const V count = Splat<V>(tile.rows);

    for (int64_t slab = 0; slab < slabs + (rest > 0); ++slab) {
      const bool last = slab + 1 == slabs + (rest > 0);
      const bool is_spread = slab < slabs && is_wide && !kInOrder;
      const int64_t step = is_spread ? slabs : 1;
      const int64_t top = is_spread ? slab : slab * slab_rows;
      const int64_t bottom = top + (slab < slabs ? slab_rows : rest);
      for (int64_t lane = 0; lane < width; lane += C * N) {
        const char* row[kTiles];
        Unroll<kTiles>([&](int t) TRO_LAMBDA {
          row[t] = each[t].data + top * each[t].stride + lane * sizeof(T);
        });
        // From a row to its prefetch, and how that changes with each row.
        int64_t ahead =
            is_wide ? kSlabPrefetchBytes / kWideRows : slab_rows * tile.stride;
        int64_t drift = 0;
        if (!is_wide && is_dense && !cached) {
          ahead += kLonePrefetchBytes + (slab_rows - 1) * lane * sizeof(T);
          drift = C * kLoadBytes - row_bytes;
        }
        State state[C];
        Unroll<C>([&](int u) TRO_LAMBDA {
          state[u] = slab == 0
                         ? accumulator.Start(Reader::Read(row, u * kLoadBytes))
                         : Resume(states, lane + u * N);
        });
        const auto fold = [&](int64_t r) TRO_LAMBDA {
          Value x[C];
          Unroll<C>([&](int u) TRO_LAMBDA {
            x[u] = Reader::Read(row, u * kLoadBytes);
          });
          Unroll<kTiles>([&](int t) TRO_LAMBDA {
            for (int line = 0; line < C * kLoadBytes; line += kCacheLine) {
              PrefetchNear(row[t], ahead + line);
            }
            row[t] += step * each[t].stride;
          });
          ahead += drift;
          FoldEachAt(accumulator, state, x, r);
        };
        if (kUnrollsSlab && is_wide && slab < slabs) {
          Unroll<kUnrollsSlab * kWideRows>([&](int i)
                                               TRO_LAMBDA { fold(top + i); });
        } else {
#pragma GCC unroll 1
          for (int64_t r = top; r < bottom; ++r) {
            fetcher.Turn();
            fold(r);
          }
        }
        bool retry = false;
        Unroll<C>([&](int u) TRO_LAMBDA {
          const int64_t first = lane + u * N;
          if (!last) return Pause(state[u], states, first);
          StateLoops<A>::Seal(accumulator, state[u], count);
          retry |= Outcomes<A>::NeedsRetry(accumulator, state[u], tile.rows,
                                           tile.rows, width - first);
          Outcomes<A>::Deliver(state[u], tile.rows, states, first);
        });
        if (retry) return false;
      }
    }
    return true;
  }

  // Walks down all the rows, and writes the results before it moves right.
  TRO_LOOP static bool FoldResults(const Spec& spec, const Tile* tiles,
                                   char* out) {
    const A accumulator = MakeAccumulator<A>(spec);
    // A local copy, which no store can alias.
    const Tile tile = tiles[0];
    const bool streams = tile.next.span == nullptr;
    const V count = Splat<V>(tile.rows);
    Fetcher fetcher(tile.next, tile.rows * CeilDiv(tile.width, C * N));
    char last[C * kLoadBytes];
    const int64_t whole = tile.width / (C * N) * (C * N);
    for (int64_t lane = 0; lane < tile.width; lane += C * N) {
      const char* row = tile.data + lane * sizeof(T);
      State state[C];
      Unroll<C>([&](int u) TRO_LAMBDA {
        state[u] = accumulator.Start(Reader::Read(&row, u * kLoadBytes));
      });
      for (int64_t r = 0; r < tile.rows; ++r, row += tile.stride) {
        Value x[C];
        Unroll<C>([&](int u) TRO_LAMBDA {
          x[u] = Reader::Read(&row, u * kLoadBytes);
        });
        for (int line = 0; streams && line < C * kLoadBytes;
             line += kCacheLine) {
          Prefetch(row, kFewStreamsPrefetchBytes + line);
        }
        fetcher.Turn();
        accumulator.FoldEach(state, x);
      }
      char* const target = lane < whole ? out + lane * sizeof(T) : last;
      bool retry = false;
      Unroll<C>([&](int u) TRO_LAMBDA {
        const int64_t live = tile.width - lane - u * N;
        StateLoops<A>::Seal(accumulator, state[u], count);
        retry |= Outcomes<A>::NeedsRetry(accumulator, state[u], tile.rows,
                                         tile.rows, live);
        retry |= Outcomes<A>::template Conclude<T, std::is_same_v<T, float>>(
            accumulator, state[u], tile.rows, live, target + u * kLoadBytes);
      });
      if (retry) return false;
    }
    std::memcpy(out + whole * sizeof(T), last,
                (tile.width - whole) * sizeof(T));
    return true;
  }

 private:
  // Where a field is kept between slabs. The buffer is laid out for the safe
  // accumulator, so two of an attempt's float32 fields share each float64
  // field.
  static TRO_INLINE char* PlaceOf(States states, int64_t lane, int field) {
    if constexpr (kIsAttempt<A>) {
      static_assert(kFields<State> <= 2 * kFields<typename A::Safe::State>);
      return states.data + field / 2 * states.pitch + lane * 8 +
             field % 2 * kVectorBytes;
    } else {
      return states.data + field * states.pitch + lane * sizeof(LaneOf<V>);
    }
  }
  static TRO_INLINE void Pause(const State& state, States states,
                               int64_t lane) {
    Unroll<kFields<State>>([&](int f) TRO_LAMBDA {
      Store(GetField<V>(state, f), PlaceOf(states, lane, f));
    });
  }
  static TRO_INLINE State Resume(States states, int64_t lane) {
    return MakeFields<State>(
        [&](int f) TRO_LAMBDA { return Load<V>(PlaceOf(states, lane, f)); });
  }
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_REDUCE_COLUMN_LOOPS_H_
