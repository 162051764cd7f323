// The XLA kernel of TroMergedNorm.

#ifndef TRO_CC_TF2XLA_SEGMENTS_MERGED_NORM_H_
#define TRO_CC_TF2XLA_SEGMENTS_MERGED_NORM_H_

#include "cc/tf2xla/kernel.h"

namespace tro {

class XlaMergedNormKernel : public XlaKernel {
 public:
  using XlaKernel::XlaKernel;

 private:
  absl::Status Lower(tf::XlaOpKernelContext* ctx) const override;
};

// Returns whether XLA accepted the call's target.
bool RegisterMergedNormCall();

}  // namespace tro

#endif  // TRO_CC_TF2XLA_SEGMENTS_MERGED_NORM_H_
