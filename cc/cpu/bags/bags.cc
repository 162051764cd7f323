#include "cc/cpu/bags/bags.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "cc/core/numbers.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/segments/runs.h"

namespace tro::cpu {
namespace {

// The entry's row, or null if the table has none with its id.
const char* RowOf(const Lookup& lookup, int64_t entry, int64_t row_bytes) {
  const uint64_t id = lookup.IdAt(entry);
  if (id >= static_cast<uint64_t>(lookup.rows)) return nullptr;
  return static_cast<const char*>(lookup.table) + id * row_bytes;
}

// A compensated sum, by Knuth's TwoSum.
struct ScalarTotal {
  void Add(double x) {
    const double next = sum + x, added = next - sum;
    error += (sum - (next - added)) + (x - added);
    sum = next;
  }
  double Value() const { return std::isfinite(error) ? sum + error : sum; }

  double sum = 0;
  double error = 0;
};

// Combines bags on one thread. A place is an index into the entries as `runs`
// orders them.
class BagWorker {
 public:
  BagWorker(const Backend& backend, const BagProblem& problem,
            const Tuning& tuning, const Runs& runs)
      : backend_(backend),
        problem_(problem),
        runs_(runs),
        kernel_(backend.choose_bags(problem.lookup.type)),
        width_(problem.width),
        most_entries_(tuning.bag_entries),
        most_bags_(std::max<int64_t>(1, kBagSums / width_)),
        rows_(most_entries_ + kPrefetchEntries),
        factors_(most_entries_),
        squares_(most_entries_),
        bounds_(most_bags_ + 1),
        divisors_(most_bags_),
        sums_(most_bags_ * width_ + kOverreadLanes) {}

  // Returns false at an id that is out of range.
  bool Combine(int64_t bag, int64_t end) {
    while (bag < end) {
      const int64_t* const splits = runs_.splits + bag;
      if (problem_.measures && splits[1] == splits[0]) {
        ++bag;
        continue;
      }
      int64_t count = 0;
      while (count < std::min(most_bags_, end - bag) &&
             splits[count + 1] - splits[0] <= most_entries_) {
        ++count;
      }
      if (!(count > 0 ? FoldShort(bag, count) : FoldLong(bag))) return false;
      count = std::max<int64_t>(count, 1);
      for (int64_t b = 0; b < count; ++b) Mend(bag + b, b);
      Write(bag, count);
      bag += count;
    }
    return true;
  }

  // The sum of the squares of the results so far, if the problem measures them.
  double measure() const { return measure_.Value(); }

 private:
  void Write(int64_t first, int64_t count) {
    const char* const sums = reinterpret_cast<const char*>(sums_.data());
    if (!problem_.measures) {
      return backend_.narrow(problem_.result, sums, false, count * width_,
                             static_cast<char*>(problem_.output) +
                                 first * width_ * SizeOf(problem_.result));
    }
    measure_.Add(kernel_.squares(sums_.data(), count * width_));
  }

  double WeightAt(int64_t place) const {
    const int64_t e = runs_.order ? runs_.order[place] : place;
    return problem_.weight_type == DType::kFloat32
               ? static_cast<const float*>(problem_.weights)[e]
               : static_cast<const double*>(problem_.weights)[e];
  }

  double DivisorOf(int64_t bag) const {
    if (problem_.combiner == Combiner::kSum) return 1;
    const bool is_mean = problem_.combiner == Combiner::kMean;
    const int64_t begin = runs_.splits[bag], end = runs_.splits[bag + 1];
    ScalarTotal total{problem_.weights ? 0.0 : end - begin};
    for (int64_t place = begin; problem_.weights && place < end; ++place) {
      const double weight = WeightAt(place);
      total.Add(is_mean ? weight : weight * weight);
    }
    return is_mean ? total.Value() : std::sqrt(total.Value());
  }

  // Calls f(i, entry) for the entry at each of these places.
  template <typename F>
  void EachEntry(Range places, F f) const {
    if (const int64_t* const order = runs_.order) {
      for (int64_t i = 0; i < places.size; ++i) f(i, order[places.begin + i]);
    } else {
      for (int64_t i = 0; i < places.size; ++i) f(i, places.begin + i);
    }
  }

  // No row is being fetched while this runs, so its loop has no branch that
  // depends on the data. The
  // rows that are only prefetched belong to later bags, and are checked too.
  template <typename Id>
  bool FindRows(Range places) {
    const Lookup& lookup = problem_.lookup;
    const auto* const ids = static_cast<const Id*>(lookup.ids);
    // As an integer, since a bad id would overflow a pointer.
    const auto table = reinterpret_cast<uintptr_t>(lookup.table);
    const uint64_t count = lookup.rows, bytes = width_ * SizeOf(lookup.type);
    const char** const rows = rows_.data();
    const int64_t wanted = places.size + kPrefetchEntries;
    const int64_t there =
        std::min(wanted, runs_.splits[problem_.groups.segments] - places.begin);
    uint64_t largest = 0;
    EachEntry({places.begin, there}, [&](int64_t i, int64_t entry) {
      const uint64_t id = ids ? ids[entry] : entry;
      largest = std::max(largest, id);
      rows[i] = reinterpret_cast<const char*>(table + id * bytes);
    });
    std::fill(rows + there, rows + wanted, rows[0]);
    return largest < count;
  }

