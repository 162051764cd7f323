// The inner loops, which turn a policy and an element type into a Kernel.

#ifndef TRO_CC_CPU_SIMD_LOOPS_H_
#define TRO_CC_CPU_SIMD_LOOPS_H_

#include "cc/cpu/backend.h"
#include "cc/cpu/simd/floats.h"
#include "cc/cpu/simd/policy.h"

namespace tro::cpu::TRO_ISA {

inline constexpr int kCacheLine = 64;
// How far ahead a single stream is fetched: about latency times bandwidth.
inline constexpr int64_t kPrefetchBytes = 4096;

// The loops over states, which do not depend on the element type.
template <typename P>
struct StateLoops {
  using V = typename P::Lanes;
  using State = typename P::State;
  using Mask = MaskOf<V>;
  static constexpr int N = kLanes<V>;
  static constexpr int kLaneBytes = sizeof(LaneOf<V>);
  static_assert(kFields<State> <= kMaxFields);

  static TRO_INLINE State Get(States states, int64_t lane) {
    return MakeFields<State>([&](int f) TRO_LAMBDA {
      return Load<V>(states.data + f * states.pitch + lane * kLaneBytes);
    });
  }

  static TRO_INLINE void Put(const State& state, States states, int64_t lane) {
    Unroll<kFields<State>>([&](int f) TRO_LAMBDA {
      Store(GetField<V>(state, f),
            states.data + f * states.pitch + lane * kLaneBytes);
    });
  }

  static void Clear(const Spec& spec, States states, int64_t lanes) {
    const State empty = MakePolicy<P>(spec).Empty();
    for (int64_t i = 0; i < lanes; i += N) Put(empty, states, i);
  }

  static void Merge(const Spec& spec, States into, States from, int64_t lanes) {
    const P policy = MakePolicy<P>(spec);
    for (int64_t i = 0; i < lanes; i += N) {
      const State old = Get(into, i);
      State merged = policy.Merge(old, Get(from, i));
      if (lanes - i < N) {
        merged = Select(Iota<Mask>() < Splat<Mask>(lanes - i), merged, old);
      }
      Put(merged, into, i);
    }
  }

  static void Finish(const Spec& spec, States states, int64_t lanes,
                     int64_t count, char* out) {
    const P policy = MakePolicy<P>(spec);
    for (int64_t i = 0; i < lanes; i += N) {
      Write(policy.Finish(Get(states, i), Splat(count)), out + i * 8);
    }
  }

  template <typename Result>
  static TRO_INLINE void Write(Result result, char* out) {
    Store(result, out);
  }
  static TRO_INLINE void Write(Parts result, char* out) {
    Store(result.real, out);
    Store(result.imag, out + kPlanePitch);
  }
  static TRO_INLINE void Write(Floats result, char* out) {
    const char* floats = reinterpret_cast<const char*>(&result);
    Store(LoadAs<Doubles, float>(floats), out);
    Store(LoadAs<Doubles, float>(floats + kVectorBytes / 2),
          out + kVectorBytes);
  }
};

// The loops over elements of type T.
template <typename P, typename T>
struct Loops : StateLoops<P> {
  using Base = StateLoops<P>;
  using Base::Get;
  using Base::N;
  using Base::Put;
  using typename Base::Mask;
  using typename Base::State;
  using typename Base::V;
  using Value = typename P::Value;
  static constexpr int kLoadBytes = N * sizeof(T);

  static TRO_INLINE Value Read(const char* from) {
    return MakeFields<Value>([&](int plane) TRO_LAMBDA {
      return LoadAs<V, T>(from + plane * kPlanePitch);
    });
  }

  // Walks down a slab of rows with a few vectors of states in registers, then
  // moves right. A slab is few enough rows for the prefetchers to follow.
  static void FoldColumns(const Spec& spec, const Tile& tile, States states) {
    constexpr int U = P::kUnroll;
    static_assert(kOverreadLanes % (U * N) == 0);
    const P policy = MakePolicy<P>(spec);
    const int64_t rows = tile.rows;
    const int64_t width = tile.width;
    const int64_t stride = tile.stride;
    const int64_t window =
        Max<int64_t>(8, kPrefetchBytes / (width * sizeof(T)));
    const int64_t slab = width <= U * N || tile.ahead != 0 ? rows : window;
    const int64_t ahead = tile.ahead != 0 ? tile.ahead : window * stride;
    const V count = Splat<V>(rows);

    for (int64_t top = 0; top < rows; top += slab) {
      const int64_t height = Min(slab, rows - top);
      const bool last = top + height == rows;
      for (int64_t lane = 0; lane < width; lane += U * N) {
        const char* p = tile.data + top * tile.stride + lane * sizeof(T);
        State state[U];
        Unroll<U>([&](int u) TRO_LAMBDA {
          state[u] = top == 0 ? policy.Start(Read(p + u * kLoadBytes))
                              : Get(states, lane + u * N);
        });
        const char* row = p;
        for (int64_t r = 0; r < height; ++r, row += stride) {
          for (int line = 0; line < U * kLoadBytes; line += kCacheLine) {
            Prefetch(row, ahead + line);
          }
          Unroll<U>([&](int u) TRO_LAMBDA {
            policy.Fold(state[u], Read(row + u * kLoadBytes));
          });
        }
        Unroll<U>([&](int u) TRO_LAMBDA {
          if (last) policy.Seal(state[u], count);
          Put(state[u], states, lane + u * N);
        });
      }
    }
  }

