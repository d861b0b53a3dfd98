"""Telling which earlier input a file is: the same one moved, a changed version of one, or none."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from mel_ray.io.files import original_of
from mel_ray.links.ledger import Input
from mel_ray.links.listing import REJECTED, ListedFile, Listing, ListingStore, document_keys, stamp_of
from mel_ray.ragged import Ints
from mel_ray.storage.location import Location, printable

_SAME_FILE_SHARE = 0.5


def _overlap(old: Ints, new: Ints) -> float:
    """The overlap coefficient of two multisets."""
    (old, old_counts), (new, new_counts) = (np.unique(values, return_counts=True) for values in (old, new))
    _, in_old, in_new = np.intersect1d(old, new, assume_unique=True, return_indices=True)
    return np.minimum(old_counts[in_old], new_counts[in_new]).sum() / max(min(old_counts.sum(), new_counts.sum()), 1)


def _shares_contents(old: Listing, new: Listing) -> bool:
    return _overlap(old["content"][old["id"] != REJECTED], new["content"][new["id"] != REJECTED]) >= _SAME_FILE_SHARE


def _shares_ids(old: Listing, new: Listing) -> bool:
    old, new = old[old["id"] != REJECTED], new[new["id"] != REJECTED]
    return not len(old) or _overlap(document_keys(old), document_keys(new)) >= _SAME_FILE_SHARE


def _continues(old: Listing, new: Listing) -> bool:
    """Whether `new` starts with all documents of `old`, so that replacing it loses none."""
    kept = old["id"] != REJECTED
    return (
        len(new) >= len(old)
        and (document_keys(old) == document_keys(new[: len(old)]))[kept].all()
        and _shares_contents(old, new)
    )


@dataclass
class Matches:
    inputs: list[Input]
    earlier: dict[int, Input | None] = field(default_factory=dict)
    """For the positions in `inputs` of the files that were read: what stood there before."""
    changes: Counter[str] = field(default_factory=Counter)


class _Matcher:
    def __init__(self, inputs: Sequence[Input], listed: Sequence[ListedFile], store: ListingStore) -> None:
        self.matches, self._before, self._store = Matches(list(inputs)), inputs, store
        self._at = {known.uri: number for number, known in enumerate(inputs) if not known.replaced}
        self.left = list(listed)

    def _take(self, file: ListedFile, number: int, change: str) -> None:
        earlier = self._before[number]
        self.matches.inputs[number], self.matches.earlier[number] = Input.of(file, earlier.label, earlier), earlier
        self.matches.changes[change] += 1

    def in_place(self, change: str, test: Callable[[Input, ListedFile], bool]) -> None:
        files, self.left = self.left, []
        for file in files:
            number = self._at.get(str(file.file))
            if number is not None and number not in self.matches.earlier and test(self._before[number], file):
                self._take(file, number, change)
            else:
                self.left.append(file)

    def _is_gone(self, number: int) -> bool:
        known = self._before[number]
        return number not in self.matches.earlier and (not known.stamp or stamp_of(known.file) != known.stamp)

    def moved(self) -> None:
        by_digest = defaultdict(list)
        for number, known in enumerate(self._before):
            by_digest[known.digest].append(number)
        files, self.left = self.left, []
        for file in files:
            # Among equal files, the one with the same name is the likeliest.
            twins = sorted(by_digest[file.digest], key=lambda n: self._before[n].file.name not in file.file.name)
            if (found := next(filter(self._is_gone, twins), None)) is None:
                self.left.append(file)
            else:
                self._take(file, found, "moved")

    def moved_and_changed(self) -> None:
        """As when a log grows, and is rotated before the next run."""
        files, self.left, starts = self.left, [], defaultdict(list)
        for number, known in enumerate(self._before) if files else ():
            starts[known.first].append(number)
        for file in files:
            new = self._store.get(file.listing)
            suspects = sorted({n for key in starts.keys() & document_keys(new).tolist() for n in starts[key]})
            continued = (
                n for n in filter(self._is_gone, suspects) if _continues(self._store.get(self._before[n].listing), new)
            )
            if (found := next(continued, None)) is None:
                self.left.append(file)
            else:
                self._take(file, found, "changed")

    def add_the_rest(self) -> None:
        inputs = self.matches.inputs
        labels = {known.label for known in inputs}
        twins = defaultdict(list)
        for known in inputs:
            twins[known.digest].append(known)
        for file in self.left:
            copied = (known for known in twins[file.digest] if original_of(known.file) == original_of(file.file))
            label = next((known.label for known in copied), None) or _free_label(
                file.file, labels, str(file.file) in self._at
            )
            self.matches.earlier[len(inputs)] = None
            inputs.append(Input.of(file, label))
            labels.add(label)
            twins[file.digest].append(inputs[-1])
            self.matches.changes["new"] += 1
        taken = {inputs[number].uri for number in self.matches.earlier}
        for number, known in enumerate(inputs):
            if number not in self.matches.earlier and known.uri in taken:
                inputs[number] = replace(known, replaced=True, stamp=None)


def _free_label(file: Location, taken: set[str], name_was_used: bool) -> str:
    """Generated ids must not repeat those of another file."""
    steps = printable(file.path).strip("/").split("/")
    longer = ("/".join(steps[-depth:]) for depth in range(file.label.count("/") + 2, len(steps) + 1))
    numbered = (f"{file.label}~{number}" for number in count(2))
    return next(
        label
        for labels in ([file.label], () if name_was_used else longer, numbered)
        for label in labels
        if label not in taken
    )


def match_files(inputs: Sequence[Input], listed: Sequence[ListedFile], store: ListingStore) -> Matches:
    """The surest explanation comes first. A file has moved only if it is gone from where it was."""
    matcher = _Matcher(inputs, listed, store)

    def by(test: Callable[[Listing, Listing], bool]) -> Callable[[Input, ListedFile], bool]:
        return lambda known, file: file.is_text or test(store.get(known.listing), store.get(file.listing))

    matcher.in_place("touched", lambda known, file: known.digest == file.digest)
    matcher.in_place("changed", by(_shares_contents))
    matcher.moved()
    matcher.moved_and_changed()
    matcher.in_place("changed", by(_shares_ids))
    matcher.add_the_rest()
    return matcher.matches
