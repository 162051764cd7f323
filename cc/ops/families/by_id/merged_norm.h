// TroMergedNorm: the Euclidean norm of the dense tensor that IndexedSlices
// stand for. The rows of each index add up in cache, and no total is stored.

#ifndef TRO_CC_OPS_FAMILIES_BY_ID_MERGED_NORM_H_
#define TRO_CC_OPS_FAMILIES_BY_ID_MERGED_NORM_H_

#include "cc/ops/cpu_kernel.h"
#include "cc/ops/shape_handles.h"

namespace tro {

// Checks the inputs, and returns the problem with its sizes but no arrays.
absl::StatusOr<BagProblem> SizeMergedNorm(const Node& node,
                                          absl::Span<const Dims> shapes);
// Takes the arrays in the order of the node's inputs.
absl::Status RunMergedNorm(BagProblem problem, const void* const* inputs,
                           void* norm, const Executor& executor);

absl::Status InferMergedNormShapes(const Node& node, InferenceContext* c);
tf::OpKernel* MakeCpuMergedNormKernel(tf::OpKernelConstruction* ctx);

}  // namespace tro

#endif  // TRO_CC_OPS_FAMILIES_BY_ID_MERGED_NORM_H_
