"""Image filters as their experts would write them in CuPy and in PyTorch."""

import itertools

import cupy
from cupyx.scipy import ndimage

rescaled = cupy.ElementwiseKernel("T x, T least, T most", "T y", "y = (x - least) / (most - least)", "rescaled")


def edges_in_cupy(image, sigma):
    blurred = ndimage.gaussian_filter(image, sigma)
    magnitude = cupy.hypot(ndimage.sobel(blurred, 0), ndimage.sobel(blurred, 1))
    return rescaled(magnitude, magnitude.min(), magnitude.max())


def bell(sigma):
    """Returns a Gaussian filter's weights, which PyTorch's programs are handed ready."""
    radius = int(4 * sigma + 0.5)
    weights = cupy.exp(-0.5 * (cupy.arange(-radius, radius + 1) / sigma) ** 2)
    return (weights / weights.sum()).astype("f4")


def sobel_pair():
    weights = cupy.outer(cupy.array([-1, 0, 1], "f4"), cupy.array([1, 2, 1], "f4"))
    return cupy.stack([weights, weights.T])


def correlate_in_torch(torch, image, weights):
    """SciPy's "reflect" repeats the edge, which `pad` cannot.

    Eager PyTorch convolves. torch.compile does better with a sum of shifted views, which it makes one kernel of.
    """
    rows, columns = image.shape
    for axis, taps in enumerate(weights.shape):
        if radius := taps // 2:
            before, after = (image.narrow(axis, start, radius).flip(axis) for start in (0, image.shape[axis] - radius))
            image = torch.cat([before, image, after], axis)
    if not torch.compiler.is_compiling():
        return torch.nn.functional.conv2d(image[None, None], weights[None, None])[0, 0]
    taps = itertools.product(*map(range, weights.shape))
    return sum(image[i : i + rows, j : j + columns] * weights[i, j] for i, j in taps)


def gaussian_in_torch(torch, image, bell):
    return correlate_in_torch(torch, correlate_in_torch(torch, image, bell[:, None]), bell[None])


def edges_in_torch(torch, image, bell, sobel):
    blurred = gaussian_in_torch(torch, image, bell)
    magnitude = torch.hypot(*(correlate_in_torch(torch, blurred, sobel[axis]) for axis in (0, 1)))
    least, most = magnitude.aminmax()
    return (magnitude - least) / (most - least)
