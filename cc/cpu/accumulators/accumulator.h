// The contract of an accumulator: the arithmetic of one reduction, done in
// every lane of a vector at once. It knows nothing of memory or of threads.
//
// A traversal starts some states, folds elements into each, seals them, merges
// them in an order that depends only on the shape, and finishes the last one.
//
// An accumulator derives from Accumulator<itself, its Lanes>, and must have:
//
//   struct State;
//       A struct of up to kMaxFields vectors, or one vector.
//   void Fold(State&, Value x);
//       Takes in one element.
//   State Merge(State a, State b);
//       Joins two sealed states. Either may be Empty().
//   Result Finish(State, Doubles count);
//       Gives the result for `count` elements, which may be none. It is a
//       vector, a DoublesPair, Parts, TwoResults, or one of these Checked.
//
// It may replace these, which the base class supplies:
//
//   using Value;
//       An element: a vector, or a struct with one for each input or part.
//   static constexpr int kUnroll;
//       How many states an inner loop works on: 1, 2 or 4. There must be enough
//       to hide an addition's latency, and few enough to stay in registers.
//   static constexpr bool kFinishesQuickly;
//       Whether Finish gives one vector in a few steps. Finish is then inlined
//       into the loop over short slices.
//   static constexpr bool kMergesQuickly;
//       Whether merging costs little more than folding. Short rows are then
//       read where they lie, and not transposed.
//   static constexpr bool kFoldsSlowly;
//       Whether a fold takes an exponential or a logarithm. The loops are then
//       unrolled less, since unrolling would only lengthen the build.
//   State Empty();
//       The state of no elements. It is all zeros unless replaced.
//   State Start(Value x);
//       An empty state that may be tuned to `x`, for instance by taking its
//       scale from `x`. The traversal then folds `x` as the first element.
//   void FoldEach(State (&)[U], const Value (&)[U]);
//       Folds one element into each of U states, all of which have had the same
//       number of elements. Replace it to interleave long dependency chains, or
//       to share a rare branch among the states.
//
// And it may have these, of which the base class has none:
//
//   void Seal(State&, Lanes count);
//       Converts a state from the form that is cheap to fold into, such as raw
//       sums, to the form that Merge and Finish take. `count` is the number of
//       folds since Start. An accumulator with Seal cannot be masked, and needs
//       no Fold if it has FoldEach.
//   State MergeUnsealed(State a, State b);
//       A cheaper Merge, for unsealed states that were started from the same
//       element. The lanes that share a row are then joined by MergeUnsealed,
//       and only the joined state is sealed.
//   void FoldUnstarted(State&, Value x);
//       Fold with no branch, for a table of states that begin as Empty(). There
//       each first element would take Fold's rare branch, at random.
//   Checked<Result> FinishRoughly(State);
//       A cheaper Finish for the shortest slices, whose result has 32 bits or
//       fewer. If it flags a lane as out of range, Finish is used instead.
//   void FoldEachAt(State (&)[U], const Value (&)[U], MaskOf<Lanes> position);
//       Replaces Fold and FoldEach, for an op with the trait kFindsPosition. A
//       state gets its elements in order, with their positions in the tile.
//       The state's last field must be `position`, which is -1 for no element
//       and 0 after Start. The traversal makes it a position in the slice
//       before it merges the state.
//   static constexpr double kRescale;
//       A power of two, required with a Checked result. A slice flagged as too
//       small is reduced again with its input multiplied by kRescale, and one
//       flagged as too large with its input divided by kRescale.
//
// Every hook is const, and may read `spec`. MeetsContract checks all of this.

#ifndef TRO_CC_CPU_ACCUMULATORS_ACCUMULATOR_H_
#define TRO_CC_CPU_ACCUMULATORS_ACCUMULATOR_H_

#include <type_traits>

#include "cc/cpu/backend.h"
#include "cc/cpu/simd/fields.h"
#include "cc/cpu/simd/floats.h"

