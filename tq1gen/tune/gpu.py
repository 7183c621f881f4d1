"""Sets a run of tune up for a checkout, its build and the GPU here."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from tq1gen.backends.cuda import CUDA
from tq1gen.build.folder import BuildFolder
from tq1gen.build.machine import cores
from tq1gen.runner.device import Device
from tq1gen.runner.worker import Worker
from tq1gen.spec import Format, Selection
from tq1gen.tune import probe
from tq1gen.tune.family import starting_family
from tq1gen.tune.library import TrialCompiler
from tq1gen.tune.trial_timer import Rig
from tq1gen.tune.tuning import Tuning, TuningResult
from tq1gen.tune.workload import Workload


def tune_here(
    checkout: Path,
    folder: BuildFolder,
    selection: Selection,
    format: Format,
    workload: Workload,
    seconds: float,
    report: Callable[[str], None],
) -> TuningResult:
    with closing(Worker(folder, CUDA.paths["portable"], cpu=False, timeout=600)) as worker:
        gpu = worker.call(Device.describe)
        worker.call(Device.require_support, workload.kernel_ops, format.name)
        capability = worker.call(probe.loaded_capability, folder.device_code())
        # In a build that has only PTX for this GPU, the driver's first compilation would later look like a hang.
        for op in workload.mmq_ops(1, fallback=False, is_widest=True):
            worker.call(Device.time_op, op, format.name, 0)
    family = starting_family(capability, selection.ranked_archs)
    where = f"{gpu.model}, in code for compute capability {capability}, with {format.name.upper()}"
    report(f"tuning `{family.name}` on {where}")

    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tq1gen-tune-")))
        pool = ThreadPoolExecutor(cores())
        cleanup.callback(pool.shutdown, cancel_futures=True)
        compiler = TrialCompiler(checkout, folder, capability, format, scratch, pool)
        rig = Rig(folder, format.name, scratch, gpu.free_bytes)
        result = Tuning(family, capability, rig, workload, seconds, report).run(compiler, selection.ranked_archs)
    provenance = "; ".join([f"measured by tq1gen tune on {where}", *result.notes])  # they say what was not
    result.arch = result.arch.model_copy(update={"provenance": provenance})
    return result
