"""The condition, its events and the cordon, against a real control plane and with the chart's own rights."""

import base64
import concurrent.futures
import itertools
import json
import shutil
import subprocess
import threading
import time

import grpc
import pytest

from support import needs, scenario
from support.api_proxy import CUT_ANSWER, FORWARD, ApiProxy
from support.documented import assert_documented
from support.kubernetes import PATIENCE_S, PORT, Kubernetes
from support.node import PROJECT, Node
from support.processes import wait_for

pytestmark = pytest.mark.xdist_group(__name__)

NAMES = (f"gpu{number}.example" for number in itertools.count())
XID_79 = "gpuvet: xid.79 GPU 1 (0000:1d:00.0)"
REASON = "gpuvet/cordon-reason"
TOKEN = "var/run/secrets/kubernetes.io/serviceaccount/token"


@pytest.fixture(scope="module")
def control_plane():
    needs.root()
    cluster = Kubernetes()
    try:
        cluster.tokens, cluster.flags = {}, {}
        for mode, values in (("plain", ()), ("cordon", ("--set", "nodeCondition.cordon=true"))):
            cluster.helm("install", "gpuvet", PROJECT / "deploy/helm/gpuvet", "-n", mode, "--create-namespace", *values)
            (daemons,) = cluster.call("GET", f"/apis/apps/v1/namespaces/{mode}/daemonsets")["items"]
            pod = daemons["spec"]["template"]["spec"]
            cluster.tokens[mode] = cluster.token_of(pod["serviceAccountName"], mode)
            cluster.await_right_to_get("/api/v1/pods", cluster.tokens[mode])
            cluster.flags[mode] = [word for word in pod["containers"][0]["args"]
                                   if word in ("--node-condition", "--cordon")]
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def cluster(control_plane):
    yield control_plane
    control_plane.call("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")
    control_plane.call("DELETE", "/api/v1/nodes")


class Member:
    """A simulated node that the cluster has too."""

    def __init__(self, cluster, node, mode="cordon"):
        self.cluster, self.node, self.name = cluster, node, next(NAMES)
        self.path = f"/api/v1/nodes/{self.name}"
        self.options = ["--cordon"] if mode == "cordon" else []
        node.install(2)
        self.configure("test_seconds = 0")
        cluster.add_node(self.name, 2)
        cluster.make_pod_of(node, self.name, cluster.tokens[mode])

    def configure(self, line):
        self.node.write("etc/gpuvet/config.toml", f"[drain]\n{line}\n")

    def round(self, *arguments, status=0, **options):
        result = self.node.run("hook", "kubernetes", *self.options, *arguments, timeout=PATIENCE_S, **options)
        assert status in (None, result.returncode), result.stderr
        return result

    def object(self):
        return self.cluster.call("GET", self.path)

    def condition(self):
        return next((one for one in self.object()["status"]["conditions"] if one["type"] == "GpuvetHealthy"), {})

    def state(self):
        """The condition's status and reason, and whether the node is cordoned."""
        condition = self.condition()
        return condition.get("status"), condition.get("reason"), self.object()["spec"].get("unschedulable", False)

    def marks(self):
        annotations = self.object()["metadata"].get("annotations", {})
        return {key: value for key, value in annotations.items() if key.startswith("gpuvet/")}

    def events(self, name=None):
        path = f"/api/v1/namespaces/default/events?fieldSelector=source=gpuvet,involvedObject.name={name or self.name}"
        return self.cluster.call("GET", path)["items"]

    def reasons(self, name=None):
        return [event["reason"] for event in self.events(name)]

    def history(self):
        return [event["kind"] for event in json.loads(self.node.run("history", "--json").stdout)["events"]]

    def forget(self):
        shutil.rmtree(self.node.state)
        shutil.rmtree(self.node.folder / "run")

    def age(self, minutes):
        for path in (self.node.state / "kubernetes.json", self.node.folder / "run/state/kubernetes.json"):
            memory = json.loads(path.read_text())
            path.write_text(json.dumps({**memory, "asked_at_unix_ms": memory["asked_at_unix_ms"] - minutes * 60_000}))


WELL, SICK, OUT = ("True", "NoFault", False), ("False", "xid.79", False), ("False", "xid.79", True)


@pytest.fixture
def member(cluster, node):
    return Member(cluster, node)


@pytest.fixture
def proxy(member):
    made = ApiProxy(member.cluster)
    member.node.env["KUBERNETES_SERVICE_PORT"] = str(made.port)
    yield made
    made.close()


