"""Syntax highlighting with the theme's style names."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Token
from pygments.util import ClassNotFound

from missiondeck_console.presentation.lines import Line, LinePart, make_line

# A lexer's regular expressions hold the GIL, so larger input is not highlighted.
_MAX_TEXT_LENGTH = 256 * 1024
_MAX_LINE_LENGTH = 2000

_STYLES_BY_TOKEN_TYPE = {
    Token.Comment: "muted italic",
    Token.Keyword: "info",
    Token.String: "ok",
    Token.Number: "warn",
    Token.Name.Tag: "accent",
    Token.Name.Function: "accent",
    Token.Name.Class: "accent",
    Token.Name.Builtin: "code",
    Token.Generic.Heading: "accent bold",
    Token.Generic.Subheading: "heading",
    Token.Generic.Strong: "bold",
    Token.Generic.Inserted: "ok",
    Token.Generic.Deleted: "bad",
}


def highlight_source(text: str, *, filename: str = "", language: str = "") -> list[Line]:
    """Return one line per line of `text`, using the lexer for `filename` or else `language`."""
    rows: list[list[LinePart]] = [[]]
    for token_text, style in _tokenize_text(text.expandtabs(4), filename, language):
        first_fragment, *other_fragments = token_text.split("\n")
        rows[-1].append((first_fragment, style))
        rows += ([(fragment, style)] for fragment in other_fragments)
    return [make_line(*parts) for parts in rows]


@lru_cache(64)
def _find_lexer(filename: str, language: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(filename) if filename else get_lexer_by_name(language)
    except ClassNotFound:
        return None


@cache
def _get_token_style(token_type: Any) -> str:
    """Return the style of the Pygments `token_type`, or of its nearest ancestor that has one."""
    styles = map(_STYLES_BY_TOKEN_TYPE.get, reversed(token_type.split()))
    return next(filter(None, styles), "")


def _tokenize_text(text: str, filename: str, language: str) -> Iterable[tuple[str, str]]:
    """Return pairs of text and style whose texts concatenate to exactly `text`."""
    unstyled = [(text, "")]
    if len(text) > _MAX_TEXT_LENGTH or max(map(len, text.split("\n"))) > _MAX_LINE_LENGTH:
        return unstyled
    if (lexer := _find_lexer(filename, language)) is None:
        return unstyled
    terminated_text = text + "\n"  # Lexers require a final newline.
    tokens = [
        (token_text, _get_token_style(token_type))
        for _, token_type, token_text in lexer.get_tokens_unprocessed(terminated_text)
        if token_text
    ]
    # The owner signs the displayed content, so discard the output of a lexer that alters it.
    if "".join(token_text for token_text, _ in tokens) != terminated_text:
        return unstyled
    last_text, last_style = tokens.pop()
    return [*tokens, (last_text.removesuffix("\n"), last_style)]
