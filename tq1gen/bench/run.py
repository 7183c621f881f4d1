"""Carries out a plan. The contenders of one case are timed back to back, so that a drifting clock meets them alike."""

import difflib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from tq1gen.bench.llama_bench import PROGRAM, LlamaBench
from tq1gen.bench.model_cache import ModelCache
from tq1gen.bench.model_file import EMBEDDING_SCALE, ModelFile, products
from tq1gen.bench.plan import BASELINE, Contender, Plan
from tq1gen.bench.report import MODEL, OP, Case, Report
from tq1gen.bench.suite import ModelShape
from tq1gen.build.folder import PATHS, BuildFolder
from tq1gen.errors import InputError
from tq1gen.runner.device import Description, Device
from tq1gen.runner.not_timed import Failed, NotTimed, Skipped
from tq1gen.runner.pool import MATRIX_SCALE
from tq1gen.runner.worker import Worker

_MODEL_HEADROOM_BYTES = 1 << 30  # for the KV cache and the activations

# Large batches drive a GPU to its power limit, and the clock that it then falls to would slow whatever is timed next.
_HEAVY_TOKENS = 128
_REST_SECONDS = 0.25


@dataclass(frozen=True)
class Settings:
    cpu: bool
    rounds: int
    timeout: float
    rotate_bytes: int
    llama_bench: LlamaBench
    cache: ModelCache
    keep_models: bool
    max_model_bytes: float


@dataclass(frozen=True)
class _Variant:
    folder: BuildFolder
    environment: Mapping[str, str]
    worker: Worker


