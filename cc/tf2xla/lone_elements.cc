#include "cc/tf2xla/lone_elements.h"

#include "cc/core/programs/program.h"
#include "cc/ops/shapes.h"
#include "cc/tf2xla/calls/choice.h"
#include "cc/tf2xla/hlo/dynamic_sizes.h"
#include "cc/tf2xla/hlo/number.h"

namespace tro {
namespace lone {

using N = hlo::Number;
using programs::InverseOrZero;
using programs::kInf;
using programs::kNaN;

// An op's operands, as float64 arrays of one shape.
struct Operands {
  N x;
  N y;  // The second element operand.
  N per_slice[kMaxPerSlice];
  double parameter;
  ScanOrder order;
};

// Zero, or NaN if x is infinite or NaN.
N Spoilt(const N& x) { return Fence(x - x); }

// x / |x|, or zero for zero.
N Direction(const N& x) { return programs::WithSignOf(x, 1 + Spoilt(x)); }

// A logit of -inf is masked, so its results are zero.
N UnlessMasked(const N& x, const N& result) {
  return Select(x == -kInf, 0, result + Spoilt(x));
}

// l2_normalize and clip_by_norm, as Limiter in cc/core/programs/euclidean.h.
// Above the threshold the result is constant, so its gradient is zero.
struct Limiter {
  N Value(const N& x) const {
    return Select(is_above, Direction(x) * length, x * gain);
  }
  N Gradient(const N& x, const N& g) const {
    return Select(is_above, (Spoilt(x) + Spoilt(g)) * length, g * gain);
  }

