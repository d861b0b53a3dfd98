"""Features by name. Each lies near [-1, 1], and is 0 where it is unknown."""

from dataclasses import dataclass, field

from mel_ray.ragged import Columns, Ints


def named(group: str, columns: Columns) -> Columns:
    return {f"{group}.{name}": values for name, values in columns.items()}


def group_of(feature: str) -> str:
    return feature.partition(".")[0]


@dataclass(frozen=True)
class Features:
    """Named "group.feature". Stored rankers list these names, so a released one keeps its meaning."""

    pairs: Columns = field(default_factory=dict)
    mentions: Columns = field(default_factory=dict)

    def __or__(self, other: "Features") -> "Features":
        return Features(self.pairs | other.pairs, self.mentions | other.mentions)

    def of_pairs(self, chosen: Ints) -> "Features":
        return Features({name: values[chosen] for name, values in self.pairs.items()}, self.mentions)
