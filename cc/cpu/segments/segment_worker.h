// Reduces runs of rows on one thread. segments.cc shares them out.

#ifndef TRO_CC_CPU_SEGMENTS_SEGMENT_WORKER_H_
#define TRO_CC_CPU_SEGMENTS_SEGMENT_WORKER_H_

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "cc/core/numbers.h"
#include "cc/cpu/reduce/plan.h"
#include "cc/cpu/reduce/states.h"
#include "cc/cpu/segments/runs.h"
#include "cc/cpu/segments/zeros.h"

namespace tro::cpu::segments {

inline constexpr int64_t kStatePitch = 8 * (kFinishLanes + 2 * kOverreadLanes);

struct alignas(64) Scratch {
  char gathered[2 * kPlanePitch];  // Up to 16 bytes an element.
  char planes[2 * kPlanePitch];
  char states[kMaxFields * kStatePitch];
  char zeros[kMaxFields * kStatePitch];
  double counts[kFinishLanes + kOverreadLanes];
  char results[kRangeStatusPlane + 1][kPlanePitch];
};

// Too large for the stack of a thread that we do not own.
inline Scratch& ThreadScratch() {
  thread_local const std::unique_ptr<Scratch> scratch(new Scratch());
  return *scratch;
}

// Some columns of one segment.
struct Piece {
  int64_t segment;
  Range columns;
};

// What the threads share.
struct Job {
  Job(const Backend& backend, const SegmentProblem& given, const Tuning& tuning)
      : backend(backend), tuning(tuning), problem(given) {
    Spec& spec = problem.spec;
    kernel = backend.choose(spec, Use::kSegments);
    type = spec.input;
    form = kernel.form;
    if (kernel.parts == PartsAxis::kKept) {
      problem.width *= 2;
      type = spec.input = PartOf(spec.input);
      spec.result = PartOf(spec.result);
    } else if (kernel.parts == PartsAxis::kReduced) {
      // The norm of the parts is that of the magnitudes.
      spec.input = DType::kFloat64;
      kernel = backend.choose(spec, Use::kSegments);
      form = Form::kMagnitudes;
    }
    if (problem.length > 0 && !InfoOf(spec.kind).IgnoresZeros(spec.parameter)) {
      zeros = std::make_unique<Zeros>(spec, kernel, problem.length,
                                      problem.groups.rows);
    }
  }

  Range RowsOf(int64_t segment) const {
    return {runs.splits[segment],
            runs.splits[segment + 1] - runs.splits[segment]};
  }
  // A segment with more rows than this is shared among the threads.
  int64_t ChunkRows(int64_t columns) const {
    return std::max(tuning.chunk_steps, tuning.chunk_elements / columns);
  }

  const Backend& backend;
  const Tuning& tuning;
  SegmentProblem problem;
  Kernel kernel;
  DType type;  // Of the elements in memory.
  Form form;
  Runs runs;
  std::unique_ptr<Zeros> zeros;

  std::atomic<bool> bad_splits{false};
  std::mutex mutex;
  std::vector<Piece> long_pieces;
};

// One thread's share of a job.
class Worker {
 public:
  explicit Worker(Job& job)
      : job_(job),
        problem_(job.problem),
        spec_(job.problem.spec),
        kernel_(job.kernel),
        bytes_(SizeOf(job.type)),
        scratch_(ThreadScratch()) {}

  States states() const { return {scratch_.states, kStatePitch}; }

  // Reduces some columns of the segments up to `end`, apart from the long ones.
  void Reduce(int64_t segment, int64_t end, Range columns) {
    const int64_t most =
        columns.size == problem_.width ? kFinishLanes / columns.size : 1;
    while (segment < end) {
      const int64_t count =
          CountShort(segment, std::min(most, end - segment), columns);
      if (count > 0) {
        FoldShort({segment, count}, columns);
        Finish({segment, count}, columns, states());
        segment += count;
        continue;
      }
      const int64_t* bounds = job_.runs.splits + segment;
      if (bounds[0] < 0 || bounds[1] < bounds[0] ||
          bounds[1] > problem_.groups.rows) {
        job_.bad_splits = true;
        return;
      }
      const Range rows = job_.RowsOf(segment);
      if (rows.size > job_.ChunkRows(columns.size)) {
        const std::lock_guard<std::mutex> lock(job_.mutex);
        job_.long_pieces.push_back({segment, columns});
      } else {
        Fold(rows, columns, kernel_.scale, states());
        Finish({segment, 1}, columns, states());
      }
      ++segment;
    }
  }

  // Reduces the rows to a state for each column. Long ranges are split in half,
  // as in pairwise summation, so the error grows only with log n.
  void Fold(Range rows, Range columns, double scale, States to) {
    if (rows.size == 0) return kernel_.clear(spec_, to, columns.size);
    if (IsStreamed(rows, scale)) return FoldStreams(rows, to);
    if (rows.size > MostRows(rows, columns, scale)) {
      const int64_t half = rows.size / 2;
      Fold({rows.begin, half}, columns, scale, to);
      StateBuffer rest(kernel_, columns.size);
      Fold({rows.begin + half, rows.size - half}, columns, scale,
           rest.states());
      return kernel_.merge(spec_, to, rest.states(), columns.size);
    }
    const Tile tile = Stage(rows, columns, scale);
    if (problem_.width > 1) {
      kernel_.fold_columns(spec_, &tile, to);
      return;
    }
    const int64_t bounds[] = {0, rows.size};
    kernel_.fold_runs(spec_, tile.data, bounds, 1, to);
  }

