// Runs a program on runs of rows. Short segments are taken in batches, each of
// which stays in cache for all the passes. A long one is walked by itself.

#include <algorithm>
#include <cstring>
#include <mutex>
#include <optional>
#include <vector>

#include "cc/cpu/map/totals.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/segments/segment_batch.h"
#include "cc/cpu/segments/segment_walk.h"
#include "cc/cpu/segments/segments.h"

namespace tro::cpu {
namespace {

struct Job {
  Range RowsOf(Range segments) const {
    const int64_t* bounds = runs.splits + segments.begin;
    return {bounds[0], bounds[segments.size] - bounds[0]};
  }
  SegmentBatch BatchOf(Range segments, Range rows, Range columns) const {
    return {problem,  runs, backend.programs->least_width,
            segments, rows, columns};
  }
  int64_t BatchRows(Range columns) const {
    const int64_t room = std::min(kBatchElements, 2 * tuning.staged_elements);
    if (problem.width == 1) return room;
    return std::max<int64_t>(room / std::max(columns.size, kMinBlockWidth), 1);
  }
  // How many rows of one segment a loop may add in series, as for dense input.
  int64_t SerialRows(Range columns) const {
    return std::min(BatchRows(columns), problem.width == 1
                                            ? tuning.row_length
                                            : 2 * tuning.map_column_steps);
  }

  const Backend& backend;
  const SegmentMapProblem& problem;
  const Tuning& tuning;
  Runs runs;
};

// All the columns of some short segments, or some columns of any one.
class RunWalk final : public SegmentWalk {
 public:
  // The threads of `executor` share each pass over a long segment.
  RunWalk(const Job& job, Range segments, Range columns,
          const Executor* executor)
      : SegmentWalk(job.backend, job.problem,
                    {segments.begin * job.problem.width + columns.begin,
                     segments.size * columns.size}),
        job_(job),
        segments_(segments),
        rows_(job.RowsOf(segments)),
        columns_(columns),
        executor_(executor ? *executor : Executor{}),
        pieces_(segments.size > 1
                    ? 1
                    : CeilDiv(rows_.size, job.SerialRows(columns))),
        chunks_(executor ? std::clamp<int64_t>(rows_.size * columns.size /
                                                   job.tuning.task_elements,
                                               1, std::min(pieces_, kMaxPieces))
                         : 1) {
    const int64_t* bounds = job.runs.splits + segments.begin;
    double* next = stored_;
    for (int64_t s = 0; s < segments.size; ++s) {
      const double rows = bounds[s + 1] - bounds[s];
      if (columns.size == 1) {
        *next++ = rows;
      } else {
        next = std::fill_n(next, columns.size, rows);
      }
    }
    std::fill_n(next, kMinBlockWidth, 0);
    if (problem_.length == 0) counts = stored_;
    if (pieces_ <= 1) whole_.emplace(job.BatchOf(segments, rows_, columns));
  }

  void Fold(const BoundStage& bound, double* totals) override {
    const int64_t lanes = slices + kMinBlockWidth;
    if (whole_) {
      Clear(bound.stage, totals, kSlicePitch);
      whole_->Fold(*this, bound, totals, kSlicePitch);
    } else {
      ChunkedTotals chunked(bound.stage, lanes, chunks_);
      EachChunk([&](int64_t chunk, int64_t begin, int64_t end) {
        chunked.Fold(chunk, begin, end, [&](int64_t p, auto... results) {
          PieceAt(p).Fold(*this, bound, results...);
        });
      });
      chunked.WriteTo(totals);
    }
    if (problem_.length > 0) AddZeros(bound, totals);
  }

  void Map(const BoundStage& bound, int, const BoundStage*) override {
    if (whole_) return whole_->Map(*this, bound);
    EachChunk([&](int64_t, int64_t begin, int64_t end) {
      for (int64_t p = begin; p < end; ++p) PieceAt(p).Map(*this, bound);
    });
  }

 private:
  static constexpr int64_t kRoom = kBatchSlices + kMinBlockWidth;

