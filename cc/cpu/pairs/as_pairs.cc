#include "cc/cpu/pairs/as_pairs.h"

#include <algorithm>

#include "cc/cpu/space.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

std::optional<PairProblem> AsPairs(const Problem& problem,
                                   std::vector<Axis>& batch) {
  const Spec& spec = problem.spec;
  if (!InfoOf(spec.kind).Has(kMeasuresAngle) || problem.operands[kMask] ||
      spec.result != spec.input || !IsRealFloat(spec.input) ||
      spec.input == DType::kFloat64) {
    return std::nullopt;
  }
  Space kept, reduced;
  for (int64_t i = 0; i < problem.rank; ++i) {
    const Axis& axis = problem.axes[i];
    if (axis.size == 0) return std::nullopt;
    if (axis.size > 1) (axis.reduced ? reduced : kept).Append(axis);
  }
  if (kept.rank() < 2 || reduced.rank() != 1) return std::nullopt;
  const Axis depth = reduced.inner(), inner = kept.PopInner(),
             outer = kept.PopInner();
  // The cosine is symmetric, so either input may be the first set.
  const int a = outer.stride[0] == 0, b = 1 - a;
  if (depth.stride[0] != 1 || depth.stride[1] != 1 ||
      outer.stride[a] != depth.size || outer.stride[b] != 0 ||
      inner.stride[b] != depth.size || inner.stride[a] != 0 ||
      std::min(outer.size, inner.size) < kMinCosinePoints ||
      std::max(outer.size, inner.size) < kPanelUnit) {
    return std::nullopt;
  }
  for (int64_t pairs = outer.size * inner.size; kept.rank() > 0;) {
    const Axis axis = kept.PopInner();
    batch.insert(batch.begin(),
                 {axis.size, 0, {axis.stride[a], axis.stride[b], pairs}});
    pairs *= axis.size;
  }
  PairProblem pairs{};
  pairs.spec = spec;
  pairs.axes = batch.data();
  pairs.rank = batch.size();
  pairs.sizes[0] = outer.size;
  pairs.sizes[1] = pairs.pitch = inner.size;
  pairs.depth = depth.size;
  pairs.points[0] = problem.operands[a];
  pairs.points[1] = problem.operands[b];
  pairs.output = problem.outputs[0];
  return pairs;
}

}  // namespace tro::cpu
