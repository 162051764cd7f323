// The XLA hooks of every reduction.

#ifndef TRO_CC_TF2XLA_REDUCTIONS_ALL_H_
#define TRO_CC_TF2XLA_REDUCTIONS_ALL_H_

#include "cc/tf2xla/reductions/cosine.h"
#include "cc/tf2xla/reductions/euclidean_norm.h"
#include "cc/tf2xla/reductions/exponentials.h"
#include "cc/tf2xla/reductions/extremes.h"
#include "cc/tf2xla/reductions/moments.h"
#include "cc/tf2xla/reductions/positions.h"
#include "cc/tf2xla/reductions/products.h"
#include "cc/tf2xla/reductions/sums.h"
#include "cc/tf2xla/reductions/weighted_moments.h"

namespace tro {

template <Kind kKind>
const XlaReduction& ChooseOne(const Spec& spec) {
  // If no Choose matches here, the op's row in the table has no hooks yet.
  return Choose(Of<kKind>(), spec);
}

// The hooks for this kind of reduction and these dtypes.
inline const XlaReduction& ReductionFor(const Spec& spec) {
  using Chooser = const XlaReduction& (*)(const Spec&);
  static constexpr auto kChoosers = ForEveryKind<Chooser, Family::kReduction>(
      [](auto kind) { return &ChooseOne<decltype(kind)::value>; });
  return kChoosers[static_cast<int>(spec.kind)](spec);
}

}  // namespace tro

#endif  // TRO_CC_TF2XLA_REDUCTIONS_ALL_H_