  // Writes the results for a state of each of the columns of each segment.
  void Finish(Range segments, Range columns, States from) {
    const int64_t lanes = segments.size * columns.size;
    const bool out_of_range =
        FinishPlanes(segments, columns, kernel_.scale, from);
    Write(segments.begin, columns, {0, lanes});
    // Narrower input is flagged only if it holds an infinity or NaN, which a
    // retry would not change.
    if (!out_of_range || PartOf(spec_.input) != DType::kFloat64) return;
    std::vector<int64_t> statuses(lanes);
    std::memcpy(statuses.data(), scratch_.results[kRangeStatusPlane],
                8 * lanes);
    for (int64_t s = 0; s < segments.size; ++s) {
      for (const RangeStatus status :
           {RangeStatus::kTooLarge, RangeStatus::kTooSmall}) {
        Redo({segments.begin + s, columns}, &statuses[s * columns.size],
             status);
      }
    }
  }

 private:
  // How many leading rows can be read in place. The inner loops read past the
  // end of a row, so the last rows must be staged.
  int64_t RowsInPlace(double scale) const {
    if (job_.form != Form::kNative || job_.runs.order || scale != 1) return 0;
    return problem_.groups.rows - CeilDiv(kOverreadLanes, problem_.width);
  }

  bool IsStreamed(Range rows, double scale) const {
    return problem_.width == 1 && kernel_.fold_rows && rows.size > kLongRun &&
           rows.size <= kMinRows * job_.tuning.row_length &&
           rows.begin + rows.size <= RowsInPlace(scale);
  }

  // One chain of additions would be limited by their latency, so a long run is
  // cut into kMinRows pieces that are folded side by side.
  void FoldStreams(Range rows, States to) const {
    const int64_t length = rows.size / kMinRows;
    const Tile tile{job_.runs.values + rows.begin * bytes_, kMinRows, length,
                    length * bytes_};
    kernel_.fold_rows(spec_, &tile, to);
    const int64_t rest[] = {0, rows.size % kMinRows};
    kernel_.fold_runs(spec_, tile.data + kMinRows * tile.stride, rest, 1,
                      Skip(kernel_, to, kMinRows));
    MergeGroups(spec_, kernel_, to, kMinRows + 1, 1);
  }

  int64_t StagedRows(Range columns) const {
    const int64_t elements =
        std::min(job_.tuning.staged_elements, kStagedElements);
    return std::max<int64_t>(1, elements / columns.size);
  }

  // How many of these rows one call of an inner loop may take.
  int64_t MostRows(Range rows, Range columns, double scale) const {
    const int64_t serial =
        problem_.width == 1 ? job_.tuning.row_length : job_.tuning.serial_steps;
    const bool in_place = rows.begin + rows.size <= RowsInPlace(scale);
    return in_place ? serial : std::min(serial, StagedRows(columns));
  }

  // How many segments from `first` on have valid splits and make one tile.
  int64_t CountShort(int64_t first, int64_t most, Range columns) const {
    const int64_t* bounds = job_.runs.splits + first;
    if (bounds[0] < 0 || bounds[0] > problem_.groups.rows) return 0;
    const int64_t last = std::min(
        problem_.groups.rows,
        std::max(RowsInPlace(kernel_.scale), bounds[0] + StagedRows(columns)));
    const uint64_t longest = std::min(
        job_.ChunkRows(columns.size),
        problem_.width == 1 ? std::min(job_.tuning.row_length, kLongRun)
                            : job_.tuning.serial_steps);
    if (bounds[most] <= last &&
        static_cast<uint64_t>(bounds[most]) - bounds[0] <= 4 * longest) {
      // A length outside [0, longest] sets the sign bit. With no branch, the
      // loop can be vectorised.
      uint64_t signs = 0;
      for (int64_t s = 0; s < most; ++s) {
        const uint64_t length =
            static_cast<uint64_t>(bounds[s + 1]) - bounds[s];
        signs |= length | (longest - length);
      }
      if (signs >> 63 == 0) return most;
    }
    int64_t count = 0;
    while (count < most && bounds[count + 1] <= last &&
           static_cast<uint64_t>(bounds[count + 1]) - bounds[count] <=
               longest) {
      ++count;
    }
    return count;
  }

