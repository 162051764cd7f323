#include "cc/ops/families/segments.h"

#include <algorithm>
#include <limits>
#include <string>

#include "cc/ops/families/reductions.h"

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
  const OpInfo& op = InfoOf(problem.spec.kind);
  if (IsInteger(problem.spec.result)) return;  // Ours give what stock's do.
  const double largest = LargestFinite(problem.spec.result);
  problem.has_empty =
      op.Has(kStockEmptyIsZero | kStockEmptyIsLowest | kStockEmptyIsHighest);
  problem.empty = op.Has(kStockEmptyIsZero)     ? 0
                  : op.Has(kStockEmptyIsLowest) ? -largest
                                                : largest;
}

absl::Status BadShape(const char* name, const Dims& dims, const char* wanted) {
  return Invalid(name, " has shape ", Show(dims), "; it must be ", wanted);
}

absl::Status ReadSegmentReduction(const std::string& key, const Node& node,
                                  const Attrs& attrs, SegmentTask& task) {
  const OpInfo* op = FindOp(key);
  if (op == nullptr || op->family != Family::kReduction ||
      op->element_count() != 1 || op->Has(kFindsPosition)) {
    return Invalid("kind is '", key,
                   "'; it must name a reduction of one input to a value");
  }
  if (task.outputs != op->slice_result_count()) {
    return Invalid("num_outputs is ", task.outputs, "; for ", key,
                   " it must be ", op->slice_result_count());
  }
  int32_t bits;
  bool stock_empty;
  TF_RETURN_IF_ERROR(attrs.Get("accuracy_bits", &bits));
  TF_RETURN_IF_ERROR(attrs.Get("stock_empty", &stock_empty));
  TF_ASSIGN_OR_RETURN(
      task.problem.spec,
      MakeSpec(*op, node.inputs[kDataInput].type, node.outputs[0].type, bits));
  if (stock_empty) UseStockEmpty(task.problem);
  task.way = SegmentTask::kReduce;
  return absl::OkStatus();
}

// Whether the node has the operands and results of this map.
bool MatchesMap(const Node& node, const OpInfo& map, const SegmentTask& task) {
  const auto count = [](const Ports& ports, Role role) -> int {
    return ports.FindAll(role).size();
  };
  const bool is_sparse = task.problem.groups.grouping == Grouping::kIndices;
  bool matches =
      count(node.inputs, Role::kElement) == map.element_count() &&
      count(node.inputs, Role::kPerSlice) ==
          map.operands.Count(Role::kPerSlice) &&
      count(node.outputs, Role::kPerSlice) == map.slice_result_count() &&
      !(is_sparse && map.element_count() > 1);
  for (const int i : node.inputs.FindAll(Role::kElement)) {
    matches &= node.inputs[i].type == node.inputs[kDataInput].type;
  }
  return matches;
}

absl::Status ReadSegmentMap(const std::string& key, const Node& node,
                            SegmentTask& task) {
  const OpInfo* op = FindOp(key);
  if (op == nullptr || !op->Has(kRunsBySegment)) {
    return Invalid("kind is '", key, "'; it must name a map of segments");
  }
  if (!MatchesMap(node, *op, task)) {
    return Invalid("there is no kernel for ", key, " of these inputs");
  }
  task.way = SegmentTask::kMap;
  task.map.kind = op->kind;
  task.map.slice_result_types[0] = DType::kFloat64;
  TF_ASSIGN_OR_RETURN(task.map.type,
                      ToFloatDType("T", node.inputs[kDataInput].type));
  task.problem.spec.input = task.map.type;
  if (op->element_count() > 1)
    task.upstream = node.inputs.FindAll(Role::kElement)[1];
  const std::vector<int> per_slice = node.inputs.FindAll(Role::kPerSlice);
  for (size_t i = 0; i < per_slice.size(); ++i) {
    task.per_slice[i] = per_slice[i];
    TF_ASSIGN_OR_RETURN(task.map.slice_types[i],
                        ToFloatDType(op->operands.Find(Role::kPerSlice, i).name,
                                     node.inputs[per_slice[i]].type));
  }
  return absl::OkStatus();
}

