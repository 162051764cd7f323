#include "cc/cpu/pairs/pairs.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "cc/core/numbers.h"
#include "cc/cpu/map/totals.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/reduce/plan.h"

namespace tro::cpu {
namespace {

constexpr int64_t kTilePairs = kPairTile * kPairTile;
constexpr int64_t kTileCoordinates = kPairTile * kMaxPairDepth;
constexpr int64_t kPairStatePitch = 8 * (kTilePairs + kOverreadLanes);

struct alignas(64) Scratch {
  double panel[kTileCoordinates + kOverreadLanes];
  double points[kTileCoordinates + kOverreadLanes];
  double sums[kTileCoordinates];
  double distances[kTilePairs + kOverreadLanes];
  double weights[kTilePairs + kOverreadLanes];
  double ties[kTilePairs];
  char states[2][kMaxFields * kPairStatePitch];
  char native[2][8 * std::max(kPanelUnit * kMaxPairDepth, kTilePairs)];
};

Scratch& ThreadScratch() {
  thread_local const std::unique_ptr<Scratch> scratch(new Scratch);
  return *scratch;
}

int64_t RoundUp(int64_t n, int64_t unit) { return CeilDiv(n, unit) * unit; }

char* Bytes(double* numbers) { return reinterpret_cast<char*>(numbers); }

// One set of points, with the step from one to the next in a matrix of pairs.
struct Side {
  int operand;
  int64_t size;
  int64_t pair_stride;
};

// `lanes` is the set of points that is packed into panels, and `rows` is the
// other set. For a gradient, `lanes` is the set being differentiated.
struct Job {
  const Backend& backend;
  const PairProblem& problem;
  PairKernel kernel;
  Side lanes;
  Side rows;
  int64_t depth_piece;
  // The batch axes, in two groups. For a gradient, `partners` has the axes
  // along which the set `lanes` is broadcast, and the gradient is summed over
  // them. `examples` has all other axes.
  Space examples;
  Space partners;
};

// One thread's work on some of the points of `lanes`, in one example.
class Worker {
 public:
  // The upstream gradient is multiplied by `shrink`.
  Worker(const Job& job, int64_t example, Range lanes, double shrink)
      : job_(job),
        spec_(job.problem.spec),
        scratch_(ThreadScratch()),
        bytes_(SizeOf(spec_.input)),
        depth_(job.problem.depth),
        example_(job.examples.OffsetsAt(example)),
        lanes_(lanes),
        width_(RoundUp(lanes.size, kPanelUnit)),
        shrink_(shrink) {}

  void TurnTo(int64_t partner) {
    if (partner == partner_) return;
    partner_ = partner;
    origin_ = job_.partners.OffsetsAt(partner);
    for (int i = 0; i <= kPairsOperand; ++i) origin_[i] += example_[i];
    packed_row_ = -1;
  }

  void WriteDistances(Range rows) {
    char* const output =
        static_cast<char*>(job_.problem.output) + PairOffset(rows);
    // The short pieces of the output's rows arrive while the tile is measured.
    for (int64_t r = 0; job_.lanes.pair_stride == 1 && r < rows.size; ++r) {
      for (int64_t at = 0; at < lanes_.size * bytes_; at += kCacheLine)
        __builtin_prefetch(output + r * job_.rows.pair_stride * bytes_ + at, 1,
                           2);
    }
    Measure(rows, 1);
    char* const rounded = scratch_.native[0];
    job_.backend.narrow(spec_.input, Bytes(scratch_.distances), false,
                        rows.size * width_, rounded);
    const int64_t run = job_.lanes.pair_stride == 1 ? lanes_.size : 1;
    for (int64_t r = 0; r < rows.size; ++r) {
      for (int64_t c = 0; c < lanes_.size; c += run) {
        std::memcpy(
            output + (r * job_.rows.pair_stride + c * job_.lanes.pair_stride) *
                         bytes_,
            rounded + (r * width_ + c) * bytes_, run * bytes_);
      }
    }
  }

