// TensorFlow's ops that compare elements: distinct values and order statistics.

#include <limits>
#include <numeric>

#include "cc/ops/families/by_id/bags.h"
#include "cc/tf2xla/hlo/total.h"
#include "cc/tf2xla/segments/scatter.h"
#include "cc/tf2xla/segments/sparse_indices.h"
#include "cc/tf2xla/stock/lowerings.h"

namespace tro::stock {
namespace {

// An int64 matrix whose rows are equal where those of the real `x` are. So -0
// equals 0, and a row with a NaN equals no other.
XlaOp KeysOf(XlaOp x) {
  if (!xla::primitive_util::IsFloatingPointType(TypeOf(x))) {
    return Convert(x, xla::S64);
  }
  const int bits = BitsPerPart(DTypeOf(x));
  const XlaOp keys =
      Convert(xla::BitcastConvertType(
                  x, xla::primitive_util::SignedIntegralTypeForBitWidth(bits)),
              xla::S64);
  // As a signed integer, the bits of -0 are the lowest.
  const int64_t lowest = std::numeric_limits<int64_t>::min() >> (64 - bits);
  const XlaOp zeroed =
      xla::Select(xla::Eq(keys, Scalar(keys, lowest)), Full(keys, 0), keys);
  const XlaOp rows = xla::Iota(x.builder(), RowMajor(xla::S64, DimsOf(x)), 0);
  const XlaOp marks = xla::Select(IsNaN(x), rows, Full(rows, -1));
  return xla::ConcatInDim(x.builder(), {zeroed, marks}, 1);
}

// The order of a sort, with NaN last.
xla::XlaComputation Ascending(XlaOp x) {
  const auto builder = x.builder()->CreateSubBuilder("tro_ascending");
  const xla::Shape scalar = RowMajor(TypeOf(x), {});
  const XlaOp a = xla::Parameter(builder.get(), 0, scalar, "a");
  const XlaOp b = xla::Parameter(builder.get(), 1, scalar, "b");
  xla::And(xla::Not(xla::Ge(a, b)), xla::Not(IsNaN(a)));
  return builder->BuildAndNoteError();
}

}  // namespace

absl::Status Unique(StockNode& node) {
  TF_ASSIGN_OR_RETURN(XlaOp x, node.InputWithRows(0));
  const int64_t rank = DimsOf(x).size();
  Dims axes;
  if (node.ctx()->num_inputs() > 1) {
    TF_RETURN_IF_ERROR(node.ctx()->ConstantInputAsIntVector(1, &axes));
  }
  if (axes.empty() && rank == 1) axes = {0};
  if (axes.size() != 1 || axes[0] < -rank || axes[0] >= rank) {
    return Invalid("the input has rank ", rank,
                   "; it must be a vector, or have one valid axis given");
  }
  Dims swap(rank);
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[0], swap[(axes[0] + rank) % rank]);
  x = xla::Transpose(x, swap);
  if (WithRows(0, KnownDims(x)) != WithRows(0, DimsOf(x))) {
    return Invalid("only the axis of the distinct slices may be dynamic");
  }
  TF_ASSIGN_OR_RETURN(const Extent entries, node.Entries({&x}));
  const XlaOp own = xla::Iota(node.builder(), xla::S32, entries.bound);
  if (entries.bound == 0)
    return node.Return({xla::Transpose(x, swap), own, own});

  // Padding comes after the real rows, so it is no real row's first occurrence.
  const XlaOp firsts =
      FirstOccurrences(KeysOf(AsMatrix(x)), node.route().calls);
  const XlaOp is_first = xla::And(xla::Eq(firsts, own), entries.Within());
  const XlaOp ranks = RunningSums(Convert(is_first, xla::S32));
  const Extent distinct{entries.bound, LargestOf(ranks, is_first, 0), true};
  const XlaOp places =
      RowsOr(entries.Within(), TakeRows(ranks, firsts) - Scalar(ranks, 1), -1);
  const auto by_place = [&](XlaOp terms) {
    return Scatter(terms, places, entries.bound, Scalar(terms, 0), Total::Add);
  };
  const XlaOp y = xla::Reshape(
      TakeRows(AsMatrix(x), by_place(RowsOr(is_first, own, 0))), DimsOf(x));
  return node.Return({distinct.Onto(xla::Transpose(y, swap), swap[0]),
                      entries.Onto(places),
                      distinct.Onto(by_place(Full(own, 1)))});
}

absl::Status NthElement(StockNode& node) {
  TF_ASSIGN_OR_RETURN(const XlaOp input, node.InputWithRows(0));
  TF_ASSIGN_OR_RETURN(XlaOp n, node.Input(1, 0));
  TF_ASSIGN_OR_RETURN(const bool reverse, node.Attr<bool>("reverse"));
  Dims dims = DimsOf(input);
  const int64_t last = dims.size() - 1;
  if (dims[last] == 0) return Invalid("the last axis must not be empty");
  const XlaOp size = xla::GetDimensionSize(input, last);
  node.Require(IsIndex(n, Convert(size, xla::S64)),
               "n must be within the last axis");
  if (reverse) n = size - Scalar(size, 1) - n;

  XlaOp x = AtBounds(input);
  const XlaOp highest = IsInteger(DTypeOf(x))
                            ? xla::MaxValue(node.builder(), TypeOf(x))
                            : xla::NanValue(node.builder(), TypeOf(x));
  x = xla::Select(xla::BroadcastInDim(IsBefore(size, dims[last]), dims, {last}),
                  x, xla::Broadcast(highest, dims));
  Arrays start(dims.size(), Scalar(n, 0));
  start[last] = n;
  dims[last] = 1;
  const XlaOp y =
      xla::DynamicSlice(xla::Sort({x}, Ascending(x), last), start, dims);
  std::vector<bool> reduced(dims.size());
  reduced[last] = true;
  return node.Return({AsResultOf(y, input, reduced, false)});
}

}  // namespace tro::stock
