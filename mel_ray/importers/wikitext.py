"""From an article's wikitext to its prose, and the links in it."""

import html
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from mel_ray.importers.markup import Node, Nodes, entity_text, parse, plain

_NOT_PROSE = frozenset({
    "ref", "references", "table", "gallery", "imagemap", "math", "chem", "timeline", "score", "graph", "mapframe",
    "source", "syntaxhighlight", "pre", "templatedata", "inputbox", "categorytree", "includeonly", "hiero",
})  # fmt: skip
_DISAMBIGUATION = re.compile(
    # Only English names take a word in front: "nota disambigua" and "ver desambiguação" stand on ordinary articles.
    r"((?!italic ).* )?disambig(uation)?|d[ie]sambig\w*|dab|hndis|geodis|set index.*"
    r"|begriffsklärung|homonymie|dp|täsmennyssivu|förgrening|gaffel|trang định hướng"
    r"|ujednoznacznienie|rozcestník|anlam ayrımı|egyért|неоднозначность|многозначность|неоднозначність|αποσαφήνιση"
    r"|aimai|曖昧さ回避|消歧义|消歧義|동음이의|توضيح|ابهام\u200cزدایی|פירושונים|निःसंदिग्धीकरण|बहुविकल्पी शब्द|định hướng"
    r"|nozīmju atdalīšana|zeimeibu škiršona"
)
_MARKUP = re.compile(r"'{2,}|__[A-Z]+__")
_SPACES, _LINE_BREAK = re.compile(r"[ \t]+"), re.compile(r"\n\s*")
_OTHER_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z]+)*|simple")
_OTHER_PROJECT = re.compile(r"[a-z]|commons|meta|species|wikt|wiktionary|wiki[a-z]+", re.IGNORECASE)
_DOTTED_CAPITAL_I = ("tr", "az", "crh", "gag", "kaa")
# A dump does not list the other names of its file namespace, such as "Bild".
_FILE = re.compile(r"[^:]+:.+\.(jpe?g|png|gif|svg|tiff?|webp|og[agv]|webm|pdf|djvu)", re.IGNORECASE)
# A dump lists each namespace under one name only.
_OTHER_NAMESPACES = frozenset({
    "カテゴリ", "ファイル", "画像", "分类", "分類", "文件", "檔案", "분류", "파일",
    "file", "image", "media", "category", "template", "help", "user", "special", "wp",
})  # fmt: skip


class Site(NamedTuple):
    name: str
    lang: str
    namespaces: frozenset[str]


def page_title(target: str, lang: str) -> str:
    """As MediaWiki reads a link's target."""
    title = " ".join(html.unescape(target).partition("#")[0].replace("_", " ").split())
    first = "İ" if title[:1] == "i" and lang in _DOTTED_CAPITAL_I else title[:1].upper()
    # Georgian has capitals in Unicode, but not in its titles.
    return title if len(first) != 1 or "\u10d0" <= title[0] <= "\u10ff" else first + title[1:]


@dataclass
class Prose:
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    links: list[tuple[int, int, str]] = field(default_factory=list)
    is_disambiguation: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces).rstrip()

    def add(self, text: str) -> None:
        if "''" in text or "__" in text:
            text = _MARKUP.sub("", text)
        if "  " in text or "\t" in text:
            text = _SPACES.sub(" ", text)
        if "\n" in text:
            text = _LINE_BREAK.sub("\n", text).replace(" \n", "\n")
        if not self.pieces or self.pieces[-1][-1] == "\n":
            text = text.lstrip()
        if not text:
            return
        if self.links and self.links[-1][1] == self.length:
            # "[[bus]]es" shows as one link.
            trail = next((position for position, letter in enumerate(text) if not letter.islower()), len(text))
            self.links[-1] = (self.links[-1][0], self.length + trail, self.links[-1][2])
        self.pieces.append(text)
        self.length += len(text)


def _add_link(link: Node, prose: Prose, site: Site) -> None:
    target = plain(link.parts[0]).strip()
    prefix = target.lstrip(":").partition(":")[0].strip() if ":" in target.lstrip(":") else ""
    elsewhere = (
        prefix.casefold() in site.namespaces or prefix.casefold() in _OTHER_NAMESPACES or _FILE.fullmatch(target)
    )
    # "X: The Movie" is a title.
    project = _OTHER_PROJECT.fullmatch(prefix) and not target.lstrip(":").startswith(f"{prefix}: ")
    language = _OTHER_LANGUAGE.fullmatch(prefix)
    if not target.startswith(":") and (elsewhere or (language and len(link.parts) == 1)):
        return  # A picture, a category or a link to another language: not part of the sentence.
    label = Prose()
    _add_nodes(link.parts[-1] or link.parts[0], label, site)
    start, text = prose.length, label.text.lstrip(":")
    prose.add(text)
    if (
        prose.length > start
        and not (elsewhere or language or project)
        and (title := page_title(target.lstrip(":"), site.lang))
    ):
        if prose.links and prose.links[-1][1] > start:
            prose.links[-1] = (prose.links[-1][0], start, prose.links[-1][2])
        prose.links.append((start, prose.length, title))


@lru_cache(10_000)
def _marks_disambiguation(template: str) -> bool:
    return bool(_DISAMBIGUATION.fullmatch(template.strip().casefold()))


def _add_nodes(nodes: Nodes, prose: Prose, site: Site) -> None:
    for node in nodes:
        if isinstance(node, str):
            prose.is_disambiguation |= "__DISAMBIG__" in node
            prose.add(node)
        elif node.kind == "link":
            _add_link(node, prose, site)
        elif node.kind == "template":
            prose.is_disambiguation |= _marks_disambiguation(plain(node.parts[0]))
        elif node.kind == "entity":
            prose.add(entity_text(node))
        elif node.kind == "heading" or (node.kind == "address" and len(node.parts) > 1):
            _add_nodes(node.parts[-1], prose, site)
        elif node.kind == "tag" and (tag := plain(node.parts[0]).casefold()) not in _NOT_PROSE:
            if tag == "br":
                prose.add("\n")
            _add_nodes(node.parts[-2], prose, site)


def to_prose(wikitext: str, site: Site) -> Prose:
    _add_nodes(parse(wikitext), prose := Prose(), site)
    return prose
