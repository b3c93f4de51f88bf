"""`check` on the node around its GPUs."""

import json
import os
import shutil
import signal
import stat
import subprocess

import pytest

from support import host, programs
from support.host import BRIDGE, LIBRARIES, PORT
from support.mounts import hung_mount, mounted
from support.processes import all_pids, read_proc, state_of, wait_for
from support.scenario import MIB, NOT_LOADED, address

GPU_1 = f"sys/bus/pci/devices/{address(1)}"
CONFIG = "etc/gpuvet/config.toml"


@pytest.fixture
def whole(node):
    host.furnish(node)
    return node


def in_front(folder, version):
    def change(node):
        host.library(node, folder, "libcuda", version)
        node.env["LD_LIBRARY_PATH"] += f":/{folder}"
    return change


def with_switch(node):
    node.write("proc/900/stat", host.process(900, "nv-fabricmanage"))
    node.plug("0000:c3:00.0", driver="nvidia-nvswitch", device_class="0x068000")
    host.script(node, "usr/bin/nv-fabricmanager", "echo 'Fabric Manager version is : 580.95.05'")


STUCK = {"proc/70/stat": host.process(70, "python3", "D"),
         "proc/70/stack": "[<0>] rwsem_down_write_slowpath+0x1/0x2\n[<0>] os_acquire_rwlock_write+0x3/0x4 [nvidia]\n"}

