// Chooses between the portable lowering and the call to the CPU kernels.

#ifndef TRO_CC_TF2XLA_LOWERING_H_
#define TRO_CC_TF2XLA_LOWERING_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "cc/cpu/api.h"
#include "cc/tf2xla/hlo_math.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"

namespace tro {

bool IsForCpu(tensorflow::XlaOpKernelContext* ctx);

// TF_REDUCE_OPS_LOWERING, which overrides the choice wherever there is one.
enum class LoweringSetting { kAuto, kPortable, kCall };
absl::StatusOr<LoweringSetting> ReadLoweringSetting();

// An array that the call reads in place of the reduction's input.
struct Source {
  int64_t handle;  // Of its instruction in the builder.
  std::vector<int64_t> dims;
  std::vector<int64_t> strides;  // For each axis of the input.
};

// Whether the portable lowering is one plain sum, in one pass.
bool IsPlainSum(const Spec& spec);

// The length of the last axis if it alone is reduced, and otherwise 0.
int64_t RowLength(const std::vector<int64_t>& dims,
                  const std::vector<bool>& reduced);

// Returns the call's input, and its subtrahend if it has one; or nothing, for
// the portable lowering.
absl::StatusOr<std::vector<Source>> ChooseLowering(
    const Spec& spec, XlaOp input, const std::vector<bool>& reduced,
    bool can_call);

}  // namespace tro

#endif  // TRO_CC_TF2XLA_LOWERING_H_
