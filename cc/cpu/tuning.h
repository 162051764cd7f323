// Every tuned number of the CPU kernels, each with its reason. They were
// measured on AMD's Zen 4 and Zen 5 and on Intel Xeons. None changes a result
// by more than rounding.

#ifndef TRO_CC_CPU_TUNING_H_
#define TRO_CC_CPU_TUNING_H_

#include <cstdint>

#include "cc/cpu/backend.h"

namespace tro::cpu {

// The sizes into which a traversal cuts its work. They are data, not constants,
// so that a test can shrink them and reach every boundary with a small input.
// The plan checks that they fit the buffers of backend.h.
struct Tuning {
  // The most additions that a lane makes in series before its sum is merged.
  // Together with the merges that follow, this keeps a float64 sum of narrower
  // floats well within 2^-40. It is not a power of two, or a tile's streams
  // would compete for the same cache sets.
  int64_t serial_steps = 2040;
  // The longest piece of a row in one tile. At least two lanes share its
  // additions.
  int64_t row_length = 4096;
  // The size of a tile of rows that is read in place, which should stay in the
  // second-level cache.
  int64_t row_tile_bytes = 1 << 18;
  // The width of a tile of columns that is read in place. It is large because
  // the hardware prefetchers run on past the end of each piece of a row.
  int64_t column_lanes = kMaxLanes;
  // The size of such a tile. Larger tiles would be too few to share among the
  // threads.
  int64_t column_tile_elements = 1 << 20;
  // The size of a staged tile, which should stay in the first-level cache.
  int64_t staged_elements = kStagedElements;
  // Below this many elements, transposing a row is cheaper than merging across
  // a vector. The limit doubles for narrow elements with a large state. For a
  // row that is merged and finished in registers, the limit is 2 * short_row
  // bytes.
  int64_t short_row = 16;
  // The most tiles that are merged in series. More are split in half, as in
  // pairwise summation, so the error grows with log n.
  int64_t serial_tiles = 16;
  // Threads share long slices in chunks, each of which leaves partial states to
  // merge. To repay that, a chunk has at least chunk_elements elements in all,
  // and at least chunk_steps of each slice.
  int64_t chunk_elements = 1 << 15;
  int64_t chunk_steps = 128;
  // The elements in one task for a thread.
  int64_t task_elements = 1 << 15;
  // A problem with fewer elements than this is not worth waking a thread for.
  int64_t parallel_elements = 1 << 17;

  // The rest are for the other traversals.

