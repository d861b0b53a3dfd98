"""The document record."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from mel_ray.errors import BadRecordError
from mel_ray.records.columns import OFFSET_COLUMNS
from mel_ray.records.excerpts import IGNORE, decision, is_excerpt, typed_cell
from mel_ray.records.fields import as_text, header_key, is_missing
from mel_ray.records.spans import Span, occurrences

MAX_DOCUMENT_CHARACTERS = 10_000_000
OWN_CELLS = "\0cells"
"""In a mention from a table: the cells of its row that differ from its document's first row."""
MENTION_FIELDS = frozenset({"mention", "text", "surface", "start", "end", "type", *OFFSET_COLUMNS.values()})
_LOCATING_FIELDS = frozenset({"text", "mentions", "ents"})
_MAX_SPACES = 1000
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_OTHER_UNITS = {"UTF-16 units": ("utf-16-le", 2), "UTF-8 bytes": ("utf-8", 1)}


class Mention(NamedTuple):
    start: int
    end: int
    type: str = ""
    entity: str | None = None
    probability: float = 1.0
    """That it is a mention at all: below 1 if a detector found it."""

    @property
    def span(self) -> tuple[int, int]:
        return self.start, self.end


@dataclass(kw_only=True, slots=True)
class Document:
    id: str
    text: str
    lang: str | None = None
    mentions: list[Mention] | None = None
    """None means that they are still to be found."""
    kept: dict[str, str | None] = field(default_factory=dict)
    """Its further columns."""
    kept_by_span: dict[tuple[int, int], dict[str, str | None]] = field(default_factory=dict)
    is_excerpt: bool = False
    """It is a line of a review, so the document's other mentions are unknown."""
    offset: int = 0
    """Where `text` starts, if this is a piece of a longer document."""
    definitions: Mapping[str, str] = field(default_factory=dict)
    """The long forms that the whole document gives for its abbreviated mentions."""

    @property
    def language(self) -> str:
        """For grouping: "und" where `lang` is not given."""
        return self.lang or "und"

    def surface(self, mention: Mention) -> str:
        return self.text[mention.start : mention.end]

    def kept_for(self, mention: Mention) -> dict[str, str | None]:
        return self.kept_by_span.get((self.offset + mention.start, self.offset + mention.end), self.kept)


def without_overlaps(mentions: Iterable[Mention], text: str) -> list[Mention]:
    """Of two that overlap, the one that comes first stays. They are returned in the order of the text."""
    taken, kept = bytearray(len(text)), []
    for mention in mentions:
        if not any(taken[mention.start : mention.end]):
            taken[mention.start : mention.end] = b"\1" * (mention.end - mention.start)
            kept.append(mention)
    return sorted(kept)


def with_mentions(
    documents: Sequence[Document], find: Callable[[Sequence[str]], list[list[Mention]]]
) -> list[Document]:
    """Calls `find` for the texts of the documents that list no mentions, if there are any."""
    raw = [document.text for document in documents if document.mentions is None]
    found = iter(find(raw) if raw else ())
    return [
        replace(document, mentions=next(found)) if document.mentions is None else document for document in documents
    ]


@lru_cache(1024)
def primary_language(code: str) -> str | None:
    return re.split(r"[-_]", code.strip().lower())[0] or None


def whole_number(value: Any, what: str) -> int:
    text = as_text(value, f"`{what}`").strip()
    with suppress(ValueError):
        if (number := float(text.removesuffix(",0"))).is_integer():
            return int(number)
    raise BadRecordError(f"a mention's `{what}` is {text or 'missing'}; it must be a whole number")


def _explain_mismatch(text: str, start: int, end: int, stated: str) -> str:
    cause = "check the offsets"
    for unit, (codec, width) in _OTHER_UNITS.items():
        if text.encode(codec)[start * width : end * width] == stated.encode(codec):
            cause = f"its offsets count {unit}; convert them to code points"
            break
    else:
        if text[start : end + 1] == stated:
            cause = "its `end` is inclusive; add 1 to it"
        elif text.replace("\r\n", "\n")[start:end] == stated:
            cause = "its offsets count a CRLF line end as one character; count both"
    return f"the span {start}..{end} holds {text[start:end][:80]!r}, not {stated[:80]!r}: {cause}"


