import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowmoth.core.parallel import map_runs, map_stream, map_threads, runs_on, thread_count
from flowmoth.errors import InputError


def test_results_keep_their_order():
    assert list(map_threads(lambda n: n * n, range(50), n_jobs=4)) == [n * n for n in range(50)]


def test_a_stream_is_read_only_a_little_ahead_and_gives_all_that_came_before_an_error():
    def items():
        for read[0] in range(20):
            yield read[0]
        raise InputError("bad line")

    read, results = [0], map_stream(lambda n: n, items(), n_jobs=2)
    for expected in range(20):
        assert next(results) == expected >= read[0] - 2
    with pytest.raises(InputError):
        next(results)


def test_negative_job_counts_leave_cores_free():
    assert thread_count(-1) == thread_count(None) >= thread_count(-2) >= thread_count(-999) == 1


def test_runs_go_to_the_executor_only_inside_its_block():
    def places():
        return set(map_runs(lambda _: threading.current_thread().name, range(3), n_jobs=1))

    with ThreadPoolExecutor(1, "elsewhere") as executor, runs_on(executor):
        assert places() == {"elsewhere_0"}
    assert places() == {threading.current_thread().name}
