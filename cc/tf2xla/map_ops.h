// The XLA kernels of the ops that reduce and then map.

#ifndef TRO_CC_TF2XLA_MAP_OPS_H_
#define TRO_CC_TF2XLA_MAP_OPS_H_

#include <vector>

#include "cc/tf2xla/hlo_slices.h"
#include "cc/tf2xla/reductions/sums.h"

namespace tro {

Arrays InputsOf(tf::XlaOpKernelContext* ctx);
// Converts each to the node's dtype for it.
absl::Status SetOutputs(tf::XlaOpKernelContext* ctx, const Arrays& outputs);

// It adds one hook to those of a reduction, which are a sum's.
class XlaMapOp : public WholeRangeSumOp {
 public:
  using WholeRangeSumOp::WholeRangeSumOp;

 protected:
  // Runs the op's program. `spec` says which, where the op has several.
  virtual void BuildMap(HloSlices& slices, const Spec& spec) const = 0;

  // Gives what the program wrote.
  HloSlices LowerProgram(Target target, const Spec& spec, Precision precision,
                         const std::vector<Part>& parts,
                         const Arrays& given) const;
};

// An op of kMaps.
class SlicesMapOp : public XlaMapOp {
 public:
  using XlaMapOp::XlaMapOp;

 private:
  absl::Status Lower(tf::XlaOpKernelContext* ctx) const override;
  void BuildMap(HloSlices& slices, const Spec&) const override;
};

// An op of kLists.
class ListMapOp : public XlaMapOp {
 public:
  using XlaMapOp::XlaMapOp;

 private:
  absl::Status Lower(tf::XlaOpKernelContext* ctx) const override;
  void BuildMap(HloSlices& slices, const Spec&) const override;
};

}  // namespace tro

#endif  // TRO_CC_TF2XLA_MAP_OPS_H_
