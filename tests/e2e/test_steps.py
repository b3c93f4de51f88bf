"""How a job's steps are counted, in recordings with the patterns that samples of real training loops have."""

import pytest

from support.dictated_recording import SAMPLE, WAIT, DictatedRecording

TORCH = "/env/lib/python3.12/site-packages/torch"
OPTIMIZER = f"main;Adam.step@{TORCH}/optim/adam.py"
BACKWARD = f"backward@{TORCH}/autograd/__init__.py"


def steps_of(profiler, job):
    return profiler.report(job.write(profiler.folder / "job.profile"))["steps"]


def spend_pass(job, caller="main"):
    job.spend(SAMPLE, f"{caller};forward", 1000, 4).spend(SAMPLE, f"{caller};{BACKWARD}", 1000, 6)


def test_the_slowest_step_is_explained_by_what_the_others_do_not_do(profiler):
    job = DictatedRecording()
    for step in range(20):
        job.spend(SAMPLE, "main;forward", 1000, 50)
        job.spend(SAMPLE, OPTIMIZER, 1000, 10)
        if step == 11:
            job.spend(SAMPLE, "main;draw_plots", 1000, 20)
    steps = steps_of(profiler, job)
    assert steps["count"] == 20 and steps["slowest_did"].startswith("25% in draw_plots")


def test_steps_are_counted_in_full_though_most_lines_are_too_brief_to_be_seen_in_each(profiler):
    job = DictatedRecording()
    for step in range(30):
        job.spend(SAMPLE, "main;wait_for_gpu", 1000, 20)
        if step % 6 != 1:
            job.spend(SAMPLE, "main;forward", 1000, 2)
        if step % 6 != 3:
            job.spend(SAMPLE, "main;measure_loss", 1000, 2)
        if step % 6 != 5:
            job.spend(SAMPLE, OPTIMIZER, 1000)
    steps = steps_of(profiler, job)
    assert steps["count"] == 30 and steps["slowest_s"] < 0.03


def test_two_steps_are_not_taken_for_one_where_the_samples_between_them_fell_on_other_lines(profiler):
    job = DictatedRecording()
    for step in range(30):
        job.spend(SAMPLE, "main;wait_for_gpu", 1000, 20)
        if step % 6 == 1:
            job.spend(SAMPLE, "main;forward main;log main;log main;log", 1000)
        else:
            job.spend(SAMPLE, f"main;forward main;measure_loss main;clip {OPTIMIZER}", 1000)
    assert steps_of(profiler, job)["count"] == 30


@pytest.mark.parametrize("seen_in, count", [((0, 1, 2, 3, 4, 9), 30), ((1, 3, 5, 7, 9), 15)])
def test_an_optimizer_that_is_often_missed_is_told_from_gradient_accumulation(profiler, seen_in, count):
    job = DictatedRecording()
    for step in range(30):
        job.spend(SAMPLE, "main;forward", 1000, 20)
        job.spend(SAMPLE, "main;measure_loss", 1000, 20)
        if step % 10 in seen_in:
            job.spend(SAMPLE, OPTIMIZER, 1000, 2)
    assert steps_of(profiler, job)["count"] == count


def test_one_brief_line_between_two_long_waits_parts_two_steps(profiler):
    job = DictatedRecording()
    for step in range(30):
        job.spend(WAIT, "main;wait_for_gpu", 20_000)
        if step % 10 == 4:
            job.spend(SAMPLE, "main;clip", 1000, 2)
        else:
            job.spend(SAMPLE, f"main;clip main;clip {OPTIMIZER} main;forward main;forward", 1000)
    assert steps_of(profiler, job)["count"] == 30


def test_an_optimizer_that_is_held_up_a_few_times_still_counts_as_often_missed(profiler):
    job = DictatedRecording()
    for step in range(30):
        spend_pass(job)
        if step % 10 != 5:
            job.spend(SAMPLE, OPTIMIZER, 1000, 25 if step % 10 == 2 else 1)
    assert steps_of(profiler, job)["count"] == 30


@pytest.mark.parametrize("caller", ["main", "main;accumulate;micro_step"])
@pytest.mark.parametrize("passes", [2, 3, 8])
def test_gradient_accumulation_is_counted_by_an_optimizer_that_is_seldom_seen(profiler, caller, passes):
    job = DictatedRecording()
    for step in range(60):
        for number in range(passes):
            spend_pass(job, caller)
            if (step, number) == (31, 0):
                job.spend(SAMPLE, OPTIMIZER, 1000)
        if step % 12 in (2, 3, 7, 9):
            job.spend(SAMPLE, OPTIMIZER, 1000)
    steps = steps_of(profiler, job)
    assert (steps["count"], steps["told_by"]) == (60, "the optimizer's step")
    assert 0.01 * passes <= steps["median_s"] <= steps["slowest_s"] <= 0.01 * passes + 0.002


