// The portable lowering of a product of floats or complex numbers. It follows
// cc/cpu/accumulators/products.h, which gives the reasons.

#ifndef TRO_CC_TF2XLA_REDUCTIONS_PRODUCTS_H_
#define TRO_CC_TF2XLA_REDUCTIONS_PRODUCTS_H_

#include "cc/tf2xla/reduction.h"
#include "cc/tf2xla/reductions/integers.h"

namespace tro {

// The state stands for (value + residue) * 2^exponent, with the value kept near
// 1, so no order of the factors overflows or underflows on the way.
class ProductReduction : public XlaReduction {
 protected:
  Work WorkPerElement() const override { return Work::kCostly; }
  // Only a product that needs float64's accuracy has the residue, which holds
  // the rounding error of the value.
  enum { kValue, kExponent, kResidue };

  State InitialValue(const Slices& s, xla::PrimitiveType type) const override {
    State state = {s.Constant(1, type),
                   s.Constant(0, IsLazy(s) ? xla::S32 : xla::S64)};
    if (s.precise()) state.push_back(s.Constant(0, type));
    return state;
  }
  State PreprocessInput(const Slices& s, const Arrays& x) const override {
    if (IsLazy(s)) return SplitInFloat32(x[0]);
    State state = {x[0], xla::Broadcast(s.Constant(0, xla::S64), DimsOf(x[0]))};
    if (s.precise()) state.push_back(Full(x[0], 0));
    return Normalize(state);
  }
  State BuildReducer(const Spec&, const State& a,
                     const State& b) const override {
    const XlaOp plain = a[kValue] * b[kValue];
    const XlaOp exponent = a[kExponent] + b[kExponent];
    if (TypeOf(exponent) == xla::S32) return {plain, exponent};
    if (a.size() == kResidue) return Normalize({plain, exponent});

    // With each factor split as high + low, where low includes the residue,
    // a * b = a_high * b_high + (a_high * b_low + a_low * b). The first product
    // is exact, and what the addition rounds away is the new residue. Zero,
    // infinity and NaN take the plain product.
    const XlaOp a_high = HighHalf(a[kValue]);
    const XlaOp b_high = HighHalf(b[kValue]);
    const XlaOp exact = a_high * b_high;
    const XlaOp rest = a_high * (b[kValue] - b_high + b[kResidue]) +
                       (a[kValue] - a_high + a[kResidue]) * b[kValue];
    const XlaOp value = exact + rest;
    const XlaOp peak = LargestPart(plain);
    const XlaOp ordinary =
        xla::And(xla::IsFinite(peak), xla::Gt(peak, Scalar(peak, 0)));
    return Normalize(
        {xla::Select(ordinary, value, plain), exponent,
         xla::Select(ordinary, exact - value + rest, Scalar(value, 0))});
  }
  // The first round multiplies mantissas without normalising after each step,
  // since kGpuBlock of them cannot leave float64's range. A 32-bit exponent
  // marks such a state. A complex product cannot be scattered.
  bool IsLazy(const Slices& s) const override {
    const DType type = s.spec().input;
    return !s.precise() && !IsInteger(type) && BitsPerPart(type) <= 32 &&
           (s.scatters() ? !IsComplex(type) : s.on_gpu());
  }
  State AfterFirstRound(const State& state) const override {
    return Normalize({state[kValue], Convert(state[kExponent], xla::S64)});
  }
  Arrays BuildFinalizer(const Slices&, const State& state) const override {
    // 2^exponent may be out of range, so it is applied in three steps.
    XlaOp value = state[kValue];
    XlaOp rest = state[kExponent];
    for (int i = 0; i < 3; ++i) {
      const XlaOp step = ClampExponent(rest);
      value = Scale(value, Pow2(step));
      rest = rest - step;
    }
    return {value};
  }

  // Splits `x` into a mantissa and an exponent, in float32 arithmetic. `x` was
  // widened to float64, and XLA cancels that against the narrowing here.
  static State SplitInFloat32(XlaOp x) {
    x = MapParts(x, [](XlaOp part) { return Convert(part, xla::F32); });
    const XlaOp bits = xla::BitcastConvertType(LargestPart(x), xla::S32);
    const XlaOp biased = xla::Min(
        xla::ShiftRightLogical(bits, Scalar(bits, 23)), Scalar(bits, 253));
    const XlaOp inverse = xla::BitcastConvertType(
        xla::ShiftLeft(Scalar(bits, 254) - biased, Scalar(bits, 23)), xla::F32);
    const auto mantissa = [&](XlaOp part) {
      return Convert(Opaque(part) * inverse, xla::F64);
    };
    return {MapParts(x, mantissa), biased - Scalar(bits, 127)};
  }
  static XlaOp ClampExponent(XlaOp k) {
    return xla::Clamp(Scalar(k, -1022), k, Scalar(k, 1022));
  }
  static XlaOp Pow2(XlaOp k) {
    return xla::BitcastConvertType(
        xla::ShiftLeft(k + Scalar(k, 1023), Scalar(k, 52)), xla::F64);
  }
  // The nearest multiple of 2^-24, so that two such numbers multiply exactly.
  static XlaOp HighHalf(XlaOp z) {
    return MapParts(z, [](XlaOp x) {
      return xla::Floor(x * Scalar(x, 0x1p24) + Scalar(x, 0.5)) *
             Scalar(x, 0x1p-24);
    });
  }
  // Moves the binary exponent of the value into the exponent field.
  static State Normalize(State state) {
    const XlaOp bits =
        xla::BitcastConvertType(LargestPart(state[kValue]), xla::S64);
    const XlaOp k = ClampExponent(
        xla::ShiftRightLogical(bits, Scalar(bits, 52)) - Scalar(bits, 1023));
    for (size_t i = 0; i < state.size(); ++i) {
      state[i] = i == kExponent ? state[i] + k : Scale(state[i], Pow2(-k));
    }
    return state;
  }
};

class SplitProductReduction : public ProductReduction {
 protected:
  State PreprocessInput(const Slices& s, const Arrays& x) const override {
    // XLA cancels this narrowing against the widening of the input.
    const XlaOp own = IsLazy(s) ? Convert(x[0], xla::F32) : x[0];
    // A subnormal element must count as zero wherever arithmetic flushes it.
    // LLVM would merge two tests of `own` itself into one test of its bits,
    // which does not flush, so the second test is of a sum.
    const XlaOp ordinary =
        xla::And(xla::IsFinite(own), xla::Ne(own + own, Scalar(own, 0)));
    const XlaOp factors = xla::Select(ordinary, own, Full(own, 1));
    return ProductReduction::PreprocessInput(s, {Convert(factors, xla::F64)});
  }
  Arrays BuildFinalizer(const Slices&, const State& state) const override {
    const State normal = Normalize(state);
    return {normal[kValue], Convert(normal[kExponent], xla::F64)};
  }
};

inline const XlaReduction& Choose(Of<Kind::kSplitProd>, const Spec&) {
  return Use<SplitProductReduction>();
}

inline const XlaReduction& Choose(Of<Kind::kProd>, const Spec& spec) {
  return ByResultType<ProductReduction, IntegerProductReduction>(spec);
}

}  // namespace tro

#endif  // TRO_CC_TF2XLA_REDUCTIONS_PRODUCTS_H_
