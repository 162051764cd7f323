// The pybind11 functions for the segment traversal.

#ifndef TRO_CC_PYTHON_SEGMENTS_H_
#define TRO_CC_PYTHON_SEGMENTS_H_

#include <optional>
#include <string>
#include <vector>

#include "cc/python/maps.h"

namespace tro {

using Ids = py::array_t<int64_t, py::array::c_style | py::array::forcecast>;

inline bool IsMatrix(const py::array& array, int64_t rows, int64_t width) {
  return ShapeOf(array) == Shape{rows, width} &&
         (array.flags() & py::array::c_style);
}

// `given` holds segment ids if `segments` has a value, and otherwise row
// splits. `length` is the dense length of a sparse tensor's segments, or 0.
inline Groups GroupsOf(const py::array& x, const Ids& given,
                       std::optional<int64_t> segments, double length) {
  Require(x.ndim() == 2 &&
              IsMatrix(x, segments ? given.size() : x.shape(0), x.shape(1)),
          "x must be a contiguous matrix, with a row for each id");
  Require(length == 0 || (x.shape(1) == 1 && length >= 1 && length < 1e300),
          "a length must be at least 1, and x must then have one column");
  Groups groups{};
  groups.grouping = segments ? Grouping::kIds : Grouping::kSplits;
  groups.type = DType::kInt64;
  groups.data = given.data();
  groups.rows = x.shape(0);
  groups.segments = segments.value_or(given.size() - 1);
  Require(groups.segments >= 0, "the number of segments is negative");
  return groups;
}

inline py::object ReduceSegments(const std::string& kind, const py::array& x,
                                 const Ids& groups,
                                 std::optional<int64_t> segments,
                                 double parameter, double length, int threads,
                                 const Sizes& sizes) {
  const OpInfo& op = ParseOp(kind);
  Require(op.element_count() == 1 && !op.Has(kFindsPosition),
          "kind must name a reduction of one input to a value");
  const DType type = ParseDType(py::str(x.dtype()));
  SegmentProblem problem{};
  problem.spec = {op.kind, type, type, BitsPerPart(type), parameter};
  problem.groups = GroupsOf(x, groups, segments, length);
  problem.width = x.shape(1);
  problem.input = x.data();
  problem.length = length;
  py::tuple outputs(op.slice_result_count());
  for (size_t i = 0; i < outputs.size(); ++i) {
    py::array output(x.dtype(), Shape{problem.groups.segments, x.shape(1)});
    problem.outputs[i] = output.mutable_data();
    outputs[i] = output;
  }
  RunOnArrays(problem, sizes, threads);
  return outputs.size() == 1 ? py::object(outputs[0]) : py::object(outputs);
}

inline py::array MapSegments(const std::string& kind,
                             const std::vector<py::array>& elements,
                             const Ids& groups, std::optional<int64_t> segments,
                             const std::vector<py::array>& given,
                             double parameter, double length, int threads,
                             const Sizes& sizes) {
  const OpInfo& op = ParseOp(kind, Family::kMap);
  Require(elements.size() == size_t(op.element_count()) &&
              given.size() == size_t(op.operands.Count(Role::kPerSlice)),
          "this kind takes another number of arrays");
  const py::array& x = elements[0];
  SegmentMapProblem problem{};
  problem.spec = {parameter, op.kind, FloatTypeOf(x), {}, {}, {}, {}, 0};
  problem.groups = GroupsOf(x, groups, segments, length);
  problem.width = x.shape(1);
  problem.length = length;
  for (size_t i = 0; i < elements.size(); ++i) {
    Require(FloatTypeOf(elements[i]) == problem.spec.type &&
                IsMatrix(elements[i], x.shape(0), x.shape(1)),
            "elements must be alike");
    problem.elements[i] = elements[i].data();
  }
  for (size_t i = 0; i < given.size(); ++i) {
    problem.spec.slice_types[i] = FloatTypeOf(given[i]);
    problem.is_scalar[i] = given[i].ndim() == 0;
    Require(problem.is_scalar[i] ||
                IsMatrix(given[i], problem.groups.segments, x.shape(1)),
            "given must be scalars or [segments, columns]");
    problem.per_slice[i] = given[i].data();
  }
  py::array output(x.dtype(), ShapeOf(x));
  problem.output = output.mutable_data();
  RunOnArrays(problem, sizes, threads);
  return output;
}

// The result has the shape and the dtype of `x`.
inline py::array SpreadSegments(const py::array& values, const py::array& x,
                                const Ids& groups,
                                std::optional<int64_t> segments, bool averages,
                                int threads, const Sizes& sizes) {
  const Groups rows = GroupsOf(x, groups, segments, 0);
  Require(IsMatrix(values, rows.segments, x.shape(1)),
          "values must be [segments, columns]");
  py::array output(x.dtype(), ShapeOf(x));
  RunOnArrays(
      SpreadProblem{rows, x.shape(1), averages, FloatTypeOf(values),
                    FloatTypeOf(x), values.data(), output.mutable_data()},
      sizes, threads);
  return output;
}

inline void DefineSegments(py::module_& module) {
  using py::literals::operator""_a;
  module.def("segments", ReduceSegments, "kind"_a, "x"_a, "groups"_a,
             "segments"_a = py::none(), py::kw_only(), "parameter"_a = 0.0,
             "length"_a = 0.0, "threads"_a = 1, "sizes"_a = Sizes());
  module.def("map_segments", MapSegments, "kind"_a, "elements"_a, "groups"_a,
             "segments"_a = py::none(), py::kw_only(), "given"_a = py::tuple(),
             "parameter"_a = 0.0, "length"_a = 0.0, "threads"_a = 1,
             "sizes"_a = Sizes());
  module.def("spread", SpreadSegments, "values"_a, "x"_a, "groups"_a,
             "segments"_a = py::none(), py::kw_only(), "averages"_a = false,
             "threads"_a = 1, "sizes"_a = Sizes());
}

}  // namespace tro

#endif  // TRO_CC_PYTHON_SEGMENTS_H_
