// Two ops that pass a tensor on, and are there to raise errors.
//
// TroCheck raises one unless a condition holds. Unlike TensorFlow's Assert, it
// is not dropped by XLA. TroRemainder takes a zero, and stands for the terms
// that a Taylor series leaves out: its derivative of the given order raises.

#ifndef TRO_CC_OPS_CHECK_H_
#define TRO_CC_OPS_CHECK_H_

#include "absl/status/status.h"

namespace tro {

inline constexpr char kCheckOp[] = "TroCheck";
inline constexpr char kRemainderOp[] = "TroRemainder";

absl::Status CheckConditionRank(int rank);

// The kernels outside XLA, which serve every device.
void RegisterCheckKernels();

}  // namespace tro

#endif  // TRO_CC_OPS_CHECK_H_
