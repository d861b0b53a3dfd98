"""The default settings against the slow, exact ones: python -m benchmarks.exact DATA [--only SET]"""

from pathlib import Path

import typer

from benchmarks.unseen import FITTED, UNSEEN, ours
from recipes.workspace import DEFAULT_WORK, Workspace, markdown


def main(data: Path, work: Path = DEFAULT_WORK, encoder: str = "minilm", only: list[str] | None = None) -> None:
    space, rows = Workspace(data, work), []
    for name in only or (*UNSEEN, *FITTED):
        default, exact = (
            space.result(
                f"unseen/{kind}-{name}-test-{encoder}", lambda: ours(space, name, "test", encoder, kind == "exact")
            )
            for kind in ("ours", "exact")
        )
        rows.append([name, default["accuracy"], exact["accuracy"], default["accuracy"] - exact["accuracy"]])
    print(markdown(["set", "default", "exact", "difference"], rows))


if __name__ == "__main__":
    typer.run(main)
