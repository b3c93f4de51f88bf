"""`explain` on the reports that `guard` leaves in a job's log."""

import json

import pytest

from support.made_dumps import hung_job, write
from support.ras import as_text, communicator

REPORT = "0: gpuvet: the job has made no progress for 5 min: {}\n"
HELD_UP = "3 ranks wait in all_reduce, rank 2 is in read() under load_batch"


def culprits_in(node, log):
    (node.folder / "job.out").write_text(log)
    finding = node.report("explain", node.folder / "job.out").findings[0]
    assert finding["id"] == "hang.stalled"
    return finding.get("culprit_ranks")


@pytest.mark.parametrize("verdict, culprits", [
    (HELD_UP, [2]),
    ("9 ranks of step 1 wait in recv, ranks 1-2,7 of step 1 are in nap, rank 4 of step 1 has exited", [1, 2, 4, 7]),
    ("3 ranks wait in backward, a DataLoader worker of rank 2 is in open(), rank 5 was not seen", [2]),
    ("1 rank waits in barrier, 2 ranks are elsewhere, a child process (sleep) of rank 1 is in main", [1]),
    ("Rank 5 never issued the send that rank 3 waits for", [5]),
    ("Rank 14 stopped completing collectives, and rank 12 stopped issuing them", [12, 14]),
    ("Rank 1 (process 4711 on gpu07) does not answer NCCL", [1]),
    ("3 ranks wait in all_reduce, rank 1 was not seen; the stacks cannot tell which is at fault", None),
    ("3 ranks are in read() under load, rank 1 is in open() under save", None),
])
def test_the_ranks_that_the_report_blames_are_the_culprits(node, verdict, culprits):
    assert culprits_in(node, REPORT.format(verdict)) == culprits


def test_only_the_last_report_counts(node):
    log = (REPORT.format(HELD_UP.replace("rank 2", "rank 1")) + "gpuvet: the job makes progress again\n"
           + REPORT.format(HELD_UP) + "gpuvet: ending the job, as --kill asks\n")
    assert culprits_in(node, log) == [2]


UNFED = "2 ranks wait in backward, rank 1 is in Queue.get() under Prefetcher.__iter__"
WORK = "step 5\nstep 6\nstep 7\n"
KILLED = ("gpuvet: ending the job, as --kill asks\nW1231 10:16:48.573000 153 torch/distributed/elastic/agent/server/"
          "api.py:739] Received 15 death signal, shutting down workers\n")


def dead_thread(label="", file="/u/ddp.py", text="KeyError: 'x'"):
    return "".join(f"{label}{line}\n" for line in (
        "Exception in thread Thread-1 (fill):", "Traceback (most recent call last):",
        '  File "/env/lib/python3.12/threading.py", line 1075, in _bootstrap_inner', "    self.run()",
        f'  File "{file}", line 11, in fill', '    self.q.put(rec["x"])', text))


def explained(node, log, *others):
    (node.folder / "job.out").write_text(log)
    return node.report("explain", node.folder / "job.out", *others)


def outline(report):
    return [(one["id"], one["severity"]) for one in report.findings]


@pytest.mark.parametrize("work", [WORK, ""])
@pytest.mark.parametrize("end", [KILLED, ""])
@pytest.mark.parametrize("label, verdict, culprit", [("", UNFED, 1), ("[rank2]: ", HELD_UP, 2), ("2: ", HELD_UP, 2)])
def test_the_exception_that_ended_a_culprits_thread_leads(node, label, verdict, culprit, work, end):
    (only,) = explained(node, dead_thread(label) + work + REPORT.format(verdict) + end).findings
    assert (only["id"], only["severity"], only["culprit_ranks"]) == ("job.exception", "fail", [culprit])
    assert (only["action"], only["consequences"][0]["id"]) == ("fix-job", "hang.stalled")


def test_it_also_leads_a_hang_that_dumps_or_ras_show(node):
    log = dead_thread("[rank2]: ") + WORK
    by_dumps = explained(node, log, write(node.folder / "dumps", hung_job()))
    by_ras = explained(node, log + as_text(communicator("a1", range(4), silent=[2])))
    for report, hang in ((by_dumps, "hang.never-issued"), (by_ras, "hang.unresponsive")):
        first = report.findings[0]
        assert (first["id"], first["culprit_ranks"], first["consequences"][0]["id"]) == ("job.exception", [2], hang)


