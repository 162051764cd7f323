// The programs that divide by a Euclidean norm: l2_normalize and clipping,
// their gradients, and the gradients of the norm and of the cosine. In the
// formulas, |x| is the norm of a slice and g is the upstream gradient. After
// Measure, |x| = sqrt(z.squares) / z.x_scale.

#ifndef TRO_CC_CORE_PROGRAMS_EUCLIDEAN_H_
#define TRO_CC_CORE_PROGRAMS_EUCLIDEAN_H_

#include "cc/core/programs/measure.h"

namespace tro::programs {

// Returns the slice's epsilon or clip_norm, or NaN if that is negative. A
// program has no way to raise an error, since it must also compile for a GPU.
template <typename N>
N BoundOf(const SliceState<N>& z) {
  return Select(z.per_slice[0] >= 0, z.per_slice[0], kNaN);
}

// Returns length / |x| * 2^k, or zero if |x| is zero.
template <typename S, typename N>
Factor<N> ToLength(const S& s, const SliceState<N>& z, const N& length,
                   const N& k = 0) {
  return FactorOf(s.arithmetic, length, InverseOrZero(Sqrt(z.squares)),
                  k + Exponent(z.x_scale));
}

// What l2_normalize and clip_by_norm share:
//
//   y = x * length / |x|   if |x| > threshold,
//   y = x * gain           otherwise.
template <typename N>
struct Limiter {
  N threshold;
  N length;
  N gain;
  // Whether a non-zero norm that equals the threshold counts as above it. The
  // two cases agree there, so this affects only the gradient.
  bool ties_are_above;

