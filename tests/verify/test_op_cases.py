"""The series' op cases are valid C++ where they are included."""

import subprocess


def test_the_op_cases_compile_without_warnings(patched):
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Wcast-qual", "-Wmissing-declarations", "-Wno-unused-function"]
    command = ["c++", "-std=c++17", "-fsyntax-only", *warnings, "-Iggml/include", "tests/test-backend-ops.cpp"]
    result = subprocess.run(command, cwd=patched, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "add_ternary_test_cases(test_cases);" in (patched / "tests/test-backend-ops.cpp").read_text()
