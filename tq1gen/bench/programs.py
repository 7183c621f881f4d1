"""Which of llama.cpp's programs times a test."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from tq1gen.bench import batched_bench, llama_bench, server
from tq1gen.bench.launch import Launch, Samples
from tq1gen.bench.model_tests import ModelTest


class Driver(Protocol):
    """A module that runs one of the programs."""

    PROGRAM: str

    def groups(self, tests: Sequence[ModelTest]) -> Iterable[list[ModelTest]]:
        """The tests that can share one run of the program."""

    def measure(self, launch: Launch, tests: Sequence[ModelTest]) -> Samples:
        """Runs one group. Raises Failed after the tests that did end."""


def program_runs(tests: Sequence[ModelTest]) -> list[tuple[Driver, list[ModelTest]]]:
    by_driver: dict[Driver, list[ModelTest]] = {}
    for test in tests:
        by_driver.setdefault(_driver(test), []).append(test)
    return [(driver, group) for driver, its_tests in by_driver.items() for group in driver.groups(its_tests)]


def program_names(tests: Sequence[ModelTest]) -> list[str]:
    return list(dict.fromkeys(_driver(test).PROGRAM for test in tests))


def _driver(test: ModelTest) -> Driver:
    if test.clients:
        return server
    if test.sequences:
        return batched_bench
    return llama_bench
