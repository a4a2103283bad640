import threading

import pytest
import torch

from hicem._kernels import compiling as compiled
from hicem._kernels.compiling import in_threads


@pytest.fixture(params=["PyTorch's threads", "Python's threads"])
def three_threads(request, monkeypatch):
    if request.param == "Python's threads":
        monkeypatch.setattr(compiled, "_openmp_parallel", lambda: None)
    torch.set_num_threads(3)


def test_items_run_side_by_side_and_come_back_in_order(three_threads):
    meeting = threading.Barrier(3, timeout=30)

    def work(item):
        meeting.wait()  # passes only if three items are in progress at once
        return -item

    assert in_threads(work, range(6)) == [0, -1, -2, -3, -4, -5]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_in_any_thread_reaches_the_caller(three_threads, error):
    def work(item):
        if item == 4:
            raise error("item 4")

    with pytest.raises(error, match="item 4"):
        in_threads(work, range(8))


def test_work_may_itself_use_threads(three_threads):
    assert in_threads(lambda n: sum(in_threads(abs, range(-n, 0))), range(5)) == [0, 1, 3, 6, 10]
