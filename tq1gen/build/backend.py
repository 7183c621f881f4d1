"""What build and verify ask of a backend. Each package in `tq1gen/backends/` implements it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tq1gen import host
from tq1gen.errors import InputError

if TYPE_CHECKING:
    from ctypes import CDLL

    from tq1gen.spec import Format
    from tq1gen.verify.ladder import Rung

Settings = Mapping[str, str]  # entries of CMake's cache
Environment = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Backend(ABC):
    name: str  # as in llama.cpp's folders, options and libraries
    device_kind: str  # for messages
    driver: str  # the library that a machine without such a device lacks
    folder: str  # the default build folder, in the checkout. Backends cannot share one, since their compilers differ
    paths: Mapping[str, Environment]  # what selects each set of kernels
    no_gpu: Environment  # what hides the devices
    switches: Sequence[str]  # variables that would change which kernels a run measures, and so are not inherited
    lean_settings: Settings  # they leave out what proving and timing the series do not need

    @property
    def label(self) -> str:
        return self.name.upper()

    @property
    def option(self) -> str:
        return f"GGML_{self.label}"

    @property
    def sources(self) -> Path:
        return Path(f"ggml/src/ggml-{self.name}")

    @property
    def device_prefix(self) -> str:
        """How llama.cpp's names for these devices begin."""
        return self.label

    @property
    def series(self) -> str:
        """The one that patches its sources."""
        return self.name

    def library_in(self, folder: Path) -> Path | None:
        """Its shared library in a build folder, if there is one."""
        return host.SYSTEM.find_library(folder.absolute() / "bin", f"ggml-{self.name}")

    def architecture_settings(self, architectures: Sequence[str]) -> Settings:
        """What the user's --cuda-arch options mean to CMake."""
        if architectures:
            raise InputError(f"--cuda-arch has no meaning for the {self.label} backend.")
        return {}

    @abstractmethod
    def toolchain_settings(self, checkout: Path, folder: Path, given: Settings) -> Settings:
        """What a new build folder must be told about this machine's compilers and devices, besides what is given."""

    def environment(self, folder: Path) -> Environment:
        """What the programs of a build folder need in order to run."""
        return {}

    def versions(self, ggml: "CDLL") -> Mapping[str, str]:
        """Those of the `driver` and of the `toolkit` that a loaded build runs with, as far as they can be told."""
        return {}

    @abstractmethod
    def has_device(self) -> bool:
        """Whether this machine could run a build. It is asked before there is one."""

    @abstractmethod
    def is_patched_for(self, checkout: Path, format: "Format") -> bool:
        """Whether the series has given this backend's sources code for the format."""

    @abstractmethod
    def rungs(self) -> Mapping[str, "Rung"]:
        """By name, in the order in which they are climbed."""
