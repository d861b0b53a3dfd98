import bz2
import gzip
import json
from xml.sax.saxutils import escape, quoteattr

import pytest

from mel_ray.importers.wikitext import Site, to_prose
from mel_ray.io.readers import read_entities
from tests.samples import read_lines, write_lines

GERMAN = Site("dewiki", "de", frozenset({"datei"}))


def item(id, labels, instance_of=(), **more):
    def claims(ids):
        return [
            {"mainsnak": {"datavalue": {"value": {"entity-type": "item", "numeric-id": int(one[1:])}}}} for one in ids
        ]

    fields = {"type": "item", "id": id, "labels": {lang: {"value": value} for lang, value in labels.items()} or []}
    return (
        fields
        | {"claims": {"P31": claims(instance_of)} | {k: claims(more.pop(k)) for k in list(more) if k[0] == "P"}}
        | more
    )


ITEMS = [
    item(
        "Q1", {"en": "Vienna", "de": "Wien", "ja": "ウィーン"}, ["Q9"], P17=["Q40"],
        aliases={"en": [{"value": "Vindobona"}]}, descriptions={"en": {"value": "capital of Austria"}},
        sitelinks={"dewiki": {"title": "Wien"}, "jawiki": {"title": "ウィーン"}},
    ),
    item("Q2", {"mul": "Ada Lovelace"}, ["Q5"]),
    item("Q3", {"en": "Mercury"}, ["Q4167410"]),
    item("Q4", {"en": "list of lakes"}, ["Q13406463"]),
    item("Q6", {}),
    {"type": "property", "id": "P17", "labels": {"en": {"value": "country"}}},
    item("Q9", {"en": "city", "de": "Stadt"}, P279=["Q8"]),
]  # fmt: skip
WIKIDATA = ("[\n" + ",\n".join(map(json.dumps, ITEMS)) + "\n]\n").encode()


def test_wikidata_with_filters_and_cut_short(cli, tmp_path):
    (tmp_path / "dump.json.bz2").write_bytes(bz2.compress(WIKIDATA[:300]) + bz2.compress(WIKIDATA[300:]))
    cli("import", "wikidata", tmp_path / "dump.json.bz2", "--out", tmp_path / "all.jsonl")
    vienna, lovelace, city = read_lines(tmp_path / "all.jsonl")
    assert vienna == {
        "id": "Q1", "name": "Vienna", "aliases": ["Vindobona"], "names": {"de": ["Wien"], "ja": ["ウィーン"]},
        "description": "capital of Austria", "types": ["city"], "related": ["Q40"], "popularity": 2,
        "sitelinks": {"dewiki": "Wien", "jawiki": "ウィーン"},
    }  # fmt: skip
    assert (lovelace["name"], city["id"]) == ("Ada Lovelace", "Q9")

    cli(
        "import", "wikidata", tmp_path / "dump.json.bz2", "--out", tmp_path / "de.jsonl", "--lang", "de", "--type", "Q9"
    )
    (wien,) = read_lines(tmp_path / "de.jsonl")
    assert (wien["name"], wien["types"], wien["sitelinks"], "names" in wien) == (
        "Wien",
        ["Stadt"],
        {"dewiki": "Wien"},
        False,
    )

    (tmp_path / "cut.json.gz").write_bytes(gzip.compress(WIKIDATA, 0)[:-60])
    assert (
        "cut short" in cli("import", "wikidata", tmp_path / "cut.json.gz", "--out", tmp_path / "cut.jsonl", code=1).err
    )
    assert [one["id"] for one in read_lines(tmp_path / "cut.jsonl")] == ["Q1", "Q2"]


