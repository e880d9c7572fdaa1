// A direct convolution for groups of few channels. An implicit GEMM would read a few bytes of each cache line for each
// group and tap. Here a block brings a tile of pixels with its halo to shared memory once, for several neighbouring
// groups. Its waves gather their fragments from there, and multiply each group by that group's own filters, so a NaN in
// one group never reaches another. A block keeps its filters in shared memory, and takes several tiles in turn.
//
// Who waits for whom: a block's threads meet before and after they load each tile. A wave's lanes meet before and after
// they write accumulators to their strip, from which they read them back as vectors for the epilogue.
//
// Python supplies THREADS, SHARED_BYTES, Mma, ReduceOp, Outputs, the accessors Image and Filter, and:
//
//   CHANNELS, FILTERS, TAP_ROWS, TAP_COLUMNS   the sizes of one group
//   WAVE_GROUPS, SLICES                        a wave multiplies a slice of so many groups, and a block has so many
//   HALO_PIXELS, PIXEL_BYTES, FILTER_BYTES     the room for a tile, and the pitches of a pixel and of a filter
//   IMAGE_VEC, FILTER_VEC, RESULT_VEC, K_VEC   the channels that move together: in global memory, and into a fragment
//   IMAGE_CHANNELS_FIRST, RESULT_CHANNELS_FIRST   whether neighbouring lanes take neighbouring pixels, and not channels
#include "conv/copy_vectors.h"
#include "core/window.h"
#include "reduce/ops.h"
#include "reduce/epilogue.h"
#include "tile/acc_tile.h"

namespace ck {

using Element = Mma::A::Element;
constexpr int WAVES = THREADS / LANES, GROUPS = SLICES * WAVE_GROUPS, TAPS = TAP_ROWS * TAP_COLUMNS;
constexpr int K = TAPS * CHANNELS, STEPS = (K + Mma::K - 1) / Mma::K, PAST_K = -1;
using Accumulators = AccTile<Mma, 2 * Mma::M, (FILTERS + Mma::N - 1) / Mma::N * Mma::N>;
using Acc = Accumulators::Acc;

struct Params {
  Axes<3> tiles;  // along W, H and N
  Divisor group_blocks, tile_columns, halo_columns;
  i64 tile_count, tile_rows, halo_pixels, rows, columns, groups;
  WindowDim h, w;
  Strided<2> image;   // by vectors of channels, and by images
  Strided<5> filter;  // by vectors of channels, tap columns, tap rows, filters and groups
  Outputs::Params outputs;
};

struct Shared {
  alignas(WIDEST_ACCESS) char halo[HALO_PIXELS][PIXEL_BYTES];
  alignas(WIDEST_ACCESS) char filters[GROUPS * FILTERS][FILTER_BYTES];
  alignas(WIDEST_ACCESS) Acc strips[WAVES][Mma::M][WAVE_GROUPS * FILTERS + WIDEST_ACCESS / sizeof(Acc)];
  int term_offsets[STEPS * Mma::K / K_VEC];  // in the halo, from a window's first element; or PAST_K
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

struct Tile {
  u32 first_group, image, row, column;
};

// K runs over the filter's rows, then its columns, then the channels. Zeros fill the last step.
CK_DEVICE void load_filters(const Params& params, Shared& shared, u32 first_group) {
  constexpr u32 VECS = STEPS * Mma::K / FILTER_VEC;
  copy_vectors<Filter, Element, FILTER_VEC, FILTER_BYTES>(
      params.filter, GROUPS * FILTERS * VECS, [&](u32 item) -> Move {
        const u32 filter = item / VECS, k = item % VECS * FILTER_VEC, tap = k / CHANNELS;
        const Array<u32, 5> at = {k % CHANNELS / FILTER_VEC, tap % TAP_COLUMNS, tap / TAP_COLUMNS, filter % FILTERS,
                                  first_group + filter / FILTERS};
        return {k < K && at[4] < u32(params.groups), params.filter.offset(at),
                shared.filters[filter] + k * sizeof(Element)};
      });
}

CK_DEVICE void tabulate_terms(const Params& params, Shared& shared) {
  for (u32 k = thread_index() * K_VEC; k < STEPS * Mma::K; k += THREADS * K_VEC) {
    const u32 tap = k / CHANNELS, row = tap / TAP_COLUMNS * params.h.dilation;
    const u32 pixel = row * params.halo_columns.value + tap % TAP_COLUMNS * params.w.dilation;
    shared.term_offsets[k / K_VEC] = k < K ? int(pixel * PIXEL_BYTES + k % CHANNELS * sizeof(Element)) : PAST_K;
  }
}

// Loads the pixels under a tile's windows, with zeros for the padding.
CK_DEVICE void load_halo(const Params& params, Shared& shared, const Tile& tile) {
  constexpr u32 VECS = GROUPS * CHANNELS / IMAGE_VEC;
  const int top = params.h.start(int(tile.row)), left = params.w.start(int(tile.column));
  const u32 first_vec = tile.first_group * CHANNELS / IMAGE_VEC, vecs = params.groups * CHANNELS / IMAGE_VEC;
  const u32 items = (IMAGE_CHANNELS_FIRST ? HALO_PIXELS : u32(params.halo_pixels)) * VECS;
  copy_vectors<Image, Element, IMAGE_VEC, PIXEL_BYTES>(params.image, items, [&](u32 item) -> Move {
    const u32 pixel = IMAGE_CHANNELS_FIRST ? item % HALO_PIXELS : item / VECS;
    const u32 vec = IMAGE_CHANNELS_FIRST ? item / HALO_PIXELS : item % VECS;
    const auto place = params.halo_columns.split(pixel);
    const int row = top + place.quotient, column = left + place.remainder;
    const Array<u32, 2> at = {first_vec + vec, tile.image};
    const bool is_needed = pixel < u32(params.halo_pixels) && at[0] < vecs;
    const Offset offset = params.image.offset(at) + row * Offset(params.h.step) + column * Offset(params.w.step);
    return {is_needed && params.h.contains(row) && params.w.contains(column), offset,
            shared.halo[pixel] + vec * IMAGE_VEC * sizeof(Element)};
  });
}

using Terms = Bits<K_VEC * sizeof(Element)>;

// Returns a lane's fragment, of which read(piece, row, k) gives each piece of K_VEC terms. Pieces that
// lie past the first TERMS in every lane are left as zeros.
template <class Layout, int TERMS, class Read>
CK_DEVICE Bits<Layout::COUNT * sizeof(Element)> gather(Read read) {
  Array<Terms, Layout::COUNT / K_VEC> pieces = {};
  CK_UNROLL
  for (int i = 0; i < Layout::COUNT; i += K_VEC) {
    if (Layout::k(0, i) >= TERMS) continue;
    pieces[i / K_VEC] = read(i / K_VEC, Layout::row(lane_index(), i), Layout::k(lane_index(), i));
  }
  return bit_cast<Bits<Layout::COUNT * sizeof(Element)>>(pieces);
}

// One wave's product of some of a tile's pixels and one slice of the groups.
class WaveProduct {
 public:
  CK_DEVICE WaveProduct(const Params& params, Shared& shared, u32 wave, u32 first_pixel, u32 slice)
      : params(params), shared(shared), wave(wave), first_pixel(first_pixel), slice(slice) {
    const u32 last_pixel = params.tile_rows * params.tile_columns.value - 1;
    CK_UNROLL
    for (int i = 0; i < Accumulators::MMAS_M * PIECES; ++i) {
      const u32 own = USES_LDMATRIX ? lane_index() % Mma::M : Mma::A::row(lane_index(), i % PIECES * K_VEC);
      const u32 pixel = first_pixel + i / PIECES * Mma::M + own;
      const auto place = params.tile_columns.split(min(pixel, last_pixel));
      const u32 row = place.quotient * u32(params.h.stride), column = place.remainder * u32(params.w.stride);
      windows[i] = (row * u32(params.halo_columns.value) + column) * PIXEL_BYTES + slice * WAVE_GROUPS * GROUP_BYTES;
    }
#pragma unroll 2
    for (int step = 0; step < K / Mma::K; ++step) multiply<Mma::K>(step);
    if (K % Mma::K) multiply<K % Mma::K>(STEPS - 1);
  }

