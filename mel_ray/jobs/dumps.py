"""Importing a dump: one reader streams it, and each core converts its chunks."""

from collections.abc import Sequence
from functools import partial

from mel_ray.importers import wikidata, wikipedia
from mel_ray.importers.dumps import Imported
from mel_ray.jobs.executor import ChooseExecutor
from mel_ray.storage.location import Location

# As stored. Even well compressed, this much is converted in about the time that Ray takes to start.
_SMALL_DUMP_BYTES = 2 << 20


def import_wikidata(choose: ChooseExecutor, dump: Location, out: Location, wanted: wikidata.Filter) -> Imported:
    with choose(dump.size() < _SMALL_DUMP_BYTES) as executor:
        converted = executor.map([dump], partial(wikidata.convert, wanted=wanted), read=wikidata.read_chunks)

        def look_up(ids: set[str]) -> dict[str, str]:
            """A second pass, since keeping every item's name in the first would take too much memory."""
            find = partial(wikidata.names_of, ids=ids, languages=wanted.languages)
            found = executor.map([dump], find, read=wikidata.read_chunks)
            return {item: name for names in found for item, name in names.items()}

        return wikidata.write_entities(converted, out, wanted.properties, look_up)


def import_wikipedia(
    choose: ChooseExecutor,
    dump: Location,
    out: Location,
    *,
    kb: Sequence[str],
    kb_out: Location | None,
    held_out: Location | None,
) -> Imported:
    site = wikipedia.read_site(dump)
    ids = wikipedia.ids_by_title(kb, site) if kb else {}
    with choose(dump.size() < _SMALL_DUMP_BYTES) as executor:
        converted = executor.map([dump], partial(wikipedia.convert, site=site), read=wikipedia.read_chunks)
        return wikipedia.write_documents(converted, site, out, ids=ids, kb_out=kb_out, held_out=held_out)
