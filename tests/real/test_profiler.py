"""The profiler on real interpreters, a real compile and NVIDIA's NVTX, and its exports in other people's readers."""

import base64
import contextlib
import re
import subprocess
from collections import Counter

import pytest

from support.browser import Browser
from support.processes import wait_for
from support.profiler import CLANG, NATIVE, PYTHON, assert_split, totals
from support.real import PARTS
from support.stalls import assert_collections, assert_gil_waits, assert_late_shares

SPEEDSCOPE = PARTS / "speedscope/package/dist/release/index.html"
FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"


def output_of(profiler, *command, **options):
    return subprocess.run(command, cwd=profiler.folder, capture_output=True, text=True, check=True, **options).stdout


@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize(
    "mode, sampler, length_ms", [("plain", "perf", 1000), ("threads", "perf", 1000), ("forks", "timer", 3000)]
)
def test_each_python_gives_its_frames_and_lines(profiler, version, mode, sampler, length_ms):
    path = profiler.record("--sampler", sampler, PARTS / f"python-{version}/bin/python", "split.py", mode, length_ms)
    report = profiler.report(path)
    profiler.assert_timed_split(totals(report), PYTHON, length_ms / 1000)
    (sixty,) = [row for row in report["functions"] if row["name"] == "sixty"]
    assert "the line of sixty" in (profiler.folder / "split.py").read_text().splitlines()[sixty["line"] - 1]
    assert ("Größe.ten" if version >= "3.11" and len(version) == 4 else "ten") in dict(totals(report))
    hottest = max(profiler.stacks(path), key=lambda entry: entry[1])[0]
    assert hottest[-2:] == ["sixty (split.py)", "spin (split.py)"]


@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"])
def test_each_python_shows_the_gil_and_garbage_collection_and_may_be_read_late(profiler, version):
    path = profiler.record(PARTS / f"python-{version}/bin/python", "stalls.py", "gil", "garbage", "starves")
    collected_s, first_s, second_s = map(float, profiler.last.stdout.split())
    assert_gil_waits(profiler, path)
    assert_collections(profiler, path, collected_s)
    assert_late_shares(profiler, path, first_s, second_s)


@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"])
def test_generators_and_brief_calls_keep_their_callers(profiler, version):
    stacks = profiler.stacks(profiler.record(PARTS / f"python-{version}/bin/python", "restless.py"), "--python")
    inner = {f"{name} (restless.py)" for name in ("numbers", "doubled", "twice", "descend", "consume")}
    found_us = sum(time for stack, time in stacks if inner & set(stack))
    rooted_us = sum(time for stack, time in stacks if inner & set(stack) and stack[0] == "<module> (restless.py)")
    assert rooted_us >= 0.99 * found_us and found_us >= 0.7 * sum(time for _, time in stacks)


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.14"])
def test_a_wait_is_not_given_to_freed_code_that_had_the_same_address(profiler, version):
    path = profiler.record(PARTS / f"python-{version}/bin/python", "recycles.py")
    stacks = profiler.stacks(path, "--python", "--waits")
    assert {stack[1] for stack, _ in stacks if "wait (recycles.py)" in stack} == {"<module> (waiting.py)"}


def test_a_python_that_is_not_known_gives_native_frames_and_a_note(profiler):
    report = profiler.report(profiler.record(PARTS / "python-3.7/bin/python", "split.py", "plain", 300))
    assert "_PyEval_EvalFrameDefault" in dict(totals(report)) and "sixty" not in dict(totals(report))
    assert any("only native frames" in note for note in report["notes"])


def test_a_clang_compile_reaches_its_roots_and_agrees_with_perf(profiler):
    # Both watch the same compile.
    path = profiler.record(
        "perf",
        "record",
        "--no-bpf-event",
        "--no-buildid-cache",
        "-e",
        "cpu-clock:u",
        "-F",
        999,
        "-o",
        "perf.data",
        *CLANG,
        timeout=500,
    )
    stacks = [(stack, time) for stack, time in profiler.stacks(path) if stack[-1] != "[kernel]"]
    assert sum(time for stack, time in stacks if stack[0] != "[stack cut]") >= 0.95 * sum(time for _, time in stacks)

    text = output_of(profiler, "perf", "report", "--stdio", "--sort", "symbol", "-n")
    theirs = Counter()  # perf gives overloads one name
    for count, name in re.findall(r"% +(\d+) +\[\.\] (\S.*?)(?:  | *$)", text, re.M):
        theirs[name] += int(count)
    named = [name for name in theirs if name.startswith(("llvm::", "clang::"))][:10]
    for name in named:
        ours = sum(time for stack, time in stacks if stack[-1].startswith(name + "(")) / 1000
        # Two samplers differ by chance, by the root of their counts. Chance also put these ten at the top of perf's.
        assert ours > 0 and abs(ours - theirs[name]) <= 5 * (ours + theirs[name]) ** 0.5, name
    assert len(named) == 10
    libraries = output_of(profiler, "perf", "report", "--stdio", "--sort", "dso")
    functions = [row for row in profiler.report(path)["functions"] if row["name"] != "[kernel]"]
    for share, library in re.findall(r"([\d.]+)% +(\S+)", libraries)[:3]:
        ours = sum(row["self_s"] for row in functions if row["module"].endswith(library))
        # A fast machine compiles in fewer samples.
        chance = (2 * float(share) * (100 - float(share)) / theirs.total()) ** 0.5
        assert 100 * ours / sum(row["self_s"] for row in functions) == pytest.approx(float(share), abs=1 + 4.5 * chance)


