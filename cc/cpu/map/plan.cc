#include "cc/cpu/map/plan.h"

#include <algorithm>

#include "cc/cpu/walk.h"

namespace tro::cpu {
namespace {

// Tiles of whole vectors, unless the last would then be narrower than one.
void CutWide(Space& space, int64_t limit, bool linear) {
  space.Cut(std::max(limit / kMinBlockWidth, int64_t{2}) * kMinBlockWidth,
            linear);
  if (space.smallest_tile() < kMinBlockWidth) {
    space.CutEvenly(space.tile_size(), linear);
  }
}

void CutInPlace(MapPlan& plan, int bytes, const Tuning& tuning) {
  const int64_t slice_bytes = plan.steps.size() * bytes;
  if (plan.by_rows) {
    CutWide(plan.steps, tuning.row_length, /*linear=*/true);
    const int64_t least =
        slice_bytes * kMinMapRows > tuning.map_resident_bytes ? 1 : kMinMapRows;
    plan.lanes.Cut(
        std::clamp(tuning.map_row_bytes / slice_bytes, least, kMaxMapRows),
        true, plan.group);
    return;
  }
  const int64_t width = std::max(tuning.map_column_bytes / slice_bytes,
                                 tuning.map_piece_bytes / bytes);
  if (plan.group == 1) {
    const int64_t most =
        plan.steps.size() < kMinBlockWidth ? kMaxShortSlices : kMaxWalkSlices;
    CutWide(plan.lanes, std::min(width, most), /*linear=*/true);
  } else {
    // An even tile has at least half this many lanes, which fill a vector.
    const int64_t least = 2 * CeilDiv(kMinBlockWidth, plan.group) * plan.group;
    plan.lanes.CutEvenly(std::clamp(width, least, kMaxWalkSlices),
                         /*linear=*/true, plan.group);
  }
  // Float64 has no spare bits for the longer sums of a taller block.
  const int64_t taller =
      bytes == 8 ? 1 : CeilDiv(kNarrowColumns, plan.lanes.tile_size());
  plan.steps.Cut(tuning.map_column_steps * taller, true);
}

void CutStaged(MapPlan& plan, const Tuning& tuning) {
  const int64_t room = std::max(tuning.staged_elements, 2 * kMinBlockWidth);
  const int64_t count = plan.steps.size();
  plan.by_rows = count >= kMinBlockWidth;
  if (plan.by_rows) {
    const int64_t least =
        std::min(room / (2 * kMinBlockWidth), int64_t{kStreams});
    plan.lanes.Cut(std::clamp(room / count, least, kMaxMapRows), false,
                   plan.group);
    CutWide(plan.steps, room / plan.lanes.tile_size(), /*linear=*/false);
  } else {
    plan.lanes.Cut(std::min(room / count / kMinBlockWidth * kMinBlockWidth,
                            kMaxShortSlices),
                   false, plan.group);
    plan.steps.Cut(count, false);
  }
}

void ShareAmongThreads(MapPlan& plan, const MapSpec& spec,
                       const Tuning& tuning) {
  const int64_t tiles = plan.lanes.tiles();
  const int64_t count = plan.steps.size();
  const int64_t tile_elements = plan.lanes.tile_size() * count;
  const int64_t elements = plan.lanes.size() * count;
  if (elements < tuning.parallel_elements) return;
  if (tiles < tuning.map_few_tiles && plan.steps.tiles() > 1 &&
      tile_elements >= tuning.map_shared_elements) {
    plan.chunks = std::clamp<int64_t>(tile_elements / tuning.task_elements, 1,
                                      std::min(plan.steps.tiles(), kMaxPieces));
    return;
  }
  plan.tasks = std::clamp<int64_t>(elements / tuning.task_elements, 1, tiles);
  if (spec.SumsAcross()) {
    const int64_t budget =
        std::max(kFreeAcrossBytes, elements * SizeOf(spec.type) / 8);
    const int64_t affordable = budget / (kMaxPerPosition * 8 * count);
    plan.tasks = std::min(plan.tasks,
                          std::clamp<int64_t>(affordable, 2, kMaxAcrossTasks));
  }
}

}  // namespace

MapPlan MakeMapPlan(const MapProblem& problem, const Tuning& tuning) {
  MapPlan plan{};
  const OpInfo& op = InfoOf(problem.spec.kind);
  for (int64_t a = 0; a < problem.rank; ++a) {
    const Axis& axis = problem.axes[a];
    if (op.Has(kPoolsChannels) && !axis.reduced) plan.group = axis.size;
    if (axis.size == 1) continue;
    plan.by_rows = axis.reduced;
    (axis.reduced ? plan.steps : plan.lanes).Append(axis);
  }
  const Axis along = (plan.by_rows ? plan.steps : plan.lanes).inner();
  const Space& other = plan.by_rows ? plan.lanes : plan.steps;
  const int last = op.element_count() - 1;
  plan.in_place = along.size >= kMinBlockWidth && along.stride[0] == 1 &&
                  along.stride[last] == 1 && along.stride[kMask] <= 1 &&
                  (other.rank() <= 1 ||
                   along.size * other.inner().size >= kMinTileElements);
  const int bytes = SizeOf(problem.spec.type);
  if (plan.in_place) {
    CutInPlace(plan, bytes, tuning);
  } else {
    CutStaged(plan, tuning);
  }
  plan.resident = plan.lanes.tile_size() * plan.steps.size() * bytes <=
                  tuning.map_resident_bytes;
  ShareAmongThreads(plan, problem.spec, tuning);
  return plan;
}

const char* CheckInvariants(const MapPlan& plan) {
  const Space& along = plan.by_rows ? plan.steps : plan.lanes;
  const Space& down = plan.by_rows ? plan.lanes : plan.steps;
  if (along.smallest_tile() < 1 || down.smallest_tile() < 1) {
    return "the plan has an empty tile";
  }
  // Staging can pad a block with more slices, but cannot lengthen a slice.
  if ((plan.in_place || plan.by_rows) &&
      along.smallest_tile() < kMinBlockWidth) {
    return "the plan has a block that is narrower than a vector";
  }
  if (plan.lanes.tile_size() > kMaxWalkSlices) {
    return "the plan has more slices in flight than there is room for";
  }
  if (!plan.in_place &&
      std::max(along.tile_size(), kMinBlockWidth) * down.tile_size() >
          kStagedElements) {
    return "the plan has a tile that is larger than the staging buffers";
  }
  if (plan.chunks > plan.steps.tiles() || plan.tasks > plan.lanes.tiles()) {
    return "the plan has a piece of work with no tile";
  }
  return nullptr;
}

}  // namespace tro::cpu