  hlo::Condition is_above;
  N length;
  N gain;
};

Limiter Normalizer(const N& x, const N& epsilon) {
  const N root = Sqrt(epsilon);
  return {!((Abs(x) < root) | ((x == 0) & (root == 0))),
          Select(root == root, 1, root), InverseOrZero(root)};
}

Limiter Clipper(const N& x, const N& clip_norm) {
  const N limit = Select(clip_norm >= 0, clip_norm, kNaN);
  return {!(Abs(x) <= limit), limit, 1};
}

// One step of h = factor * h + term, from h = 0 or 1.
N Recurred(const Operands& in) {
  const N start = in.parameter;
  if (in.order.exclusive) return start;
  return (in.order.terms_first || start.Is(0) ? start : in.x) + in.y;
}

// The op's results in the table's order, or none if it has no closed form.
std::vector<N> ResultsOf(Kind kind, const Operands& in) {
  const N &x = in.x, &y = in.y, &given = in.per_slice[0];
  const auto scanned = [&](double identity) {
    return in.order.exclusive ? identity : x;
  };
  switch (kind) {
    case Kind::kArgMax:
    case Kind::kArgMin:
      return {0};
    case Kind::kMaxGrad:
    case Kind::kMinGrad:
      return {given};
    case Kind::kProdGradV2:
      return {in.per_slice[2]};
    case Kind::kEuclideanNormGrad:
      return {Select(x == 0, 0, Direction(x) * given)};
    case Kind::kLogSumExpGrad:
      return {Select(x == x, Select(x == -kInf, 0, given), x)};

    // A lone element does not deviate from its mean.
    case Kind::kLayerNorm:
      return {Spoilt(x)};
    case Kind::kLayerNormGrad:
      return {Spoilt(x) + Spoilt(y)};
    case Kind::kStdGrad:
      return {Spoilt(x)};
    case Kind::kVarianceGrad:
      return {Spoilt(x) * given};
    case Kind::kMomentsGrad:
      return {given + Select(in.per_slice[1] == 0, 0, Spoilt(x))};
    case Kind::kWeightedMoments:
      return {Select(y == 0, 0, x + Spoilt(y)),
              Select(y == 0, 0, Spoilt(x) + Spoilt(y))};
    case Kind::kWeightedMomentsGrad:
      return {Select(y == 0, 0,
                     in.per_slice[1] + Spoilt(y) +
                         Select(in.per_slice[2] == 0, 0, Spoilt(x)))};

    case Kind::kL2Normalize:
      return {Normalizer(x, given).Value(x)};
    case Kind::kL2NormalizeGrad: {
      const Limiter limiter = Normalizer(x, given);
      const N along = Fence(Fence(x * limiter.gain) * y);
      return {limiter.Gradient(x, y),
              Select(limiter.is_above, 0 * limiter.length,
                     -0.5 * Fence(along * limiter.gain) * limiter.gain)};
    }
    case Kind::kClipByNorm:
      return {Clipper(x, given).Value(x)};
    case Kind::kClipByNormGrad: {
      const Limiter limiter = Clipper(x, given);
      return {limiter.Gradient(x, y),
              Select(limiter.is_above, Direction(x) * y, 0)};
    }
    case Kind::kCosine:
      return {Direction(x) * Direction(y)};
    case Kind::kCosineGrad:
      return {Spoilt(x) + Spoilt(y), Spoilt(x) + Spoilt(y)};

    case Kind::kSoftmax:
    case Kind::kAttentionSoftmax:
      return {UnlessMasked(x, 1)};
    case Kind::kLogSoftmax:
      return {Select(x == -kInf, x, Spoilt(x))};
    case Kind::kSoftmaxGrad:
    case Kind::kLogSoftmaxGrad:
      return {UnlessMasked(x, Spoilt(y))};
    // After the loss come the numbers that cross_entropy.h saves.
    case Kind::kCrossEntropy:
      return {Select(x == -kInf, Select(y == 0, 0, y * kInf + Spoilt(y)),
                     Spoilt(x) + Spoilt(y)),
              x, y + UnlessMasked(x, 0), y, Spoilt(y)};
    case Kind::kCrossEntropyGrad:
      return {UnlessMasked(x, Spoilt(y) * given)};

    case Kind::kRunningSum:
      return {scanned(0)};
    case Kind::kRunningProd:
      return {scanned(1)};
    case Kind::kRunningLogSumExp:
    case Kind::kRunningMax:
      return {scanned(-kInf)};
    case Kind::kRecurrence:
      return {Recurred(in)};
    case Kind::kSplitRecurrence:
      return {Recurred(in), 0};
    default:
      return {};
  }
}

// The closed forms know nothing of masks, ragged rows, scales and offsets, or a
// variance's ddof.
bool IsPlain(const Node& node, double parameter) {
  for (const Port& port : node.inputs) {
    const Role role = port.role();
    if (role == Role::kParameter && parameter != 0 &&
        port.name() == std::string_view(table::kDdof.name)) {
      return false;
    }
    if (IsCompileTimeConstant(role)) continue;
    const bool is_number = role == Role::kElement || role == Role::kPerSlice;
    if (!is_number || !tf::DataTypeIsFloating(port.type)) return false;
  }
  return std::none_of(
      node.outputs.begin(), node.outputs.end(),
      [](const Port& port) { return tf::DataTypeIsComplex(port.type); });
}

}  // namespace lone

bool HasLoneElements(const Dims& dims, const std::vector<bool>& reduced) {
  return Elements(ResultDims(dims, reduced, false)) == Elements(dims);
}

absl::StatusOr<bool> LowerLoneElements(tf::XlaOpKernelContext* ctx,
                                       const Node& node, const Dims& dims,
                                       const std::vector<bool>& reduced,
                                       const std::vector<Dims>& outputs,
                                       double parameter, ScanOrder order) {
  TF_ASSIGN_OR_RETURN(const LoweringSetting setting, ReadLoweringSetting());
  const Arrays inputs = InputsOf(ctx);
  // Most GPUs are slow at float64.
  if (setting != LoweringSetting::kAuto || !IsForCpu(ctx) ||
      !AreStatic(inputs) || Elements(dims) == 0 ||
      !HasLoneElements(dims, reduced) || !lone::IsPlain(node, parameter)) {
    return false;
  }
  lone::Operands operands{{}, {}, {}, parameter, order};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = node.inputs[i];
    if (IsCompileTimeConstant(port.role())) continue;
    (port.role() == Role::kPerSlice ? operands.per_slice[port.nth]
     : port.nth == 0                ? operands.x
                                    : operands.y) =
        hlo::Number(BroadcastToBounds(Convert(inputs[i], xla::F64), dims));
  }
  const auto results = lone::ResultsOf(node.op->kind, operands);
  if (results.empty()) return false;
  Arrays arrays;
  for (size_t i = 0; i < outputs.size(); ++i) {
    arrays.push_back(xla::Reshape(results[i].Like(operands.x.op), outputs[i]));
  }
  TF_RETURN_IF_ERROR(SetOutputs(ctx, arrays));
  return true;
}

}  // namespace tro
