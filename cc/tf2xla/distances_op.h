#ifndef TRO_CC_TF2XLA_DISTANCES_OP_H_
#define TRO_CC_TF2XLA_DISTANCES_OP_H_

#include <memory>

#include "cc/tf2xla/map_ops.h"

namespace tro {

// Pairwise distances and their gradient. Portably, they are a norm's and its
// gradient's on broadcast differences, which XLA may fuse.
class DistancesOp : public XlaMapOp {
 public:
  explicit DistancesOp(tf::OpKernelConstruction* ctx);

 private:
  absl::Status Lower(tf::XlaOpKernelContext* ctx) const override;
  void BuildMap(HloSlices& slices, const Spec& spec) const override;
  // `model` has the shape of the distances.
  XlaOp LowerDifferences(tf::XlaOpKernelContext* ctx, Target target,
                         const Spec& spec, XlaOp model) const;
  // Sums the unmasked elements of an array that may be dynamic.
  XlaOp SumOf(Target target, int accuracy_bits, XlaOp x,
              const std::vector<bool>& reduced) const;
  // From the gradient of a set's broadcast over the batch, that of the set.
  XlaOp SumOverBatch(Target target, int accuracy_bits, XlaOp total,
                     XlaOp points) const;
  bool backward() const;

  int64_t side_ = 0;
  // By Kind. It has only those that a distance can be.
  std::unique_ptr<XlaReductionOp> norms_[std::size(kOps)];
};

}  // namespace tro

#endif  // TRO_CC_TF2XLA_DISTANCES_OP_H_
