"""A cluster's day in small, under a real Slurm: its users ask what happened to their jobs."""

import json
import pickle
import shlex

import pytest

from support import made_dumps, needs, scenario
from support.node import Report
from support.processes import wait_for
from support.slurm import ACCOUNTS, NAMES, RELEASES, Slurm

THERMAL_NS, POWER_NS = "field75", "field74"
WAIT = "echo step 1 loss 0.5; until [ -e ~/evening ]; do sleep 0.3; done; "
CUDA_ERROR = "RuntimeError('CUDA error: unspecified launch failure')"


class Day:
    def __init__(self, slurm, has_accounting):
        self.slurm = slurm
        self.has_accounting = has_accounting
        self.jobs = {}
        self.config = slurm.folder / "login.toml"
        self.config.write_text(f'[jobs]\nshared_folder = "{slurm.folder}/shared"\n')
        (slurm.folder / "shared").mkdir()
        # On each node, gpuvet has that node's driver and folders.
        self.remote = slurm.folder / "remote"
        self.remote.write_text((slurm.folder / "gpuvet").read_text().replace(str(slurm.nodes["n1"].binary),
                                                                             str(slurm.program())))
        self.remote.chmod(0o755)
        for node in slurm.nodes.values():
            node.write("etc/gpuvet/config.toml", self.config.read_text() + "[drain]\nfindings = []\n")

    def submit(self, name, user, script, *options, tasks=1):
        """Returns after its prolog, so each job on a node gets the next GPU, from the driver's last down."""
        script = f"touch ~/began.{name}.$SLURM_JOB_ID; {script}"
        result = self.slurm.run_as(user, "sbatch", "--parsable", "--time=10", *options, "--wrap", script)
        assert result.returncode == 0, result.stderr
        self.jobs[name] = (user, result.stdout.strip())
        wait_for(lambda: len(list(self.slurm.home(user).glob(f"began.{name}.*"))) == tasks, 120)

    def state(self, name):
        return self.slurm.run("squeue", "-h", "-t", "all", "-o", "%T", "-j", self.jobs[name][1]).stdout.split()

    def gpuvet(self, user, *arguments):
        words = (self.slurm.program(), *arguments, "--config", self.config, "--remote", self.remote, "--timeout", "50")
        state = {"GPUVET_STATE_DIR": str(self.slurm.folder / "login-state")}
        return self.slurm.run_as(user, *words, **state) if user != "root" else self.slurm.run(*words, **state)

    def story(self, name, task=""):
        user, job = self.jobs[name]
        result = self.gpuvet(user, "job", job + task, "--json")
        assert result.stdout, result.stderr
        return Report(result)

    def use(self, name):
        return [gpu["utilization_percent"] for gpu in self.story(name).json["job"]["gpus"]]

    def usage(self, user, *arguments):
        return json.loads(self.gpuvet(user, "jobs", "--since", "1d", "--json", *arguments).stdout)


@pytest.fixture(params=RELEASES)
def day(request):
    needs.root()
    slurm = Slurm(0, request.param, accounting=request.param == "22.05", cpus=4)
    request.addfinalizer(slurm.close)
    return Day(slurm, has_accounting=request.param == "22.05")


def raising(error):
    return WAIT + "python3 -c " + shlex.quote(f"raise {error}")


def run_the_jobs(day):
    slurm = day.slurm
    slurm.nodes["n2"].sim.gpu(2, utilization=0)
    for name in NAMES:
        slurm.serve(name, "-c", "500")
    assert slurm.run_as("bob", "mkdir", "hang").returncode == 0
    one = "--gres=gpu:1"
    day.submit("limit", "alice", "echo step 1; sleep 600", one, "-w", "n3")
    day.submit("hang", "bob", "echo step 1; sleep 600", one, "-w", "n3", "-D", "hang")
    day.submit("xid", "alice", raising(CUDA_ERROR), one, "-w", "n1")
    day.submit("exception", "alice", raising("KeyError('labels')"), one, "-w", "n1", "-J", "a|b\nc", "-o", "%x.%4j")
    day.submit("idle", "bob", WAIT, "--gres=gpu:2", "-w", "n2")
    day.submit("throttled", "alice", WAIT, one, "-w", "n2")
    day.submit("healthy", "bob", "srun true; " + WAIT, one, "-w", "n[1-2]", "-N2", "--export=ALL,API_TOKEN=hunter2")
    day.submit("array", "alice", WAIT + "exit $SLURM_ARRAY_TASK_ID", one, "-w", "n3", "--array=0-1", tasks=2)

    # While they run, their users get the same so far.
    wait_for(lambda: day.use("idle") == [0, 87], 120)
    assert day.story("idle").json["job"]["summary"].endswith("is running, but so far has left 1 of its 2 GPUs idle.")
    wait_for(lambda: day.use("healthy") == [87, 87], 120)
    slurm.nodes["n1"].log_xid(3, 79)
    slurm.nodes["n2"].sim.gpu(1, **{THERMAL_NS: 600 * 10**9})
    slurm.nodes["n2"].sim.gpu(0, **{POWER_NS: 600 * 10**9})
    assert day.story("xid").findings[0]["id"] == "xid.79"
    for rank in made_dumps.hung_job():
        dump = slurm.home("bob") / f"hang/nccl_trace_rank_{rank.rank}"
        assert slurm.run_as("bob", "touch", dump).returncode == 0
        dump.write_bytes(pickle.dumps(rank.dump()))
    for name in ("limit", "hang"):
        end_soon = ("scontrol", "update", f"jobid={day.jobs[name][1]}", "endtime=now+2")
        wait_for(lambda: slurm.run(*end_soon).returncode == 0)
    wait_for(lambda: day.state("limit") + day.state("hang") == ["TIMEOUT"] * 2, 180)
    for user in ACCOUNTS:
        (slurm.home(user) / "evening").touch()
    wait_for(lambda: slurm.run("squeue", "-h").stdout == "", 180)

    # An epilog does not wait long for its copy, and leaves it to the next hook.
    def has_all_records():
        for name in NAMES:
            slurm.gpuvet(name, "hook", "slurm-health")
        return sum("running" not in path.name for path in slurm.folder.glob("shared/jobs/*/*/*.json")) == 10
    wait_for(has_all_records, 120)

    # The controller tells the database of an end some time later.
    def has_all_ends():
        ends = slurm.run("sacct", "-aXPn", "-S", "now-1days", "-o", "end").stdout.split()
        return len(ends) == 9 and "Unknown" not in ends
    if day.has_accounting:
        wait_for(has_all_ends, 120)


