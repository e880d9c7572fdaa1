"""The linear filters of `scipy.ndimage`, on CuPy arrays, each with an epilogue fused in."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.filter.lowering import make_filter_call
from ckcupy.ops.filter.windows import dense_window, gaussian_windows, line_window, sobel_windows, uniform_windows
from ckcupy.runtime.target import Array

__all__ = ["convolve", "convolve1d", "correlate", "correlate1d", "gaussian_filter", "sobel", "uniform_filter"]


@drop_in
def correlate(
    input: Array,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the sum of `weights` times the pixels around each pixel. A weight of zero hides a NaN or an infinity.

    Args:
        input: An array of real numbers, with any number of axes and any strides.
        weights: An array on the device or on the host, or nested lists, with one axis for each filtered axis.
        output: An array for the result, or its type. By default it has the input's type. Integers are truncated and
            wrap around, as in SciPy, unless there is an epilogue.
        mode: What lies past the edges of `a b c`: "reflect" (`b a | a b c`), "mirror" (`c b | a b c`), "nearest"
            (`a a | a b c`), "wrap" (`b c | a b c`), or "constant", which is `cval`.
        origin: How far the window is moved toward the start of the axes: a number, or one for each axis.
        axes: The axes to filter. By default these are all.
        epilogue, instance: As for `ck.matmul`. The epilogue sees the sums before they are rounded.
    """
    window = dense_window(input, weights, mode, origin, axes)
    return make_filter_call(input, [window], output, cval, epilogue), instance


@drop_in
def convolve(
    input: Array,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Does what `correlate` does with the weights reversed along each axis, so `origin` moves the other way."""
    window = dense_window(input, weights, mode, origin, axes)._replace(is_flipped=True)
    return make_filter_call(input, [window], output, cval, epilogue), instance


@drop_in
def correlate1d(
    input: Array,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
    *,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Correlates along one axis, with weights of one axis. The other arguments are those of `correlate`."""
    window = line_window(input, weights, axis, mode, origin)
    return make_filter_call(input, [window], output, cval, epilogue), instance


@drop_in
def convolve1d(
    input: Array,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
    *,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Convolves along one axis, with weights of one axis. The other arguments are those of `convolve`."""
    window = line_window(input, weights, axis, mode, origin)._replace(is_flipped=True)
    return make_filter_call(input, [window], output, cval, epilogue), instance


@drop_in
def gaussian_filter(
    input: Array,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Convolves with a Gaussian, or with its derivatives. The arguments not listed here are those of `correlate`.

    `sigma`, `order`, `radius` and `mode` may each be given for each axis.

    Args:
        sigma: The standard deviation in pixels. An axis whose sigma is 0 stays as it is.
        order: Which derivative to take.
        truncate: After how many standard deviations the window ends.
        radius: After how many pixels the window ends, in place of that.
    """
    windows = gaussian_windows(input, sigma, order, mode, truncate, radius, axes)
    return make_filter_call(input, windows, output, cval, epilogue), instance


@drop_in
def uniform_filter(
    input: Array,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the mean of the `size` pixels around each pixel, along each axis.

    The other arguments are those of `correlate`. `size` and `mode` may be given for each axis too.
    """
    windows = uniform_windows(input, size, mode, origin, axes)
    return make_filter_call(input, windows, output, cval, epilogue), instance


@drop_in
def sobel(
    input: Array,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    *,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the difference of each pixel's neighbours along `axis`, smoothed with (1, 2, 1) along the other axes.

    The other arguments are those of `correlate`. For an image of unsigned integers, pass a signed `output`.
    """
    return make_filter_call(input, sobel_windows(input, axis, mode), output, cval, epilogue), instance
