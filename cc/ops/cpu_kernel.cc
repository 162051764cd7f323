#include "cc/ops/cpu_kernel.h"

#include "cc/tf_private/threads.h"
#include "tensorflow/core/platform/threadpool.h"

namespace tro {
namespace {

const CpuApi* cpu_api = nullptr;

absl::Status StatusOf(const char* error) {
  if (error == nullptr) return absl::OkStatus();
  // The arguments have been checked, so any other error is our own fault, or
  // one that the caller looks for by its text.
  return absl::string_view(error) == kOutOfMemory
             ? absl::ResourceExhaustedError(error)
             : absl::InternalError(error);
}

}  // namespace

void ConnectCpuKernels(const CpuApi* api) { cpu_api = api; }

absl::Status RunCpuKernel(const Problem& problem, const Executor& executor) {
  return StatusOf(cpu_api->reduce(problem, executor));
}
absl::Status RunCpuKernel(const MapProblem& problem, const Executor& executor) {
  return StatusOf(cpu_api->map(problem, executor));
}
absl::Status RunCpuKernel(const ListProblem& problem,
                          const Executor& executor) {
  return StatusOf(cpu_api->list(problem, executor));
}
absl::Status RunCpuKernel(const PairProblem& problem,
                          const Executor& executor) {
  return StatusOf(cpu_api->pairs(problem, executor));
}
absl::Status RunCpuKernel(const SegmentProblem& problem,
                          const Executor& executor) {
  return StatusOf(cpu_api->segments(problem, executor));
}
absl::Status RunCpuKernel(const SegmentMapProblem& problem,
                          const Executor& executor) {
  return StatusOf(cpu_api->segment_map(problem, executor));
}
absl::Status RunCpuKernel(const SpreadProblem& problem,
                          const Executor& executor) {
  return StatusOf(cpu_api->spread(problem, executor));
}
absl::Status RunCpuKernel(const BagProblem& problem, const Executor& executor) {
  return StatusOf(cpu_api->bags(problem, executor));
}
absl::Status RunCpuKernel(const RowDotProblem& problem,
                          const Executor& executor) {
  return StatusOf(cpu_api->row_dots(problem, executor));
}
absl::Status RunCpuKernel(const ScanProblem& problem,
                          const Executor& executor) {
  return StatusOf(cpu_api->scan(problem, executor));
}
absl::Status RunCpuKernel(const OccurrenceProblem& problem,
                          const Executor& executor) {
  return StatusOf(cpu_api->occurrences(problem, executor));
}
absl::Status RunCpuKernel(const IndexProblem& problem,
                          const Executor& executor) {
  return StatusOf(cpu_api->indices(problem, executor));
}

Executor ExecutorOf(const tf::DeviceBase& device) {
  const auto* threads = device.tensorflow_cpu_worker_threads();
  return {threads->num_threads, threads->workers,
          [](void* pool, void (*task)(void*), void* argument) {
            static_cast<tf::thread::ThreadPool*>(pool)->Schedule(
                [task, argument] { task(argument); });
          }};
}

Executor IntraOpThreads() {
  const tf::DeviceBase* device = AnyCpuDevice();
  return device == nullptr ? Executor{} : ExecutorOf(*device);
}

EagerKernel::EagerKernel(tf::OpKernelConstruction* ctx) : OpKernel(ctx) {
  StoreOrFail(ctx, Node::Read(OpNamed(def().op()), def()), node_);
}

absl::StatusOr<double> EagerKernel::ParameterOf(
    tf::OpKernelContext* ctx) const {
  const int i = node_.inputs.Find(Role::kParameter);
  if (i == Ports::kAbsent) return 0.0;
  return ReadParameter(*node_.inputs[i].operand, ctx->input(i));
}

std::vector<Dims> InputDims(tf::OpKernelContext* ctx) {
  std::vector<Dims> shapes(ctx->num_inputs());
  for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = DimsOf(ctx->input(i));
  return shapes;
}

std::vector<const void*> InputData(tf::OpKernelContext* ctx) {
  std::vector<const void*> data(ctx->num_inputs());
  for (size_t i = 0; i < data.size(); ++i) data[i] = ctx->input(i).data();
  return data;
}

absl::StatusOr<std::vector<void*>> AllocateOutputs(
    tf::OpKernelContext* ctx, const std::vector<Dims>& shapes,
    const std::vector<std::vector<int>>& reusable) {
  std::vector<void*> data(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    // The other axes of an empty input may multiply to more than fits.
    tf::TensorShape shape;
    TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(shapes[i], &shape));
    tf::Tensor* output;
    TF_RETURN_IF_ERROR(i < reusable.size()
                           ? ctx->forward_input_or_allocate_output(
                                 reusable[i], i, shape, &output)
                           : ctx->allocate_output(i, shape, &output));
    data[i] = output->data();
  }
  return data;
}

}  // namespace tro
