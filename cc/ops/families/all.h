// The shape function and the eager CPU kernel of each family of ops.

#ifndef TRO_CC_OPS_FAMILIES_ALL_H_
#define TRO_CC_OPS_FAMILIES_ALL_H_

#include "cc/ops/families/by_id/bags.h"
#include "cc/ops/families/by_id/first_occurrence.h"
#include "cc/ops/families/by_id/merged_norm.h"
#include "cc/ops/families/check.h"
#include "cc/ops/families/lists.h"
#include "cc/ops/families/maps.h"
#include "cc/ops/families/pairs.h"
#include "cc/ops/families/reductions.h"
#include "cc/ops/families/scans.h"
#include "cc/ops/families/segments.h"
#include "cc/tf_private/kernel_registry.h"

namespace tro {

struct FamilyCode {
  absl::Status (*infer_shapes)(const Node&, InferenceContext*);
  KernelMaker make_cpu_kernel;
};

inline FamilyCode CodeOf(Family family) {
  switch (family) {
    case Family::kReduction:
      return {InferReductionShapes, MakeCpuReductionKernel};
    case Family::kMap:
      return {InferMapShapes, MakeCpuMapKernel};
    case Family::kScan:
      return {InferScanShapes, MakeCpuScanKernel};
    case Family::kList:
      return {InferListShapes, MakeCpuListKernel};
    case Family::kPairs:
      return {InferPairShapes, MakeCpuPairKernel};
    case Family::kSegments:
      return {InferSegmentShapes, MakeCpuSegmentKernel};
    case Family::kBags:
      return {InferBagShapes, MakeCpuBagKernel};
    case Family::kRowDots:
      return {InferRowDotShapes, MakeCpuRowDotKernel};
    case Family::kMergedNorm:
      return {InferMergedNormShapes, MakeCpuMergedNormKernel};
    case Family::kFirstOccurrence:
      return {InferFirstOccurrenceShapes, MakeCpuFirstOccurrenceKernel};
    case Family::kCheck:
      return {InferCheckShapes, MakeCheckKernel};
  }
  return {};
}

}  // namespace tro

#endif  // TRO_CC_OPS_FAMILIES_ALL_H_
