// The gradients of the weighted moments. With W the sum of the weights w, and
// g and h the upstream gradients of the mean and of the variance,
//
//   dx = w (g + 2 h (x - mean)) / W
//   dw = (g (x - mean) + h ((x - mean)^2 - variance)) / W.
//
// Both are zero if W is. The weights of float64 input must be scaled so that
// the largest is near 1.

#ifndef TRO_CC_CORE_PROGRAMS_WEIGHTED_MOMENTS_H_
#define TRO_CC_CORE_PROGRAMS_WEIGHTED_MOMENTS_H_

#include "cc/core/programs/program.h"

namespace tro::programs {

// A product of three elements would leave the range of a float32 stage.
struct WeightedStage : Stage {
  static constexpr Needs kNeeds = Needs::kFloat64;
  static constexpr bool kCompact = true;

  // Returns d = x * x_scale - centre, or 0 for an element of no weight.
  template <typename E, typename V>
  static TRO_STAGE V GapOf(const E& e, const V& x_scale, const V& centre) {
    return Select(e.y() == 0, 0, e.Scaled(e.x(), x_scale) - centre);
  }
};

struct WeightedMagnitudes : ExactStage {
  static constexpr bool kCompact = true;
  template <typename E>
  TRO_STAGE auto operator()(const E& e) const {
    return Pack(Select(e.y() == 0, 0, Abs(e.x())));
  }
};

struct WeightedGaps : WeightedStage {
  template <typename E, typename V>
  TRO_STAGE auto operator()(const E& e, V x_scale, V centre) const {
    const V d = GapOf(e, x_scale, centre);
    const V weighted = Fence(e.y() * d);
    return Pack(e.y(), weighted, weighted * d);
  }
};

// Sets z.total to W, z.mean to the weighted mean of d, and z.squares to its
// variance. The centre is the forward op's mean. Once that is correctly
// rounded, it is no further from the true mean than any element is, so the
// variance cancels by one bit at most. A float64 mean may be a few ulp off, and
// is corrected first.
template <typename S>
void MeasureWeighted(S& s) {
  s.Update([](auto& z) { z.x_scale = 1; });
  if (s.arithmetic.precise) {
    s.Largest(WeightedMagnitudes(), NoCoefficients(), [](auto& z, auto& peak) {
      z.x_scale = Select(peak[0] > 0x1p480, 0x1p-560, 1);
    });
  }
  s.Update([](auto& z) { z.centre = Fence(z.per_slice[0] * z.x_scale); });
  const auto sum_gaps = [&] {
    s.Sum(
        WeightedGaps(), [](auto& z) { return Pack(z.x_scale, z.centre); },
        [](auto& z, const auto& sums) {
          z.total = sums[0];
          z.mean = sums[1] * InverseOrZero(z.total);
          z.squares = sums[2] * InverseOrZero(z.total) - z.mean * z.mean;
        });
  };
  sum_gaps();
  if (!s.arithmetic.precise) return;
  s.Update([](auto& z) { z.centre = Fence(z.centre + z.mean); });
  sum_gaps();
}

// The coefficients of both gradients: those of d, 1 / x_scale, g / W and h / W.
template <typename N>
auto WeightedSlopes(const SliceState<N>& z) {
  const auto over_total = [&](const N& upstream) {
    return Select(z.total == 0, 0, upstream / z.total);
  };
  return Pack(z.x_scale, z.centre, z.mean, 1 / z.x_scale,
              over_total(z.per_slice[1]), over_total(z.per_slice[2]));
}

// A variance that has no upstream gradient adds nothing, even if it is NaN.
struct WeightedDeviations : WeightedStage {
  template <typename E, typename V>
  TRO_STAGE V operator()(const E& e, V x_scale, V centre, V mean, V unscale,
                         V g, V h) const {
    const V d = GapOf(e, x_scale, centre) - mean;
    const V half = e.Scaled(Fence(e.y() * h) * d, unscale);
    return Select(e.y() == 0, 0, e.y() * g + Select(h == 0, 0, half + half));
  }
};

template <typename S>
void Run(Of<Kind::kWeightedMomentsGrad>, S& s) {
  MeasureWeighted(s);
  s.Map(WeightedDeviations(), [](auto& z) { return WeightedSlopes(z); });
}

// A weight of zero has a gradient too, unless it hides an infinity or NaN.
struct WeightSlopes : WeightedStage {
  template <typename E, typename V>
  TRO_STAGE V operator()(const E& e, V x_scale, V centre, V mean, V unscale,
                         V g, V h, V variance) const {
    const V d = Fence(e.Scaled(e.x(), x_scale) - centre) - mean;
    const V excess = e.Scaled(Fence(h * d) * d - h * variance, unscale);
    const V slope = Select(g == 0, 0, g * d) + Select(h == 0, 0, excess);
    return Select((e.y() == 0) & !(Abs(e.x()) < kInf), 0,
                  e.Scaled(slope, unscale));
  }
};

template <typename S>
void Run(Of<Kind::kMomentWeightsGrad>, S& s) {
  MeasureWeighted(s);
  s.Map(WeightSlopes(),
        [](auto& z) { return Appended(WeightedSlopes(z), z.squares); });
}

}  // namespace tro::programs

#endif  // TRO_CC_CORE_PROGRAMS_WEIGHTED_MOMENTS_H_
