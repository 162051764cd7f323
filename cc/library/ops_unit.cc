// TensorFlow's headers take most of the build's time, so all that does not need
// those of tf2xla is compiled as one translation unit.

#include "cc/tf_private/skipped_headers.h"
// Nothing may come before that.

// From 2.23 on, a template here calls a function that TensorFlow deprecates.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include "tensorflow/core/framework/resource_handle.h"
#pragma GCC diagnostic pop

#include "cc/library/definitions.cc"
#include "cc/ops/cpu_kernel.cc"
#include "cc/ops/families/by_id/bags.cc"
#include "cc/ops/families/by_id/first_occurrence.cc"
#include "cc/ops/families/by_id/merged_norm.cc"
#include "cc/ops/families/check.cc"
#include "cc/ops/families/lists.cc"
#include "cc/ops/families/maps.cc"
#include "cc/ops/families/pairs.cc"
#include "cc/ops/families/reductions.cc"
#include "cc/ops/families/scans.cc"
#include "cc/ops/families/segment_kernels.cc"
#include "cc/ops/families/segments.cc"
#include "cc/ops/gpu/on_demand_kernel.cc"
#include "cc/ops/gpu/padding_kernel.cc"
#include "cc/ops/gpu/resizer.cc"
#include "cc/ops/gpu/shape_history.cc"
#include "cc/ops/merged_axes.cc"
#include "cc/ops/node.cc"
#include "cc/ops/shapes.cc"
#include "cc/ops/variable_kernel.cc"
#include "cc/tf_private/inner_kernels.cc"
#include "cc/tf_private/kernel_registry.cc"
#include "cc/tf_private/log_messages.cc"
#include "cc/tf_private/old_libstdcxx.cc"
#include "cc/tf_private/threads.cc"