  // Adds the gradient from these rows to `totals`, which has a row of float64
  // for each point. The totals are complete only after Flush.
  void AddGradient(Range rows, double* totals) {
    Measure(rows, 1);
    // Only float64 has distances that overflow. The gradient of a distance does
    // not depend on the scale of the points, so such a tile is measured again
    // with its points scaled down.
    double scale = 1;
    const int64_t pairs = RoundUp(rows.size, kPairRows) * width_;
    if (spec_.input == DType::kFloat64 &&
        std::count(scratch_.distances, scratch_.distances + pairs, HUGE_VAL) >
            0) {
      Measure(rows, scale = 0x1p-40);
    }
    ReadUpstream(rows, pairs);
    if (job_.kernel.count_ties != nullptr) {
      std::fill_n(scratch_.ties, pairs, 0);
      EachPiece(rows, scale, [&](const Pairs& piece, Range) {
        job_.kernel.count_ties(piece, scratch_.distances, scratch_.ties);
      });
      for (int64_t i = 0; i < pairs; ++i) {
        scratch_.weights[i] /= std::max(scratch_.ties[i], 1.0);
      }
    }
    EachPiece(rows, scale, [&](const Pairs& piece, Range coordinates) {
      if (coordinates.begin != summed_.begin ||
          tiles_summed_ == kSerialPairTiles) {
        Flush(totals);
      }
      if (tiles_summed_++ == 0)
        std::fill_n(scratch_.sums, width_ * piece.depth, 0);
      summed_ = coordinates;
      job_.kernel.differentiate(spec_, piece, scratch_.distances,
                                scratch_.weights, scratch_.sums);
    });
  }

  void Flush(double* totals) {
    for (int64_t c = 0; tiles_summed_ > 0 && c < lanes_.size; ++c) {
      const double* sums = scratch_.sums +
                           c / kPanelUnit * kPanelUnit * summed_.size +
                           c % kPanelUnit;
      double* const row = totals + c * depth_ + summed_.begin;
      for (int64_t k = 0; k < summed_.size; ++k) row[k] += sums[k * kPanelUnit];
    }
    tiles_summed_ = 0;
  }

 private:
  const char* PointOf(const Side& side, int64_t point,
                      int64_t coordinate) const {
    return static_cast<const char*>(job_.problem.points[side.operand]) +
           (origin_[side.operand] + point * depth_ + coordinate) * bytes_;
  }
  int64_t PairOffset(Range rows) const {
    return (origin_[kPairsOperand] + rows.begin * job_.rows.pair_stride +
            lanes_.begin * job_.lanes.pair_stride) *
           bytes_;
  }

  void PackPanel(Range coordinates, double scale) {
    const int64_t length = coordinates.size * bytes_;
    for (int64_t c = 0; c < lanes_.size; c += kPanelUnit) {
      const char* from =
          PointOf(job_.lanes, lanes_.begin + c, coordinates.begin);
      int64_t stride = depth_ * bytes_;
      if (const int64_t points = lanes_.size - c; points < kPanelUnit) {
        char* const padded = scratch_.native[1];
        std::memset(padded, 0, kPanelUnit * length);
        for (int64_t p = 0; p < points; ++p) {
          std::memcpy(padded + p * length, from + p * stride, length);
        }
        from = padded;
        stride = length;
      }
      job_.backend.gather(bytes_, from, bytes_, stride, coordinates.size,
                          kPanelUnit, scratch_.native[0]);
      job_.backend.widen(
          spec_.input, Form::kDoubles,
          {scratch_.native[0], 1, kPanelUnit * coordinates.size, 0}, scale,
          Bytes(scratch_.panel + c * coordinates.size));
    }
  }

  // Calls f(pairs, their coordinates) for each piece of the depth.
  template <typename F>
  void EachPiece(Range rows, double scale, F f) {
    const int64_t padded = RoundUp(rows.size, kPairRows);
    for (int64_t k = 0; k < depth_; k += job_.depth_piece) {
      const Range coordinates{k, std::min(job_.depth_piece, depth_ - k)};
      const bool same = packed_from_ == k && packed_scale_ == scale;
      if (!same) PackPanel(coordinates, scale);
      if (!same || packed_row_ != rows.begin) {
        job_.backend.widen(spec_.input, Form::kDoubles,
                           {PointOf(job_.rows, rows.begin, k), rows.size,
                            coordinates.size, depth_ * bytes_},
                           scale, Bytes(scratch_.points));
        std::fill(scratch_.points + rows.size * coordinates.size,
                  scratch_.points + padded * coordinates.size, 0);
      }
      packed_from_ = k;
      packed_row_ = rows.begin;
      packed_scale_ = scale;
      f(Pairs{scratch_.panel, width_, scratch_.points, padded,
              coordinates.size},
        coordinates);
    }
  }

