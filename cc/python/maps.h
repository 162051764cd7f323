// The traversals other than reduce, on NumPy arrays. The tests reach every
// instruction set, thread count and tile boundary through these.

#ifndef TRO_CC_PYTHON_MAPS_H_
#define TRO_CC_PYTHON_MAPS_H_

#include <optional>
#include <string>
#include <vector>

#include "cc/python/common.h"

namespace tro {

using OptionalArray = std::optional<py::array>;
using Shape = std::vector<py::ssize_t>;

inline py::list DescribeMaps() {
  using py::literals::operator""_a;
  py::list rows;
  for (const MapInfo& op : kMaps) {
    rows.append(py::dict("key"_a = op.key, "type"_a = op.name,
                         "elements"_a = op.elements.size(),
                         "has_parameter"_a = op.has_parameter(),
                         "per_slice"_a = op.per_slice.size(),
                         "per_position"_a = std::vector<std::string>(
                             op.per_position.names,
                             op.per_position.names + op.per_position.size())));
  }
  return rows;
}

inline Shape ShapeOf(const py::array& array) {
  return {array.shape(), array.shape() + array.ndim()};
}

inline DType FloatTypeOf(const py::array& array) {
  const DType type = ParseDType(py::str(array.dtype()));
  if (!IsRealFloat(type)) throw py::type_error("arrays must be real floats");
  return type;
}

inline void Require(bool holds, const char* message) {
  if (!holds) throw py::value_error(message);
}

inline const void* DenseData(const py::array& array) {
  Require(array.flags() & py::array::c_style, "arrays must be contiguous");
  return array.data();
}

inline const MapInfo& ParseMap(const std::string& key) {
  std::map<std::string, const MapInfo*> ops;
  for (const MapInfo& op : kMaps) ops[op.key] = &op;
  return *Find(ops, "kind", key);
}

inline py::list MapArrays(const std::string& kind,
                          const std::vector<py::array>& elements,
                          const std::vector<int64_t>& reduced,
                          const std::vector<py::array>& given,
                          const std::vector<OptionalArray>& positions,
                          const OptionalArray& where, double parameter,
                          int threads, const Sizes& sizes) {
  const MapInfo& op = ParseMap(kind);
  Require(std::array{elements.size(), given.size(), positions.size()} ==
              std::array<size_t, 3>{size_t(op.elements.size()),
                                    size_t(op.per_slice.size()),
                                    size_t(op.per_position.size())},
          "this kind takes another number of arrays");
  MapProblem problem{};
  MapSpec& spec = problem.spec;
  spec = {parameter, op.kind, FloatTypeOf(elements[0]), {},
          {},        {},      where.has_value()};
  std::vector<Axis> axes = AxesOf(elements[0], reduced);
  Shape of_slices;
  Shape of_positions;
  for (const Axis& axis : axes) {
    of_slices.push_back(axis.reduced ? 1 : axis.size);
    if (axis.reduced) of_positions.push_back(axis.size);
  }

  py::list outputs;
  const auto add_output = [&](const py::array& like, const Shape& shape) {
    py::array output(like.dtype(), shape);
    outputs.append(output);
    return output;
  };
  for (size_t i = 0; i < elements.size(); ++i) {
    Require(FloatTypeOf(elements[i]) == spec.type,
            "elements must have one dtype");
    problem.operands[i] = Describe(elements[i], i, axes);
  }
  for (int i = 0; i < op.array_count(); ++i) {
    py::array output = add_output(elements[0], ShapeOf(elements[0]));
    Describe(output, kMapOutput, axes);
    problem.outputs[i] = output.mutable_data();
  }
  for (size_t i = 0; i < given.size(); ++i) {
    spec.slice_type = FloatTypeOf(given[0]);
    Require(FloatTypeOf(given[i]) == spec.slice_type,
            "given must have one dtype");
    problem.operands[kFirstGiven + i] =
        Describe(given[i], kFirstGiven + i, axes);
    if (!op.gives_every_gradient()) continue;
    problem.slice_output = add_output(given[i], of_slices).mutable_data();
  }
  for (size_t i = 0; i < positions.size(); ++i) {
    if (!positions[i]) continue;
    Require(ShapeOf(*positions[i]) == of_positions,
            "positions must have the reduced sizes");
    spec.has_position[i] = 1;
    spec.position_types[i] = FloatTypeOf(*positions[i]);
    problem.positions[i] = DenseData(*positions[i]);
    if (!op.gives_every_gradient()) continue;
    problem.position_outputs[i] =
        add_output(*positions[i], of_positions).mutable_data();
  }
  if (where) problem.operands[kMask] = DescribeMask(*where, axes);
  problem.axes = axes.data();
  problem.rank = axes.size();
  RunOnArrays(problem, sizes, threads);
  return outputs;
}

inline py::tuple ClipArrays(const std::vector<py::array>& inputs, double limit,
                            int threads, const Sizes& sizes) {
  std::vector<py::array> outputs;
  std::vector<ListArray> arrays;
  for (const py::array& input : inputs) {
    outputs.emplace_back(input.dtype(), ShapeOf(input));
    arrays.push_back({DenseData(input), outputs.back().mutable_data(),
                      input.size(), FloatTypeOf(input), 1});
  }
  double norm;
  RunOnArrays(
      ListProblem{ListKind::kClipByGlobalNorm, DType::kFloat64, arrays.data(),
                  static_cast<int64_t>(arrays.size()), limit, &norm},
      sizes, threads);
  return py::make_tuple(outputs, norm);
}

inline py::array PairArrays(const std::string& kind, const py::array& a,
                            const py::array& b, const OptionalArray& upstream,
                            bool of_b, double parameter, int threads,
                            const Sizes& sizes) {
  const DType type = FloatTypeOf(a);
  Require(a.ndim() == 3 && b.ndim() == 3 && a.size() > 0 && b.size() > 0 &&
              a.shape(0) == b.shape(0) && a.shape(2) == b.shape(2) &&
              FloatTypeOf(b) == type,
          "a and b must be [batch, n, d] and [batch, m, d], of one dtype");
  const Shape of_pairs = {a.shape(0), a.shape(1), b.shape(1)};
  Require(!upstream || (ShapeOf(*upstream) == of_pairs &&
                        FloatTypeOf(*upstream) == type),
          "upstream must be like the distances");
  py::array output(a.dtype(), upstream ? ShapeOf(of_b ? b : a) : of_pairs);
  const Axis batch{a.shape(0),
                   0,
                   {a.shape(1) * a.shape(2), b.shape(1) * b.shape(2),
                    a.shape(1) * b.shape(1)}};
  RunOnArrays(PairProblem{{ParseOp(kind).kind, type, type, BitsPerPart(type),
                           parameter},
                          &batch,
                          1,
                          {a.shape(1), b.shape(1)},
                          a.shape(2),
                          b.shape(1),
                          {DenseData(a), DenseData(b)},
                          upstream ? DenseData(*upstream) : nullptr,
                          upstream.has_value(),
                          of_b,
                          output.mutable_data()},
              sizes, threads);
  return output;
}

inline void DefineMaps(py::module_& module) {
  using py::literals::operator""_a;
  module.def("maps", DescribeMaps);
  module.def("map", MapArrays, "kind"_a, "elements"_a, "axes"_a, py::kw_only(),
             "given"_a = py::tuple(), "positions"_a = py::tuple(),
             "where"_a = py::none(), "parameter"_a = 0.0, "threads"_a = 1,
             "sizes"_a = Sizes());
  module.def("clip_list", ClipArrays, "arrays"_a, "limit"_a, py::kw_only(),
             "threads"_a = 1, "sizes"_a = Sizes());
  module.def("pairs", PairArrays, "kind"_a, "a"_a, "b"_a, py::kw_only(),
             "upstream"_a = py::none(), "of_b"_a = false, "parameter"_a = 0.0,
             "threads"_a = 1, "sizes"_a = Sizes());
}

}  // namespace tro

#endif  // TRO_CC_PYTHON_MAPS_H_
