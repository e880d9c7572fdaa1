"""Image filters as their experts would write them in CuPy and in PyTorch."""

import cupy
from cupyx.scipy import ndimage

rescaled = cupy.ElementwiseKernel("T x, T least, T most", "T y", "y = (x - least) / (most - least)", "rescaled")


def edges_in_cupy(image, sigma):
    blurred = ndimage.gaussian_filter(image, sigma)
    magnitude = cupy.hypot(ndimage.sobel(blurred, 0), ndimage.sobel(blurred, 1))
    return rescaled(magnitude, magnitude.min(), magnitude.max())


def correlate_in_torch(torch, image, weights):
    """Takes filters of the shape (count, rows, columns). SciPy's "reflect" repeats the edge, which `pad` cannot."""
    for axis, taps in enumerate(weights.shape[1:]):
        if radius := taps // 2:
            before, after = (image.narrow(axis, start, radius).flip(axis) for start in (0, image.shape[axis] - radius))
            image = torch.cat([before, image, after], axis)
    return torch.nn.functional.conv2d(image[None, None], weights[:, None])[0]


def gaussian_in_torch(torch, image, sigma):
    radius = int(4 * sigma + 0.5)
    bell = (-0.5 * (torch.arange(-radius, radius + 1, device=image.device) / sigma) ** 2).softmax(0)
    return correlate_in_torch(torch, correlate_in_torch(torch, image, bell[None, :, None])[0], bell[None, None])[0]


def edges_in_torch(torch, image, sigma):
    difference = torch.arange(-1.0, 2.0, device=image.device)
    sobel = difference[:, None] * (2 - difference.abs())
    gradients = correlate_in_torch(torch, gaussian_in_torch(torch, image, sigma), torch.stack([sobel, sobel.T]))
    least, most = (magnitude := torch.hypot(gradients[0], gradients[1])).aminmax()
    return (magnitude - least) / (most - least)
