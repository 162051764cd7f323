// Runs the programs of cc/core on vectors. Like backend.cc, it is compiled once
// per instruction set.

#define TRO_FLATTENS

#include <array>

#include "cc/core/large_array.h"
#include "cc/core/programs/all.h"
#include "cc/cpu/map/stage_loops.h"

namespace tro::cpu::TRO_ISA {
namespace {

using Number = Lanes<Doubles, 2>;
using SliceState = programs::SliceState<Number>;

// A program's memory: the slices' states, and the planes of coefficients and
// totals, for up to `pitch` slices.
class Workspace {
 public:
  explicit Workspace(int64_t pitch)
      : groups_(pitch / kStep),
        slices_(groups_),
        planes_((2 * kMaxCoefficients + kMaxStageTerms) * groups_) {}

  SliceState* slices() const { return slices_.data(); }
  // The second set is for the sums across slices, which share a pass with a
  // map.
  char* coefficients(int set) const {
    return reinterpret_cast<char*>(Plane(set * kMaxCoefficients));
  }
  double* totals() const {
    return reinterpret_cast<double*>(Plane(2 * kMaxCoefficients));
  }

 private:
  Number* Plane(int index) const { return planes_.data() + index * groups_; }

  const int64_t groups_;
  const LargeArray<SliceState> slices_;
  const LargeArray<Number> planes_;
};

const Workspace& ThreadWorkspace() {
  thread_local const Workspace workspace(kSlicePitch);
  return workspace;
}

template <Pass kPass, typename Stage, typename T, int K, int M, bool kByRows,
          bool kList>
constexpr StageLoops::Loop LoopOf() {
  using L = Loops<Stage, T, K, kByRows, kList>;
  if constexpr (kList && !kByRows) {
    return nullptr;
  } else if constexpr (kPass == Pass::kMap) {
    return L::Map;
  } else if constexpr (kByRows == (kPass != Pass::kAcross)) {
    return L::template FoldAlong<M, kPass == Pass::kLargest>;
  } else {
    return L::template FoldDown<M, kPass == Pass::kLargest>;
  }
}

// The `s` of cc/core/programs/program.h.
template <bool kList>
class SimdRunner {
 public:
  SimdRunner(const OpInfo& op, Walk& walk, const Workspace& space)
      : arithmetic(ArithmeticOf(walk.type, kList)),
        parameter(walk.parameter),
        masked(walk.masked),
        scale_exponent(walk.scale_exponent),
        walk_(walk),
        space_(space),
        slices_(space.slices()),
        totals_(space.totals()),
        pitch_(walk.pitch),
        groups_((walk.slices + kStep - 1) / kStep) {
    Each([&](SliceState& z, int64_t at) {
      z.count = walk.counts == nullptr ? Number(walk.count * walk.group)
                                       : Number::From<double>(walk.counts + at);
    });
    for (int i = 0; i < op.operands.Count(Role::kPerSlice); ++i) {
      walk.ReadPerSlice(i, totals_);
      Each([&](SliceState& z, int64_t at) { z.per_slice[i] = Total(0, at); });
    }
  }

  template <typename F>
  void Update(F f) {
    Each([&](SliceState& z, int64_t) { f(z); });
  }

  template <typename Stage, typename C, typename F>
  void Sum(Stage, C coefficients, F use) {
    Fold<Pass::kSum, Stage>(coefficients, use);
  }
  template <typename Stage, typename C, typename F>
  void Largest(Stage, C coefficients, F use) {
    Fold<Pass::kLargest, Stage>(coefficients, use);
  }
  template <typename Stage, typename C>
  void Map(Stage, C coefficients) {
    walk_.Map(Bind<Pass::kMap, Stage>(coefficients), maps_++, nullptr);
  }
  template <typename Stage, typename C, typename Terms, typename D>
  void MapAndSumAcross(Stage, C coefficients, Terms, D of_terms) {
    const BoundStage across = Bind<Pass::kAcross, Terms>([&](SliceState& z) {
      return programs::Appended(of_terms(z), walk_.across_shrink);
    });
    walk_.Map(Bind<Pass::kMap, Stage>(coefficients), maps_++, &across);
  }

  template <typename F>
  void WriteResult(F f) {
    Store(0, f);
    walk_.WriteResult(slice_results_++, totals_);
  }

  template <typename P, typename F>
  void Pick(P position, F use) {
    Store(0, position);
    walk_.Pick(totals_);
    Each([&](SliceState& z, int64_t at) { use(z, Total(0, at)); });
  }

  template <typename P, typename F>
  void Put(P position, F f) {
    Store(0, position);
    Store(1, f);
    walk_.Put(maps_ - 1, totals_, totals_ + pitch_);
  }

  template <typename F, typename U>
  void PoolSum(F f, U use) {
    Pool(f, use, /*largest=*/false);
  }
  template <typename F, typename U>
  void PoolLargest(F f, U use) {
    Pool(f, use, /*largest=*/true);
  }

  template <typename F>
  bool MarkForRetry(F f) {
    Number places;
    for (int i = 0; i < 2; ++i) {
      places.part[i] = Iota<Doubles>() + 1.0 * i * kLanes<Doubles>;
    }
    Number marked = 0;
    Each([&](SliceState& z, int64_t at) {
      z.retry = Select(f(z) & (places < walk_.slices - at), 1, 0);
      marked = marked + z.retry;
    });
    const bool any = AnyGreater(marked.part[0] + marked.part[1], Doubles{});
    if (any && walk_.group > 1) PoolRetries();
    return any;
  }

