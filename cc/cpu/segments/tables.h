// Tables with a state for each segment, into which rows are folded in any
// order. scatter.cc shares the rows and the segments among the threads.

#ifndef TRO_CC_CPU_SEGMENTS_TABLES_H_
#define TRO_CC_CPU_SEGMENTS_TABLES_H_

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "cc/core/large_array.h"
#include "cc/cpu/reduce/plan.h"
#include "cc/cpu/reduce/states.h"

namespace tro::cpu {

// A table's cell may take all of its rows in series. After 2^24 positive terms
// or factors, float64 still has 53 - 24 = 29 good bits.
inline constexpr int64_t kMostSerialRows = 1 << 24;

// For the same reason the accuracy is raised: to a compensated sum if the terms
// can cancel, and otherwise to at least 32 bits.
inline Spec SpecForTables(Spec spec) {
  const bool cannot_cancel = InfoOf(spec.kind).Has(kCannotCancel);
  spec.accuracy_bits = std::max(spec.accuracy_bits, cannot_cancel ? 32 : 64);
  return spec;
}

// What some rows add to some segments. Each segment has a state for each
// column, and a state's fields lie together.
struct Table {
  LargeArray<uint64_t> states;
  LargeArray<uint32_t> counts;
};

// Makes and finishes the tables of one problem.
class Tabulator {
 public:
  Tabulator(const Backend& backend, const SegmentProblem& problem)
      : backend_(backend),
        problem_(problem),
        width_(problem.width),
        row_bytes_(width_ * SizeOf(problem.spec.input)),
        spec_(SpecForTables(problem.spec)),
        kernel_(backend.choose(spec_, Use::kSegments)),
        counted_(InfoOf(spec_.kind).Has(kNeedsCount) || problem.has_empty) {}

  int64_t BytesOf(int64_t segments) const {
    return segments * width_ * kernel_.fields * 8;
  }

  // `find(tile, cells, places)` writes the cells of the rows in a tile that
  // count, and returns their number. Unless all count, it writes their places
  // in the tile too.
  template <typename Find>
  Table Fold(const char* input, Range rows, int64_t segments, Find find) const {
    Table table = EmptyTable(segments);
    uint32_t* const counts = table.counts.data();
    const int64_t height = kScatterElements / width_;
    std::vector<uint32_t> cells(height + kPrefetchCells), places(height);
    std::iota(places.begin(), places.end(), 0);
    std::vector<char> plane(8 * (kScatterElements + kOverreadLanes));
    for (int64_t done = 0; done < rows.size; done += height) {
      const Range tile{rows.begin + done, std::min(height, rows.size - done)};
      const int64_t kept = find(tile, cells.data(), places.data());
      if (kept == 0) continue;
      backend_.widen(
          spec_.input,
          kernel_.form == Form::kNative ? Form::kDoubles : kernel_.form,
          {input + tile.begin * row_bytes_, 1, tile.size * width_, 0}, 1,
          plane.data());
      kernel_.fold_scattered(
          spec_, {plane.data(), width_, kept, places.data(), cells.data()},
          table.states.data());
      for (int64_t r = 0; counted_ && r < kept; ++r) ++counts[cells[r]];
    }
    return table;
  }

  // Merges tables that begin at the segment `origin`, and writes the results.
  // Returns whether any may have left the range.
  bool Finish(const Table* tables, int64_t count, int64_t origin,
              Range segments) const {
    bool out_of_range = false;
    StateBuffer buffers[] = {{kernel_, kFinishLanes}, {kernel_, kFinishLanes}};
    const LargeArray<char> planes((kRangeStatusPlane + 1) * kPlanePitch);
    std::vector<double> counts(kFinishLanes + kOverreadLanes);
    const States total = buffers[0].states();
    const int64_t end = segments.begin + segments.size;
    const int64_t height = kFinishLanes / width_;
    for (int64_t at = segments.begin; at < end; at += height) {
      const int64_t size = std::min(height, end - at), lanes = size * width_;
      if (counted_) std::fill_n(counts.data(), size, 0);
      for (int64_t t = 0; t < count; ++t) {
        const States part = buffers[t > 0].states();
        Unpack(
            tables[t].states.data() + (at - origin) * width_ * kernel_.fields,
            lanes, part);
        if (t > 0) kernel_.merge(spec_, total, part, lanes);
        for (int64_t i = 0; counted_ && i < size; ++i) {
          counts[i] +=
              static_cast<int32_t>(tables[t].counts.data()[at - origin + i]);
        }
      }
      for (int64_t i = size - 1; counted_ && width_ > 1 && i >= 0; --i) {
        std::fill_n(&counts[i * width_], width_, +counts[i]);
      }
      const Counts each{problem_.length,
                        problem_.length > 0 ? nullptr : counts.data()};
      out_of_range |= kernel_.finish(spec_, total, lanes, each, planes.data());
      FillEmpty(problem_, counts.data(), lanes, planes.data());
      backend_.narrow(spec_.result, planes.data(), false, lanes,
                      static_cast<char*>(problem_.outputs[0]) +
                          at * width_ * SizeOf(spec_.result));
    }
    return out_of_range;
  }

 private:
  // A table with one more segment, for the rows that are dropped.
  Table EmptyTable(int64_t segments) const {
    const int64_t size = (segments + 1) * width_ * kernel_.fields;
    Table table{LargeArray<uint64_t>(size),
                LargeArray<uint32_t>(counted_ ? segments + 1 : 0)};
    if (counted_) std::fill_n(table.counts.data(), segments + 1, 0);
    StateBuffer empty(kernel_, 1);
    const States state = empty.states();
    kernel_.clear(spec_, state, 1);
    uint64_t* const states = table.states.data();
    const int64_t pattern = std::min(size, kFinishLanes * kernel_.fields);
    for (int f = 0; f < kernel_.fields; ++f) {
      for (int64_t i = f; i < pattern; i += kernel_.fields) {
        std::memcpy(states + i, state.data + f * state.pitch, 8);
      }
    }
    for (int64_t i = pattern; i < size; i += pattern) {
      std::copy_n(states, std::min(pattern, size - i), states + i);
    }
    return table;
  }

  // Moves some of a table's states to planes, a field in each.
  void Unpack(const uint64_t* from, int64_t lanes, States to) const {
    for (int f = 0, fields = kernel_.fields; f < fields; ++f) {
      char* const field = to.data + f * to.pitch;
      for (int64_t i = 0; i < lanes; ++i) {
        std::memcpy(field + 8 * i, from + i * fields + f, 8);
      }
    }
  }

  const Backend& backend_;
  const SegmentProblem& problem_;
  const int64_t width_;
  const int64_t row_bytes_;
  const Spec spec_;
  const Kernel kernel_;
  const bool counted_;
};

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_SEGMENTS_TABLES_H_