  SegmentBatch PieceAt(int64_t piece) const {
    const int64_t share = rows_.size / pieces_, longer = rows_.size % pieces_;
    const Range rows{rows_.begin + piece * share + std::min(piece, longer),
                     share + (piece < longer)};
    return job_.BatchOf(segments_, rows, columns_);
  }

  template <typename F>
  void EachChunk(F f) const {
    if (chunks_ == 1) return f(0, 0, pieces_);
    ParallelFor(executor_, chunks_, [&](int64_t chunk) {
      const Range own = ShareOf({0, pieces_}, chunk, chunks_);
      f(chunk, own.begin, own.begin + own.size);
    });
  }

  void Clear(const StageLoops& stage, double* planes, int64_t distance) const {
    for (int m = 0; m < stage.terms; ++m) {
      std::fill_n(planes + m * distance, slices + kMinBlockWidth,
                  IdentityOf(stage));
    }
  }

  // Accounts for the zeros that a sparse segment does not store. They all have
  // the same terms, so the stage runs on one zero, and a sum takes that term
  // once for each zero.
  void AddZeros(const BoundStage& bound, double* totals) const {
    static char zeros[8 * kRoom];
    const StageLoops& stage = bound.stage;
    double terms[kMaxStageTerms * kRoom];
    Clear(stage, terms, kRoom);
    Block block{};
    block.rows = 1;
    block.width = std::max(slices, kMinBlockWidth);
    block.inputs[0].data = block.inputs[1].data = zeros;
    block.coefficients = bound.coefficients;
    block.results = terms;
    block.results_pitch = kRoom;
    stage.loops[static_cast<int>(type)][false](block);
    for (int m = 0; m < stage.terms; ++m) {
      for (int64_t s = 0; s < slices; ++s) {
        const double times = problem_.length - stored_[s];
        const double term = terms[m * kRoom + s];
        double& total = totals[m * kSlicePitch + s];
        if (times <= 0) continue;
        total = stage.largest ? std::max(total, term) : total + times * term;
      }
    }
  }

  const Job& job_;
  const Range segments_;
  const Range rows_;
  const Range columns_;
  const Executor executor_;
  const int64_t pieces_;
  const int64_t chunks_;
  double stored_[kRoom];  // Each slice's number of rows.
  std::optional<SegmentBatch> whole_;
};

// The rows that are in no segment, as one slice whose elements are all masked.
class DroppedWalk final : public SegmentWalk {
 public:
  // `splits` may be null for ids.
  DroppedWalk(const Backend& backend, const SegmentMapProblem& problem,
              const int64_t* splits)
      : SegmentWalk(backend, problem, {0, 1}), splits_(splits) {}

  void ReadPerSlice(int, double* values) override { values[0] = 0; }
  void WriteResult(int, double*) override {}
  void Fold(const BoundStage& bound, double* totals) override {
    for (int m = 0; m < bound.stage.terms; ++m) {
      totals[m * pitch] = IdentityOf(bound.stage);
    }
  }

  void Map(const BoundStage& bound, int, const BoundStage*) override {
    const Groups& groups = problem_.groups;
    const int bytes = SizeOf(type);
    const double wide[kMinBlockWidth] = {bound.stage.masked};
    char value[8];
    backend_.narrow(type, reinterpret_cast<const char*>(wide), false, 1, value);
    const auto fill = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * problem_.width; i < end * problem_.width; ++i) {
        std::memcpy(static_cast<char*>(problem_.output) + i * bytes, value,
                    bytes);
      }
    };
    if (groups.grouping != Grouping::kIds) {
      fill(0, splits_[0]);
      return fill(splits_[groups.segments], groups.rows);
    }
    for (int64_t r = 0; r < groups.rows; ++r) {
      const int64_t id = groups.IdAt(r);
      if (id < 0 || id >= groups.segments) fill(r, r + 1);
    }
  }

 private:
  const int64_t* const splits_;
};

// Some columns of a segment that is long enough for the threads to share.
struct Shared {
  int64_t segment;
  Range columns;
};

