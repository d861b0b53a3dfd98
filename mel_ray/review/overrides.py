"""People's decisions, which beat the linker's."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from ahocorasick_rs import AhoCorasick

from mel_ray.errors import MelRayError
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.keys import FOLDING, native_key
from mel_ray.names.terms import is_unspaced
from mel_ray.records.documents import Document, Mention
from mel_ray.records.excerpts import IGNORE
from mel_ray.records.fields import NIL, without_float_ending
from mel_ray.storage.manifests import fingerprint

_WHOLE = 1 << 20


def _key(text: str) -> str:
    return native_key(text, _WHOLE)


class Scope(NamedTuple):
    """A text anywhere, in one document, or in one place."""

    mention: str
    doc_id: str | None = None
    start: int | None = None
    end: int | None = None


class Decision(NamedTuple):
    entity: str
    name: str | None = None


def _inside_a_word(text: str, gap: int) -> bool:
    beside = text[max(gap - 1, 0) : gap + 1]
    return len(beside) == 2 and beside.isalnum() and gap > 0 and not any(is_unspaced(ord(letter)) for letter in beside)


@dataclass(frozen=True)
class Overrides:
    decisions: Mapping[Scope, Decision]

    def __getstate__(self) -> dict[str, object]:
        return {"decisions": self.decisions}

    def to_json(self) -> bytes:
        return json.dumps(sorted(self.decisions.items(), key=ascii)).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "Overrides":
        return cls({Scope(*scope): Decision(*decision) for scope, decision in json.loads(content)})

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.to_json().decode()) if self.decisions else ""

    def resolved(self, index: ShardedIndex) -> "Overrides":
        """With the id and the name that the index now answers with."""
        ids = sorted({decision.entity for decision in self.decisions.values()} - {NIL, IGNORE})
        numbers, whole = index.resolve(ids), index.resolve(list(map(without_float_ending, ids)))
        numbers[numbers < 0] = whole[numbers < 0]
        rows = dict(zip(ids, index.rows_of(numbers, ("id", "name")).to_pylist(), strict=True))
        for scope, (entity, _) in self.decisions.items():
            if entity in rows and rows[entity]["id"] is None:
                raise MelRayError(
                    f"The override for {scope.mention!r} names {entity!r}, which is no id of the knowledge base. "
                    f"Write an id, {NIL} or {IGNORE}, or add that entity with `mel-ray update`."
                )
        known = {entity: Decision(*row.values()) for entity, row in rows.items()}
        return Overrides({scope: known.get(own.entity, own) for scope, own in self.decisions.items()})

    def differing_from(self, other: "Overrides") -> "Overrides":
        return Overrides(dict(self.decisions.items() ^ other.decisions.items()))

    @cached_property
    def _by_key(self) -> dict[Scope, Decision]:
        """Whatever the case and accents. IGNORE for "us" must not hide "US", so that holds only as it is written."""
        loose = (item for item in self.decisions.items() if item[1].entity != IGNORE or item[0].start is not None)
        return {scope._replace(mention=_key(scope.mention)): decision for scope, decision in loose}

    def decision_for(self, doc_id: str, start: int, end: int, text: str) -> Decision | None:
        """The narrowest scope wins. A place whose text has changed has no decision."""
        key = _key(text)
        for place in ((doc_id, start, end), (doc_id, None, None), (None, None, None)):
            if found := self.decisions.get(Scope(text.strip(), *place)) or self._by_key.get(Scope(key, *place)):
                return found
        return None

    @cached_property
    def _by_document(self) -> dict[str | None, list[Scope]]:
        grouped: dict[str | None, list[Scope]] = {None: []}
        for scope in self.decisions:
            grouped.setdefault(scope.doc_id, []).append(scope)
        return grouped

    @cached_property
    def _anywhere(self) -> tuple[AhoCorasick, AhoCorasick]:
        """As they are written, and folded."""
        texts = [scope.mention for scope in self._by_document[None]]
        return AhoCorasick(texts), AhoCorasick(filter(None, (_key(text).replace(" ", "") for text in texts)))

    def may_touch(self, document: Document) -> bool:
        if document.id in self._by_document:
            return True
        texts = document.text, document.text.translate(FOLDING).replace(" ", "")
        return any(each.find_matches_as_indexes(text) for each, text in zip(self._anywhere, texts, strict=True))

    def _pinned(self, document: Document) -> Iterator[tuple[Mention, bool]]:
        """Where a decided text stands, and whether that very place was decided."""
        text, own = document.text, self._by_document.get(document.id, [])
        for scope in own:
            if (
                scope.start is not None
                and scope.end is not None
                and _key(text[scope.start : scope.end]) == _key(scope.mention)
            ):
                yield Mention(scope.start, min(scope.end, len(text))), True
        automata = self._anywhere[0], AhoCorasick(scope.mention for scope in own if scope.start is None)
        found = (match[1:] for each in automata for match in each.find_matches_as_indexes(text, overlapping=True))
        for start, end in sorted(found, key=lambda span: span[0] - span[1]):
            if not (_inside_a_word(text, start) or _inside_a_word(text, end)):
                yield Mention(start, end), False

    def _is_ignored(self, document: Document, mention: Mention) -> bool:
        decision = self.decision_for(document.id, *mention.span, document.surface(mention))
        return decision is not None and decision.entity == IGNORE

    def _with_pinned(self, document: Document) -> Iterable[Mention]:
        """What the detector missed or cut otherwise is added, unless it is part of a longer name."""
        found, added = {mention.span: mention for mention in document.mentions or ()}, []
        covered, fixed = bytearray(len(document.text)), bytearray(len(document.text))
        for start, end in found:
            covered[start:end] = b"\1" + b"\2" * (end - start - 1)
        for mention, exactly in self._pinned(document):
            start, end = mention.span
            in_longer = mention.span not in found and covered[start:end].count(2) + (covered[start] == 1) == end - start
            if not (self._is_ignored(document, mention) or any(fixed[start:end]) or (in_longer and not exactly)):
                fixed[start:end] = b"\1" * (end - start)
                added.append(found.get(mention.span, mention))
        return [*added, *(mention for (start, end), mention in found.items() if not any(fixed[start:end]))]

    def with_decided_mentions(self, document: Document, detected: bool) -> Document:
        mentions = self._with_pinned(document) if detected else document.mentions or ()
        return replace(document, mentions=sorted(one for one in mentions if not self._is_ignored(document, one)))

    def applied(self, links: pa.Table) -> pa.Table:
        if not self.decisions:
            return links
        places = zip(*links.select(["doc_id", "start", "end", "mention"]).to_pydict().values(), strict=True)
        decided = {row: found for row, place in enumerate(places) if (found := self.decision_for(*place))}
        columns: dict[str, Sequence[object]] = {
            "entity_id": [decision.entity for decision in decided.values()],
            "entity_name": [decision.name for decision in decided.values()],
            "confidence": [1.0] * len(decided),
            "nil_score": [float(decision.entity == NIL) for decision in decided.values()],
            "overridden": [True] * len(decided),
        }
        mask = pa.array([row in decided for row in range(len(links))], pa.bool_())
        for name, values in columns.items():
            column = links[name].combine_chunks()
            replaced = pc.replace_with_mask(column, mask, pa.array(values, column.type))
            links = links.set_column(links.column_names.index(name), name, replaced)
        return links
