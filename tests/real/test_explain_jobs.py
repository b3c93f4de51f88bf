"""`explain` on real torchrun and Open MPI jobs that the tests break, and on what real runtimes print as they die."""

import subprocess

import pytest

from support.node import PROJECT
from support.real import PARTS

JOBS = PROJECT / "tests/jobs"


def output_of(folder, *command):
    """The job has a network of its own, with only loopback."""
    script = 'ip link set lo up && hostname localhost && exec "$@"'
    alone = ["unshare", "--net", "--uts", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"]
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder), "TMPDIR": str(folder), "OMP_NUM_THREADS": "1"}
    return subprocess.run([*alone, *map(str, command)], cwd=folder, env=env, stdin=subprocess.DEVNULL, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=600).stdout


def answer_to(node, log):
    print(log)
    return node.report("explain", "-", input=log)


def torchrun(node, fault, culprit):
    return answer_to(node, output_of(node.folder, PARTS / "pytorch/bin/python3", "-m", "torch.distributed.run",
                                     "--nproc-per-node=3", "--master-addr=127.0.0.1", JOBS / "broken_ddp.py",
                                     fault, culprit))


@pytest.mark.parametrize("fault, culprit, finding_id, words", [
    ("shape", 1, "job.exception", "shapes cannot be multiplied"),
    ("chain", 0, "job.exception", "BadSample: the settings lack a rate (after KeyError: 'rate')"),
    ("memory", 2, "job.host-memory", ""),
    ("kill", 1, "job.killed", ""),
    ("segfault", 2, "job.segfault", ""),
    ("stall", 1, "distributed.timeout", ""),
    ("extra-barrier", 2, "nccl.collective-mismatch", "rank 2 waits in")])
def test_a_broken_torchrun_job_gets_its_cause_and_rank(node, as_root, fault, culprit, finding_id, words):
    report = torchrun(node, fault, culprit)
    first = report.findings[0]
    assert (first["id"], first.get("culprit_ranks"), report.ids("fail")) == (finding_id, [culprit], [finding_id])
    assert words in first["title"]
    if finding_id == "job.exception":
        assert "broken_ddp.py:" in first["location"]


def test_a_torchrun_job_that_caught_an_exception_has_not_failed(node, as_root):
    report = torchrun(node, "none", 0)
    assert (report.exit_status, report.ids("warn", "fail")) == (0, [])


@pytest.fixture(scope="module")
def mpi_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("mpi") / "solver"
    subprocess.run(["mpicxx.openmpi", "-o", program, JOBS / "broken_mpi.cpp"], check=True)
    return program


def mpirun(node, program, fault, culprit):
    # Open MPI 4.1 can garble the message that names the rank: often while it gathers messages, and now and then
    # otherwise. It then prints an error of its own from show_help.c, and the log does not hold the answer.
    settings = {"btl": "self,vader", "pml": "ob1", "orte_base_help_aggregate": 0}
    options = [word for setting in settings.items() for word in ("--mca", *setting)]
    for _ in range(10):
        log = output_of(node.folder, "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 3, *options,
                        program, fault, culprit)
        if "show_help.c" not in log:
            break
    return answer_to(node, log)


@pytest.mark.xdist_group("mpi")
@pytest.mark.parametrize("fault, culprit, finding_id, words", [
    ("abort", 2, "job.error", "cannot open mesh.dat: No such file"),
    ("throw", 1, "job.exception", "std::out_of_range: cell 41 is outside the grid"),
    ("assert", 0, "job.error", 'Assertion `fault != "assert"\' failed'),
    ("segfault", 1, "job.segfault", ""),
    ("kill", 2, "job.killed", ""),
    ("exit", 1, "job.error", "the time step is too large")])
def test_a_broken_mpi_job_gets_its_cause_and_rank(node, as_root, mpi_program, fault, culprit, finding_id, words):
    first = mpirun(node, mpi_program, fault, culprit).findings[0]
    assert (first["id"], first["severity"], first.get("culprit_ranks")) == (finding_id, "fail", [culprit])
    assert words in first["title"]


def test_where_open_mpi_garbles_its_message_the_cause_is_named_and_no_rank_is_guessed(node):
    report = answer_to(node, "cannot open mesh.dat: No such file or directory\n[localhost:00001] [[53390,0],0] "
                       "ORTE_ERROR_LOG: Out of resource in file ../../../orte/util/show_help.c at line 501\n")
    first = report.findings[0]
    assert "cannot open mesh.dat" in first["title"] and "culprit_ranks" not in first
    assert report.ids("warn", "fail") == ["job.error"]


PROGRAMS = {
    "solver.f90": ("program solver\n  open(7, file='grid.in', status='old')\nend\n",
                   "gfortran -o solver solver.f90 && ./solver", "Cannot open file 'grid.in'", "solver.f90:2"),
    "broken.c": ("int main() {\n  return cells;\n}\n", "cc broken.c; ./a.out", "undeclared", "broken.c:2"),
    "job.sh": ("set -u\necho $DATASET\n", "bash job.sh", "DATASET: unbound variable", "job.sh:2"),
    "group.py": ("def check():\n    raise ValueError('bad row')\ntry:\n    check()\nexcept ValueError as error:\n"
                 "    errors = [error]\nraise ExceptionGroup('checks', errors)\n",
                 "python3 group.py", "ValueError: bad row", "group.py:2"),
    "pool.py": ("import multiprocessing\ndef work(n):\n    return 1 // n\nmultiprocessing.Pool(1).map(work, [0])\n",
                "python3 pool.py", "ZeroDivisionError", "pool.py:3"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_real_runtimes_last_message_is_the_answer(node, as_root, name):
    source, command, words, location = PROGRAMS[name]
    (node.folder / name).write_text(source)
    first = answer_to(node, output_of(node.folder, "sh", "-c", command)).findings[0]
    assert first["severity"] == "fail" and words in first["title"] and first["location"].endswith(location)
