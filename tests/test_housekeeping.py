"""Ordinary steps between two runs lose nothing, double nothing, and touch nothing that is not ours."""

import gzip
import json
import os
import resource
import shutil
import stat
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mel_ray import Linker
from mel_ray.model.folder import SHIPPED, Model
from tests import histories
from tests.conftest import build_index
from tests.samples import answers, document, made_up_documents, read_lines, rows, write_lines
from tests.test_index import entity_of


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus").mkdir()
    return tmp_path / "corpus"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "links"


@pytest.fixture
def link(cli, corpus, out, places_index):
    def run(*more, inputs=corpus, index=places_index, code=0):
        return cli("link", inputs, "--index", index, "--out", out, "--set", "part_kib=2", *more, code=code)

    return run


def parts(out):
    return {file.name: file.read_bytes() for file in out.glob("*.parquet")}


def spans(*documents):
    return sorted(
        (record["id"], span["start"]) for records in documents for record in records for span in record["mentions"]
    )


def linked_spans(out):
    return [(row["doc_id"], row["start"]) for row in rows(out)]


def compressed(file, keep=False):
    file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    if not keep:
        file.unlink()


@pytest.mark.parametrize(
    ("name", "step"),
    [
        *((name, compressed) for name in ("a.jsonl", "b.csv", "c.txt")),
        *((name, lambda file: compressed(file, keep=True)) for name in ("a.jsonl", "b.csv", "c.txt")),
        *((name, lambda file: file.rename(file.with_stem("new"))) for name in ("a.jsonl", "b.csv", "c.txt")),
        *((name, lambda file: file.with_stem("0").symlink_to(file)) for name in ("a.jsonl", "b.csv", "c.txt")),
        ("a.jsonl", lambda file: shutil.copy(file, file.with_stem("copy"))),
        ("a.jsonl", lambda file: pq.write_table(pa.Table.from_pylist(read_lines(file)), file.with_suffix(".parquet"))),
    ],
)
def test_a_file_whose_records_are_there_adds_nothing(link, corpus, out, places, name, step):
    write_lines(corpus / "a.jsonl", made_up_documents(places, 30))
    (corpus / "b.csv").write_text(f"mention\n{places[1]['name']}\n")
    (corpus / "c.txt").write_text(f"We left {places[2]['name']} in May.")
    link()
    before = parts(out)
    step(corpus / name)
    assert "Nothing new" in link().out and parts(out) == before


def test_equal_tables_without_ids_are_two_inputs_while_both_exist(cli, link, corpus, out, places, places_index):
    for name in ("jan.csv", "feb.csv"):
        (corpus / name).write_text(f"mention\n{places[1]['name']}\n")
        link(inputs=corpus / name)
    link()
    assert linked_spans(out) == [("feb.csv:2", 0), ("jan.csv:2", 0)]


def test_after_an_update_the_same_command_goes_on_and_overwrite_says_what_it_drops(
    cli, link, corpus, out, tmp_path, places
):
    index, days = build_index(tmp_path, places), [made_up_documents(places, 12, seed=day) for day in range(3)]
    days[1].append(document("Quixwell Harbour", "Quixwell Harbour", id="new"))
    for day in range(2):
        link(inputs=write_lines(corpus / f"{day}.jsonl", days[day]), index=index)
    (corpus / "0.jsonl").unlink()
    cli("update", index, "--add", write_lines(tmp_path / "new.jsonl", [{"id": "Q", "name": "Quixwell Harbour"}]))
    last = write_lines(corpus / "2.jsonl", days[2])
    assert "from before an update" in link(inputs=last, index=index).out
    assert linked_spans(out) == spans(*days) and answers(out)[-1] == ("new", 0, 16, "Q")
    assert "would delete the links of 2 earlier" in link("--top-k", 3, inputs=last, index=index, code=1).err
    assert "Deleted the links of 2 earlier" in link("--overwrite", inputs=last, index=index).out


