"""Cancellation of running tasks, which neither `threading` nor Dask provides."""

import ctypes
import threading
from collections.abc import Callable


class TaskCancelled(BaseException):
    """Raised inside a task that has been cancelled."""


class CancellationToken:
    """Runs functions on their callers' threads, and cancels them all from another thread.

    Cancellation takes effect at the next Python bytecode. Kernels return many times per second.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_cancelled = False
        self._thread_ids: set[int] = set()

    def run_cancellable[T](self, function: Callable[[], T]) -> T:
        """Return `function()`, or raise `TaskCancelled` once `cancel_all` has been called."""
        with self._lock:
            if self._is_cancelled:
                raise TaskCancelled
            self._thread_ids.add(threading.get_ident())
        try:
            return function()
        finally:
            with self._lock:
                self._thread_ids.discard(threading.get_ident())

    def cancel_all(self) -> None:
        """Raise `TaskCancelled` in every current and future call of `run_cancellable`."""
        exception = ctypes.py_object(TaskCancelled)
        with self._lock:
            self._is_cancelled = True
            while self._thread_ids:
                thread_id = ctypes.c_ulong(self._thread_ids.pop())
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, exception)
