#include "cc/ops/cpu_kernel.h"

#include <vector>

#include "cc/ops/signature.h"
#include "cc/tf_private/kernel_registry.h"
#include "cc/tf_private/threads.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tro {
namespace {

const CpuApi* cpu_api = nullptr;

class CpuReductionOp : public CheckedOp {
 public:
  explicit CpuReductionOp(tf::OpKernelConstruction* ctx) : CheckedOp(ctx) {
    const auto signature = ReadSignature(def().op(), def());
    OP_REQUIRES_OK(ctx, signature.status());
    signature_ = *signature;
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const OpInfo& op = *signature_.op;
    Tensors tensors;
    std::vector<Dims> shapes;
    for (int i = 0; i < op.input_count(); ++i) {
      tensors.inputs[i] = &ctx->input(i);
      shapes.push_back(DimsOf(ctx->input(i)));
    }
    TF_ASSIGN_OR_RETURN(tensors.dims, BroadcastDims(op.inputs, shapes));
    const tf::Tensor& axes = ctx->input(op.axes_index());
    TF_RETURN_IF_ERROR(CheckAxesRank(op, axes.dims()));
    TF_ASSIGN_OR_RETURN(const auto reduced,
                        ReadAxes(axes, tensors.dims.size()));

    Spec spec = signature_.spec;
    if (op.has_parameter()) {
      TF_ASSIGN_OR_RETURN(
          spec.parameter,
          ReadParameter(op.parameter, ctx->input(op.parameter_index())));
    }
    if (signature_.masked) {
      tensors.mask = &ctx->input(op.mask_index());
      TF_RETURN_IF_ERROR(CheckMaskShape(DimsOf(*tensors.mask), tensors.dims));
    }

    // The other axes of an empty input may multiply to more than fits.
    tf::TensorShape shape;
    TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(
        ResultDims(tensors.dims, reduced, signature_.keep_dims), &shape));
    if (signature_.KeepsLoneElement() &&
        shape.num_elements() == ctx->input(0).NumElements()) {
      tf::Tensor reshaped;  // It shares the input's memory.
      if (reshaped.CopyFrom(ctx->input(0), shape)) {
        ctx->set_output(0, reshaped);
        return absl::OkStatus();
      }
    }
    for (int i = 0; i < op.output_count(); ++i) {
      TF_RETURN_IF_ERROR(ctx->allocate_output(i, shape, &tensors.outputs[i]));
    }
    return ReduceTensors(spec, tensors, reduced, ExecutorOf(*ctx->device()));
  }

  Signature signature_;
};

tf::OpKernel* MakeCpuKernel(tf::OpKernelConstruction* ctx) {
  return new CpuReductionOp(ctx);
}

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

absl::StatusOr<tf::Tensor*> Allocate(tf::OpKernelContext* ctx, int index,
                                     const Dims& dims) {
  // The other axes of an empty input may multiply to more than fits.
  tf::TensorShape shape;
  TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(dims, &shape));
  tf::Tensor* output;
  TF_RETURN_IF_ERROR(ctx->allocate_output(index, shape, &output));
  return output;
}

absl::Status ReduceTensors(const Spec& spec, const Tensors& tensors,
                           const std::vector<bool>& reduced,
                           const Executor& executor) {
  const OpInfo& op = InfoOf(spec.kind);
  std::vector<Axis> axes = MakeAxes(tensors.dims, reduced);
  Problem problem{spec, axes.data(), static_cast<int64_t>(axes.size()), {}, {}};
  const auto add = [&](int operand, const tf::Tensor& tensor) {
    SetStrides(operand, tensor.shape().dim_sizes(), axes);
    problem.operands[operand] = tensor.data();
  };
  for (int i = 0; i < op.input_count(); ++i) add(i, *tensors.inputs[i]);
  if (tensors.mask != nullptr) add(kMask, *tensors.mask);
  for (int i = 0; i < op.output_count(); ++i) {
    problem.outputs[i] = tensors.outputs[i]->data();
  }
  return RunCpuKernel(problem, executor);
}

void RegisterCpuKernels() {
  for (const OpInfo& op : kOps) {
    tf::kernel_factory::OpKernelRegistrar(
        tf::KernelDefBuilder(op.name).Device(tf::DEVICE_CPU).Build(),
        "tro::CpuReductionOp", MakeCpuKernel);
  }
  FoldConstantsWith(kStockEuclideanNorm.name, MakeCpuKernel);
}

}  // namespace tro
