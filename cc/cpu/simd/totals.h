// Running sums, plain and compensated, with one interface.

#ifndef TRO_CC_CPU_SIMD_TOTALS_H_
#define TRO_CC_CPU_SIMD_TOTALS_H_

#include "cc/cpu/simd/vector.h"

namespace tro::cpu::TRO_ISA {

// A running sum.
template <typename V>
struct PlainTotal {
  V sum;

  TRO_INLINE void Add(V x) { sum += x; }
  TRO_INLINE void AddPositive(V x) { sum += x; }
  TRO_INLINE void AddProduct(V a, V b) { sum = MulAdd(a, b, sum); }
  TRO_INLINE void Add(const PlainTotal& other) { sum += other.sum; }
  TRO_INLINE void Scale(V factor) { sum *= factor; }
  TRO_INLINE V Value() const { return sum; }
};

// A compensated sum: `error` collects the rounding error of each addition, and
// the value is sum + error.
template <typename V>
struct CompensatedTotal {
  V sum;
  V error;

  // Knuth's TwoSum, which finds the rounding error exactly for any operands.
  TRO_INLINE void Add(V x) {
    const V next = sum + x;
    const V added = next - sum;
    error += (sum - (next - added)) + (x - added);
    sum = next;
  }
  // Dekker's Fast2Sum, which is exact unless x exceeds the sum. With positive
  // terms, each such step at least doubles the sum. So those errors form a
  // geometric series, and together stay within about an ulp.
  TRO_INLINE void AddPositive(V x) {
    const V next = sum + x;
    error += x - (next - sum);
    sum = next;
  }
  // AddPositive(a * b). With a fused multiply-add, the error term also takes in
  // the rounding of the product.
  TRO_INLINE void AddProduct(V a, V b) {
    const V next = MulAdd(a, b, sum);
    error += MulAdd(a, b, sum - next);
    sum = next;
  }
  TRO_INLINE void Add(const CompensatedTotal& other) {
    Add(other.sum);
    error += other.error;
  }
  TRO_INLINE void Scale(V factor) {
    sum *= factor;
    error *= factor;
  }
  // An infinite sum leaves NaN in `error`, which is then ignored.
  TRO_INLINE V Value() const {
    return Abs(error) < Splat<V>(kInfinity) ? sum + error : sum;
  }
};

template <bool kPrecise>
using Total = std::conditional_t<kPrecise, CompensatedTotal<Doubles>,
                                 PlainTotal<Doubles>>;

// For numbers in cache that were widened from 32 bits or fewer.
inline double SumOfSquares(const double* x, int64_t size) {
  constexpr int N = kLanes<Doubles>, kChains = 4;
  Doubles totals[kChains] = {};
  int64_t at = 0;
  for (; at + kChains * N <= size; at += kChains * N) {
    Unroll<kChains>([&](int u) TRO_LAMBDA {
      const Doubles own = Load<Doubles>(x + at + u * N);
      totals[u] = MulAdd(own, own, totals[u]);
    });
  }
  double total = 0;
  for (; at < size; ++at) total += x[at] * x[at];
  for (int i = 0; i < kChains * N; ++i) total += totals[i / N][i % N];
  return total;
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SIMD_TOTALS_H_
