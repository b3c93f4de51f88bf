"""Why a job is slow: real PyTorch and Open MPI jobs with one planted cause each, held against their own timers."""

import json
import re
import subprocess
import time

import pytest

from support.launchers import MPIRUN, PYTHON, TORCHRUN

JOB = "slow_training.py"
TOLERANCE_POINTS = 5
# Beside other load, the wait for a CPU would be the true first finding.
pytestmark = [pytest.mark.alone, pytest.mark.timed]


@pytest.fixture(scope="module", autouse=True)
def files_in_memory():
    """From a cold disk, the imports would be a true finding."""
    subprocess.run([PYTHON, "-c", "import torch._dynamo"], check=True)


@pytest.fixture(autouse=True)
def environment(node, as_root):
    node.env.update(PATH="/usr/sbin:/usr/bin:/sbin:/bin", HOME=str(node.folder), OMP_NUM_THREADS="1")


def timers_in(output):
    return {own["rank"]: own for own in map(json.loads, re.findall(r"\{.*?\}", output))}


def share_of(timers, whole="loop_s", slack_points=0):
    return pytest.approx(100 * timers["timed_s"] / timers[whole], abs=TOLERANCE_POINTS + slack_points)


def line_of(profiler, text, job=JOB):
    return next(number for number, line in enumerate((profiler.folder / job).open(), 1) if text in line)


@pytest.mark.parametrize("cause, finding, function", [
    ("data", "slow.data-loading", "Photos.slow_augment"),
    ("data-without-workers", "slow.data-loading", "Photos.slow_augment"),
    ("checkpoint", "slow.checkpoint", "save_state"),
    ("io", "slow.io", "read_labels"),
    ("gil", "slow.gil", "tokenize_forever"),
    ("gc", "slow.garbage-collection", "make_garbage"),
    ("threads", "slow.too-many-threads", "train"),
    ("imports", "slow.imports", "<module>"),
    ("compilation", "slow.compilation", "main"),
])
def test_the_planted_cause_comes_first_with_its_function_and_share(profiler, cause, finding, function):
    report = profiler.report(profiler.record(PYTHON, JOB, cause))
    first = report["findings"][0]
    assert (first["id"], first["place"]["function"]) == (finding, function)
    assert function in first["cause"]
    whole = "run_s" if cause in ("imports", "compilation") else "loop_s"
    timers = timers_in(profiler.last.stdout)[0]
    # No timer sees the GIL. All time off the CPU is more, by what other programs on the machine take.
    slack_points = 100 * timers["ready_s"] / timers["loop_s"] if cause == "gil" else 0
    # The job's timers also count the time that a hypervisor takes.
    stolen_points = 100 * profiler.stolen_s() / timers["run_s"]
    assert first["percent"] + slack_points / 2 == share_of(timers, whole, slack_points / 2 + stolen_points)
    assert first["title"] + "." in profiler.last.stderr.split("\n\n")[0]
    assert report["steps"]["count"] == pytest.approx(30, abs=2)
    if cause == "data":
        assert re.match(rf"The 2 loader workers spend \d+% in Photos.slow_augment \({JOB}:\d+\)", first["cause"])
    if cause == "data-without-workers":
        assert "num_workers" in first["fix"][0]
    if cause == "checkpoint":
        assert f"save_state ({JOB}:{line_of(profiler, 'torch.save')})" in report["steps"]["slowest_did"]


def test_a_healthy_job_has_no_finding_and_stacks_that_can_be_read(profiler):
    path = profiler.record(PYTHON, JOB, "healthy")
    report = profiler.report(path)
    assert report["findings"] == []
    timers = timers_in(profiler.last.stdout)[0]
    phases = {phase["name"]: phase for phase in report["phases"]}
    assert phases["steps"]["wall_s"] == pytest.approx(timers["loop_s"], rel=0.15)
    assert phases["steps"]["functions"][0]["name"] == "train"
    assert phases["start-up"]["functions"][0]["doing"] == "imports"
    assert report["processes"][0]["most_resident_mib"] > 100

    def frames(*options):
        return {frame for stack, _ in profiler.stacks(path, *options) for frame in stack}

    def noise(found):
        return [frame for frame in found if re.search(r"importlib\._bootstrap|::redispatch\(|^c10::impl::wrap", frame)]

    assert {"[imports]", "aten::addmm"} <= frames() and not noise(frames())
    assert noise(frames("--raw"))
    assert all(frame.endswith(")") and "::" not in frame or frame[0] == "[" for frame in frames("--python"))
    steps_only = frames("--start", str(phases["start-up"]["wall_s"] + timers["loop_s"] / 2))
    assert "aten::addmm" in steps_only and "[imports]" not in steps_only


