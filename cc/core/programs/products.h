// The gradient of a product.

#ifndef TRO_CC_CORE_PROGRAMS_PRODUCTS_H_
#define TRO_CC_CORE_PROGRAMS_PRODUCTS_H_

#include "cc/core/programs/program.h"

namespace tro::programs {

// Counts the special elements, which cannot be divided out of a product: zeros,
// infinities and NaNs. The fourth count is of negative infinities, for the
// sign.
struct SpecialFactors : ExactStage {
  static constexpr int kCounts = 4;
  template <typename E>
  TRO_STAGE auto operator()(const E& e) const {
    using V = decltype(e.x());
    const V x = e.x();
    return Pack(Select(x == 0, V(1), V(0)), Select(Abs(x) == kInf, V(1), V(0)),
                Select(x == x, V(0), V(1)), Select(x == -kInf, V(1), V(0)));
  }
};

// The product of that many zeros, positive infinities and NaNs.
template <typename N>
N SpecialProduct(const N& zeros, const N& infinities, const N& nans) {
  const N of_infinities = Select(infinities > 0, kInf, 1);
  return Select(nans > 0, kNaN, Fence(Select(zeros > 0, 0, 1)) * of_infinities);
}

// Splits 2^k into three powers of two that each fit a type with this `range`.
// All three scale the same way, so a product with one after another leaves the
// range only if the last does.
template <typename N>
std::array<N, 3> ThreePowers(int range, const N& k) {
  const auto step = [&](const N& rest) {
    return Clamp(rest, 1 - range, range - 1);
  };
  const N first = step(k), second = step(k - first);
  return {Pow2(first), Pow2(second), Pow2(step(k - first - second))};
}

// Returns the product of the other elements, times the upstream gradient. An
// ordinary element is divided out. A special one takes the coefficient for its
// kind, and an infinity also takes its own sign out.
struct OtherFactors : Stage {
  template <typename E, typename V>
  TRO_STAGE V operator()(const E& e, V first, V second, V third, V at_zero,
                         V at_infinity, V at_nan) const {
    // These tests differ from those of SpecialFactors, since XLA would store
    // the outcome of a test that two passes share.
    const V x = e.x(), size = Abs(x);
    const V ordinary = e.Scaled(e.Scaled(first / x, second), third);
    const V non_finite = Select(size > 1, WithSignOf(x, at_infinity), at_nan);
    return Select(size < kInf, Select(size > 0, ordinary, at_zero), non_finite);
  }
};

// dx_i = g * (the product of x_j for all j != i).
//
// `split(z)` gives m, k and the upstream gradient g, where m * 2^k is the
// product of the finite, non-zero elements. The first pass counts the special
// elements, so that the second can leave any one element out.
template <typename S, typename Split>
void DivideOutOfProduct(S& s, Split split) {
  s.Sum(SpecialFactors(), NoCoefficients(), [&](auto& z, const auto& counts) {
    z.zeros = counts[0];
    z.infinities = counts[1];
    z.nans = counts[2];
    // m * 2^k * g may be out of range where its quotient by x is not. So it is
    // kept as z.total * 2^z.power, with z.total near 1.
    const auto [m, k, g] = split(z);
    z.power = k;
    const auto mantissa = [&](const auto& x) {
      const auto exponent = Exponent(x);
      z.power = z.power + exponent;
      return Fence(x * Pow2(-exponent));
    };
    const auto of_product = mantissa(m), of_upstream = mantissa(g);
    const auto total = mantissa(Fence(of_product * of_upstream));
    const auto even = Round(counts[3] * 0.5) * 2 == counts[3];
    z.total = Select(even, total, -total);
  });
  s.Map(OtherFactors(), [&](auto& z) {
    const auto without = [&](double zero, double infinity, double nan) {
      return Fence(z.total * SpecialProduct(z.zeros - zero,
                                            z.infinities - infinity,
                                            z.nans - nan));
    };
    const auto powers = ThreePowers(s.arithmetic.range, z.power);
    const auto whole = [&](const auto& x) {
      return Fence(Fence(x * powers[0]) * powers[1]) * powers[2];
    };
    return Pack(without(0, 0, 0) * powers[0], powers[1], powers[2],
                whole(without(1, 0, 0)), whole(without(0, 1, 0)),
                whole(without(0, 0, 1)));
  });
}

template <typename S>
void Run(Of<Kind::kProdGradV2>, S& s) {
  DivideOutOfProduct(s, [](const auto& z) {
    return Pack(z.per_slice[0], z.per_slice[1], z.per_slice[2]);
  });
}

// This op has the product as one float64, for input of 32 bits or fewer. Beyond
// 2^800, no division brings that into float32's range. The clamp keeps the
// product finite, so that a zero factor still gives zero.
template <typename S>
void Run(Of<Kind::kProdGrad>, S& s) {
  DivideOutOfProduct(s, [](const auto& z) {
    return Pack(Clamp(z.per_slice[0], -0x1p800, 0x1p800), 0, z.per_slice[1]);
  });
}

}  // namespace tro::programs

#endif  // TRO_CC_CORE_PROGRAMS_PRODUCTS_H_
