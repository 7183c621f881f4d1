"""Runs test-backend-ops and reads which cases really ran: it prints OK even when it has skipped them all."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tq1gen.verify.logs import LoggedRun
from tq1gen.verify.subject import Subject

MATRIX_OPS = ("MUL_MAT", "MUL_MAT_ID", "GET_ROWS")
GRAPH_OPS = ("MUL_MAT_ADD", "MUL_MAT_GLU", "MUL_MAT_CHAIN", "MUL_MAT_ATTENTION")  # the series' own whole-graph cases
# Two halves of similar cost. The pattern adds upstream's fused cases, whose names change between versions.
OP_GROUPS = {"products": ("MUL_MAT",), "others": ("MUL_MAT_ID", "GET_ROWS", *GRAPH_OPS, "MUL_MAT_.+")}

# What a failed comparison found comes first on the line.
_CASE = re.compile(r"^(.*?) {2}([A-Z0-9_]+)\((.*)\): (OK|FAIL|SUPPORTED)\b", re.MULTILINE)


def of_types(*names: str) -> str:
    """A filter for the cases that name one of these types."""
    return rf"=({'|'.join(names)})\b"


@dataclass(frozen=True)
class Cases:
    label: str
    ops: Sequence[str]
    parameters: str  # a regular expression
    env: Mapping[str, str] = field(default_factory=dict)
    options: Sequence[str] = ()


@dataclass(frozen=True)
class Results:
    run: LoggedRun
    passed: Counter[str]  # by op
    failures: list[str]


def run_cases(subject: Subject, cases: Cases, under: Sequence[str] = ()) -> Results:
    filters = ["-b", subject.gpu().name, "-o", ",".join(cases.ops), "-p", cases.parameters]
    arguments = [*cases.options, *filters]
    return read_results(subject.run(cases.label, "test-backend-ops", *arguments, env=cases.env, under=under))


def read_results(run: LoggedRun) -> Results:
    cases = _CASE.findall(run.stdout)
    passed = Counter(op for _, op, _, verdict in cases if verdict != "FAIL")
    failures = [
        f"{run.label}: {op}({parameters}) {found.strip()}".rstrip()
        for found, op, parameters, verdict in cases
        if verdict == "FAIL"
    ]
    if "backends passed" not in run.stdout:
        # A case is printed when it ends, so the one at fault is the next.
        place = f", in the case after {cases[-1][1]}({cases[-1][2]})" if cases else ""
        failures.insert(0, run.fault(run.ending + place))
    elif not cases:
        failures.append(f"{run.label}: no case ran; the backend declined them all ({run.log.name})")
    elif run.status != 0 and not failures:
        failures.append(run.fault())
    return Results(run, passed, failures)


def describe(passed: Counter[str]) -> str:
    return f"{passed.total()} cases passed: " + ", ".join(f"{op} {count}" for op, count in passed.most_common())