def test_serve_keeps_a_new_pod_pending_from_the_fault_until_the_cure_and_the_test(cluster, member):
    node = member.node
    node.install_cuda()
    member.configure("test_seconds = 1")
    assert sorted(cluster.flags["cordon"]) == ["--cordon", "--node-condition"]
    # The chart's pod is not privileged, so it has only the driver's events.
    (node.root / "dev/kmsg").unlink()
    server = node.serve("-c", 1000, *cluster.flags["cordon"])
    server.until(lambda scrape: scrape.value("gpuvet_source_up", source="nvml_events") == 1)
    wait_for(lambda: member.state() == WELL, PATIENCE_S)
    assert "Xids may have been missed" in member.condition()["message"]
    node.sim.gpu(1, xid_events="79")
    wait_for(lambda: member.reasons() == ["xid.79", "Cordoned"], PATIENCE_S)
    assert member.state() == OUT and member.marks()[REASON] == XID_79
    assert member.condition()["message"].startswith("xid.79 GPU 1 (0000:1d:00.0): ")
    assert "Fix: " in member.condition()["message"]
    assert "xid.79 GPU 1" in cluster.kubectl("describe", "node", member.name).split("Events:")[1]

    def pod():
        return cluster.call("GET", "/api/v1/namespaces/default/pods/new")

    cluster.add_pod("new")
    assert wait_for(lambda: pod()["status"].get("conditions"), PATIENCE_S)[0]["reason"] == "Unschedulable"
    assert node.run("ack").returncode == 0
    assert wait_for(lambda: pod()["spec"].get("nodeName"), PATIENCE_S) == member.name
    wait_for(lambda: len(member.reasons()) == 4, PATIENCE_S)
    assert member.state() == WELL and member.marks() == {} and member.history() == ["drain", "ack", "test", "resume"]
    assert node.driver_events("context1") and not node.driver_events("context0")
    server.process.terminate()
    assert server.process.wait(PATIENCE_S) == 0


def test_by_default_it_only_tells_and_leaves_other_conditions_and_taints(cluster, node):
    member = Member(cluster, node, "plain")
    assert cluster.flags["plain"] == ["--node-condition"]
    taint = {"key": "site", "effect": "NoSchedule"}
    cluster.call("PATCH", member.path, {"spec": {"taints": [taint]}})
    cluster.add_pod("trains", nodeName=member.name)
    cluster.add_pod("has-no-gpu", gpus=0, nodeName=member.name)
    node.log_xid(1, 79)
    assert "would be False" in member.round("--dry-run").stderr and member.condition() == {}
    assert member.round().stdout == f"{member.name}: GpuvetHealthy is False\n"
    member.round()
    assert member.state() == SICK and member.reasons() == ["xid.79"] and member.events("has-no-gpu") == []
    condition = '.status.conditions[?(@.type=="GpuvetHealthy")]'
    columns = f"custom-columns=NODE:.metadata.name,HEALTHY:{condition}.status,REASON:{condition}.reason"
    shown = cluster.kubectl("get", "node", member.name, "-o", columns)
    assert_documented("node-condition", shown.replace(member.name, "node7".ljust(len(member.name))))
    (event,) = member.events("trains")
    assert event["type"] == "Warning" and "may not be this pod's" in event["message"]
    assert "xid.79" in cluster.kubectl("describe", "pod", "trains")
    assert "forbidden" in member.round("--cordon", status=3).stderr and member.state() == SICK
    node.boot("second")
    member.round()
    assert member.state() == WELL and member.reasons() == member.reasons("trains") == ["xid.79", "NoFault"]
    assert taint in member.object()["spec"]["taints"]
    assert {one["type"] for one in member.object()["status"]["conditions"]} == {"Ready", "GpuvetHealthy"}