// Runs the program on the segments in [first, end), except those long enough
// for the threads to share, which it returns.
std::vector<Shared> WalkRuns(const Job& job, int64_t first, int64_t end,
                             Range columns) {
  const int64_t* const splits = job.runs.splits;
  const int64_t most =
      columns.size == job.problem.width ? kBatchSlices / columns.size : 1;
  const int64_t room = job.BatchRows(columns);
  const int64_t longest = job.SerialRows(columns);
  std::vector<Shared> shared;
  for (int64_t next = first; first < end; first = next) {
    while (next < std::min(end, first + most) &&
           splits[next + 1] - splits[next] <= longest &&
           splits[next + 1] - splits[first] <= room) {
      ++next;
    }
    const bool is_long = next == first;
    next += is_long;
    const Range segments{first, next - first};
    if (is_long && job.RowsOf(segments).size * columns.size >=
                       job.tuning.map_shared_elements) {
      shared.push_back({first, columns});
    } else {
      RunWalk(job, segments, columns, nullptr).Run();
    }
  }
  return shared;
}

void WalkAllRuns(const Job& job, const Executor& executor) {
  const int64_t width = job.problem.width;
  const Groups& groups = job.problem.groups;
  const int64_t blocks = CeilDiv(width, kBatchSlices);
  const int64_t share =
      std::max<int64_t>(1, job.tuning.task_elements / CeilDiv(width, blocks));
  const int64_t shares = CeilDiv(groups.rows + groups.segments, share);
  std::mutex mutex;
  std::vector<Shared> shared;
  ParallelFor(executor, shares * blocks, [&](int64_t task) {
    const auto segment_at = [&](int64_t i) {
      return i == shares ? groups.segments
                         : SegmentAt(job.runs, groups.segments, i * share);
    };
    const auto own =
        WalkRuns(job, segment_at(task / blocks), segment_at(task / blocks + 1),
                 ShareOf({0, width}, task % blocks, blocks));
    if (own.empty()) return;
    const std::lock_guard<std::mutex> lock(mutex);
    shared.insert(shared.end(), own.begin(), own.end());
  });
  for (const auto& [segment, columns] : shared) {
    RunWalk(job, {segment, 1}, columns, &executor).Run();
  }
}

const char* RunOnSegments(Job& job, const Executor& executor) {
  const SegmentMapProblem& problem = job.problem;
  const Groups& groups = problem.groups;
  const bool scatters = CanRunScattered(problem);
  // With rows of no size, a sort moves only their numbers.
  const char* error = FindRuns(groups, nullptr, /*row_bytes=*/0, !scatters,
                               job.tuning, executor, job.runs);
  bool drops = false;
  if (scatters && error == kNotOrdered) {
    error = RunScattered(job.backend, problem, job.tuning, executor, &drops);
  } else if (error == nullptr) {
    if (groups.grouping == Grouping::kSplits &&
        !AreValidSplits(groups, job.runs.splits))
      return kBadSplits;
    if (problem.width > 0) WalkAllRuns(job, executor);
    drops = job.RowsOf({0, groups.segments}).size < groups.rows;
  }
  if (error == nullptr && drops) {
    DroppedWalk(job.backend, problem, job.runs.splits).Run();
  }
  return error;
}

}  // namespace

const char* Compute(const Backend& backend, const SegmentMapProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  if (!InfoOf(problem.spec.kind).Has(kRunsBySegment)) {
    return "this program cannot run by segment";
  }
  const Groups& groups = problem.groups;
  const bool small = (groups.rows + 1.0 * groups.segments) * problem.width <
                     tuning.parallel_elements;
  const char* error = nullptr;
  // Runs the calling thread in ParallelFor's floating-point mode.
  ParallelFor(Executor{}, 1, [&](int64_t) {
    Job job{backend, problem, tuning, {}};
    error = RunOnSegments(job, small ? Executor{} : executor);
  });
  return error;
}

}  // namespace tro::cpu
