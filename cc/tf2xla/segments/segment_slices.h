#ifndef TRO_CC_TF2XLA_SEGMENTS_SEGMENT_SLICES_H_
#define TRO_CC_TF2XLA_SEGMENTS_SEGMENT_SLICES_H_

#include "cc/tf2xla/hlo/loop.h"
#include "cc/tf2xla/segments/scatter.h"

namespace tro {

// Gives a dropped row the id `segments`, in the narrowest type that holds it.
XlaOp NormalIds(XlaOp ids, int64_t segments);

// The columns of the segments of a matrix, as slices for the hooks of any
// reduction and for any program.
//
// The segments of a sparse tensor also have zeros that are not stored. The
// matrix then ends with one extra row of zeros for each segment, and that row
// counts once for each of the segment's unstored zeros.
class SegmentSlices : public Slices {
 public:
  // `ids` are within [0, segments], and the id `segments` drops a row. For a
  // sparse tensor, `length` is a float64 scalar, the number of elements in each
  // segment with its unstored zeros. Otherwise `length` is not valid. The
  // spec's kind says whether those zeros count, and for a program it is
  // kSegmentMap.
  SegmentSlices(const Spec& spec, XlaOp ids, int64_t segments, int64_t width,
                XlaOp length);

  // A state of one field that may be merged in series is scattered. For any
  // other, the rows are sorted by id and merged as a tree.
  State Reduce(State elements, State identity, const Reducer& reducer,
               int64_t block, const Carrier& carry = nullptr) const override;
  // Scatters each field into blocks of a segment's rows, and merges those.
  State ReduceFieldwise(State elements, State identity, const Reducer& reducer,
                        const Carrier& carry) const override;
  bool scatters() const override { return true; }
  Arrays Sums(Arrays terms, bool precise) const override;
  XlaOp Count() const override;
  XlaOp Broadcast(XlaOp x) const override;
  // Also drops the rows that stand for zeros.
  XlaOp Kept(XlaOp x, double fill) const override;
  xla::PrimitiveType Counter() const override {
    return length_.valid() ? xla::F64 : CounterFor(rows_);
  }

 private:
  // Cuts the rows that stand for zeros from `elements`. It returns them if the
  // zeros count, and otherwise nothing.
  State TakeZeros(State& elements) const;
  // The ids in order, and the row that each came from.
  std::pair<XlaOp, XlaOp> Sorted() const;
  // The rows of each segment must be adjacent. `ids` has the id of each.
  State Scan(XlaOp ids, const State& elements, const State& identity,
             const Reducer& reducer) const;
  State WithZeros(State stored, const State& zero,
                  const Reducer& reducer) const;
  // How many rows each segment has, as a float64 vector.
  XlaOp Stored() const;

  const XlaOp ids_;
  const int64_t rows_;
  const int64_t segments_;
  const int64_t width_;
  const XlaOp length_;
};

}  // namespace tro

#endif  // TRO_CC_TF2XLA_SEGMENTS_SEGMENT_SLICES_H_
