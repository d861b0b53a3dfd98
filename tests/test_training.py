import threading
import time

import psutil
import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file

from mel_ray import Linker
from mel_ray.distributed.resources import GIB, Node, plan_resources
from mel_ray.encoder.folders import freeze, load_encoder, save_encoder
from mel_ray.errors import MelRayError
from mel_ray.io.scans import InputFiles, scan_here
from mel_ray.model.folder import Model
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, Mention, parse_document
from mel_ray.settings import Recipe, TrainSettings
from mel_ray.training.encoder.corpus import prepare
from mel_ray.training.encoder.critic import Critic
from mel_ray.training.encoder.examples import Example, draw_examples, example_batches
from mel_ray.training.encoder.loop import Run, encoder_to_train
from mel_ray.training.encoder.step import encode_examples
from mel_ray.training.labels import tally, usable_labels
from tests import samples
from tests.conftest import build_index
from tests.samples import made_up_documents, write_lines

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder, places = tmp_path_factory.mktemp("corpus"), samples.made_up_places(12)
    places[0]["names"], places[1]["names"] = {"ru": ["Первый"]}, {"ru": ["Второй"]}
    write_lines(folder / "kb.jsonl", places)
    write_lines(folder / "train.jsonl", made_up_documents(places, 40))
    write_lines(folder / "dev.jsonl", made_up_documents(places, 15, seed=1))
    write_lines(folder / "target.jsonl", made_up_documents(places, 30, lang="ru"))
    return folder


def start_run(corpus, model, recipe, checkpoint=None, precision="float32"):
    kb, train, target, dev = (
        InputFiles.find([f"{corpus}/{name}.jsonl"], ReadOptions(kind=kind, labelled=True))
        for name, kind in (("kb", "entities"), ("train", "documents"), ("target", "documents"), ("dev", "documents"))
    )
    labelled = usable_labels(scan_here, kb, tally(scan_here, train, 0), tally(scan_here, dev, 0))
    size = recipe.batch_size
    prepared = prepare(
        scan_here, kb=kb, train=train, target=target, dev=dev, labelled=labelled, held_out_share=0, recipe=recipe,
        examples=recipe.steps * recipe.accumulate * size, name_model=Model.named("none").name_model,
    )  # fmt: skip
    run = Run(encoder_to_train(model, recipe, CPU), prepared.corpus, recipe, precision, checkpoint)
    return run, run.steps(*prepared.batches_here(size))


def test_lowering_the_critics_gap_closes_a_toy_language_gap():
    """With the sign of the paper's equation 6, the two clouds fly apart."""
    torch.manual_seed(0)
    critic, shift = Critic(4, Recipe()), torch.tensor([3.0, 0, 0, 0], requires_grad=True)
    critic_optimiser, optimiser = torch.optim.Adam(critic.parameters(), 1e-3), torch.optim.Adam([shift], 0.04)
    for step in range(130):
        source, target = torch.randn(32, 4), torch.randn(32, 4) + shift
        critic.learn(critic_optimiser, source, target, step)
        optimiser.zero_grad()
        critic.gap(source, target).backward()
        optimiser.step()
    assert shift.norm() < 1


def test_the_training_step_pulls_the_languages_together(corpus, tiny_model):
    def final_gap(weight):
        recipe = Recipe(steps=40, batch_size=16, learning_rate=1e-3, adversary_weight=weight, critic_view="vector")
        return sum(step["wasserstein_gap"] for step in list(start_run(corpus, tiny_model, recipe)[1])[-10:])

    assert final_gap(5) < final_gap(1e-6) / 2


@pytest.mark.slow
def test_the_residual_critic_brings_another_script_to_its_entities(corpus, tiny_model):
    russian = [parse_document(one, labelled=True) for one in samples.read_lines(corpus / "target.jsonl")]
    examples = [Example.of(one, mention, 0) for one in russian for mention in one.mentions if mention.entity != "NIL"]

    def recall(**changes):
        run, steps = start_run(corpus, tiny_model, Recipe(steps=100, batch_size=16, learning_rate=3e-3, **changes))
        list(steps)
        return run.recall(examples)["ru"]

    assert recall(critic_view="residual") > recall(adversary_weight=0) + 0.2


EQUAL = Recipe(steps=4, batch_size=8, accumulate=2, learning_rate=1e-3, refresh_every=2, gradient_checkpointing=True)


