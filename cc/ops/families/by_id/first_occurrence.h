// TroFirstOccurrence: for each row of an int64 matrix, the position of the
// first equal row. It finds the repeated entries of a sparse tensor.

#ifndef TRO_CC_OPS_FAMILIES_BY_ID_FIRST_OCCURRENCE_H_
#define TRO_CC_OPS_FAMILIES_BY_ID_FIRST_OCCURRENCE_H_

#include <cstdint>

#include "cc/ops/cpu_kernel.h"
#include "cc/ops/shape_handles.h"

namespace tro {

absl::Status CheckKeysShape(absl::Span<const int64_t> dims);

// Writes an int32 for each row of the int64 `keys`. Returns the number of rows
// that repeat an earlier one.
absl::StatusOr<int64_t> FindFirstOccurrences(const void* keys, int64_t rows,
                                             int64_t columns, void* positions,
                                             const Executor& executor);

// Groups whose ids are those positions. There are as many segments as rows, and
// only those of first occurrences are used.
Groups GroupsOfFirsts(const int32_t* firsts, int64_t rows);

absl::Status InferFirstOccurrenceShapes(const Node& node, InferenceContext* c);
tf::OpKernel* MakeCpuFirstOccurrenceKernel(tf::OpKernelConstruction* ctx);

}  // namespace tro

#endif  // TRO_CC_OPS_FAMILIES_BY_ID_FIRST_OCCURRENCE_H_
