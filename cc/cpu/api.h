// The interface of the CPU kernels. It is plain data and function pointers
// because it crosses between two binaries that different compilers may build:
// the Python extension, which holds the kernels, and the op library.

#ifndef TRO_CC_CPU_API_H_
#define TRO_CC_CPU_API_H_

#include <cstdint>

#include "cc/core/ops.h"

namespace tro {

// What to compute.
struct Spec {
  Kind kind;
  DType input;
  DType result;
  // The width of the float whose accuracy the result must have: 16, 32 or 64.
  int32_t accuracy_bits;
  double parameter;
};

// The operands are the arrays that a reduction reads. The first kMaxSources are
// its sources: the op's inputs, or else the inputs of a Formula. The last
// operand is a mask of one byte per element, which is zero for the elements to
// leave out.
inline constexpr int kMaxSources = 6;
// A map needs more places before the mask than a reduction does.
inline constexpr int kMask = kMaxElements + kMaxPerSlice + 1;
inline constexpr int kOperandCount = kMask + 1;
static_assert(kMaxSources <= kMask);

enum class Opcode : int32_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kNegate,
  kAbs,
  kSqrt,
};

// One operation of a formula. `left` and `right` number its arguments: i is
// source i, and kMaxSources + i is the value of an earlier term i.
struct Term {
  Opcode opcode;
  int32_t left;
  int32_t right;  // The same as `left` if there is one argument.
};

inline constexpr int kMaxTerms = 16;

// Elementwise arithmetic on the sources. The value of the last term serves as
// the input of an op that has one input. Each term is rounded to the input's
// type. A plain difference may be of any real float type, and any other formula
// must be of float32 or float64.
struct Formula {
  int32_t size;  // With no terms, the sources are the inputs themselves.
  Term terms[kMaxTerms];

  constexpr bool IsDifference() const {
    return size == 1 && terms[0].opcode == Opcode::kSubtract &&
           terms[0].left == 0 && terms[0].right == 1;
  }
};

inline constexpr Formula kDifference = {1, {{Opcode::kSubtract, 0, 1}}};

struct Axis {
  int64_t size;
  int64_t reduced;                // 0 or 1.
  int64_t stride[kOperandCount];  // In elements, not negative; 0 broadcasts.
};

struct Problem {
  Spec spec;
  const Axis* axes;
  int64_t rank;
  const void* operands[kOperandCount];  // Those that are absent are null.
  void* outputs[kMaxOutputs];           // Each is row-major over the kept axes.
  Formula formula = {};
};

// What a map is to compute. It has no padding, so that a custom call can carry
// its bytes.
struct MapSpec {
  double parameter;
  Kind kind;
  DType type;  // Of the elements.
  DType slice_types[kMaxPerSlice];
  DType slice_result_types[kMaxPerSlice];
  DType position_types[kMaxPerPosition];
  int32_t has_position[kMaxPerPosition];
  int64_t masked;

  // Whether the kernels get an array for this operand or result.
  constexpr bool HasArray(Role role, int nth) const {
    if (role == Role::kPerPosition) return has_position[nth];
    return role == Role::kMask ? masked : !IsCompileTimeConstant(role);
  }

  // Whether it sums the gradient of a per-position input across the slices.
  constexpr bool SumsAcross() const {
    return InfoOf(kind).results.Has(Role::kPerPosition) &&
           (has_position[0] || has_position[1]);
  }
};

// A map's strided operands are its elements, its per-slice inputs and its mask.
// Its axes also have strides for the element results, which are row-major.
inline constexpr int kFirstPerSlice = kMaxElements;
inline constexpr int kMapOutput = kFirstPerSlice + kMaxPerSlice;
static_assert(kMapOutput < kMask);

struct MapProblem {
  MapSpec spec;
  const Axis* axes;
  int64_t rank;
  const void* operands[kOperandCount];
  // Each is row-major over the reduced axes, as is its gradient below.
  const void* positions[kMaxPerPosition];
  void* outputs[kMaxElements];
  void* slice_outputs[kMaxPerSlice];  // Each is row-major over the kept axes.
  void* position_outputs[kMaxPerPosition];

  // The pointer to set for an array operand or a result. `nth` is its index
  // among the operands or results of that role.
  const void*& Input(Role role, int nth) {
    if (role == Role::kPerPosition) return positions[nth];
    return operands[StrideSlot(role, nth)];
  }
  void*& Output(Role role, int nth) {
    if (role == Role::kPerPosition) return position_outputs[nth];
    return role == Role::kPerSlice ? slice_outputs[nth] : outputs[nth];
  }

