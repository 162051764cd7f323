// The scan traversal: it gives a result for each prefix of each slice. It knows
// an accumulator only as a Kernel.

#ifndef TRO_CC_CPU_SCAN_SCAN_H_
#define TRO_CC_CPU_SCAN_SCAN_H_

#include "cc/cpu/api.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

// Returns null, or why there is no result. It may throw std::bad_alloc.
const char* Compute(const Backend& backend, const ScanProblem& problem,
                    const Tuning& tuning, const Executor& executor);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_SCAN_SCAN_H_