// For TroSegmentSlopes, whose `kind` names the reduction that it
// differentiates.
absl::Status ReadSegmentSpread(const std::string& key, const Node& node,
                               SegmentTask& task) {
  if (task.problem.groups.grouping == Grouping::kIndices) {
    return Invalid(node.op->name, " takes ids or splits");
  }
  const OpInfo* op = FindOp(key);
  const std::vector<int> upstream = node.inputs.FindAll(Role::kPerSlice);
  if (op == nullptr || op->family != Family::kReduction || !op->Has(kLinear) ||
      upstream.size() != 1) {
    // Only stored graphs of format 2 use this op for anything but a linear
    // reduction. With no upstream gradient, the derivative of logsumexp is the
    // softmax.
    const bool is_softmax = key == "logsumexp" && upstream.empty();
    return ReadSegmentMap(is_softmax ? "softmax" : key + "_grad", node, task);
  }
  Spec& spec = task.problem.spec;
  spec.kind = op->kind;
  task.way = SegmentTask::kSpread;
  task.per_slice[0] = upstream[0];
  TF_ASSIGN_OR_RETURN(spec.input,
                      ToFloatDType("T", node.inputs[kDataInput].type));
  TF_ASSIGN_OR_RETURN(spec.result,
                      ToFloatDType("upstream", node.inputs[upstream[0]].type));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SegmentSignature> ReadSegmentSignature(const Node& node,
                                                      const Attrs& attrs) {
  SegmentSignature signature{};
  SegmentTask& task = signature.task;
  task.outputs = node.outputs.size();
  task.groups_input = node.inputs.Find(Role::kGroups);
  std::string key, grouping;
  TF_RETURN_IF_ERROR(attrs.Get("kind", &key));
  TF_RETURN_IF_ERROR(attrs.Get("grouping", &grouping));

  Groups& groups = task.problem.groups;
  groups.grouping = grouping == "ids"      ? Grouping::kIds
                    : grouping == "splits" ? Grouping::kSplits
                                           : Grouping::kIndices;
  TF_ASSIGN_OR_RETURN(groups.type,
                      ToDType("Tgroups", node.inputs[task.groups_input].type));
  if (groups.grouping != Grouping::kIds && groups.type != DType::kInt64) {
    return Invalid("the ", grouping, " are int32; they must be int64");
  }
  if (node.inputs.Has(Role::kDenseShape)) {
    task.dense_shape = node.inputs.Find(Role::kDenseShape);
    TF_RETURN_IF_ERROR(attrs.Get("axes", &signature.axes));
  }
  TF_RETURN_IF_ERROR(node.op->Has(kLinear) ? ReadSegmentSpread(key, node, task)
                     : node.outputs.Has(Role::kElement)
                         ? ReadSegmentMap(key, node, task)
                         : ReadSegmentReduction(key, node, attrs, task));
  return signature;
}

absl::Status InferSegmentShapes(const Node& node, InferenceContext* c) {
  TF_ASSIGN_OR_RETURN(const auto signature, ReadSegmentSignature(node, c));
  ShapeHandle data;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(kDataInput), 2, &data));
  DimensionHandle segments;
  if (signature.task.problem.groups.grouping == Grouping::kSplits) {
    ShapeHandle splits;
    TF_RETURN_IF_ERROR(
        c->WithRank(c->input(signature.task.groups_input), 1, &splits));
    TF_RETURN_IF_ERROR(c->Subtract(c->Dim(splits, 0), 1, &segments));
  } else {
    TF_RETURN_IF_ERROR(c->MakeDimForScalarInput(
        node.inputs.Find(Role::kSegmentCount), &segments));
  }
  for (int i = 0; i < c->num_outputs(); ++i) {
    c->set_output(i, signature.task.IsByRow(i)
                         ? data
                         : c->Matrix(segments, c->Dim(data, 1)));
  }
  return absl::OkStatus();
}

absl::StatusOr<SegmentTask> SizeSegmentTask(const SegmentSignature& signature,
                                            absl::Span<const Dims> shapes,
                                            const tf::Tensor& count,
                                            const tf::Tensor& parameter) {
  SegmentTask task = signature.task;
  SegmentProblem& problem = task.problem;
  Groups& groups = problem.groups;
  const Dims& data = shapes[kDataInput];
  const Dims& given = shapes[task.groups_input];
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
  TF_RETURN_IF_ERROR(CheckSegmentCount(groups.segments, problem.width));
  if (task.upstream && shapes[task.upstream] != data) {
    return BadShape("upstream", shapes[task.upstream], "that of the data");
  }
  for (int i = 0; i < kMaxPerSlice && task.per_slice[i]; ++i) {
    const Dims& shape = shapes[task.per_slice[i]];
    task.is_scalar[i] = shape.empty() && task.way == SegmentTask::kMap;
    if (!task.is_scalar[i] && shape != Dims{groups.segments, problem.width}) {
      return BadShape("a segment's input", shape, "[segments, columns]");
    }
  }
  const Operands& inner =
      InfoOf(task.way == SegmentTask::kMap ? task.map.kind : problem.spec.kind)
          .operands;
  if (inner.Has(Role::kParameter)) {
    TF_ASSIGN_OR_RETURN(problem.spec.parameter,
                        ReadParameter(inner.Find(Role::kParameter), parameter));
    task.map.parameter = problem.spec.parameter;
  }
  return task;
}

bool MergesRepeats(const SegmentTask& task) {
  const Spec& spec = task.problem.spec;
  return task.way == SegmentTask::kMap || IsInteger(spec.input) ||
         !InfoOf(spec.kind).Has(kLinear);
}

SegmentTask ForTotals(SegmentTask task) {
  Spec& spec = task.problem.spec;
  // An extreme has the dtype of the input, and rounding keeps the order.
  const bool keeps_dtype =
      task.way == SegmentTask::kReduce && InfoOf(spec.kind).Has(kSameDTypeOnly);
  if (IsInteger(spec.input) || keeps_dtype) return task;
  spec.input = IsComplex(spec.input) ? DType::kComplex128 : DType::kFloat64;
  spec.accuracy_bits = 64;
  task.map.type = spec.input;
  return task;
}

}  // namespace tro
