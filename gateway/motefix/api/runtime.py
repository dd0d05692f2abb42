"""The process settings that the commands choose at start-up, applied for the duration of one API call."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

lazy from threadpoolctl import ThreadpoolController


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread, unless OPENBLAS_NUM_THREADS is set, and restore the previous number afterwards.

    The matrices are small: more threads cost time, and make results depend on the number of cores.
    """
    if "OPENBLAS_NUM_THREADS" in os.environ:
        yield
    else:
        with _get_controller().limit(limits=1, user_api="blas"):
            yield
