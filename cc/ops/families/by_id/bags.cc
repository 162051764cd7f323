#include "cc/ops/families/by_id/bags.h"

#include <string>

namespace tro {
namespace {

class CpuBagKernel : public EagerKernel {
 public:
  explicit CpuBagKernel(tf::OpKernelConstruction* ctx) : EagerKernel(ctx) {
    if (ctx->status().ok())
      StoreOrFail(ctx, ReadBagSignature(node(), def()), signature_);
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    const BagPorts at(node());
    const std::vector<Dims> shapes = InputDims(ctx);
    TF_ASSIGN_OR_RETURN(
        BagProblem problem,
        SizeBagProblem(signature_, node(), shapes, ctx->input(at.count),
                       ctx->input(at.max_norm)));
    TF_ASSIGN_OR_RETURN(const auto outputs,
                        AllocateOutputs(ctx, {WithRows(problem.groups.segments,
                                                       shapes[at.table])}));
    const std::vector<const void*> data = InputData(ctx);
    problem.lookup.table = data[at.table];
    problem.lookup.ids = data[at.ids];
    problem.groups.data = data[at.groups];
    if (at.weights != Ports::kAbsent) problem.weights = data[at.weights];
    problem.output = outputs[0];
    return RunBags(problem, ExecutorOf(*ctx->device()));
  }

  BagProblem signature_;
};

class CpuRowDotKernel : public EagerKernel {
 public:
  using EagerKernel::EagerKernel;

 private:
  absl::Status Run(tf::OpKernelContext* ctx) const override {
    TF_ASSIGN_OR_RETURN(const RowDotProblem problem,
                        SizeRowDotProblem(node(), InputDims(ctx)));
    TF_ASSIGN_OR_RETURN(const auto outputs,
                        AllocateOutputs(ctx, {Dims{problem.entries}}));
    return RunRowDots(problem, InputData(ctx).data(), outputs[0],
                      ExecutorOf(*ctx->device()));
  }
};

}  // namespace

absl::StatusOr<int64_t> RowWidth(const Dims& table) {
  if (table.empty()) return Invalid("a table must have an axis of rows");
  tf::TensorShape row;
  TF_RETURN_IF_ERROR(
      tf::TensorShape::BuildTensorShape(WithRows(1, table), &row));
  return row.num_elements();
}

BagPorts::BagPorts(const Node& node)
    : table(node.inputs.Find(Role::kTable)),
      groups(node.inputs.Find(Role::kGroups)),
      count(node.inputs.Find(Role::kSegmentCount)),
      max_norm(node.inputs.Find(Role::kParameter)) {
  const std::vector<int> per_entry = node.inputs.FindAll(Role::kPerEntry);
  ids = per_entry[0];
  weights = per_entry.size() > 1 ? per_entry[1] : Ports::kAbsent;
}

absl::StatusOr<BagProblem> ReadBagSignature(const Node& node,
                                            const Attrs& attrs) {
  const BagPorts at(node);
  std::string grouping, combiner;
  tf::DataType type;
  TF_RETURN_IF_ERROR(attrs.Get("grouping", &grouping));
  TF_RETURN_IF_ERROR(attrs.Get("combiner", &combiner));
  TF_RETURN_IF_ERROR(attrs.Get("T", &type));
  BagProblem problem{};
  Groups& groups = problem.groups;
  TF_ASSIGN_OR_RETURN(problem.lookup.type, ToFloatDType("T", type));
  TF_ASSIGN_OR_RETURN(problem.result,
                      ToFloatDType("out_type", node.outputs[0].type));
  TF_ASSIGN_OR_RETURN(problem.lookup.id_type,
                      ToDType("Tids", node.inputs[at.ids].type));
  TF_ASSIGN_OR_RETURN(groups.type,
                      ToDType("Tgroups", node.inputs[at.groups].type));
  if (at.weights != Ports::kAbsent) {
    TF_ASSIGN_OR_RETURN(problem.weight_type,
                        ToDType("Tweights", node.inputs[at.weights].type));
  }
  groups.grouping = grouping == "splits" ? Grouping::kSplits : Grouping::kIds;
  if (groups.grouping == Grouping::kSplits && groups.type != DType::kInt64) {
    return Invalid("the splits are int32; they must be int64");
  }
  groups.drops = grouping == "dropping";
  problem.must_be_sorted = grouping == "sorted";
  problem.combiner = combiner == "sum"    ? Combiner::kSum
                     : combiner == "mean" ? Combiner::kMean
                                          : Combiner::kSqrtN;
  return problem;
}

absl::StatusOr<BagProblem> SizeBagProblem(BagProblem problem, const Node& node,
                                          absl::Span<const Dims> shapes,
                                          const tf::Tensor& count,
                                          const tf::Tensor& max_norm) {
  const BagPorts at(node);
  const Dims& ids = shapes[at.ids];
  Dims given = shapes[at.groups];
  Groups& groups = problem.groups;
  const bool by_splits = groups.grouping == Grouping::kSplits;
  if (!by_splits && groups.type == DType::kInt64 && given.size() == 2 &&
      given[1] > 0) {
    groups.columns = given[1];
    given.pop_back();
  }
  if (ids.size() != 1 || given.size() != 1 || count.dims() != 0 ||
      (by_splits ? given[0] == 0 : given != ids)) {
    return Invalid("the ids have shape ", Show(ids), " and their groups ",
                   Show(given),
                   "; they must be vectors, with a bag for each "
                   "id or else splits, and the number of bags a scalar");
  }
  if (at.weights != Ports::kAbsent && shapes[at.weights] != ids) {
    return Invalid("the weights have shape ", Show(shapes[at.weights]),
                   "; it must be that of the ids, ", Show(ids));
  }
  TF_ASSIGN_OR_RETURN(problem.width, RowWidth(shapes[at.table]));
  TF_ASSIGN_OR_RETURN(
      problem.max_norm,
      ReadParameter(*node.inputs[at.max_norm].operand, max_norm));
  problem.lookup.rows = shapes[at.table][0];
  groups.rows = ids[0];
  groups.segments =
      by_splits ? given[0] - 1 : *static_cast<const int64_t*>(count.data());
  TF_RETURN_IF_ERROR(CheckSegmentCount(groups.segments, problem.width));
  return problem;
}

absl::Status RunBags(const BagProblem& problem, const Executor& executor) {
  const absl::Status status = RunCpuKernel(problem, executor);
  const Groups& groups = problem.groups;
  if (status.message() == kBadSplits) {
    return Invalid("row_splits must not fall, and must be within [0, ",
                   groups.rows, "]");
  }
  if (status.message() == kNotOrdered) {
    return Invalid("segment ids are not increasing");
  }
  if (status.message() == kNoSuchBag) {
    return Invalid("an entry's row is not in [0, ", groups.segments, ")");
  }
  if (status.message() != kNoSuchRow) return status;
  const auto* splits = static_cast<const int64_t*>(groups.data);
  for (int64_t e = 0; e < groups.rows; ++e) {
    const int64_t id = problem.lookup.IdAt(e);
    const bool is_kept =
        groups.grouping == Grouping::kSplits
            ? e >= splits[0]
            : groups.IdAt(e) >= 0 && groups.IdAt(e) < groups.segments;
    if (is_kept && (id < 0 || id >= problem.lookup.rows)) {
      return Invalid("ids[", e, "] = ", id, " is not in [0, ",
                     problem.lookup.rows, ")");
    }
  }
  return status;
}

absl::Status InferBagShapes(const Node& node, InferenceContext* c) {
  TF_ASSIGN_OR_RETURN(const BagProblem signature, ReadBagSignature(node, c));
  const BagPorts at(node);
  ShapeHandle table = c->input(at.table), groups, ids, row, result;
  if (node.inputs[at.table].type == tf::DT_RESOURCE) {
    const auto* held = c->input_handle_shapes_and_types(at.table);
    table = held && !held->empty() ? held->front().shape : c->UnknownShape();
  }
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(table, 1, &table));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(at.ids), 1, &ids));
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(at.groups), 1, &groups));
  DimensionHandle bags;
  TF_RETURN_IF_ERROR(signature.groups.grouping == Grouping::kSplits
                         ? c->Subtract(c->Dim(groups, 0), 1, &bags)
                         : c->MakeDimForScalarInput(at.count, &bags));
  TF_RETURN_IF_ERROR(c->Subshape(table, 1, &row));
  TF_RETURN_IF_ERROR(c->Concatenate(c->Vector(bags), row, &result));
  c->set_output(0, result);
  return absl::OkStatus();
}

