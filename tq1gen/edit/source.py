"""A file that is being edited: its bytes, its syntax tree, and insertions that keep its layout."""

import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser, Tree

from tq1gen.errors import InputError

_CUDA = Language(tree_sitter_cuda.language())
_TOKEN = re.compile(rb"\w+|\S")


class MissingSite(InputError):
    """The tree lacks a construct that an edit needs."""

    def __init__(self, path: str, problem: str) -> None:
        self.problem = f"{path}: {problem}"
        super().__init__(f"{self.problem}. This tree has changed there; nothing was modified.")


@dataclass(frozen=True)
class InsertionPoint:
    """One occurrence of a site. `insert` puts a text there, unless `has` finds that the file has it already."""

    insert: Callable[[str], None]
    has: Callable[[str], bool]
    variables: dict[str, Any] = field(default_factory=dict)
    scope: str = ""  # the function or list, for messages


@cache
def token_pattern(text: str) -> re.Pattern[bytes]:
    """Matches the tokens of `text`, whatever white space is between them."""
    tokens = _TOKEN.findall(text.encode())
    words = [re.escape(token) + (rb"\b" if re.match(rb"\w", token) else b"") for token in tokens]
    if re.match(r"\s*\w", text):
        # The same as a leading \b, but the search is many times quicker for a pattern that starts with a literal.
        words[0] += rb"(?<!\w%b)" % re.escape(tokens[0])
    return re.compile(rb"\s*".join(words))


@dataclass(frozen=True)
class _Text:
    """A file's bytes, and the tree of what they were before the last edits, from which they parse more quickly."""

    data: bytes
    edited_tree: Tree | None = field(compare=False)


@lru_cache(maxsize=256)
def _parse(text: _Text) -> Tree:
    """A process that makes a series again, as the tests do, meets the same texts. Never edit the tree."""
    parser = Parser(_CUDA)
    return parser.parse(text.data, text.edited_tree) if text.edited_tree else parser.parse(text.data)


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


class Source:
    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data
        self._newline = b"\r\n" if data.count(b"\r\n") * 2 > data.count(b"\n") else b"\n"
        self._comment = b"#" if path.endswith((".cmake", ".py", ".txt")) else b"//"
        self._tree: Tree | None = None
        self._parsed = False

    @property
    def root(self) -> Node:
        """The file as CUDA C++. After an edit only the changed part is parsed again."""
        if self._tree is None or not self._parsed:
            self._tree = _parse(_Text(self.data, self._tree))
            self._parsed = True
        return self._tree.root_node

    def tokens(self, text: str, within: Node | None = None) -> Iterator[Node]:
        """The first token of each occurrence of `text`, leaving out those inside a comment or a string."""
        scope = within or self.root
        # Walking every node from Python would take longer than parsing, so a search proposes and the tree decides.
        for match in token_pattern(text).finditer(self.data, scope.start_byte, scope.end_byte):
            node = scope.descendant_for_byte_range(match.start(), match.start() + 1)
            if node and node.start_byte == match.start() and node.type != "string_content":
                yield node

    def contains(self, text: str, within: Node | None = None) -> bool:
        return next(self.tokens(text, within), None) is not None

    def expect(self, found: int, construct: str, wanted: int = 1) -> None:
        if found != wanted:
            problem = f"no {construct}" if found == 0 else f"{construct} is there {found} times, not {wanted}"
            raise MissingSite(self.path, problem)

    def line_start(self, offset: int) -> int:
        return self.data.rfind(b"\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        """Where the next line starts."""
        return self.data.find(b"\n", offset) + 1 or len(self.data)

    def indent_at(self, offset: int) -> str:
        line = self.data[self.line_start(offset) : offset]
        return line[: len(line) - len(line.lstrip())].decode()

    def comma_after(self, offset: int) -> int:
        """The end of the comma that follows a list's element. One that is missing is added."""
        if comma := re.compile(rb"\s*,").match(self.data, offset):
            return comma.end()
        self.replace(offset, offset, ",")
        return offset + 1

    def insert_after(self, offset: int, text: str, indent: str) -> None:
        """Below the line that `offset` is in. If more code follows on that line, it is split."""
        end = self.line_end(offset)
        rest = self.data[offset:end].strip()
        if rest and not rest.startswith(self._comment):
            code = self.data.index(rest, offset)
            self.replace(offset, code, f"\n{self._lines(text, indent)}{indent}")
        else:
            self.replace(end, end, ("" if self.data[:end].endswith(b"\n") else "\n") + self._lines(text, indent))

    def insert_before(self, offset: int, text: str) -> None:
        """Above the line that `offset` is in and the comments attached to it. If code precedes, the line is split."""
        indent = self.indent_at(offset)
        start = self.line_start(offset)
        if self.data[start:offset].strip():
            self.replace(offset, offset, f"\n{self._lines(text, indent)}{indent}")
            return
        while start and (comment := self._comment_above(start)) is not None:
            start = comment
        self.replace(start, start, self._lines(text, indent))

    def replace(self, start: int, end: int, text: str) -> None:
        new = text.encode().replace(b"\n", self._newline)
        old_end = self._point(end)
        self.data = self.data[:start] + new + self.data[end:]
        if self._tree:
            self._tree = self._tree.copy()
            self._tree.edit(start, end, start + len(new), self._point(start), old_end, self._point(start + len(new)))
        self._parsed = False

    def _comment_above(self, line: int) -> int | None:
        """The start of the lines that end at `line` and hold nothing but one comment."""
        above = self.line_start(line - 1)
        words = self.data[above:line].strip()
        if words.startswith(self._comment):
            return above
        if words.endswith(b"*/") and (opening := self.data.rfind(b"/*", 0, line)) >= 0:
            above = self.line_start(opening)
            return None if self.data[above:opening].strip() else above
        return None

    def _lines(self, text: str, indent: str) -> str:
        def takes_indent(line: str) -> bool:
            is_directive = line.startswith("#") and self._comment != b"#"
            return bool(line.strip()) and not is_directive

        return textwrap.indent(textwrap.dedent(text.removesuffix("\n") + "\n"), indent, takes_indent)

    def _point(self, offset: int) -> tuple[int, int]:
        return self.data.count(b"\n", 0, offset), offset - self.line_start(offset)
