"""Image filters: correlations of an array with a window of weights, with SciPy's edge modes."""

from ckcupy.ops.filter.device import DeviceFilter

__all__ = ["DeviceFilter"]
