// The inner loops of the pairs traversal. They fold the differences of several
// pairs at once with a norm's own accumulator, and keep all states in
// registers.

#ifndef TRO_CC_CPU_PAIRS_PAIR_LOOPS_H_
#define TRO_CC_CPU_PAIRS_PAIR_LOOPS_H_

#include "cc/cpu/accumulators/cosine.h"
#include "cc/cpu/accumulators/distances.h"
#include "cc/cpu/reduce/state_loops.h"
#include "cc/cpu/simd/totals.h"

namespace tro::cpu::TRO_ISA {

TRO_INLINE int64_t PanelOffset(const Pairs& pairs, int64_t lane) {
  return lane / kPanelUnit * kPanelUnit * pairs.depth + lane % kPanelUnit;
}

template <typename A, typename D>
struct PairLoops {
  static constexpr int N = kLanes<Doubles>;
  static constexpr int R = kPairRows;
  // The vectors of panel points that are worked on at once. With a larger
  // state, two would not fit the registers.
  static constexpr int C = kFields<typename A::State> == 1 ? 2 : 1;

  // Coordinate k of vector c of a group's panel points, less that of its
  // point r.
  struct Differences {
    const double* panel;
    const double* points;
    int64_t depth;

    TRO_INLINE Doubles operator()(int c, int r, int64_t k) const {
      return Load<Doubles>(panel + k * kPanelUnit + c * N) -
             points[r * depth + k];
    }
  };

  // Calls f(offset in the panel, first point, offset among the pairs).
  template <typename F>
  static TRO_INLINE void EachGroup(const Pairs& pairs, F f) {
    for (int64_t lane = 0; lane < pairs.width; lane += C * N) {
      for (int64_t row = 0; row < pairs.rows; row += R) {
        f(PanelOffset(pairs, lane), pairs.points + row * pairs.depth,
          row * pairs.width + lane);
      }
    }
  }

  static void Fold(const Spec& spec, const Pairs& given, States out) {
    const Pairs pairs = given;
    const A accumulator = MakeAccumulator<A>(spec);
    EachGroup(pairs, [&](int64_t lanes, const double* points,
                         int64_t at) TRO_LAMBDA {
      const Differences difference{pairs.panel + lanes, points, pairs.depth};
      typename A::State states[C][R];
      Unroll<C * R>([&](auto i) TRO_LAMBDA {
        states[i / R][i % R] = accumulator.Start(difference(i / R, i % R, 0));
      });
      for (int64_t k = 0; k < pairs.depth; ++k) {
        Unroll<C>([&](auto c) TRO_LAMBDA {
          Doubles x[R];
          Unroll<R>([&](auto r) TRO_LAMBDA { x[r] = difference(c, r, k); });
          accumulator.FoldEach(states[c], x);
        });
      }
      Unroll<C * R>([&](auto i) TRO_LAMBDA {
        StateLoops<A>::Put(states[i / R][i % R], out,
                           at + i % R * pairs.width + i / R * N);
      });
    });
  }

  static void CountTies(const Pairs& pairs, const double* distances,
                        double* ties) {
    for (int64_t at = 0; at < pairs.rows * pairs.width; at += N) {
      const double* lanes = pairs.panel + PanelOffset(pairs, at % pairs.width);
      const double* point = pairs.points + at / pairs.width * pairs.depth;
      const Doubles distance = Load<Doubles>(distances + at);
      Doubles count = Load<Doubles>(ties + at);
      for (int64_t k = 0; k < pairs.depth; ++k) {
        const Doubles x = Load<Doubles>(lanes + k * kPanelUnit) - point[k];
        count += Abs(x) == distance ? Splat(1) : Doubles{};
      }
      Store(count, ties + at);
    }
  }

