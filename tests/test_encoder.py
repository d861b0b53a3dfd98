import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from mel_ray.encoder.backends.attention import attend
from mel_ray.encoder.folders import copy_encoder_files, for_inference, load_encoder, load_for_inference
from mel_ray.encoder.tokens import CLOSE_MARKER, OPEN_MARKER
from mel_ray.errors import MelRayError
from mel_ray.index.vectors.quantised import dequantise, quantise
from mel_ray.int8.products import ZERO, avx2, best_library, onednn, onnx_runtime, quantise_weights
from mel_ray.model.folder import Model
from mel_ray.model.hub import model_files
from mel_ray.names.name_model import Spelling
from mel_ray.settings import FAST_MODEL

NAMES = ["Warsaw", "Ο Αϊνστάιν", "北京大学", "The Treaty On European Union Of 1992"]


@pytest.fixture(scope="module")
def fast():
    return load_for_inference(model_files(FAST_MODEL), "float32")


def test_a_sentence_encoder_is_pooled_as_its_authors_say(tmp_path, tiny_model):
    from safetensors.torch import save_file

    folder = shutil.copytree(tiny_model, tmp_path / "model")
    weights = {"linear.weight": torch.randn(8, 32), "linear.bias": torch.randn(8)}
    for name, config in (
        ("Pooling", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}),
        ("Dense", {"in_features": 32, "out_features": 8, "bias": True, "activation_function": "torch.nn.Tanh"}),
    ):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "Dense" / "model.safetensors")
    (folder / "modules.json").write_text(
        json.dumps([{"path": name, "type": f"models.{name}"} for name in ("Pooling", "Dense")])
    )
    encoder = load_for_inference(folder, "float32")
    ids = encoder.tokens.prefix + encoder.tokens.of_texts(["Oslo"], 32)[0].ids + encoder.tokens.suffix
    first = encoder.transformer(torch.tensor([ids])).last_hidden_state[0, 0]
    expected = torch.tanh(weights["linear.weight"] @ first + weights["linear.bias"])
    torch.testing.assert_close(encoder.names(["Oslo", "A Much Longer Name"])[0], expected / expected.norm())
    assert load_for_inference(folder, "bfloat16").names(["Oslo"])[0] @ expected / expected.norm() > 0.99


