"""Every setting of the three jobs. A job file and the flags fill the same fields."""

import codecs
import difflib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from mel_ray.errors import MelRayError

DEFAULT_MODEL = "sentence-transformers/LaBSE"
FAST_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NO_ENCODER = "none"
DOCUMENT_FIELDS = ("id", "text", "lang", "mentions", "mention", "start", "end", "type", "entity")
ENTITY_FIELDS = (
    "id", "name", "aliases", "names", "description", "types", "related", "popularity", "sitelinks", "same_as",
)  # fmt: skip


def _known_encoding(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise ValueError("it is no known encoding; try utf-8, utf-16 or cp1252") from None


def check_fields(columns: Mapping[str, str], fields: Sequence[str]) -> None:
    """A field of entities may be given for one input alone, as FILE:FIELD."""
    if unknown := {key.rpartition(":")[2] if fields == ENTITY_FIELDS else key for key in columns} - set(fields):
        raise MelRayError(f"{min(unknown)!r} is not a field to give a column for; use {', '.join(fields)}.")


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Precision = Literal["auto", "int8", "float32", "bfloat16", "float16"]
Search = Literal["auto", "exact", "compressed"]
ShardMode = Literal["auto", "mapped", "actors"]
Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Text(Settings):
    """How a command reads its main input."""

    encoding: Encoding = "utf-8"
    columns: dict[str, str] = {}


class JobSettings(Text):
    job: ClassVar[str]
    input_paths: ClassVar[tuple[str, ...]]

    out: str = Field(min_length=1)
    overwrite: bool = False
    model: str = DEFAULT_MODEL
    workers: Count | None = None
    cpus_per_worker: float | None = Field(None, gt=0)
    gpus_per_worker: float | None = Field(None, ge=0)
    precision: Precision = "auto"
    kb_encoding: Encoding = "utf-8"
    kb_columns: dict[str, str] = {}
    max_rejected: Share = 0.05
    shards: int | None = Field(None, ge=1, le=4096)
    search: Search = "auto"
    vector_cache: str | None = None
    address: str | None = None

    @model_validator(mode="after")
    def _known_fields(self) -> Self:
        check_fields(self.columns, ENTITY_FIELDS if self.job == "index" else DOCUMENT_FIELDS)
        check_fields(self.kb_columns, ENTITY_FIELDS)
        return self

    @property
    def asks_for_workers(self) -> bool:
        return bool(self.workers or self.cpus_per_worker or self.gpus_per_worker)

    def for_index(self, entities: list[str], out: str, **changes: Any) -> "IndexSettings":
        """The index that this job builds on its way."""
        shared = self.model_dump(include=set(JobSettings.model_fields) - {"kb_encoding", "kb_columns"})
        specific = {"entities": entities, "out": out, "encoding": self.kb_encoding, "columns": self.kb_columns}
        return IndexSettings(**shared | specific | changes)


class IndexSettings(JobSettings):
    job = "index"
    input_paths = ("entities",)

    entities: Texts = Field(min_length=1)


class LinkOptions(Settings):
    """What decides the links, given the documents and the index."""

    nil_rate: float | None = Field(None, ge=0, lt=1)
    top_k: int = Field(10, ge=1, le=100)
    dense_k: int = Field(12, ge=1, le=1000)
    context: Literal["auto", "all", "none"] = "auto"
    detector: str | None = None
    mention_threshold: float = Field(0.4, gt=0, lt=1)
    types: Texts = []
    precision: Precision = "auto"
    keep: Texts = []
    match: dict[str, str] = {}
    columns: dict[str, str] = {}


class LinkSettings(JobSettings, LinkOptions):
    job = "link"
    input_paths = ("documents", "index", "kb", "overrides")

    documents: Texts = Field(min_length=1)
    index: str | None = None
    kb: Texts = []
    overrides: Texts = []
    survey: bool = True
    shard_mode: ShardMode = "auto"
    part_kib: int | None = Field(None, ge=1, le=65536)

    @model_validator(mode="after")
    def _one_knowledge_base(self) -> Self:
        if bool(self.index) == bool(self.kb):
            raise ValueError("give either --index INDEX or --kb ENTITIES")
        if self.index and (stray := self.model_fields_set & {"model", "shards", "search", "kb_columns"}):
            raise ValueError(f"{min(stray)} goes with --kb; an index keeps the one that it was built with")
        if self.match and not self.survey:
            raise ValueError("--match needs the survey, which learns what each column is worth; drop --no-survey")
        return self

    @property
    def asks_for_workers(self) -> bool:
        return super().asks_for_workers or self.shard_mode == "actors"

    def options(self) -> LinkOptions:
        return LinkOptions(**self.model_dump(include=set(LinkOptions.model_fields)))


class Recipe(Settings):
    """What decides a trained encoder, given the data."""

    steps: Count = 200
    batch_size: Count = 24
    accumulate: Count = 1
    learning_rate: float = Field(5e-5, gt=0)
    warm_up: Share = 0.1
    scale: float = Field(20.0, gt=0)
    names_only: bool = False
    markers: bool | None = None
    pooling: Literal["mean", "cls", "max"] | None = None
    dropout: float = Field(0.0, ge=0, lt=1)
    freeze_embeddings: bool = True
    frozen_layers: int | None = Field(None, ge=0)
    gradient_checkpointing: bool = False
    pool_size: Count = 10_000
    refresh_every: Count = 100
    name_pair_weight: float = Field(0.5, ge=0)
    adversary_weight: float = Field(1.0, ge=0)
    critic_view: Literal["vector", "residual"] = "residual"
    critic_steps: Count = 5
    critic_learning_rate: float = Field(5e-4, gt=0)
    penalty_weight: float = Field(10.0, ge=0)
    target_fraction: float = Field(1.0, gt=0, le=1)
    dev_mentions: Count = 500
    seed: int = Field(0, ge=0, lt=2**31)


_WITHOUT_LABELS = {
    "names_only": True, "steps": 400, "batch_size": 64, "learning_rate": 1e-4, "refresh_every": 200,
    "name_pair_weight": 0, "adversary_weight": 0,
}  # fmt: skip


class TrainSettings(JobSettings, Recipe):
    job = "train"
    input_paths = ("documents", "kb", "target", "dev")

    documents: Texts = []
    kb: Texts = Field(min_length=1)
    target: Texts = []
    dev: Texts = []
    ranker_only: bool = False
    ranker_mentions: Count = 30_000
    name_model_steps: int = Field(0, ge=0)
    learn_spellings: bool = True
    learn_detector: bool = True
    labels: Literal["auto", "sample", "corrections"] = "auto"
    max_epochs: float | None = Field(None, gt=0)
    checkpoint_every: Count = 50

    @model_validator(mode="before")
    @classmethod
    def _defaults_without_labels(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Names are short, so a step can take more of them."""
        if values.get("documents"):
            return values
        return _WITHOUT_LABELS | ({} if "steps" in values else {"max_epochs": 2}) | values

    @model_validator(mode="after")
    def _something_to_train(self) -> Self:
        if not self.documents and (self.ranker_only or self.model == NO_ENCODER):
            raise ValueError(
                "without labelled documents only an encoder can be trained; name some, or choose an encoder"
            )
        if self.model == NO_ENCODER and not self.ranker_only:
            raise ValueError(f"--model {NO_ENCODER} has no encoder to train; add --ranker-only")
        return self

    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.model_fields)))


JOBS: dict[str, type[JobSettings]] = {kind.job: kind for kind in (IndexSettings, LinkSettings, TrainSettings)}
Checked = TypeVar("Checked", bound=Settings)


def checked(kind: type[Checked], values: Mapping[str, Any]) -> Checked:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise MelRayError("\n".join(_explain(kind, problem) for problem in error.errors())) from None


def _explain(kind: type[Settings], problem: Mapping[str, Any]) -> str:
    name = str(problem["loc"][0]) if problem["loc"] else ""
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name, list(kind.model_fields), n=1)
        return f"Unknown setting {name!r}. " + (f"Did you mean {close[0]!r}?" if close else "See docs/settings.md.")
    if problem["type"] == "missing":
        return f"The setting {name!r} is missing. Give it on the command line or in the --config file."
    return (
        f"The setting {name!r} is {problem['input']!r}: {message}." if name else f"{message[0].upper()}{message[1:]}."
    )
