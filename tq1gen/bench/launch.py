"""What the programs that time a model have in common."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tq1gen.bench.model_tests import ModelTest
from tq1gen.build.folder import BuildFolder
from tq1gen.runner.not_timed import Failed

type Options = dict[str, str | int | Path]
type Samples = Iterator[tuple[ModelTest, list[float]]]  # in tokens a second, as each test ends

_DEFAULT_BATCH = 2048  # llama.cpp's, which also caps the microbatch
_CACHE_PADDING = 256  # llama.cpp rounds each sequence's cells to this


@dataclass(frozen=True)
class Launch:
    """One model file on one device of one build."""

    folder: BuildFolder
    environment: Mapping[str, str]
    model: Path
    gpu: str | None
    repetitions: int
    timeout: float

    def arguments(self, test: ModelTest, options: Options) -> list[str]:
        """`options`, and those that every program spells alike."""
        common: Options = {
            "--model": self.model,
            "--device": self.gpu or "none",
            "--n-gpu-layers": 999,
            "--flash-attn": 1,
        }
        if test.cache_type:
            common |= {"--cache-type-k": test.cache_type, "--cache-type-v": test.cache_type}
        if test.microbatch:
            common |= {"--ubatch-size": test.microbatch, "--batch-size": max(test.microbatch, _DEFAULT_BATCH)}
        return [str(word) for option in (common | options).items() for word in option]

    def json_lines(self, program: str, test: ModelTest, options: Options) -> Iterator[dict[str, Any]]:
        """Each result that the program printed; then `Failed`, if it did not end well."""
        try:
            result = self.folder.run(
                program, *self.arguments(test, options), env=self.environment, timeout=self.timeout
            )
        except subprocess.TimeoutExpired as expired:
            yield from _objects((expired.stdout or b"").decode(errors="replace"))
            raise Failed(f"not finished within {self.timeout:g} s") from None
        yield from _objects(result.stdout)
        if result.returncode:
            raise Failed.of_process(result.returncode, result.stderr)


def cache_cells(sequences: int, tokens_of_each: int) -> int:
    return sequences * (tokens_of_each // _CACHE_PADDING + 1) * _CACHE_PADDING


def _objects(output: str) -> Iterator[dict[str, Any]]:
    return (json.loads(line) for line in output.splitlines() if line.startswith("{") and line.endswith("}"))
