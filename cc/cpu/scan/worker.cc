#include "cc/cpu/scan/worker.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "cc/core/numbers.h"
#include "cc/cpu/reduce/states.h"

namespace tro::cpu {
namespace {

// The lanes have a margin on each side, from which a join may read.
constexpr int64_t kScanPitch = 8 * (kStagedElements + 3 * kOverreadLanes);
static_assert(kMaxScanColumns <= kStagedElements);

}  // namespace

struct alignas(64) ScanScratch {
  // The elements have up to 16 bytes.
  char padded[2 * kPlanePitch];
  char transposed[kMaxElements][2 * kPlanePitch];
  char planes[2 * kMaxElements * kPlanePitch];
  char results[3 * kPlanePitch];
  char rounded[2 * kPlanePitch];
  char previous[kPlanePitch];
  char flags[3][kStagedElements + kOverreadLanes];
  int64_t offsets[kStagedElements];
  char states[4][(kMaxFields + 1) * kScanPitch];

  States StatesAt(int which) {
    return {states[which] + 8 * kOverreadLanes, kScanPitch};
  }
};

namespace {

ScanScratch& ThreadScratch() {
  thread_local const std::unique_ptr<ScanScratch> scratch(new ScanScratch);
  return *scratch;
}

// Copies the flags of some elements from an operand that may broadcast.
void CopyFlags(const void* operand, const Space& space, Range elements,
               int64_t* offsets, char* to) {
  const char* const flags = static_cast<const char*>(operand);
  const Axis inner = space.inner();
  if (inner.size < kFullWidth || inner.stride[0] > 1) {
    space.FillOffsets(0, elements, offsets);
    for (int64_t i = 0; i < elements.size; ++i) to[i] = flags[offsets[i]];
    return;
  }
  for (int64_t done = 0, count; done < elements.size; done += count) {
    const int64_t at = elements.begin + done;
    count = std::min(inner.size - at % inner.size, elements.size - done);
    const char* const from = flags + space.OffsetsAt(at)[0];
    inner.stride[0] == 0 ? std::memset(to + done, *from, count)
                         : std::memcpy(to + done, from, count);
  }
}

// Calls f on each part of `whole` in the scan's order. All but the last in
// memory have this size.
template <typename F>
void ForEachPart(Range whole, int64_t size, bool reverse, F f) {
  const int64_t parts = CeilDiv(whole.size, size);
  for (int64_t i = 0; i < parts; ++i) {
    const int64_t at = (reverse ? parts - 1 - i : i) * size;
    f(Range{whole.begin + at, std::min(size, whole.size - at)});
  }
}

template <typename Byte>
void Reverse(Strided<Byte>& matrix, int64_t rows) {
  if (matrix.data) matrix = {matrix.Row(rows - 1), -matrix.stride};
}

// An address that may lie outside the array.
const char* Beyond(const char* data, int64_t bytes) {
  return reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(data) +
                                       bytes);
}

}  // namespace

ScanWorker::ScanWorker(const ScanPass& pass)
    : pass_(pass),
      loops_(*pass.kernel.scans),
      order_(pass.problem.order),
      inputs_(InfoOf(pass.problem.spec.kind).element_count()),
      outputs_(InfoOf(pass.problem.spec.kind).results.Count(Role::kElement)),
      input_bytes_(SizeOf(pass.spec.input)),
      result_bytes_(SizeOf(pass.spec.result)),
      scratch_(ThreadScratch()) {}

int64_t ScanWorker::LanesOf(Range columns) const {
  const int64_t unit = pass_.kernel.vector_lanes;
  return CeilDiv(columns.size, unit) * unit;
}

States ScanWorker::Spare(int which) const {
  return scratch_.StatesAt(2 + which);
}

const char* ScanWorker::Input(int which, int64_t element) const {
  return static_cast<const char*>(pass_.problem.operands[which]) +
         element * input_bytes_;
}

char* ScanWorker::Output(int which, int64_t element) const {
  return static_cast<char*>(pass_.problem.outputs[which]) +
         element * result_bytes_;
}

