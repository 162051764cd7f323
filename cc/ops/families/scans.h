// The family of scans: the checks that its shape function and all its kernels
// share, and its kernel on CPU outside XLA.

#ifndef TRO_CC_OPS_FAMILIES_SCANS_H_
#define TRO_CC_OPS_FAMILIES_SCANS_H_

#include <vector>

#include "cc/ops/cpu_kernel.h"
#include "cc/ops/shape_handles.h"

namespace tro {

// What a node says of a scan, but for its shapes. It has no padding, so that a
// custom call can carry its bytes.
struct ScanSignature {
  Spec spec;  // Its parameter is the value from which a recurrence starts.
  ScanOrder order;
  int32_t has_starts;
  int32_t has_mask;
};

absl::StatusOr<ScanSignature> ReadScanSignature(const Node& node,
                                                const Attrs& attrs);

struct ScanLayout {
  Dims dims;
  int64_t axis;
  std::vector<Axis> axes;  // Meaningless if a size is unknown.
};

// Checks the shapes of all the node's inputs.
absl::StatusOr<ScanLayout> LayOutScan(const Node& node,
                                      const std::vector<Dims>& shapes,
                                      const tf::Tensor& axes);

// `arrays` has the data of the node's inputs, without its compile-time
// constants.
ScanProblem BindScan(const ScanSignature& signature, const Axis* axes,
                     int64_t rank, const void* const* arrays,
                     void* const* outputs);

absl::Status InferScanShapes(const Node& node, InferenceContext* c);
tf::OpKernel* MakeCpuScanKernel(tf::OpKernelConstruction* ctx);

}  // namespace tro

#endif  // TRO_CC_OPS_FAMILIES_SCANS_H_