@pytest.mark.parametrize("thread, verdict", [
    (dead_thread(), HELD_UP), (dead_thread(file="/env/lib/python3.12/site-packages/tracker/send.py"), UNFED)])
def test_a_thread_that_may_be_any_ranks_is_only_linked(node, thread, verdict):
    report = explained(node, thread + WORK + REPORT.format(verdict))
    assert outline(report) == [("hang.stalled", "fail"), ("job.exception", "warn")]
    assert "A thread had died" in report.findings[0]["cause"]


@pytest.mark.parametrize("log", [dead_thread("[rank0]: ") + WORK + REPORT.format(UNFED),
                                 REPORT.format(UNFED) + dead_thread()])
def test_a_thread_of_another_rank_or_after_the_hang_is_no_cause(node, log):
    assert outline(explained(node, log)) == [("hang.stalled", "fail"), ("job.exception", "info")]


@pytest.mark.parametrize("stall", ["", REPORT.format(UNFED) + "gpuvet: the job makes progress again\n" + WORK])
def test_without_a_hang_a_dead_thread_is_a_note_that_says_what_may_follow(node, stall):
    report = explained(node, dead_thread() + WORK + stall)
    assert (report.exit_status, outline(report)) == (0, [("job.exception", "info")])
    assert "whatever waits for that thread will hang" in report.findings[0]["cause"]


def saved(node, name="gpuvet-stall-7-1798712208.json", summary=UNFED, verdict="held-up", **keys):
    path = node.folder / "saved" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"schema": 1, "summary": summary, "verdict": verdict, **keys, "groups": [],
                                "processes": [{"pid": 1}] * 100_000}, indent=2))
    return path


def test_saved_stacks_give_their_verdict_and_the_latest_leads(node):
    earlier = saved(node, "gpuvet-stall-9-1798712181.json", "process 9 (sleep) is in nanosleep()", "no-wait")
    latest = saved(node, culprit_ranks=[1], advice=["Look at it."])
    for inputs in ([earlier, latest], [latest.parent]):
        report = node.report("explain", *inputs)
        first, second = report.findings
        assert (report.exit_status, outline(report)) == (1, [("hang.stalled", "fail")] * 2)
        assert (first["culprit_ranks"], first["fix"], second["incident"]) == ([1], ["Look at it."], 2)
        assert first["title"].endswith(UNFED)


@pytest.mark.parametrize("verdict, finding, status", [
    ("held-up", ("hang.stalled", "fail"), 1), ("undecided", ("hang.undecided", "warn"), 0),
    ("at-work", ("hang.undecided", "info"), 0), ("no-wait", ("hang.undecided", "info"), 0)])
def test_the_json_of_stacks_is_no_failure_unless_it_shows_a_hang(node, verdict, finding, status):
    report = node.report("explain", saved(node, "stacks.json", verdict=verdict))
    assert (outline(report), report.exit_status) == ([finding], status)


@pytest.mark.parametrize("change", [
    lambda text: f"```json\n{text}\n```\n", lambda text: json.dumps(json.loads(text), sort_keys=True, indent=2)
], ids=["pasted", "sorted"])
def test_saved_stacks_that_went_through_a_chat_or_jq(node, change):
    path = saved(node, culprit_ranks=[1], advice=['Look at "it".'])
    expected = node.report("explain", path).findings
    path.write_text(change(path.read_text()))
    assert node.report("explain", path).findings == expected


def test_saved_stacks_beside_a_log(node):
    path = saved(node, culprit_ranks=[1])
    assert outline(explained(node, REPORT.format(UNFED), path)) == [("hang.stalled", "fail")]
    assert outline(explained(node, dead_thread() + WORK, path)) == [("job.exception", "fail")]
    assert explained(node, WORK, path.parent).findings == [], "the file may be of an earlier run"


def test_damaged_saved_stacks(node):
    path = saved(node, culprit_ranks=[-1, "2", 1e99], advice=7)
    assert "culprit_ranks" not in node.report("explain", path).findings[0]
    path.write_text(path.read_text()[:140])
    result = node.run("explain", path)
    assert result.returncode == 2 and "its verdict is cut off" in result.stderr
