// Closed forms for slices of one element, such as y = 1 for a softmax. XLA
// simplifies stock's formulas in the same way, and fuses what is left. The CPU
// kernels would spend a slice's roots, divisions and logarithms on each
// element, and take up to five times as long.

#ifndef TRO_CC_TF2XLA_LONE_ELEMENTS_H_
#define TRO_CC_TF2XLA_LONE_ELEMENTS_H_

#include <vector>

#include "cc/tf2xla/kernel.h"

namespace tro {

// Whether each slice has exactly one element.
bool HasLoneElements(const Dims& dims, const std::vector<bool>& reduced);

// Sets the outputs of a reduction, a map or a scan whose elements have these
// sizes. Returns false, and sets nothing, if no closed form serves.
absl::StatusOr<bool> LowerLoneElements(tf::XlaOpKernelContext* ctx,
                                       const Node& node, const Dims& dims,
                                       const std::vector<bool>& reduced,
                                       const std::vector<Dims>& outputs,
                                       double parameter, ScanOrder order = {});

}  // namespace tro

#endif  // TRO_CC_TF2XLA_LONE_ELEMENTS_H_