@pytest.mark.skipif(not best_library() or torch.cuda.is_available(), reason="this machine does not use int8")
def test_int8_is_close_to_float32_and_ignores_its_batch(fast):
    quick = load_for_inference(model_files(FAST_MODEL), "int8")
    together = quick.names(NAMES)
    assert (together * fast.names(NAMES)).sum(1).min() > 0.99
    assert (together * torch.cat([quick.names([name]) for name in NAMES])).sum(1).min() > 0.998


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="it needs an x86 CPU")
def test_int8_without_vnni_does_not_overflow(tiny_model):
    script = """
import sys, pathlib, torch
from mel_ray.int8.products import best_library, largest_weight
from mel_ray.encoder.folders import load_for_inference
exact, default = (load_for_inference(pathlib.Path(sys.argv[1]), precision) for precision in ("float32", "auto"))
names = ["Oslo", "Kama Rivo 12", "river bridge market"]
print(type(default.backend).__name__, largest_weight(best_library()), float((exact.names(names) * default.names(names)).sum(1).min()))
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "CUDA_VISIBLE_DEVICES": ""}
    backend, largest, cosine = subprocess.check_output(
        [sys.executable, "-c", script, tiny_model], env=environment
    ).split()
    assert (backend, largest) == (b"Int8Backend", b"63") and float(cosine) > 0.999


@pytest.mark.parametrize(
    "library",
    [onnx_runtime, *([onednn, avx2] if torch.cpu.get_capabilities().get("avx2") else [])],
    ids=lambda library: library.__name__,
)
@pytest.mark.parametrize("inputs", [48, 96])
def test_int8_products_are_exact_for_the_worst_weights_and_rows(library, inputs):
    rng = np.random.default_rng(0)
    given = rng.choice([-1, -0.02, 0, 0.1, 1], (48, inputs)).astype(np.float32)
    given[:2], given[2, 4:] = [[1], [-1]], 0
    weights, scales = quantise_weights(library, torch.from_numpy(given))
    rows = rng.choice([1, 128, 200, 255], (132, inputs)).astype(np.uint8)
    rows[:48], rows[48:96] = ZERO + 127 * np.sign(given), ZERO - 127 * np.sign(given)
    exact = (rows.astype(int) - ZERO) @ weights.numpy().T.astype(int) * scales.numpy()
    np.testing.assert_allclose(library(weights, scales)(rows), exact, atol=0.1)
    np.testing.assert_allclose(weights * scales[:, None], given, atol=0.04)


def test_a_vowelled_arabic_name_is_read_as_the_plain_one(fast):
    torch.testing.assert_close(*fast.names(["ٱلْقَاهِرَةُ", "القاهرة"]))


@pytest.mark.parametrize("seed", range(20))
def test_attention_equals_torchs_and_stays_within_its_rows(seed):
    rng = np.random.default_rng(seed)
    length, heads, size = rng.integers(1, 90), rng.integers(1, 4), 16 * rng.integers(1, 5)
    projected = rng.normal(0, rng.choice([0.3, 2, 8]), (length, 3 * heads * size)).astype(np.float32)
    out = np.full((length + 1, heads * size), 7, np.float32)
    attend(projected, out[:length], size, np.empty((length, 16), np.float32), np.zeros((size, 16), np.float32))
    parts = torch.from_numpy(projected).view(length, 3, heads, size).permute(1, 2, 0, 3)
    expected = torch.nn.functional.scaled_dot_product_attention(*parts).transpose(0, 1).flatten(1).numpy()
    np.testing.assert_allclose(out[:length], expected, atol=1e-3 * np.abs(projected).max())
    assert (out[length] == 7).all()


def test_a_mention_inside_a_token_and_control_tokens_in_the_text(fast):
    (window,) = fast.tokens.around(["他在北京大学读书"], [[(2, 6)]], size=80, margin=16, markers=False)
    start, end = window.spans[0]
    assert fast.tokens._tokenizer.decode(window.ids[start:end]) == "在北京大学"
    (control,) = fast.tokens.of_texts(["a </s> <s> <pad> b"], 32)
    assert not {*fast.tokens.prefix, *fast.tokens.suffix} & set(control.ids)


@pytest.mark.parametrize("markers", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_every_mention_lies_in_exactly_one_bounded_passage(tiny_model, seed, markers):
    rng, tokens = random.Random(seed), load_encoder(tiny_model, torch.device("cpu"), torch.float32).tokens
    letters = rng.choices("abcdefgh", k=rng.randrange(2, 400))
    words = [
        (first, min(len(letters), first + rng.choice((1, 2, 90)))) for first in rng.choices(range(len(letters)), k=25)
    ]
    # Arabic vowel marks are removed before tokenising, which must not shift the spans.
    text, spans = "".join(f"{letter}\u064e " for letter in letters), [(3 * first, 3 * end - 1) for first, end in words]
    windows = tokens.around([text], [spans], size=40, margin=8, markers=markers)
    assert sorted(number for window in windows for number in window.spans) == list(range(25))
    for window in windows:
        assert min(len(letters), 17) <= len(window.ids) <= 42
        for number, (start, end) in window.spans.items():
            ids = window.ids[start:end]
            assert not markers or (ids.pop(0), ids.pop()) == (OPEN_MARKER, CLOSE_MARKER)
            assert tokens._tokenizer.decode(ids).split() == letters[slice(*words[number])][:24]


@pytest.mark.parametrize("seed", range(5))
def test_mentions_far_apart_get_the_context_that_the_whole_text_gives(fast, seed):
    rng = random.Random(seed)
    text = " ".join(rng.choices(["river", "Варшава", "the", "北京", "mountains", "of"], k=3000))
    ids = fast.tokens.of_texts([text], 10_000)[0].ids
    spans = [(start, start + 5) for start in rng.sample(range(500, len(text) - 500), 8)]
    windows = fast.tokens.around([text], [spans], size=80, margin=16, markers=False)
    whole = fast.tokens.of_spans(text, np.array(spans))[1]
    for window in windows:
        for number, (start, _) in window.spans.items():
            first = whole[number][0] - start
            assert window.ids == ids[first : first + len(window.ids)] and start >= 16


def test_quantising_keeps_directions_and_zeros():
    vectors = np.random.default_rng(0).normal(size=(50, 64)).astype(np.float32)
    vectors[0] = 0
    restored = dequantise(quantise(vectors))
    assert (
        not restored[0].any()
        and ((restored * vectors).sum(1) / np.linalg.norm(vectors, axis=1).clip(1e-9))[1:].min() > 0.9999
    )


def test_a_folder_that_is_no_model(tmp_path):
    with pytest.raises(MelRayError, match="is not a model"):
        model_files(str(tmp_path))


@pytest.fixture
def offline_cache(tmp_path, monkeypatch):
    """A cache with links to the fast model's files, and no hub."""
    repo = model_files(FAST_MODEL).parents[1]
    copy = Path(shutil.copytree(repo, tmp_path / repo.name, copy_function=os.symlink))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return copy


def test_a_whole_cached_model_needs_no_hub(offline_cache):
    assert model_files(FAST_MODEL).parents[1] == offline_cache.resolve()


