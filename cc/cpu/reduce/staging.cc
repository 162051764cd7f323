#include "cc/cpu/reduce/staging.h"

#include <algorithm>
#include <cstring>

#include "cc/cpu/scattered_copy.h"

namespace tro::cpu {
namespace {

uintptr_t Address(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

}  // namespace

Stager::Stager(const Problem& problem, const Plan& plan, const Backend& backend,
               const Kernel& kernel, double scale, StageBuffers& buffers)
    : problem_(problem),
      plan_(plan),
      backend_(backend),
      kernel_(kernel),
      scale_(scale),
      buffers_(buffers) {
  if (!kernel.fills) return;
  const DType type = problem.spec.input;
  char plane[8 * kOverreadLanes] = {};
  std::memcpy(plane, &kernel.neutral, 8);
  if (IsInteger(type)) {
    const uint64_t highest = MaxOfInteger(type);
    const uint64_t lowest = IsUnsigned(type) ? 0 : ~highest;
    const uint64_t value = kernel.neutral < 0 ? lowest
                           : kernel.neutral > 1
                               ? highest
                               : static_cast<uint64_t>(kernel.neutral);
    std::memcpy(plane, &value, 8);
  }
  backend.narrow(type, plane, false, 1, neutral_);
}

void Stager::Expect(int operand, const Footprint& footprint) {
  if (next_offsets_[operand] == offsets_[operand]) return;
  buffers_.next.Add(
      Address(Data(operand)) + next_offsets_[operand] * ElementBytes(operand),
      footprint);
}

Tile Stager::Gather(int operand, Range lanes, Range steps) {
  const int bytes = ElementBytes(operand);
  char* const buffer = buffers_.gathered[operand];
  const Tile tile{buffer, steps.size, lanes.size, lanes.size * bytes};
  const int64_t start = offsets_[operand] * bytes;
  const Source source{Data(operand) + start, steps.size, lanes.size};
  Pattern& pattern = buffers_.patterns[operand];
  const Pattern::Key key = Pattern::KeyOf(plan_, lanes, steps);
  if (key != keys_[operand]) {
    pattern.Set(plan_, operand, bytes, lanes, steps);
    keys_[operand] = key;
  } else if (gathered_[operand] == source) {
    return tile;
  }
  gathered_[operand] = source;
  Expect(operand, pattern.footprint);

  // Only near the end of the operand could whole vectors read too far.
  if (start + pattern.reach + kOverreadBytes <= plan_.extent[operand] * bytes) {
    backend_.gather_runs(source.data, pattern.rows, steps.size, pattern.runs,
                         buffers_.next.TakeHalf(), buffer);
    return tile;
  }
  plan_.lanes.FillOffsets(operand, lanes, buffers_.lane_offsets);
  plan_.steps.FillOffsets(operand, steps, buffers_.step_offsets);
  CopyScattered<false>(
      bytes,
      {buffers_.step_offsets, steps.size, buffers_.lane_offsets, lanes.size},
      Writable(Data(operand)), buffer, tile.stride);
  return tile;
}

Tile Stager::Fetch(int operand, Range lanes, Range steps, bool dense) {
  if (plan_.layout == Layout::kGathered) return Gather(operand, lanes, steps);
  const int bytes = ElementBytes(operand);
  const char* data = Data(operand) + offsets_[operand] * bytes;
  int64_t rows = steps.size;
  int64_t width = lanes.size;
  int64_t row_stride = plan_.steps.inner().stride[operand] * bytes;
  int64_t column_stride = plan_.lanes.inner().stride[operand] * bytes;
  if (plan_.layout == Layout::kRows) {
    std::swap(rows, width);
    std::swap(row_stride, column_stride);
  }
  const bool contiguous = column_stride == bytes || width == 1;
  const bool whole = row_stride == width * bytes;
  // An operand that repeats one row has too little to be worth fetching.
  if (contiguous && looks_ahead_ && row_stride != 0) {
    const int64_t all = rows * width * bytes;
    buffers_.footprint.Set(
        whole ? 1 : rows, [&](int64_t i) { return i * row_stride; },
        whole ? all : width * bytes, 2 * all);
    Expect(operand, buffers_.footprint);
  }
  if (contiguous && (whole || !dense)) return {data, rows, width, row_stride};

  char* buffer = buffers_.gathered[operand];
  const Source source{data, rows, width};
  if (!(gathered_[operand] == source)) {
    backend_.gather(bytes, data, row_stride, column_stride, rows, width,
                    buffer);
    gathered_[operand] = source;
  }
  return {buffer, rows, width, width * bytes};
}

Tile Stager::Evaluate(Range lanes, Range steps) {
  const bool by_rows = plan_.layout == Layout::kRows;
  const int64_t rows = by_rows ? lanes.size : steps.size;
  const int64_t width = by_rows ? steps.size : lanes.size;
  Tile sources[kMaxSources] = {};
  for (int i = 0; i < kMaxSources && problem_.operands[i] != nullptr; ++i) {
    if (plan_.extent[i] == 1) {
      sources[i].data = static_cast<const char*>(problem_.operands[i]);
      continue;
    }
    // Short rows are worth copying, to be evaluated as one long row.
    sources[i] = Fetch(i, lanes, steps, /*dense=*/width < kFullWidth);
    if (sources[i].data == buffers_.gathered[i]) continue;
    // Fetching the next tile keeps memory busy while this one is computed.
    const bool whole = steps.size == plan_.steps.size();
    sources[i].ahead =
        ElementBytes(i) * (whole ? lanes.size * plan_.lanes.inner().stride[i]
                                 : steps.size * plan_.steps.inner().stride[i]);
  }
  const DType type = problem_.spec.input;
  backend_.evaluate(type, problem_.formula, sources, rows, width,
                    buffers_.computed);
  return {buffers_.computed, rows, width, width * SizeOf(type)};
}

void Stager::MoveTo(Range lanes, Range steps) {
  const auto offsets_at = [&](std::array<int64_t, 2> place) {
    Offsets offsets = plan_.lanes.OffsetsAt(place[0]);
    if (place[1] == 0) return offsets;
    const Offsets down = plan_.steps.OffsetsAt(place[1]);
    for (int i = 0; i < kOperandCount; ++i) offsets[i] += down[i];
    return offsets;
  };
  const bool expected = next_[0] == lanes.begin && next_[1] == steps.begin;
  offsets_ = expected ? next_offsets_ : offsets_at({lanes.begin, steps.begin});
  next_ = {lanes.begin, steps.begin + steps.size};
  if (next_[1] == plan_.steps.size()) next_ = {lanes.begin + lanes.size, 0};
  next_offsets_ = offsets_at(next_);
  buffers_.next.Clear();
  // The loops do their own prefetching in a large tile, and for a formula.
  const int64_t bytes = lanes.size * steps.size * plan_.element_bytes;
  looks_ahead_ =
      plan_.layout == Layout::kGathered ||
      (plan_.in_place
           ? plan_.layout == Layout::kColumns && bytes <= kMinStreamedBytes
           : problem_.formula.size == 0 || problem_.formula.IsDifference());
}

Tiles Stager::Stage(Range lanes, Range steps) {
  MoveTo(lanes, steps);
  Tiles tiles = Read(lanes, steps);
  // Short rows of a mask that broadcasts are worth copying, to be one long row.
  const auto fetch_mask = [&, short_rows = tiles.width() < kFullWidth] {
    return Fetch(kMask, lanes, steps, /*dense=*/short_rows);
  };
  if (kernel_.fills) {
    Tile& tile = tiles.each[0];
    const Tile mask = fetch_mask();
    // The loop over rows takes no Lookahead, so `fill` prefetches all the
    // lines.
    tile.next = plan_.layout == Layout::kRows ? buffers_.next.rest()
                                              : buffers_.next.TakeHalf();
    backend_.fill(plan_.element_bytes, tile, mask, neutral_, buffers_.filled);
    tile = {buffers_.filled, tile.rows, tile.width,
            tile.width * plan_.element_bytes};
  }
  if (Widens()) {
    char* plane = buffers_.planes;
    for (int i = 0; i < tiles.count; ++i) {
      Tile& tile = tiles.each[i];
      const bool are_weights =
          i > 0 && InfoOf(problem_.spec.kind).Has(kWeighted);
      backend_.widen(problem_.spec.input, kernel_.form, tile,
                     are_weights ? 1 : scale_, plane);
      tile = {plane, tile.rows, tile.width, tile.width * 8};
      plane += (kernel_.form == Form::kParts ? 2 : 1) * kPlanePitch;
    }
    if (Data(kMask) != nullptr && !kernel_.fills) {
      backend_.widen_mask(fetch_mask(), plane);
    }
  }
  if (looks_ahead_) tiles.each[0].next = buffers_.next.rest();
  return tiles;
}

Tiles Stager::Read(Range lanes, Range steps) {
  const auto fetch = [&](int operand, bool dense = false) {
    return Fetch(operand, lanes, steps, dense);
  };
  if (plan_.subtracts_in_place) return {{fetch(0), fetch(1)}, 2};
  if (problem_.formula.IsDifference()) {
    const Tile a = fetch(0);
    backend_.subtract(problem_.spec.input, a, fetch(1), buffers_.computed);
    return {{Tile{buffers_.computed, a.rows, a.width,
                  a.width * plan_.element_bytes}},
            1};
  }
  if (problem_.formula.size > 0) return {{Evaluate(lanes, steps)}, 1};
  Tiles tiles{{}, InfoOf(problem_.spec.kind).element_count()};
  for (int i = 0; i < tiles.count; ++i) {
    tiles.each[i] =
        fetch(i, /*dense=*/plan_.replicas > 1 && !Widens() && !kernel_.fills);
  }
  return tiles;
}

int64_t Stager::PaddedRows(int input, const Tile& tile) const {
  const int bytes = ElementBytes(input);
  const uintptr_t position =
      Address(tile.data) - Address(problem_.operands[input]);
  const int64_t extent = plan_.extent[input] * bytes;
  if (position >= static_cast<uintptr_t>(extent)) return tile.rows;  // Staged.
  const int64_t read =
      (tile.width + kOverreadLanes - 1) / kOverreadLanes * kOverreadLanes;
  const int64_t room = extent - static_cast<int64_t>(position) - read * bytes;
  if (room < 0) return 0;
  if (room >= (tile.rows - 1) * tile.stride) return tile.rows;
  return room / tile.stride + 1;
}

int64_t Stager::PaddedRows(const Tiles& tiles) const {
  int64_t rows = tiles.rows();
  for (int i = 0; i < tiles.count; ++i) {
    rows = std::min(rows, PaddedRows(i, tiles.each[i]));
  }
  return rows;
}

Tiles Stager::Pad(Tiles tiles) {
  for (int i = 0; i < tiles.count; ++i) {
    Tile& tile = tiles.each[i];
    if (PaddedRows(i, tile) == tile.rows) continue;
    // The tile is in the caller's memory, so its gather buffer is free.
    char* const buffer = buffers_.gathered[i];
    gathered_[i] = {};
    const int64_t row_bytes = tile.width * ElementBytes(i);
    const int64_t stride = std::min(tile.stride, row_bytes);
    for (int64_t r = 0; r < tile.rows; ++r) {
      std::memcpy(buffer + r * stride, tile.data + r * tile.stride, row_bytes);
    }
    tile = {buffer, tile.rows, tile.width, stride};
  }
  return tiles;
}

}  // namespace tro::cpu
