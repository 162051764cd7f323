// Work on the rows of an int64 matrix, such as the indices of a sparse tensor.

#ifndef TRO_CC_CPU_IDS_KEYS_H_
#define TRO_CC_CPU_IDS_KEYS_H_

#include "cc/cpu/api.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

// Each takes time in proportion to the input, in whatever order the rows come.
// They return null or an error, and may throw std::bad_alloc.
const char* Compute(const Backend& backend, const OccurrenceProblem& problem,
                    const Tuning& tuning, const Executor& executor);
const char* Compute(const Backend& backend, const IndexProblem& problem,
                    const Tuning& tuning, const Executor& executor);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_IDS_KEYS_H_
