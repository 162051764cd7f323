// The compiler's vector types at the width of the instruction set being
// compiled, and the few operations that they lack. All code that uses them is
// in the namespace TRO_ISA, so that the linker never mixes instruction sets.

#ifndef TRO_CC_CPU_SIMD_VECTOR_H_
#define TRO_CC_CPU_SIMD_VECTOR_H_

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
// GCC 12 warns about the undefined vectors inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// An inner loop, into which everything that it calls is inlined.
#define TRO_LOOP __attribute__((noinline, flatten))

// GCC optimises an always_inline function again at each level of a nest of
// them. A file whose loops are all marked TRO_LOOP defines TRO_FLATTENS, and
// builds a third faster with plain inline functions. Clang's flatten is not
// recursive.
#if defined(TRO_FLATTENS) && !defined(__clang__)
#define TRO_LAMBDA
#else
#define TRO_LAMBDA __attribute__((always_inline))
#endif
#define TRO_INLINE inline TRO_LAMBDA

#if defined(__AVX512F__)
#define TRO_VECTOR_BYTES 64
#define TRO_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define TRO_VECTOR_BYTES 32
#define TRO_X86(name) _mm256_##name
#elif defined(__x86_64__)
#define TRO_VECTOR_BYTES 16
#define TRO_X86(name) _mm_##name
#else
#define TRO_VECTOR_BYTES 16
#define TRO_NEON
#endif

namespace tro::cpu::TRO_ISA {

inline constexpr int kVectorBytes = TRO_VECTOR_BYTES;

template <typename T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <typename T, int N = kVectorBytes / sizeof(T)>
using Vector = typename VectorOf<T, N>::type;

using Doubles = Vector<double>;
using Floats = Vector<float>;
using Ints = Vector<int64_t>;
using UInts = Vector<uint64_t>;

template <typename V>
using LaneOf = std::decay_t<decltype(std::declval<V>()[0])>;
template <typename V>
inline constexpr int kLanes = sizeof(V) / sizeof(LaneOf<V>);
// All ones or all zeros in each lane.
template <typename V>
using MaskOf =
    Vector<std::conditional_t<
               sizeof(LaneOf<V>) >= 4,
               std::conditional_t<sizeof(LaneOf<V>) == 8, int64_t, int32_t>,
               std::conditional_t<sizeof(LaneOf<V>) == 2, int16_t, int8_t>>,
           kLanes<V>>;

// The build for SSE2 serves only x86 processors without AVX2. Unrolling its
// loops would lengthen every install by a quarter.
#if defined(TRO_X86) && TRO_VECTOR_BYTES == 16
inline constexpr bool kUnrollsLoops = false;
#else
inline constexpr bool kUnrollsLoops = true;
#endif

inline constexpr double kInfinity = __builtin_inf();

template <typename T>
TRO_INLINE T Load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
TRO_INLINE void Store(const T& value, void* to) {
  std::memcpy(to, &value, sizeof value);
}

template <typename To, typename From>
TRO_INLINE To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  return Load<To>(&from);
}

template <typename Sequence>
struct Unroller;
template <int... I>
struct Unroller<std::integer_sequence<int, I...>> {
  template <typename F>
  TRO_INLINE void operator()([[maybe_unused]] const F& f) const {
    (f(std::integral_constant<int, I>()), ...);
  }
};

// Unroll<N>(f) calls f(0) to f(N - 1) with constants, so that arrays stay in
// registers. As an object it adds one level of inlining, and as a function it
// would add two.
template <int N>
inline constexpr Unroller<std::make_integer_sequence<int, N>> Unroll;

template <typename V = Doubles>
TRO_INLINE V Splat(LaneOf<V> x) {
  return x - V{};  // Unlike an addition, this keeps the sign of a zero.
}

template <typename V>
TRO_INLINE V Iota() {
  V indices{};
  for (int i = 0; i < kLanes<V>; ++i) indices[i] = i;
  return indices;
}

// If either is NaN these give b, as the x86 instructions do.
template <typename V>
TRO_INLINE V Max(V a, V b) {
  return a > b ? a : b;
}
template <typename V>
TRO_INLINE V Min(V a, V b) {
  return a < b ? a : b;
}

#if defined(TRO_X86)
// GCC does not find these instructions when an operand is constant.
TRO_INLINE Doubles Max(Doubles a, Doubles b) { return TRO_X86(max_pd)(a, b); }
TRO_INLINE Doubles Min(Doubles a, Doubles b) { return TRO_X86(min_pd)(a, b); }
TRO_INLINE Floats Max(Floats a, Floats b) { return TRO_X86(max_ps)(a, b); }
TRO_INLINE Floats Min(Floats a, Floats b) { return TRO_X86(min_ps)(a, b); }
#endif

template <typename V>
TRO_INLINE V Abs(V x) {
  using Bits = MaskOf<V>;
  return BitCast<V>(BitCast<Bits>(x) & ~BitCast<Bits>(-V{}));
}

#if defined(__FMA__) || defined(TRO_NEON)
inline constexpr bool kFusesMulAdd = true;
#else
inline constexpr bool kFusesMulAdd = false;
#endif

// a * b + c, fused where the processor can.
template <typename V>
TRO_INLINE V MulAdd(V a, V b, V c) {
  [[maybe_unused]] constexpr bool kDouble = std::is_same_v<V, Doubles>;
#if defined(TRO_X86) && defined(__FMA__)
  if constexpr (kDouble) {
    return TRO_X86(fmadd_pd)(a, b, c);
  } else {
    return TRO_X86(fmadd_ps)(a, b, c);
  }
#elif defined(TRO_NEON)
  if constexpr (kDouble) {
    return vfmaq_f64(c, a, b);
  } else {
    return vfmaq_f32(c, a, b);
  }
#else
  return a * b + c;
#endif
}

