// One thread's share of a scan: it cuts a block into tiles, and stages them.

#ifndef TRO_CC_CPU_SCAN_WORKER_H_
#define TRO_CC_CPU_SCAN_WORKER_H_

#include <cstdint>

#include "cc/cpu/scan/tiles.h"
#include "cc/cpu/tuning.h"

namespace tro::cpu {

enum class ScanLayout {
  kRows,     // The scanned axis is innermost, and the kernel has a loop for it.
  kColumns,  // The axes further in fill a vector.
  // A run of memory is cut into pieces, which are transposed into columns.
  kPieces,
};

// One pass of a scan. Its arrays are matrices [steps, inner], in which each
// slice has `length` adjacent steps.
struct ScanPass {
  const ScanProblem& problem;
  const Backend& backend;
  const Kernel& kernel;
  const Tuning& tuning;
  Spec spec;  // It has the kind of the kernel's accumulator.
  int64_t length;
  int64_t inner;
  // All the axes, with the strides of the mask or of the starts as operand 0.
  Space mask;
  Space starts;
  // The second pass multiplies the input by this, and replaces only the results
  // that the first marked. In the first pass it is 1.
  double scale = 1;
  ScanLayout layout = ScanLayout::kPieces;

  bool marks() const {
    return scale == 1 && kernel.rescale != 1 && spec.input == DType::kFloat64;
  }
  bool widens() const { return kernel.form != Form::kNative || scale != 1; }
  bool narrows() const { return widens() || spec.result != spec.input; }
  // Whether a tile of pieces has room for a whole slice in each.
  bool HasShortSlices() const {
    return length * inner * kScanPieces <= tuning.staged_elements;
  }
};

// Whole slices, or part of one.
struct ScanBlock {
  Range steps;
  Range columns;
};

struct ScanScratch;

class ScanWorker {
 public:
  explicit ScanWorker(const ScanPass& pass);

  // The lanes that a block of these columns has in its states.
  int64_t LanesOf(Range columns) const;
  // Two sets of states for the caller, which the worker does not touch.
  States Spare(int which) const;

  // Both go on from `states`, and leave there the states of the block's last
  // slice. Only Scan writes results.
  void Fold(const ScanBlock& block, States states) {
    Run(block, states, false);
  }
  void Scan(const ScanBlock& block, States states) { Run(block, states, true); }

  // Whether any result is marked for the second pass.
  bool marked() const { return marked_; }

 private:
  void Run(const ScanBlock& block, States states, bool writes);
  void RunColumns(const ScanBlock& block, States states, bool writes);
  void RunPieces(Range steps, States states, bool writes);
  // `steps` are cut into `pieces` of `height` steps, of which the last may be
  // short or empty.
  void RunTileOfPieces(Range steps, int64_t pieces, int64_t height,
                       States states, bool writes);
  // Gives each piece the state of all that comes before it, and moves `carry`
  // past the tile.
  States StatesOfPieces(ScanTile tile, int64_t pieces, States carry);
  // Sets the tile's input from a tile of each of the op's inputs.
  void Read(const Tile* inputs, ScanTile& tile);
  // Turns a tile whose rows are in the order of memory into the scan's order.
  bool RunTile(ScanTile tile, States states) const;
  // Rounds `count` results of output `which`, from `at` on in its planes.
  void Narrow(int which, int64_t at, int64_t count, char* to) const;
  // Copies results to the output, in the second pass only over marked ones.
  void Replace(const char* results, int64_t count, char* to) const;

  const char* Input(int which, int64_t element) const;
  char* Output(int which, int64_t element) const;

  const ScanPass& pass_;
  const ScanLoops& loops_;
  const ScanOrder order_;
  const int inputs_;
  const int outputs_;
  const int input_bytes_;
  const int result_bytes_;
  ScanScratch& scratch_;
  bool marked_ = false;
};

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_SCAN_WORKER_H_
