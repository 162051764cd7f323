#include "cc/cpu/segments/runs.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "cc/cpu/ids/sort.h"
#include "cc/cpu/parallel.h"

namespace tro::cpu {
namespace {

// A reader gives each row's segment: -1 or `segments` for a dropped row, and
// kBroken for one that rules out reading the rows in place. With kReadsBlocks
// it can also take kIdBlock rows at once.
constexpr int64_t kBroken = -2;

template <typename Id>
struct IdReader {
  static constexpr bool kReadsBlocks = true;
  int64_t operator()(int64_t row) const {
    return std::clamp<int64_t>(ids[row], -1, segments);
  }
  // Whether a block of rows goes on with the run of the row before it.
  bool Continues(int64_t row) const {
    const Id id = ids[row - 1];
    if (ids[row + kIdBlock - 1] != id) return false;
    Id differences = 0;
    for (int i = 0; i < kIdBlock; ++i) differences |= ids[row + i] ^ id;
    return differences == 0;
  }
  // If a block of rows is in order and within the segments [low, high), writes
  // the end of each row's segment and returns true.
  bool MarkEnds(int64_t row, int64_t low, int64_t high, int64_t* ends) const {
    const Id* const block = ids + row;
    Id falls = 0;
    for (int i = 0; i < kIdBlock; ++i) falls |= block[i] < block[i - 1];
    if (falls || block[0] < low || block[kIdBlock - 1] >= high) return false;
#pragma GCC unroll 16
    for (int i = 0; i < kIdBlock; ++i) ends[block[i]] = row + i + 1;
    return true;
  }

  const Id* ids;
  int64_t segments;
};

// IdReader for the first column of a matrix.
struct ColumnReader {
  int64_t operator()(int64_t row) const {
    __builtin_prefetch(reinterpret_cast<const char*>(ids + row * columns) +
                       kLonePrefetchBytes);
    return std::clamp<int64_t>(ids[row * columns], -1, segments);
  }
  static constexpr bool kReadsBlocks = false;

  const int64_t* ids;
  int64_t columns;
  int64_t segments;
};

struct IndexReader {
  int64_t operator()(int64_t row) const {
    const int64_t rank = groups.rank;
    const int64_t* index =
        static_cast<const int64_t*>(groups.data) + row * rank;
    const int64_t* last = row > 0 ? index - rank : index;
    bool inside = true;
    bool follows = row == 0;
    for (int64_t a = rank - 1; a >= 0; --a) {
      inside &= static_cast<uint64_t>(index[a]) <
                static_cast<uint64_t>(groups.sizes[a]);
      follows = (index[a] > last[a]) | ((index[a] == last[a]) & follows);
    }
    uint64_t id = 0;
    for (int64_t a = 0; a < groups.kept; ++a)
      id = id * groups.sizes[a] + index[a];
    return inside & follows ? static_cast<int64_t>(id) : kBroken;
  }
  static constexpr bool kReadsBlocks = false;

  Groups groups;
};

// IndexReader for the usual case, a sparse matrix reduced along its rows. It
// checks the order of columns within a row, and the caller checks the order of
// rows.
struct MatrixReader {
  int64_t operator()(int64_t row) const {
    const uint64_t* index = indices + 2 * row;
    __builtin_prefetch(reinterpret_cast<const char*>(index) +
                       kLonePrefetchBytes);
    const bool follows =
        row == 0 || ((index[0] != index[-2]) | (index[1] > index[-1]));
    return follows & (index[0] < rows) & (index[1] < columns)
               ? static_cast<int64_t>(index[0])
               : kBroken;
  }
  static constexpr bool kReadsBlocks = false;

