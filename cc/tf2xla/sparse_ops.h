// XLA kernels for sparse tensors. Indices are run-time inputs to all of them.

#ifndef TRO_CC_TF2XLA_SPARSE_OPS_H_
#define TRO_CC_TF2XLA_SPARSE_OPS_H_

#include "cc/ops/signature.h"
#include "cc/tf2xla/hlo_math.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"

namespace tro {

// For each row of an int64 matrix, the position of the first equal row.
XlaOp FirstOccurrencesBySorting(XlaOp keys, int64_t rows, int64_t columns);
// Each entry's place in the flat result, or -1 if its index is out of range.
XlaOp SegmentsOfIndices(XlaOp indices, const Arrays& sizes,
                        const std::vector<bool>& reduced);

class FirstOccurrenceOp : public tf::XlaOpKernel {
 public:
  using XlaOpKernel::XlaOpKernel;
  void Compile(tf::XlaOpKernelContext* ctx) override;
};

// Returns whether XLA accepted the call's target.
bool RegisterFirstOccurrenceCall();

// TensorFlow's SparseReduceSum and SparseReduceMax, with their meaning: only
// stored entries count, and a slice that has none gives 0. An index out of
// range is an error on CPU, and on a GPU gives NaN. So these are kept from
// auto-clustering, and compile only where the user asks for it.
class SparseReduceOp : public tf::XlaOpKernel {
 public:
  explicit SparseReduceOp(tf::OpKernelConstruction* ctx);
  void Compile(tf::XlaOpKernelContext* ctx) override;

 private:
  bool keep_dims_;
};

}  // namespace tro

#endif  // TRO_CC_TF2XLA_SPARSE_OPS_H_