  template <typename Weight>
  void FindFactors(Range places, double scale) {
    const auto* const weights = static_cast<const Weight*>(problem_.weights);
    double* const factors = factors_.data();
    EachEntry(places, [&](int64_t i, int64_t entry) {
      factors[i] = weights[entry] * scale;
    });
  }

  // Finds the row and the factor of each of these places.
  bool Stage(Range places, double scale) {
    if (places.size == 0) return true;
    if (!(problem_.lookup.id_type == DType::kInt32
              ? FindRows<int32_t>(places)
              : FindRows<int64_t>(places))) {
      return false;
    }
    if (problem_.weights == nullptr) {
      std::fill_n(factors_.data(), places.size, scale);
    } else if (problem_.weight_type == DType::kFloat32) {
      FindFactors<float>(places, scale);
    } else {
      FindFactors<double>(places, scale);
    }
    if (std::isinf(problem_.max_norm)) return true;
    kernel_.dots(rows_.data(), rows_.data(), places.size, width_,
                 squares_.data());
    for (int64_t i = 0; i < places.size; ++i) {
      const double norm = std::sqrt(squares_[i]);
      factors_[i] *= norm <= problem_.max_norm ? 1 : problem_.max_norm / norm;
    }
    return true;
  }

  bool FoldShort(int64_t first, int64_t count) {
    const int64_t* const splits = runs_.splits + first;
    if (!Stage({splits[0], splits[count] - splits[0]}, 1)) return false;
    for (int64_t b = 0; b < count; ++b) {
      bounds_[b + 1] = splits[b + 1] - splits[0];
      divisors_[b] = DivisorOf(first + b);
    }
    kernel_.fold({rows_.data(), factors_.data(), bounds_.data(),
                  divisors_.data(), count, width_},
                 sums_.data());
    return true;
  }

  bool FoldLong(int64_t bag) {
    divisors_[0] = DivisorOf(bag);
    return FoldInPieces(bag, 1, divisors_[0], sums_.data());
  }

  // Folds one bag a tile at a time, with its terms multiplied by `scale`.
  bool FoldInPieces(int64_t bag, double scale, double divisor,
                    double* results) {
    std::vector<ScalarTotal> totals(width_);
    const int64_t end = runs_.splits[bag + 1];
    const double one = 1;
    for (int64_t at = runs_.splits[bag]; at < end; at += most_entries_) {
      const int64_t bounds[] = {0, std::min(most_entries_, end - at)};
      if (!Stage({at, bounds[1]}, scale)) return false;
      kernel_.fold({rows_.data(), factors_.data(), bounds, &one, 1, width_},
                   results);
      for (int64_t c = 0; c < width_; ++c) totals[c].Add(results[c]);
    }
    for (int64_t c = 0; c < width_; ++c) {
      results[c] = totals[c].Value() / divisor / scale;
    }
    return true;
  }

  // Gives zeros for a divisor of 0, and sums float64 columns that overflowed
  // again, scaled down. The bag is number `slot` of its tile.
  void Mend(int64_t bag, int64_t slot) {
    double* const sums = sums_.data() + slot * width_;
    const auto is_finite = [](double x) { return std::isfinite(x); };
    if (divisors_[slot] == 0) {
      std::fill_n(sums, width_, 0);
    } else if (problem_.lookup.type == DType::kFloat64 &&
               !std::all_of(sums, sums + width_, is_finite)) {
      std::vector<double> again(width_);
      FoldInPieces(bag, 0x1p-64, divisors_[slot], again.data());
      for (int64_t c = 0; c < width_; ++c) {
        if (!is_finite(sums[c])) sums[c] = again[c];
      }
    }
  }

  const Backend& backend_;
  const BagProblem& problem_;
  const Runs& runs_;
  const BagKernel kernel_;
  const int64_t width_;
  const int64_t most_entries_;
  const int64_t most_bags_;
  std::vector<const char*> rows_;
  std::vector<double> factors_;
  std::vector<double> squares_;
  std::vector<int64_t> bounds_;
  std::vector<double> divisors_;
  std::vector<double> sums_;
  ScalarTotal measure_;
};

// How a problem with so many rows to read or write is shared among threads.
struct Sharing {
  Sharing(int64_t rows, int64_t width, const Tuning& tuning,
          const Executor& executor) {
    const int64_t cost = width + kLookupElements;
    // A task starts with no rows prefetched, so it is larger than usual.
    rows_of_task = std::max<int64_t>(1, 16 * tuning.task_elements / cost);
    tasks = CeilDiv(rows, rows_of_task);
    if (1.0 * rows * cost >= tuning.parallel_elements) threads = executor;
  }

