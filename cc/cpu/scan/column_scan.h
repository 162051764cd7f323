// The inner loop that scans down columns, for any accumulator and any reader.

#ifndef TRO_CC_CPU_SCAN_COLUMN_SCAN_H_
#define TRO_CC_CPU_SCAN_COLUMN_SCAN_H_

#include "cc/cpu/scan/scan_states.h"
#include "cc/cpu/simd/lanes.h"

namespace tro::cpu::TRO_ISA {

namespace hooks {
template <typename A>
using AddTerm = decltype(&A::AddTerm);
}  // namespace hooks

// Rounds G adjacent results to T. Sixteen bits are rounded in whole vectors.
template <typename T, typename Result, int G>
TRO_INLINE void StoreEach(const Result (&results)[G], char* to) {
  if constexpr (std::is_same_v<Result, Doubles> && sizeof(T) == 2 && G > 1) {
    Narrowed(BitCast<Lanes<Doubles, G>>(results)).template To<T>(to);
  } else if constexpr (std::is_same_v<Result, DoublesPair>) {
    Narrowed(BitCast<Lanes<Doubles, 2 * G>>(results)).template To<T>(to);
  } else {
    Unroll<G>([&](int u) TRO_LAMBDA {
      StoreAs<T>(results[u], to + u * kLanes<Result> * sizeof(T));
    });
  }
}

template <typename Result>
TRO_INLINE void StorePlanes(const Result& result, char* to) {
  if constexpr (std::is_same_v<Result, Floats>) {
    Store(ToDoubles(result), to);
  } else if constexpr (std::is_same_v<Result, DoublesPair>) {
    Store(result, to);
  } else {
    Unroll<kFields<Result>>([&](int f) TRO_LAMBDA {
      Store(GetField<Doubles>(result, f), to + f * kPlanePitch);
    });
  }
}

// `kStaged` says that the input is planes, and so is the output.
template <typename A, typename Reader, bool kStaged>
class ColumnScan : ScanStates<A> {
 public:
  // Walks down a slab of rows with a few vectors of states in registers, then
  // moves right. The last vector ends where the row does, so it may overlap the
  // one before. Its states then do not lie at the lanes of their columns.
  TRO_LOOP static bool Run(const Spec& spec, ScanOrder order,
                           const ScanTile& given, States states) {
    const A accumulator = MakeAccumulator<A>(spec);
    const ScanTile tile = given;  // A local copy, which no store can alias.
    Ints marked{};
    for (int64_t top = 0; top < tile.rows; top += tile.slab_rows) {
      const Range rows{top, Min(tile.slab_rows, tile.rows - top)};
      int64_t lane = 0;
      for (; lane + C * N <= tile.width; lane += C * N) {
        Descend<C>(accumulator, order, tile, rows, lane, states, lane, marked);
      }
      for (; lane < tile.width; lane += N) {
        Descend<1>(accumulator, order, tile, rows, Min(lane, tile.width - N),
                   states, lane, marked);
      }
    }
    return AnySet(marked);
  }

 private:
  using Base = ScanStates<A>;
  using Base::N;
  using typename Base::Loops;
  using typename Base::State;
  using T = typename Reader::Element;
  // Floats with lanes as wide as the state's, which Blend takes.
  using Bits = std::conditional_t<Loops::kLaneBytes == 8, Doubles, Floats>;
  // A result is kept beside each state, so a large state is unrolled less.
  static constexpr int C =
      kUnrollsLoops ? (kFields<State> > 2 && A::kUnroll > 2 ? 2 : A::kUnroll)
                    : 1;

  static TRO_INLINE Flag<Bits> FlagsAt(const char* bytes) {
    return LoadFlag<Bits>(reinterpret_cast<const uint8_t*>(bytes));
  }
  static TRO_INLINE State Either(Flag<Bits> flags, const State& a,
                                 const State& b) {
    return MakeFields<State>([&](int f) TRO_LAMBDA {
      return Blend(flags, GetField<Bits>(a, f), GetField<Bits>(b, f));
    });
  }

