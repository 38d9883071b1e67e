"""Writers in processes of their own, and saves that are cut off at a chosen step."""

import errno
import itertools
import multiprocessing
import os
import signal
from contextlib import contextmanager

import pytest
import torch

import lasc_torch as lt

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="the writers are forked")


def started(work, *arguments):
    def on_one_thread():
        # A forked child has none of its parent's threads.
        torch.set_num_threads(1)
        work(*arguments)

    process = multiprocessing.get_context("fork").Process(target=on_one_thread, daemon=True)
    process.start()
    return process


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@contextmanager
def failing_at(n_steps, fail, calls=("fsync", "replace", "rmdir", "unlink")):
    """Run `fail` just before the `n_steps`-th call that makes a write last or deletes something."""
    steps = itertools.count()

    def fallible(call):
        def or_fail(*arguments, **options):
            if next(steps) == n_steps:
                fail()
            return call(*arguments, **options)

        return or_fail

    with pytest.MonkeyPatch.context() as patch:
        for name in calls:
            patch.setattr(os, name, fallible(getattr(os, name)))
        yield


def save_until_killed(index, folder, n_steps):
    with failing_at(n_steps, lambda: os.kill(os.getpid(), signal.SIGKILL)):
        lt.save(index, folder)
