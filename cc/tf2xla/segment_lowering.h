// The portable lowering of the segment ops. It runs the hooks and the programs
// of the dense ops on SegmentSlices.

#ifndef TRO_CC_TF2XLA_SEGMENT_LOWERING_H_
#define TRO_CC_TF2XLA_SEGMENT_LOWERING_H_

#include <memory>

#include "cc/ops/segment_signature.h"
#include "cc/tf2xla/reduction_op.h"

namespace tro {

// A node's inputs, by their places. They are static, with at least one row.
struct SegmentInputs {
  Arrays arrays;
  // What lies beyond these sizes is padding. They are int64 scalars.
  XlaOp rows;
  XlaOp rows_of_groups;
  XlaOp segments;
  bool has_dynamic_rows;
};

class SegmentLowering {
 public:
  SegmentLowering(tf::OpKernelConstruction* ctx,
                  const SegmentSignature& signature);

  // Bad input makes the results NaN, or on CPU raises an error.
  Arrays Lower(Target target, SegmentTask task, const SegmentInputs& inputs,
               xla::PrimitiveType result) const;

 private:
  // The rows, ready for SegmentSlices.
  struct Rows {
    XlaOp x;
    XlaOp ids;
    XlaOp valid;
    XlaOp length = {};
    XlaOp firsts = {};  // If repeats are merged, the row with each one's total.
  };
  // It may change the task to one for totals.
  Rows RowsOfEntries(SegmentTask& task, const SegmentInputs& inputs) const;
  Arrays Reduce(Target target, const SegmentTask& task, const Rows& rows,
                xla::PrimitiveType result) const;

  const std::vector<int64_t> axes_;
  // The kernels of the dense reduction and of the sum, for their hooks.
  std::unique_ptr<XlaReductionOp> reduction_;
  std::unique_ptr<XlaReductionOp> sum_;
};

}  // namespace tro

#endif  // TRO_CC_TF2XLA_SEGMENT_LOWERING_H_