  CK_DEVICE void store(const Tile& tile) {
    CK_UNROLL
    for (int m = 0; m < Accumulators::MMAS_M; ++m) {
      sync_wave();
      write_strip(m);
      sync_wave();
      store_strip(tile, first_pixel + m * Mma::M);
    }
  }

 private:
  // If no step spans two taps, ldmatrix reads a whole fragment, and each lane points to half of one pixel's step.
  static constexpr bool USES_LDMATRIX =
      Mma::A::USES_LDMATRIX && Mma::A::COUNT * sizeof(Element) == WIDEST_ACCESS && CHANNELS % Mma::K == 0;
  static constexpr int PIECES = USES_LDMATRIX ? 1 : Mma::A::COUNT / K_VEC, GROUP_BYTES = CHANNELS * sizeof(Element);

  template <int TERMS>
  CK_DEVICE auto read_pixels(int step, int group, int m) const {
    const char* const halo = reinterpret_cast<const char*>(shared.halo) + group * GROUP_BYTES;
    const auto offset_of = [&](u32 k) { return shared.term_offsets[(step * Mma::K + k) / K_VEC]; };
    if constexpr (USES_LDMATRIX) {
      return ldmatrix<false>(halo + windows[m] + offset_of(lane_index() / Mma::M * (Mma::K / 2)));
    } else {
      return gather<Mma::A, TERMS>([&](int piece, u32, u32 k) {
        const int offset = offset_of(k);
        const bool is_past_k = TERMS < Mma::K && offset == PAST_K;
        Terms terms = load_shared<Terms>(halo + (windows[m * PIECES + piece] + (is_past_k ? 0 : offset)));
        CK_UNROLL
        for (auto& word : terms.words) word = is_past_k ? 0 : word;
        return terms;
      });
    }
  }

