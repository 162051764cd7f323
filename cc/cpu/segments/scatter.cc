#include "cc/cpu/segments/scatter.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <vector>

#include "cc/core/large_array.h"
#include "cc/core/numbers.h"
#include "cc/cpu/ids/sort.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/reduce/plan.h"
#include "cc/cpu/reduce/states.h"

namespace tro::cpu {
namespace {

// A table's cell may take all of its rows in series. After 2^24 positive terms
// or factors, float64 still has 53 - 24 = 29 good bits.
constexpr int64_t kMostSerialRows = 1 << 24;

// For the same reason the accuracy is raised: to a compensated sum if the terms
// can cancel, and otherwise to at least 32 bits.
Spec SpecFor(Spec spec) {
  const bool cannot_cancel = InfoOf(spec.kind).Has(kCannotCancel);
  spec.accuracy_bits = std::max(spec.accuracy_bits, cannot_cancel ? 32 : 64);
  return spec;
}

// What some rows add to some segments. Each segment has a state for each
// column, and a state's fields lie together.
struct Table {
  LargeArray<uint64_t> states;
  LargeArray<uint32_t> counts;
};

class Scatterer {
 public:
  Scatterer(const Backend& backend, const SegmentProblem& problem)
      : backend_(backend),
        problem_(problem),
        groups_(problem.groups),
        width_(problem.width),
        row_bytes_(width_ * SizeOf(problem.spec.input)),
        spec_(SpecFor(problem.spec)),
        kernel_(backend.choose(spec_, Use::kSegments)),
        counted_(InfoOf(spec_.kind).Has(kNeedsCount) || problem.has_empty) {}

  // Each task takes a chunk of the rows, and the tables are then merged.
  void RunInChunks(int64_t chunks, const Executor& executor) {
    std::vector<Table> tables(chunks);
    const Range all{0, groups_.segments};
    ParallelFor(executor, chunks, [&](int64_t chunk) {
      tables[chunk] = FoldByIds(Share(groups_.rows, chunk, chunks), all);
    });
    const int64_t tasks = Tasks();
    ParallelFor(executor, tasks, [&](int64_t task) {
      Finish(tables.data(), chunks, 0, Share(all.size, task, tasks));
    });
  }

  // Each thread takes a part of the segments, and reads all the ids to find its
  // rows. A segment's rows are folded in their order, however many parts there
  // are.
  void RunInParts(const Executor& executor) {
    const int64_t parts =
        std::min({executor.threads, kMostParts, groups_.segments});
    ParallelFor(executor, parts, [&](int64_t part) {
      const Range segments = Share(groups_.segments, part, parts);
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
      starts[part] = FirstRowFrom(starts[part - 1],
                                  Share(groups_.segments, part, parts).begin);
    }
    std::atomic<bool> in_order{true};
    ParallelFor(executor, parts, [&](int64_t part) {
      if (!in_order) return;
      const Range segments = Share(groups_.segments, part, parts);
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
                      row_bytes_, Chunks(groups_.rows, tuning), executor,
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
        return Fold(buckets.items.data(), rows, segments.size, find);
      });
    });
  }

  int64_t TableBytes() const {
    return groups_.segments * width_ * kernel_.fields * 8;
  }

  const char* Outcome() const {
    if (too_large_ && !groups_.drops) return kIdTooLarge;
    return out_of_range_ && spec_.input == DType::kFloat64 ? kMustSort
                                                           : nullptr;
  }

 private:
  static Range Share(int64_t size, int64_t index, int64_t shares) {
    const int64_t begin = size * index / shares;
    return {begin, size * (index + 1) / shares - begin};
  }

  int64_t Tasks() const {
    return CeilDiv(groups_.segments * width_, kFinishLanes * kTilesPerFinish);
  }