  // The bytes of each array in a map's tile of rows. All the tile's passes and
  // the prefetch of the next tile must share the second-level cache.
  int64_t map_row_bytes = 1 << 15;
  // The bytes of each array to which a map's tile of columns is narrowed.
  int64_t map_column_bytes = 1 << 17;
  // The least bytes that such a tile takes from each row, since memory is slow
  // for shorter pieces. This overrides map_column_bytes.
  int64_t map_piece_bytes = 2048;
  // A tile with more bytes of each array than this has left the second-level
  // cache by its next pass.
  int64_t map_resident_bytes = 1 << 18;
  // The rows of a block of columns, which stays in cache from a map to the sum
  // across slices that follows it.
  int64_t map_column_steps = 64;
  // With fewer tiles than map_few_tiles, threads share the passes over each
  // tile, provided that a tile has at least map_shared_elements elements.
  int64_t map_few_tiles = 32;
  int64_t map_shared_elements = 1 << 18;
  // The elements of a list that one task takes.
  int64_t list_task_elements = 1 << 16;
  // The coordinates of the points that a tile of pairs holds at once.
  int64_t pair_depth = 512;
  // The keys in a bucket, whose hash table stays in the second-level cache.
  int64_t hashed_rows = 1 << 14;
  // A table of segments that is larger than this leaves the last-level cache,
  // so the rows are first dealt into buckets. Rows too wide for that are sorted
  // from twice this size on.
  int64_t table_bytes = 1 << 23;
  // The entries in a tile of bags. Its rows stay in the second-level cache from
  // the pass that measures them for clipping to the pass that adds them.
  int64_t bag_entries = 1024;
  // The elements in a chunk of a scan. A chunk of a longer slice is read twice,
  // so it must stay in the second-level cache.
  int64_t scan_chunk_elements = 1 << 16;
  // The longest column that is scanned as one series, with no chunks. A float64
  // sum of so many narrower floats is within 2^-40.
  int64_t scan_serial_steps = 8192;
  // The shortest row that is scanned where it lies, and not transposed.
  int64_t scan_short_row = 64;
  // A scan goes this many rows down a tile of columns before it moves right.
  int64_t scan_slab_rows = 4;
};

// The choice of a layout.

// The loop over rows works on this many at once, so fewer would waste it.
inline constexpr int64_t kMinRows = 4;
// The innermost reduced axis may be treated as kept, with its lanes merged at
// the end (see Plan::lanes_per_output). That pays if the axis, together with
// any kept axis further in, has fewer than kMaxLanesPerOutput elements, and the
// other reduced axes have at least kMinStepsOverLanes between them.
inline constexpr int64_t kMaxLanesPerOutput = 64;
inline constexpr int64_t kMinStepsOverLanes = 16;
// It also pays for a longer axis that makes a small matrix with the kept axis
// before it, if there are at least kMinStepsOverMatrices such matrices to fold.
inline constexpr int64_t kMinStepsOverMatrices = 32;
// Replaces kMinStepsOverMatrices if the matrix has fewer than kMinRows rows.
inline constexpr int64_t kMinStepsOverFewRows = 8;
// A map gathers its input if tiles read in place would be smaller than this,
// since they would not repay the calls that they take.
inline constexpr int64_t kMinTileElements = 96;
// When the two innermost axes make many small matrices, these are gathered,
// several to a tile. That happens if a staged tile holds at least
// kMinGatheredMatrices of them for wide columns, or kMinGatheredRowMatrices for
// rows.
inline constexpr int64_t kMinGatheredMatrices = 4;
inline constexpr int64_t kMinGatheredRowMatrices = 16;
// Columns are also gathered if a tile would take fewer elements than this from
// each long row.
inline constexpr int64_t kMinColumnPiece = 40;
// Where the loop over rows cannot be used, rows of at least kLongRow elements
// are reduced one at a time, as columns. Shorter rows are transposed.
inline constexpr int64_t kLongRow = 512;
// Transposing pays less if the rows are too few to fill a vector. So with fewer
// than kFewRows rows, kLongRowAmongFew replaces kLongRow.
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
// The rows in a slab of wide columns, if the state has several fields. Fewer
// are read faster, but more repay loading and storing the state.
inline constexpr int kWideSlabRows = 6;
// More rows than this would push their states out of the first-level cache.
inline constexpr int64_t kMaxTileRows = 2048;
// Column slices of up to this many elements are folded and finished in one
// loop, which reads each row as a stream.
inline constexpr int64_t kMaxStreams = 16;
// Rows of up to this many bytes are finished in the loop that folds them.
inline constexpr int64_t kMaxShortRowBytes = 192;
// The number of streams in which that loop reads a tile.
inline constexpr int kShortRowStreams = 4;
// The longest slice that uses FinishRoughly. For longer slices, a root in
// float64 keeps up with memory.
inline constexpr int64_t kMaxRoughSlice = 8;
// A staged tile that is not widened takes kStagedElementBytes * staged_elements
// bytes. That is half the size of a widened tile, since its source is in the
// first-level cache too.
inline constexpr int64_t kStagedElementBytes = 4;
// The most lanes in a gathered tile.
inline constexpr int64_t kMaxGatheredLanes = 2048;
// The least rows of a broadcast mask that repay computing the shuffles with
// which SpreadBytes expands each row.
inline constexpr int64_t kMinSpreadRows = 8;
// Narrow rows are read several at a time, as one wide row (see Plan::replicas),
// until a tile has this many elements to repay its merge.
inline constexpr int64_t kMinColumnTileElements = 1 << 15;
// Once the wide row has kFullWidth lanes, it grows only while each replica
// still gets this many rows.
inline constexpr int64_t kMinReplicaRows = 16;
// The most partial states that threads leave for the final merge.
inline constexpr int64_t kMaxPartialLanes = 1 << 18;
// The most pieces of work that each leave a set of partial states.
inline constexpr int64_t kMaxPieces = 512;
// One thread merges those states, so beyond kMinPieces pieces each must have
// this many steps to repay its merge.
inline constexpr int64_t kMinPieces = 16;
inline constexpr int64_t kStepsPerPartial = 2048;
// Results are finished this many at a time, in the first-level cache.
inline constexpr int64_t kFinishLanes = 512;
// A formula is evaluated in strips of this many bytes. All its terms then stay
// in the first-level cache, and a strip repays the dispatch on each opcode.
inline constexpr int64_t kStripBytes = 1024;

// Programs.

// A loop over columns goes this many rows down before it moves right.
inline constexpr int64_t kSlabRows = 8;
// The same for a sum across slices, whose rows are already in cache. More rows
// would cost a float32 sum the accuracy of a 16-bit float.
inline constexpr int64_t kRowsSummedAcross = 64;
// A block of fewer columns than this is made taller in proportion, to repay the
// call of its loop.
inline constexpr int64_t kNarrowColumns = 128;
// The least rows in a map's tile, which repay the program's per-slice work.
inline constexpr int64_t kMinMapRows = 4;
// The most rows in a map's tile, so that the per-slice state stays in the
// first-level cache.
inline constexpr int64_t kMaxMapRows = 128;
// Slices shorter than a vector are mostly per-slice work, whose states stay
// closer to the first-level cache in a tile of no more than this many.
inline constexpr int64_t kMaxShortSlices = 512;
// Each task keeps its own sums across slices. This is the most such tasks.
inline constexpr int64_t kMaxAcrossTasks = 64;
// Those sums may take this many bytes in all, or an eighth of the input's size
// if that is more.
inline constexpr int64_t kFreeAcrossBytes = 1 << 20;

// Pairs.

// A tile has kPairTile points of each set, and at most kMaxPairDepth
// coordinates of each point. With the gradient's sums, it then fits the
// second-level cache.
inline constexpr int64_t kPairTile = 64;
inline constexpr int64_t kMaxPairDepth = 512;
// Cosines of all pairs are a matrix product if each set has this many points.
inline constexpr int64_t kMinCosinePoints = 3;
// Tiles whose gradients are added in series before the sum is merged.
inline constexpr int64_t kSerialPairTiles = 16;
// A gradient for few points is cut into up to kPairTasks tasks, each of at
// least kMinPairChunkTiles tiles.
inline constexpr int64_t kPairTasks = 32;
inline constexpr int64_t kMinPairChunkTiles = 4;

// Segments.

// A tile of segments has at most this many columns, and their results are
// finished together.
inline constexpr int64_t kSegmentColumns = kFinishLanes;
// Runs of up to this length get a lane each, if the accumulator's merge is
// expensive.
inline constexpr int64_t kShortRun = 24;
// A run longer than this is read as several streams.
inline constexpr int64_t kLongRun = 2048;
// Elements are scattered into a table in tiles of this many.
inline constexpr int64_t kScatterElements = 2048;
// Wider rows are sorted, and then folded a vector at a time.
inline constexpr int64_t kMaxScatterWidth = 7;
// An element's cell of the table is prefetched this many elements ahead.
inline constexpr int64_t kPrefetchCells = 32;
// A table must be cleared and merged, so chunks of rows have one each only with
// at least this many rows for each cell.
inline constexpr int64_t kRowsPerCell = 16;
// With fewer rows, each thread has a part of one table. Each part reads all the
// ids, so more parts than this would wait for memory.
inline constexpr int64_t kMostParts = 16;
// Runs of ordered ids are scattered too if their mean length is below this.
inline constexpr int64_t kScatteredRun = 3;
// A table with more cells than this for each row is not worth clearing.
inline constexpr int64_t kCellsPerRow = 2;
// The most tables, unless accuracy needs more (see TablesFor).
inline constexpr int64_t kMostTables = 32;
// One task finishes this many tiles of kFinishLanes cells.
inline constexpr int64_t kTilesPerFinish = 16;
// Ids are compared this many at a time, to pass quickly over a long run.
inline constexpr int64_t kIdBlock = 16;
// With up to this many segments, the counting sort takes one level.
inline constexpr int64_t kDirectSegments = 1024;
// With more segments, rows first go to about this many buckets, so that the end
// of every bucket stays in cache.
inline constexpr int64_t kSegmentBuckets = 64;
// Ids are read in up to this many chunks, each with a counter for every bucket.
inline constexpr int64_t kIdChunks = 64;
// The state of a sparse segment's implicit zeros is precomputed for segments
// with fewer stored entries than this.
inline constexpr int64_t kTabledZeros = 256;
// A hash table has at least this many slots for each key. Each collision is a
// mispredicted branch, which costs more than clearing a few more slots.
inline constexpr uint64_t kSlotsPerKey = 5;
// A gathered row is fetched this many cache lines ahead, which is about as many
// misses as a core can have in flight.
inline constexpr int64_t kPrefetchRowLines = 64;
// A program runs on a batch of segments with up to kBatchElements elements,
// which stay in the second-level cache, and up to kBatchSlices slices.
inline constexpr int64_t kBatchElements = 8192;
inline constexpr int64_t kBatchSlices = 256;
// In 1-D data, a run needs this many elements to repay its own call of a
// stage's loop. Shorter runs go through MixedStage together.
inline constexpr int64_t kMinLoneRun = 24;
// The elements in one piece of a MixedStage, whose planes then fit the
// first-level cache.
inline constexpr int64_t kMixedElements = 256;
// The spread traversal finds the segments of this many rows at a time.
inline constexpr int64_t kSpreadTaskRows = 1024;

// Bags.

// A tile of bags has up to this many float64 sums, unless one bag has more.
inline constexpr int64_t kBagSums = 4096;
// Segments are summed as bags if their rows have at least kMinBagWidth
// elements, and they have at most kMaxMeanBag rows in the mean. One thread sums
// a bag.
inline constexpr int64_t kMinBagWidth = 8;
inline constexpr int64_t kMaxMeanBag = 256;
// Waiting for an entry's row costs as much as adding this many elements.
inline constexpr int64_t kLookupElements = 16;

// Scans.

// The widest tile of columns, whose states stay in cache from row to row.
inline constexpr int64_t kMaxScanColumns = 4096;
// Threads share the columns of a slice in tiles no narrower than this.
inline constexpr int64_t kMinScanColumns = 256;
// The least bytes in a slab, which is also how far ahead it is prefetched.
inline constexpr int64_t kScanSlabBytes = 4096;
// A transposed tile has a multiple of this many pieces, which fill a vector.
inline constexpr int64_t kScanPieces = 16;

// Prefetching.

inline constexpr int kCacheLine = 64;
// The most of a gathered row that is prefetched, which covers the latency of
// memory. The hardware prefetcher follows the rest.
inline constexpr int64_t kPrefetchBytes = 512;
// The distance for the loops over short slices, which read few streams.
inline constexpr int64_t kFewStreamsPrefetchBytes = 1024;
// The distance for a stream that is read in the order of memory, and for the
// rows that are folded side by side.
inline constexpr int64_t kLonePrefetchBytes = 2048;
// The streams of a slab of columns share this distance between them.
inline constexpr int64_t kSlabPrefetchBytes = 6144;
// A tile of up to this size ends before streams would get going, so its rows
// are read in order.
inline constexpr int64_t kMinStreamedBytes = 16 << 10;

// Threads.

// A thread claims remaining / (kClaimsPerShare * threads) tasks at a time, as
// in guided scheduling. Long claims keep the prefetchers streaming, and claims
// shrink so that all threads end together.
inline constexpr int64_t kClaimsPerShare = 4;
// A task of a reduction grows to kLongTask * task_elements elements, so long as
// that leaves kMinLongTasks tasks.
inline constexpr int64_t kLongTask = 16;
inline constexpr int64_t kMinLongTasks = 32;
// The last claims are short, so the caller spins this long before it sleeps.
inline constexpr int64_t kSpinMicroseconds = 100;

}  // namespace tro::cpu

#endif  // TRO_CC_CPU_TUNING_H_
