"""The spec that tuning starts from, and the file that it ends in."""

from collections.abc import Sequence

import yaml

from tq1gen.spec import Arch, default_archs
from tq1gen.spec.arch import CapabilityRange
from tq1gen.spec.mmq import MmqTable


def shipped_family(capability: int) -> Arch:
    """The family that covers these GPUs, or else the newest before them."""
    by_start = {arch.compute_capability.min: arch for arch in default_archs() if arch.compute_capability}
    return by_start[max((start for start in by_start if start <= capability), default=min(by_start))]


def starting_family(capability: int, ranked: Sequence[Arch]) -> Arch:
    """All that applies to code for this compute capability, as one spec with MMQ rows of its own."""
    here = CapabilityRange(min=capability, max=capability)
    covering = [arch for arch in ranked if arch.compute_capability and arch.compute_capability.overlaps(here)]
    shipped = shipped_family(capability)
    family = covering[0] if covering else Arch(name=f"sm_{capability // 10}", provenance="", compute_capability=here)
    span = family.compute_capability or here

    sections: dict[str, object] = {}
    for key in Arch.kernel_models():
        for tiles in filter(None, (getattr(arch, key) for arch in covering or [shipped])):
            if span.min in tiles.capabilities and span.max in tiles.capabilities:
                sections.setdefault(key, tiles)
    # A spec for a whole table may hold tiles that only other GPUs have room for.
    bare = family.model_copy(update={"mmq": None})
    tables = [MmqTable(tiles=arch.mmq.tiles) for arch in (*covering, shipped) if arch.mmq]
    sections["mmq"] = next((table for table in tables if not any(map(bare.misfit, table.rows))), None)
    return family.model_copy(update=sections)


class _Dumper(yaml.SafeDumper):
    """Lays a spec out as the shipped ones are: a key on each line, and an MMQ tile on one."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_list(self, data: Sequence[object]) -> yaml.SequenceNode:  # type: ignore[override]
        node = super().represent_list(data)
        node.flow_style = all(isinstance(item, yaml.ScalarNode) for item in node.value)
        for item in node.value:
            if isinstance(item, yaml.MappingNode):
                item.flow_style = True
        return node


_Dumper.add_representer(list, _Dumper.represent_list)


def dump_arch(arch: Arch) -> str:
    return yaml.dump(arch.model_dump(mode="json", exclude_none=True), Dumper=_Dumper, sort_keys=False, width=200)
