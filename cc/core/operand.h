// How a row of the table in ops.h describes an op's operands and results.

#ifndef TRO_CC_CORE_OPERAND_H_
#define TRO_CC_CORE_OPERAND_H_

#include <initializer_list>

namespace tro {

// What an array is to its op. The role fixes the array's shape.
enum class Role {
  // A value for each element. Several such operands broadcast against each
  // other.
  kElement,
  // A value for each slice, such as a label or a clip limit. An operand
  // broadcasts to the elements' shape with the reduced axes made 1. A result
  // has that shape, except that a reduction may drop those axes.
  kPerSlice,
  // A value for each position within a slice, such as a layer norm's scale. It
  // has the sizes of the reduced axes, in ascending order of axis. Result i of
  // this role is the gradient of operand i.
  kPerPosition,
  kMask,       // False for the elements to leave out.
  kStarts,     // True for the first element of each row of a ragged scan.
  kAxes,       // The axes to reduce.
  kParameter,  // A float64 scalar, such as an epsilon.

  kMeasured,  // Arrays that count towards a list's norm and give no output.
  kPoints,    // A set of points, [..., n, d].
  kPerPair,   // A value for each pair of points, [..., n, m].

  kGroups,        // Segment ids, row splits or sparse indices.
  kSegmentCount,  // The number of segments.
  kDenseShape,    // That of a sparse tensor.

  kTable,     // Rows that are looked up by id, or a variable that holds them.
  kPerEntry,  // A vector with a value for each lookup, such as its id.

  kCondition,  // A bool scalar, which the host reads.
  kCount,      // This is how many roles there are.
};

// Whether XLA needs the value of such an operand while it compiles.
constexpr bool IsCompileTimeConstant(Role role) {
  return role == Role::kAxes || role == Role::kParameter ||
         role == Role::kSegmentCount;
}

// The dtypes that an operand may have.
struct DTypeClass {
  enum Set {
    kAny,
    kNumbers,     // Every DType.
    kFloats,      // Float16, bfloat16, float32 and float64.
    kWideFloats,  // Float32 and float64.
    kIndices,     // Int32 and int64.
    kBool,
    kFloat64,
    kInt32,
    kInt64,
    kVariable,  // The handle of a resource variable.
  };

  Set set;
  // For a set of several dtypes, the node's attribute that holds the choice.
  // Operands that name the same attribute have the same dtype.
  const char* attribute = nullptr;
  const char* default_value = nullptr;

  constexpr bool IsInteger() const {
    return set == kIndices || set == kInt32 || set == kInt64;
  }
};

// How many tensors an operand stands for.
enum class Arity { kOne, kOptional, kList, kNonEmptyList };

// The values that a parameter or a per-slice operand may have.
enum class Domain {
  kAny,
  kNotNegative,
  kNotZero,
  kPositiveOrInfinite,
  // A position in the slice, which must then lie along one axis. The eager CPU
  // kernel raises an error for one out of range, and the others give NaN.
  kPosition,
};

// One operand or result.
struct Operand {
  const char* name = nullptr;
  Role role = Role::kElement;
  DTypeClass dtypes = {DTypeClass::kAny};
  Arity arity = Arity::kOne;
  // For a list of one dtype, the attribute that holds its length. If a list has
  // none, `dtypes.attribute` holds a dtype for each of its tensors.
  const char* length = nullptr;
  Domain domain = Domain::kAny;
  // For a reduction's result: multiplying the input by s multiplies the result
  // by s^degree. The lowering uses this to undo a scaling of float64 input.
  int degree = 1;
};

// A list of operands or of results, in the order in which a node has them.
class Operands {
 public:
  constexpr Operands(std::initializer_list<Operand> list) {
    for (const Operand& operand : list) {
      each_[size_++] = operand;
      ++counts_[static_cast<int>(operand.role)];
    }
  }

  constexpr const Operand* begin() const { return each_; }
  constexpr const Operand* end() const { return each_ + size_; }

  constexpr int Count(Role role) const {
    return counts_[static_cast<int>(role)];
  }
  constexpr bool Has(Role role) const { return Count(role) > 0; }

  // Operand number `nth` of those with this role, which must exist.
  constexpr const Operand& Find(Role role, int nth = 0) const {
    const Operand* operand = each_;
    while (operand->role != role || nth-- > 0) ++operand;
    return *operand;
  }

  // The inverse of Find, for an operand of this list.
  constexpr int Ordinal(const Operand& operand) const {
    int nth = 0;
    for (const Operand* other = each_; other != &operand; ++other) {
      nth += other->role == operand.role;
    }
    return nth;
  }

 private:
  Operand each_[10] = {};
  int size_ = 0;
  int counts_[static_cast<int>(Role::kCount)] = {};
};

}  // namespace tro

#endif  // TRO_CC_CORE_OPERAND_H_
