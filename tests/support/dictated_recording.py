"""Writes a recording whose every time a test chooses, in the format of src/features/profile/record_kinds.h."""

import subprocess

STRING, FACT, FRAME, NAME, NODE, THREAD, SAMPLE, WAIT = range(1, 9)
CUDA_PROCESS, CUDA_TRACK, CUDA_WORK, CUDA_END = 18, 19, 20, 21
LATE_WAKES = 26
PID, KERNEL = 100, 1


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


class DictatedRecording:
    """It has one thread. Its functions are in job.py, each at the line that says how many came before it, plus one."""

    def __init__(self, **facts):
        self.records, self.strings, self.nodes = [], {}, {}
        for key, value in {"command": "job.py", "finished": 1, **facts}.items():
            self.put(FACT, self.string(key), self.string(str(value)))
        self.put(THREAD, 0, PID, PID, self.string("job"))

    def put_bytes(self, kind, data):
        self.records.append(varint(kind << 3 | 2) + varint(len(data)) + data)

    def put(self, kind, *numbers):
        self.put_bytes(kind, b"".join(map(varint, numbers)))

    def string(self, text):
        if text not in self.strings:
            self.put_bytes(STRING, text.encode())
        return self.strings.setdefault(text, len(self.strings) + 1)

    def node(self, function):
        """In "a;b@FILE", a calls b, which is in that file."""
        if function not in self.nodes:
            callers, _, innermost = function.rpartition(";")
            parent = self.node(callers) if callers else 0
            number = self.nodes[function] = len(self.nodes) + 1
            text, _, path = innermost.partition("@")
            file, name = self.string(path or "/src/job.py"), self.string(text)
            self.put(FRAME, file, number)
            self.put(NAME, 2, len(self.strings) - name, file, number, 1)
            self.put(NODE, number - parent, number)
        return self.nodes[function]

    def spend(self, kind, function, length_us, times=1):
        """`kind` is SAMPLE or WAIT. With several functions, they take turns."""
        nodes = [self.node(name) for name in function.split()]
        for node in nodes:
            self.put(kind, 2 * length_us, 0, node, length_us)
        self.records += self.records[-len(nodes):] * (times - 1)
        return self

    def woken_late(self, total_us):
        self.put(LATE_WAKES, 0, 0, total_us)
        return self

    def kernels(self, *groups):
        """Each group is a name, a count, and in microseconds each one's step from the last start, and its length."""
        self.put(CUDA_PROCESS, PID, 1)
        self.put(CUDA_TRACK, 0, 7, 1, self.string("0000:1a:00.0"))
        events = [
            b"".join(map(varint, (0, KERNEL, self.string(name), 2000 * step_us, 1000 * length_us, 2, 0))) * count
            for name, count, step_us, length_us in groups
        ]
        self.put_bytes(CUDA_WORK, b"".join(events))
        self.put(CUDA_END, 0)
        return self

    def write(self, path):
        packed = subprocess.run(["zstd", "-1"], input=b"".join(self.records), capture_output=True, check=True).stdout
        path.write_bytes(b"gpuvet-recording 1\n" + packed)
        return path
