// The traversals of rows that are looked up by id, which copy no row.

#ifndef TRO_CC_CPU_BAGS_BAGS_H_
#define TRO_CC_CPU_BAGS_BAGS_H_

#include <optional>

#include "cc/cpu/api.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

// Each returns null, or why there is no result.
const char* Compute(const Backend& backend, const BagProblem& problem,
                    const Tuning& tuning, const Executor& executor);
const char* Compute(const Backend& backend, const RowDotProblem& problem,
                    const Tuning& tuning, const Executor& executor);

// Returns the problem as one of bags, if it is a sum or a mean of short
// segments of wide rows. Those are quickest to add where they lie.
std::optional<BagProblem> AsBags(const SegmentProblem& problem);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_BAGS_BAGS_H_
