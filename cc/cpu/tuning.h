// Every tuned number of the CPU kernels, each with its reason. They were
// measured on an AMD Zen 4 and on Intel Xeons. None changes a result by more
// than rounding.

#ifndef TRO_CC_CPU_TUNING_H_
#define TRO_CC_CPU_TUNING_H_

#include <cstdint>

#include "cc/cpu/backend.h"

namespace tro::cpu {

// The sizes into which a traversal cuts its work. They are data, not constants,
// so that a test can shrink them and reach every boundary with a small input.
// The plan checks that they fit the buffers of backend.h.
struct Tuning {
  // Additions in series before a lane's sum is merged. With the merges above
  // it, a float64 sum of narrower floats stays well within 2^-40. It is not a
  // power of two, or a tile's streams would compete for the same cache sets.
  int64_t serial_steps = 2040;
  // The longest piece of a row, whose additions two lanes or more share.
  int64_t row_length = 4096;
  // A tile of rows that is read in place stays in the second-level cache.
  int64_t row_tile_bytes = 1 << 18;
  // Columns that are read in place. They are many, because the prefetchers run
  // on past the end of each piece of a row.
  int64_t column_lanes = kMaxLanes;
  // A larger tile of columns would leave too few pieces for the threads.
  int64_t column_tile_elements = 1 << 20;
  // A staged tile stays in the first-level cache.
  int64_t staged_elements = kStagedElements;
  // Below this length, transposing a row is cheaper than merging across a
  // vector. For narrow elements and a large state it is twice as much. A
  // row that is merged and finished in registers needs only twice as many
  // bytes.
  int64_t short_row = 16;
  // Tiles merged in series. Longer runs are halved, so error grows with log n.
  int64_t serial_tiles = 16;
  // The least work that is worth leaving a tile of partial states for.
  int64_t chunk_elements = 1 << 15;
  int64_t chunk_steps = 128;
  // Elements in a unit of work, and in a problem worth waking a thread for.
  int64_t task_elements = 1 << 15;
  int64_t parallel_elements = 1 << 17;

  // The rest are for the other traversals.