def test_wikidata_properties_become_columns_with_names_for_items(cli, tmp_path):
    def statement(value):
        return [{"mainsnak": {"datavalue": {"value": value}}}, {"mainsnak": {"snaktype": "somevalue"}}]

    town = item("Q1", {"en": "Graz"}, ["Q9"], P17=["Q40", "Q41"])
    town["claims"] |= {
        "P571": statement({"time": "+1128-00-00T00:00:00Z", "precision": 9}),
        "P1082": statement({"amount": "+291"}),
    }
    lines = map(json.dumps, [town, item("Q40", {"en": "Austria"})])
    (dump := tmp_path / "dump.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    command = ["import", "wikidata", dump, "--type", "Q9", "--out", out := tmp_path / "towns.parquet"]
    assert "a new column" in cli(*command, "--property", "name=P17", code=1).err
    cli(*command, "--property", "Country=P17", "--property", "founded=P571", "--property", "people=p1082")
    (graz,) = read_entities([str(out)])
    assert graz.further == {"country": ["Austria", "Q41"], "founded": ["1128"], "people": ["291"]}


def page(title, text, redirect=None, ns=0):
    redirects = f"<redirect title={quoteattr(redirect)}/>" if redirect else ""
    return (
        f"<page><title>{title}</title><ns>{ns}</ns>{redirects}<revision><text>{escape(text)}</text></revision></page>"
    )


WIKI = (
    '<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/" xml:lang="de"><siteinfo><dbname>dewiki</dbname>'
    '<namespaces><namespace key="6">Datei</namespace></namespaces></siteinfo>'
    + page("Graz", "'''Graz''' liegt südlich von [[vindobona]], nahe [[Leoben]] und [[Merkur]].\nMehr.")
    + page("Vindobona", "#WEITERLEITUNG [[Wien]]", "Wien")
    + page("Merkur", "Kann sein: [[Graz]] {{Begriffsklärung}}")
    + page("Diskussion:Graz", "[[Wien]]", ns=1)
    + page("Wien", "Größer als [[Graz|die 😀 Stadt]].")
)


def labels(document):
    return [(document["text"][one["start"] : one["end"]], one["entity"]) for one in document["mentions"]]


def test_wikipedia_through_redirects_with_a_given_or_its_own_kb(cli, tmp_path):
    (tmp_path / "dump.xml").write_text(WIKI + "</mediawiki>", "utf-8")
    kb = write_lines(tmp_path / "kb.jsonl", [{"id": "Q1", "name": "Vienna", "sitelinks": {"dewiki": "Wien"}}])
    cli("import", "wikipedia", tmp_path / "dump.xml", "--out", tmp_path / "a.jsonl", "--kb", kb)
    graz, wien = read_lines(tmp_path / "a.jsonl")
    assert (graz["lang"], labels(graz), labels(wien)) == (
        "de",
        [("vindobona", "Q1"), ("Leoben", "NIL")],
        [("die 😀 Stadt", "NIL")],
    )

    (tmp_path / "cut.xml").write_text(WIKI + "<page><title>Li", "utf-8")
    ran = cli(
        "import",
        "wikipedia",
        tmp_path / "cut.xml",
        "--out",
        tmp_path / "b.jsonl",
        "--kb-out",
        tmp_path / "own.jsonl",
        code=1,
    )
    assert "cut short" in ran.err and labels(read_lines(tmp_path / "b.jsonl")[1]) == [("die 😀 Stadt", "dewiki:Graz")]
    graz, wien = read_lines(tmp_path / "own.jsonl")
    assert (wien["aliases"], wien["popularity"], graz["related"]) == (["Vindobona"], 1, ["dewiki:Wien"])
    assert graz["description"] == "Graz liegt südlich von vindobona, nahe Leoben und Merkur."

    write_lines(kb, [{"id": "Q1", "name": "Vienna"}])
    assert (
        "sitelink for 'dewiki'"
        in cli("import", "wikipedia", tmp_path / "dump.xml", "--out", tmp_path / "c.jsonl", "--kb", kb, code=1).err
    )


def test_the_knowledge_base_learns_nothing_from_held_out_links(cli, tmp_path):
    pages = "".join(page(f"Dorf {n}", "Bei [[Graz]].") for n in range(60))
    (dump := tmp_path / "dump.xml").write_text(f"{WIKI}{pages}</mediawiki>", "utf-8")
    train, test, kb = (tmp_path / f"{name}.jsonl" for name in ("train", "test", "kb"))
    cli("import", "wikipedia", dump, "--out", train, "--held-out", test, "--kb-out", kb)
    entities, held = {one["id"]: one for one in read_lines(kb)}, read_lines(test)
    assert held and not any("related" in entities[one["id"]] for one in held)
    assert entities["dewiki:Graz"]["popularity"] == sum(one["id"] != "dewiki:Graz" for one in read_lines(train))


@pytest.mark.usefixtures("shared_ray")
def test_a_large_dump_is_converted_on_ray_and_keeps_its_order(cli, tmp_path):
    items = [item(f"Q{n}", {"en": f"Item {n}"}, padding="x" * 1000) for n in range(3000)]
    (tmp_path / "dump.json").write_text("[\n" + ",\n".join(map(json.dumps, items)) + "\n]\n")
    assert "worker(s)" in cli("import", "wikidata", tmp_path / "dump.json", "--out", tmp_path / "kb.jsonl").err
    assert [entity["id"] for entity in read_lines(tmp_path / "kb.jsonl")] == [f"Q{n}" for n in range(3000)]


def test_markup_leaves_prose_and_exact_offsets():
    prose = to_prose(
        "{{Box|[[Hidden]]}}[[Datei:a.png|A [[Caption]]]] ''Two'' [[bus]]es<ref>[[Cited]]</ref> &amp; [[東京]]で "
        "[[new_york#Parks|'''parks''']] [[:fr:Paris|there]].\n\n== More ==\n{|\n| [[Cell]]\n|}\n[[fr:Autobus]][[Category:X]]",
        GERMAN,
    )
    assert prose.text == "Two buses & 東京で parks there.\nMore"
    assert [(prose.text[start:end], title) for start, end, title in prose.links] == [
        ("buses", "Bus"),
        ("東京", "東京"),
        ("parks", "New york"),
    ]


def test_tac_kb_queries_and_answers(cli, tmp_path):
    (tmp_path / "kb_part-0001.xml").write_text(
        '<knowledge_base><entity wiki_title="Paris,_Texas" type="GPE" id="E1" name="Paris, Texas"><facts class="Infobox City">'
        '<fact name="state"><link entity_id="E2">Texas</link></fact></facts><wiki_text><![CDATA[Paris, Texas\n\nA city.]]></wiki_text>'
        "</entity></knowledge_base>"
    )
    cli("import", "tac-kb", tmp_path / "kb_part-0001.xml", "--out", tmp_path / "kb.jsonl")
    (entity,) = read_lines(tmp_path / "kb.jsonl")
    assert (entity["description"], entity["types"], entity["related"]) == ("A city.", ["GPE", "City"], ["E2"])

    (tmp_path / "sources").mkdir()
    (tmp_path / "sources" / "AFP_1.0001.sgm").write_text('<DOC id="Paris">Paris or Paris, said Delamare to Lamar</DOC>')
    queries = [("Paris", "<beg>25</beg><end>29</end>"), ("Lamar", "")]
    xml = "".join(
        f'<query id="EL{n}"><name>{name}</name><docid>AFP_1.0001</docid>{span}</query>'
        for n, (name, span) in enumerate(queries)
    )
    (tmp_path / "queries.xml").write_text(f"<kbpentlink>{xml}</kbpentlink>")
    (tmp_path / "links.tab").write_text("EL0\tE1\tGPE\nEL1\tNIL0042\tPER\n")
    sources = ["--sources", tmp_path / "sources"]
    cli(
        "import",
        "tac",
        tmp_path / "queries.xml",
        *sources,
        "--answers",
        tmp_path / "links.tab",
        "--out",
        tmp_path / "q.jsonl",
    )
    first, second = read_lines(tmp_path / "q.jsonl")
    assert (first["mentions"], labels(second)) == ([{"start": 25, "end": 30, "entity": "E1"}], [("Lamar", "NIL")])

    (tmp_path / "gold.tab").write_text("LDC\tM1\tParis\tAFP_1.0001:16-20\tm.05qtj\tGPE\tNAM\t1.0\n")
    cli("import", "tac", tmp_path / "gold.tab", *sources, "--out", tmp_path / "edl.jsonl")
    assert labels(read_lines(tmp_path / "edl.jsonl")[0]) == [("Paris", "m.05qtj")]


def test_mewsli(cli, tmp_path):
    (tmp_path / "es" / "text").mkdir(parents=True)
    (tmp_path / "es" / "text" / "es-44").write_text('Él vio "Viena".', "utf-8")
    (tmp_path / "es" / "mentions.tsv").write_text(
        'docid\tposition\tlength\tmention\turl\tlang\tqid\nes-44\t7\t6\t"Viena\tx\tes\tQ1741\n'
    )
    cli("import", "mewsli", tmp_path, "--out", tmp_path / "out.jsonl")
    assert labels(read_lines(tmp_path / "out.jsonl")[0]) == [('"Viena', "Q1741")]


@pytest.mark.parametrize(
    ("template", "expected"),
    [("Hospital disambiguation", True), ("Desambiguación", True), ("Nota disambigua", False), ("Italic dab", False)],
)
def test_a_hatnote_does_not_make_a_disambiguation_page(template, expected):
    assert to_prose("{{" + template + "}} Text", GERMAN).is_disambiguation == expected


def test_a_picture_under_another_name_of_its_namespace_is_no_prose():
    prose = to_prose("[[Bild:Graz 1.JPG|thumb|Der Turm]]Graz", GERMAN)
    assert (prose.text, prose.links) == ("Graz", [])


def test_links_to_other_namespaces_and_wikis_are_no_mentions_and_turkish_titles_are_found(cli, tmp_path):
    text = "Bir [[ilçe]], [[Wikt:cat]], [[Portail:Kent|kent]], [[X: Film]].\n[[カテゴリ:都市]]"
    head = WIKI[: WIKI.index("<page>")].replace('"de"', '"tr"').replace("dewiki", "trwiki")
    (tmp_path / "dump.xml").write_text(f"{head}{page('Van', text)}{page('İlçe', 'Birim.')}</mediawiki>", "utf-8")
    cli("import", "wikipedia", tmp_path / "dump.xml", "--out", tmp_path / "d.jsonl", "--kb-out", tmp_path / "kb.jsonl")
    van, _ = read_lines(tmp_path / "d.jsonl")
    assert labels(van) == [("ilçe", "trwiki:İlçe"), ("X: Film", "NIL")] and "都市" not in van["text"]


def test_bokmal_keeps_the_norwegian_wikipedias_titles(cli, tmp_path):
    oslo = item("Q1", {"nb": "Oslo"}, sitelinks={"nowiki": {"title": "Oslo"}, "dewiki": {"title": "Oslo"}})
    (tmp_path / "dump.json").write_text(f"[\n{json.dumps(oslo)}\n]\n")
    cli("import", "wikidata", tmp_path / "dump.json", "--out", tmp_path / "kb.jsonl", "--lang", "nb")
    assert read_lines(tmp_path / "kb.jsonl")[0]["sitelinks"] == {"nowiki": "Oslo"}
    command = ["import", "wikidata", tmp_path / "dump.json", "--out", tmp_path / "dump.json", "--overwrite"]
    assert "is an input" in cli(*command, code=1).err


def test_tac_sources_in_ltf_keep_their_offsets_and_wrong_ones_are_refused(cli, tmp_path):
    (tmp_path / "sources").mkdir()
    (tmp_path / "sources" / "N1.ltf.xml").write_text(
        '<LCTL_TEXT><DOC><TEXT><SEG start_char="20" end_char="32"><ORIGINAL_TEXT>A &amp; B in Lyon</ORIGINAL_TEXT>'
        '<TOKEN start_char="29">Lyon</TOKEN></SEG></TEXT></DOC></LCTL_TEXT>'
    )
    command = ["import", "tac", tmp_path / "gold.tab", "--sources", tmp_path / "sources", "--out", tmp_path / "d.jsonl"]
    (tmp_path / "gold.tab").write_text("LDC\tM1\tLyon\tN1:2-5\tm.1\tGPE\n")
    assert "'Lyon' is not at the offsets" in cli(*command, code=1).err
    (tmp_path / "gold.tab").write_text("LDC\tM1\tLyon\tN1:29-32\tm.1\tGPE\n")
    cli(*command)
    assert labels(read_lines(tmp_path / "d.jsonl")[0]) == [("Lyon", "m.1")]
