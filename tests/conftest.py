import logging
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from mel_ray.cli.app import main
from mel_ray.distributed.nodes import this_machine
from mel_ray.distributed.runtime import embedded_ray
from mel_ray.jobs.index import run_index
from mel_ray.linker import Linker
from mel_ray.process import use_threads
from mel_ray.settings import FAST_MODEL, IndexSettings
from tests import samples

use_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if {"shared_ray", "cluster"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@dataclass
class Ran:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `mel-ray` in this process, and checks its exit code."""

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["mel-ray", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        ran = Ran(ended.value.code, *capsys.readouterr())
        assert ran.code == code, ran.out + ran.err
        return ran

    yield run
    logging.getLogger("mel_ray").handlers.clear()  # Its handler writes to this test's capture.
    logging.getLogger("mel_ray").propagate = True


@pytest.fixture(scope="session")
def shared_ray():
    with embedded_ray(this_machine()):
        yield


def build_index(folder, entities, model="none", **settings):
    """Without Ray, by the same stages. `entities` is a file, or their records."""
    file = entities if isinstance(entities, Path) else samples.write_lines(folder / "entities.jsonl", entities)
    run_index(IndexSettings(entities=[str(file)], out=str(folder / "index"), model=str(model), **settings))
    return folder / "index"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return samples.tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def places():
    return samples.made_up_places(300)


@pytest.fixture(scope="session")
def places_index(tmp_path_factory, places):
    return build_index(tmp_path_factory.mktemp("places"), places, shards=2)


@pytest.fixture(scope="session")
def example_index(tmp_path_factory):
    return build_index(tmp_path_factory.mktemp("example"), samples.EXAMPLES / "entities.jsonl", FAST_MODEL)


@pytest.fixture(scope="session")
def linker(example_index):
    return Linker.load(example_index)
