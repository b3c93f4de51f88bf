"""Profiling metrics through GPM and through DCGM, and zeros that cannot be believed."""

import shutil
import subprocess
import time

import pytest

from support.node import SHORT_DEADLINE_S
from support.processes import read_proc, wait_for
from support.scenario import MIB

ENGINE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
RECONNECTS = "gpuvet_profiling_reconnects_total"
LOCAL_ENGINE = "127.0.0.1:5555"
DEFAULTS = {ENGINE: 0.915, "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": 0.625, "DCGM_FI_PROF_DRAM_ACTIVE": 0.33,
            "DCGM_FI_PROF_PCIE_TX_BYTES": 3 * MIB, "DCGM_FI_PROF_PCIE_RX_BYTES": 1.5 * MIB}


@pytest.fixture
def v100(node):
    node.install(4, "V100")
    node.install_dcgm()
    return node


def profiling(scrape, gpu=1):
    return {name: scrape.value(name, gpu=gpu) for name in scrape.names(gpu=gpu) if "_PROF_" in name}


def serving_values(node, *arguments):
    server = node.serve("-c", 100, *arguments)
    server.until(lambda scrape: profiling(scrape) == DEFAULTS)
    return server


def holds_for(seconds, server, condition):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        assert condition(server.scrape())
        time.sleep(0.03)
    return True


def test_hopper_needs_no_dcgm_and_does_not_wait_a_whole_interval(node):
    node.install_dcgm()
    assert profiling(node.scrape_once()) == DEFAULTS
    node.serve("-c", 3600000).until(lambda scrape: profiling(scrape) == DEFAULTS)
    assert node.driver_events("dcgm") == node.driver_events("misuse") == []


def test_gpm_sampled_faster_than_it_allows_is_not_misused(node):
    server = node.serve("-c", 10)
    server.until(lambda scrape: profiling(scrape) == DEFAULTS)
    assert holds_for(0.5, server, lambda scrape: profiling(scrape) == DEFAULTS) and not node.driver_events("misuse")


@pytest.mark.parametrize("value", ["nan", "error:3", "error:999", -1, 4000])
def test_a_bad_gpm_metric_costs_only_itself(node, value):
    node.sim.gpu(1, gpm10=value)
    assert profiling(node.scrape_once()).keys() == DEFAULTS.keys() - {"DCGM_FI_PROF_DRAM_ACTIVE"}


@pytest.mark.parametrize("major", [2, 3, 4])
@pytest.mark.memory
@pytest.mark.timed
def test_with_no_engine_running_one_is_embedded_and_gpus_are_matched_by_uuid(node, major):
    node.install(4, "V100")
    node.install_dcgm(major)
    node.sim.driver(dcgm_gpus="3,1,0,2")
    node.sim.gpu(3, prof1001=0.5)
    scrape = node.scrape_once()
    assert profiling(scrape) == DEFAULTS and scrape.value(ENGINE, gpu=3) == 0.5
    assert node.driver_events("dcgm-stop") == node.driver_events("dcgm-embed") != [] and not node.workers()


@pytest.mark.parametrize("address, arguments", [(LOCAL_ENGINE, []), ("127.0.0.1:6000", ["-r", "127.0.0.1:6000"])])
@pytest.mark.timed
def test_a_running_engine_is_used_and_release_says_that_it_stays(v100, address, arguments):
    v100.sim.driver(dcgm_engine=address)
    server = serving_values(v100, *arguments)
    result = v100.run("release", "--", "true")
    assert result.returncode == 0 and "nv-hostengine) still holds the driver" in result.stderr
    assert v100.driver_events("dcgm-disconnect") and not v100.driver_events("dcgm-embed")
    server.until(lambda scrape: profiling(scrape) == DEFAULTS)


