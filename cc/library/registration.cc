// Registers every kernel, when the Python package calls TroInitialize.

#include <set>
#include <string>
#include <vector>

#include "cc/ops/families/all.h"
#include "cc/ops/gpu/on_demand_kernel.h"
#include "cc/ops/variable_kernel.h"
#include "cc/tf2xla/calls/map_calls.h"
#include "cc/tf2xla/calls/reduce_call.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/maps/list_kernel.h"
#include "cc/tf2xla/maps/map_kernel.h"
#include "cc/tf2xla/maps/pair_kernel.h"
#include "cc/tf2xla/reductions/kernel.h"
#include "cc/tf2xla/scans/kernel.h"
#include "cc/tf2xla/segments/bags.h"
#include "cc/tf2xla/segments/kernel.h"
#include "cc/tf2xla/segments/merged_norm.h"
#include "cc/tf2xla/segments/sparse_indices.h"
#include "cc/tf2xla/stock/kernel.h"
#include "cc/tf_private/clustering.h"
#include "cc/tf_private/xla_registry.h"

namespace tro {
namespace {

template <typename Kernel>
tf::OpKernel* Make(tf::OpKernelConstruction* ctx) {
  return new Kernel(ctx);
}

KernelMaker XlaKernelMakerOf(Family family) {
  switch (family) {
    case Family::kReduction:
      return Make<XlaReductionKernel>;
    case Family::kMap:
      return Make<XlaMapKernel>;
    case Family::kScan:
      return Make<XlaScanKernel>;
    case Family::kList:
      return Make<XlaListKernel>;
    case Family::kPairs:
      return Make<XlaPairKernel>;
    case Family::kSegments:
      return Make<XlaSegmentKernel>;
    case Family::kBags:
      return Make<XlaBagKernel>;
    case Family::kRowDots:
      return Make<XlaRowDotKernel>;
    case Family::kMergedNorm:
      return Make<XlaMergedNormKernel>;
    case Family::kFirstOccurrence:
      return Make<XlaFirstOccurrenceKernel>;
    case Family::kCheck:
      return Make<XlaCheckKernel>;
  }
  return nullptr;
}

// Gives an op its kernel outside jit. `as_gpu` chooses the one of a GPU.
void RegisterEagerKernel(const OpInfo& op, const char* device, bool as_gpu) {
  tf::KernelDefBuilder definition(op.name);
  definition.Device(device);
  bool has_variable = false;
  for (const Operand& operand : op.operands) {
    const bool is_variable = operand.dtypes.set == DTypeClass::kVariable;
    has_variable |= is_variable;
    const bool host_reads = IsCompileTimeConstant(operand.role) ||
                            operand.role == Role::kCondition || is_variable;
    if (as_gpu && host_reads) definition.HostMemory(operand.name);
  }
  // A check reads no element, so its CPU kernel serves every device.
  const bool compiles = as_gpu && op.family != Family::kCheck && !has_variable;
  tf::kernel_factory::OpKernelRegistrar(
      definition.Build(), compiles ? "tro::OnDemandKernel" : "tro::EagerKernel",
      compiles       ? OnDemandKernelMaker()
      : has_variable ? MakeVariableKernel
                     : CodeOf(op.family).make_cpu_kernel);
}

void RegisterForXla(const OpInfo& op) {
  std::vector<const char*> constants;
  for (const Operand& operand : op.operands) {
    if (IsCompileTimeConstant(operand.role)) constants.push_back(operand.name);
  }
  // The stock op's definition allows more dtypes than its row.
  absl::Span<const tf::DataType> types;
  if (op.Has(kStock)) types = kDataTypes;
  RegisterXlaKernel(op.name, constants, types, XlaKernelMakerOf(op.family));
  if (!op.Has(kRaises)) Allowlist(op.name);
}

const char* Initialize(const CpuApi* api, bool cpu_as_gpu) {
  if (api->version != kCpuApiVersion) {
    return "the op library and the Python extension are of different releases";
  }
  ConnectCpuKernels(api);
  if (!RegisterKernelCall() || !RegisterMapCalls() ||
      !RegisterFirstOccurrenceCall() || !RegisterMergedNormCall() ||
      !RegisterSegmentCall() || !RegisterBagCalls() || !RegisterScanCall() ||
      !RegisterCheckCall()) {
    return "XLA refused a custom call's target";
  }
  ProbeKernelRegistry(InfoOf(Kind::kFirstOccurrence).name);
  std::set<std::string> raising = RegisterStockKernels();
  for (const OpInfo& op : kOps) {
    RegisterEagerKernel(op, tf::DEVICE_CPU, cpu_as_gpu);
    RegisterEagerKernel(op, tf::DEVICE_GPU, true);
    RegisterForXla(op);
    if (op.Has(kRaises)) raising.insert(op.name);
  }
  KeepFromAutoClustering(raising);
  RegisterForXla(kStockEuclideanNorm);
  if (!cpu_as_gpu)
    FoldConstantsWith(kStockEuclideanNorm.name, MakeCpuReductionKernel);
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
