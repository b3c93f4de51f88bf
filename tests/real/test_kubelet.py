"""`serve -k` against a real gRPC server that speaks the kubelet's pod-resources API, and a real API server."""

import concurrent.futures
import signal
import subprocess
import threading

import grpc
import pytest
from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc

from support import scenario
from support.kubernetes import Kubernetes
from support.processes import wait_for
from support.real import PROMTOOL

# One worker runs them all, so that their costly fixtures are made once.
pytestmark = pytest.mark.xdist_group(__name__)

API = """syntax = "proto3";
package v1;
message ListPodResourcesResponse { repeated PodResources pod_resources = 1; }
message PodResources { string name = 1; string namespace = 2; repeated ContainerResources containers = 3; }
message ContainerResources { string name = 1; repeated ContainerDevices devices = 2; repeated int64 cpu_ids = 3;
                             repeated DynamicResource dynamic_resources = 5; }
message DynamicResource { string claim_name = 2; string claim_namespace = 3;
                          repeated ClaimResource claim_resources = 4; }
message ClaimResource { string driver_name = 2; string pool_name = 3; string device_name = 4; }
message ContainerDevices { string resource_name = 1; repeated string device_ids = 2; }
"""
USED = "DCGM_FI_DEV_FB_USED"


@pytest.fixture(scope="module")
def answer_type(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    (folder / "api.proto").write_text(API)
    assert protoc.main(["protoc", f"-I{folder}", f"-o{folder}/api.set", f"{folder}/api.proto"]) == 0
    files = descriptor_pb2.FileDescriptorSet.FromString((folder / "api.set").read_bytes()).file
    return message_factory.GetMessages(files)["v1.ListPodResourcesResponse"]


class Kubelet:
    def __init__(self, path, answer):
        self.path = path
        self.answer = answer
        self.trouble = None
        self.stopping = threading.Event()
        self.server = grpc.server(concurrent.futures.ThreadPoolExecutor(4))
        self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(
            "v1.PodResourcesLister", {"List": grpc.unary_unary_rpc_method_handler(self.list)})])
        self.server.add_insecure_port(f"unix://{path}")
        self.server.start()

    def list(self, request, context):
        if self.trouble == "slow":
            self.stopping.wait()
        if self.trouble == "late":
            self.stopping.wait(1)
        if self.trouble == "error":
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rate limit")
        return b"\x0a\x7f" if self.trouble == "garbled" else self.answer.SerializeToString()

    def give(self, pod, *device_ids, resource="nvidia.com/gpu", namespace="ml"):
        self.answer.pod_resources.add(name=pod, namespace=namespace, containers=[
            {"name": "main", "cpu_ids": [1, 2], "devices": [{"resource_name": resource, "device_ids": device_ids}]}])

    def claim(self, pod, pool, device, driver="gpu.nvidia.com"):
        claim = {"claim_name": f"{pod}-claim", "claim_namespace": "ml",
                 "claim_resources": [{"driver_name": driver, "pool_name": pool, "device_name": device}]}
        self.answer.pod_resources.add(name=pod, namespace="ml",
                                      containers=[{"name": "main", "dynamic_resources": [claim]}])

    def stop(self):
        self.stopping.set()
        self.server.stop(0).wait()


@pytest.fixture
def kubelet(node, answer_type):
    running = Kubelet(node.folder / "kubelet.sock", answer_type())
    node.env["DCGM_POD_RESOURCES_KUBELET_SOCKET"] = str(running.path)
    yield running
    running.stop()


def pods(scrape, label="pod"):
    return {(labels["gpu"], labels.get("GPU_I_ID")): labels[label]
            for labels, _ in scrape.series(USED) if label in labels}


def served(node, *flags, once_it_has=None):
    """A server gives the kubelet half a second, which a busy machine can miss, and then asks it again."""
    def is_complete(scrape):
        return (scrape.value("gpuvet_source_up", source="kubelet") == 1
                and len({labels["gpu"] for labels, _ in scrape.series(USED)}) == 8
                and (not once_it_has or pods(scrape, once_it_has)))

    server = node.serve("-c", 200, *flags)
    scrape = server.until(is_complete)
    server.process.terminate()
    server.process.wait()
    return scrape


