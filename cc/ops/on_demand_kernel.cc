#include "cc/ops/on_demand_kernel.h"

#include <memory>
#include <string>
#include <unordered_map>

#include "cc/ops/first_occurrence.h"
#include "cc/ops/signature.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/mutex.h"

namespace tensorflow {
void* GlobalKernelRegistry();  // Exported, but not declared.
}

namespace tro {
namespace {

// The registry's mutex is of a class that TensorFlow has deprecated.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// The wheels lack headers that XlaCompileOnDemandOp's header needs, so its
// factory is borrowed from the kernel registry, whose layout this repeats.
struct KernelRegistry {
  struct Entry {
    tf::KernelDef definition;
    std::string class_name;
    std::unique_ptr<tf::kernel_factory::OpKernelFactory> factory;
  };
  tf::mutex mutex;
  std::unordered_multimap<std::string, Entry> entries;
};

tf::kernel_factory::OpKernelFactory* FindOnDemandFactory() {
  const size_t expected = tf::GetAllRegisteredKernels().kernel_size();
  auto* registry = static_cast<KernelRegistry*>(tf::GlobalKernelRegistry());
  if (registry->entries.size() != expected) return nullptr;  // A new layout.
  const tf::tf_shared_lock lock(registry->mutex);
  for (const auto& [key, entry] : registry->entries) {
    if (entry.class_name == "XlaCompileOnDemandOp") return entry.factory.get();
  }
  return nullptr;
}

#pragma GCC diagnostic pop

tf::OpKernel* MakeOnDemandKernel(tf::OpKernelConstruction* ctx) {
  static auto* const factory = FindOnDemandFactory();
  if (factory != nullptr) return factory->Create(ctx);
  ctx->CtxFailure(absl::UnimplementedError(
      "On this TensorFlow, tf_reduce_ops runs on a GPU only inside "
      "tf.function(jit_compile=True)"));
  return nullptr;
}

}  // namespace

void RegisterOnDemandKernels(const char* device) {
  const auto add = [](tf::KernelDefBuilder& definition) {
    tf::kernel_factory::OpKernelRegistrar(
        definition.Build(), "tro::OnDemandKernel", MakeOnDemandKernel);
  };
  add(tf::KernelDefBuilder(kFirstOccurrenceOp).Device(device));
  for (const OpInfo& op : kOps) {
    tf::KernelDefBuilder definition(op.name);
    definition.Device(device).HostMemory("axes");
    if (op.parameter != nullptr) definition.HostMemory(op.parameter);
    add(definition);
  }
}

}  // namespace tro
