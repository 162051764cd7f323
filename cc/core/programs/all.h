// The program of every map and list op, for a back end to run.

#ifndef TRO_CC_CORE_PROGRAMS_ALL_H_
#define TRO_CC_CORE_PROGRAMS_ALL_H_

#include "cc/core/programs/channel_norm.h"
#include "cc/core/programs/cross_entropy.h"
#include "cc/core/programs/euclidean.h"
#include "cc/core/programs/layer_norm.h"
#include "cc/core/programs/orders.h"
#include "cc/core/programs/products.h"
#include "cc/core/programs/softmax.h"
#include "cc/core/programs/weighted_moments.h"

namespace tro::programs {

template <Kind kKind, typename S>
void RunOne(S& s) {
  // If no Run matches here, the op's row in the table has no program yet.
  Run(Of<kKind>(), s);
}

// Runs the program of an op of this family, which is kMap or kList.
template <Family kFamily, typename S>
void RunProgram(Kind kind, S& s) {
  static constexpr auto kPrograms = ForEveryKind<void (*)(S&), kFamily>(
      [](auto each) { return &RunOne<decltype(each)::value, S>; });
  kPrograms[static_cast<int>(kind)](s);
}

}  // namespace tro::programs

#endif  // TRO_CC_CORE_PROGRAMS_ALL_H_
