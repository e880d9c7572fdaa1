// An attention problem, and the job that a block does at one time: TILE_M rows of one key head, against the keys that
// any of those rows may see. The query heads that share a key head are interleaved, so a row is a query of one of them.
//
// Python supplies TILE_M, TILE_N, SPLITS_KEYS, HAS_LENGTHS and SCORE_OPERANDS, and the types Layout and Length.
#pragma once
#include "core/convert.h"
#include "tile/scheduler.h"

namespace ck {

using View = Layout::View;

struct Problem {
  Layout::Extent extent;  // of one key head's results
  View q, result, statistics, lengths, operands[SCORE_OPERANDS + 1];
  i64 head_size, queries, keys;
  i64 before, after;  // how many keys a query sees on each side of its own
  i64 aligns_ends;    // whether the last query's own key is the last one; if not, the first query's is the first
  double scale;
  TileOrder<1> order;  // whose rows are key heads, whose columns are tiles from the last on, and whose batch is splits
  Axes<Layout::BATCH_RANK> heads;
  i64 section;  // the number of jobs after which they start again with the longest
  i64 last_tile, result_split_stride, statistics_split_stride;
};

struct KeyRange {
  int begin, end;

  CK_DEVICE KeyRange operator&(KeyRange other) const { return {max(begin, other.begin), min(end, other.end)}; }
};

class Job {
 public:
  CK_DEVICE Job(const Problem& problem, const Work<1>& work)
      : problem(problem),
        head(problem.heads.locate(u32(work.tile_row))),
        first_row((int(problem.last_tile) - work.tile_column) * TILE_M),
        split(work.batch[0]),
        length(key_length()) {
    const KeyRange first = window(first_row), last = window(first_row + TILE_M - 1);
    keys = KeyRange{first.begin, last.end} & KeyRange{0, length};
    if (SPLITS_KEYS) keys = keys & share_of(keys);
    if (keys.end <= keys.begin) keys = {0, 0};
    seen_by_all = keys & KeyRange{last.begin, first.end};
  }

  CK_DEVICE KeyRange seen_by(u32 row) const { return window(row) & keys; }

  CK_DEVICE bool has_row(u32 row) const { return row < u32(problem.extent.rows); }

  // Returns the start of a row of an array. Rows past the end repeat the last one.
  template <class T>
  CK_DEVICE T* row_of(const View& view, u32 row) const {
    return view.at<T>(problem.extent, {head, existing(row), 0});
  }

  const Problem& problem;
  const Batch<Layout::BATCH_RANK> head;
  const u32 first_row, split;
  const int length;  // of this batch item's keys
  KeyRange keys, seen_by_all;

 private:
  CK_DEVICE u32 existing(u32 row) const { return min(row, u32(problem.extent.rows) - 1); }

  CK_DEVICE int key_length() const {
    if (!HAS_LENGTHS) return problem.keys;
    const i64 given = clamp_to<i64>(load_global<Length>(row_of<Length>(problem.lengths, 0)));
    return max<i64>(0, min(given, problem.keys));
  }

  CK_DEVICE KeyRange window(u32 row) const {
    const int query = problem.extent.row_axes.locate(existing(row))[Layout::ROW_RANK - 1];
    const int own = query + (problem.aligns_ends ? length - int(problem.queries) : 0);
    return {own - int(problem.before), own + int(problem.after) + 1};
  }

  // Returns this split's share of some keys, in whole tiles.
  CK_DEVICE KeyRange share_of(KeyRange all) const {
    const Divisor& splits = problem.order.batches.lengths[0];
    const u32 first = u32(all.begin) / TILE_N, tiles = (u32(max(all.end, all.begin)) + TILE_N - 1) / TILE_N - first;
    const u32 each = splits.quotient(tiles + u32(splits.value) - 1), own = first + split * each;
    return {int(own * TILE_N), int((own + each) * TILE_N)};
  }
};

}  // namespace ck
