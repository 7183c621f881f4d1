import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def tq1gen(tmp_path):
    """tq1gen(*arguments, **environment) runs the command. With --json, the result's `report` is what it printed."""

    def run(*arguments, **environment):
        command = [sys.executable, "-m", "tq1gen", *arguments]
        environment = os.environ | {"TMPDIR": str(tmp_path)} | environment
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert "Traceback" not in result.stderr
        result.report = json.loads(result.stdout) if "--json" in arguments and result.stdout else None
        return result

    return run


@pytest.fixture
def patched(clone, tq1gen):
    result = tq1gen("apply", clone)
    assert result.returncode == 0, result.stderr
    return clone
