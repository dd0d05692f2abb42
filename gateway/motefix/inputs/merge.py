"""A k-way merge of streams of readings by time."""

from collections.abc import Iterable, Iterator

import numpy as np

from motefix.readings import Readings
from motefix_calibration.arrays import FloatArray


def merge_by_time(streams: Iterable[Iterator[Readings]]) -> Iterator[Readings]:
    """Merge streams that are each sorted by time, buffering one batch of each. Batches without times pass through."""
    streams_to_refill = list(streams)
    buffers: dict[Iterator[Readings], tuple[Readings, FloatArray]] = {}  # each batch with the running maximum of its t
    while True:
        for stream in streams_to_refill:
            buffers.pop(stream, None)
            for batch in stream:
                if not np.isnan(batch.t).all():
                    buffers[stream] = batch, np.maximum.accumulate(np.nan_to_num(batch.t, nan=-np.inf))
                    break
                yield batch
        if not buffers:
            return
        watermark = min(max_times[-1] for _, max_times in buffers.values())
        ready = []
        for stream, (batch, max_times) in buffers.items():
            if end := int(max_times.searchsorted(watermark, "right")):
                ready.append(batch[:end])
                buffers[stream] = batch[end:], max_times[end:]
        streams_to_refill = [stream for stream, (batch, _) in buffers.items() if not batch]
        yield Readings.concatenate(ready).sort_by_time()
