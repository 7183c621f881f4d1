"""A spill in llama.cpp's MMQ kernel is ours only if Q2_0 does not have it."""

import subprocess

from tq1gen.spec import load_format
from tq1gen.verify.compilation import judge, spilling_mmq_tiles
from tq1gen.verify.logs import Logs
from tq1gen.verify.outcome import Outcome


def test_only_the_same_tile_on_the_same_architecture_is_excused(tmp_path):
    def compiled(type_id, *tiles):
        lines = "".join(
            f"Compiling entry function '_Z9mul_mat_qIL9ggml_type{type_id}ELi{tokens}EEvv' for '{target}'\n"
            "Function properties\n    8 bytes stack frame, 64 bytes spill stores, 64 bytes spill loads\n"
            for tokens, target in tiles
        )
        return Logs(tmp_path).record(f"compile {type_id}", subprocess.CompletedProcess([], 0, lines, ""))

    outcome = Outcome()
    ours = compiled(34, (128, "sm_80"), (32, "sm_80"), (128, "sm_90"))
    judge(ours, [load_format("tq1_0")], outcome, spilling_mmq_tiles(compiled(42, (128, "sm_80"))))
    assert [failure.split(" on ")[1][:5] for failure in outcome.failures] == ["sm_80", "sm_90"]
    assert outcome.findings == ["compile 34: 1 MMQ kernels spill registers, as those of Q2_0 do"]
