// TroCheck passes a tensor on if a condition holds, and otherwise raises an
// error. Unlike TensorFlow's Assert, it is not dropped by XLA.

#ifndef TRO_CC_OPS_CHECK_H_
#define TRO_CC_OPS_CHECK_H_

#include "absl/status/status.h"

namespace tro {

inline constexpr char kCheckOp[] = "TroCheck";

absl::Status CheckConditionRank(int rank);

// The kernel outside XLA, which serves every device.
void RegisterCheckKernels();

}  // namespace tro

#endif  // TRO_CC_OPS_CHECK_H_
