#include "cc/ops/gpu/padding_kernel.h"

#include "cc/ops/families/by_id/bags.h"
#include "cc/ops/families/maps.h"
#include "cc/ops/families/reductions.h"
#include "cc/ops/families/scans.h"
#include "cc/ops/families/segments.h"
#include "cc/ops/gpu/resizer.h"
#include "cc/ops/gpu/shape_history.h"
#include "cc/ops/merged_axes.h"
#include "tensorflow/core/framework/op.h"

namespace tro {
namespace {

// A larger copy might take memory that the model needs.
constexpr int64_t kMaxPaddedBytes = 1 << 30;

using Tensors = std::vector<tf::Tensor>;

std::vector<Dims> DimsOfEach(const Tensors& tensors) {
  std::vector<Dims> shapes;
  for (const tf::Tensor& x : tensors) shapes.push_back(DimsOf(x));
  return shapes;
}

bool IsTooLarge(const Dims& dims, tf::DataType type) {
  double bytes = tf::DataTypeSize(type);
  for (const int64_t size : dims) bytes *= std::max<int64_t>(size, 1);
  return bytes > kMaxPaddedBytes;
}

class PaddingKernel : public tf::OpKernel {
 public:
  PaddingKernel(tf::OpKernelConstruction* ctx, KernelMaker make_exact)
      : OpKernel(ctx),
        exact_(make_exact(ctx)),
        inner_(ctx),
        resizer_(inner_),
        version_(ctx->graph_def_version()),
        padded_node_(def()) {
    StoreOrFail(ctx, Node::Read(OpNamed(def().op()), def()), node_);
    if (!ctx->status().ok()) return;
    if (node_.op->family == Family::kSegments)
      StoreOrFail(ctx, ReadSegmentSignature(node_, def()), segments_);
    if (node_.op->family == Family::kBags) {
      // Bags are padded as a reduction by segment is, with the ids as its data.
      StoreOrFail(ctx, ReadBagSignature(node_, def()), bags_);
      segments_.task.problem.groups = bags_.groups;
      segments_.task.groups_input = node_.inputs.Find(Role::kGroups);
    }
    tf::AddNodeAttr(kPaddedAttr, true, &padded_node_);
  }

  void Compute(tf::OpKernelContext* ctx) override {
    // If the padded run fails, the exact kernel gives the better error message.
    if (!ComputePadded(ctx).value_or(false)) exact_->Compute(ctx);
  }

 private:
  using Padding = ShapeHistory::Padding;

  // A call before it is padded.
  struct Call {
    Tensors inputs;
    std::vector<bool> reduced = {};  // For an op that has axes.
    // What the history sees: the inputs' shapes, and for a segment op also the
    // shape of a per-segment array.
    std::vector<Dims> shapes = {};
    Dims form = {};
  };

  // Reshapes the arrays of an op that has axes to its merged axes.
  absl::StatusOr<Call> WithMergedAxes(Tensors inputs) const {
    const std::vector<Dims> shapes = DimsOfEach(inputs);
    tf::Tensor& axes = inputs[node_.inputs.Find(Role::kAxes)];
    const Family family = node_.op->family;
    TF_RETURN_IF_ERROR(family == Family::kMap
                           ? LayOutMap(node_, shapes, axes).status()
                       : family == Family::kScan
                           ? LayOutScan(node_, shapes, axes).status()
                           : LayOutReduction(node_, shapes, axes).status());
    TF_ASSIGN_OR_RETURN(const Dims dims, ElementDims(node_, shapes));
    TF_ASSIGN_OR_RETURN(const auto reduced, ReadAxes(axes, dims.size()));
    std::vector<Dims> broadcast;
    for (const Role role :
         {Role::kElement, Role::kPerSlice, Role::kStarts, Role::kMask}) {
      for (const int i : node_.inputs.FindAll(role))
        broadcast.push_back(shapes[i]);
    }
    const MergedAxes merged(*node_.op, dims, reduced, broadcast);
    for (int i = 0; i < num_inputs(); ++i) {
      const Role role = node_.inputs[i].role();
      if (IsCompileTimeConstant(role)) continue;
      TF_ASSIGN_OR_RETURN(inputs[i],
                          Reshaped(inputs[i], merged.Merge(role, shapes[i])));
    }
    Dims numbers;
    for (size_t a = 0; a < merged.dims().size(); ++a) {
      if (merged.reduced()[a]) numbers.push_back(a);
    }
    axes = HostIntegers(axes.dtype(), numbers, {int64_t(numbers.size())});
    return Call{inputs, merged.reduced(), DimsOfEach(inputs), numbers};
  }

  // Reshapes the arrays of a list to at most two axes. Keeping the first lets
  // arrays with the same number of rows change their bounds together.
  absl::StatusOr<Call> AsMatrices(Tensors inputs) const {
    for (tf::Tensor& x : inputs) {
      if (x.dims() <= 2 || x.dim_size(0) == 0) continue;
      TF_ASSIGN_OR_RETURN(
          x, Reshaped(x, {x.dim_size(0), x.NumElements() / x.dim_size(0)}));
    }
    return Call{inputs, {}, DimsOfEach(inputs)};
  }

