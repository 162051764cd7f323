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

// Splits `product` into three factors that each fit the stages' type, for the
// stage to compute first / x * second * third. In float32 the quotient may fit
// though the product does not. The last two factors scale the same way, so an
// intermediate overflows or underflows only if the quotient does.
template <typename N>
std::array<N, 3> DividendOf(const Arithmetic& arithmetic, const N& product) {
  if (arithmetic.range != 127) return {product, 1, 1};
  const auto large = Abs(product) > 0x1p127;
  const auto small = Abs(product) < 0x1p-126;
  return {
      Select(large, 0x1p127, Select(small, 0x1p-126, product)),
      Select(large, product * 0x1p-129, Select(small, product * 0x1p126, 1)),
      Select(large, 4, 1)};
}

// Returns the product of the other elements, times the upstream gradient. An
// ordinary element is divided out. A special one takes the coefficient for its
// kind, and an infinity also takes its own sign out.
struct OtherFactors : Stage {
  template <typename E, typename V>
  TRO_STAGE V operator()(const E& e, V first, V second, V third, V at_zero,
                         V at_infinity, V at_nan) const {
    const V x = e.x();
    const V ordinary = e.Scaled(e.Scaled(first / x, second), third);
    const V special = Select(
        x == 0, at_zero, Select(x == x, WithSignOf(x, at_infinity), at_nan));
    return Select((Abs(x) < kInf) & !(x == 0), ordinary, special);
  }
};

// dx_i = g * (the product of x_j for all j != i).
//
// The per-slice operands are the product of the finite, non-zero elements, and
// the upstream gradient g. The first pass counts the special elements, so that
// the second can leave any one element out. Python uses this op only where
// float64 holds the product, as it does for input of 32 bits or fewer.
template <typename S>
void Run(Of<Kind::kProdGrad>, S& s) {
  s.Sum(SpecialFactors(), NoCoefficients(), [](auto& z, const auto& counts) {
    z.zeros = counts[0];
    z.infinities = counts[1];
    z.nans = counts[2];
    const auto even = Round(counts[3] * 0.5) * 2 == counts[3];
    // Beyond 2^800, no division brings the product into float32's range. The
    // clamp keeps the product finite, so that a zero factor still gives zero.
    const auto product = Clamp(z.per_slice[0], -0x1p800, 0x1p800);
    z.total = Select(even, product, -product) * z.per_slice[1];
  });
  s.Map(OtherFactors(), [&](auto& z) {
    const auto without = [&](double zero, double infinity, double nan) {
      return z.total * SpecialProduct(z.zeros - zero, z.infinities - infinity,
                                      z.nans - nan);
    };
    const auto dividend = DividendOf(s.arithmetic, without(0, 0, 0));
    return Pack(dividend[0], dividend[1], dividend[2], without(1, 0, 0),
                without(0, 1, 0), without(0, 0, 1));
  });
}

}  // namespace tro::programs

#endif  // TRO_CC_CORE_PROGRAMS_PRODUCTS_H_
