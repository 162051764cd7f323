// The segment ops on CPU: the calls into the traversals, and the eager kernel.

#include <algorithm>
#include <new>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "cc/core/large_array.h"
#include "cc/ops/families/by_id/first_occurrence.h"
#include "cc/ops/families/segments.h"

namespace tro {
namespace {

// Says in the user's terms what the traversal refused.
absl::Status Explain(absl::Status status, const Groups& groups) {
  if (status.message() == kBadSplits) {
    return Invalid("row_splits must not fall, and must be within [0, ",
                   groups.rows, "]");
  }
  for (int64_t r = 0; status.message() == kIdTooLarge && r < groups.rows; ++r) {
    const int64_t id = groups.IdAt(r);
    if (id < groups.segments) continue;
    return Invalid("segment_ids holds ", id, "; each id must be less than ",
                   "num_segments, which is ", groups.segments);
  }
  return status;
}

// A task with its arrays.
struct Work {
  Groups& groups() { return task.problem.groups; }

  absl::Status Run() const {
    SegmentProblem problem = task.problem;
    const Spec& spec = problem.spec;
    const auto input = [&](int64_t place) {
      return place ? inputs[place] : nullptr;
    };
    if (task.way == SegmentTask::kSpread) {
      return RunCpuKernel(
          SpreadProblem{problem.groups, problem.width,
                        InfoOf(spec.kind).Has(kAverages), spec.result,
                        spec.input, input(task.per_slice[0]),
                        problem.outputs[0]},
          executor);
    }
    if (task.way == SegmentTask::kReduce)
      return RunCpuKernel(problem, executor);
    return RunCpuKernel(
        SegmentMapProblem{
            task.map,
            problem.groups,
            problem.width,
            problem.length,
            {problem.input, input(task.upstream)},
            {input(task.per_slice[0]), input(task.per_slice[1]),
             input(task.per_slice[2])},
            {task.is_scalar[0], task.is_scalar[1], task.is_scalar[2]},
            problem.outputs[0],
            problem.outputs[1]},
        executor);
  }