  // The first row from `low` on whose id is at least `segment`.
  int64_t FirstRowFrom(int64_t low, int64_t segment) const {
    for (int64_t high = groups_.rows; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      if (groups_.IdAt(middle) < segment) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  // A table with one more segment, for the rows that are dropped.
  Table EmptyTable(int64_t segments) const {
    const int64_t size = (segments + 1) * width_ * kernel_.fields;
    Table table{LargeArray<uint64_t>(size),
                LargeArray<uint32_t>(counted_ ? segments + 1 : 0)};
    if (counted_) std::fill_n(table.counts.data(), segments + 1, 0);
    StateBuffer empty(kernel_, 1);
    const States state = empty.states();
    kernel_.clear(spec_, state, 1);
    uint64_t* const states = table.states.data();
    const int64_t pattern = std::min(size, kFinishLanes * kernel_.fields);
    for (int f = 0; f < kernel_.fields; ++f) {
      for (int64_t i = f; i < pattern; i += kernel_.fields) {
        std::memcpy(states + i, state.data + f * state.pitch, 8);
      }
    }
    for (int64_t i = pattern; i < size; i += pattern) {
      std::copy_n(states, std::min(pattern, size - i), states + i);
    }
    return table;
  }

  // `find(tile, cells, places)` writes the cells of the rows in a tile that
  // count, and returns their number. Unless all count, it writes their places
  // in the tile too.
  template <typename Find>
  Table Fold(const char* input, Range rows, int64_t segments, Find find) const {
    Table table = EmptyTable(segments);
    uint32_t* const counts = table.counts.data();
    const int64_t height = kScatterElements / width_;
    std::vector<uint32_t> cells(height + kPrefetchCells), places(height);
    std::iota(places.begin(), places.end(), 0);
    std::vector<char> plane(8 * (kScatterElements + kOverreadLanes));
    for (int64_t done = 0; done < rows.size; done += height) {
      const Range tile{rows.begin + done, std::min(height, rows.size - done)};
      const int64_t kept = find(tile, cells.data(), places.data());
      if (kept == 0) continue;
      backend_.widen(
          spec_.input,
          kernel_.form == Form::kNative ? Form::kDoubles : kernel_.form,
          {input + tile.begin * row_bytes_, 1, tile.size * width_, 0}, 1,
          plane.data());
      kernel_.fold_scattered(
          spec_, {plane.data(), width_, kept, places.data(), cells.data()},
          table.states.data());
      for (int64_t r = 0; counted_ && r < kept; ++r) ++counts[cells[r]];
    }
    return table;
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
    return Fold(static_cast<const char*>(problem_.input), rows, segments.size,
                find);
  }

  // Writes the results of these segments. `fold` gives the table of some rows.
  template <typename F>
  void Reduce(Range rows, Range segments, F fold) {
    std::vector<Table> tables(rows.size / kMostSerialRows + 1);
    for (size_t t = 0; t < tables.size(); ++t) {
      const Range share = Share(rows.size, t, tables.size());
      tables[t] = fold(Range{rows.begin + share.begin, share.size});
    }
    Finish(tables.data(), tables.size(), segments.begin, segments);
  }

  // Moves some of a table's states to planes, a field in each.
  void Unpack(const uint64_t* from, int64_t lanes, States to) const {
    for (int f = 0, fields = kernel_.fields; f < fields; ++f) {
      char* const field = to.data + f * to.pitch;
      for (int64_t i = 0; i < lanes; ++i) {
        std::memcpy(field + 8 * i, from + i * fields + f, 8);
      }
    }
  }

  // Merges tables that begin at the segment `origin`, and writes the results.
  void Finish(const Table* tables, int64_t count, int64_t origin,
              Range segments) {
    StateBuffer buffers[] = {{kernel_, kFinishLanes}, {kernel_, kFinishLanes}};
    const LargeArray<char> planes((kRangeStatusPlane + 1) * kPlanePitch);
    std::vector<double> counts(kFinishLanes + kOverreadLanes);
    const States total = buffers[0].states();
    const int64_t end = segments.begin + segments.size;
    const int64_t height = kFinishLanes / width_;
    for (int64_t at = segments.begin; at < end; at += height) {
      const int64_t size = std::min(height, end - at), lanes = size * width_;
      if (counted_) std::fill_n(counts.data(), size, 0);
      for (int64_t t = 0; t < count; ++t) {
        const States part = buffers[t > 0].states();
        Unpack(
            tables[t].states.data() + (at - origin) * width_ * kernel_.fields,
            lanes, part);
        if (t > 0) kernel_.merge(spec_, total, part, lanes);
        for (int64_t i = 0; counted_ && i < size; ++i) {
          counts[i] +=
              static_cast<int32_t>(tables[t].counts.data()[at - origin + i]);
        }
      }
      for (int64_t i = size - 1; counted_ && width_ > 1 && i >= 0; --i) {
        std::fill_n(&counts[i * width_], width_, +counts[i]);
      }
      const Counts each{problem_.length,
                        problem_.length > 0 ? nullptr : counts.data()};
      if (kernel_.finish(spec_, total, lanes, each, planes.data())) {
        out_of_range_ = true;
      }
      FillEmpty(problem_, counts.data(), lanes, planes.data());
      backend_.narrow(spec_.result, planes.data(), false, lanes,
                      static_cast<char*>(problem_.outputs[0]) +
                          at * width_ * SizeOf(spec_.result));
    }
  }

  const Backend& backend_;
  const SegmentProblem& problem_;
  const Groups& groups_;
  const int64_t width_;
  const int64_t row_bytes_;
  const Spec spec_;
  const Kernel kernel_;
  const bool counted_;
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
         backend.choose(SpecFor(spec), Use::kSegments).fold_scattered !=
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
