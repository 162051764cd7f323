#include "cc/tf2xla/reduction_op.h"

#include <algorithm>
#include <optional>

#include "cc/ops/cpu_kernel.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/gpu_programs.h"
#include "cc/tf2xla/kernel_call.h"
#include "cc/tf2xla/tuning.h"
#include "cc/tf_private/compile_context.h"

namespace tro {

namespace {

// For a complex input, that of its parts.
xla::PrimitiveType WideType(const Spec& spec) {
  if (!IsInteger(spec.result)) return xla::F64;
  return IsUnsigned(spec.input) ? xla::U64 : xla::S64;
}

// How many states a reduction that rounds may merge in series. 0 is any number.
int64_t BlockFor(const Slices& s, const State& elements) {
  const bool plain = elements.size() == 1;
  if (s.on_gpu()) {
    if (s.precise()) return kGpuPreciseBlock;
    return plain && !IsComplex(elements[0]) ? 0 : kGpuBlock;
  }
  if (!s.precise()) return plain ? 0 : kTupleBlock;
  // A second round would cost a small reduction more than the first does.
  const bool small = Elements(DimsOf(elements[0])) <= 2 * kPreciseBlock;
  return small ? 2 * kPreciseBlock : kPreciseBlock;
}

}  // namespace

absl::StatusOr<Request> XlaReductionOp::ReadRequest(
    tf::XlaOpKernelContext* ctx, const Signature& signature) const {
  const OpInfo& op = *signature.op;
  Request request{};
  request.spec = signature.spec;
  request.work = WorkPerElement();
  request.result = ctx->output_xla_type(0);
  TF_ASSIGN_OR_RETURN(request.target, TargetOf(ctx));
  request.stock = &op == &kStockEuclideanNorm;

  Arrays inputs;
  std::vector<Dims> shapes;
  for (int i = 0; i < op.input_count(); ++i) {
    inputs.push_back(ctx->Input(i));
    shapes.push_back(KnownDims(inputs[i]));
  }
  TF_ASSIGN_OR_RETURN(const Dims dims, BroadcastDims(op.inputs, shapes));
  request.inputs = BroadcastTogether(inputs, dims);
  TF_RETURN_IF_ERROR(ctx->builder()->first_error());

  TF_ASSIGN_OR_RETURN(const tf::Tensor axes,
                      ctx->ConstantInputTensor(op.axes_index()));
  TF_RETURN_IF_ERROR(CheckAxesRank(op, axes.dims()));
  TF_ASSIGN_OR_RETURN(request.reduced, ReadAxes(axes, dims.size()));
  if (op.has_parameter()) {
    TF_ASSIGN_OR_RETURN(const tf::Tensor value,
                        ctx->ConstantInputTensor(op.parameter_index()));
    TF_ASSIGN_OR_RETURN(request.spec.parameter,
                        ReadParameter(op.parameter, value));
  }
  if (signature.masked) {
    request.mask = ctx->Input(op.mask_index());
    shapes.push_back(KnownDims(request.mask));
    TF_RETURN_IF_ERROR(CheckMaskShape(shapes.back(), dims));
  }
  for (const Dims& shape : shapes) {
    request.dynamic |= std::count(shape.begin(), shape.end(), -1) > 0;
  }
  return request;
}

void XlaReductionOp::Compile(tf::XlaOpKernelContext* ctx) {
  OP_REQUIRES_OK(ctx, Lower(ctx));
}

absl::Status XlaReductionOp::Lower(tf::XlaOpKernelContext* ctx) const {
  TF_ASSIGN_OR_RETURN(const Signature signature,
                      ReadSignature(def().op(), def()));
  TF_ASSIGN_OR_RETURN(const Request request, ReadRequest(ctx, signature));
  TF_ASSIGN_OR_RETURN(const LoweringSetting setting, ReadLoweringSetting());
  if (!request.dynamic && FoldConstants(ctx, signature, request))
    return absl::OkStatus();

  const XlaOp input = request.inputs[0];
  const Dims dims = DimsOf(input);
  if (!request.dynamic && signature.KeepsLoneElement() &&
      Elements(ResultDims(dims, request.reduced, false)) == Elements(dims)) {
    ctx->SetOutput(
        0, AsResultOf(input, input, request.reduced, signature.keep_dims));
    return absl::OkStatus();
  }

  const Lowering lowering = ChooseLowering(request, setting);
  SizeCheck check;
  for (size_t i = 0; request.inputs.size() > 1 && i < request.inputs.size();
       ++i) {
    check.Broadcasts(ctx->Input(i), input);
  }
  if (signature.masked) check.Broadcasts(request.mask, input);
  const Arrays results = check.Apply(
      request.target,
      lowering.way == Lowering::kCall ? CallCpuKernel(request, lowering.operand)
                                      : LowerPortably(request),
      def().op());
  for (size_t i = 0; i < results.size(); ++i) {
    const XlaOp result =
        AsResultOf(results[i], input, request.reduced, signature.keep_dims);
    TF_RETURN_IF_ERROR(ctx->builder()->first_error());
    ctx->SetOutput(i, result);
  }
  return absl::OkStatus();
}

bool XlaReductionOp::FoldConstants(tf::XlaOpKernelContext* ctx,
                                   const Signature& signature,
                                   const Request& request) const {
  const OpInfo& op = *signature.op;
  Tensors tensors{DimsOf(request.inputs[0])};
  std::optional<tf::Tensor> inputs[kMaxInputs];
  for (int i = 0; i < op.input_count(); ++i) {
    inputs[i] = ConstantValue(ctx, i);
    if (!inputs[i]) return false;
    tensors.inputs[i] = &*inputs[i];
  }
  std::optional<tf::Tensor> mask;
  if (signature.masked) {
    mask = ConstantValue(ctx, op.mask_index());
    if (!mask) return false;
    tensors.mask = &*mask;
  }
  tf::TensorShape shape;
  const absl::Status fits = tf::TensorShape::BuildTensorShape(
      ResultDims(tensors.dims, request.reduced, signature.keep_dims), &shape);
  // Empty input can have a result of any size, which is best left a broadcast.
  if (!fits.ok() ||
      shape.num_elements() > std::max<int64_t>(inputs[0]->NumElements(), 1)) {
    return false;
  }
  tf::Tensor outputs[kMaxOutputs];
  for (int i = 0; i < op.output_count(); ++i) {
    outputs[i] = tf::Tensor(output_type(i), shape);
    tensors.outputs[i] = &outputs[i];
  }
  if (!ReduceTensors(request.spec, tensors, request.reduced, Executor()).ok()) {
    return false;
  }
  for (int i = 0; i < op.output_count(); ++i) {
    ctx->SetConstantOutput(i, outputs[i]);
  }
  return true;
}

Arrays XlaReductionOp::LowerPortably(const Request& request) const {
  if (HasGpuProgram(request)) return RunGpuProgram(request);
  const Slices s = SlicesOf(request.target, request.spec, request.inputs[0],
                            request.mask, request.reduced);
  return RunHooks(s, request.inputs, request.result,
                  [&](const State& elements, const State& identity) {
                    return ReduceElements(request, s, elements, identity);
                  });
}

Arrays XlaReductionOp::LowerOn(const Slices& s, XlaOp x,
                               xla::PrimitiveType result) const {
  const Reducer reducer = [&](const State& a, const State& b) {
    return BuildReducer(s.spec(), a, b);
  };
  return RunHooks(
      s, {x}, result, [&](const State& elements, const State& identity) {
        return s.Reduce(elements, identity, reducer, BlockOf(s, elements));
      });
}

int64_t XlaReductionOp::BlockOf(const Slices& s, const State& elements) const {
  const bool rounds =
      !IsExact() && (elements.size() > 1 || !IsInteger(s.spec().result));
  return rounds ? BlockFor(s, elements) : 0;
}

Arrays XlaReductionOp::RunHooks(const Slices& s, const Arrays& arrays,
                                xla::PrimitiveType result,
                                const Reducer& reduce) const {
  const Spec& spec = s.spec();
  Arrays inputs;
  Arrays scales;
  for (XlaOp x : arrays) {
    x = AtBounds(x);
    if (!IsExact() || spec.input != spec.result || IsComplex(spec.input)) {
      // XLA then has no complex number to take apart again.
      x = MapParts(x,
                   [&](XlaOp part) { return Convert(part, WideType(spec)); });
    }
    const XlaOp scale =
        PartOf(spec.input) == DType::kFloat64 ? RangeScale(s, x) : XlaOp();
    if (scale.valid()) {
      scales.push_back(scale);
      x = ScaleUnlessOverflow(x, s.Broadcast(scale));
    }
    inputs.push_back(x);
  }
  const State elements = PreprocessInput(s, inputs);
  const State identity = InitialValue(s, TypeOf(inputs[0]));
  Arrays results = BuildFinalizer(s, reduce(elements, identity));
  for (size_t i = 0; i < results.size(); ++i) {
    XlaOp& y = results[i];
    for (const XlaOp& scale : scales) {
      for (int d = 0; d < InfoOf(spec.kind).outputs[i].degree; ++d) {
        y = MapParts(y, [&](XlaOp part) { return Opaque(part) / scale; });
      }
    }
    y = Convert(y, result);
  }
  return results;
}

State XlaReductionOp::ReduceElements(const Request& request, const Slices& s,
                                     State elements, State identity) const {
  const Spec& spec = request.spec;
  const Dims dims = DimsOf(elements[0]);
  const size_t fields = elements.size();
  const int64_t block = BlockOf(s, elements);
  const bool library_sum = !s.on_gpu() && kCpuFusesIntoReduce &&
                           request.IsPlainSum() &&
                           TypeOf(elements[0]) == xla::F64 && fields == 1;
  const bool small_sum = !s.on_gpu() && request.work == Work::kSum &&
                         Elements(dims) <= kMaxUnrolledRow;
  const int64_t row = request.RowLength();
  const bool idle_field = library_sum && IsFasterAsTuple(row);
  if (idle_field) {
    identity.push_back(xla::ConstantR0(s.builder(), false));
    elements.push_back(xla::Broadcast(identity.back(), dims));
  }
  const Reducer reducer = [&](const State& a, const State& b) {
    if (!idle_field) return BuildReducer(spec, a, b);
    return State{BuildReducer(spec, {a[0]}, {b[0]})[0], a[1]};
  };
  if ((library_sum || small_sum) && row > 0 && row <= kMaxUnrolledRow) {
    return s.ReduceUnrolled(elements, identity, reducer);
  }
  State result =
      s.Reduce(elements, identity, reducer, block,
               [&](const State& state) { return AfterFirstRound(state); });
  result.resize(fields);
  return result;
}

}  // namespace tro
