"""dcgm-exporter's flags, environment, counters file and labels."""

import json
import os
import signal
import socket
import subprocess
import urllib.request

import pytest

from support.processes import wait_for
from support.scenario import MIB, REMAP_FAILED, bus_id, uuid
from support.server import Scrape

TEMPERATURE = "DCGM_FI_DEV_GPU_TEMP"


def dcgm_names(scrape):
    return {name for name in scrape.names() if not name.startswith("gpuvet_")}


def test_the_name_as_written_decides_the_unit(node):
    expected = {
        "dcgm_sm_clock": 1980, "DCGM_FI_DEV_SM_CLOCK_HERTZ": 1980e6, "DCGM_FI_DEV_GPU_TEMP_CELSIUS": 42,
        "DCGM_FI_DEV_GPU_UTIL": 87, "DCGM_FI_DEV_GPU_UTIL_RATIO": 0.87, "DCGM_FI_DEV_FB_USED_BYTES": 20000 * MIB,
        "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL": 123456789.012, "DCGM_FI_DEV_GPU_POWER_THROTTLE_SECONDS_TOTAL": 74e-6,
        "dcgm_fi_prof_gr_engine_active": 0.915, "DCGM_FI_DEV_POWER_MGMT_LIMIT_MIN": 100, "DCGM_FI_DEV_BAR1_FREE": 250,
        "DCGM_FI_DEV_MAX_SM_CLOCK": 2100, "DCGM_FI_DEV_PCIE_TX_THROUGHPUT": 3000, "DCGM_FI_CUDA_DRIVER_VERSION": 13000}
    scrape = node.scrape_once(*node.counters(*expected))
    assert {name: scrape.value(name, gpu=2) for name in dcgm_names(scrape)} == expected


@pytest.mark.parametrize("arguments, labels", [
    ([], 'UUID="{}",pci_bus_id="{}",device="nvidia0",modelName="NVIDIA H100 80GB HBM3",Hostname="node7"'),
    (["--hostname-label", "hostname", "--rbmn"],
     'UUID="{}",pci_bus_id="{}",device="nvidia0",modelName="NVIDIA-H100-80GB-HBM3",hostname="node7"'),
    (["-o", "-n"], 'uuid="{}",pci_bus_id="{}",device="nvidia0",modelName="NVIDIA H100 80GB HBM3"')])
def test_labels_come_in_dcgm_exporters_order(node, arguments, labels):
    counters = node.counters("DCGM_FI_DRIVER_VERSION, label,", "DCGM_FI_DEV_XID_ERRORS, counter, Say, what.",
                             "DCGM_FI_DEV_SERIAL, label,", "DCGM_FI_DEV_POWER_INFOROM_VER, label, This one is blank")
    assert node.scrape_once(*counters, *arguments).text.startswith(
        "# HELP DCGM_FI_DEV_XID_ERRORS Say, what.\n# TYPE DCGM_FI_DEV_XID_ERRORS counter\n"
        f'DCGM_FI_DEV_XID_ERRORS{{gpu="0",{labels.format(uuid(0), bus_id(0))},DCGM_FI_DEV_SERIAL="1650000000000",'
        'DCGM_FI_DRIVER_VERSION="580.105.08",err_code="0",err_msg="No Error"} 0\n')


def test_a_real_field_that_cannot_be_read_is_left_out_with_one_warning(node):
    unread = ["DCGM_FI_DEV_NVSWITCH_TEMPERATURE_CURRENT", "DCGM_FI_DEV_NVLINK_BANDWIDTH_L11", "DCGM_FI_DEV_FAN_SPEED"]
    server = node.serve("-c", 50, *node.counters(TEMPERATURE, *unread))
    node.sim.gpu(0, temperature=70)
    assert dcgm_names(server.until(lambda scrape: scrape.value(TEMPERATURE, gpu=0) == 70)) == {TEMPERATURE}
    server.until_logged(*unread)
    assert [server.log.read_text().count(name) for name in unread] == [1, 1, 1]


def test_a_mistyped_name_gives_file_line_and_the_nearest_name(node):
    result = node.run("serve", "--once", *node.counters("# a comment,", TEMPERATURE, "DCGM_FI_DEV_POWER_USEAGE"))
    assert result.returncode == 2
    assert "counters.csv:3: " in result.stderr and "did you mean DCGM_FI_DEV_POWER_USAGE?" in result.stderr