  // The place of a strided operand in `operands` and in Axis::stride.
  static constexpr int StrideSlot(Role role, int nth) {
    if (role == Role::kMask) return kMask;
    return role == Role::kPerSlice ? kFirstPerSlice + nth : nth;
  }
};

// The order in which a scan takes the elements of a slice.
struct ScanOrder {
  int32_t exclusive;  // Whether a result leaves out its own element.
  int32_t reverse;
  // For a recurrence that is not exclusive: each step adds its term, gives its
  // result, and only then multiplies by its factor. That is the transpose of
  // the usual step.
  int32_t terms_first;
  int32_t unused;  // Leaves no padding in a custom call's bytes.
};

// A scan's strided operands are its mask and its starts.
inline constexpr int kStarts = kMaxElements;

// One axis is reduced. The elements and the outputs are row-major over all the
// axes, and must not overlap.
struct ScanProblem {
  Spec spec;  // Its kind is the scan's.
  ScanOrder order;
  const Axis* axes;
  int64_t rank;
  const void* operands[kOperandCount];
  void* outputs[kMaxOutputs];
};

struct ListArray {
  const void* input;
  void* output;  // It is null for an array that is only measured.
  int64_t size;
  DType type;
  int32_t measured;  // Whether it counts towards the norm.
};

struct ListProblem {
  Kind kind;
  DType norm_type;
  const ListArray* arrays;
  int64_t size;
  double limit;
  void* norm;
};

// The distances between two sets of points, for each example of a batch. The
// spec's kind is the norm. `depth`, the number of coordinates of a point, is
// not zero.
struct PairProblem {
  Spec spec;
  // The axes of the batch. Their operands are the two sets and the matrix of
  // pairs, and a set that the examples share has a stride of 0.
  const Axis* axes;
  int64_t rank;
  int64_t sizes[2];
  int64_t depth;
  int64_t pitch;          // The elements from one row of pairs to the next.
  const void* points[2];  // Each example's are [its size, depth].
  // If `backward`, `upstream` has a gradient for each pair, and the output is
  // the gradient of points[side], in the same layout as those points. Otherwise
  // the output is the distances.
  const void* upstream;
  int64_t backward;
  int64_t side;
  void* output;
};
inline constexpr int kPairsOperand = 2;

// How the rows of a matrix are assigned to segments.
enum class Grouping : int32_t {
  kIds,     // An id for each row, in any order. A negative one drops its row.
  kSplits,  // The row at which each segment begins, and where the last ends.
  // The indices of a sparse tensor whose first axes are kept. They are refused
  // with kNotOrdered unless they are in range, in order and distinct.
  kIndices,
};

struct Groups {
  Grouping grouping;
  DType type;  // It is int64, or for ids perhaps int32.
  const void* data;
  int64_t rows;
  int64_t segments;
  // Whether an id that is too large drops its row, rather than being an error.
  int64_t drops;
  // For kIndices only: the dense shape, its rank, and how many leading axes are
  // kept.
  const int64_t* sizes;
  int64_t rank;
  int64_t kept;
  // For the int64 ids of bags only: if this is not 0, the ids are the first
  // column of a matrix with so many columns.
  int64_t columns;

  int64_t IdAt(int64_t row) const {
    if (columns > 0) row *= columns;
    return type == DType::kInt32 ? static_cast<const int32_t*>(data)[row]
                                 : static_cast<const int64_t*>(data)[row];
  }
};

// Reduces each column of each segment of a row-major matrix.
struct SegmentProblem {
  Spec spec;
  Groups groups;
  int64_t width;
  const void* input;
  void* outputs[kMaxOutputs];  // Each is [segments, width].
  // For sparse input, the number of elements in each segment, of which those
  // not stored are zeros. The width is then 1. For other input `length` is 0.
  double length;
  // If `has_empty`, this is the float result for a segment with no rows.
  double empty;
  int64_t has_empty;
};

// Runs the program of a map on each column of each segment. A row
// that is in no segment counts as masked.
struct SegmentMapProblem {
  MapSpec spec;
  Groups groups;
  int64_t width;
  double length;                       // As in SegmentProblem.
  const void* elements[kMaxElements];  // Each is [rows, width].
  const void*
      per_slice[kMaxPerSlice];  // Each is [segments, width], or a scalar.
  int64_t is_scalar[kMaxPerSlice];
  void* output;
  void* slice_output;  // It is [segments, width], or null if it is not wanted.
};

