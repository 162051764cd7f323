#include "cc/ops/families/by_id/first_occurrence.h"

#include <limits>

namespace tro {
namespace {

class CpuFirstOccurrenceKernel : public EagerKernel {
 public:
  using EagerKernel::EagerKernel;

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const tf::Tensor& keys = ctx->input(0);
    TF_RETURN_IF_ERROR(CheckKeysShape(DimsOf(keys)));
    TF_ASSIGN_OR_RETURN(const auto positions,
                        AllocateOutputs(ctx, {Dims{keys.dim_size(0)}}));
    return FindFirstOccurrences(keys.data(), keys.dim_size(0), keys.dim_size(1),
                                positions[0], ExecutorOf(*ctx->device()))
        .status();
  }
};

}  // namespace

absl::Status CheckKeysShape(absl::Span<const int64_t> dims) {
  if (dims.size() == 2 && dims[0] <= std::numeric_limits<int32_t>::max()) {
    return absl::OkStatus();
  }
  return Invalid("keys has shape ", Show(dims),
                 "; it must be a matrix of fewer than 2^31 rows");
}

absl::StatusOr<int64_t> FindFirstOccurrences(const void* keys, int64_t rows,
                                             int64_t columns, void* positions,
                                             const Executor& executor) {
  TF_RETURN_IF_ERROR(CheckKeysShape({rows, columns}));
  int64_t repeats = 0;
  TF_RETURN_IF_ERROR(RunCpuKernel(
      OccurrenceProblem{static_cast<const int64_t*>(keys), rows, columns,
                        static_cast<int32_t*>(positions), &repeats},
      executor));
  return repeats;
}

Groups GroupsOfFirsts(const int32_t* firsts, int64_t rows) {
  Groups groups{};
  groups.grouping = Grouping::kIds;
  groups.type = DType::kInt32;
  groups.data = firsts;
  groups.rows = groups.segments = rows;
  return groups;
}

absl::Status InferFirstOccurrenceShapes(const Node&, InferenceContext* c) {
  ShapeHandle keys;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &keys));
  c->set_output(0, c->Vector(c->Dim(keys, 0)));
  return absl::OkStatus();
}

tf::OpKernel* MakeCpuFirstOccurrenceKernel(tf::OpKernelConstruction* ctx) {
  return new CpuFirstOccurrenceKernel(ctx);
}

}  // namespace tro
