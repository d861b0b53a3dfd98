"""How well `project` labels the translations of `bible`'s English dev split: python -m benchmarks.projection DATA"""

from pathlib import Path

import typer

from benchmarks.commands import mel_ray
from benchmarks.training_runs import as_record
from mel_ray.io.readers import read_documents
from mel_ray.records.documents import Document
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, markdown, write_lines


def parallel_file(file: Path, documents: list[Document], fields: tuple[str, ...]) -> Path:
    """An id of `bible` is a language and a chapter."""
    return write_lines(file, (as_record(one, fields) | {"parallel_id": one.id.partition("-")[2]} for one in documents))


def measure(space: Workspace, encoder: str, fields: tuple[str, ...], every: int) -> dict[str, list[float]]:
    folder, documents = space.work / "projection", space.documents("bible", "dev")
    english = [document for document in documents if document.lang == "en"][::every]
    others = {document.id: document for document in documents if document.lang != "en"}
    source = parallel_file(folder / "en.jsonl", english, ("start", "end", "entity"))
    target, out = parallel_file(folder / "others.jsonl", list(others.values()), fields), folder / "projected.jsonl"
    mel_ray("project", source, "--onto", target, "--out", out, "--model", ENCODERS[encoder], "--overwrite")
    counts = {}
    for document in read_documents([str(out)]):
        gold = {mention.span: mention.entity for mention in others[document.id].mentions if mention.entity}
        found = {mention.span: mention.entity for mention in document.mentions if mention.entity}
        own = len(gold.items() & found.items()), len(found.keys() & gold.keys()), len(found), len(gold)
        for key in (document.lang, "all"):
            counts[key] = [sum(pair) for pair in zip(counts.get(key, (0,) * 4), own, strict=True)]
    return {
        key: [right / on_gold, on_gold / found, right / gold]
        for key, (right, on_gold, found, gold) in sorted(counts.items())
    }


def main(data: Path, work: Path = DEFAULT_WORK, encoder: str = "minilm", every: int = 1) -> None:
    """`every` takes only each nth chapter."""
    for name, fields in (("spans given", ("start", "end")), ("raw text", ())):
        rows = measure(Workspace(data, work), encoder, fields, every)
        print(
            markdown(
                [name, "right, of those on a gold span", "on a gold span", "recall"],
                [[key, *own] for key, own in rows.items()],
            )
        )


if __name__ == "__main__":
    typer.run(main)