def test_the_sites_own_default_counters_file_is_used(node):
    node.write("etc/dcgm-exporter/default-counters.csv", "DCGM_FI_DEV_FB_FREE, gauge, Free.\n")
    assert dcgm_names(node.scrape_once()) == {"DCGM_FI_DEV_FB_FREE"}


def test_sighup_reloads_and_a_bad_file_keeps_the_old_one(node):
    server = node.serve("-c", 3600000, *node.counters(TEMPERATURE))
    server.until_up(8)
    node.counters("DCGM_FI_DEV_MAX_SM_CLOCK", "DCGM_FI_PROF_SM_ACTIVE")
    server.process.send_signal(signal.SIGHUP)
    server.until(lambda scrape: dcgm_names(scrape) == {"DCGM_FI_DEV_MAX_SM_CLOCK", "DCGM_FI_PROF_SM_ACTIVE"})
    node.counters("DCGM_FI_DEV_NO_SUCH_THING")
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "counters.csv:1: " in server.log.read_text())
    assert dcgm_names(server.scrape()) == {"DCGM_FI_DEV_MAX_SM_CLOCK", "DCGM_FI_PROF_SM_ACTIVE"}


def test_a_changed_file_is_reloaded_without_a_signal(node):
    server = node.serve("-c", 50, *node.counters(TEMPERATURE))
    node.counters("DCGM_FI_DEV_FB_FREE")
    server.until(lambda scrape: dcgm_names(scrape) == {"DCGM_FI_DEV_FB_FREE"})


def test_under_the_name_dcgm_exporter_it_serves_with_gos_spelling_and_the_environment(node):
    link = node.folder / "dcgm-exporter"
    link.symlink_to(node.binary)
    environment = {**node.env, "DCGM_EXPORTER_COLLECTORS": str(node.counters(TEMPERATURE)[1]),
                   "DCGM_EXPORTER_DEVICES_STR": "g:7", "DCGM_EXPORTER_NO_HOSTNAME": "true",
                   "DCGM_EXPORTER_KUBERNETES": "false"}
    result = subprocess.run([link, "--once", "-d", "g:0", "-devices=g:1,3-4", "-c=500", "-k=false", "-m", "none",
                             "--hpc-job-mapping-dir=", "--root", node.root], env=environment, capture_output=True,
                            text=True)
    assert result.stderr == "" and "Hostname" not in result.stdout
    assert Scrape(result.stdout).by("gpu", TEMPERATURE) == {"1": 41, "3": 43, "4": 44}
    assert subprocess.check_output([link, "--version"]).startswith(b"gpuvet ")


def test_a_flag_without_meaning_warns_once(node):
    result = node.run("serve", "--once", "--debug", "--debug", "--dump-retention", 5, "--log-format", "json",
                      *node.counters(TEMPERATURE))
    messages = [json.loads(line)["msg"] for line in result.stderr.splitlines()]
    assert result.returncode == 0 and [message.split()[1] for message in messages] == ["--debug", "--dump-retention"]


@pytest.mark.parametrize("arguments, environment, words", [
    ([], {"DCGM_EXPORTER_USE_FAKE_GPUS": "true"}, "USE_FAKE_GPUS"), (["--container-labels"], {}, "labels"),
    (["-m", "default:metrics"], {}, "ConfigMap"), (["--kubernetes-pod-label-allowlist-regex=a("], {}, "not a regular"),
    (["--config-file", "x.yaml"], {}, "not supported"), (["-d", "g:2-"], {}, "--devices"), (["-d", "x"], {}, "g+i"),
    ([], {"DCGM_EXPORTER_INTERVAL": "soon"}, "DCGM_EXPORTER_INTERVAL takes a whole number")])
def test_what_gpuvet_cannot_do_is_an_error(node, arguments, environment, words):
    result = node.run("serve", "--once", *arguments, env={**node.env, **environment})
    assert (result.returncode, result.stdout) == (2, "") and words in result.stderr


