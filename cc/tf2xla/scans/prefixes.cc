#include "cc/tf2xla/scans/prefixes.h"

#include "cc/ops/shapes.h"
#include "cc/tf2xla/hlo/loop.h"

namespace tro {
namespace {

constexpr int64_t kScanned = 1;  // The axis.

State Either(XlaOp flags, const State& a, State b) {
  for (size_t i = 0; i < b.size(); ++i) {
    b[i] = xla::Select(flags, BroadcastToBounds(a[i], DimsOf(b[i])), b[i]);
  }
  return b;
}

// An exclusive scan in linear work.
struct ExclusiveScan {
  const State& identity;
  const Reducer& reducer;

  int64_t LengthOf(const State& state) const {
    return DimsOf(state[0])[kScanned];
  }

  // Negative padding cuts.
  State Padded(State state, int64_t before, int64_t after) const {
    for (size_t i = 0; i < state.size(); ++i) {
      state[i] = xla::PadInDim(state[i], identity[i], kScanned, before, after);
    }
    return state;
  }

  // Blelloch's scan. Adjacent pairs are merged and scanned. That gives the
  // result at each even place, and one more merge that at the odd place after
  // it. Each halving is more code to compile, so halving stops once ByDoubling,
  // which takes m log2(m) merges for a length of m, needs at most `budget`.
  State ByPairs(const State& elements, int64_t budget) const {
    const int64_t length = LengthOf(elements);
    if (length == 1) return Padded(elements, 1, -1);
    if (length > 2 && length * Steps(length) <= budget) {
      return ByDoubling(Padded(elements, 1, -1));
    }
    State even = Padded(elements, 0, length % 2);
    State odd = even;
    const int64_t padded = LengthOf(even);
    for (size_t i = 0; i < even.size(); ++i) {
      even[i] = xla::SliceInDim(even[i], 0, padded, 2, kScanned);
      odd[i] = xla::SliceInDim(odd[i], 1, padded, 2, kScanned);
    }
    State results = ByPairs(reducer(even, odd), budget);
    const State at_odd = reducer(results, even);
    Dims pairs = DimsOf(even[0]);
    Dims joined = pairs;
    pairs.insert(pairs.begin() + kScanned + 1, 1);
    joined[kScanned] = padded;
    for (size_t i = 0; i < results.size(); ++i) {
      const Arrays both = {xla::Reshape(results[i], pairs),
                           xla::Reshape(at_odd[i], pairs)};
      results[i] = xla::Reshape(
          xla::ConcatInDim(both[0].builder(), both, kScanned + 1), joined);
    }
    return Padded(results, 0, length - padded);
  }

  static int Steps(int64_t length) { return 64 - __builtin_clzll(length - 1); }

  // Hillis and Steele's inclusive scan: step k merges into each element the one
  // 2^k places before it.
  State ByDoubling(const State& elements) const {
    const Dims dims = DimsOf(elements[0]);
    const int64_t length = dims[kScanned];
    const auto step = [&](const Arrays& loop) {
      const XlaOp k = loop.back();
      const State own(loop.begin(), loop.begin() + elements.size());
      Arrays corner(dims.size(), Scalar(k, 0));
      corner[kScanned] = Scalar(k, length) - xla::ShiftLeft(Scalar(k, 1), k);
      State earlier;
      for (size_t i = 0; i < own.size(); ++i) {
        const XlaOp padded =
            xla::PadInDim(own[i], loop[own.size() + i], kScanned, length, 0);
        earlier.push_back(xla::DynamicSlice(padded, corner, dims));
      }
      Arrays next = reducer(earlier, own);
      next.insert(next.end(), loop.begin() + own.size(), loop.end() - 1);
      return Joined(next, {k + Scalar(k, 1)});
    };
    Arrays results = BuildLoop(
        Joined(Joined(elements, identity),
               {xla::Zero(identity[0].builder(), CounterFor(2 * length))}),
        [&](const Arrays& loop) {
          return xla::Lt(loop.back(), Scalar(loop.back(), Steps(length)));
        },
        step);
    results.resize(elements.size());
    return results;
  }
};

}  // namespace

// The target is always kCpu: the hooks' shortcuts for a GPU rely on a first
// round of short blocks, which a scan does not have.
Prefixes::Prefixes(xla::XlaBuilder* builder, const Spec& spec, const Dims& dims,
                   ScanOrder order, XlaOp starts, XlaOp mask)
    : Slices(builder, Target::kCpu, spec, dims, {false, true, false}, mask),
      order_(order),
      starts_(starts) {}

State Prefixes::Reduce(State elements, State identity, const Reducer& reducer,
                       int64_t, const Carrier& carry) const {
  const State all = Including(Before(elements, identity, reducer), elements,
                              identity, reducer);
  return carry ? carry(all) : all;
}

State Prefixes::Before(State elements, const State& identity,
                       const Reducer& reducer) const {
  const auto in_order = [&](State state) {
    for (XlaOp& x : state) x = order_.reverse ? xla::Rev(x, {kScanned}) : x;
    return state;
  };
  elements = in_order(Masked(elements, identity));
  const int64_t budget = Length();
  if (!starts_.valid()) {
    return in_order(ExclusiveScan{identity, reducer}.ByPairs(elements, budget));
  }
  // A segmented scan: one more field says whether a row starts among a state's
  // elements, and such a state ignores all before it. In reverse, a row starts
  // where the one after it in memory has just ended.
  const XlaOp no = xla::ConstantR0(builder(), false);
  const XlaOp starts =
      order_.reverse
          ? xla::PadInDim(xla::Rev(starts_, {kScanned}), no, kScanned, 1, -1)
          : starts_;
  const Reducer within_rows = [&](const State& a, const State& b) {
    const State own(b.begin(), b.end() - 1);
    const State merged = reducer({a.begin(), a.end() - 1}, own);
    return Joined(Either(b.back(), own, merged), {xla::Or(a.back(), b.back())});
  };
  State before = ExclusiveScan{Joined(identity, {no}), within_rows}.ByPairs(
      Joined(elements, {starts}), budget);
  before.pop_back();
  return in_order(Either(starts, identity, before));
}

State Prefixes::Including(const State& before, const State& own,
                          const State& identity, const Reducer& reducer) const {
  return order_.exclusive ? before : reducer(before, Masked(own, identity));
}

}  // namespace tro
