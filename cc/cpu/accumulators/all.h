// The accumulators of every op, for a traversal to make its kernels from.

#ifndef TRO_CC_CPU_ACCUMULATORS_ALL_H_
#define TRO_CC_CPU_ACCUMULATORS_ALL_H_

#include "cc/cpu/accumulators/cosine.h"
#include "cc/cpu/accumulators/euclidean_norm.h"
#include "cc/cpu/accumulators/exponentials.h"
#include "cc/cpu/accumulators/extremes.h"
#include "cc/cpu/accumulators/moments.h"
#include "cc/cpu/accumulators/positions.h"
#include "cc/cpu/accumulators/products.h"
#include "cc/cpu/accumulators/sums.h"
#include "cc/cpu/accumulators/weighted_moments.h"

namespace tro::cpu::TRO_ISA {

template <typename Loops, Kind kKind>
Kernel KernelOf(const Spec& spec, Use use) {
  // If no Choose matches here, the op's row in kOps has no accumulator yet.
  return Choose(Of<kKind>(), Choice<Loops, kKind>{spec, use});
}

template <typename Loops>
Kernel ChooseKernel(const Spec& spec, Use use) {
  static constexpr auto kChoosers =
      ForEveryKind<Kernel (*)(const Spec&, Use), Family::kReduction>(
          [](auto kind) { return &KernelOf<Loops, decltype(kind)::value>; });
  return kChoosers[static_cast<int>(spec.kind)](spec, use);
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_ACCUMULATORS_ALL_H_
