"""Background activity for tests."""

import threading
from contextlib import contextmanager


@contextmanager
def call_repeatedly(function):
    """Call `function` every 20 ms in a thread, until the block ends."""
    stop = threading.Event()

    def run_loop():
        while not stop.wait(0.02):
            function()

    thread = threading.Thread(target=run_loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
