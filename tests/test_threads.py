import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from threadpoolctl import threadpool_info

from hicem import Concept, HiCEM, Hierarchy
from hicem.support.runtime import seeded
from hicem.support.threads import sharing_the_machine
from hicem.training import Examples, TrainingSettings, train


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr("hicem.support.threads.cpu_count", lambda: 2)
    torch.set_num_threads(2)


def counts():
    return torch.get_num_threads(), [pool["num_threads"] for pool in threadpool_info()]


def test_pytorch_keeps_its_threads_in_any_block_and_all_counts_come_back_after_an_error():
    before = counts()
    with pytest.raises(KeyError), sharing_the_machine(), sharing_the_machine():
        with ThreadPoolExecutor(1) as another:
            assert torch.get_num_threads() == another.submit(torch.get_num_threads).result() == 2
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}
        raise KeyError
    assert counts() == before


@pytest.mark.skipif(sys.platform != "linux", reason="the rule is GNU OpenMP's")
def test_each_block_has_more_threads_than_cores_so_that_none_spins():
    for _ in range(2):
        before = set(os.listdir("/proc/self/task"))
        with sharing_the_machine():
            assert len(set(os.listdir("/proc/self/task")) - before) > os.cpu_count()


class Counting(HiCEM):
    def encode(self, features):
        if torch.is_grad_enabled():
            self.threads = torch.get_num_threads()
        return super().encode(features)


@pytest.mark.parametrize(("batch_size", "threads"), [(256, 1), (100_000, 2)])
def test_only_large_training_steps_are_shared_among_threads(batch_size, threads):
    with seeded(0):
        model = Counting(Hierarchy([Concept("a", ["b"])]), 768, 2)
        examples = Examples(torch.randn(8, 768), torch.randint(2, (8,)), torch.ones(8, 2))
    train(model, examples, examples, TrainingSettings(1, batch_size), device="cpu")
    assert (model.threads, torch.get_num_threads()) == (threads, 2)