  int64_t rows_of_task;
  int64_t tasks;
  Executor threads;
};

}  // namespace

std::optional<BagProblem> AsBags(const SegmentProblem& problem) {
  const Spec& spec = problem.spec;
  const OpInfo& op = InfoOf(spec.kind);
  const Groups& groups = problem.groups;
  const bool empty_is_zero =
      problem.has_empty ? problem.empty == 0 : !op.Has(kAverages);
  const bool is_accurate =
      spec.accuracy_bits <= 32 || spec.input == DType::kFloat64;
  if (!op.Has(kLinear) || !empty_is_zero || !is_accurate ||
      !IsRealFloat(spec.input) || !IsRealFloat(spec.result) ||
      groups.grouping == Grouping::kIndices || problem.length > 0 ||
      problem.width < kMinBagWidth || problem.width > kBagSums ||
      groups.rows / kMaxMeanBag > groups.segments) {
    return std::nullopt;
  }
  BagProblem bags{};
  bags.lookup = {problem.input, groups.rows, nullptr, spec.input,
                 DType::kInt64};
  bags.groups = groups;
  bags.width = problem.width;
  bags.combiner = op.Has(kAverages) ? Combiner::kMean : Combiner::kSum;
  bags.max_norm = HUGE_VAL;
  bags.result = spec.result;
  bags.output = problem.outputs[0];
  return bags;
}

const char* Compute(const Backend& backend, const BagProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  const Groups& groups = problem.groups;
  if (!IsRealFloat(problem.lookup.type) || !IsRealFloat(problem.result) ||
      groups.grouping == Grouping::kIndices) {
    return "only real floats can be put in bags, by ids or splits";
  }
  const Sharing sharing(groups.rows + groups.segments, problem.width, tuning,
                        executor);
  const bool has_ids = problem.lookup.ids != nullptr;
  Runs runs;
  if (const char* error = FindRuns(groups, nullptr, 0, !problem.must_be_sorted,
                                   tuning, sharing.threads, runs)) {
    return has_ids && error == kIdTooLarge ? kNoSuchBag : error;
  }
  if (groups.grouping == Grouping::kSplits) {
    if (!AreValidSplits(groups, runs.splits)) return kBadSplits;
  } else if (has_ids && !groups.drops &&
             runs.splits[groups.segments] - runs.splits[0] < groups.rows) {
    return kNoSuchBag;
  }
  std::vector<double> measures(problem.width > 0 ? sharing.tasks : 0);
  std::atomic<bool> found{true};
  ParallelFor(sharing.threads, measures.size(), [&](int64_t task) {
    const auto start = [&](int64_t t) {
      return SegmentAt(runs, groups.segments, t * sharing.rows_of_task);
    };
    BagWorker worker(backend, problem, tuning, runs);
    if (!worker.Combine(start(task), start(task + 1))) found = false;
    measures[task] = worker.measure();
  });
  if (problem.measures) {
    ScalarTotal total;
    for (const double measure : measures) total.Add(measure);
    *static_cast<double*>(problem.output) = std::sqrt(total.Value());
  }
  return found ? nullptr : kNoSuchRow;
}

const char* Compute(const Backend& backend, const RowDotProblem& problem,
                    const Tuning& tuning, const Executor& executor) {
  const DType type = problem.sides[0].type;
  if (!IsRealFloat(type) || problem.sides[1].type != type) {
    return "the tables must have one real float type";
  }
  const int64_t row_bytes = problem.width * SizeOf(type);
  const Sharing sharing(problem.entries, problem.width, tuning, executor);
  const std::vector<char> zeros(row_bytes + 1);
  ParallelFor(sharing.threads, sharing.tasks, [&](int64_t task) {
    const int64_t first = task * sharing.rows_of_task;
    const int64_t count =
        std::min(sharing.rows_of_task, problem.entries - first);
    std::vector<const char*> a(count + kPrefetchEntries, zeros.data());
    std::vector<const char*> b = a;
    for (int64_t i = 0; i < count; ++i) {
      const char* const left = RowOf(problem.sides[0], first + i, row_bytes);
      const char* const right = RowOf(problem.sides[1], first + i, row_bytes);
      if (left != nullptr && right != nullptr) a[i] = left, b[i] = right;
    }
    backend.choose_bags(type).dots(a.data(), b.data(), count, problem.width,
                                   problem.output + first);
  });
  return nullptr;
}

}  // namespace tro::cpu
