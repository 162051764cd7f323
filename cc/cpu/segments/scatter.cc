#include "cc/cpu/segments/scatter.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "cc/core/numbers.h"
#include "cc/cpu/ids/sort.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/segments/tables.h"

namespace tro::cpu {
namespace {

class Scatterer {
 public:
  Scatterer(const Backend& backend, const SegmentProblem& problem)
      : backend_(backend),
        problem_(problem),
        groups_(problem.groups),
        tabulator_(backend, problem) {}

  int64_t TableBytes() const { return tabulator_.BytesOf(groups_.segments); }

  // Each task takes a chunk of the rows, and the tables are then merged.
  void RunInChunks(int64_t chunks, const Executor& executor) {
    std::vector<Table> tables(chunks);
    const Range all{0, groups_.segments};
    ParallelFor(executor, chunks, [&](int64_t chunk) {
      tables[chunk] = FoldByIds(ShareOf({0, groups_.rows}, chunk, chunks), all);
    });
    const int64_t tasks = Tasks();
    ParallelFor(executor, tasks, [&](int64_t task) {
      Finish(tables, 0, ShareOf(all, task, tasks));
    });
  }

  // Each thread takes a part of the segments, and reads all the ids to find its
  // rows. A segment's rows are folded in their order, however many parts there
  // are.
  void RunInParts(const Executor& executor) {
    const int64_t parts =
        std::min({executor.threads, kMostParts, groups_.segments});
    ParallelFor(executor, parts, [&](int64_t part) {
      const Range segments = ShareOf({0, groups_.segments}, part, parts);
      Reduce({0, groups_.rows}, segments,
             [&](Range rows) { return FoldByIds(rows, segments); });
    });
  }

  // If the ids are in order, a part's rows are found by bisection, and its
  // table can be small. Returns false, usually early, if a row is not where
  // expected.
  bool RunInOrder(const Executor& executor) {
    const int64_t parts = Tasks();
    std::vector<int64_t> starts(parts + 1, groups_.rows);
    starts[0] = 0;
    for (int64_t part = 1; part < parts; ++part) {
      const int64_t first = ShareOf({0, groups_.segments}, part, parts).begin;
      starts[part] =
          FirstWhere(starts[part - 1], groups_.rows,
                     [&](int64_t row) { return groups_.IdAt(row) >= first; });
    }
    std::atomic<bool> in_order{true};
    ParallelFor(executor, parts, [&](int64_t part) {
      if (!in_order) return;
      const Range segments = ShareOf({0, groups_.segments}, part, parts);
      Reduce({starts[part], starts[part + 1] - starts[part]}, segments,
             [&](Range rows) { return FoldByIds(rows, segments, &in_order); });
    });
    out_of_range_ = out_of_range_ && in_order;
    return in_order;
  }

  // For a table that is too large for the cache. The rows are first dealt into
  // buckets of segments, each of which has a small table.
  void RunInBuckets(const Tuning& tuning, const Executor& executor) {
    Buckets buckets;
    if (DealToBuckets(groups_, static_cast<const char*>(problem_.input),
                      problem_.width * SizeOf(problem_.spec.input),
                      Chunks(groups_.rows, tuning), executor,
                      buckets) != nullptr) {
      too_large_ = true;
      return;
    }
    ParallelFor(executor, buckets.count(), [&](int64_t bucket) {
      const Range segments = buckets.SegmentsOf(bucket);
      const auto find = [&](Range tile, uint32_t* cells, uint32_t*) {
        std::copy_n(buckets.low_bits.data() + tile.begin, tile.size, cells);
        return tile.size;
      };
      Reduce(buckets.RowsOf(bucket), segments, [&](Range rows) {
        return tabulator_.Fold(buckets.items.data(), rows, segments.size, find);
      });
    });
  }

  const char* Outcome() const {
    if (too_large_ && !groups_.drops) return kIdTooLarge;
    return out_of_range_ && problem_.spec.input == DType::kFloat64 ? kMustSort
                                                                   : nullptr;
  }

 private:
  int64_t Tasks() const {
    return CeilDiv(groups_.segments * problem_.width,
                   kFinishLanes * kTilesPerFinish);
  }

