// What the reduce and segment traversals do with a kernel's states and results.

#ifndef TRO_CC_CPU_REDUCE_STATES_H_
#define TRO_CC_CPU_REDUCE_STATES_H_

#include <cstdint>
#include <cstring>
#include <vector>

#include "cc/cpu/backend.h"

namespace tro::cpu {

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

inline States Skip(const Kernel& kernel, States states, int64_t lanes) {
  return {states.data + lanes * kernel.lane_bytes, states.pitch};
}

inline void CopyStates(const Kernel& kernel, States from, States to,
                       int64_t lanes) {
  for (int f = 0; f < kernel.fields; ++f) {
    std::memcpy(to.data + f * to.pitch, from.data + f * from.pitch,
                lanes * kernel.lane_bytes);
  }
}

// Merges `groups` consecutive runs of `width` lanes into the first, pairwise.
inline void MergeGroups(const Spec& spec, const Kernel& kernel, States states,
                        int64_t groups, int64_t width) {
  while (groups > 1) {
    const int64_t half = groups / 2;
    groups -= half;
    kernel.merge(spec, states, Skip(kernel, states, groups * width),
                 half * width);
  }
}

// Turns positions in a tile into positions in a slice; see FoldEachAt, in
// accumulators/accumulator.h. Position i of the tile is first + i * step.
inline void Relocate(const Kernel& kernel, States states, int64_t lanes,
                     int64_t first, int64_t step) {
  char* const field = states.data + (kernel.fields - 1) * states.pitch;
  const auto as = [&](auto position) {
    using Index = decltype(position);
    for (int64_t i = 0; i < lanes; ++i) {
      std::memcpy(&position, field + i * sizeof(Index), sizeof(Index));
      position = position < 0 ? position
                              : position * static_cast<Index>(step) +
                                    static_cast<Index>(first);
      std::memcpy(field + i * sizeof(Index), &position, sizeof(Index));
    }
  };
  if (first == 0 && step == 1) return;
  kernel.lane_bytes == 4 ? as(int32_t{}) : as(int64_t{});
}

// The factor on the input in the pass for the outputs with this status.
inline double ScaleFor(const Kernel& kernel, RangeStatus status) {
  if (status == RangeStatus::kInRange) return kernel.scale;
  return status == RangeStatus::kTooSmall ? kernel.rescale : 1 / kernel.rescale;
}

// Undoes that factor in a plane of results. A result of degree d is divided by
// the factor d times, since factor^d may be out of range.
inline void Unscale(int degree, double scale, int64_t size, char* plane) {
  for (int64_t i = 0; scale != 1 && i < size; ++i) {
    double result;
    std::memcpy(&result, plane + 8 * i, 8);
    for (int d = 0; d < degree; ++d) result /= scale;
    std::memcpy(plane + 8 * i, &result, 8);
  }
}

// The same for one of a reduction's outputs.
inline void Unscale(const Spec& spec, int output, double scale, int64_t size,
                    char* plane) {
  Unscale(InfoOf(spec.kind).results.Find(Role::kPerSlice, output).degree, scale,
          size, plane);
}

// Gives the empty segments in a plane of results the value that was asked for.
inline void FillEmpty(const SegmentProblem& problem, const double* counts,
                      int64_t size, char* __restrict plane) {
  const double empty = problem.empty;
  for (int64_t i = 0, end = problem.has_empty ? size : 0; i < end; ++i) {
    double result;
    std::memcpy(&result, plane + 8 * i, 8);
    result = counts[i] > 0 ? result : empty;
    std::memcpy(plane + 8 * i, &result, 8);
  }
}

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_REDUCE_STATES_H_