  // In blocks of kBlock lanes: the even or the odd blocks of a and b, in turn.
  template <int kBlock, int kOdd>
  struct Blocks {
    static constexpr int Source(int i, int n) {
      const int block = i / kBlock;
      return block % 2 * n + (block / 2 * 2 + kOdd) * kBlock + i % kBlock;
    }
  };

  // Merges across each of N states, so that lane i of the first holds all of
  // state i. Each round halves the states and costs one merge a pair.
  template <int kBlock = 1>
  static TRO_INLINE void MergeAcross(const P& policy, State* states) {
    if constexpr (kBlock < N) {
      for (int i = 0; i < N / kBlock / 2; ++i) {
        const auto pick = [&](auto pattern) TRO_LAMBDA {
          return MakeFields<State>([&](int f) TRO_LAMBDA {
            return Shuffle<decltype(pattern)>(
                GetField<V>(states[2 * i], f),
                GetField<V>(states[2 * i + 1], f));
          });
        };
        states[i] =
            policy.Merge(pick(Blocks<kBlock, 0>()), pick(Blocks<kBlock, 1>()));
      }
      MergeAcross<2 * kBlock>(policy, states);
    }
  }

  // Walks along a few rows at once, with a vector of states for each.
  static void FoldRows(const Spec& spec, const Tile& tile, States states) {
    constexpr int U = P::kUnroll;
    constexpr int kGroup = U > N ? U : N;
    constexpr int kPerLine = kLoadBytes < kCacheLine / 2 ? 4 : 2;
    const P policy = MakePolicy<P>(spec);
    const int64_t rest = tile.width % N;
    const int64_t whole_bytes = (tile.width - rest) * sizeof(T);
    // The last load ends where the row does, so it overlaps the one before.
    const int64_t last_load = (tile.width - N) * sizeof(T);
    const Mask fresh = Iota<Mask>() >= Splat<Mask>(N - rest);
    const V count = Splat<V>(tile.width / N) + (fresh ? Splat<V>(1) : V{});
    const int64_t row_bytes = tile.width * sizeof(T);
    const int64_t ahead =
        row_bytes > kPrefetchBytes
            ? kPrefetchBytes / U
            : tile.stride * U * ((kPrefetchBytes / U - 1) / row_bytes + 1);

    for (int64_t top = 0; top < tile.rows; top += kGroup) {
      State group[kGroup];
      for (int first = 0; first < kGroup; first += U) {
        if (top + first >= tile.rows) {
          for (int u = 0; u < U; ++u) group[first + u] = policy.Empty();
          continue;
        }
        const char* rows[U];
        State state[U];
        Unroll<U>([&](int u) TRO_LAMBDA {
          rows[u] =
              tile.data + Min(top + first + u, tile.rows - 1) * tile.stride;
          state[u] = policy.Start(Read(rows[u]));
        });
        const auto fold = [&](int64_t offset) TRO_LAMBDA {
          Unroll<U>([&](int u) TRO_LAMBDA {
            policy.Fold(state[u], Read(rows[u] + offset));
          });
        };
        int64_t offset = 0;
        for (; offset + kPerLine * kLoadBytes <= whole_bytes;
             offset += kPerLine * kLoadBytes) {
          Unroll<U>([&](int u)
                        TRO_LAMBDA { Prefetch(rows[u], offset + ahead); });
          Unroll<kPerLine>([&](int i)
                               TRO_LAMBDA { fold(offset + i * kLoadBytes); });
        }
        for (; offset < whole_bytes; offset += kLoadBytes) fold(offset);
        Unroll<U>([&](int u) TRO_LAMBDA {
          if (rest != 0) {
            State next = state[u];
            policy.Fold(next, Read(rows[u] + last_load));
            state[u] = Select(fresh, next, state[u]);
          }
          policy.Seal(state[u], count);
          group[first + u] = state[u];
        });
      }
      for (int first = 0; first < kGroup; first += N) {
        MergeAcross(policy, group + first);
        Put(group[first], states, top + first);
      }
    }
  }
};

// A kernel for tiles of T in the given form. Only kernels that read the input
// in place get the second loop, which keeps the library small.
template <typename P, typename T, bool kByRows = false>
Kernel MakeKernel(Form form) {
  using L = Loops<P, T>;
  using Result = decltype(P{}.Finish(typename P::State{}, Doubles{}));
  Kernel kernel{form,           L::kLaneBytes, kFields<typename P::State>,
                L::FoldColumns, nullptr,       L::Clear,
                L::Merge,       L::Finish,     std::is_same_v<Result, Parts>};
  if constexpr (kByRows) kernel.fold_rows = L::FoldRows;
  return kernel;
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SIMD_LOOPS_H_