class Run:
    """Starts the workers, which `cleanup` ends, and fills `report` as `measure` is iterated."""

    def __init__(
        self, plan: Plan, settings: Settings, folder: BuildFolder, baseline: BuildFolder | None, cleanup: ExitStack
    ) -> None:
        self._plan, self._settings = plan, settings
        if plan.models:
            settings.cache.create()
        self._variants: dict[str, _Variant] = {}
        for name in dict.fromkeys(contender.variant for contender in plan.contenders):
            build, environment = (baseline, {}) if baseline and name == BASELINE else (folder, PATHS[name])
            if plan.models:
                build.program(PROGRAM)  # if it is missing, say so before any time is spent
            worker = Worker(build, environment, settings.cpu, settings.timeout)
            cleanup.callback(worker.close)
            self._variants[name] = _Variant(build, environment, worker)

        descriptions = {name: _describe(variant) for name, variant in self._variants.items()}
        self._device = descriptions[plan.contenders[0].variant]
        for contender in plan.contenders:
            if contender.type not in self._device.types and contender.type not in plan.formats:
                similar = difflib.get_close_matches(contender.type, self._device.types) or self._device.types
                raise InputError(f"{contender.type}: {folder.path} defines no such type. It has: {', '.join(similar)}")
        baseline_commit = descriptions[BASELINE].commit if baseline else None
        self.report = Report(self._device.model, self._device.commit, baseline_commit, plan.reference, plan.contenders)

    def measure(self, announce: Callable[[str], None]) -> Iterator[Case]:
        """Yields a case whenever the report has gained figures for it."""
        yield from self._measure_ops()
        files = [self._model_files(shape) for shape in self._plan.models]
        for variant in self._variants.values():
            variant.worker.close()  # the models get the whole device
        for shape, runnable in zip(self._plan.models, files, strict=True):
            yield from self._measure_model(shape, runnable, announce)
        self.report.complete = True

    def _turns(self, contenders: Sequence[Contender]) -> Iterator[Contender]:
        """Every second round runs backwards, so that nobody is always first."""
        for number in range(self._settings.rounds):
            yield from reversed(contenders) if number % 2 else contenders

    def _measure_ops(self) -> Iterator[Case]:
        for op in self._plan.ops:
            case = Case(OP, op.shape, op.n)
            for contender in self._turns(self._plan.contenders):
                if self.report.was_not_timed(case, contender):
                    continue
                worker = self._variants[contender.variant].worker
                try:
                    result = worker.call(Device.time_op, op, contender.type, self._settings.rotate_bytes)
                except NotTimed as reason:
                    self.report.timing(case, contender).not_timed = reason
                    continue
                timing = self.report.timing(case, contender)
                timing.samples += result.microseconds
                timing.read_bytes, timing.rotated_bytes = result.read_bytes, result.rotated_bytes
                if op.n >= _HEAVY_TOKENS and not self._settings.cpu:
                    time.sleep(_REST_SECONDS)
            yield case

    def _model_files(self, shape: ModelShape) -> dict[Contender, ModelFile | NotTimed]:
        """For each contender the file to run, or why there is none. Contenders of one type share the file."""
        by_type: dict[str, ModelFile] = {}
        files: dict[Contender, ModelFile | NotTimed] = {}
        for contender in self._plan.contenders:
            worker = self._variants[contender.variant].worker
            try:
                # llama-bench would run what the GPU lacks on the CPU, and not say so.
                worker.call(Device.require_support, products(shape), contender.type)
                if contender.type not in by_type:
                    matrices = worker.call(Device.pool, contender.type, MATRIX_SCALE)
                    embedding = worker.call(Device.pool, contender.type, EMBEDDING_SCALE)
                    by_type[contender.type] = ModelFile(shape, matrices, embedding)
                self._require_fit(by_type[contender.type])
                files[contender] = by_type[contender.type]
            except NotTimed as reason:
                files[contender] = reason
        return files

    def _require_fit(self, model: ModelFile) -> None:
        size, free = _gigabytes(model.size), self._device.free_bytes
        if model.size + _MODEL_HEADROOM_BYTES > free:
            raise Skipped(f"{size} and its activations do not fit the device's {_gigabytes(free)} of free memory")
        if model.size > self._settings.max_model_bytes:
            raise Skipped(f"{size} is more than --max-model-gb allows")

    def _measure_model(
        self, shape: ModelShape, files: Mapping[Contender, ModelFile | NotTimed], announce: Callable[[str], None]
    ) -> Iterator[Case]:
        cache = self._settings.cache
        cases = {test: Case(MODEL, shape.name, test) for test in self._settings.llama_bench.tests}
        for contender, file in files.items():
            if isinstance(file, NotTimed):
                self._give_up(cases, contender, file)
        pending = list(dict.fromkeys(file for file in files.values() if isinstance(file, ModelFile)))
        while pending:
            # Nothing is written while a model runs: generation is sensitive to a busy host.
            if missing := sum(file.size for file in pending if not cache.path(file).exists()):
                announce(f"{shape.name}: writing {_gigabytes(missing)} to {cache.folder}")
            ready = cache.provide(pending)
            if not ready:
                break
            try:
                for contender in self._turns([contender for contender, file in files.items() if file in ready]):
                    file = files[contender]
                    assert isinstance(file, ModelFile)
                    self._run_model(cases, contender, file)
                    yield from cases.values()
            finally:
                if not self._settings.keep_models:
                    for file in ready:
                        cache.path(file).unlink(missing_ok=True)
            pending = [file for file in pending if file not in ready]
        for contender, file in files.items():
            if isinstance(file, ModelFile) and file in pending:
                self._give_up(cases, contender, Skipped(f"no room for {_gigabytes(file.size)} in {cache.folder}"))

    def _run_model(self, cases: Mapping[str, Case], contender: Contender, model: ModelFile) -> None:
        settings, variant = self._settings, self._variants[contender.variant]
        if any(self.report.was_not_timed(case, contender) for case in cases.values()):
            return
        gpu = None if settings.cpu else self._device.name
        unfinished = dict(cases)
        try:
            for test, samples in settings.llama_bench.run(
                variant.folder, variant.environment, settings.cache.path(model), gpu, settings.timeout
            ):
                self.report.timing(cases[test], contender).samples += samples
                unfinished.pop(test, None)
        except Failed as failure:
            self._give_up(unfinished or cases, contender, failure)
        else:
            self._give_up(unfinished, contender, Failed(f"{PROGRAM} printed no result"))

    def _give_up(self, cases: Mapping[str, Case], contender: Contender, reason: NotTimed) -> None:
        for case in cases.values():
            self.report.timing(case, contender).not_timed = reason


def _describe(variant: _Variant) -> Description:
    try:
        return variant.worker.call(Device.describe)
    except Failed as failure:
        raise InputError(f"The libraries in {variant.folder.bin} do not start on this machine: {failure}") from None


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB"