// GCC does not reliably make one instruction of a loop over the lanes.
#if defined(TRO_X86)
TRO_INLINE Doubles Sqrt(Doubles x) { return TRO_X86(sqrt_pd)(x); }
TRO_INLINE Floats Sqrt(Floats x) { return TRO_X86(sqrt_ps)(x); }
#else
TRO_INLINE Doubles Sqrt(Doubles x) { return vsqrtq_f64(x); }
TRO_INLINE Floats Sqrt(Floats x) { return vsqrtq_f32(x); }
#endif
// The same for as many floats as there are lanes of doubles.
TRO_INLINE auto Sqrt(Vector<float, kLanes<Doubles>> x) {
#if TRO_VECTOR_BYTES == 64
  return BitCast<decltype(x)>(_mm256_sqrt_ps(x));
#elif TRO_VECTOR_BYTES == 32
  return BitCast<decltype(x)>(_mm_sqrt_ps(x));
#else
  const Floats roots = Sqrt(Floats{x[0], x[1]});
  return decltype(x){roots[0], roots[1]};
#endif
}

TRO_INLINE bool AnySet(Ints bits) {
#if defined(TRO_X86) && TRO_VECTOR_BYTES == 64
  return _mm512_test_epi64_mask(BitCast<__m512i>(bits), BitCast<__m512i>(bits));
#elif TRO_VECTOR_BYTES == 32
  return !_mm256_testz_si256(BitCast<__m256i>(bits), BitCast<__m256i>(bits));
#else
  int64_t any = 0;
  for (int i = 0; i < kLanes<Ints>; ++i) any |= bits[i];
  return any != 0;
#endif
}

TRO_INLINE bool AnyGreater(Floats a, Floats b) {
#if defined(TRO_X86) && TRO_VECTOR_BYTES == 64
  return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ) != 0;
#elif defined(TRO_X86)
  return TRO_X86(movemask_ps)(BitCast<Floats>(a > b)) != 0;
#else
  return AnySet(BitCast<Ints>(a > b));
#endif
}

TRO_INLINE bool AnyGreater(Doubles a, Doubles b) {
#if defined(TRO_X86) && TRO_VECTOR_BYTES == 64
  return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ) != 0;
#elif defined(TRO_X86)
  return TRO_X86(movemask_pd)(BitCast<Doubles>(a > b)) != 0;
#else
  return AnySet(a > b);
#endif
}

// One comparison tests two vectors.
template <typename V, int U>
TRO_INLINE bool AnyNaN(const V (&x)[U]) {
#if defined(TRO_X86) && TRO_VECTOR_BYTES > 16
  const auto unordered = [&](int u) TRO_LAMBDA {
    const V other = x[Min(u + 1, U - 1)];
#if TRO_VECTOR_BYTES == 64
    if constexpr (kLanes<V> == 8) {
      return _mm512_cmp_pd_mask(x[u], other, _CMP_UNORD_Q);
    } else {
      return _mm512_cmp_ps_mask(x[u], other, _CMP_UNORD_Q);
    }
#else
    if constexpr (kLanes<V> == 4) {
      return _mm256_movemask_pd(_mm256_cmp_pd(x[u], other, _CMP_UNORD_Q));
    } else {
      return _mm256_movemask_ps(_mm256_cmp_ps(x[u], other, _CMP_UNORD_Q));
    }
#endif
  };
  decltype(unordered(0)) any = 0;
  Unroll<(U + 1) / 2>([&](int pair) TRO_LAMBDA { any |= unordered(2 * pair); });
  return any != 0;
#else
  Ints any{};
  Unroll<U>([&](int u) TRO_LAMBDA { any |= BitCast<Ints>(x[u] != x[u]); });
  return AnySet(any);
#endif
}

template <typename Pattern, typename V, int... I>
TRO_INLINE V ShuffleOver(V a, V b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pattern::Source(I, kLanes<V>)...);
#else
  return __builtin_shuffle(a, b,
                           decltype(a < b){Pattern::Source(I, kLanes<V>)...});
#endif
}

// Lane i of the result is lane Pattern::Source(i, n) of a and b laid end to
// end.
template <typename Pattern, typename V>
TRO_INLINE V Shuffle(V a, V b) {
  return ShuffleOver<Pattern>(a, b,
                              std::make_integer_sequence<int, kLanes<V>>());
}

// In blocks of kBlock lanes: the even or the odd blocks of a and b, in turn.
template <int kBlock, int kOdd>
struct Interleaved {
  static constexpr int Source(int i, int n) {
    const int block = i / kBlock;
    return block % 2 * n + (block / 2 * 2 + kOdd) * kBlock + i % kBlock;
  }
};

// In blocks of four lanes: the even or the odd lanes of a, then those of b.
template <int kOdd>
struct Packed {
  static constexpr int Source(int i, int n) {
    return i / 2 % 2 * n + i / 4 * 4 + i % 2 * 2 + kOdd;
  }
};

// A hint, so the address need not be inside any object. It asks for the second
// cache level: the first has too few buffers for many streams.
//
// GCC takes a function that only prefetches for one with no effect, and deletes
// the calls of it that are not yet inlined. So each such function is marked
// TRO_PREFETCHES, and calls no lambda.
#define TRO_PREFETCHES inline __attribute__((always_inline))
TRO_PREFETCHES void Prefetch(const char* base, int64_t offset) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset),
      0, 2);
}
// The same for the first cache level, which suits one stream or a few.
TRO_PREFETCHES void PrefetchNear(const char* base, int64_t offset) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset),
      0, 3);
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SIMD_VECTOR_H_
