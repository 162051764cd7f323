// The portable lowering of a scan, which runs the hooks of a reduction.

#ifndef TRO_CC_TF2XLA_SCANS_PREFIXES_H_
#define TRO_CC_TF2XLA_SCANS_PREFIXES_H_

#include <vector>

#include "cc/tf2xla/hlo/slices.h"

namespace tro {

// The prefixes of an array's slices, as slices for the hooks. There is one for
// each element, so a result has the shape of the input.
class Prefixes : public Slices {
 public:
  // The second of three axes is scanned. `starts` and `mask` have these dims,
  // or are not valid.
  Prefixes(xla::XlaBuilder* builder, const Spec& spec,
           const std::vector<int64_t>& dims, ScanOrder order, XlaOp starts,
           XlaOp mask);

  // Merges in order, so the reducer need not commute. No element passes through
  // more than 2 log2(n) merges, so `block` is not needed.
  State Reduce(State elements, State identity, const Reducer& reducer,
               int64_t block, const Carrier& carry = nullptr) const override;

  // The two halves of Reduce. The first gives the state of the elements before
  // each one. The second merges in `own`, unless the scan is exclusive.
  State Before(State elements, const State& identity,
               const Reducer& reducer) const;
  State Including(const State& before, const State& own, const State& identity,
                  const Reducer& reducer) const;

 private:
  const ScanOrder order_;
  const XlaOp starts_;
};

}  // namespace tro

#endif  // TRO_CC_TF2XLA_SCANS_PREFIXES_H_