  static void Differentiate(const Spec& spec, const Pairs& given,
                            const double* distances, const double* upstream,
                            double* sums) {
    const Pairs pairs = given;
    const D gradient = MakeAccumulator<D>(spec);
    EachGroup(pairs, [&](int64_t lanes, const double* points,
                         int64_t at) TRO_LAMBDA {
      const Differences difference{pairs.panel + lanes, points, pairs.depth};
      Doubles distance[C * R];
      Doubles weight[C * R];
      Unroll<C * R>([&](auto i) TRO_LAMBDA {
        const int64_t pair = at + i % R * pairs.width + i / R * N;
        distance[i] = Load<Doubles>(distances + pair);
        weight[i] =
            gradient.Weight(Load<Doubles>(upstream + pair), distance[i]);
      });
      for (int64_t k = 0; k < pairs.depth; ++k) {
        Doubles x[C * R];
        Unroll<C * R>([&](auto i)
                          TRO_LAMBDA { x[i] = difference(i / R, i % R, k); });
        Unroll<C>([&](auto c) TRO_LAMBDA {
          double* place = sums + lanes + k * kPanelUnit + c * N;
          Doubles sum = Load<Doubles>(place);
          Unroll<R>([&](auto r) TRO_LAMBDA {
            sum = gradient.Add(sum, x[c * R + r], weight[c * R + r],
                               distance[c * R + r]);
          });
          Store(sum, place);
        });
      }
    });
  }

  static constexpr PairKernel kKernel = {
      Fold, StateLoops<A>::Merge, StateLoops<A>::Finish,
      D::kSharesTies ? CountTies : nullptr, Differentiate};
};

// Gives each pair the state of the accumulator Cosine. A sum of squares belongs
// to one point, so only the dot products, which are a matrix product, take work
// for each pair.
struct CosineLoops {
  static constexpr int N = kLanes<Doubles>;
  static constexpr int C = kUnrollsLoops ? 2 : 1;
  // AVX-512 has the registers for twice as many sums.
  static constexpr int kRows = N == 8 ? 2 * kPairRows : kPairRows;

  // Inlined, it would share its registers with the addresses of the states.
  template <int R>
  [[gnu::noinline]] static void Multiply(const double* panel,
                                         const double* points, int64_t depth,
                                         Doubles* products) {
    Doubles dots[R * C] = {};
    for (int64_t k = 0; k < depth; ++k) {
      Unroll<R * C>([&](int i) TRO_LAMBDA {
        dots[i] = MulAdd(Load<Doubles>(panel + k * kPanelUnit + i % C * N),
                         Splat(points[i / C * depth + k]), dots[i]);
      });
    }
    Unroll<R * C>([&](int i) TRO_LAMBDA { products[i] = dots[i]; });
  }

  static void Fold(const Spec&, const Pairs& given, States out) {
    const Pairs pairs = given;
    double of_rows[kPairTile];
    for (int64_t row = 0; row < pairs.rows; ++row) {
      of_rows[row] =
          SumOfSquares(pairs.points + row * pairs.depth, pairs.depth);
    }
    for (int64_t lane = 0; lane < pairs.width; lane += C * N) {
      const double* const panel = pairs.panel + PanelOffset(pairs, lane);
      Doubles of_lanes[C] = {};
      for (int64_t k = 0; k < pairs.depth; ++k) {
        Unroll<C>([&](int c) TRO_LAMBDA {
          const Doubles x = Load<Doubles>(panel + k * kPanelUnit + c * N);
          of_lanes[c] = MulAdd(x, x, of_lanes[c]);
        });
      }
      Doubles dots[kPairTile * C];
      for (int64_t row = 0; row < pairs.rows; row += kRows) {
        (row + kRows <= pairs.rows
             ? Multiply<kRows>
             : Multiply<kPairRows>)(panel, pairs.points + row * pairs.depth,
                                    pairs.depth, dots + row * C);
      }
      for (int64_t row = 0; row < pairs.rows; ++row) {
        Unroll<C>([&](int c) TRO_LAMBDA {
          StateLoops<Cosine>::Put(
              {of_lanes[c], Splat(of_rows[row]), dots[row * C + c]}, out,
              row * pairs.width + lane + c * N);
        });
      }
    }
  }
};

template <Kind kKind>
PairKernel PairKernelOf(const Spec& spec) {
  if constexpr (InfoOf(kKind).Has(kMeasuresAngle)) {
    return {CosineLoops::Fold, StateLoops<Cosine>::Merge,
            StateLoops<Cosine>::Finish, nullptr, nullptr};
  } else if constexpr (InfoOf(kKind).Has(kMeasuresDistance)) {
    return ChooseDistance<PairLoops>(Of<kKind>(), spec);
  } else {
    return {};
  }
}

inline PairKernel ChoosePairKernel(const Spec& spec) {
  static constexpr auto kChoosers =
      ForEveryKind<PairKernel (*)(const Spec&), Family::kReduction>(
          [](auto kind) { return &PairKernelOf<decltype(kind)::value>; });
  return kChoosers[static_cast<int>(spec.kind)](spec);
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_PAIRS_PAIR_LOOPS_H_
