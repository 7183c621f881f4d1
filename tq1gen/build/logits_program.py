"""Builds tq1gen's own program, which writes small models and records their logits, against a finished build."""

from pathlib import Path

from tq1gen import host
from tq1gen.build.cmake import BuildFailed, compile_targets, find_cmake, find_ninja
from tq1gen.build.folder import BuildFolder
from tq1gen.build.machine import MissingTool, run_tool
from tq1gen.resources import TEMPLATES

LOGITS_PROGRAM = "tq1gen-logits"

_PROJECT = TEMPLATES / "verify/logits"


def build_logits_program(checkout: Path, build: BuildFolder, jobs: int | None = None) -> None:
    """It is no part of the series, so it can also judge a tree that an earlier tq1gen patched."""
    if not (checkout / "tests/test-llama-archs.cpp").is_file():
        raise MissingTool(f"{LOGITS_PROGRAM} is made from tests/test-llama-archs.cpp, which {checkout} lacks.")
    if host.SYSTEM is not host.LINUX:
        raise MissingTool(f"{LOGITS_PROGRAM} is built on Linux only.")
    if not (build.bin / "libllama.so").is_file():
        raise MissingTool(f"{LOGITS_PROGRAM} needs a build with shared libraries. Pass -DBUILD_SHARED_LIBS=ON.")

    # CMake ties a folder to the place of its sources, and tq1gen may be installed elsewhere the next time.
    project = build.path.absolute() / LOGITS_PROGRAM
    project.mkdir(exist_ok=True)
    for source in _PROJECT.iterdir():
        copy = project / source.name
        if not copy.is_file() or copy.read_bytes() != source.read_bytes():
            copy.write_bytes(source.read_bytes())

    places = {"LLAMA_SOURCE": checkout.absolute(), "LLAMA_BIN": build.bin, "CMAKE_MAKE_PROGRAM": find_ninja()}
    settings = [f"-D{name}={place}" for name, place in places.items()]
    result = run_tool(find_cmake(), "-G", "Ninja", "-S", project, "-B", project / "objects", *settings)
    if result.returncode:
        raise BuildFailed(f"cmake could not configure {LOGITS_PROGRAM}:\n{result.stdout.strip()}")
    compile_targets(project / "objects", [LOGITS_PROGRAM], jobs)