  absl::StatusOr<Call> OfSegments(Tensors inputs) const {
    Call call{inputs, {}, DimsOfEach(inputs)};
    const tf::Tensor& count = inputs[node_.inputs.Find(Role::kSegmentCount)];
    const tf::Tensor& parameter = inputs[node_.inputs.Find(Role::kParameter)];
    SegmentTask task = segments_.task;
    if (node_.op->family == Family::kBags) {
      TF_ASSIGN_OR_RETURN(
          const BagProblem bags,
          SizeBagProblem(bags_, node_, call.shapes, count, parameter));
      task.problem.groups = bags.groups;
      task.problem.width = bags.width;
    } else {
      TF_ASSIGN_OR_RETURN(
          task, SizeSegmentTask(segments_, call.shapes, count, parameter));
    }
    const Groups& groups = task.problem.groups;
    if (groups.grouping == Grouping::kSplits)
      call.shapes[task.groups_input] = {groups.segments};
    call.shapes.push_back({groups.segments, task.problem.width});
    if (task.dense_shape) call.form = call.shapes[task.dense_shape];
    return call;
  }

  absl::StatusOr<Call> Prepare(const Tensors& inputs) const {
    if (node_.inputs.Has(Role::kAxes)) return WithMergedAxes(inputs);
    if (node_.inputs.Has(Role::kGroups)) return OfSegments(inputs);
    if (node_.op->family == Family::kList) return AsMatrices(inputs);
    return Call{inputs, {}, DimsOfEach(inputs)};
  }

  // Runs the shape function, which also checks the inputs' shapes.
  absl::StatusOr<std::vector<Dims>> OutputDims(const Tensors& inputs) const {
    const tf::OpRegistrationData* op;
    TF_RETURN_IF_ERROR(tf::OpRegistry::Global()->LookUp(type_string(), &op));
    std::vector<tf::PartialTensorShape> shapes;
    std::vector<const tf::Tensor*> values;
    for (int i = 0; i < num_inputs(); ++i) {
      shapes.push_back(inputs[i].shape());
      const bool on_host = IsCompileTimeConstant(node_.inputs[i].role());
      values.push_back(on_host ? &inputs[i] : nullptr);
    }
    tf::shape_inference::InferenceContext c(
        version_, def(), op->op_def, shapes, values,
        std::vector<tf::PartialTensorShape>(), {});
    TF_RETURN_IF_ERROR(c.construction_status());
    TF_RETURN_IF_ERROR(c.Run(op->shape_inference_fn));
    std::vector<Dims> outputs;
    for (int i = 0; i < c.num_outputs(); ++i) {
      if (!c.FullyDefined(c.output(i))) return Invalid("a shape is unknown");
      outputs.push_back(KnownDims(&c, c.output(i)));
    }
    return outputs;
  }

  // Masks the padding of the reduced axes. Padding on a kept axis, unless it is
  // pooled, needs no mask: it makes only slices that are cut off, or zeros that
  // add nothing to a sum across slices.
  absl::Status MaskPadding(tf::OpKernelContext* ctx, const Call& call,
                           const Padding& padding, tf::NodeDef& node,
                           Tensors& inputs) {
    const int given = node_.inputs.Find(Role::kMask);
    const bool has_mask = given != Ports::kAbsent;
    const size_t rank = call.reduced.size();
    Dims dims = has_mask ? call.shapes[given] : Dims(rank, 1);
    Dims bounds = has_mask ? padding.bounds[given] : dims;
    bool grows = false;
    for (size_t a = 0; a < rank; ++a) {
      if (!call.reduced[a] && int(a) != PooledAxis(*node_.op, call.reduced))
        continue;
      for (const int i : node_.inputs.FindAll(Role::kElement)) {
        if (!padding.varies[i][a] || dims[a] != 1) continue;
        dims[a] = call.shapes[i][a];
        bounds[a] = padding.bounds[i][a];
        grows = true;
      }
    }
    if (!grows) return absl::OkStatus();
    TF_ASSIGN_OR_RETURN(
        const tf::Tensor mask,
        resizer_.Mask(ctx, has_mask ? &call.inputs[given] : nullptr, dims));
    if (!has_mask) inputs.emplace_back();  // The mask is the last input.
    TF_ASSIGN_OR_RETURN(inputs.back(), resizer_.Pad(ctx, mask, bounds));
    node.set_name(absl::StrCat(name(), "/masked"));
    tf::SetAttrValue(1, &(*node.mutable_attr())[table::kMask.length]);
    return absl::OkStatus();
  }

