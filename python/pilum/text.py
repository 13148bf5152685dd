"""Text queries, for `search_text` and `col(...).matches`. Combine them with `&`, `|` and `~`."""

from typing import Any, NamedTuple

from pilum import _pilum
from pilum._pilum import TextQuery, fuzzy, phrase, prefix, words
from pilum._pilum import parse_text_query as parse

__all__ = ["TextQuery", "Token", "analyze", "fuzzy", "parse", "phrase", "prefix", "words"]


class Token(NamedTuple):
    """A term that a text is found by, the number of its word, and the characters that it comes from."""

    term: str
    position: int
    start: int
    end: int


def analyze(text: str, **settings: Any) -> list[Token]:
    """How `text` is split under the `settings` of a full-text index."""
    return [Token(*fields) for fields in _pilum.analyze(text, settings)]
