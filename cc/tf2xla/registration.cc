// Registers every kernel, when the Python package calls TroInitialize.

#include <vector>

#include "cc/ops/check.h"
#include "cc/ops/cpu_kernel.h"
#include "cc/ops/first_occurrence.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/distances_op.h"
#include "cc/tf2xla/kernel_call.h"
#include "cc/tf2xla/map_calls.h"
#include "cc/tf2xla/map_ops.h"
#include "cc/tf2xla/reductions/all.h"
#include "cc/tf2xla/segment_ops.h"
#include "cc/tf2xla/sparse_ops.h"
#include "cc/tf_private/clustering.h"
#include "cc/tf_private/on_demand_kernel.h"
#include "cc/tf_private/xla_registry.h"

namespace tro {
namespace {

void RegisterReduction(const OpInfo& op, const char* axes) {
  std::vector<const char*> constants = {axes};
  if (op.has_parameter()) constants.push_back(op.parameter.name);
  RegisterXlaKernel(op.name, constants, kDataTypes, XlaMakerOf(op.kind));
  Allowlist(op.name);
}

void RegisterMaps() {
  const auto add = [](const char* op, const std::vector<const char*>& constants,
                      KernelMaker make) {
    RegisterXlaKernel(op, constants, {}, make);
    Allowlist(op);
  };
  for (const MapInfo& op : kMaps) {
    std::vector<const char*> constants = {"axes"};
    if (op.has_parameter()) constants.push_back(op.parameter.name);
    add(op.name, constants, Always<SlicesMapOp>::Make);
  }
  for (const ListInfo& op : kLists) add(op.name, {}, Always<ListMapOp>::Make);
  for (const char* op : {kDistancesOp, kDistancesGradOp})
    add(op, {"ord"}, Always<DistancesOp>::Make);
}

void RegisterSparseKernels() {
  RegisterXlaKernel(kFirstOccurrenceOp, {}, {},
                    Always<FirstOccurrenceOp>::Make);
  const std::vector<const char*> constants = {"input_shape", "reduction_axes"};
  RegisterXlaKernel("SparseReduceSum", constants, kDataTypes,
                    Always<SparseReduceOp>::Make);
  std::vector<tf::DataType> real;
  for (const tf::DataType type : kDataTypes) {
    if (!tf::DataTypeIsComplex(type)) real.push_back(type);
  }
  RegisterXlaKernel("SparseReduceMax", constants, real,
                    Always<SparseReduceOp>::Make);
  for (const char* op : kSegmentOps) {
    RegisterXlaKernel(op, {"num_segments", "parameter"}, {},
                      Always<SegmentOp>::Make);
  }
  RegisterXlaKernel(kCheckOp, {}, {}, Always<CheckOp>::Make);
  RegisterXlaKernel(kRemainderOp, {}, {}, Always<RemainderOp>::Make);
  // Compiled, these would drop an id or give NaN where they otherwise raise.
  KeepFromAutoClustering({"SparseReduceSum", "SparseReduceMax",
                          kSegmentReduceOp, kSegmentMapOp, kSegmentSlopesOp,
                          kCheckOp});
}

const char* Initialize(const CpuApi* api, bool cpu_as_gpu) {
  if (api->version != kCpuApiVersion) {
    return "the op library and the Python extension are of different releases";
  }
  ConnectCpuKernels(api);
  if (!RegisterKernelCall() || !RegisterMapCalls() ||
      !RegisterFirstOccurrenceCall() || !RegisterSegmentCall() ||
      !RegisterCheckCall()) {
    return "XLA refused a custom call's target";
  }
  RegisterCheckKernels();
  RegisterOnDemandKernels(tf::DEVICE_GPU);
  if (cpu_as_gpu) {
    RegisterOnDemandKernels(tf::DEVICE_CPU);
  } else {
    RegisterCpuKernels();
    RegisterCpuMapKernels();
    RegisterCpuSegmentKernels();
    RegisterFirstOccurrenceCpuKernel();
  }
  for (const OpInfo& op : kOps) RegisterReduction(op, "axes");
  RegisterReduction(kStockEuclideanNorm, "reduction_indices");
  RegisterMaps();
  RegisterSparseKernels();
  return nullptr;
}

}  // namespace
}  // namespace tro

#define TRO_EXPORT extern "C" __attribute__((visibility("default")))

// The loader looks for this in the file before it loads it.
TRO_EXPORT const char TroBuiltFor[] = TRO_BUILT_FOR;

// Returns null or an error. Only the first call acts. `cpu_as_gpu` gives the
// CPU the kernel that a GPU has outside jit, so that it can be tested without
// one.
TRO_EXPORT const char* TroInitialize(const tro::CpuApi* api, int cpu_as_gpu) {
  static const char* const error = tro::Initialize(api, cpu_as_gpu);
  return error;
}
