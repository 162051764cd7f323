#include "cc/cpu/ids/sort.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "cc/core/numbers.h"
#include "cc/cpu/parallel.h"

namespace tro::cpu {
namespace {

// Calls f with an integer of this size.
template <typename F>
void VisitItem(int64_t bytes, F f) {
  bytes == 2 ? f(uint16_t{}) : bytes == 4 ? f(uint32_t{}) : f(int64_t{});
}

// Returns false if an id is too large.
template <typename Id>
bool CountRows(const Id* ids, Range rows, uint64_t segments, int shift,
               int64_t* counts) {
  bool fits = true;
  for (int64_t r = rows.begin; r < rows.begin + rows.size; ++r) {
    const int64_t id = ids[r];
    if (static_cast<uint64_t>(id) < segments) {
      ++counts[id >> shift];
    } else {
      fits &= id < 0;
    }
  }
  return fits;
}

// With no `input`, a row's item is its number.
template <typename Item, bool kHasLowBits, typename Id>
void DealRows(const Id* ids, const char* input, Range rows, int64_t* cursors,
              const Buckets& buckets) {
  // Local copies, so the compiler knows that no store of an item aliases them.
  const uint64_t segments = buckets.segments;
  const int shift = buckets.shift;
  Item* const items = reinterpret_cast<Item*>(buckets.items.data());
  uint16_t* const low_bits = buckets.low_bits.data();
  for (int64_t r = rows.begin; r < rows.begin + rows.size; ++r) {
    const int64_t id = ids[r];
    if (static_cast<uint64_t>(id) >= segments) continue;
    const int64_t place = cursors[id >> shift]++;
    Item item = r;
    if (input != nullptr) {
      std::memcpy(&item, input + r * sizeof item, sizeof item);
    }
    // Too many streams are written for the hardware to follow.
    __builtin_prefetch(reinterpret_cast<char*>(items + place) + kCacheLine, 1);
    items[place] = item;
    if (!kHasLowBits) continue;
    __builtin_prefetch(reinterpret_cast<char*>(low_bits + place) + kCacheLine,
                       1);
    low_bits[place] = id & ((1 << shift) - 1);
  }
}

template <typename Id>
const char* DealByIds(const Groups& groups, const char* input,
                      const Chunks& chunks, const Executor& executor,
                      Buckets& buckets) {
  const Id* const ids = static_cast<const Id*>(groups.data);
  const int64_t count = CeilDiv(groups.segments, int64_t{1} << buckets.shift);
  std::vector<int64_t> cursors(chunks.count * count);
  std::atomic<bool> too_large{false};
  ParallelFor(executor, chunks.count, [&](int64_t c) {
    if (!CountRows(ids, chunks.RowsOf(c), groups.segments, buckets.shift,
                   cursors.data() + c * count)) {
      too_large = true;
    }
  });
  if (too_large && !groups.drops) return kIdTooLarge;
  buckets.starts = chunks.PlaceBuckets(cursors);
  ParallelFor(executor, chunks.count, [&](int64_t c) {
    VisitItem(buckets.item_bytes, [&](auto item) {
      using Item = decltype(item);
      (buckets.shift > 0
           ? DealRows<Item, true, Id>
           : DealRows<Item, false, Id>)(ids, input, chunks.RowsOf(c),
                                        cursors.data() + c * count, buckets);
    });
  });
  return nullptr;
}

template <typename Item>
void SortBucket(const Buckets& buckets, int64_t bucket, int64_t* splits) {
  const Range rows = buckets.RowsOf(bucket);
  const Range segments = buckets.SegmentsOf(bucket);
  const uint16_t* const low_bits = buckets.low_bits.data() + rows.begin;
  std::vector<int64_t> cursors(segments.size);
  for (int64_t r = 0; r < rows.size; ++r) ++cursors[low_bits[r]];
  for (int64_t s = 0, place = rows.begin; s < segments.size; ++s) {
    splits[segments.begin + s] = place;
    place += std::exchange(cursors[s], place);
  }
  Item* const items = reinterpret_cast<Item*>(buckets.items.data());
  const std::vector<Item> dealt(items + rows.begin,
                                items + rows.begin + rows.size);
  for (int64_t r = 0; r < rows.size; ++r) {
    items[cursors[low_bits[r]]++] = dealt[r];
  }
}

}  // namespace

std::vector<int64_t> Chunks::PlaceBuckets(std::vector<int64_t>& counts) const {
  const int64_t buckets = counts.size() / count;
  std::vector<int64_t> starts = {0};
  for (int64_t b = 0, place = 0; b < buckets; ++b) {
    for (int64_t c = 0; c < count; ++c) {
      place += std::exchange(counts[c * buckets + b], place);
    }
    starts.push_back(place);
  }
  return starts;
}

const char* DealToBuckets(const Groups& groups, const char* input,
                          int64_t row_bytes, const Chunks& chunks,
                          const Executor& executor, Buckets& buckets) {
  buckets.segments = groups.segments;
  buckets.item_bytes = MovesRows(row_bytes) ? row_bytes : 8;
  while (groups.segments > kDirectSegments && buckets.shift < 16 &&
         groups.segments >> buckets.shift > kSegmentBuckets) {
    ++buckets.shift;
  }
  buckets.items = LargeArray<char>(groups.rows * buckets.item_bytes);
  if (buckets.shift > 0) buckets.low_bits = LargeArray<uint16_t>(groups.rows);
  const auto deal =
      groups.type == DType::kInt32 ? DealByIds<int32_t> : DealByIds<int64_t>;
  return deal(groups, MovesRows(row_bytes) ? input : nullptr, chunks, executor,
              buckets);
}

void SortBuckets(const Executor& executor, Buckets& buckets, int64_t* splits) {
  if (buckets.shift == 0) {
    std::copy(buckets.starts.begin(), buckets.starts.end(), splits);
    return;
  }
  ParallelFor(executor, buckets.count(), [&](int64_t bucket) {
    VisitItem(buckets.item_bytes, [&](auto item) {
      SortBucket<decltype(item)>(buckets, bucket, splits);
    });
  });
  splits[buckets.segments] = buckets.starts.back();
}

}  // namespace tro::cpu
