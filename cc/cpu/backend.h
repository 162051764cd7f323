// What the traversals need from one instruction set. Only these inner loops are
// compiled for each instruction set and accumulator; the rest exists once.

#ifndef TRO_CC_CPU_BACKEND_H_
#define TRO_CC_CPU_BACKEND_H_

#include <cstdint>

#include "cc/cpu/api.h"
#include "cc/cpu/walk.h"

namespace tro::cpu {

// These size the buffers, so they are limits and not choices. tuning.h has the
// choices.

// A lane is one running reduction. A thread has at most this many in flight.
inline constexpr int64_t kMaxLanes = 8192;
// No accumulator's state has more fields than this.
inline constexpr int64_t kMaxFields = 10;
// Inner loops round a width up to whole vectors, so they read this far past the
// end of a row at most, and discard what they find there.
inline constexpr int64_t kOverreadLanes = 64;
// A staged tile has at most kStagedElements elements. One that is neither
// computed nor widened may have more: up to kStagedBytes in all, with at most
// kStagedElements rows or columns.
inline constexpr int64_t kStagedElements = 4096;
inline constexpr int64_t kStagedBytes = 8 * kStagedElements;
// Backend::gather_runs reads less than this past the end of a run.
inline constexpr int64_t kOverreadBytes = 64;
// A plane holds a 64-bit value for each element of a staged tile, or for each
// result. This is the distance in bytes from one plane to the next.
inline constexpr int64_t kPlanePitch = 8 * (kStagedElements + kOverreadLanes);

// The addresses of some whole cache lines.
struct Span {
  uintptr_t begin;
  uintptr_t end;
};

// The cache lines that a loop is to prefetch as it works: `count` of them,
// starting at `line` in `span` and going on through the following spans. The
// array must hold one more span after the last that those lines reach.
struct Lookahead {
  const Span* span = nullptr;
  uintptr_t line = 0;
  int64_t count = 0;
};

// A matrix whose rows are contiguous.
struct Tile {
  const char* data;
  int64_t rows;
  int64_t width;
  int64_t stride;  // Bytes from row to row.
  // For a source of a formula, the bytes from an element to the one worth
  // prefetching as it is read.
  int64_t ahead = 0;
  // The lines to prefetch. If there are no spans, a loop prefetches further
  // along the tile's own rows.
  Lookahead next = {};
};

// Where the pieces of each row of a tile lie, in bytes from the row's start.
struct RowRuns {
  int64_t count;
  int64_t bytes;  // Of each.
  // The offset of each run, with the last repeated kOverreadLanes more times.
  // If `offsets` is null, run i is at i * stride, and the runs together fill
  // whole cache lines.
  const int64_t* offsets;
  int64_t stride;
};

// Row places[i] of a plane goes to the cell cells[i] of a table. A loop reads
// kPrefetchCells past the last of `cells`.
struct ScatteredRows {
  const char* plane;
  int64_t width;
  int64_t count;
  const uint32_t* places;
  const uint32_t* cells;
};

// The states of a run of lanes, field by field.
struct States {
  char* data;
  int64_t pitch;  // Bytes from field to field.
};

// The number of elements that each lane has reduced, before any mask.
struct Counts {
  double common;
  const double* each = nullptr;  // If this is given, it counts instead.
};

// How a kernel wants its elements. In every form but kNative, the kernel gets a
// single tile, with a plane for each input.
enum class Form {
  kNative,      // As they are in the input, with a tile for each input.
  kDoubles,     // Converted to float64.
  kIntegers,    // Extended to 64 bits.
  kMagnitudes,  // Absolute values of complex numbers, as float64.
  kParts,       // A plane of real parts and one of imaginary parts, as float64.
};

// Where the two parts of a complex number do not interact, the traversal makes
// them one more axis of a real input.
enum class PartsAxis { kNone, kReduced, kKept };

// Whether a slice's intermediate values stayed within the range of float64. If
// they did not, the traversal reduces that slice again, scaled by a power of
// two.
enum class RangeStatus : uint8_t { kInRange, kTooLarge, kTooSmall };

// Kernel::finish writes a plane for each output, or two for a complex output.
// The plane with this index gets each lane's RangeStatus.
inline constexpr int kRangeStatusPlane = kMaxOutputs;

// What a kernel is chosen for.
enum class Use { kDense, kMasked, kSegments };

struct ScanLoops;  // It is in scan/tiles.h.

// The loops of one accumulator on one element type. A masked kernel with no
// neutral value reads one more plane, of 64-bit flags, after those of its form.
struct Kernel {
  // Returns false to ask for a retry. Only an attempt's loop does so, and the
  // kernel then runs the safe loop itself, so traversals always get true.
  using Fold = bool (*)(const Spec&, const Tile* tiles, States);