namespace tro::cpu::TRO_ISA {

template <typename Derived, typename V = Doubles>
struct Accumulator {
  using Lanes = V;
  using Value = V;
  static constexpr int kUnroll = 4;
  static constexpr bool kFinishesQuickly = false;
  static constexpr bool kMergesQuickly = false;
  static constexpr bool kFoldsSlowly = false;

  TRO_INLINE auto Empty() const { return typename Derived::State{}; }
  template <typename T>
  TRO_INLINE auto Start(const T&) const {
    return static_cast<const Derived*>(this)->Empty();
  }
  template <typename S, typename T, int U>
  TRO_INLINE void FoldEach(S (&states)[U], const T (&x)[U]) const {
    Unroll<U>([&](int u) TRO_LAMBDA {
      static_cast<const Derived*>(this)->Fold(states[u], x[u]);
    });
  }

  Spec spec;

 protected:
  // Implements Fold for an accumulator that defines its own FoldEach.
  template <typename S, typename T>
  TRO_INLINE void FoldAlone(S& state, const T& x) const {
    S one[] = {state};
    static_cast<const Derived*>(this)->FoldEach(one, {x});
    state = one[0];
  }
};

// The base of an accumulator whose state is a total, as in simd/totals.h.
template <typename Derived, typename Total, typename V = Doubles>
struct Additive : Accumulator<Derived, V> {
  static constexpr bool kMergesQuickly = true;
  using State = Total;
  TRO_INLINE State Merge(State a, const State& b) const {
    a.Add(b);
    return a;
  }
};

template <typename A>
TRO_INLINE A MakeAccumulator(const Spec& spec) {
  A accumulator;
  accumulator.spec = spec;
  return accumulator;
}

// Complex numbers, lane by lane.
struct Parts {
  Doubles real;
  Doubles imag;
};

// A result for each output of an op that has two.
struct TwoResults {
  Doubles first;
  Doubles second;
};

// A result, with masks of the lanes in which an intermediate value may have
// overflowed or underflowed. The traversal retries those slices.
template <typename Result = Doubles>
struct Checked {
  Result value;
  Ints too_large;
  Ints too_small;
};

template <typename Result>
inline constexpr bool kIsChecked = false;
template <typename Result>
inline constexpr bool kIsChecked<Checked<Result>> = true;

// What each hook returns, if the accumulator has it with the right arguments.
namespace hooks {

template <typename T>
T& Any();  // It is only ever named inside decltype.
template <typename A>
using S = typename A::State;
template <typename A>
using X = typename A::Value;

template <typename A>
using Fold = decltype(Any<const A>().Fold(Any<S<A>>(), Any<const X<A>>()));
template <typename A>
using FoldUnstarted = decltype(&A::FoldUnstarted);
template <typename A>
using FoldEach = decltype(Any<const A>().FoldEach(
    Any<S<A>[A::kUnroll]>(), Any<const X<A>[A::kUnroll]>()));
template <typename A>
using FoldAt = decltype(&A::template FoldEachAt<1>);
template <typename A>
using Merge = decltype(Any<const A>().Merge(S<A>{}, S<A>{}));
template <typename A>
using Finish = decltype(Any<const A>().Finish(S<A>{}, Doubles{}));
template <typename A>
using Empty = decltype(Any<const A>().Empty());
template <typename A>
using Start = decltype(Any<const A>().Start(X<A>{}));
template <typename A>
using Seal = decltype(Any<const A>().Seal(Any<S<A>>(), typename A::Lanes{}));
template <typename A>
using MergeUnsealed = decltype(Any<const A>().MergeUnsealed(S<A>{}, S<A>{}));
template <typename A>
using FinishRoughly = decltype(Any<const A>().FinishRoughly(S<A>{}));
template <typename A>
using Rescale = decltype(A::kRescale);

}  // namespace hooks

template <template <typename> typename Hook, typename A, typename = void>
inline constexpr bool kHas = false;
template <template <typename> typename Hook, typename A>
inline constexpr bool kHas<Hook, A, decltype(sizeof(Hook<A>*), void())> = true;

template <typename Result>
inline constexpr int kOutputsOf = std::is_same_v<Result, TwoResults> ? 2 : 1;
template <typename Result>
inline constexpr int kOutputsOf<Checked<Result>> = kOutputsOf<Result>;

// Folds one element into each state. All have this position in their tile.
template <typename A, int U>
TRO_INLINE void FoldEachAt(const A& accumulator, typename A::State (&states)[U],
                           const typename A::Value (&x)[U],
                           [[maybe_unused]] int64_t position) {
  if constexpr (kHas<hooks::FoldAt, A>) {
    accumulator.FoldEachAt(states, x,
                           Splat<MaskOf<typename A::Lanes>>(position));
  } else {
    accumulator.FoldEach(states, x);
  }
}

// Fails the build unless A is an accumulator that can serve this kind of op.
template <typename A, Kind kKind>
constexpr bool MeetsContract() {
  using State = typename A::State;
  static_assert(std::is_trivially_copyable_v<State> &&
                    sizeof(State) % kVectorBytes == 0 &&
                    kFields<State> <= kMaxFields,
                "State must be made of at most kMaxFields whole vectors");
  static_assert(A::kUnroll == 1 || A::kUnroll == 2 || A::kUnroll == 4,
                "kUnroll must be 1, 2 or 4");
  static_assert(
      kHas<hooks::Fold, A> || kHas<hooks::Seal, A> || kHas<hooks::FoldAt, A>,
      "it needs `void Fold(State&, Value) const`");
  static_assert(kHas<hooks::FoldEach, A>,
                "FoldEach must take arrays of kUnroll states and values");
  static_assert(kHas<hooks::Merge, A>,
                "it needs `State Merge(State, State) const`");
  static_assert(kHas<hooks::Finish, A>,
                "it needs `Result Finish(State, Doubles count) const`");
  static_assert(std::is_same_v<hooks::Merge<A>, State> &&
                    std::is_same_v<hooks::Empty<A>, State> &&
                    std::is_same_v<hooks::Start<A>, State>,
                "Merge, Empty and Start must return a State");
  static_assert(kHas<hooks::Seal, A> || !kHas<hooks::MergeUnsealed, A>,
                "MergeUnsealed needs Seal");
  static_assert(kHas<hooks::Rescale, A> || !kIsChecked<hooks::Finish<A>>,
                "a Checked result needs kRescale");
  static_assert(
      kOutputsOf<hooks::Finish<A>> == InfoOf(kKind).slice_result_count(),
      "Finish must give a result for each of the op's outputs");
  static_assert(kFields<typename A::Value> >= InfoOf(kKind).element_count(),
                "Value must have a vector for each of the op's inputs");
  return true;
}

// Wraps accumulator A for masked input. A masked element leaves the state
// unchanged, and A::Finish gets the count of the unmasked elements.
template <typename A>
struct Masked : Accumulator<Masked<A>, typename A::Lanes> {
  static_assert(!kHas<hooks::Seal, A>,
                "the element that would start a state may be masked");
  static constexpr int kUnroll = A::kUnroll < 4 ? 1 : 2;
  struct Value {
    typename A::Value x;
    Ints live;
  };
  struct State {
    typename A::State inner;
    Doubles count;
  };

  TRO_INLINE A inner() const { return MakeAccumulator<A>(this->spec); }
  TRO_INLINE State Empty() const { return State{inner().Empty(), {}}; }
  TRO_INLINE void Fold(State& state, const Value& value) const {
    State next = state;
    inner().Fold(next.inner, value.x);
    next.count += 1.0;
    state = Select(value.live != 0, next, state);
  }
  TRO_INLINE State Merge(const State& a, const State& b) const {
    return {inner().Merge(a.inner, b.inner), a.count + b.count};
  }
  TRO_INLINE auto Finish(const State& state, Doubles) const {
    return inner().Finish(state.inner, state.count);
  }
};

template <typename A>
inline constexpr bool kIsMasked = false;
template <typename A>
inline constexpr bool kIsMasked<Masked<A>> = true;

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_ACCUMULATORS_ACCUMULATOR_H_
