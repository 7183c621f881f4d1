"""Times one sequence with llama-bench."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tq1gen.bench.launch import Launch, Options, Samples
from tq1gen.bench.model_tests import ModelTest

PROGRAM = "llama-bench"


def groups(tests: Sequence[ModelTest]) -> Iterable[list[ModelTest]]:
    """Each run loads the model once, and times every length that it is given at every depth."""
    depths: dict[ModelTest, set[int]] = defaultdict(set)
    for test in tests:
        depths[replace(test, depth=0)].add(test.depth)
    runs = defaultdict(list)
    for test in tests:
        runs[test.cache_type, test.microbatch, frozenset(depths[replace(test, depth=0)])].append(test)
    return runs.values()


def measure(launch: Launch, tests: Sequence[ModelTest]) -> Samples:
    options: Options = {
        "--n-prompt": _listed(test.prompt for test in tests),
        "--n-gen": _listed(test.generation for test in tests),
        "--n-depth": _listed(test.depth for test in tests),
        "--repetitions": launch.repetitions,
        "--output": "jsonl",
    }
    for result in launch.json_lines(PROGRAM, tests[0], options):
        test = replace(tests[0], prompt=result["n_prompt"], generation=result["n_gen"], depth=result["n_depth"])
        yield test, [(test.prompt + test.generation) * 1e9 / nanoseconds for nanoseconds in result["samples_ns"]]


def _listed(counts: Iterable[int]) -> str:
    return ",".join(map(str, dict.fromkeys(counts)))