@pytest.mark.parametrize("bad", ["kb.csv", "more.csv"])
def test_old_links_stay_until_their_replacement_can_start(cli, corpus, out, tmp_path, places, bad):
    write_lines(corpus / "a.jsonl", made_up_documents(places, 5))
    (kb := tmp_path / "kb.csv").write_text("id,name\n1,Oslo\n")
    cli(*(command := ["link", corpus, "--kb", kb, "--model", "none", "--out", out]))
    before = parts(out)
    kb.write_text("id,name\n1,Oslo\n1,Rome\n") if bad == "kb.csv" else (corpus / bad).write_text("wrong,header\n")
    cli(*command, "--overwrite", code=1)
    assert parts(out) == before and (out / "_manifest.json").exists()


def test_a_mended_or_grown_file_redoes_only_its_changed_parts(link, corpus, out, places):
    documents, other = made_up_documents(places, 60), made_up_documents(places, 20, seed=1)
    write_lines(corpus / "b.jsonl", other)
    write_lines(corpus / "a.jsonl", [*documents[:20], documents[20] | {"text": "x"}, *documents[21:50]])
    assert "1 rejected" in link().out
    before = parts(out)
    write_lines(corpus / "a.jsonl", documents)
    assert "80 read = 80 linked + 0 empty + 0 rejected" in link().out and not list(out.glob("_rejects/*"))
    assert linked_spans(out) == spans(documents, other) and len(before.items() - parts(out).items()) == 1


@pytest.mark.parametrize("old_name", ["corpus/log.1.jsonl", "elsewhere.jsonl"])
def test_a_rotated_name_is_a_new_file(link, corpus, out, tmp_path, places, old_name):
    old, new = made_up_documents(places, 20), made_up_documents(places, 20, seed=1)
    write_lines(corpus / "log.jsonl", old)
    link()
    before = parts(out)
    (corpus / "log.jsonl").rename(tmp_path / old_name)
    write_lines(corpus / "log.jsonl", new)
    link()
    assert linked_spans(out) == spans(old, new) and parts(out).items() > before.items()


def test_a_rotated_table_without_ids_gets_ids_of_its_own(link, corpus, out, places):
    for place in places[:2]:
        (corpus / "today.csv").write_text(f"mention\n{place['name']}\n")
        link()
    assert [(row["doc_id"], row["entity_id"]) for row in rows(out)] == [("today.csv:2", "P0"), ("today.csv~2:2", "P1")]


def test_a_file_that_grows_meanwhile_is_not_finished(link, corpus, out, places, monkeypatch):
    name, link_documents = places[1]["name"], Linker.link_documents
    (file := corpus / "a.csv").write_text(f"mention\n{places[0]['name']}\n{name[:4]}")

    def while_it_is_written(linker, documents, **options):
        file.write_text(file.read_text() + name[4:])
        return link_documents(linker, documents, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Linker, "link_documents", while_it_is_written)
        assert "changed while it was read" in link(code=1).err and not (out / "_manifest.json").exists()
    link()
    assert [row["entity_id"] for row in rows(out)] == ["P0", "P1"]


def test_a_bug_in_the_linker_fails_the_part_and_rejects_nothing(link, corpus, out, places, monkeypatch):
    write_lines(corpus / "a.jsonl", documents := made_up_documents(places, 5))
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(Linker, "rank", lambda *_: {}["bug"])
        link()
    assert "0 rejected" in link().out and linked_spans(out) == spans(documents)


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return [folder / name for name in names]


