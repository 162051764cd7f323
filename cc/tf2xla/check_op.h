// Errors in compiled code. A custom call can raise one on CPU. Nothing can on a
// GPU, where a float result becomes NaN instead.

#ifndef TRO_CC_TF2XLA_CHECK_OP_H_
#define TRO_CC_TF2XLA_CHECK_OP_H_

#include <string>

#include "cc/ops/signature.h"
#include "cc/tf2xla/lowering.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"

namespace tro {

// `x` if the scalar `holds` is true, and otherwise the error or NaN.
XlaOp Checked(Target target, XlaOp holds, XlaOp x, const std::string& message);

class CheckOp : public tf::XlaOpKernel {
 public:
  explicit CheckOp(tf::OpKernelConstruction* ctx);
  void Compile(tf::XlaOpKernelContext* ctx) override;

 private:
  std::string message_;
};

class RemainderOp : public tf::XlaOpKernel {
 public:
  using XlaOpKernel::XlaOpKernel;
  void Compile(tf::XlaOpKernelContext* ctx) override {
    ctx->SetOutput(0, ctx->Input(0));
  }
};

// Returns whether XLA accepted the call's target.
bool RegisterCheckCall();

}  // namespace tro

#endif  // TRO_CC_TF2XLA_CHECK_OP_H_
