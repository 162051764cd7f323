#include "cc/cpu/reduce/reduce.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "cc/cpu/parallel.h"
#include "cc/cpu/reduce/plan.h"
#include "cc/cpu/reduce/range_retries.h"
#include "cc/cpu/reduce/staging.h"
#include "cc/cpu/reduce/states.h"

namespace tro::cpu {
namespace {

constexpr int64_t kStatePitch = 8 * (kMaxLanes + kOverreadLanes);

struct alignas(64) Scratch {
  StageBuffers stage;
  char states[kMaxFields * kStatePitch];
  char spare_states[kMaxFields * kStatePitch];
  int64_t results[kRangeStatusPlane + 1][kPlanePitch / 8];
  // A later pass rounds its results into this, and copies only some of them.
  char rounded[16 * kFinishLanes];
};

// Too large for the stack of a thread that we do not own. It is left
// uninitialized, so that a thread pays only for the pages that it uses.
Scratch& ThreadScratch() {
  thread_local const std::unique_ptr<Scratch> scratch(new Scratch);
  return *scratch;
}

// One pass over the input.
struct Pass {
  const Problem& problem;
  const Backend& backend;
  const Kernel& kernel;
  const Tuning& tuning;
  const Plan& plan;
  RangeRetries& retries;
  // The first pass has kInRange, and computes all outputs. A retry computes
  // only the outputs to which the first pass gave this status.
  RangeStatus status;

  bool first() const { return status == RangeStatus::kInRange; }
  double scale() const { return ScaleFor(kernel, status); }
  Range OutputsOf(Range lanes) const {
    return {lanes.begin / plan.lanes_per_output,
            lanes.size / plan.lanes_per_output};
  }
  bool Needs(Range lanes) const {
    return first() || retries.Any(OutputsOf(lanes), status);
  }
};

// One thread's share of a pass.
class Worker {
 public:
  explicit Worker(const Pass& pass)
      : pass_(pass),
        spec_(pass.problem.spec),
        backend_(pass.backend),
        kernel_(pass.kernel),
        plan_(pass.plan),
        scratch_(ThreadScratch()),
        stager_(pass.problem, plan_, backend_, kernel_, pass.scale(),
                scratch_.stage) {}

  // Reduces one chunk of the steps of some lanes, to a state per lane.
  States ReduceChunk(Range lanes, int64_t chunk) {
    const Range tiles = ShareOf({0, plan_.steps.tiles()}, chunk, plan_.chunks);
    const States states{scratch_.states, kStatePitch};
    FoldTiles(lanes, tiles.begin, tiles.begin + tiles.size, states);
    MergeGroups(spec_, kernel_, states, plan_.replicas, lanes.size);
    return states;
  }

  // Writes the results of slices that lie within one tile. If it returns false,
  // the caller must use ReduceChunk and Finish instead.
  bool ReduceAtOnce(Range lanes) {
    const Tiles tiles = stager_.Stage(lanes, plan_.steps.tile(0));
    char* const output = static_cast<char*>(pass_.problem.outputs[0]) +
                         lanes.begin * plan_.element_bytes;
    if (plan_.layout == Layout::kRows) {
      return kernel_.fold_row_results(spec_, tiles.each.data(), output);
    }
    return stager_.PaddedRows(tiles) == tiles.rows() &&
           kernel_.fold_results(spec_, tiles.each.data(), output);
  }

  void Finish(Range lanes, States states) {
    const Range outputs = pass_.OutputsOf(lanes);
    if (plan_.lanes_per_output > 1)
      states = MergeLanesOfOutputs(states, outputs.size);
    for (int64_t at = 0; at < outputs.size; at += kFinishLanes) {
      const Range piece{outputs.begin + at,
                        std::min(kFinishLanes, outputs.size - at)};
      const bool out_of_range =
          kernel_.finish(spec_, Skip(kernel_, states, at), piece.size,
                         {static_cast<double>(plan_.count)}, Results(0));
      // Narrower input is flagged only if it holds an infinity or NaN, which a
      // retry would not change.
      if (out_of_range && pass_.first() &&
          PartOf(spec_.input) == DType::kFloat64) {
        pass_.retries.Record(piece, scratch_.results[kRangeStatusPlane]);
      }
      for (int i = 0; i < InfoOf(spec_.kind).slice_result_count(); ++i) {
        Write(i, piece);
      }
    }
  }

