import subprocess

from support.processes import wait_for
from support.real import PROMTOOL, Prometheus
from support.scenario import LOST, uuid


def test_prometheus_scrapes_and_answers_with_the_right_values(node):
    node.sim.gpu(0, name='odd "name"\\\x1b\udcff')
    prometheus = Prometheus(node, node.serve("-c", 200).port)
    (labels, value), = wait_for(lambda: prometheus.query('DCGM_FI_DEV_GPU_TEMP{gpu="5"}'), seconds=60)
    assert (value, labels["UUID"], labels["Hostname"]) == (45, uuid(5), "node7")
    assert prometheus.query("round(sum(DCGM_FI_DEV_POWER_USAGE))") == [({}, 2499)]

    node.sim.gpu(5, fault=LOST)
    (labels, _), = wait_for(lambda: prometheus.query("gpuvet_gpu_up == 0"))
    assert labels["UUID"] == uuid(5)
    assert prometheus.query('DCGM_FI_DEV_GPU_TEMP{gpu="5"}') == []
    assert prometheus.query('count(gpuvet_finding{id="gpu.lost",severity="fail"})') == [({}, 1)]


def test_promtool_objects_only_to_the_names_that_are_dcgm_exporters(node):
    node.log_xid(1, 79)
    result = subprocess.run([PROMTOOL, "check", "metrics"], input=node.scrape_once().text, text=True,
                            capture_output=True)
    complaints = result.stderr.splitlines()
    assert complaints
    assert [line for line in complaints if not line.startswith("DCGM_FI_") and "camelCase" not in line] == []