  Form form;
  int lane_bytes;
  // The least row length that the loops over rows take.
  int vector_lanes;
  int fields;
  bool merges_quickly;
  bool complex_result;
  // These set the states to the reduction of the tiles, and may overwrite spare
  // lanes after those states. fold_columns has a lane for each column. The
  // other two have a lane for each row, and may be null.
  Fold fold_columns;
  Fold fold_rows;
  Fold fold_row_differences;  // It reduces the first tile minus the second.
  // For columns that are whole slices: reduces them to results of the input's
  // type, with no state in memory. It may be null. It returns false if a result
  // is flagged as out of range, and the caller must then use fold_columns and
  // `finish`.
  bool (*fold_results)(const Spec&, const Tile* tiles, char* out);
  // The same for rows. It also returns false if there are fewer rows than a
  // vector has lanes.
  decltype(fold_results) fold_row_results;
  // Gives each run of adjacent elements a lane. Run i lies between bounds[i]
  // and bounds[i + 1], and run 0 begins at `data`. It reads up to
  // kOverreadLanes elements past the last run, and is null for a masked kernel.
  void (*fold_runs)(const Spec&, const char* data, const int64_t* bounds,
                    int64_t runs, States);
  // Folds rows into a table, which has a state for each column of each cell,
  // and stores each state's fields together. It is null unless a state has up
  // to three fields of 64 bits.
  void (*fold_scattered)(const Spec&, const ScatteredRows&, uint64_t* table);
  void (*clear)(const Spec&, States, int64_t lanes);
  void (*merge)(const Spec&, States into, States from, int64_t lanes);
  // Returns whether any lane has a range status other than kInRange.
  bool (*finish)(const Spec&, States, int64_t lanes, Counts, char* out);
  // A kernel for scans has these, in place of all the loops above.
  const ScanLoops* scans = nullptr;

