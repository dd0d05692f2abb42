"""Runs a simulated network in real time, with each sink behind a pseudo-terminal."""

import os
import select
import threading
import time
import tty
from contextlib import suppress

from motefix.simulator.sinks import Sinks


class PseudoTerminalSinks:
    """Bytes that are not read within one simulation step are dropped, as on a serial line."""

    def __init__(self, sinks: Sinks) -> None:
        self._sinks = sinks
        self._descriptors = [os.openpty() for _ in sinks.nodes]
        for mote_descriptor, host_descriptor in self._descriptors:
            os.set_blocking(mote_descriptor, False)
            tty.setraw(host_descriptor)
        self.device_paths = [os.ttyname(host_descriptor) for _, host_descriptor in self._descriptors]
        self.true_positions: dict[str, tuple[float, float, int]] = {}
        """Each tag's x, y and floor at the latest step."""
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_simulation, name="simulated motes", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stop_requested.set()
        if self._thread.is_alive():
            self._thread.join()
        for mote_descriptor, host_descriptor in self._descriptors:
            os.close(mote_descriptor)
            os.close(host_descriptor)

    def _run_simulation(self) -> None:
        """Run one step per simulation period, without drift, until the stop."""
        period_s = self._sinks.network.period
        next_step_at = time.monotonic() + period_s
        while not self._stop_requested.wait(next_step_at - time.monotonic()):
            next_step_at += period_s
            self._run_step()

    def _run_step(self) -> None:
        """Pass the host's commands to the sinks, write one step's reports, and update the true positions."""
        for sink_index, (mote_descriptor, _) in enumerate(self._descriptors):
            with suppress(BlockingIOError):
                reply = self._sinks.write(sink_index, os.read(mote_descriptor, 4096))
                os.write(mote_descriptor, reply)
        for chunk in self._sinks.step():
            self._write_all(self._descriptors[chunk.sink_index][0], chunk.data)
        truth = self._sinks.network.truth()
        positions = zip(truth.ids, truth.xyz.tolist(), truth.floor.tolist(), strict=True)
        self.true_positions = {tag_id: (x, y, floor) for tag_id, (x, y, _), floor in positions}

    def _write_all(self, descriptor: int, data: bytes) -> None:
        """Write in parts, because with many tags one step's bytes exceed the terminal's buffer."""
        while data and select.select([], [descriptor], [], self._sinks.network.period)[1]:
            with suppress(BlockingIOError):
                data = data[os.write(descriptor, data) :]
