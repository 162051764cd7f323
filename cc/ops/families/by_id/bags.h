// The families of ops that look rows up by id: bags, and dot products of rows.
// Their shape functions and all their kernels share the checks here.

#ifndef TRO_CC_OPS_FAMILIES_BY_ID_BAGS_H_
#define TRO_CC_OPS_FAMILIES_BY_ID_BAGS_H_

#include <vector>

#include "cc/ops/cpu_kernel.h"
#include "cc/ops/shape_handles.h"

namespace tro {

// What a node's attributes say. The problem has no sizes and no arrays yet.
absl::StatusOr<BagProblem> ReadBagSignature(const Node& node,
                                            const Attrs& attrs);

// The node's inputs, by index.
struct BagPorts {
  explicit BagPorts(const Node& node);

  int ids;
  int weights;  // It may be Ports::kAbsent.
  int table;
  int groups;
  int count;
  int max_norm;
};

// Checks the shapes of the inputs, and gives the problem its sizes.
absl::StatusOr<BagProblem> SizeBagProblem(BagProblem signature,
                                          const Node& node,
                                          absl::Span<const Dims> shapes,
                                          const tf::Tensor& count,
                                          const tf::Tensor& max_norm);

// The elements in each row of a table.
absl::StatusOr<int64_t> RowWidth(const Dims& table);

// The shape of an array with `rows` rows like those of the table.
inline Dims WithRows(int64_t rows, Dims table) {
  table[0] = rows;
  return table;
}

// Runs the CPU kernels, and says in the user's terms what they refuse.
absl::Status RunBags(const BagProblem& problem, const Executor& executor);

absl::Status InferBagShapes(const Node& node, InferenceContext* c);
tf::OpKernel* MakeCpuBagKernel(tf::OpKernelConstruction* ctx);

// Checks the inputs of TroRowDots. The problem has no arrays yet.
absl::StatusOr<RowDotProblem> SizeRowDotProblem(const Node& node,
                                                absl::Span<const Dims> shapes);
// Takes the arrays in the order of the node's inputs.
absl::Status RunRowDots(RowDotProblem problem, const void* const* inputs,
                        void* output, const Executor& executor);

absl::Status InferRowDotShapes(const Node& node, InferenceContext* c);
tf::OpKernel* MakeCpuRowDotKernel(tf::OpKernelConstruction* ctx);

}  // namespace tro

#endif  // TRO_CC_OPS_FAMILIES_BY_ID_BAGS_H_
