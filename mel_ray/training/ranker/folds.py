"""Cross-fitting the priors."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mel_ray.candidates.priors import LinkCounts, Priors, count_links
from mel_ray.hashes import text_hash
from mel_ray.records.documents import Document

_FOLDS = 5


def folds_with_priors(
    documents: Sequence[Document], counts: LinkCounts | None = None
) -> Iterator[tuple[list[Document], Priors | None]]:
    """Each fold with the priors of all other labels: a mention's own label would give its answer away."""
    counts = count_links(documents) if counts is None else counts
    for fold in range(_FOLDS):
        held_out = [document for document in documents if text_hash(document.id, 1) % _FOLDS == fold]
        yield held_out, Priors.of(Counter(counts) - count_links(held_out))
