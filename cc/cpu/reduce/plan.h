// Turns a problem's axes into a plan for a traversal. The plan depends on the
// shape and the kernel alone, never on the thread count or on addresses, which
// is why results are repeatable bit for bit.

#ifndef TRO_CC_CPU_REDUCE_PLAN_H_
#define TRO_CC_CPU_REDUCE_PLAN_H_

#include <cstdint>
#include <vector>

#include "cc/cpu/api.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/space.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

enum class Layout {
  kRows,      // The reduced axis is contiguous: each lane is a row in memory.
  kColumns,   // The kept axis is contiguous, or there is one long row.
  kGathered,  // The inner axes are short, so tiles of columns are made in
              // cache.
};

struct Plan {
  Layout layout;
  bool in_place = false;  // Whether no tile passes through a staging buffer.
  bool subtracts_in_place = false;  // By Kernel::fold_row_differences.
  bool finishes_at_once = false;    // By fold_results or fold_row_results.
  bool widens = false;  // Whether tiles are computed or extended to 64 bits.
  bool finds_position = false;  // As the op's trait says.
  int element_bytes = 0;
  int64_t min_row_length = 1;
  Space lanes;  // The kept axes, each position of which gets a state.
  Space steps;  // The reduced axes, whose elements are folded into those.
  // A gathered tile holds whole runs of this many lanes, which are the
  // innermost kept axis. `runs` is the other kept axes.
  int64_t run = 1;
  Space runs;
  // A short innermost reduced axis may be treated as kept. Each output then has
  // `lanes_per_output` lanes, which are merged at the end. They lie
  // `lane_spacing` apart, which is the size of any kept axis further in.
  int64_t lanes_per_output = 1;
  int64_t lane_spacing = 1;
  // A narrow tile is read this many rows (a power of two) at a time, as one
  // wide row. These lanes too are merged at the end.
  int64_t replicas = 1;
  // The step tiles are shared among this many pieces of work per lane tile.
  int64_t chunks = 1;
  int64_t outputs;
  int64_t count;   // Elements reduced into each output.
  Offsets extent;  // Elements that may be read from each operand.
};

// No axis is empty. `scaled` says that the input is multiplied on its way in.
Plan MakePlan(const std::vector<Axis>& axes, const Problem& problem,
              const Kernel& kernel, bool scaled, const Tuning& tuning);

// The inner loops check no bounds: they rely on the plan. This states what they
// rely on, and returns null or the first invariant that the plan breaks.
const char* CheckInvariants(const Plan& plan);

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_REDUCE_PLAN_H_
