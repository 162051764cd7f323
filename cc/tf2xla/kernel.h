// The base of the XLA kernels of the ops in the table.

#ifndef TRO_CC_TF2XLA_KERNEL_H_
#define TRO_CC_TF2XLA_KERNEL_H_

#include <optional>
#include <vector>

#include "cc/ops/cpu_kernel.h"
#include "cc/ops/merged_axes.h"
#include "cc/tf2xla/calls/call.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"

namespace tro {

class XlaKernel : public tf::XlaOpKernel {
 public:
  explicit XlaKernel(tf::OpKernelConstruction* ctx);

  void Compile(tf::XlaOpKernelContext* ctx) final {
    OP_REQUIRES_OK(ctx, Lower(ctx));
  }

 protected:
  const Node& node() const { return node_; }

  // The value of the node's compile-time constant with this role.
  absl::StatusOr<tf::Tensor> ConstantOf(tf::XlaOpKernelContext* ctx,
                                        Role role) const;
  // The value of the node's parameter, or 0 if it has none.
  absl::StatusOr<double> ParameterOf(tf::XlaOpKernelContext* ctx) const;

 private:
  // Reads the node's inputs and sets its outputs.
  virtual absl::Status Lower(tf::XlaOpKernelContext* ctx) const = 0;

  Node node_;
};

Arrays InputsOf(tf::XlaOpKernelContext* ctx);

// The value of each of the node's inputs, if all are known while compiling.
// Those that must be constants are left empty.
std::optional<std::vector<tf::Tensor>> ConstantArrays(
    tf::XlaOpKernelContext* ctx, const Node& node);

// The value of a scalar input that gives a size. That may be a dynamic size,
// such as that of tf.unique's result, and this then returns its bound.
absl::StatusOr<tf::Tensor> BoundOfCount(tf::XlaOpKernelContext* ctx, int input,
                                        bool& is_dynamic);

// The sizes of each array, with -1 for a dynamic one.
std::vector<Dims> KnownDimsOfEach(const Arrays& arrays);

// `x`, an operand of this role, broadcast in full and then given merged axes.
// `dims` and `reduced` describe the elements before merging. Only a GPU gains
// by this, and a dynamic size must keep its own axis.
XlaOp WithMergedAxes(const MergedAxes& merged, Role role, XlaOp x,
                     const Dims& dims, const std::vector<bool>& reduced);

// The shapes of the node's outputs, at these sizes.
Shapes OutputShapes(tf::XlaOpKernelContext* ctx, const std::vector<Dims>& dims);

// Converts each array to the node's dtype for that output.
absl::Status SetOutputs(tf::XlaOpKernelContext* ctx, const Arrays& outputs);

}  // namespace tro

#endif  // TRO_CC_TF2XLA_KERNEL_H_
