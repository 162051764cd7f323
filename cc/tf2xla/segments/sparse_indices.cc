#include "cc/tf2xla/segments/sparse_indices.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/ops/families/by_id/first_occurrence.h"
#include "cc/tf2xla/calls/choice.h"
#include "cc/tf2xla/hlo/total.h"
#include "cc/tf2xla/segments/segment_slices.h"

namespace tro {
namespace {

constexpr char kFirstOccurrenceTarget[] = "tro_first_occurrence";

absl::Status RunFirstOccurrence(const void* const* operands,
                                void* const* outputs) {
  const auto* dims = static_cast<const int64_t*>(operands[0]);
  return FindFirstOccurrences(operands[1], dims[0], dims[1], outputs[0],
                              IntraOpThreads())
      .status();
}

XlaOp Shifted(XlaOp x, int64_t by) {
  return xla::PadInDim(x, Scalar(x, 0), 0, by, -by);
}

// A Hillis-Steele scan, in log n steps, by an operation whose identity is 0.
// As a loop it is one kernel to compile, and not one for each step.
template <typename Combine>
XlaOp Running(XlaOp x, Combine combine) {
  // TensorFlow 2.16 aborts on a counted loop unless a constant is added to its
  // counter, so this counts the steps and not the distance.
  enum { kStep, kValues };
  const int64_t size = DimsOf(x)[0];
  if (size <= 1) return x;
  const int steps = std::ilogb(size - 1) + 1;
  return BuildLoop(
      {xla::ConstantR0<int32_t>(x.builder(), 0), x},
      [&](const Arrays& loop) {
        return xla::Lt(loop[kStep], Scalar(loop[kStep], steps));
      },
      [&](const Arrays& loop) {
        const XlaOp one = Scalar(loop[kStep], 1), own = loop[kValues];
        const XlaOp start =
            Scalar(one, size) - xla::ShiftLeft(one, loop[kStep]);
        const XlaOp earlier = xla::DynamicSlice(
            xla::PadInDim(own, Scalar(own, 0), 0, size, 0), {start}, {size});
        return Arrays{loop[kStep] + one, combine(own, earlier)};
      })[kValues];
}

}  // namespace

XlaOp Column(XlaOp matrix, int64_t column) {
  return xla::Reshape(xla::SliceInDim(matrix, column, column + 1, 1, 1),
                      {DimsOf(matrix)[0]});
}

XlaOp RunningSums(XlaOp x) { return Running(x, std::plus<XlaOp>()); }

SortedRows::SortedRows(XlaOp keys) {
  xla::XlaBuilder* builder = keys.builder();
  const int64_t rows = DimsOf(keys)[0], columns = DimsOf(keys)[1];
  order = xla::Iota(builder, xla::S32, rows);
  heads = xla::Eq(order, Scalar(order, 0));
  if (rows <= 1 || columns == 0) return;
  Arrays operands;
  for (int64_t c = 0; c < columns; ++c) operands.push_back(Column(keys, c));
  operands.push_back(order);

  const auto less = builder->CreateSubBuilder("tro_row_order");
  std::vector<XlaOp> sides;
  for (size_t i = 0; i < 2 * operands.size(); ++i) {
    const auto shape = xla::ShapeUtil::MakeShape(TypeOf(operands[i / 2]), {});
    sides.push_back(xla::Parameter(less.get(), i, shape, absl::StrCat("p", i)));
  }
  // The position is the last key, which makes the sort stable.
  XlaOp before = xla::Lt(sides[2 * columns], sides[2 * columns + 1]);
  for (int64_t c = columns - 1; c >= 0; --c) {
    const XlaOp a = sides[2 * c];
    const XlaOp b = sides[2 * c + 1];
    before = xla::Select(xla::Eq(a, b), before, xla::Lt(a, b));
  }
  const XlaOp sorted = xla::Sort(operands, less->BuildAndNoteError(), 0);
  order = xla::GetTupleElement(sorted, columns);
  for (int64_t c = 0; c < columns; ++c) {
    const XlaOp column = xla::GetTupleElement(sorted, c);
    heads = xla::Or(heads, xla::Ne(column, Shifted(column, 1)));
  }
}

XlaOp SortedRows::Unsorted(XlaOp values) const {
  return Scatter(values, order, DimsOf(order)[0], Scalar(values, 0),
                 Total::Add);
}

// A stable sort leaves the first of equal rows at the head of their run.
XlaOp FirstOccurrences(XlaOp keys, bool calls) {
  const int64_t rows = DimsOf(keys)[0], columns = DimsOf(keys)[1];
  const XlaOp places = xla::Iota(keys.builder(), xla::S32, rows);
  if (rows <= 1 || columns == 0) return Full(places, 0);
  if (calls) {
    return Call(kFirstOccurrenceTarget, rows, Dims{columns}, {keys},
                {RowMajor(xla::S32, {rows})})[0];
  }
  const SortedRows sorted(keys);
  const XlaOp starts = Running(RowsOr(sorted.heads, places, 0),
                               [](XlaOp a, XlaOp b) { return xla::Max(a, b); });
  return sorted.Unsorted(TakeRows(sorted.order, starts));
}

XlaOp SegmentsOfIndices(XlaOp indices, const Arrays& sizes,
                        const std::vector<bool>& reduced) {
  const int64_t count = DimsOf(indices)[0];
  XlaOp segments = xla::Broadcast(Scalar(indices, 0), {count});
  XlaOp valid = xla::Eq(segments, segments);
  for (size_t a = 0; a < sizes.size(); ++a) {
    const XlaOp index = Column(indices, a);
    valid = xla::And(valid, xla::Ge(index, Scalar(index, 0)),
                     xla::Lt(index, sizes[a]));
    if (!reduced[a]) segments = segments * sizes[a] + index;
  }
  return xla::Select(valid, segments, Full(segments, -1));
}

bool RegisterFirstOccurrenceCall() {
  return RegisterCustomCall<RunFirstOccurrence>(kFirstOccurrenceTarget);
}

absl::Status XlaFirstOccurrenceKernel::Lower(
    tf::XlaOpKernelContext* ctx) const {
  const XlaOp given = ctx->Input(0);
  const Dims dims = DimsOf(given);
  TF_RETURN_IF_ERROR(CheckKeysShape(dims));
  if (KnownDims(given)[1] < 0) return Invalid("keys must have a static width");
  TF_ASSIGN_OR_RETURN(const Route route, RouteOf(ctx));
  // Padding rows come after the real ones, so no real row's result changes.
  const XlaOp positions = FirstOccurrences(AtBounds(given), route.calls);
  return SetOutputs(ctx, {WithSizes(positions, {SizesOf(given)[0]})});
}

}  // namespace tro