@pytest.fixture
def recording(profiler):
    return profiler.record("./split", "plain", 1000)


@pytest.fixture
def stolen_share(profiler, recording):
    return profiler.stolen_share(totals(profiler.report(recording)), NATIVE, 1)


def test_go_tool_pprof_shows_the_same_shares(node, profiler, recording):
    (profiler.folder / "cpu.pb.gz").write_bytes(profiler.export("pprof", recording))
    env = {
        "HOME": node.folder,
        "GOCACHE": PARTS / "go/cache",
        # go builds pprof at its first use, and in half the time if it does not optimise.
        "GOFLAGS": "'-gcflags=all=-N -l'",
        "GOPROXY": "off",
        "GOTOOLCHAIN": "local",
        "CGO_ENABLED": "0",
    }
    text = output_of(profiler, PARTS / "go/bin/go", "tool", "pprof", "-top", "-cum", "-unit=ms", "cpu.pb.gz", env=env)
    assert "Type: cpu" in text
    rows = [(name, float(time)) for time, name in re.findall(r"% +([\d.]+)ms +[\d.]+% +(job::.*)", text)]
    profiler.assert_timed_split([(name, ms / 1000) for name, ms in rows], NATIVE, 1)


def test_flamegraph_pl_shows_the_same_shares(profiler, recording, stolen_share):
    picture = output_of(profiler, "perl", FLAMEGRAPH, input=profiler.export("folded", recording))
    shares = [(name, float(share)) for name, share in re.findall(r"<title>(job::\S+) \(.*? ([\d.]+)%\)", picture)]
    assert_split(shares, NATIVE, stolen_share)


@pytest.mark.parametrize("form", ["folded", "pprof", "trace"])
def test_speedscope_shows_the_same_shares(node, profiler, recording, stolen_share, form):
    exported = profiler.export(form, recording)
    encoded = base64.b64encode(exported if form == "pprof" else exported.encode()).decode()
    (profiler.folder / "load.js").write_text(f"speedscope.loadFileFromBase64('run', '{encoded}')")
    flags = ("--enable-unsafe-swiftshader", "--allow-file-access-from-files")
    with contextlib.closing(Browser(node.folder, *flags)) as tab:
        tab.open(f"{SPEEDSCOPE}#view=sandwich&localProfilePath={profiler.folder}/load.js")
        page = wait_for(lambda: "job::Ten" in (html := tab.value("document.body.innerHTML")) and html, 180)
    rows = [re.sub("<.*?>", " ", row) for row in re.findall("<tr.*?</tr>", page, re.S)]
    shares = [(found[2], float(found[1])) for row in rows if (found := re.search(r"\(([\d.]+)%\).*(job::\w+)", row))]
    assert_split(shares, NATIVE, stolen_share)


@pytest.fixture
def nvtx_job(profiler):
    output_of(
        profiler,
        "gcc",
        "-O1",
        "-g",
        f"-I{PARTS}/nvtx/targets/x86_64-linux/include",
        "-o",
        "ranges",
        "ranges.c",
        "-pthread",
        "-ldl",
    )
    return "./ranges"


@pytest.mark.parametrize("way", ["root", "nobody", "fallback"])
@pytest.mark.timed
def test_nvidias_nvtx_headers_give_ranges_and_marks(profiler, nvtx_job, way, as_root):
    profiler.use(way)
    report = profiler.report(profiler.record(nvtx_job))
    ranges = {row["name"]: row for row in report["ranges"]}
    assert ranges.pop("left open")["not_ended"] == 1 and report["marks"] == [{"name": "start", "count": 1}]
    least = {
        "step": (5, 0.15),
        "vorwärts": (5, 0.1),
        "NCCL: AllReduce": (1, 0.01),
        "overlaps": (1, 0.02),
        "across threads": (1, 0.03),
    }
    assert ranges.keys() == least.keys()
    around_s = Counter()
    for seconds, name in re.findall(r"(\S+) (.*)", profiler.last.stdout):
        around_s[name] += float(seconds)
    for name, (count, seconds) in least.items():
        assert ranges[name]["count"] == count and seconds <= ranges[name]["total_s"] < around_s[name] + 0.001
    assert "vorwärts" in profiler.last.stderr
