#include "cc/cpu/reduce.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "cc/cpu/parallel.h"
#include "cc/cpu/plan.h"
#include "cc/cpu/stage.h"

namespace tro::cpu {
namespace {

// Tiles merged in series; longer runs are halved, so error grows with log n.
constexpr int64_t kMaxSerialTiles = 16;
// Elements in a unit of work, and in a problem worth waking a thread for.
constexpr int64_t kTaskElements = 1 << 15;
constexpr int64_t kParallelElements = 1 << 17;

constexpr int64_t kFinishLanes = 512;
constexpr int64_t kStatePitch = 8 * (kMaxLanes + kOverreadLanes);

struct alignas(64) Scratch {
  StageBuffers stage;
  char states[kMaxFields * kStatePitch];
  char spare_states[kMaxFields * kStatePitch];
  char results[2 * kPlanePitch];
};

// Too large for the stack of a thread that we do not own. It is left
// uninitialized, so that a thread pays only for the pages that it uses.
Scratch& ThreadScratch() {
  thread_local const std::unique_ptr<Scratch> scratch(new Scratch);
  return *scratch;
}

class StateBuffer {
 public:
  StateBuffer(const Kernel& kernel, int64_t lanes)
      : pitch_((lanes + kOverreadLanes) * kernel.lane_bytes),
        bytes_(pitch_ * kernel.fields) {}
  States states() { return {bytes_.data(), pitch_}; }

 private:
  int64_t pitch_;
  std::vector<char> bytes_;
};

// One thread's share of a reduction.
class Worker {
 public:
  Worker(const Problem& problem, const Backend& backend, const Kernel& kernel,
         const Plan& plan)
      : spec_(problem.spec),
        output_(static_cast<char*>(problem.output)),
        backend_(backend),
        kernel_(kernel),
        plan_(plan),
        scratch_(ThreadScratch()),
        stager_(problem, plan, backend, kernel.form, scratch_.stage) {}

  // Reduces one chunk of the steps of some lanes, to a state per lane.
  States ReduceChunk(Range lanes, int64_t chunk) {
    const int64_t tiles = plan_.steps.tiles();
    const States states{scratch_.states, kStatePitch};
    FoldTiles(lanes, tiles * chunk / plan_.chunks,
              tiles * (chunk + 1) / plan_.chunks, states);
    MergeGroups(states, plan_.replicas, lanes.size);
    return states;
  }

  // Merges `groups` consecutive runs of `width` lanes into the first, pairwise.
  void MergeGroups(States states, int64_t groups, int64_t width) const {
    while (groups > 1) {
      const int64_t half = groups / 2;
      groups -= half;
      kernel_.merge(spec_, states, Skip(states, groups * width), half * width);
    }
  }

  void Finish(Range lanes, States states) {
    if (plan_.spread > 1) {
      lanes = {lanes.begin / plan_.spread, lanes.size / plan_.spread};
      states = MergeSpread(states, lanes.size);
    }
    for (int64_t at = 0; at < lanes.size; at += kFinishLanes) {
      const int64_t n = std::min(kFinishLanes, lanes.size - at);
      kernel_.finish(spec_, Skip(states, at), n, plan_.count, scratch_.results);
      backend_.narrow(spec_.result, scratch_.results, kernel_.complex_result, n,
                      output_ + (lanes.begin + at) * SizeOf(spec_.result));
    }
  }

  void FinishEmpty(Range lanes) {
    const States states{scratch_.states, kStatePitch};
    kernel_.clear(spec_, states, lanes.size);
    Finish(lanes, states);
  }

  States Skip(States states, int64_t lanes) const {
    return {states.data + lanes * kernel_.lane_bytes, states.pitch};
  }

  void Copy(States from, States to, int64_t lanes) const {
    for (int f = 0; f < kernel_.fields; ++f) {
      std::memcpy(to.data + f * to.pitch, from.data + f * from.pitch,
                  lanes * kernel_.lane_bytes);
    }
  }

 private:
  void FoldTiles(Range lanes, int64_t begin, int64_t end, States states) {
    const int64_t width = lanes.size * plan_.replicas;
    if (end - begin > kMaxSerialTiles) {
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
      const auto [tile, subtrahend] = stager_.Stage(lanes, plan_.steps.tile(t));
      if (plan_.layout == Layout::kRows) {
        const auto fold = plan_.subtracts_in_place
                              ? kernel_.fold_row_differences
                              : kernel_.fold_rows;
        fold(spec_, tile, subtrahend, merge ? Spare() : states);
        if (merge) kernel_.merge(spec_, states, Spare(), tile.rows);
      } else if (plan_.replicas == 1) {
        FoldColumns(tile, states, merge);
      } else {
        const int64_t rows = tile.rows / plan_.replicas;
        const int64_t rest = tile.rows % plan_.replicas;
        const int64_t stride = tile.stride * plan_.replicas;
        if (rows > 0) FoldColumns({tile.data, rows, width, stride}, states);
        if (rest > 0) {
          FoldColumns({tile.data + rows * stride, 1, rest * tile.width, stride},
                      states);
        }
      }
    }
  }

  void FoldColumns(const Tile& tile, States states, bool merge = true) {
    const auto fold = [&](const Tile& part) {
      kernel_.fold_columns(spec_, part, merge ? Spare() : states);
      if (merge) kernel_.merge(spec_, states, Spare(), part.width);
      merge = true;
    };
    const int64_t rows = stager_.PaddedRows(tile);
    if (rows > 0) fold({tile.data, rows, tile.width, tile.stride, tile.ahead});
    if (rows < tile.rows) {
      fold(stager_.Pad({tile.data + rows * tile.stride, tile.rows - rows,
                        tile.width, tile.stride}));
    }
  }

