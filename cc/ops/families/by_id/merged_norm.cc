#include "cc/ops/families/by_id/merged_norm.h"

#include <limits>
#include <new>

#include "cc/core/large_array.h"
#include "cc/ops/families/by_id/bags.h"
#include "cc/ops/families/by_id/first_occurrence.h"

namespace tro {
namespace {

class CpuMergedNormKernel : public EagerKernel {
 public:
  using EagerKernel::EagerKernel;

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    TF_ASSIGN_OR_RETURN(const BagProblem problem,
                        SizeMergedNorm(node(), InputDims(ctx)));
    TF_ASSIGN_OR_RETURN(const auto outputs, AllocateOutputs(ctx, {Dims()}));
    return RunMergedNorm(problem, InputData(ctx).data(), outputs[0],
                         ExecutorOf(*ctx->device()));
  }
};

}  // namespace

absl::StatusOr<BagProblem> SizeMergedNorm(const Node& node,
                                          absl::Span<const Dims> shapes) {
  const Dims &values = shapes[0], &indices = shapes[1];
  BagProblem problem{};
  TF_ASSIGN_OR_RETURN(problem.width, RowWidth(values));
  if (indices != Dims{values[0]}) {
    return Invalid("the values have shape ", Show(values), " and the indices ",
                   Show(indices), "; there must be one index for each row");
  }
  TF_ASSIGN_OR_RETURN(problem.lookup.type,
                      ToFloatDType("T", node.inputs[0].type));
  if (problem.lookup.type == DType::kFloat64)
    return Invalid("the values are float64; they must have 32 bits or fewer");
  problem.lookup.rows = values[0];
  problem.max_norm = std::numeric_limits<double>::infinity();
  problem.result = DType::kFloat64;
  problem.measures = true;
  return problem;
}

absl::Status RunMergedNorm(BagProblem problem, const void* const* inputs,
                           void* norm, const Executor& executor) try {
  const int64_t rows = problem.lookup.rows;
  const LargeArray<int32_t> firsts(rows);
  TF_RETURN_IF_ERROR(
      FindFirstOccurrences(inputs[1], rows, 1, firsts.data(), executor)
          .status());
  problem.lookup.table = inputs[0];
  problem.groups = GroupsOfFirsts(firsts.data(), rows);
  problem.output = norm;
  return RunCpuKernel(problem, executor);
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError(kOutOfMemory);
}

absl::Status InferMergedNormShapes(const Node&, InferenceContext* c) {
  ShapeHandle unused;
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(0), 1, &unused));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 1, &unused));
  c->set_output(0, c->Scalar());
  return absl::OkStatus();
}

tf::OpKernel* MakeCpuMergedNormKernel(tf::OpKernelConstruction* ctx) {
  return new CpuMergedNormKernel(ctx);
}

}  // namespace tro