class GivenMention(NamedTuple):
    """A mention as a record gives it, not yet checked against the text."""

    stated: str
    start: Any
    end: Any
    fields: Mapping[str, Any]

    @classmethod
    def of(cls, fields: Any) -> "GivenMention":
        if not isinstance(fields, dict):
            raise BadRecordError('each of `mentions` must be an object, such as {"start": 0, "end": 5}')
        fields = {header_key(key): value for key, value in fields.items()}
        stated = as_text(fields.get("mention") or fields.get("text") or fields.get("surface"), "a mention's text")
        start, end = _offsets(fields)
        return cls(stated, start, end, fields)

    @property
    def by_text(self) -> bool:
        return bool(self.stated.strip()) and not as_text(self.start, "`start`") and not as_text(self.end, "`end`")

    def checked_span(self, text: str) -> Span:
        start, end = whole_number(self.start, "start"), whole_number(self.end, "end")
        if start >= end:
            raise BadRecordError(f"the span {start}..{end} is {'empty' if start == end else 'reversed'}")
        if self.stated and text[start:end].strip() != self.stated.strip():
            raise BadRecordError(_explain_mismatch(text, start, end, self.stated))
        if start < 0 or end > len(text):
            where = "starts before" if start < 0 else "is past the end of"
            raise BadRecordError(f"the span {start}..{end} {where} the text, which has {len(text)} code points")
        return start, end


def _offsets(fields: Mapping[str, Any]) -> list[Any]:
    # Beside `start_char`, spaCy's `start` counts tokens.
    return [
        fields.get(key) if is_missing(fields.get(other)) else fields[other] for key, other in OFFSET_COLUMNS.items()
    ]


def find_spans(text: str, mentions: Sequence[GivenMention]) -> list[Span]:
    """The nth mention with one text is its nth occurrence, or its last if there are fewer."""
    names = [mention.stated.strip() for mention in mentions if mention.by_text]
    remaining, latest, spans = occurrences(text, names) if names else {}, {}, []
    for mention in mentions:
        if not mention.by_text:
            spans.append(mention.checked_span(text))
            continue
        name = mention.stated.strip()
        if span := next(remaining[name], None):
            latest[name] = span
        elif name not in latest:
            raise BadRecordError(f"the mention {name[:80]!r} does not occur in its text")
        spans.append(latest[name])
    return spans


def row_mention(fields: Mapping[str, Any]) -> dict[str, Any] | None:
    """The mention of a one-mention-a-row record."""
    stated, offsets = as_text(fields.get("mention"), "`mention`"), _offsets(fields)
    # Columns named Start and End often hold dates.
    texts = [as_text(offset, "an offset").strip() for offset in offsets]
    if "mention" in fields and not (_has_text(fields) and all(map(_NUMBER.fullmatch, filter(None, texts)))):
        offsets, texts = [None, None], []
    if not stated.strip() and not any(texts):
        return None
    return {
        "mention": stated,
        "start": offsets[0],
        "end": offsets[1],
        "type": fields.get("type"),
        "entity": fields.get("entity"),
    }


def _has_text(fields: Mapping[str, Any]) -> bool:
    return bool(as_text(fields.get("text"), "`text`").strip())


def _listed_mentions(fields: dict[str, Any]) -> list[Any] | None:
    listed = fields.get("mentions")
    if is_missing(listed) and isinstance(ents := fields.get("ents"), list):
        return [{"type": ent.get("label")} | ent if isinstance(ent, dict) else ent for ent in ents]
    if is_missing(listed):
        if fields.keys().isdisjoint(("mention", "start", "start_char")):
            return None
        return [mention] if (mention := row_mention(fields)) else []
    if not isinstance(listed, list):
        raise BadRecordError("`mentions` must be a list")
    return listed


