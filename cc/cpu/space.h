// Index arithmetic over strided axes, which the plans and traversals share.

#ifndef TRO_CC_CPU_SPACE_H_
#define TRO_CC_CPU_SPACE_H_

#include <array>
#include <cstdint>
#include <vector>

#include "cc/cpu/api.h"

namespace tro::cpu {

// A position in each operand, in elements.
using Offsets = std::array<int64_t, kOperandCount>;

struct Range {
  int64_t begin;
  int64_t size;
};

// One of `shares` nearly equal parts of a range.
inline Range ShareOf(Range whole, int64_t index, int64_t shares) {
  const int64_t begin = whole.size * index / shares;
  return {whole.begin + begin, whole.size * (index + 1) / shares - begin};
}

// The first index in [low, high) for which `holds` is true, or else `high`. It
// bisects, so `holds` should be true from there on.
template <typename Predicate>
int64_t FirstWhere(int64_t low, int64_t high, Predicate holds) {
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Some axes, indexed as one in row-major order, and cut into tiles.
class Space {
 public:
  // Adds an innermost axis, merged with the last if the strides allow it.
  void Append(const Axis& axis);
  Axis PopInner();
  // Cuts the positions into tiles of at most `tile_size`. With `linear`, no
  // tile crosses an end of the innermost axis, so one stride describes each
  // tile. Each tile is a whole number of `unit`s, which must divide that axis.
  void Cut(int64_t tile_size, bool linear, int64_t unit = 1);
  // A cut into the fewest tiles of at most `limit`, whose sizes differ by one
  // unit at most.
  void CutEvenly(int64_t limit, bool linear = true, int64_t unit = 1);

  int64_t rank() const { return axes_.size(); }
  int64_t size() const { return size_; }
  Axis inner() const { return axes_.empty() ? Axis{1, 0, {}} : axes_.back(); }
  // The size of the largest tile.
  int64_t tile_size() const { return tile_size_ * unit_; }
  int64_t smallest_tile() const { return tile(tiles_per_run_ - 1).size; }
  int64_t tiles() const { return tiles_; }
  Range tile(int64_t index) const;
  Offsets OffsetsAt(int64_t index) const;
  void FillOffsets(int operand, Range range, int64_t* offsets) const;
  // The number of positions after which the pattern of offsets repeats, shifted
  // by the outermost stride.
  int64_t period() const { return rank() > 1 ? size_ / axes_[0].size : 1; }
  // Two ranges of one size and phase have the same offsets from their starts.
  int64_t Phase(Range range) const;

 private:
  std::vector<Axis> axes_;
  int64_t size_ = 1;
  int64_t unit_ = 1;  // The next two are counted in this.
  int64_t tile_size_ = 1;
  int64_t run_ = 1;  // No tile crosses a multiple of this.
  int64_t tiles_per_run_ = 1;
  int64_t full_tiles_ = 1;  // The later tiles of a run are one shorter.
  int64_t tiles_ = 1;
};

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_SPACE_H_
