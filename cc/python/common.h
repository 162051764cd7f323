// What the functions of the pybind11 module share: the kernels in use, and the
// reading of arguments.

#ifndef TRO_CC_PYTHON_COMMON_H_
#define TRO_CC_PYTHON_COMMON_H_

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <new>
#include <string>
#include <vector>

#include "cc/cpu/bags/bags.h"
#include "cc/cpu/dispatch.h"
#include "cc/cpu/ids/keys.h"
#include "cc/cpu/lists/list.h"
#include "cc/cpu/map/map.h"
#include "cc/cpu/pairs/as_pairs.h"
#include "cc/cpu/pairs/pairs.h"
#include "cc/cpu/reduce/reduce.h"
#include "cc/cpu/scan/scan.h"
#include "cc/cpu/segments/segments.h"
#include "cc/python/thread_pool.h"

namespace tro {

namespace py = pybind11;
using cpu::InstructionSet;
using cpu::SupportedInstructionSets;

inline std::atomic<const InstructionSet*> current{
    &SupportedInstructionSets().back()};
inline std::atomic<int64_t> calls{0};

// Gives the problem to the traversal that suits it.
template <typename P>
const char* Compute(const P& problem, const cpu::Tuning& tuning,
                    const Executor& executor) try {
  calls.fetch_add(1, std::memory_order_relaxed);
  const cpu::Backend& backend = *current.load()->backend;
  if constexpr (std::is_same_v<P, Problem>) {
    std::vector<Axis> batch;
    if (const auto pairs = cpu::AsPairs(problem, batch))
      return cpu::Compute(backend, *pairs, tuning, executor);
    return cpu::Reduction(backend, problem, tuning).Compute(executor);
  } else {
    if constexpr (std::is_same_v<P, SegmentProblem>) {
      if (const auto bags = cpu::AsBags(problem))
        return cpu::Compute(backend, *bags, tuning, executor);
    }
    return cpu::Compute(backend, problem, tuning, executor);
  }
} catch (const std::bad_alloc&) {
  return kOutOfMemory;
}

template <typename T>
T Find(const std::map<std::string, T>& table, const std::string& what,
       const std::string& name) {
  if (const auto it = table.find(name); it != table.end()) return it->second;
  std::string names;
  for (const auto& entry : table) names += " " + entry.first;
  throw py::value_error(what + " is '" + name + "'; allowed:" + names);
}

inline const OpInfo& ParseOp(const std::string& key,
                             Family family = Family::kReduction) {
  std::map<std::string, const OpInfo*> ops;
  for (const OpInfo& op : kOps) {
    if (op.family == family) ops[op.key] = &op;
  }
  return *Find(ops, "kind", key);
}

inline DType ParseDType(const std::string& name) {
  std::map<std::string, DType> types;
  for (const DTypeInfo& type : kDTypes) {
    types[type.name] = static_cast<DType>(&type - kDTypes);
  }
  return Find(types, "dtype", name);
}

using Sizes = std::map<std::string, int64_t>;

inline cpu::Tuning ParseTuning(const Sizes& sizes) {
  cpu::Tuning tuning;
  const std::map<std::string, int64_t*> fields = {
      {"serial_steps", &tuning.serial_steps},
      {"row_length", &tuning.row_length},
      {"row_tile_bytes", &tuning.row_tile_bytes},
      {"column_lanes", &tuning.column_lanes},
      {"column_tile_elements", &tuning.column_tile_elements},
      {"staged_elements", &tuning.staged_elements},
      {"short_row", &tuning.short_row},
      {"serial_tiles", &tuning.serial_tiles},
      {"chunk_elements", &tuning.chunk_elements},
      {"chunk_steps", &tuning.chunk_steps},
      {"task_elements", &tuning.task_elements},
      {"parallel_elements", &tuning.parallel_elements},
      {"map_row_bytes", &tuning.map_row_bytes},
      {"map_column_bytes", &tuning.map_column_bytes},
      {"map_piece_bytes", &tuning.map_piece_bytes},
      {"map_resident_bytes", &tuning.map_resident_bytes},
      {"map_column_steps", &tuning.map_column_steps},
      {"map_few_tiles", &tuning.map_few_tiles},
      {"map_shared_elements", &tuning.map_shared_elements},
      {"hashed_rows", &tuning.hashed_rows},
      {"table_bytes", &tuning.table_bytes},
      {"list_task_elements", &tuning.list_task_elements},
      {"bag_entries", &tuning.bag_entries},
      {"scan_chunk_elements", &tuning.scan_chunk_elements},
      {"scan_serial_steps", &tuning.scan_serial_steps},
      {"scan_short_row", &tuning.scan_short_row},
      {"scan_slab_rows", &tuning.scan_slab_rows},
      {"pair_depth", &tuning.pair_depth}};
  for (const auto& [name, size] : sizes) {
    // The plan divides some of them by 8.
    if (size < (name == "staged_elements" ? 8 : 1) || size > 1 << 30) {
      throw py::value_error("the size " + name + " is out of range");
    }
    *Find(fields, "a size", name) = size;
  }
  return tuning;
}

inline std::vector<Axis> AxesOf(const py::array& x,
                                const std::vector<int64_t>& reduced) {
  std::vector<Axis> axes;
  for (py::ssize_t a = 0; a < x.ndim(); ++a) {
    axes.push_back({x.shape(a), 0, {}});
  }
  for (const int64_t a : reduced) {
    if (a < 0 || a >= x.ndim() || axes[a].reduced) {
      throw py::value_error("axes must be distinct and in [0, x.ndim)");
    }
    axes[a].reduced = 1;
  }
  return axes;
}

// Sets an operand's strides, and returns its data.
inline const void* Describe(const py::array& array, int operand,
                            std::vector<Axis>& axes) {
  const auto same_size = [](const Axis& axis, py::ssize_t size) {
    return axis.size == size;
  };
  if (!std::equal(axes.begin(), axes.end(), array.shape(),
                  array.shape() + array.ndim(), same_size)) {
    throw py::value_error("all arrays must have the shape of the first");
  }
  for (py::ssize_t a = 0; a < array.ndim(); ++a) {
    if (array.strides(a) < 0 || array.strides(a) % array.itemsize() != 0) {
      throw py::value_error("strides must be whole elements and not negative");
    }
    axes[a].stride[operand] = array.strides(a) / array.itemsize();
  }
  return array.data();
}

inline const void* DescribeMask(const py::array& where, std::vector<Axis>& axes,
                                int operand = kMask) {
  if (where.dtype().kind() != 'b') throw py::type_error("where is not bool");
  return Describe(where, operand, axes);
}

template <typename P>
void RunOnArrays(const P& problem, const Sizes& sizes, int threads) {
  const cpu::Tuning tuning = ParseTuning(sizes);
  const char* error;
  {
    const py::gil_scoped_release release;
    error = Compute(problem, tuning, ThreadPool::Lend(threads));
  }
  if (error != nullptr) throw py::value_error(error);
}

}  // namespace tro

#endif  // TRO_CC_PYTHON_COMMON_H_
