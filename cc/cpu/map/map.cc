#include "cc/cpu/map/map.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "cc/cpu/map/blocks.h"
#include "cc/cpu/map/positions.h"
#include "cc/cpu/map/totals.h"
#include "cc/cpu/parallel.h"

namespace tro::cpu {
namespace {

// Conversions may touch this many numbers past the end.
constexpr int64_t kSpare = kMinBlockWidth;

// What all the walks of one problem share.
class Job {
 public:
  Job(const Backend& backend, const MapProblem& problem, const MapPlan& plan,
      int64_t length, const Executor& executor)
      : backend(backend),
        problem(problem),
        plan(plan),
        length(length),
        executor(executor),
        positions(backend, problem, length),
        across_pitch(length + kSpare) {}

  // Returns the task's zeroed sums across slices, with a plane for each term.
  // The task's own thread zeroes them, which brings them into its cache.
  double* StartAcross(int64_t task) {
    if (!problem.spec.SumsAcross()) return nullptr;
    across_[task].resize(kMaxPerPosition * across_pitch);
    return across_[task].data();
  }

  // Runs the program on all slices, and returns the sums across slices, if any.
  // The terms of those sums are multiplied by `shrink`.
  std::vector<double> Run(double shrink);

  const Backend& backend;
  const MapProblem& problem;
  const MapPlan& plan;
  const int64_t length;  // Of a slice. If it is 0, the plan's steps are unused.
  const Executor& executor;
  const Positions positions;
  const int64_t across_pitch;

 private:
  std::vector<std::vector<double>> across_;
};

// The slices of one tile of lanes.
class TileWalk final : public Walk {
 public:
  TileWalk(const Job& job, Range lanes, double* across, double shrink)
      : job_(job),
        plan_(job.plan),
        spec_(job.problem.spec),
        lanes_(lanes),
        across_(across),
        blocks_(job.problem, job.plan, job.backend, lanes) {
    type = spec_.type;
    parameter = spec_.parameter;
    masked = spec_.masked;
    slices = lanes.size;
    count = job.length;
    group = plan_.group;
    rough_result = job.problem.slice_outputs[0] != nullptr &&
                   SizeOf(spec_.slice_result_types[0]) == 2;
    scale_exponent = job.positions.scale_exponent();
    across_shrink = shrink;
  }

  void Fold(const BoundStage& bound, double* totals) override {
    const StageLoops& stage = bound.stage;
    const Pass pass = stage.largest ? Pass::kLargest : Pass::kSum;
    const int64_t lanes = std::max(slices, kMinBlockWidth);
    const auto fold = [&](Blocks& blocks, int64_t tile, double* results,
                          int64_t results_pitch) {
      Block block =
          Prepare(blocks, plan_.steps.tile(tile), pass, bound.coefficients);
      block.results = results;
      block.results_pitch = results_pitch;
      LoopOf(stage)(block);
    };
    // A few tiles can be added with no compensation. Float64 input has no spare
    // bits, so its limit is much lower.
    const int64_t tiles = StepTiles();
    if (plan_.chunks == 1 && tiles <= (type == DType::kFloat64 ? 2 : 256)) {
      for (int m = 0; m < stage.terms; ++m) {
        std::fill_n(totals + m * kSlicePitch, lanes, IdentityOf(stage));
      }
      for (int64_t t = 0; t < tiles; ++t) fold(blocks_, t, totals, kSlicePitch);
      return;
    }
    ChunkedTotals chunked(stage, lanes, plan_.chunks);
    EachChunk([&](Blocks& blocks, int64_t chunk, int64_t begin, int64_t end) {
      chunked.Fold(chunk, begin, end,
                   [&](auto... arguments) { fold(blocks, arguments...); });
    });
    chunked.WriteTo(totals);
  }

  void Map(const BoundStage& map, int output,
           const BoundStage* across) override {
    EachChunk([&](Blocks& blocks, int64_t, int64_t begin, int64_t end) {
      for (int64_t t = begin; t < end; ++t) {
        const Range steps = plan_.steps.tile(t);
        Block block =
            Prepare(blocks, steps, Pass::kMap, map.coefficients, output);
        LoopOf(map.stage)(block);
        blocks.Put(block, steps, output);
        if (across == nullptr || across_ == nullptr) continue;
        block = Prepare(blocks, steps, Pass::kAcross, across->coefficients);
        block.results = across_ + steps.begin;
        block.results_pitch = job_.across_pitch;
        LoopOf(across->stage)(block);
      }
    });
  }

