"""Wang et al.'s ablation on `bible`, with all layers trained: python -m benchmarks.paper_ablation DATA

It scores the dense retriever alone, as Wang et al. do: the nearest entity, or NIL below a cosine that is chosen on
English dev. Each finished run is kept, so the command resumes.
"""

from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
import torch
import typer

from benchmarks.training_runs import TARGETS, start_on_bible
from mel_ray.encoder.folders import for_inference, load_encoder
from mel_ray.hardware import best_device
from mel_ray.model.hub import model_files
from mel_ray.records.fields import NIL
from mel_ray.settings import FAST_MODEL, Recipe
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import fingerprint
from mel_ray.training.encoder.examples import Example, mention_fraction
from mel_ray.training.encoder.step import encode_examples
from recipes.workspace import DEFAULT_WORK, Workspace, markdown

LANGUAGES = ("en", *TARGETS)
MEASURES = ("recall_at_1", "accuracy", "precision", "recall", "f1")
_MENTIONS = 500
_LEFT_OUT = "hi"
_STEPS = 100
# The paper's encoders cost four times as much a token, so they get a smaller run.
_PAPER = {"markers": True, "pooling": "max", "steps": 80, "batch_size": 12, "pool_size": 500, "critic_view": "vector"}


class Setup(NamedTuple):
    name: str
    changes: dict | None
    """To the default recipe; None is the untrained model."""
    seeds: tuple[int, ...] = (0,)
    model: str = FAST_MODEL
    targets: tuple[str, ...] = TARGETS


UNTRAINED = Setup("untrained", None)
OFF = Setup("critic off", {"adversary_weight": 0}, (0, 1, 2))
ON = Setup("critic on", {}, (0, 1, 2))
SETUPS = (
    UNTRAINED,
    OFF,
    ON,
    Setup("the paper's critic", {"critic_view": "vector"}),
    Setup("λ = 4", {"adversary_weight": 4}),
    *(Setup(f"{share:.0%} of the target text", {"target_fraction": share}) for share in (0.01, 0.05, 0.1)),
    Setup(f"without {_LEFT_OUT} text", {}, targets=tuple(lang for lang in TARGETS if lang != _LEFT_OUT)),
    *(
        Setup(f"{name}, critic {'on' if weight else 'off'}", _PAPER | {"adversary_weight": weight}, model=model)
        for name, model in (
            ("XLM-R", "FacebookAI/xlm-roberta-base"),
            ("mBERT", "google-bert/bert-base-multilingual-cased"),
        )
        for weight in (0, 1)
    ),
)


def _sample(space: Workspace, split: str, lang: str) -> list[Example]:
    documents = space.documents("bible", split, lang)
    examples = [Example.of(doc, one, mention_fraction(doc, one, 0)) for doc in documents for one in doc.mentions]
    return sorted(examples, key=lambda example: example.draw)[:_MENTIONS]


def _scores(gold: np.ndarray, nearest: np.ndarray, cosines: np.ndarray, threshold: float) -> dict[str, float]:
    in_kb, linked = gold != NIL, cosines >= threshold
    right = linked & (nearest == gold)
    precision, recall = right.sum() / max(linked.sum(), 1), right.sum() / in_kb.sum()
    f1 = 2 * precision * recall / max(precision + recall, 1e-9)
    values = (nearest == gold)[in_kb].mean(), (right | (~in_kb & ~linked)).mean(), precision, recall, f1
    return dict(zip(MEASURES, map(float, values), strict=True))


