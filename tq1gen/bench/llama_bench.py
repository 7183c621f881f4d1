"""One run of llama-bench on one model."""

import json
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tq1gen.build.folder import BuildFolder
from tq1gen.errors import InputError
from tq1gen.runner.not_timed import Failed

PROGRAM = "llama-bench"


@dataclass(frozen=True)
class LlamaBench:
    prompts: Sequence[int]
    generations: Sequence[int]
    repetitions: int

    def __post_init__(self) -> None:
        if not self.tests:
            raise InputError("--prompt 0 with --generate 0 leaves nothing to time in a model")

    @property
    def tests(self) -> list[str]:
        names = [_test_name(n, 0) for n in self.prompts if n] + [_test_name(0, n) for n in self.generations if n]
        return list(dict.fromkeys(names))

    def run(
        self, folder: BuildFolder, environment: Mapping[str, str], model: Path, gpu: str | None, timeout: float
    ) -> Iterator[tuple[str, list[float]]]:
        """Each finished test with its samples in tokens/s; then `Failed`, if the program did not end well."""
        options: dict[str, str | int | Path] = {
            "--model": model,
            "--device": gpu or "none",
            "--n-gpu-layers": 999,
            "--flash-attn": 1,
            "--n-prompt": ",".join(map(str, self.prompts)),
            "--n-gen": ",".join(map(str, self.generations)),
            "--repetitions": self.repetitions,
            "--output": "jsonl",
        }
        arguments = [word for option in options.items() for word in option]
        try:
            result = folder.run(PROGRAM, *arguments, env=environment, timeout=timeout)
        except subprocess.TimeoutExpired as expired:
            yield from _samples((expired.stdout or b"").decode(errors="replace"))
            raise Failed(f"not finished within {timeout:g} s") from None
        yield from _samples(result.stdout)
        if result.returncode:
            raise Failed.of_process(result.returncode, result.stderr)


def _samples(output: str) -> Iterator[tuple[str, list[float]]]:
    for line in output.splitlines():
        if line.startswith("{") and line.endswith("}"):
            test = json.loads(line)
            tokens = test["n_prompt"] + test["n_gen"]
            yield _test_name(test["n_prompt"], test["n_gen"]), [tokens * 1e9 / ns for ns in test["samples_ns"]]


def _test_name(prompt: int, generation: int) -> str:
    return f"pp{prompt}" if prompt else f"tg{generation}"
