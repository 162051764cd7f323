// The inner loop that scans along a row.

#ifndef TRO_CC_CPU_SCAN_ROW_SCAN_H_
#define TRO_CC_CPU_SCAN_ROW_SCAN_H_

#include "cc/cpu/scan/scan_states.h"
#include "cc/cpu/simd/convert.h"
#include "cc/cpu/simd/deal.h"

namespace tro::cpu::TRO_ISA {

// Scans a row where it lies, for an accumulator that merges quickly. Each lane
// gets kDealt adjacent elements and folds them. The lanes' states become their
// prefixes in log2(N) merges, as in Hillis and Steele's scan.
template <typename A, typename T>
class RowScan : ScanStates<A> {
 public:
  static bool Run(const Spec& spec, ScanOrder order, const char* input,
                  int64_t length, char* output, States states) {
    if (output == nullptr) return Fold(spec, input, length, states);
    return (order.reverse ? Scan<true> : Scan<false>)(spec, order.exclusive,
                                                      input, length, output,
                                                      states);
  }

 private:
  using Base = ScanStates<A>;
  using Base::N;
  using typename Base::Loops;
  using typename Base::Mask;
  using typename Base::State;
  using typename Base::V;
  static constexpr int U = kUnrollsLoops ? 4 / kFields<State> : 1;
  // As many runs as keep their states in registers.
  static constexpr int kDeals = kFields<State> > 1 ? 1 : kVectorBytes / 16;
  static constexpr int kBytes = N * sizeof(T);

  // Lane i of the first vector goes kDistance lanes later in the scan's order,
  // and the second vector fills the gap.
  template <bool kReverse, int kDistance>
  struct Delayed {
    static constexpr int Source(int i, int n) {
      const int from = kReverse ? i + kDistance : i - kDistance;
      return from < 0 ? from + 2 * n : from;
    }
  };
  template <bool kReverse>
  struct Last {
    static constexpr int Source(int, int n) { return kReverse ? 0 : n - 1; }
  };

  template <typename Pattern>
  static TRO_INLINE State Shuffled(const State& a, const State& b) {
    return MakeFields<State>([&](int f) TRO_LAMBDA {
      return Shuffle<Pattern>(GetField<V>(a, f), GetField<V>(b, f));
    });
  }

  template <bool kReverse, int kDistance = 1, int G>
  static TRO_INLINE void TakePrefixes(const A& accumulator,
                                      State (&states)[G]) {
    if constexpr (kDistance < N) {
      Unroll<G>([&](int g) TRO_LAMBDA {
        const State earlier = Shuffled<Delayed<kReverse, kDistance>>(
            states[g], accumulator.Empty());
        states[g] = accumulator.Merge(earlier, states[g]);
      });
      TakePrefixes<kReverse, 2 * kDistance>(accumulator, states);
    }
  }

  // The states of the first `count` elements, and empty ones after them.
  static TRO_INLINE State StateOfFew(const A& accumulator, const char* from,
                                     int64_t count) {
    State state = accumulator.Empty();
    accumulator.Fold(state, LoadFirst<V, T>(from, count));
    return Select(Iota<Mask>() < Splat<Mask>(count), state,
                  accumulator.Empty());
  }

  TRO_LOOP static bool Fold(const Spec& spec, const char* input, int64_t length,
                            States states) {
    const A accumulator = MakeAccumulator<A>(spec);
    const int64_t whole = length / N * kBytes;
    State each[U];
    Unroll<U>([&](int u) TRO_LAMBDA { each[u] = accumulator.Empty(); });
    int64_t at = 0;
    for (; at + U * kBytes <= whole; at += U * kBytes) {
      for (int line = 0; line < U * kBytes; line += kCacheLine) {
        Prefetch(input, at + kLonePrefetchBytes + line);
      }
      Unroll<U>([&](int u) TRO_LAMBDA {
        accumulator.Fold(each[u], LoadAs<V, T>(input + at + u * kBytes));
      });
    }
    State total = StateOfFew(accumulator, input + whole, length % N);
    for (; at < whole; at += kBytes) {
      accumulator.Fold(total, LoadAs<V, T>(input + at));
    }
    Unroll<U>([&](int u)
                  TRO_LAMBDA { total = accumulator.Merge(total, each[u]); });
    State lanes[] = {total};
    TakePrefixes<false>(accumulator, lanes);
    Loops::Put(accumulator.Merge(Loops::Get(states, 0),
                                 Shuffled<Last<false>>(lanes[0], lanes[0])),
               states, 0);
    return false;
  }

