// Runs a program on 1-D data whose ids are in no order, without sorting it.

#include <algorithm>
#include <atomic>
#include <vector>

#include "cc/core/large_array.h"
#include "cc/cpu/map/totals.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/segments/mixed.h"
#include "cc/cpu/segments/scatter.h"
#include "cc/cpu/segments/segment_walk.h"

namespace tro::cpu {
namespace {

enum class Merge { kLargest, kSum, kCompensatedSum };

// Merges each element's terms into its cell, whose fields lie together.
template <Merge kMerge, int kTerms>
void MergeIntoCells(const double* terms, const uint32_t* cells, int64_t size,
                    double* table) {
  constexpr int kFields = kMerge == Merge::kCompensatedSum ? 2 : 1;
  for (int64_t i = 0; i < size; ++i) {
    double* const cell = table + size_t{cells[i]} * kTerms * kFields;
    for (int m = 0; m < kTerms; ++m) {
      const double term = terms[m * kMixedElements + i];
      if constexpr (kMerge == Merge::kLargest) {
        cell[m] = std::max(cell[m], term);
      } else if constexpr (kMerge == Merge::kSum) {
        cell[m] += term;
      } else {
        AddCompensated(term, cell[m], cell[kTerms + m]);
      }
    }
  }
}

// The most terms of a stage in a program with the trait kRunsBySegment.
constexpr int kMaxSegmentTerms = 4;

template <Merge kMerge>
constexpr decltype(&MergeIntoCells<kMerge, 1>) kMergers[kMaxSegmentTerms] = {
    MergeIntoCells<kMerge, 1>, MergeIntoCells<kMerge, 2>,
    MergeIntoCells<kMerge, 3>, MergeIntoCells<kMerge, 4>};

class ScatteredWalk final : public SegmentWalk {
 public:
  ScatteredWalk(const Backend& backend, const SegmentMapProblem& problem,
                const Tuning& tuning, const Executor& executor)
      : SegmentWalk(backend, problem, {0, problem.groups.segments}),
        groups_(problem.groups),
        executor_(executor),
        cells_(groups_.segments + 1),
        chunks_(TablesFor(groups_, tuning)),
        tables_(chunks_ * cells_ * 2 * kMaxSegmentTerms) {
    // The last cell is for dropped rows, whose coefficients may be anything.
    pitch =
        std::max(kSlicePitch, CeilDiv(cells_, kMinBlockWidth) * kMinBlockWidth);
  }

  // Sets the counts. Returns false if an id is too large.
  bool Count(bool* drops) {
    std::atomic<bool> fit{true};
    const auto table = [&](int64_t chunk) {
      return reinterpret_cast<uint32_t*>(tables_.data()) + chunk * cells_;
    };
    ParallelFor(executor_, chunks_, [&](int64_t chunk) {
      uint32_t* const counts = table(chunk);
      std::fill_n(counts, cells_, 0);
      const bool own = EachPiece(chunk, [&](const Piece& piece, int64_t) {
        for (int64_t i = 0; i < piece.size; ++i) ++counts[piece.cells[i]];
      });
      if (!own) fit = false;
    });
    counts_.resize(pitch);
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      for (int64_t c = 0; c < cells_; ++c) counts_[c] += table(chunk)[c];
    }
    counts = counts_.data();
    longest_ = *std::max_element(counts, counts + slices);
    *drops = counts_[slices] > 0;
    return fit;
  }

  void Fold(const BoundStage& bound, double* totals) override {
    const StageLoops& stage = bound.stage;
    const int terms = stage.terms;
    // A whole segment may be added in series. That is accurate enough for a
    // single sum of narrow floats. But several sums may be subtracted from each
    // other, so they must keep 39 bits, which plain float64 does only for up to
    // 2^14 terms.
    const bool compensates =
        !stage.largest &&
        ((terms > 1 && longest_ > 0x1p14) || type == DType::kFloat64);
    const auto merge = (stage.largest ? kMergers<Merge::kLargest>
                        : compensates ? kMergers<Merge::kCompensatedSum>
                                      : kMergers<Merge::kSum>)[terms - 1];
    const int64_t fields = terms * (1 + compensates);
    const int varying = VaryingCoefficients(*this, bound);
    ParallelFor(executor_, chunks_, [&](int64_t chunk) {
      double* const table = tables_.data() + chunk * cells_ * fields;
      std::fill_n(table, cells_ * fields, IdentityOf(stage));
      const MixedStage mixed(*this, bound, varying);
      EachPiece(chunk, [&](const Piece& piece, int64_t) {
        merge(mixed.Terms(piece), piece.cells, piece.size, table);
      });
    });
    const int64_t share = kFinishLanes * kTilesPerFinish;
    ParallelFor(executor_, CeilDiv(slices, share), [&](int64_t task) {
      const int64_t end = std::min(slices, (task + 1) * share);
      for (int64_t s = task * share; s < end; ++s) {
        for (int m = 0; m < terms; ++m) {
          double total = IdentityOf(stage), error = 0;
          for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
            const double* cell = tables_.data() + (chunk * cells_ + s) * fields;
            if (stage.largest) total = std::max(total, cell[m]);
            if (!stage.largest) AddCompensated(cell[m], total, error);
            if (compensates) error += cell[terms + m];
          }
          totals[m * pitch + s] = CompensatedValue(total, error);
        }
      }
    });
  }

  void Map(const BoundStage& bound, int, const BoundStage*) override {
    const int varying = VaryingCoefficients(*this, bound);
    ParallelFor(executor_, chunks_, [&](int64_t chunk) {
      const MixedStage mixed(*this, bound, varying);
      EachPiece(chunk, [&](const Piece& piece, int64_t offset) {
        mixed.Map(piece, static_cast<char*>(problem_.output) + offset);
      });
    });
  }

 private:
  using Piece = MixedStage::Piece;

  // Calls f(piece, its offset in bytes). Returns false if an id is too large.
  template <typename F>
  bool EachPiece(int64_t chunk, F f) const {
    uint32_t cells[kMixedElements];
    bool fit = true;
    const Range own = ShareOf({0, groups_.rows}, chunk, chunks_);
    const int64_t end = own.begin + own.size;
    for (int64_t row = own.begin; row < end; row += kMixedElements) {
      Piece piece{{}, cells, std::min(kMixedElements, end - row)};
      fit &= backend_.find_cells(groups_, row, piece.size, cells);
      const int64_t offset = row * SizeOf(type);
      for (int i = 0; i < kMaxElements && problem_.elements[i]; ++i) {
        piece.inputs[i] =
            static_cast<const char*>(problem_.elements[i]) + offset;
      }
      f(piece, offset);
    }
    return fit;
  }

  const Groups& groups_;
  const Executor& executor_;
  const int64_t cells_;
  const int64_t chunks_;
  const LargeArray<double> tables_;
  std::vector<double> counts_;
  double longest_ = 0;
};

}  // namespace

bool CanRunScattered(const SegmentMapProblem& problem) {
  return problem.width == 1 && problem.length == 0 &&
         problem.groups.segments > 0 && RepaysTables(problem.groups);
}

const char* RunScattered(const Backend& backend,
                         const SegmentMapProblem& problem, const Tuning& tuning,
                         const Executor& executor, bool* drops) {
  ScatteredWalk walk(backend, problem, tuning, executor);
  if (!walk.Count(drops) && !problem.groups.drops) return kIdTooLarge;
  walk.Run();
  return nullptr;
}

}  // namespace tro::cpu
