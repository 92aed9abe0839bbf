import threading

from threadpoolctl import ThreadpoolController, threadpool_limits

from granjax._utils.threads import map_in_threads, one_blas_thread, run_in_background


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in ThreadpoolController().select(user_api="blas").info()}


def test_map_in_threads_preserves_order():
    assert map_in_threads(str, range(50)) == list(map(str, range(50)))


def test_run_in_background_is_concurrent_with_body():
    body_ran = threading.Event()
    with run_in_background(lambda: body_ran.wait(30)) as future:
        body_ran.set()
    assert future.result()


def test_blas_limit_is_restored_after_last_overlapping_exit():
    with threadpool_limits(2, "blas"):
        initial_counts = get_blas_thread_counts()
        one_blas_thread.__enter__()
        with one_blas_thread:
            one_blas_thread.__exit__()
            assert get_blas_thread_counts() <= {1}
        assert get_blas_thread_counts() == initial_counts
