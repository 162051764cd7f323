// What a GPU runs for floats of 32 bits or fewer, where a reduction's hooks
// would divide or exponentiate in float64 for each element. These are programs,
// as in cc/core/programs, so XLA shares their passes with the backward op's.

#ifndef TRO_CC_TF2XLA_GPU_PROGRAMS_H_
#define TRO_CC_TF2XLA_GPU_PROGRAMS_H_

#include "cc/tf2xla/hlo_slices.h"
#include "cc/tf2xla/lowering.h"

namespace tro {

bool HasGpuProgram(const Request& request);
// What it returns lacks the reduced axes.
Arrays RunGpuProgram(const Request& request);

// A state of several fields makes the hooks sort segments, where these programs
// only scatter. So they serve segments on any device.
bool HasSegmentProgram(const Spec& spec);
// The results are float64.
Arrays RunSegmentProgram(Target target, const Spec& spec, const Part& part);

// The floats in which an op of kMaps runs, for input of this dtype.
Precision PrecisionFor(Target target, MapKind kind, DType type);
// Runs that op's program, or a cheaper one that serves only here.
void RunMapProgram(MapKind kind, HloSlices& s);

}  // namespace tro

#endif  // TRO_CC_TF2XLA_GPU_PROGRAMS_H_
