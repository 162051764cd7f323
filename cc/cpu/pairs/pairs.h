// The pairs traversal: the distance or the cosine from each point of one set to
// each of another, or the distance's gradient, a tile of pairs at a time. No
// difference is stored.

#ifndef TRO_CC_CPU_PAIRS_PAIRS_H_
#define TRO_CC_CPU_PAIRS_PAIRS_H_

#include "cc/cpu/api.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

// Returns null, and may throw std::bad_alloc.
const char* Compute(const Backend& backend, const PairProblem& problem,
                    const Tuning& tuning, const Executor& executor);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_PAIRS_PAIRS_H_
