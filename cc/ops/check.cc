#include "cc/ops/check.h"

#include <string>

#include "cc/ops/cpu_kernel.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace tro {
namespace {

class HostCheckOp : public CheckedOp {
 public:
  explicit HostCheckOp(tf::OpKernelConstruction* ctx) : CheckedOp(ctx) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("message", &message_));
  }
  bool IsExpensive() override { return false; }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const tf::Tensor& condition = ctx->input(0);
    TF_RETURN_IF_ERROR(CheckConditionRank(condition.dims()));
    if (!*static_cast<const bool*>(condition.data())) return Invalid(message_);
    ctx->set_output(0, ctx->input(1));
    return absl::OkStatus();
  }

  std::string message_;
};

class HostRemainderOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  bool IsExpensive() override { return false; }
  void Compute(tf::OpKernelContext* ctx) override {
    ctx->set_output(0, ctx->input(0));
  }
};

REGISTER_OP(kRemainderOp)
    .Input("zero: double")
    .Output("output: double")
    .Attr("order: int >= 1")
    .Attr("message: string")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

REGISTER_OP(kCheckOp)
    .Input("condition: bool")
    .Input("input: T")
    .Output("output: T")
    .Attr("T: type")
    .Attr("message: string")
    .SetShapeFn([](tf::shape_inference::InferenceContext* c) {
      c->set_output(0, c->input(1));
      return CheckConditionRank(c->Rank(c->input(0)));
    });

}  // namespace

absl::Status CheckConditionRank(int rank) {
  if (rank <= 0) return absl::OkStatus();
  return Invalid("condition has rank ", rank, "; it must be a scalar");
}

void RegisterCheckKernels() {
  for (const char* device : {tf::DEVICE_CPU, tf::DEVICE_GPU}) {
    tf::kernel_factory::OpKernelRegistrar(
        tf::KernelDefBuilder(kCheckOp)
            .Device(device)
            .HostMemory("condition")
            .Build(),
        "tro::HostCheckOp", [](tf::OpKernelConstruction* ctx) -> tf::OpKernel* {
          return new HostCheckOp(ctx);
        });
    tf::kernel_factory::OpKernelRegistrar(
        tf::KernelDefBuilder(kRemainderOp).Device(device).Build(),
        "tro::HostRemainderOp",
        [](tf::OpKernelConstruction* ctx) -> tf::OpKernel* {
          return new HostRemainderOp(ctx);
        });
  }
}

}  // namespace tro
