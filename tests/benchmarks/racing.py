"""Times ckcupy against its peers. docs/performance.md describes the method."""

import math
import random
import statistics
import time

import cupy

from ckcupy.runtime.current import current_target

ROUNDS, LIST_ROUNDS = 15, 7
ROUND_MICROSECONDS = 2000  # that one contender's turn should last, at least
GRAPH_BELOW_MICROSECONDS = 100
SLOW_FACTOR, SLOW_TURNS = 10, 3  # a few turns tell enough of a peer that takes so many times as long as the fastest

_spin = cupy.RawKernel(
    'extern "C" __global__ void spin(long long cycles) { for (cycles += clock64(); clock64() < cycles;); }', "spin"
)


def rotation(make_inputs):
    """Sets of inputs that together exceed twice the L2 cache."""
    first = make_inputs()
    more = 2 * cupy.cuda.Device().attributes["L2CacheSize"] // sum(x.nbytes for x in first)
    return [first, *(make_inputs() if more < 8 else tuple(x.copy("K") for x in first) for _ in range(more))]


class Contender:
    """`calls` has one function for each set of inputs. A turn makes each call, perhaps several times."""

    slow_microseconds = 50_000  # a peer that takes longer is slow too, whatever the others take

    def __init__(self, calls, *, can_be_captured=True, is_checked=True, most_calls=64):
        self.calls, self.can_be_captured, self.is_checked = calls, can_be_captured, is_checked
        self.times, self._most_calls = [], most_calls
        self._passes, self._host_seconds, self._graph = 1, 0.0, None

    def warm_up(self):
        """Returns the microseconds of a call, roughly."""
        self._issue()
        self._measure_host()
        microseconds = self.turn()
        self._passes = max(1, min(round(ROUND_MICROSECONDS / microseconds), self._most_calls) // len(self.calls))
        if self._passes > 1:
            self._measure_host()
        return microseconds

    def capture(self):
        if self.can_be_captured and current_target().can_capture:
            stream = cupy.cuda.get_current_stream()
            stream.begin_capture()
            self._issue()
            self._graph, self._host_seconds = stream.end_capture(), 1e-4
            self.turn()

    def turn(self):
        """Microseconds a call. The calls queue up behind a kernel that only waits, so no host time is counted."""
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        kilohertz = cupy.cuda.Device().attributes["ClockRate"]
        _spin((1,), (1,), (cupy.int64(min(1.5 * self._host_seconds, 0.02) * kilohertz * 1000),))
        start.record()
        self._graph.launch() if self._graph else self._issue()
        stop.record()
        stop.synchronize()
        return cupy.cuda.get_elapsed_time(start, stop) * 1000 / (self._passes * len(self.calls))

    def _issue(self):
        for call in self.calls * self._passes:
            call()

    def _measure_host(self):
        cupy.cuda.get_current_stream().synchronize()
        began = time.perf_counter()
        self._issue()
        self._host_seconds = time.perf_counter() - began


class HostContender(Contender):
    """Counts the time that Python takes to make a call, not the device's."""

    CALLS = 200

    def capture(self):
        pass

    def turn(self):
        cupy.cuda.get_current_stream().synchronize()
        began = time.perf_counter()
        for call in self.calls * self.CALLS:
            call()
        return (time.perf_counter() - began) * 1e6 / (self.CALLS * len(self.calls))


class ProgramContender(Contender):
    """Counts the time from a call's start until the device has finished it."""

    slow_microseconds = math.inf  # the host's speed drifts, so a close peer must share all of ckcupy's rounds

    def capture(self):
        pass

    def turn(self):
        cupy.cuda.Device().synchronize()
        began = time.perf_counter()
        self._issue()
        cupy.cuda.Device().synchronize()
        return (time.perf_counter() - began) * 1e6 / (self._passes * len(self.calls))


class GraphContender(Contender):
    """Replays its calls as a graph, however long they take."""

    def warm_up(self):
        self._issue()
        self.capture()
        return self.turn()


class Race:
    """Rounds in which every contender has a turn, in shuffled order. The first contender is ckcupy."""

    def __init__(self, contenders):
        self.contenders = contenders
        self._random = random.Random(0)
        rough = {name: contender.warm_up() for name, contender in contenders.items()}
        fastest = min(rough.values())
        limit = min(SLOW_FACTOR * fastest, next(iter(contenders.values())).slow_microseconds)
        self._slow = [name for name in list(rough)[1:] if rough[name] > limit]
        if fastest < GRAPH_BELOW_MICROSECONDS:
            for contender in contenders.values():
                contender.capture()

    @property
    def medians(self):
        return {name: statistics.median(contender.times) for name, contender in self.contenders.items()}

    @property
    def ratio(self):
        ours, *peers = self.medians.values()
        return min(peers) / ours

    def round(self):
        """Returns ckcupy's seconds for a call."""
        for name in self._random.sample(list(self.contenders), len(self.contenders)):
            contender = self.contenders[name]
            if name not in self._slow or len(contender.times) < SLOW_TURNS:
                contender.times.append(contender.turn())
        return next(iter(self.contenders.values())).times[-1] / 1e6
