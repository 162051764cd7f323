// TensorFlow's headers take most of the build's time, so all that does not need
// those of tf2xla is compiled as one translation unit.

#include "cc/ops/check.cc"
#include "cc/ops/cpu_kernel.cc"
#include "cc/ops/definitions.cc"
#include "cc/ops/first_occurrence.cc"
#include "cc/ops/map_definitions.cc"
#include "cc/ops/map_kernels.cc"
#include "cc/ops/map_signature.cc"
#include "cc/ops/segment_kernels.cc"
#include "cc/ops/segment_signature.cc"
#include "cc/ops/signature.cc"
#include "cc/tf_private/inner_kernels.cc"
#include "cc/tf_private/kernel_registry.cc"
#include "cc/tf_private/old_libstdcxx.cc"
#include "cc/tf_private/on_demand_kernel.cc"
#include "cc/tf_private/padding_kernel.cc"
#include "cc/tf_private/threads.cc"
