"""What a model gains from the series, and the command that gets it there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from tq1gen import host
from tq1gen.inspect.findings import Finding
from tq1gen.inspect.model import Model, Tensor
from tq1gen.inspect.placement import Placement
from tq1gen.inspect.splits import model_stem, part_paths
from tq1gen.inspect.upstream import Upstream
from tq1gen.spec import Format
from tq1gen.spec.catalog import shipped

_CHECKOUT = "llama.cpp"
# No command mends a file with one of these findings.
_DEAD_ENDS = {"unknown_architecture", "unknown_type", "ragged_rows", "wrong_size", "requantized"}


@dataclass(frozen=True)
class Advice:
    speed_up: str
    command: str | None = None  # a line for a POSIX shell


def advise(
    model: Model,
    placed: Sequence[tuple[Tensor, Placement]],
    findings: Sequence[Finding],
    upstream: Upstream,
    formats: Collection[Format],
    own_specs: Sequence[str],
) -> Advice:
    if any(finding.kind in _DEAD_ENDS for finding in findings):
        return Advice("none for this file. The findings say what to use instead.")
    names = {*shipped(Format), *(format.name for format in formats)}
    matrices = [tensor for tensor, placement in placed if placement.role in ("matrix", "tied output")]
    ours = [tensor for tensor in matrices if tensor.read_as or tensor.type_name.lower() in names]
    if not any(tensor.weights for tensor in ours):
        return Advice("none. The series is for ternary and 1-bit matrices, and this file has none that it knows.")

    if any(placement.without_series == "refused" for _, placement in placed):
        before = "a file that stock llama.cpp does not load"
    elif all(tensor.type_name in upstream.cuda.mul_mat for tensor in ours):
        before = "llama.cpp's own CUDA kernels"
    else:
        before = "the CPU"
    share = sum(tensor.weights for tensor in ours) / sum(tensor.weights for tensor in matrices)
    speed_up = (
        f"from {before} to the series' GPU kernels, for {share:.0%} of the matrices' weights. "
        "docs/benchmarks.md has measured speeds."
    )
    return Advice(speed_up, " && ".join(host.join_command(["tq1gen", *step]) for step in _steps(model, own_specs)))


def _steps(model: Model, own_specs: Sequence[str]) -> list[list[str]]:
    path = model.files[0]
    formats = [word for spec in own_specs for word in ("--format", spec)]
    steps = []
    if readers := {tensor.read_as for tensor in model.tensors if tensor.read_as}:
        output = path.with_name(f"{model_stem(path)}-converted.gguf")
        # A type that has a shipped format's bytes fits that format for certain.
        target = ["--to", *readers] if len(readers) == 1 and readers <= set(shipped(Format)) else []
        steps.append(["convert", _argument(path), _argument(output), *target, *formats])
        path = part_paths(output, len(model.files))[0]
    return [*steps, ["apply", _CHECKOUT, *formats, "--for", _argument(path)], ["build", _CHECKOUT]]


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