  void Measure(Range rows, double scale) {
    const int64_t pairs = RoundUp(rows.size, kPairRows) * width_;
    const States states{scratch_.states[0], kPairStatePitch};
    const States spare{scratch_.states[1], kPairStatePitch};
    EachPiece(rows, scale, [&](const Pairs& piece, Range coordinates) {
      job_.kernel.fold(spec_, piece, coordinates.begin == 0 ? states : spare);
      if (coordinates.begin > 0) job_.kernel.merge(spec_, states, spare, pairs);
    });
    job_.kernel.finish(spec_, states, pairs, {static_cast<double>(depth_)},
                       Bytes(scratch_.distances));
  }

  // Spare pairs get a weight of zero.
  void ReadUpstream(Range rows, int64_t pairs) {
    job_.backend.gather(
        bytes_,
        static_cast<const char*>(job_.problem.upstream) + PairOffset(rows),
        job_.rows.pair_stride * bytes_, job_.lanes.pair_stride * bytes_,
        rows.size, lanes_.size, scratch_.native[0]);
    for (int64_t r = 0; r < rows.size; ++r) {
      double* const row = scratch_.weights + r * width_;
      job_.backend.widen(
          spec_.input, Form::kDoubles,
          {scratch_.native[0] + r * lanes_.size * bytes_, 1, lanes_.size, 0},
          shrink_, Bytes(row));
      std::fill(row + lanes_.size, row + width_, 0);
    }
    std::fill(scratch_.weights + rows.size * width_, scratch_.weights + pairs,
              0);
  }

  const Job& job_;
  const Spec& spec_;
  Scratch& scratch_;
  const int bytes_;
  const int64_t depth_;
  const Offsets example_;
  const Range lanes_;
  const int64_t width_;
  const double shrink_;
  int64_t partner_ = -1;
  Offsets origin_ = {};
  // What the scratch buffers hold: the first coordinate, first row and scale of
  // the packed points, and the coordinates and number of tiles in the sums.
  int64_t packed_from_ = -1;
  int64_t packed_row_ = -1;
  double packed_scale_ = 1;
  Range summed_ = {};
  int64_t tiles_summed_ = 0;
};

Range TileOf(int64_t index, int64_t size) {
  return {index * kPairTile, std::min(kPairTile, size - index * kPairTile)};
}

// A panel is a tile of the lanes of one example. A task has a panel and a chunk
// of its tiles of rows, which run through all the partners.
class Tasks {
 public:
  explicit Tasks(const Job& job)
      : job_(job),
        problem_(job.problem),
        lane_tiles_(CeilDiv(job.lanes.size, kPairTile)),
        row_tiles_(CeilDiv(job.rows.size, kPairTile)),
        tiles_(job.partners.size() * row_tiles_),
        panels_(job.examples.size() * lane_tiles_) {}

  void WriteDistances(const Executor& executor) const {
    const int64_t chunks = std::clamp<int64_t>(kMaxPieces / panels_, 1, tiles_);
    ParallelFor(executor, panels_ * chunks, [&](int64_t task) {
      Worker worker = WorkerFor(task / chunks, 1);
      EachTile(worker, task % chunks, chunks,
               [&](Range rows) { worker.WriteDistances(rows); });
    });
  }

  void WriteGradient(const Executor& executor) const {
    // The chunks each leave partial sums, so there are few of them.
    const int64_t chunks =
        std::clamp<int64_t>(kPairTasks / panels_, 1,
                            std::max<int64_t>(tiles_ / kMinPairChunkTiles, 1));
    std::vector<std::vector<double>> partials(chunks > 1 ? panels_ * chunks
                                                         : 0);
    ParallelFor(executor, panels_ * chunks, [&](int64_t task) {
      std::vector<double> totals = Sum(task / chunks, task % chunks, chunks, 1);
      chunks == 1 ? Write(task, totals) : partials[task].swap(totals);
    });
    ParallelFor(Executor{}, partials.size() / chunks, [&](int64_t panel) {
      std::vector<double>& totals = partials[panel * chunks];
      for (int64_t c = 1; c < chunks; ++c) {
        std::transform(totals.begin(), totals.end(),
                       partials[panel * chunks + c].begin(), totals.begin(),
                       std::plus<>());
      }
      Write(panel, totals);
    });
  }

