#ifndef TRO_CC_CPU_PARALLEL_H_
#define TRO_CC_CPU_PARALLEL_H_

#include <cstdint>
#include <functional>

#include "cc/cpu/api.h"

namespace tro::cpu {

// Calls body(i) for each i in [0, count), on the caller and the executor's
// threads, all in IEEE 754's default floating-point mode. Throws std::bad_alloc
// if a call did.
void ParallelFor(const Executor& executor, int64_t count,
                 const std::function<void(int64_t)>& body);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_PARALLEL_H_