def train_as_one_of_two(rank, corpus, model, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    run, steps = start_run(corpus, model, EQUAL)
    losses = [step["link_loss"] for step in steps]
    torch.save((losses, run.trainer.encoder.state_dict(), run.trainer.critic.state_dict()), folder / f"{rank}.pt")


@pytest.mark.slow
def test_two_workers_stay_equal_and_match_one_on_the_joined_batch(corpus, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", next(name for name in psutil.net_if_addrs() if name.startswith("lo")))
    torch.multiprocessing.spawn(train_as_one_of_two, (corpus, tiny_model, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    run, steps = start_run(corpus, tiny_model, EQUAL)
    assert [step["link_loss"] for step in steps] == pytest.approx(first[0], rel=1e-3)
    start = encoder_to_train(tiny_model, EQUAL, CPU).state_dict()
    # A key's bias has no true gradient, so Adam amplifies its rounding noise.
    names = [name for name in run.trainer.weights if "key.bias" not in name]
    alone, together = (
        torch.cat([(end[name] - start[name]).flatten() for name in names]) for end in (run.trainer.weights, first[1])
    )
    assert (alone - together).norm() < 0.01 * alone.norm()


@pytest.mark.parametrize(("frozen", "precision"), [(0, "float32"), (1, "auto")])
def test_a_run_goes_on_from_its_checkpoint_exactly(corpus, tiny_model, tmp_path, frozen, precision):
    recipe = Recipe(steps=6, batch_size=8, learning_rate=1e-3, refresh_every=4, dropout=0.1, frozen_layers=frozen)
    whole, steps = start_run(corpus, tiny_model, recipe, precision=precision)
    for _ in steps:
        if whole.progress.step == 3:
            whole.save(tmp_path)
    resumed, steps = start_run(corpus, tiny_model, recipe, tmp_path, precision)
    assert len(list(steps)) == 3 and resumed.progress.dev == whole.progress.dev
    torch.testing.assert_close(resumed.trainer.weights, whole.trainer.weights, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("config", [{}, {"markers": True, "pooling": "max"}])
def test_a_tiny_corpus_is_overfitted_saved_and_reloaded(corpus, tiny_model, tmp_path, config):
    run, steps = start_run(
        corpus, tiny_model, Recipe(steps=120, batch_size=16, learning_rate=4e-3, adversary_weight=0, **config)
    )
    list(steps)
    assert run.progress.dev[0]["mean"] < 0.9 < run.progress.dev[-1]["mean"]
    save_encoder(run.trainer.encoder, tiny_model, tmp_path)
    reloaded = load_encoder(tmp_path, CPU, torch.float32)
    assert reloaded.config == run.trainer.encoder.config
    torch.testing.assert_close(*(encode_examples(one, run.corpus.dev) for one in (reloaded, run.trainer.encoder)))


def has_checkpoint(out):
    """A checkpoint counts once Ray has listed it, which can be well after its folder appears."""
    return any("checkpoint_2" in file.read_text() for file in out.glob("_runs/*/encoder/checkpoint_manager*.json"))


def kill_a_worker_after_a_checkpoint(out, killed):
    deadline = time.monotonic() + 300
    while not has_checkpoint(out) and time.monotonic() < deadline:
        time.sleep(0.05)
    workers = [one for one in psutil.Process().children(recursive=True) if "RayTrainWorker" in " ".join(one.cmdline())]
    workers[0].kill()
    killed.set()


@pytest.mark.usefixtures("shared_ray")
def test_the_train_command_survives_a_killed_worker_and_its_model_links(cli, corpus, tiny_model, tmp_path):
    out, killed = tmp_path / "model", threading.Event()
    raw = write_lines(
        tmp_path / "raw.jsonl", [{**one, "mentions": None} for one in samples.read_lines(corpus / "target.jsonl")]
    )
    command = ["train", corpus / "train.jsonl", "--kb", corpus / "kb.jsonl", "--out", out, "--model", tiny_model]
    command += ["--target", raw, "--dev", corpus / "dev.jsonl", "--workers", 2, "--steps", 80]
    command += [
        "--set",
        "learning_rate=4e-3",
        "--set",
        "checkpoint_every=20",
        "--set",
        "batch_size=16",
        "--set",
        "name_model_steps=2",
    ]
    threading.Thread(target=kill_a_worker_after_a_checkpoint, args=(out, killed), daemon=True).start()
    ran = cli(*command)
    assert killed.is_set() and "Resuming from the checkpoint" in ran.err
    assert "Encoder: dev recall@1" in ran.out and "Ranker: dev accuracy" in ran.out and "Whole model" in ran.out
    assert list(out.glob("tensorboard/*/events.*")) and not list(out.rglob("*.pkl")) and not (out / "_runs").exists()
    embeddings = [
        load_file(next(folder.rglob("model.safetensors")))["embeddings.word_embeddings.weight"]
        for folder in (out, tiny_model)
    ]
    assert torch.equal(*embeddings)

    manifest = (out / "_manifest.json").read_text()
    assert ran.out.endswith(cli(*command).out)
    assert "seed was 0 and is now 1" in cli(*command, "--seed", 1, code=1).err
    assert (out / "_manifest.json").read_text() == manifest

    dev = samples.read_lines(corpus / "dev.jsonl")
    links = Linker.load(build_index(tmp_path, corpus / "kb.jsonl", out)).link(pa.Table.from_pylist(dev))
    gold = [mention["entity"] for one in dev for mention in one["mentions"]]
    assert sum(map(str.__eq__, links["entity_id"].to_pylist(), gold)) > 0.9 * len(gold)


def test_the_ranker_alone_learns_what_only_labels_can_tell(cli, tmp_path, places):
    """Nicknames that share no letters with the name, from labels that have no NIL and one stray id."""
    documents = made_up_documents(places, 150, nil_share=0)
    documents += [
        {"id": f"n{n}", "text": "Xq", "mentions": [{"start": 0, "end": 2, "entity": "P5"}]} for n in range(12)
    ]
    documents[0]["mentions"][0]["entity"] = "unheard-of"
    kb = write_lines(tmp_path / "kb.jsonl", places)
    command = [
        "train",
        write_lines(tmp_path / "train.jsonl", documents),
        "--kb",
        kb,
        "--model",
        "none",
        "--ranker-only",
    ]
    assert "Skipped 1 mentions whose gold id" in cli(*command, "--out", tmp_path / "model").err
    linker = Linker.load(build_index(tmp_path, kb, tmp_path / "model"))
    assert linker.link_text("Xq Wyhwyh", spans=[(0, 2), (3, 9)])["entity_id"].to_pylist() == ["P5", "NIL"]

    command[1] = write_lines(tmp_path / "useless.jsonl", made_up_documents(places, 3, nil_share=1))
    assert "no usable label" in cli(*command, "--out", tmp_path / "other", code=1).err


def test_a_bad_knowledge_base_stops_training_before_its_first_step(cli, tmp_path, places, tiny_model):
    documents = write_lines(tmp_path / "train.jsonl", made_up_documents(places, 20))
    kb = write_lines(tmp_path / "kb.jsonl", places + [{"id": f"nameless{n}"} for n in range(50)])
    ran = cli("train", documents, "--kb", kb, "--model", tiny_model, "--out", tmp_path / "model", code=1)
    assert "over the budget" in ran.err and not (tmp_path / "model" / "tensorboard").exists()


def test_the_plan_for_eight_gpus_on_two_nodes():
    def plan(**settings):
        nodes = [Node(cpus=0, memory=32 * GIB), Node(cpus=48, gpus=4, memory=192 * GIB, count=2)]
        return plan_resources(TrainSettings(documents="d", kb="k", out="o", **settings), nodes)

    assert (plan().workers, plan().gpus, plan().cpus) == (8, 1, 4)
    with pytest.raises(MelRayError, match=r"9 worker.* = 36 CPUs and 9 GPUs.*2 x \(48 CPUs, 4 GPUs\).*holds 8"):
        plan(workers=9)
    with pytest.raises(MelRayError, match="holds 4"):
        plan(workers=8, cpus_per_worker=20)


def test_a_mention_is_stored_once_however_often_it_is_drawn():
    mentions = [(Document(id=name, text=name), Mention(0, 1, "", name), ("", name)) for name in "abc"]
    table = draw_examples(mentions, {("", "a"): 200, ("", "b"): 100, ("", "c"): 0}, 0)
    drawn = [example for batch in example_batches(lambda: [table], 800, 16) for example in batch]
    assert len(table) == 2 and sorted(example.draw for example in drawn) == sorted(
        table["draws"].combine_chunks().flatten().to_pylist()
    )
    assert all({example.entity for example in drawn[start : start + 30]} == {"a", "b"} for start in range(0, 240, 30))


def test_frozen_layers_give_the_same_vectors_cached_or_not_and_only_the_others_learn(tiny_model):
    names, exact = ["Paris", "Warsaw on the Vistula", "Paris"], load_encoder(tiny_model, CPU, torch.float32)
    freeze(encoder := load_encoder(tiny_model, CPU, torch.float32), 1, "auto")
    first = encoder.names(names)
    assert torch.equal(first, encoder.names(names)) and (first * exact.names(names)).sum(1).min() > 0.995
    first[0].sum().backward()
    learning = [name for name, weight in encoder.named_parameters() if weight.grad is not None]
    assert learning and all(".layer.1." in name for name in learning)


def test_training_moves_nil_mentions_away_from_all_entities(corpus, tiny_model):
    documents = [parse_document(one, labelled=True) for one in samples.read_lines(corpus / "train.jsonl")]
    nil = [Example.of(one, mention, 0) for one in documents for mention in one.mentions if mention.entity == "NIL"]
    run, steps = start_run(corpus, tiny_model, Recipe(steps=60, batch_size=16, learning_rate=4e-3, adversary_weight=0))

    def nearest():
        return (encode_examples(run.trainer.encoder, nil) @ run.negatives.vectors.T).amax(1).mean()

    before = nearest()
    list(steps)
    assert nearest() < 0.5 < before


def test_training_reads_small_inputs_once(cli, corpus, tiny_model, tmp_path, monkeypatch):
    opened, chunks_of = [], InputFiles.chunks_of
    monkeypatch.setattr(InputFiles, "chunks_of", lambda self, file: opened.append(file.name) or chunks_of(self, file))
    inputs = [word for name in ("kb", "dev", "target") for word in (f"--{name}", corpus / f"{name}.jsonl")]
    cli("train", corpus / "train.jsonl", *inputs, "--model", tiny_model, "--steps", 2, "--out", tmp_path / "model")
    assert sorted(opened) == ["dev.jsonl", "kb.jsonl", "target.jsonl", "train.jsonl"]
