#include "cc/cpu/ids/keys.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "cc/core/large_array.h"
#include "cc/cpu/ids/sort.h"
#include "cc/cpu/parallel.h"

namespace tro::cpu {
namespace {

int CompareRows(const int64_t* a, const int64_t* b, int64_t columns) {
  for (int64_t c = 0; c < columns; ++c) {
    if (a[c] != b[c]) return a[c] < b[c] ? -1 : 1;
  }
  return 0;
}

uint64_t HashRow(const int64_t* row, int64_t columns) {
  uint64_t hash = 0;
  for (int64_t c = 0; c < columns; ++c) {
    hash = (hash + row[c]) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
    hash ^= hash >> 32;
  }
  return hash;
}

// Sorted rows, the usual case, need no hash table. Returns false at the first
// row that is out of order.
bool FindInSorted(const OccurrenceProblem& problem) {
  const auto [keys, rows, columns, positions, repeats] = problem;
  int64_t found = 0;
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t* row = keys + i * columns;
    const int order = i == 0 ? -1 : CompareRows(row - columns, row, columns);
    if (order > 0) return false;
    positions[i] = order == 0 ? positions[i - 1] : i;
    found += order == 0;
  }
  *repeats = found;
  return true;
}

// One hash table for all rows would miss the cache on every row. So the rows
// are partitioned by hash, keeping their order, into buckets whose tables each
// fit in cache.
class Hasher {
 public:
  Hasher(const OccurrenceProblem& problem, const Tuning& tuning)
      : problem_(problem),
        chunks_(problem.rows, tuning),
        buckets_(problem.rows / tuning.hashed_rows + 1),
        cursors_(chunks_.count * buckets_),
        entries_(problem.rows) {}

  void Run(const Executor& executor) {
    std::vector<int64_t> starts = {0, problem_.rows};
    if (buckets_ > 1) {
      ParallelFor(executor, chunks_.count, [&](int64_t c) {
        EachRow(c, [](int64_t& cursor, Entry) { ++cursor; });
      });
      starts = chunks_.PlaceBuckets(cursors_);
    } else {
      for (int64_t c = 0; c < chunks_.count; ++c)
        cursors_[c] = chunks_.RowsOf(c).begin;
    }
    ParallelFor(executor, chunks_.count, [&](int64_t c) {
      EachRow(c, [entries = entries_.data(), positions = problem_.positions](
                     int64_t& cursor, Entry entry) {
        entries[cursor++] = entry;
        __builtin_prefetch(entries + cursor + kCacheLine / sizeof entry, 1);
        positions[entry.position] = entry.position;
      });
    });
    std::atomic<int64_t> repeats{0};
    ParallelFor(executor, buckets_, [&](int64_t b) {
      repeats += Search(entries_.data() + starts[b], starts[b + 1] - starts[b]);
    });
    *problem_.repeats = repeats;
  }

 private:
  struct Entry {
    uint32_t hash;
    int32_t position;
  };

  // Calls f(the chunk's cursor for the row's bucket, the row's entry).
  template <typename F>
  void EachRow(int64_t chunk, F f) {
    const int64_t* const keys = problem_.keys;
    const int64_t columns = problem_.columns;
    const auto [begin, size] = chunks_.RowsOf(chunk);
    const uint64_t buckets = buckets_;
    int64_t* const cursors = cursors_.data() + chunk * buckets;
    for (int64_t i = begin; i < begin + size; ++i) {
      const uint64_t hash = HashRow(keys + i * columns, columns);
      f(cursors[(hash >> 32) * buckets >> 32],
        Entry{static_cast<uint32_t>(hash), static_cast<int32_t>(i)});
    }
  }

  // Finds the repeats in one bucket, and returns their number. The table holds
  // 1 + the place of an entry. Entries with equal hashes are only noted at
  // first, so that their keys can be prefetched before they are compared.
  int64_t Search(const Entry* entries, int64_t count) const {
    uint64_t size = 2;
    while (size < kSlotsPerKey * static_cast<uint64_t>(count)) size *= 2;
    std::vector<uint32_t> table(size);
    // Returns the first entry that matches `e`, or else inserts and returns
    // `e`.
    const auto find = [&](int64_t e, auto matches) -> int64_t {
      for (uint64_t probe = entries[e].hash;; ++probe) {
        uint32_t& slot = table[probe & (size - 1)];
        if (slot == 0) return (slot = e + 1) - 1;
        if (entries[slot - 1].hash == entries[e].hash && matches(slot - 1))
          return slot - 1;
      }
    };
    std::vector<std::pair<int32_t, int32_t>> alike;
    for (int64_t e = 0; e < count; ++e) {
      const int64_t first = find(e, [](int64_t) { return true; });
      if (first != e) alike.emplace_back(e, first);
    }
    const int64_t columns = problem_.columns;
    const auto key = [&](int64_t e) {
      return problem_.keys + entries[e].position * columns;
    };
    int64_t repeats = 0;
    for (size_t i = 0; i < alike.size(); ++i) {
      const auto ahead = alike[std::min(i + kPrefetchCells, alike.size() - 1)];
      __builtin_prefetch(key(ahead.first));
      __builtin_prefetch(key(ahead.second));
      __builtin_prefetch(problem_.positions + entries[ahead.first].position, 1);
      const int64_t e = alike[i].first;
      const auto equals = [&](int64_t other) {
        return CompareRows(key(e), key(other), columns) == 0;
      };
      const int64_t first =
          equals(alike[i].second) ? alike[i].second : find(e, equals);
      problem_.positions[entries[e].position] = entries[first].position;
      repeats += first != e;
    }
    return repeats;
  }

  const OccurrenceProblem& problem_;
  const Chunks chunks_;
  const int64_t buckets_;
  std::vector<int64_t> cursors_;  // For each chunk and bucket.
  LargeArray<Entry> entries_;
};

}  // namespace

const char* Compute(const Backend&, const OccurrenceProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  if (!FindInSorted(problem)) Hasher(problem, tuning).Run(executor);
  return nullptr;
}

const char* Compute(const Backend&, const IndexProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  const Chunks chunks(problem.groups.rows, tuning);
  std::atomic<bool> all_inside{true};
  ParallelFor(executor, chunks.count, [&](int64_t c) {
    const auto [groups, strides, ids] = problem;
    const auto* const indices = static_cast<const uint64_t*>(groups.data);
    bool inside = true;
    const auto [begin, size] = chunks.RowsOf(c);
    for (int64_t r = begin; r < begin + size; ++r) {
      uint64_t id = 0;
      for (int64_t a = 0; a < groups.rank; ++a) {
        const uint64_t index = indices[r * groups.rank + a];
        inside &= index < static_cast<uint64_t>(groups.sizes[a]);
        id += index * strides[a];
      }
      ids[r] = id;
    }
    if (!inside) all_inside = false;
  });
  return all_inside ? nullptr : kNoSuchElement;
}

}  // namespace tro::cpu
