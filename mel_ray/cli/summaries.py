"""What a job says when it ends."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from typer import echo

from mel_ray.index.manifest import DUPLICATES
from mel_ray.io.raw import check_reject_budget, first_reject
from mel_ray.records.columns import ColumnUse, ReadOptions
from mel_ray.settings import LinkSettings, TrainSettings
from mel_ray.storage.location import Location, printable

if TYPE_CHECKING:
    from mel_ray.index.folder import IndexVersion
    from mel_ray.jobs.estimate import Estimate
    from mel_ray.jobs.link import LinkSummary
    from mel_ray.model.manifest import ModelManifest
    from mel_ray.ranking.column_weights import ColumnWeights


def of_columns(inputs: str, columns: ColumnUse) -> None:
    if columns.used:
        unused = f" Not used: {', '.join(columns.unused)}." if columns.unused else ""
        echo(printable(f"Columns of {inputs} that were used: {', '.join(columns.used)}.{unused}"))


def _of_entities(index: "IndexVersion", compared: Iterable[str] = ()) -> None:
    manifest = index.manifest
    used = ReadOptions(kind="entities", columns=manifest.settings.columns, keep=list(compared)).use_of(manifest.columns)
    of_columns("the entities", used)
    if manifest.duplicates:
        echo(
            f"{manifest.duplicates:,} pair(s) of entities from different sources share a name: see "
            f"{index.place / DUPLICATES}. To merge a pair, put the other's id into your row's `same_as`."
        )
    if manifest.unreadable_popularities:
        echo(f"{manifest.unreadable_popularities:,} entities were kept without a popularity: it is no number.")


def of_index(index: "IndexVersion") -> None:
    searches = [search for entry in index.manifest.folders() for search in entry.search.values()]
    recall = min(search.recall_at_100 for search in searches)
    kind = (
        f"compressed search, recall@100 {recall:.3f}" if any(search.probes for search in searches) else "exact search"
    )
    rejected = f"; {index.manifest.rejected:,} records rejected" if index.manifest.rejected else ""
    echo(f"{index.place} holds {index.manifest.entities:,} entities in {len(index.shards)} shard(s), {kind}{rejected}.")
    _of_entities(index)
    if index.manifest.further:
        echo(printable(f"Kept, to compare with documents that have them too: {', '.join(index.manifest.further)}."))


def _of_weights(weights: "ColumnWeights") -> None:
    for column, weight in weights.columns.items():
        name = column if column == weight.entity_column else f"{column} = {weight.entity_column}"
        code = " As a code, it also finds entities by itself." if weight.identifies else ""
        factors = (
            f"{2 ** weight.bits[0]:,.1f} if it agrees, and divides them by {2 ** -weight.bits[-1]:,.1f} if it differs"
        )
        echo(printable(f"The column {name} multiplies a candidate's odds by {factors}.{code}"))
    if weights.silent:
        echo(printable(f"These columns say nothing about the match, and have no weight: {', '.join(weights.silent)}."))


def of_estimate(estimate: "Estimate") -> None:
    """As comments, below the settings."""

    def duration(seconds: float) -> str:
        size, unit = (3600, "hours") if seconds >= 7200 else (60, "minutes") if seconds >= 120 else (1, "seconds")
        return f"{seconds / size:,.0f} {unit}"

    indexing = f", {duration(estimate.index_seconds)} of it for the index" if estimate.index_seconds else ""
    echo(f"# Estimated from a sample of {estimate.sampled_mentions:,} mentions, linked on this machine:")
    echo(f"# Input: about {estimate.documents:,.0f} documents and {estimate.mentions:,.0f} mentions.")
    echo(f"# Time: about {duration(estimate.seconds)}{indexing}.")
    echo(f"# Memory: about {estimate.memory / 2**30:,.1f} GiB.")
    echo(f"# Output: about {estimate.output / 2**20:,.1f} MiB.")


def _warn_of_poor_matches(totals: Counter[str], nil_rate: float | None) -> None:
    if totals["nil"] * 2 > totals["mentions"] and nil_rate is None:
        echo(
            "Most rows are NIL. If that surprises you, check that the knowledge base holds these names, or state the "
            "share with --nil-rate (0 if every mention has an entity) and add --overwrite."
        )
    if totals["doubtful"] * 2 > totals["mentions"]:
        echo(
            "Most rows have a low confidence. Read some with their `candidates`. Aliases and descriptions in the "
            "knowledge base help, and so does `mel-ray train --ranker-only` with a few hundred labels."
        )


def of_link(settings: LinkSettings, summary: "LinkSummary") -> None:
    totals, changes, out = summary.totals, summary.changes, Location.of(settings.out)
    if summary.new_mentions is None:
        echo("Nothing new to link.")
    else:
        rate = summary.new_mentions / summary.seconds
        echo(f"Linked {summary.new_mentions:,} mentions in {summary.seconds:,.1f} s ({rate:,.1f} a second).")
    echo(
        f"{out} holds {totals['mentions']:,} mentions, {totals['nil']:,} of them NIL. Documents: {totals['read']:,} "
        f"read = {totals['linked']:,} linked + {totals['empty']:,} empty + {totals['rejected']:,} rejected."
    )
    notes = (
        (changes["moved"], "{:,} file(s) have moved, and keep their links."),
        (changes["changed"], "{:,} file(s) have changed. Their links are now those of their present records."),
        (summary.overrides, "{:,} override(s) hold. Their rows are marked `overridden`."),
        (summary.dropped, "Deleted the links of {}."),
        (totals["repeated_ids"], "{:,} document id(s) occur twice or more. Each such document is linked."),
        (totals["outdated"], "{:,} links are from before an update or an override, and their files are gone."),
    )
    for value, note in notes:
        if value:
            echo(note.format(value))
    _warn_of_poor_matches(totals, settings.nil_rate)
    of_columns("the documents", summary.columns)
    if settings.kb:
        _of_entities(summary.index, summary.weights.compared.values())
    _of_weights(summary.weights)
    if summary.first_rejects:
        first = f"; the first is {first_reject(summary.first_rejects)}" if summary.first_rejects.exists() else ""
        details = f"They are in {summary.first_rejects.parent}{first}."
        check_reject_budget(totals["rejected"], totals["read"], settings.max_rejected, details)
        echo(f"{totals['rejected']:,} record(s) were set aside. {details}")


def of_train(settings: TrainSettings, manifest: "ModelManifest") -> None:
    for line in manifest.report:
        echo(line)
    echo(f"The model is in {Location.of(settings.out)}. Give it to `mel-ray index --model`.")
