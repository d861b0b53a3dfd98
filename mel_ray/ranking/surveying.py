"""Taking a survey: from the ranked mentions of a sample to what they say of the corpus."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mel_ray.candidates.batch import Candidates
from mel_ray.index.sharded import ShardedIndex
from mel_ray.ranking.agreement import Agreement
from mel_ray.ranking.answers import Probabilities, link_rows
from mel_ray.ranking.close_calls import Both, close_call_margin
from mel_ray.ranking.column_weights import ColumnWeights, fit_weights
from mel_ray.ranking.nil_rate import Margins, SurveyedMentions, estimated_shift, shift_that_meets
from mel_ray.ranking.ranker import Ranker
from mel_ray.ranking.survey import MIN_MENTIONS, Survey, entity_counts

# Fewer would not show a small loss, and a corpus of that size is soon linked anyway.
_MIN_TO_SKIP_CONTEXTS = 2000


class Ranked(NamedTuple):
    """A batch of the sample, ranked with a blank survey."""

    candidates: Candidates
    probabilities: Probabilities
    margins: Callable[[], Margins]
    both_ways: Callable[[Survey], Both]


def column_weights(batches: Sequence[Ranked], index: ShardedIndex, compared: Mapping[str, str]) -> ColumnWeights:
    if not any(batch.candidates.values for batch in batches):
        return ColumnWeights()
    return fit_weights(
        Agreement.joined([Agreement.of(*batch[:2], compared) for batch in batches]), compared, index.entities
    )


def survey_of(
    batches: Sequence[Ranked],
    copies: Callable[[str], int],
    weights: ColumnWeights,
    ranker: Ranker,
    nil_rate: float | None,
) -> Survey:
    """`copies` says how often the corpus holds the document with an id."""
    if sum(len(batch.candidates.mentions) for batch in batches) < MIN_MENTIONS:
        return Survey.blank(ranker, nil_rate, weights)

    def links_of(candidates: Candidates, probabilities: Probabilities) -> pa.Table:
        # An estimated shift is for the ranker's scores; a stated rate must be met with the columns too.
        if weights.columns and nil_rate is not None:
            probabilities = weights.applied(candidates, probabilities, 1)
        return link_rows(candidates, probabilities, 1)

    links = pa.concat_tables(links_of(*batch[:2]) for batch in batches)
    mentions = SurveyedMentions.of(links, list(map(copies, links["doc_id"].to_pylist())))
    shift = shift_that_meets(mentions, nil_rate) if nil_rate else ranker.nil_shift(nil_rate)
    if nil_rate is None and ranker.carries_over:
        margins = Margins(*map(np.concatenate, zip(*(batch.margins() for batch in batches), strict=True)))
        shift = estimated_shift(mentions, margins, ranker.nil_rate, ranker.nils_were_labelled)
    entities = entity_counts(links) if ranker.carries_over else {}
    survey = Survey(mentions=len(links), nil_rate=nil_rate, nil_shift=shift, entities=entities, weights=weights)
    if not ranker.carries_over or len(links) < _MIN_TO_SKIP_CONTEXTS:
        return survey
    return survey.model_copy(update={"close_call": close_call_margin([batch.both_ways(survey) for batch in batches])})
