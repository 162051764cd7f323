// Copies a strided matrix to contiguous rows, which is mostly a transposition,
// and back.

#ifndef TRO_CC_CPU_SIMD_GATHER_H_
#define TRO_CC_CPU_SIMD_GATHER_H_

#include "cc/cpu/backend.h"
#include "cc/cpu/simd/vector.h"

// Says that the turns of the next loop touch different memory.
#if defined(__clang__)
#define TRO_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TRO_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace tro::cpu::TRO_ISA {

// The low or high halves of each piece of kPiece lanes of a and b, interleaved.
template <int kHigh, int kPiece>
struct Interleave {
  static constexpr int Source(int i, int n) {
    return i % 2 * n + i / kPiece * kPiece + kHigh * kPiece / 2 +
           i % kPiece / 2;
  }
};

// Treats N vectors as a row of N x N matrices, and transposes each matrix.
template <typename V, int N>
TRO_INLINE void TransposePieces(V (&block)[N]) {
  Unroll<__builtin_ctz(N)>([&](int) TRO_LAMBDA {
    V next[N];
    Unroll<N / 2>([&](int i) TRO_LAMBDA {
      next[2 * i] = Shuffle<Interleave<0, N>>(block[i], block[i + N / 2]);
      next[2 * i + 1] = Shuffle<Interleave<1, N>>(block[i], block[i + N / 2]);
    });
    Unroll<N>([&](int i) TRO_LAMBDA { block[i] = next[i]; });
  });
}

// Transposes a square of 16-byte rows, the widest that shuffles cheaply on all
// processors, and stores the first `rows` rows of the result.
template <typename T>
TRO_INLINE void TransposeBlock(const char* from, int64_t from_stride,
                               int64_t rows, char* to, int64_t to_stride) {
  constexpr int N = 16 / sizeof(T);
  using V = Vector<T, N>;
  V block[N];
  Unroll<N>([&](int i)
                TRO_LAMBDA { block[i] = Load<V>(from + i * from_stride); });
  TransposePieces(block);
  Unroll<N>([&](int i) TRO_LAMBDA {
    if (i < rows) Store(block[i], to + i * to_stride);
  });
}

// With a constant number of rows the compiler finds the shuffles itself.
template <typename T, int kRows>
void Deinterleave(const char* __restrict from, int64_t width,
                  char* __restrict to) {
  char* __restrict second = to + width * sizeof(T);
  TRO_INDEPENDENT
  for (int64_t c = 0; c < width; ++c) {
    Store(Load<T>(from + c * kRows * sizeof(T)), to + c * sizeof(T));
    for (int r = 1; r < kRows; ++r) {
      Store(Load<T>(from + (c * kRows + r) * sizeof(T)),
            second + ((r - 1) * width + c) * sizeof(T));
    }
  }
}

// Transposes as many of the first columns as it can, and returns how many.
template <typename T>
int64_t Transpose(const char* from, int64_t column_stride, int64_t rows,
                  int64_t width, char* to) {
  constexpr int64_t kBytes = sizeof(T);
  constexpr int N = 16 / kBytes;
  if (column_stride == rows * kBytes && rows >= 2 && rows <= 4) {
    (rows == 2   ? Deinterleave<T, 2>
     : rows == 3 ? Deinterleave<T, 3>
                 : Deinterleave<T, 4>)(from, width, to);
    return width;
  }
  // A column shorter than 16 bytes is over-read into the columns after it, so
  // the last `spare` columns are left to the caller.
  const int64_t spare = rows >= N ? 0 : 16 / column_stride + 1;
  int64_t c = 0;
  for (; c + N + spare <= width; c += N) {
    const char* source = from + c * column_stride;
    char* target = to + c * kBytes;
    if (rows < N) {
      TransposeBlock<T>(source, column_stride, rows, target, width * kBytes);
      continue;
    }
    for (int64_t r = 0; r < rows; r += N) {
      const int64_t top = Min(r, rows - N);  // The last block may overlap.
      TransposeBlock<T>(source + top * kBytes, column_stride, N,
                        target + top * width * kBytes, width * kBytes);
    }
  }
  return c;
}