# A change is files to write (None removes one), or a function.
FAULTS = [
    (STUCK, "leftover.stuck-process", "warn"),
    ({"proc/70/stat": host.process(70, "python3", "Z").replace(" 20 0 1 ", " 20 0 2 "),
      "proc/70/task/75/stat": host.process(75, "cuda-EvtHandlr", "D"), "proc/70/task/75/wchan": "os_acquire_mutex"},
     "leftover.stuck-process", "warn"),
    ({f"sys/class/infiniband/mlx5_{adapter}/ports/1/state": "1: DOWN" for adapter in (0, 1)}, "ib.port-down", "fail"),
    ({"etc/slurm/slurm.conf": "NodeName=a[1-2] NodeHostname=node[6-7] Gres=gpu:8\n",
      "etc/slurm/gres.conf": "NodeName=a2 Name=gpu File=/dev/nvidia[1-8]\n"}, "slurm.gres", "fail"),
    ({"proc/71/stat": host.process(71, "nvvs")}, "leftover.dcgm", "warn"),
    (lambda node: node.sim.gpu(1, memory_used=30000 * MIB, utilization=0), "leftover.gpu-memory", "warn"),
    ({"proc/sys/kernel/perf_event_paranoid": "4"}, "profiler.perf-events", "info"),
    ({"proc/sys/kernel/yama/ptrace_scope": "1"}, "profiler.ptrace", "info"),
    ({"proc/driver/nvidia/params": "RmProfilingAdminOnly: 1\n"}, "profiler.counter-permission", "info"),
    ({"proc/72/stat": host.process(72, "nv-hostengine")}, "profiler.counter-owner", "info"),
    (lambda node: node.env.update(TMPDIR="/no/such/folder"), "profiler.temp-folder", "warn"),
    ({f"{LIBRARIES}/libcuda.so.1": None}, "libcuda.missing", "fail"),
    (in_front("usr/local/cuda/lib64/stubs", "1.0"), "libcuda.stub", "fail"),
    (in_front("usr/local/cuda/compat", "575.57.08"), "libcuda.compat", "fail"),
    (in_front("usr/local/cuda/compat", "595.45.04"), "libcuda.compat", "info"),
    (in_front("opt/old", "535.54.03"), "libcuda.mismatch", "fail"),
    (with_switch, "fabric.version", "warn"),
    (lambda node: node.env.update(CUDA_CACHE_DISABLE="1"), "cuda.jit-cache", "warn"),
    (lambda node: node.env.update(CUDA_CACHE_PATH="/dev/null/cache"), "cuda.jit-cache", "warn"),
    ({"proc/modules": "nvidia 1 0\nnvidia_peermem 1 0\n"}, "module.uvm", "warn"),
    ({"proc/modules": "nvidia 1 0\nnvidia_peermem 1 0\n", "usr/bin/nvidia-modprobe": None}, "module.uvm", "fail"),
    ({"proc/modules": "nvidia 1 0\nnvidia_uvm 1 0\n"}, "module.peermem", "info"),
    ({"lib/modules/6.1.0-10-amd64/modules.dep": "kernel/nvidia-wmi-ec-backlight.ko:\n",
      "boot/vmlinuz-6.1.0-10-amd64": ""}, "module.next-kernel", "warn"),
    (lambda node: (node.root / "dev/nvidia3").chmod(0o600), "device.files", "warn"),
    ({"dev/nvidiactl": None}, "device.files", "warn"),
    ({f"{PORT}/state": "1: DOWN", f"{PORT}/phys_state": "2: Polling"}, "ib.port-down", "warn"),
    ({f"{PORT}/state": "2: INIT", CONFIG: "expect.ib_ports = 2"}, "ib.port-down", "fail"),
    ({f"{PORT}/rate": "100 Gb/sec (1X NDR)"}, "ib.rate", "warn"),
    ({CONFIG: "expect.ib_rate_gbps = 800"}, "ib.rate", "fail"),
    ({f"{GPU_1}/aer_dev_fatal": "DLP 2\nTOTAL_ERR_FATAL 2\n"}, "pcie.aer", "warn"),
    ({f"sys/bus/pci/devices/{BRIDGE}/config": host.bridge_config(0x1D)}, "pcie.acs", "warn"),
    ({f"{GPU_1}/iommu_group/type": "DMA-FQ"}, "pcie.iommu", "warn"),
    ({"proc/self/limits": "Max locked memory  8388608  8388608  bytes\n"}, "host.memlock", "warn"),
    ({"sys/devices/system/edac/mc/mc0/ue_count": "1"}, "host.machine-check", "warn"),
    (lambda node: node.log("mce: [Hardware Error]: Machine check events logged"), "host.machine-check", "info"),
    ({"dev/kmsg": "3,9,86000000000,-;Out of memory: Killed process 9 (python3)\n"}, "host.oom-kill", "info"),
    ({"dev/nvidia7": None}, "slurm.gres", "fail"),
    ({"etc/slurm/gres.conf": "Name=gpu File=/dev/nvidia[0-3]\n", "etc/slurm/slurm.conf": ""}, "slurm.gres", "warn"),
    ({"etc/slurm/gres.conf": "AutoDetect=nvml\n", "etc/slurm/slurm.conf": "Include nodes.conf\n",
      "etc/slurm/nodes.conf": "NodeName=node7 \\\n Gres=gpu:9\n"}, "slurm.gres", "fail"),
    ({"usr/bin/nvidia-container-cli": None}, "enroot.no-container-cli", "fail"),
    ({CONFIG: '[expect.facts]\ndriver.version = "575.*"\n'}, "site.expectation", "fail"),
    ({CONFIG: '[expect.facts]\n"module.lustre" = "*"\n'}, "site.expectation", "fail"),
    ({CONFIG: '[expect.facts]\n"cpu.smtt" = "on"\n'}, "site.expectation", "warn"),
    (lambda node: host.script(node, "etc/gpuvet/checks.d/fans", "echo two fans stand; exit 2"), "site.script", "fail"),
]

HARMLESS = {
    "a healthy node": {},
    "a wait outside the driver": {"proc/70/stat": host.process(70, "cp", "D"), "proc/70/wchan": "nfs_wait_on_request"},
    "a removed kernel": {"lib/modules/6.2.0-1-amd64/modules.dep": ""},
    "a kernel of an earlier update": {"lib/modules/6.1.0-el9/modules.dep": "", "boot/vmlinuz-6.1.0-el9": ""},
    "a slower adapter for storage": {CONFIG: "expect.ib_rate_gbps = 400", f"{PORT}/rate": "100 Gb/sec",
                                     "sys/class/infiniband/mlx5_1/board_id": "other"},
    "GPUs with several files": {"dev/dri/card0": "", "etc/slurm/gres.conf": "".join(
        f"Name=gpu MultipleFiles=/dev/nvidia{gpu},/dev/dri/card0\n" for gpu in range(8))},
    "an old kill": {"proc/uptime": "900000.0 1.0", "dev/kmsg": "3,9,5000000,-;Out of memory: Killed process 9 (a)\n"},
    "a user's text in the kernel's log": {"dev/kmsg": "6,9,5,-;EDAC  UE [7]: segfault at 0 ip 0 sp 0\n"},
    "an unused Ethernet port": {f"{PORT}/state": "1: DOWN", f"{PORT}/link_layer": "Ethernet"},
    "expected values": {CONFIG: '[expect.facts]\n"gpu.vbios_version" = "96.*"\n"cpu.threads" = 8\n'
                                '"module.nouveau" = "absent"\n'},
}


