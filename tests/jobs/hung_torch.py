"""Ranks on Gloo that hang in the way that the file `case.N` names, for N from 0 on.

PyTorch takes seconds to import, so each rank forks for each case, and goes on when the test has killed that fork.
A rank writes `ready.N.RANK` just before it goes where it will stay.
"""

import concurrent.futures
import ctypes
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def ready():
    Path(f"ready.{NUMBER}.{RANK}").touch()


def reduce(group=None):
    dist.all_reduce(torch.ones(4), group=group)


def nap():
    time.sleep(1000)


def read_fifo():
    os.mkfifo(f"fifo.{NUMBER}")
    os.read(os.open(f"fifo.{NUMBER}", os.O_RDWR), 1)


def lock_twice():
    lock = threading.Lock()
    with lock, lock:
        pass


def has_flag():
    return os.path.exists("flag")


def poll_flag():
    while not has_flag():
        time.sleep(0.001)


def poll_without_pause():
    while not has_flag():
        pass


def count_forever():
    for _ in itertools.count():
        pass


def await_thread():
    concurrent.futures.ThreadPoolExecutor().submit(read_fifo).result()


def await_child():
    subprocess.run(["sleep", "1000"])


def keep_gil():
    ctypes.PyDLL(None).sleep(1000)


def lose_gil():
    threading.Thread(target=keep_gil).start()
    while True:
        time.sleep(0.01)


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


def leave():
    # Like a data loader that is left behind, the fork keeps the sockets open. Otherwise the others would fail.
    if os.fork() == 0:
        nap()
    os.kill(os.getppid(), signal.SIGUSR1)
    os._exit(0)


def one_is_held(*holds):
    """The ranks from 1 on do what `holds` says, in place of the second all-reduce."""
    def run():
        reduce()
        ready()
        dict(enumerate(holds, 1)).get(RANK, reduce)()
    return run


class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if (RANK, index) == (2, 3):
            read_fifo()
        return torch.ones(4)


def loader():
    for step, _ in enumerate(torch.utils.data.DataLoader(Photos(), num_workers=2 if RANK == 2 else 0)):
        if step == 2:
            ready()
        reduce()


def backward():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    ready()
    if RANK == 0:
        loss.register_hook(lambda _: nap())
    loss.backward()


def chain():
    """Rank 0 waits for 1 in their tensor group, 2 for 0 in the pipeline, and 3 for 2 in theirs."""
    tensor_group = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][RANK // 2]
    ready()
    if RANK == 1:
        nap()
    if RANK == 2:
        dist.recv(torch.ones(4), 0)
    reduce(tensor_group)


def other_order():
    first, second = dist.new_group(), dist.new_group()
    ready()
    if RANK == 2:
        reduce(second)
    reduce(first)


def extra_collective():
    group = dist.new_group()
    ready()
    if RANK == 1:
        dist.barrier(group)
    reduce()


def receive_first():
    ready()
    if RANK < 2:
        dist.recv(torch.ones(4), 1 - RANK)
    reduce()


def has_ended(work):
    return work.is_completed()


def pause():
    time.sleep(0.01)


def begin_work():
    ready()
    if RANK == 3:
        nap()
    if RANK == 2:
        reduce()
    return dist.all_reduce(torch.ones(4), async_op=True)


def poll_through_helpers():
    work = begin_work()
    ask = work.is_completed
    while RANK == 0 and not has_ended(work):
        pause()
    while not ask():
        time.sleep(0.01)


def poll_work():
    work = begin_work()
    while not work.is_completed():
        time.sleep(0.01)


def augment(seconds):
    time.sleep(seconds)


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        torch.ones(64, 64) @ torch.ones(64, 64)


def train(extra_s):
    for step in itertools.count():
        compute(0.01)
        augment(extra_s)
        reduce()
        if step == 2:
            ready()


CASES = {
    **{hold.__name__: one_is_held(hold) for hold in (
        nap, read_fifo, lock_twice, poll_flag, poll_without_pause, count_forever, await_thread, await_child, lose_gil,
        stop, leave)},
    **{case.__name__: case for case in (
        loader, backward, chain, other_order, extra_collective, receive_first, poll_work, poll_through_helpers)},
    "two": one_is_held(nap, reduce, read_fifo),
    "most": one_is_held(nap, nap, nap),
    "straggler": lambda: train(0.2 if RANK == 3 else 0),
    "healthy": lambda: train(0),
}

signal.signal(signal.SIGUSR1, lambda *_: os._exit(0))
for NUMBER in itertools.count():
    order = Path(f"case.{NUMBER}")
    while not order.exists():
        time.sleep(0.02)
    if (fork := os.fork()) == 0:
        os.setpgid(0, 0)
        Path(f"pid.{NUMBER}.{RANK}").write_text(str(os.getpid()))
        if order.read_text() == "late":
            ready()
            if RANK == 2:
                nap()
        dist.init_process_group("gloo", f"file://{Path.cwd()}/store.{NUMBER}", rank=RANK, world_size=SIZE)
        CASES[order.read_text()]()
        sys.exit("the case has not hung")
    os.waitpid(fork, 0)
