"""The command line, job files, and `mel-ray` as a process of its own."""

import http.server
import ipaddress
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from mel_ray.settings import JOBS
from tests import samples
from tests.cluster import family, wait_for

ROOT = Path(__file__).parents[1]
MEL_RAY = Path(sys.executable).parent / "mel-ray"


def test_help_loads_neither_ray_nor_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mel_ray", "link", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in loaded and not {"ray", "torch", "faiss"} & loaded


def test_a_small_job_never_imports_ray_and_loads_its_encoder_once(tmp_path, tiny_model):
    script = """
import sys
from mel_ray.cli.app import app
from mel_ray.encoder import folders
loads, load = [], folders.load_encoder
folders.load_encoder = lambda *arguments: loads.append(arguments) or load(*arguments)
app(standalone_mode=False)
print(len(loads), "ray" in sys.modules)
"""
    link = ["link", samples.EXAMPLES / "documents.jsonl", "--kb", samples.EXAMPLES / "entities.jsonl"]
    output = subprocess.check_output(
        [sys.executable, "-c", script, *link, "--model", tiny_model, "--out", tmp_path], text=True
    )
    assert output.endswith("1 False\n") and samples.rows(tmp_path)


def test_a_flag_beats_the_file_and_an_unknown_key_is_an_error(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.yaml").write_text("documents: 007\nkb: [k]\nout: o\nnil-rate: 0.3\ntop_k: 5\noverwrite: true\n")
    shown = yaml.safe_load(cli("link", "--config", "job.yaml", "--top-k", 7, "--index", "i", "--dry-run").out)
    assert (shown["documents"], shown["nil_rate"], shown["top_k"], shown["overwrite"]) == (
        [f"{tmp_path}/007"],
        0.3,
        7,
        True,
    )
    assert (shown["index"], shown["kb"]) == (f"{tmp_path}/i", [])
    assert "Did you mean 'workers'" in cli("link", "--config", "job.yaml", "--set", "wokers=2", code=1).err
    assert "'nil_rate' is 1.5" in cli("link", "--config", "job.yaml", "--nil-rate", 1.5, code=1).err
    assert "either --index INDEX or --kb" in cli("link", "d", "--out", "o", code=1).err


JOB_FILES = sorted(file for file in ROOT.glob("jobs/**/*.yaml") if file.parent.name != "cluster")


@pytest.mark.parametrize("file", JOB_FILES, ids=lambda file: str(file.relative_to(ROOT)))
def test_every_job_file_is_valid(cli, file):
    assert (
        "# Needs"
        in cli(file.stem.partition("-")[0], "--config", file, "--dry-run", "--address", "http://127.0.0.1:8265").out
    )


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text()
    assert [name for job in JOBS.values() for name in job.model_fields if f"`{name}`" not in page] == []


@pytest.mark.slow
def test_a_cluster_with_another_ray_and_then_a_dead_one():
    def error_of(command):
        done = subprocess.run([MEL_RAY, *command], env=os.environ | {"RAY_AUTH_MODE": "disabled"}, capture_output=True)
        assert done.returncode == 1
        return done.stderr.decode()

    class OldRay(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"version": "4", "ray_version": "2.40.0"}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), OldRay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ["index", "kb.csv", "--out", "o", "--address", f"http://127.0.0.1:{server.server_port}"]
        assert "runs Ray 2.40.0" in error_of(command)
        server.shutdown()
    assert "Nothing answers at" in error_of(command)


def is_loopback(address):
    parsed = ipaddress.ip_address(address.ip)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def running(processes):
    with suppress(psutil.NoSuchProcess):
        return [one for one in processes if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]
    return running(processes)


@pytest.mark.slow
def test_the_embedded_ray_stays_on_loopback_dies_with_the_job_and_resumes(tmp_path, places, places_index):
    documents, out = samples.made_up_documents(places, 2000), tmp_path / "links"
    command = [
        MEL_RAY,
        "link",
        samples.write_lines(tmp_path / "d.jsonl", documents),
        "--index",
        places_index,
        "--out",
        out,
        "--set",
        "part_kib=8",
        "--workers",
        "2",
    ]
    job = subprocess.Popen(command)
    wait_for(lambda: list(out.glob("*.parquet")), "a part")
    orphans, started = family(job), []
    sockets = [one for one in psutil.net_connections("tcp") if one.pid in {process.pid for process in orphans}]
    job.kill()
    job.wait()
    assert sockets and all(is_loopback(end) for one in sockets for end in (one.laddr, one.raddr) if end)
    assert not (out / "_manifest.json").exists()
    kept = {file: file.stat().st_mtime_ns for file in out.glob("*.parquet")}

    job = subprocess.Popen(command)
    wait_for(lambda: started.extend(family(job)) or time.sleep(0.5) or job.poll() is not None, "the rerun")
    assert job.returncode == 0 and running(set(started)) == []
    assert [row[:2] for row in samples.answers(out)] == sorted(
        (one["id"], m["start"]) for one in documents for m in one["mentions"]
    )
    assert all(file.stat().st_mtime_ns == stamp for file, stamp in kept.items())
    # Two of Ray's agents take about a minute to notice a `kill -9`.
    wait_for(lambda: not running(orphans), "the killed job's processes to end")
