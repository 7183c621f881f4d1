"""What one run times: the user's choices, checked and resolved against the suite."""

from collections.abc import Sequence
from dataclasses import dataclass

from tq1gen.bench.suite import ModelShape, Suite
from tq1gen.build.folder import PATHS
from tq1gen.errors import InputError
from tq1gen.runner.ops import Op, parse_ops
from tq1gen.spec import Format, Selection, select
from tq1gen.spec.catalog import shipped

DEFAULT_PATH = next(iter(PATHS))
BASELINE = "baseline"


@dataclass(frozen=True)
class Contender:
    """A column of the table."""

    type: str
    variant: str = DEFAULT_PATH  # one of the paths, or BASELINE

    @property
    def label(self) -> str:
        return self.type.upper() if self.variant == DEFAULT_PATH else f"{self.type.upper()} {self.variant}"


@dataclass(frozen=True)
class Plan:
    contenders: tuple[Contender, ...]
    formats: frozenset[str]  # the types that the series adds, as opposed to upstream's
    reference: str
    ops: tuple[Op, ...]
    models: tuple[ModelShape, ...]


def make_plan(
    suite: Suite,
    *,
    formats: Sequence[str] = (),
    recorded: Selection | None = None,
    types: Sequence[str] = (),
    paths: Sequence[str] = (),
    reference: str | None = None,
    baseline: bool = False,
    ops: Sequence[str] = (),
    models: Sequence[str] = (),
    only: str | None = None,
) -> Plan:
    for path in paths:
        if path not in PATHS:
            raise InputError(f"{path}: no such path; choose from: {', '.join(PATHS)}")
    chosen_formats = [format.name for format in select(formats, recorded=recorded).formats]
    ours = frozenset([*chosen_formats, *shipped(Format)])
    chosen_types = [name.lower() for name in types] or [*chosen_formats, *suite.yardsticks]
    if reference:
        chosen_types.append(reference.lower())

    contenders: list[Contender] = []
    for name in chosen_types:
        # Only the series' own types have two paths, and only upstream's run on an unpatched build.
        variants = (paths or PATHS) if name in ours else [DEFAULT_PATH, BASELINE] if baseline else [DEFAULT_PATH]
        contenders += [Contender(name, variant) for variant in variants]
    if baseline and ours.issuperset(chosen_types):
        raise InputError("--baseline compares the types that upstream runs, but --type names none of them")

    if only not in (None, "ops", "models"):
        raise InputError(f"--only takes `ops` or `models`, not `{only}`")
    if (only == "ops" and models) or (only == "models" and ops):
        raise InputError(f"--only {only} contradicts {'--model' if only == 'ops' else '--op'}")
    if not ops and not models:
        ops = suite.ops if only != "models" else ()
        models = [shape.name for shape in suite.models] if only != "ops" else ()
    if not ops and not models:
        raise InputError(f"the suite has no {only or 'ops and no models'}")
    return Plan(
        contenders=tuple(dict.fromkeys(contenders)),
        formats=ours,
        reference=(reference or suite.yardsticks[0]).lower(),
        ops=tuple(dict.fromkeys(op for text in ops for op in parse_ops(text))),
        models=tuple(suite.model(name) for name in dict.fromkeys(models)),
    )