OTHER_STYLE = """
import queue, threading, time, torch
torch.set_num_threads(1)
batches = queue.Queue(1)
def download_shard():
    while True: time.sleep(0.3); batches.put(torch.ones(256, 512))
model = torch.nn.Sequential(*[torch.nn.Linear(512, 512) for _ in range(4)])
optimizer = torch.optim.AdamW(model.parameters())
threading.Thread(target=download_shard, daemon=True).start()
for step in range(20):
    batch = batches.get()
    for part in batch.split(128): model(part).mean().backward()
    optimizer.step(); optimizer.zero_grad()
"""


def test_a_loop_at_the_top_level_with_accumulation_and_a_thread_that_feeds_it(profiler):
    (profiler.folder / "other.py").write_text(OTHER_STYLE)
    report = profiler.report(profiler.record(PYTHON, "other.py"))
    first = report["findings"][0]
    assert (first["id"], first["place"]["function"]) == ("slow.data-loading", "download_shard")
    assert report["steps"]["count"] == pytest.approx(20, abs=1)
    assert report["phases"][-1]["functions"][0]["name"].startswith("Py_Finalize")


def assert_straggler(report, timers, function, rank=2, slack_points=0):
    first = report["findings"][0]
    assert (first["id"], first["culprit_ranks"], first["place"]["function"]) == ("slow.straggler", [rank], function)
    assert first["percent"] == share_of(timers[rank], slack_points=slack_points)
    assert [row["rank"] for row in report["ranks"]] == [0, 1, 2, 3]


def test_a_straggler_is_named_from_torchruns_recording_and_from_one_taken_of_it_as_it_runs(profiler):
    whole = profiler.folder / "whole.profile"
    job = profiler.start("-o", whole, *TORCHRUN, "4", JOB, "straggler", "100", stdout=subprocess.PIPE, text=True)
    while not (profiler.folder / "training").exists():
        assert job.poll() is None
        time.sleep(0.02)
    launcher = (profiler.folder / "training").read_text()
    attached = profiler.record("-p", launcher, "--duration", "3")
    timers = timers_in(job.communicate(timeout=120)[0])
    report = profiler.report(whole)
    assert_straggler(report, timers, "log_metrics")
    assert report["steps"]["count"] == pytest.approx(100, abs=3)
    first = profiler.report(attached)["findings"][0]
    assert (first["culprit_ranks"], first["place"]["function"]) == ([2], "log_metrics")
    assert {row["rank"] for row in profiler.report(whole, "--rank", "1,3")["threads"]} == {1, 3}
    assert "waits for rank 2" in profiler.export("text", whole).splitlines()[0]


def test_ranks_that_only_wait_for_their_collectives_have_no_culprit(profiler):
    first = profiler.report(profiler.record(*TORCHRUN, "2", JOB, "communication", "10"))["findings"][0]
    assert (first["id"], first["place"]["line"]) == ("slow.communication", line_of(profiler, "dist.all_reduce"))
    assert "culprit_ranks" not in first
    assert first["percent"] == share_of(timers_in(profiler.last.stdout)[0])


@pytest.fixture
def solver(profiler):
    subprocess.run(["mpicxx.openmpi", "-O2", "-g", "-o", "solver", "slow_mpi.cpp"], cwd=profiler.folder, check=True)
    # Open MPI yields by itself only if it counts fewer cores than ranks, and a container may have fewer than it counts.
    profiler.node.env.update(OMPI_MCA_mpi_yield_when_idle="1")
    return "./solver"


def oversleep_points(output):
    """With fewer cores than ranks, the kernel may wake some ranks late at every step, and the others truly wait."""
    shares = [100 * own["relaxed_s"] / own["loop_s"] for own in timers_in(output).values()]
    return max(shares) - min(shares)


def test_a_straggler_of_mpi_is_named_from_one_recording_and_from_one_for_each_rank(profiler, solver):
    report = profiler.report(profiler.record(*MPIRUN, "4", solver, "straggler"))
    output = profiler.last.stdout
    assert_straggler(report, timers_in(output), "Refine", slack_points=oversleep_points(output))
    assert report["steps"]["count"] == pytest.approx(100, abs=3)
    each = profiler.spawn([*MPIRUN, "4", *profiler.command("profile", "-o", "ranks.%r.profile", solver, "straggler")],
                          stdout=subprocess.PIPE, text=True)
    output = each.communicate(timeout=120)[0]
    report = profiler.report(*profiler.folder.glob("ranks.*.profile"))
    assert_straggler(report, timers_in(output), "Refine", slack_points=oversleep_points(output))


def test_healthy_ranks_of_mpi_have_no_finding(profiler, solver):
    report = profiler.report(profiler.record(*MPIRUN, "4", solver, "healthy"))
    assert len(report["ranks"]) == 4
    # On a crowded machine, it is true that some rank lacks a CPU.
    blamed = [one for one in report["findings"] if "gets less of a CPU" not in one["cause"]]
    assert [one for one in blamed if one["percent"] > oversleep_points(profiler.last.stdout) + 5] == []