  // Folds the input's rows that are in these segments. If `all_kept` is given,
  // any other row clears it and ends the work.
  Table FoldByIds(Range rows, Range segments,
                  std::atomic<bool>* all_kept = nullptr) {
    const auto find = [&](Range tile, uint32_t* cells,
                          uint32_t* places) -> int64_t {
      if (all_kept != nullptr && !*all_kept) return 0;
      if (!backend_.find_cells(groups_, tile.begin, tile.size, cells)) {
        too_large_ = true;
      }
      if (segments.size == groups_.segments) return tile.size;
      const int64_t kept = backend_.keep_cells(segments.begin, segments.size,
                                               tile.size, cells, places);
      if (all_kept != nullptr && kept < tile.size) *all_kept = false;
      return kept;
    };
    return tabulator_.Fold(static_cast<const char*>(problem_.input), rows,
                           segments.size, find);
  }

  // Writes the results of these segments. `fold` gives the table of some rows.
  template <typename F>
  void Reduce(Range rows, Range segments, F fold) {
    std::vector<Table> tables(rows.size / kMostSerialRows + 1);
    for (size_t t = 0; t < tables.size(); ++t) {
      tables[t] = fold(ShareOf(rows, t, tables.size()));
    }
    Finish(tables, segments.begin, segments);
  }

  void Finish(const std::vector<Table>& tables, int64_t origin,
              Range segments) {
    if (tabulator_.Finish(tables.data(), tables.size(), origin, segments)) {
      out_of_range_ = true;
    }
  }

  const Backend& backend_;
  const SegmentProblem& problem_;
  const Groups& groups_;
  const Tabulator tabulator_;
  std::atomic<bool> too_large_{false};
  std::atomic<bool> out_of_range_{false};
};

bool HasCells(const Groups& groups) {
  return groups.grouping == Grouping::kIds && groups.segments < INT32_MAX;
}

}  // namespace

bool RepaysTables(const Groups& groups) {
  return HasCells(groups) && groups.segments <= groups.rows / kRowsPerCell;
}

int64_t TablesFor(const Groups& groups, const Tuning& tuning) {
  const int64_t least_rows =
      std::max(kRowsPerCell * (groups.segments + 1), tuning.task_elements);
  const int64_t least = groups.rows < tuning.parallel_elements ? 1 : 2;
  return std::max(CeilDiv(groups.rows, kMostSerialRows),
                  std::clamp(groups.rows / least_rows, least, kMostTables));
}

bool CanScatter(const Backend& backend, const SegmentProblem& problem) {
  const Spec& spec = problem.spec;
  const Groups& groups = problem.groups;
  const OpInfo& op = InfoOf(spec.kind);
  return HasCells(groups) && groups.segments > 0 &&
         groups.segments <= kCellsPerRow * groups.rows && problem.width > 0 &&
         problem.width <= kMaxScatterWidth && !IsComplex(spec.input) &&
         op.slice_result_count() == 1 &&
         (problem.length == 0 || op.IgnoresZeros(spec.parameter)) &&
         backend.choose(SpecForTables(spec), Use::kSegments).fold_scattered !=
             nullptr;
}

bool ScattersInOrder(const Groups& groups) {
  return groups.rows < kScatteredRun * groups.segments;
}

const char* Scatter(const Backend& backend, const SegmentProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  const Groups& groups = problem.groups;
  Scatterer scatterer(backend, problem);
  if (ScattersInOrder(groups) && scatterer.RunInOrder(executor)) {
    return scatterer.Outcome();
  }
  const int64_t bytes = scatterer.TableBytes();
  if (bytes > tuning.table_bytes && groups.segments > kDirectSegments &&
      MovesRows(problem.width * SizeOf(problem.spec.input))) {
    scatterer.RunInBuckets(tuning, executor);
  } else if (bytes > 2 * tuning.table_bytes) {
    return kMustSort;
  } else if (RepaysTables(groups)) {
    scatterer.RunInChunks(TablesFor(groups, tuning), executor);
  } else {
    scatterer.RunInParts(executor);
  }
  return scatterer.Outcome();
}

}  // namespace tro::cpu