  // Also true where the norm or the threshold is NaN, so that the NaN reaches
  // the result. The comparison is in scaled units, since |x| may overflow.
  auto IsAbove(const SliceState<N>& z) const {
    const N norm = Sqrt(z.squares), limit = Fence(threshold) * z.x_scale;
    const auto above = !(norm <= limit);
    return ties_are_above ? above | ((norm == limit) & (norm > 0)) : above;
  }
  // Returns y / x, times 2^k.
  template <typename S>
  Factor<N> FactorFor(const S& s, const SliceState<N>& z,
                      const N& k = 0) const {
    const auto above = IsAbove(z);
    return FactorOf(s.arithmetic, Select(above, length, gain),
                    Select(above & (length == length), 1 / Sqrt(z.squares), 1),
                    Select(above, k + Exponent(z.x_scale), k));
  }
};

// y = x / sqrt(max(|x|^2, epsilon)).
template <typename N>
Limiter<N> Normalizer(const SliceState<N>& z) {
  const N root = Sqrt(BoundOf(z));
  return {root, Select(root == root, 1, root), InverseOrZero(root), true};
}

// y = x * min(1, clip_norm / |x|).
template <typename N>
Limiter<N> Clipper(const SliceState<N>& z) {
  return {BoundOf(z), BoundOf(z), 1, false};
}

template <typename S>
void Run(Of<Kind::kL2Normalize>, S& s) {
  Measure<kSquaresOnly>(s);
  Rescale(s, [&](auto& z) { return Normalizer(z).FactorFor(s, z); });
}

template <typename S>
void Run(Of<Kind::kClipByNorm>, S& s) {
  Measure<kSquaresOnly>(s);
  Rescale(s, [&](auto& z) { return Clipper(z).FactorFor(s, z); });
}

// y = x * factor, for a float64 factor that need not fit the dtype of x.
template <typename S>
void Run(Of<Kind::kRescale>, S& s) {
  Rescale(s, [&](auto& z) {
    using N = decltype(z.count);
    return FactorOf<N>(s.arithmetic, z.per_slice[0], 1, 0);
  });
}

// Writes the gradient of a Limiter with respect to x:
//
//   dx = (g - x (x . g) / |x|^2) * length / |x|   above the threshold,
//   dx = g * gain                                 otherwise.
template <typename S, typename F>
void DifferentiateLimiter(S& s, F limiter_of) {
  Measure<kDot>(s);
  s.Map(Projected<kSquaresOnly>(), [&](auto& z) {
    using N = decltype(z.count);
    const Limiter<N> limiter = limiter_of(z);
    const auto above = limiter.IsAbove(z);
    // Below the threshold, leave g unscaled: scaling could flush its small
    // elements to zero.
    const N y_scale = Select(above, z.y_scale, 1);
    const Factor<N> factor = limiter.FactorFor(s, z, -Exponent(y_scale));
    const N slope = Select(above, z.dot * InverseOrZero(z.squares), 0);
    return Pack(z.x_scale, 0, y_scale, slope, 0, factor.first, factor.second);
  });
}

template <typename S>
void Run(Of<Kind::kL2NormalizeGrad>, S& s) {
  DifferentiateLimiter(s, [](auto& z) { return Normalizer(z); });
  s.WriteResult([](auto& z) {
    const auto limiter = Normalizer(z);
    // Below the threshold y = x / sqrt(epsilon), so the gradient of epsilon is
    // -(x . g) / (2 epsilon^1.5). The fences apply the scales and the three
    // factors of 1 / sqrt(epsilon) in turn, since their product may overflow.
    // Above the threshold the gradient is 0, or NaN for a negative epsilon.
    const auto along = Fence(z.dot * (limiter.gain / z.x_scale)) / z.y_scale;
    return Select(limiter.IsAbove(z), 0 * limiter.length,
                  -0.5 * Fence(Fence(along) * limiter.gain) * limiter.gain);
  });
}

template <typename S>
void Run(Of<Kind::kClipByNormGrad>, S& s) {
  DifferentiateLimiter(s, [](auto& z) { return Clipper(z); });
  s.WriteResult([](auto& z) {
    // The gradient of clip_norm is (x . g) / |x| where the slice is clipped.
    const auto along = Fence(z.dot * InverseOrZero(Sqrt(z.squares)));
    return Select(Clipper(z).IsAbove(z), along / z.y_scale, 0);
  });
}

// dx = g x / |x|, or 0 for a zero vector.
template <typename S>
void Run(Of<Kind::kEuclideanNormGrad>, S& s) {
  Measure<kSquaresOnly>(s);
  Rescale(s, [&](auto& z) { return ToLength(s, z, z.per_slice[0]); });
}

// As Projected, with the two inputs exchanged: (x - slope * y) * factor.
struct ProjectedOnY : Stage {
  template <typename E, typename V>
  TRO_STAGE V operator()(const E& e, V x_scale, V y_scale, V slope, V first,
                         V second) const {
    const V rest =
        MulAdd(-slope, e.Scaled(e.y(), y_scale), e.Scaled(e.x(), x_scale));
    return e.Scaled(rest * first, second);
  }
};

// For the cosine (x . y) / (|x| |y|),
//
//   dx = g (y - x (x . y) / |x|^2) / (|x| |y|),
//
// and dy is the same with x and y exchanged. Both are 0 if either vector is
// zero. Computed from the scaled inputs, each gradient lacks one factor of its
// own input's scale, which `factor_at` supplies.
template <typename S>
void Run(Of<Kind::kCosineGrad>, S& s) {
  Measure<kDot | kYSquares>(s);
  const auto factor_at = [&](auto& z, const auto& scale) {
    const auto lengths = Sqrt(z.squares) * Sqrt(z.y_total);
    return FactorOf(s.arithmetic, z.per_slice[0], InverseOrZero(lengths),
                    Exponent(scale));
  };
  s.Map(Projected<kSquaresOnly>(), [&](auto& z) {
    return ProjectionOf(z, z.dot * InverseOrZero(z.squares), z.mean,
                        factor_at(z, z.x_scale));
  });
  const auto of_y = [&](auto& z) {
    const auto factor = factor_at(z, z.y_scale);
    return Pack(z.x_scale, z.y_scale, z.dot * InverseOrZero(z.y_total),
                factor.first, factor.second);
  };
  s.Map(ProjectedOnY(), of_y);
}

template <typename S>
void Run(Of<Kind::kGlobalNorm>, S& s) {
  Measure<kSquaresOnly>(s);
  s.WriteResult([](auto& z) { return Sqrt(z.squares) / z.x_scale; });
}

// Clips as kClipByNorm does, but as a list op, which can take the norm of one
// array and clip another. The rows of an IndexedSlices need that.
template <typename S>
void Run(Of<Kind::kClipTogether>, S& s) {
  Run(Of<Kind::kGlobalNorm>(), s);
  Rescale(s, [&](auto& z) { return Clipper(z).FactorFor(s, z); });
}

template <typename S>
void Run(Of<Kind::kClipByGlobalNorm>, S& s) {
  Run(Of<Kind::kGlobalNorm>(), s);
  // One infinite element makes every output NaN, so that a loss scaler sees the
  // overflow.
  s.Update(
      [](auto& z) { z.squares = Select(z.squares < kInf, z.squares, kNaN); });
  Rescale(s, [&](auto& z) { return Clipper(z).FactorFor(s, z); });
}

}  // namespace tro::programs

#endif  // TRO_CC_CORE_PROGRAMS_EUCLIDEAN_H_
