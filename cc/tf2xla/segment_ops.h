#ifndef TRO_CC_TF2XLA_SEGMENT_OPS_H_
#define TRO_CC_TF2XLA_SEGMENT_OPS_H_

#include <optional>

#include "cc/tf2xla/segment_lowering.h"

namespace tro {

// The XLA kernel of the segment ops. As in TensorFlow's own under jit, an id of
// num_segments or more drops its row.
class SegmentOp : public tf::XlaOpKernel {
 public:
  explicit SegmentOp(tf::OpKernelConstruction* ctx);
  void Compile(tf::XlaOpKernelContext* ctx) override;

 private:
  absl::Status Lower(tf::XlaOpKernelContext* ctx) const;
  // Checks the inputs at their bounds.
  absl::StatusOr<SegmentTask> ReadTask(tf::XlaOpKernelContext* ctx,
                                       bool has_dynamic_count) const;

  SegmentSignature signature_;
  std::optional<SegmentLowering> portable_;
};

// Returns whether XLA accepted the call's target.
bool RegisterSegmentCall();

}  // namespace tro

#endif  // TRO_CC_TF2XLA_SEGMENT_OPS_H_
