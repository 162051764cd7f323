// The loops over an accumulator's states, which depend neither on the element
// type nor on the way through memory.

#ifndef TRO_CC_CPU_REDUCE_STATE_LOOPS_H_
#define TRO_CC_CPU_REDUCE_STATE_LOOPS_H_

#include "cc/cpu/accumulators/accumulator.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu::TRO_ISA {

template <typename A>
struct StateLoops {
  using V = typename A::Lanes;
  using State = typename A::State;
  using Mask = MaskOf<V>;
  static constexpr int N = kLanes<V>;
  static constexpr int kLaneBytes = sizeof(LaneOf<V>);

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

  static TRO_INLINE void Seal(const A& accumulator, State& state, V count) {
    if constexpr (kHas<hooks::Seal, A>) accumulator.Seal(state, count);
  }

  static void Clear(const Spec& spec, States states, int64_t lanes) {
    const State empty = MakeAccumulator<A>(spec).Empty();
    for (int64_t i = 0; i < lanes; i += N) Put(empty, states, i);
  }

  static void Merge(const Spec& spec, States into, States from, int64_t lanes) {
    const A accumulator = MakeAccumulator<A>(spec);
    for (int64_t i = 0; i < lanes; i += N) {
      const State old = Get(into, i);
      State merged = accumulator.Merge(old, Get(from, i));
      if (lanes - i < N) {
        merged = Select(Iota<Mask>() < Splat<Mask>(lanes - i), merged, old);
      }
      Put(merged, into, i);
    }
  }

  static constexpr bool kScatters =
      kLaneBytes == 8 && kFields<State> <= (A::kFoldsSlowly ? 2 : 3) &&
      kFields<typename A::Value> == 1 && !kHas<hooks::Seal, A>;

  // Folds one element at a time: the element and its state are broadcast to
  // every lane, and lane 0 is stored back.
  static void FoldScattered(const Spec& spec, const ScatteredRows& given,
                            uint64_t* table) {
    const A accumulator = MakeAccumulator<A>(spec);
    // A local copy, which no store can alias.
    const ScatteredRows rows = given;
    const auto fold_rows = [&](auto width) TRO_LAMBDA {
      const int64_t pitch = width * kFields<State>;
      for (int64_t i = 0; i < rows.count; ++i) {
        const uint64_t* later = table + rows.cells[i + kPrefetchCells] * pitch;
        __builtin_prefetch(later, 1);
        if (width > 1) __builtin_prefetch(later + pitch - 1, 1);
        uint64_t* cell = table + rows.cells[i] * pitch;
        const char* const row = rows.plane + 8 * rows.places[i] * width;
        for (int64_t c = 0; c < width; ++c, cell += kFields<State>) {
          State state = MakeFields<State>([&](int f) TRO_LAMBDA {
            return Splat<V>(Load<LaneOf<V>>(cell + f));
          });
          const V x = Splat<V>(Load<LaneOf<V>>(row + 8 * c));
          if constexpr (kHas<hooks::FoldUnstarted, A>) {
            accumulator.FoldUnstarted(state, x);
          } else {
            accumulator.Fold(state, x);
          }
          Unroll<kFields<State>>([&](int f) TRO_LAMBDA {
            Store<LaneOf<V>>(GetField<V>(state, f)[0], cell + f);
          });
        }
      }
    };
    rows.width == 1 ? fold_rows(std::integral_constant<int64_t, 1>())
                    : fold_rows(rows.width);
  }

  static bool Finish(const Spec& spec, States states, int64_t lanes,
                     Counts counts, char* out) {
    const A accumulator = MakeAccumulator<A>(spec);
    Ints retry{};
    for (int64_t i = 0; i < lanes; i += N) {
      const Doubles count =
          counts.each ? Load<Doubles>(counts.each + i) : Splat(counts.common);
      const auto result = accumulator.Finish(Get(states, i), count);
      if constexpr (kIsChecked<hooks::Finish<A>>) {
        const Ints statuses =
            (result.too_large & static_cast<int>(RangeStatus::kTooLarge)) |
            (result.too_small & static_cast<int>(RangeStatus::kTooSmall));
        Write(result.value, out + i * 8);
        Store(statuses, out + kRangeStatusPlane * kPlanePitch + i * 8);
        retry |= statuses & (Iota<Ints>() < lanes - i);
      } else {
        Write(result, out + i * 8);
      }
    }
    return AnySet(retry);
  }

  template <typename Result>
  static TRO_INLINE void Write(Result result, char* out) {
    if constexpr (sizeof(Result) == 8 * N) {
      Store(result, out);
    } else {
      const char* const lanes = reinterpret_cast<const char*>(&result);
      for (int i = 0; i < N; i += kLanes<UInts>) {
        Store(LoadIntegers<LaneOf<Result>>(lanes + i * kLaneBytes),
              out + i * 8);
      }
    }
  }
  static TRO_INLINE void Write(Parts result, char* out) {
    Store(result.real, out);
    Store(result.imag, out + kPlanePitch);
  }
  static TRO_INLINE void Write(TwoResults result, char* out) {
    Store(result.first, out);
    Store(result.second, out + kPlanePitch);
  }
  static TRO_INLINE void Write(Floats result, char* out) {
    Store(ToDoubles(result), out);
  }

  // MergeAcross, for states that are in memory anyway. One copy then serves the
  // loops over every element type.
  TRO_LOOP static void MergeAcrossInMemory(const Spec& spec, State* states) {
    MergeAcross(MakeAccumulator<A>(spec), states);
  }

  // Among four 32-bit lanes, packing takes one instruction and interleaving
  // two.
  template <int kBlock, int kOdd>
  using Halves = std::conditional_t < kLaneBytes == 4 &&
                 kBlock<4, Packed<kOdd>, Interleaved<kBlock, kOdd>>;

  // Reduces each of N states horizontally, so that lane i of states[0] holds
  // the merge of all lanes of states[i]. Each round shuffles pairs of states
  // and merges them, which halves their number. A call may do only some rounds:
  // from states that each cover kBlock of the original states, to one that
  // covers kEnd.
  template <int kBlock = 1, int kEnd = N>
  static TRO_INLINE void MergeAcross(const A& accumulator, State* states) {
    if constexpr (kBlock < kEnd) {
      const auto merge_pair = [&](int i) TRO_LAMBDA {
        const auto pick = [&](auto pattern) TRO_LAMBDA {
          return MakeFields<State>([&](int f) TRO_LAMBDA {
            return Shuffle<decltype(pattern)>(
                GetField<V>(states[2 * i], f),
                GetField<V>(states[2 * i + 1], f));
          });
        };
        const State even = pick(Halves<kBlock, 0>());
        const State odd = pick(Halves<kBlock, 1>());
        if constexpr (kHas<hooks::MergeUnsealed, A>) {
          states[i] = accumulator.MergeUnsealed(even, odd);
        } else {
          states[i] = accumulator.Merge(even, odd);
        }
      };
      constexpr int kPairs = kEnd / kBlock / 2;
      if constexpr (A::kFoldsSlowly) {
#pragma GCC unroll 1
        for (int i = 0; i < kPairs; ++i) merge_pair(i);
      } else {
#pragma GCC unroll 32
        for (int i = 0; i < kPairs; ++i) merge_pair(i);
      }
      MergeAcross<2 * kBlock, kEnd>(accumulator, states);
    }
  }
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_REDUCE_STATE_LOOPS_H_
