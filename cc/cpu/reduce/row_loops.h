// The inner loops that reduce along rows, for any accumulator or attempt and
// any reader. Each returns false as soon as a lane needs a retry.

#ifndef TRO_CC_CPU_REDUCE_ROW_LOOPS_H_
#define TRO_CC_CPU_REDUCE_ROW_LOOPS_H_

#include "cc/core/numbers.h"
#include "cc/cpu/reduce/outcomes.h"
#include "cc/cpu/reduce/readers.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu::TRO_ISA {

template <typename A, typename Reader>
class RowLoops {
 public:
  // Walks along one row of each of a few streams at once, with a vector of
  // states for each. N rows of a stream make one vector of lanes.
  TRO_LOOP static bool FoldRows(const Spec& spec, const Tile* tiles,
                                States states) {
    // Local copies, so the compiler knows that no store to the states aliases
    // them.
    Tile each[kTiles];
    Unroll<kTiles>([&](int t) TRO_LAMBDA { each[t] = tiles[t]; });
    const RowLoops loops(spec, each[0].width);
    const int64_t per_stream = CeilDiv(each[0].rows, U);
    const int64_t last_row = each[0].rows - 1;

    // Each stream's partial vector goes first. Its spare lanes are then
    // overwritten by the whole vectors that follow.
    for (int64_t top = 0, height = (per_stream - 1) % N + 1; top < per_stream;
         top += height, height = N) {
      State group[U][N];
#pragma GCC unroll 1
      for (int i = 0; i < N; ++i) {
        if (i >= height) {
          for (int u = 0; u < U; ++u) group[u][i] = loops.accumulator_.Empty();
          continue;
        }
        const char* rows[U][kTiles];
        Unroll<U>([&](int u) TRO_LAMBDA {
          const int64_t row = Min(u * per_stream + top + i, last_row);
          Unroll<kTiles>([&](int t) TRO_LAMBDA {
            rows[u][t] = each[t].data + row * each[t].stride;
          });
        });
        State state[U];
        loops.template FoldAbreast</*kStreamed=*/true>(rows, state);
        Unroll<U>([&](int u) TRO_LAMBDA { group[u][i] = state[u]; });
      }
#pragma GCC unroll 1
      for (int u = 0; u < U; ++u) {
        Loops::MergeAcrossInMemory(spec, group[u]);
        if (!loops.Complete(group[u][0])) return false;
        Outcomes<A>::Deliver(group[u][0], loops.width_, states,
                             u * per_stream + top);
      }
    }
    return true;
  }

  // For short rows that are whole slices. Adjacent rows are folded side by
  // side, so their states can be merged and finished in registers.
  TRO_LOOP static bool FoldResults(const Spec& spec, const Tile* tiles,
                                   char* out) {
    // A local copy, which no store can alias.
    const Tile tile = tiles[0];
    if (tile.rows < N) return false;
    const RowLoops loops(spec, tile.width);
    const int64_t per_stream = CeilDiv(tile.rows, N * kShortRowStreams);
    for (int64_t block = 0; block < per_stream; ++block) {
      const auto top = [&](int stream) TRO_LAMBDA {  // The last ones overlap.
        return Min((stream * per_stream + block) * N, tile.rows - N);
      };
      // Folding and finishing are separate loops. In one loop, the dependency
      // chain from a load to its result would be too long for the processor to
      // overlap with the next.
      State states[kShortRowStreams];
#pragma GCC unroll 1
      for (int s = 0; s < kShortRowStreams; ++s) {
        states[s] =
            loops.FoldBlock(tile.data + top(s) * tile.stride, tile.stride);
      }
#pragma GCC unroll 1
      for (int s = 0; s < kShortRowStreams; ++s) {
        if (!loops.Complete(states[s]) ||
            Outcomes<A>::template Conclude<T>(loops.accumulator_, states[s],
                                              tile.width, N,
                                              out + top(s) * sizeof(T))) {
          return false;
        }
      }
    }
    return true;
  }

 private:
  using Loops = StateLoops<A>;
  using V = typename A::Lanes;
  using State = typename A::State;
  using Mask = MaskOf<V>;
  using T = typename Reader::Element;
  static constexpr bool kSharesStart = kHas<hooks::MergeUnsealed, A>;
  static constexpr int kTiles = Reader::kTiles;
  static constexpr int N = kLanes<V>;
  static constexpr int U = A::kUnroll;
  static constexpr int kLoadBytes = N * sizeof(T);

  TRO_INLINE RowLoops(const Spec& spec, int64_t width)
      : accumulator_(MakeAccumulator<A>(spec)),
        width_(width),
        whole_bytes_(width / N * kLoadBytes),
        last_load_((width - N) * sizeof(T)),
        has_rest_(width % N != 0),
        fresh_(Iota<Mask>() >= Splat<Mask>(N - width % N)),
        counts_(Splat<V>(width / N) + (fresh_ ? Splat<V>(1) : V{})) {}

