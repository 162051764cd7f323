// TroFirstOccurrence: for each row of an int64 matrix, the position of the
// first equal row. Sparse tensors add up their repeated entries by it.

#ifndef TRO_CC_OPS_FIRST_OCCURRENCE_H_
#define TRO_CC_OPS_FIRST_OCCURRENCE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace tro {

inline constexpr char kFirstOccurrenceOp[] = "TroFirstOccurrence";

absl::Status CheckKeysShape(absl::Span<const int64_t> dims);

// Takes time in proportion to the input, in whatever order the rows come.
absl::Status FindFirstOccurrences(const int64_t* keys, int64_t rows,
                                  int64_t columns, int32_t* positions);

void RegisterFirstOccurrenceCpuKernel();

}  // namespace tro

#endif  // TRO_CC_OPS_FIRST_OCCURRENCE_H_
