"""What users stored with format version 1 opens, gives the same results, and resumes."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

from mel_ray import Linker
from mel_ray.hashes import text_hash
from mel_ray.names import keys, terms
from mel_ray.records.documents import parse_document
from tests.conftest import build_index
from tests.samples import answers, read_lines, rows, write_lines

FROZEN = Path(__file__).parent / "fixtures" / "version-1"
EXACT = ("--set", "precision=float32")


@pytest.fixture(params=["in place", "moved"])
def stored(request, tmp_path):
    """A copy whose records name either its own paths, or ones that are gone."""
    copy = shutil.copytree(FROZEN, tmp_path / "copy")
    for file in copy.rglob("*.json"):
        home = copy if request.param == "in place" else tmp_path / "gone"
        if "/tmp/version-1" in (text := file.read_text()):
            file.write_text(text.replace("/tmp/version-1", str(home)))
    return copy


def test_keys_and_terms_are_unchanged():
    for expected in read_lines(FROZEN / "expected" / "keys.jsonl"):
        name, native = expected["name"], keys.native_key(expected["name"])
        roman = keys.roman_key(native)
        assert expected == {
            "name": name,
            "native": native,
            "roman": roman,
            "script": keys.script_of(native),
            "id_hash": text_hash(name),
            "exact": terms.whole_terms([native]).tolist(),
            "variants": terms.variants([roman], True).values.tolist(),
            "grams": terms.grams([native], [roman]).values.tolist(),
            "name_words": terms.name_words([roman]).values.tolist(),
            "text_words": terms.FoldedTexts.of([name]).words().values.tolist(),
        }


@pytest.mark.parametrize("model", ["priors", "trained"])
def test_features_and_links_are_reproduced(tmp_path, model):
    index = FROZEN / "index"
    if model == "trained":
        index = build_index(
            tmp_path, FROZEN / "inputs" / "entities.jsonl", FROZEN / "model-trained", precision="float32"
        )
    linker = Linker.load(index, precision="float32")
    frozen, records = (
        read_lines(FROZEN / "expected" / f"links-{model}.jsonl"),
        read_lines(FROZEN / "inputs" / "probe.jsonl"),
    )
    # A model of version 1 has no detector of its own, so the raw text gets the spans that were found then.
    found = [{key: link[key] for key in ("start", "end")} for link in frozen if link["doc_id"] == "raw"]
    documents = [parse_document(record | {"mentions": record["mentions"] or found}) for record in records]
    candidates = linker.candidates(documents, linker.priors)
    inputs = linker.rerank_inputs(candidates, linker.ranker.local, linker.ranker.groups, "auto")
    expected = load_file(FROZEN / "expected" / f"features-{model}.safetensors")
    assert candidates.mention_index[inputs.chosen].tolist() == expected.pop("mention_index").tolist()
    assert candidates.column("id_hash")[inputs.chosen].tolist() == expected.pop("id_hash").tolist()
    for key, values in expected.items():
        level, name = key.split("/")
        found = (inputs.features.pairs if level == "pair" else inputs.features.mentions)[name]
        # Name features are cached in 16 bits, so another CPU's rounding can move them by a step.
        np.testing.assert_allclose(found, values, atol=0.02, err_msg=name)

    links = rows(linker.link_documents(documents))
    for link, old in zip(links, frozen, strict=True):
        best = link.pop("candidates")[0]
        assert list(best.values()) == pytest.approx(old.pop("candidates")[0], abs=0.005)
        assert {key: link[key] for key in old} == pytest.approx(old, abs=0.005)


def test_a_model_builds_an_index_and_is_trained_further(cli, tmp_path):
    kb, labelled = FROZEN / "inputs" / "entities.jsonl", FROZEN / "inputs" / "labelled.jsonl"
    cli("train", labelled, "--kb", kb, "--model", FROZEN / "model-trained", "--steps", 2, "--out", tmp_path / "model")
    for model in (FROZEN / "model-priors", tmp_path / "model"):
        linker = Linker.load(build_index(tmp_path / f"of-{model.name}", kb, model))
        assert linker.priors and linker.link_text("Mira Okonkwo", spans=[(0, 12)])["entity_id"].to_pylist() == ["H1"]


def test_an_updated_index_takes_another_update(cli, tmp_path):
    index = shutil.copytree(FROZEN / "index", tmp_path / "index")
    cli("update", index, "--add", write_lines(tmp_path / "new.jsonl", [{"id": "N2", "name": "Whyx Junction"}]))
    gone = next(entity["name"] for entity in read_lines(FROZEN / "inputs" / "entities.jsonl") if entity["id"] == "P4")
    names = {"Whyx Junction": "N2", "Quixwell Harbour": "N1", "Yewjax Cross": "P3", "Gate 12": "007", gone: "NIL"}
    linker = Linker.load(index)
    assert {name: linker.link_text(name, spans=[(0, len(name))])["entity_id"][0].as_py() for name in names} == names


def test_finished_links_are_read_and_take_a_new_file(cli, stored):
    inputs, out = stored / "inputs", stored / "links-finished"
    before = rows(out)
    assert "Wrote 67 links" in cli("export", out, "--out", stored / "links.csv").out
    command = ["link", inputs / "finished", "--kb", inputs / "entities.jsonl", "--model", "none", "--keep", "shelf"]
    command += ["--out", out, "--set", "part_kib=2", *EXACT]
    assert "Nothing new" in cli(*command).out and rows(out) == before
    (inputs / "finished" / "more.csv").write_text("id,mention,shelf\nzz,Cairo,9\n")
    assert "34 read = 33 linked + 0 empty + 1 rejected" in cli(*command).out
    assert rows(out)[:-1] == before and answers(out)[-1] == ("zz", 0, 5, "A1")


def test_half_finished_links_resume(cli, stored):
    out = stored / "links-half"
    finished = {file: file.read_bytes() for file in out.glob("*.parquet")}
    cli("link", stored / "inputs" / "half", "--index", stored / "index", "--out", out, "--set", "part_kib=2", *EXACT)
    assert answers(out) == [tuple(link.values()) for link in read_lines(FROZEN / "expected" / "links-half.jsonl")]
    assert all(file.read_bytes() == content for file, content in finished.items())
    assert len({tuple(pq.read_schema(file).names) for file in out.glob("*.parquet")}) == 1


def test_inputs_that_changed_before_the_upgrade_keep_their_rows_once(cli, stored):
    inputs, out = stored / "inputs", stored / "links-finished"
    before, sheet, news = answers(out), inputs / "finished" / "sheet.csv", inputs / "finished" / "news.jsonl"
    sheet.with_suffix(".csv.gz").write_bytes(gzip.compress(sheet.read_bytes()))
    for gone in (sheet, inputs / "finished" / "note-1.txt"):
        gone.unlink()
    if str(news) in (out / "_manifest.json").read_text():
        write_lines(news, read_lines(news)[:-1])
    command = ["link", inputs / "finished", "--kb", inputs / "entities.jsonl", "--model", "none", "--keep", "shelf"]
    for _ in range(2):
        cli(*command, "--out", out, *EXACT)
        assert answers(out) == before