void ScanWorker::Run(const ScanBlock& block, States states, bool writes) {
  if (pass_.layout == ScanLayout::kPieces) {
    return RunPieces(block.steps, states, writes);
  }
  const bool has_several = block.steps.size > pass_.length;
  ForEachPart(block.steps, pass_.length, order_.reverse, [&](Range steps) {
    if (has_several) loops_.clear(pass_.spec, states, block.columns.size);
    if (pass_.layout == ScanLayout::kColumns) {
      return RunColumns({steps, block.columns}, states, writes);
    }
    marked_ |= loops_.row(pass_.spec, order_, Input(0, steps.begin), steps.size,
                          writes ? Output(0, steps.begin) : nullptr, states);
  });
}

bool ScanWorker::RunTile(ScanTile tile, States states) const {
  if (order_.reverse) {
    for (auto* each :
         {&tile.input, &tile.mask, &tile.starts, tile.next, tile.next + 1}) {
      Reverse(*each, tile.rows);
    }
    Reverse(tile.output, tile.rows);
  }
  return loops_.columns(pass_.spec, order_, tile, states);
}

void ScanWorker::Read(const Tile* inputs, ScanTile& tile) {
  tile.marks = pass_.marks();
  tile.to_planes = pass_.narrows();
  tile.next_bytes = input_bytes_;
  tile.input = {inputs[0].data, inputs[0].stride};
  if (!pass_.widens()) return;
  const Form form = pass_.kernel.form;
  const int planes = form == Form::kParts ? 2 : 1;
  for (int i = 0; i < inputs_; ++i) {
    pass_.backend.widen(pass_.spec.input, form, inputs[i], pass_.scale,
                        scratch_.planes + i * planes * kPlanePitch);
  }
  tile.input = {scratch_.planes, 8 * tile.width};
}

void ScanWorker::Narrow(int which, int64_t at, int64_t count, char* to) const {
  // Only the first output can be complex.
  const bool complex = pass_.kernel.complex_result;
  char* const plane =
      scratch_.results + which * (1 + complex) * kPlanePitch + 8 * at;
  Unscale(1, pass_.scale, count, plane);
  pass_.backend.narrow(pass_.spec.result, plane, complex && which == 0, count,
                       to);
}

void ScanWorker::Replace(const char* results, int64_t count, char* to) const {
  if (pass_.scale == 1) {
    std::memcpy(to, results, count * result_bytes_);
    return;
  }
  pass_.backend.widen(pass_.spec.result, Form::kDoubles, {to, 1, count, 0}, 1,
                      scratch_.previous);
  for (int64_t i = 0; i < count; ++i) {
    double previous;
    std::memcpy(&previous, scratch_.previous + 8 * i, 8);
    if (!std::isnan(previous)) continue;
    std::memcpy(to + i * result_bytes_, results + i * result_bytes_,
                result_bytes_);
  }
}

