// Recognises a reduction that the pairs traversal runs faster.

#ifndef TRO_CC_CPU_PAIRS_AS_PAIRS_H_
#define TRO_CC_CPU_PAIRS_AS_PAIRS_H_

#include <optional>
#include <vector>

#include "cc/cpu/api.h"

namespace tro::cpu {

// Returns the problem as one of pairs, if it is the cosine of each narrow point
// of one set with each of another. The result points into `batch`.
std::optional<PairProblem> AsPairs(const Problem& problem,
                                   std::vector<Axis>& batch);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_PAIRS_AS_PAIRS_H_
