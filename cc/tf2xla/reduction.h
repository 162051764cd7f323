// The base class of every reduction's arithmetic under XLA.

#ifndef TRO_CC_TF2XLA_REDUCTION_H_
#define TRO_CC_TF2XLA_REDUCTION_H_

#include "cc/tf2xla/hlo/request.h"

namespace tro {

// A subclass gives the four hooks InitialValue, PreprocessInput, BuildReducer
// and BuildFinalizer. This class runs them as the portable lowering, and
// handles masks, dynamic dimensions and widening. Every hook runs even if no
// axis is reduced.
//
// An XlaReduction has no data and belongs to no node, so the kernels of the
// dense reductions, of the scans, of the segment ops and of the distances share
// the same objects. TensorFlow's XlaReductionOp would not do as a base: it is a
// kernel, its layout changes between versions, and its state is one scalar.
class XlaReduction {
 public:
  // Runs the hooks, or on a GPU the op's program if it has one for this dtype.
  // The results lack the reduced axes.
  Arrays LowerPortably(const Request& request) const;
  // Runs the hooks on other slices of `x`: its segments, or its prefixes.
  Arrays LowerOn(const Slices& s, XlaOp x, xla::PrimitiveType result) const;

  // What each element costs, which decides when a custom call is faster.
  virtual Work WorkPerElement() const = 0;

 protected:
  ~XlaReduction() = default;

  // The state of no elements, as scalars. XLA may merge it in any number of
  // times. `type` is that of the input as PreprocessInput gets it.
  virtual State InitialValue(const Slices& s,
                             xla::PrimitiveType type) const = 0;

  // Float64 has no wider type to accumulate in. For such input this hook may
  // return a power of two for each slice, by which the input `x` is multiplied
  // before PreprocessInput. Each result is then divided by scale^degree, with
  // the degree that the table of ops gives for that result.
  virtual XlaOp RangeScale(const Slices& /*s*/, XlaOp /*x*/) const {
    return {};
  }

  // The state of each element. `x` has an array for each input, of float64 or
  // complex128; or, if the result is an integer, of 64-bit integers.
  virtual State PreprocessInput(const Slices& /*s*/, const Arrays& x) const {
    return x;
  }

  // Merges two states of scalars, associatively and commutatively. The scalars
  // belong to the reducer's own builder, so constants must come from Scalar(),
  // not from Slices.
  virtual State BuildReducer(const Spec& spec, const State& a,
                             const State& b) const = 0;

  // Whether BuildReducer only adds floats. Segments then add by other means.
  virtual bool Adds() const { return false; }

  // Whether the elements are first merged in blocks of at most kGpuBlock, in a
  // cheaper state of which each field merges by itself. AfterFirstRound turns
  // that state into the usual one.
  virtual bool IsLazy(const Slices&) const { return false; }
  virtual State AfterFirstRound(const State& state) const { return state; }

  // An array for each output, which is then converted to the op's result type.
  virtual Arrays BuildFinalizer(const Slices& /*s*/, const State& state) const {
    return {state[0]};
  }

  // True if merging never rounds. A real input that has the result's type is
  // then not widened.
  virtual bool IsExact() const { return false; }

 private:
  // `reduce` gets the state of each element, and the identity.
  Arrays RunHooks(const Slices& s, const Arrays& arrays,
                  xla::PrimitiveType result, const Reducer& reduce) const;
  State Merge(const Slices& s, const State& elements, const State& identity,
              const Reducer& reducer) const;
  // How many states may be merged in series. 0 is any number.
  int64_t BlockOf(const Slices& s, const State& elements) const;
  State ReduceElements(const Request& request, const Slices& s, State elements,
                       State identity) const;
};

// Each reduction has, beside its classes, a function
//
//   const XlaReduction& Choose(Of<Kind::kItsKind>, const Spec& spec);
//
// which returns its hooks by way of Use or ByResultType.
template <typename Hooks>
const XlaReduction& Use() {
  static const Hooks hooks{};
  return hooks;
}

template <typename FloatHooks, typename IntegerHooks>
const XlaReduction& ByResultType(const Spec& spec) {
  return IsInteger(spec.result) ? Use<IntegerHooks>() : Use<FloatHooks>();
}

}  // namespace tro

#endif  // TRO_CC_TF2XLA_REDUCTION_H_
