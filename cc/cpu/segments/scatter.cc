#include "cc/cpu/segments/scatter.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "cc/core/large_array.h"
#include "cc/core/numbers.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/reduce/plan.h"
#include "cc/cpu/reduce/states.h"
#include "cc/cpu/segments/runs.h"

namespace tro::cpu {
namespace {

// A whole chunk may be added in series into one cell. So the accuracy is
// raised: to a compensated sum if the terms can cancel, and otherwise to at
// least 32 bits.
Spec SpecFor(Spec spec) {
  const bool cannot_cancel = InfoOf(spec.kind).Has(kCannotCancel);
  spec.accuracy_bits = std::max(spec.accuracy_bits, cannot_cancel ? 32 : 64);
  return spec;
}

class Scatterer {
 public:
  Scatterer(const Backend& backend, const SegmentProblem& problem,
            const Tuning& tuning)
      : backend_(backend),
        problem_(problem),
        groups_(problem.groups),
        spec_(SpecFor(problem.spec)),
        kernel_(backend.choose(spec_, Use::kSegments)),
        cells_(groups_.segments + 1),
        chunks_(TablesFor(groups_, tuning)),
        counted_(InfoOf(spec_.kind).Has(kNeedsCount) || problem.has_empty),
        tables_(chunks_ * cells_ * kernel_.fields),
        counts_(counted_ ? chunks_ * cells_ : 0) {}

  const char* Run(const Executor& executor) {
    ParallelFor(executor, chunks_, [&](int64_t chunk) { FoldChunk(chunk); });
    if (too_large_ && !groups_.drops) return kIdTooLarge;
    const int64_t share = kFinishLanes * kTilesPerFinish;
    ParallelFor(executor, CeilDiv(groups_.segments, share), [&](int64_t task) {
      Finish({task * share, std::min(share, groups_.segments - task * share)});
    });
    return out_of_range_ && spec_.input == DType::kFloat64 ? kLeftRange
                                                           : nullptr;
  }

 private:
  uint64_t* Table(int64_t chunk) const {
    return tables_.data() + chunk * cells_ * kernel_.fields;
  }

  void FoldChunk(int64_t chunk) {
    uint64_t* const table = Table(chunk);
    uint32_t* const counts =
        counted_ ? counts_.data() + chunk * cells_ : nullptr;
    if (counted_) std::fill_n(counts, cells_, 0);
    StateBuffer empty(kernel_, 1);
    const States states = empty.states();
    kernel_.clear(spec_, states, 1);
    uint64_t first, last;
    std::memcpy(&first, states.data, 8);
    std::memcpy(&last, states.data + (kernel_.fields - 1) * states.pitch, 8);
    for (int64_t i = 0, size = cells_ * kernel_.fields; i < size; i += 2) {
      table[i] = first;
      if (i + 1 < size) table[i + 1] = last;
    }

    std::vector<uint32_t> cells(kScatterRows + kPrefetchCells);
    std::vector<char> plane(8 * (kScatterRows + kOverreadLanes));
    const int64_t bytes = SizeOf(spec_.input);
    const int64_t end = groups_.rows * (chunk + 1) / chunks_;
    for (int64_t row = groups_.rows * chunk / chunks_; row < end;
         row += kScatterRows) {
      const Range rows{row, std::min(kScatterRows, end - row)};
      if (!FindCells(groups_, rows, cells.data())) too_large_ = true;
      const char* const x =
          static_cast<const char*>(problem_.input) + row * bytes;
      backend_.widen(
          spec_.input,
          kernel_.form == Form::kNative ? Form::kDoubles : kernel_.form,
          {x, 1, rows.size, 0}, 1, plane.data());
      kernel_.fold_scattered(spec_, plane.data(), cells.data(), rows.size,
                             table);
      for (int64_t r = 0; counts && r < rows.size; ++r) ++counts[cells[r]];
    }
  }

  void Finish(Range segments) {
    StateBuffer buffers[] = {{kernel_, kFinishLanes}, {kernel_, kFinishLanes}};
    const LargeArray<char> planes((kRangeStatusPlane + 1) * kPlanePitch);
    std::vector<double> counts(kFinishLanes + kOverreadLanes);
    const States total = buffers[0].states();
    const int64_t end = segments.begin + segments.size;
    for (int64_t at = segments.begin; at < end; at += kFinishLanes) {
      const int64_t lanes = std::min(kFinishLanes, end - at);
      std::fill_n(counts.data(), lanes, 0);
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const States part = buffers[chunk > 0].states();
        const uint64_t* const cell = Table(chunk) + at * kernel_.fields;
        for (int f = 0, fields = kernel_.fields; f < fields; ++f) {
          char* const field = part.data + f * part.pitch;
          for (int64_t i = 0; i < lanes; ++i) {
            std::memcpy(field + 8 * i, cell + i * fields + f, 8);
          }
        }
        if (chunk > 0) kernel_.merge(spec_, total, part, lanes);
        for (int64_t i = 0; counted_ && i < lanes; ++i) {
          counts[i] += counts_.data()[chunk * cells_ + at + i];
        }
      }
      const Counts each{problem_.length,
                        problem_.length > 0 ? nullptr : counts.data()};
      if (kernel_.finish(spec_, total, lanes, each, planes.data()))
        out_of_range_ = true;
      FillEmpty(problem_, counts.data(), lanes, planes.data());
      backend_.narrow(
          spec_.result, planes.data(), false, lanes,
          static_cast<char*>(problem_.outputs[0]) + at * SizeOf(spec_.result));
    }
  }

  const Backend& backend_;
  const SegmentProblem& problem_;
  const Groups& groups_;
  const Spec spec_;
  const Kernel kernel_;
  const int64_t cells_;
  const int64_t chunks_;
  const bool counted_;
  LargeArray<uint64_t> tables_;
  LargeArray<uint32_t> counts_;
  std::atomic<bool> too_large_{false};
  std::atomic<bool> out_of_range_{false};
};

}  // namespace

bool CanScatter(const Backend& backend, const SegmentProblem& problem) {
  const Spec& spec = problem.spec;
  return RepaysTables(problem.groups) && problem.width == 1 &&
         !IsComplex(spec.input) &&
         (problem.length == 0 ||
          InfoOf(spec.kind).IgnoresZeros(spec.parameter)) &&
         backend.choose(SpecFor(spec), Use::kSegments).fold_scattered !=
             nullptr;
}

const char* Scatter(const Backend& backend, const SegmentProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  return Scatterer(backend, problem, tuning).Run(executor);
}

}  // namespace tro::cpu
