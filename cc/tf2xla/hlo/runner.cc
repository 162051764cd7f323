#include "cc/tf2xla/hlo/runner.h"

#include <algorithm>

#include "cc/ops/shapes.h"
#include "cc/tf2xla/hlo/total.h"
#include "cc/tf2xla/hlo/tuning.h"
#include "cc/tf_private/instructions.h"
#include "xla/shape_util.h"

namespace tro {
namespace {

ExpWay ExpWayFor(Target target, DType type, Precision precision) {
  if (type == DType::kFloat64) return ExpWay::kFloat64;
  const bool spare = target == Target::kCpu || precision == Precision::kHalf;
  return spare ? ExpWay::kLibrary : ExpWay::kFloat32;
}

// Whether `x` is plainly a float64 array that has been converted.
bool IsNarrowed(XlaOp x) {
  const Instruction* at = &InstructionOf(x);
  while (IsOneOf(*at, {"convert", "reshape"}))
    at = &OperandOf(x.builder(), *at, 0);
  return at->shape().element_type() == xla::F64;
}

bool IsResidentRow(const Slices& s) {
  const std::vector<bool>& reduced = s.reduced();
  return s.on_gpu() && std::count(reduced.begin(), reduced.end(), true) == 1 &&
         reduced.back() && s.Length() > 1 && s.Length() <= kMaxResidentRow;
}

// Returns `x` minus a zero that is computed by reducing x's row. XLA's GPU
// compiler fuses all the passes over a row into one kernel only where it finds
// this pattern: an array combined with the broadcast of its own reduction.
XlaOp PinnedToRow(const Slices& s, XlaOp x) {
  // XLA would fold a constant zero, but does not fold a < b && a > b. LLVM
  // does, so the reduce costs nothing at run time.
  const Reducer nothing = [](const State& a, const State& b) {
    const XlaOp never = xla::And(xla::Lt(a[0], b[0]), xla::Gt(a[0], b[0]));
    return State{Convert(never, TypeOf(a[0]))};
  };
  const XlaOp zero = Scalar(x, 0);
  return x - s.Broadcast(xla::Reduce(
                 x, zero, BuildComputation(s.builder(), {zero}, nothing),
                 {static_cast<int64_t>(s.reduced().size()) - 1}));
}

}  // namespace

Precision PrecisionFor(Target target, int accuracy_bits) {
  if (target == Target::kCpu || accuracy_bits > 32) return Precision::kDouble;
  return accuracy_bits > 16 ? Precision::kSingle : Precision::kHalf;
}

HloRunner::HloRunner(Target target, const Spec& given_spec, Precision precision,
                     const std::vector<Part>& parts, const Arrays& per_slice)
    : arithmetic{precision == Precision::kDouble ? 1023 : 127,
                 precision == Precision::kDouble &&
                     given_spec.input != DType::kFloat64,
                 given_spec.input == DType::kFloat64},
      parameter(given_spec.parameter),
      type_(given_spec.input),
      precision_(precision) {
  const Spec spec{Kind::kSum, DType::kFloat64, DType::kFloat64,
                  BitsPerPart(type_), 0};
  for (const Part& part : parts) {
    const XlaOp first = part.elements[0];
    const Dims dims = DimsOf(first);
    const std::vector<bool> kept = Complement(part.reduced);
    HloElement e{arithmetic,
                 ExpWayFor(target, type_, precision),
                 TypeOf(first),
                 xla::F64,
                 part.segments
                     ? part.segments
                     : std::make_shared<Slices>(SlicesOf(
                           target, spec, first, part.mask, part.reduced)),
                 SlicesOf(target, spec, first, part.mask, kept),
                 {}};
    for (const XlaOp& x : part.elements) {
      const bool wide = TypeOf(x) == xla::F64;
      const XlaOp y = Convert(AtBounds(x), wide ? xla::F64 : xla::F32);
      // XLA may drop a conversion from float64 that a float64 stage undoes.
      // That stage would see other values than a float32 one, and find no
      // element that equals the peak. On a GPU the fence can cost a pass.
      const bool fences = !wide && precision == Precision::kDouble &&
                          (target == Target::kCpu || IsNarrowed(x));
      e.elements.emplace_back(fences ? Opaque(y) : y);
    }
    for (int i = 0; i < kMaxPerPosition; ++i) {
      if (!part.positions[i].valid()) continue;
      e.positions[i] = Number(
          BroadcastToBounds(part.positions[i], ResultDims(dims, kept, false)));
    }
    const bool backward = part.elements.size() > 1;
    if (backward && part.positions[0].valid() && MayOverflow()) {
      LimitScale(target, part, e);
    }
    masked |= e.slices->mask().valid();
    if (part.measured) {
      z_.count = z_.count + (part.segments ? Number(e.slices->Count())
                                           : Number(e.slices->Length()));
    }
    parts_.push_back({e, part.measured, part.mapped});
    if (part.pins && IsResidentRow(*e.slices)) {
      parts_.back().pinned =
          PinnedToRow(*e.slices, e.slices->Kept(e.elements[0].op, 0));
    }
  }
  const Dims dims = DimsOf(parts[0].elements[0]);
  const std::vector<bool>& reduced = parts[0].reduced;
  if (parts[0].pools) {
    const Dims kept = ResultDims(dims, reduced, false);
    std::vector<bool> last(kept.size());
    last.back() = true;
    groups_ = std::make_shared<Slices>(parts[0].elements[0].builder(), target,
                                       spec, kept, last, XlaOp());
    z_.count = z_.count * kept.back();
  }
  for (size_t i = 0; i < per_slice.size(); ++i) {
    XlaOp each = per_slice[i];
    if (!parts[0].segments) {
      each =
          xla::Reshape(BroadcastToBounds(each, ResultDims(dims, reduced, true)),
                       ResultDims(dims, reduced, false));
    }
    z_.per_slice[i] = Number(Convert(each, xla::F64));
  }
}

void HloRunner::LimitScale(Target target, const Part& part, HloElement& e) {
  const XlaOp scale = part.positions[0];
  const Slices all = SlicesOf(target, e.slices->spec(), scale, {},
                              std::vector<bool>(DimsOf(scale).size(), true));
  const Number peak(all.Largest(xla::Abs(Convert(AtBounds(scale), xla::F64))));
  const Number excess =
      Select((peak > 0) & (peak < kInfinity),
             programs::ExcessOfScale(arithmetic, Exponent(peak)), 0);
  e.positions[0] =
      Number(Convert(e.positions[0].op, xla::F64) * Pow2(-excess).op);
  scale_exponent = Number(xla::Broadcast(
      excess.op, ResultDims(DimsOf(part.elements[0]), part.reduced, false)));
}

// HLO cannot branch, so a sum that may overflow is computed both unscaled and
// shrunk, and the shrunk one is used where the other is not finite.
void HloRunner::SumAcross(
    const HloElement& e,
    const std::function<std::vector<Number>(double)>& terms) {
  const double shrink = programs::ShrinkFor(arithmetic);
  std::vector<Term> sums;
  for (const Number& term : terms(1)) sums.push_back({Term::kSum, term});
  const size_t count = sums.size();
  if (MayOverflow()) {
    for (const Number& term : terms(shrink)) sums.push_back({Term::kSum, term});
  }
  across = FoldTerms(e, e.across, sums, /*resident=*/false);
  for (size_t i = 0; i + count < across.size(); ++i) {
    across[i] = FiniteOrElse(across[i], across[i + count], shrink);
  }
  across.resize(count);
}

hlo::Number HloRunner::Pooled(const Number& value, bool adds) const {
  if (groups_ == nullptr) return value;
  if (!adds) return Number(groups_->Broadcast(groups_->Largest(value.op)));
  const State terms = Total::Of(arithmetic.precise, value.op);
  const State zeros(terms.size(), groups_->Constant(0));
  return Number(groups_->Broadcast(
      Total::Value(groups_->Reduce(terms, zeros, Total::Add, kTupleBlock))));
}

XlaOp HloRunner::IsAt(const HloElement& e, const Number& position) const {
  const Slices& s = *e.slices;
  const XlaOp places = s.Positions();
  const Number within = programs::Clamp(position, -1, s.Length());
  return xla::Eq(places, s.Broadcast(Convert(within.op, TypeOf(places))));
}

// A reduce fuses with the other passes and with the producer, unlike a gather.
hlo::Number HloRunner::ElementAt(const Number& position) {
  const auto found = Fold(programs::Needs::kExact, [&](const HloElement& e) {
    const hlo::Condition at{IsAt(e, position), false, e.type};
    return std::vector<Term>{{Term::kPeak, Select(at, e.x(), -kInfinity)}};
  });
  const HloElement& e = parts_[0].element;
  hlo::Condition inside = (position >= 0) & (position < e.slices->Length());
  if (masked) {
    inside = Fold(programs::Needs::kExact, [&](const HloElement& each) {
               const hlo::Condition at{IsAt(each, position), false, each.type};
               return std::vector<Term>{{Term::kCount, Select(at, 1, 0)}};
             })[0] > 0;
  }
  return Select(inside, found[0], programs::kNaN);
}

void HloRunner::Overwrite(const Number& position, const Number& value) {
  const HloElement& e = parts_[0].element;
  XlaOp at = IsAt(e, position);
  if (masked) at = xla::And(at, e.slices->mask());
  XlaOp& y = mapped.back();
  y = xla::Select(at, e.slices->Broadcast(Convert(value.op, TypeOf(y))), y);
}

HloElement HloRunner::ElementOf(const Loaded& part, programs::Needs needs,
                                bool pinned) const {
  HloElement e = part.element;
  // The first pass reads the input unpinned. If that pass depended on the pin,
  // a version of XLA that does not fuse the two would read the input once more.
  if (pinned && part.pinned.valid()) e.elements[0] = Number(part.pinned);
  const bool narrow =
      needs != programs::Needs::kFloat64 && precision_ != Precision::kDouble;
  const bool own = needs == programs::Needs::kExact && !arithmetic.precise;
  e.type = narrow ? xla::F32 : own ? TypeOf(e.elements[0].op) : xla::F64;
  return e;
}

std::vector<hlo::Number> HloRunner::Fold(programs::Needs needs,
                                         const Pass& pass) {
  std::vector<Number> totals;
  for (const Loaded& part : parts_) {
    if (!part.measured) continue;
    const HloElement e = ElementOf(part, needs, passes_ > 0);
    const std::vector<Term> terms = pass(e);
    const Arrays found = FoldTerms(e, *e.slices, terms, part.pinned.valid());
    totals.resize(terms.size());
    for (size_t i = 0; i < terms.size(); ++i) {
      Number own(found[i]);
      if (terms[i].pooled) own = Pooled(own, terms[i].adds());
      totals[i] = !totals[i].op.valid() ? own
                  : terms[i].adds()     ? totals[i] + own
                                        : Max(totals[i], own);
    }
  }
  ++passes_;
  return totals;
}

Arrays HloRunner::FoldTerms(const HloElement& e, const Slices& slices,
                            const std::vector<Term>& terms,
                            bool resident) const {
  if (slices.scatters() && terms.size() > 1 && !terms[0].adds()) {
    return Joined(
        FoldTerms(e, slices, {terms[0]}, resident),
        FoldTerms(e, slices, {terms.begin() + 1, terms.end()}, resident));
  }
  if (slices.scatters() && terms[0].adds()) {
    Arrays values;
    for (const Term& term : terms)
      values.push_back(Convert(term.value.Like(e.x().op), xla::F64));
    return slices.Sums(values,
                       arithmetic.precise && terms[0].kind != Term::kCount);
  }
  // Reduce each term by itself: a GPU fuses only single-operand reduces over a
  // row, and XLA's CPU backend is faster with them too.
  if (terms.size() > 1 && (resident || !slices.on_gpu())) {
    Arrays results;
    for (const Term& term : terms) {
      results.push_back(FoldTerms(e, slices, {term}, resident)[0]);
    }
    return results;
  }
  // XLA refuses float32 beside float64 in one reduce. So float32 magnitudes are
  // compared as int32, since their bit patterns sort in the same order.
  const auto as_bits = [&](const Term& term) {
    return term.kind == Term::kAbsPeak && terms.size() > 1 &&
           e.type == xla::F32;
  };
  State elements;
  State identity;
  std::vector<size_t> starts = {0};
  for (const Term& term : terms) {
    XlaOp x = term.value.Like(e.x().op);
    const bool sums = term.kind == Term::kSum || term.kind == Term::kWideSum;
    if (as_bits(term)) {
      x = xla::BitcastConvertType(x, xla::S32);
    } else if (term.kind == Term::kCount) {
      x = Convert(xla::Ne(x, Scalar(x, 0)), slices.Counter());
    } else if (term.kind == Term::kWideSum ||
               (sums && precision_ != Precision::kHalf)) {
      x = Convert(x, xla::F64);
    }
    for (XlaOp field : Total::Of(sums && arithmetic.precise, x)) {
      elements.push_back(field);
      identity.push_back(term.kind == Term::kPeak ? Scalar(x, -kInfinity)
                                                  : Scalar(x, 0));
    }
    starts.push_back(elements.size());
  }

  const auto fields = [&](const State& state, size_t i) {
    return State(state.begin() + starts[i], state.begin() + starts[i + 1]);
  };
  const Reducer merge = [&](const State& a, const State& b) {
    State merged;
    for (size_t i = 0; i < terms.size(); ++i) {
      const State own = terms[i].adds()
                            ? Total::Add(fields(a, i), fields(b, i))
                            : State{xla::Max(a[starts[i]], b[starts[i]])};
      merged.insert(merged.end(), own.begin(), own.end());
    }
    return merged;
  };
  const Carrier widen = [](State state) {
    for (XlaOp& field : state) field = Convert(field, xla::F64);
    return state;
  };
  const int64_t block = elements.size() == 1 ? 0 : kTupleBlock;
  const State all = slices.Reduce(elements, identity, merge, block, widen);
  Arrays results;
  for (size_t i = 0; i < terms.size(); ++i) {
    XlaOp y = Total::Value(fields(all, i));
    if (as_bits(terms[i])) {
      y = Convert(xla::BitcastConvertType(Convert(y, xla::S32), xla::F32),
                  xla::F64);
    }
    results.push_back(y);
  }
  return results;
}

}  // namespace tro