  const uint64_t* indices;
  uint64_t rows;
  uint64_t columns;
};

// Writes the splits for a chunk of rows, or returns false if they are out of
// order. `first_id` is the segment of the chunk's first row, and `end_id` that
// of the next chunk's first row. It writes the ends of the segments in
// [first_id, end_id).
//
// A branch on a change of segment would be mispredicted for each short run. So
// every row writes its segment's end, and a running maximum then gives an empty
// segment the end of the one before.
template <typename Reader>
bool SplitChunk(const Reader read, Range rows, int64_t first_id, int64_t end_id,
                int64_t* splits) {
  int64_t* const ends = splits + 1;
  const int64_t end = rows.begin + rows.size;
  std::fill(ends + first_id, ends + end_id, 0);
  int64_t row = rows.begin, id = first_id;
  const auto has_block = [&](int64_t at) {
    return at > 0 && at + kIdBlock <= end;
  };
  const auto continues = [&]([[maybe_unused]] int64_t at) {
    if constexpr (Reader::kReadsBlocks) {
      return has_block(at) && read.Continues(at) && read(at) == id;
    }
    return false;
  };
  while (row < end && id < end_id) {
    if (continues(row)) {
      ends[id] = row += kIdBlock;
      continue;
    }
    if constexpr (Reader::kReadsBlocks) {
      if (has_block(row) && read.MarkEnds(row, id, end_id, ends)) {
        row += kIdBlock;
        id = read(row - 1);
        continue;
      }
    }
    for (const int64_t stop = std::min(end, row + kIdBlock); row < stop;
         ++row) {
      const int64_t next = read(row);
      if (__builtin_expect(next < id || next >= end_id, 0)) {
        if (next != end_id) return false;
        id = next;
        break;
      }
      ends[id = next] = row + 1;
    }
  }
  for (int64_t s = first_id, latest = 0; s < end_id; ++s) {
    ends[s] = latest = std::max(latest, +ends[s]);
  }
  // The remaining rows must all be in the next chunk's first segment, whose end
  // a later chunk writes.
  for (; row < end; ++row) {
    if (continues(row)) {
      row += kIdBlock - 1;
    } else if (read(row) != id) {
      return false;
    }
  }
  return true;
}

// Writes the splits of rows that are already sorted by segment. Returns false,
// usually early, if they are not.
template <typename Reader>
bool SplitSorted(const Reader& read, const Chunks& chunks, int64_t segments,
                 const Executor& executor, int64_t* splits) {
  // Each chunk writes only the splits up to the next one's first segment.
  std::vector<int64_t> firsts;
  for (int64_t c = 0; c < chunks.count; ++c) {
    firsts.push_back(chunks.rows == 0 ? segments
                                      : read(chunks.RowsOf(c).begin));
  }
  firsts.push_back(segments);
  if (firsts[0] == kBroken || !std::is_sorted(firsts.begin(), firsts.end())) {
    return false;
  }
  std::fill_n(splits, firsts[0] + 1, 0);
  std::atomic<bool> sorted{true};
  ParallelFor(executor, chunks.count, [&](int64_t c) {
    if (sorted &&
        !SplitChunk(read, chunks.RowsOf(c), firsts[c], firsts[c + 1], splits)) {
      sorted = false;
    }
  });
  return sorted;
}

template <typename Id>
const char* GroupByIds(const Groups& groups, int64_t row_bytes, bool may_sort,
                       const Chunks& chunks, const Executor& executor,
                       Runs& runs) {
  const IdReader<Id> read{static_cast<const Id*>(groups.data), groups.segments};
  if (SplitSorted(read, chunks, groups.segments, executor,
                  runs.own_splits.data())) {
    const bool beyond = runs.splits[groups.segments] < groups.rows;
    return beyond && !groups.drops ? kIdTooLarge : nullptr;
  }
  if (!may_sort) return kNotOrdered;
  Buckets buckets;
  if (const char* error = DealToBuckets(groups, runs.values, row_bytes, chunks,
                                        executor, buckets)) {
    return error;
  }
  SortBuckets(executor, buckets, runs.own_splits.data());
  runs.sorted = std::move(buckets.items);
  if (MovesRows(row_bytes) && runs.values != nullptr) {
    runs.values = runs.sorted.data();
  } else {
    runs.order = reinterpret_cast<const int64_t*>(runs.sorted.data());
  }
  return nullptr;
}

}  // namespace

int64_t SegmentAt(const Runs& runs, int64_t segments, uint64_t work) {
  return FirstWhere(0, segments, [&](int64_t s) {
    return static_cast<uint64_t>(runs.splits[s]) + s >= work;
  });
}

bool AreValidSplits(const Groups& groups, const int64_t* splits) {
  // A negative split or length sets the sign bit. With no branch, the loop can
  // be vectorised.
  uint64_t signs = splits[0];
  for (int64_t s = 0; s < groups.segments; ++s) {
    signs |= splits[s + 1] | (static_cast<uint64_t>(splits[s + 1]) - splits[s]);
  }
  return signs >> 63 == 0 && splits[groups.segments] <= groups.rows;
}

const char* FindRuns(const Groups& groups, const char* input, int64_t row_bytes,
                     bool may_sort, const Tuning& tuning,
                     const Executor& executor, Runs& runs) {
  runs.values = input;
  if (groups.grouping == Grouping::kSplits) {
    runs.splits = static_cast<const int64_t*>(groups.data);
    return nullptr;
  }
  runs.own_splits = LargeArray<int64_t>(groups.segments + 1);
  runs.splits = runs.own_splits.data();
  const Chunks chunks(groups.rows, tuning);
  if (groups.columns > 0) {
    const ColumnReader read{static_cast<const int64_t*>(groups.data),
                            groups.columns, groups.segments};
    if (SplitSorted(read, chunks, groups.segments, executor,
                    runs.own_splits.data()) &&
        runs.splits[groups.segments] == groups.rows) {
      return nullptr;
    }
    const LargeArray<int64_t> ids(groups.rows);
    for (int64_t r = 0; r < groups.rows; ++r) ids.data()[r] = groups.IdAt(r);
    Groups column = groups;
    column.data = ids.data();
    column.columns = 0;
    return GroupByIds<int64_t>(column, row_bytes, may_sort, chunks, executor,
                               runs);
  }
  if (groups.grouping == Grouping::kIds) {
    const auto group = groups.type == DType::kInt32 ? GroupByIds<int32_t>
                                                    : GroupByIds<int64_t>;
    return group(groups, row_bytes, may_sort, chunks, executor, runs);
  }
  const auto split = [&](const auto& read) {
    return SplitSorted(read, chunks, groups.segments, executor,
                       runs.own_splits.data());
  };
  const bool ordered =
      groups.rank == 2 && groups.kept == 1
          ? split(MatrixReader{static_cast<const uint64_t*>(groups.data),
                               static_cast<uint64_t>(groups.sizes[0]),
                               static_cast<uint64_t>(groups.sizes[1])})
          : split(IndexReader{groups});
  return ordered ? nullptr : kNotOrdered;
}

}  // namespace tro::cpu
