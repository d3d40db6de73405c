"""Renders Markdown to lines. Unlike a browser, it displays HTML and link targets as text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token

from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    LinePart,
    join_parts,
    make_heading,
    make_line,
)
from missiondeck_console.tui.widgets.syntax import highlight_source

_HEADING_STYLES = {"h1": "accent bold", "h2": "heading"}
_CONTAINER_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "accent"}
_LEAF_STYLES = {"code_inline": "code", "html_inline": "warn"}
_COLUMN_SEPARATOR = " │ "
_MAX_TABLE_WIDTH = 76


class RenderedMarkdown:
    """The rendering of the Markdown source `text`."""

    def __init__(self, text: str) -> None:
        self.lines: list[Line] = []
        self.source_line_numbers: list[int] = []
        """The line of `text` that each element of `lines` comes from."""
        self.hidden_counts: Counter[str] = Counter()
        """The number of constructs of each kind that a browser would hide."""
        self._source_lines = text.split("\n")
        self._line_number = 1
        self._margins: list[str] = []  # One per open list item or block quote.
        self._pending_bullet = ""
        parser = MarkdownIt("commonmark", {"inline_definitions": True})
        all_tokens = parser.enable(["table", "strikethrough"]).parse(text)
        max_level = parser.options["maxNesting"] - 1
        self.is_complete = all(token.level < max_level for token in all_tokens)
        """False if the parser may have silently dropped content beyond its nesting limit."""
        tokens = iter(all_tokens)
        for token in tokens:
            if token.map:
                self._line_number = token.map[0] + 1
            if token.level == 0 and token.nesting >= 0 and self.lines:
                self._append_lines(BLANK_LINE)
            if token.type.startswith(("list_item", "blockquote")):
                self._update_margins(token)
            else:
                self._append_block(token, tokens)

    def _update_margins(self, token: Token) -> None:
        if token.nesting < 0:
            if self._pending_bullet:  # An empty list item still shows its bullet.
                self._append_lines(BLANK_LINE)
            self._margins.pop()
        elif token.type == "blockquote_open":
            self._margins.append("│ ")
        else:
            self._pending_bullet = f"{token.info}{token.markup} " if token.info else "• "
            self._margins.append(" " * len(self._pending_bullet))

    def _append_block(self, token: Token, tokens: Iterator[Token]) -> None:
        match token.type:
            case "heading_open":
                style = _HEADING_STYLES.get(token.tag, "strong")
                self._append_lines(*self._render_inline(next(tokens), style))
            case "inline":
                self._append_lines(*self._render_inline(token))
            case "fence" | "code_block":
                lines = [make_line((token.info, "muted"))] if token.info else []
                lines += highlight_source(token.content.removesuffix("\n"), language=token.info)
                self._append_lines(
                    *(make_line(("▏ ", "rule"), line, wrap_indent=2) for line in lines)
                )
            case "html_block" | "definition":
                kind = "HTML block" if token.type == "html_block" else "link definition"
                self.hidden_counts[kind] += 1
                source_lines = self._source_lines[slice(*token.map or (0, 0))]
                self._append_lines(*(make_line((text, "warn")) for text in source_lines))
            case "hr":
                self._append_lines(make_heading(""))
            case "table_open":
                self._append_table(tokens)

    def _render_inline(self, token: Token, base_style: str = "") -> list[Line]:
        rows: list[list[LinePart]] = [[]]
        style_stack, target_stack = [base_style], []
        for child in token.children or ():
            if child.nesting > 0:
                style_stack.append(_CONTAINER_STYLES[child.type.removesuffix("_open")])
                attributes = {} if child.markup == "autolink" else child.attrs
                target_stack.append(self._render_link_target(attributes))
            elif child.nesting < 0:
                style_stack.pop()
                rows[-1].append(target_stack.pop())
            elif child.type == "softbreak":
                rows[-1].append(" ")
            elif child.type == "hardbreak":
                rows.append([])
            elif child.type == "image":
                description = (f"image: {child.content}", "info")
                rows[-1] += [description, self._render_link_target(child.attrs)]
            else:
                if child.type == "html_inline":
                    self.hidden_counts["HTML tag"] += 1
                style = " ".join([*style_stack, _LEAF_STYLES.get(child.type, "")])
                rows[-1].append((child.content, style))
        return [make_line(*parts) for parts in rows]

    def _render_link_target(self, attributes: Mapping[str, object]) -> LinePart:
        target = " ".join(str(value) for value in attributes.values() if value)
        if not target:
            return ""
        self.hidden_counts["link target"] += 1
        return f" ‹{target}›", "muted"

    def _append_table(self, tokens: Iterator[Token]) -> None:
        rows: list[list[Line]] = []
        source_rows: list[str] = []
        while (token := next(tokens)).type != "table_close":
            if token.type == "tr_open" and token.map:
                rows.append([])
                source_rows.append(self._source_lines[token.map[0]])
            elif token.type == "inline":
                style = "heading" if len(rows) == 1 else ""
                rows[-1].append(make_line(*self._render_inline(token, style)))
        self._append_lines(*_render_table(rows))
        # Markdown renderers drop the cells beyond the header's column count.
        for source_row in source_rows:
            separator_count = source_row.replace("\\|", "").strip(" >").strip("|").count("|")
            if separator_count >= len(rows[0]):
                self.hidden_counts["overlong table row"] += 1
                self._append_lines(make_line((source_row, "warn")))

    def _append_lines(self, *lines: Line) -> None:
        margin = "".join(self._margins)
        for line in lines:
            if margin:
                prefix = margin[: len(margin) - len(self._pending_bullet)] + self._pending_bullet
                wrap_indent = len(margin) + line.wrap_indent
                line = make_line((prefix, "muted"), line, wrap_indent=wrap_indent)
            self._pending_bullet = ""
            self.lines.append(line)
            self.source_line_numbers.append(self._line_number)


def _render_table(rows: Sequence[Sequence[Line]]) -> Iterator[Line]:
    """Render aligned columns if they fit in `_MAX_TABLE_WIDTH`, otherwise one cell per line."""
    widths = [max(cell.width for cell in column) for column in zip(*rows, strict=True)]
    if sum(widths) + len(_COLUMN_SEPARATOR) * len(widths) <= _MAX_TABLE_WIDTH or len(rows) == 1:
        for row in rows:
            padded_cells = (
                make_line(cell, " " * (width - cell.width))
                for cell, width in zip(row, widths, strict=True)
            )
            yield join_parts(padded_cells, (_COLUMN_SEPARATOR, "rule"))
        return
    header_row, *body_rows = rows
    for row in body_rows:
        for column_index, (label, cell) in enumerate(zip(header_row, row, strict=True)):
            bullet = ("  " if column_index else "• ", "muted")
            yield make_line(bullet, label, ": ", cell, wrap_indent=4)