// Gives each row the values of its segment, and a dropped row zeros. That is
// the gradient of a sum, and with `averages` that of a mean.
struct SpreadProblem {
  Groups groups;  // They are ids or splits.
  int64_t width;
  int64_t averages;
  DType from;  // Both are real floats.
  DType to;
  const void* values;  // [segments, width]
  void* output;        // [rows, width]
};

// For each row of a matrix, the position of the first equal row.
struct OccurrenceProblem {
  const int64_t* keys;
  int64_t rows;  // Fewer than 2^31.
  int64_t columns;
  int32_t* positions;
  int64_t* repeats;  // Gets the number of rows that are not the first.
};

// For each index of a sparse tensor, its dot product with `strides`.
struct IndexProblem {
  Groups groups;
  const int64_t* strides;
  int64_t* ids;
};

// For each entry, the row of a row-major table that the entry's id names.
struct Lookup {
  const void* table;
  int64_t rows;
  // For a BagProblem this may be null. The entries are then the table's rows in
  // order, and its groups follow the rules of a SegmentProblem.
  const void* ids;
  DType type;     // A real float.
  DType id_type;  // Int32 or int64.

  int64_t IdAt(int64_t entry) const {
    return id_type == DType::kInt32 ? static_cast<const int32_t*>(ids)[entry]
                                    : static_cast<const int64_t*>(ids)[entry];
  }
};

// What a bag's weighted sum is divided by: 1, the sum of its weights, or the
// root of the sum of their squares. A divisor of 0 gives zeros.
enum class Combiner : int64_t { kSum, kMean, kSqrtN };

// Adds up the rows of each bag, each clipped to `max_norm` and weighted. The
// bags are the segments of `groups`, and its rows are the entries. Unless
// groups.drops, an entry in no bag is an error. The squares of the weights and
// of the clipped rows must fit float64.
struct BagProblem {
  Lookup lookup;
  Groups groups;  // They are ids or splits.
  int64_t must_be_sorted;
  int64_t width;
  Combiner combiner;
  double max_norm;
  const void* weights;  // Null stands for ones.
  DType weight_type;    // Float32 or float64.
  DType result;
  void* output;  // [bags, width]
  // If this is set, the output is one float64: the Euclidean norm of all the
  // bags' sums, which are never stored. The table must have 32 bits or fewer.
  int64_t measures;
};

// The dot product of two rows for each entry, or 0 if an id is out of range.
// The tables have one dtype.
struct RowDotProblem {
  Lookup sides[2];
  int64_t entries;
  int64_t width;
  double* output;
};

inline constexpr char kNoSuchRow[] = "an id is not a row of the table";
inline constexpr char kNoSuchElement[] = "an index is out of range";
inline constexpr char kNoSuchBag[] = "an entry is in no bag";
inline constexpr char kIdTooLarge[] = "a segment id is too large";
inline constexpr char kBadSplits[] = "the splits are out of order or of range";
inline constexpr char kNotOrdered[] = "the indices are not in order";

// Someone else's thread pool. The calling thread works too, and never waits for
// a task to start, so it may itself belong to the pool.
struct Executor {
  int64_t threads = 1;
  void* pool = nullptr;
  void (*schedule)(void* pool, void (*task)(void*), void* argument) = nullptr;
};

inline constexpr char kOutOfMemory[] = "out of memory";

// Raise the constant term with any change to the layouts or enumerators here or
// in cc/core. A new row of kOps changes the version by itself.
inline constexpr int64_t kCpuApiVersion = 10000 + std::size(kOps);

struct CpuApi {
  int64_t version;
  // Each returns null, or a static message saying why there is no result:
  // one of those above, or one that shows a fault in the caller or the
  // kernels.
  const char* (*reduce)(const Problem& problem, const Executor& executor);
  const char* (*map)(const MapProblem& problem, const Executor& executor);
  const char* (*list)(const ListProblem& problem, const Executor& executor);
  const char* (*pairs)(const PairProblem& problem, const Executor& executor);
  const char* (*segments)(const SegmentProblem& problem,
                          const Executor& executor);
  const char* (*segment_map)(const SegmentMapProblem& problem,
                             const Executor& executor);
  const char* (*spread)(const SpreadProblem& problem, const Executor& executor);
  const char* (*bags)(const BagProblem& problem, const Executor& executor);
  const char* (*row_dots)(const RowDotProblem& problem,
                          const Executor& executor);
  const char* (*scan)(const ScanProblem& problem, const Executor& executor);
  const char* (*occurrences)(const OccurrenceProblem& problem,
                             const Executor& executor);
  const char* (*indices)(const IndexProblem& problem, const Executor& executor);
};

}  // namespace tro

#endif  // TRO_CC_CPU_API_H_
