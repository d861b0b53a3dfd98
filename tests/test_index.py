import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mel_ray import Linker, MelRayError
from mel_ray.clustering.nil import NilName, cluster
from mel_ray.index.build import default_shards
from mel_ray.index.postings import Postings, offer
from mel_ray.index.shard import Hits, VectorQuery
from mel_ray.index.sharded import merge_hits
from mel_ray.index.vectors.quantised import as_vectors, dequantise, quantise
from mel_ray.index.vectors.search import VectorSearch
from mel_ray.index.vectors.writer import write_index
from mel_ray.jobs import shards as shard_stages
from mel_ray.model.folder import Model
from mel_ray.names.name_model import NameModel, Spelling
from mel_ray.records.links import SOURCE_BITS
from tests import samples
from tests.conftest import build_index
from tests.samples import read_lines, write_lines


def entity_of(linker, name):
    return linker.link_text(name, spans=[(0, len(name))])["entity_id"][0].as_py()


def best(offers, k):
    hits = Hits.empty(1, k)
    for entity, score in offers:
        offer(hits.entities[0], hits.scores[0], entity, np.float32(score))
    return hits


@pytest.mark.parametrize("seed", range(25))
def test_merged_shards_give_what_one_sorted_list_gives(seed):
    rng = random.Random(seed)
    k, count = rng.randint(1, 12), rng.randint(2, 30)
    offers = [(rng.randrange(count), rng.randint(-2, 4) / 4) for _ in range(rng.randrange(40))]
    firsts = [0, *sorted(rng.sample(range(1, count), rng.randrange(min(count, 5))))]
    bounds = zip(firsts, [*firsts[1:], count], strict=True)
    merged = merge_hits([best([(e - a, s) for e, s in offers if a <= e < b], k) for a, b in bounds], firsts)
    expected = list(dict.fromkeys(entity for entity, _ in sorted(offers, key=lambda one: (-one[1], one[0]))))
    assert merged.entities[0].tolist() == (expected + [-1] * k)[:k]


@pytest.mark.parametrize(("clusters", "spread"), [(40, 0.7), (4, 0.15), (6000, 1)])
def test_compressed_search_has_the_recall_that_it_reports(tmp_path, clusters, spread):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(clusters, 64))
    points = centres[rng.integers(clusters, size=6100)] + spread * rng.normal(size=(6100, 64))
    codes, queries = quantise(points[100:].astype(np.float32)), dequantise(quantise(points[:100].astype(np.float32)))
    about = write_index(codes, tmp_path / "index", compressed=True)
    rows = VectorSearch(tmp_path / "index", about.params, ()).search(queries, 100)
    exact = np.argsort(-queries @ dequantise(codes).T)[:, :100]
    recall = np.mean([np.isin(wanted, found).mean() for wanted, found in zip(exact, rows, strict=True)])
    assert about.type.startswith("IVF") and recall >= 0.95 and recall == pytest.approx(about.recall_at_100, abs=0.03)


def test_a_repeated_id_is_named_with_both_places(tmp_path, places):
    with pytest.raises(MelRayError, match=r"'P1' is repeated: .*record 2 and .*record 301"):
        build_index(tmp_path, [*places, places[1]])


def test_a_bad_entity_is_set_aside_and_many_are_an_error(tmp_path, places):
    index = build_index(tmp_path, [*places, {"id": "nameless"}])
    assert [one["record"] for one in read_lines(index / "_rejects.jsonl")] == [301]
    with pytest.raises(MelRayError, match=r"over the budget.*--column name="):
        build_index(tmp_path, [{"id": "1", "label": "Oslo"}])


def test_a_failed_rebuild_keeps_the_old_index_and_its_encoding(tmp_path, places, monkeypatch):
    index = build_index(tmp_path, places[:10])

    def full_disk(plan):
        raise MelRayError("No space left")

    with monkeypatch.context() as patch, pytest.raises(MelRayError, match="No space"):
        patch.setattr(shard_stages, "write_shard", full_disk)
        build_index(tmp_path, places)
    assert entity_of(Linker.load(index), places[3]["name"]) == "P3"
    monkeypatch.delattr(Model, "load_name_model")
    build_index(tmp_path, places)
    monkeypatch.undo()
    assert entity_of(Linker.load(index), places[200]["name"]) == "P200"


