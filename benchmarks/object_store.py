"""Linking from and to S3 with 20 ms added to each request, against a local disk: python -m benchmarks.object_store DATA

The server is moto's, on loopback, and takes its own time from the same cores. The index is on the local disk, as it is
once a node has fetched it.
"""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import typer
from pyarrow import fs

from benchmarks.commands import mel_ray
from recipes.workspace import DEFAULT_WORK, Workspace, markdown
from tests.s3_store import Store, environment_for

_LATENCY_SECONDS = 0.02


def main(data: Path, work: Path = DEFAULT_WORK, encoder: str = "names") -> None:
    """Names alone are the fastest, and so the hardest case."""
    os.environ.update(environment_for(0))
    index, store, requests = Workspace(data, work).index("wikidata", encoder).place, Store(), Counter()
    os.environ.update(store.environment)
    fs.copy_files(str(data / "wikipedia"), "bucket/documents", destination_filesystem=store.files)
    store.is_down = lambda request: requests.update([request["REQUEST_METHOD"]]) or time.sleep(_LATENCY_SECONDS)
    with tempfile.TemporaryDirectory() as links:
        local = mel_ray("link", data / "wikipedia", "--index", index, "--out", links).seconds
    remote = mel_ray("link", "s3://bucket/documents", "--index", index, "--out", "s3://bucket/links").seconds
    print(markdown(["seconds, local", "on S3", "ratio", "requests"], [[local, remote, remote / local, dict(requests)]]))


if __name__ == "__main__":
    typer.run(main)