  // Gives each of G rows a vector of states, ready to be merged across.
  template <bool kStreamed, int G>
  TRO_INLINE void FoldAbreast(const char* const (&rows)[G][kTiles],
                              State (&state)[G]) const {
    // A loop that takes a cache line at a time issues fewer prefetches. That
    // only counts if a fold is cheap.
    constexpr bool kByLines = kUnrollsLoops && !A::kFoldsSlowly;
    constexpr int kPerLine = !kByLines ? 1
                             : kLoadBytes < kCacheLine / 2
                                 ? 4
                                 : CeilDiv(kCacheLine, kLoadBytes);
    const auto fold = [&](int64_t offset) TRO_LAMBDA {
      typename A::Value x[G];
      Unroll<G>([&](int u)
                    TRO_LAMBDA { x[u] = Reader::Read(rows[u], offset); });
      FoldEachAt(accumulator_, state, x, offset / sizeof(T));
    };
    const auto prefetch = [&](int64_t offset) TRO_LAMBDA {
      Unroll<G * kTiles>([&](int i) TRO_LAMBDA {
        for (int line = 0; line < kLoadBytes; line += kCacheLine) {
          PrefetchNear(rows[i / kTiles][i % kTiles],
                       offset + kLonePrefetchBytes + line);
        }
      });
    };
    Unroll<G>([&](int u) TRO_LAMBDA {
      if constexpr (kSharesStart) {
        state[u] = accumulator_.Start(Splat<V>(Reader::Read(rows[u], 0)[0]));
      } else {
        state[u] = accumulator_.Start(Reader::Read(rows[u], 0));
      }
    });
    int64_t offset = 0;
    if constexpr (kStreamed) {
      for (; offset + kPerLine * kLoadBytes <= whole_bytes_;
           offset += kPerLine * kLoadBytes) {
        prefetch(offset);
        Unroll<kPerLine>([&](int j)
                             TRO_LAMBDA { fold(offset + j * kLoadBytes); });
      }
      if (offset < whole_bytes_ || has_rest_) prefetch(offset);
    } else {
      // Peeled, so that the compiler can simplify it together with Start.
      fold(0);
      offset = kLoadBytes;
    }
    if constexpr (!kStreamed || kPerLine > 1) {
#pragma GCC unroll 1
      for (; offset < whole_bytes_; offset += kLoadBytes) fold(offset);
    }
    if (has_rest_) {
      State before[G];
      Unroll<G>([&](int u) TRO_LAMBDA { before[u] = state[u]; });
      fold(last_load_);
      Unroll<G>([&](int u) TRO_LAMBDA {
        state[u] = Select(fresh_, state[u], before[u]);
      });
    }
    Unroll<G>([&](int u) TRO_LAMBDA {
      if (!kSharesStart) Loops::Seal(accumulator_, state[u], counts_);
      // Each lane was given the position of the vector's first.
      if constexpr (kHas<hooks::FoldAt, A>) state[u].position += Iota<Mask>();
    });
  }

  // Gives each of N adjacent rows a lane.
  TRO_INLINE State FoldBlock(const char* row, int64_t stride) const {
    constexpr int kMost = kFields<State> == 1 ? 2 * U : U;
    constexpr int G = kMost < N ? kMost : N;
    State groups[N / G];
    for (State& group : groups) {
      int64_t line = 0;
      do {
        PrefetchNear(row, kLonePrefetchBytes + line);
        PrefetchNear(row, kLonePrefetchBytes + line + kCacheLine);
      } while ((line += 2 * kCacheLine) < G * width_ * int64_t{sizeof(T)});
      const char* rows[G][1];
      Unroll<G>([&](int u) TRO_LAMBDA {
        rows[u][0] = std::exchange(row, row + stride);
      });
      State state[G];
      FoldAbreast</*kStreamed=*/false>(rows, state);
      Loops::template MergeAcross<1, G>(accumulator_, state);
      group = state[0];
    }
    Loops::template MergeAcross<G>(accumulator_, groups);
    return groups[0];
  }

  // Seals a state that has a row in each lane. Returns false if a lane needs a
  // retry.
  TRO_INLINE bool Complete(State& state) const {
    if (kSharesStart) Loops::Seal(accumulator_, state, Splat<V>(width_));
    return !Outcomes<A>::NeedsRetry(accumulator_, state, width_, width_ / N + N,
                                    N);
  }

  const A accumulator_;
  const int64_t width_;
  const int64_t whole_bytes_;
  // The last load ends where the row does, so it overlaps the one before.
  // `fresh_` marks its lanes that have not been folded yet.
  const int64_t last_load_;
  const bool has_rest_;
  const Mask fresh_;
  const V counts_;  // Of the elements that each lane gets.
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_REDUCE_ROW_LOOPS_H_