def test_the_kubelet_narrows_the_event_to_the_pods_of_that_gpu(cluster, member):
    def field(number, *parts):
        data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
        return bytes([number << 3 | 2, len(data)]) + data

    devices = {"shares-a": scenario.uuid(1) + "::0", "shares-b": "nvidia1/vgpu1", "elsewhere": scenario.uuid(0)}
    answer = b"".join(field(1, field(1, pod), field(2, "default"),
                            field(3, field(1, "main"), field(2, field(1, "nvidia.com/gpu"), field(2, device))))
                      for pod, device in devices.items())
    for pod in devices:
        cluster.add_pod(pod, nodeName=member.name)
    socket = member.node.folder / "kubelet.sock"
    kubelet = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    kubelet.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(
        "v1.PodResourcesLister", {"List": grpc.unary_unary_rpc_method_handler(lambda *_: answer)})])
    kubelet.add_insecure_port(f"unix://{socket}")
    kubelet.start()
    try:
        # The kubelet gets half a second, which a busy machine can miss.
        member.node.log_xid(1, 79)
        member.round("--pod-resources-kubelet-socket", socket)
    finally:
        kubelet.stop(0).wait()
    is_known = json.loads((member.node.state / "kubernetes.json").read_text())["audience"]["is_known"]
    assert [member.reasons(pod) for pod in devices] == [["xid.79"], ["xid.79"], [] if is_known else ["xid.79"]]
    assert ("may not be" in member.events("shares-a")[0]["message"]) != is_known


def test_a_healthy_node_makes_one_request_in_five_minutes(cluster, proxy, member):
    requests = []
    member.round()
    proxy.trouble = lambda *request: requests.append(request) or FORWARD
    for minutes, expected in ((0, 0), (0, 0), (5, 1), (0, 1)):
        member.age(minutes)
        member.round()
        assert len(requests) == expected
    assert member.state() == WELL and member.events() == []
    cluster.call("DELETE", member.path)
    cluster.add_node(member.name)
    member.age(5)
    member.round()
    assert member.state() == WELL


def test_nothing_but_proof_makes_the_condition_true(cluster, node):
    member = Member(cluster, node, "plain")
    node.log_xid(1, 79)
    member.round()
    member.forget()
    node.overwrite_log()
    member.round()
    assert member.state() == SICK and "run gpuvet ack" in member.condition()["message"]
    node.run("ack")
    member.round()
    assert member.state() == WELL
    node.hide("libnvidia-ml.so.1")
    member.round()
    assert member.state() == ("Unknown", "NotJudged", False)
    assert member.reasons() == ["xid.79", "NoFault", "NotJudged"]


def test_a_pod_that_could_see_no_xid_does_not_call_the_node_healthy(member):
    (member.node.root / "dev/kmsg").unlink()
    member.round(**member.node.as_nobody())
    assert member.state() == ("Unknown", "NotJudged", False) and "no Xid would be seen" in member.condition()["message"]


def test_a_node_that_fails_its_test_stays_out(member):
    member.node.install_cuda()
    member.configure("test_seconds = 1")
    member.node.sim.gpu(1, faulty_instruction="fma")
    member.node.log_xid(1, 79)
    member.round()
    member.node.run("ack")
    member.round()
    member.node.sim.gpu(1, faulty_instruction=None)
    member.round()
    assert member.state() == ("False", "stress.wrong-result", True) and member.marks()[REASON].endswith("test failed")
    member.node.run("ack")
    member.round()
    assert member.state() == WELL


def cordon_by_apply(member):
    document = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": member.name}, "spec": {"unschedulable": True}}
    member.cluster.kubectl("apply", "--server-side", "-f", "-", input=json.dumps(document))


@pytest.mark.parametrize("take_over", [
    lambda member: [member.cluster.kubectl(verb, member.name) for verb in ("uncordon", "cordon")],
    cordon_by_apply,
    lambda member: member.cluster.kubectl("annotate", "node", member.name, REASON + "-"),
    lambda member: member.cluster.kubectl("annotate", "--overwrite", "node", member.name, f"{REASON}={XID_79} RMA 12"),
], ids=["anew", "on-top", "annotation-removed", "words-added"])
def test_a_cordon_that_an_admin_has_taken_over_survives_the_cure(member, take_over):
    member.node.log_xid(1, 79)
    member.round()
    take_over(member)
    member.node.run("ack")
    member.round()
    member.round()
    assert member.state() == ("True", "NoFault", True)


@pytest.mark.parametrize("moment", [b'"unschedulable":true', b'"unschedulable":null'])
def test_an_admin_who_cordons_just_before_gpuvet_acts_keeps_the_cordon(proxy, member, moment):
    def admin_comes_first(method, path, body):
        if moment in body:
            proxy.trouble = lambda *_: FORWARD
            for value in (None, True):
                member.cluster.call("PATCH", member.path, {"spec": {"unschedulable": value}})
        return FORWARD

    proxy.trouble = admin_comes_first
    member.node.log_xid(1, 79)
    first = member.round(status=None)
    member.node.run("ack")
    assert "someone else has changed its cordon" in first.stderr + member.round(status=None).stderr
    member.round()
    assert member.state() == ("True", "NoFault", True) and member.marks() == {}


