#include "cc/tf2xla/hlo/slices.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "cc/ops/shapes.h"
#include "cc/tf2xla/hlo/rounds.h"
#include "cc/tf2xla/hlo/total.h"
#include "cc/tf2xla/hlo/tuning.h"
#include "xla/shape_util.h"

namespace tro {

xla::XlaComputation BuildComputation(xla::XlaBuilder* parent,
                                     const State& identity,
                                     const Reducer& reducer) {
  const auto builder = parent->CreateSubBuilder("tro_reducer");
  State sides[2];
  int64_t number = 0;
  for (State& side : sides) {
    for (const XlaOp& field : identity) {
      side.push_back(xla::Parameter(
          builder.get(), number, xla::ShapeUtil::MakeShape(TypeOf(field), {}),
          absl::StrCat("p", number)));
      ++number;
    }
  }
  const State merged = reducer(sides[0], sides[1]);
  auto built = builder->Build(
      merged.size() == 1 ? merged[0] : xla::Tuple(builder.get(), merged));
  if (!built.ok()) parent->ReportError(built.status());
  return built.ok() ? *std::move(built) : xla::XlaComputation();
}

XlaOp AnyOf(XlaOp flags) {
  const XlaOp no = xla::ConstantR0(flags.builder(), false);
  const Reducer either = [](const State& a, const State& b) {
    return State{xla::Or(a[0], b[0])};
  };
  return xla::ReduceAll(flags, no,
                        BuildComputation(no.builder(), {no}, either));
}

State Slices::Masked(State state, const State& identity) const {
  for (size_t i = 0; mask_.valid() && i < state.size(); ++i) {
    state[i] = xla::Select(mask_, state[i], xla::Broadcast(identity[i], dims_));
  }
  return state;
}

State Slices::ReduceUnrolled(State elements, const State& identity,
                             const Reducer& reducer) const {
  elements = Masked(elements, identity);
  std::vector<State> slices(dims_.back());
  for (int64_t i = 0; i < dims_.back(); ++i) {
    for (const XlaOp& field : elements) {
      slices[i].push_back(
          xla::Reshape(xla::SliceInDim(field, i, i + 1, 1, dims_.size() - 1),
                       ResultDims(dims_, reduced_, false)));
    }
  }
  // Merge as a tree, which has the shortest dependency chain. Latency is what
  // limits a small loop.
  for (size_t gap = 1; gap < slices.size(); gap *= 2) {
    for (size_t i = 0; i + gap < slices.size(); i += 2 * gap) {
      slices[i] = reducer(slices[i], slices[i + gap]);
    }
  }
  return slices[0];
}

State Slices::Reduce(State state, State identity, const Reducer& reducer,
                     int64_t block, const Carrier& carry) const {
  Rounds rounds(Masked(state, identity), reduced_, target_, block);
  for (bool first = true; first || !rounds.done(); first = false) {
    if (!rounds.done()) {
      rounds.Next(identity, BuildComputation(builder_, identity, reducer));
    }
    if (first && carry) {
      rounds.state = carry(rounds.state);
      identity = carry(identity);
    }
  }
  for (XlaOp& field : rounds.state) {
    field = xla::Reshape(field, ResultDims(dims_, reduced_, false));
  }
  return rounds.state;
}

State Slices::ReduceFieldwise(State elements, State identity,
                              const Reducer& reducer,
                              const Carrier& carry) const {
  return Reduce(elements, identity, reducer, kGpuBlock, carry);
}

Arrays Slices::Sums(Arrays terms, bool) const {
  for (XlaOp& x : terms) x = Reduce({x}, {Constant(0)}, Total::Add, 0)[0];
  return terms;
}

int64_t Slices::Length() const {
  return Elements(ResultDims(dims_, Complement(reduced_), false));
}

XlaOp Slices::Positions() const {
  const auto axis = std::find(reduced_.begin(), reduced_.end(), true);
  if (axis == reduced_.end()) {
    return xla::Broadcast(Constant(0, Counter()), dims_);
  }
  return xla::Iota(builder_, xla::ShapeUtil::MakeShape(Counter(), dims_),
                   axis - reduced_.begin());
}

XlaOp Slices::Count() const {
  if (!mask_.valid()) {
    return xla::Broadcast(Constant(Length()),
                          ResultDims(dims_, reduced_, false));
  }
  const Reducer add = [](const State& a, const State& b) {
    return State{a[0] + b[0]};
  };
  const xla::PrimitiveType type = Counter();
  const XlaOp ones = xla::Broadcast(Constant(1, type), dims_);
  return Convert(Reduce({ones}, {Constant(0, type)}, add, 0)[0], xla::F64);
}

XlaOp Slices::Largest(XlaOp x) const {
  const Reducer max = [](const State& a, const State& b) {
    return State{xla::Max(a[0], b[0])};
  };
  return Reduce({x}, {Scalar(x, -kInfinity)}, max, 0)[0];
}

XlaOp Slices::Smallest(XlaOp x) const { return -Largest(-x); }

XlaOp Slices::Broadcast(XlaOp x) const {
  std::vector<int64_t> kept;
  for (size_t a = 0; a < dims_.size(); ++a) {
    if (!reduced_[a]) kept.push_back(a);
  }
  return xla::BroadcastInDim(x, dims_, kept);
}

XlaOp Slices::Kept(XlaOp x, double fill) const {
  return mask_.valid() ? xla::Select(mask_, x, Full(x, fill)) : x;
}

Slices SlicesOf(Target target, const Spec& spec, XlaOp input, XlaOp mask,
                const std::vector<bool>& reduced) {
  xla::XlaBuilder* builder = input.builder();
  const xla::Shape shape = *builder->GetShape(input);
  const Dims dims = DimsOf(shape);
  if (mask.valid()) mask = BroadcastToBounds(mask, dims);
  for (size_t a = 0; a < dims.size(); ++a) {
    if (!reduced[a] || !shape.is_dynamic_dimension(a)) continue;
    const XlaOp inside = xla::Lt(
        xla::Iota(builder, xla::ShapeUtil::MakeShape(xla::S32, dims), a),
        xla::GetDimensionSize(input, a));
    mask = mask.valid() ? xla::And(mask, inside) : inside;
  }
  return Slices(builder, target, spec, dims, reduced, mask);
}

}  // namespace tro
