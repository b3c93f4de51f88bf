"""Trains a small model with one planted slowness. Usage: slow_training.py CAUSE|healthy [STEPS]

It prints what its own timers say. Under torchrun, the ranks train together.
"""

import contextlib
import gc
import json
import os
import subprocess
import sys
import threading
import time

BEGAN = time.perf_counter()
CAUSE = sys.argv[1]
STEPS = int(sys.argv[2]) if sys.argv[2:] else 30
RANK = int(os.environ.get("RANK", 0))
if CAUSE == "threads":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
timed_s = 0


@contextlib.contextmanager
def timer(*causes):
    global timed_s
    began = time.perf_counter()
    yield
    timed_s += time.perf_counter() - began if CAUSE in causes else 0


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(2000))


with timer("imports"):
    import torch
    import torch._dynamo
    import torch.distributed as dist
    if CAUSE == "imports":
        import slow_module  # noqa: F401


EMBEDDINGS = torch.zeros(16_000_000 if CAUSE == "checkpoint" else 0)
GRADIENTS = torch.zeros(20_000_000 if CAUSE == "communication" else 0)
if CAUSE == "io":
    SERVER = subprocess.Popen("while read -r _; do sleep 0.03; echo 1; done", shell=True, bufsize=0,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE)


class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return 2 * STEPS

    def slow_augment(self):
        burn(0.01)
        time.sleep(0.05)

    def __getitem__(self, index):
        if CAUSE in ("data", "data-without-workers"):
            self.slow_augment()
        return torch.ones(2048 if CAUSE == "threads" else 128, 256)


def save_state(model):
    torch.save([model.state_dict(), EMBEDDINGS], "model.pt")


def read_labels():
    SERVER.stdin.write(b"next\n")
    return SERVER.stdout.read(2)


def tokenize_forever():
    while True:
        sum(range(1000))


def log_metrics():
    time.sleep(0.06)


def make_garbage():
    gc.collect()


def time_collections(phase, _):
    global timed_s
    timed_s += time.perf_counter() * (1 if phase == "stop" else -1)


def ready_s():
    """How long this thread could have run, but had no CPU."""
    with open("/proc/thread-self/schedstat") as counters:
        return int(counters.read().split()[1]) / 1e9


def train(model, optimizer, batches):
    for step in range(STEPS):
        # To free the last batch takes a while, and is no wait for data.
        batch = None
        with timer("data", "data-without-workers"):
            batch = next(batches)
        loss = model(batch).square().mean()
        # The products of matrices may run in one thread. This is shared among all of them.
        for _ in range(6 if CAUSE == "threads" else 0):
            torch.lgamma(batch + 0.5)
        # As a GPU would, this takes time but no CPU, so that the ranks need no core each.
        time.sleep(0 if CAUSE in ("gil", "threads") else 0.02)
        with timer("straggler"):
            if CAUSE == "straggler" and RANK == 2:
                log_metrics()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with timer("communication"):
            if CAUSE == "communication":
                dist.all_reduce(GRADIENTS)
        with timer("checkpoint"):
            if CAUSE == "checkpoint" and step % 3 == 2:
                save_state(model)
        with timer("io"):
            if CAUSE == "io":
                read_labels()
        if CAUSE == "gc" and step % 5 == 0:
            make_garbage()


def main():
    global timed_s
    torch.set_num_threads(8 if CAUSE == "threads" else 1)
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256))
    if "RANK" in os.environ:
        time.sleep(0.5 * RANK)
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    if CAUSE == "compilation":
        with timer("compilation"):
            for width in range(1, 9):
                torch.compile(model, backend="aot_eager", dynamic=False)(torch.ones(width, 256))
    if CAUSE == "threads":
        # Pools of threads are slow to start. In the first step, the timer would count that and gpuvet would not.
        model(torch.ones(2, 2048, 256))
        time.sleep(0.5)
    workers = 2 if CAUSE == "data" else 0
    batches = iter(torch.utils.data.DataLoader(Photos(), batch_size=2, num_workers=workers))
    if CAUSE == "gil":
        threading.Thread(target=tokenize_forever, daemon=True).start()
    if CAUSE == "gc":
        gc.callbacks.append(time_collections)
    else:
        gc.freeze()

    if "RANK" in os.environ and RANK == 0:
        with open("launcher", "w") as file:
            file.write(str(os.getppid()))
        os.rename("launcher", "training")
    began, cpu_before_s, ready_before_s = time.perf_counter(), time.thread_time(), ready_s()
    train(model, optimizer, batches)
    loop_s = time.perf_counter() - began
    if CAUSE in ("gil", "threads"):
        timed_s = loop_s - (time.thread_time() - cpu_before_s)
    own = {"rank": RANK, "timed_s": timed_s, "loop_s": loop_s, "ready_s": ready_s() - ready_before_s,
           "run_s": time.perf_counter() - BEGAN}
    os.write(1, (json.dumps(own) + "\n").encode())
    if "RANK" in os.environ:
        dist.barrier()
    # Python takes long to unload PyTorch, and no timer would see that.
    os._exit(0)


main()
