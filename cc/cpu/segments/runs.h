// Brings the rows of each segment together as a run, in their original order.
// Later steps see only runs, so their results depend on nothing but the input.

#ifndef TRO_CC_CPU_SEGMENTS_RUNS_H_
#define TRO_CC_CPU_SEGMENTS_RUNS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/large_array.h"
#include "cc/cpu/api.h"
#include "cc/cpu/space.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

struct Runs {
  // Segment s has the rows from splits[s] to splits[s + 1]. If they are the
  // caller's own, nothing has checked them.
  const int64_t* splits = nullptr;
  // The input's rows, or a sorted copy if a row fits a register.
  const char* values = nullptr;
  // If not null, order[i] is the row of `values` at place i of the sorted
  // order.
  const int64_t* order = nullptr;

  LargeArray<int64_t> own_splits;
  LargeArray<char> sorted;
};

// Finds the rows of a matrix in the order of the runs.
class RowFinder {
 public:
  // The caller reads or writes `bytes` from the start of each row.
  RowFinder(const Runs& runs, int64_t segments, const char* rows,
            int64_t stride, int64_t bytes)
      : rows_(rows),
        stride_(stride),
        order_(runs.order),
        last_(runs.order ? runs.splits[segments] - 1 : 0),
        fetched_(std::min(bytes, kPrefetchBytes)),
        ahead_(kPrefetchRowLines / (fetched_ / kCacheLine + 1)) {}

  // Returns the offset of the row at this place, and prefetches a later one.
  int64_t operator()(int64_t place) const {
    if (order_ == nullptr) return place * stride_;
    const char* later =
        rows_ + order_[std::min(place + ahead_, last_)] * stride_;
    for (int64_t at = 0; at < fetched_; at += kCacheLine)
      __builtin_prefetch(later + at);
    // A row need not be aligned, so its last byte may be on one more line.
    __builtin_prefetch(later + fetched_ - 1);
    return order_[place] * stride_;
  }

 private:
  const char* const rows_;
  const int64_t stride_;
  const int64_t* const order_;
  const int64_t last_;
  const int64_t fetched_;
  const int64_t ahead_;
};

// Returns null or an error. Without `may_sort`, ids that are out of order give
// kNotOrdered.
const char* FindRuns(const Groups& groups, const char* input, int64_t row_bytes,
                     bool may_sort, const Tuning& tuning,
                     const Executor& executor, Runs& runs);

// The first segment s with splits[s] + s >= work. Tasks are cut by this
// measure, so that both rows and segments count as work.
int64_t SegmentAt(const Runs& runs, int64_t segments, uint64_t work);

// Whether the splits never fall, and stay within the rows.
bool AreValidSplits(const Groups& groups, const int64_t* splits);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_SEGMENTS_RUNS_H_