  void ReadPerSlice(int input, double* values) override {
    const int operand = kFirstPerSlice + input;
    const DType from_type = spec_.slice_types[input];
    const int bytes = SizeOf(from_type);
    const char* data = static_cast<const char*>(job_.problem.operands[operand]);
    const int64_t stride = plan_.lanes.inner().stride[operand];
    const auto widen = [&](const char* from, int64_t size) {
      job_.backend.widen(from_type, Form::kDoubles, {from, 1, size, 0}, 1,
                         reinterpret_cast<char*>(values));
    };
    if ((plan_.in_place || plan_.lanes.rank() <= 1) && stride <= 1) {
      widen(data + plan_.lanes.OffsetsAt(lanes_.begin)[operand] * bytes,
            stride == 0 ? 1 : slices);
      if (stride == 0) std::fill_n(values + 1, slices - 1, values[0]);
      return;
    }
    int64_t offsets[kMaxWalkSlices];
    char gathered[kMaxWalkSlices * 8];
    plan_.lanes.FillOffsets(operand, lanes_, offsets);
    for (int64_t i = 0; i < slices; ++i) {
      std::memcpy(gathered + i * bytes, data + offsets[i] * bytes, bytes);
    }
    widen(gathered, slices);
  }

  void WriteResult(int output, double* values) override {
    const DType to = spec_.slice_result_types[output];
    // Backend::narrow takes an integer result as int64.
    for (int64_t i = 0; IsInteger(to) && i < slices; ++i) {
      const int64_t whole = values[i];
      std::memcpy(values + i, &whole, sizeof whole);
    }
    job_.backend.narrow(to, reinterpret_cast<const char*>(values), false,
                        slices,
                        static_cast<char*>(job_.problem.slice_outputs[output]) +
                            lanes_.begin * SizeOf(to));
  }

  void Pool(double* values, bool largest) override {
    if (group == 1) return;
    for (double* each = values; each < values + slices; each += group) {
      double total = each[0], error = 0;
      for (int64_t i = 1; i < group; ++i) {
        if (largest) {
          total = std::max(total, each[i]);
        } else {
          AddCompensated(each[i], total, error);
        }
      }
      std::fill_n(each, group, CompensatedValue(total, error));
    }
  }

  void Pick(double* positions) override {
    int64_t offsets[kMaxWalkSlices];
    FindElements(0, positions, offsets);
    const int bytes = SizeOf(type);
    const char* data = static_cast<const char*>(job_.problem.operands[0]);
    char gathered[kMaxWalkSlices * 8];
    std::memset(gathered, 0, slices * bytes);
    for (int64_t i = 0; i < slices; ++i) {
      if (offsets[i] == kNowhere) continue;
      std::memcpy(gathered + i * bytes, data + offsets[i] * bytes, bytes);
    }
    job_.backend.widen(type, Form::kDoubles, {gathered, 1, slices, 0}, 1,
                       reinterpret_cast<char*>(positions));
    for (int64_t i = 0; i < slices; ++i) {
      if (offsets[i] == kNowhere) positions[i] = programs::kNaN;
    }
  }

  void Put(int output, const double* positions, const double* values) override {
    int64_t offsets[kMaxWalkSlices];
    FindElements(kMapOutput, positions, offsets);
    const int bytes = SizeOf(type);
    char narrowed[kMaxWalkSlices * 8];
    job_.backend.narrow(type, reinterpret_cast<const char*>(values), false,
                        slices, narrowed);
    char* data = static_cast<char*>(job_.problem.outputs[output]);
    for (int64_t i = 0; i < slices; ++i) {
      if (offsets[i] == kNowhere) continue;
      std::memcpy(data + offsets[i] * bytes, narrowed + i * bytes, bytes);
    }
  }

 private:
  static constexpr int64_t kNowhere = -1;

  // Finds the offset in an operand of the element at each slice's position, or
  // kNowhere if that is out of range or masked. The slices lie along one axis.
  void FindElements(int operand, const double* positions,
                    int64_t* offsets) const {
    const Axis step = plan_.steps.inner();
    const char* mask = static_cast<const char*>(job_.problem.operands[kMask]);
    int64_t of_mask[kMaxWalkSlices];
    if (masked) plan_.lanes.FillOffsets(kMask, lanes_, of_mask);
    plan_.lanes.FillOffsets(operand, lanes_, offsets);
    for (int64_t i = 0; i < slices; ++i) {
      const bool inside = positions[i] >= 0 && positions[i] < count;
      const int64_t at = inside ? positions[i] : 0;
      const bool found =
          inside && (!masked || mask[of_mask[i] + at * step.stride[kMask]]);
      offsets[i] = found ? offsets[i] + at * step.stride[operand] : kNowhere;
    }
  }

  int64_t StepTiles() const { return count == 0 ? 0 : plan_.steps.tiles(); }

  StageLoops::Loop LoopOf(const StageLoops& stage) const {
    return stage.loops[static_cast<int>(type)][plan_.by_rows];
  }

  Block Prepare(Blocks& blocks, Range steps, Pass pass,
                const char* coefficients, int output = 0) const {
    Block block = blocks.Get(steps, pass, output);
    block.coefficients = coefficients;
    for (int i = 0; i < kMaxPerPosition; ++i) {
      block.positions[i] = job_.positions.From(i, steps.begin);
    }
    return block;
  }

