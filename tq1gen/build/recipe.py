"""What a build is for: its targets, and the settings that they need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tq1gen.build.backend import Settings

_OPTION_OF_PROGRAM = {"llama-server": "LLAMA_BUILD_SERVER"}


@dataclass(frozen=True)
class Recipe:
    targets: tuple[str, ...]
    defaults: Settings  # for a new folder
    needs: tuple[str, ...]  # options that must be on. An existing folder that has one off is refused, not changed
    is_lean: bool = False  # it takes the backend's `lean_settings`

    def with_programs(self, programs: Sequence[str]) -> "Recipe":
        needs = [_OPTION_OF_PROGRAM[name] for name in programs if name in _OPTION_OF_PROGRAM]
        return replace(self, targets=tuple(dict.fromkeys([*self.targets, *programs])), needs=(*self.needs, *needs))


# A bin/ that runs on another machine, and nothing that verify, bench and tune do not need.
PROOF = Recipe(
    targets=("test-backend-ops", "llama-bench", "llama-perplexity", "llama-completion", "llama-quantize"),
    defaults={
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
        "GGML_NATIVE": "OFF",
        "LLAMA_BUILD_APP": "OFF",
        "LLAMA_BUILD_EXAMPLES": "OFF",
        "LLAMA_BUILD_SERVER": "OFF",
        "LLAMA_BUILD_UI": "OFF",
        "LLAMA_OPENSSL": "OFF",
        "LLAMA_USE_PREBUILT_UI": "OFF",
    },
    needs=("LLAMA_BUILD_COMMON", "LLAMA_BUILD_TESTS", "LLAMA_BUILD_TOOLS"),
    is_lean=True,
)
