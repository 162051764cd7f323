// A stable counting sort of rows by their ids. With many segments it has two
// levels: rows are dealt into buckets by the ids' high bits, and each bucket is
// then sorted in cache by the low bits.

#ifndef TRO_CC_CPU_IDS_SORT_H_
#define TRO_CC_CPU_IDS_SORT_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/large_array.h"
#include "cc/cpu/api.h"
#include "cc/cpu/space.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

// The rows, cut into pieces for the threads.
struct Chunks {
  Chunks(int64_t rows, const Tuning& tuning)
      : rows(rows),
        count(std::clamp<int64_t>(rows / tuning.task_elements, 1, kIdChunks)) {}
  Range RowsOf(int64_t chunk) const { return ShareOf({0, rows}, chunk, count); }

  // For a stable partition into buckets. `counts` has each chunk's rows in each
  // bucket, and gets the place of the first of them. Returns the place at which
  // each bucket starts, and then the end of the last.
  std::vector<int64_t> PlaceBuckets(std::vector<int64_t>& counts) const;

  int64_t rows;
  int64_t count;
};

// Whether the sort moves a row itself. Otherwise it moves the row's number, as
// an int64.
constexpr bool MovesRows(int64_t row_bytes) {
  return row_bytes == 2 || row_bytes == 4 || row_bytes == 8;
}

// The rows after the first level, less those that are dropped.
struct Buckets {
  int64_t count() const { return starts.size() - 1; }
  Range RowsOf(int64_t bucket) const {
    return {starts[bucket], starts[bucket + 1] - starts[bucket]};
  }
  Range SegmentsOf(int64_t bucket) const {
    const int64_t first = bucket << shift;
    return {first, std::min(int64_t{1} << shift, segments - first)};
  }

  int64_t segments;
  int64_t item_bytes;
  // An id's bucket is id >> shift. If that is the id, `low_bits` is empty.
  int shift = 0;
  std::vector<int64_t> starts;
  LargeArray<char> items;
  LargeArray<uint16_t> low_bits;
};

// The first level. Returns null or kIdTooLarge.
const char* DealToBuckets(const Groups& groups, const char* input,
                          int64_t row_bytes, const Chunks& chunks,
                          const Executor& executor, Buckets& buckets);

// The second level. It writes where each segment starts, and the last one ends.
void SortBuckets(const Executor& executor, Buckets& buckets, int64_t* splits);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_IDS_SORT_H_
