// The slices of one reduction that is being compiled. A Slices is all that the
// hooks of an XlaReduction know of the problem. It is immutable, so the hooks
// cannot pass anything to each other through it.

#ifndef TRO_CC_TF2XLA_HLO_SLICES_H_
#define TRO_CC_TF2XLA_HLO_SLICES_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "cc/cpu/api.h"
#include "cc/tf2xla/hlo/dynamic_sizes.h"
#include "cc/tf2xla/hlo/math.h"

namespace tro {

// The accumulators of a reduction, all of one shape.
using State = std::vector<XlaOp>;
using Reducer = std::function<State(const State&, const State&)>;
// Changes the form of a state, or its types, and keeps its meaning.
using Carrier = std::function<State(const State&)>;

// Which of XLA's back ends the HLO is shaped for.
enum class Target { kCpu, kGpu };

// The reducer as an XLA computation, on scalars of the types of `identity`.
xla::XlaComputation BuildComputation(xla::XlaBuilder* parent,
                                     const State& identity,
                                     const Reducer& reducer);

// Whether any of these flags is true, as a scalar.
XlaOp AnyOf(XlaOp flags);
inline XlaOp AllOf(XlaOp flags) { return xla::Not(AnyOf(xla::Not(flags))); }

class Slices {
 public:
  // `dims` are static. `mask` has them too, or is not valid.
  Slices(xla::XlaBuilder* builder, Target target, const Spec& spec,
         std::vector<int64_t> dims, std::vector<bool> reduced, XlaOp mask)
      : builder_(builder),
        target_(target),
        spec_(spec),
        dims_(std::move(dims)),
        reduced_(std::move(reduced)),
        mask_(mask) {}
  Slices(const Slices&) = default;
  virtual ~Slices() = default;

  xla::XlaBuilder* builder() const { return builder_; }
  bool on_gpu() const { return target_ == Target::kGpu; }
  const Spec& spec() const { return spec_; }
  const std::vector<bool>& reduced() const { return reduced_; }
  XlaOp mask() const { return mask_; }
  // Whether the result needs all of float64's accuracy, leaving none to spare.
  bool precise() const { return spec_.accuracy_bits > 32; }

  XlaOp Constant(double value, xla::PrimitiveType type = xla::F64) const {
    return xla::ConvertElementType(xla::ConstantR0(builder_, value), type);
  }

  // Reduces the unmasked elements. No more than `block` of them (0: any number)
  // are combined in series, whatever order the backend chooses. `carry` is
  // applied once, to the results of the first round of blocks.
  virtual State Reduce(State elements, State identity, const Reducer& reducer,
                       int64_t block, const Carrier& carry = nullptr) const;
  // The same in blocks of kGpuBlock, for a state of which each field merges by
  // itself until it is carried.
  virtual State ReduceFieldwise(State elements, State identity,
                                const Reducer& reducer,
                                const Carrier& carry) const;
  // The same for a short last axis, with `reducer` applied to whole slices.
  State ReduceUnrolled(State elements, const State& identity,
                       const Reducer& reducer) const;

  // Whether Reduce must sort the elements, unless it can scatter them. Sums and
  // ReduceFieldwise are then much cheaper.
  virtual bool scatters() const { return false; }
  // The sum of each of these float64 arrays. Slices that scatter can make it
  // `precise`: accurate to float64, with no overflow on the way.
  virtual Arrays Sums(Arrays terms, bool precise) const;

  // The number of unmasked elements as float64, their maximum and their
  // minimum, in the shape of the result. Largest and Smallest each cost a pass
  // over the input, and may overlook NaN.
  virtual XlaOp Count() const;
  XlaOp Largest(XlaOp x) const;
  XlaOp Smallest(XlaOp x) const;
  // How many elements a slice has, masked or not.
  int64_t Length() const;
  // Each element's position along the only reduced axis, as a Counter.
  XlaOp Positions() const;
  // From the shape of the result to that of the input.
  virtual XlaOp Broadcast(XlaOp x) const;
  // `x`, with `fill` for each element that is in no slice.
  virtual XlaOp Kept(XlaOp x, double fill) const;
  // The narrowest type that counts a slice's elements.
  virtual xla::PrimitiveType Counter() const { return CounterFor(Length()); }

 protected:
  // The elements, with the identity in place of each masked one.
  State Masked(State elements, const State& identity) const;

 private:
  xla::XlaBuilder* const builder_;
  const Target target_;
  const Spec spec_;
  const std::vector<int64_t> dims_;
  const std::vector<bool> reduced_;
  const XlaOp mask_;
};

// The slices of an input of this shape, at its bounds. The padding of a dynamic
// dimension counts as more masked elements. `mask` may be invalid.
Slices SlicesOf(Target target, const Spec& spec, XlaOp input, XlaOp mask,
                const std::vector<bool>& reduced);

}  // namespace tro

#endif  // TRO_CC_TF2XLA_HLO_SLICES_H_
