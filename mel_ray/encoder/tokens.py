"""From text and character spans to the token sequences that the encoder takes."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from tokenizers import Tokenizer

from mel_ray.ragged import Ints
from mel_ray.records.spans import Span

OPEN_MARKER, CLOSE_MARKER = -1, -2
"""Stand for `[A]` and `[/A]`. They are outside the vocabulary, so no text can spell them."""

# Encoders saw little Arabic or Hebrew with vowel marks; removing them doubles recall on such text.
_UNREAD = re.compile(
    "[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670\u00ad\u200b]"
)
# Vowelled Arabic writes the article with a letter of its own, which they hardly saw either.
_ALEF_WASLA, _ALEF = "\u0671", "\u0627"
_LONGEST_ACRONYM = 4
_CHARACTERS_PER_TOKEN = 12


@dataclass
class Window:
    """Content tokens, and the token span of each mention in them, by the mention's number."""

    ids: list[int]
    spans: dict[int, Span] = field(default_factory=dict)


def readable_name(name: str) -> str:
    """A name in the case that encoders know best, whether or not it stood in a headline."""
    name = " ".join(_UNREAD.sub("", unicodedata.normalize("NFC", name)).replace(_ALEF_WASLA, _ALEF).split())
    shouted = name.isupper() and len(name) > _LONGEST_ACRONYM
    return " ".join(word.capitalize() for word in name.split()) if shouted or name.islower() else name


class Tokens:
    def __init__(self, tokenizer: Tokenizer, unknown_id: int | None) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        self._tokenizer = tokenizer
        probe = tokenizer.encode("a")
        content = [position for position, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        self.prefix: list[int] = probe.ids[: content[0]]
        self.suffix: list[int] = probe.ids[content[-1] + 1 :]
        self._unknown_id = unknown_id
        self._special = {number for number, token in tokenizer.get_added_tokens_decoder().items() if token.special}

    def _ordinary(self, ids: list[int]) -> list[int]:
        # A unigram vocabulary can still match "</s>" in the text as its control token.
        if self._unknown_id is None or self._special.isdisjoint(ids):
            return ids
        return [self._unknown_id if number in self._special else number for number in ids]

    def _says_something(self, ids: list[int]) -> bool:
        if self._unknown_id not in ids:
            return bool(ids)
        return bool(self._tokenizer.decode([number for number in ids if number != self._unknown_id]).strip())

    def of_texts(self, texts: Sequence[str], limit: int) -> list[Window]:
        """A text of unknown tokens alone becomes empty: all such texts would look alike."""
        cleaned = [_UNREAD.sub("", text[: limit * _CHARACTERS_PER_TOKEN]) for text in texts]
        encodings = self._tokenizer.encode_batch_fast(cleaned, add_special_tokens=False)
        all_ids = (self._ordinary(encoding.ids[:limit]) for encoding in encodings)
        return [Window(ids if self._says_something(ids) else []) for ids in all_ids]

    def around(
        self, texts: Sequence[str], spans: Sequence[Sequence[Span]], *, size: int, margin: int, markers: bool
    ) -> list[Window]:
        """Windows of at most `size` tokens that hold every mention with `margin` tokens of context."""
        windows: list[Window] = []
        first = 0
        for text, mentions in zip(texts, spans, strict=True):
            for start, end, numbers in _stretches(mentions, margin * _CHARACTERS_PER_TOKEN):
                moved = [(mentions[n][0] - start, mentions[n][1] - start) for n in numbers]
                ids, bounds = self.of_spans(text[start:end], np.array(moved))
                token_spans = ((first, min(after, first + size - 2 * margin)) for first, after in bounds.tolist())
                located = zip(token_spans, numbers, strict=True)
                numbered = sorted((span, first + n) for span, n in located if span[0] < span[1])
                groups = ([mention] for mention in numbered) if markers else _neighbours(numbered, size - 2 * margin)
                windows += (_cut(ids, group, margin, markers) for group in groups)
            first += len(mentions)
        return windows

    def of_spans(self, text: str, spans: Ints) -> tuple[list[int], Ints]:
        """The text's tokens, and for each row of a start and an end in characters, the same in tokens."""
        bounds = spans - np.searchsorted([match.start() for match in _UNREAD.finditer(text)], spans)
        encoding = self._tokenizer.encode(_UNREAD.sub("", text), add_special_tokens=False)
        offsets = np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2)
        # By overlap, because a mention can start or end inside a token.
        starts = np.searchsorted(offsets[:, 1], bounds[:, 0], side="right")
        ends = np.maximum(np.searchsorted(offsets[:, 0], bounds[:, 1], side="left"), starts)
        return self._ordinary(encoding.ids), np.stack([starts, np.where(bounds[:, 0] < bounds[:, 1], ends, starts)], 1)


def _stretches(spans: Sequence[Span], reach: int) -> list[tuple[int, int, list[int]]]:
    """The parts of a text within `reach` of a span, with their spans' numbers. The rest need not be tokenised."""
    stretches: list[tuple[int, int, list[int]]] = []
    for number in sorted(range(len(spans)), key=spans.__getitem__):
        start, end = max(0, spans[number][0] - reach), spans[number][1] + reach
        numbers: list[int] = []
        if stretches and start <= stretches[-1][1]:
            start, last, numbers = stretches.pop()
            end = max(end, last)
        numbers.append(number)
        stretches.append((start, end, numbers))
    return stretches


def _neighbours(numbered: list[tuple[Span, int]], reach: int) -> Iterator[list[tuple[Span, int]]]:
    group: list[tuple[Span, int]] = []
    for span, number in numbered:
        if group and span[1] - group[0][0][0] > reach:
            yield group
            group = []
        group.append((span, number))
    if group:
        yield group


def _cut(ids: list[int], group: list[tuple[Span, int]], margin: int, markers: bool) -> Window:
    first, last = group[0][0][0], max(span[1] for span, _ in group)
    # Near an end of the text, the unused margin goes to the other side.
    start = max(0, min(first - margin, len(ids) - (last - first) - 2 * margin))
    end = start + (last - first) + 2 * margin
    if markers:
        marked = [*ids[start:first], OPEN_MARKER, *ids[first:last], CLOSE_MARKER, *ids[last:end]]
        return Window(marked, {group[0][1]: (first - start, last - start + 2)})
    return Window(ids[start:end], {number: (span[0] - start, span[1] - start) for span, number in group})
