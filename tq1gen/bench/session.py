"""What the timing of ops and the timing of models share: the settings, the builds' workers and the report."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from tq1gen.bench.plan import BASELINE, DEFAULT_PATH, BenchPlan, Contender
from tq1gen.bench.report import BenchReport
from tq1gen.build.backend import Backend
from tq1gen.build.folder import BuildFolder
from tq1gen.errors import InputError
from tq1gen.runner.device import Device, DeviceDescription
from tq1gen.runner.not_timed import Failed
from tq1gen.runner.worker import Worker


@dataclass(frozen=True)
class BenchSettings:
    cpu: bool
    rounds: int
    repetitions: int
    timeout: float
    rotate_bytes: int
    keep_models: bool
    max_model_bytes: float


@dataclass(frozen=True)
class Variant:
    """A build, and the environment that chooses its kernels."""

    folder: BuildFolder
    environment: Mapping[str, str]
    worker: Worker


class Session:
    """Starts a worker for each variant, which `cleanup` ends."""

    def __init__(
        self,
        plan: BenchPlan,
        settings: BenchSettings,
        folder: BuildFolder,
        baseline: BuildFolder | None,
        cleanup: ExitStack,
    ) -> None:
        self.plan, self.settings, self.folder = plan, settings, folder
        self.variants: dict[str, Variant] = {}
        for name in dict.fromkeys(contender.variant for contender in plan.contenders):
            build, path = (baseline, DEFAULT_PATH) if baseline and name == BASELINE else (folder, name)
            environment = build.backend.paths[path]
            worker = Worker(build, environment, settings.cpu, settings.timeout)
            cleanup.callback(worker.close)
            self.variants[name] = Variant(build, environment, worker)

        descriptions = {name: _describe(variant) for name, variant in self.variants.items()}
        self.device = descriptions[plan.contenders[0].variant]
        for contender in plan.contenders:
            if contender.type not in self.device.types and contender.type not in plan.formats:
                similar = difflib.get_close_matches(contender.type, self.device.types) or self.device.types
                raise InputError(f"{contender.type}: {folder.path} defines no such type. It has: {', '.join(similar)}")
        self.report = BenchReport(
            device=self.device.model,
            versions=self.variants[plan.contenders[0].variant].worker.call(_versions, folder.backend),
            commit=self.device.commit,
            baseline_commit=descriptions[BASELINE].commit if baseline else None,
            reference=plan.reference,
            contenders=plan.contenders,
        )

    def turns(self, contenders: Sequence[Contender]) -> Iterator[Contender]:
        """Every second round runs backwards, so that nobody is always first."""
        for number in range(self.settings.rounds):
            yield from reversed(contenders) if number % 2 else contenders


def _versions(device: Device, backend: Backend) -> Mapping[str, str]:
    return backend.versions(device.ggml)


def _describe(variant: Variant) -> DeviceDescription:
    try:
        return variant.worker.call(Device.describe)
    except Failed as failure:
        raise InputError(f"The libraries in {variant.folder.bin} do not start on this machine: {failure}") from None
