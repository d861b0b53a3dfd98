import random

import pyarrow as pa
import pytest
import torch

from mel_ray import Linker
from mel_ray.candidates.priors import Priors, count_links
from mel_ray.hashes import text_hashes
from mel_ray.io.files import find_files
from mel_ray.io.scans import InputFiles, scan_here
from mel_ray.model.folder import Model
from mel_ray.names.name_model import NameModel, Spelling
from mel_ray.progress import Meter
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import parse_document
from mel_ray.training.augmentation import respelled
from mel_ray.training.labels import sample_documents
from mel_ray.training.name_model.refit import agreed_spellings, learn_target_spellings
from mel_ray.training.ranker.refit import training_batches
from tests import samples
from tests.conftest import build_index
from tests.samples import document


def labelled(number, *entities):
    record = document(" and ".join(one["name"] for one in entities), *(one["name"] for one in entities), id=number)
    for mention, entity in zip(record["mentions"], entities, strict=True):
        mention["entity"] = entity["id"]
    return parse_document(record, labelled=True)


def test_namesakes_are_told_apart_by_their_cooccurrences_in_labelled_text(tmp_path, places):
    twins = [{"id": twin, "name": "Springfield", "description": "a town"} for twin in ("north", "south")]
    neighbours = places[:3], places[3:6]
    seen = [
        labelled(f"{n}{twin['id']}", twin, *own) for twin, own in zip(twins, neighbours, strict=True) for n in range(3)
    ]
    Priors.of(count_links(seen)).save(tmp_path / "priors")
    linker = Linker.load(build_index(tmp_path, [*places, *twins]))
    linker.priors = Priors.load(tmp_path / "priors")
    asked = [labelled("new", twins[0], *own) for own in neighbours]
    assert linker.link_documents(asked)["entity_id"].to_pylist()[::4] == ["north", "south"]


@pytest.mark.parametrize("seed", range(3))
def test_each_entity_keeps_its_passages_up_to_a_cap_in_any_order(places, seed):
    rng = random.Random(seed)
    documents = [labelled(number % 100, places[0], *rng.sample(places[1:40], 3)) for number in range(300)]
    hashes = text_hashes(place["id"] for place in places[:40])
    found = Priors.of(count_links(documents)).passages_of(hashes)
    named = [{(one.id, len(one.text)) for one in documents if place["name"] in one.text} for place in places[:40]]
    assert found.lengths().tolist() == [min(len(own), 128) for own in named]
    for _ in range(2):
        rng.shuffle(documents)
        assert Priors.of(count_links(documents)).passages_of(hashes).values.tolist() == found.values.tolist()


def test_a_sample_of_few_long_documents_holds_some_of_each(tmp_path):
    long = [document("Oslo " + "x" * 150_000 + " Bergen", "Oslo", "Bergen", id=lang) for lang in ("da", "no", "sv")]
    files = find_files([str(samples.write_lines(tmp_path / "dev.jsonl", long))], "documents")
    drawn = sample_documents(scan_here, InputFiles(files, ReadOptions()), 0.01)
    assert [[one.surface(mention) for mention in one.mentions] for one in drawn] == [["Oslo"]] * 3


def test_respelling_keeps_every_label_on_its_own_changed_name(places):
    places = places[:20] + [{"id": name, "name": name} for name in ("O'Brien", "A Coruña", "I", "A. H.")] * 5
    originals = [parse_document(one, labelled=True) for one in samples.made_up_documents(places, 200)]
    changed = 0
    for before, after in zip(originals, respelled(originals, seed=3), strict=True):
        assert [one.entity for one in before.mentions] == [one.entity for one in after.mentions]
        for old, new in zip(before.mentions, after.mentions, strict=True):
            assert before.text[old.start - 4 : old.start] == after.text[new.start - 4 : new.start]
            assert after.surface(new).strip() and after.text[new.end] == "."
            changed += before.surface(old) != after.surface(new)
    assert changed > 400


def test_a_surface_teaches_a_spelling_only_if_its_mentions_agree(places_index, places):
    def row(mention, **scores):
        return {"mention": mention, "candidates": [{"entity_id": key, "score": own} for key, own in scores.items()]}

    links = pa.Table.from_pylist([row("Sure", P1=0.9), row("SURE", P1=0.6, P2=0.3), row("Torn", P1=0.9), row("Torn", P2=0.9), row("Lost")])  # fmt: skip
    pairs = agreed_spellings(links, Linker.load(places_index).index)
    assert set(pairs) == {(Spelling.of("Sure"), Spelling.of(places[1]["name"]))}


def test_unlabelled_text_teaches_the_name_model_how_its_language_spells(tmp_path):
    places, dialect = samples.made_up_places(1400), str.maketrans("k", "w")
    random.Random(0).shuffle(places)
    written = [one["name"].translate(dialect) for one in places]
    texts = [parse_document(document(name, name)) for name in written[:1100]]
    linker, model = Linker.load(build_index(tmp_path, places)), NameModel.load(Model.named("none").name_model)
    assert learn_target_spellings(linker, texts[:50], 0) is None
    adapted = learn_target_spellings(linker, texts, 0)

    @torch.no_grad()
    def similarity(model):
        unseen = [(name, one["name"]) for name, one in zip(written[1100:], places[1100:], strict=True) if "w" in name]
        sides = (model.encode(list(map(Spelling.of, side))) for side in zip(*unseen, strict=True))
        return torch.cosine_similarity(*sides).mean()

    assert similarity(adapted) > similarity(model) + 0.01


def test_dev_turns_down_a_worse_ranker(cli, tmp_path, places):
    """The training labels call every exact name NIL, and dev knows better."""
    misleading = samples.made_up_documents(places, 150, nil_share=0)
    for record in misleading[1:]:
        for mention in record["mentions"]:
            mention["entity"] = "NIL"
    kb, dev = samples.write_lines(tmp_path / "kb.jsonl", places), samples.made_up_documents(places, 30, seed=1)
    command = [
        "train",
        samples.write_lines(tmp_path / "train.jsonl", misleading),
        "--kb",
        kb,
        "--model",
        "none",
        "--ranker-only",
    ]
    ran = cli(*command, "--dev", samples.write_lines(tmp_path / "dev.jsonl", dev), "--out", tmp_path / "model")
    assert "The refit made it worse on dev" in ran.out
    model = Model.named(str(tmp_path / "model"))
    assert model.ranker.read_bytes() == Model.named("none").ranker.read_bytes() and model.priors is None


def test_a_refit_sees_the_features_that_linking_computes(tmp_path, tiny_model):
    entities = [{"id": "1", "name": "Kama", "description": "a river"}, {"id": "2", "name": "Kama"}]
    linker = Linker.load(build_index(tmp_path, entities, tiny_model))
    labelled = document("They sailed down the Kama.", "Kama")
    labelled["mentions"][0]["entity"] = "1"
    documents = [parse_document(labelled, labelled=True)]
    (batch,) = training_batches(linker, documents, None, Meter("mentions"))
    fitted, linked = (
        linker.rerank_inputs(candidates, linker.ranker.local, linker.ranker.groups, "labelled").features.pairs
        for candidates in (batch.candidates, linker.candidates(documents, None))
    )
    assert linked["context_fit.known"].tolist() == [True, False]
    for name, values in linked.items():
        assert fitted[name].tolist() == pytest.approx(values.tolist()), name
