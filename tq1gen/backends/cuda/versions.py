"""The driver and the toolkit that a build runs with, for a report of its speed."""

import ctypes

from tq1gen.build.machine import find_tool, run_tool


def loaded_versions(ggml: ctypes.CDLL) -> dict[str, str]:
    versions = {}
    if nvidia_smi := find_tool("nvidia-smi"):
        listing = run_tool(nvidia_smi, "--query-gpu=driver_version", "--format=csv,noheader")
        if listing.returncode == 0 and listing.stdout.strip():
            versions["driver"] = listing.stdout.split()[0]
    # The runtime that the build has loaded is asked, since this machine's nvcc may be another one, or missing.
    runtime = ctypes.c_int()
    if hasattr(ggml, "cudaRuntimeGetVersion") and ggml.cudaRuntimeGetVersion(ctypes.byref(runtime)) == 0:
        versions["toolkit"] = f"CUDA {runtime.value // 1000}.{runtime.value % 1000 // 10}"
    return versions
