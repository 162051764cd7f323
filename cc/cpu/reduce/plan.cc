#include "cc/cpu/reduce/plan.h"

#include <algorithm>
#include <numeric>

#include "cc/core/numbers.h"

namespace tro::cpu {
namespace {

// How many rows of `width` to read as one wide row. It is the least power of
// two that makes the wide row a multiple of kFullWidth and at least `wanted`
// lanes. It is smaller if there are too few `rows`, or `limit` lanes would be
// exceeded.
int64_t Replicas(int64_t width, int64_t rows, int64_t wanted, int64_t limit) {
  int64_t replicas = 1;
  for (int64_t row = width; row % kFullWidth != 0 || row < wanted; row *= 2) {
    const int64_t rows_each = row < kFullWidth ? 2 : kMinReplicaRows;
    if (2 * row > limit || 2 * replicas * rows_each > rows) break;
    replicas *= 2;
  }
  return replicas;
}

// The elements of a staged tile.
int64_t Capacity(const Plan& plan, const Tuning& tuning) {
  return plan.widens ? tuning.staged_elements
                     : tuning.staged_elements * kStagedElementBytes /
                           plan.element_bytes;
}

// Cuts lanes into tiles of equal width, at most `limit`, in whole `unit`s.
int64_t EvenWidth(int64_t lanes, int64_t limit, int64_t unit) {
  limit = std::max(unit, limit / unit * unit);
  const int64_t width = CeilDiv(lanes, CeilDiv(lanes, limit));
  return std::min(lanes, CeilDiv(width, unit) * unit);
}

void CutColumns(Plan& plan, int64_t lanes, int64_t steps, const Kernel& kernel,
                const Tuning& tuning) {
  const int64_t capacity = Capacity(plan, tuning);
  const int64_t staged_width = capacity / kStreams;
  // A tile holds whole outputs, and its lanes fill whole vectors of float64.
  const int64_t block = plan.lanes_per_output * plan.lane_spacing;
  const int64_t unit = block > 1 ? block * 8 : kFullWidth;
  const int64_t width = EvenWidth(
      lanes, plan.in_place ? tuning.column_lanes : staged_width, unit);
  const int64_t serial = kernel.serial_steps > 0 ? std::min(kernel.serial_steps,
                                                            tuning.serial_steps)
                                                 : tuning.serial_steps;
  // A staged tile is always dense, and one read in place may not be.
  if (!plan.in_place ||
      (plan.steps.inner().stride[0] == width && lanes == width)) {
    const int64_t wanted = plan.in_place ? kMinColumnTileElements / serial : 0;
    plan.replicas = Replicas(width, steps, wanted, staged_width);
  }
  const int64_t row = width * plan.replicas;
  int64_t rows = std::max<int64_t>(1, capacity / row);
  if (plan.in_place) {
    // With an odd number of rows in each stream, the streams fall in different
    // cache sets.
    const int64_t pairs = tuning.column_tile_elements / row / (2 * kStreams);
    rows = std::min(serial, std::max<int64_t>(2 * pairs - 1, 1) * kStreams);
  }
  plan.lanes.Cut(width, true);
  plan.steps.Cut(rows * plan.replicas, true);
}

void CutRows(Plan& plan, const Tuning& tuning) {
  const int64_t capacity = Capacity(plan, tuning);
  // Even cuts leave no piece of a row shorter than half of the limit.
  plan.steps.CutEvenly(
      plan.in_place
          ? tuning.row_length * CeilDiv(plan.min_row_length, kUsualLanes)
          : std::max(capacity / kStreams, 2 * plan.min_row_length));
  const int64_t budget =
      plan.in_place ? tuning.row_tile_bytes / plan.element_bytes : capacity;
  const int64_t rows = budget / plan.steps.tile_size() / kStreams * kStreams;
  plan.lanes.Cut(std::clamp<int64_t>(rows, kStreams, kMaxTileRows), true);
}

void CutGathered(Plan& plan, bool inner_reduced, const Tuning& tuning) {
  int64_t capacity = Capacity(plan, tuning);
  const int64_t steps = plan.steps.size();
  plan.runs = plan.lanes;
  if (!inner_reduced) plan.run = plan.runs.PopInner().size;
  // As many whole vectors as leave room for all the steps, but enough that the
  // lanes left over by the last run waste little.
  const int64_t least = plan.run <= 8 ? kFullWidth : 2 * kFullWidth;
  const int64_t lanes = std::clamp(capacity / steps / kFullWidth * kFullWidth,
                                   least, kMaxGatheredLanes);
  int64_t runs = std::clamp<int64_t>(lanes / plan.run, 1, plan.runs.size());
  // Rounding down to a multiple of the period gives every tile the same
  // pattern. If possible, tiles also fill whole vectors.
  const int64_t period = plan.runs.period();
  for (const int64_t unit : {std::lcm(period, kFullWidth), period}) {
    if (unit > runs || runs == plan.runs.size()) continue;
    runs -= runs % unit;
    break;
  }
  const int64_t width = runs * plan.run;
  // Whole slices in one tile are worth leaving the first-level cache for.
  if (!plan.widens && steps * width <= 2 * capacity) capacity *= 2;
  if (steps * width > capacity) {
    plan.replicas = Replicas(width, steps, 0, capacity / kStreams);
  }
  const int64_t rows =
      std::min(capacity / width, kStagedElements) / plan.replicas;
  plan.lanes.Cut(width, false);
  plan.steps.Cut(EvenWidth(steps, rows * plan.replicas, plan.replicas), false);
}

// Whether one tile holds whole slices, which are short enough for the kernel to
// finish as it goes.
bool FinishesAtOnce(const Plan& plan, const Kernel& kernel) {
  if (plan.steps.tiles() > 1 || plan.replicas > 1 ||
      plan.lanes_per_output > 1) {
    return false;
  }
  const int64_t steps = plan.steps.size();
  if (plan.layout == Layout::kRows) {
    return kernel.fold_row_results && !plan.subtracts_in_place &&
           steps * plan.element_bytes <= kMaxShortRowBytes;
  }
  return kernel.fold_results &&
         (!plan.in_place || steps <= kMaxStreams ||
          steps * plan.lanes.tile_size() * plan.element_bytes <=
              kMinStreamedBytes);
}

int64_t Chunks(const Plan& plan, const Tuning& tuning) {
  const int64_t width = plan.lanes.tile_size();
  const int64_t steps = plan.steps.size();
  return std::max<int64_t>(
      1, std::min({plan.steps.tiles(), kMaxPieces / plan.lanes.tiles(),
                   kMaxPartialLanes / plan.lanes.size(),
                   std::max(CeilDiv(kMinPieces, plan.lanes.tiles()),
                            steps / kStepsPerPartial),
                   steps / tuning.chunk_steps,
                   steps * width / tuning.chunk_elements}));
}

// Gives each place along the innermost reduced axis a lane of its own, if that
// makes better tiles, and returns whether it did.
bool SpreadOverLanes(Plan& plan, bool inner_reduced, bool direct) {
  if (plan.steps.rank() < 2) return false;
  Space lanes = plan.lanes;
  const Axis spread = plan.steps.inner();
  Space block;
  block.Append(spread);
  if (!inner_reduced) block.Append(lanes.PopInner());
  const int64_t outer_steps = plan.count / spread.size;
  const int64_t limit = direct ? kMinStreamedBytes / plan.element_bytes
                               : kStagedElements / kStreams;
  const bool pays =
      block.size() < kMaxLanesPerOutput
          ? outer_steps >= kMinStepsOverLanes
          : outer_steps >= (lanes.inner().size < kMinRows
                                ? kMinStepsOverFewRows
                                : kMinStepsOverMatrices) &&
                block.size() * lanes.inner().size <= std::min(limit, kMaxLanes);
  if (!pays || block.rank() > 1) return false;
  lanes.Append(block.inner());
  plan.lanes = lanes;
  plan.lanes_per_output = plan.steps.PopInner().size;
  plan.lane_spacing = block.size() / spread.size;
  return true;
}

// The length from which merging across a vector beats transposing the rows.
int64_t ShortestRow(const Plan& plan, const Kernel& kernel,
                    const Tuning& tuning) {
  if (plan.finds_position) return 4 * tuning.short_row;
  if (plan.finishes_at_once && plan.steps.rank() == 1 && !plan.widens &&
      kernel.fold_row_results && kernel.merges_quickly) {
    return 2 * tuning.short_row / plan.element_bytes;
  }
  const bool dear = kernel.fields > 3 && plan.element_bytes < 8;
  return tuning.short_row * (dear ? 2 : 1);
}

Layout ChooseLayout(const Plan& plan, bool inner_reduced, const Kernel& kernel,
                    const Tuning& tuning) {
  const int64_t lanes = plan.lanes.inner().size;
  const int64_t steps = plan.steps.inner().size;
  // The two innermost axes make a matrix, which may be one of many.
  const bool many = std::max(plan.lanes.rank(), plan.steps.rank()) > 1;
  const int64_t matrices = Capacity(plan, tuning) / (lanes * steps);
  if (!inner_reduced) {
    // A mask that broadcasts can keep adjacent axes from merging. As columns,
    // each tile would then use only a short piece of every row.
    if (plan.lanes.rank() > 1 && lanes < kMinColumnPiece &&
        plan.steps.inner().stride[0] > lanes * plan.lanes.inner().stride[0]) {
      return Layout::kGathered;
    }
    const bool small =
        matrices >= (lanes < kFullWidth ? 1 : kMinGatheredMatrices);
    return many && small && lanes <= kMaxGatheredLanes ? Layout::kGathered
                                                       : Layout::kColumns;
  }
  if (many && matrices >= kMinGatheredRowMatrices) return Layout::kGathered;
  if (kernel.fold_rows && lanes >= kMinRows &&
      steps >=
          std::max(plan.min_row_length, ShortestRow(plan, kernel, tuning))) {
    return Layout::kRows;
  }
  const bool one_at_a_time =
      plan.lanes.size() == 1 ||
      steps >= (plan.lanes.size() < kFewRows ? kLongRowAmongFew : kLongRow);
  return one_at_a_time ? Layout::kColumns : Layout::kGathered;
}

// Whether the kernel can walk each tile with the input's own strides.
bool IsContiguous(const Plan& plan) {
  const int64_t step = plan.steps.inner().stride[0];
  const int64_t width = plan.lanes.tile_size();
  if (plan.layout == Layout::kRows) return step == 1;
  return plan.layout == Layout::kColumns &&
         (width == 1 || plan.lanes.inner().stride[0] == 1) &&
         (plan.replicas == 1 ||
          (step == width && plan.lanes.smallest_tile() == width));
}

}  // namespace

Plan MakePlan(const std::vector<Axis>& axes, const Problem& problem,
              const Kernel& kernel, bool scaled, const Tuning& tuning) {
  const bool native = kernel.form == Form::kNative && !scaled && !kernel.fills;
  const bool direct = native && problem.formula.size == 0;
  // The index of the last input. An op has one or two.
  const int last = InfoOf(problem.spec.kind).element_count() - 1;
  Plan plan{};
  plan.widens =
      kernel.form != Form::kNative || scaled || problem.formula.size > 0;
  plan.finds_position = InfoOf(problem.spec.kind).Has(kFindsPosition);
  plan.element_bytes = SizeOf(problem.spec.input);
  plan.min_row_length = kernel.vector_lanes;
  // Provisional: FinishesAtOnce checks the tiles once they are cut.
  plan.finishes_at_once = !scaled && problem.spec.result == problem.spec.input;
  plan.extent.fill(1);
  bool inner_reduced = false;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    inner_reduced = axis.reduced;
    (axis.reduced ? plan.steps : plan.lanes).Append(axis);
    for (int i = 0; i < kOperandCount; ++i) {
      plan.extent[i] += (axis.size - 1) * axis.stride[i];
    }
  }
  plan.outputs = plan.lanes.size();
  plan.count = plan.steps.size();

