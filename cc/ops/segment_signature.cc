#include "cc/ops/segment_signature.h"

#include <algorithm>
#include <limits>
#include <string>

#include "absl/strings/str_join.h"
#include "cc/ops/shape_handles.h"
#include "tensorflow/core/framework/op.h"

namespace tro {
namespace {

double LargestFinite(DType type) {
  if (type == DType::kFloat16) return 0x1.ffcp15;
  if (type == DType::kBFloat16) return 0x1.fep127;
  return type == DType::kFloat32 ? std::numeric_limits<float>::max()
                                 : std::numeric_limits<double>::max();
}

// What TensorFlow's own function of this kind gives an empty segment.
void UseStockEmpty(SegmentProblem& problem) {
  const Kind kind = problem.spec.kind;
  if (IsInteger(problem.spec.result)) return;  // Those are ours too.
  const double largest = LargestFinite(problem.spec.result);
  problem.has_empty =
      kind == Kind::kMean || kind == Kind::kMax || kind == Kind::kMin;
  problem.empty = kind == Kind::kMean  ? 0
                  : kind == Kind::kMax ? -largest
                                       : largest;
}

absl::Status BadShape(const char* name, const Dims& dims, const char* wanted) {
  return Invalid(name, " has shape [", absl::StrJoin(dims, ","),
                 "]; it must be ", wanted);
}

absl::Status InferSegmentShapes(const char* op, InferenceContext* c) {
  TF_ASSIGN_OR_RETURN(const auto signature, ReadSegmentSignature(op, c));
  ShapeHandle data;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(kDataInput), 2, &data));
  DimensionHandle segments;
  if (signature.task.problem.groups.grouping == Grouping::kSplits) {
    ShapeHandle splits;
    TF_RETURN_IF_ERROR(c->WithRank(c->input(kGroupsInput), 1, &splits));
    TF_RETURN_IF_ERROR(c->Subtract(c->Dim(splits, 0), 1, &segments));
  } else {
    TF_RETURN_IF_ERROR(c->MakeDimForScalarInput(kCountInput, &segments));
  }
  for (int i = 0; i < c->num_outputs(); ++i) {
    c->set_output(i, signature.task.IsByRow(i)
                         ? data
                         : c->Matrix(segments, c->Dim(data, 1)));
  }
  return absl::OkStatus();
}

// Stored graphs depend on these: they may only gain attributes with defaults.
bool DefineSegmentOps() {
  for (const char* op : kSegmentOps) {
    tf::register_op::OpDefBuilderWrapper definition(op);
    definition.Input("data: T")
        .Input("groups: Tgroups")
        .Input("num_segments: int64")  // Splits say it by their length.
        .Input("parameter: double")
        .Attr("T: type")
        .Attr("Tgroups: {int32, int64}")
        .Attr("kind: string")  // A key in the table of ops, or of maps.
        .Attr("grouping: {'ids', 'splits', 'indices'}");
    if (op == kSegmentReduceOp) {
      definition.Input("dense_shape: int64")
          .Output("outputs: num_outputs * out_type")
          .Attr("out_type: type")
          .Attr("num_outputs: int >= 1")
          .Attr("axes: list(int) = []")
          .Attr("accuracy_bits: int = 0")
          .Attr("stock_empty: bool = false");
    } else if (op == kSegmentMapOp) {
      definition.Input("dense_shape: int64")
          .Input("upstream: Tupstream")
          .Input("given: Tgiven")
          .Output("output: T")
          .Output("given_gradient: num_gradients * double")
          .Attr("Tupstream: list(type) >= 0")
          .Attr("Tgiven: list(type) >= 0")
          .Attr("num_gradients: int >= 0")
          .Attr("axes: list(int) = []");
    } else {
      definition.Input("upstream: Tupstream")
          .Output("slopes: T")
          .Attr("Tupstream: list(type) >= 0");
    }
    definition.SetShapeFn(
        [op](InferenceContext* c) { return InferSegmentShapes(op, c); })();
  }
  return true;
}

[[maybe_unused]] const bool kSegmentOpsDefined = DefineSegmentOps();

template <typename Row, size_t N>
const Row* RowWithKey(const Row (&table)[N], const std::string& key) {
  const Row* row = std::find_if(
      table, table + N, [&](const Row& each) { return key == each.key; });
  return row == table + N ? nullptr : row;
}