def test_mig_instances_have_their_labels_and_follow_a_reconfiguration(node):
    def instances(scrape, name):
        return {(labels.get("GPU_I_ID"), labels.get("GPU_I_PROFILE")): value
                for labels, value in scrape.series(name, gpu=1)}

    node.sim.partition(1, [(0, 2, "1c.3g.40gb"), (1, 2, "2c.3g.40gb"), (4, 9, "1g.10gb")])
    server = node.serve("-c", 120)
    scrape = server.until(lambda scrape: len(scrape.series("DCGM_FI_PROF_GR_ENGINE_ACTIVE")) == 9)
    assert instances(scrape, "DCGM_FI_DEV_FB_USED") == {("2", "3g.40gb"): 200, ("9", "1g.10gb"): 900}
    assert instances(scrape, "DCGM_FI_PROF_GR_ENGINE_ACTIVE") == {("2", "3g.40gb"): 0.12, ("9", "1g.10gb"): 0.19}
    assert list(instances(scrape, TEMPERATURE).values()) == [41, 41] and not instances(scrape, "DCGM_FI_DEV_GPU_UTIL")
    assert 'modelName="NVIDIA H100 80GB HBM3",GPU_I_PROFILE="1g.10gb",GPU_I_ID="9",Hostname=' in scrape.text

    node.sim.partition(1, [(0, 2, "3g.40gb"), (1, 3, "2g.20gb")])
    server.until(lambda scrape: instances(scrape, "DCGM_FI_PROF_GR_ENGINE_ACTIVE") == {
        ("2", "3g.40gb"): 0.12, ("3", "2g.20gb"): 0.13})
    node.sim.partition(1, [])
    assert server.until(lambda scrape: instances(scrape, TEMPERATURE) == {(None, None): 41}).findings() == []
    server.process.terminate()
    server.process.wait()
    assert node.driver_events("misuse") == node.driver_events("leaked") == []


@pytest.mark.parametrize("selector, expected", [
    ("f", ["0", "1/2", "1/9"]), ("g", ["0", "1"]), ("i", ["1/2", "1/9"]), ("g+i", ["0", "1", "1/2", "1/9"]),
    ("g:0+i:8", ["0", "1/9"])])
def test_device_selectors(node, selector, expected):
    node.install(2)
    node.sim.partition(1, [(0, 2, "3g.40gb"), (4, 9, "1g.10gb")])
    assert [f"{labels['gpu']}/{labels.get('GPU_I_ID', '')}".rstrip("/")
            for labels, _ in node.scrape_once("-d", selector).series(TEMPERATURE)] == expected


@pytest.mark.parametrize("selector, warnings", [("g:9", 1), ("i", 1), ("g:7", 0)])
def test_a_selector_that_matches_nothing_is_warned_of(node, selector, warnings):
    assert node.run("serve", "--once", "-d", selector).stderr.count("--devices selects no GPU") == warnings


@pytest.mark.parametrize("window_ms, count", [(3600000, 2), (200, 0)])
def test_the_xid_count_is_of_its_window(node, window_ms, count):
    name = "DCGM_EXP_XID_ERRORS_COUNT"
    node.log_xid(1, 31)
    server = node.serve("-c", 50, "-x", window_ms, *node.counters(name, "DCGM_EXP_XID_ERRORS_TOTAL, counter,"))
    assert [(labels.get("xid"), value) for labels, value in server.until_up(8).series(name, gpu=1)] == [(None, 0)]
    node.log_xid(1, 31)
    node.log_xid(1, 31)
    server.until(lambda scrape: scrape.value("DCGM_EXP_XID_ERRORS_TOTAL", gpu=1, xid=31) == 3)
    scrape = server.until(lambda scrape: scrape.value(name, gpu=1, window_size_in_ms=window_ms) == count)
    assert scrape.series(name, gpu=1)[0][0].get("xid") == ("31" if count else None)


