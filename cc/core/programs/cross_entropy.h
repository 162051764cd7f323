// The softmax cross-entropies and their gradients, in the terms of softmax.h.
// For labels q, the loss is
//
//   -sum_i q_i log p_i = sum_i q_i (peak - x_i) + log1p(rest) sum_i q_i,
//
// where rest = sum exp(x - peak) - 1. No term is negative, so nothing cancels
// and a small loss keeps its digits. The distances peak - x_i are halved, since
// they may overflow where the loss does not.

#ifndef TRO_CC_CORE_PROGRAMS_CROSS_ENTROPY_H_
#define TRO_CC_CORE_PROGRAMS_CROSS_ENTROPY_H_

#include "cc/core/programs/softmax.h"

namespace tro::programs {

// Half the peak. If all logits are -inf this is 0, so each distance is +inf.
template <typename N>
N HalfPeak(const SliceState<N>& z) {
  return Fence(Select(z.peak == -kInf, 0, z.peak) * 0.5);
}

template <typename V>
TRO_STAGE V HalfGap(const V& half_peak, const V& x) {
  return half_peak - Fence(x * 0.5);
}

// The weighted distance below the peak, a loser's label, a winner's label, and
// the terms of LosersAndWinners. A class of label 0 adds nothing, even at a
// logit of -inf.
struct LabelledTerms : LosersAndWinners {
  static constexpr Needs kNeeds = Needs::kTerms;
  template <typename E, typename V>
  TRO_STAGE auto operator()(const E& e, V shift, V power, V peak,
                            V half_peak) const {
    const V label = e.y();
    const auto wins = e.x() == peak;
    const auto others = LosersAndWinners()(e, shift, power, peak);
    return Pack(Select(label == 0, 0, label * HalfGap(half_peak, e.x())),
                Select(wins, 0, label), Select(wins, label, 0), others[0],
                others[1]);
  }
};

// The gradient is dx_i = g (p_i Q - q_i), where Q = sum_j q_j. For a winner
// that cancels as its share p nears 1. With c the winners' mean label, and l
// the losers' share, the derivation for log-softmax gives
//
//   p Q - q_i = (c - q_i) - (l c - p * the sum of the losers' q).
//
// So that the backward op needs one pass, this saves the peak, p Q, c, and the
// last bracket, which is the remainder.
template <typename S>
void Run(Of<Kind::kCrossEntropy>, S& s) {
  FindPeak(s);
  s.Sum(
      LabelledTerms(),
      [](auto& z) { return Pack(z.shift, z.power, z.peak, HalfPeak(z)); },
      [&](auto& z, const auto& sums) {
        z.half_gaps = sums[0];
        z.losers_upstream = sums[1];
        z.y_total = sums[1] + sums[2];
        SetTotalBesideWinner(s.arithmetic, z, sums[3], sums[4]);
        z.centre = sums[2] / Max(z.winners, 1);
      });
  s.WriteResult(
      [](auto& z) { return 2 * z.half_gaps + Log1p(z.total) * z.y_total; });
  s.WriteResult([](auto& z) { return z.peak; });
  s.WriteResult([](auto& z) { return z.y_total / (1 + z.total); });
  s.WriteResult([](auto& z) { return z.centre; });
  s.WriteResult([&](auto& z) {
    const auto losers =
        Fence(z.losers_total * InverseOrZero(WinnerTerm(s.arithmetic, z)));
    return Fence(losers / (1 + z.total)) * z.centre -
           z.losers_upstream / (1 + z.total);
  });
}

// Sets the peak, and z.weight to the upstream gradient. That becomes NaN if
// `saved` is, and 0 for logits that are all -inf, as in log-softmax.
template <typename N>
void Resume(const Arithmetic& arithmetic, SliceState<N>& z, const N& upstream,
            const N& peak, const N& saved) {
  SetPeak(arithmetic, z, peak);
  z.weight = Select(saved == saved, Select(peak == -kInf, 0, upstream), kNaN);
}

struct CrossEntropyGradients : ExpStage {
  template <typename E, typename V>
  TRO_STAGE V operator()(const E& e, V shift, V power, V peak, V first,
                         V second, V centre, V remainder, V upstream) const {
    const V label = e.y();
    const V weighted = e.Scaled(e.Exp(shift, power) * first, second);
    return Select(e.x() == peak,
                  Fence(Fence(centre - label) - remainder) * upstream,
                  weighted - label * upstream);
  }
};

// The per-slice operands are g, and the four numbers that the forward op saved.
template <typename S>
void Run(Of<Kind::kCrossEntropyGrad>, S& s) {
  s.Update([&](auto& z) {
    Resume(s.arithmetic, z, z.per_slice[0], z.per_slice[1], z.per_slice[2]);
  });
  s.Map(CrossEntropyGradients(), [&](auto& z) {
    const auto factor = FactorOf(
        s.arithmetic, z.weight,
        Fence(z.per_slice[2] * InverseOrZero(WinnerTerm(s.arithmetic, z))),
        decltype(z.total)(0));
    return Pack(z.shift, z.power, z.peak, factor.first, factor.second,
                z.per_slice[3], z.per_slice[4], z.weight);
  });
}

// The sparse loss of 16-bit logits may be float32, so its two stages have that
// accuracy.
struct FineLosersAndWinners : LosersAndWinners {
  static constexpr Needs kNeeds = Needs::kTerms;
  static constexpr bool kFineExp = true;
};

struct EvenGaps : Stage {
  static constexpr Needs kNeeds = Needs::kTerms;
  static constexpr bool kFineExp = true;
  static constexpr bool kCompact = true;
  template <typename E, typename V>
  TRO_STAGE auto operator()(const E& e, V half_peak, V share) const {
    return Pack(Fence(HalfGap(half_peak, e.x())) * share);
  }
};

struct LabelOf {
  template <typename N>
  const N& operator()(const SliceState<N>& z) const {
    return z.per_slice[0];
  }
};

// With a smoothing of a and n classes, q_i is a / n, plus 1 - a at the label. A
// slice that is all masked is an ignored row, and has the loss 0.
//
// So that the backward op needs one pass, this saves the peak, 1 + rest, and
// the slope p - q at the label. Where p is over a half, the slope is taken as
// (1 - q) - (1 - p), with 1 - p = rest / (1 + rest), so that it keeps its
// digits as both near 1. A label out of range makes 1 + rest NaN.
template <typename S>
void Run(Of<Kind::kSparseCrossEntropy>, S& s) {
  bool is_rough = false;
  if constexpr (S::kCanBranch) is_rough = s.HasRoughResult();
  if (is_rough) {
    SumBesideWinner(s);
  } else {
    SumBesideWinner<FineLosersAndWinners>(s);
  }
  s.Pick(LabelOf(), [](auto& z, const auto& logit) {
    z.picked = logit;
    z.total = Select(logit == logit, z.total, kNaN);
    z.half_gaps = 0;
  });
  const double smoothing = s.parameter;
  if (smoothing > 0) {
    CountUnmasked(s);
    s.Sum(
        EvenGaps(),
        [&](auto& z) { return Pack(HalfPeak(z), smoothing / Max(z.count, 1)); },
        [](auto& z, const auto& sums) { z.half_gaps = sums[0]; });
  }
  s.WriteResult([&](auto& z) {
    auto half = z.half_gaps;
    if (smoothing != 1) {
      half = half + (1 - smoothing) * Fence(HalfGap(HalfPeak(z), z.picked));
    }
    const auto loss = 2 * Fence(half) + Log1p(z.total);
    const auto is_empty = (z.winners == 0) & (z.losers_total == 0);
    return s.masked ? Select(is_empty, 0, loss) : loss;
  });
  s.WriteResult([](auto& z) { return z.peak; });
  s.WriteResult([](auto& z) { return 1 + z.total; });
  s.WriteResult([&](auto& z) {
    const auto level = Fence(smoothing / Max(z.count, 1));
    const auto share = Exp(Max(z.picked - z.peak, -1000)) / (1 + z.total);
    return Select((z.picked == z.peak) & (z.total < 1),
                  Fence(smoothing - level) - z.total / (1 + z.total),
                  share - Fence((1 - smoothing) + level));
  });
}

struct SharesLessLevel : ExpStage {
  template <typename E, typename V>
  TRO_STAGE V operator()(const E& e, V shift, V power, V first, V second,
                         V level) const {
    return e.Scaled(e.Exp(shift, power) * first, second) - level;
  }
};

// dx_i = g (p_i - q_i). One pass writes g p_i - g a / n, and the label's
// element is then overwritten. The per-slice operands are the label, g, and the
// three numbers that the forward op saved.
template <typename S>
void Run(Of<Kind::kSparseCrossEntropyGrad>, S& s) {
  if (s.parameter > 0) CountUnmasked(s);
  s.Update([&](auto& z) {
    z.total = z.per_slice[3];
    Resume(s.arithmetic, z, z.per_slice[1], z.per_slice[2], z.total);
  });
  s.Map(SharesLessLevel(), [&](auto& z) {
    const auto factor =
        FactorOf(s.arithmetic, z.weight,
                 InverseOrZero(WinnerTerm(s.arithmetic, z) * z.total),
                 decltype(z.total)(0));
    return Pack(z.shift, z.power, factor.first, factor.second,
                z.weight * (s.parameter / Max(z.count, 1)));
  });
  s.Put(LabelOf(), [](auto& z) {
    return Select(z.peak == -kInf, z.weight, z.weight * z.per_slice[4]);
  });
}

}  // namespace tro::programs

#endif  // TRO_CC_CORE_PROGRAMS_CROSS_ENTROPY_H_
