#include "cc/ops/families/scans.h"

#include <algorithm>

#include "cc/ops/families/reductions.h"

namespace tro {
namespace {

class CpuScanKernel : public EagerKernel {
 public:
  explicit CpuScanKernel(tf::OpKernelConstruction* ctx) : EagerKernel(ctx) {
    if (!ctx->status().ok()) return;
    StoreOrFail(ctx, ReadScanSignature(node(), def()), signature_);
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const Ports& inputs = node().inputs;
    TF_ASSIGN_OR_RETURN(const ScanLayout layout,
                        LayOutScan(node(), InputDims(ctx),
                                   ctx->input(inputs.Find(Role::kAxes))));
    TF_ASSIGN_OR_RETURN(
        const auto outputs,
        AllocateOutputs(ctx, std::vector<Dims>(num_outputs(), layout.dims)));
    return RunCpuKernel(
        BindScan(signature_, layout.axes.data(), layout.axes.size(),
                 inputs.WithoutConstants(InputData(ctx)).data(),
                 outputs.data()),
        ExecutorOf(*ctx->device()));
  }

  ScanSignature signature_;
};

}  // namespace

absl::StatusOr<ScanSignature> ReadScanSignature(const Node& node,
                                                const Attrs& attrs) {
  ScanSignature signature{};
  TF_ASSIGN_OR_RETURN(signature.spec, MakeSpec(*node.op, node.inputs[0].type,
                                               node.outputs[0].type, 0));
  bool exclusive;
  bool reverse;
  bool terms_first = false;
  TF_RETURN_IF_ERROR(attrs.Get("exclusive", &exclusive));
  TF_RETURN_IF_ERROR(attrs.Get("reverse", &reverse));
  if (ScannedKind(node.op->kind) == node.op->kind) {
    TF_RETURN_IF_ERROR(attrs.Get("terms_first", &terms_first));
    bool from_one;
    TF_RETURN_IF_ERROR(attrs.Get("from_one", &from_one));
    signature.spec.parameter = from_one;
    if (IsInteger(signature.spec.input)) {
      return Invalid("factors are integers; they must be float or complex");
    }
  }
  if (exclusive && terms_first) {
    return Invalid("exclusive and terms_first are both set; only one may be");
  }
  signature.order = {exclusive, reverse, terms_first, 0};
  signature.has_starts = node.inputs.Has(Role::kStarts);
  signature.has_mask = node.inputs.Has(Role::kMask);
  return signature;
}

absl::StatusOr<ScanLayout> LayOutScan(const Node& node,
                                      const std::vector<Dims>& shapes,
                                      const tf::Tensor& axes) {
  const Dims& dims = shapes[0];
  TF_RETURN_IF_ERROR(CheckAxesRank(*node.op, axes.dims()));
  if (axes.NumElements() != 1) {
    return Invalid("axes names ", axes.NumElements(), " axes; a scan has one");
  }
  TF_ASSIGN_OR_RETURN(const auto reduced, ReadAxes(axes, dims.size()));
  ScanLayout layout{
      dims, std::find(reduced.begin(), reduced.end(), true) - reduced.begin(),
      MakeAxes(dims, reduced)};
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Port& port = node.inputs[i];
    if (port.role() == Role::kElement && !MayBeEqual(shapes[i], dims)) {
      return Invalid(port.name(), " has shape ", Show(shapes[i]), " and ",
                     node.inputs[0].name(), " has shape ", Show(dims),
                     "; they must be equal");
    }
    if (port.role() == Role::kMask) {
      TF_RETURN_IF_ERROR(CheckMaskShape(shapes[i], dims));
      SetStrides(kMask, shapes[i], layout.axes);
    }
    if (port.role() != Role::kStarts) continue;
    if (!BroadcastsTo(shapes[i], dims)) {
      return Invalid("starts has shape ", Show(shapes[i]),
                     "; it must broadcast to the input's shape ", Show(dims));
    }
    SetStrides(kStarts, shapes[i], layout.axes);
  }
  return layout;
}

ScanProblem BindScan(const ScanSignature& signature, const Axis* axes,
                     int64_t rank, const void* const* arrays,
                     void* const* outputs) {
  const OpInfo& op = InfoOf(signature.spec.kind);
  ScanProblem problem{signature.spec, signature.order, axes, rank, {}, {}};
  for (int i = 0; i < op.element_count(); ++i) problem.operands[i] = *arrays++;
  if (signature.has_starts) problem.operands[kStarts] = *arrays++;
  if (signature.has_mask) problem.operands[kMask] = *arrays;
  std::copy_n(outputs, op.results.Count(Role::kElement), problem.outputs);
  return problem;
}

absl::Status InferScanShapes(const Node& node, InferenceContext* c) {
  TF_RETURN_IF_ERROR(ReadScanSignature(node, c).status());
  const tf::Tensor* axes = c->input_tensor(node.inputs.Find(Role::kAxes));
  bool is_known = axes != nullptr;
  for (int i = 0; i < c->num_inputs(); ++i)
    is_known &= c->RankKnown(c->input(i));
  if (is_known) {
    TF_RETURN_IF_ERROR(LayOutScan(node, InputDims(c), *axes).status());
  }
  for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->input(0));
  return absl::OkStatus();
}

tf::OpKernel* MakeCpuScanKernel(tf::OpKernelConstruction* ctx) {
  return new CpuScanKernel(ctx);
}

}  // namespace tro
