#include "cc/tf2xla/segments/segment_slices.h"

#include "cc/ops/shapes.h"
#include "cc/tf2xla/hlo/total.h"
#include "cc/tf2xla/hlo/tuning.h"
#include "xla/shape_util.h"

namespace tro {
namespace {

State Later(const State& a, const State& b) { return {xla::Max(a[0], b[0])}; }

// In each field, the rows of `a` that are flagged and the other rows of `b`.
State ChooseRows(XlaOp flags, const State& a, State b) {
  for (size_t i = 0; i < a.size(); ++i) {
    b[i] =
        xla::Select(xla::BroadcastInDim(flags, DimsOf(a[i]), {0}), a[i], b[i]);
  }
  return b;
}

State TakeRowsOf(State state, XlaOp positions) {
  for (XlaOp& field : state) field = TakeRows(field, positions);
  return state;
}

}  // namespace

XlaOp NormalIds(XlaOp ids, int64_t segments) {
  if (CounterFor(segments) == xla::S64) ids = Convert(ids, xla::S64);
  const XlaOp kept = xla::And(xla::Ge(ids, Scalar(ids, 0)),
                              xla::Lt(ids, Scalar(ids, segments)));
  return Convert(xla::Select(kept, ids, Full(ids, segments)),
                 CounterFor(segments));
}

// The target is always kCpu: the hooks' shortcuts for a GPU rely on a first
// round of short blocks, which segments do not have.
SegmentSlices::SegmentSlices(const Spec& spec, XlaOp ids, int64_t segments,
                             int64_t width, XlaOp length)
    : Slices(ids.builder(), Target::kCpu, spec, {}, {true, false}, {}),
      ids_(ids),
      rows_(Elements(DimsOf(ids))),
      segments_(segments),
      width_(width),
      length_(length) {}

State SegmentSlices::TakeZeros(State& elements) const {
  if (!length_.valid()) return {};
  State zero;
  for (XlaOp& field : elements) {
    zero.push_back(xla::SliceInDim(field, rows_, rows_ + segments_, 1, 0));
    field = xla::SliceInDim(field, 0, rows_, 1, 0);
  }
  return InfoOf(spec().kind).IgnoresZeros(spec().parameter) ? State() : zero;
}

State SegmentSlices::Reduce(State elements, State identity,
                            const Reducer& reducer, int64_t block,
                            const Carrier& carry) const {
  const State zero = TakeZeros(elements);
  State total;
  if (elements.size() == 1 && block == 0) {
    total = {Scatter(elements[0], ids_, segments_, identity[0], reducer)};
  } else {
    const auto [ids, order] = Sorted();
    total = Scan(ids, TakeRowsOf(elements, order), identity, reducer);
  }
  if (!zero.empty()) total = WithZeros(total, zero, reducer);
  return carry ? carry(total) : total;
}

// Only the ids are sorted. The row at place i in their order joins the block
// id + i / kGpuBlock. Both terms rise with i, so a block has at most kGpuBlock
// rows, all of one segment, and a segment's blocks are adjacent.
State SegmentSlices::ReduceFieldwise(State elements, State identity,
                                     const Reducer& reducer,
                                     const Carrier& carry) const {
  const State zero = TakeZeros(elements);
  const auto merge_fields = [&](XlaOp ids, int64_t count) {
    State merged;
    for (size_t i = 0; i < elements.size(); ++i) {
      const Reducer own = [&](const State& a, const State& b) {
        State sides[2];
        for (size_t j = 0; j < elements.size(); ++j) {
          const XlaOp other = xla::Zero(a[0].builder(), TypeOf(elements[j]));
          sides[0].push_back(j == i ? a[0] : other);
          sides[1].push_back(j == i ? b[0] : other);
        }
        return State{reducer(sides[0], sides[1])[i]};
      };
      merged.push_back(Scatter(elements[i], ids, count, identity[i], own));
    }
    return carry(merged);
  };
  State total;
  if (rows_ <= kGpuBlock) {
    total = merge_fields(ids_, segments_);
  } else {
    const auto [ids, order] = Sorted();
    const int64_t count = segments_ + rows_ / kGpuBlock + 1;
    const xla::PrimitiveType type = CounterFor(std::max(count, rows_));
    const XlaOp places = xla::Iota(builder(), type, rows_);
    const XlaOp blocks =
        Convert(ids, type) + places / Scalar(places, kGpuBlock);
    const XlaOp of_rows =
        Scatter(blocks, order, rows_, Scalar(blocks, 0), Later);
    const XlaOp owners = Scatter(ids, blocks, count, Scalar(ids, -1), Later);
    total =
        Scan(owners, merge_fields(of_rows, count), carry(identity), reducer);
  }
  return zero.empty() ? total : WithZeros(total, carry(zero), reducer);
}

Arrays SegmentSlices::Sums(Arrays terms, bool precise) const {
  const Arrays zero = TakeZeros(terms);
  Arrays sums = ScatterSums(terms, ids_, segments_, precise);
  for (size_t i = 0; i < zero.size(); ++i) {
    const XlaOp zeros =
        xla::BroadcastInDim(length_ - Stored(), {segments_, width_}, {0});
    sums[i] = xla::Select(xla::Gt(zeros, Constant(0)),
                          sums[i] + Scale(zero[i], zeros), sums[i]);
  }
  return sums;
}

std::pair<XlaOp, XlaOp> SegmentSlices::Sorted() const {
  const XlaOp places = xla::Iota(builder(), CounterFor(rows_), rows_);
  const auto less = builder()->CreateSubBuilder("tro_id_order");
  Arrays sides;
  for (const XlaOp& key : {ids_, ids_, places, places}) {
    sides.push_back(xla::Parameter(less.get(), sides.size(),
                                   xla::ShapeUtil::MakeShape(TypeOf(key), {}),
                                   absl::StrCat("p", sides.size())));
  }
  xla::Lt(sides[0], sides[1]);
  const XlaOp sorted = xla::Sort({ids_, places}, less->BuildAndNoteError(), 0,
                                 /*is_stable=*/true);
  return {xla::GetTupleElement(sorted, 0), xla::GetTupleElement(sorted, 1)};
}

// A segmented Hillis-Steele scan. Step k merges into each row the one 2^k
// before it, if both are in one segment. A segment's last row then holds the
// state of the whole segment.
State SegmentSlices::Scan(XlaOp ids, const State& elements,
                          const State& identity, const Reducer& reducer) const {
  const int64_t rows = DimsOf(ids)[0];
  const xla::PrimitiveType type = CounterFor(2 * rows);
  const XlaOp places = xla::Iota(builder(), type, rows);
  enum { kDistance, kIds, kFirstField };
  const auto earlier = [&](const Arrays& loop) {
    return xla::Iota(loop[kIds].builder(), type, rows) - loop[kDistance];
  };
  const auto merges = [&](const Arrays& loop) {
    const XlaOp other = earlier(loop);
    return xla::And(xla::Ge(other, Scalar(other, 0)),
                    xla::Eq(TakeRows(loop[kIds], other), loop[kIds]),
                    xla::Ge(loop[kIds], Scalar(loop[kIds], 0)),
                    xla::Lt(loop[kIds], Scalar(loop[kIds], segments_)));
  };
  const Arrays scanned = BuildLoop(
      Joined({Scalar(places, 1), ids}, elements),
      [&](const Arrays& loop) { return AnyOf(merges(loop)); },
      [&](const Arrays& loop) {
        const State own(loop.begin() + kFirstField, loop.end());
        const State merged = reducer(TakeRowsOf(own, earlier(loop)), own);
        return Joined({loop[kDistance] + loop[kDistance], loop[kIds]},
                      ChooseRows(merges(loop), merged, own));
      });

  const XlaOp lasts =
      Scatter(places, ids, segments_, Scalar(places, -1), Later);
  State empty = identity;
  for (XlaOp& field : empty) field = xla::Broadcast(field, {segments_, width_});
  const State fields(scanned.begin() + kFirstField, scanned.end());
  return ChooseRows(xla::Ge(lasts, Scalar(lasts, 0)), TakeRowsOf(fields, lasts),
                    empty);
}

// Merges in each segment's unstored zeros as in exponentiation by squaring: the
// state of one zero is doubled for each bit of their number.
State SegmentSlices::WithZeros(State stored, const State& zero,
                               const Reducer& reducer) const {
  const size_t fields = stored.size();
  Arrays result = BuildLoop(
      Joined(Joined(stored, zero), {length_ - Stored()}),
      [](const Arrays& loop) {
        return AnyOf(xla::And(xla::Ge(loop.back(), Scalar(loop.back(), 1)),
                              xla::IsFinite(loop.back())));
      },
      [&](const Arrays& loop) {
        const State total(loop.begin(), loop.begin() + fields);
        const State power(loop.begin() + fields, loop.end() - 1);
        const XlaOp half = xla::Floor(loop.back() * Scalar(loop.back(), 0.5));
        const XlaOp odd = xla::Gt(loop.back(), half + half);
        return Joined(Joined(ChooseRows(odd, reducer(total, power), total),
                             reducer(power, power)),
                      {half});
      });
  result.resize(fields);
  return result;
}

XlaOp SegmentSlices::Stored() const {
  const XlaOp ones = xla::Broadcast(Constant(1, CounterFor(rows_)), {rows_});
  return Convert(Scatter(ones, ids_, segments_, Scalar(ones, 0), Total::Add),
                 xla::F64);
}

XlaOp SegmentSlices::Count() const {
  if (length_.valid()) return xla::Broadcast(length_, {segments_, width_});
  return xla::BroadcastInDim(Stored(), {segments_, width_}, {0});
}

XlaOp SegmentSlices::Broadcast(XlaOp x) const {
  const XlaOp stored = TakeRows(x, ids_);
  return length_.valid() ? xla::ConcatInDim(builder(), {stored, x}, 0) : stored;
}

XlaOp SegmentSlices::Kept(XlaOp x, double fill) const {
  x = xla::SliceInDim(x, 0, rows_, 1, 0);
  return ChooseRows(xla::Lt(ids_, Scalar(ids_, segments_)), {x},
                    {Full(x, fill)})[0];
}

}  // namespace tro
