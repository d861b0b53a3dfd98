"""Wikitext as a plain tree, from mwparserfromhell's tokens. Building its own nodes is most of its time."""

import html
from typing import NamedTuple

from mwparserfromhell.parser import CTokenizer, tokens

_OPENERS = {
    tokens.TemplateOpen: "template", tokens.WikilinkOpen: "link", tokens.ExternalLinkOpen: "address",
    tokens.HeadingStart: "heading", tokens.TagOpenOpen: "tag", tokens.HTMLEntityStart: "entity",
    tokens.ArgumentOpen: "argument", tokens.CommentStart: "comment",
}  # fmt: skip
_SEPARATORS = {
    tokens.TemplateParamSeparator, tokens.WikilinkSeparator, tokens.ExternalLinkSeparator, tokens.TagAttrStart,
    tokens.TagCloseOpen, tokens.TagOpenClose,
}  # fmt: skip
_CLOSERS = {
    tokens.TemplateClose, tokens.WikilinkClose, tokens.ExternalLinkClose, tokens.HeadingEnd, tokens.TagCloseClose,
    tokens.HTMLEntityEnd, tokens.ArgumentClose, tokens.CommentEnd,
}  # fmt: skip
_IN_ENTITIES = {tokens.HTMLEntityNumeric: "#", tokens.HTMLEntityHex: "x"}


class Node(NamedTuple):
    kind: str
    parts: list["Nodes"]
    """The first is its name or target. A link's label is the second, and a tag's content the last but one."""


Nodes = list[Node | str]


def parse(wikitext: str) -> Nodes:
    open_parts: list[list[Nodes]] = [[current := []]]
    # Unbalanced quotes are common, and would make the parser give up on the markup around them.
    for token in CTokenizer().tokenize(wikitext, 0, True):
        if (kind := type(token)) is tokens.Text:
            current.append(token["text"])
        elif kind in _SEPARATORS:
            open_parts[-1].append(current := [])
        elif kind in _OPENERS:
            current.append(node := Node(_OPENERS[kind], [[]]))
            open_parts.append(node.parts)
            current = node.parts[0]
        elif kind in _CLOSERS or kind is tokens.TagCloseSelfclose:
            open_parts.pop().extend([] if kind in _CLOSERS else [[], []])
            current = open_parts[-1][-1]
        elif kind in _IN_ENTITIES:
            current.append(_IN_ENTITIES[kind])
    return current


def entity_text(entity: Node) -> str:
    return html.unescape(f"&{plain(entity.parts[0])};")


def _plain_node(node: Node | str) -> str:
    if isinstance(node, str):
        return node
    if node.kind == "entity":
        return entity_text(node)
    return "" if node.kind == "comment" else "{{}}"


def plain(nodes: Nodes) -> str:
    """A name or a target, without its comments. What a template would put there is unknown."""
    return "".join(map(_plain_node, nodes))
