// A warp-specialised epilogue for wgmma's accumulators, in which the consumers never wait for global memory.
//
// The result leaves in epilogue tiles of Mma::M x EPI_N, which are numbered down a block's tile, then across it, and on
// from one tile to the next. Epilogue tile n passes through buffer n % BUFFERS in shared memory.
//
//   function        run by         waits for                   then arrives at
//   load_aux        one thread     stored                      loaded, with the input that TMA brings
//   load_vectors    one wave       vectors_empty               vectors_full, with the broadcast inputs
//   compute         the consumers  vectors_full, loaded        computed, vectors_empty
//   store           one thread     computed                    stored
//
// Each is called for every tile of a block in the same order, and `turn` counts those tiles.
//
// `Config` has these constants:
//
//   TILE_M, TILE_N        the block's tile
//   WARPGROUPS_PER_TILE   the consumers that share a tile; they take its epilogue tiles in turn
//   CONCURRENT_TILES      the tiles that the consumers hold at once, which is 2 for ping-pong
//   EPI_N, BUFFERS        an epilogue tile's width, and the number of buffers
//   VECTOR_BYTES          the shared memory of one tile's broadcast inputs; HAS_VECTORS says whether there are any
//   TMA_LOAD, TMA_STORE   whether TMA loads an input, and whether it stores the result
//   STORE_VEC             without TMA_STORE, the elements that a lane stores at once
//   STORE_DOWN            and whether neighbouring lanes then take neighbouring rows
//   UNROLL                whether the formula is short enough to be compiled for each epilogue tile
#pragma once
#include "tile/epilogue.h"
#include "tile/lane_store.h"
#include "tile/tma_pipeline.h"

namespace ck {

// The layout of an epilogue tile in shared memory. TMA's swizzle permutes the 16-byte chunks of each line.
template <class Result, int COLUMNS_>
struct EpiBuffer {
  static constexpr int COLUMNS = COLUMNS_;

  static CK_DEVICE u32 offset(u32 row, u32 column) {
    constexpr u32 LINE_BYTES = COLUMNS * sizeof(Result), LINE_CHUNKS = LINE_BYTES / WIDEST_ACCESS, SWIZZLE_BYTES = 128;
    const u32 line = row * LINE_BYTES;
    return line + (column * u32(sizeof(Result)) ^ line / SWIZZLE_BYTES % LINE_CHUNKS * WIDEST_ACCESS);
  }
};

template <class Epilogue, class Mma, class Config>
class TmaEpilogue {
  using Acc = typename Mma::Acc;
  using Result = typename Epilogue::Result;
  using Position = typename Epilogue::Position;

  static constexpr int EPI_M = Mma::M, EPI_N = Config::EPI_N, BUFFERS = Config::BUFFERS;
  static constexpr int EPI_BYTES = EPI_M * EPI_N * sizeof(Result);
  static constexpr int EPI_ROWS = Config::TILE_M / EPI_M, EPI_TILES = EPI_ROWS * (Config::TILE_N / EPI_N);
  static constexpr int OWN_EPI_TILES = EPI_TILES / Config::WARPGROUPS_PER_TILE;
  static constexpr int ROUND = Config::CONCURRENT_TILES * EPI_TILES;
  static_assert(2 <= BUFFERS && BUFFERS <= ROUND, "a buffer is freed by the next store, and within a round");

  // Each epilogue tile of a round has its own mbarriers, so that no two consumers ever wait on the same one.
  struct RoundBarriers {
    Mbarrier items[ROUND];

    CK_DEVICE Mbarrier& of(u32 n) { return items[n % ROUND]; }
    CK_DEVICE void wait(u32 n) { of(n).wait(n / ROUND); }
  };

 public:
  // One axis of the tensor map serves for all the batch axes.
  struct MappedBatch {
    TensorMap map;
    Strides<Epilogue::BATCH_RANK> batch_coords;
  };

  struct Params {
    MappedBatch result, aux;
  };

  struct Buffers {
    char tiles[BUFFERS][EPI_BYTES];
    char vectors[2][Config::VECTOR_BYTES];  // for two tiles
  };

  struct Barriers {
    Mbarrier vectors_full[2], vectors_empty[2];
    RoundBarriers loaded, computed, stored;

