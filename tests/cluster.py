"""A real Ray cluster of a head and a second node, in a network namespace where it can reach nothing else."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.s3_store import environment_for

ADDRESS = "http://127.0.0.1:8265"
S3_PORT = 9000
_TOOLS = Path(sys.executable).parent
_UNSHARE = ["unshare", "--net", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
_FAKE_HEAD = {
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",  # As `ray up` does.
    "RAY_CLOUD_INSTANCE_ID": "f" * 51 + "00000",
    "RAY_NODE_TYPE_NAME": "ray.head.default",
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
}


def why_not_isolated():
    """None if this machine can make a network namespace."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        return "it needs unshare, nsenter and ip, to keep Ray off the network"
    tried = subprocess.run([*_UNSHARE, "ip", "link", "set", "lo", "up"], capture_output=True, text=True)
    return f"this machine cannot isolate the network: {tried.stderr.strip()}" if tried.returncode else None


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.05)
    return found


def family(process):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return []


def title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)


AUTOSCALED = {
    "cluster_name": "fake",
    "max_workers": 2,
    "idle_timeout_minutes": 0.2,
    "provider": {
        # By its own name, the provider needs a file that Ray's wheel lacks.
        "type": "external", "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True, "disable_node_updaters": True, "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 1, "object_store_memory": 10**8}, "node_config": {}, "max_workers": 2},
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{when}_commands": [] for when in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
}  # fmt: skip
"""Ray's own autoscaler, with the provider that starts each node as processes of this machine."""


class Cluster:
    def __init__(self, autoscaled=False):
        self._autoscaled = autoscaled

    def __enter__(self):
        self.home = Path(tempfile.mkdtemp(prefix="mel-", dir="/tmp"))
        (config := self.home / "ray_bootstrap_config.yaml").write_text(
            json.dumps(AUTOSCALED if self._autoscaled else {})
        )
        self.token, self.nodes, self._started = secrets.token_hex(16), [], 0
        self.environment = (
            os.environ
            | environment_for(S3_PORT)
            | {
                "HOME": str(self.home),
                "PATH": f"{_TOOLS}{os.pathsep}{os.environ['PATH']}",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": self.token,
                "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # A second node is refused without it.
                # Notices a lost node in seconds rather than in half a minute.
                "RAY_health_check_period_ms": "1000",
            }
        )
        self._namespace = subprocess.Popen(
            [*_UNSHARE, "sh", "-c", "ip link set lo up; echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._namespace.stdout.readline()
        try:
            head = ["--head", "--disable-usage-stats", "--port=6379", f"--temp-dir={self.home}/ray"]
            if self._autoscaled:
                self.environment |= _FAKE_HEAD
                self._start(*head, "--num-cpus=0", f"--autoscaling-config={config}")
            else:
                self._start(*head)
                self.add_node()
            wait_for(lambda: ":8265 " in self.shell("ss", "-ltn"), "the Jobs API", seconds=60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        kill(self.processes())
        for process in (*self.nodes, self._namespace):
            process.kill()
            process.communicate()
        shutil.rmtree(self.home, ignore_errors=True)

    def _inside(self, *command):
        user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={self._namespace.pid}", "--net", "--mount", *user, *map(str, command)]

    def _start(self, *options):
        self._started += 1
        log = self.home / f"node-{self._started}.log"
        command = [
            "ray",
            "start",
            "--block",
            "--num-cpus=1",
            "--node-ip-address=127.0.0.1",
            "--object-store-memory=100000000",
        ]
        command += [
            "--dashboard-agent-listen-port=0",
            f"--min-worker-port={10000 + 500 * self._started}",
            f"--max-worker-port={10499 + 500 * self._started}",
        ]
        with log.open("w") as output:
            node = subprocess.Popen(
                self._inside(*command, *options), env=self.environment, stdout=output, stderr=output
            )
        self.nodes.append(node)
        wait_for(lambda: "runtime started" in log.read_text() or node.poll() is not None, "a node")
        assert node.poll() is None, log.read_text()

    def add_node(self, *options):
        self._start("--address=127.0.0.1:6379", *options)

    def lose_node(self):
        node = self.nodes.pop()
        kill(family(node))
        node.wait()

    def processes(self, named=""):
        return [process for node in self.nodes for process in family(node) if named in title(process)]

    def start(self, *arguments, **environment):
        command = self._inside(_TOOLS / "mel-ray", *arguments, "--address", ADDRESS)
        return subprocess.Popen(
            command, env=self.environment | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def run(self, *arguments, code=0, **environment):
        client = self.start(*arguments, **environment)
        output = client.communicate(timeout=600)[0]
        assert client.returncode == code, output
        return output

    def start_module(self, *arguments):
        command, root = self._inside(sys.executable, "-m", *arguments), str(Path(__file__).parents[1])
        environment = self.environment | {"PYTHONPATH": root}
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def shell(self, *command):
        return subprocess.run(
            self._inside(*command), env=self.environment, check=True, capture_output=True, text=True
        ).stdout
