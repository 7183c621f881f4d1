"""Writes a plan's models and times them. Nothing is written while one runs: generation is sensitive to a busy host."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from tq1gen.bench.launch import Launch
from tq1gen.bench.model_store import ModelStore, StoredModel, usable_bytes
from tq1gen.bench.model_tests import ModelTest
from tq1gen.bench.plan import Contender
from tq1gen.bench.programs import program_runs
from tq1gen.bench.report import MODEL, Case
from tq1gen.bench.session import Session
from tq1gen.build.folder import BuildFolder
from tq1gen.errors import InputError
from tq1gen.layouts.model_file import RandomModel, write_model, write_splits
from tq1gen.layouts.spec import ModelLayout
from tq1gen.runner.device import Device
from tq1gen.runner.not_timed import Failed, NotTimed, Skipped
from tq1gen.runner.pool import MATRIX_SCALE
from tq1gen.runner.worker import Worker

_HEADROOM_BYTES = 1 << 30  # for the KV cache and the activations
_WRITING_SECONDS = 3600  # a slow disk is no hang


class ModelTimer:
    def __init__(self, session: Session, store: ModelStore, announce: Callable[[str], None]) -> None:
        self._session, self._store, self._announce = session, store, announce
        self._plan, self._settings, self._report = session.plan, session.settings, session.report

    def time_models(self) -> Generator[Case]:
        """Yields a case whenever the report has gained figures for it."""
        with closing(_writing_worker(self._session.folder)) as writer:
            files = [self._files(layout, writer) for layout in self._plan.models]
            for variant in self._session.variants.values():
                variant.worker.close()  # the models get the whole device
            for layout, its_files in zip(self._plan.models, files, strict=True):
                yield from self._time_layout(layout, its_files, writer)

    def _files(self, layout: ModelLayout, writer: Worker) -> dict[Contender, StoredModel | NotTimed]:
        """For each contender the file to run, or why there is none. Contenders of one type share the file."""
        has_tokenizer = any(test.clients for test in self._plan.tests)
        by_type: dict[str, StoredModel] = {}
        files: dict[Contender, StoredModel | NotTimed] = {}
        for contender in self._plan.contenders:
            model = RandomModel(layout, contender.type, self._session.device.types, has_tokenizer)
            try:
                # llama.cpp would run what the GPU lacks on the CPU, and not say so.
                worker = self._session.variants[contender.variant].worker
                worker.call(Device.require_support, model.products, contender.type)
                self._require_fit(model)
                if contender.type not in by_type:
                    packing = writer.call(Device.pool, contender.type, MATRIX_SCALE).blocks.tobytes()
                    by_type[contender.type] = self._store.place(model, packing)
                files[contender] = by_type[contender.type]
            except NotTimed as reason:
                files[contender] = reason
        return files

    def _require_fit(self, model: RandomModel) -> None:
        size, free = _gigabytes(model.size), self._session.device.free_bytes
        if model.size + _HEADROOM_BYTES > free:
            raise Skipped(f"{size} and its activations do not fit the device's {_gigabytes(free)} of free memory")
        if model.size > self._settings.max_model_bytes:
            raise Skipped(f"{size} is more than --max-model-gb allows")

    def _time_layout(
        self, layout: ModelLayout, files: Mapping[Contender, StoredModel | NotTimed], writer: Worker
    ) -> Iterator[Case]:
        def write(model: RandomModel, paths: list[Path]) -> None:
            self._announce(f"{layout.name}: writing {_gigabytes(model.size)} to {self._store.folder}")
            try:
                writer.call(write_splits, model, paths)
            except Failed as failure:
                raise InputError(f"Writing {layout.name} in {model.type_name.upper()} failed: {failure}") from None

        cases = {test: Case(MODEL, layout.name, test.name) for test in self._plan.tests}
        for contender, file in files.items():
            if isinstance(file, NotTimed):
                self._give_up(cases.values(), contender, file)
        runnable = {contender: file for contender, file in files.items() if isinstance(file, StoredModel)}
        # Those that an earlier run has kept come first, so that none is deleted to make room before its turn.
        pending = sorted(dict.fromkeys(runnable.values()), key=lambda file: not file.is_present)
        while pending:
            # Only types that take turns have to be on the disk together.
            wanted = pending if self._settings.rounds > 1 else pending[:1]
            try:
                ready = self._store.provide(wanted, write)
                for contender in self._session.turns([one for one, file in runnable.items() if file in ready]):
                    yield from self._run(cases, contender, runnable[contender])
            finally:
                if not self._settings.keep_models:
                    for file in wanted:
                        file.delete()
            for contender, file in runnable.items():
                if not ready and file in wanted:
                    reason = Skipped(f"no room on the disk for {_gigabytes(file.model.size)}; see --model-dir")
                    self._give_up(cases.values(), contender, reason)
            pending = [file for file in pending if file not in (ready or wanted)]

    def _run(self, cases: Mapping[ModelTest, Case], contender: Contender, file: StoredModel) -> Iterator[Case]:
        settings, variant = self._settings, self._session.variants[contender.variant]
        gpu = None if settings.cpu else self._session.device.name
        launch = Launch(variant.folder, variant.environment, file.paths[0], gpu, settings.repetitions, settings.timeout)
        for driver, tests in program_runs(self._plan.tests):
            its_cases = [cases[test] for test in tests]
            if any(self._report.was_not_timed(case, contender) for case in its_cases):
                continue
            unfinished = list(its_cases)
            try:
                for test, samples in driver.measure(launch, tests):
                    if samples:
                        self._report.timing(cases[test], contender).samples += samples
                        unfinished.remove(cases[test])
            except Failed as failure:
                self._give_up(unfinished or its_cases, contender, failure)
            else:
                self._give_up(unfinished, contender, Failed(f"{driver.PROGRAM} gave no result"))
            yield from its_cases

    def _give_up(self, cases: Iterable[Case], contender: Contender, reason: NotTimed) -> None:
        for case in cases:
            self._report.timing(case, contender).not_timed = reason


def write_only(folder: BuildFolder, layout: ModelLayout, type_name: str, path: Path) -> None:
    """One file for the user to keep. It needs no GPU, and replaces no file."""
    if path.exists():
        raise InputError(f"{path} exists. Delete it, or name another file.")
    with closing(_writing_worker(folder)) as writer:
        try:
            size = RandomModel(layout, type_name, writer.call(Device.describe).types).size
            if size > usable_bytes(path.parent):
                raise Skipped(f"the disk has no room for {_gigabytes(size)}")
            writer.call(write_model, layout, type_name, path)
        except BaseException as error:
            path.unlink(missing_ok=True)
            if isinstance(error, NotTimed):
                raise InputError(f"{layout.name} cannot be written in {type_name.upper()}: {error}") from None
            raise


def _writing_worker(folder: BuildFolder) -> Worker:
    return Worker(folder, folder.backend.no_gpu, cpu=True, timeout=_WRITING_SECONDS)


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB"