def test_twenty_nodes_that_fail_at_once_never_pass_the_limit(cluster):
    nodes = [Node() for _ in range(20)]
    try:
        members = [Member(cluster, node) for node in nodes]
        for number in range(10):
            cluster.add_node(f"cpu{number}", gpus=0)
        for node in nodes:
            node.log_xid(1, 79)
        hooks = [node.start("hook", "kubernetes", "--cordon", stdout=subprocess.DEVNULL) for node in nodes]
        statuses = [hook.wait(PATIENCE_S) for hook in hooks]
        # On a busy machine, a round can run out of time.
        for member, status in zip(members, statuses):
            if status != 0:
                member.round()
        cordoned = [member for member in members if member.state() == OUT]
        waiting = [member for member in members if member.state() == SICK]
        assert len(cordoned) in ((0, 1, 2) if any(statuses) else (2,)) and len(cordoned) + len(waiting) == 20
        assert not any("drain" in member.history() or member.marks() for member in waiting)
        for member in cordoned:
            member.node.run("ack")
            member.round()
        for member in waiting[:3]:
            member.round()
        assert [member.state() for member in waiting[:3]] == [OUT, OUT, SICK]
    finally:
        for node in nodes:
            node.close()


def test_a_claim_holds_a_place_until_it_is_too_old(cluster, member):
    created = cluster.add_node("a-rival")["metadata"]["creationTimestamp"]
    member.node.log_xid(1, 79)
    for claimed, state in ((created, SICK), ("2020-01-01T00:00:00Z", OUT)):
        cluster.call("PATCH", "/api/v1/nodes/a-rival", {"metadata": {"annotations": {"gpuvet/cordon-claim": claimed}}})
        member.round()
        assert member.state() == state and "gpuvet/cordon-claim" not in member.marks()


def test_whichever_answer_is_lost_the_next_round_catches_up(cluster, proxy, member):
    member.configure("test_seconds = 0\nflap_drains = 0")
    member.round()
    for cut in itertools.count():
        statuses = []
        for change, state in ((lambda: member.node.log_xid(1, 79), OUT), (lambda: member.node.run("ack"), WELL)):
            change()
            numbers = itertools.count()
            proxy.trouble = lambda *_: CUT_ANSWER if next(numbers) == cut else FORWARD
            statuses.append(member.round(status=None).returncode)
            proxy.trouble = lambda *_: FORWARD
            member.round()
            assert member.state() == state
        assert member.reasons() == ["xid.79", "Cordoned", "Uncordoned", "NoFault"] * (cut + 1)
        assert member.history() == ["drain", "ack", "resume"] * (cut + 1) and member.marks() == {}
        if statuses == [0, 0]:
            break
    assert cut > 5


def test_a_server_that_stops_in_mid_round_loses_not_even_a_fault_that_is_cured_meanwhile(cluster, proxy, member):
    def stop_server(method, path, body):
        if method == "PATCH":
            cluster.stop("kube-apiserver")
            proxy.trouble = lambda *_: FORWARD
        return FORWARD

    member.round()
    proxy.trouble = stop_server
    member.node.log_xid(0, 119)
    try:
        member.round(status=3)
        member.node.run("ack")
        member.round(status=3)
        member.node.log_xid(1, 79)
        member.round(status=3)
    finally:
        if "kube-apiserver" not in cluster.processes:
            cluster.start_api_server()
    wait_for(lambda: member.round(status=None).returncode == 0, PATIENCE_S)
    assert member.state() == OUT and member.reasons() == ["xid.119", "NoFault", "xid.79", "Cordoned"]


def test_the_unsent_events_of_a_stored_file_of_version_1_are_posted(cluster, member):
    stored = json.loads((PROJECT / "tests/e2e/stored/kubernetes-v1.json").read_text())
    member.node.state.mkdir()
    (member.node.state / "kubernetes.json").write_text(json.dumps({**stored, "node": member.name}))
    # A reboot since the stored fault would have cured it.
    member.node.write("proc/uptime", f"{time.time() - stored['condition']['since_unix_s'] + 3600:.2f} 1.00\n")
    member.node.overwrite_log()
    member.round()
    assert member.state() == SICK and member.events()[0]["message"] == stored["events"][0]["event"]["message"]