def test_unfinished_foreign_and_newer_folders_are_refused(tmp_path, places):
    (tmp_path / "index").mkdir()
    (tmp_path / "index" / "thesis.tex").touch()
    with pytest.raises(MelRayError, match="is not an index"):
        build_index(tmp_path, places)
    with pytest.raises(MelRayError, match="unfinished"):
        Linker.load(tmp_path / "index")
    (tmp_path / "index" / "_manifest.json").write_text(json.dumps({"kind": "index", "format": 99, "written_by": "9.0"}))
    with pytest.raises(MelRayError, match=r"Upgrade to mel-ray 9\.0"):
        Linker.load(tmp_path / "index")


def test_update_adds_changes_and_removes_while_a_reader_keeps_its_version(cli, tmp_path, places, tiny_model):
    index = build_index(tmp_path, places, tiny_model, shards=2)
    running, shards = Linker.load(index), {file: file.stat().st_mtime_ns for file in index.glob("shards/*/*")}
    news = [{"id": "new", "name": "Quixwell Harbour"}, {"id": "P1", "name": "Yewjax Cross"}, places[2]]
    (tmp_path / "gone.txt").write_bytes(b"\xef\xbb\xbfP299\r\n\r\n")
    ran = cli("update", index, "--add", write_lines(tmp_path / "new.jsonl", news), "--remove", tmp_path / "gone.txt")
    assert "Added 1, changed 1, removed 1; 1 were the same. The index holds 300" in ran.out
    names = [*(one["name"] for one in news), places[1]["name"], places[299]["name"]]
    updated = Linker.load(index)
    assert [entity_of(updated, name) for name in names] == ["new", "P1", "P2", "NIL", "NIL"]
    assert [entity_of(running, name) for name in names] == ["NIL", "NIL", "P2", "P1", "P299"]
    assert all(file.stat().st_mtime_ns == stamp for file, stamp in shards.items())

    manifest = (index / "_manifest.json").read_text()
    more = write_lines(tmp_path / "more.jsonl", [{"id": "x", "name": "Oslo"}])
    assert "such as 'P299'" in cli("update", index, "--add", more, "--remove", tmp_path / "gone.txt", code=1).err
    assert "no such column" in cli("update", index, "--add", more, "--column", "description=about", code=1).err
    assert "not a field" in cli("update", index, "--add", more, "--column", "about=name", code=1).err
    assert "--overwrite" in cli("index", more, "--out", index, "--model", "none", code=1).err
    assert (index / "_manifest.json").read_text() == manifest


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        (("henry vii", "henry viii"), 2),
        (("jane smith", "john smith"), 2),
        (("university of leeds", "university of leiden"), 2),
        (("austria", "australia"), 2),
        (("mohammed salah", "muhammad salah"), 1),
    ],
)
def test_nil_names_that_differ_in_one_word_are_kept_apart(names, groups):
    spelling = NameModel.load(Model.named("none").name_model)
    assert len(cluster([NilName(name) for name in names], spelling)) == groups


def test_nil_clusters_cross_scripts_and_link_after_an_update(cli, tmp_path, places):
    index = build_index(tmp_path, places)
    names = [
        ("Ulaanbaatar", "en"),
        ("ULAANBAATAR", "en"),
        ("Ulaanbaatar", "de"),
        ("Улаанбаатар", "mn"),
        ("Lovelace", "en"),
        ("1999", "en"),
    ]
    table = pa.Table.from_pylist(
        [samples.document(name, name, id=str(n), lang=lang) for n, (name, lang) in enumerate(names)]
    )
    pq.write_table(Linker.load(index).link(table), tmp_path / "links.parquet")
    command = ["nil-clusters", tmp_path / "links.parquet", "--index", index, "--out", tmp_path / "new.jsonl"]
    cli(*command)
    first, second = read_lines(tmp_path / "new.jsonl")
    assert (first["name"], first["popularity"], first["names"]["mn"], second["name"]) == (
        "Ulaanbaatar",
        4,
        ["Улаанбаатар"],
        "Lovelace",
    )
    assert "--overwrite" in cli(*command, code=1).err
    cli("update", index, "--add", tmp_path / "new.jsonl")
    assert Linker.load(index).link(table)["entity_id"].to_pylist() == [first["id"]] * 4 + [second["id"], "NIL"]


