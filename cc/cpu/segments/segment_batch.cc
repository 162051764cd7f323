#include "cc/cpu/segments/segment_batch.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>

#include "cc/cpu/scattered_copy.h"
#include "cc/cpu/segments/mixed.h"

namespace tro::cpu {

// Rows of the batch that one call of a loop takes.
struct SegmentBatch::Piece {
  // The first slice of the piece's segment, or -1 for short runs of 1-D data.
  int64_t slice;
  Range rows;
};

struct alignas(64) SegmentBatch::Buffers {
  char inputs[kMaxElements][8 * kBatchElements];
  char output[8 * kBatchElements];
  uint32_t cells[kBatchElements + 1];
  char mask[kMinBlockWidth];
  Piece pieces[kBatchSlices];
  int64_t piece_count;

  static Buffers& OfThread() {
    thread_local const std::unique_ptr<Buffers> buffers(new Buffers());
    return *buffers;
  }
};

SegmentBatch::SegmentBatch(const SegmentMapProblem& problem, const Runs& runs,
                           int64_t least_width, Range segments, Range rows,
                           Range columns)
    : problem_(problem),
      runs_(runs),
      rows_(rows),
      columns_(columns),
      bytes_(SizeOf(problem.spec.type)),
      is_vector_(problem.width == 1),
      staged_(runs.order || (!is_vector_ && columns.size < least_width)),
      buffers_(Buffers::OfThread()) {
  all_.width = is_vector_ ? 1 : std::max(columns.size, least_width);
  const auto array = [&](const void* matrix, char* buffer) -> Block::Array {
    if (staged_) return {buffer, all_.width * bytes_, 0};
    const int64_t first = rows.begin * problem.width + columns.begin;
    return {Writable(matrix) + first * bytes_, problem.width * bytes_, 0};
  };
  all_.output = array(problem.output, buffers_.output);
  for (int i = 0; i < kMaxElements && problem.elements[i] != nullptr; ++i) {
    all_.inputs[i] = array(problem.elements[i], buffers_.inputs[i]);
    if (staged_)
      Stage<false>(Writable(problem.elements[i]), buffers_.inputs[i]);
  }
  if (columns.size < all_.width) {
    for (int c = 0; c < all_.width; ++c) buffers_.mask[c] = c < columns.size;
    all_.mask.data = buffers_.mask;
  }
  CutIntoPieces(segments);
}

// From the matrix to the buffer, or with `kBack` the other way.
template <bool kBack>
void SegmentBatch::Stage(char* matrix, char* buffer) const {
  const int64_t* const order = runs_.order;
  if (is_vector_) {
    const int64_t zero = 0;
    return CopyScattered<kBack>(
        bytes_, {&zero, 1, order + rows_.begin, rows_.size}, matrix, buffer, 0);
  }
  const int64_t stride = problem_.width * bytes_;
  const int64_t size = columns_.size * bytes_;
  matrix += columns_.begin * bytes_;
  const RowFinder find(runs_, problem_.groups.segments, matrix, stride, size);
  for (int64_t r = 0; r < rows_.size; ++r, buffer += all_.width * bytes_) {
    char* const row = matrix + find(rows_.begin + r);
    std::memcpy(kBack ? row : buffer, kBack ? buffer : row, size);
  }
}

void SegmentBatch::CutIntoPieces(Range segments) {
  const int64_t lone[] = {rows_.begin, rows_.begin + rows_.size};
  const int64_t* const bounds =
      segments.size == 1 ? lone : runs_.splits + segments.begin;
  int64_t& count = buffers_.piece_count = 0;
  const auto add = [&](int64_t slice, int64_t first, int64_t end) {
    const Range rows{bounds[first] - rows_.begin, bounds[end] - bounds[first]};
    if (rows.size > 0) buffers_.pieces[count++] = {slice, rows};
    if (rows.size > 0 && slice < 0) NumberRows(bounds, {first, end - first});
  };
  int64_t first_short = 0;
  for (int64_t s = 0; s < segments.size; ++s) {
    if (is_vector_ && bounds[s + 1] - bounds[s] < kMinLoneRun) continue;
    add(-1, first_short, s);
    add(s * columns_.size, s, s + 1);
    first_short = s + 1;
  }
  add(-1, first_short, segments.size);
}

// Writes each row's slice to `cells`. A loop over each run would be
// mispredicted, so each slice marks only its first row, and a running maximum
// fills in the rest.
void SegmentBatch::NumberRows(const int64_t* bounds, Range slices) {
  uint32_t* const cells = buffers_.cells;
  const int64_t last = slices.begin + slices.size;
  const int64_t begin = bounds[slices.begin] - rows_.begin;
  const int64_t end = bounds[last] - rows_.begin;
  std::fill(cells + begin, cells + end, 0);
  for (int64_t s = slices.begin; s < last; ++s) {
    cells[bounds[s] - rows_.begin] = s;
  }
  uint32_t cell = 0;
  for (int64_t r = begin; r < end; ++r)
    cells[r] = cell = std::max(cell, cells[r]);
}

// Calls of_run(block, its first slice) for the rows of one segment, and
// of_mixed(stage, piece, offset in bytes) for short runs.
template <typename OfRun, typename OfMixed>
void SegmentBatch::EachPiece(const Walk& walk, const BoundStage& bound,
                             Block block, OfRun of_run,
                             OfMixed of_mixed) const {
  std::optional<MixedStage> mixed;
  const auto at = [](const Block::Array& array, int64_t row) {
    return array.data == nullptr ? nullptr : array.data + row * array.stride;
  };
  for (int64_t p = 0; p < buffers_.piece_count; ++p) {
    const auto [slice, rows] = buffers_.pieces[p];
    if (slice >= 0) {
      block.rows = is_vector_ ? 1 : rows.size;
      block.width = is_vector_ ? rows.size : all_.width;
      for (int i = 0; i < kMaxElements; ++i) {
        block.inputs[i].data = at(all_.inputs[i], rows.begin);
      }
      block.output.data = at(all_.output, rows.begin);
      block.coefficients = bound.coefficients + slice * bound.bytes;
      of_run(block, slice);
      continue;
    }
    if (!mixed) mixed.emplace(walk, bound, VaryingCoefficients(walk, bound));
    const int64_t end = rows.begin + rows.size;
    for (int64_t row = rows.begin; row < end; row += kMixedElements) {
      const MixedStage::Piece piece{
          {at(all_.inputs[0], row), at(all_.inputs[1], row)},
          buffers_.cells + row,
          std::min(kMixedElements, end - row)};
      of_mixed(*mixed, piece, row * bytes_);
    }
  }
}

void SegmentBatch::Fold(const Walk& walk, const BoundStage& bound,
                        double* results, int64_t pitch) const {
  const StageLoops& stage = bound.stage;
  const auto loop = stage.loops[static_cast<int>(walk.type)][is_vector_];
  Block block = all_;
  block.results_pitch = pitch;
  // As for dense input, a sum fetches the lines that the map will write.
  block.output.ahead = !staged_ && !stage.largest;
  EachPiece(
      walk, bound, block,
      [&](Block& run, int64_t slice) {
        run.results = results + slice;
        loop(run);
      },
      [&](const MixedStage& mixed, const MixedStage::Piece& piece, int64_t) {
        const double* terms = mixed.Terms(piece);
        const uint32_t* const cells = piece.cells;
        for (int m = 0; m < stage.terms; ++m, terms += kMixedElements) {
          double* const totals = results + m * pitch;
          for (int64_t i = 0; stage.largest && i < piece.size; ++i) {
            totals[cells[i]] = std::max(+totals[cells[i]], +terms[i]);
          }
          for (int64_t i = 0; !stage.largest && i < piece.size; ++i) {
            totals[cells[i]] += terms[i];
          }
        }
      });
}

void SegmentBatch::Map(const Walk& walk, const BoundStage& bound) const {
  const auto loop = bound.stage.loops[static_cast<int>(walk.type)][is_vector_];
  Block block = all_;
  // As for dense input, the map prefetches the next batch.
  for (Block::Array& input : block.inputs) {
    if (!staged_) input.ahead = rows_.size * input.stride;
  }
  EachPiece(
      walk, bound, block, [&](Block& run, int64_t) { loop(run); },
      [&](const MixedStage& mixed, const MixedStage::Piece& piece,
          int64_t offset) { mixed.Map(piece, all_.output.data + offset); });
  if (staged_)
    Stage<true>(static_cast<char*>(problem_.output), buffers_.output);
}

}  // namespace tro::cpu
