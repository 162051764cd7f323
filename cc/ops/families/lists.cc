#include "cc/ops/families/lists.h"

namespace tro {
namespace {

class CpuListKernel : public EagerKernel {
 public:
  explicit CpuListKernel(tf::OpKernelConstruction* ctx) : EagerKernel(ctx) {
    if (ctx->status().ok())
      StoreOrFail(ctx, ReadListSignature(node(), def()), signature_);
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const std::vector<Dims> shapes = InputDims(ctx);
    TF_RETURN_IF_ERROR(CheckListShapes(node(), shapes));
    std::vector<ListArray> arrays = signature_.arrays;
    for (size_t i = 0; i < arrays.size(); ++i)
      arrays[i].size = ctx->input(i).NumElements();
    std::vector<Dims> results = node().inputs.Select(Role::kElement, shapes);
    results.emplace_back();  // The norm.
    // Clipping is the last pass, so each tensor may be clipped where it lies.
    std::vector<std::vector<int>> reusable;
    for (const int i : node().inputs.FindAll(Role::kElement))
      reusable.push_back({i});
    TF_ASSIGN_OR_RETURN(const auto outputs,
                        AllocateOutputs(ctx, results, reusable));
    return RunCpuKernel(BindList(signature_.spec, arrays, InputData(ctx).data(),
                                 outputs.data()),
                        ExecutorOf(*ctx->device()));
  }

  ListSignature signature_;
};

}  // namespace

absl::StatusOr<ListSignature> ReadListSignature(const Node& node,
                                                const Attrs& attrs) {
  const int64_t measured = node.inputs.FindAll(Role::kMeasured).size();
  const int64_t elements = node.inputs.FindAll(Role::kElement).size();
  ListSignature signature{{node.op->kind,
                           {},
                           measured,
                           node.inputs.Find(Role::kPerSlice),
                           node.outputs.Find(Role::kPerSlice)},
                          {}};
  TF_ASSIGN_OR_RETURN(
      signature.spec.norm_type,
      ToFloatDType("out_type", node.outputs[signature.spec.norm].type));
  int64_t unmeasured = 0;
  if (elements > 0) TF_RETURN_IF_ERROR(attrs.Get("unmeasured", &unmeasured));
  if (unmeasured < 0 || unmeasured > elements) {
    return Invalid("unmeasured is ", unmeasured, "; it must be in [0, ",
                   elements, "]");
  }
  signature.arrays.resize(measured + elements);
  for (int64_t i = 0; i < measured + elements; ++i) {
    ListArray& array = signature.arrays[i];
    TF_ASSIGN_OR_RETURN(array.type,
                        ToFloatDType("a tensor", node.inputs[i].type));
    array.measured = i < measured + elements - unmeasured;
  }
  return signature;
}

absl::Status CheckListShapes(const Node& node,
                             const std::vector<Dims>& shapes) {
  for (const int i : node.inputs.FindAll(Role::kPerSlice)) {
    if (shapes[i].empty()) continue;
    return Invalid(node.inputs[i].name(), " has rank ", shapes[i].size(),
                   "; it must be a scalar");
  }
  return absl::OkStatus();
}

ListProblem BindList(const ListSpec& spec, std::vector<ListArray>& arrays,
                     const void* const* inputs, void* const* outputs) {
  const int64_t size = arrays.size();
  for (int64_t i = 0; i < size; ++i) {
    arrays[i].input = inputs[i];
    if (i >= spec.first_element)
      arrays[i].output = outputs[i - spec.first_element];
  }
  const double limit = spec.limit == Ports::kAbsent
                           ? 0
                           : *static_cast<const double*>(inputs[spec.limit]);
  return {spec.kind, spec.norm_type, arrays.data(),
          size,      limit,          outputs[spec.norm]};
}

absl::Status InferListShapes(const Node& node, InferenceContext* c) {
  TF_ASSIGN_OR_RETURN(const auto signature, ReadListSignature(node, c));
  for (const int i : node.outputs.FindAll(Role::kElement)) {
    c->set_output(i, c->input(signature.spec.first_element + i));
  }
  c->set_output(signature.spec.norm, c->Scalar());
  return CheckListShapes(node, InputDims(c));
}

tf::OpKernel* MakeCpuListKernel(tf::OpKernelConstruction* ctx) {
  return new CpuListKernel(ctx);
}

}  // namespace tro