def apply(node, change):
    if callable(change):
        return change(node)
    for path, text in change.items():
        (node.root / path).unlink() if text is None else node.write(path, text)


@pytest.mark.parametrize("change, finding_id, severity", FAULTS)
def test_a_fault_gives_its_finding_live_and_from_a_snapshot(whole, change, finding_id, severity):
    apply(whole, change)
    report = whole.check()
    (finding,) = report.findings
    assert (finding["id"], finding["severity"], report.exit_status) == (finding_id, severity, severity == "fail")
    assert finding["evidence"] and finding["fix"]
    whole.run("snapshot", "-o", whole.folder / "saved.json")
    assert whole.check("--from", whole.folder / "saved.json").findings == report.findings


@pytest.mark.parametrize("case", HARMLESS)
def test_no_false_alarm(whole, case):
    apply(whole, HARMLESS[case])
    assert whole.check().ids() == []


@pytest.mark.threads
@pytest.mark.memory
def test_a_furnished_node_has_its_checks_run_and_not_skipped(whole):
    whole.check()
    assert {entry["id"] for entry in whole.check().json["skipped"] if "gpu" not in entry} == {
        "container.no-driver", "fabric.no-manager", "site.expectation", "site.script", "site.unlike"}


@pytest.mark.parametrize("change, finding_id", [
    (lambda node: node.plug(address(0), driver="nouveau"), "module.nouveau"),
    (lambda node: node.log("Loading of unsigned module is rejected"), "module.secure-boot")])
def test_why_the_driver_is_not_loaded(node, change, finding_id):
    node.install(1)
    node.plug(address(0), driver=None)
    node.sim.driver(fault=NOT_LOADED)
    change(node)
    assert node.check().ids("fail") == ["driver.not-loaded", finding_id]


def test_infiniband_errors_count_when_they_rise(whole):
    assert "earlier sample" in whole.check().skip_reasons("ib.errors")
    whole.write(f"{PORT}/counters/symbol_error", "9")
    assert whole.check().ids() == []
    whole.write(f"{PORT}/counters/link_downed", "2")
    assert "link_downed rose by 1" in whole.check().only("ib.errors")["evidence"][0]["text"]


def test_a_device_file_with_another_number_fails(whole, as_root):
    (whole.root / "dev/nvidia2").unlink()
    os.mknod(whole.root / "dev/nvidia2", stat.S_IFCHR, os.makedev(195, 3))
    assert whole.check().ids("fail") == ["device.files"]


def test_like_takes_expectations_from_a_good_node(whole):
    good = whole.folder / "good.json"
    whole.run("snapshot", "-o", good)
    whole.sim.every_gpu(temperature=70, serial=5, clock1=1200)
    assert whole.check("--like", good).ids() == []
    whole.write("sys/class/dmi/id/bios_version", "2.17.0")
    assert whole.check("--like", good).ids("warn") == ["site.unlike"]
    whole.sim.every_gpu(nvlinks="1" * 12)
    evidence = whole.check("--like", good, "--only", "site").only("site.unlike")["evidence"]
    assert evidence[0]["text"] == "gpu.[0-7].nvlinks_active is 12; the good node has 18"
    assert whole.check("--like", good).exit_status == 1


