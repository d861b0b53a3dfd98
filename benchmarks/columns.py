"""Further columns as evidence, beside Splink: python -m benchmarks.columns DATA CASES"""

import gzip
import json
import time
from pathlib import Path

import pandas as pd
import typer

from benchmarks.commands import evaluate, mel_ray
from benchmarks.unseen import Labels
from mel_ray import Linker
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, markdown


def with_splink(sheet: pd.DataFrame, master: pd.DataFrame) -> float:
    """Its usual recipe: u from random pairs, and m by EM. Each row's best match is kept above the best threshold."""
    import splink.comparison_library as library
    from splink import DuckDBAPI, SettingsCreator, block_on
    from splink import Linker as Splink

    ours = pd.DataFrame(
        {"unique_id": sheet["Order"], "name": sheet["City"], "state": sheet["State"], "country": sheet["Country"]}
    )
    theirs = master.rename(columns={"id": "unique_id"})[ours.columns]
    tables = [table.assign(name=table["name"].str.lower()).astype(object) for table in (ours, theirs)]
    comparisons = [library.JaroWinklerAtThresholds("name"), *map(library.ExactMatch, ("state", "country"))]
    settings = SettingsCreator(
        link_type="link_only", comparisons=comparisons, probability_two_random_records_match=0.8 / len(master)
    )
    database = DuckDBAPI()
    linker = Splink(
        [database.register(table, table_name=name) for table, name in zip(tables, "ab", strict=True)],
        settings,
        log_level="ERROR",
    )
    linker.training.estimate_u_using_random_sampling(1e6)
    for rule in (block_on("name"), block_on("state", "country")):
        linker.training.estimate_parameters_using_expectation_maximisation(rule)
    pairs = linker.inference.predict().as_pandas_dataframe().sort_values("match_weight")
    best = pairs.drop_duplicates("unique_id_l", keep="last").set_index("unique_id_l").loc[sheet["Order"]]
    return max(
        (best["unique_id_r"].where(best["match_weight"] >= threshold, "NIL").to_numpy() == sheet["gold"]).mean()
        for threshold in best["match_weight"].unique()
    )


def places(cases: Path, work: Path, encoder: str) -> list[list]:
    sheet, master, rows = cases / "places_sheet.csv", cases / "places_master.csv", []
    for name in dict.fromkeys((encoder, "names")):
        links, mapping = work / "columns" / name, ["--column", "mention=City"]
        cost = mel_ray(
            "link", sheet, "--kb", master, *mapping, "--model", ENCODERS[name], "--out", links, "--overwrite"
        )
        rows.append(
            [
                f"mel-ray, {name}",
                evaluate(links, sheet, *mapping, "--column", "entity=gold")["overall"]["accuracy"],
                cost.seconds,
            ]
        )
    started = time.perf_counter()
    accuracy = with_splink(pd.read_csv(sheet, dtype=str).dropna(subset="City"), pd.read_csv(master, dtype=str))
    return [*rows, ["Splink", accuracy, time.perf_counter() - started]]


def products(space: Workspace, name: str, encoder: str) -> list[float]:
    records = list(
        map(json.loads, gzip.decompress((space.data / name / "test" / "en.jsonl.gz").read_bytes()).splitlines())
    )
    bare = [{key: record[key] for key in ("id", "text", "mentions")} for record in records]
    labels, linker = (
        Labels(space, name, "test", space.documents(name, "test")),
        Linker.load(str(space.index(name, encoder).place)),
    )
    return [labels.of_links(linker.survey(each).link(each))["accuracy"] for each in (bare, records)]


def main(data: Path, cases: Path, work: Path = DEFAULT_WORK, encoder: str = "labse") -> None:
    print(markdown(["places", "accuracy", "seconds"], places(cases, work, encoder)))
    rows = [[name, *products(Workspace(data, work), name, encoder)] for name in ("abt-buy", "amazon-google")]
    print(markdown(["accuracy", "without further fields", "with them"], rows))


if __name__ == "__main__":
    typer.run(main)
