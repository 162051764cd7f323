#include "cc/cpu/map/blocks.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "cc/cpu/scattered_copy.h"

namespace tro::cpu {
namespace {

struct alignas(64) Buffers {
  char inputs[kMaxElements][kPlanePitch];
  char output[kPlanePitch];
  char mask[kStagedElements];
  int64_t lane_offsets[kStagedElements];
  int64_t step_offsets[kStagedElements];
};

Buffers& ThreadBuffers() {
  thread_local const std::unique_ptr<Buffers> buffers(new Buffers);
  return *buffers;
}

Places PlacesOf(const MapPlan& plan, int operand, Range lanes, Range steps) {
  Buffers& buffers = ThreadBuffers();
  plan.lanes.FillOffsets(operand, lanes, buffers.lane_offsets);
  plan.steps.FillOffsets(operand, steps, buffers.step_offsets);
  if (plan.by_rows) {
    return {buffers.lane_offsets, lanes.size, buffers.step_offsets, steps.size};
  }
  return {buffers.step_offsets, steps.size, buffers.lane_offsets, lanes.size};
}

template <bool kScatter>
void Copy(int bytes, const Places& places, char* operand,
          const Block::Array& block) {
  CopyScattered<kScatter>(bytes, places, operand, block.data, block.stride);
}

}  // namespace

Blocks::Blocks(const MapProblem& problem, const MapPlan& plan,
               const Backend& backend, Range lanes)
    : problem_(problem),
      plan_(plan),
      backend_(backend),
      lanes_(lanes),
      inputs_(InfoOf(problem.spec.kind).element_count()),
      origin_(plan.lanes.OffsetsAt(lanes.begin)) {}

Block Blocks::InPlace(Range steps, Pass pass, int output) const {
  const Offsets offsets = plan_.steps.OffsetsAt(steps.begin);
  const Axis down = (plan_.by_rows ? plan_.lanes : plan_.steps).inner();
  const Axis lane = plan_.lanes.inner();
  const auto array = [&](int operand, const void* data) {
    const int bytes = BytesOf(operand);
    return Block::Array{
        Writable(data) + (origin_[operand] + offsets[operand]) * bytes,
        down.stride[operand] * bytes, 0};
  };
  const auto next = [&](const Block::Array& array) {
    return plan_.by_rows ? kLonePrefetchBytes : kSlabRows * array.stride;
  };

  Block block{};
  block.rows = plan_.by_rows ? lanes_.size : steps.size;
  block.width = plan_.by_rows ? steps.size : lanes_.size;
  const bool has_output = problem_.outputs[output] != nullptr;
  if (has_output) block.output = array(kMapOutput, problem_.outputs[output]);
  // Prefetching keeps memory busy while the passes work on a tile in cache: a
  // sum prefetches the lines that the map will write, and the map prefetches
  // the next tile. With no map, a sum does that.
  if (has_output && pass == (plan_.resident ? Pass::kSum : Pass::kMap)) {
    block.output.ahead = plan_.resident ? 1 : next(block.output);
  }
  for (int i = 0; i < inputs_; ++i) {
    Block::Array& input = block.inputs[i] = array(i, problem_.operands[i]);
    if (!plan_.resident) {
      input.ahead = pass == Pass::kAcross ? 0 : next(input);
    } else if (pass == (has_output ? Pass::kMap : Pass::kSum)) {
      input.ahead = lanes_.size * lane.stride[i] * BytesOf(i);
    }
  }
  if (problem_.spec.masked) {
    block.mask = array(kMask, problem_.operands[kMask]);
    const Space& along = plan_.by_rows ? plan_.steps : plan_.lanes;
    block.mask_is_per_row = along.inner().stride[kMask] == 0;
  }
  return block;
}

Block::Array Blocks::Gather(int operand, Range steps,
                            const Block& block) const {
  Buffers& buffers = ThreadBuffers();
  const int bytes = BytesOf(operand);
  const Block::Array array{
      operand == kMask ? buffers.mask : buffers.inputs[operand],
      block.width * bytes, 0};
  char* const data = Writable(problem_.operands[operand]);
  const bool padded = !plan_.by_rows && lanes_.size < block.width;
  if (padded) std::memset(array.data, 0, block.rows * array.stride);
  if (padded || std::max(plan_.lanes.rank(), plan_.steps.rank()) > 1) {
    Copy<false>(bytes, PlacesOf(plan_, operand, lanes_, steps), data, array);
    return array;
  }
  const int64_t lane = plan_.lanes.inner().stride[operand] * bytes;
  const int64_t step = plan_.steps.inner().stride[operand] * bytes;
  backend_.gather(bytes, data + lanes_.begin * lane + steps.begin * step,
                  plan_.by_rows ? lane : step, plan_.by_rows ? step : lane,
                  block.rows, block.width, array.data);
  return array;
}

Block Blocks::Get(Range steps, Pass pass, int output) {
  if (plan_.in_place) return InPlace(steps, pass, output);
  if (staged_from_ == steps.begin) return staged_;

  Buffers& buffers = ThreadBuffers();
  Block block{};
  block.rows = plan_.by_rows ? lanes_.size : steps.size;
  block.width =
      std::max(plan_.by_rows ? steps.size : lanes_.size, kMinBlockWidth);
  block.output = {buffers.output, block.width * BytesOf(kMapOutput), 0};
  for (int i = 0; i < inputs_; ++i) block.inputs[i] = Gather(i, steps, block);
  if (problem_.spec.masked) {
    block.mask = Gather(kMask, steps, block);
  } else if (!plan_.by_rows && lanes_.size < block.width) {
    // The slices that pad the block must stay out of the sums across slices.
    for (int64_t c = 0; c < block.width; ++c) buffers.mask[c] = c < lanes_.size;
    block.mask = {buffers.mask, 0, 0};
  }
  staged_from_ = steps.begin;
  return staged_ = block;
}

void Blocks::Put(const Block& block, Range steps, int output) {
  if (plan_.in_place) return;
  const int bytes = BytesOf(kMapOutput);
  char* const to = static_cast<char*>(problem_.outputs[output]);
  if (!plan_.by_rows && std::max(plan_.lanes.rank(), plan_.steps.rank()) == 1 &&
      plan_.lanes.inner().stride[kMapOutput] == steps.size) {
    return backend_.interleave(
        bytes,
        {block.output.data, steps.size, lanes_.size, block.output.stride},
        to + origin_[kMapOutput] * bytes);
  }
  Copy<true>(bytes, PlacesOf(plan_, kMapOutput, lanes_, steps), to,
             block.output);
}

}  // namespace tro::cpu