  // Scans kDeals runs of kDealt * N elements. Each step is done on all the runs
  // before the next, since the way from a load to its store is too long for the
  // processor to overlap them by itself.
  template <bool kReverse>
  static TRO_INLINE void ScanBlock(const A& accumulator, bool exclusive,
                                   const char* from, char* to, State& carry,
                                   Ints& marked) {
    const auto in_order = [](int i, int n) { return kReverse ? n - 1 - i : i; };
    const auto offset = [&](int g) {
      return in_order(g, kDeals) * kDealt * kBytes;
    };
    V x[kDeals][kDealt];
    State own[kDeals][kDealt + 1];
    Unroll<kDeals>([&](int g) TRO_LAMBDA {
      LoadDealt<T>(from + offset(g), x[g]);
      own[g][0] = accumulator.Empty();
    });
    Unroll<kDealt * kDeals>([&](int i) TRO_LAMBDA {
      const int u = i / kDeals;
      const int g = i % kDeals;
      own[g][u + 1] = own[g][u];
      accumulator.Fold(own[g][u + 1], x[g][in_order(u, kDealt)]);
    });
    State lanes[kDeals];
    Unroll<kDeals>([&](int g) TRO_LAMBDA { lanes[g] = own[g][kDealt]; });
    TakePrefixes<kReverse>(accumulator, lanes);
    Unroll<kDeals>([&](int g) TRO_LAMBDA {
      const State all = Shuffled<Last<kReverse>>(lanes[g], lanes[g]);
      lanes[g] = accumulator.Merge(
          carry, Shuffled<Delayed<kReverse, 1>>(lanes[g], accumulator.Empty()));
      carry = accumulator.Merge(carry, all);
    });
    const auto finish = [&](int included) TRO_LAMBDA {
      Unroll<kDealt * kDeals>([&](int i) TRO_LAMBDA {
        const int u = i % kDealt;
        const int g = i / kDealt;
        x[g][in_order(u, kDealt)] = Base::ResultOf(
            accumulator, accumulator.Merge(lanes[g], own[g][u + included]),
            true, marked);
      });
    };
    exclusive ? finish(0) : finish(1);
    Unroll<kDeals>([&](int g)
                       TRO_LAMBDA { StoreDealt<T>(x[g], to + offset(g)); });
  }

  template <bool kReverse>
  TRO_LOOP static bool Scan(const Spec& spec, bool exclusive, const char* input,
                            int64_t length, char* output, States states) {
    constexpr int64_t kBlock = kDeals * kDealt * kBytes;
    const A accumulator = MakeAccumulator<A>(spec);
    State carry = Loops::Get(states, 0);
    Ints marked{};
    // The last block is padded with zeros, which come after all its elements.
    const int64_t bytes = length * sizeof(T);
    const int64_t rest = bytes % kBlock;
    const int64_t in_row = kReverse ? 0 : bytes - rest;
    char padded[kBlock] = {};
    char* const last = padded + (kReverse ? kBlock - rest : 0);
    if (rest > 0) std::memcpy(last, input + in_row, rest);
    for (int64_t done = 0; done < bytes; done += kBlock) {
      const int64_t at = kReverse ? bytes - kBlock - done : done;
      for (int line = 0; line < kBlock; line += kCacheLine) {
        const int64_t ahead = (kReverse ? -1 : 1) * (kLonePrefetchBytes + line);
        Prefetch(input, at + ahead);
        Prefetch(output, at + ahead);
      }
      const bool is_whole = done + kBlock <= bytes;
      ScanBlock<kReverse>(accumulator, exclusive,
                          is_whole ? input + at : padded,
                          is_whole ? output + at : padded, carry, marked);
    }
    if (rest > 0) std::memcpy(output + in_row, last, rest);
    return AnySet(marked);
  }
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SCAN_ROW_SCAN_H_