def test_each_user_learns_what_happened_to_their_own_jobs(day):
    run_the_jobs(day)
    stories = {name: day.story(name) for name in day.jobs}
    assert {name: (story.json["job"]["verdict"], story.ids("fail", "warn"), story.exit_status)
            for name, story in stories.items()} == {
        "xid": ("hardware", ["xid.79"], 1), "exception": ("error", ["job.exception"], 1),
        "limit": ("limit", ["slurm.time-limit"], 1), "hang": ("hang", ["hang.never-issued"], 1),
        "throttled": ("throttled", ["job.gpu-throttled"], 0), "idle": ("idle", ["job.gpu-idle"], 0),
        "healthy": ("healthy", [], 0), "array": ("error", ["scheduler.job-exited"], 1)}
    places = {name: (stories[name].findings[0]["hosts"], stories[name].findings[0]["gpu"]["uuid"])
              for name in ("xid", "throttled", "idle")}
    assert places == {"xid": (["n1"], scenario.uuid(3)), "throttled": (["n2"], scenario.uuid(1)),
                      "idle": (["n2"], scenario.uuid(2))}
    assert stories["xid"].findings[0]["action"] == "reboot"
    assert "can be run again" in stories["xid"].json["job"]["summary"]
    assert stories["hang"].findings[0]["culprit_ranks"] == [2]
    assert stories["exception"].json["job"]["name"] == "a|b\nc"
    assert stories["healthy"].json["skipped"] == [] and "hunter2" not in str(stories["healthy"].json)
    assert [day.story("array", task).exit_status for task in ("_0", "_1")] == [0, 1]

    for name in ("xid", "idle"):
        user, job = day.jobs[name]
        result = day.gpuvet({"alice": "bob", "bob": "alice"}[user], "job", job)
        assert (result.returncode, result.stdout) == (3, "") and user not in result.stderr
        assert Report(day.gpuvet("root", "job", job, "--json")).findings == stories[name].findings

    everyone = day.usage("root")
    rows = {row["job"]: row for row in everyone["rows"]}
    assert len(rows) == everyone["total"]["jobs"] == 9 and everyone["rows"][0]["job"] == day.jobs["idle"][1]
    for name in day.jobs.keys() - {"array"}:
        job = stories[name].json["job"]
        held_h = len(job["gpus"]) * (job["end_unix_ms"] - job["start_unix_ms"]) / 3.6e6
        assert rows[job["id"]]["allocated_gpu_hours"] == pytest.approx(held_h, abs=1e-8)
    assert [rows[day.jobs[name][1]]["utilization_percent"] for name in ("idle", "healthy")] == pytest.approx([43.5, 87])
    for user, account in ACCOUNTS.items():
        own = day.usage(user, "--by", "account")
        assert [row["account"] for row in own["rows"]] == [account]
        for key in ("allocated_gpu_hours", "used_gpu_hours", "wasted_gpu_hours", "unmeasured_gpu_hours"):
            assert own["total"][key] == pytest.approx(
                sum(row[key] or 0 for row in rows.values() if row["user"] == user), abs=1e-7)


def test_a_job_that_a_prolog_has_stopped_is_told_from_one_that_was_cancelled(day):
    slurm = day.slurm
    day.submit("cancelled", "alice", WAIT, "-w", "n1")
    slurm.run("scancel", day.jobs["cancelled"][1])
    for name, node, options in (("held", "n2", []), ("dropped", "n3", ["--no-requeue"])):
        slurm.nodes[node].write("etc/gpuvet/config.toml", "[drain]\nmax_percent = 100\n")
        slurm.nodes[node].log_xid(3, 79)
        job = slurm.run_as("alice", "sbatch", "--parsable", "-w", node, "--gres=gpu:4", *options, "--wrap", "true")
        day.jobs[name] = ("alice", job.stdout.strip())
        wait_for(lambda: slurm.runs(node)[:1] == ["prolog 1"], 120)
    wait_for(lambda: [day.state(name) for name in day.jobs] == [["CANCELLED"], ["PENDING"], ["CANCELLED"]], 120)

    assert day.story("cancelled").json["job"]["verdict"] == "stopped"
    held, dropped = day.story("held"), day.story("dropped")
    for story in (held, dropped):
        assert (story.json["job"]["verdict"], story.findings[0]["id"]) == ("cluster", "slurm.prolog-failed")
    assert f"$ scontrol release {day.jobs['held'][1]}" in held.findings[0]["fix"]
    assert "gpuvet: xid.79 GPU 3" in dropped.findings[0]["evidence"][-1]["text"]
    assert dropped.json["job"]["summary"].endswith("failed on n3. The job is not at fault, and can be run again.")
