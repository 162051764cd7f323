#include "cc/tf2xla/segments/merged_norm.h"

#include <algorithm>

#include "cc/ops/families/by_id/merged_norm.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/reductions/all.h"
#include "cc/tf2xla/segments/dispatch.h"
#include "cc/tf2xla/segments/segment_slices.h"
#include "cc/tf2xla/segments/sparse_indices.h"

namespace tro {
namespace {

constexpr char kMergedNormTarget[] = "tro_merged_norm";

// After the problem come the true number of rows, the values and the indices.
absl::Status ExecuteMergedNorm(const void* const* operands,
                               void* const* outputs) {
  BagProblem problem = *static_cast<const BagProblem*>(operands[0]);
  problem.lookup.rows = std::clamp<int64_t>(
      *static_cast<const int64_t*>(operands[1]), 0, problem.lookup.rows);
  return RunMergedNorm(problem, operands + 2, outputs[0], IntraOpThreads());
}

// The squares of totals of narrow floats fit float64, so nothing is scaled.
XlaOp MeasurePortably(XlaOp matrix, XlaOp indices, const Extent& rows) {
  const XlaOp firsts = FirstOccurrences(xla::Reshape(indices, {rows.bound, 1}));
  const Spec spec{Kind::kSum, DTypeOf(matrix), DType::kFloat64, 32, 0};
  const SegmentSlices s(
      spec, NormalIds(RowsOr(rows.Within(), firsts, -1), rows.bound),
      rows.bound, DimsOf(matrix)[1], {});
  const XlaOp totals = ReductionFor(spec).LowerOn(s, matrix, xla::F64)[0];
  const XlaOp zero = Scalar(totals, 0);
  return xla::Sqrt(
      xla::ReduceAll(totals * totals, zero,
                     BuildComputation(matrix.builder(), {zero}, Total::Add)));
}

}  // namespace

absl::Status XlaMergedNormKernel::Lower(tf::XlaOpKernelContext* ctx) const {
  const XlaOp given = ctx->Input(0);
  XlaOp indices = ctx->Input(1);
  SizeCheck check;
  if (!DimsOf(given).empty() && DimsOf(indices).size() == 1 &&
      !AreStatic({given, indices})) {
    check.Equal(given, 0, indices, 0);
    indices = Resized(indices, {DimsOf(given)[0]});
  }
  TF_ASSIGN_OR_RETURN(const BagProblem problem,
                      SizeMergedNorm(node(), {DimsOf(given), DimsOf(indices)}));
  TF_ASSIGN_OR_RETURN(const Route route, RouteOf(ctx));
  const Extent rows = Extent::OfRows(given);
  XlaOp norm = xla::ConstantR0(ctx->builder(), 0.0);
  if (rows.bound > 0 && problem.width > 0) {
    const XlaOp matrix = AsMatrix(ZeroPadded(given));
    norm = route.calls
               ? Call(kMergedNormTarget, problem, Dims(),
                      {rows.size, matrix, indices}, {RowMajor(xla::F64, {})})[0]
               : MeasurePortably(matrix, indices, rows);
  }
  return SetOutputs(ctx, check.Apply(route.target, {norm}, node().op->name));
}

bool RegisterMergedNormCall() {
  return RegisterCustomCall<ExecuteMergedNorm>(kMergedNormTarget);
}

}  // namespace tro