absl::Status ReadReduction(const std::string& key, tf::DataType input,
                           const Attrs& node, SegmentTask& task) {
  const OpInfo* op = RowWithKey(kOps, key);
  if (op == nullptr || op->input_count() != 1) {
    return Invalid("kind is '", key,
                   "'; it must name a reduction of one input");
  }
  tf::DataType result;
  int32_t bits;
  bool stock_empty;
  TF_RETURN_IF_ERROR(node.Get("out_type", &result));
  TF_RETURN_IF_ERROR(node.Get("accuracy_bits", &bits));
  TF_RETURN_IF_ERROR(node.Get("num_outputs", &task.outputs));
  TF_RETURN_IF_ERROR(node.Get("stock_empty", &stock_empty));
  TF_ASSIGN_OR_RETURN(task.problem.spec, MakeSpec(*op, input, result, bits));
  if (task.outputs != op->output_count()) {
    return Invalid("num_outputs is ", task.outputs, "; for ", key,
                   " it must be ", op->output_count());
  }
  if (stock_empty) UseStockEmpty(task.problem);
  task.way = SegmentTask::kReduce;
  return absl::OkStatus();
}

using Types = std::vector<tf::DataType>;

// The inputs of these types come from `place` on.
absl::Status ReadProgram(const std::string& key, tf::DataType input,
                         const Types& upstream, const Types& given,
                         int64_t gradients, int64_t place, SegmentTask& task) {
  const MapInfo* op = RowWithKey(kMaps, key);
  if (op == nullptr || !op->runs_by_segment()) {
    return Invalid("kind is '", key, "'; it must name a map of segments");
  }
  const bool is_sparse = task.problem.groups.grouping == Grouping::kIndices;
  if (upstream != Types(op->elements.size() - 1, input) ||
      given != Types(op->per_slice.size(), given.empty() ? input : given[0]) ||
      gradients != op->gives_every_gradient() ||
      (gradients > 0 && given[0] != tf::DT_DOUBLE) ||
      (is_sparse && !upstream.empty())) {
    return Invalid("there is no kernel for ", key, " of these inputs");
  }
  task.way = SegmentTask::kMap;
  task.outputs = 1 + gradients;
  task.map.kind = op->kind;
  TF_RETURN_IF_ERROR(ToFloatDType("T", input, &task.map.type));
  task.problem.spec.input = task.map.type;
  if (!upstream.empty()) task.upstream = place++;
  for (size_t i = 0; i < given.size(); ++i) {
    TF_RETURN_IF_ERROR(
        ToFloatDType(op->per_slice[i], given[i], &task.map.slice_type));
    task.given[i] = place++;
  }
  return absl::OkStatus();
}

absl::Status ReadMap(const std::string& key, tf::DataType input,
                     const Attrs& node, SegmentTask& task) {
  Types upstream, given;
  int64_t gradients;
  TF_RETURN_IF_ERROR(node.Get("Tupstream", &upstream));
  TF_RETURN_IF_ERROR(node.Get("Tgiven", &given));
  TF_RETURN_IF_ERROR(node.Get("num_gradients", &gradients));
  return ReadProgram(key, input, upstream, given, gradients, kOtherInputs + 1,
                     task);
}

absl::Status ReadSlopes(const std::string& key, tf::DataType input,
                        const Attrs& node, SegmentTask& task) {
  Types given;
  TF_RETURN_IF_ERROR(node.Get("Tupstream", &given));
  if (task.problem.groups.grouping == Grouping::kIndices) {
    return Invalid(kSegmentSlopesOp, " takes ids or splits");
  }
  if ((key != "sum" && key != "mean") || given.size() != 1) {
    const bool is_softmax = key == "logsumexp" && given.empty();
    return ReadProgram(is_softmax ? "softmax" : key + "_grad", input, {}, given,
                       0, kOtherInputs, task);
  }
  Spec& spec = task.problem.spec;
  spec.kind = key == "sum" ? Kind::kSum : Kind::kMean;
  task.way = SegmentTask::kSpread;
  task.outputs = 1;
  task.given[0] = kOtherInputs;
  TF_RETURN_IF_ERROR(ToFloatDType("T", input, &spec.input));
  return ToFloatDType("upstream", given[0], &spec.result);
}

}  // namespace