def _kept_value(value: Any, column: str) -> str | None:
    if is_missing(value):
        return None
    return as_text(json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict | bool) else value, column)


def _kept(fields: Mapping[str, Any], keep: Sequence[str]) -> dict[str, str | None]:
    return {column: _kept_value(fields[key], column) for column in keep if (key := header_key(column)) in fields}


def _excerpt(fields: Mapping[str, Any]) -> Document:
    """Spreadsheets trim cells, so the spaces beside the mention are put back."""
    before, mention, after = (typed_cell(fields, column) for column in ("before", "mention", "after"))
    start, (first, last) = len(before) + 1, (whole_number(fields.get(key), key) for key in ("start", "end"))
    entity, length = decision(fields), last - first
    if not 0 < len(mention) <= length <= len(mention) + _MAX_SPACES:
        raise BadRecordError(f"its `mention` {mention[:80]!r} does not fit between its `start` and `end`")
    return Document(
        id=typed_cell(fields, "doc_id"),
        text=f"{before} {mention.ljust(length)} {after}",
        lang=primary_language(typed_cell(fields, "lang")),
        mentions=[] if entity == IGNORE else [Mention(start, start + length, "", entity or None)],
        is_excerpt=True,
        offset=first - start,
    )


def _mention(span: Span, fields: Mapping[str, Any], labelled: bool) -> Mention:
    label = as_text(fields.get("entity"), "`entity`").strip() if labelled else ""
    return Mention(*span, as_text(fields.get("type"), "`type`").strip(), label or None)


def _located(
    text: str, fields: dict[str, Any], keep: Sequence[str], labelled: bool
) -> tuple[list[Mention] | None, dict[Span, dict[str, str | None]]]:
    """The mentions, and the kept cells of those that have their own."""
    if _LOCATING_FIELDS.isdisjoint(fields):  # A bare cell is its own mention.
        span = len(text) - len(text.lstrip()), len(text.rstrip())
        return [_mention(span, fields, labelled)] if span[1] else [], {}
    listed = _listed_mentions(fields)
    if listed and not text.strip():
        raise BadRecordError("it has mentions, but its `text` is blank")
    given = list(map(GivenMention.of, listed or ()))
    by_span: dict[Span, Mention] = {}
    kept_by_span = {}
    for mention, span in zip(given, find_spans(text, given), strict=True):
        if keep and isinstance(cells := mention.fields.get(OWN_CELLS), dict) and span not in by_span:
            kept_by_span[span] = _kept(fields | cells, keep)
        if span not in by_span or by_span[span].entity is None:
            by_span[span] = _mention(span, mention.fields, labelled)
    return None if listed is None and text.strip() else [by_span[span] for span in sorted(by_span)], kept_by_span


def parse_document(fields: dict[str, Any], keep: Sequence[str] = (), labelled: bool = False) -> Document:
    """Gold labels are read only if `labelled`, so that linking cannot see them."""
    if labelled and is_excerpt(fields):
        return _excerpt(fields)
    document_id = as_text(fields.get("id"), "`id`").strip()
    if not document_id:
        raise BadRecordError("it has no `id` (if your column has another name, use --column id=YOURS)")
    if "text" not in fields and "mention" not in fields:
        raise BadRecordError("it has no `text` (if your column has another name, use --column text=YOURS)")
    key = "text" if "mention" not in fields or _has_text(fields) else "mention"
    text = as_text(fields[key], f"`{key}`")
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise BadRecordError(f"its text has {len(text):,} characters; the limit is {MAX_DOCUMENT_CHARACTERS:,}")
    mentions, kept_by_span = _located(text, fields, keep, labelled)
    return Document(
        id=document_id,
        text=text,
        lang=primary_language(as_text(fields.get("lang"), "`lang`")),
        mentions=mentions,
        kept=_kept(fields, keep) if keep else {},
        kept_by_span=kept_by_span,
    )
