#include "cc/tf2xla/sparse_ops.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/ops/first_occurrence.h"
#include "cc/tf2xla/check_op.h"
#include "cc/tf2xla/lowering.h"
#include "cc/tf2xla/slices.h"
#include "cc/tf_private/compile_context.h"
#include "cc/tf_private/custom_call.h"

namespace tro {
namespace {

constexpr char kFirstOccurrenceTarget[] = "tro_first_occurrence";

absl::Status RunFirstOccurrence(const void* const* operands,
                                void* const* outputs) {
  const auto* dims = static_cast<const int64_t*>(operands[0]);
  return FindFirstOccurrences(static_cast<const int64_t*>(operands[1]), dims[0],
                              dims[1], static_cast<int32_t*>(outputs[0]));
}

XlaOp Column(XlaOp matrix, int64_t column, int64_t rows) {
  return xla::Reshape(xla::SliceInDim(matrix, column, column + 1, 1, 1),
                      {rows});
}

XlaOp Plus(XlaOp a, XlaOp b) { return a + b; }

// Combines each value into its segment of a vector of `size` copies of `start`.
// A segment that is out of range takes nothing.
XlaOp ScatterInto(XlaOp start, int64_t size, XlaOp segments, XlaOp values,
                  XlaOp (*combine)(XlaOp, XlaOp)) {
  const XlaOp result = xla::Broadcast(start, {size});
  if (size == 0 || DimsOf(values) == std::vector<int64_t>{0}) return result;
  xla::ScatterDimensionNumbers numbers;
  numbers.add_inserted_window_dims(0);
  numbers.add_scatter_dims_to_operand_dims(0);
  numbers.set_index_vector_dim(1);
  const Reducer reducer = [&](const State& a, const State& b) {
    return State{combine(a[0], b[0])};
  };
  return xla::Scatter(result, segments, values,
                      BuildComputation(start.builder(), {start}, reducer),
                      numbers);
}

}  // namespace

// A stable sort leaves the first of equal rows at the head of their run.
XlaOp FirstOccurrencesBySorting(XlaOp keys, int64_t rows, int64_t columns) {
  xla::XlaBuilder* builder = keys.builder();
  const XlaOp zero = xla::ConstantR0<int32_t>(builder, 0);
  if (rows <= 1 || columns == 0) return xla::Broadcast(zero, {rows});
  const XlaOp iota = xla::Iota(builder, xla::S32, rows);
  std::vector<XlaOp> operands;
  for (int64_t c = 0; c < columns; ++c)
    operands.push_back(Column(keys, c, rows));
  operands.push_back(iota);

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

  const auto shifted = [&](XlaOp x, int64_t by) {
    return xla::PadInDim(x, Scalar(x, 0), 0, by, -by);
  };
  XlaOp head = xla::Eq(iota, zero);
  for (int64_t c = 0; c < columns; ++c) {
    const XlaOp column = xla::GetTupleElement(sorted, c);
    head = xla::Or(head, xla::Ne(column, shifted(column, 1)));
  }
  // A running maximum, in log n steps, finds where each row's run starts.
  XlaOp start = xla::Select(head, iota, Full(iota, 0));
  for (int64_t by = 1; by < rows; by *= 2) {
    start = xla::OptimizationBarrier(xla::Max(start, shifted(start, by)));
  }
  const XlaOp order = xla::GetTupleElement(sorted, columns);
  xla::GatherDimensionNumbers numbers;
  numbers.add_collapsed_slice_dims(0);
  numbers.add_start_index_map(0);
  numbers.set_index_vector_dim(1);
  return ScatterInto(zero, rows, order, xla::Gather(order, start, numbers, {1}),
                     Plus);
}

XlaOp SegmentsOfIndices(XlaOp indices, const Arrays& sizes,
                        const std::vector<bool>& reduced) {
  const int64_t count = DimsOf(indices)[0];
  XlaOp segments = xla::Broadcast(Scalar(indices, 0), {count});
  XlaOp valid = xla::Eq(segments, segments);
  for (size_t a = 0; a < sizes.size(); ++a) {
    const XlaOp index = Column(indices, a, count);
    valid = xla::And(valid, xla::Ge(index, Scalar(index, 0)),
                     xla::Lt(index, sizes[a]));
    if (!reduced[a]) segments = segments * sizes[a] + index;
  }
  return xla::Select(valid, segments, Full(segments, -1));
}

bool RegisterFirstOccurrenceCall() {
  return RegisterCustomCall<RunFirstOccurrence>(kFirstOccurrenceTarget);
}

void FirstOccurrenceOp::Compile(tf::XlaOpKernelContext* ctx) {
  const auto shape = ctx->InputXlaShape(0);
  OP_REQUIRES_OK(ctx, shape.status());
  const std::vector<int64_t> dims = DimsOf(*shape);
  OP_REQUIRES_OK(ctx, CheckKeysShape(dims));
  OP_REQUIRES(ctx, !shape->is_dynamic_dimension(1),
              absl::InvalidArgumentError("keys must have a static width"));
  const auto setting = ReadLoweringSetting();
  OP_REQUIRES_OK(ctx, setting.status());

  // Padding rows come after the real ones, so they change none of those.
  const XlaOp keys = AtBounds(ctx->Input(0));
  const bool call = *TargetOf(ctx) == Target::kCpu &&
                    *setting != LoweringSetting::kPortable && dims[0] > 0 &&
                    dims[1] > 0;
  XlaOp positions =
      call ? xla::GetTupleElement(
                 BuildCustomCall(
                     kFirstOccurrenceTarget,
                     {xla::ConstantR1<int64_t>(ctx->builder(), dims), keys},
                     {RowMajor(xla::S32, {dims[0]})}),
                 0)
           : FirstOccurrencesBySorting(keys, dims[0], dims[1]);
  if (shape->is_dynamic_dimension(0)) {
    positions = xla::SetDimensionSize(
        positions, xla::GetDimensionSize(ctx->Input(0), 0), 0);
  }
  ctx->SetOutput(0, positions);
}

SparseReduceOp::SparseReduceOp(tf::OpKernelConstruction* ctx)
    : XlaOpKernel(ctx) {
  OP_REQUIRES_OK(ctx, ctx->GetAttr("keep_dims", &keep_dims_));
}

void SparseReduceOp::Compile(tf::XlaOpKernelContext* ctx) {
  const auto indices_shape = ctx->InputXlaShape(0);
  const auto values_shape = ctx->InputXlaShape(1);
  OP_REQUIRES_OK(ctx, indices_shape.status());
  OP_REQUIRES_OK(ctx, values_shape.status());
  std::vector<int64_t> dims;
  OP_REQUIRES_OK(ctx, ctx->ConstantInputAsIntVector(2, &dims));
  const std::vector<int64_t> counts = DimsOf(*values_shape);
  const int64_t rank = dims.size();
  OP_REQUIRES(
      ctx,
      counts.size() == 1 &&
          DimsOf(*indices_shape) == std::vector<int64_t>({counts[0], rank}) &&
          std::all_of(dims.begin(), dims.end(),
                      [](int64_t n) { return n >= 0; }),
      absl::InvalidArgumentError(absl::StrCat(
          "input_indices is ", indices_shape->ToString(),
          " and input_values is ", values_shape->ToString(),
          "; they must have shapes [n,", rank,
          "] and [n], and input_shape must hold no negative size")));
  const auto axes = ctx->ConstantInputTensor(3);
  OP_REQUIRES_OK(ctx, axes.status());
  const auto reduced = ReadAxes(*axes, rank, /*may_repeat=*/true);
  OP_REQUIRES_OK(ctx, reduced.status());
  const std::vector<int64_t> result_dims =
      ResultDims(dims, *reduced, keep_dims_);
  tf::TensorShape result_shape;  // Building it checks that the size fits.
  OP_REQUIRES_OK(ctx,
                 tf::TensorShape::BuildTensorShape(result_dims, &result_shape));
  const int64_t size = result_shape.num_elements();

  const XlaOp indices = AtBounds(ctx->Input(0));
  Arrays sizes;
  for (const int64_t dim : dims) sizes.push_back(Scalar(indices, dim));
  const XlaOp places = SegmentsOfIndices(indices, sizes, *reduced);
  const XlaOp is_stored =
      xla::Lt(xla::Iota(ctx->builder(), xla::S32, counts[0]),
              xla::GetDimensionSize(ctx->Input(1), 0));
  const XlaOp segments = xla::Select(is_stored, places, Full(places, -1));
  XlaOp values = AtBounds(ctx->Input(1));
  const xla::PrimitiveType type = TypeOf(values);
  XlaOp result;
  if (def().op() == "SparseReduceSum") {
    if (!xla::primitive_util::IsIntegralType(type)) {
      values = Convert(values, IsComplex(values) ? xla::C128 : xla::F64);
    }
    result = MapParts(values, [&](XlaOp part) {
      return ScatterInto(Scalar(part, 0), size, segments, part, Plus);
    });
  } else {
    const XlaOp zero = Scalar(segments, 0);
    const XlaOp stored =
        ScatterInto(zero, size, segments, Full(segments, 1), Plus);
    result =
        ScatterInto(xla::MinValue(ctx->builder(), type), size, segments, values,
                    [](XlaOp a, XlaOp b) { return Extreme(true, a, b); });
    result = xla::Select(xla::Gt(stored, zero), result, Full(result, 0));
  }
  const auto target = TargetOf(ctx);
  OP_REQUIRES_OK(ctx, target.status());
  const XlaOp is_outside =
      xla::And(is_stored, xla::Lt(places, Full(places, 0)));
  ctx->SetOutput(0, Checked(*target, xla::Not(AnyOf(is_outside)),
                            xla::Reshape(Convert(result, type), result_dims),
                            "input_indices has an index out of range"));
}

}  // namespace tro
