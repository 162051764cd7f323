// Gives each row the values of its segment.

#include <algorithm>
#include <cstring>

#include "cc/core/large_array.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/segments/runs.h"
#include "cc/cpu/segments/segments.h"

namespace tro::cpu {
namespace {

class Spreader {
 public:
  Spreader(const Backend& backend, const SpreadProblem& problem,
           const Tuning& tuning, const Executor& executor)
      : backend_(backend),
        problem_(problem),
        groups_(problem.groups),
        tuning_(tuning),
        executor_(executor),
        row_bytes_(problem.width * SizeOf(problem.to)),
        values_(static_cast<const char*>(problem.values)) {}

  const char* Run() {
    if (groups_.grouping == Grouping::kSplits &&
        !AreValidSplits(groups_, static_cast<const int64_t*>(groups_.data))) {
      return kBadSplits;
    }
    if (problem_.averages) CountRows();
    if (problem_.averages || problem_.from != problem_.to) Convert();
    const int64_t tile = std::clamp<int64_t>(
        tuning_.task_elements / problem_.width, 1, kSpreadTaskRows);
    EachTile(groups_.rows, tile, [&](Range rows) { Spread(rows); });
    return nullptr;
  }

 private:
  template <typename F>
  void EachTile(int64_t size, int64_t tile, F f) const {
    ParallelFor(executor_, CeilDiv(size, tile), [&](int64_t t) {
      f(Range{t * tile, std::min(tile, size - t * tile)});
    });
  }

  // Sets runs_.splits to the splits that the rows would have if they were
  // sorted, whose differences are the segments' counts.
  void CountRows() {
    Groups groups = groups_;
    groups.drops = true;
    if (!FindRuns(groups, nullptr, 0, false, tuning_, executor_, runs_)) return;
    int64_t* const splits = runs_.own_splits.data();
    std::fill_n(splits, groups.segments + 1, 0);
    for (int64_t r = 0; r < groups.rows; ++r) {
      const int64_t id = groups.IdAt(r);
      if (0 <= id && id < groups.segments) ++splits[id + 1];
    }
    for (int64_t s = 0; s < groups.segments; ++s) splits[s + 1] += splits[s];
  }

  // Divides and rounds each segment's values once, and not for each row.
  void Convert() {
    const int64_t width = problem_.width;
    converted_ = LargeArray<char>(groups_.segments * row_bytes_);
    EachTile(groups_.segments * width, kFinishLanes, [&](Range lanes) {
      double wide[kFinishLanes + kOverreadLanes];
      char* const bytes = reinterpret_cast<char*>(wide);
      backend_.widen(
          problem_.from, Form::kDoubles,
          {values_ + lanes.begin * SizeOf(problem_.from), 1, lanes.size, 0}, 1,
          bytes);
      int64_t segment = lanes.begin / width, column = lanes.begin % width;
      for (int64_t i = 0; problem_.averages && i < lanes.size; ++i) {
        const int64_t* bounds = runs_.splits + segment;
        wide[i] /= std::max<int64_t>(bounds[1] - bounds[0], 1);
        if (++column == width) column = 0, ++segment;
      }
      backend_.narrow(problem_.to, bytes, false, lanes.size,
                      converted_.data() + lanes.begin * SizeOf(problem_.to));
    });
    values_ = converted_.data();
  }

  // Each row's segment, which for a dropped row is out of range.
  void FindIds(Range rows, int64_t* __restrict ids) const {
    const auto* wide = static_cast<const int64_t*>(groups_.data);
    if (groups_.grouping == Grouping::kIds) {
      const auto* narrow = static_cast<const int32_t*>(groups_.data);
      groups_.type == DType::kInt64
          ? std::copy_n(wide + rows.begin, rows.size, ids)
          : std::copy_n(narrow + rows.begin, rows.size, ids);
      return;
    }
    // Each split adds one at its row, and a prefix sum then gives the ids.
    std::fill_n(ids, rows.size, 0);
    const int64_t* const end = wide + groups_.segments + 1;
    const int64_t* split = std::upper_bound(wide, end, rows.begin);
    int64_t id = split - wide - 1;
    for (; split < end && *split - rows.begin < rows.size; ++split) {
      ++ids[*split - rows.begin];
    }
    for (int64_t r = 0; r < rows.size; ++r) ids[r] = id += ids[r];
  }

  // With kBytes of 0 the size of a row is not a constant.
  template <int kBytes>
  void CopyRows(const int64_t* ids, Range rows) const {
    const int64_t bytes = kBytes > 0 ? kBytes : row_bytes_;
    const uint64_t segments = groups_.segments;
    const char* const values = values_;
    char* to = static_cast<char*>(problem_.output) + rows.begin * bytes;
    for (int64_t r = 0; r < rows.size; ++r, to += bytes) {
      if (static_cast<uint64_t>(ids[r]) < segments) {
        std::memcpy(to, values + ids[r] * bytes, bytes);
      } else {
        std::memset(to, 0, bytes);
      }
    }
  }

  void Spread(Range rows) const {
    int64_t ids[kSpreadTaskRows];
    FindIds(rows, ids);
    row_bytes_ == 2   ? CopyRows<2>(ids, rows)
    : row_bytes_ == 4 ? CopyRows<4>(ids, rows)
    : row_bytes_ == 8 ? CopyRows<8>(ids, rows)
                      : CopyRows<0>(ids, rows);
  }

  const Backend& backend_;
  const SpreadProblem& problem_;
  const Groups& groups_;
  const Tuning& tuning_;
  const Executor executor_;
  const int64_t row_bytes_;
  const char* values_;
  Runs runs_;
  LargeArray<char> converted_;
};

}  // namespace

const char* Compute(const Backend& backend, const SpreadProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  const Groups& groups = problem.groups;
  if (!IsRealFloat(problem.from) || !IsRealFloat(problem.to) ||
      groups.grouping == Grouping::kIndices) {
    return "only real floats can be spread, by ids or splits";
  }
  if (problem.width == 0) return nullptr;
  const bool small = groups.rows * problem.width < tuning.parallel_elements;
  return Spreader(backend, problem, tuning, small ? Executor{} : executor)
      .Run();
}

}  // namespace tro::cpu