  // Calls f(blocks, chunk, begin, end) for each chunk, whose tiles of steps are
  // those in [begin, end).
  template <typename F>
  void EachChunk(F f) {
    const int64_t tiles = StepTiles();
    if (plan_.chunks == 1) return f(blocks_, 0, 0, tiles);
    ParallelFor(job_.executor, plan_.chunks, [&](int64_t chunk) {
      Blocks blocks(job_.problem, plan_, job_.backend, lanes_);
      const Range own = ShareOf({0, tiles}, chunk, plan_.chunks);
      f(blocks, chunk, own.begin, own.begin + own.size);
    });
  }

  const Job& job_;
  const MapPlan& plan_;
  const MapSpec& spec_;
  const Range lanes_;
  double* const across_;
  Blocks blocks_;
};

std::vector<double> Job::Run(double shrink) {
  const bool sums = problem.spec.SumsAcross();
  across_.assign(sums ? plan.tasks : 0, {});
  const int64_t tiles = plan.lanes.tiles();
  ParallelFor(executor, plan.tasks, [&](int64_t task) {
    double* const across = StartAcross(task);
    const int64_t share = tiles / plan.tasks;
    const int64_t begin = task * share + std::min(task, tiles % plan.tasks);
    const int64_t end = begin + share + (task < tiles % plan.tasks);
    for (int64_t t = begin; t < end; ++t) {
      TileWalk walk(*this, plan.lanes.tile(t), across, shrink);
      backend.programs->run_map(problem.spec.kind, walk);
    }
  });
  if (!sums) return {};
  for (int64_t gap = 1; gap < plan.tasks; gap *= 2) {
    for (int64_t t = 0; t + gap < plan.tasks; t += 2 * gap) {
      std::transform(across_[t].begin(), across_[t].end(),
                     across_[t + gap].begin(), across_[t].begin(),
                     std::plus<>());
    }
  }
  return std::move(across_[0]);
}

// With no slices, a sum across them is zero.
void ClearPositionGradients(const MapProblem& problem, uint64_t length) {
  for (int i = 0; i < kMaxPerPosition; ++i) {
    if (problem.position_outputs[i] == nullptr) continue;
    std::memset(problem.position_outputs[i], 0,
                length * SizeOf(problem.spec.position_types[i]));
  }
}

// The plan for slices of no elements, which only has to find their per-slice
// operands.
MapPlan PlanForEmptySlices(MapProblem problem, const Tuning& tuning) {
  std::vector<Axis> kept;
  std::copy_if(problem.axes, problem.axes + problem.rank,
               std::back_inserter(kept),
               [](const Axis& axis) { return !axis.reduced; });
  problem.axes = kept.data();
  problem.rank = kept.size();
  return MakeMapPlan(problem, tuning);
}

}  // namespace

const char* Compute(const Backend& backend, const MapProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  bool has_slices = true;
  uint64_t length = 1;  // Unsigned: it may wrap if there is no slice.
  for (int64_t a = 0; a < problem.rank; ++a) {
    const Axis& axis = problem.axes[a];
    if (axis.reduced) length *= axis.size;
    has_slices &= axis.reduced || axis.size > 0;
  }
  if (!has_slices) ClearPositionGradients(problem, length);
  if (!has_slices || (length == 0 && problem.slice_outputs[0] == nullptr)) {
    return nullptr;
  }
  const MapPlan plan = length == 0 ? PlanForEmptySlices(problem, tuning)
                                   : MakeMapPlan(problem, tuning);
  if (const char* broken = CheckInvariants(plan)) return broken;
  // Conversions too must run in the floating-point mode of ParallelFor.
  ParallelFor(Executor{}, 1, [&](int64_t) {
    Job job(backend, problem, plan, length, executor);
    std::vector<double> sums = job.Run(1);
    const MapSpec& spec = problem.spec;
    // Bfloat16 and float64 are summed in floats of no greater range than their
    // own, so a partial sum may overflow. Such sums are computed again with
    // their terms scaled down.
    const bool may_overflow =
        spec.type == DType::kBFloat16 || spec.type == DType::kFloat64;
    if (may_overflow && !AllFinite(sums.data(), sums.size())) {
      const double shrink = programs::ShrinkFor(ArithmeticOf(spec.type, false));
      ReplaceOverflows(job.Run(shrink).data(), shrink, sums.size(),
                       sums.data());
    }
    for (int i = 0; i < kMaxPerPosition && spec.SumsAcross(); ++i) {
      if (!spec.has_position[i]) continue;
      backend.narrow(spec.position_types[i],
                     reinterpret_cast<char*>(&sums[i * job.across_pitch]),
                     false, length,
                     static_cast<char*>(problem.position_outputs[i]));
    }
  });
  return nullptr;
}

}  // namespace tro::cpu
