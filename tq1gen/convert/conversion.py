"""A whole conversion. Every block is checked before the first byte is written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.progress import Progress

from tq1gen.convert import i2_s
from tq1gen.convert.destination import output_paths, require_room, write_files
from tq1gen.convert.part import Part, Target
from tq1gen.convert.tensors import DoesNotFit, PackedTensor, keep_heap, packed_tensors
from tq1gen.errors import InputError
from tq1gen.inspect.block_types import block_types, type_of
from tq1gen.inspect.model import read_model
from tq1gen.inspect.upstream import load_upstream
from tq1gen.spec import Format, load_format
from tq1gen.spec.catalog import shipped


@dataclass(frozen=True)
class Conversion:
    """The fields are the keys of the command's JSON."""

    files: list[str]
    format: str
    source_types: list[str]
    tensors: int  # that were repacked
    scale_tensors: int  # that were added
    bytes_before: int
    bytes_after: int


def convert_model(
    source: Path,
    output: Path,
    wanted: Format | None = None,
    own_formats: Sequence[Format] = (),
    i2_s_group: int = i2_s.GROUPS[0],
    progress: Progress | None = None,
) -> Conversion:
    """Without `wanted`, takes the smallest of the shipped and the own formats that holds every weight."""
    progress = progress or Progress(disable=True)
    upstream = load_upstream()
    given = [*map(load_format, shipped(Format)), *own_formats, *([wanted] if wanted else [])]
    formats = sorted({format.name: format for format in given}.values(), key=lambda format: format.bits_per_weight)
    type_ids = {format.name: type_of(format, upstream).id for format in formats}
    model = read_model(source, block_types(upstream, own_formats), upstream.older_layouts)
    paths = output_paths(output, len(model.parts))
    packed = packed_tensors(model, upstream, formats, i2_s_group)
    if not packed:
        found = ", ".join(sorted({tensor.type_name for tensor in model.tensors})) or "none"
        raise InputError(
            f"{source}: no tensor has a ternary or 1-bit type, so there is nothing to repack. Types: {found}"
        )

    keep_heap()
    chosen = _choose(source, packed, wanted, formats, progress)
    by_name = {each.tensor.name: each for each in packed}
    parts = [Part(header, model, by_name, Target(chosen, type_ids[chosen.name])) for header in model.parts]
    size = sum(part.size for part in parts)
    require_room(output.parent, size)
    task = progress.add_task(f"writing {chosen.name.upper()}", total=size)

    def tracked(part: Part) -> Iterator[bytes | memoryview]:
        for piece in part.pieces():
            yield piece
            progress.advance(task, len(piece))

    write_files(paths, map(tracked, parts))
    return Conversion(
        files=[str(path) for path in paths],
        format=chosen.name,
        source_types=sorted({each.tensor.type_name for each in packed}),
        tensors=len(packed),
        scale_tensors=sum(each.wide_scale is not None for each in packed),
        bytes_before=sum(header.file_bytes for header in model.parts),
        bytes_after=size,
    )


def _choose(
    source: Path, packed: Sequence[PackedTensor], wanted: Format | None, formats: Sequence[Format], progress: Progress
) -> Format:
    obstacle = _obstacle(packed, wanted, progress) if wanted else None
    if wanted and not obstacle:
        return wanted
    refusal = f"{wanted.name.upper()} cannot hold {obstacle}. " if wanted else ""
    for format in formats:
        if format != wanted and not (obstacle := _obstacle(packed, format, progress)):
            if wanted:
                remedy = f"{format.name.upper()} is the smallest format that holds every weight: use --to {format.name}"
                raise InputError(f"{source}: {refusal}Nothing was written. {remedy}")
            return format
    last = "" if wanted else f" {formats[-1].name.upper()}, the largest, cannot hold {obstacle}."
    raise InputError(f"{source}: {refusal}No format holds every weight.{last} Nothing was written.")


def _obstacle(packed: Sequence[PackedTensor], target: Format, progress: Progress) -> str | None:
    task = progress.add_task(f"checking {target.name.upper()}", total=sum(each.tensor.bytes for each in packed))
    try:
        for each in packed:
            each.check_rows(target)
        for each in packed:
            for size in each.check(target):
                progress.advance(task, size)
    except DoesNotFit as fault:
        return str(fault)
    finally:
        progress.remove_task(task)
    return None
