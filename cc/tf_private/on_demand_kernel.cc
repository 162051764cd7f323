#include "cc/tf_private/on_demand_kernel.h"

#include "cc/ops/first_occurrence.h"
#include "cc/ops/map_signature.h"
#include "cc/ops/segment_signature.h"
#include "cc/tf_private/padding_kernel.h"

namespace tro {
namespace {

KernelMaker make_stock_kernel = nullptr;

template <bool kPads>
tf::OpKernel* MakeOnDemandKernel(tf::OpKernelConstruction* ctx) {
  if (make_stock_kernel != nullptr) {
    return kPads ? MakePaddingKernel(ctx, make_stock_kernel)
                 : make_stock_kernel(ctx);
  }
  ctx->CtxFailure(absl::UnimplementedError(
      "On this TensorFlow, tf_reduce_ops runs on a GPU only inside "
      "tf.function(jit_compile=True)"));
  return nullptr;
}

}  // namespace

void RegisterOnDemandKernels(const char* device) {
  make_stock_kernel = FindKernelMaker("XlaDot", "XlaCompileOnDemandOp");
  // `constants` are the inputs that XLA needs while compiling. Some may be
  // null.
  const auto add = [&](const char* op,
                       std::initializer_list<const char*> constants,
                       KernelMaker make = MakeOnDemandKernel<true>) {
    tf::KernelDefBuilder definition(op);
    definition.Device(device);
    for (const char* name : constants) {
      if (name != nullptr) definition.HostMemory(name);
    }
    tf::kernel_factory::OpKernelRegistrar(definition.Build(),
                                          "tro::OnDemandKernel", make);
  };
  add(kFirstOccurrenceOp, {});
  for (const OpInfo& op : kOps) add(op.name, {"axes", op.parameter.name});
  for (const MapInfo& op : kMaps) add(op.name, {"axes", op.parameter.name});
  for (const ListInfo& op : kLists) add(op.name, {});
  for (const char* op : {kDistancesOp, kDistancesGradOp}) add(op, {"ord"});
  // A row of zeros with an id of zero would not be inert.
  for (const char* op : kSegmentOps) {
    add(op, {"num_segments", "parameter"}, MakeOnDemandKernel<false>);
  }
}

}  // namespace tro
