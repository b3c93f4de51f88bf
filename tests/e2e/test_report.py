"""`report`: its formats, several ranks, differences, and damaged files."""

import gzip
import json
import random
import re
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from support.dictated_recording import SAMPLE, DictatedRecording
from support.profiler import NATIVE, assert_split, totals

STORED = Path(__file__).parent / "stored/recording-v1.profile"
PHASES = """
import sys, time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(1000))
def compute(): spin(0.2)
def tokenize(): spin(float(sys.argv[1]))
def barrier(): time.sleep(float(sys.argv[2]))
compute(); tokenize(); barrier()
"""


def known_part(now, stored):
    """`now`, without the keys that have been added since."""
    if isinstance(now, dict) and isinstance(stored, dict):
        return {key: known_part(now[key], value) for key, value in stored.items()}
    if isinstance(now, list) and len(now) == len(stored):
        return list(map(known_part, now, stored))
    return now


def assert_opens_whole(report, path):
    stored = json.loads(path.with_suffix(".json").read_text())
    assert known_part(report, stored) == stored


def test_a_stored_recording_of_each_version_opens_whole(profiler):
    shutil.copy(STORED, profiler.folder)
    report = profiler.report(STORED.name)
    assert_opens_whole(report, STORED)
    assert_split(totals(report), NATIVE)
    assert [row["total_s"] < 0.01 for row in report["ranges"] if row["not_ended"]] == [True], "it ends with its process"


def test_a_stored_recording_with_cuda_opens_whole(profiler):
    stored = Path(shutil.copy(STORED.with_stem("recording-v1-cuda"), profiler.folder))
    report = profiler.report(stored.name)
    assert_opens_whole(report, STORED.with_stem("recording-v1-cuda"))


def test_a_wait_that_is_most_of_the_run_comes_first(profiler):
    # It waits five times as long as all before the wait has taken.
    script = PHASES.replace("float(sys.argv[2])", "5 * (time.monotonic() - float(sys.argv[2]))")
    lines = profiler.export("text", profiler.record(sys.executable, "-c", script, 0, time.monotonic())).splitlines()
    answer = next(line for line in lines[1:] if " waits for " in line)
    assert re.fullmatch(r"\S+ waits for \d+% of the run: \w+ in barrier \(<string>:8\)", answer)


def test_a_report_says_so_if_it_has_found_no_cause(profiler):
    nothing = "No cause of slowness was found."
    assert profiler.export("text", profiler.record("true")).splitlines()[0] == nothing
    assert nothing not in profiler.export("text", STORED.with_stem("recording-v1-cuda"))


def test_without_a_cause_the_costliest_line_is_named_though_it_calls_many_things(profiler):
    job = DictatedRecording()
    torch = "/env/lib/python3.12/site-packages/torch"
    for _ in range(40):
        for callee in ("stack", "tensor", "cat"):
            job.spend(SAMPLE, f"main;augment;{callee}@{torch}/functional.py", 1000, 10)
        job.spend(SAMPLE, f"main;Adam.step@{torch}/optim/adam.py", 1000, 20)
    answer = profiler.export("text", job.write(profiler.folder / "job.profile")).splitlines()[1]
    assert re.fullmatch(r"The costliest place in your code is augment \(job.py:2\), with about (59|6[01])% .*", answer)


def test_an_earlier_versions_recording_gets_findings_too(profiler):
    (only,) = profiler.report(STORED.with_stem("recording-v1-cuda"))["findings"]
    assert (only["id"], only["place"]["function"], only["place"]["line"]) == ("slow.cpu-work", "load_batch", 73)


def test_a_recording_with_only_its_first_line_claims_no_times(profiler):
    (profiler.folder / "empty.profile").write_bytes(STORED.read_bytes().partition(b"\n")[0] + b"\n")
    assert "\nempty.profile: its times are not known" in profiler.export("text", "empty.profile")


def test_the_text_has_each_part(profiler):
    text = profiler.export("text", STORED)
    for part in (
        "CPU time by function",
        "split.cpp:",
        "Call tree",
        "- job::Sixty()",
        "Threads",
        "Waits",
        "NVTX ranges",
        "NVTX marks",
        "GPUs",
    ):
        assert part in text


def test_the_trace_nests_and_has_the_same_shares(profiler):
    events = [event for event in json.loads(profiler.export("trace", STORED))["traceEvents"] if event["ph"] == "X"]
    assert_split([(event["name"], event["dur"]) for event in events], NATIVE)
    open_ends = {}
    for event in events:
        ends = open_ends[event["tid"]] = [end for end in open_ends.get(event["tid"], []) if end > event["ts"]]
        assert all(event["ts"] + event["dur"] <= end for end in ends)
        ends.append(event["ts"] + event["dur"])
    assert Counter(event["name"] for event in events if event["cat"] == "nvtx")["step"] == 5


