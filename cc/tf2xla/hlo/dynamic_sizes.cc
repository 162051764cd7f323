#include "cc/tf2xla/hlo/dynamic_sizes.h"

#include <algorithm>
#include <numeric>

#include "cc/ops/shapes.h"

namespace tro {

Arrays SizesOf(XlaOp x) {
  const Dims known = KnownDims(x);
  Arrays sizes(known.size());
  for (size_t a = 0; a < known.size(); ++a) {
    if (known[a] < 0) sizes[a] = xla::GetDimensionSize(x, a);
  }
  return sizes;
}

XlaOp WithSizes(XlaOp x, const Arrays& sizes) {
  for (size_t a = 0; a < sizes.size(); ++a) {
    if (sizes[a].valid()) x = xla::SetDimensionSize(x, sizes[a], a);
  }
  return x;
}

XlaOp RowCount(XlaOp x) {
  if (KnownDims(x)[0] >= 0) return xla::ConstantR0(x.builder(), DimsOf(x)[0]);
  return Convert(xla::GetDimensionSize(x, 0), xla::S64);
}

XlaOp IsBefore(XlaOp end, int64_t size) {
  return xla::Lt(xla::Iota(end.builder(), CounterFor(size), size),
                 Convert(end, CounterFor(size)));
}

bool AreStatic(const Arrays& arrays) {
  return std::all_of(arrays.begin(), arrays.end(),
                     [](XlaOp x) { return KnownDims(x) == DimsOf(x); });
}

XlaOp AtBounds(XlaOp x) {
  const Dims known = KnownDims(x);
  for (size_t a = 0; a < known.size(); ++a) {
    if (known[a] < 0) x = xla::RemoveDynamicDimension(x, a);
  }
  return x;
}

XlaOp ZeroPadded(XlaOp x) {
  const Arrays sizes = SizesOf(x);
  XlaOp y = AtBounds(x);
  for (size_t a = 0; a < sizes.size(); ++a) {
    if (!sizes[a].valid()) continue;
    const XlaOp places = xla::Iota(
        x.builder(), xla::ShapeUtil::MakeShape(xla::S32, DimsOf(y)), a);
    y = xla::Select(xla::Lt(places, sizes[a]), y, Full(y, 0));
  }
  return y;
}

XlaOp Resized(XlaOp x, const std::vector<int64_t>& dims) {
  x = AtBounds(x);
  for (size_t a = 0; a < dims.size(); ++a) {
    const int64_t more = dims[a] - DimsOf(x)[a];
    if (more != 0) x = xla::PadInDim(x, Scalar(x, 0), a, 0, more);
  }
  return x;
}

XlaOp BroadcastToBounds(XlaOp x, const std::vector<int64_t>& dims) {
  xla::XlaBuilder* builder = x.builder();
  const auto shape = builder->GetShape(x);
  if (!shape.ok()) return x;
  const std::vector<int64_t> bounds = DimsOf(*shape);
  std::vector<int64_t> axes(bounds.size());
  std::iota(axes.begin(), axes.end(), dims.size() - bounds.size());
  XlaOp result = AtBounds(x);
  for (size_t a = 0; a < bounds.size(); ++a) {
    // Equal dynamic sizes may have unequal bounds. Negative padding cuts.
    if (bounds[a] != 1 && bounds[a] != dims[axes[a]]) {
      result = xla::PadInDim(result, xla::Zero(builder, TypeOf(x)), a, 0,
                             dims[axes[a]] - bounds[a]);
    }
    // A dynamic size may turn out to be 1, and then it broadcasts.
    if (shape->is_dynamic_dimension(a) && bounds[a] > 1 && dims[axes[a]] > 1) {
      std::vector<int64_t> own(bounds.size());
      std::iota(own.begin(), own.end(), 0);
      const XlaOp first = xla::BroadcastInDim(
          xla::SliceInDim(result, 0, 1, 1, a), DimsOf(result), own);
      const XlaOp size = xla::GetDimensionSize(x, a);
      result = xla::Select(xla::Eq(size, Scalar(size, 1)), first, result);
    }
  }
  return xla::BroadcastInDim(result, dims, axes);
}

Arrays BroadcastTogether(const Arrays& inputs, const Dims& known) {
  if (inputs.size() == 1) return inputs;
  const size_t rank = known.size();
  Dims bounds(rank, 0);
  Arrays sizes(rank);
  for (const XlaOp& x : inputs) {
    const Dims dims = KnownDims(x);
    for (size_t own = 0, a = rank - dims.size(); a < rank; ++own, ++a) {
      if (dims[own] >= 0) continue;
      const XlaOp size = xla::GetDimensionSize(x, own);
      bounds[a] = std::max(bounds[a], DimsOf(x)[own]);
      sizes[a] = sizes[a].valid() ? xla::Select(xla::Eq(size, Scalar(size, 1)),
                                                sizes[a], size)
                                  : size;
    }
  }
  for (size_t a = 0; a < rank; ++a) {
    if (known[a] < 0) continue;
    bounds[a] = known[a];
    sizes[a] = {};
  }
  Arrays results;
  for (const XlaOp& x : inputs)
    results.push_back(WithSizes(BroadcastToBounds(x, bounds), sizes));
  return results;
}

XlaOp AsResultOf(XlaOp y, XlaOp input, const std::vector<bool>& reduced,
                 bool keep_dims) {
  const Arrays all = SizesOf(input);
  Arrays sizes;
  for (size_t a = 0; a < all.size(); ++a) {
    if (!reduced[a] || keep_dims)
      sizes.push_back(reduced[a] ? XlaOp() : all[a]);
  }
  return WithSizes(
      xla::Reshape(y, ResultDims(DimsOf(input), reduced, keep_dims)), sizes);
}

}  // namespace tro
