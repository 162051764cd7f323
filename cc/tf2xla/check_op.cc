#include "cc/tf2xla/check_op.h"

#include <limits>
#include <vector>

#include "cc/ops/check.h"
#include "cc/tf_private/custom_call.h"

namespace tro {
namespace {

constexpr char kCheckTarget[] = "tro_check";

// The operands are the condition and the message, which ends in a zero.
absl::Status ExecuteCheck(const void* const* operands, void* const* outputs) {
  const bool holds = *static_cast<const bool*>(operands[0]);
  *static_cast<bool*>(outputs[0]) = holds;
  if (holds) return absl::OkStatus();
  return Invalid(static_cast<const char*>(operands[1]));
}

}  // namespace

XlaOp Checked(Target target, XlaOp holds, XlaOp x, const std::string& message) {
  if (target == Target::kCpu) {
    const std::vector<uint8_t> text(message.c_str(),
                                    message.c_str() + message.size() + 1);
    BuildCustomCall(kCheckTarget,
                    {holds, xla::ConstantR1<uint8_t>(x.builder(), text)},
                    {RowMajor(xla::PRED, {})}, /*has_side_effect=*/true);
    return x;
  }
  if (!IsComplex(x) && !xla::primitive_util::IsFloatingPointType(TypeOf(x))) {
    return x;
  }
  const XlaOp y = MapParts(AtBounds(x), [&](XlaOp part) {
    return xla::Select(holds, part,
                       Full(part, std::numeric_limits<double>::quiet_NaN()));
  });
  return WithSizes(y, SizesOf(x));
}

CheckOp::CheckOp(tf::OpKernelConstruction* ctx) : XlaOpKernel(ctx) {
  OP_REQUIRES_OK(ctx, ctx->GetAttr("message", &message_));
}

void CheckOp::Compile(tf::XlaOpKernelContext* ctx) {
  OP_REQUIRES_OK(ctx, CheckConditionRank(DimsOf(ctx->Input(0)).size()));
  const auto target = TargetOf(ctx);
  OP_REQUIRES_OK(ctx, target.status());
  ctx->SetOutput(0, Checked(*target, ctx->Input(0), ctx->Input(1), message_));
}

bool RegisterCheckCall() {
  return RegisterCustomCall<ExecuteCheck>(kCheckTarget);
}

}  // namespace tro