  if (SpreadOverLanes(plan, inner_reduced, direct)) inner_reduced = false;

  const Axis lane = plan.lanes.inner();
  const Axis step = plan.steps.inner();
  // The plan of a column tile goes by the strides of the first input alone.
  const bool alike = lane.stride[0] == lane.stride[last] &&
                     step.stride[0] == step.stride[last];
  plan.layout = ChooseLayout(plan, inner_reduced, kernel, tuning);
  const bool contiguous = step.stride[0] == 1 && step.stride[last] == 1;
  if (plan.layout == Layout::kGathered) {
    CutGathered(plan, inner_reduced, tuning);
  } else if (plan.layout == Layout::kRows) {
    plan.subtracts_in_place = native && problem.formula.IsDifference() &&
                              kernel.fold_row_differences && contiguous &&
                              step.stride[1] == 1;
    plan.in_place = (direct && contiguous) || plan.subtracts_in_place;
    CutRows(plan, tuning);
  } else if (inner_reduced) {
    plan.in_place = direct && contiguous;
    CutColumns(plan, 1, step.size, kernel, tuning);
  } else {
    plan.in_place = direct && alike && lane.stride[0] == 1;
    CutColumns(plan, lane.size, step.size, kernel, tuning);
  }
  plan.finishes_at_once &= FinishesAtOnce(plan, kernel);
  plan.chunks = Chunks(plan, tuning);
  return plan;
}

