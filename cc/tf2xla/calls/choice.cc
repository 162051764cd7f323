#include "cc/tf2xla/calls/choice.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "absl/strings/str_cat.h"
#include "cc/ops/shapes.h"
#include "cc/tf2xla/hlo/tuning.h"
#include "cc/tf_private/compile_context.h"

namespace tro {

namespace {

// Whether a shape outside a conditional may depend on this reduction inside one
// of its branches. XLA would then have to evaluate the reduction, and it cannot
// evaluate a custom call. A branch cannot see which of its arguments are
// constants, so the test is whether the result is small enough to be a shape.
bool MayShapeFromBranch(const Request& request) {
  // Sizes are computed from integers or, in code written for plain TensorFlow,
  // by the stock norm. Our own float ops keep the call, so that an optimiser's
  // step inside a branch stays fast.
  if (!IsInteger(request.spec.input) && !request.stock) return false;
  const XlaOp input = request.inputs[0];
  const Dims dims = DimsOf(input);
  return IsInBranch(*input.builder()) &&
         Elements(dims) <= kMaxEvaluatedElements &&
         Elements(ResultDims(dims, request.reduced, false)) <=
             kMaxShapeElements;
}

}  // namespace

absl::StatusOr<LoweringSetting> ReadLoweringSetting() {
  const char* text = std::getenv("TF_REDUCE_OPS_LOWERING");
  const std::string setting = text == nullptr ? "" : text;
  if (setting.empty() || setting == "auto") return LoweringSetting::kAuto;
  if (setting == "portable") return LoweringSetting::kPortable;
  if (setting == "call") return LoweringSetting::kCall;
  if (setting == "gpu") return LoweringSetting::kGpu;
  return absl::InvalidArgumentError(
      absl::StrCat("TF_REDUCE_OPS_LOWERING is '", setting,
                   "'; it must be gpu, auto, portable or call"));
}

absl::StatusOr<Target> TargetOf(tensorflow::XlaOpKernelContext* ctx) {
  TF_ASSIGN_OR_RETURN(const LoweringSetting setting, ReadLoweringSetting());
  return IsForCpu(ctx) && setting != LoweringSetting::kGpu ? Target::kCpu
                                                           : Target::kGpu;
}

absl::StatusOr<Route> RouteOf(tf::XlaOpKernelContext* ctx) {
  TF_ASSIGN_OR_RETURN(const Target target, TargetOf(ctx));
  TF_ASSIGN_OR_RETURN(const LoweringSetting setting, ReadLoweringSetting());
  return Route{target,
               target == Target::kCpu && setting != LoweringSetting::kPortable};
}

Lowering ChooseLowering(const Request& request, LoweringSetting setting) {
  const XlaOp input = request.inputs[0];
  const DType type = request.spec.input;
  const int64_t elements = Elements(DimsOf(input));
  const bool can_call = request.target == Target::kCpu && !request.dynamic &&
                        elements > 0 && !MayShapeFromBranch(request);
  const bool is_free = setting == LoweringSetting::kAuto;
  const int64_t tiny =
      request.work == Work::kCostly ? kTinyCostlyElements : kTinyElements;
  if (!can_call || setting == LoweringSetting::kPortable ||
      (is_free && elements <= tiny)) {
    return {Lowering::kPortable};
  }
  if (request.inputs.size() > 1) {
    return {Lowering::kCall, AsInputs(request.inputs)};
  }

  const Expression difference = AsDifference(input, type);
  // Only a large sum of floats can gain from fusing its operand. XLA runs any
  // other reduce on CPU so slowly that writing the operand out costs less.
  if (!request.SumsFloats() || !IsLarge(elements, type)) {
    return {Lowering::kCall, difference};
  }
  const bool computed =
      std::any_of(difference.sources.begin(), difference.sources.end(),
                  [&](const Source& source) {
                    return WouldFuse(input.builder(), source, type);
                  });
  if (is_free && request.IsPlainSum()) {
    // The CPU kernels transpose short float32 rows in cache, while XLA does so
    // in registers.
    const int64_t row = request.RowLength();
    const bool short_rows =
        type == DType::kFloat32 && row > 0 && row < kShortRow;
    if ((short_rows && difference.formula.IsDifference()) ||
        (computed && (short_rows || kCpuFusesIntoReduce))) {
      return {Lowering::kPortable};
    }
  }
  return {Lowering::kCall,
          computed ? AsFormula(input, type).value_or(difference) : difference};
}

absl::StatusOr<bool> ShouldCall(Target target, const Arrays& inputs,
                                int64_t elements) {
  TF_ASSIGN_OR_RETURN(const LoweringSetting setting, ReadLoweringSetting());
  const bool dynamic = std::any_of(inputs.begin(), inputs.end(), [](XlaOp x) {
    return KnownDims(x) != DimsOf(x);
  });
  if (target == Target::kGpu || dynamic ||
      setting == LoweringSetting::kPortable)
    return false;
  return elements >
         (setting == LoweringSetting::kCall ? 0 : kTinyCostlyElements);
}

}  // namespace tro
