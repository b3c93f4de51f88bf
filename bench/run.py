"""`make bench`: measures gpuvet on 8 simulated GPUs against its targets, and exits 1 on a miss."""

import statistics
import subprocess
import sys
import time
from typing import Callable, Iterator, NamedTuple

from support.node import Node
from support.processes import pss_kib


class Figure(NamedTuple):
    what: str
    measured: float
    most: float
    unit: str


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def check_time(node: Node) -> Iterator[Figure]:
    def check() -> None:
        subprocess.run(node.command("check"), env=node.env, stdout=subprocess.DEVNULL, check=True)

    times = [milliseconds(check) for _ in range(100)]
    yield Figure("check, start to exit, median of 100", statistics.median(times), 100, "ms")
    yield Figure("check, start to exit, slowest of 100", max(times), 100, "ms")


def serve_memory(node: Node) -> Iterator[Figure]:
    server = node.serve("-c", 1000)
    server.until_up(8)
    for _ in range(200):
        server.scrape()
    yield Figure("serve, PSS of all processes", sum(map(pss_kib, [server.process.pid, *node.workers()])) / 1024, 12,
                 "MiB")


def main() -> int:
    missed = False
    for measure in (check_time, serve_memory):
        node = Node()
        try:
            for figure in measure(node):
                met = figure.measured <= figure.most
                missed |= not met
                print(f"{'ok  ' if met else 'MISS'}  {figure.what}: {figure.measured:.3g} {figure.unit} "
                      f"(at most {figure.most:.3g})", flush=True)
        finally:
            node.close()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
