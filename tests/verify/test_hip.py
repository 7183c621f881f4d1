"""The HIP backend, with a stand-in for ROCm. `./check-hip` runs the real compiler."""

from pathlib import Path

import pytest

from tq1gen.backends import choose_backend
from tq1gen.backends.hip import HIP, compilation
from tq1gen.build.folder import BuildFolder
from tq1gen.errors import InputError
from tq1gen.verify.logs import LoggedRun
from tq1gen.verify.outcome import Outcome

TQ1_0, Q2_0 = 34, 42


def program(path, output):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\nprintf '{output}'\n")
    path.chmod(0o755)


def report(type_id, tokens, registers, spilled=0):
    """As clang 19 words it."""
    facts = [
        f"Function Name: _ZL13mul_mat_vec_qIL9ggml_type{type_id}ELi{tokens}ELb0ELb0ELb0EEvPKv",
        "    SGPRs: 23",
        f"    VGPRs: {registers}",
        "    ScratchSize [bytes/lane]: 0",
        "    SGPRs Spill: 9",
        f"    VGPRs Spill: {spilled}",
    ]
    return "".join(f"mmvq.cu:718:1: remark: {fact} [-Rpass-analysis=kernel-resource-usage]\n" for fact in facts)


def compiled(output, status=0):
    return LoggedRun("compile mmvq.cu for gfx1100", status, output, "", Path("compile.log"))


@pytest.fixture
def rocm(tmp_path, monkeypatch):
    program(tmp_path / "bin/clang++", "")
    program(tmp_path / "bin/rocm_agent_enumerator", "gfx000\\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.delenv("HIPCXX", raising=False)
    return tmp_path


def test_a_build_is_for_the_named_gpus_or_else_for_those_here(rocm):
    with pytest.raises(InputError, match=r"no AMD GPU here .* -DGPU_TARGETS="):
        HIP.toolchain_settings(rocm, rocm, {})
    program(rocm / "bin/rocm_agent_enumerator", "gfx000\\ngfx1100\\ngfx1100\\n")
    assert HIP.toolchain_settings(rocm, rocm, {}) == {
        "CMAKE_HIP_COMPILER": str(rocm / "bin/clang++"),
        "GPU_TARGETS": "gfx1100",
    }
    assert HIP.toolchain_settings(rocm, rocm, {"AMDGPU_TARGETS": "gfx90a;gfx1201"})["GPU_TARGETS"] == "gfx90a;gfx1201"


def test_a_build_folder_names_its_backend_and_its_gpus(tmp_path):
    program(tmp_path / "bin/llama-bench", "  ROCm0: Radeon RX 7900 XTX (24560 MiB, 24000 MiB free)\\n")
    (tmp_path / "bin/libggml-hip.so").touch()
    assert choose_backend([], None, tmp_path) is HIP
    assert [gpu.name for gpu in BuildFolder(tmp_path, HIP).gpus] == ["ROCm0"]


@pytest.mark.parametrize(
    ("run", "kernels", "fault"),
    [
        (compiled(report(TQ1_0, 1, 53) + report(Q2_0, 1, 256, spilled=4)), 1, None),
        (compiled(report(Q2_0, 1, 45) + report(TQ1_0, 1, 256, spilled=4)), 1, "4 registers spill in"),
        (compiled("vec-dot.cuh:9:5: warning: unused variable 'u'\n"), 0, "unused variable"),
        (compiled("vec-dot.cuh:9:5: error: unknown type\n", status=1), 0, "compile mmvq.cu for gfx1100"),
    ],
)
def test_an_error_a_warning_or_a_spill_of_ours_fails(run, kernels, fault):
    outcome = Outcome()
    assert compilation.judge(run, [TQ1_0], outcome) == kernels
    assert [fault in failure for failure in outcome.failures] == ([True] if fault else [])


def test_registers_are_compared_between_kernels_for_as_many_tokens():
    run = compiled(report(TQ1_0, 1, 50) + report(TQ1_0, 2, 90) + report(Q2_0, 2, 60) + report(Q2_0, 1, 40))
    assert list(compilation.mmvq_ratios(run, TQ1_0, Q2_0)) == [1.25, 1.5]
