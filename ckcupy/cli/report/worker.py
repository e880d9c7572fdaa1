"""Runs functions in another process, so that a kernel which crashes or hangs costs only its own case."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from tqdm import tqdm

from ckcupy.runtime.current import emulate_if, emulated_chip

T = TypeVar("T")


class TaskError(Exception):
    """The function raised an error, crashed, or hung."""


class OutOfTimeError(Exception):
    """The deadline came first, which says nothing about the function."""


class Worker:
    """Each failure ends the process, because a card's errors are sticky. The next call starts a new one.

    Attributes:
        deadline: The `time.monotonic()` after which no call goes on.
    """

    def __init__(self, deadline: float) -> None:
        self.deadline, self._pid = deadline, 0
        self._pool: futures.ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., T], *args: Any, patience: float = float("inf")) -> T:
        """Returns the function's result. A function that takes more than `patience` seconds counts as hung."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTimeError
        try:
            if not self._pool:
                self._pool = futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)
                self._pid = self._pool.submit(os.getpid).result()
            return self._pool.submit(_run, emulated_chip(), function, *args).result(min(left, patience))
        except futures.BrokenExecutor:
            self._pid, error = 0, TaskError("the process crashed")
        except futures.TimeoutError:
            if left < patience:
                self.close()
                raise OutOfTimeError from None
            error = TaskError(f"no answer in {patience:.0f} s")
        except TaskError as raised:
            error = raised
        self.close()
        raise error

    def close(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGTERM)
        if self._pool:
            self._pool.shutdown(wait=False)
        self._pool, self._pid = None, 0


def _prepare() -> None:
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which would outlive a killed process


def _run(chip: str | None, function: Callable[..., T], *args: Any) -> T:
    try:
        with emulate_if(chip):
            return function(*args)
    except Exception as error:  # not all of CuPy's errors can be pickled
        raise TaskError(f"{type(error).__name__}: {error}") from None