@pytest.mark.parametrize("folder, found", [
    ("tmp", {"host.disk-full": "fail", "profiler.temp-folder": "warn"}), ("scratch", {"host.disk-full": "warn"}),
    ("dev/shm", {"host.shm": "warn"})])
def test_a_really_full_file_system(whole, as_root, folder, found):
    whole.write("proc/self/mounts", f"/dev/sda1 / ext4 rw 0 0\ntmpfs /{folder} tmpfs rw 0 0\n")
    with mounted(whole.root / folder, "-t", "tmpfs", "-o", "size=2m", "tmpfs"):
        assert whole.check().ids("warn", "fail") == []
        (whole.root / folder / "filler").write_bytes(bytes(2 * MIB))
        assert {finding["id"]: finding["severity"] for finding in whole.check().findings} == found


@pytest.mark.timed
def test_a_hung_mount_is_found_and_hangs_nothing(whole, as_root):
    whole.write("proc/self/mounts", "/dev/sda1 / ext4 rw 0 0\nfiler:/home /home nfs4 rw 0 0\n")
    whole.env.update(TMPDIR="/home/tmp", CUDA_CACHE_PATH="/home/jit")
    whole.env["LD_LIBRARY_PATH"] += ":/home/lib"
    with hung_mount(whole.root / "home"):
        first, second = whole.check("--timeout", 10), whole.check("--timeout", 10)
        stuck = [pid for pid in all_pids() if read_proc(pid, "comm") == b"gpuvet-host\n"]
    for report in (first, second):
        assert report.only("host.hung-mount")["severity"] == "fail"
        assert report.json["passed"] > 200 and "does not answer" in report.skip_reasons("profiler.temp-folder")
    assert len(stuck) == 1 and "earlier check" in second.only("host.hung-mount")["evidence"][0]["text"]
    wait_for(lambda: not read_proc(stuck[0], "comm") or b") Z" in read_proc(stuck[0], "stat"))


class Tools:
    """Real processes under the names of profilers."""

    def __init__(self, node):
        self.node = node
        self.pids = []
        for name in ("nsys", "amplxe-runss", "vtune"):
            shutil.copy("/bin/sh", node.folder / name)
        os.mkfifo(node.folder / "never")

    def start(self, name, *arguments, orphan=False, spin=False):
        work = "while :; do :; done" if spin else f"read line <{self.node.folder}/never"
        command = [self.node.folder / name, "-c", work, *arguments]
        if orphan:
            pid = int(subprocess.check_output(["sh", "-c", '"$@" >/dev/null 2>&1 & echo $!', "sh", *command]))
            self.pids.append(pid)
        else:
            self.node.started.append(subprocess.Popen(command))
            pid = self.node.started[-1].pid
        wait_for(lambda: read_proc(pid, "comm").strip() == name.encode())
        # One that still waits for a CPU looks as if it spins.
        wait_for(lambda: spin or state_of(pid) == b"S")
        return pid

    def check(self):
        return self.node.check("--root", "/", "--only", "leftover.nsight,leftover.vtune")


@pytest.fixture
def tools(node):
    made = Tools(node)
    yield made
    for pid in made.pids:
        os.kill(pid, signal.SIGKILL)


def test_an_orphaned_agent_of_nsight_is_found_also_beside_a_later_run(tools):
    agent = tools.start("nsys", "--start-agent", "--session-name", "profile-1", orphan=True)
    assert f"$ kill {agent}" in tools.check().only("leftover.nsight")["fix"]
    tools.start("nsys", "profile", "python3")
    assert tools.check().ids("warn") == ["leftover.nsight"]


def test_a_session_that_nsys_start_keeps_open_is_no_leftover(tools):
    tools.start("nsys", "--start-agent", "--session-name", "training", orphan=True)
    assert tools.check().ids() == []


def test_a_spinning_helper_of_vtune_is_found(tools):
    tools.start("amplxe-runss", "--context-value-list")
    assert tools.check().ids() == []
    spinner = tools.start("amplxe-runss", "--context-value-list", spin=True)
    (evidence,) = tools.check().only("leftover.vtune")["evidence"]
    assert evidence["text"].startswith(f"Process {spinner} (amplxe-runss") and evidence["text"].endswith("is spinning")


