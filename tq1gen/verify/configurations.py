"""The models of the architectures rung: llama.cpp's own test models, the published layouts and the user's files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from tq1gen.build.logits_program import LOGITS_PROGRAM
from tq1gen.errors import InputError
from tq1gen.layouts.spec import small_layouts
from tq1gen.verify.outcome import NotRun
from tq1gen.verify.published import formats_of, write_layout
from tq1gen.verify.subject import Subject

# Filling a long cache takes as long as a dozen other models do.
_LONG_CACHE_EVERY = 24


class _Variant(NamedTuple):
    name: str
    head_size: int
    heads_per_kv: int
    tensors: str  # lean: without the biases and scales that the architecture can do without


_VARIANTS = (_Variant("grouped", 64, 4, "lean"), _Variant("ungrouped", 128, 1, "full"))
_UPSTREAM_HEADS = 0


@dataclass(frozen=True)
class Configuration:
    name: str
    architecture: str
    # Each gives the model's file, or why there is none. The first whose model runs on the CPU is used.
    sources: Sequence[Callable[[Path], Path | str]]
    has_long_cache: bool
    origin: Literal["upstream", "published", "user"] = "upstream"


def chosen_configurations(subject: Subject) -> list[Configuration]:
    """What --model names, or everything. A name keeps the format and the variants that it has in a whole run."""
    files = [Path(model) for model in subject.models if _is_file_name(model)]
    patterns = [model.lower() for model in subject.models if not _is_file_name(model)]
    own = [_of_file(file, number) for number, file in enumerate(files, 1)]
    if files and not patterns:
        return own

    everything = [*_published_configurations(subject), *_upstream_configurations(subject)]
    for pattern in patterns:
        if not any(fnmatch(each.architecture, pattern) for each in everything):
            raise InputError(
                f"--model {pattern}: no architecture of this llama.cpp's tests has that name, and no layout."
            )
    return own + [each for each in everything if any(fnmatch(each.architecture, p) for p in patterns or ["*"])]


def _is_file_name(model: str) -> bool:
    return model.lower().endswith(".gguf") or "/" in model


def _of_file(file: Path, number: int) -> Configuration:
    if not file.is_file():
        raise InputError(f"--model {file}: no such file.")
    return Configuration(f"{number}-{file.stem}", file.name, [lambda _: file.absolute()], True, origin="user")


def _published_configurations(subject: Subject) -> list[Configuration]:
    return [
        Configuration(
            f"{layout.name}-{format.name}",
            layout.name,
            [partial(write_layout, subject, layout, format)],
            has_long_cache=number == 0,
            origin="published",
        )
        for layout in small_layouts()
        for number, format in enumerate(formats_of(layout, subject.formats))
    ]


def _upstream_configurations(subject: Subject) -> list[Configuration]:
    listing = subject.run("architectures list", LOGITS_PROGRAM, "list")
    if listing.status != 0:
        raise NotRun(listing.fault())

    configurations = []
    for number, (architecture, kind) in enumerate(map(str.split, listing.stdout.splitlines())):
        for offset, variant in enumerate(_VARIANTS):
            # Neighbours are often of one family, so each family meets every format.
            format = subject.formats[(number + offset) % len(subject.formats)]
            name = f"{architecture}-{kind}-{variant.name}-{format.name}"
            # Some architectures fix the size or the number of their heads.
            heads = [(variant.head_size, variant.heads_per_kv), (variant.head_size, 1), (_UPSTREAM_HEADS, 1)]
            sources = [
                partial(_write, subject, name, [architecture, kind, format.name, *layout, variant.tensors])
                for layout in dict.fromkeys(heads)
            ]
            configurations.append(Configuration(name, architecture, sources, number % _LONG_CACHE_EVERY == 0))
    return configurations


def _write(subject: Subject, name: str, arguments: Sequence[str | int], folder: Path) -> Path | str:
    model = folder / f"{name}.gguf"
    label = f"architectures {name} write"
    run = subject.run(label, LOGITS_PROGRAM, "write", *arguments, model, env=subject.backend.no_gpu)
    return model if run.status == 0 else run.fault().removeprefix(f"{label}: ")