@pytest.mark.timed
def test_release_stops_an_embedded_engine(v100):
    serving_values(v100)
    wait_for(lambda: len(v100.holders()) == 2)
    release = v100.start("release", "--", "sh", "-c", "echo; cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                         stderr=subprocess.PIPE)
    release.stdout.readline()
    assert not v100.holders() and v100.driver_events("dcgm-stop")
    assert release.communicate()[1] == b""


def test_no_engine_is_embedded_in_place_of_a_named_one_or_beside_another(v100):
    result = v100.run("serve", "--once", "-r", "127.0.0.1:6000")
    assert "no host engine answers at 127.0.0.1:6000" in result.stderr and 'source="dcgm"} 0' in result.stdout
    engine = subprocess.Popen([shutil.copy(shutil.which("sleep"), v100.folder / "nv-hostengine"), "60"])
    v100.started.append(engine)
    wait_for(lambda: read_proc(engine.pid, "comm") == b"nv-hostengine\n")
    assert f"nv-hostengine (pid {engine.pid})" in v100.run("serve", "--once").stderr
    assert v100.driver_events("dcgm-embed") == []
    engine.kill()
    engine.wait()
    serving_values(v100)
    assert "another gpuvet" in v100.run("serve", "--once").stderr and len(v100.driver_events("dcgm-embed")) == 1


def test_without_dcgm_it_says_once_why_the_fields_are_absent(node):
    node.install(4, "V100")
    server = node.serve("-c", 20)
    wait_for(lambda: "DCGM is not installed" in server.log.read_text())
    assert holds_for(0.5, server, lambda scrape: not profiling(scrape) and not scrape.findings())
    assert server.log.read_text().count(ENGINE) == 1 and "dcgm" not in server.scrape().by("source", "gpuvet_source_up")


def test_a_field_that_the_model_lacks_does_not_cost_the_others(v100):
    v100.sim.every_gpu(prof1004=None)
    assert profiling(v100.scrape_once()).keys() == DEFAULTS.keys() - {"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"}


def test_a_first_sample_and_sentinels_are_never_served(v100):
    v100.sim.gpu(1, prof1004=2 ** 47 + 2, prof1009=0x7ffffffffffffff1, prof1010=0x7ffffff0)
    server = v100.serve("-c", 400)
    assert holds_for(1.5, server, lambda scrape: all(value > 0 for _, value in scrape.series(ENGINE)))
    assert profiling(server.until(lambda scrape: scrape.series(ENGINE))).keys() == {ENGINE, "DCGM_FI_PROF_DRAM_ACTIVE"}


def test_a_sample_whose_timestamp_has_stopped_is_withheld(v100):
    server = serving_values(v100)
    v100.sim.gpu(1, prof_frozen=1)
    assert profiling(server.until(lambda scrape: not profiling(scrape)), gpu=0) == DEFAULTS
    server.until(lambda scrape: scrape.value(RECONNECTS) >= 1)
    v100.sim.gpu(1, prof_frozen=None)
    server.until(lambda scrape: profiling(scrape) == DEFAULTS)


def test_zeros_that_a_reconnection_does_not_cure_stay_withheld_and_are_retried_ever_less_often(v100):
    server = serving_values(v100)
    began = time.monotonic()
    v100.sim.gpu(1, prof_stuck="always")
    server.until(lambda scrape: scrape.findings() == ["profiling.stuck"])

    def has_tried_four_times(scrape):
        assert not profiling(scrape) and scrape.findings() == ["profiling.stuck"]
        return scrape.value(RECONNECTS) >= 4

    server.until(has_tried_four_times)
    assert time.monotonic() - began >= 1 + 2 + 4
    v100.sim.gpu(1, prof_stuck=None)
    assert server.until(lambda scrape: profiling(scrape) == DEFAULTS).findings() == []


def test_gpm_stuck_at_zero_is_withheld_too(node):
    server = serving_values(node)
    node.sim.gpu(1, gpm1=0)
    server.until(lambda scrape: scrape.findings() == ["profiling.stuck"] and scrape.value(RECONNECTS) >= 1)
    assert not profiling(server.scrape())
    wait_for(lambda: len(node.driver_events("init")) >= 2)
    node.sim.gpu(1, gpm1=91.5)
    assert server.until(lambda scrape: profiling(scrape) == DEFAULTS).findings() == []


@pytest.mark.parametrize("utilization", [0, 100], ids=["idle", "utilisation latched"])
def test_an_idle_gpus_zero_is_served(v100, utilization):
    v100.sim.gpu(1, prof1001=0, utilization=utilization, power_mw=42000)
    server = v100.serve("-c", 100)
    server.until(lambda scrape: scrape.value(ENGINE, gpu=1) == 0)
    assert holds_for(2.5, server, lambda s: (s.value(ENGINE, gpu=1), s.findings(), s.value(RECONNECTS)) == (0, [], 0))


@pytest.mark.timed
def test_a_short_burst_between_two_samples_is_no_fault(v100):
    v100.sim.gpu(1, prof1001=0, utilization=0, power_mw=42000)
    # The test must end each burst before the next sample.
    server = v100.serve("-c", 2000)
    server.until(lambda scrape: scrape.value(ENGINE, gpu=1) == 0)
    for _ in range(2):
        v100.sim.gpu(1, utilization=100, power_mw=250000)
        assert server.until(lambda s: s.value("DCGM_FI_DEV_GPU_UTIL", gpu=1) == 100).value(ENGINE, gpu=1) == 0
        v100.sim.gpu(1, utilization=0, power_mw=42000)
        idle = server.until(lambda s: s.value("DCGM_FI_DEV_GPU_UTIL", gpu=1) == 0)
        assert (idle.value(ENGINE, gpu=1), idle.findings(), idle.value(RECONNECTS)) == (0, [], 0)


def test_when_another_profiler_owns_the_counters_it_says_so_and_tries_again(v100):
    v100.sim.driver(dcgm_watch_error=-34)
    server = v100.serve("-c", 3600)
    assert not profiling(server.until(lambda scrape: scrape.findings() == ["profiling.busy"] * 4))
    server.until_logged("another profiler owns the counters")
    v100.sim.driver(dcgm_watch_error=None)
    assert server.until(lambda scrape: profiling(scrape) == DEFAULTS).findings() == []


@pytest.mark.parametrize("fault", ["hang-forever", "crash", "error:-21"])
@pytest.mark.timed
def test_a_broken_dcgm_costs_only_the_profiling_metrics(v100, fault):
    server = serving_values(v100, "--timeout", SHORT_DEADLINE_S)
    v100.sim.driver(fault=fault, fault_call="dcgmEntitiesGetLatestValues")

    def is_down(scrape):
        return scrape.value("gpuvet_source_up", source="dcgm") == 0

    server.until(is_down)
    v100.sim.gpu(1, temperature=70)
    scrape = server.until(lambda scrape: is_down(scrape) and scrape.value("DCGM_FI_DEV_GPU_TEMP", gpu=1) == 70)
    assert (profiling(scrape), scrape.findings()) == ({}, [])
    v100.sim.driver(fault=None)
    server.until(lambda scrape: profiling(scrape) == DEFAULTS)


def test_a_users_listener_at_the_engines_port_is_not_believed(v100, as_root):
    v100.sim.driver(dcgm_engine=LOCAL_ENGINE)
    code = "import socket, sys; s = socket.create_server(('127.0.0.1', 5555)); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(["/usr/bin/python3", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          **v100.as_nobody()) as listener:
        listener.stdout.readline()
        assert "embedded" in serving_values(v100).get("/")[1]
        named = v100.run("serve", "--once", "-r", LOCAL_ENGINE)
        assert "_PROF_DRAM_ACTIVE{" not in named.stdout and "belongs to the user 65534" in named.stderr