@pytest.mark.parametrize("missing", ["snapshots/*/modules.json", "snapshots/*/1_Pooling/config.json"])
@pytest.mark.parametrize("listing", ["trees/*", "nothing"])
def test_a_model_that_may_lack_its_pooling_is_not_used(offline_cache, missing, listing):
    for file in [*offline_cache.glob(missing), *offline_cache.glob(listing)]:
        file.unlink()
    with pytest.raises(MelRayError, match="whole in the cache"):
        model_files(FAST_MODEL)


def test_a_whole_model_that_an_older_client_cached_is_used(offline_cache):
    shutil.rmtree(offline_cache / "trees")
    assert (model_files(FAST_MODEL) / "modules.json").exists()


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        (
            "config_sentence_transformers.json",
            {"prompts": {"q": "query: "}, "default_prompt_name": "q"},
            "the prompt 'query: '",
        ),
        ("config.json", {"model_type": "t5", "is_encoder_decoder": True}, r"encoder-decoder \(t5\)"),
        ("modules.json", [{"path": "", "type": "models.LayerNorm"}], "LayerNorm module"),
    ],
)
def test_a_model_that_cannot_be_used_as_meant_is_refused_at_the_start(tmp_path, tiny_model, file, content, cause):
    (shutil.copytree(tiny_model, tmp_path / "model") / file).write_text(json.dumps(content))
    with pytest.raises(MelRayError, match=cause):
        Model.named(str(tmp_path / "model"))


def test_a_gated_models_reason_is_given_whole(monkeypatch):
    def refuse(*_, **__):
        raise OSError("401 Client Error.\n\nAccess to this model is restricted. Please log in.")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(MelRayError, match=r"is restricted\. Please log in"):
        model_files("someone/gated")


def test_a_whole_copy_of_the_fast_model_gets_its_ranker(tmp_path):
    copy = shutil.copytree(model_files(FAST_MODEL), tmp_path / "copy", copy_function=os.symlink)
    assert Model.named(str(copy)).ranker == Model.named(FAST_MODEL).ranker
    (copy / "modules.json").unlink()
    assert Model.named(str(copy)).ranker.name == "ranker-any.safetensors"


def test_a_dense_layer_in_a_pickle_is_stored_too(tmp_path, tiny_model):
    source = shutil.copytree(tiny_model, tmp_path / "source")
    (dense := source / "2_Dense").mkdir()
    (source / "modules.json").write_text(json.dumps([{"path": dense.name, "type": "models.Dense"}]))
    config = {"in_features": 32, "out_features": 8, "bias": False, "activation_function": "torch.nn.Tanh"}
    (dense / "config.json").write_text(json.dumps(config))
    torch.save({"linear.weight": torch.randn(8, 32)}, dense / "pytorch_model.bin")
    copy_encoder_files(source, tmp_path / "stored", weights=True)
    torch.testing.assert_close(
        *(load_for_inference(one, "float32").names(NAMES) for one in (source, tmp_path / "stored"))
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_name_model_in_int8_is_close_to_float32_whatever_is_in_the_batch(seed):
    rng, model = np.random.default_rng(seed), Model.named("none")
    names = ["".join(rng.choice(list("abeiklnorst жвд"), rng.choice([0, 1, 2, 9, 60]))) for _ in range(200)]
    spellings = list(map(Spelling.of, [*names, *NAMES, "", ""]))
    exact, quick = (model.load_name_model(precision) for precision in ("float32", "auto"))
    vectors = quick.encode(spellings).cpu()
    assert (vectors - exact.encode(spellings).cpu()).norm(dim=1).max() < 0.06
    assert (vectors[7] - quick.encode(spellings[7:8])[0].cpu()).norm() < 0.02
    assert quick.encode([]).shape == (0, 128) and not quick.encode(spellings[-1:]).any()


def test_a_loaded_transformer_never_asks_the_hub_for_kernels(tiny_model):
    assert not load_encoder(tiny_model, torch.device("cpu"), torch.float32).train().transformer.use_kernels


def test_threads_give_the_vectors_of_one_thread():
    encoder, name_model = (
        load_for_inference(model_files(FAST_MODEL), "auto"),
        Model.named("none").load_name_model("auto"),
    )
    names, before, vectors = [name[:cut] for name in NAMES for cut in range(30)], torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        vectors.append((encoder.names(names), name_model.encode(list(map(Spelling.of, names)))))
    torch.set_num_threads(before)
    torch.testing.assert_close(*vectors, atol=0.01, rtol=0)


def test_pooling_by_the_first_token_alone_gives_what_a_whole_pass_gives(tiny_model):
    encoder = for_inference(load_encoder(tiny_model, torch.device("cpu"), torch.float32, pooling="cls"), "auto")
    texts = [NAMES[3][:cut] for cut in range(1, 40)]
    _, whole = encoder.mentions(texts, [[(0, 1)]] * len(texts))
    torch.testing.assert_close(encoder.entities(texts), whole, atol=1e-4, rtol=0)