  void FinishEmpty(Range lanes) {
    const States states{scratch_.states, kStatePitch};
    kernel_.clear(spec_, states, lanes.size);
    Finish(lanes, states);
  }

 private:
  char* Results(int plane) const {
    return reinterpret_cast<char*>(scratch_.results[plane]);
  }

  // Writes a plane of results to those of the outputs that this pass is for.
  void Write(int plane, Range outputs) {
    Unscale(spec_, plane, pass_.scale(), outputs.size, Results(plane));
    const int bytes = SizeOf(spec_.result);
    char* const output = static_cast<char*>(pass_.problem.outputs[plane]) +
                         outputs.begin * bytes;
    backend_.narrow(spec_.result, Results(plane), kernel_.complex_result,
                    outputs.size, pass_.first() ? output : scratch_.rounded);
    for (int64_t i = 0; !pass_.first() && i < outputs.size; ++i) {
      if (pass_.retries.Any({outputs.begin + i, 1}, pass_.status)) {
        std::memcpy(output + i * bytes, scratch_.rounded + i * bytes, bytes);
      }
    }
  }

  void FoldTiles(Range lanes, int64_t begin, int64_t end, States states) {
    const int64_t width = lanes.size * plan_.replicas;
    if (end - begin > pass_.tuning.serial_tiles) {
      const int64_t middle = begin + (end - begin) / 2;
      FoldTiles(lanes, begin, middle, states);
      StateBuffer rest(kernel_, width);
      FoldTiles(lanes, middle, end, rest.states());
      kernel_.merge(spec_, states, rest.states(), width);
      return;
    }
    bool merge = plan_.replicas > 1;  // A tile may not reach every replica.
    if (merge) kernel_.clear(spec_, states, width);
    for (int64_t t = begin; t < end; ++t, merge = true) {
      const Range steps = plan_.steps.tile(t);
      const Tiles tiles = stager_.Stage(lanes, steps);
      if (plan_.layout == Layout::kRows) {
        const auto fold = plan_.subtracts_in_place
                              ? kernel_.fold_row_differences
                              : kernel_.fold_rows;
        const States own = merge ? Spare() : states;
        fold(spec_, tiles.each.data(), own);
        if (plan_.finds_position)
          Relocate(kernel_, own, lanes.size, steps.begin, 1);
        if (merge) kernel_.merge(spec_, states, own, lanes.size);
        continue;
      }
      const int64_t rest = tiles.rows() % plan_.replicas;
      const int64_t whole = tiles.rows() - rest;
      if (whole > 0) {
        FoldColumns(tiles.Rows(0, whole, plan_.replicas), steps.begin,
                    plan_.replicas, states, merge);
      }
      if (rest > 0) {
        FoldColumns(tiles.Rows(whole, rest, rest), steps.begin + whole, rest,
                    states, merge);
      }
    }
  }

  // Each row of the tiles holds `replicas` steps, counted from `first`.
  void FoldColumns(const Tiles& tiles, int64_t first, int64_t replicas,
                   States states, bool merge) {
    const auto fold = [&](const Tiles& part, int64_t top) {
      const States own = merge ? Spare() : states;
      kernel_.fold_columns(spec_, part.each.data(), own);
      const int64_t lanes = part.width() / replicas;
      for (int64_t i = 0; plan_.finds_position && i < replicas; ++i) {
        Relocate(kernel_, Skip(kernel_, own, i * lanes), lanes,
                 first + top * replicas + i, replicas);
      }
      if (merge) kernel_.merge(spec_, states, own, part.width());
      merge = true;
    };
    const int64_t rows = stager_.PaddedRows(tiles);
    if (rows > 0) fold(tiles.Rows(0, rows), 0);
    if (rows < tiles.rows()) {
      fold(stager_.Pad(tiles.Rows(rows, tiles.rows() - rows)), rows);
    }
  }

