#include "cc/tf2xla/reduction.h"

#include "cc/ops/shapes.h"
#include "cc/tf2xla/gpu_programs.h"
#include "cc/tf2xla/hlo/tuning.h"

namespace tro {
namespace {

// The type to accumulate in. For complex input, the type of each part.
xla::PrimitiveType WideType(const Spec& spec) {
  if (!IsInteger(spec.result)) return xla::F64;
  return IsUnsigned(spec.input) ? xla::U64 : xla::S64;
}

// How many states a reduction that rounds may merge in series. 0 is any number.
int64_t BlockFor(const Slices& s, const State& elements) {
  const bool plain = elements.size() == 1;
  if (s.on_gpu()) {
    if (s.precise()) return kGpuPreciseBlock;
    return plain && !IsComplex(elements[0]) ? 0 : kGpuBlock;
  }
  if (!s.precise()) return plain ? 0 : kTupleBlock;
  // A second round would cost a small reduction more than the first does.
  const bool small = Elements(DimsOf(elements[0])) <= 2 * kPreciseBlock;
  return small ? 2 * kPreciseBlock : kPreciseBlock;
}

}  // namespace

Arrays XlaReduction::LowerPortably(const Request& request) const {
  if (HasGpuProgram(request)) return RunGpuProgram(request);
  const Slices s = SlicesOf(request.target, request.spec, request.inputs[0],
                            request.mask, request.reduced);
  return RunHooks(s, request.inputs, request.result,
                  [&](const State& elements, const State& identity) {
                    return ReduceElements(request, s, elements, identity);
                  });
}

Arrays XlaReduction::LowerOn(const Slices& s, XlaOp x,
                             xla::PrimitiveType result) const {
  const Reducer reducer = [&](const State& a, const State& b) {
    return BuildReducer(s.spec(), a, b);
  };
  return RunHooks(s, {x}, result,
                  [&](const State& elements, const State& identity) {
                    return Merge(s, elements, identity, reducer);
                  });
}

State XlaReduction::Merge(const Slices& s, const State& elements,
                          const State& identity, const Reducer& reducer) const {
  if (s.scatters() && Adds() && !IsInteger(s.spec().result))
    return s.Sums(elements, s.precise());
  if (!IsLazy(s))
    return s.Reduce(elements, identity, reducer, BlockOf(s, elements));
  return s.ReduceFieldwise(
      elements, identity, reducer,
      [&](const State& state) { return AfterFirstRound(state); });
}

int64_t XlaReduction::BlockOf(const Slices& s, const State& elements) const {
  const bool rounds =
      !IsExact() && (elements.size() > 1 || !IsInteger(s.spec().result));
  return rounds ? BlockFor(s, elements) : 0;
}

Arrays XlaReduction::RunHooks(const Slices& s, const Arrays& arrays,
                              xla::PrimitiveType result,
                              const Reducer& reduce) const {
  const Spec& spec = s.spec();
  Arrays inputs;
  Arrays scales;
  const OpInfo& op = InfoOf(spec.kind);
  const bool keeps_type =
      op.Has(kFindsPosition) ||
      (IsExact() && spec.input == spec.result && !IsComplex(spec.input));
  // Widening each part leaves XLA no complex conversion to take apart.
  const auto widen = [&](XlaOp part) { return Convert(part, WideType(spec)); };
  for (const XlaOp& x : arrays) {
    inputs.push_back(keeps_type ? AtBounds(x) : MapParts(AtBounds(x), widen));
  }
  if (op.Has(kWeighted)) {
    const XlaOp zeros = Full(inputs[0], 0);
    inputs[0] = xla::Select(xla::Ne(inputs[1], zeros), inputs[0], zeros);
  }
  const size_t scaled = PartOf(spec.input) != DType::kFloat64 ? 0
                        : op.Has(kWeighted)                   ? 1
                                                              : inputs.size();
  for (size_t i = 0; i < scaled; ++i) {
    const XlaOp scale = RangeScale(s, inputs[i]);
    if (!scale.valid()) continue;
    scales.push_back(scale);
    inputs[i] = ScaleUnlessOverflow(inputs[i], s.Broadcast(scale));
  }
  const State elements = PreprocessInput(s, inputs);
  const State identity = InitialValue(s, TypeOf(inputs[0]));
  Arrays results = BuildFinalizer(s, reduce(elements, identity));
  for (size_t i = 0; i < results.size(); ++i) {
    XlaOp& y = results[i];
    for (const XlaOp& scale : scales) {
      for (int d = 0; d < op.results.Find(Role::kPerSlice, i).degree; ++d) {
        y = MapParts(y, [&](XlaOp part) { return Opaque(part) / scale; });
      }
    }
    y = Convert(y, result);
  }
  return results;
}

State XlaReduction::ReduceElements(const Request& request, const Slices& s,
                                   State elements, State identity) const {
  const Spec& spec = request.spec;
  const Dims dims = DimsOf(elements[0]);
  const size_t fields = elements.size();
  const bool library_sum = !s.on_gpu() && kCpuFusesIntoReduce &&
                           request.IsPlainSum() &&
                           TypeOf(elements[0]) == xla::F64 && fields == 1;
  const bool small_sum = !s.on_gpu() && request.work == Work::kSum &&
                         Elements(dims) <= kMaxUnrolledRow;
  const int64_t row = request.RowLength();
  // An unused second accumulator keeps XLA from handing the sum to its library.
  // See IsFasterAsTuple.
  const bool idle_field = library_sum && IsFasterAsTuple(row);
  if (idle_field) {
    identity.push_back(xla::ConstantR0(s.builder(), false));
    elements.push_back(xla::Broadcast(identity.back(), dims));
  }
  const Reducer reducer = [&](const State& a, const State& b) {
    if (!idle_field) return BuildReducer(spec, a, b);
    return State{BuildReducer(spec, {a[0]}, {b[0]})[0], a[1]};
  };
  if ((library_sum || small_sum) && row > 0 && row <= kMaxUnrolledRow) {
    return s.ReduceUnrolled(elements, identity, reducer);
  }
  State result = Merge(s, elements, identity, reducer);
  result.resize(fields);
  return result;
}

}  // namespace tro