const char* CheckInvariants(const Plan& plan) {
  const int64_t width = plan.lanes.tile_size();
  if (plan.lanes.smallest_tile() < 1 || plan.steps.smallest_tile() < 1) {
    return "the plan has an empty tile";
  }
  if (plan.layout == Layout::kRows &&
      plan.steps.smallest_tile() < plan.min_row_length) {
    return "the plan has a row that is narrower than a vector";
  }
  if (width * plan.replicas > kMaxLanes) {
    return "the plan has more lanes in flight than there are states";
  }
  const int64_t height = plan.steps.tile_size();
  const bool fits = plan.widens
                        ? width * height <= kStagedElements
                        : width * height * plan.element_bytes <= kStagedBytes &&
                              (plan.layout != Layout::kGathered ||
                               std::max(width, height) <= kStagedElements);
  if (!plan.in_place && !fits) {
    return "the plan has a tile that is larger than the staging buffers";
  }
  if (plan.in_place && !IsContiguous(plan)) {
    return "the plan reads a tile in place that is not contiguous";
  }
  const int64_t block = plan.lanes_per_output * plan.lane_spacing;
  if (width % block != 0 || plan.lanes.smallest_tile() % block != 0) {
    return "the plan cuts between the lanes of one output";
  }
  if (width % plan.run != 0 || plan.lanes.smallest_tile() % plan.run != 0) {
    return "the plan cuts through a run";
  }
  if (plan.chunks < 1 || plan.chunks > plan.steps.tiles()) {
    return "the plan has a chunk with no tile";
  }
  return nullptr;
}

}  // namespace tro::cpu
