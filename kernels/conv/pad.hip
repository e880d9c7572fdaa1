// Copies images with few channels to a workspace, with zeros after each pixel's channels and at both ends of each row.
// A thread gathers 16 bytes of a row. Nobody waits for anybody.
//
// Python supplies: THREADS, Index, Stored, Element; and CHANNELS, which a pixel has in the workspace.
#include "core/strided.h"

namespace ck {

struct Params {
  Axes<3> axes;  // chunks of a row, rows, images
  i64 chunks, columns, channels, padding;
  Strided<3> from;  // the step is a channel's, and the first stride a column's
  char* to;
};

constexpr int CHUNK = WIDEST_ACCESS / sizeof(Element);

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.chunks + THREADS - 1) / THREADS, [&](Index block) {
    const Index chunk = block * THREADS + thread_index();
    if (chunk >= Index(params.chunks)) return;
    const auto at = params.axes.locate(chunk);
    const char* const row = params.from.data + params.from.offset<1>(Array<Index, 2>{at[1], at[2]});
    Array<Stored, CHUNK> elements;
    CK_UNROLL
    for (int i = 0; i < CHUNK; ++i) {
      const Index place = at[0] * CHUNK + i, channel = place % CHANNELS;
      const Index column = place / CHANNELS - Index(params.padding);
      const bool exists = column < Index(params.columns) && channel < Index(params.channels);
      elements[i] =
          exists ? load_global<Stored>(row + column * params.from.strides[0] + channel * params.from.step) : Stored{};
    }
    store_global(params.to + u64(chunk) * WIDEST_ACCESS, convert_all<Element>(elements));
  });
}

}  // namespace ck