def test_each_gpu_and_mig_instance_gets_its_pod(node, kubelet):
    node.sim.gpu(2, minor=6)
    node.sim.gpu(6, minor=2)
    node.sim.partition(4, [(index, instance, "1g.10gb") for index, instance in enumerate((7, 8, 8, 9, 10))])
    kubelet.give("whole", scenario.uuid(0), scenario.uuid(1))
    kubelet.give("by-minor", "nvidia6")
    kubelet.give("shared", scenario.uuid(3) + "::2", resource="nvidia.com/gpu.shared")
    kubelet.give("mig", node.sim.values["gpu4.mig2.uuid"], resource="nvidia.com/mig-1g.10gb")
    kubelet.give("old-mig", f"MIG-{scenario.uuid(4)}/9/0")
    kubelet.give("google-mig", "nvidia4/gi10")
    for number in range(3000):
        kubelet.give(f"network-{number}", "5", resource="rdma/hca")
    scrape = served(node, "-k")
    assert pods(scrape) == {("0", None): "whole", ("1", None): "whole", ("2", None): "by-minor", ("3", None): "shared",
                            ("4", "8"): "mig", ("4", "9"): "old-mig", ("4", "10"): "google-mig"}
    assert scrape.value(USED, gpu=0, namespace="ml", container="main") == 20000
    assert pods(served(node, "-k", "-o"), "pod_name") == pods(scrape) and pods(node.scrape_once()) == {}


@pytest.mark.parametrize("trouble", ["slow", "error", "garbled", "down"])
def test_a_kubelet_in_trouble_costs_only_the_labels(node, kubelet, trouble):
    kubelet.give("train", scenario.uuid(0))
    server = node.serve("-k", "-c", 100)
    server.until(pods)
    kubelet.trouble = trouble
    if trouble == "down":
        kubelet.stop()
    server.until(lambda scrape: scrape.value("gpuvet_source_up", source="kubelet") == 0)
    node.sim.gpu(0, temperature=70)
    assert pods(server.until(lambda scrape: scrape.value("DCGM_FI_DEV_GPU_TEMP", gpu=0) == 70)) == {}
    if trouble == "error":
        kubelet.trouble = None
        server.until(pods)


def test_every_pod_that_shares_a_gpu_gets_its_series_and_only_once(node, kubelet):
    def users(*flags):
        return sorted((labels["gpu"], labels.get("GPU_I_ID", ""), labels["pod"], labels.get("vgpu", ""))
                      for labels, _ in served(node, "-k", *flags).series(USED) if "pod" in labels)

    node.sim.partition(4, [(0, 7, "1c.3g.40gb"), (1, 7, "2c.3g.40gb")])
    kubelet.give("b", scenario.uuid(0) + "::0", scenario.uuid(0) + "::3", resource="nvidia.com/gpu.shared")
    kubelet.give("a", scenario.uuid(0) + "::1", resource="nvidia.com/gpu.shared")
    kubelet.give("c", "nvidia1/vgpu0")
    kubelet.give("d", "nvidia1/vgpu1")
    kubelet.give("e", node.sim.values["gpu4.mig0.uuid"] + "::5", resource="nvidia.com/mig-3g.40gb.shared")
    kubelet.give("f", node.sim.values["gpu4.mig1.uuid"])
    kubelet.give("g", "nvidia4/gi7/vgpu2")
    shares = [("0", "", "a", "1"), ("0", "", "b", "0"), ("0", "", "b", "3"), ("1", "", "c", "0"), ("1", "", "d", "1"),
              ("4", "7", "e", "5"), ("4", "7", "f", ""), ("4", "7", "g", "2")]
    assert users("--kubernetes-virtual-gpus") == shares
    assert users() == sorted({(*share[:3], "") for share in shares})


@pytest.fixture(scope="module")
def control_plane():
    running = Kubernetes()
    running.kubectl("create", "serviceaccount", "exporter")
    running.kubectl("create", "serviceaccount", "stranger")
    running.kubectl("create", "clusterrole", "exporter", "--verb=list", "--resource=pods,resourceslices")
    running.kubectl("create", "clusterrolebinding", "exporter", "--clusterrole=exporter",
                    "--serviceaccount=default:exporter")
    running.await_right_to_get("/api/v1/pods", running.token_of("exporter"))
    yield running
    running.close()


@pytest.fixture
def cluster(control_plane, node):
    """In which the simulated node's gpuvet is a pod on n1."""
    control_plane.make_pod_of(node, "n1", control_plane.token_of("exporter"))
    yield control_plane
    control_plane.call("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")


