#include "cc/tf2xla/scans/kernel.h"

#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/lone_elements.h"
#include "cc/tf2xla/reductions/all.h"
#include "cc/tf2xla/scans/recurrence.h"

namespace tro {
namespace {

constexpr char kScanTarget[] = "tro_scan";

// The call's first operand is a constant: this, then `rank` Axis structs.
struct ScanHeader {
  ScanSignature signature;
  int64_t rank;
};

absl::Status ExecuteScan(const void* const* operands, void* const* outputs) {
  const auto* header = static_cast<const ScanHeader*>(operands[0]);
  return RunCpuKernel(
      BindScan(header->signature, reinterpret_cast<const Axis*>(header + 1),
               header->rank, operands + 1, outputs),
      IntraOpThreads());
}

// A scan's arrays, with static shapes. The flags broadcast to the elements, or
// are not valid.
struct ScanArrays {
  Arrays elements;
  XlaOp starts;
  XlaOp mask;
};

// The padding of a dynamic size comes after the elements, so only a reverse
// scan must mask it.
ScanArrays StaticArrays(const Ports& ports, const Arrays& inputs, int64_t axis,
                        bool reverse) {
  const Dims dims = DimsOf(inputs[0]);
  const auto flags = [&](Role role) {
    if (!ports.Has(role)) return XlaOp();
    const XlaOp x = inputs[ports.Find(role)];
    return AreStatic({x, inputs[0]}) ? x : BroadcastToBounds(x, dims);
  };
  ScanArrays arrays{{}, flags(Role::kStarts), flags(Role::kMask)};
  for (const XlaOp& x : ports.Select(Role::kElement, inputs)) {
    arrays.elements.push_back(Resized(x, dims));
  }
  if (reverse && KnownDims(inputs[0])[axis] < 0) {
    std::vector<bool> reduced(dims.size());
    reduced[axis] = true;
    arrays.mask =
        SlicesOf(Target::kCpu, {}, inputs[0], arrays.mask, reduced).mask();
  }
  return arrays;
}

Arrays CallScan(ScanSignature signature, const ScanArrays& arrays, int64_t axis,
                const Shapes& outputs) {
  const Dims dims = DimsOf(arrays.elements[0]);
  std::vector<Axis> axes = MakeAxes(dims, std::vector<bool>(dims.size()));
  axes[axis].reduced = 1;
  Arrays operands = arrays.elements;
  for (const auto& [flags, slot] :
       {std::pair{arrays.starts, kStarts}, {arrays.mask, kMask}}) {
    if (!flags.valid()) continue;
    operands.push_back(flags);
    SetStrides(slot, DimsOf(flags), axes);
  }
  signature.has_mask = arrays.mask.valid();
  return Call(kScanTarget,
              ScanHeader{signature, static_cast<int64_t>(axes.size())}, axes,
              operands, outputs);
}

// It works on three axes, since each one more multiplies a GPU's compile time.
Arrays ScanPortably(const ScanSignature& signature, const ScanArrays& arrays,
                    int64_t axis, xla::PrimitiveType result) {
  const Dims dims = DimsOf(arrays.elements[0]);
  const Dims merged = {Elements({dims.begin(), dims.begin() + axis}),
                       dims[axis],
                       Elements({dims.begin() + axis + 1, dims.end()})};
  const auto merge = [&](XlaOp x) {
    return x.valid() ? xla::Reshape(BroadcastToBounds(x, dims), merged) : x;
  };
  Spec spec = signature.spec;
  spec.kind = ScannedKind(spec.kind);
  const bool is_recurrence = arrays.elements.size() > 1;
  if (is_recurrence) spec.accuracy_bits = 64;
  const XlaOp x = merge(arrays.elements[0]);
  const Prefixes s(x.builder(), spec, merged, signature.order,
                   merge(arrays.starts), merge(arrays.mask));
  Arrays results = is_recurrence
                       ? Recurrence().Lower(s, signature.order.terms_first, x,
                                            merge(arrays.elements[1]))
                       : ReductionFor(spec).LowerOn(s, x, result);
  for (XlaOp& y : results) y = xla::Reshape(Convert(y, result), dims);
  return results;
}

}  // namespace

XlaScanKernel::XlaScanKernel(tf::OpKernelConstruction* ctx) : XlaKernel(ctx) {
  if (ctx->status().ok())
    StoreOrFail(ctx, ReadScanSignature(node(), def()), signature_);
}

absl::Status XlaScanKernel::Lower(tf::XlaOpKernelContext* ctx) const {
  const Ports& ports = node().inputs;
  const Arrays inputs = InputsOf(ctx);
  TF_ASSIGN_OR_RETURN(const tf::Tensor axes, ConstantOf(ctx, Role::kAxes));
  TF_ASSIGN_OR_RETURN(const ScanLayout layout,
                      LayOutScan(node(), KnownDimsOfEach(inputs), axes));
  TF_ASSIGN_OR_RETURN(const Target target, TargetOf(ctx));
  if (AreStatic(inputs) && FoldConstants(ctx, layout)) {
    return absl::OkStatus();
  }

  const XlaOp model = inputs[0];
  const Dims dims = DimsOf(model);
  std::vector<bool> scanned(dims.size());
  scanned[layout.axis] = true;
  TF_ASSIGN_OR_RETURN(
      const bool is_done,
      LowerLoneElements(ctx, node(), dims, scanned,
                        std::vector<Dims>(num_outputs(), dims),
                        signature_.spec.parameter, signature_.order));
  if (is_done) return absl::OkStatus();

  const xla::PrimitiveType type = ctx->output_xla_type(0);
  const ScanArrays arrays =
      StaticArrays(ports, inputs, layout.axis, signature_.order.reverse);
  TF_ASSIGN_OR_RETURN(const bool calls,
                      ShouldCall(target, arrays.elements, Elements(dims)));
  TF_RETURN_IF_ERROR(ctx->builder()->first_error());
  Arrays results;
  if (Elements(dims) == 0) {
    results.assign(num_outputs(),
                   xla::Broadcast(xla::Zero(ctx->builder(), type), dims));
  } else if (calls) {
    results = CallScan(signature_, arrays, layout.axis,
                       Shapes(num_outputs(), RowMajor(type, dims)));
  } else {
    results = ScanPortably(signature_, arrays, layout.axis, type);
  }
  SizeCheck check;
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (!IsCompileTimeConstant(ports[i].role()))
      check.Broadcasts(inputs[i], model);
  }
  results = check.Apply(target, results, def().op());
  for (XlaOp& y : results) y = WithSizes(y, SizesOf(model));
  return SetOutputs(ctx, results);
}

bool XlaScanKernel::FoldConstants(tf::XlaOpKernelContext* ctx,
                                  const ScanLayout& layout) const {
  const auto values = ConstantArrays(ctx, node());
  if (!values) return false;
  std::vector<const void*> inputs;
  for (const tf::Tensor& value : node().inputs.WithoutConstants(*values)) {
    inputs.push_back(value.data());
  }
  tf::Tensor results[kMaxOutputs];
  void* outputs[kMaxOutputs];
  for (int i = 0; i < num_outputs(); ++i) {
    results[i] = tf::Tensor(output_type(i), values->front().shape());
    outputs[i] = results[i].data();
  }
  const ScanProblem problem =
      BindScan(signature_, layout.axes.data(), layout.axes.size(),
               inputs.data(), outputs);
  if (!RunCpuKernel(problem, Executor()).ok()) return false;
  for (int i = 0; i < num_outputs(); ++i) ctx->SetConstantOutput(i, results[i]);
  return true;
}

bool RegisterScanCall() { return RegisterCustomCall<ExecuteScan>(kScanTarget); }

}  // namespace tro