def test_a_short_pause_is_made_and_a_long_one_outlasts_the_round(proxy, member):
    answers = [(429, {"Retry-After": 1}, b"slow down")]
    proxy.trouble = lambda *_: answers.pop() if answers else FORWARD
    member.round()
    answers = [(429, {"Retry-After": 290}, b"slow down")] * 2
    member.node.log_xid(1, 79)
    assert "429: slow down" in member.round(status=3).stderr
    assert "asked for a pause" in member.round(status=3).stderr and answers.pop() and not answers
    member.age(5)
    member.round()
    assert member.state() == OUT


@pytest.mark.parametrize("answer, words", [
    ((200, {}, b"{}"), "is not a NodeList"), ((200, {}, b"<html>"), "not valid JSON"), ((500, {}, b""), "answered 500"),
    ((200, {"Content-Length": 1 << 30}, b"{"), "larger than the limit"), ((200, {"Content-Length": 9}, b"{}"), "")])
def test_without_a_whole_list_of_nodes_there_is_no_cordon(proxy, member, answer, words):
    proxy.trouble = lambda method, path, body: answer if path.startswith("/api/v1/nodes?") else FORWARD
    member.node.log_xid(1, 79)
    assert words in member.round(status=3).stderr and member.state() == SICK


def test_a_server_that_never_answers_holds_up_no_scrape_and_no_stop(proxy, member):
    asked, released = threading.Event(), threading.Event()
    proxy.trouble = lambda *_: (asked.set(), released.wait(), CUT_ANSWER)[-1]
    try:
        server = member.node.serve("-c", 200, "--node-condition")
        assert asked.wait(PATIENCE_S)
        member.node.log_xid(1, 79)
        server.until(lambda scrape: scrape.series("gpuvet_finding", id="xid.79"))
        server.process.terminate()
        assert server.process.wait(PATIENCE_S) == 0
    finally:
        proxy.trouble = lambda *_: (503, {}, b"")
        released.set()


def test_the_pods_token_is_read_anew_and_its_server_may_have_an_ipv6_address(cluster, member):
    member.node.env["KUBERNETES_SERVICE_HOST"] = "::1"
    member.node.write(TOKEN, "expired\n")
    assert "401" in member.round(status=3).stderr
    member.node.write(TOKEN, cluster.tokens["cordon"] + "\n")
    member.round()
    assert member.state() == WELL


def test_each_form_of_a_kubeconfig(cluster, member):
    def data(name):
        return base64.b64encode((cluster.folder / name).read_bytes()).decode()

    def error_with(user, **settings):
        path = cluster.kubeconfig(cluster.folder / "other.conf", user, **settings)
        result = member.round("--dry-run", "--kubeconfig", path, "--node", member.name, status=None)
        assert result.returncode in (0, 3)
        return result.stderr if result.returncode else ""

    member.node.env["NODE_NAME"] = "another"
    (cluster.folder / "token").write_text(cluster.tokens["plain"])
    token, elsewhere = {"token": cluster.tokens["plain"]}, f"https://127.0.0.2:{PORT}/"
    assert error_with({"tokenFile": "token"}, **{"certificate-authority": "ca.crt"}) == ""
    assert error_with({"client-certificate": "client.crt", "client-key": "client.key"}) == ""
    assert error_with({"client-certificate-data": data("client.crt"), "client-key-data": data("client.key")},
                      **{"certificate-authority": "", "certificate-authority-data": data("ca.crt")}) == ""
    assert error_with(token, server=elsewhere, **{"tls-server-name": "kubernetes"}) == ""
    assert "IP address mismatch" in error_with(token, server=elsewhere)
    assert "hostname mismatch" in error_with(token, **{"tls-server-name": "other"})
    assert "certificate is refused" in error_with(token, **{"certificate-authority": "client.crt"})
    assert "certificate is refused" in error_with(token, **{"certificate-authority": ""})
    assert "has 'exec'" in error_with({"exec": {"command": "aws"}})
    assert "always verifies" in error_with(token, **{"insecure-skip-tls-verify": True})
    assert "does not belong" in error_with({"client-certificate": "client.crt", "client-key": "server.key"})


@pytest.mark.parametrize("arguments, status, words", [
    (("hook", "kubernetes"), 3, "give --kubeconfig"), (("serve", "--cordon"), 2, "need --node-condition"),
    (("serve", "--once", "--node-condition"), 2, "use hook kubernetes"), (("hook", "npd", "--cordon"), 2, "are for")])
def test_flags_that_cannot_work_are_errors(node, arguments, status, words):
    result = node.run(*arguments)
    assert result.returncode == status and words in result.stderr