  // The number of rows or entries varies apart from that of segments, and from
  // that of a table's rows. Each pair of bounds is a compile. A few segments or
  // table rows cost little, so their bound follows the first.
  void ShareBounds(Padding& padding) const {
    constexpr int64_t kFew = 1024;
    std::vector<int> arrays = node_.inputs.FindAll(Role::kTable);
    int leader = node_.inputs.Find(Role::kPerEntry);
    if (node_.inputs.Has(Role::kGroups)) {
      const SegmentTask& task = segments_.task;
      leader = kDataInput;
      arrays.push_back(padding.bounds.size() - 1);
      if (task.problem.groups.grouping == Grouping::kSplits)
        arrays.push_back(task.groups_input);
      for (const int64_t place : task.per_slice) {
        if (place && padding.bounds[place].size() == 2) arrays.push_back(place);
      }
    }
    for (const int i : arrays) {
      Dims& bounds = padding.bounds[i];
      if (bounds.empty() || !padding.varies[i][0]) continue;
      bounds[0] =
          std::max(bounds[0], std::min(padding.bounds[leader][0], kFew));
    }
  }

  // Pads a segment op's groups and count. See kPaddedAttr.
  absl::Status PadGroups(tf::OpKernelContext* ctx, const Call& call,
                         const Padding& padding, Tensors& inputs) {
    const SegmentTask& task = segments_.task;
    const int64_t segments = padding.bounds.back()[0];
    tf::Tensor& groups = inputs[task.groups_input];
    if (groups.NumElements() == 0 || segments > INT32_MAX ||
        (task.way == SegmentTask::kReduce &&
         IsTooLarge(padding.bounds.back(), output_type(0)))) {
      return Invalid("these groups cannot be padded");
    }
    const bool by_splits = task.problem.groups.grouping == Grouping::kSplits;
    const int64_t length = padding.bounds[task.groups_input][0] + by_splits;
    TF_ASSIGN_OR_RETURN(groups, resizer_.Extend(ctx, groups, length + 1,
                                                call.shapes[kDataInput][0]));
    TF_ASSIGN_OR_RETURN(groups, resizer_.Extend(ctx, groups, length + 2,
                                                call.shapes.back()[0]));
    inputs[node_.inputs.Find(Role::kSegmentCount)] =
        HostIntegers(tf::DT_INT64, {segments}, {});
    return absl::OkStatus();
  }

  // Returns whether it has set the outputs.
  absl::StatusOr<bool> ComputePadded(tf::OpKernelContext* ctx) {
    Tensors given;
    for (int i = 0; i < num_inputs(); ++i) given.push_back(ctx->input(i));
    TF_ASSIGN_OR_RETURN(const Call call, Prepare(given));
    auto padding = history_.Record(call.form, call.shapes);
    if (!padding) return false;
    TF_ASSIGN_OR_RETURN(const auto output_dims, OutputDims(given));
    TF_ASSIGN_OR_RETURN(const auto merged_dims, OutputDims(call.inputs));

    ShareBounds(*padding);
    Tensors inputs = call.inputs;
    for (int i = 0; i < num_inputs(); ++i) {
      const Role role = node_.inputs[i].role();
      if (IsCompileTimeConstant(role) || role == Role::kGroups) continue;
      const Dims& bounds = padding->bounds[i];
      if (bounds != DimsOf(inputs[i]) && IsTooLarge(bounds, inputs[i].dtype()))
        return false;
      TF_ASSIGN_OR_RETURN(inputs[i], resizer_.Pad(ctx, inputs[i], bounds));
    }
    tf::NodeDef node = padded_node_;
    if (node_.op->operands.Has(Role::kMask))
      TF_RETURN_IF_ERROR(MaskPadding(ctx, call, *padding, node, inputs));
    if (node_.inputs.Has(Role::kGroups))
      TF_RETURN_IF_ERROR(PadGroups(ctx, call, *padding, inputs));

    TF_ASSIGN_OR_RETURN(auto outputs, inner_.Run(ctx, node, std::move(inputs)));
    for (size_t i = 0; i < outputs.size(); ++i) {
      TF_ASSIGN_OR_RETURN(outputs[i],
                          resizer_.Cut(ctx, outputs[i], merged_dims[i]));
      TF_ASSIGN_OR_RETURN(outputs[i], Reshaped(outputs[i], output_dims[i]));
    }
    for (size_t i = 0; i < outputs.size(); ++i) ctx->set_output(i, outputs[i]);
    return true;
  }

  const std::unique_ptr<tf::OpKernel> exact_;
  InnerKernels inner_;
  Resizer resizer_;
  ShapeHistory history_;
  const int version_;
  tf::NodeDef padded_node_;
  Node node_;
  SegmentSignature segments_ = {};
  BagProblem bags_ = {};
};

}  // namespace

tf::OpKernel* MakePaddingKernel(tf::OpKernelConstruction* ctx,
                                KernelMaker make_exact) {
  return ctx->HasAttr(kPaddedAttr) ? make_exact(ctx)
                                   : new PaddingKernel(ctx, make_exact);
}

}  // namespace tro
