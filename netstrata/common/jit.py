"""Numba compilation, with a content-addressed disk cache.

Numba's own cache misses a change to a callee or a constant in another file, and raises on a
corrupt file or a full disk. So each kernel is cached in the user's cache directory, in a file with
a checksum, under a digest of all that it is compiled from.
"""

import contextlib
import hashlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.core import event, serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher

from netstrata.common.kernel_digest import compute_digest

_CACHE_DIRECTORY = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir()) / "netstrata"


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call. It runs without the GIL, and x/0 follows NumPy."""
    return _compile_kernel(function)


def jit_without_refcount[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as `jit_kernel` does, without reference counting: it cannot allocate."""
    return _compile_kernel(function, _nrt=False)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as `jit_without_refcount` does, inlined: only kernels can call it."""
    return _compile_kernel(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)


@contextlib.contextmanager
def notify_on_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` once if, within the block, a kernel is not in the cache."""

    class Listener(event.Listener):
        has_notified = False

        def on_start(self, _: event.Event) -> None:
            if not self.has_notified:
                self.has_notified = True
                callback()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


def _compile_kernel[F: Callable[..., Any]](function: F, **options: bool) -> F:
    kernel = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if numba.config.DISABLE_JIT:
        return function
    kernel._cache = _KernelCache(kernel)
    return cast(F, kernel)


class _KernelCache(NullCache):
    """One file for each signature of a kernel. A file that cannot be used is a cache miss."""

    def __init__(self, kernel: Dispatcher) -> None:
        self._kernel = kernel

    def load_overload(self, signature: Any, context: BaseContext) -> CompileResult | None:
        context.refresh()
        path = self._compute_path(signature)
        try:
            checksum, _, payload = path.read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _compute_checksum(path, payload):
            return None
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        if result.lifted or result.library.has_dynamic_globals:
            return  # it holds addresses that are valid only in this process
        path = self._compute_path(signature)
        if path != self._compute_path(signature, refresh=True):
            return  # a global was reassigned, so the code may mix its old and new values
        payload = serialize.dumps(result._reduce())
        with contextlib.suppress(OSError):  # a full or read-only disk: compile in every process
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_compute_checksum(path, payload) + b"\n" + payload)

    def _compute_path(self, signature: Any, *, refresh: bool = False) -> Path:
        processor = self._kernel.targetctx.codegen().magic_tuple()
        digest = compute_digest((self._kernel, signature, processor), refresh=refresh)
        return _CACHE_DIRECTORY / f"{self._kernel.__name__}-{digest[:32]}.kernel"


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).hexdigest().encode()
