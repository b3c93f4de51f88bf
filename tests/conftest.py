import os
import signal
from pathlib import Path

import pytest

from support.node import Node
from support.processes import wait_for
from support.profiler import Profiler

# Under nohup or in the background these are ignored, and gpuvet would inherit and respect that.
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def cannot_run(reason):
    """In CI only a missing GPU excuses a test."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def deadline():
    """A test that blocks fails by name, and does not hold up the rest."""
    seconds = 600 + sum(int(os.environ.get(name, 0)) for name in ("SOAK_SECONDS", "FUZZ_SECONDS"))
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"it has not ended in {seconds} s"))
    signal.alarm(seconds)
    yield
    signal.alarm(0)


@pytest.fixture
def node():
    made = Node()
    yield made
    made.close()
    wait_for(lambda: not made.workers())


@pytest.fixture
def profiler(node):
    return Profiler(node)


def needs_root():
    if os.geteuid() != 0:
        cannot_run("needs root")


@pytest.fixture
def as_root():
    needs_root()


class Cgroup:
    """A cgroup of the test's own, under a version 1 controller."""

    def __init__(self, controller):
        self.path = Path("/sys/fs/cgroup") / controller / f"gpuvet-test-{os.getpid()}"
        if not os.access(self.path.parent / "cgroup.procs", os.W_OK):
            cannot_run(f"needs root and the cgroup v1 {controller} controller")
        self.path.mkdir()
        self.procs = self.path / "cgroup.procs"

    def members(self):
        return sorted(int(pid) for pid in self.procs.read_text().split())

    def remove(self):
        wait_for(lambda: not self.members())
        self.path.rmdir()


class Freezer(Cgroup):
    """A process that joins it cannot be killed until it is thawed."""

    def __init__(self):
        super().__init__("freezer")
        self.fault = f"freeze:{self.procs}"
        (self.path / "freezer.state").write_text("FROZEN")

    def thaw(self):
        (self.path / "freezer.state").write_text("THAWED")


@pytest.fixture
def freezer(node):
    frozen = Freezer()
    yield frozen
    for process in node.started:
        process.kill()
    frozen.thaw()
    frozen.remove()


@pytest.fixture
def device_cgroup():
    cgroup = Cgroup("devices")
    yield cgroup
    cgroup.remove()
