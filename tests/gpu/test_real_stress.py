"""`stress` on real GPUs, which must be healthy and idle, and its rates against their targets."""

import json
import shutil
import statistics
import subprocess

from support.gpu import OnGpu


class RealStress(OnGpu):
    def stress(self, *arguments):
        report = json.loads(self.gpuvet("stress", *arguments, "--json", "-q"))
        print(*(json.dumps(one) for key in ("findings", "skipped") for one in report[key]), sep="\n")
        for one in report["measurements"]:
            print(f"{one['test']}, {one['name']}, {one['gpu']['pci_bus_id']}: {one['value']:.4g} {one['unit']}")
        self.assertIn(report["status"], ("ok", "warn"))
        self.assertGreater(report["passed"], 0)
        return report

    def rate_of(self, load):
        """On the GPU that CUDA shows first, as the peer's is."""
        return self.stress("load", "-t", load, "-d", 3, "--no-dcgm-validation")["measurements"][0]["value"]

    def test_smoke(self):
        self.assertEqual(self.stress("smoke")["findings"], [])

    def test_each_load_moves_its_metric(self):
        names = {one["name"] for one in self.stress("load", "-d", 3)["measurements"]}
        self.assertLessEqual({"engine", "tensor", "memory", "fp64", "fp32", "fp16", "pcie-tx", "pcie-rx"}, names)

    def test_the_memory_test_covers_nearly_all_memory(self):
        gpus = {gpu["uuid"]: gpu["readings"] for gpu in json.loads(self.gpuvet("snapshot"))["gpus"]}
        tested = [one for one in self.stress("memory", "-d", 3)["measurements"] if one["name"] == "tested"]
        self.assertTrue(tested)
        for one in tested:
            self.assertGreater(one["value"] / 2**20, 0.9 * gpus[one["gpu"]["uuid"]]["memory_total_mib"])

    def test_bandwidth(self):
        self.assertNotIn("stress.slow-link", [one["id"] for one in self.stress("bandwidth")["findings"]])

    def test_all(self):
        self.assertNotIn("stress.slow-gpu", [one["id"] for one in self.stress("all", "-d", 2)["findings"]])

    def test_the_tensor_load_reaches_90_percent_of_cublas(self):
        share = self.rate_of("tensor") / self.peers("cublas")
        print(f"The tensor load has {share:.1%} of cuBLAS's rate")
        self.assertGreaterEqual(share, 0.9)

    def test_the_memory_load_reaches_85_percent_of_the_peak(self):
        share = self.rate_of("memory") / self.peers("peak")
        print(f"The memory load has {share:.1%} of the peak")
        self.assertTrue(0.85 <= share <= 1, share)

    def test_allreduce_is_right_for_each_type(self):
        for kind in ("float", "half", "bfloat16", "double", "int8", "int64"):
            rows = self.stress("allreduce", "-b", 8, "-e", "128M", "-f", 16, "-d", kind)["allreduce"]
            self.assertEqual([row[way]["wrong"] for row in rows for way in ("in_place", "out_of_place")], 14 * [0])

    def test_busbw_is_within_3_percent_of_nccl_tests(self):
        if not shutil.which("all_reduce_perf"):
            self.skipTest("it needs nccl-tests' all_reduce_perf on the PATH")
        flags = ["-b", "1G", "-e", "1G", "-w", "5", "-n", "100"]
        count = len(self.stress("allreduce", *flags)["ranks"])
        # The busbw of one GPU is zero by its definition, and otherwise a fixed multiple of algbw.
        ours, theirs = (
            statistics.median(self.algbw_of(command()) for _ in range(3))
            for command in (
                lambda: self.gpuvet("stress", "allreduce", "-q", *flags),
                lambda: subprocess.check_output(["all_reduce_perf", *flags, f"-g{count}"], text=True),
            )
        )
        print(f"algbw on {count} GPUs: {ours} GB/s, and nccl-tests' {theirs}")
        self.assertAlmostEqual(ours / theirs, 1, delta=0.03)

    @staticmethod
    def algbw_of(table):
        (row,) = [words for words in map(str.split, table.splitlines()) if words[2:4] == ["float", "sum"]]
        return float(row[6])
