#include "cc/cpu/segments/segments.h"

#include <algorithm>
#include <vector>

#include "cc/core/numbers.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/segments/scatter.h"
#include "cc/cpu/segments/segment_worker.h"

namespace tro::cpu {
namespace {

using segments::Job;
using segments::Piece;
using segments::Worker;

void ReduceShortSegments(Job& job, const Executor& executor) {
  const int64_t width = job.problem.width;
  const Groups& groups = job.problem.groups;
  const int64_t blocks = CeilDiv(width, kSegmentColumns);
  const int64_t share = std::max<int64_t>(
      1, job.tuning.task_elements / std::min(width, kSegmentColumns));
  const int64_t shares = CeilDiv(groups.rows + groups.segments, share);
  ParallelFor(executor, shares * blocks, [&](int64_t task) {
    const int64_t i = task / blocks;
    const int64_t column = task % blocks * kSegmentColumns;
    Worker(job).Reduce(
        SegmentAt(job.runs, groups.segments, i * share),
        i + 1 == shares ? groups.segments
                        : SegmentAt(job.runs, groups.segments, (i + 1) * share),
        {column, std::min(kSegmentColumns, width - column)});
  });
}

void ReduceLongSegments(Job& job, const Executor& executor) {
  std::vector<int64_t> firsts = {0};  // Each piece's first chunk, among all.
  std::vector<StateBuffer> partials;
  for (const Piece& piece : job.long_pieces) {
    const int64_t chunks =
        std::min(kMaxPieces, CeilDiv(job.RowsOf(piece.segment).size,
                                     job.ChunkRows(piece.columns.size)));
    firsts.push_back(firsts.back() + chunks);
    partials.emplace_back(job.kernel, chunks * piece.columns.size);
  }
  ParallelFor(executor, firsts.back(), [&](int64_t task) {
    const int64_t p = std::upper_bound(firsts.begin(), firsts.end(), task) -
                      firsts.begin() - 1;
    const auto [segment, columns] = job.long_pieces[p];
    const int64_t chunk = task - firsts[p];
    const int64_t chunks = firsts[p + 1] - firsts[p];
    Worker worker(job);
    worker.Fold(ShareOf(job.RowsOf(segment), chunk, chunks), columns,
                job.kernel.scale, worker.states());
    CopyStates(job.kernel, worker.states(),
               Skip(job.kernel, partials[p].states(), chunk * columns.size),
               columns.size);
  });
  ParallelFor(executor, partials.size(), [&](int64_t p) {
    const auto [segment, columns] = job.long_pieces[p];
    MergeGroups(job.problem.spec, job.kernel, partials[p].states(),
                firsts[p + 1] - firsts[p], columns.size);
    Worker(job).Finish({segment, 1}, columns, partials[p].states());
  });
}

}  // namespace

const char* Compute(const Backend& backend, const SegmentProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  const OpInfo& op = InfoOf(problem.spec.kind);
  if (op.element_count() != 1)
    return "only one input can be reduced by segment";
  if (const char* refusal =
          RefuseDTypes(op, problem.spec.input, problem.spec.result)) {
    return refusal;
  }
  const Groups& groups = problem.groups;
  const bool small = (groups.rows + 1.0 * groups.segments) * problem.width <
                     tuning.parallel_elements;
  const Executor threads = small ? Executor{} : executor;
  Job job(backend, problem, tuning);
  const auto find_runs = [&](bool may_sort) {
    return FindRuns(groups, static_cast<const char*>(problem.input),
                    problem.width * SizeOf(problem.spec.input), may_sort,
                    tuning, threads, job.runs);
  };
  const bool scatters = CanScatter(backend, problem);
  const char* error =
      scatters && ScattersInOrder(groups) ? kNotOrdered : find_runs(!scatters);
  if (scatters && error == kNotOrdered) {
    error = Scatter(backend, problem, tuning, threads);
    if (error != kMustSort) return error;
    error = find_runs(true);
  }
  if (error != nullptr) return error;
  if (problem.width == 0 || groups.segments == 0) return nullptr;
  ReduceShortSegments(job, threads);
  if (job.bad_splits) return kBadSplits;
  ReduceLongSegments(job, threads);
  return nullptr;
}

}  // namespace tro::cpu