def test_clock_events_count_samples_and_onsets(node):
    node.sim.gpu(1, clock_reasons=0x4)
    server = node.serve("-c", 50, *node.counters("DCGM_EXP_CLOCK_EVENTS_COUNT", "DCGM_EXP_CLOCK_EVENTS_TOTAL"))
    scrape = server.until(lambda s: (s.value("DCGM_EXP_CLOCK_EVENTS_COUNT", clock_event="power_cap") or 0) >= 5)
    assert scrape.value("DCGM_EXP_CLOCK_EVENTS_TOTAL", gpu=1, clock_event="power_cap") == 1
    assert scrape.value("DCGM_EXP_CLOCK_EVENTS_COUNT", gpu=0) == 0


def test_health_status_follows_the_checks_and_p2p_status_the_driver(node):
    node.install(3)
    node.sim.gpu(1, **{REMAP_FAILED: 1}, pcie_width=8)
    node.sim.gpu(2, p2p=5)
    scrape = node.scrape_once(*node.counters("DCGM_EXP_GPU_HEALTH_STATUS", "DCGM_EXP_P2P_STATUS"))
    assert {labels["health_watch"]: value for labels, value in scrape.series("DCGM_EXP_GPU_HEALTH_STATUS", gpu=1)} == {
        "PCIE": 10, "NVLINK": 0, "MEM": 20, "THERMAL": 0, "POWER": 0, "DRIVER": 0, "ALL": 20}
    assert scrape.value("DCGM_EXP_GPU_HEALTH_STATUS", gpu=0, health_watch="ALL", health_error_code="DCGM_FR_OK") == 0
    assert [(labels["peer_gpu"], labels["link_status"], value)
            for labels, value in scrape.series("DCGM_EXP_P2P_STATUS", gpu=0)] == [("1", "OK", 0),
                                                                                  ("2", "NotSupported", 5)]


def test_systemd_socket_activation(node):
    assert "LISTEN_FDS" in node.run("serve", "--web-systemd-socket").stderr
    with socket.create_server(("127.0.0.1", 0)) as listener:
        node.started.append(subprocess.Popen(
            ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh",
             *node.command("serve", "--web-systemd-socket")], env=node.env, stdin=listener, stderr=subprocess.DEVNULL))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/metrics"
    assert b"gpuvet_released 0" in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


def test_process_metrics_are_opt_in_and_bounded(node):
    node.sim.gpu(1, processes=",".join(f"{4194400 + n}:{n * MIB}" for n in range(1, 301)),
                 process_utilization="4194700:35")
    node.sim.driver(process_name4194700='/opt/a"b')
    assert not [name for name in node.scrape_once().names() if "process" in name]
    scrape = node.scrape_once("--process-metrics", "--max-processes", 2)
    assert scrape.by("pid", "gpuvet_process_memory_bytes") == {"4194700": 300 * MIB, "4194699": 299 * MIB}
    assert scrape.by("process", "gpuvet_process_utilization_ratio") == {'a\\"b': 0.35, "": 0}
    assert scrape.value("gpuvet_processes_omitted") == 298


def test_without_root_it_serves_and_says_what_it_cannot_read(node, as_root):
    os.chmod(node.root / "dev/kmsg", 0o600)
    server = node.serve(**node.as_nobody())
    assert server.until_up(8).by("source", "gpuvet_source_up")["kernel_log"] == 0
    server.until_logged("kernel_log is down", "Permission denied")


@pytest.mark.parametrize("name, key, value", [("DCGM_FI_DEV_PCIE_LINK_WIDTH", "pcie_width", 4),
                                              ("DCGM_FI_DEV_PSTATE", "performance_state", 8),
                                              ("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "pcie_replays", 151)])
def test_what_is_served_is_read_for_each_sample(node, name, key, value):
    server = node.serve("-c", 100, *node.counters(TEMPERATURE, name))
    server.until_up(8)
    node.sim.gpu(2, temperature=60, **{key: value})
    # That change may fall in the middle of a sample. The next sample begins after it.
    server.until(lambda scrape: scrape.value(TEMPERATURE, gpu=2) == 60)
    node.sim.gpu(2, temperature=61)
    assert server.until(lambda scrape: scrape.value(TEMPERATURE, gpu=2) == 61).value(name, gpu=2) == value


def test_what_only_checks_use_is_still_read_between_quick_samples(node):
    server = node.serve("-c", 100)
    server.until_up(8)
    node.sim.gpu(2, pcie_width=4)
    server.until(lambda scrape: scrape.findings() == ["pcie.width"])
