// What the inner loops of a scan do with an accumulator's states. They finish a
// copy of the state after each element, and fold into states that came from
// Merge. So an accumulator with Seal must keep one form of state, which Seal
// only tidies.

#ifndef TRO_CC_CPU_SCAN_SCAN_STATES_H_
#define TRO_CC_CPU_SCAN_SCAN_STATES_H_

#include <limits>

#include "cc/cpu/reduce/state_loops.h"
#include "cc/cpu/scan/tiles.h"

namespace tro::cpu::TRO_ISA {

// The loops that do not depend on the type of the elements.
template <typename A>
struct ScanStates {
  using V = typename A::Lanes;
  using State = typename A::State;
  using Mask = MaskOf<V>;
  using Loops = StateLoops<A>;
  static constexpr int N = kLanes<V>;

  static TRO_INLINE char* Restarted(States states, int64_t lane) {
    return states.data + kFields<State> * states.pitch +
           lane * Loops::kLaneBytes;
  }

  static TRO_INLINE State Sealed(const A& accumulator, State state) {
    Loops::Seal(accumulator, state, V{});
    return state;
  }

  TRO_LOOP static void Clear(const Spec& spec, States states, int64_t lanes) {
    const State empty = MakeAccumulator<A>(spec).Empty();
    for (int64_t i = 0; i < lanes; i += N) {
      Loops::Put(empty, states, i);
      Store(Mask{}, Restarted(states, i));
    }
  }

  TRO_LOOP static void Join(const Spec& spec, States earlier, States later,
                            States into, int64_t lanes, int64_t period,
                            Range places) {
    const A accumulator = MakeAccumulator<A>(spec);
    for (int64_t i = 0; i < lanes; i += N) {
      const Mask place =
          (Iota<Mask>() + Splat<Mask>(i)) & Splat<Mask>(period - 1);
      const Mask joins = (place >= Splat<Mask>(places.begin)) &
                         (place < Splat<Mask>(places.begin + places.size));
      const Mask restarted = Load<Mask>(Restarted(later, i));
      const State own = Loops::Get(later, i);
      const State merged =
          accumulator.Merge(Sealed(accumulator, Loops::Get(earlier, i)),
                            Sealed(accumulator, own));
      Loops::Put(Select(joins & ~restarted, merged, own), into, i);
      Store(restarted | (joins & Load<Mask>(Restarted(earlier, i))),
            Restarted(into, i));
    }
  }

  // The result, as NaN where it is flagged if `marks`.
  static TRO_INLINE auto ResultOf(const A& accumulator, const State& state,
                                  bool marks, Ints& marked) {
    const auto result =
        accumulator.Finish(Sealed(accumulator, state), Doubles{});
    if constexpr (kIsChecked<hooks::Finish<A>>) {
      const Ints flagged = marks ? result.too_large : Ints{};
      marked |= flagged;
      return flagged ? Splat(std::numeric_limits<double>::quiet_NaN())
                     : result.value;
    } else {
      return result;
    }
  }
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SCAN_SCAN_STATES_H_
