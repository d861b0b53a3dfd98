"""What a job says when it ends."""

from typing import TYPE_CHECKING

from typer import echo

from mel_ray.io.raw import check_reject_budget, first_reject
from mel_ray.links.folder import REJECTS
from mel_ray.settings import LinkSettings, TrainSettings
from mel_ray.storage.location import Location

if TYPE_CHECKING:
    from mel_ray.index.folder import IndexVersion
    from mel_ray.jobs.link import LinkSummary
    from mel_ray.model.manifest import ModelManifest


def of_index(index: "IndexVersion") -> None:
    searches = [search for shard in index.shards for search in shard.search.values()]
    recall = min(search.recall_at_100 for search in searches)
    kind = (
        f"compressed search, recall@100 {recall:.3f}" if any(search.probes for search in searches) else "exact search"
    )
    rejected = f"; {index.manifest.rejected:,} records rejected" if index.manifest.rejected else ""
    entities = index.manifest.entities
    echo(f"{index.place} holds {entities:,} entities in {len(index.shards)} shard(s), {kind}{rejected}.")


def of_link(settings: LinkSettings, summary: "LinkSummary") -> None:
    totals, out = summary.totals, Location.of(settings.out)
    if summary.seconds:
        rate = summary.new_mentions / summary.seconds
        echo(f"Linked {summary.new_mentions:,} mentions in {summary.seconds:,.1f} s ({rate:,.1f} a second).")
    else:
        echo("Nothing new to link.")
    echo(
        f"{out} holds {totals['mentions']:,} mentions, {totals['nil']:,} of them NIL. Documents: {totals['read']:,} "
        f"read = {totals['linked']:,} linked + {totals['empty']:,} empty + {totals['rejected']:,} rejected."
    )
    if totals["rejected"]:
        details = f"They are in {out / REJECTS}; the first is {first_reject(out / REJECTS)}."
        check_reject_budget(totals["rejected"], totals["read"], settings.max_rejected, details)
        echo(f"{totals['rejected']:,} record(s) were set aside. {details}")


def of_train(settings: TrainSettings, manifest: "ModelManifest") -> None:
    for line in manifest.report:
        echo(line)
    echo(f"The model is in {Location.of(settings.out)}. Give it to `mel-ray index --model`.")
