"""Specs through Jinja templates to text."""

import subprocess
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import clang_format
import jinja2

from tq1gen.codec.plan import plan_decoder
from tq1gen.errors import InputError
from tq1gen.resources import TEMPLATES
from tq1gen.spec import Arch, Format

_STYLE = TEMPLATES / "clang-format.yaml"
_CPP_SUFFIXES = {".cpp", ".cu", ".cuh", ".h", ".hpp"}


class Renderer:
    """Renders for one choice of formats and architectures. Keyword arguments are further template variables."""

    def __init__(
        self, formats: Sequence[Format], archs: Sequence[Arch] = (), templates: Path = TEMPLATES, **variables: Any
    ) -> None:
        self._templates = templates
        self._jinja = jinja2.Environment(
            loader=jinja2.FileSystemLoader(templates),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        *others, last = (format.name.upper() for format in formats)
        self._jinja.globals.update(
            formats=list(formats),
            archs=list(archs),
            type_names=f"{', '.join(others)} and {last}" if others else last,
            plan=plan_decoder,
            **variables,
        )
        self._compile = cache(self._jinja.from_string)
        self._compile_condition = cache(partial(self._jinja.compile_expression, undefined_to_none=False))

    def text(self, source: str, **variables: Any) -> str:
        return self._compile(source).render(variables) if "{" in source else source

    def holds(self, condition: str | None, **variables: Any) -> bool:
        return condition is None or bool(self._compile_condition(condition)(variables))

    def file(self, template: str, **variables: Any) -> str:
        """A `.j2` template is rendered, and formatted if it is a whole C++ file. Any other is copied."""
        name = PurePosixPath(template)
        if name.suffix != ".j2":
            return (self._templates / name).read_text(encoding="utf-8")
        text = self._jinja.get_template(template).render(variables)
        return _format_cpp(text) if PurePosixPath(name.stem).suffix in _CPP_SUFFIXES else text


@cache
def _format_cpp(text: str) -> str:
    # The binary of the pinned wheel, never one from PATH: another release would give other bytes.
    command = [clang_format.get_executable("clang-format"), f"--style=file:{_STYLE}", "--assume-filename=rendered.cu"]
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if result.returncode:
        raise InputError(f"clang-format failed; reinstall tq1gen.\n{result.stderr.decode(errors='replace')}")
    return result.stdout.decode()
