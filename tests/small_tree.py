"""A llama.cpp of a few lines and a series for it, on which the work with git and folders is tested in milliseconds."""

import os
import shutil
import subprocess
import sys

import yaml

from tq1gen.commit import Checkout
from tq1gen.spec import Series

# The tests' own git commands must work the same for every developer.
GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "user",
    "GIT_AUTHOR_EMAIL": "user@example.invalid",
    "GIT_COMMITTER_NAME": "user",
    "GIT_COMMITTER_EMAIL": "user@example.invalid",
}

CONVERT = "ggml/src/ggml-cuda/convert.cu"
OUR_FOLDER = "ggml/src/ggml-cuda/ternary"
OUR_FILE = f"{OUR_FOLDER}/kernel.cuh"
LOADER = "src/llama.cpp"
OP_TESTS = "tests/test-backend-ops.cpp"
OUR_CASE = "        case GGML_TYPE_TQ1_0:\n"
NEIGHBOUR = "        case GGML_TYPE_Q4_0:\n"

FILES = {
    "README.md": "# llama.cpp\n",
    "ggml/include/ggml.h": "enum ggml_type { GGML_TYPE_Q4_0 = 2, GGML_TYPE_Q2_0 = 42, GGML_TYPE_COUNT = 43 };\n",
    "ggml/include/ggml-alloc.h": "",
    "ggml/src/ggml.c": "",
    "ggml/src/ggml-alloc.c": "",
    CONVERT: f"""\
#include "common.cuh"

int converter(int type) {{
    switch (type) {{
        case GGML_TYPE_Q2_0:
            return 2;
{NEIGHBOUR}            return 4;
    }}
    return 0;
}}

int fuse() {{
    return 0;
}}
""",
    "include/llama.h": "",
    LOADER: '#include "llama.h"\n',
    OP_TESTS: '#include "ggml.h"\n',
}

KERNEL = "int first;\nint second;\nint third;\n"
PATCHES = f"""
- message: "convert {{{{ type_names }}}}"
  files: [{{path: {OUR_FILE}}}]
  edits:
    - {{file: {CONVERT}, site: {{kind: include, after: common.cuh}}, text: '#include "ternary/kernel.cuh"'}}
    - file: {CONVERT}
      each: format
      site: {{kind: case, function: converter, after: GGML_TYPE_Q2_0}}
      text: "case {{{{ format.ggml_type }}}}:\\n    return ternary({{{{ format.weights }}}});"
    - {{file: {LOADER}, site: {{kind: include, after: llama.h}}, text: '#include "ggml.h"'}}
- message: op cases
  files: [{{path: tests/ternary.h}}]
  edits: [{{file: {OP_TESTS}, site: {{kind: include, after: ggml.h}}, text: '#include "ternary.h"'}}]
- message: llama alone
  optional: true
  files: [{{path: src/llama-ternary.h}}]
  edits: [{{file: {LOADER}, site: {{kind: include, after: llama.h}}, text: '#include "llama-ternary.h"'}}]
- message: fusion
  optional: true
  files: [{{path: {OUR_FOLDER}/fusion/fusion.cuh}}]
  edits: [{{file: {CONVERT}, site: {{kind: statement, function: fuse, at: start}}, text: "ternary_fuse();"}}]
"""


def small_series(template):
    template.write_text(KERNEL)
    patches = yaml.safe_load(PATCHES)
    for patch in patches:
        patch["files"][0]["template"] = str(template)
    return Series(name="cuda", patches=patches)


def write_tree(folder, keep=lambda path: path):
    """`keep` gives the place of each of llama.cpp's paths, or None to leave it out."""
    for path, text in FILES.items():
        if keep(path):
            (folder / keep(path)).parent.mkdir(parents=True, exist_ok=True)
            (folder / keep(path)).write_text(text)
    return folder


def commit_all(git, folder):
    git(folder, "init", "--initial-branch=master", ".")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Import")
    return folder


def apply(path, **options):
    checkout = Checkout(path)
    return checkout.apply(checkout.select(**options))


def generate(path, folder, squashed=False, **options):
    checkout = Checkout(path)
    checkout.generate(checkout.select(**options), folder, squashed=squashed)
    return {patch.name: patch.read_bytes() for patch in sorted(folder.glob("0*.patch"))}


def replace(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def snapshot(folder):
    """The mode and the bytes of everything in a folder, but for git's own files."""
    paths = (path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts)
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths
    }


def run_unprivileged(*arguments):
    """Runs tq1gen so that permissions hold for it, which for root they otherwise do not."""
    command = [sys.executable, "-m", "tq1gen", *arguments]
    if os.geteuid() == 0:
        command = [shutil.which("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    return subprocess.run(command, capture_output=True, text=True)
