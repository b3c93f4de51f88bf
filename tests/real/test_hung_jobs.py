"""Which rank `stacks` blames in real jobs of torchrun and Open MPI: the right one or, if stacks cannot tell, none."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest

from support.launchers import MPIRUN, TORCHRUN
from support.processes import cpu_s, state_of, wait_for
from support.profiler import stolen_since_boot_s

CANNOT_TELL = "; the stacks cannot tell which is at fault"
MOVING = ("straggler", "healthy")
SLEEPS = r"in clock_nanosleep\(\) under nap"

# The case, its culprits, and a pattern for the whole first line.
TORCH_CASES = [
    ("nap", [1], f"3 ranks wait in all_reduce, rank 1 is {SLEEPS}"),
    ("read_fifo", [1], r"3 ranks wait in all_reduce, rank 1 is in read\(\) under read_fifo"),
    ("lock_twice", [1], "3 ranks wait in all_reduce, rank 1 is waiting for a lock in lock_twice"),
    ("poll_flag", [1], "3 ranks wait in all_reduce, rank 1 is .*poll_flag"),
    ("poll_without_pause", [1], "3 ranks wait in all_reduce, rank 1 is polling in .*(poll_without_pause|has_flag)"),
    ("count_forever", [1], "3 ranks wait in all_reduce, rank 1 is running in count_forever"),
    ("stop", [1], "3 ranks wait in all_reduce, rank 1 is stopped in .*stop"),
    ("loader", [2], r"3 ranks wait in all_reduce, a DataLoader worker of rank 2 is in read\(\) under read_fifo"),
    ("await_thread", [1], r"3 ranks wait in all_reduce, a thread of rank 1 is in read\(\) under read_fifo while .*"),
    ("await_child", [1], r"3 ranks wait in all_reduce, a child process \(sleep\) of rank 1 is in .*"),
    ("lose_gil", [1], "3 ranks wait in all_reduce, a thread of rank 1 is .* keep_gil while .* for the GIL"),
    ("late", [2], f"3 ranks wait in .*, rank 2 is {SLEEPS}"),
    ("two", [1, 3], rf"2 ranks wait in all_reduce, rank 1 is {SLEEPS}, rank 3 is in read\(\) under read_fifo"),
    ("most", [1, 2, 3], f"1 rank waits in all_reduce, ranks 1-3 are {SLEEPS}"),
    ("backward", [0], f"3 ranks wait in backward, rank 0 is {SLEEPS}"),
    ("chain", [1], f"3 ranks wait in all_reduce or recv, rank 1 is {SLEEPS}"),
    ("poll_through_helpers", [3], f".*rank 3 is {SLEEPS}.*"),
    ("poll_work", [3], f"3 ranks wait in .*, rank 3 is {SLEEPS}"),
    ("other_order", [], "4 ranks wait in all_reduce" + CANNOT_TELL),
    ("extra_collective", [], "4 ranks wait in all_reduce or barrier" + CANNOT_TELL),
    ("receive_first", [], "4 ranks wait in all_reduce or recv" + CANNOT_TELL),
    ("straggler", [3], r"3 ranks wait \d+% of the time, rank 3 is late and spends \d+% of the time in .*augment"),
    ("healthy", [], "4 ranks are moving, in .*"),
    ("leave", [1], "3 ranks wait in all_reduce, rank 1 has exited"),
]
MPI_CASES = [
    ("sleep", 4, [1], r"3 ranks wait in MPI_Allreduce, rank 1 is in sleep\(\) under nap"),
    ("sleep", 2, [1], r"1 rank waits in MPI_Allreduce, rank 1 is in sleep\(\) under nap"),
    ("busy", 4, [], "3 ranks wait in MPI_Allreduce, rank 2 is running in .*watch_clock; .* longer than the watch"),
    ("poll", 4, [3], r"3 ranks wait in MPI_Allreduce or poll_message, rank 3 is in usleep\(\) under poll_file"),
    ("stop", 4, [0], "3 ranks wait in MPI_Allreduce, rank 0 is stopped in .*"),
    ("finish", 4, [3], r"3 ranks wait in MPI_Allreduce, rank 3 is in MPI_Finalize\(\) under main"),
    ("chain", 4, [3], r"3 ranks wait in MPI_Recv, rank 3 is in sleep\(\) under nap"),
    ("pair", 4, [1], r"3 ranks wait in MPI_Finalize or MPI_Recv, rank 1 is in sleep\(\) under nap"),
    ("extra", 4, [], "1 rank waits in MPI_Allreduce, 3 ranks wait in MPI_Finalize" + CANNOT_TELL),
    ("order", 4, [], "4 ranks wait in MPI_Allreduce" + CANNOT_TELL),
    ("receive", 4, [], "2 ranks wait in MPI_Recv, 2 ranks wait in MPI_Finalize" + CANNOT_TELL),
    ("straggler", 4, [2], r"3 ranks wait \d+% of the time, rank 2 is late and spends \d+% of the time in compute"),
    ("healthy", 4, [], "4 ranks are .*"),
]


@pytest.fixture(autouse=True)
def environment(node, profiler, as_root):
    node.env.update(PATH="/usr/sbin:/usr/bin:/sbin:/bin", HOME=str(node.folder), OMP_NUM_THREADS="1")
    yield
    for pid in profiler.survivors():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def wait_until_ready(profiler, number, size):
    wait_for(lambda: len(list(profiler.folder.glob(f"ready.{number}.*"))) == size, 300)
    # On its last steps a rank may be held up by a cold disk, and would be named rightly.
    before_s = {pid: cpu_s(pid) for pid in profiler.survivors()}
    wait_for(lambda: all(state_of(pid) not in (b"R", b"D") or cpu_s(pid) > s + 0.1 for pid, s in before_s.items()))


def verdict_on(profiler, pid, culprits, first_line, is_moving=False):
    """Asks until the answer comes, which a busy machine can delay. No answer on the way may blame another rank."""
    answers = []
    watch_s = 1 if is_moving else 0.3

    def is_expected():
        command = profiler.command("stacks", "--json", "--watch", watch_s, "-p", pid)
        stolen_before_s = stolen_since_boot_s()
        answers.append(json.loads(subprocess.run(command, env=profiler.node.env, stdout=subprocess.PIPE).stdout))
        summary = answers[-1]["summary"]
        print(summary)
        # While a hypervisor takes a CPU away, the moving ranks on it are truly late.
        if is_moving and stolen_since_boot_s() - stolen_before_s > 0.1 * watch_s:
            return answers[-1].get("culprit_ranks") == (culprits or None) and re.fullmatch(first_line, summary)
        assert set(answers[-1].get("culprit_ranks", [])) <= set(culprits), summary
        return re.fullmatch(first_line, summary)

    wait_for(is_expected, 120)
    assert answers[-1].get("culprit_ranks") == (culprits or None)
    if CANNOT_TELL in first_line:
        assert "gpuvet stacks --ask" in answers[-1]["advice"][-1]
    return answers[-1]


@pytest.mark.alone
def test_torchrun_hung_in_one_way_after_the_other(profiler):
    job = profiler.spawn([*TORCHRUN, "4", "hung_torch.py"])
    for number, (case, culprits, first_line) in enumerate(TORCH_CASES):
        print(f"{case}:")
        (profiler.folder / "next").write_text(case)
        (profiler.folder / "next").rename(profiler.folder / f"case.{number}")
        wait_until_ready(profiler, number, 4)
        answer = verdict_on(profiler, job.pid, culprits, first_line, case in MOVING)
        if case in ("poll_flag", "poll_without_pause"):
            ranks = [process for process in answer["processes"] if process["role"] == "rank"]
            assert [rank["motion"] for rank in ranks if rank["rank"]["number"] == 1] == ["polling"]
        if case == "loader":
            assert re.search(r"read_fifo \(.*hung_torch.py:\d+\)", answer["advice"][0])
        # All are stopped first, so that none sees another's end and fails.
        for ending in (signal.SIGSTOP, signal.SIGKILL):
            for path in profiler.folder.glob(f"pid.{number}.*"):
                os.killpg(int(path.read_text()), ending)


@pytest.mark.parametrize("case, size, culprits, first_line", [
    pytest.param(*one, id=f"{one[0]}-{one[1]}", marks=[pytest.mark.alone] if one[0] in MOVING else [])
    for one in MPI_CASES])
def test_open_mpi(profiler, case, size, culprits, first_line):
    subprocess.run(["mpicc.openmpi", "-g", "-o", "hung_mpi", "hung_mpi.c"], cwd=profiler.folder, check=True)
    job = profiler.spawn([*MPIRUN, str(size), "./hung_mpi", case])
    wait_until_ready(profiler, 0, size)
    verdict_on(profiler, job.pid, culprits, first_line, case in MOVING)


def test_torchrun_under_srun_is_no_rank_once_its_workers_are_gone(profiler):
    # It looks for its workers' end so seldom that it stays.
    slurm = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
    words = [*TORCHRUN, "2", "--monitor-interval=1000", "--no-python", "sh", "-c", "touch ready.0.$RANK"]
    job = profiler.spawn(words, env={**profiler.node.env, **slurm})
    wait_until_ready(profiler, 0, 2)
    wait_for(lambda: profiler.survivors() == [job.pid])
    answer = verdict_on(profiler, job.pid, [], r"no rank is left, and the launcher \(\w+\) is in .*")
    assert [process["role"] for process in answer["processes"]] == ["launcher"]
