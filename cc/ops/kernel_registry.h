// TensorFlow's kernel registry, for the two things that its API cannot do. If
// the registry's layout is not the expected one, these find nothing.

#ifndef TRO_CC_OPS_KERNEL_REGISTRY_H_
#define TRO_CC_OPS_KERNEL_REGISTRY_H_

#include "absl/strings/string_view.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tro {

using KernelFactory = tensorflow::kernel_factory::OpKernelFactory;

// The factory of a kernel whose header the wheels cannot compile, or null.
KernelFactory* FindKernelFactory(absl::string_view class_name);

// Before XLA sees a graph, TensorFlow folds its constants with the CPU kernels.
// This has it use `make` for `op` there, and nowhere else.
void FoldConstantsWith(
    absl::string_view op,
    tensorflow::OpKernel* (*make)(tensorflow::OpKernelConstruction*));

}  // namespace tro

#endif  // TRO_CC_OPS_KERNEL_REGISTRY_H_