  bool HasRoughResult() const { return walk_.rough_result; }

  Number Representable(const Number& x) const {
    return arithmetic.range == 127 ? Widened(Narrowed(x)) : x;
  }

  static constexpr bool kCanBranch = true;
  const programs::Arithmetic arithmetic;
  const double parameter;
  const bool masked;
  const double scale_exponent;

 private:
  template <typename C>
  static constexpr int kCount = std::tuple_size_v<decltype(std::declval<C>()(
      std::declval<SliceState&>()))>;

  template <Pass kPass, typename Stage, int K>
  static constexpr int TermsOf() {
    if constexpr (kPass == Pass::kMap) {
      return 0;
    } else {
      using S = Setting<Stage, double, kList>;
      return std::tuple_size_v<
          decltype(std::declval<Cursor<Stage, S, K, true>>()
                       .template Evaluate<1>(0,
                                             Coefficients<S, K, 1, true>()))>;
    }
  }

  template <Pass kPass, typename Stage, int K, typename... Types>
  static constexpr StageLoops LoopsOf() {
    constexpr int M = TermsOf<kPass, Stage, K>();
    static_assert(K <= kMaxCoefficients && M <= kMaxStageTerms);
    return {M,
            kPass == Pass::kLargest,
            Stage::kMasked,
            {{LoopOf<kPass, Stage, Types, K, M, false, kList>(),
              LoopOf<kPass, Stage, Types, K, M, true, kList>()}...}};
  }
  template <Pass kPass, typename Stage, int K>
  static constexpr StageLoops kLoops =
      LoopsOf<kPass, Stage, K, Half, BFloat, float, double>();

  template <typename F>
  __attribute__((flatten)) void Each(F f) {
    for (int64_t i = 0; i < groups_; ++i) f(slices_[i], i * kStep);
  }

  Number Total(int term, int64_t at) const {
    return Number::From<double>(totals_ + term * pitch_ + at);
  }

  // Writes f(z) to a plane of totals.
  template <typename F>
  void Store(int plane, F f) {
    Each([&](SliceState& z, int64_t at) {
      Number(f(z)).To<double>(totals_ + plane * pitch_ + at);
    });
  }

  template <typename F, typename U>
  void Pool(F f, U use, bool largest) {
    Store(0, f);
    walk_.Pool(totals_, largest);
    Each([&](SliceState& z, int64_t at) { use(z, Total(0, at)); });
  }

  void PoolRetries() {
    PoolLargest([](SliceState& z) { return z.retry; },
                [](SliceState& z, const Number& any) { z.retry = any; });
  }

  // Writes the planes of coefficients, in the floats that the stage runs in.
  template <Pass kPass, typename Stage, typename C>
  BoundStage Bind(C coefficients) {
    char* const planes = space_.coefficients(kPass == Pass::kAcross);
    const int64_t pitch = pitch_;
    const bool narrow = RunsInFloats(SizeOf(walk_.type), Stage::kNeeds, kList);
    Each([&](SliceState& z, int64_t at) {
      const auto values = coefficients(z);
      Unroll<kCount<C>>([&](auto k) TRO_LAMBDA {
        const int64_t place = k * pitch + at;
        if (narrow) {
          values[k].template To<float>(planes + place * sizeof(float));
        } else {
          values[k].template To<double>(planes + place * sizeof(double));
        }
      });
    });
    return {kLoops<kPass, Stage, kCount<C>>, planes, kCount<C>, narrow ? 4 : 8};
  }

  template <Pass kPass, typename Stage, typename C, typename F>
  void Fold(C coefficients, F use) {
    constexpr int M = TermsOf<kPass, Stage, kCount<C>>();
    walk_.Fold(Bind<kPass, Stage>(coefficients), totals_);
    for (int m = 0; m < M && walk_.group > 1; ++m) {
      if (Stage::kUnpooled >> m & 1) continue;
      walk_.Pool(totals_ + m * pitch_, kPass == Pass::kLargest);
    }
    Each([&](SliceState& z, int64_t at) {
      std::array<Number, M> totals;
      for (int m = 0; m < M; ++m) totals[m] = Total(m, at);
      use(z, totals);
    });
  }

  Walk& walk_;
  const Workspace& space_;
  SliceState* const slices_;
  double* const totals_;
  const int64_t pitch_;
  const int64_t groups_;
  // How many results of each role the program has written.
  int maps_ = 0;
  int slice_results_ = 0;
};

template <Family kFamily>
void Run(Kind kind, Walk& walk) {
  const auto run = [&](const Workspace& space) {
    SimdRunner<kFamily == Family::kList> runner(InfoOf(kind), walk, space);
    programs::RunProgram<kFamily>(kind, runner);
  };
  walk.pitch == kSlicePitch ? run(ThreadWorkspace())
                            : run(Workspace(walk.pitch));
}

}  // namespace

extern const Programs kPrograms = {Run<Family::kMap>, Run<Family::kList>,
                                   kStep};

}  // namespace tro::cpu::TRO_ISA