def test_only_what_a_record_of_ours_lists_is_deleted(cli, link, corpus, out, tmp_path, places):
    kb, index, model = write_lines(tmp_path / "kb.jsonl", places), tmp_path / "index", tmp_path / "model"
    mine = plant(tmp_path / "project", "_work/notes", "models/a", "shards/b")
    assert "is not an index" in cli("index", kb, "--model", "none", "--out", tmp_path / "project", code=1).err

    cli("index", kb, "--model", "none", "--out", index)
    mine += plant(index, "_work/notes", "models/a", "shards/b", "removed/c")
    for count in (200, 100):
        cli("index", write_lines(kb, places[:count]), "--model", "none", "--out", index)
    assert len(list(index.glob("shards/*/entities.arrow"))) == 2

    labelled = write_lines(corpus / "a.jsonl", made_up_documents(places[:100], 10))
    mine += plant(out, "_inputs/a.json", "_rejects/b.jsonl")
    link()
    link("--overwrite")

    train = ["train", labelled, "--kb", kb, "--model", "none", "--ranker-only", "--out", model]
    cli(*train)
    mine += plant(model, "weights-old/a", "_runs/b")
    cli(*train, "--seed", 1, "--overwrite")
    assert [file.read_text() for file in mine] == ["mine"] * len(mine) and len(list(model.glob("weights-*"))) == 2


def test_another_knowledge_base_does_not_replace_an_index_in_silence(cli, tmp_path, places):
    index = build_index(tmp_path, places)
    command = ["index", write_lines(tmp_path / "other.jsonl", places[:3]), "--model", "none", "--out", index]
    assert "index of other entities" in cli(*command, code=1).err
    assert "holds 3 entities" in cli(*command, "--overwrite").out


def test_no_output_replaces_an_input_and_a_replaced_one_keeps_its_mode(cli, link, corpus, out, tmp_path, places):
    gold = write_lines(corpus / "gold.jsonl", made_up_documents(places, 5))
    content, (foreign,) = gold.read_bytes(), plant(tmp_path, "page.html")
    link()
    assert "is an input" in cli("evaluate", out, "--gold", gold, "--html", gold, "--overwrite", code=1).err
    assert "is an input" in cli("export", out, "--out", gold, "--overwrite", code=1).err
    assert "Add --overwrite" in cli("evaluate", out, "--gold", gold, "--html", foreign, code=1).err
    assert gold.read_bytes() == content and foreign.read_text() == "mine"
    for _ in range(2):
        cli("evaluate", out, "--gold", gold, "--html", tmp_path / "report.html")
    (private := tmp_path / "links.csv").touch(0o600)
    cli("export", out, "--out", private, "--overwrite")
    assert stat.S_IMODE(private.stat().st_mode) == 0o600 and private.stat().st_size


def test_our_own_outputs_among_the_inputs_are_passed_over(cli, link, corpus, out, places, places_index):
    (corpus / "a.csv").write_text(f"Name\n{places[0]['name']}\n")
    cli("link", corpus, "--index", places_index, "--out", corpus / "first", *(column := ["--column", "mention=Name"]))
    for name in ("export.csv", "export.jsonl"):
        cli("export", corpus / "first", "--out", corpus / name)
    assert "1 read = 1 linked" in link(*column).out


def test_update_remembers_the_columns_and_still_takes_proposals(cli, tmp_path):
    (kb := tmp_path / "kb.csv").write_text("SKU,Title,Also\n1,Brass Kettle,Teapot Deluxe\n")
    mapping = ["--column", "id=SKU", "--column", "name=Title", "--column", "aliases=Also"]
    cli("index", kb, "--model", "none", "--out", tmp_path / "index", *mapping)
    assert "changed 0, removed 0; 1 were the same" in cli("update", tmp_path / "index", "--add", kb).out
    cli("update", tmp_path / "index", "--add", write_lines(tmp_path / "new.jsonl", [{"id": "2", "name": "Iron Pan"}]))
    linker = Linker.load(tmp_path / "index")
    assert [entity_of(linker, name) for name in ("Teapot Deluxe", "Iron Pan")] == ["1", "2"]