template <typename T>
void GatherAs(const char* from, int64_t row_stride, int64_t column_stride,
              int64_t rows, int64_t width, char* to) {
  constexpr int64_t kBytes = sizeof(T);
  if (row_stride == 0 && rows > 1) {
    GatherAs<T>(from, 0, column_stride, 1, width, to);
    const int64_t all = rows * width * kBytes;
    for (int64_t have = width * kBytes; have < all; have *= 2) {
      std::memcpy(to + have, to, Min(have, all - have));
    }
    return;
  }
  int64_t done = 0;
  if constexpr (kBytes < 16) {
    if (row_stride == kBytes && column_stride != 0) {
      done = Transpose<T>(from, column_stride, rows, width, to);
    }
  }
  if (done == width) return;
  int64_t r = 0;
  if constexpr (kBytes == 1) {
    // A short row that repeats one byte takes one 16-byte store. The next row
    // overwrites the excess.
    using Row = Vector<T, 16>;
    const bool fits = column_stride == 0 && width <= 16;
    for (; fits && (rows - r) * width >= 16; ++r) {
      Store(Splat<Row>(Load<T>(from + r * row_stride)), to + r * width);
    }
  }
  for (; r < rows; ++r) {
    const char* source = from + r * row_stride;
    char* target = to + r * width * kBytes;
    if (column_stride == 0) {
      const T value = Load<T>(source);
      for (int64_t c = 0; c < width; ++c) Store(value, target + c * kBytes);
      continue;
    }
    for (int64_t c = done; c < width; ++c) {
      Store(Load<T>(source + c * column_stride), target + c * kBytes);
    }
  }
}

inline void Gather(int element_bytes, const char* from, int64_t row_stride,
                   int64_t column_stride, int64_t rows, int64_t width,
                   char* to) {
  constexpr decltype(&GatherAs<uint8_t>) kGathers[] = {
      GatherAs<uint8_t>, GatherAs<uint16_t>, GatherAs<uint32_t>,
      GatherAs<uint64_t>, GatherAs<__uint128_t>};
  kGathers[__builtin_ctz(element_bytes)](from, row_stride, column_stride, rows,
                                         width, to);
}

template <typename T, int kRows>
void InterleaveFew(const Tile& tile, char* __restrict to) {
  const char* __restrict const from = tile.data;
  const int64_t width = tile.width, stride = tile.stride;
  TRO_INDEPENDENT
  for (int64_t c = 0; c < width; ++c) {
    for (int r = 0; r < kRows; ++r) {
      Store(Load<T>(from + r * stride + c * sizeof(T)),
            to + (c * kRows + r) * sizeof(T));
    }
  }
}

template <typename T>
void InterleaveAs(const Tile& tile, char* to) {
  constexpr int64_t kBytes = sizeof(T);
  constexpr int N = 16 / kBytes;
  if (tile.rows == 1) return InterleaveFew<T, 1>(tile, to);
  if (tile.rows == 2) return InterleaveFew<T, 2>(tile, to);
  if (tile.rows == 3) return InterleaveFew<T, 3>(tile, to);
  if (tile.rows == 4) return InterleaveFew<T, 4>(tile, to);
  const int64_t rows = tile.rows, stride = tile.stride;
  int64_t c = 0;
  // A column shorter than 16 bytes spills into those after it, which are
  // written later. So the last columns are left to the plain loop.
  const int64_t spare = rows >= N ? 0 : N;
  for (; c + N + spare <= tile.width; c += N) {
    for (int64_t r = 0; r < rows; r += N) {
      const int64_t top = Max<int64_t>(Min(r, rows - N), 0);
      Vector<T, N> block[N];
      Unroll<N>([&](int i) TRO_LAMBDA {
        block[i] = Load<Vector<T, N>>(
            tile.data + Min(top + i, rows - 1) * stride + c * kBytes);
      });
      TransposePieces(block);
      Unroll<N>([&](int i) TRO_LAMBDA {
        Store(block[i], to + ((c + i) * rows + top) * kBytes);
      });
    }
  }
  for (; c < tile.width; ++c) {
    for (int64_t r = 0; r < rows; ++r) {
      Store(Load<T>(tile.data + r * stride + c * kBytes),
            to + (c * rows + r) * kBytes);
    }
  }
}

inline void InterleaveRows(int element_bytes, const Tile& tile, char* to) {
  // These sizes are too rare to repay loops of their own.
  if (element_bytes == 1 || element_bytes == 16) {
    return Gather(element_bytes, tile.data, element_bytes, tile.stride,
                  tile.width, tile.rows, to);
  }
  (element_bytes == 2   ? InterleaveAs<uint16_t>
   : element_bytes == 4 ? InterleaveAs<uint32_t>
                        : InterleaveAs<uint64_t>)(tile, to);
}

}  // namespace tro::cpu::TRO_ISA

#endif  // TRO_CC_CPU_SIMD_GATHER_H_
