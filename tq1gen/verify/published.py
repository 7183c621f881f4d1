"""Small random models in the layouts of the ternary models that people download."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tq1gen.layouts.model_file import write_model
from tq1gen.layouts.spec import ModelLayout
from tq1gen.runner.not_timed import NotTimed
from tq1gen.runner.worker import Worker
from tq1gen.spec import Format
from tq1gen.verify.subject import Subject

# How llama.cpp refuses an architecture, and how the series refuses a rotation on a tree that has none.
_LACKING = re.compile(r"unknown model architecture.*|this llama.cpp does not implement the rotation")


def formats_of(layout: ModelLayout, formats: Sequence[Format]) -> list[Format]:
    """Those with the layout's own number of weights for a scale, as its files have; else all that can hold it."""
    fitting = [format for format in formats if {-1, 0, 1} <= set(format.values) and layout.width % format.weights == 0]
    return [format for format in fitting if format.weights == layout.weights_per_scale] or fitting


def write_layout(subject: Subject, layout: ModelLayout, format: Format, folder: Path) -> Path | str:
    """The model's file, or why there is none."""
    path = folder / f"{layout.name}-{format.name}.gguf"
    try:
        with closing(Worker(subject.build(), subject.backend.no_gpu, cpu=True, timeout=subject.timeout)) as worker:
            worker.call(write_model, layout, format.name, path)
    except NotTimed as obstacle:
        return f"it could not be written: {obstacle}"
    return path


def what_the_tree_lacks(output: str) -> str | None:
    """From the output of a program that could not load a model."""
    lacking = _LACKING.search(output)
    return lacking[0] if lacking else None