  States Spare() const { return {scratch_.spare_states, kStatePitch}; }

  // Merges each output's lanes into one. They are first regrouped, with lane i
  // of all outputs side by side, so that whole vectors merge.
  States MergeLanesOfOutputs(States states, int64_t outputs) {
    const States regrouped = Spare();
    const int bytes = kernel_.lane_bytes;
    const int64_t each = plan_.lanes_per_output;
    const int64_t spacing = plan_.lane_spacing;
    for (int f = 0; f < kernel_.fields; ++f) {
      const char* from = states.data + f * states.pitch;
      char* const to = regrouped.data + f * regrouped.pitch;
      if (spacing == 1) {
        backend_.gather(bytes, from, bytes, each * bytes, each, outputs, to);
        continue;
      }
      for (int64_t first = 0; first < outputs; first += spacing) {
        for (int64_t i = 0; i < each; ++i, from += spacing * bytes) {
          std::memcpy(to + (i * outputs + first) * bytes, from,
                      spacing * bytes);
        }
      }
    }
    MergeGroups(spec_, kernel_, regrouped, plan_.lanes_per_output, outputs);
    return regrouped;
  }

  const Pass& pass_;
  const Spec& spec_;
  const Backend& backend_;
  const Kernel& kernel_;
  const Plan& plan_;
  Scratch& scratch_;
  Stager stager_;
};

void AddPartsAxis(PartsAxis parts, Spec& spec, std::vector<Axis>& axes) {
  if (parts == PartsAxis::kNone) return;
  for (Axis& axis : axes) axis.stride[0] *= 2;
  axes.push_back({2, parts == PartsAxis::kReduced, {1}});
  spec.input = PartOf(spec.input);
  if (parts == PartsAxis::kKept) spec.result = PartOf(spec.result);
}

void ReduceNothing(const Pass& pass, int64_t outputs) {
  Worker worker(pass);
  for (int64_t begin = 0; begin < outputs; begin += kMaxLanes) {
    worker.FinishEmpty({begin, std::min(kMaxLanes, outputs - begin)});
  }
}

void Run(const Pass& pass, const Executor& executor) {
  const Plan& plan = pass.plan;
  const bool small = plan.outputs * plan.count < pass.tuning.parallel_elements;
  const Executor threads = small ? Executor{} : executor;
  const int64_t tiles = plan.lanes.tiles();
  if (plan.chunks == 1) {
    const int64_t tile_elements = plan.lanes.tile_size() * plan.steps.size();
    // Tasks take several tiles, since each task must compute its gather pattern
    // and starts with nothing prefetched.
    const int64_t batch = std::max(
        {int64_t{1}, pass.tuning.task_elements / tile_elements,
         std::min(kLongTask * pass.tuning.task_elements / tile_elements,
                  tiles / kMinLongTasks)});
    ParallelFor(threads, (tiles + batch - 1) / batch, [&](int64_t task) {
      Worker worker(pass);
      const int64_t end = std::min(tiles, (task + 1) * batch);
      for (int64_t t = task * batch; t < end; ++t) {
        const Range lanes = plan.lanes.tile(t);
        if (!pass.Needs(lanes)) continue;
        if (plan.finishes_at_once && worker.ReduceAtOnce(lanes)) continue;
        worker.Finish(lanes, worker.ReduceChunk(lanes, 0));
      }
    });
    return;
  }

  // Each lane tile has its chunks' states side by side, and room to overrun.
  const int64_t pitch = plan.lanes.tile_size() * plan.chunks + kOverreadLanes;
  StateBuffer partials(pass.kernel, tiles * pitch);
  ParallelFor(threads, tiles * plan.chunks, [&](int64_t task) {
    // Tasks follow the order of memory: for rows the chunk varies fastest, and
    // for columns the tile of lanes does.
    const bool across =
        plan.layout != Layout::kRows && plan.lanes.tile_size() > 1;
    const int64_t t = across ? task % tiles : task / plan.chunks;
    const int64_t chunk = across ? task / tiles : task % plan.chunks;
    const Range lanes = plan.lanes.tile(t);
    if (!pass.Needs(lanes)) return;
    Worker worker(pass);
    CopyStates(
        pass.kernel, worker.ReduceChunk(lanes, chunk),
        Skip(pass.kernel, partials.states(), t * pitch + chunk * lanes.size),
        lanes.size);
  });
  ParallelFor(Executor{}, tiles, [&](int64_t t) {
    const Range lanes = plan.lanes.tile(t);
    if (!pass.Needs(lanes)) return;
    Worker worker(pass);
    const States states = Skip(pass.kernel, partials.states(), t * pitch);
    MergeGroups(pass.problem.spec, pass.kernel, states, plan.chunks,
                lanes.size);
    worker.Finish(lanes, states);
  });
}

}  // namespace

Reduction::Reduction(const Backend& backend, const Problem& problem,
                     const Tuning& tuning)
    : backend_(backend),
      tuning_(tuning),
      problem_(problem),
      axes_(problem.axes, problem.axes + problem.rank) {
  if (Refusal() != nullptr) return;
  if (InfoOf(problem_.spec.kind).Has(kFindsPosition)) {
    const bool is_long = std::any_of(
        axes_.begin(), axes_.end(),
        [](const Axis& axis) { return axis.reduced && axis.size > INT32_MAX; });
    problem_.spec.accuracy_bits = is_long ? 64 : 32;
  }
  kernel_ = backend.choose(
      problem_.spec, problem_.operands[kMask] ? Use::kMasked : Use::kDense);
  AddPartsAxis(kernel_.parts, problem_.spec, axes_);
}

const char* Reduction::Refusal() const {
  const Spec& spec = problem_.spec;
  const OpInfo& op = InfoOf(spec.kind);
  const Formula& formula = problem_.formula;
  const bool computable = op.element_count() == 1 && IsRealFloat(spec.input) &&
                          (formula.IsDifference() || SizeOf(spec.input) >= 4);
  if (formula.size > 0 && !computable) {
    return "the kernels cannot compute this formula in this dtype";
  }
  const auto reduced =
      std::count_if(axes_.begin(), axes_.end(),
                    [](const Axis& axis) { return axis.reduced; });
  if (op.Has(kFindsPosition) && reduced > 1) {
    return "a position counts along one axis";
  }
  return RefuseDTypes(op, spec.input, spec.result);
}

Plan Reduction::PlanFor(RangeStatus status) const {
  const bool scaled = ScaleFor(kernel_, status) != 1;
  return MakePlan(axes_, problem_, kernel_, scaled, tuning_);
}

const char* Reduction::Compute(const Executor& executor) const {
  if (const char* refusal = Refusal()) return refusal;
  uint64_t outputs = 1;  // Unsigned: it may wrap before a zero comes.
  bool empty = false;
  for (const Axis& axis : axes_) {
    if (!axis.reduced) outputs *= axis.size;
    empty |= axis.size == 0;
  }
  RangeRetries retries(outputs);
  if (empty) {
    ReduceNothing({problem_, backend_, kernel_, tuning_, Plan{}, retries,
                   RangeStatus::kInRange},
                  outputs);
    return nullptr;
  }
  const Range all{0, static_cast<int64_t>(outputs)};
  for (const RangeStatus status :
       {RangeStatus::kInRange, RangeStatus::kTooLarge,
        RangeStatus::kTooSmall}) {
    if (status != RangeStatus::kInRange && !retries.Any(all, status)) continue;
    const Plan plan = PlanFor(status);
    if (const char* broken = CheckInvariants(plan)) return broken;
    Run({problem_, backend_, kernel_, tuning_, plan, retries, status},
        executor);
  }
  return nullptr;
}

}  // namespace tro::cpu
