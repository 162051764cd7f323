// Puts the inner loops of scans together as kernels, as a Choice asks for them.
// Like backend.cc, it is compiled once per instruction set.

#define TRO_FLATTENS

#include "cc/cpu/accumulators/exponentials.h"
#include "cc/cpu/accumulators/extremes.h"
#include "cc/cpu/accumulators/recurrence.h"
#include "cc/cpu/accumulators/sums.h"
#include "cc/cpu/reduce/readers.h"
#include "cc/cpu/scan/column_scan.h"
#include "cc/cpu/scan/row_scan.h"

namespace tro::cpu::TRO_ISA {
namespace {

// A scan chooses as segments do, which stage integers and complex numbers, and
// its loops apply any mask themselves. So it never asks for the kernels that
// are left empty here.
struct ScanKernels {
  template <typename A, typename T, bool>
  static Kernel InPlace() {
    if constexpr (std::is_integral_v<T> || std::is_class_v<T>) {
      return {};
    } else {
      return With<A, FromInputs<A, T>, /*kStaged=*/false>(Form::kNative);
    }
  }

  template <typename A>
  static Kernel Staged(Form form) {
    if constexpr (kIsMasked<A>) {
      return {};
    } else {
      return With<A, FromPlanes<A>, /*kStaged=*/true>(form);
    }
  }

 private:
  template <typename A, typename T, bool kStaged>
  static constexpr decltype(ScanLoops::row) RowLoop() {
    if constexpr (A::kMergesQuickly && !kStaged) return RowScan<A, T>::Run;
    return nullptr;
  }

  template <typename A, typename Reader, bool kStaged>
  static Kernel With(Form form) {
    static constexpr ScanLoops kLoops = {
        ColumnScan<A, Reader, kStaged>::Run,
        RowLoop<A, typename Reader::Element, kStaged>(), ScanStates<A>::Clear,
        ScanStates<A>::Join};
    Kernel kernel{};
    kernel.form = form;
    kernel.lane_bytes = StateLoops<A>::kLaneBytes;
    kernel.vector_lanes = StateLoops<A>::N;
    kernel.fields = kFields<typename A::State> + 1;
    kernel.complex_result = form == Form::kParts;
    kernel.scans = &kLoops;
    return kernel;
  }
};

template <Kind kScan>
Kernel KernelOf(const Spec& spec) {
  constexpr Kind kKind = ScannedKind(kScan);
  if constexpr (kKind != kScan) {
    return Choose(Of<kKind>(),
                  Choice<ScanKernels, kKind>{spec, Use::kSegments});
  } else {
    return IsComplex(spec.input)
               ? ScanKernels::Staged<Recurrence<Parts>>(Form::kParts)
               : ScanKernels::Staged<Recurrence<Doubles>>(Form::kDoubles);
  }
}

}  // namespace

Kernel ChooseScanKernel(const Spec& spec) {
  static constexpr auto kChoosers =
      ForEveryKind<Kernel (*)(const Spec&), Family::kScan>(
          [](auto kind) { return &KernelOf<decltype(kind)::value>; });
  return kChoosers[static_cast<int>(spec.kind)](spec);
}

}  // namespace tro::cpu::TRO_ISA
