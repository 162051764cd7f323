// The calls from a TensorFlow kernel into cc/cpu, and the base class of the
// eager kernels.

#ifndef TRO_CC_OPS_CPU_KERNEL_H_
#define TRO_CC_OPS_CPU_KERNEL_H_

#include <vector>

#include "cc/ops/shapes.h"
#include "tensorflow/core/framework/op_kernel.h"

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
absl::Status RunCpuKernel(const BagProblem& problem, const Executor& executor);
absl::Status RunCpuKernel(const RowDotProblem& problem,
                          const Executor& executor);
absl::Status RunCpuKernel(const ScanProblem& problem, const Executor& executor);
absl::Status RunCpuKernel(const OccurrenceProblem& problem,
                          const Executor& executor);
absl::Status RunCpuKernel(const IndexProblem& problem,
                          const Executor& executor);

// The intra-op threads of a CPU device.
Executor ExecutorOf(const tf::DeviceBase& device);

// The same threads, for compiled code, which has no device to ask.
Executor IntraOpThreads();

// A kernel that runs outside XLA.
class EagerKernel : public tf::OpKernel {
 public:
  explicit EagerKernel(tf::OpKernelConstruction* ctx);

  void Compute(tf::OpKernelContext* ctx) final {
    OP_REQUIRES_OK(ctx, Run(ctx));
  }

 protected:
  const Node& node() const { return node_; }

  // The value of the node's parameter, or 0 if it has none.
  absl::StatusOr<double> ParameterOf(tf::OpKernelContext* ctx) const;

 private:
  virtual absl::Status Run(tf::OpKernelContext* ctx) const = 0;

  Node node_;
};

// The shape and the data of each input.
std::vector<Dims> InputDims(tf::OpKernelContext* ctx);
std::vector<const void*> InputData(tf::OpKernelContext* ctx);

// Allocates an output of each shape, and returns their data. Output i takes the
// buffer of one of the inputs `reusable[i]`, if that fits and
// nothing else refers to it.
absl::StatusOr<std::vector<void*>> AllocateOutputs(
    tf::OpKernelContext* ctx, const std::vector<Dims>& shapes,
    const std::vector<std::vector<int>>& reusable = {});

// In a kernel's constructor: stores a value, or else fails the construction.
template <typename T>
void StoreOrFail(tf::OpKernelConstruction* ctx, absl::StatusOr<T> value,
                 T& place) {
  OP_REQUIRES_OK(ctx, value.status());
  place = *std::move(value);
}

}  // namespace tro

#endif  // TRO_CC_OPS_CPU_KERNEL_H_
