"""The features that can only speak for a candidate, and those that can only speak against it."""

from fnmatch import fnmatchcase

_FOR = """
    name.exact* name.*ratio* name.*_covered name.prefix name.same_digits name.*_words_found* name.*_words_alike
    name.same_initial name.spelling_* name.namesake dense.gap dense.share cosine.name cosine.gap cosine.share meaning.*
    overlap.*_lead overlap.*_above overlap.*_standard overlap.gram_cosine overlap.*_found overlap.*_aligned
    overlap.*shared* overlap.*_inside type.type_fits popularity.gap popularity.share prior.linked prior.share
    relations.* company.* context.tf_idf context.rare_words context.dice context_dense.*_lead context_cosine.*
    context_fit.mention context_fit.passage context_fit.beyond_name qualifier.*nearby qualifier.follows
    qualifier.*mention* full_name.resolves first.*belief
""".split()  # noqa: SIM905
_AGAINST = """
    name.other_digits name.rarest_word_missing overlap.*_left overlap.*substituted overlap.*edits overlap.out_of_order
    overlap.numbers_conflict overlap.han_differs type.type_clashes qualifier.*missing
""".split()  # noqa: SIM905


def direction(feature: str) -> int:
    """1, -1, or 0 if it may go either way."""
    return sum(
        sign
        for sign, patterns in ((1, _FOR), (-1, _AGAINST))
        if any(fnmatchcase(feature, pattern) for pattern in patterns)
    )
