// The portable lowering of the linear recurrence h = factor * h + term. It
// follows cc/cpu/accumulators/recurrence.h, which gives the reasons.

#ifndef TRO_CC_TF2XLA_SCANS_RECURRENCE_H_
#define TRO_CC_TF2XLA_SCANS_RECURRENCE_H_

#include "cc/tf2xla/hlo/total.h"
#include "cc/tf2xla/reductions/products.h"
#include "cc/tf2xla/scans/prefixes.h"

namespace tro {

// The state is a gain and then an offset, each of which is a product's state.
class Recurrence final : ProductReduction {
 public:
  // The prefixes must be precise. Returns the op's results, in float64 or
  // complex128.
  Arrays Lower(const Prefixes& s, bool terms_first, XlaOp factors,
               XlaOp terms) const {
    const auto widened = [&](XlaOp x) {
      return PreprocessInput(
          s, {MapParts(x, [](XlaOp part) { return Convert(part, xla::F64); })});
    };
    const State factor = widened(factors);
    const State term = widened(terms);
    const State one = InitialValue(s, TypeOf(factor[kValue]));
    State zero = one;
    zero[kValue] = one[kResidue];
    const State identity = Joined(one, zero);
    const Reducer reducer = [&](const State& a, const State& b) {
      return Joined(Times(Gain(a), Gain(b)),
                    Plus(Times(Offset(a), Gain(b)), Offset(b)));
    };
    const State step = Joined(factor, terms_first ? Times(term, factor) : term);
    const State own =
        terms_first ? Joined(widened(Full(factors, 1)), term) : step;
    const State state =
        s.Including(s.Before(step, identity, reducer), own, identity, reducer);

    const State h = s.spec().parameter == 0 ? Offset(state)
                                            : Plus(Offset(state), Gain(state));
    if (s.spec().kind == Kind::kRecurrence) return BuildFinalizer(s, h);
    const XlaOp exponent =
        xla::Select(IsZero(h), Full(h[kExponent], 0), h[kExponent]);
    return {h[kValue], Convert(exponent, xla::F64)};
  }

 private:
  static constexpr int kWidth = kResidue + 1;
  static State Gain(const State& state) {
    return {state.begin(), state.begin() + kWidth};
  }
  static State Offset(const State& state) {
    return {state.begin() + kWidth, state.end()};
  }
  static XlaOp IsZero(const State& x) {
    return xla::Eq(x[kValue], Scalar(x[kValue], 0));
  }

  // Zero times anything is zero.
  State Times(const State& a, const State& b) const {
    State product = BuildReducer({}, a, b);
    for (XlaOp& field : product) {
      field = xla::Select(xla::Or(IsZero(a), IsZero(b)), Full(field, 0), field);
    }
    return product;
  }
  // Brings both to the larger exponent, and adds them by two-sum.
  static State Plus(const State& a, const State& b) {
    const XlaOp top =
        xla::Select(IsZero(a), b[kExponent],
                    xla::Select(IsZero(b), a[kExponent],
                                xla::Max(a[kExponent], b[kExponent])));
    const auto aligned = [&](const State& x) {
      const XlaOp scale =
          Pow2(Between(Scalar(top, -200), x[kExponent] - top, Scalar(top, 0)));
      return State{Scale(x[kValue], scale), Scale(x[kResidue], scale)};
    };
    const State total = Total::Add(aligned(a), aligned(b));
    const XlaOp value = Total::Value(total);
    return Normalize({value, top, total[0] - value + total[1]});
  }
};

}  // namespace tro

#endif  // TRO_CC_TF2XLA_SCANS_RECURRENCE_H_
