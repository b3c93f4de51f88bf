"""The same split as split.cpp's, for every Python from 3.7 on.

Usage: split.py plain|threads|forks|fixed MILLISECONDS
"""

import os
import sys
import threading
import time

MODE, TOTAL_MS = sys.argv[1], int(sys.argv[2])


def spin(percent):
    end = time.thread_time() + TOTAL_MS * percent / 1e5
    rounds = value = next_look = 0
    while MODE != "fixed" or rounds < TOTAL_MS * percent // 20:
        if MODE != "fixed" and time.monotonic() >= next_look:
            left = end - time.thread_time()
            if left <= 0:
                break
            next_look = time.monotonic() + left
        rounds += 1
        for number in range(4000):
            value = (value + number) % 1000003


def sixty():
    spin(60)  # the line of sixty


def thirty():
    sorted([30], key=spin)


class Größe:
    def ten(self):
        spin(10)


if MODE == "threads":
    # Where the GIL passes between virtual CPUs, a thread's clock can count time in which it gets no samples.
    CPUS = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [CPUS[os.getpid() % len(CPUS)]])
    for work in (sixty, thirty, Größe().ten):
        threading.Thread(target=work).start()
elif MODE == "forks":
    for work in (sixty, thirty):
        if os.fork() == 0:
            work()
            os._exit(0)
    Größe().ten()
    os.wait()
    os.wait()
else:
    for piece in range(50 if MODE == "fixed" else 1):
        start = time.perf_counter()
        sixty()
        thirty()
        Größe().ten()
        if MODE == "fixed":
            print(time.perf_counter() - start)
