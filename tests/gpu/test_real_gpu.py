"""Readings, checks and a release on a real GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.gpu import OnGpu
from support.node import GPUVET, NOBODY
from support.processes import all_pids, descriptors, pss_kib, read_proc, wait_for
from support.server import Server

# nvidia-smi's field, ours, and how far they may differ a moment apart.
COMPARED = [("temperature.gpu", "temperature_c", 5), ("temperature.memory", "memory_temperature_c", 5),
            ("memory.total", "memory_total_mib", 1), ("memory.used", "memory_used_mib", 256),
            ("power.draw", "power_w", 60), ("enforced.power.limit", "power_limit_w", 0.01),
            ("clocks.mem", "memory_clock_mhz", 0), ("pcie.link.width.current", "pcie_width", 0),
            ("ecc.errors.uncorrected.aggregate.total", "ecc_uncorrected_lifetime", 0)]


class RealGpu(OnGpu):
    def serve(self, *arguments):
        with open(self.folder / "log", "w") as log:
            process = subprocess.Popen([GPUVET, "serve", "-a", "127.0.0.1:0", *arguments], env=self.env, stderr=log)
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)
        return Server(process, self.folder / "log")

    def test_a_profile_has_the_gpus_on_its_timeline(self):
        self.gpuvet("profile", "-q", "-o", self.folder / "a.profile", "sleep", "8")
        report = json.loads(self.gpuvet("report", "--json", self.folder / "a.profile"))
        self.assertTrue(report["gpus"], report["notes"])
        self.assertGreater(report["gpus"][0]["mean_power_w"], 1)

    def workers(self):
        return [pid for pid in all_pids() if self.env["GPUVET_RUN_DIR"].encode() in read_proc(pid, "cmdline")]

    def test_check_raises_no_failure(self):
        print(self.gpuvet("status"), self.gpuvet("check"))
        self.assertIn(json.loads(self.gpuvet("check", "--json"))["status"], ("ok", "warn"))

    def test_readings_agree_with_nvidia_smi(self):
        gpus = {gpu["uuid"]: gpu for gpu in json.loads(self.gpuvet("snapshot"))["gpus"]}
        query = "--query-gpu=uuid," + ",".join(field for field, _, _ in COMPARED)
        rows = subprocess.check_output(["nvidia-smi", query, "--format=csv,noheader,nounits"], text=True).splitlines()
        self.assertEqual(len(rows), len(gpus))
        for uuid, *texts in (row.split(", ") for row in rows):
            print(uuid, json.dumps(gpus[uuid]))
            for text, (_, key, tolerance) in zip(texts, COMPARED):
                with self.subTest(key):
                    if text[0].isdigit():
                        self.assertAlmostEqual(gpus[uuid]["readings"][key], float(text), delta=tolerance)
                    else:
                        self.assertNotIn(key, gpus[uuid]["readings"])

    def test_each_form_of_this_drivers_output_is_read(self):
        live = [gpu["pci_bus_id"] for gpu in json.loads(self.gpuvet("snapshot"))["gpus"]]
        for form in ([], ["-q"], ["-q", "-x"]):
            text = subprocess.check_output(["nvidia-smi", *form], text=True)
            saved = json.loads(self.gpuvet("snapshot", "--from", "-", input=text))
            self.assertEqual([gpu["pci_bus_id"] for gpu in saved["gpus"] if "temperature_c" in gpu["readings"]], live)

    def test_dmon_gives_profiling_values_where_the_gpu_has_gpm(self):
        query = ["nvidia-smi", "--query-gpu=compute_cap,mig.mode.current", "--format=csv,noheader"]
        kinds = [row.split(", ") for row in subprocess.check_output(query, text=True).splitlines()]
        lines = self.gpuvet("dmon", "-e", "155,1001,1004", "-c", "2", "--json").splitlines()
        print(*lines, sep="\n")
        self.assertEqual(len(lines), 2 * len(kinds))
        for (capability, mig), line in zip(kinds * 2, lines):
            power, *ratios = json.loads(line)["values"].values()
            self.assertGreater(power, 0)
            if capability in ("9.0", "10.0") and mig != "Enabled":
                self.assertNotIn(None, ratios)
            self.assertTrue(all(0 <= ratio <= 1 for ratio in ratios if ratio is not None))

    def test_serve_lets_go_of_the_devices_for_a_release(self):
        def devices():
            return [target for pid in self.workers() for target in descriptors(pid) if "/dev/nvidia" in target]

        server = self.serve("-c", "1000")
        server.until(lambda scrape: scrape.series("DCGM_FI_DEV_GPU_TEMP"), seconds=60)
        print("PSS of all processes:", sum(map(pss_kib, [server.process.pid, *self.workers()])), "KiB")
        self.assertTrue(devices())
        with subprocess.Popen([GPUVET, "release", "--", "sh", "-c", "echo; cat"], env=self.env, stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE) as release:
            self.assertEqual(release.stdout.readline(), b"\n")
            self.assertEqual(devices(), [])
        wait_for(devices, seconds=60)

    def test_open_questions_about_nvml_get_answers(self):
        script = Path(__file__).with_name("probe_nvml.py").read_text()
        users = [{}] + ([{"user": NOBODY, "cwd": "/"}] if os.geteuid() == 0 else [])
        for user in users:
            python = "/usr/bin/python3" if user else sys.executable
            output = subprocess.check_output([python, "-"], input=script, text=True, timeout=300, **user)
            print("As", "nobody" if user else "this user", output)
            self.assertIn("violation", output)
