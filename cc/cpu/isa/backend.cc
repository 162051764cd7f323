// Compiled once per instruction set, with TRO_ISA set to its name.

#include "cc/cpu/backend.h"

#include "cc/cpu/accumulators/all.h"
#include "cc/cpu/bags/bag_loops.h"
#include "cc/cpu/isa/reduce_kernels.h"
#include "cc/cpu/pairs/pair_loops.h"
#include "cc/cpu/simd/cells.h"
#include "cc/cpu/simd/convert.h"
#include "cc/cpu/simd/fill.h"
#include "cc/cpu/simd/formula.h"
#include "cc/cpu/simd/gather.h"
#include "cc/cpu/simd/gather_runs.h"

namespace tro::cpu::TRO_ISA {
namespace {

// Four streams, which draw more from memory than one does.
uint64_t Read(const char* data, int64_t bytes) {
  const int64_t quarter = bytes / (4 * kCacheLine) * kCacheLine;
  UInts bits[4] = {};
  for (int64_t at = 0; at < quarter; at += kCacheLine) {
    Unroll<4>([&](int stream) TRO_LAMBDA {
      const char* line = data + stream * quarter + at;
      Prefetch(line, kPrefetchBytes);
      for (int i = 0; i < kCacheLine; i += kVectorBytes) {
        bits[stream] |= Load<UInts>(line + i);
      }
    });
  }
  const UInts all = bits[0] | bits[1] | bits[2] | bits[3];
  uint64_t result = 0;
  for (int i = 0; i < kLanes<UInts>; ++i) result |= all[i];
  for (int64_t at = 4 * quarter; at < bytes; ++at) {
    result |= static_cast<uint8_t>(data[at]);
  }
  return result;
}

}  // namespace

extern const Programs kPrograms;            // It is in programs.cc.
Kernel ChooseScanKernel(const Spec& spec);  // It is in scans.cc.
extern const Backend kBackend = {ChooseKernel<ReduceKernels>,
                                 Gather,
                                 InterleaveRows,
                                 GatherRuns,
                                 Fill,
                                 Subtract,
                                 Evaluate,
                                 Widen,
                                 WidenMask,
                                 Narrow,
                                 FindCells,
                                 KeepCells,
                                 Read,
                                 ChoosePairKernel,
                                 ChooseBagKernel,
                                 ChooseScanKernel,
                                 &kPrograms};

}  // namespace tro::cpu::TRO_ISA