@pytest.mark.timed
def test_ranks_merge_and_the_one_that_differs_is_named(node, profiler):
    def record(rank, *seconds):
        return profiler.record(sys.executable, "-c", PHASES, *seconds, env={**node.env, "RANK": str(rank)})

    # Beside so long a wait, a late wake-up is too small a share to make a rank differ.
    paths = [record(rank, 0.02, 2) for rank in (0, 1, 3)]
    assert profiler.report(*paths)["odd"] == []
    paths.append(record(2, 0.3, 0.02))
    report = profiler.report(profiler.folder)
    assert [(odd["rank"], odd["function"]["name"]) for odd in report["odd"]] == [(2, "tokenize")]
    profiler.assert_cpu_time(dict(totals(report))["compute"], 0.8)
    assert "rank 2 differs: it spends" in profiler.export("text", *paths)


@pytest.mark.timed
def test_diff_names_what_got_slower_first(profiler):
    before, after = (profiler.record(sys.executable, "-c", PHASES, *seconds) for seconds in ((0.1, 0.4), (0.4, 0.1)))
    changes = profiler.report("--diff", before, after)["changes"]
    assert (changes[0]["name"], changes[0]["kind"]) == ("tokenize", "cpu")
    assert changes[0]["after_s"] - changes[0]["before_s"] == pytest.approx(0.3, abs=0.08 + profiler.stolen_s())
    tables = {part[:6]: part for part in profiler.export("text", "--diff", before, after).split("\n\n")}
    assert "tokenize" in tables["Slower"] and "barrier" in tables["Faster"]
    assert "Nothing got slower" in profiler.export("text", "--diff", before, before)


def test_names_from_the_job_stay_text(profiler):
    name = '</script><img src=x>;\x1b[31m\n"{{data}}'
    script = PHASES.replace(
        "compute();", f"compute.__code__ = compute.__code__.replace(co_name={name!r}, co_qualname={name!r}); compute();"
    )
    path = profiler.record(sys.executable, "-c", script, 0, 0)
    assert name in dict(totals(profiler.report(path)))
    assert any(event["name"].startswith(name) for event in json.loads(profiler.export("trace", path))["traceEvents"])
    assert any("</script><img src=x>:\\x1b[31m\\x0a" in frame for stack, _ in profiler.stacks(path) for frame in stack)
    assert "<img" not in profiler.export("html", path)
    assert "\x1b" not in profiler.export("text", path) + profiler.last.stderr
    assert b"\x1b[31m" not in gzip.decompress(profiler.export("pprof", path))


def test_a_file_that_is_cut_or_damaged_gives_what_comes_before(profiler):
    whole = STORED.read_bytes()
    start = whole.index(b"\n") + 1
    chance = random.Random(1)
    samples = []
    for size in (start, *sorted(chance.sample(range(start, len(whole)), 30))):
        for ending in (b"", bytes([whole[size] ^ 0x55]) + whole[size:][1:]):
            (profiler.folder / "a").write_bytes(whole[:size] + ending)
            report = profiler.report("a")
            assert "cut short" in report["notes"][0]
            samples.append(report["samples"])
    assert samples == sorted(samples) and samples[0] == 0 < samples[-1]
    (profiler.folder / "a").write_bytes(gzip.compress(whole))
    assert profiler.report("a")["samples"] == profiler.report(STORED)["samples"]


@pytest.mark.parametrize(
    "content, said",
    [
        (b"", "it is empty"),
        (b"PERFILE2" * 9, "not a recording"),
        (b"gpuvet-recording 2\n", "newer gpuvet"),
        (b"gpuvet-recording 1\r\n", "binary"),
    ],
)
def test_what_is_no_recording_is_named_and_the_rest_is_shown(node, content, said):
    (node.folder / "bad").write_bytes(content)
    result = node.run("report", node.folder / "bad")
    assert (result.returncode, result.stdout) == (2, "") and said in result.stderr
    result = node.run("report", node.folder / "bad", STORED)
    assert result.returncode == 2 and "job::Sixty" in result.stdout and "bad: " in result.stderr


def test_a_report_never_takes_the_place_of_a_recording(node):
    (node.folder / "a").write_bytes(STORED.read_bytes())
    result = node.run("report", STORED, "-o", node.folder / "a")
    assert result.returncode == 2 and (node.folder / "a").read_bytes() == STORED.read_bytes()
