// The XLA kernel of every scan.

#ifndef TRO_CC_TF2XLA_SCANS_KERNEL_H_
#define TRO_CC_TF2XLA_SCANS_KERNEL_H_

#include "cc/ops/families/scans.h"
#include "cc/tf2xla/kernel.h"

namespace tro {

// Chooses among folding constants, calling the CPU kernels and running the
// hooks on Prefixes.
class XlaScanKernel : public XlaKernel {
 public:
  explicit XlaScanKernel(tf::OpKernelConstruction* ctx);

 private:
  absl::Status Lower(tf::XlaOpKernelContext* ctx) const override;

  // If every input is a constant, scans while compiling, sets the outputs and
  // returns true. A shape may depend on the result.
  bool FoldConstants(tf::XlaOpKernelContext* ctx,
                     const ScanLayout& layout) const;

  ScanSignature signature_;
};

// Returns whether XLA accepted the call's target.
bool RegisterScanCall();

}  // namespace tro

#endif  // TRO_CC_TF2XLA_SCANS_KERNEL_H_