    CK_DEVICE void init() {
      init_all(vectors_full, 1);
      init_all(vectors_empty, Config::WARPGROUPS_PER_TILE * WARPGROUP_WAVES);
      init_all(loaded.items, 1);
      init_all(computed.items, WARPGROUP_WAVES);
      init_all(stored.items, 1);
    }
  };

  CK_DEVICE TmaEpilogue(const Epilogue& epilogue, const Params& maps, Buffers& buffers, Barriers& barriers)
      : epilogue(epilogue), maps(maps), buffers(buffers), barriers(barriers) {}

  // Runs the loads or the stores of wave 1, 2 or 3. for_each_tile(visit) calls visit(corner, turn) for a block's tiles.
  template <class ForEachTile>
  CK_DEVICE void serve(int wave, ForEachTile for_each_tile) const {
    if (wave == 1 && elect_one()) for_each_tile([&](Position tile, u32 turn) { load_aux(tile, turn); });
    if (wave == 2 && elect_one()) {
      if (Config::TMA_STORE) maps.result.map.prefetch();
      for_each_tile([&](Position tile, u32 turn) { store(tile, turn); });
    }
    if (wave == 3 && Config::HAS_VECTORS) for_each_tile([&](Position tile, u32 turn) { load_vectors(tile, turn); });
  }

  CK_DEVICE void load_aux(Position tile, u32 turn) const {
    CK_NO_UNROLL
    for (u32 epi = 0, n = turn * EPI_TILES; epi < EPI_TILES; ++epi, ++n) {
      if (n >= BUFFERS) barriers.stored.wait(n - BUFFERS);
      Mbarrier& loaded = barriers.loaded.of(n);
      loaded.arrive_expect_tx(Config::TMA_LOAD ? EPI_BYTES : 0);
      if (Config::TMA_LOAD) maps.aux.map.load(buffers.tiles[n % BUFFERS], box_at(maps.aux, tile, epi), loaded);
    }
  }

  CK_DEVICE void load_vectors(Position tile, u32 turn) const {
    barriers.vectors_empty[turn % 2].wait(turn / 2 - 1);
    load_each_vector(buffers.vectors[turn % 2], tile, typename Epilogue::Inputs{});
    arrive_for_wave(barriers.vectors_full[turn % 2]);
  }

  // `acc` is the AccTile of the tile's warpgroup number `warpgroup`, which has every WARPGROUPS_PER_TILE-th Mma::M
  // rows.
  template <class Tile>
  CK_DEVICE void compute(const Tile& acc, Position tile, u32 turn, u32 warpgroup) const {
    const u32 first_barrier = turn % Config::CONCURRENT_TILES * EPI_TILES;
    if (Config::HAS_VECTORS) barriers.vectors_full[turn % 2].wait(turn / 2);
#pragma unroll(Config::UNROLL ? OWN_EPI_TILES : 1)
    for (int own = 0; own < OWN_EPI_TILES; ++own) {
      const u32 epi = own * Config::WARPGROUPS_PER_TILE + warpgroup;
      char* const buffer = buffers.tiles[(turn * EPI_TILES + epi) % BUFFERS];
      barriers.loaded.items[first_barrier + epi].wait(turn / Config::CONCURRENT_TILES);
      apply({corner_of({}, epi), corner_of(tile, epi), buffer, buffers.vectors[turn % 2]}, fragment_of(acc, own),
            typename Epilogue::Inputs{});
      arrive_for_wave(barriers.computed.items[first_barrier + epi]);
    }
    if (Config::HAS_VECTORS) arrive_for_wave(barriers.vectors_empty[turn % 2]);
  }

  // Keeps about 8 KB of stores in flight behind the one that it starts, except at the end of a tile.
  CK_DEVICE void store(Position tile, u32 turn) const {
    constexpr u32 BEHIND = min(min(8192 / EPI_BYTES, BUFFERS / 2), EPI_TILES);
    u32 n = turn * EPI_TILES;
    CK_NO_UNROLL
    for (u32 epi = 0; epi < EPI_TILES; ++epi, ++n) {
      barriers.computed.wait(n);
      if (Config::TMA_STORE) maps.result.map.store(buffers.tiles[n % BUFFERS], box_at(maps.result, tile, epi));
      tma_store_wait<BEHIND>();
      if (epi >= BEHIND) barriers.stored.of(n - BEHIND).arrive();
    }
    tma_store_wait<0>();
    CK_NO_UNROLL
    for (u32 back = BEHIND; back > 0; --back) barriers.stored.of(n - back).arrive();
  }