void ScanWorker::RunColumns(const ScanBlock& block, States states,
                            bool writes) {
  const void* const* operands = pass_.problem.operands;
  const int64_t width = block.columns.size;
  const int64_t inner = pass_.inner;
  const bool stages = pass_.narrows() || operands[kMask] || operands[kStarts];
  const int64_t height =
      stages ? std::max<int64_t>(pass_.tuning.staged_elements / width, 1)
             : block.steps.size;
  ForEachPart(block.steps, height, order_.reverse, [&](Range steps) {
    const int64_t first = steps.begin * inner + block.columns.begin;
    // Adjacent rows are staged as one.
    const auto for_each_run = [&](auto f) {
      if (width == inner) return f(0, Range{first, steps.size * width});
      for (int64_t r = 0; r < steps.size; ++r) {
        f(r * width, Range{first + r * inner, width});
      }
    };
    const auto flags = [&](int operand, const Space& space, char* to) {
      if (operands[operand] == nullptr) return Strided<const char>{};
      for_each_run([&](int64_t at, Range run) {
        CopyFlags(operands[operand], space, run, scratch_.offsets, to + at);
      });
      return Strided<const char>{to, width};
    };
    Tile inputs[kMaxElements] = {};
    for (int i = 0; i < inputs_; ++i) {
      inputs[i] = {Input(i, first), steps.size, width, inner * input_bytes_};
    }
    ScanTile tile{steps.size, width, {}};
    Read(inputs, tile);
    tile.mask = flags(kMask, pass_.mask, scratch_.flags[0]);
    tile.starts = flags(kStarts, pass_.starts, scratch_.flags[1]);
    // A slab of narrow rows is made taller, to repay loading its states.
    tile.slab_rows = std::max(pass_.tuning.scan_slab_rows,
                              kScanSlabBytes / (width * input_bytes_));
    const int64_t ahead =
        (order_.reverse ? -inner : inner) * (stages ? height : tile.slab_rows);
    tile.next[0] = {Beyond(inputs[0].data, ahead * input_bytes_),
                    inputs[0].stride};
    tile.next[1] = tile.next[0];
    if (writes) {
      const Strided<char> output{Output(0, first), inner * result_bytes_};
      tile.next[1] = {Beyond(output.data, ahead * result_bytes_),
                      output.stride};
      tile.output =
          tile.to_planes ? Strided<char>{scratch_.results, 8 * width} : output;
    }
    marked_ |= RunTile(tile, states);
    for (int i = 0; writes && tile.to_planes && i < outputs_; ++i) {
      for_each_run([&](int64_t at, Range run) {
        char* const output = Output(i, run.begin);
        if (pass_.scale == 1) return Narrow(i, at, run.size, output);
        Narrow(i, at, run.size, scratch_.rounded);
        Replace(scratch_.rounded, run.size, output);
      });
    }
  });
}

void ScanWorker::RunPieces(Range steps, States states, bool writes) {
  const int64_t capacity = pass_.tuning.staged_elements / pass_.inner;
  const auto round_up = [](int64_t pieces) {
    return CeilDiv(pieces, kScanPieces) * kScanPieces;
  };
  if (pass_.HasShortSlices()) {
    const int64_t length = pass_.length;
    const int64_t pieces = capacity / length / kScanPieces * kScanPieces;
    return ForEachPart(steps, pieces * length, order_.reverse, [&](Range part) {
      RunTileOfPieces(part, round_up(part.size / length), length, states,
                      writes);
    });
  }
  // More pieces than keep the loop's states busy would only add joins.
  const int64_t pieces = pass_.inner == 1 ? 2 * kScanPieces : kScanPieces;
  const int64_t height = std::max<int64_t>(capacity / pieces, 1);
  ForEachPart(steps, pieces * height, order_.reverse, [&](Range part) {
    RunTileOfPieces(part, pieces, CeilDiv(part.size, pieces), states, writes);
  });
}

