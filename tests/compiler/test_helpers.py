import os
import threading

import pytest

from autograd_net.compiler import helpers


def woken(monkeypatch, limit):
    """The threads that answer one call for help."""
    monkeypatch.setenv("AUTOGRAD_NET_NUM_THREADS", str(limit))
    before, answers = set(threading.enumerate()), threading.Semaphore(0)
    helpers.Helpers(answers.release).wake()
    started = set(threading.enumerate()) - before
    assert all(answers.acquire(timeout=60) for _ in started)
    return started


@pytest.mark.parametrize("limit", [1, 3])
def test_the_caller_counts_towards_the_thread_limit(limit, monkeypatch):
    assert len(woken(monkeypatch, limit)) == limit - 1


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs Linux and two cores")
def test_helpers_keep_off_the_callers_core_and_leave_it_free(monkeypatch):
    allowed = os.sched_getaffinity(0)
    monkeypatch.setattr(helpers, "_current_core", lambda: min(allowed))
    (helper,) = woken(monkeypatch, 2)
    assert os.sched_getaffinity(helper.native_id) == allowed - {min(allowed)}
    assert os.sched_getaffinity(0) == allowed
