"""The test models in each format: as they ship, or requantized by the build's own llama-quantize."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tq1gen.resources import MODELS
from tq1gen.spec import Format
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject, concurrently

_WEIGHTS_FOR_A_SCALE = 256  # in training


@dataclass(frozen=True)
class ModelFile:
    path: Path
    format: Format
    original: Path  # the shipped file with the same weights

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def kind(self) -> str:
        """`dense` or `moe`."""
        return self.original.stem.split("-")[-2]


@contextmanager
def model_files(subject: Subject, outcome: Outcome) -> Iterator[list[ModelFile]]:
    """A format that cannot hold the models gets a finding, and a model that was not written a failure."""
    obstacles = {format: _obstacle(format) for format in subject.formats}
    missing = [f"there is no test model in {format.name}: {why}" for format, why in obstacles.items() if why]
    if all(obstacles.values()):
        raise NotRun("; ".join(missing))
    outcome.findings += missing

    def provide(model: ModelFile) -> bool:
        if model.path == model.original:
            return True
        # The embedding is also the output matrix, and was not trained ternary.
        options = ["--allow-requantize", "--pure", "--token-embedding-type", "f16"]
        files = [model.original, model.path]
        run = subject.run(f"requantize {model.name}", "llama-quantize", *options, *files, model.format.name, 1)
        if run.status != 0:
            outcome.failures.append(run.fault())
        return run.status == 0

    with tempfile.TemporaryDirectory(prefix="tq1gen-models-") as folder:
        models = [
            ModelFile(_path(original, format, Path(folder)), format, original)
            for format, why in obstacles.items()
            if not why
            for original in sorted(MODELS.glob("*.gguf"))
        ]
        yield [model for model, is_there in zip(models, concurrently(provide, models), strict=True) if is_there]


def _path(original: Path, format: Format, folder: Path) -> Path:
    name = f"{original.stem.rpartition('-')[0]}-{format.name}.gguf"
    return original if name == original.name else folder / name


def _obstacle(format: Format) -> str | None:
    if _WEIGHTS_FOR_A_SCALE % format.weights:
        return f"the models have a scale for each {_WEIGHTS_FOR_A_SCALE} weights, and it has one for {format.weights}"
    if lacking := sorted({-1, 0, 1} - set(format.values)):
        return f"they are ternary, and it cannot hold {' or '.join(map(str, lacking))}"
    return None
