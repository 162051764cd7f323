// Puts the inner loops together as kernels, as a Choice asks for them.

#ifndef TRO_CC_CPU_ISA_REDUCE_KERNELS_H_
#define TRO_CC_CPU_ISA_REDUCE_KERNELS_H_

#include "cc/cpu/float_mode.h"
#include "cc/cpu/reduce/column_loops.h"
#include "cc/cpu/reduce/row_loops.h"
#include "cc/cpu/segments/run_loops.h"

namespace tro::cpu::TRO_ISA {

// Only kernels that read in place get a loop over rows, which keeps the library
// small.
struct ReduceKernels {
  template <typename A, typename T, bool kDifferences>
  static Kernel InPlace() {
    using Rows = RowLoops<A, FromElements<A, T>>;
    // The segment traversal stages integers and complex numbers.
    constexpr bool kFloats = !std::is_integral_v<T> && !std::is_class_v<T>;
    Kernel kernel = WithColumns<A, FromElements<A, T>, /*kSegments=*/kFloats>(
        Form::kNative);
    kernel.fold_rows = Rows::FoldRows;
    if constexpr (kDifferences) {
      kernel.fold_row_differences = RowLoops<A, FromDifference<A, T>>::FoldRows;
    }
    if constexpr (A::kFinishesQuickly) {
      kernel.fold_results = ColumnLoops<A, FromElements<A, T>>::FoldResults;
      // A larger state would not stay in registers.
      if constexpr (kFloats && kFields<typename A::State> <= 4) {
        kernel.fold_row_results = Rows::FoldResults;
      }
    }
    return kernel;
  }

  template <typename A, typename T, bool kDifferences>
  static Kernel Attempting() {
    using Safe = typename A::Safe;
    using Columns = ColumnLoops<A, FromInputs<A, T>>;
    using SafeColumns = ColumnLoops<Safe, FromInputs<Safe, T>>;
    using Rows = RowLoops<A, FromInputs<A, T>>;
    using SafeRows = RowLoops<Safe, FromInputs<Safe, T>>;
    Kernel kernel = InPlace<Safe, T, kDifferences>();
    kernel.fold_columns =
        FastFirst<T, Columns::FoldColumns, SafeColumns::FoldColumns>;
    kernel.fold_results =
        FastFirst<T, Columns::FoldResults, SafeColumns::FoldResults>;
    kernel.fold_rows = FastFirst<T, Rows::FoldRows, SafeRows::FoldRows>;
    kernel.fold_row_results =
        FastFirst<T, Rows::FoldResults, SafeRows::FoldResults>;
    kernel.vector_lanes = kLanes<typename A::Lanes>;
    kernel.merges_quickly = A::kMergesQuickly;
    kernel.serial_steps = A::kSerialSteps;
    return kernel;
  }

  template <typename A>
  static Kernel Staged(Form form) {
    // One plane is read as one input is, so the two share a copy of the loop.
    constexpr bool kOnePlane = kFields<typename A::Value> == 1;
    return WithColumns<
        A, std::conditional_t<kOnePlane, FromInputs<A, double>, FromPlanes<A>>,
        !kIsMasked<A>>(form);
  }

 private:
  // Runs an attempt's loop, and the safe loop if the attempt asks for a retry.
  template <typename T, auto kFast, auto kSafe, typename Output>
  static bool FastFirst(const Spec& spec, const Tile* tiles, Output output) {
    {
      // The squares of float16 are never subnormal in float32.
      const FloatMode mode(std::is_same_v<T, Half> ? Subnormals::kKept
                                                   : Subnormals::kFlushed);
      if (kFast(spec, tiles, output)) return true;
    }
    return kSafe(spec, tiles, output);
  }

  template <typename A, typename Reader, bool kSegments>
  static Kernel WithColumns(Form form) {
    using Loops = StateLoops<A>;
    Kernel kernel{};
    kernel.form = form;
    kernel.lane_bytes = Loops::kLaneBytes;
    kernel.vector_lanes = Loops::N;
    kernel.merges_quickly = A::kMergesQuickly;
    kernel.fields = kFields<typename A::State>;
    kernel.complex_result = std::is_same_v<hooks::Finish<A>, Parts>;
    kernel.fold_columns = ColumnLoops<A, Reader>::FoldColumns;
    constexpr bool kServesSegments = kSegments && !kHas<hooks::FoldAt, A>;
    if constexpr (kServesSegments && Reader::kTiles == 1) {
      kernel.fold_runs = RunLoops<A, Reader>::FoldRuns;
    }
    if constexpr (kServesSegments && Loops::kScatters) {
      kernel.fold_scattered = Loops::FoldScattered;
    }
    kernel.clear = Loops::Clear;
    kernel.merge = Loops::Merge;
    kernel.finish = Loops::Finish;
    return kernel;
  }
};

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_ISA_REDUCE_KERNELS_H_