@torch.no_grad()
def dense_scores(space: Workspace, encoder) -> tuple[dict, dict]:
    """By split and language; and some vectors of each language, for the picture."""
    entities, trained = list(space.entities("bible")), encoder.config.trained
    # An untrained encoder retrieves by names alone, as it does in the linker; that is far better for it.
    table = (
        encoder.entities([one.text() for one in entities]) if trained else encoder.names([one.name for one in entities])
    )
    ids = np.array([one.id for one in entities])
    found, shown = {}, {}
    for split in ("dev", "test"):
        for lang in LANGUAGES:
            examples = _sample(space, split, lang)
            surfaces = [one.text[one.start : one.end] for one in examples]
            vectors = encode_examples(encoder, examples) if trained else encoder.names(surfaces)
            cosines, rows = (column.cpu().numpy() for column in (vectors @ table.T).max(1))
            found[split, lang] = np.array([one.entity for one in examples]), ids[rows], cosines
            shown[lang] = vectors[:250].half().cpu().numpy()
    threshold = max(np.sort(found["dev", "en"][2]), key=lambda cut: _scores(*found["dev", "en"], cut)["accuracy"])
    scores = {split: {lang: _scores(*found[split, lang], threshold) for lang in LANGUAGES} for split in ("dev", "test")}
    return scores, shown


def _recipe(setup: Setup, seed: int) -> Recipe:
    return Recipe(**{"steps": _STEPS} | setup.changes, seed=seed)


def _key(setup: Setup, seed: int) -> str:
    recipe = None if setup.changes is None else _recipe(setup, seed).model_dump()
    if recipe and not recipe["adversary_weight"]:
        recipe = {key: value for key, value in recipe.items() if not key.startswith("critic")}
    return f"critic/{fingerprint(setup.model, setup.targets, recipe)}"


def run(space: Workspace, setup: Setup, seed: int) -> dict:
    def measure() -> dict:
        print(f"Running {setup.name}, seed {seed}")
        if setup.changes is None:
            encoder = load_encoder(model_files(setup.model), best_device(), torch.float32)
        else:
            training, steps = start_on_bible(space.data, setup.model, _recipe(setup, seed), setup.targets)
            list(steps)
            encoder = training.trainer.encoder
        scores, shown = dense_scores(space, for_inference(encoder, "auto"))
        with Location.of(space.work / "results" / f"{_key(setup, seed)}.npz").writing() as file, file.open("wb") as out:
            np.savez(out, **shown)
        return scores

    return space.result(_key(setup, seed), measure)


def _spread(values: list[float]) -> str:
    return f"{fmean(values):.3f}" + (f" ± {stdev(values):.3f}" if len(values) > 1 else "")


def _tables(results: dict[str, list[dict]], split: str) -> str:
    tables = []
    for measure in MEASURES:
        rows = [
            [
                name,
                len(runs),
                *(fmean(one[split][lang][measure] for one in runs) for lang in LANGUAGES),
                _spread([fmean(one[split][lang][measure] for lang in TARGETS) for one in runs]),
            ]
            for name, runs in results.items()
            if runs
        ]
        tables.append(markdown([f"{measure} on {split}", "seeds", *LANGUAGES, "mean without en"], rows))
    return "\n\n".join(tables)


def _draw(space: Workspace, file: Path) -> None:
    import matplotlib.pyplot as plt
    from sklearn.manifold import TSNE

    figure, panels = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
    for setup, panel in zip((OFF, ON), panels, strict=True):
        vectors = np.load(space.work / "results" / f"{_key(setup, 0)}.npz")
        points = TSNE(metric="cosine", random_state=0).fit_transform(
            np.vstack([vectors[lang] for lang in LANGUAGES]).astype(float)
        )
        for lang, own in zip(LANGUAGES, np.split(points, len(LANGUAGES)), strict=True):
            panel.scatter(*own.T, s=9, label=lang, color="black" if lang == "en" else None, alpha=0.7, linewidths=0)
        panel.set(title=setup.name, xticks=[], yticks=[])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", markerscale=2)
    figure.savefig(file, dpi=90)


def main(data: Path, work: Path = DEFAULT_WORK, split: str = "test", finished_only: bool = False) -> None:
    space, results = Workspace(data, work), {}
    for setup in SETUPS:
        done = [seed for seed in setup.seeds if (work / "results" / f"{_key(setup, seed)}.json").exists()]
        results[setup.name] = [run(space, setup, seed) for seed in (done if finished_only else setup.seeds)]
    (work / "critic.md").write_text(tables := _tables(results, split))
    print(tables)
    _draw(space, work / "critic-tsne.png")


if __name__ == "__main__":
    typer.run(main)
