// What the scan traversal needs from one instruction set.

#ifndef TRO_CC_CPU_SCAN_TILES_H_
#define TRO_CC_CPU_SCAN_TILES_H_

#include <cstdint>

#include "cc/cpu/backend.h"
#include "cc/cpu/space.h"

namespace tro::cpu {

// Rows of bytes, in the order in which a scan takes them.
template <typename Byte>
struct Strided {
  Byte* data = nullptr;
  int64_t stride = 0;  // It is negative in a reverse scan.

  Byte* Row(int64_t row) const { return data + row * stride; }
};

// A matrix to scan down its columns. It is at least one vector wide.
struct ScanTile {
  int64_t rows;
  int64_t width;
  // Elements of the kernel's form. Further planes follow at kPlanePitch.
  Strided<const char> input;
  // With no data, the elements are only folded.
  Strided<char> output = {};
  // Whether the output is planes, and not elements of the input's type.
  bool to_planes = false;
  // Whether to write NaN for a result that is flagged as out of range.
  bool marks = false;
  Strided<const char> mask = {};
  Strided<const char> starts = {};
  // The loop goes this many rows down before it moves right.
  int64_t slab_rows = 0;
  // The input and the output to prefetch, as matrices of the tile's shape, with
  // elements of `next_bytes`.
  Strided<const char> next[2] = {};
  int64_t next_bytes = 0;
};

// A state here has one more field than its accumulator's, which says whether a
// ragged row has started among its elements. The loops may read and write the
// states of kOverreadLanes lanes past those that they are given.
struct ScanLoops {
  // Goes on from the states, which have a lane for each column. Returns whether
  // it marked any result.
  bool (*columns)(const Spec&, ScanOrder, const ScanTile&, States);
  // The same for one row of unmasked elements, whose state is in every lane of
  // one vector. The results have the input's type. Only a call with no output
  // updates the state. It may be null.
  bool (*row)(const Spec&, ScanOrder, const char* input, int64_t length,
              char* output, States);
  void (*clear)(const Spec&, States, int64_t lanes);
  // Sets `into` to the states of the elements of `earlier` followed by those of
  // `later`. That is done for each lane whose number modulo `period`, a power
  // of two, is in `places`. The other lanes get `later`.
  void (*join)(const Spec&, States earlier, States later, States into,
               int64_t lanes, int64_t period, Range places);
};

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_SCAN_TILES_H_
