#include "cc/ops/kernel_registry.h"

#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "cc/ops/signature.h"
#include "tensorflow/core/platform/mutex.h"

namespace tensorflow {
void* GlobalKernelRegistry();  // Exported, but not declared.
}

namespace tro {
namespace {

// The registry's mutex is of a class that TensorFlow has deprecated.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// These repeat the layout in op_kernel.cc.
struct Registration {
  tf::KernelDef definition;
  std::string class_name;
  std::unique_ptr<KernelFactory> factory;
};
struct KernelRegistry {
  tf::mutex mutex;
  std::unordered_multimap<std::string, Registration> entries;
};

template <typename F>
void ForEachRegistration(F visit) {
  const size_t expected = tf::GetAllRegisteredKernels().kernel_size();
  auto* registry = static_cast<KernelRegistry*>(tf::GlobalKernelRegistry());
  if (registry->entries.size() != expected) return;
  const tf::mutex_lock lock(registry->mutex);
  for (auto& entry : registry->entries) visit(entry.second);
}

#pragma GCC diagnostic pop

// A second registration could not do this: it would need a higher priority,
// which would also move the op from the GPU to the CPU.
struct FoldingFactory : KernelFactory {
  tf::OpKernel* Create(tf::OpKernelConstruction* ctx) override {
    // Grappler and XLA's compiler fold with no function library. Every kernel
    // that runs eagerly or in a graph has one.
    return ctx->function_library() == nullptr ? make(ctx) : stock->Create(ctx);
  }

  tf::OpKernel* (*make)(tf::OpKernelConstruction*);
  KernelFactory* stock;  // Never freed, like the registry.
};

}  // namespace

KernelFactory* FindKernelFactory(absl::string_view class_name) {
  KernelFactory* found = nullptr;
  ForEachRegistration([&](Registration& entry) {
    if (entry.class_name == class_name) found = entry.factory.get();
  });
  return found;
}

void FoldConstantsWith(absl::string_view op,
                       tf::OpKernel* (*make)(tf::OpKernelConstruction*)) {
  ForEachRegistration([&](Registration& entry) {
    const tf::KernelDef& definition = entry.definition;
    if (definition.op() != op || definition.device_type() != tf::DEVICE_CPU) {
      return;
    }
    auto factory = std::make_unique<FoldingFactory>();
    factory->make = make;
    factory->stock = entry.factory.get();
    std::unique_ptr<KernelFactory> replaced = std::move(factory);
    entry.factory.swap(replaced);
    static_cast<void>(replaced.release());
  });
}

}  // namespace tro
