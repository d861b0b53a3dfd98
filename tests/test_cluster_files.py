"""The files that start clusters, as Ray reads them, and what a job makes of their nodes."""

import math
from pathlib import Path
from typing import Literal

import kubernetes_validate
import pytest
import ray
import yaml
from pydantic import BaseModel, ConfigDict
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

from mel_ray.distributed import nodes
from mel_ray.distributed.resources import Node, plan_resources
from mel_ray.errors import MelRayError
from mel_ray.settings import TrainSettings

ROOT = Path(__file__).parents[1]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_the_cluster_file_is_valid_pinned_and_closed():
    validate_config(config := prepare_config(read("cluster.yaml")))
    assert f"ray=={ray.__version__}" in (ROOT / "constraints.txt").read_text()
    assert "constraints.txt" in str(config["worker_setup_commands"]) and "nightly" not in str(config)
    head, worker = config["head_start_ray_commands"][-1], config["worker_start_ray_commands"][-1]
    assert config["auth_mode"] == "token" and "--dashboard-host=127.0.0.1" in head
    assert "--disable-usage-stats" in head and "--disable-usage-stats" in worker
    profiles = {each["node_config"]["IamInstanceProfile"]["Name"] for each in config["available_node_types"].values()}
    made = (each["Properties"] for each in read("jobs/cluster/aws-roles.yaml")["Resources"].values())
    assert profiles <= {each.get("InstanceProfileName") for each in made}


def test_the_training_job_fits_the_nodes_that_the_cluster_file_may_start():
    startable = nodes.startable_nodes(prepare_config(read("cluster.yaml")))
    assert startable == [Node(cpus=48, gpus=4, memory=math.inf, count=2)]
    settings = TrainSettings(**read("jobs/train.yaml"))
    assert plan_resources(settings, startable).workers == 8
    with pytest.raises(MelRayError, match="one whole GPU"):
        plan_resources(settings.model_copy(update={"gpus_per_worker": 0.5}), startable)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


# The fields of KubeRay's ray.io/v1 schema that the manifest uses.
class Group(Strict):
    template: dict
    rayStartParams: dict[str, str] = {}


class WorkerGroup(Group):
    groupName: str
    replicas: int = 0
    minReplicas: int
    maxReplicas: int


class AutoscalerOptions(Strict):
    version: Literal["v1", "v2"]
    idleTimeoutSeconds: int


class RayClusterSpec(Strict):
    rayVersion: str
    authOptions: dict[Literal["mode"], Literal["disabled", "token"]]
    enableInTreeAutoscaling: bool
    autoscalerOptions: AutoscalerOptions
    headGroupSpec: Group
    workerGroupSpecs: list[WorkerGroup]


def test_the_kuberay_manifest_follows_the_schemas_of_kuberay_and_kubernetes():
    manifest = read("jobs/cluster/kuberay.yaml")
    assert (manifest["apiVersion"], manifest["kind"]) == ("ray.io/v1", "RayCluster")
    spec = RayClusterSpec.model_validate(manifest["spec"])
    for group in (spec.headGroupSpec, *spec.workerGroupSpecs):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": manifest["metadata"]} | group.template
        assert kubernetes_validate.validate(pod, "1.35", strict=True)


@pytest.mark.slow
def test_the_roles_are_a_valid_template():
    import cfnlint.api

    assert cfnlint.api.lint((ROOT / "jobs/cluster/aws-roles.yaml").read_text()) == []


def test_the_kuberay_manifest_tells_jobs_what_its_autoscaler_sees(monkeypatch):
    manifest = read("jobs/cluster/kuberay.yaml")
    assert manifest["spec"]["rayVersion"] == ray.__version__
    (variable,) = manifest["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"]
    monkeypatch.setenv(variable["name"], variable["value"])
    manifest["metadata"]["namespace"] = "default"
    assert nodes._autoscaler_nodes() == nodes.startable_nodes(_derive_autoscaling_config_from_ray_cr(manifest)) != []


@pytest.mark.parametrize(
    "value", ["16", "{a: {CPU: 16}}", "{a: {resources: {CPU: 16}}}", "{a: {resources: {CPU: x}, max_workers: 1}}", "{"]
)
def test_node_types_that_cannot_be_read_are_shown_how_to_write(monkeypatch, value):
    monkeypatch.setenv(nodes.NODE_TYPES, value)
    with pytest.raises(MelRayError, match="Write it like"):
        nodes._autoscaler_nodes()


def test_the_overall_limit_on_nodes_goes_to_the_largest():
    types = {name: {"resources": {"CPU": cpus}, "max_workers": 3} for name, cpus in (("small", 2), ("large", 8))}
    startable = nodes.startable_nodes({"available_node_types": types, "max_workers": 4})
    assert [(node.cpus, node.count) for node in startable] == [(8, 3), (2, 1)]