 private:
  // A thread's fragment of an epilogue tile consists of pairs of neighbouring columns.
  static constexpr int PAIRS = EPI_M * EPI_N / Mma::THREADS / 2, WAVE_ROWS = EPI_M / WARPGROUP_WAVES;
  template <class T>
  using Pair = Array<T, 2>;
  template <class T>
  using Fragment = Array<T, 2 * PAIRS>;

  using Buffer = EpiBuffer<Result, EPI_N>;
  using Lanes = LaneStore<Epilogue, Buffer, WAVE_ROWS, Config::STORE_VEC, Config::STORE_DOWN>;

  struct EpiTile {
    Position in_tile, corner;
    char* buffer;
    const char* vectors;
  };

  static CK_DEVICE u32 thread() { return u32(thread_index()) % Mma::THREADS; }
  static CK_DEVICE u32 first_wave_row() { return thread() / LANES * WAVE_ROWS; }
  static CK_DEVICE u32 pair_row(int pair) { return Mma::acc_row(thread(), 2 * pair); }
  static CK_DEVICE u32 pair_column(int pair) { return Mma::acc_column(thread(), 2 * pair); }

  static CK_DEVICE Position corner_of(Position tile, u32 epi) {
    return {tile.batch, tile.row + epi % EPI_ROWS * EPI_M, tile.column + epi / EPI_ROWS * EPI_N};
  }

  static CK_DEVICE BoxCorner box_at(const MappedBatch& matrices, Position tile, u32 epi) {
    const Position at = corner_of(tile, epi);
    return {int(at.column), int(at.row), int(matrices.batch_coords.offset(at.batch))};
  }

  // Selecting by comparison keeps the accumulators in registers, even if `own` is not known at compile time.
  template <class Tile>
  static CK_DEVICE Fragment<Acc> fragment_of(const Tile& acc, int own) {
    Fragment<Acc> fragment;
    CK_UNROLL
    for (int epi = 0; epi < OWN_EPI_TILES; ++epi) {
      if (epi != own && epi > 0) continue;
      CK_UNROLL
      for (int i = 0; i < 2 * PAIRS; ++i)
        fragment[i] = acc.items[epi % Tile::MMAS_M][0][epi / Tile::MMAS_M * 2 * PAIRS + i];
    }
    return fragment;
  }

  template <class... Inputs>
  CK_DEVICE void apply(const EpiTile& epi, const Fragment<Acc>& acc, List<Inputs...>) const {
    write_buffer(epi.buffer, apply_formula<Result>(typename Epilogue::Formula{}, acc, read_input<Inputs>(epi)...));
    if (Config::TMA_STORE || Config::TMA_LOAD) fence_proxy_async();  // first, or it would wait for the lanes' stores
    if constexpr (!Config::TMA_STORE) Lanes(epilogue, epi.buffer, epi.corner, first_wave_row()).store();
  }

  // The auxiliary inputs.

  template <class... Inputs>
  CK_DEVICE void load_each_vector(char* vectors, Position tile, List<Inputs...>) const {
    (load_vector<Inputs>(vectors, tile), ...);
  }

  template <class Input>
  CK_DEVICE void load_vector(char* vectors, Position tile) const {
    if constexpr (Input::LOAD == AuxLoad::ROW_BROADCAST || Input::LOAD == AuxLoad::COL_BROADCAST) {
      constexpr bool IS_ROW = Input::LOAD == AuxLoad::ROW_BROADCAST;
      constexpr int COUNT = ((IS_ROW ? Config::TILE_N : Config::TILE_M) + LANES - 1) / LANES;
      Array<typename Input::Value, COUNT> values;
      CK_UNROLL
      for (int i = 0; i < COUNT; ++i) {
        const int along = i * LANES + lane_index();
        const Position at = {tile.batch, IS_ROW ? 0 : tile.row + along, IS_ROW ? tile.column + along : 0};
        values[i] = epilogue.template load_element<Input>(at);
      }
      auto* const to = reinterpret_cast<typename Input::Value*>(vectors + Input::SHARED_OFFSET);
      CK_UNROLL
      for (int i = 0; i < COUNT; ++i) to[i * LANES + lane_index()] = values[i];
    }
  }

