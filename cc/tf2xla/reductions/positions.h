// argmax and argmin.

#ifndef TRO_CC_TF2XLA_REDUCTIONS_POSITIONS_H_
#define TRO_CC_TF2XLA_REDUCTIONS_POSITIONS_H_

#include "cc/tf2xla/reduction.h"

namespace tro {

// The state is the best element and its position. Of equal elements the earlier
// wins, so merges commute. No element has the largest position, which therefore
// stands for none.
template <bool kLargest>
class FirstExtremeReduction : public XlaReduction {
 protected:
  Work WorkPerElement() const override { return Work::kCheap; }
  bool IsExact() const override { return true; }
  enum { kBest, kPosition };

  State InitialValue(const Slices& s, xla::PrimitiveType type) const override {
    return {(kLargest ? xla::MinValue : xla::MaxValue)(s.builder(), type),
            xla::MaxValue(s.builder(), s.Counter())};
  }
  State PreprocessInput(const Slices& s, const Arrays& x) const override {
    return {x[0], s.Positions()};
  }
  State BuildReducer(const Spec&, const State& a,
                     const State& b) const override {
    const XlaOp is_earlier = xla::And(xla::Not(Beats(a[kBest], b[kBest])),
                                      xla::Lt(b[kPosition], a[kPosition]));
    const XlaOp wins = xla::Or(Beats(b[kBest], a[kBest]), is_earlier);
    return {xla::Select(wins, b[kBest], a[kBest]),
            xla::Select(wins, b[kPosition], a[kPosition])};
  }
  Arrays BuildFinalizer(const Slices& s, const State& state) const override {
    const XlaOp position = state[kPosition];
    if (!s.mask().valid()) return {position};
    const XlaOp none = xla::MaxValue(s.builder(), s.Counter());
    return {xla::Select(xla::Lt(position, none), position, Full(position, -1))};
  }

 private:
  // Whether `a` is better than `b`, or is NaN where `b` is not.
  static XlaOp Beats(XlaOp a, XlaOp b) {
    return xla::And(xla::Not(kLargest ? xla::Le(a, b) : xla::Ge(a, b)),
                    xla::Eq(b, b));
  }
};

inline const XlaReduction& Choose(Of<Kind::kArgMax>, const Spec&) {
  return Use<FirstExtremeReduction<true>>();
}

inline const XlaReduction& Choose(Of<Kind::kArgMin>, const Spec&) {
  return Use<FirstExtremeReduction<false>>();
}

}  // namespace tro

#endif  // TRO_CC_TF2XLA_REDUCTIONS_POSITIONS_H_
