"""Long runs hold on to nothing. Objects and threads are counted, because a process's size is too noisy to assert."""

import gc
import threading
import weakref

import pytest
import tiny
import torch

import compat

IDS = tiny.ids(1, 4)
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def growth(work, times):
    def census():
        gc.collect()
        return len(gc.get_objects()), threading.active_count()

    for _ in range(20):
        work()
    before = census()
    for _ in range(times):
        work()
    return [after - count for after, count in zip(census(), before)]


def test_ten_thousand_steps():
    model = tiny.build("gpt2", n_layer=1)
    caches = [compat.forward(model, IDS).cache]

    def step():
        caches.append(compat.forward(model, IDS[:, :1], cache=caches.pop(), donate=True).cache.drop(1))

    objects, threads = growth(step, 10_000)
    assert (objects < 200, threads) == (True, 0), objects
    assert caches[0].nbytes < 2 * compat.forward(model, IDS).cache.nbytes


def test_a_thousand_abandoned_streams():
    model = tiny.build("gpt2", n_layer=1)
    objects, threads = growth(lambda: next(compat.stream(model, IDS, max_new_tokens=9, eos_token_id=None)), 1000)
    assert (objects < 200, threads) == (True, 0), objects


def test_a_model_is_not_kept_alive():
    model = tiny.build("gpt2")
    cache = compat.generate(model, IDS, max_new_tokens=2).cache
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert (reference(), cache.length) == (None, 6)
