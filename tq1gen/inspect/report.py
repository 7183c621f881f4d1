"""All that `inspect` has to say of a model. The fields are the keys of its JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tq1gen.inspect.advice import Advice, advise
from tq1gen.inspect.block_types import block_types
from tq1gen.inspect.findings import Finding, diagnose, group_by
from tq1gen.inspect.model import Tensor, read_model
from tq1gen.inspect.placement import Device, Placement, Role, place_tensors
from tq1gen.inspect.upstream import load_upstream
from tq1gen.spec import Format


@dataclass(frozen=True)
class TypeTotal:
    type: str
    id: int
    tensors: int
    weights: int
    bytes: int


@dataclass(frozen=True)
class Group:
    """Tensors of one type that are placed alike for the same reason."""

    type: str
    role: Role
    without_series: Device
    with_series: Device
    reason: str
    bytes: int
    tensors: list[str]


@dataclass(frozen=True)
class GpuBytes:
    """None where the model does not load."""

    without_series: int | None
    with_series: int | None


@dataclass(frozen=True)
class Report:
    files: list[str]
    architecture: str | None
    formats: list[str]
    bytes: int
    gpu_bytes: GpuBytes
    types: list[TypeTotal]
    placement: list[Group]
    findings: list[Finding]
    advice: Advice


def inspect_model(path: Path, formats: Sequence[Format], own_specs: Sequence[str] = ()) -> Report:
    """`own_specs` are the paths of the formats that are not shipped, for the advice to repeat."""
    upstream = load_upstream()
    model = read_model(path, block_types(upstream, formats), upstream.older_layouts)
    placed = place_tensors(model, upstream, {format.name.upper() for format in formats})
    findings = diagnose(model, placed, upstream, formats)
    return Report(
        files=[str(file) for file in model.files],
        architecture=model.architecture,
        formats=[format.name for format in formats],
        bytes=sum(tensor.bytes for tensor in model.tensors),
        gpu_bytes=GpuBytes(
            _on_gpu([(tensor, placement.without_series) for tensor, placement in placed]),
            _on_gpu([(tensor, placement.with_series) for tensor, placement in placed]),
        ),
        types=_type_totals(model.tensors),
        placement=_groups(placed),
        findings=findings,
        advice=advise(model, placed, findings, upstream, formats, own_specs),
    )


def _type_totals(tensors: Sequence[Tensor]) -> list[TypeTotal]:
    totals = [
        TypeTotal(name, type_id, len(group), sum(each.weights for each in group), sum(each.bytes for each in group))
        for (name, type_id), group in group_by(tensors, lambda tensor: (tensor.type_name, tensor.type_id)).items()
    ]
    return sorted(totals, key=lambda total: -total.bytes)


def _groups(placed: Sequence[tuple[Tensor, Placement]]) -> list[Group]:
    groups = [
        Group(
            type=name,
            role=placement.role,
            without_series=placement.without_series,
            with_series=placement.with_series,
            reason=placement.reason,
            bytes=sum(tensor.bytes for tensor, _ in uses),
            tensors=[tensor.name for tensor, _ in uses],
        )
        for (name, placement), uses in group_by(placed, lambda use: (use[0].type_name, use[1])).items()
    ]
    return sorted(groups, key=lambda group: -group.bytes)


def _on_gpu(uses: Sequence[tuple[Tensor, Device]]) -> int | None:
    """Uses of a tensor on one device share a copy."""
    if any(device == "refused" for _, device in uses):
        return None
    return sum({tensor.name: tensor.bytes for tensor, device in uses if device == "GPU"}.values())
