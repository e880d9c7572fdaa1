"""Timing work on the device, as Composable Kernel's StreamConfig describes it."""

import statistics
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from ckcupy.runtime.current import current_target
from ckcupy.runtime.target import Target


@dataclass(frozen=True)
class StreamConfig:
    """Says on which stream an operation is launched, and whether and how it is timed.

    Attributes:
        stream: A CuPy stream, or None for the current one.
        time_kernel: Whether to repeat the launch, wait, and return its mean time. If not, the launch is made once.
        warmup: The number of launches before the timed ones.
        repeat: The number of timed launches.
        flush_cache: Whether to empty the caches before each timed launch. The flush itself is not timed.
    """

    stream: Any = None
    time_kernel: bool = False
    _: KW_ONLY
    warmup: int = 5
    repeat: int = 50
    flush_cache: bool = False

    def __post_init__(self) -> None:
        if self.warmup < 0 or self.repeat < 1:
            raise ValueError(f"warmup is {self.warmup} and repeat is {self.repeat}; they must be at least 0 and 1")
        if self.stream is not None and not hasattr(self.stream, "ptr"):
            raise TypeError(f"stream is {self.stream!r}; pass a cupy.cuda.Stream, or None for the current one")


def run_and_time(target: Target, config: StreamConfig, work: Callable[[], object]) -> float:
    """Does `work` as `config` says. Returns its mean milliseconds, or 0.0 at once when not timing."""

    def timed(count: int) -> float:
        if config.flush_cache:
            target.flush_cache()
        start = target.mark_time()
        for _ in range(count):
            work()
        return target.milliseconds(start, target.mark_time()) / count

    with target.activate(config.stream):
        if not config.time_kernel:
            work()
            return 0.0
        for _ in range(config.warmup):
            work()
        return statistics.fmean(timed(1) for _ in range(config.repeat)) if config.flush_cache else timed(config.repeat)


def launch_and_time_kernel(
    config: StreamConfig,
    kernel: Any,
    grid: int | tuple[int, ...],
    block: int | tuple[int, ...],
    shared_bytes: int,
    args: tuple[Any, ...],
    preprocess: Callable[[], object] | None = None,
) -> float:
    """Launches any `cupy.RawKernel` as `config` says, and returns its mean milliseconds, or 0.0 when not timing.

    `preprocess` is called before every launch, with the stream current. The work that it launches is timed too.
    """
    grid, block = ((size,) if isinstance(size, int) else tuple(size) for size in (grid, block))

    def work() -> None:
        if preprocess is not None:
            preprocess()
        kernel(grid, block, tuple(args), shared_mem=shared_bytes)

    return run_and_time(current_target(), config, work)


def time(fn: Callable[..., object], /, *args: Any, config: StreamConfig | None = None, **kwargs: Any) -> float:
    """Returns the device's mean milliseconds for `fn(*args, **kwargs)`, any function that launches work.

    On the emulator, that is the CPU's time, which says nothing about a GPU's.
    """
    timing = replace(config or StreamConfig(), time_kernel=True)
    return run_and_time(current_target(), timing, lambda: fn(*args, **kwargs))
