"""Which specs a series is made from: the user's options over the recorded ones over the defaults."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tq1gen.errors import InputError
from tq1gen.spec.arch import Arch
from tq1gen.spec.catalog import DEFAULT_BACKEND, DEFAULT_FORMATS, load, load_arch, load_series, shipped
from tq1gen.spec.families import in_precedence, refuse_clashes
from tq1gen.spec.format import Format


@dataclass(frozen=True)
class Selection:
    formats: tuple[Format, ...]
    archs: tuple[Arch, ...]
    backends: tuple[str, ...]

    def __post_init__(self) -> None:
        refuse_clashes([arch for arch in self.archs if not is_shipped(arch)])

    @property
    def ranked_archs(self) -> tuple[Arch, ...]:
        """The user's own first, since they overrule the shipped ones."""
        own = [arch for arch in self.archs if not is_shipped(arch)]
        return in_precedence(own, [arch for arch in self.archs if arch not in own])

    def lost_kernels(self) -> Iterator[str]:
        """A note for each of the user's specs that switches off a kernel of the shipped spec that it replaces."""
        for arch in self.archs:
            if arch.name in shipped(Arch) and not is_shipped(arch):
                original = load_arch(arch.name)
                if lost := [key for key in Arch.kernel_models() if getattr(original, key) and not getattr(arch, key)]:
                    yield (
                        f"your `{arch.name}` replaces the shipped spec and has no {' or '.join(lost)}, so its GPUs "
                        "take the portable path for that. To keep the shipped sections, give yours another name"
                    )


def default_archs() -> tuple[Arch, ...]:
    return tuple(load_arch(name) for name in shipped(Arch))


def select(
    formats: Sequence[str] = (),
    archs: Sequence[str] = (),
    backends: Sequence[str] = (),
    recorded: Selection | None = None,
    dropped_archs: Sequence[str] = (),
) -> Selection:
    """Exactly these formats, if any are given. Architectures and backends add to the earlier ones."""
    own = {arch.name: arch for arch in (recorded.archs if recorded else ()) if not is_shipped(arch)}
    for name in dict.fromkeys(map(str.lower, dropped_archs)):
        if not own.pop(name, None):
            raise InputError(f"--drop-arch {name}: the series has no spec of your own with that name.")
    named_backends = {load_series(backend.lower()).name for backend in backends}
    return Selection(
        formats=_load_each(Format, formats) or (recorded.formats if recorded else _load_each(Format, DEFAULT_FORMATS)),
        archs=override(default_archs(), [*own.values(), *_load_each(Arch, archs)]),
        backends=tuple(sorted(named_backends.union(recorded.backends if recorded else ()))) or (DEFAULT_BACKEND,),
    )


def change_formats(selection: Selection, added: Sequence[str] = (), dropped: Sequence[str] = ()) -> Selection:
    """An added spec replaces one of the same name. Dropping a shipped format twice is the same as dropping it once."""
    new = {format.name: format for format in _load_each(Format, added)}
    formats = {format.name: format for format in selection.formats} | new
    for name in dict.fromkeys(map(str.lower, dropped)):
        if name in new:
            raise InputError(f"--drop-format {name}: another option adds that format. Give only one of them.")
        if not formats.pop(name, None) and name not in shipped(Format):
            present = ", ".join(format.name for format in selection.formats)
            raise InputError(f"--drop-format {name}: the series has no such format. It has {present}.")
    if not formats:
        raise InputError("--drop-format would leave no format. To take the series out, run `tq1gen revert`.")
    # A default format that was dropped comes back to its place, so that the series is the same as before.
    names = [name for name in DEFAULT_FORMATS if name in formats] if new else []
    return replace(selection, formats=tuple(formats[name] for name in dict.fromkeys([*names, *formats])))


def override(archs: Sequence[Arch], replacements: Sequence[Arch]) -> tuple[Arch, ...]:
    by_name = {arch.name: arch for arch in (*archs, *replacements)}
    return tuple(by_name[name] for name in sorted(by_name))


@cache
def is_shipped(spec: Format | Arch) -> bool:
    return spec.name in shipped(type(spec)) and load(type(spec), spec.name) == spec


def _load_each[Named: (Format, Arch)](model: type[Named], names_or_paths: Sequence[str]) -> tuple[Named, ...]:
    specs: dict[str, Named] = {}
    for name_or_path in names_or_paths:
        spec = load(model, name_or_path)
        if specs.setdefault(spec.name, spec) != spec:
            raise InputError(f"{name_or_path}: another of the given specs is also named `{spec.name}`; give only one")
    return tuple(specs.values())