  template <class Input>
  CK_DEVICE Fragment<typename Input::Value> read_input(const EpiTile& epi) const {
    using Value = typename Input::Value;
    const Value* const vector = reinterpret_cast<const Value*>(epi.vectors + Input::SHARED_OFFSET);
    if constexpr (Input::LOAD == AuxLoad::SCALAR) {
      return repeat<2 * PAIRS>(epilogue.template scalar<Input>());
    } else if constexpr (Input::LOAD == AuxLoad::TMA) {
      return convert_all<Value>(read_buffer<typename Input::Stored>(epi.buffer));
    } else if constexpr (Input::LOAD == AuxLoad::ROW_BROADCAST) {
      const Value* const first = vector + int(epi.in_tile.column);
      return gather<Value>([&](int pair) { return load_shared<Pair<Value>>(first + pair_column(pair)); });
    } else if constexpr (Input::LOAD == AuxLoad::COL_BROADCAST) {
      return gather<Value>([&](int pair) { return repeat<2>(vector[int(epi.in_tile.row) + pair_row(pair)]); });
    } else {
      return load_from_global<Input>(epi.corner);
    }
  }

  template <class Input>
  CK_DEVICE Fragment<typename Input::Value> load_from_global(Position corner) const {
    using Stored = typename Input::Stored;
    using Value = typename Input::Value;
    const u32 last_row = epilogue.extent.rows - 1, last_column = epilogue.extent.columns - 1;
    return gather<Value>([&](int pair) {
      const u32 row = u32(corner.row) + pair_row(pair), column = u32(corner.column) + pair_column(pair);
      const Stored* const line = epilogue.template input_at<Input>({corner.batch, min(row, last_row), 0});
      if constexpr (Input::LOAD == AuxLoad::PAIRS) {
        return convert_all<Value>(load_global<Pair<Stored>>(line + min(column, last_column - 1)));
      } else {
        const auto load = [&](u32 at) {
          return load_global<Stored>(line + min(at, last_column) * epilogue.template view<Input>().column_stride);
        };
        return convert_all<Value>(Pair<Stored>{load(column), load(column + 1)});
      }
    });
  }

  template <class T, class ReadPair>
  static CK_DEVICE Fragment<T> gather(ReadPair read_pair) {
    Array<Pair<T>, PAIRS> pairs;
    CK_UNROLL
    for (int pair = 0; pair < PAIRS; ++pair) pairs[pair] = read_pair(pair);
    return bit_cast<Fragment<T>>(pairs);
  }

  // The buffers.

  static CK_DEVICE u32 pair_offset(int pair) {
    const u32 from_first = Buffer::offset(Mma::acc_row(0, 2 * pair), Mma::acc_column(0, 2 * pair));
    return add_swizzled(Buffer::offset(pair_row(0), pair_column(0)), from_first);
  }

  // ldmatrix and stmatrix move four pairs of 16-bit elements at once. This returns the line that a lane points to.
  static CK_DEVICE u32 matrix_line(int quad) {
    const u32 lane = lane_index();
    return add_swizzled(Buffer::offset(first_wave_row() + lane % 16, lane / 16 * 8), Buffer::offset(0, quad * 16));
  }

  template <class T>
  static CK_DEVICE Fragment<T> read_buffer(const char* buffer) {
    if constexpr (sizeof(T) == 2) {
      Array<Bits<16>, PAIRS / 4> quads;
      CK_UNROLL
      for (int quad = 0; quad < PAIRS / 4; ++quad) quads[quad] = ldmatrix<false>(buffer + matrix_line(quad));
      return bit_cast<Fragment<T>>(quads);
    } else {
      return gather<T>([&](int pair) { return load_shared<Pair<T>>(buffer + pair_offset(pair)); });
    }
  }

  static CK_DEVICE void write_buffer(char* buffer, const Fragment<Result>& results) {
    if constexpr (sizeof(Result) == 2) {
      const auto quads = bit_cast<Array<Bits<16>, PAIRS / 4>>(results);
      CK_UNROLL
      for (int quad = 0; quad < PAIRS / 4; ++quad) stmatrix(buffer + matrix_line(quad), quads[quad]);
    } else {
      const auto pairs = bit_cast<Array<Pair<Result>, PAIRS>>(results);
      CK_UNROLL
      for (int i = 0; i < PAIRS; ++i) store_shared(buffer + pair_offset(i), pairs[i]);
    }
  }

  const Epilogue& epilogue;
  const Params& maps;
  Buffers& buffers;
  Barriers& barriers;
};

}  // namespace ck
