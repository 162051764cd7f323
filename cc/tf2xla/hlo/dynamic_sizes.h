// XLA's bounded dynamic dimensions. The portable lowering works on arrays at
// their bounds, and gives its results their sizes at the end.

#ifndef TRO_CC_TF2XLA_HLO_DYNAMIC_SIZES_H_
#define TRO_CC_TF2XLA_HLO_DYNAMIC_SIZES_H_

#include <cstdint>
#include <vector>

#include "cc/tf2xla/hlo/math.h"

namespace tro {

// The run-time size of each dynamic axis, and an invalid XlaOp for each static
// one. WithSizes sets such sizes on an array.
Arrays SizesOf(XlaOp x);
XlaOp WithSizes(XlaOp x, const Arrays& sizes);

// The run-time size of the first axis, as an int64 scalar.
XlaOp RowCount(XlaOp x);
// Whether each of `size` places comes before the scalar `end`.
XlaOp IsBefore(XlaOp end, int64_t size);

bool AreStatic(const Arrays& arrays);

// The array at its bounds, with arbitrary values in the padding.
XlaOp AtBounds(XlaOp x);
// The same, with zeros in the padding.
XlaOp ZeroPadded(XlaOp x);
// AtBounds, with its first axes cut, or padded with zeros, to these sizes.
XlaOp Resized(XlaOp x, const std::vector<int64_t>& dims);
// The array at its bounds, broadcast to `dims` as in NumPy.
XlaOp BroadcastToBounds(XlaOp x, const std::vector<int64_t>& dims);
// Broadcasts the inputs to one shape. `known` has that shape's static sizes,
// and -1 for each dynamic one.
Arrays BroadcastTogether(const Arrays& inputs,
                         const std::vector<int64_t>& known);

// `y`, which has an element for each slice of `input`, in the shape of a
// result.
XlaOp AsResultOf(XlaOp y, XlaOp input, const std::vector<bool>& reduced,
                 bool keep_dims);

}  // namespace tro

#endif  // TRO_CC_TF2XLA_HLO_DYNAMIC_SIZES_H_
