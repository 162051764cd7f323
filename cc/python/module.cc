// tf_reduce_ops._cpu: exposes the table of ops, picks the instruction set,
// gives the op library its CPU kernels, and runs those kernels on NumPy arrays.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "cc/cpu/parallel.h"
#include "cc/python/bags.h"
#include "cc/python/common.h"
#include "cc/python/maps.h"
#include "cc/python/scans.h"
#include "cc/python/segments.h"
#include "cc/python/table.h"

namespace tro {
namespace {

template <typename P>
const char* ComputeAsTuned(const P& problem, const Executor& executor) {
  return Compute(problem, cpu::Tuning(), executor);
}

constexpr CpuApi kApi{kCpuApiVersion, ComputeAsTuned, ComputeAsTuned,
                      ComputeAsTuned, ComputeAsTuned, ComputeAsTuned,
                      ComputeAsTuned, ComputeAsTuned, ComputeAsTuned,
                      ComputeAsTuned, ComputeAsTuned, ComputeAsTuned,
                      ComputeAsTuned};

void UseInstructionSet(const std::string& name) {
  std::map<std::string, const InstructionSet*> sets;
  for (const auto& set : SupportedInstructionSets()) sets[set.name] = &set;
  current = Find(sets, "the instruction set", name);
}

// Returns a problem with no outputs yet. It points into `axes`, which this
// fills.
Problem MakeProblem(const std::string& kind, const py::array& x,
                    const std::vector<int64_t>& reduced,
                    const std::optional<py::array>& where,
                    const std::optional<py::array>& other,
                    const py::dtype& result, double parameter,
                    std::vector<Axis>& axes) {
  Problem problem{};
  Spec& spec = problem.spec;
  const OpInfo& op = ParseOp(kind);
  spec = {op.kind, ParseDType(py::str(x.dtype())), ParseDType(py::str(result)),
          0, parameter};
  spec.accuracy_bits =
      std::max(BitsPerPart(spec.input), BitsPerPart(spec.result));
  const Domain domain = op.operands.Has(Role::kParameter)
                            ? op.operands.Find(Role::kParameter).domain
                            : Domain::kAny;
  if (const char* allowed = RefuseParameter(domain, parameter)) {
    throw py::value_error(std::string("parameter is refused; ") + allowed);
  }
  if (op.element_count() == 2 && !other) {
    throw py::type_error("this kind has two inputs, so it needs `other`");
  }

  axes = AxesOf(x, reduced);
  problem.operands[0] = Describe(x, 0, axes);
  if (where) problem.operands[kMask] = DescribeMask(*where, axes);
  if (other) {
    if (ParseDType(py::str(other->dtype())) != spec.input) {
      throw py::type_error("other must have the dtype of x");
    }
    problem.operands[1] = Describe(*other, 1, axes);
    if (op.element_count() == 1) problem.formula = kDifference;
  }
  problem.axes = axes.data();
  problem.rank = axes.size();
  return problem;
}

py::object ReduceArray(const std::string& kind, const py::array& x,
                       const std::vector<int64_t>& reduced,
                       const std::optional<py::array>& where,
                       const std::optional<py::array>& other,
                       const py::object& dtype, double parameter, int threads,
                       const Sizes& sizes) {
  const py::dtype result =
      dtype.is_none() ? x.dtype() : py::dtype::from_args(dtype);
  std::vector<Axis> axes;
  Problem problem =
      MakeProblem(kind, x, reduced, where, other, result, parameter, axes);
  std::vector<py::ssize_t> shape;
  for (const Axis& axis : axes) {
    if (!axis.reduced) shape.push_back(axis.size);
  }
  py::tuple outputs(InfoOf(problem.spec.kind).slice_result_count());
  for (size_t i = 0; i < outputs.size(); ++i) {
    py::array output(result, shape);
    problem.outputs[i] = output.mutable_data();
    outputs[i] = output;
  }
  RunOnArrays(problem, sizes, threads);
  return outputs.size() == 1 ? py::object(outputs[0]) : py::object(outputs);
}

py::array_t<int64_t> TilesOf(const cpu::Space& space) {
  py::array_t<int64_t> tiles({space.tiles(), int64_t{2}});
  for (int64_t t = 0; t < space.tiles(); ++t) {
    tiles.mutable_at(t, 0) = space.tile(t).begin;
    tiles.mutable_at(t, 1) = space.tile(t).size;
  }
  return tiles;
}

py::dict DescribePlan(const std::string& kind, const py::array& x,
                      const std::vector<int64_t>& reduced,
                      const std::optional<py::array>& where,
                      const std::optional<py::array>& other,
                      const Sizes& sizes) {
  using py::literals::operator""_a;
  std::vector<Axis> axes;
  const cpu::Reduction reduction(
      *current.load()->backend,
      MakeProblem(kind, x, reduced, where, other, x.dtype(), 0, axes),
      ParseTuning(sizes));
  if (x.size() == 0 || reduction.Refusal() != nullptr) {
    throw py::value_error("there is no plan without elements or a kernel");
  }
  const cpu::Plan plan = reduction.PlanFor(cpu::RangeStatus::kInRange);
  const char* layouts[] = {"rows", "columns", "gathered"};
  return py::dict("layout"_a = layouts[static_cast<int>(plan.layout)],
                  "in_place"_a = plan.in_place, "lanes"_a = TilesOf(plan.lanes),
                  "steps"_a = TilesOf(plan.steps),
                  "lanes_per_output"_a = plan.lanes_per_output,
                  "replicas"_a = plan.replicas, "chunks"_a = plan.chunks,
                  "broken"_a = cpu::CheckInvariants(plan));
}

// Only reads the arrays, so that timing it measures memory bandwidth.
void Read(const std::vector<py::array>& arrays, int threads) {
  constexpr int64_t kChunk = 1 << 19;
  std::vector<std::pair<const char*, int64_t>> chunks;
  for (const py::array& array : arrays) {
    if (!(array.flags() & py::array::c_style)) {
      throw py::value_error("arrays must be contiguous");
    }
    for (int64_t at = 0; at < array.nbytes(); at += kChunk) {
      chunks.emplace_back(static_cast<const char*>(array.data()) + at,
                          std::min<int64_t>(kChunk, array.nbytes() - at));
    }
  }
  const py::gil_scoped_release release;
  cpu::ParallelFor(ThreadPool::Lend(threads), chunks.size(), [&](int64_t i) {
    current.load()->backend->read(chunks[i].first, chunks[i].second);
  });
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  module.doc() = "The CPU kernels of tf_reduce_ops.";
  module.def("api_address", [] { return reinterpret_cast<uintptr_t>(&kApi); });
  module.def("ops", DescribeOps);
  module.def("dtypes", [] {
    std::vector<std::string> names;
    for (const DTypeInfo& type : kDTypes) names.push_back(type.name);
    return names;
  });
  module.def("refuse_dtypes", [](const std::string& kind,
                                 const std::string& input,
                                 const std::string& result) {
    return RefuseDTypes(ParseOp(kind), ParseDType(input), ParseDType(result));
  });
  module.def("calls", [] { return calls.load(); });
  module.def("instruction_set", [] { return current.load()->name; });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const auto& set : SupportedInstructionSets()) {
      names.push_back(set.name);
    }
    return names;
  });
  module.def("use_instruction_set", UseInstructionSet, py::arg("name"));
  module.def("reduce", ReduceArray, py::arg("kind"), py::arg("x"),
             py::arg("axes"), py::kw_only(), py::arg("where") = py::none(),
             py::arg("other") = py::none(), py::arg("dtype") = py::none(),
             py::arg("parameter") = 0.0, py::arg("threads") = 1,
             py::arg("sizes") = Sizes());
  module.def("plan", DescribePlan, py::arg("kind"), py::arg("x"),
             py::arg("axes"), py::kw_only(), py::arg("where") = py::none(),
             py::arg("other") = py::none(), py::arg("sizes") = Sizes());
  module.def("read", Read, py::arg("arrays"), py::arg("threads") = 1);
  DefineMaps(module);
  DefineSegments(module);
  DefineBags(module);
  DefineScans(module);
}

}  // namespace tro
