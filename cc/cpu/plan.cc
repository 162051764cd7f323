#include "cc/cpu/plan.h"

#include <algorithm>

namespace tro::cpu {
namespace {

// Additions in series before a lane's sum is merged. With the merges above it
// a float64 sum of narrower floats stays well within 2^-40. Not a power of two,
// or a tile's streams would all compete for the same cache sets.
constexpr int64_t kMaxSerialSteps = 2040;
constexpr int64_t kMaxRowLength = 4096;  // Shared among two lanes or more.
// Below this, transposing a row is cheaper than merging across a vector.
constexpr int64_t kShortRow = 16;
static_assert(kShortRow >= kMinRowLength);
// Below this, a row under a long reduced axis is cheaper to treat as lanes.
constexpr int64_t kMaxSpread = 64;
// A tile smaller than this does not repay the calls that it takes.
constexpr int64_t kMinTileElements = 96;
// A larger one would leave too few pieces of work for the threads.
constexpr int64_t kMaxTileElements = 1 << 20;
// Lanes that keep every accumulator of an inner loop busy.
constexpr int64_t kFullWidth = 64;
// Partial states that threads may leave for the final merge, and the least work
// that is worth leaving one tile of them for.
constexpr int64_t kMaxPartialLanes = 1 << 18;
constexpr int64_t kMaxPieces = 512;
constexpr int64_t kMinChunkElements = 1 << 15;
constexpr int64_t kMinChunkSteps = 128;

int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The least power of two that makes rows of `width` fill whole vectors, as far
// as there are `rows` for it and `limit` lanes allow.
int64_t Replicas(int64_t width, int64_t rows, int64_t limit) {
  int64_t replicas = 1;
  while (width * replicas % kFullWidth != 0 && 2 * replicas * width <= limit &&
         4 * replicas <= rows) {
    replicas *= 2;
  }
  return replicas;
}

// Cuts lanes into tiles of equal width, at most `limit`, in whole `unit`s.
int64_t EvenWidth(int64_t lanes, int64_t limit, int64_t unit) {
  limit = std::max(unit, limit / unit * unit);
  const int64_t width = CeilDiv(lanes, CeilDiv(lanes, limit));
  return std::min(lanes, CeilDiv(width, unit) * unit);
}

void CutColumns(Plan& plan, int64_t lanes, int64_t steps, bool in_place) {
  const bool linear = plan.layout != Layout::kScattered;
  // Wide, because the prefetchers run on past the end of each piece of a row.
  const int64_t limit = in_place ? kMaxLanes : kStagedElements / 8;
  const int64_t unit = plan.spread > 1 ? plan.spread * 8 : kFullWidth;
  const int64_t width = EvenWidth(lanes, limit, unit);
  // A staged tile is always dense, and one read in place may not be.
  if (!in_place || plan.steps.inner().stride[kInput] == width) {
    plan.replicas = Replicas(width, steps, kStagedElements / 8);
  }
  const int64_t fit =
      (in_place ? kMaxTileElements : kStagedElements) / (width * plan.replicas);
  // An odd multiple of 8, for the sake of the cache sets again.
  const int64_t rows =
      in_place ? std::min(kMaxSerialSteps, fit / 16 * 16 - 8) : fit;
  plan.lanes.Cut(width, linear);
  plan.steps.Cut(rows * plan.replicas, linear);
}

void CutRows(Plan& plan, int element_bytes, bool in_place) {
  const int64_t length = plan.steps.inner().size;
  const int64_t limit = in_place ? kMaxRowLength : kStagedElements / 8;
  // Even cuts leave no piece of a row shorter than a vector.
  const int64_t depth = CeilDiv(length, CeilDiv(length, limit));
  const int64_t budget = in_place ? (1 << 18) / element_bytes : kStagedElements;
  const int64_t rows = std::clamp<int64_t>(budget / depth / 8 * 8, 8, 2048);
  plan.lanes.Cut(rows, true);
  plan.steps.Cut(depth, true);
}

void CutShortRows(Plan& plan) {
  const int64_t length = plan.steps.inner().size;
  const int64_t groups = kStagedElements / 2 / length / kFullWidth;
  const int64_t width = std::clamp<int64_t>(groups, 1, 8) * kFullWidth;
  plan.lanes.Cut(width, true);
  plan.steps.Cut(kStagedElements / width, true);
}

int64_t Chunks(const Plan& plan) {
  const int64_t width = plan.lanes.tile_size();
  const int64_t steps = plan.steps.size();
  return std::max<int64_t>(
      1, std::min({plan.steps.tiles(), kMaxPieces / plan.lanes.tiles(),
                   kMaxPartialLanes / plan.lanes.size(), steps / kMinChunkSteps,
                   steps * width / kMinChunkElements}));
}

}  // namespace

void Space::Append(const Axis& axis) {
  size_ *= axis.size;
  bool merges = !axes_.empty();
  for (int i = 0; merges && i < kOperandCount; ++i) {
    merges = axes_.back().stride[i] == axis.stride[i] * axis.size;
  }
  if (!merges) return axes_.push_back(axis);
  const int64_t size = axes_.back().size * axis.size;
  axes_.back() = axis;
  axes_.back().size = size;
}

Axis Space::PopInner() {
  const Axis axis = axes_.back();
  axes_.pop_back();
  size_ /= axis.size;
  return axis;
}

void Space::Cut(int64_t tile_size, bool linear) {
  run_ = linear ? inner().size : size_;
  tile_size_ = std::min(tile_size, run_);
  tiles_per_run_ = CeilDiv(run_, tile_size_);
  tiles_ = size_ / run_ * tiles_per_run_;
}

Range Space::tile(int64_t index) const {
  const int64_t start = index % tiles_per_run_ * tile_size_;
  return {index / tiles_per_run_ * run_ + start,
          std::min(tile_size_, run_ - start)};
}

Offsets Space::OffsetsAt(int64_t index) const {
  Offsets offsets{};
  for (int64_t a = rank() - 1; a >= 0; --a) {
    const int64_t position = a == 0 ? index : index % axes_[a].size;
    for (int i = 0; i < kOperandCount; ++i) {
      offsets[i] += position * axes_[a].stride[i];
    }
    if (a > 0) index /= axes_[a].size;
  }
  return offsets;
}

void Space::FillOffsets(Operand operand, Range range, int64_t* offsets) const {
  // Axes have two or more elements each, so there are fewer than 64.
  int64_t position[64];
  for (int64_t a = rank() - 1, rest = range.begin; a >= 0; --a) {
    position[a] = rest % axes_[a].size;
    rest /= axes_[a].size;
  }
  int64_t offset = OffsetsAt(range.begin)[operand];
  for (int64_t i = 0; i < range.size; ++i) {
    offsets[i] = offset;
    for (int64_t a = rank() - 1; a >= 0; --a) {
      offset += axes_[a].stride[operand];
      if (++position[a] < axes_[a].size) break;
      offset -= axes_[a].stride[operand] * axes_[a].size;
      position[a] = 0;
    }
  }
}

Plan MakePlan(const std::vector<Axis>& axes, const Problem& problem,
              const Kernel& kernel) {
  const bool subtracts = problem.operands[kSubtrahend] != nullptr;
  const bool in_place = kernel.form == Form::kNative && !subtracts;
  Plan plan{};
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

  const int64_t inner_steps = plan.steps.inner().size;
  if (inner_reduced && inner_steps < kMaxSpread &&
      plan.count / inner_steps >= 16) {
    plan.spread = inner_steps;
    plan.lanes.Append(plan.steps.PopInner());
    inner_reduced = false;
  }

  const Axis lane = plan.lanes.inner();
  const Axis step = plan.steps.inner();
  if (lane.size * step.size < kMinTileElements &&
      std::max(plan.lanes.rank(), plan.steps.rank()) > 1) {
    plan.layout = Layout::kScattered;
    CutColumns(plan, plan.lanes.size(), plan.steps.size(), false);
  } else if (!inner_reduced) {
    plan.layout = Layout::kColumns;
    CutColumns(plan, lane.size, step.size,
               in_place && lane.stride[kInput] == 1);
  } else if (kernel.fold_rows && step.size >= kShortRow && lane.size >= 4) {
    plan.layout = Layout::kRows;
    const bool contiguous = step.stride[kInput] == 1;
    plan.subtracts_in_place = subtracts && kernel.fold_row_differences &&
                              contiguous && step.stride[kSubtrahend] == 1;
    CutRows(plan, SizeOf(problem.spec.input),
            (in_place && contiguous) || plan.subtracts_in_place);
  } else if (lane.size == 1 || step.size >= (lane.size < 16 ? 64 : 512)) {
    plan.layout = Layout::kColumns;
    CutColumns(plan, 1, step.size, in_place && step.stride[kInput] == 1);
  } else {
    plan.layout = Layout::kShortRows;
    CutShortRows(plan);
  }
  plan.chunks = Chunks(plan);
  return plan;
}

}  // namespace tro::cpu
