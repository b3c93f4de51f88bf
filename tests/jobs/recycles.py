"""Runs two pieces of code by turns. Each is freed before the other is made, so they get the same address."""

import time


def compute():
    until = time.thread_time() + 0.005
    while time.thread_time() < until:
        pass


def wait():
    time.sleep(0.03)


for _ in range(20):
    exec(compile("compute()", "computing.py", "exec"))
    exec(compile("wait()", "waiting.py", "exec"))
