"""Times several sequences that generate in one batch, with llama-batched-bench."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tq1gen.bench.launch import Launch, Options, Samples, cache_cells
from tq1gen.bench.model_tests import ModelTest

PROGRAM = "llama-batched-bench"


def groups(tests: Sequence[ModelTest]) -> Iterable[list[ModelTest]]:
    runs = defaultdict(list)
    for test in tests:
        runs[replace(test, sequences=0)].append(test)
    return runs.values()


def measure(launch: Launch, tests: Sequence[ModelTest]) -> Samples:
    first = tests[0]
    depth = max(first.depth, 1)  # it divides by the prompt's time
    options: Options = {
        "--ctx-size": cache_cells(max(test.sequences for test in tests), depth + first.generation),
        "-npp": depth,
        "-ntg": first.generation,
        "-npl": ",".join(str(test.sequences) for test in tests for _ in range(launch.repetitions)),
        "--output-format": "jsonl",
    }
    samples = defaultdict(list)
    for result in launch.json_lines(PROGRAM, first, options):
        test = replace(first, sequences=result["pl"])
        samples[test].append(result["speed_tg"])
        if len(samples[test]) == launch.repetitions:
            yield test, samples[test]
