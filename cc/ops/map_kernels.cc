// The kernels of the maps, the lists and the distances on CPU outside XLA.

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "cc/ops/cpu_kernel.h"
#include "cc/ops/map_signature.h"
#include "cc/tf_private/threads.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tro {
namespace {

class CpuMapOp : public CheckedOp {
 public:
  explicit CpuMapOp(tf::OpKernelConstruction* ctx) : CheckedOp(ctx) {
    const auto signature = ReadMapSignature(MapNamed(def().op()), def());
    OP_REQUIRES_OK(ctx, signature.status());
    signature_ = *signature;
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const MapInfo& op = *signature_.op;
    std::vector<Dims> shapes;
    std::vector<const void*> arrays;
    for (int i = 0; i < ctx->num_inputs(); ++i) {
      shapes.push_back(DimsOf(ctx->input(i)));
      if (IsArrayInput(op, i)) arrays.push_back(ctx->input(i).data());
    }
    TF_ASSIGN_OR_RETURN(
        const MapLayout layout,
        LayOutMap(signature_, shapes, ctx->input(op.axes_index())));
    MapSpec spec = signature_.spec;
    if (op.has_parameter()) {
      TF_ASSIGN_OR_RETURN(
          spec.parameter,
          ReadParameter(op.parameter, ctx->input(op.parameter_index())));
    }
    std::vector<void*> outputs;
    for (const Dims& dims : layout.outputs) {
      TF_ASSIGN_OR_RETURN(tf::Tensor * output,
                          Allocate(ctx, outputs.size(), dims));
      outputs.push_back(output->data());
    }
    return RunCpuKernel(BindMap(spec, layout.axes.data(), layout.axes.size(),
                                arrays.data(), outputs.data()),
                        ExecutorOf(*ctx->device()));
  }

  MapSignature signature_;
};

class CpuListOp : public CheckedOp {
 public:
  explicit CpuListOp(tf::OpKernelConstruction* ctx) : CheckedOp(ctx) {
    const auto signature = ReadListSignature(def().op(), def());
    OP_REQUIRES_OK(ctx, signature.status());
    signature_ = *signature;
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    std::vector<ListArray> arrays = signature_.arrays;
    const int size = arrays.size();
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
    for (int i = 0; i < size; ++i) {
      const tf::Tensor& input = ctx->input(i);
      arrays[i].size = input.NumElements();
      inputs.push_back(input.data());
      if (i < signature_.first_clipped) continue;
      tf::Tensor* output;
      TF_RETURN_IF_ERROR(
          ctx->allocate_output(outputs.size(), input.shape(), &output));
      outputs.push_back(output->data());
    }
    if (signature_.op->clips) {
      TF_RETURN_IF_ERROR(CheckLimitRank(ctx->input(size).dims()));
      inputs.push_back(ctx->input(size).data());
    }
    TF_ASSIGN_OR_RETURN(tf::Tensor * norm, Allocate(ctx, outputs.size(), {}));
    outputs.push_back(norm->data());
    return RunCpuKernel(BindList(signature_.op->kind, signature_.norm_type,
                                 signature_.first_clipped, arrays,
                                 inputs.data(), outputs.data()),
                        ExecutorOf(*ctx->device()));
  }

  ListSignature signature_;
};

class CpuDistancesOp : public CheckedOp {
 public:
  explicit CpuDistancesOp(tf::OpKernelConstruction* ctx) : CheckedOp(ctx) {
    if (num_inputs() > kUpstreamIndex)
      OP_REQUIRES_OK(ctx, ctx->GetAttr("side", &side_));
    OP_REQUIRES_OK(ctx, CheckSide(side_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const bool backward = num_inputs() > kUpstreamIndex;
    const Dims points[] = {DimsOf(ctx->input(0)), DimsOf(ctx->input(1))};
    const Dims upstream =
        backward ? DimsOf(ctx->input(kUpstreamIndex)) : Dims();
    TF_ASSIGN_OR_RETURN(
        const Spec spec,
        ReadDistanceSpec(input_type(0), ctx->input(kOrderIndex)));
    TF_ASSIGN_OR_RETURN(
        const Dims dims,
        DistanceDims(points[0], points[1], backward ? &upstream : nullptr));
    TF_ASSIGN_OR_RETURN(tf::Tensor * output,
                        Allocate(ctx, 0, backward ? points[side_] : dims));
    const Pairs pairs{{points[0], points[1]}, {points[0], points[1]}, dims};
    return RunPairs({spec, backward, side_}, pairs,
                    {ctx->input(0).data(), ctx->input(1).data(),
                     backward ? ctx->input(kUpstreamIndex).data() : nullptr},
                    output->data(), ExecutorOf(*ctx->device()));
  }

  int64_t side_ = 0;
};

}  // namespace

absl::Status RunPairs(const PairTask& task, const Pairs& pairs,
                      const std::array<const void*, 3>& inputs, void* output,
                      const Executor& executor) {
  const auto& [a, b] = pairs.sizes;
  TF_ASSIGN_OR_RETURN(const Dims dims, DistanceDims(a, b, nullptr));
  // XLA takes a static size to be right, though a dynamic one may differ.
  if (!std::equal(dims.begin(), dims.end(), pairs.matrix.begin(),
                  std::less_equal<int64_t>())) {
    return Invalid("the leading axes of a and b do not broadcast");
  }
  const Dims& bounds = task.backward ? pairs.bounds[task.side] : pairs.matrix;
  const Dims& sizes = task.backward ? pairs.sizes[task.side] : dims;
  const auto is_empty = [](const Dims& shape) {
    return std::count(shape.begin(), shape.end(), 0) > 0;
  };
  if (is_empty(bounds)) return absl::OkStatus();
  const bool has_work = !is_empty(a) && !is_empty(b);
  if (!has_work || sizes != bounds) {
    int64_t bytes = SizeOf(task.spec.input);
    for (const int64_t size : bounds) bytes *= size;
    std::memset(output, 0, bytes);
  }
  if (!has_work) return absl::OkStatus();

  std::vector<Axis> axes = MakeAxes(dims, std::vector<bool>(dims.size()));
  SetStrides(kPairsOperand, pairs.matrix, axes);
  for (int i = 0; i < 2; ++i) {
    const Dims& own = pairs.sizes[i];
    SetStrides(i, pairs.bounds[i], axes);
    for (size_t k = 1; k <= own.size(); ++k) {
      if (own[own.size() - k] == 1) axes[axes.size() - k].stride[i] = 0;
    }
  }
  const int64_t rank = dims.size() - 2;
  return RunCpuKernel(PairProblem{task.spec,
                                  axes.data(),
                                  rank,
                                  {dims[rank], dims[rank + 1]},
                                  pairs.bounds[0].back(),
                                  pairs.matrix.back(),
                                  {inputs[0], inputs[1]},
                                  inputs[2],
                                  task.backward,
                                  task.side,
                                  output},
                      executor);
}

void RegisterCpuMapKernels() {
  for (const MapInfo& op : kMaps) RegisterOnCpu<CpuMapOp>(op.name);
  for (const ListInfo& op : kLists) RegisterOnCpu<CpuListOp>(op.name);
  RegisterOnCpu<CpuDistancesOp>(kDistancesOp);
  RegisterOnCpu<CpuDistancesOp>(kDistancesGradOp);
}

}  // namespace tro