  // A tile of rows has about this many bytes of each array, so that all its
  // passes and the fetch of the next tile share the second-level cache.
  int64_t map_row_bytes = 1 << 15;
  // A tile of columns is narrowed to this many bytes of each array, but to no
  // fewer than the next number in each row: memory is slow for shorter pieces.
  int64_t map_column_bytes = 1 << 17;
  int64_t map_piece_bytes = 2048;
  // A tile with more bytes of each array than this has left the second-level
  // cache by its next pass.
  int64_t map_resident_bytes = 1 << 18;
  // The rows of a block of columns, which stays in cache from a map to the sum
  // across slices that follows it.
  int64_t map_column_steps = 64;
  // With fewer tiles than the first number, threads share each tile's passes if
  // it has at least the second number of elements.
  int64_t map_few_tiles = 32;
  int64_t map_shared_elements = 1 << 18;
  // The elements of a list that one task takes.
  int64_t list_task_elements = 1 << 16;
  // The coordinates of the points that a tile of pairs holds at once.
  int64_t pair_depth = 512;
};

// The choice of a layout.

// The loop over rows works on this many at once, so fewer would waste it.
inline constexpr int64_t kMinRows = 4;
// The innermost reduced axis is cheaper to treat as lanes if it is shorter than
// the first number, together with any kept axis further in, and the other
// reduced axes have at least the second between them.
inline constexpr int64_t kMaxLanesPerOutput = 64;
inline constexpr int64_t kMinStepsOverLanes = 16;
// So is a longer one, if it and the kept axis before it make a small matrix,
// and there are this many of those to fold. Fewer will do if the matrix has too
// few rows for the loop over rows.
inline constexpr int64_t kMinStepsOverMatrices = 32;
inline constexpr int64_t kMinStepsOverFewRows = 8;
// A tile of a map that is smaller than this does not repay the calls it takes.
inline constexpr int64_t kMinTileElements = 96;
// Nor does a matrix of wide columns, or one of rows, of which a staged tile
// would hold this many. They are gathered, several to a tile.
inline constexpr int64_t kMinGatheredMatrices = 4;
inline constexpr int64_t kMinGatheredRowMatrices = 16;
// So are columns that would take fewer elements than this from each long row.
inline constexpr int64_t kMinColumnPiece = 40;
// A kernel with no loop over rows takes long rows one at a time, as columns,
// and transposes the others. Transposing pays less if the rows are too few to
// fill a vector, so the limit is lower then.
inline constexpr int64_t kLongRow = 512;
inline constexpr int64_t kFewRows = 16;
inline constexpr int64_t kLongRowAmongFew = 64;

// The shape of a tile.

// `row_length` is for vectors of up to this many lanes, and grows with wider
// ones.
inline constexpr int64_t kUsualLanes = 16;
// This many lanes keep every state of an inner loop busy.
inline constexpr int64_t kFullWidth = 64;
// Memory is read as a few sequential streams, which is what the hardware
// prefetchers follow best. A tile has at least a row for each.
inline constexpr int kStreams = 8;
// More rows than this would push their states out of the first-level cache.
inline constexpr int64_t kMaxTileRows = 2048;
// Slices that are no longer than this are read in one go, each row a stream.
inline constexpr int64_t kMaxStreams = 16;
// Rows up to this many bytes are finished in the loop that folds them, which
// reads a tile as the second number of streams.
inline constexpr int64_t kMaxShortRowBytes = 192;
inline constexpr int kShortRowStreams = 4;
// For longer slices than this, a root in float64 keeps up with memory.
inline constexpr int64_t kMaxRoughSlice = 8;
// A staged tile that is not widened has this many bytes for each of
// `staged_elements`, since its source is in the first-level cache too.
inline constexpr int64_t kStagedWidth = 4;
inline constexpr int64_t kMaxGatheredLanes = 2048;
// So many rows of a broadcast mask repay working out the shuffles that make
// one.
inline constexpr int64_t kMinSpreadRows = 8;
// Narrow rows are taken several at a time until a tile has this many elements,
// which repay its merge, so long as each replica gets the second number of
// rows.
inline constexpr int64_t kMinColumnTileElements = 1 << 15;
inline constexpr int64_t kMinReplicaRows = 16;
// These bound the partial states that threads leave for the final merge.
inline constexpr int64_t kMaxPartialLanes = 1 << 18;
inline constexpr int64_t kMaxPieces = 512;
// Results are finished this many at a time, in the first-level cache.
inline constexpr int64_t kFinishLanes = 512;
// All terms of a formula on a strip this long stay in the first-level cache,
// and the strip is long enough to repay the choice of each operation.
inline constexpr int64_t kStripBytes = 1024;

// Programs.

// A loop over columns goes this many rows down before it moves right.
inline constexpr int64_t kSlabRows = 8;
// A sum across rows that are in cache goes further, but not so far that float32
// loses the accuracy of a 16-bit float.
inline constexpr int64_t kRowsSummedAcross = 64;
// A tile has at least this many rows, which repays the work on its slices'
// numbers, and at most the second, so that those stay in the first-level cache.
inline constexpr int64_t kMinMapRows = 4;
inline constexpr int64_t kMaxMapRows = 128;
// Sums across slices are kept apart for at most this many tasks, and in at most
// this many bytes or else an eighth of the input.
inline constexpr int64_t kMaxAcrossTasks = 64;
inline constexpr int64_t kFreeAcrossBytes = 1 << 20;

// Pairs.

// A tile has this many points of each set, and at most the second number of
// their coordinates. With the gradient's sums they fit the second-level cache.
inline constexpr int64_t kPairTile = 64;
inline constexpr int64_t kMaxPairDepth = 512;
// Tiles whose gradients are added in series before the sum is merged.
inline constexpr int64_t kSerialPairTiles = 16;
// A gradient for few points is cut into up to this many tasks, of at least the
// second number of tiles.
inline constexpr int64_t kPairTasks = 32;
inline constexpr int64_t kMinPairChunkTiles = 4;

// Segments.

// A tile of segments has at most this many columns, and their results are
// finished together.
inline constexpr int64_t kSegmentColumns = kFinishLanes;
// Runs up to this long are read side by side, where merging is dear.
inline constexpr int64_t kShortRun = 24;
// A run longer than this is read as several streams.
inline constexpr int64_t kLongRun = 2048;
// Scattered elements come in tiles of the first number, and each one's cell is
// fetched the second number of elements ahead.
inline constexpr int64_t kScatterRows = 1024;
inline constexpr int64_t kPrefetchCells = 32;
// A table must be cleared and merged, so it takes the first number of rows for
// each cell. The tables' results are finished so many tiles at a time.
inline constexpr int64_t kRowsPerCell = 16;
inline constexpr int64_t kMostTables = 32;
inline constexpr int64_t kTilesPerFinish = 16;
// Ids are compared this many at a time, to pass quickly over a long run.
inline constexpr int64_t kIdBlock = 16;
// Rows are dealt straight to up to the first number of segments. For more, they
// go first to about the second number of buckets, whose ends stay in cache.
inline constexpr int64_t kDirectSegments = 1024;
inline constexpr int64_t kSegmentBuckets = 256;
// Ids are read in up to this many chunks, each of which counts every bucket.
inline constexpr int64_t kIdChunks = 64;
// The states of a sparse segment's zeros are kept for fewer entries than this.
inline constexpr int64_t kTabledZeros = 256;
// A gathered row is fetched this many rows ahead.
inline constexpr int64_t kPrefetchRows = 8;
// A program runs on a batch of segments with up to this many elements, which
// stay in the second-level cache, and with up to the second number of slices.
inline constexpr int64_t kBatchElements = 8192;
inline constexpr int64_t kBatchSlices = 256;
// A shorter run of a vector does not repay a call of a stage's loop.
inline constexpr int64_t kMinLoneRun = 24;
// A mixed block's planes of this many elements fit the first-level cache.
inline constexpr int64_t kMixedElements = 256;
// The segments of so many rows are found together, to spread values over them.
inline constexpr int64_t kSpreadRows = 1024;

// Prefetching.

inline constexpr int kCacheLine = 64;
// Each of several streams is fetched this far ahead, which covers the latency
// of memory. A lone stream runs faster, so it is fetched further ahead.
inline constexpr int64_t kPrefetchBytes = 512;
inline constexpr int64_t kFewStreamsPrefetchBytes = 1024;
inline constexpr int64_t kLonePrefetchBytes = 2048;
// A tile this small is over before a stream would get going.
inline constexpr int64_t kMinStreamedBytes = 16 << 10;

// Threads.

// A thread claims one over this of its share of what is left. Long runs keep
// the prefetchers streaming, and they shrink so that all threads end together.
inline constexpr int64_t kClaimsPerShare = 4;
// A task of a reduction grows to the first number times `task_elements`, so
// long as that leaves the second number of tasks.
inline constexpr int64_t kLongTask = 16;
inline constexpr int64_t kMinLongTasks = 32;
// The last runs are short, so the caller spins this long before it sleeps.
inline constexpr int64_t kSpinMicroseconds = 100;

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_TUNING_H_