def test_a_live_profiling_run_is_no_leftover(tools):
    tools.start("nsys", "profile", "python3")
    tools.start("nsys", "--start-agent", orphan=True)
    tools.start("vtune", "-collect", "hotspots")
    tools.start("amplxe-runss", "--result-dir", spin=True)
    assert (tools.check().exit_status, tools.check().ids()) == (0, [])


def is_alive(pid_file):
    return b"sleep" in read_proc(int(pid_file.read_text()), "cmdline")


@pytest.mark.timed
def test_a_script_is_ended_at_its_deadline_with_all_that_it_started(whole):
    whole.write(CONFIG, "thresholds.script_seconds = 2")
    host.script(whole, "etc/gpuvet/checks.d/slow", f"setsid sleep 600 & echo $! >{whole.folder}/pid; yes")
    host.script(whole, "etc/gpuvet/checks.d/unsure", "echo no sensor; exit 3")
    report = whole.check()
    assert "did not finish" in report.only("site.script")["evidence"][-1]["text"] and report.exit_status == 0
    assert "no sensor" in report.skip_reasons("site.script")
    wait_for(lambda: not is_alive(whole.folder / "pid"))


def test_a_script_does_not_outlive_a_killed_check(whole):
    host.script(whole, "etc/gpuvet/checks.d/slow", f"setsid sleep 600 & echo $! >{whole.folder}/pid; wait")
    check = whole.start("check")
    wait_for(lambda: (whole.folder / "pid").exists() and (whole.folder / "pid").read_text()
             and is_alive(whole.folder / "pid"))
    check.kill()
    wait_for(lambda: not is_alive(whole.folder / "pid"))


@pytest.mark.parametrize("path", ["etc/gpuvet/checks.d/fans", "etc/gpuvet"])
def test_a_script_that_others_can_change_is_not_run(whole, path):
    host.script(whole, "etc/gpuvet/checks.d/fans", f"touch {whole.folder}/ran")
    (whole.root / path).chmod(0o777)
    assert "other users can write" in whole.check().skip_reasons("site.script")
    assert not (whole.folder / "ran").exists()


def test_a_stub_on_the_loaders_cache_is_found(whole):
    folder = whole.root / "opt/cuda/stubs"
    folder.mkdir(parents=True)
    subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so"],
                   check=True)
    whole.write("etc/ld.so.conf", "/opt/cuda/stubs\n")
    subprocess.run(["/sbin/ldconfig", "-r", whole.root], check=True, capture_output=True)
    assert whole.check().only("libcuda.stub")["evidence"][0]["text"].endswith("/opt/cuda/stubs/libcuda.so")


def test_a_script_behind_a_broken_link_is_named(whole):
    whole.write("etc/gpuvet/checks.d/.keep", "")
    (whole.root / "etc/gpuvet/checks.d/ib").symlink_to("/no/such/script")
    assert "ib: cannot read it" in whole.check().skip_reasons("site.script")


def test_hundreds_of_mounts_hide_no_vital_one_and_pass_nothing(whole):
    homes = "".join(f"filer:/{user} /home/{user} nfs4 rw 0 0\n" for user in range(600))
    whole.write("proc/self/mounts", f"/dev/sda1 / ext4 rw 0 0\n{homes}tmpfs /tmp tmpfs rw 0 0\n")
    mounts = {mount["path"]: mount for mount in json.loads(whole.run("snapshot").stdout)["host"]["mounts"]}
    assert mounts["/tmp"]["state"] == "ok"
    assert "limit of 500 mounts" in whole.check().skip_reasons("host.hung-mount")


def test_many_profilers_hide_no_stuck_process(whole):
    programs.invent(whole, 4000)
    whole.write("proc/4000/stat", "4000 (python3) D 1" + " 0" * 20)
    whole.write("proc/4000/wchan", "os_acquire_rwlock_write")
    for pid in range(5000, 5250):
        programs.invent(whole, pid, "nsys")
    report = whole.check()
    assert "leftover.stuck-process" in report.ids() and "only 200" in report.skip_reasons("leftover.nsight")