  SegmentTask task;
  const void* const* inputs;
  const Executor& executor;
};

// The kernels keep a state for each segment, used or not. So this renumbers the
// ids by first occurrence, which leaves no more segments than rows.
absl::Status RunOnUsedSegments(Work work) {
  const Groups given = work.groups();
  std::vector<int64_t> ids(given.rows);
  for (int64_t r = 0; r < given.rows; ++r) {
    ids[r] = given.IdAt(r);
    if (ids[r] >= given.segments && !given.drops) {
      return absl::InternalError(kIdTooLarge);
    }
  }
  std::vector<int32_t> firsts(given.rows);
  TF_RETURN_IF_ERROR(FindFirstOccurrences(ids.data(), given.rows, 1,
                                          firsts.data(), work.executor)
                         .status());
  for (int64_t r = 0; r < given.rows; ++r) {
    if (ids[r] < 0 || ids[r] >= given.segments) firsts[r] = -1;
  }
  std::vector<int64_t>().swap(ids);
  work.groups() = GroupsOfFirsts(firsts.data(), given.rows);
  return work.Run();
}

// Writes each entry's place in the flat result.
absl::Status FindIds(const Groups& groups, const std::vector<bool>& reduced,
                     int64_t* ids, const Executor& executor) {
  std::vector<int64_t> strides(groups.rank);
  uint64_t stride = 1;  // Unsigned: it may wrap before a size of zero comes.
  for (int64_t a = groups.rank - 1; a >= 0; --a) {
    if (!reduced[a])
      strides[a] = std::exchange(stride, stride * groups.sizes[a]);
  }
  const absl::Status status =
      RunCpuKernel(IndexProblem{groups, strides.data(), ids}, executor);
  const auto* index = static_cast<const int64_t*>(groups.data);
  for (; status.message() == kNoSuchElement; index += groups.rank) {
    for (int64_t a = 0; a < groups.rank; ++a) {
      if (index[a] >= 0 && index[a] < groups.sizes[a]) continue;
      return Invalid(
          "the sparse input has an index out of range, [",
          absl::StrJoin(index, index + groups.rank, ","),
          "]; each must be within [",
          absl::StrJoin(groups.sizes, groups.sizes + groups.rank, ","), "]");
    }
  }
  return status;
}

// Adds up the entries at each index into the first of them, which alone keeps
// its id, and runs the task on those totals. A map's result for the first entry
// is then copied to its repeats.
absl::Status RunOnTotals(Work work, const Groups& by_firsts) {
  const SegmentProblem given = work.task.problem;
  work.task = ForTotals(work.task);
  SegmentProblem& problem = work.task.problem;
  const DType type = problem.spec.input;
  const LargeArray<char> totals(by_firsts.rows * SizeOf(type));
  SegmentProblem merge{};
  merge.spec = {Kind::kSum, given.spec.input, type,
                BitsPerPart(given.spec.input), 0};
  merge.groups = by_firsts;
  merge.width = 1;
  merge.input = given.input;
  problem.input = merge.outputs[0] = totals.data();
  TF_RETURN_IF_ERROR(RunCpuKernel(merge, work.executor));
  if (work.task.way == SegmentTask::kReduce) return work.Run();

  std::vector<double> results(by_firsts.rows);
  problem.outputs[0] = results.data();
  TF_RETURN_IF_ERROR(work.Run());
  return RunCpuKernel(
      SpreadProblem{merge.groups, 1, false, type, given.spec.input,
                    results.data(), given.outputs[0]},
      work.executor);
}

// For entries in any order, which may be repeated or out of range.
absl::Status RunOnAnyEntries(Work work, const std::vector<bool>& reduced) {
  const Groups given = work.groups();
  const LargeArray<int64_t> ids(given.rows);
  TF_RETURN_IF_ERROR(FindIds(given, reduced, ids.data(), work.executor));
  work.groups().grouping = Grouping::kIds;
  work.groups().data = ids.data();
  if (!MergesRepeats(work.task)) return work.Run();
  const LargeArray<int32_t> firsts(given.rows);
  TF_ASSIGN_OR_RETURN(const int64_t repeats,
                      FindFirstOccurrences(given.data, given.rows, given.rank,
                                           firsts.data(), work.executor));
  if (repeats == 0) return work.Run();
  for (int64_t r = 0; r < given.rows; ++r) {
    if (firsts.data()[r] != r) ids.data()[r] = -1;
  }
  return RunOnTotals(work, GroupsOfFirsts(firsts.data(), given.rows));
}

absl::Status RunOnEntries(Work work, absl::Span<const int64_t> axes) {
  Groups& groups = work.groups();
  double& length = work.task.problem.length;
  groups.sizes =
      static_cast<const int64_t*>(work.inputs[work.task.dense_shape]);
  std::vector<bool> reduced(groups.rank);
  for (const int64_t a : axes) reduced[a] = true;
  double segments = length = 1;
  bool valid = true;
  for (int64_t a = 0; a < groups.rank; ++a) {
    (reduced[a] ? length : segments) *= groups.sizes[a];
    valid &= groups.sizes[a] >= 0;
  }
  if (!valid || segments != groups.segments || !(length < 1e300)) {
    return Invalid("dense_shape is [",
                   absl::StrJoin(groups.sizes, groups.sizes + groups.rank, ","),
                   "]; its kept axes must have ", groups.segments, " elements");
  }
  groups.kept = groups.rank - axes.size();
  if (axes.empty() || axes[0] == groups.kept) {
    const absl::Status status = work.Run();
    if (status.message() != kNotOrdered) return status;
  }
  return RunOnAnyEntries(work, reduced);
}

class CpuSegmentKernel : public EagerKernel {
 public:
  explicit CpuSegmentKernel(tf::OpKernelConstruction* ctx) : EagerKernel(ctx) {
    if (ctx->status().ok())
      StoreOrFail(ctx, ReadSegmentSignature(node(), def()), signature_);
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const Ports& inputs = node().inputs;
    TF_ASSIGN_OR_RETURN(
        const SegmentTask task,
        SizeSegmentTask(signature_, InputDims(ctx),
                        ctx->input(inputs.Find(Role::kSegmentCount)),
                        ctx->input(inputs.Find(Role::kParameter))));
    TF_ASSIGN_OR_RETURN(const auto outputs,
                        AllocateOutputs(ctx, task.OutputDims()));
    return RunSegments(task, signature_.axes, InputData(ctx).data(),
                       outputs.data(), ExecutorOf(*ctx->device()));
  }

  SegmentSignature signature_;
};

}  // namespace

absl::Status RunSegments(SegmentTask task, absl::Span<const int64_t> axes,
                         const void* const* inputs, void* const* outputs,
                         const Executor& executor) try {
  SegmentProblem& problem = task.problem;
  problem.input = inputs[kDataInput];
  problem.groups.data = inputs[task.groups_input];
  std::copy_n(outputs, task.outputs, problem.outputs);
  const Work work{task, inputs, executor};
  if (problem.groups.grouping == Grouping::kIndices) {
    return RunOnEntries(work, axes);
  }
  return Explain(task.HasIdleSegments() ? RunOnUsedSegments(work) : work.Run(),
                 problem.groups);
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError(kOutOfMemory);
}

tf::OpKernel* MakeCpuSegmentKernel(tf::OpKernelConstruction* ctx) {
  return new CpuSegmentKernel(ctx);
}

}  // namespace tro
