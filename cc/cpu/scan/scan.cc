#include "cc/cpu/scan/scan.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "cc/core/numbers.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/reduce/states.h"
#include "cc/cpu/scan/worker.h"

namespace tro::cpu {
namespace {

Space SpaceOf(const std::vector<Axis>& axes, int operand) {
  Space space;
  for (const Axis& axis : axes) {
    if (axis.size > 1) space.Append({axis.size, 0, {axis.stride[operand]}});
  }
  return space;
}

ScanLayout ChooseLayout(const ScanPass& pass) {
  const void* const* operands = pass.problem.operands;
  if (pass.inner >= pass.kernel.vector_lanes) {
    // A tile of columns lies within one slice, so a small one is mostly calls.
    return pass.HasShortSlices() ? ScanLayout::kPieces : ScanLayout::kColumns;
  }
  const bool has_rows = pass.inner == 1 && pass.kernel.scans->row &&
                        pass.length >= pass.tuning.scan_short_row &&
                        !pass.narrows() && !operands[kMask] &&
                        !operands[kStarts];
  return has_rows ? ScanLayout::kRows : ScanLayout::kPieces;
}

// Cuts the columns into at least `wanted` tiles, if those are wide enough.
Space TilesOfColumns(const ScanPass& pass, int64_t wanted) {
  const int64_t widest =
      pass.layout == ScanLayout::kColumns
          ? std::min(kMaxScanColumns, pass.tuning.staged_elements)
          : pass.inner;
  // Even cuts leave no tile narrower than half of the limit.
  const int64_t limit =
      std::min(std::max(CeilDiv(pass.inner, wanted), 2 * kMinScanColumns),
               std::max<int64_t>(widest, 2 * pass.kernel.vector_lanes));
  Space columns;
  columns.Append({pass.inner, 0, {}});
  columns.CutEvenly(limit);
  return columns;
}

// Each task scans whole slices. A column's results do not depend on its
// neighbours, so here the number of threads may choose the tiles.
bool ScanWholeSlices(const ScanPass& pass, int64_t slices,
                     const Executor& executor) {
  const Space columns = TilesOfColumns(pass, CeilDiv(executor.threads, slices));
  const int64_t batch = std::max<int64_t>(
      pass.tuning.scan_chunk_elements / (pass.length * pass.inner), 1);
  std::atomic<bool> marked{false};
  ParallelFor(
      executor, CeilDiv(slices, batch) * columns.tiles(), [&](int64_t task) {
        const int64_t first = task / columns.tiles() * batch;
        const ScanBlock block{{first * pass.length,
                               std::min(batch, slices - first) * pass.length},
                              columns.tile(task % columns.tiles())};
        ScanWorker worker(pass);
        pass.kernel.scans->clear(pass.spec, worker.Spare(0),
                                 block.columns.size);
        worker.Scan(block, worker.Spare(0));
        if (worker.marked()) marked = true;
      });
  return marked;
}

// Long slices are cut into chunks, by the shape alone. A thread folds a chunk,
// waits for the state of the chunks before it, passes on the join of the two,
// and then scans the chunk from cache. So memory is read once.
//
// Chunks are claimed in order, by threads that are running, so the one that is
// waited for is always being folded.
bool ScanInChunks(const ScanPass& pass, int64_t slices,
                  const Executor& executor) {
  const ScanLoops& loops = *pass.kernel.scans;
  const Space columns = TilesOfColumns(pass, 1);
  int64_t height = std::max<int64_t>(
      pass.tuning.scan_chunk_elements / columns.tile_size(), 1);
  if (pass.layout == ScanLayout::kColumns) {
    height = std::min(height, pass.tuning.scan_serial_steps);
  }
  const int64_t chunks = CeilDiv(pass.length, height);
  const int64_t tasks = slices * columns.tiles() * chunks;
  StateBuffer carried(pass.kernel, columns.tile_size() + kOverreadLanes);
  std::atomic<int64_t> claimed{0};
  std::atomic<int64_t> joined{0};
  std::atomic<bool> marked{false};
  ParallelFor(executor, std::min(executor.threads, tasks), [&](int64_t) {
    ScanWorker worker(pass);
    const States total = worker.Spare(0);
    const States before = worker.Spare(1);
    for (int64_t task; (task = claimed++) < tasks;) {
      const int64_t place = task % chunks;
      const int64_t tile = task / chunks;
      const int64_t top =
          (pass.problem.order.reverse ? chunks - 1 - place : place) * height;
      const ScanBlock block{{tile / columns.tiles() * pass.length + top,
                             std::min(height, pass.length - top)},
                            columns.tile(tile % columns.tiles())};
      const int64_t lanes = worker.LanesOf(block.columns);
      loops.clear(pass.spec, total, lanes);
      if (place + 1 < chunks) worker.Fold(block, total);
      while (joined != task) std::this_thread::yield();
      if (place == 0) loops.clear(pass.spec, carried.states(), lanes);
      CopyStates(pass.kernel, carried.states(), before, lanes);
      loops.join(pass.spec, before, total, carried.states(), lanes, 1, {0, 1});
      joined = task + 1;
      worker.Scan(block, before);
    }
    if (worker.marked()) marked = true;
  });
  return marked;
}

// Returns whether it marked any result.
bool Run(ScanPass& pass, int64_t slices, const Executor& executor) {
  pass.layout = ChooseLayout(pass);
  const Tuning& tuning = pass.tuning;
  const int64_t elements = pass.length * pass.inner;
  const bool is_long =
      pass.layout == ScanLayout::kColumns
          ? pass.length > tuning.scan_serial_steps
          : elements > tuning.scan_chunk_elements && !pass.HasShortSlices();
  const bool small = slices * elements < tuning.parallel_elements;
  return (is_long ? ScanInChunks : ScanWholeSlices)(
      pass, slices, small ? Executor{} : executor);
}

}  // namespace

const char* Compute(const Backend& backend, const ScanProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  Spec spec = problem.spec;
  if (const char* refusal =
          RefuseDTypes(InfoOf(spec.kind), spec.input, spec.result)) {
    return refusal;
  }
  if (tuning.staged_elements > kStagedElements) {
    return "the plan has a tile that is larger than the staging buffers";
  }
  std::vector<Axis> axes(problem.axes, problem.axes + problem.rank);
  for (const Axis& axis : axes) {
    if (axis.size == 0) return nullptr;
  }
  const Kernel kernel = backend.choose_scan(spec);
  spec.kind = ScannedKind(spec.kind);
  if (kernel.parts != PartsAxis::kNone) {
    axes.push_back({2, 0, {}});
    spec.input = PartOf(spec.input);
    spec.result = PartOf(spec.result);
  }
  int64_t slices = 1;
  ScanPass pass{problem,
                backend,
                kernel,
                tuning,
                spec,
                0,
                1,
                SpaceOf(axes, kMask),
                SpaceOf(axes, kStarts)};
  for (const Axis& axis : axes) {
    if (axis.reduced) {
      pass.length = axis.size;
    } else {
      (pass.length == 0 ? slices : pass.inner) *= axis.size;
    }
  }
  if (Run(pass, slices, executor)) {
    pass.scale = 1 / kernel.rescale;
    Run(pass, slices, executor);
  }
  return nullptr;
}

}  // namespace tro::cpu
