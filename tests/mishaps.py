"""Kills and failed writes. Each victim is a fork of the test's own process, which spares it the imports."""

import errno
import itertools
import multiprocessing
import os
import signal
import sys
from contextlib import suppress

import pytest

resource = pytest.importorskip("resource", reason="these tests need fork and POSIX limits")
FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod")


class Forked:
    "`work` in another process."

    def __init__(self, work):
        context = multiprocessing.get_context("fork")
        self.said, tell = context.Pipe(duplex=False)

        def report():
            try:
                work()
            except OSError as error:
                tell.send(str(error))

        self.process = context.Process(target=report, daemon=True)
        self.process.start()

    def outcome(self):
        "Its error's message if it had one, and otherwise its exit code."
        self.process.join(300)
        with suppress(EOFError):
            if self.said.poll():
                return self.said.recv()
        return self.process.exitcode


def disturbed(work, folder, step, mishap):
    "The outcome of `work` if `mishap` strikes just before its `step`th use of a file in `folder`."

    def doomed():
        steps = itertools.count()

        def count(event, arguments):
            if event in FILE_EVENTS and str(folder) in str(arguments[0]) and next(steps) == step:
                mishap()

        sys.addaudithook(count)
        work()

    return Forked(doomed).outcome()


def steps_of(work, folder):
    "How many times `work` uses a file in `folder`."

    def counted():
        events = []
        sys.addaudithook(lambda event, given: event in FILE_EVENTS and events.append(str(given[0])))
        work()
        raise OSError(sum(str(folder) in event for event in events))

    return int(Forked(counted).outcome())


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fail():
    raise OSError(errno.ENOSPC, "No space left on device")


def killed(work, folder, step):
    "Whether `work` was killed at that step, and so had that many."
    outcome = disturbed(work, folder, step, kill)
    assert outcome in (0, -signal.SIGKILL)
    return outcome != 0


def on_a_full_disk(work, room):
    "The outcome of `work` where writes fail, part done, once a file has `room` bytes."

    def cramped():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115 (pytest's are files too)
        work()

    return Forked(cramped).outcome()