  void FoldShort(Range segments, Range columns) {
    const int64_t* bounds = job_.runs.splits + segments.begin;
    const Tile all = Stage({bounds[0], bounds[segments.size] - bounds[0]},
                           columns, kernel_.scale);
    if (problem_.width == 1) {
      return kernel_.fold_runs(spec_, all.data, bounds, segments.size,
                               states());
    }
    for (int64_t s = 0; s < segments.size; ++s) {
      const States to = Skip(kernel_, states(), s * columns.size);
      const Tile tile{all.data + (bounds[s] - bounds[0]) * all.stride,
                      bounds[s + 1] - bounds[s], columns.size, all.stride};
      if (tile.rows == 0) {
        kernel_.clear(spec_, to, columns.size);
      } else {
        kernel_.fold_columns(spec_, &tile, to);
      }
    }
  }

  // Returns a tile that the kernel can safely over-read. It is valid until the
  // next call.
  Tile Stage(Range rows, Range columns, double scale) const {
    const int64_t stride = problem_.width * bytes_;
    const char* const first = job_.runs.values + columns.begin * bytes_;
    Tile tile{first + rows.begin * stride, rows.size, columns.size, stride};
    if (rows.size > 0 && rows.begin + rows.size <= RowsInPlace(scale)) {
      return tile;
    }
    const bool native = job_.form == Form::kNative && scale == 1;
    if (native || job_.runs.order != nullptr) {
      const int64_t bytes = columns.size * bytes_;
      const RowFinder find(job_.runs, problem_.groups.segments, first, stride,
                           bytes);
      for (int64_t r = 0; r < rows.size; ++r) {
        std::memcpy(scratch_.gathered + r * bytes, first + find(rows.begin + r),
                    bytes);
      }
      tile = {scratch_.gathered, rows.size, columns.size, bytes};
    }
    if (native) return tile;
    job_.backend.widen(job_.type,
                       job_.form == Form::kNative ? Form::kDoubles : job_.form,
                       tile, scale, scratch_.planes);
    return {scratch_.planes, rows.size, columns.size, 8 * columns.size};
  }

  // Finishes the states into the planes of results. Returns whether any lane is
  // out of range.
  bool FinishPlanes(Range segments, Range columns, double scale, States from) {
    const int64_t lanes = segments.size * columns.size;
    const int64_t* bounds = job_.runs.splits + segments.begin;
    double* const counts = scratch_.counts;
    if (columns.size == 1) {
      for (int64_t s = 0; s < lanes; ++s) {
        // Converts by putting the count in the low bits of 2^52. Unlike a cast
        // from int64, this can be vectorised on every processor.
        const uint64_t bits = (bounds[s + 1] - bounds[s]) | uint64_t{0x433}
                                                                << 52;
        double shifted;
        std::memcpy(&shifted, &bits, 8);
        counts[s] = shifted - 0x1p52;
      }
    } else {
      for (int64_t s = 0; s < segments.size; ++s) {
        std::fill_n(counts + s * columns.size, columns.size,
                    bounds[s + 1] - bounds[s]);
      }
    }
    if (job_.zeros) {
      const States zeros{scratch_.zeros, kStatePitch};
      for (int64_t s = 0; s < lanes; ++s) {
        job_.zeros->Get(counts[s], Skip(kernel_, zeros, s));
      }
      kernel_.merge(spec_, from, zeros, lanes);
    }
    const bool out_of_range = kernel_.finish(
        spec_, from, lanes,
        {problem_.length, problem_.length > 0 ? nullptr : counts},
        scratch_.results[0]);
    for (int i = 0; i < InfoOf(spec_.kind).slice_result_count(); ++i) {
      Unscale(spec_, i, scale, lanes, scratch_.results[i]);
    }
    FillEmpty(problem_, counts, lanes, scratch_.results[0]);
    return out_of_range;
  }

  // Rounds some lanes of the results to the output type. Lane 0 is for the
  // first of `columns` in `segment`.
  void Write(int64_t segment, Range columns, Range lanes) const {
    const int64_t at = segment * problem_.width + columns.begin + lanes.begin;
    for (int i = 0; i < InfoOf(spec_.kind).slice_result_count(); ++i) {
      job_.backend.narrow(
          spec_.result, scratch_.results[i] + 8 * lanes.begin,
          kernel_.complex_result, lanes.size,
          static_cast<char*>(problem_.outputs[i]) + at * SizeOf(spec_.result));
    }
  }

  // Reduces again, scaled to fit, the columns that got this status.
  void Redo(Piece piece, const int64_t* statuses, RangeStatus status) {
    const Range columns = piece.columns;
    const int64_t wanted = static_cast<int64_t>(status);
    if (std::count(statuses, statuses + columns.size, wanted) == 0) return;
    const double scale = ScaleFor(kernel_, status);
    Fold(job_.RowsOf(piece.segment), columns, scale, states());
    FinishPlanes({piece.segment, 1}, columns, scale, states());
    for (int64_t c = 0; c < columns.size; ++c) {
      if (statuses[c] == wanted) Write(piece.segment, columns, {c, 1});
    }
  }

  Job& job_;
  const SegmentProblem& problem_;
  const Spec& spec_;
  const Kernel& kernel_;
  const int64_t bytes_;  // Of an element.
  Scratch& scratch_;
};

}  // namespace tro::cpu::segments

#endif  // TRO_CC_CPU_SEGMENTS_SEGMENT_WORKER_H_
