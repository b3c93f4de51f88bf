"""A rank that is only woken late is no straggler, on recordings whose every time is chosen."""

from support.dictated_recording import SAMPLE, WAIT, DictatedRecording

REDUCE = "main;all_reduce@/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py"


def findings_of(profiler, extra_ms, late_ms):
    """Each rank sleeps 20 ms in a step. Rank 1 takes `extra_ms` more, of which it has no CPU for `late_ms`."""
    for rank in range(3):
        job = DictatedRecording(rank=rank)
        for step in range(100):
            job.woken_late(1000 * late_ms * step if rank == 1 else 0)
            job.spend(WAIT, "main;relax", 1000 * (20 + (extra_ms if rank == 1 else 0)))
            job.spend(SAMPLE, REDUCE, 1000, 1 + (0 if rank == 1 else extra_ms))
        job.write(profiler.folder / f"rank{rank}.profile")
    return profiler.report(*profiler.folder.glob("rank*.profile"))["findings"]


def test_a_rank_that_sleeps_longer_is_named(profiler):
    (finding,) = findings_of(profiler, extra_ms=5, late_ms=0)
    assert (finding["id"], finding["culprit_ranks"]) == ("slow.straggler", [1])


def test_a_rank_that_is_woken_a_little_late_is_not(profiler):
    assert findings_of(profiler, extra_ms=5, late_ms=5) == []


def test_a_rank_that_is_woken_very_late_is_said_to_lack_a_cpu(profiler):
    finding = findings_of(profiler, extra_ms=20, late_ms=20)[0]
    assert finding["culprit_ranks"] == [1] and "gets less of a CPU" in finding["cause"]