 private:
  Range LanesOf(int64_t panel) const {
    return TileOf(panel % lane_tiles_, job_.lanes.size);
  }
  Worker WorkerFor(int64_t panel, double shrink) const {
    return Worker(job_, panel / lane_tiles_, LanesOf(panel), shrink);
  }

  template <typename F>
  void EachTile(Worker& worker, int64_t chunk, int64_t chunks, F f) const {
    const Range own = ShareOf({0, tiles_}, chunk, chunks);
    for (int64_t t = own.begin; t < own.begin + own.size; ++t) {
      worker.TurnTo(t / row_tiles_);
      f(TileOf(t % row_tiles_, job_.rows.size));
    }
  }

  std::vector<double> Sum(int64_t panel, int64_t chunk, int64_t chunks,
                          double shrink) const {
    std::vector<double> totals(LanesOf(panel).size * problem_.depth +
                               kOverreadLanes);
    Worker worker = WorkerFor(panel, shrink);
    EachTile(worker, chunk, chunks,
             [&](Range rows) { worker.AddGradient(rows, totals.data()); });
    worker.Flush(totals.data());
    return totals;
  }

  void Write(int64_t panel, std::vector<double>& totals) const {
    const DType type = problem_.spec.input;
    if (type == DType::kFloat64 && !AllFinite(totals.data(), totals.size())) {
      const double shrink = programs::ShrinkFor(ArithmeticOf(type, false));
      ReplaceOverflows(Sum(panel, 0, 1, shrink).data(), shrink, totals.size(),
                       totals.data());
    }
    const Range lanes = LanesOf(panel);
    const int64_t first =
        job_.examples.OffsetsAt(panel / lane_tiles_)[job_.lanes.operand] +
        lanes.begin * problem_.depth;
    job_.backend.narrow(
        type, Bytes(totals.data()), false, lanes.size * problem_.depth,
        static_cast<char*>(problem_.output) + first * SizeOf(type));
  }

  const Job& job_;
  const PairProblem& problem_;
  const int64_t lane_tiles_;
  const int64_t row_tiles_;
  const int64_t tiles_;
  const int64_t panels_;
};

}  // namespace

const char* Compute(const Backend& backend, const PairProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  const bool backward = problem.backward;
  Side a{0, problem.sizes[0], problem.pitch};
  Side b{1, problem.sizes[1], 1};
  // Distances are written along b, unless its points are too few to fill lanes.
  const bool along_b =
      backward ? problem.side == 1 : b.size >= std::min(a.size, kPairTile);
  if (along_b) std::swap(a, b);
  const int64_t piece = std::min(tuning.pair_depth, kMaxPairDepth);
  Job job{
      backend, problem, backend.choose_pairs(problem.spec),
      a,       b,       CeilDiv(problem.depth, CeilDiv(problem.depth, piece)),
      {},      {}};
  double work = 1.0 * a.size * b.size * problem.depth;
  for (int64_t i = 0; i < problem.rank; ++i) {
    const Axis& axis = problem.axes[i];
    const bool shared = backward && axis.stride[a.operand] == 0;
    work *= axis.size;
    if (axis.size == 0 && !shared) return nullptr;
    if (axis.size == 0) job.rows.size = 0;  // The gradient is a sum of nothing.
    if (axis.size > 1) (shared ? job.partners : job.examples).Append(axis);
  }
  if (a.size == 0 || (b.size == 0 && !backward)) return nullptr;
  const Executor threads =
      work < tuning.parallel_elements ? Executor{} : executor;
  backward ? Tasks(job).WriteGradient(threads)
           : Tasks(job).WriteDistances(threads);
  return nullptr;
}

}  // namespace tro::cpu