def test_passes_are_not_called_steps_of_the_optimizer_if_their_number_in_a_step_varies(profiler):
    job = DictatedRecording()
    for step in range(40):
        for _ in range((2, 5, 3, 4, 3)[step % 5]):
            spend_pass(job)
        if step % 4 != 0:
            job.spend(SAMPLE, OPTIMIZER, 1000)
    steps = steps_of(profiler, job)
    assert (steps["count"], steps["told_by"]) == (136, "the backward pass")


def test_validation_on_the_same_lines_adds_no_steps(profiler):
    job = DictatedRecording()
    for batch in range(52):
        job.spend(WAIT, "main;load", 4000).spend(SAMPLE, "main;forward", 1000, 4)
        if batch % 13 < 10:
            job.spend(SAMPLE, f"main;{BACKWARD}", 1000, 6)
            if batch % 3 != 0:
                job.spend(SAMPLE, OPTIMIZER, 1000)
    assert steps_of(profiler, job)["count"] == 40


def test_samples_with_the_callers_of_another_moment_add_no_steps(profiler):
    job = DictatedRecording()
    for step in range(30):
        job.spend(SAMPLE, "main;generate", 1000, 5)
        if step % 5 == 1:
            job.spend(SAMPLE, OPTIMIZER, 1000)
        job.spend(SAMPLE, "main;judge", 1000, 5).spend(SAMPLE, f"main;{BACKWARD}", 1000, 3)
        if step % 5 == 3:
            job.spend(SAMPLE, "main;generate", 1000)
        job.spend(SAMPLE, f"main;{BACKWARD}", 1000, 3).spend(SAMPLE, OPTIMIZER, 1000, 4)
    assert steps_of(profiler, job)["count"] == 30


def spend_brief_lines(job, step):
    """The work between two waits gets one sample, which falls on another line each time."""
    job.spend(SAMPLE, ("main;forward", f"main;{BACKWARD}", f"main;{BACKWARD}", OPTIMIZER, OPTIMIZER)[step % 5], 1000)


def test_an_optimizer_that_is_slow_only_in_the_first_step_does_not_set_the_count(profiler):
    job = DictatedRecording()
    for step in range(30):
        job.spend(WAIT, "main;wait_for_gpu", 20_000).spend(SAMPLE, f"main;learn;{BACKWARD} main;forward", 1000)
        if step % 10 in (0, 1, 5):
            job.spend(SAMPLE, OPTIMIZER.replace("main", "main;update"), 1000, 12 if step == 0 else 1)
    assert steps_of(profiler, job)["count"] == 30


@pytest.mark.parametrize("every", [2, 3, 7])
@pytest.mark.parametrize("chores", [["main;save"], ["main;validate", "main;save", "main;log"]])
def test_work_that_is_done_every_few_steps_is_not_taken_for_the_step(profiler, chores, every):
    job = DictatedRecording()
    for step in range(42):
        job.spend(WAIT, "main;wait_for_gpu", 20_000)
        spend_brief_lines(job, step)
        for chore in chores if step % every == 0 else []:
            job.spend(SAMPLE, chore, 1000, 15)
    assert steps_of(profiler, job)["count"] == 42


def test_equal_waits_are_steps_of_their_own_where_no_sample_fell_between_them(profiler):
    job = DictatedRecording()
    for step in range(30):
        job.spend(WAIT, "main;wait_for_gpu", 20_000)
        if step % 7 == 3:
            job.spend(SAMPLE, "main;wait_for_gpu", 100)
        else:
            spend_brief_lines(job, step)
    steps = steps_of(profiler, job)
    assert steps["count"] == 30 and steps["slowest_s"] < 0.025


def test_two_equal_waits_on_one_line_of_each_step_are_one_step(profiler):
    job = DictatedRecording()
    for step in range(30):
        for call in ("copy", "synchronize"):
            job.spend(WAIT, f"main;wait_for_gpu;{call}@{TORCH}/cuda/__init__.py", 20_000)
        spend_brief_lines(job, step)
    assert steps_of(profiler, job)["count"] == 30


def test_there_is_no_count_where_many_steps_run_into_the_next(profiler):
    job = DictatedRecording()
    for step in range(42):
        job.spend(SAMPLE, "main;poll_gpu", 1000, 20)
        if step % 4 != 1:
            spend_brief_lines(job, step)
        if step % 3 == 0:
            job.spend(SAMPLE, "main;save", 1000, 15)
    assert steps_of(profiler, job) is None


def test_the_rounds_of_an_inner_loop_are_not_steps(profiler):
    job = DictatedRecording()
    for step in range(30):
        for _ in range((4, 7, 5)[step % 3]):
            job.spend(SAMPLE, "main;act", 1000, 4).spend(SAMPLE, "main;simulate", 1000, 4)
        job.spend(SAMPLE, "main;discount_rewards", 1000, 5)
        if step % 5 != 2:
            job.spend(SAMPLE, f"main;{BACKWARD}", 1000)
    assert steps_of(profiler, job)["count"] == 30
