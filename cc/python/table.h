// Shows the table of ops to Python, as the fields of the classes in _table.py.

#ifndef TRO_CC_PYTHON_TABLE_H_
#define TRO_CC_PYTHON_TABLE_H_

#include <iterator>
#include <utility>

#include "cc/python/common.h"

namespace tro {

inline constexpr const char* kFamilyNames[] = {
    "reduction", "map",  "scan",     "list",        "pairs",
    "segments",  "bags", "row_dots", "merged_norm", "first_occurrence",
    "check"};
inline constexpr const char* kRoleNames[] = {
    "element",     "per_slice", "per_position", "mask",
    "starts",      "axes",      "parameter",    "measured",
    "points",      "per_pair",  "groups",       "segment_count",
    "dense_shape", "table",     "per_entry",    "condition"};
inline constexpr const char* kArityNames[] = {"one", "optional", "list",
                                              "list"};
static_assert(std::size(kRoleNames) == static_cast<size_t>(Role::kCount));

// The traits that Python asks about.
inline constexpr std::pair<Trait, const char*> kTraitNames[] = {
    {kIntegerToInteger, "integer_to_integer"},
    {kComplexToComplex, "complex_to_complex"},
    {kLinear, "linear"},
    {kAverages, "averages"},
    {kStockEmptyIsZero, "stock_empty_is_zero"},
    {kStockEmptyIsLowest, "stock_empty_is_lowest"},
    {kStockEmptyIsHighest, "stock_empty_is_highest"},
    {kInfinitySpoilsAll, "infinity_spoils_all"},
    {kFindsPosition, "finds_position"},
    {kPoolsChannels, "pools_channels"}};

inline py::list DescribeOperands(const Operands& operands) {
  py::list rows;
  for (const Operand& operand : operands) {
    // The attribute that gives a list's length: an integer, or else the list of
    // its dtypes.
    const char* length =
        operand.length ? operand.length : operand.dtypes.attribute;
    rows.append(py::make_tuple(operand.name,
                               kRoleNames[static_cast<int>(operand.role)],
                               kArityNames[static_cast<int>(operand.arity)],
                               operand.dtypes.IsInteger(), length));
  }
  return rows;
}

inline py::list DescribeOps() {
  py::list rows;
  for (const OpInfo& op : kOps) {
    py::list traits;
    for (const auto& [trait, name] : kTraitNames) {
      if (op.Has(trait)) traits.append(name);
    }
    rows.append(py::make_tuple(
        op.key, op.name, kFamilyNames[static_cast<int>(op.family)],
        DescribeOperands(op.operands), DescribeOperands(op.results), traits));
  }
  return rows;
}

}  // namespace tro

#endif  // TRO_CC_PYTHON_TABLE_H_
