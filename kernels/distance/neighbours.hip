// Computes each point's distances from the neighbours that were found for it, from differences. A few neighbouring
// lanes share each pair. No wave waits for another.
//
// Python supplies THREADS, Index, the accessors Neighbours and Distances, and all that difference.h takes.
#include "distance/difference.h"

namespace ck {

struct Params {
  Differences differences;
  Axes<3> threads;  // a pair's lanes, a point's neighbours, and the points
  i64 thread_count;
  Strided<2> neighbours, distances;
};

CK_DEVICE void run(const Params& params) {
  const Index count = params.thread_count;
  grid_dependency_wait();
  for_each_block<Index>((count + THREADS - 1) / THREADS, [&](Index block) {
    const Index thread = block * THREADS + thread_index();
    const auto place = params.threads.locate(min(thread, count - 1));
    const Array<Index, 2> at = {place[1], place[2]};
    const i64 neighbour = Neighbours::read<1>(params.neighbours, params.neighbours.offset(at))[0];
    const Array<Real, 1> distance = {params.differences.distance(at[1], neighbour, params.threads.lengths[0].value)};
    if (thread < count && place[0] == 0) Distances::write(params.distances, params.distances.offset(at), distance);
  });
}

}  // namespace ck
