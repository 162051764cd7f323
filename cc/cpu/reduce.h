#ifndef TRO_CC_CPU_REDUCE_H_
#define TRO_CC_CPU_REDUCE_H_

#include "cc/cpu/api.h"
#include "cc/cpu/backend.h"

namespace tro::cpu {

// The loop nest of every reduction. Returns null, or why there is no result.
const char* Reduce(const Backend& backend, const Problem& problem,
                   const Executor& executor);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_REDUCE_H_