  States Spare() const { return {scratch_.spare_states, kStatePitch}; }

  // Each output's lanes are adjacent. Regroups them so that whole runs merge.
  States MergeSpread(States states, int64_t outputs) {
    const States regrouped = Spare();
    const int bytes = kernel_.lane_bytes;
    for (int f = 0; f < kernel_.fields; ++f) {
      backend_.gather(bytes, states.data + f * states.pitch, bytes,
                      plan_.spread * bytes, plan_.spread, outputs,
                      regrouped.data + f * regrouped.pitch);
    }
    MergeGroups(regrouped, plan_.spread, outputs);
    return regrouped;
  }

  const Spec& spec_;
  char* const output_;
  const Backend& backend_;
  const Kernel& kernel_;
  const Plan& plan_;
  Scratch& scratch_;
  Stager stager_;
};

// Where the parts of a complex number do not interact, they are one more axis.
void SplitComplex(Problem& problem, std::vector<Axis>& axes) {
  Spec& spec = problem.spec;
  const bool norm = spec.kind == Kind::kEuclideanNorm;
  const bool linear = (spec.kind == Kind::kSum || spec.kind == Kind::kMean) &&
                      IsComplex(spec.result);
  if (!IsComplex(spec.input) || !(norm || linear)) return;
  for (Axis& axis : axes) {
    axis.stride[kInput] *= 2;
    axis.stride[kSubtrahend] *= 2;
  }
  axes.push_back({2, norm, {1, problem.operands[kSubtrahend] != nullptr, 0}});
  spec.input = PartOf(spec.input);
  if (linear) spec.result = PartOf(spec.result);
}

void ReduceNothing(const Problem& problem, const Backend& backend,
                   const Kernel& kernel, int64_t outputs) {
  const Plan plan{};
  Worker worker(problem, backend, kernel, plan);
  for (int64_t begin = 0; begin < outputs; begin += kMaxLanes) {
    worker.FinishEmpty({begin, std::min(kMaxLanes, outputs - begin)});
  }
}

void Run(const Problem& problem, const Backend& backend, const Kernel& kernel,
         const Plan& plan, const Executor& executor) {
  const Executor threads =
      plan.outputs * plan.count < kParallelElements ? Executor{} : executor;
  const int64_t tiles = plan.lanes.tiles();
  if (plan.chunks == 1) {
    const int64_t batch = std::max<int64_t>(
        1, kTaskElements / (plan.lanes.tile_size() * plan.steps.size()));
    ParallelFor(threads, (tiles + batch - 1) / batch, [&](int64_t task) {
      Worker worker(problem, backend, kernel, plan);
      const int64_t end = std::min(tiles, (task + 1) * batch);
      for (int64_t t = task * batch; t < end; ++t) {
        const Range lanes = plan.lanes.tile(t);
        worker.Finish(lanes, worker.ReduceChunk(lanes, 0));
      }
    });
    return;
  }

  // Each lane tile has its chunks' states side by side, and room to overrun.
  const int64_t pitch = plan.lanes.tile_size() * plan.chunks + kOverreadLanes;
  StateBuffer partials(kernel, tiles * pitch);
  ParallelFor(threads, tiles * plan.chunks, [&](int64_t task) {
    // In the order of memory: along rows, but across columns.
    const bool across =
        plan.layout != Layout::kRows && plan.lanes.tile_size() > 1;
    const int64_t t = across ? task % tiles : task / plan.chunks;
    const int64_t chunk = across ? task / tiles : task % plan.chunks;
    const Range lanes = plan.lanes.tile(t);
    Worker worker(problem, backend, kernel, plan);
    worker.Copy(worker.ReduceChunk(lanes, chunk),
                worker.Skip(partials.states(), t * pitch + chunk * lanes.size),
                lanes.size);
  });
  ParallelFor(Executor{}, tiles, [&](int64_t t) {
    const Range lanes = plan.lanes.tile(t);
    Worker worker(problem, backend, kernel, plan);
    const States states = worker.Skip(partials.states(), t * pitch);
    worker.MergeGroups(states, plan.chunks, lanes.size);
    worker.Finish(lanes, states);
  });
}

}  // namespace

const char* Reduce(const Backend& backend, const Problem& given,
                   const Executor& executor) try {
  Problem problem = given;
  std::vector<Axis> axes(given.axes, given.axes + given.rank);
  SplitComplex(problem, axes);
  const bool subtracts = problem.operands[kSubtrahend] != nullptr;
  const Kernel kernel =
      backend.select(problem.spec, problem.operands[kMask] != nullptr);
  if (kernel.fold_columns == nullptr ||
      (subtracts && problem.spec.input > DType::kFloat64)) {
    return "this reduction has no kernel for these input and result dtypes";
  }

  uint64_t outputs = 1;  // Unsigned: it may wrap before a zero comes.
  bool empty = false;
  for (const Axis& axis : axes) {
    if (!axis.reduced) outputs *= axis.size;
    empty |= axis.size == 0;
  }
  if (empty) {
    ReduceNothing(problem, backend, kernel, outputs);
    return nullptr;
  }
  const Plan plan = MakePlan(axes, problem, kernel);
  Run(problem, backend, kernel, plan, executor);
  return nullptr;
} catch (const std::bad_alloc&) {
  return "out of memory";
}

}  // namespace tro::cpu