def test_a_cache_spares_a_second_build(tmp_path, places, monkeypatch):
    cache = str(tmp_path / "cache")
    build_index(tmp_path / "first", places, vector_cache=cache)
    monkeypatch.delattr(shard_stages, "write_shard")
    assert (
        entity_of(Linker.load(build_index(tmp_path / "second", places, vector_cache=cache)), places[3]["name"]) == "P3"
    )


def test_compressed_search_links_as_exact_search_does(tmp_path, tiny_model):
    places = samples.made_up_places(2400)
    documents = pa.Table.from_pylist(samples.made_up_documents(places, 100, lang="ru"))
    folders = [build_index(tmp_path / kind, places, tiny_model, search=kind) for kind in ("exact", "compressed")]
    (shard,) = json.loads((folders[1] / "_manifest.json").read_text())["shards"]
    assert {search["type"][:3] for search in shard["search"].values()} == {"IVF"}
    exact, compressed = (Linker.load(folder).link(documents) for folder in folders)
    assert len(set(samples.answers(exact)) - set(samples.answers(compressed))) <= 0.02 * len(exact)
    linked = [row["candidates"][0] for row in samples.rows(compressed) if row["entity_id"] != "NIL"]
    assert sum(bool(best["sources"] & SOURCE_BITS["spelling"]) for best in linked) > 0.95 * len(linked) > 150


def test_default_shards_grow_slowly_and_fit_the_node_that_builds_them():
    assert default_shards(288_000, 420_000, 16 << 30) == 1 and default_shards(10**7, 10**7, 512 << 30) == 4
    assert default_shards(10**8, 146 * 10**6, float("inf")) < 20 < default_shards(10**8, 146 * 10**6, 16 << 30)


@pytest.mark.parametrize("shards", [2, 7])
def test_shards_share_one_search_that_outlives_updates_and_the_cache(cli, tmp_path, tiny_model, shards):
    places, cache = samples.made_up_places(2400), str(tmp_path / "cache")
    documents = samples.made_up_documents(places, 100, lang="ru")
    exact = Linker.load(build_index(tmp_path / "exact", places, tiny_model)).link(documents)
    for name in ("built", "copied"):
        index = build_index(tmp_path / name, places, tiny_model, search="compressed", shards=shards, vector_cache=cache)
        assert sorted(file.name for file in index.glob("shards/*/*.faiss")) == ["names.faiss", "spellings.faiss"]
        assert not list(index.glob("shards/*/parts"))
        stored = sum(file.stat().st_size for file in index.glob("shards/*/*"))
        assert Linker.load(index).index.version.total_bytes == stored
        links = Linker.load(index).link(documents)
        assert len(set(samples.answers(exact)) - set(samples.answers(links))) <= 0.02 * len(exact)

    def nearest(names):
        linker = Linker.load(index)
        vectors = as_vectors(linker.name_model.encode(list(map(Spelling.of, names))))
        (hits,) = linker.index.search([VectorQuery("spellings", vectors, 3)])
        return linker.index.rows_of(hits.entities[:, 0], ["name"])["name"].to_pylist()

    names = [place["name"] for place in places[::40]]
    assert nearest(names) == names
    (tmp_path / "gone.txt").write_text(places[-1]["id"])
    cli("update", index, "--remove", tmp_path / "gone.txt")
    for new in ("Quixwell Harbour", "Yewjax Cross"):
        cli("update", index, "--add", write_lines(tmp_path / "new.jsonl", [{"id": new, "name": new}]))
        assert nearest(names := [*names, new]) == names
    assert nearest([places[-1]["name"]]) != [places[-1]["name"]]
    assert len(Linker.load(index).index.version.shards) == shards + 1


@pytest.mark.parametrize("seed", range(20))
def test_terms_are_found_however_their_hashes_are_spread(seed):
    rng = np.random.default_rng(seed)
    bounds = [(-(2**63), 2**63 - 1), (0, 2**63 - 1), (-50, 50), (2**63 - 99, 2**63 - 1), (-(2**63), 99 - 2**63)]
    drawn = np.concatenate([rng.integers(*bounds[n], rng.choice([2, 9, 3000])) for n in rng.choice(5, 3)])
    terms = drawn[::2]
    postings = Postings.build([(terms, np.arange(len(terms)))])
    for term, start, count in zip(drawn, *postings.locate(drawn), strict=True):
        assert postings.rows[start : start + count].tolist() == np.flatnonzero(terms == term).tolist()
