"""What one run times: the user's choices, checked and resolved against the suite."""

from collections.abc import Sequence
from dataclasses import dataclass

from tq1gen.bench.model_tests import ModelTest, chosen_tests
from tq1gen.bench.suite import Suite
from tq1gen.build.backend import Backend
from tq1gen.errors import InputError
from tq1gen.layouts.spec import ModelLayout
from tq1gen.runner.ops import Op, parse_ops
from tq1gen.spec import Format, Selection, select
from tq1gen.spec.catalog import shipped

DEFAULT_PATH = "default"  # every backend has it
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
class BenchPlan:
    contenders: tuple[Contender, ...]
    formats: frozenset[str]  # the types that have the series' kernels, or could have
    reference: Contender
    ops: tuple[Op, ...]
    models: tuple[ModelLayout, ...]
    tests: tuple[ModelTest, ...]


def make_plan(
    suite: Suite,
    backend: Backend,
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
    tests: Sequence[str] = (),
    prompts: Sequence[int] = (),
    generations: Sequence[int] = (),
) -> BenchPlan:
    for path in paths:
        if path not in backend.paths:
            raise InputError(f"{path}: no such path; choose from: {', '.join(backend.paths)}")
    chosen_formats = [format.name for format in select(formats, recorded=recorded).formats]
    ours = frozenset([*chosen_formats, *(name for name in shipped(Format) if name not in suite.yardsticks)])
    chosen_types = [name.lower() for name in types] or [*chosen_formats, *suite.yardsticks]
    if reference:
        chosen_types.append(reference.lower())

    contenders: list[Contender] = []
    for name in chosen_types:
        # Only the series' own types have two paths, and only upstream's run on an unpatched build.
        contenders += [Contender(name, path) for path in ((paths or backend.paths) if name in ours else [DEFAULT_PATH])]
        if baseline and (name not in ours or name in suite.yardsticks):
            contenders.append(Contender(name, BASELINE))
    # Where the series speeds up the reference type too, ratios are to upstream's kernels for it.
    stock = Contender((reference or suite.yardsticks[0]).lower(), BASELINE)
    if baseline and all(contender.variant != BASELINE for contender in contenders):
        raise InputError("--baseline compares the types that upstream runs, but --type names none of them")

    if only not in (None, "ops", "models"):
        raise InputError(f"--only takes `ops` or `models`, not `{only}`")
    if (only == "ops" and models) or (only == "models" and ops):
        raise InputError(f"--only {only} contradicts {'--model' if only == 'ops' else '--op'}")
    if not ops and not models:
        ops = suite.ops if only != "models" else ()
        models = [layout.name for layout in suite.models] if only != "ops" else ()
    if not ops and not models:
        raise InputError(f"the suite has no {only or 'ops and no models'}")
    return BenchPlan(
        contenders=tuple(dict.fromkeys(contenders)),
        formats=ours,
        reference=stock if stock.type in ours and stock in contenders else Contender(stock.type),
        ops=tuple(dict.fromkeys(op for text in ops for op in parse_ops(text))),
        models=tuple(suite.model(name) for name in dict.fromkeys(models)),
        tests=chosen_tests(tests, prompts, generations),
    )
