// Chooses between the portable lowering and the call to the CPU kernels.

#ifndef TRO_CC_TF2XLA_CALLS_CHOICE_H_
#define TRO_CC_TF2XLA_CALLS_CHOICE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "cc/cpu/api.h"
#include "cc/tf2xla/calls/operand.h"
#include "cc/tf2xla/hlo/request.h"
#include "cc/tf_private/compile_context.h"

namespace tro {

// TF_REDUCE_OPS_LOWERING, which overrides the choice wherever there is one.
enum class LoweringSetting { kAuto, kPortable, kCall, kGpu };
absl::StatusOr<LoweringSetting> ReadLoweringSetting();

// The target of the device that is being compiled for, unless the setting kGpu
// gives a CPU the GPU's lowering.
absl::StatusOr<Target> TargetOf(tensorflow::XlaOpKernelContext* ctx);

// For an op that takes the call wherever it can.
struct Route {
  Target target;
  bool calls;
};
absl::StatusOr<Route> RouteOf(tensorflow::XlaOpKernelContext* ctx);

struct Lowering {
  enum Way { kPortable, kCall };
  Way way;
  Expression operand = {};  // What the call reads.
};

Lowering ChooseLowering(const Request& request, LoweringSetting setting);

// The same choice for an op that runs a program over so many elements.
absl::StatusOr<bool> ShouldCall(Target target, const Arrays& inputs,
                                int64_t elements);

}  // namespace tro

#endif  // TRO_CC_TF2XLA_CALLS_CHOICE_H_