  PartsAxis parts = PartsAxis::kNone;
  // The input is multiplied by this in the first pass.
  double scale = 1;
  // In a retry, the input is multiplied by this for kTooSmall, and divided by
  // it for kTooLarge.
  double rescale = 1;
  // If `fills`, the traversal puts `neutral` in place of each masked element.
  // For integers, an infinity stands for that end of their range.
  bool fills = false;
  double neutral = 0;
  // If it is not 0, columns are best folded no more than this many rows at
  // once.
  int64_t serial_steps = 0;
};

// The pairs traversal widens both sets of points to float64. One set becomes a
// panel, with a point in each lane, and the other becomes rows. Both are padded
// with zero points: the panel to a multiple of kPanelUnit points, and the rows
// to a multiple of kPairRows.
inline constexpr int64_t kPanelUnit = 16;
inline constexpr int64_t kPairRows = 4;

struct Pairs {
  // In groups of kPanelUnit points. A group holds coordinate 0 of all its
  // points, then coordinate 1, and so on.
  const double* panel;
  int64_t width;
  const double* points;  // One after another.
  int64_t rows;
  int64_t depth;  // The coordinates of each point.
};

// Each pair has a lane, and each row of points a run of `width` of them.
struct PairKernel {
  void (*fold)(const Spec&, const Pairs&, States);
  decltype(Kernel::merge) merge;
  decltype(Kernel::finish) finish;
  // Adds to `ties` the number of coordinates of each pair whose difference is
  // as large as the distance. It is null unless such ties share the gradient.
  void (*count_ties)(const Pairs&, const double* distances, double* ties);
  // Adds the gradient of the panel's points to `sums`, which is laid out as the
  // panel is.
  void (*differentiate)(const Spec&, const Pairs&, const double* distances,
                        const double* upstream, double* sums);
};

// The loops over looked-up rows prefetch this many entries ahead, so each array
// of rows must go on for as many more.
inline constexpr int64_t kPrefetchEntries = 48;

// Bag b has the entries from bounds[b] to bounds[b + 1].
struct BagTile {
  const char* const* rows;
  const double* factors;
  const int64_t* bounds;
  const double* divisors;
  int64_t bags;
  int64_t width;
};

// No loop reads or writes past the end of a row.
struct BagKernel {
  // For each bag and column, writes sum(factor * element) / divisor.
  void (*fold)(const BagTile&, double* results);
  void (*dots)(const char* const* a, const char* const* b, int64_t entries,
               int64_t width, double* results);
  // The plain sum of the squares of a tile's results.
  double (*squares)(const double* results, int64_t size);
};

struct Backend {
  // The op must take the dtypes of the spec.
  Kernel (*choose)(const Spec& spec, Use use);
  // Copies a matrix with any strides (in bytes) to contiguous rows.
  void (*gather)(int element_bytes, const char* from, int64_t row_stride,
                 int64_t column_stride, int64_t rows, int64_t width, char* to);
  // Writes the columns of a tile of floats one after another.
  void (*interleave)(int element_bytes, const Tile&, char* to);
  // `gather` for rows that begin at these offsets, and are made of runs.
  void (*gather_runs)(const char* from, const int64_t* rows, int64_t height,
                      const RowRuns&, Lookahead, char* to);
  // The next five write contiguous rows.
  void (*fill)(int element_bytes, const Tile&, const Tile& mask,
               const char* neutral, char* to);
  void (*subtract)(DType, const Tile& a, const Tile& b, char* to);
  // A source whose width is 0 is a scalar, and one with no data is absent.
  void (*evaluate)(DType, const Formula&, const Tile* sources, int64_t rows,
                   int64_t width, char* to);
  // Converts a tile to planes of this form. Floats are also multiplied by
  // `scale`, except those that would then overflow.
  void (*widen)(DType, Form, const Tile&, double scale, char* to);
  void (*widen_mask)(const Tile&, char* to);
  // Rounds a plane that `finish` wrote, or a complex pair, to the result type.
  void (*narrow)(DType, const char* from, bool complex, int64_t n, char* to);
  // Writes the cell of each of some rows: its id, or `segments` for a dropped
  // row. It needs ids and fewer than 2^31 segments. Returns false if an id is
  // too large.
  bool (*find_cells)(const Groups&, int64_t first, int64_t rows,
                     uint32_t* cells);
  // Keeps the `count` cells from `first` on, in order and less `first`. Writes
  // where each stood to `places`, and returns how many there are.
  int64_t (*keep_cells)(uint32_t first, uint32_t count, int64_t rows,
                        uint32_t* cells, uint32_t* places);
  // Reads the bytes and does nothing else, which gives the benchmarks the time
  // that memory alone takes.
  uint64_t (*read)(const char* data, int64_t bytes);
  PairKernel (*choose_pairs)(const Spec& spec);
  BagKernel (*choose_bags)(DType table);
  // `spec` has the kind of a scan.
  Kernel (*choose_scan)(const Spec& spec);
  const Programs* programs;
};

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_BACKEND_H_
