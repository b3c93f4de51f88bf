"""`profile` on a real CUDA program."""

import json
import statistics

from support.gpu import OnGpu, peers_program


class RealTracing(OnGpu):
    def record(self):
        """The seconds of each kernel, as the job measured them."""
        return float(
            self.gpuvet("profile", "-q", "--force", "-o", self.folder / "a.profile", peers_program(), "kernels")
        )

    def report(self, *arguments):
        return self.gpuvet("report", *arguments, self.folder / "a.profile")

    def test_every_kernel_and_copy_is_there_with_its_range(self):
        seconds = self.record()
        print(self.report())
        report = json.loads(self.report("--json"))
        self.assertEqual([note for note in report["notes"] if "CUDA" in note], [])
        (kernel,) = report["cuda"]["kernels"]
        self.assertEqual((kernel["name"], kernel["count"]), ("Spin(long long)", 45000))
        self.assertAlmostEqual(kernel["median_s"] / seconds, 1, delta=0.1)
        self.assertEqual(
            {row["name"]: row["bytes"] for row in report["cuda"]["copies"]},
            dict.fromkeys(("host to device, pageable", "device to host, pageable", "memset"), 1 << 20),
        )
        self.assertIn(45000, [row["count"] for row in report["cuda"]["calls"] if "LaunchKernel" in row["name"]])
        (timed,) = report["ranges"]
        self.assertAlmostEqual(timed["gpu_s"] / timed["total_s"], 0.95, delta=0.05)

    def test_the_kernels_lie_inside_their_range_on_the_clock_of_the_cpu(self):
        self.record()
        events = json.loads(self.report("--format", "trace"))["traceEvents"]
        (timed,) = [event for event in events if event["name"] == "timed"]
        inside = [event for event in events if event.get("cat") == "kernel" and event["args"].get("range") == "timed"]
        self.assertEqual(len(inside), 40000)
        self.assertAlmostEqual(min(event["ts"] for event in inside), timed["ts"], delta=1000)
        self.assertAlmostEqual(
            max(event["ts"] + event["dur"] for event in inside), timed["ts"] + timed["dur"], delta=1000
        )

    def test_tracing_slows_kernels_of_50_us_by_at_most_3_percent(self):
        slowdown = statistics.median(self.record() / self.peers("kernels") - 1 for _ in range(5))
        self.assertTrue(json.loads(self.report("--json"))["cuda"], "nothing was traced")
        print(f"Tracing slows the job by {slowdown:.2%}")
        self.assertLessEqual(slowdown, 0.03)
