// The kernel of every reduction on CPU outside XLA.

#ifndef TRO_CC_OPS_CPU_KERNEL_H_
#define TRO_CC_OPS_CPU_KERNEL_H_

#include <vector>

#include "absl/status/status.h"
#include "cc/cpu/api.h"
#include "cc/ops/signature.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/tensor.h"

namespace tro {

// Gives the op library the kernels, which live in the Python extension.
void ConnectCpuKernels(const CpuApi* api);
absl::Status RunCpuKernel(const Problem& problem, const Executor& executor);
absl::Status RunCpuKernel(const MapProblem& problem, const Executor& executor);
absl::Status RunCpuKernel(const ListProblem& problem, const Executor& executor);
absl::Status RunCpuKernel(const PairProblem& problem, const Executor& executor);
absl::Status RunCpuKernel(const SegmentProblem& problem,
                          const Executor& executor);
absl::Status RunCpuKernel(const SegmentMapProblem& problem,
                          const Executor& executor);
absl::Status RunCpuKernel(const SpreadProblem& problem,
                          const Executor& executor);

// A kernel whose work returns a status.
class CheckedOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  void Compute(tf::OpKernelContext* ctx) final {
    OP_REQUIRES_OK(ctx, Run(ctx));
  }

 private:
  virtual absl::Status Run(tf::OpKernelContext* ctx) const = 0;
};

absl::StatusOr<tf::Tensor*> Allocate(tf::OpKernelContext* ctx, int index,
                                     const Dims& dims);

template <typename Op>
void RegisterOnCpu(const char* name) {
  tf::kernel_factory::OpKernelRegistrar(
      tf::KernelDefBuilder(name).Device(tf::DEVICE_CPU).Build(), "tro::CpuOp",
      +[](tf::OpKernelConstruction* ctx) -> tf::OpKernel* {
        return new Op(ctx);
      });
}

// The tensors of one reduction, whose shapes have been checked.
struct Tensors {
  Dims dims;  // The inputs broadcast to these.
  const tf::Tensor* inputs[kMaxInputs] = {};
  const tf::Tensor* mask = nullptr;
  tf::Tensor* outputs[kMaxOutputs] = {};
};
absl::Status ReduceTensors(const Spec& spec, const Tensors& tensors,
                           const std::vector<bool>& reduced,
                           const Executor& executor);

// Registers the kernel that every reduction has on CPU outside XLA. It also
// folds the stock norm of constants.
void RegisterCpuKernels();
// Likewise for the maps, the lists and the distances.
void RegisterCpuMapKernels();

}  // namespace tro

#endif  // TRO_CC_OPS_CPU_KERNEL_H_
