"""The types of mentions and entities. Both are free text, so common ones are put into a few classes."""

import re
from functools import lru_cache

CLASSES = {
    "person": "per pers person persons people human character author",
    "place": "loc location gpe place city town village country state province region county district municipality "
    "comune commune settlement island river lake sea mountain continent capital territory department borough",
    "organisation": "org organisation organization company business enterprise party university school club team "
    "band group agency association institution bank airline",
    "work": "prod product work humanprod film album book novel song series newspaper magazine game software",
}
_CLASS_OF_WORD = {word: name for name, words in CLASSES.items() for word in words.split()}


@lru_cache(maxsize=1 << 16)
def type_class(label: str) -> str:
    """A type that is in no class is its own, so that users' own types match each other."""
    words = re.findall(r"[^\W_]+", label.casefold())
    head = words[: words.index("of")] if "of" in words else words
    return next((_CLASS_OF_WORD[word] for word in reversed(head) if word in _CLASS_OF_WORD), " ".join(words))