def test_proposals_that_the_index_has_are_left_out(cli, link, corpus, out, tmp_path, places):
    index, proposals = build_index(tmp_path, places), tmp_path / "new.jsonl"
    (corpus / "a.csv").write_text("mention\nUlaanbaatar\nLovelace\nQuixwell\n")
    link(index=index)
    cli(*(command := ["nil-clusters", out, "--index", index, "--out", proposals, "--overwrite"]))
    first, second, third = read_lines(proposals)
    cli("update", index, "--add", write_lines(proposals, [first, second | {"id": "my-own"}]))
    cli(*command)
    assert read_lines(proposals) == [third]


def test_many_updates_leave_few_shards_that_link_as_a_fresh_index_does(cli, tmp_path, places, tiny_model):
    exact, entities = {"precision": "float32"}, {place["id"]: place for place in places[:200]}
    index, limits = (
        build_index(tmp_path, places[:200], tiny_model, shards=2, **exact),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 30, limits[1]))
    try:
        for day in range(60):
            added = [places[200 + day], places[199 + day] | {"aliases": [places[day]["name"][:6]], "related": ["P1"]}]
            (tmp_path / "gone.txt").write_text(f"P{3 * day}\n")
            cli("update", index, "--add", write_lines(tmp_path / "day.jsonl", added), "--remove", tmp_path / "gone.txt")
            entities = {key: value for key, value in entities.items() if key != f"P{3 * day}"} | {
                new["id"]: new for new in added
            }
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(json.loads((index / "_manifest.json").read_text())["shards"]) == 3
    fresh = build_index(tmp_path / "fresh", list(entities.values()), tiny_model, **exact)
    documents = pa.Table.from_pylist(made_up_documents(places[180:260], 60, nil_share=0))
    assert answers(Linker.load(index, **exact).link(documents)) == answers(Linker.load(fresh, **exact).link(documents))


def test_rejects_hold_only_what_the_job_reads(link, corpus, out):
    secret = {"email": "someone@example.org"}
    write_lines(corpus / "a.jsonl", [{"id": "1", "text": "x", "mentions": [{"start": 1, "end": 0} | secret]} | secret])
    (corpus / "b.jsonl").write_text(json.dumps({"id": "2"} | secret)[:-1])
    (corpus / "c.csv").write_text(f"email,note,mention\na,b,{secret['email']},c\n")
    assert "3 rejected" in link("--max-rejected", 1).out
    rejects = "".join(file.read_text() for file in out.glob("_rejects/*"))
    assert "example.org" not in rejects and '\\"text\\": \\"x\\"' in rejects


def test_a_release_with_other_weights_does_not_change_a_folders_links(cli, corpus, out, tmp_path, places, monkeypatch):
    command = ["link", corpus, "--kb", write_lines(tmp_path / "kb.jsonl", places), "--model", "none", "--out", out]
    (corpus / "a.txt").write_text(f"We left {places[2]['name']} in May.")
    cli(*command)
    newer = shutil.copytree(SHIPPED, tmp_path / "newer")
    (newer / "detector-names.safetensors").write_bytes(b"not these")
    named = Model.named
    monkeypatch.setattr("mel_ray.model.folder.SHIPPED", newer)
    monkeypatch.setattr(
        Model, "named", lambda name: replace(named(name), detector=newer / "detector-names.safetensors")
    )
    (corpus / "b.txt").write_text(f"We left {places[3]['name']} in May.")
    cli(*command)
    assert [row["entity_id"] for row in rows(out) if row["entity_id"] != "NIL"] == ["P2", "P3"]


def test_small_files_share_parts(link, corpus, out, places):
    documents = made_up_documents(places, 200)
    for record in documents:
        write_lines(corpus / f"{record['id']}.json", [record])
    link("--set", "part_kib=128")
    assert len(parts(out)) == 1
    (corpus / "en-0-7.json").unlink()
    write_lines(corpus / "en-0-8.json", [changed := documents[9] | {"id": "en-0-8"}])
    link()
    assert linked_spans(out) == spans(documents[:8], [changed], documents[9:])


@pytest.mark.parametrize("seed", range(36))
def test_random_histories(tmp_path, seed):
    histories.History(tmp_path, seed).run()
