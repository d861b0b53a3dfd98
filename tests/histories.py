"""Random histories of a corpus and its links: python -m tests.histories --count 1000

Between runs, inputs are added, copied, compressed, renamed, appended to, mended, rotated and removed, and the index is
updated. Runs are interrupted at any write, and meet transport errors. After each run, no document may have its rows twice
or stale, and no foreign file may have changed. After each that ends well, no document may be missing.
"""

import gzip
import json
import logging
import random
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import typer
from pyarrow import fs

from mel_ray.errors import TransportError
from mel_ray.jobs.link import run_link
from mel_ray.jobs.update import update_index
from mel_ray.records.columns import ReadOptions
from mel_ray.settings import LinkSettings
from mel_ray.storage.location import Location
from tests import samples
from tests.conftest import build_index

PLACES = samples.made_up_places(20)
STEPS = 8


class Interrupted(BaseException):
    pass


class Flaky:
    """The local disk as an object store whose requests sometimes fail."""

    def __init__(self, target, fail):
        self._target, self._fail = target, fail

    def __getattr__(self, name):
        def request(*arguments):
            if name != "size":
                self._fail()
            answer = getattr(self._target, name)(*arguments)
            return Flaky(answer, self._fail) if name == "open_input_file" else answer

        return request


class History:
    def __init__(self, folder, seed):
        self.rng, self.folder, self.corpus, self.out = random.Random(seed), folder, folder / "corpus", folder / "links"
        self.remote, self.log = self.rng.random() < 0.4, []
        self.index = build_index(folder, PLACES)
        self.files = {}
        """By name: its documents, each a dict of key, version and whether it is broken."""
        self.linked, self.kept, self.allowed, self.edited = {}, set(), set(), set()
        """Files as of the last good run; documents of removed files that must stay, and that may; edited keys."""
        self.names = iter(range(10_000))
        self.foreign = [self.out / "_inputs" / "a.json", self.out / "_rejects" / "b.jsonl", self.index / "shards" / "c"]
        for file in self.foreign:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("mine")
        self.corpus.mkdir()

    def _documents(self, most):
        count = self.rng.randint(1, most)
        return [{"key": f"d{next(self.names)}", "version": 0, "broken": self.rng.random() < 0.1} for _ in range(count)]

    def _write(self, name, documents):
        def row(document):
            text = f"in {PLACES[int(document['key'][1:]) % len(PLACES)]['name']}"
            end = 0 if document["broken"] else len(text)
            return {"tag": f"{document['key']}/{document['version']}", "text": text, "start": 3, "end": end}

        if ".csv" in name:
            lines = ["tag,text,start,end", *(",".join(map(str, row(document).values())) for document in documents)]
        else:
            lines = [json.dumps({"id": document["key"]} | row(document)) for document in documents]
        content = "".join(f"{line}\n" for line in lines).encode()
        (self.corpus / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        self.files[name] = documents

    def _new_name(self, like):
        return f"{self.rng.choice('amz')}{next(self.names)}.{like.partition('.')[2]}"

    def _move(self, name, new):
        self._write(new, self.files.pop(name))
        (self.corpus / name).unlink()
        if name in self.linked:
            self.linked[new] = self.linked.pop(name)

    def add(self, _):
        documents = self._documents(self.rng.choice([4, 30]))
        documents += [document | {"broken": False} for _ in range(3) for document in self._documents(1)]
        self._write(self._new_name(self.rng.choice([".jsonl", ".jsonl", ".csv"])), documents)

    def copy(self, name):
        # A table without ids would be new documents under its new name.
        if ".csv" not in name:
            self._write(self._new_name(name), self.files[name])

    def compress(self, name):
        self._move(name, name.removesuffix(".gz") if name.endswith(".gz") else f"{name}.gz")

    def rename(self, name):
        self._move(name, self._new_name(name))

    def append(self, name):
        self._write(name, self.files[name] + self._documents(12))

    def mend(self, name):
        documents = list(self.files[name])
        broken = [number for number, document in enumerate(documents) if document["broken"]]
        if broken or ".csv" not in name:
            old = documents[number := self.rng.choice(broken or range(len(documents)))]
            documents[number] = old | ({"broken": False} if broken else {"version": next(self.names) + 1})
            self.edited.add(old["key"])
            self._write(name, documents)

    def remove(self, name):
        self.kept |= self._tags(self.linked.pop(name, ()))
        self.allowed |= self._tags(self.files.pop(name)) | self.seen_tags
        (self.corpus / name).unlink()

    def rotate(self, name):
        self.rng.choice([self.rename, self.remove])(name)
        self._write(name, [document | {"broken": False} for document in self._documents(10) + self._documents(1)])

    def update(self, _):
        added = samples.write_lines(self.folder / "added.jsonl", [{"id": f"N{next(self.names)}", "name": "Whyx"}])
        with self._interrupted(), suppress(Interrupted):
            update_index(Location.of(self.index), [str(added)], [], ReadOptions())

    @staticmethod
    def _tags(documents):
        return {f"{document['key']}/{document['version']}" for document in documents if not document["broken"]}

    def _interrupted(self, chance=0.35):
        stack, left = ExitStack(), [self.rng.randrange(14) if self.rng.random() < chance else float("inf")]

        def counted(method):
            def call(place):
                left[0] -= 1
                if left[0] < 0:
                    raise Interrupted
                return method(place)

            return call

        for name in ("writing", "delete"):
            stack.enter_context(patch.object(Location, name, counted(getattr(Location, name))))
        return stack

    def _link(self, disturbed):
        """Whether it ended well."""
        rate, patience = self.rng.choice([0, 0.01, 0.2]) * disturbed, self.rng.choice([0, 120])

        def fail():
            if self.rng.random() < rate:
                raise OSError("AWS Error SLOW_DOWN (HTTP status 503)")

        documents = f"flaky://store{self.corpus}" if self.remote else str(self.corpus)
        settings = LinkSettings(documents=documents, index=str(self.index), out=str(self.out), keep=["tag"], part_kib=1)
        with (
            self._interrupted(0.35 * disturbed),
            patch("mel_ray.storage.location.file_system", lambda _: (Flaky(fs.LocalFileSystem(), fail), "")),
            patch("mel_ray.storage.remote.PATIENCE_SECONDS", patience),
            patch("time.sleep"),
            suppress(Interrupted, TransportError),
        ):
            return run_link(settings)
        return None

    def _check(self, summary):
        parts = list(self.out.glob("*.parquet"))
        found = Counter(tag for part in parts for tag in pq.read_table(part)["tag"].to_pylist())
        present = {tag for documents in self.files.values() for tag in self._tags(documents)}
        assert [tag for tag, count in found.items() if count > 1] == [], self.log
        assert all(file.read_text() == "mine" for file in self.foreign), self.log
        assert sorted(file.name for file in self.corpus.iterdir()) == sorted(self.files), self.log
        self.seen_tags = set(found)
        if summary:
            kept = {tag for tag in self.kept if tag.partition("/")[0] not in self.edited}
            assert present <= set(found), (present - set(found), self.log)
            assert kept <= set(found), (kept - set(found), self.log)
            assert set(found) - present - self.kept - self.allowed == set(), self.log
            assert summary.totals["mentions"] == len(found), self.log
            self.linked = dict(self.files)
        else:
            # A changed file that was being linked again is unfinished, and may lack rows if it is then removed.
            for name, old in self.linked.items():
                if self.files[name][: len(old)] != old:
                    self.edited |= {document["key"] for document in old}

    def run(self):
        self.seen_tags = set()
        steps = [
            self.add,
            self.copy,
            self.compress,
            self.rename,
            self.append,
            self.mend,
            self.mend,
            self.remove,
            self.rotate,
            self.update,
        ]
        for _ in range(STEPS):
            for _ in range(self.rng.randint(1, 2)):
                step, name = (
                    (self.rng.choice(steps), self.rng.choice(sorted(self.files))) if self.files else (self.add, "")
                )
                self.log.append(f"{step.__name__} {name}")
                step(name)
            if not self.files:
                self.add("")
            self.log.append("linked" if (summary := self._link(disturbed=True)) else "cut short")
            self._check(summary)
        summary = self._link(disturbed=False)
        assert summary
        self._check(summary)


def main(count: int = 1000, seed: int = 0):
    logging.disable(logging.WARNING)
    for number in range(seed, seed + count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                History(Path(folder), number).run()
            except AssertionError as error:
                raise SystemExit(f"The history with seed {number} failed: {error}") from error
    print(f"All {count:,} histories passed.")


if __name__ == "__main__":
    typer.run(main)
