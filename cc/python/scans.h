// The pybind11 function for the scan traversal.

#ifndef TRO_CC_PYTHON_SCANS_H_
#define TRO_CC_PYTHON_SCANS_H_

#include <optional>
#include <string>

#include "cc/python/common.h"

namespace tro {

// A recurrence takes its factors as `x`, and its terms as `other`.
inline py::object ScanArray(const std::string& kind, const py::array& x,
                            int64_t axis, bool exclusive, bool reverse,
                            bool terms_first,
                            const std::optional<py::array>& where,
                            const std::optional<py::array>& starts,
                            const std::optional<py::array>& other,
                            const py::object& dtype, bool from_one, int threads,
                            const Sizes& sizes) {
  const OpInfo& op = ParseOp(kind, Family::kScan);
  const py::dtype result =
      dtype.is_none() ? x.dtype() : py::dtype::from_args(dtype);
  Spec spec{op.kind, ParseDType(py::str(x.dtype())),
            ParseDType(py::str(result)), 0, static_cast<double>(from_one)};
  spec.accuracy_bits =
      std::max(BitsPerPart(spec.input), BitsPerPart(spec.result));
  std::vector<Axis> axes = AxesOf(x, {axis});
  ScanProblem problem{spec,        {exclusive, reverse, terms_first, 0},
                      axes.data(), x.ndim(),
                      {},          {}};
  if (other.has_value() != (op.element_count() == 2)) {
    throw py::type_error("`other` must be given for a recurrence alone");
  }
  for (int i = 0; i < op.element_count(); ++i) {
    const py::array& array = i == 0 ? x : *other;
    if (!(array.flags() & py::array::c_style) ||
        ParseDType(py::str(array.dtype())) != spec.input) {
      throw py::value_error("the inputs must be contiguous, and of one dtype");
    }
    problem.operands[i] = Describe(array, i, axes);
  }
  if (where) problem.operands[kMask] = DescribeMask(*where, axes);
  if (starts) problem.operands[kStarts] = DescribeMask(*starts, axes, kStarts);
  py::tuple outputs(op.results.Count(Role::kElement));
  for (size_t i = 0; i < outputs.size(); ++i) {
    py::array output(result, std::vector(x.shape(), x.shape() + x.ndim()));
    problem.outputs[i] = output.mutable_data();
    outputs[i] = output;
  }
  RunOnArrays(problem, sizes, threads);
  return outputs.size() == 1 ? py::object(outputs[0]) : py::object(outputs);
}

inline void DefineScans(py::module_& module) {
  using py::literals::operator""_a;
  module.def("scan", ScanArray, "kind"_a, "x"_a, "axis"_a, py::kw_only(),
             "exclusive"_a = false, "reverse"_a = false,
             "terms_first"_a = false, "where"_a = py::none(),
             "starts"_a = py::none(), "other"_a = py::none(),
             "dtype"_a = py::none(), "from_one"_a = false, "threads"_a = 1,
             "sizes"_a = Sizes());
}

}  // namespace tro

#endif  // TRO_CC_PYTHON_SCANS_H_