def start_pod(cluster, kubelet, name, gpu, labels):
    uid = cluster.add_pod(name, labels=labels, nodeName="n1")["metadata"]["uid"]
    kubelet.give(name, scenario.uuid(gpu), namespace="default")
    return uid


def labels_of(scrape, gpu):
    ((labels, _),) = scrape.series(USED, gpu=gpu)
    return labels


def test_a_pods_labels_are_added_and_replace_none_of_gpuvets(node, kubelet, cluster):
    counters = node.counters(USED, "DCGM_FI_DRIVER_VERSION, label", "DCGM_FI_DEV_XID_ERRORS", "DCGM_EXP_P2P_STATUS",
                             "DCGM_EXP_XID_ERRORS_COUNT", "DCGM_EXP_CLOCK_EVENTS_COUNT", "DCGM_EXP_GPU_HEALTH_STATUS")
    kubelet.give("train", scenario.uuid(0), namespace="default")
    plain = served(node, "-k", *counters)
    own = {key for name, labels, _ in plain.samples if name.startswith("DCGM") for key in labels}
    own |= {"pod_uid", "job", "instance", "9lives"}
    given = {"app.kubernetes.io/name": "llm", "a.b": "dot", "a-b": "dash", "empty": "", **dict.fromkeys(own, "mine")}
    uid = cluster.add_pod("train", labels=given, nodeName="n1")["metadata"]["uid"]
    # As the GPU operator passes them.
    node.env.update(DCGM_EXPORTER_KUBERNETES="true", DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS="true",
                    DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID="true", KUBERNETES_ENABLE_DRA="true")
    scrape = served(node, *counters, once_it_has="pod_uid")
    assert labels_of(scrape, 0) == {**labels_of(plain, 0), "pod_uid": uid, "app_kubernetes_io_name": "llm",
                                    "a_b": "dash", **{f"pod_label_{key}": "mine" for key in own}}
    assert labels_of(scrape, 1) == labels_of(plain, 1)
    # It also objects to names such as dcgm-exporter's modelName, and exits 3 for that.
    assert subprocess.run([PROMTOOL, "check", "metrics"], input=scrape.text, text=True,
                          capture_output=True).returncode in (0, 3)
    node.env["DCGM_EXPORTER_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX"] = r"kubernetes\.io/,^a\.b$"
    assert labels_of(served(node, *counters, once_it_has="pod_uid"), 0) == {
        **labels_of(plain, 0), "pod_uid": uid, "app_kubernetes_io_name": "llm", "a_b": "dot"}


def test_a_single_scrape_waits_for_a_kubelet_that_takes_a_second(node, kubelet, cluster):
    uid = start_pod(cluster, kubelet, "train", 0, {})
    kubelet.trouble = "late"
    assert pods(node.scrape_once("-k", "--kubernetes-enable-pod-uid"), "pod_uid") == {("0", None): uid}


def test_the_api_server_is_asked_when_the_pods_change_and_never_holds_up_a_sample(node, kubelet, cluster):
    def sample_again(*temperatures):
        for temperature in temperatures:
            node.sim.gpu(7, temperature=temperature)
            scrape = server.until(lambda scrape: scrape.value("DCGM_FI_DEV_GPU_TEMP", gpu=7) == temperature)
        return scrape

    before = len(cluster.requests_of_gpuvet())
    first = start_pod(cluster, kubelet, "train", 0, {"team": "red"})
    server = node.serve("-k", "-c", 100, "--kubernetes-enable-pod-labels", "--kubernetes-enable-pod-uid")
    server.until(lambda scrape: scrape.series(USED, pod_uid=first, team="red"))
    sample_again(58, 59)
    asked = wait_for(lambda: cluster.requests_of_gpuvet()[before:])
    sample_again(60, 61, 62, 63)
    # After the kubelet has missed its half second, the pods are new again.
    requests, outages = cluster.requests_of_gpuvet()[before:], server.log.read_text().count("kubelet is down")
    assert len(requests) <= len(asked) * (1 + outages) and "spec.nodeName%3Dn1" in asked[0][1]

    # Its successor has its name, and must not get its uid or labels while the API server is silent.
    cluster.call("DELETE", "/api/v1/namespaces/default/pods/train?gracePeriodSeconds=0")
    second = cluster.add_pod("train", labels={"team": "blue"}, nodeName="n1")["metadata"]["uid"]
    cluster.processes["kube-apiserver"].send_signal(signal.SIGSTOP)
    try:
        kubelet.answer.pod_resources[0].containers[0].devices[0].device_ids[0] = scenario.uuid(1)
        server.until(lambda scrape: pods(scrape) == {("1", None): "train"})
        assert not {"team", "pod_uid"} & labels_of(sample_again(70, 71), 1).keys()
    finally:
        cluster.processes["kube-apiserver"].send_signal(signal.SIGCONT)
    server.until(lambda scrape: scrape.series(USED, pod_uid=second, team="blue"))


