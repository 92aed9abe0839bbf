"""Thread pools for NumPy and SciPy kernels, which release the GIL, and BLAS thread limits."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Block = TypeVar("Block")
Result = TypeVar("Result")

_MAX_SINGLE_THREAD_MULTIPLICATIONS = 10**10  # for a table's Gram matrix

get_core_count = functools.cache(joblib.cpu_count)


class _OneBlasThread:
    """A reentrant context that limits BLAS to one thread, because its idle threads busy-wait.

    The limit is process-wide, so it is restored only when the last thread exits the context.
    """

    def __init__(self) -> None:
        self._lock, self._depth, self._limit = threading.Lock(), 0, contextlib.ExitStack()
        self._controller = functools.cache(ThreadpoolController)

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._limit.enter_context(self._controller().limit(limits=1, user_api="blas"))
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._limit.close()


one_blas_thread = _OneBlasThread()


def limit_blas_threads(shape: tuple[int, int]) -> contextlib.AbstractContextManager[None]:
    """Returns a context that limits BLAS to one thread if a table of `shape` is small."""
    is_small = shape[0] * shape[1] ** 2 <= _MAX_SINGLE_THREAD_MULTIPLICATIONS
    return one_blas_thread if is_small else contextlib.nullcontext()


def map_in_threads(function: Callable[[Block], Result], blocks: Iterable[Block]) -> list[Result]:
    """Applies `function` to `blocks` with one thread per core; the results keep their order."""
    blocks = list(blocks)
    if len(blocks) < 2:
        return list(map(function, blocks))
    with one_blas_thread, ThreadPoolExecutor(get_core_count()) as pool:
        return list(pool.map(function, blocks))


@contextlib.contextmanager
def run_in_background(function: Callable[[], Result]) -> Iterator[Future[Result]]:
    """Runs `function` in a thread, concurrently with the body of the `with` statement."""
    with one_blas_thread, ThreadPoolExecutor(1) as pool:
        yield pool.submit(function)
