// The epilogue on a run of neighbours in one row. Each array is accessed wide where it happens to allow that.
#pragma once
#include "gemm/epilogue.h"

namespace ck {

template <int VEC, class T>
CK_DEVICE bool is_whole_run(const View& view, const Extent& extent, Position at, const T* first) {
  return view.column_stride == 1 && at.column + VEC <= extent.columns && is_aligned_for<Array<T, VEC>>(first);
}

template <class Op, int VEC>
CK_DEVICE Array<typename Op::Value, VEC> load_run(const View& view, const Extent& extent, Position at) {
  using Stored = typename Op::Stored;
  if constexpr (Op::ROUTE == Route::SCALAR) {
    return repeat<VEC>(Op::scalar(view));
  } else {
    const Stored* first = view.at<Stored>(extent, at);
    if (is_whole_run<VEC>(view, extent, at, first)) {
      return convert_all<typename Op::Value>(load_global<Array<Stored, VEC>>(first));
    }
    Array<typename Op::Value, VEC> run;
    CK_UNROLL
    for (int i = 0; i < VEC; ++i) run[i] = Op::element(view, extent, {at.batch, at.row, at.column + i});
    return run;
  }
}

template <class T, int VEC>
CK_DEVICE void store_run(const View& view, const Extent& extent, Position at, const Array<T, VEC>& run) {
  T* first = view.at<T>(extent, at);
  if (is_whole_run<VEC>(view, extent, at, first)) return store_global(first, run);
  CK_UNROLL
  for (int i = 0; i < VEC; ++i) {
    if (at.column + i < extent.columns) store_global(first + i * view.column_stride, run[i]);
  }
}

template <int VEC, class... Ops>
CK_DEVICE void update_run(const EpilogueParams<List<Ops...>>& params, Position at, const Array<Acc, VEC>& acc) {
  CK_UNROLL
  for (int i = 0; i < VEC; ++i, ++at.column) {
    if (!params.extent.contains(at)) return;
    update_atomically(params.result().template at<Result>(params.extent, at), [&](Result old) {
      return convert<Result>(
          Formula{}(acc[i], Ops::ROUTE == Route::UPDATED
                                ? convert<typename Ops::Value>(old)
                                : load_run<Ops, 1>(params.operand(Ops::INDEX), params.extent, at)[0]...));
    });
  }
}

template <int VEC, class... Ops>
CK_DEVICE void finish_run(const EpilogueParams<List<Ops...>>& params, Position at, const Array<Acc, VEC>& acc) {
  if constexpr (((Ops::ROUTE == Route::UPDATED) || ...)) {
    update_run(params, at, acc);
  } else {
    const auto results =
        apply_formula<Result>(Formula{}, acc, load_run<Ops, VEC>(params.operand(Ops::INDEX), params.extent, at)...);
    store_run(params.result(), params.extent, at, results);
  }
}

}  // namespace ck