def test_without_the_right_to_list_pods_only_their_labels_are_missing(node, kubelet, cluster):
    uid = start_pod(cluster, kubelet, "train", 0, {})
    cluster.make_pod_of(node, "n1", cluster.token_of("stranger"))
    server = node.serve("-k", "-c", 100, "--kubernetes-enable-pod-uid")
    scrape = server.until(lambda scrape: scrape.value("gpuvet_source_up", source="pod_metadata") == 0 and pods(scrape))
    assert "pod_uid" not in labels_of(scrape, 0)
    server.until_logged("forbidden")
    cluster.make_pod_of(node, "n1", cluster.token_of("exporter"))
    scrape = server.until(lambda scrape: scrape.series(USED, pod_uid=uid))
    assert scrape.value("gpuvet_source_up", source="pod_metadata") == 1


def test_the_kubeconfig_and_node_of_the_condition_serve_for_pods_too(node, kubelet, cluster):
    uid = start_pod(cluster, kubelet, "train", 0, {})
    cluster.make_pod_of(node, "elsewhere", cluster.token_of("stranger"))
    config = cluster.kubeconfig(node.folder / "kubeconfig", {"token": cluster.token_of("exporter")})
    server = node.serve("-k", "-c", 100, "--kubernetes-enable-pod-uid", "--node-condition", "--kubeconfig", config,
                        "--node", "n1")
    server.until(lambda scrape: scrape.series(USED, pod_uid=uid))


def test_a_claim_is_followed_through_the_nodes_newest_slice(node, kubelet, cluster):
    def publish(name, node_name, generation, devices):
        cluster.call("POST", "/apis/resource.k8s.io/v1/resourceslices", {"metadata": {"name": name}, "spec": {
            "driver": "gpu.nvidia.com", "nodeName": node_name,
            "pool": {"name": node_name, "generation": generation, "resourceSliceCount": 1},
            "devices": [{"name": device, "attributes": {key: {"string": text} for key, text in attributes.items()}}
                        for device, attributes in devices.items()]}})

    node.sim.partition(4, [(0, 7, "1g.10gb"), (1, 8, "1g.10gb")])
    mig = node.sim.values["gpu4.mig1.uuid"]
    publish("a-old", "n1", 1, {"gpu-0": {"type": "gpu", "uuid": scenario.uuid(0)}})
    publish("b-elsewhere", "n2", 1, {"gpu-0": {"type": "gpu", "uuid": scenario.uuid(1)}})
    publish("c-new", "n1", 2, {
        "gpu-0": {"type": "gpu", "uuid": scenario.uuid(2)},
        "gpu-4-mig": {"type": "mig", "uuid": mig, "parentUUID": scenario.uuid(4), "profile": "1g.10gb"}})
    for pod, device in (("one", "gpu-0"), ("two", "gpu-0"), ("slice", "gpu-4-mig"), ("unknown", "gpu-5")):
        kubelet.claim(pod, "n1", device)
    kubelet.claim("network", "n1", "gpu-0", driver="dra.net")
    kubelet.give("plugin", scenario.uuid(3))
    scrape = served(node, "-k", "--kubernetes-enable-dra", once_it_has="dra_claim_name")
    found = {labels["pod"]: labels for labels, _ in scrape.series(USED) if "pod" in labels}
    assert {pod: labels["gpu"] for pod, labels in found.items()} == dict(one="2", two="2", plugin="3", slice="4")
    assert {key: text for key, text in found["slice"].items() if key.startswith(("dra_", "GPU_I_ID"))} == {
        "dra_claim_name": "slice-claim", "dra_claim_namespace": "ml", "dra_driver_name": "gpu.nvidia.com",
        "dra_pool_name": "n1", "dra_device_name": "gpu-4-mig", "dra_mig_profile": "1g.10gb",
        "dra_mig_device_uuid": mig, "GPU_I_ID": "8"}
    assert found["one"]["dra_device_name"] == "gpu-0" and "dra_mig_profile" not in found["one"]
    assert pods(served(node, "-k")) == {("3", None): "plugin"}
