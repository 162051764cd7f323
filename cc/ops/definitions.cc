// Op definitions and their shape function. Stored graphs depend on these: a
// definition may only gain attributes that have defaults.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/ops/signature.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tro {
namespace {

using tf::shape_inference::DimensionHandle;
using tf::shape_inference::InferenceContext;
using tf::shape_inference::ShapeHandle;

std::vector<int64_t> KnownDims(InferenceContext* c, ShapeHandle shape) {
  std::vector<int64_t> dims;
  for (int i = 0; i < c->Rank(shape); ++i) {
    dims.push_back(c->Value(c->Dim(shape, i)));
  }
  return dims;
}

// The axes' values are unknown, but their number may not be.
ShapeHandle ShapeForUnknownAxes(InferenceContext* c, bool keep_dims) {
  const int rank = c->Rank(c->input(0));
  if (keep_dims) return c->UnknownShapeOfRank(rank);
  const int64_t count = c->Value(c->NumElements(c->input(1)));
  if (count < 0 || count > rank) return c->UnknownShape();
  return c->UnknownShapeOfRank(rank - count);
}

absl::Status InferShape(const OpInfo& op, InferenceContext* c) {
  const auto signature = ReadSignature(op.name, c);
  if (!signature.ok()) return signature.status();
  TF_RETURN_IF_ERROR(CheckAxesRank(op, c->Rank(c->input(1))));
  if (op.parameter != nullptr && c->input_tensor(2) != nullptr) {
    TF_RETURN_IF_ERROR(ReadParameter(op, *c->input_tensor(2)).status());
  }

  const ShapeHandle input = c->input(0);
  const tf::Tensor* axes = c->input_tensor(1);
  if (!c->RankKnown(input)) {
    c->set_output(0, c->UnknownShape());
    return absl::OkStatus();
  }
  if (signature->masked) {
    TF_RETURN_IF_ERROR(CheckMaskShape(KnownDims(c, c->input(op.mask_index())),
                                      KnownDims(c, input)));
  }
  if (axes == nullptr) {
    c->set_output(0, ShapeForUnknownAxes(c, signature->keep_dims));
    return absl::OkStatus();
  }
  const auto reduced = ReadAxes(*axes, c->Rank(input));
  if (!reduced.ok()) return reduced.status();
  std::vector<DimensionHandle> dims;
  for (int i = 0; i < c->Rank(input); ++i) {
    if (!(*reduced)[i]) {
      dims.push_back(c->Dim(input, i));
    } else if (signature->keep_dims) {
      dims.push_back(c->MakeDim(1));
    }
  }
  c->set_output(0, c->MakeShape(dims));
  return absl::OkStatus();
}

bool DefineOps() {
  const std::string types =
      "{half, bfloat16, float, double, complex64, complex128, int8, int16, "
      "int32, int64, uint8, uint16, uint32, uint64}";
  for (const OpInfo& op : kOps) {
    tf::register_op::OpDefBuilderWrapper definition(op.name);
    definition.Input("input: T").Input("axes: Tidx");
    if (op.parameter != nullptr) {
      definition.Input(absl::StrCat(op.parameter, ": double"));
    }
    definition.Input("mask: num_masks * bool")
        .Output("output: out_type")
        .Attr("T: " + types)
        .Attr("out_type: " + types)
        .Attr("Tidx: {int32, int64} = DT_INT32")
        .Attr("num_masks: int >= 0")
        .Attr("keep_dims: bool = false")
        // The result needs only the accuracy of a float this wide, or of the
        // input if that is wider. 0 stands for the width of out_type.
        .Attr("accuracy_bits: int = 0")
        .SetShapeFn([&op](InferenceContext* c) { return InferShape(op, c); })();
  }
  return true;
}

// tf.load_op_library collects the ops that static initializers define.
[[maybe_unused]] const bool kDefined = DefineOps();

}  // namespace
}  // namespace tro