absl::StatusOr<SegmentSignature> ReadSegmentSignature(absl::string_view op,
                                                      const Attrs& node) {
  SegmentSignature signature{};
  SegmentTask& task = signature.task;
  std::string key, grouping;
  tf::DataType input, groups_type;
  TF_RETURN_IF_ERROR(node.Get("kind", &key));
  TF_RETURN_IF_ERROR(node.Get("grouping", &grouping));
  TF_RETURN_IF_ERROR(node.Get("T", &input));
  TF_RETURN_IF_ERROR(node.Get("Tgroups", &groups_type));
  Groups& groups = task.problem.groups;
  groups.grouping = grouping == "ids"      ? Grouping::kIds
                    : grouping == "splits" ? Grouping::kSplits
                                           : Grouping::kIndices;
  groups.type = groups_type == tf::DT_INT32 ? DType::kInt32 : DType::kInt64;
  if (groups.grouping != Grouping::kIds && groups_type != tf::DT_INT64) {
    return Invalid("the ", grouping, " are int32; they must be int64");
  }
  if (op != kSegmentSlopesOp) {
    task.dense_shape = kOtherInputs;
    TF_RETURN_IF_ERROR(node.Get("axes", &signature.axes));
  }
  const auto read = op == kSegmentReduceOp ? ReadReduction
                    : op == kSegmentMapOp  ? ReadMap
                                           : ReadSlopes;
  TF_RETURN_IF_ERROR(read(key, input, node, task));
  return signature;
}

absl::StatusOr<SegmentTask> SizeSegmentTask(const SegmentSignature& signature,
                                            absl::Span<const Dims> shapes,
                                            const tf::Tensor& count,
                                            const tf::Tensor& parameter) {
  SegmentTask task = signature.task;
  SegmentProblem& problem = task.problem;
  Groups& groups = problem.groups;
  const Dims& data = shapes[kDataInput];
  const Dims& given = shapes[kGroupsInput];
  if (data.size() != 2) return BadShape("data", data, "a matrix");
  if (count.dims() != 0)
    return BadShape("num_segments", DimsOf(count), "a scalar");
  groups.rows = data[0];
  problem.width = data[1];
  groups.segments = *static_cast<const int64_t*>(count.data());
  if (groups.grouping == Grouping::kSplits) {
    if (given.size() != 1 || given[0] == 0) {
      return BadShape("row_splits", given, "a vector that is not empty");
    }
    groups.segments = given[0] - 1;
  } else if (groups.grouping == Grouping::kIds) {
    if (given != Dims{groups.rows}) {
      return BadShape("segment_ids", given, "a vector with an id for each row");
    }
  } else {
    groups.rank = given.size() == 2 ? given[1] : -1;
    if (given != Dims{groups.rows, groups.rank} || problem.width != 1 ||
        shapes[task.dense_shape] != Dims{groups.rank}) {
      return BadShape("indices", given, "[values, rank of dense_shape]");
    }
    const auto& axes = signature.axes;
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i] >= groups.rank || axes[i] <= (i > 0 ? axes[i - 1] : -1)) {
        return Invalid("axes must rise, within [0, ", groups.rank, ")");
      }
    }
  }
  // The kernels keep a split for each segment, even if there is no column.
  const int64_t most = (int64_t{1} << 58) / std::max<int64_t>(problem.width, 1);
  if (groups.segments < 0 || groups.segments > most) {
    return Invalid("num_segments is ", groups.segments, "; it must be in [0, ",
                   most, "]");
  }
  if (task.upstream && shapes[task.upstream] != data) {
    return BadShape("upstream", shapes[task.upstream], "that of the data");
  }
  for (int i = 0; i < kMaxPerRole && task.given[i]; ++i) {
    const Dims& shape = shapes[task.given[i]];
    task.is_scalar[i] = shape.empty() && task.way == SegmentTask::kMap;
    if (!task.is_scalar[i] && shape != Dims{groups.segments, problem.width}) {
      return BadShape("a segment's input", shape, "[segments, columns]");
    }
  }
  const Parameter& info = task.way == SegmentTask::kMap
                              ? InfoOf(task.map.kind).parameter
                              : InfoOf(problem.spec.kind).parameter;
  if (info.name != nullptr) {
    TF_ASSIGN_OR_RETURN(problem.spec.parameter, ReadParameter(info, parameter));
    task.map.parameter = problem.spec.parameter;
  }
  return task;
}

bool MergesRepeats(const SegmentTask& task) {
  const Spec& spec = task.problem.spec;
  return task.way == SegmentTask::kMap || IsInteger(spec.input) ||
         (spec.kind != Kind::kSum && spec.kind != Kind::kMean);
}

SegmentTask ForTotals(SegmentTask task) {
  Spec& spec = task.problem.spec;
  // An extreme has the dtype of the input, and rounding keeps the order.
  const bool keeps_dtype = task.way == SegmentTask::kReduce &&
                           (InfoOf(spec.kind).dtypes & kSameDTypeOnly);
  if (IsInteger(spec.input) || keeps_dtype) return task;
  spec.input = IsComplex(spec.input) ? DType::kComplex128 : DType::kFloat64;
  spec.accuracy_bits = 64;
  task.map.type = spec.input;
  return task;
}

}  // namespace tro
