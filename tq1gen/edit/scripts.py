"""Sites in the files that are not C++: CMake commands and Markdown headings."""

import re
from collections.abc import Iterator

from tq1gen.edit.source import InsertionPoint, Source, token_pattern
from tq1gen.spec.sites import CmakeSite, HeadingSite

# The lexical rules of cmake-language(7) that decide whether a parenthesis counts.
_CMAKE_TOKEN = re.compile(rb'#?\[(=*)\[.*?\]\1\]|#[^\n]*|"(?:\\.|[^"\\])*"|\\.|\w+|[()]', re.DOTALL)
_FENCE_OR_HEADING = re.compile(rb"^ {0,3}(```|~~~).*?^ {0,3}\1|^(#{1,6})[ \t]+([^\r\n]*)", re.DOTALL | re.MULTILINE)


def cmake_places(source: Source, site: CmakeSite) -> list[InsertionPoint]:
    found = [span for span in _cmake_commands(source.data) if token_pattern(site.anchor).match(source.data, *span)]
    source.expect(len(found), f"command `{site.anchor}`")
    start, end = found[0]

    def insert(text: str) -> None:
        if site.before:
            source.insert_before(start, text)
        else:
            source.insert_after(end, text, source.indent_at(start))

    return [InsertionPoint(insert, lambda text: _has_lines(source, text))]


def heading_places(source: Source, site: HeadingSite) -> list[InsertionPoint]:
    title = site.before.lstrip("#").strip().encode()
    marks = site.before[: -len(site.before.lstrip("#"))].encode()
    found = [
        match.start()
        for match in _FENCE_OR_HEADING.finditer(source.data)
        if match[2] and match[3].strip() == title and marks in (b"", match[2])
    ]
    source.expect(len(found), f"heading `{site.before}`")

    def insert(text: str) -> None:
        source.replace(found[0], found[0], text.removesuffix("\n") + "\n")

    return [InsertionPoint(insert, lambda text: _has_lines(source, text))]


def _cmake_commands(data: bytes) -> Iterator[tuple[int, int]]:
    depth = start = 0
    for token in _CMAKE_TOKEN.finditer(data):
        if token[0] == b"(":
            depth += 1
        elif token[0] == b")":
            depth -= 1
            if depth == 0:
                yield start, token.end()
        elif depth == 0:
            start = token.start()


def _has_lines(source: Source, text: str) -> bool:
    matches = token_pattern(text).finditer(source.data)
    return any(not source.data[source.line_start(match.start()) : match.start()].strip() for match in matches)
