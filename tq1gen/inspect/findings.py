"""Why a model does not load, talks nonsense or is slow, in that order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gguf import GGMLQuantizationType

from tq1gen.inspect.model import Model, Tensor
from tq1gen.inspect.placement import Placement, lacks_architecture
from tq1gen.inspect.upstream import Upstream, tensor_pattern
from tq1gen.spec import Format
from tq1gen.spec.catalog import shipped


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    tensors: tuple[str, ...] = ()


def diagnose(
    model: Model, placed: Sequence[tuple[Tensor, Placement]], upstream: Upstream, formats: Sequence[Format]
) -> list[Finding]:
    matrices = [tensor for tensor, placement in placed if placement.role == "matrix"]
    return [
        *_architecture(model, upstream),
        *_refusals(model.tensors),
        *_requantized(matrices, upstream),
        *_rotation(model, upstream.rotation_prefix),
        *_missing_kernels(placed),
        *_upstream_kernels(matrices, upstream, formats),
        *_portable_only(matrices, formats),
        *_unfit_rows(matrices, formats),
    ]


def group_by[Item, Key](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _architecture(model: Model, upstream: Upstream) -> Iterator[Finding]:
    if not lacks_architecture(model, upstream):
        return
    fault = f"The pinned llama.cpp has no architecture `{model.architecture}` and refuses the file."
    if model.architecture in upstream.series_architectures:
        yield Finding("series_architecture", f"{fault} The series adds it.")
    else:
        yield Finding("unknown_architecture", f"{fault} Apply the series to a newer llama.cpp or a fork that has it.")


def _refusals(tensors: Sequence[Tensor]) -> Iterator[Finding]:
    for (type_id, block), group in group_by(tensors, lambda tensor: (tensor.type_id, tensor.block)).items():
        if block is None:
            message = (
                f"The pinned llama.cpp has no type {type_id} and refuses the file. "
                "Use the newer llama.cpp or the fork that wrote it."
            )
            yield Finding("unknown_type", message, _names(group))
            continue
        if block.read_as:
            message = (
                f"Type {type_id} is here the {block.name} of {block.fork}, and llama.cpp refuses the file. "
                "`tq1gen convert` repacks it without changing a weight."
            )
            yield Finding("needs_conversion", message, _names(group))
        elif block.fork:
            spec = block.name.lower() if block.name.lower() in shipped(Format) else "SPEC"
            message = (
                f"Type {type_id} is {block.name} of {block.fork}, and llama.cpp itself refuses the file. "
                f"`tq1gen apply --format {spec}` adds the type and its kernels."
            )
            yield Finding("fork_type", message, _names(group))
        if ragged := [tensor for tensor in group if tensor.is_ragged]:
            message = (
                f"Rows of {_rows(ragged)} weights are not a multiple of {block.name}'s block of {block.weights}, "
                "so llama.cpp refuses the file. Quantize the original again with llama-quantize."
            )
            yield Finding("ragged_rows", message, _names(ragged))
        if misplaced := [tensor for tensor in group if tensor.misplaced]:
            message = (
                f"{block.name} has {block.weights} weights in {block.bytes} bytes, but the file lays it out otherwise, "
                f"so llama.cpp refuses it. It is damaged, or from a fork where type {type_id} means something else."
            )
            yield Finding("wrong_size", message, _names(misplaced))


def _requantized(matrices: Sequence[Tensor], upstream: Upstream) -> Iterator[Finding]:
    delicate = [tensor for tensor in matrices if tensor_pattern(tensor.name) in upstream.unquantized_tensors]
    if spoilt := [tensor for tensor in delicate if tensor.type_name.lower() in shipped(Format)]:
        message = (
            f"Matrices that are not trained ternary are stored as {spoilt[0].type_name}, so most of what they held is "
            "lost. llama-quantize does that. Use the published file: `tq1gen convert` gives it another format without "
            "changing a weight."
        )
        yield Finding("requantized", message, _names(spoilt))


def _rotation(model: Model, prefix: str) -> Iterator[Finding]:
    if not any(key.startswith(prefix) for key in model.metadata):
        return
    version_key = f"{prefix}version"
    outlook = (
        "The pinned llama.cpp applies it. An older tree ignores it, or with the series refuses the file."
        if version_key in model.metadata
        else f"llama.cpp applies it only if `{version_key}` is set, and this file lacks that key."
    )
    yield Finding(
        "rotated_weights",
        f"The weights are stored rotated (`{prefix}*`), and give plausible nonsense in a runtime that does not "
        f"apply the same rotation to the activations. {outlook}",
    )


def _missing_kernels(placed: Sequence[tuple[Tensor, Placement]]) -> Iterator[Finding]:
    stranded = [tensor for tensor, placement in placed if placement.lacks_kernel]
    for name, group in group_by(stranded, lambda tensor: tensor.type_name).items():
        remedy = (
            f"Add one with `tq1gen apply --format {name.lower()}`."
            if name.lower() in shipped(Format)
            else "Use another type or, if it is a ternary one, give its spec to --format."
        )
        yield Finding("no_kernel", f"{name} has no CUDA kernel even with the series. {remedy}", _names(group))
    if gained := [tensor for tensor, placement in placed if placement.gains_kernel]:
        names = ", ".join(sorted({tensor.type_name for tensor in gained}))
        message = f"Without the series, {names} stays on the CPU whatever -ngl says. Run `tq1gen apply` and build."
        yield Finding("needs_series", message, _names(gained))


def _upstream_kernels(matrices: Sequence[Tensor], upstream: Upstream, formats: Sequence[Format]) -> Iterator[Finding]:
    left_out = set(shipped(Format)) - {format.name for format in formats}
    for name, group in group_by(matrices, lambda tensor: tensor.type_name).items():
        if name.lower() in left_out and name in upstream.cuda.mul_mat:
            message = (
                f"{name} runs on llama.cpp's own kernels, and gains nothing from a series that lacks its format. "
                "`tq1gen apply --for` adds it."
            )
            yield Finding("upstream_kernels", message, _names(group))


def _unfit_rows(matrices: Sequence[Tensor], formats: Sequence[Format]) -> Iterator[Finding]:
    # Among narrower matrices, a float32 one is a router or a convolution, which nobody quantizes.
    candidates = [tensor for tensor in matrices if tensor.type_id != GGMLQuantizationType.F32] or matrices
    for weights, group in group_by(formats, lambda format: format.weights).items():
        names = [format.name.upper() for format in group]
        if unfit := [tensor for tensor in candidates if tensor.row % weights and tensor.type_name not in names]:
            stored = ", ".join(sorted({tensor.type_name for tensor in unfit}))
            message = (
                f"Rows of {_rows(unfit)} weights are not a multiple of {weights}, the block of {' and '.join(names)}, "
                f"so llama-quantize gives those matrices another type. Here they are {stored}."
            )
            yield Finding("unfit_rows", message, _names(unfit))


def _portable_only(matrices: Sequence[Tensor], formats: Sequence[Format]) -> Iterator[Finding]:
    for format in formats:
        name, obstacle = format.name.upper(), format.tensor_core_obstacle
        if obstacle and (slower := [tensor for tensor in matrices if tensor.type_name == name]):
            yield Finding(
                "portable_only", f"{name} gets only the slower, portable kernels: {obstacle}.", _names(slower)
            )


def _names(tensors: Iterable[Tensor]) -> tuple[str, ...]:
    return tuple(tensor.name for tensor in tensors)


def _rows(tensors: Iterable[Tensor]) -> str:
    return ", ".join(map(str, sorted({tensor.row for tensor in tensors})))