  // Folds one element into each state. `shown` gets the states that include it.
  template <int G>
  static TRO_INLINE void Step(const A& accumulator, ScanOrder order,
                              State (&state)[G], State (&shown)[G],
                              const typename A::Value (&x)[G]) {
    if constexpr (kHas<hooks::AddTerm, A>) {
      Unroll<G>([&](int u) TRO_LAMBDA {
        if (!order.terms_first) accumulator.MultiplyByFactor(state[u], x[u]);
        accumulator.AddTerm(state[u], x[u]);
        shown[u] = state[u];
        if (order.terms_first) accumulator.MultiplyByFactor(state[u], x[u]);
      });
    } else {
      accumulator.FoldEach(state, x);
      Unroll<G>([&](int u) TRO_LAMBDA { shown[u] = state[u]; });
    }
  }

  // Scans G vectors from `column` on, whose states are at `lane`.
  template <int G>
  static TRO_INLINE void Descend(const A& accumulator, ScanOrder order,
                                 const ScanTile& tile, Range rows,
                                 int64_t column, States states, int64_t lane,
                                 Ints& marked) {
    State state[G];
    Unroll<G>([&](int u)
                  TRO_LAMBDA { state[u] = Loops::Get(states, lane + u * N); });
    for (int64_t r = rows.begin; r < rows.begin + rows.size; ++r) {
      // A ragged row starts before its first element, which a reverse scan
      // reaches last.
      const auto restart = [&]() TRO_LAMBDA {
        Unroll<G>([&](int u) TRO_LAMBDA {
          const auto flags = FlagsAt(tile.starts.Row(r) + column + u * N);
          state[u] = Either(flags, accumulator.Empty(), state[u]);
          char* const restarted = Base::Restarted(states, lane + u * N);
          Store(Blend(flags, BitCast<Bits>(~MaskOf<Bits>{}),
                      Load<Bits>(restarted)),
                restarted);
        });
      };
      if (tile.starts.data && !order.reverse) restart();
      for (int line = 0; line < G * N * int{sizeof(T)}; line += kCacheLine) {
        const int64_t at = column * tile.next_bytes + line;
        Prefetch(tile.next[0].data, r * tile.next[0].stride + at);
        Prefetch(tile.next[1].data, r * tile.next[1].stride + at);
      }
      const char* const row = tile.input.Row(r) + column * sizeof(T);
      typename A::Value x[G];
      State before[G];
      State shown[G];
      Unroll<G>([&](int u) TRO_LAMBDA {
        x[u] = Reader::Read(&row, u * N * sizeof(T));
        before[u] = state[u];
      });
      Step(accumulator, order, state, shown, x);
      if (tile.mask.data) {
        Unroll<G>([&](int u) TRO_LAMBDA {
          const auto flags = FlagsAt(tile.mask.Row(r) + column + u * N);
          state[u] = Either(flags, state[u], before[u]);
          shown[u] = Either(flags, shown[u], before[u]);
        });
      }
      if (order.exclusive) {
        Unroll<G>([&](int u) TRO_LAMBDA { shown[u] = before[u]; });
      }
      if (tile.output.data) {
        decltype(Base::ResultOf(accumulator, state[0], false, marked)) y[G];
        Unroll<G>([&](int u) TRO_LAMBDA {
          y[u] = Base::ResultOf(accumulator, shown[u], tile.marks, marked);
        });
        if (kStaged || tile.to_planes) {
          Unroll<G>([&](int u) TRO_LAMBDA {
            StorePlanes(y[u], tile.output.Row(r) + (column + u * N) * 8);
          });
        } else if constexpr (!kStaged) {
          StoreEach<T>(y, tile.output.Row(r) + column * sizeof(T));
        }
      }
      if (tile.starts.data && order.reverse) restart();
    }
    Unroll<G>([&](int u)
                  TRO_LAMBDA { Loops::Put(state[u], states, lane + u * N); });
  }
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SCAN_COLUMN_SCAN_H_
