"""Its stack changes faster than another process can read it."""

import time


def numbers(count):
    yield from range(count)


def doubled(items):
    for item in items:
        yield twice(item)


def twice(item):
    return 2 * item


def descend(depth):
    return descend(depth - 1) if depth else 0


def consume():
    for item in doubled(doubled(numbers(1000))):
        descend(item % 7)


def main():
    while time.process_time() < 1:
        consume()


main()