// Transposing the matrix [pieces, height * inner] gives the tile
// [height, inner * pieces]. So the pieces of one column have adjacent lanes.
void ScanWorker::RunTileOfPieces(Range steps, int64_t pieces, int64_t height,
                                 States states, bool writes) {
  const Backend& backend = pass_.backend;
  const void* const* operands = pass_.problem.operands;
  const int64_t inner = pass_.inner;
  const Range elements{steps.begin * inner, steps.size * inner};
  const int64_t piece = height * inner;
  const int64_t padding = pieces * piece - elements.size;
  const auto transpose = [&](int bytes, const char* from, char* to) {
    backend.gather(bytes, from, bytes, piece * bytes, piece, pieces, to);
    return Strided<const char>{to, inner * pieces * bytes};
  };

  Tile inputs[kMaxElements] = {};
  for (int i = 0; i < inputs_; ++i) {
    const char* from = Input(i, elements.begin);
    if (padding > 0) {
      const int64_t bytes = elements.size * input_bytes_;
      std::memcpy(scratch_.padded, from, bytes);
      std::memset(scratch_.padded + bytes, 0, padding * input_bytes_);
      from = scratch_.padded;
    }
    const auto rows = transpose(input_bytes_, from, scratch_.transposed[i]);
    inputs[i] = {rows.data, height, inner * pieces, rows.stride};
  }
  ScanTile tile{height, inner * pieces, {}};
  Read(inputs, tile);
  tile.slab_rows = height;
  const int64_t next = order_.reverse ? -elements.size : elements.size;
  tile.next[0] = {Beyond(Input(0, elements.begin), next * input_bytes_),
                  inputs[0].stride};
  tile.next[1] = tile.next[0];

  const bool are_whole = pass_.HasShortSlices();
  char* const flags = scratch_.flags[2];
  const auto read_flags = [&](int operand, const Space& space, char absent) {
    std::memset(flags + elements.size, 0, padding);
    if (operands[operand] == nullptr) {
      std::memset(flags, absent, elements.size);
    } else {
      CopyFlags(operands[operand], space, elements, scratch_.offsets, flags);
    }
  };
  if (operands[kMask] || (padding > 0 && !are_whole)) {
    read_flags(kMask, pass_.mask, 1);
    tile.mask = transpose(1, flags, scratch_.flags[0]);
  }
  // Unless each piece is a slice, a slice starts as a ragged row does.
  const int64_t length = pass_.length;
  const int64_t first_start =
      are_whole ? steps.size : (length - steps.begin % length) % length;
  if (operands[kStarts] || first_start < steps.size) {
    read_flags(kStarts, pass_.starts, 0);
    for (int64_t step = first_start; step < steps.size; step += length) {
      std::memset(flags + step * inner, 1, inner);
    }
    tile.starts = transpose(1, flags, scratch_.flags[1]);
  }

  States each = scratch_.StatesAt(0);
  if (are_whole) {
    loops_.clear(pass_.spec, each, tile.width);
  } else {
    each = StatesOfPieces(tile, pieces, states);
  }
  if (!writes) return;
  tile.next[1] = {Beyond(Output(0, elements.begin), next * result_bytes_),
                  tile.width * result_bytes_};
  tile.output = tile.to_planes
                    ? Strided<char>{scratch_.results, 8 * tile.width}
                    : Strided<char>{scratch_.rounded, inputs[0].stride};
  marked_ |= RunTile(tile, each);
  const bool is_direct = padding == 0 && pass_.scale == 1;
  for (int i = 0; i < outputs_; ++i) {
    if (tile.to_planes) Narrow(i, 0, pieces * piece, scratch_.rounded);
    char* const output = Output(i, elements.begin);
    backend.interleave(
        result_bytes_,
        {scratch_.rounded, piece, pieces, pieces * result_bytes_},
        is_direct ? output : scratch_.padded);
    if (!is_direct) Replace(scratch_.padded, elements.size, output);
  }
}

// The pieces are folded, the first from `carry`. Their states are then scanned
// by joins at doubling distances, and each piece gets that of the one before.
States ScanWorker::StatesOfPieces(ScanTile tile, int64_t pieces, States carry) {
  const Kernel& kernel = pass_.kernel;
  const int64_t direction = order_.reverse ? -1 : 1;
  const int64_t first = order_.reverse ? pieces - 1 : 0;
  const int64_t last = pieces - 1 - first;
  const auto copy_carry_to = [&](States states) {
    for (int64_t c = 0; c < pass_.inner; ++c) {
      CopyStates(kernel, Skip(kernel, carry, c),
                 Skip(kernel, states, c * pieces + first), 1);
    }
  };
  States states = scratch_.StatesAt(0);
  States other = scratch_.StatesAt(1);
  loops_.clear(pass_.spec, states, tile.width);
  copy_carry_to(states);
  RunTile(tile, states);
  for (int64_t distance = 1; distance < pieces; distance *= 2) {
    loops_.join(pass_.spec, Skip(kernel, states, -direction * distance), states,
                other, tile.width, pieces,
                {order_.reverse ? 0 : distance, pieces - distance});
    std::swap(states, other);
  }
  CopyStates(kernel, Skip(kernel, states, -direction), other, tile.width);
  copy_carry_to(other);
  for (int64_t c = 0; c < pass_.inner; ++c) {
    CopyStates(kernel, Skip(kernel, states, c * pieces + last),
               Skip(kernel, carry, c), 1);
  }
  return other;
}

}  // namespace tro::cpu
