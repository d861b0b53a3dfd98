"""What makes two names different things, and what is only another way to write one."""

import pytest

from mel_ray import Linker
from mel_ray.clustering.differences import are_told_apart
from mel_ray.names.keys import native_key
from mel_ray.records.abbreviations import definitions
from tests.conftest import build_index

NAMES = [
    "Gustav IV", "Voyager 2", "Zenbook UX305", "North Ossetia", "Marta Lindqvist", "Mauritania", "國立清華大學", "河南大学",
    "Marks & Spencer", "United Nations", "NATO", "Halvard Logistics", "Acme Widgets GmbH", "Kestrel KX-450 Drill",
    "Kestrel KX-460 Drill", "Central Bank of Kenya", "Canadian Book Keepers", "University of Tartu", "University of Turku",
]  # fmt: skip


@pytest.fixture(scope="module")
def linker(tmp_path_factory, places):
    entities = [{"id": name, "name": name} for name in NAMES]
    return Linker.load(build_index(tmp_path_factory.mktemp("names"), entities + places))


def answer(linker, text, mention=None):
    start = text.rindex(mention or text)
    return linker.link_text(text, spans=[(start, start + len(mention or text))])["entity_id"][0].as_py()


@pytest.mark.parametrize(
    "mention", ["Gustav VI", "Voyager 1", "Zenbook UX501", "South Ossetia", "Henrik Lindqvist", "河北大学"]
)
def test_a_difference_that_matters(linker, mention):
    assert answer(linker, mention) == "NIL"


@pytest.mark.parametrize(
    ("mention", "name"),
    [
        ("国立清华大学", "國立清華大學"),
        ("Marks &amp; Spencer", "Marks & Spencer"),
        ("Marks and Spencer", "Marks & Spencer"),
        ("#UnitedNations", "United Nations"),
        ("N.A.T.O.", "NATO"),
        ("Gustav the Fourth", "Gustav IV"),
        ("Voyager Two", "Voyager 2"),
        ("Lindqvist, Marta", "Marta Lindqvist"),
        ("Halvard Logistics, Inc.", "Halvard Logistics"),
        ("Acme Widgets", "Acme Widgets GmbH"),
        ("kestrel kx460 cordless drill", "Kestrel KX-460 Drill"),
        (
            "Laboratory of Plant Ecology and Evolution, Institute of Ecology and Earth Sciences, Faculty of Science, "
            "University of Tartu, Lai 40, 51005 Estonia",
            "University of Tartu",
        ),
    ],
)
def test_another_writing_of_one_name(linker, mention, name):
    assert answer(linker, mention) == name


def test_an_abbreviation_means_what_the_text_says_also_later(linker):
    for name in ("Central Bank of Kenya", "Canadian Book Keepers"):
        assert answer(linker, f"The {name} (CBK) met. {'Time passed. ' * 100}Then CBK spoke.", "CBK") == name
    assert definitions("It rained (CBK) all day.", {"CBK"}) == {}


@pytest.mark.parametrize(
    ("first", "other", "apart"),
    [
        ("Austria", "Australia", True),
        ("Gustav IV", "Gustav VI", True),
        ("North Ossetia", "South Ossetia", True),
        ("Marta Lindqvist", "Henrik Lindqvist", True),
        ("河南大学", "河北大学", True),
        ("清华大学", "清華大學", False),
        ("Muhammad", "Mohammed", False),
        ("Ulaanbaatar", "Ulaanbatar", False),
        ("Ulaanbaatar", "Улаанбаатар", False),
        ("Варшава", "Варшаве", False),
    ],
)
def test_nil_clusters_keep_different_names_apart(first, other, apart):
    assert are_told_apart(native_key(first), native_key(other)) == apart


def test_a_listed_acronym_is_its_entity(tmp_path, places):
    entities = [
        {"id": short, "name": name, "aliases": [short]}
        for short, name in (("AU", "African Union"), ("NZ", "New Zealand"))
    ]
    linker = Linker.load(build_index(tmp_path, entities + places))
    assert linker.link_text("The AU will hold talks with NZ on Monday.", spans=[(4, 6), (28, 30)])[
        "entity_id"
    ].to_pylist() == ["AU", "NZ"]