tf::OpKernel* MakeCpuBagKernel(tf::OpKernelConstruction* ctx) {
  return new CpuBagKernel(ctx);
}

absl::StatusOr<RowDotProblem> SizeRowDotProblem(const Node& node,
                                                absl::Span<const Dims> shapes) {
  const std::vector<int> tables = node.inputs.FindAll(Role::kTable);
  const std::vector<int> ids = node.inputs.FindAll(Role::kPerEntry);
  RowDotProblem problem{};
  for (const int side : {0, 1}) {
    Lookup& lookup = problem.sides[side];
    TF_ASSIGN_OR_RETURN(problem.width, RowWidth(shapes[tables[side]]));
    TF_ASSIGN_OR_RETURN(lookup.type,
                        ToFloatDType("T", node.inputs[tables[side]].type));
    TF_ASSIGN_OR_RETURN(lookup.id_type,
                        ToDType("ids", node.inputs[ids[side]].type));
    lookup.rows = shapes[tables[side]][0];
  }
  if (WithRows(0, shapes[tables[0]]) != WithRows(0, shapes[tables[1]]) ||
      shapes[ids[0]].size() != 1 || shapes[ids[0]] != shapes[ids[1]]) {
    return Invalid(node.op->name,
                   " needs tables with rows of one shape, and vectors of ids "
                   "of one length");
  }
  problem.entries = shapes[ids[0]][0];
  return problem;
}

absl::Status RunRowDots(RowDotProblem problem, const void* const* inputs,
                        void* output, const Executor& executor) {
  for (Lookup& side : problem.sides) {
    side.table = *inputs++;
    side.ids = *inputs++;
  }
  problem.output = static_cast<double*>(output);
  return RunCpuKernel(problem, executor);
}

absl::Status InferRowDotShapes(const Node& node, InferenceContext* c) {
  ShapeHandle entries = c->UnknownShapeOfRank(1);
  for (const int i : node.inputs.FindAll(Role::kPerEntry)) {
    TF_RETURN_IF_ERROR(c->Merge(c->input(i), entries, &entries));
  }
  c->set_output(0, entries);
  return absl::OkStatus();
}

tf::OpKernel* MakeCpuRowDotKernel(tf::OpKernelConstruction* ctx) {
  return new CpuRowDotKernel(ctx);
}

}  // namespace tro