  template <int TERMS>
  CK_DEVICE void multiply(int step) {
    CK_UNROLL
    for (int group = 0; group < WAVE_GROUPS; ++group) {
      Fragments<Mma::A, Accumulators::MMAS_M> a;
      Fragments<Mma::B, Accumulators::MMAS_N> b;
      CK_UNROLL
      for (int m = 0; m < Accumulators::MMAS_M; ++m) a.items[m] = read_pixels<TERMS>(step, group, m);
      CK_UNROLL
      for (int n = 0; n < Accumulators::MMAS_N; ++n) {
        b.items[n] = gather<Mma::B, TERMS>([&](int, u32 row, u32 k) {
          const u32 filter = (slice * WAVE_GROUPS + group) * FILTERS + min<u32>(n * Mma::N + row, FILTERS - 1);
          return load_shared<Terms>(shared.filters[filter] + (step * Mma::K + k) * sizeof(Element));
        });
      }
      acc[group].multiply_add(a, b);
    }
  }

  CK_DEVICE void write_strip(int m) {
    constexpr bool HAS_PAIRS = Mma::acc_row(0, 1) == Mma::acc_row(0, 0) && Mma::acc_column(0, 1) == 1;
    constexpr int RUN = HAS_PAIRS && FILTERS % 2 == 0 && Mma::ACC_COUNT % 2 == 0 ? 2 : 1;
    CK_UNROLL
    for (int j = 0; j < Accumulators::MMAS_N * Mma::ACC_COUNT; j += RUN) {
      const int n = j / Mma::ACC_COUNT, i = j % Mma::ACC_COUNT;
      const u32 row = Mma::acc_row(lane_index(), i), filter = n * Mma::N + Mma::acc_column(lane_index(), i);
      if (filter >= FILTERS) continue;
      CK_UNROLL
      for (int group = 0; group < WAVE_GROUPS; ++group) {
        const auto runs = bit_cast<Array<Array<Acc, RUN>, Mma::ACC_COUNT / RUN>>(acc[group].items[m][n]);
        store_shared(&shared.strips[wave][row][group * FILTERS + filter], runs[i / RUN]);
      }
    }
  }

  CK_DEVICE void store_strip(const Tile& tile, u32 pixel) const {
    constexpr u32 VECS = WAVE_GROUPS * FILTERS / RESULT_VEC;
    const u32 first_vec = (tile.first_group + slice * WAVE_GROUPS) * FILTERS / RESULT_VEC;
    CK_NO_UNROLL
    for (u32 item = lane_index(); item < Mma::M * VECS; item += LANES) {
      const u32 row = RESULT_CHANNELS_FIRST ? item % Mma::M : item / VECS;
      const u32 vec = RESULT_CHANNELS_FIRST ? item / Mma::M : item % VECS;
      const auto place = params.tile_columns.split(pixel + row);
      const Array<u32, 4> at = {first_vec + vec, tile.column + place.remainder, tile.row + place.quotient, tile.image};
      const bool is_inside = at[1] < u32(params.columns) && at[2] < u32(params.rows);
      if (is_inside && place.quotient < u32(params.tile_rows) && at[0] < u32(params.groups) * FILTERS / RESULT_VEC) {
        const Acc* const sums = &shared.strips[wave][row][vec * RESULT_VEC];
        Outputs::put(params.outputs, at, load_shared<Array<Acc, RESULT_VEC>>(sums), 1);
      }
    }
  }

  const Params& params;
  Shared& shared;
  const u32 wave, first_pixel, slice;
  u32 windows[Accumulators::MMAS_M * PIECES];  // where in the halo each piece of each fragment has its window
  Accumulators acc[WAVE_GROUPS] = {};
};

CK_DEVICE void run(const Params& params) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory<SHARED_BYTES>());
  const auto block = params.group_blocks.split(u32(block_index()));
  const u32 pixels = params.tile_rows * params.tile_columns.value;
  const u32 wave = wave_index();
  tabulate_terms(params, shared);
  grid_dependency_wait();
  load_filters(params, shared, block.remainder * GROUPS);
  const u32 spacing = params.group_blocks.quotient(u32(block_count()));
  CK_NO_UNROLL
  for (u32 number = block.quotient; number < u32(params.tile_count); number += spacing) {
    const auto at = params.tiles.locate(number);
    const Tile tile = {block.remainder * GROUPS, at[2], at[1] * u32(params.tile_rows),
                       at[0] * u32(params.tile_columns.value)};
    load_halo(reloaded(params), shared, tile);
    wait_for_vectors();
    sync_block();
    CK_NO_UNROLL
    for (u32 item = wave; item / SLICES * Accumulators::M < pixels; item += WAVES) {
      WaveProduct(reloaded(params), shared, wave, item / SLICES * Accumulators::M, item % SLICES).store(tile);
    }
    sync_block();
  }
}

}  // namespace ck
