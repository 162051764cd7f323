// The weighted mean and variance. It follows
// cc/cpu/accumulators/weighted_moments.h, which gives the reasons.

#ifndef TRO_CC_TF2XLA_REDUCTIONS_WEIGHTED_MOMENTS_H_
#define TRO_CC_TF2XLA_REDUCTIONS_WEIGHTED_MOMENTS_H_

#include "cc/tf2xla/hlo/number.h"
#include "cc/tf2xla/reductions/moments.h"

namespace tro {

// It takes only RangeScale from its base.
class WeightedMomentsReduction : public MomentsReduction {
 protected:
  // With d = x - origin, the sums of w d, w d^2, w and w x. Only a result that
  // needs float64's accuracy has the last two fields, the rounding errors of
  // kWeight and kSum.
  enum { kCentre, kHeft, kGaps, kGapSquares, kWeight, kSum, kErrors };
  using N = hlo::Number;

  State InitialValue(const Slices& s, xla::PrimitiveType) const override {
    return State(kErrors + 2 * s.precise(), s.Constant(0));
  }
  State PreprocessInput(const Slices& s, const Arrays& x) const override {
    State state(kErrors + 2 * s.precise(), Full(x[0], 0));
    state[kCentre] = x[0];
    state[kHeft] = xla::Abs(x[1]);
    // NaN unless the element and its weight are finite.
    state[kGapSquares] = (x[0] - x[0]) + (x[1] - x[1]);
    state[kWeight] = x[1];
    state[kSum] = x[0] * x[1];
    return state;
  }
  State BuildReducer(const Spec&, const State& a,
                     const State& b) const override {
    const XlaOp origin =
        xla::Select(xla::Gt(b[kHeft], a[kHeft]), b[kCentre], a[kCentre]);
    State merged = Moved(a, N(origin));
    const State other = Moved(b, N(origin));
    for (const int field : {kGaps, kGapSquares}) {
      merged[field] = merged[field] + other[field];
    }
    for (const int field : {kWeight, kSum}) {
      const State total = Total::Add(TotalAt(a, field), TotalAt(b, field));
      merged[field] = total[0];
      if (total.size() > 1) merged[ErrorOf(field)] = total[1];
    }
    const N weight = ValueAt(merged, kWeight);
    const N heft = Max(N(a[kHeft]), N(b[kHeft]));
    merged[kHeft] = Max(Abs(weight), heft).op;
    return Moved(merged,
                 Select(Abs(weight) > heft * 0.5,
                        N(origin) + N(merged[kGaps]) / weight, N(origin)));
  }
  Arrays BuildFinalizer(const Slices&, const State& state) const override {
    const N weight = ValueAt(state, kWeight);
    const N gaps(state[kGaps]);
    const auto per_weight = [&](const N& total) {
      return Select(weight == 0, 0, Fence(total) / weight).op;
    };
    return {per_weight(ValueAt(state, kSum)),
            per_weight(N(state[kGapSquares]) - Fence(gaps / weight) * gaps)};
  }

 private:
  static int ErrorOf(int field) { return kErrors + field - kWeight; }
  static State TotalAt(const State& state, int field) {
    if (state.size() == kErrors) return {state[field]};
    return {state[field], state[ErrorOf(field)]};
  }
  static N ValueAt(const State& state, int field) {
    return N(Total::Value(TotalAt(state, field)));
  }
  // The same elements, with their sums taken about another origin.
  static State Moved(State state, const N& origin) {
    const N shift = N(state[kCentre]) - origin;
    const N before(state[kGaps]);
    const N gaps = before + ValueAt(state, kWeight) * shift;
    state[kGapSquares] = state[kGapSquares] + (shift * (before + gaps)).op;
    state[kGaps] = gaps.op;
    state[kCentre] = origin.op;
    return state;
  }
};

inline const XlaReduction& Choose(Of<Kind::kWeightedMoments>, const Spec&) {
  return Use<WeightedMomentsReduction>();
}

}  // namespace tro

#endif  // TRO_CC_TF2XLA_REDUCTIONS_WEIGHTED_MOMENTS_H_
