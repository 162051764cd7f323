// Reduces narrow rows whose ids are in no order, without sorting them. Each row
// is folded straight into a table with states for each segment.

#ifndef TRO_CC_CPU_SEGMENTS_SCATTER_H_
#define TRO_CC_CPU_SEGMENTS_SCATTER_H_

#include "cc/cpu/api.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

// Whether the rows are enough for each chunk of them to have its own table of
// all the segments. TablesFor then gives the number of chunks.
bool RepaysTables(const Groups& groups);
int64_t TablesFor(const Groups& groups, const Tuning& tuning);

// Whether the state is small, and the rows are narrow and repay a table.
bool CanScatter(const Backend& backend, const SegmentProblem& problem);

// Whether the segments are so short that this pays for ordered ids too.
bool ScattersInOrder(const Groups& groups);

// The caller must run the sorted traversal: the table would be too large, or a
// float64 result may have left the range, and only that traversal can redo a
// segment at another scale.
inline constexpr char kMustSort[] = "the rows must be sorted";

// Returns null, kMustSort or an error.
const char* Scatter(const Backend& backend, const SegmentProblem& problem,
                    const Tuning& tuning, const Executor& executor);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_SEGMENTS_SCATTER_H_
