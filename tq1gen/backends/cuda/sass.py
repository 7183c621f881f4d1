"""Every kernel of an unpatched build has the same machine code in the patched one."""

import hashlib
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tq1gen.build.folder import BuildFolder
from tq1gen.build.machine import cores, require_tool, run_tool
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject, concurrently

_PRIVATE_NAMESPACE = re.compile(r"(\d+)(?:_INTERNAL_|_GLOBAL__N__)[0-9a-f]{8}_\d+_(\w+?_cu)_")
_INSTRUCTION = re.compile(r"^\s*/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", re.MULTILINE)
_CONSTANT_LOAD = re.compile(r"(?:U?MOV|IMAD\.MOV\S*|HFMA2\S*) (U?R\d+), (?:-?RZ, )*[-+\dxa-f., ]+")
_ADDRESS_SLOT = re.compile(r"c\[0x4\]\[\w+\]")

Key = tuple[str, str]  # architecture, and name without the hashes


@dataclass(frozen=True)
class MachineCode:
    cubin: Path
    name: str
    digest: bytes


def check(subject: Subject) -> Outcome:
    if subject.baseline is None:
        raise NotRun("needs an unpatched build, named with --baseline")
    with tempfile.TemporaryDirectory() as folder:
        before = _kernels(subject.baseline, Path(folder, "before"))
        after = _kernels(subject.build(), Path(folder, "after"))
        changed = [
            (old, after[key])
            for key in before.keys() & after.keys()
            for old in before[key]
            if all(old.digest != new.digest for new in after[key])
        ]
        # Disassembling everything would take many minutes and gigabytes, so only the files with a change are read.
        wanted = defaultdict(set)
        for kernel in (kernel for old, candidates in changed for kernel in (old, *candidates)):
            wanted[kernel.cubin].add(kernel.name)
        code = dict(
            zip(wanted, concurrently(lambda cubin: _disassemble(cubin, wanted[cubin]), wanted, cores()), strict=True)
        )

    outcome = Outcome()
    if missing := sorted(before.keys() - after.keys()):
        outcome.failures.append(
            f"{len(missing)} kernels are gone, such as {missing[0][1]} for {missing[0][0]}. "
            "Were both built from one commit with the same settings?"
        )
    renumbered = 0
    for old, candidates in changed:
        if any(differs_only_in_stub(code[old.cubin][old.name], code[new.cubin][new.name]) for new in candidates):
            renumbered += 1
        else:
            outcome.failures.append(f"the code of {old.name} changed")
    total = sum(map(len, before.values()))
    identical = total - len(changed) - sum(len(before[key]) for key in missing)
    added = sum(len(after[key]) for key in after.keys() - before.keys())
    outcome.findings.append(
        f"of the baseline's {total} kernels, {identical} are identical and {renumbered} differ only in the message of "
        f"a NO_DEVICE_CODE stub; the series adds {added}"
    )
    outcome.data = {"kernels": total, "identical": identical, "stubs": renumbered, "added": added}
    return outcome


def differs_only_in_stub(old: list[str], new: list[str]) -> bool:
    """A stub prints its file and line, then traps. Inserted lines change that number and where those strings are."""

    def masked(instruction: str) -> str:
        load = _CONSTANT_LOAD.fullmatch(instruction)
        return load[1] if load else _ADDRESS_SLOT.sub("", instruction)

    return any("BPT.TRAP" in line for line in old) and list(map(masked, old)) == list(map(masked, new))


def _cuobjdump(*arguments: str | Path, cwd: Path | None = None) -> str:
    remedy = "It comes with the CUDA toolkit, or with `pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm`."
    tools = {name: require_tool(name, remedy) for name in ("cuobjdump", "nvdisasm")}
    result = run_tool(tools["cuobjdump"], *arguments, cwd=cwd, env={"NVDISASM_PATH": str(tools["nvdisasm"].parent)})
    if result.returncode:
        raise NotRun(f"cuobjdump cannot read {arguments[-1]}: {result.stdout.strip()[-300:]}")
    return result.stdout


def _kernels(build: BuildFolder, folder: Path) -> dict[Key, list[MachineCode]]:
    """Several files can each have a kernel of one name."""
    from elftools.elf.elffile import ELFFile

    folder.mkdir()
    _cuobjdump("-xelf", "all", build.device_code(), cwd=folder)
    kernels = defaultdict(list)
    for cubin in sorted(folder.glob("*.cubin")):
        with cubin.open("rb") as stream:
            for section in ELFFile(stream).iter_sections("SHT_PROGBITS"):
                if section.name.startswith(".text."):
                    name = section.name.removeprefix(".text.")
                    key = cubin.suffixes[-2].lstrip("."), _without_hashes(name)
                    kernels[key].append(MachineCode(cubin, name, hashlib.sha256(section.data()).digest()))
    if not kernels:
        raise NotRun(f"{build.path} holds no machine code. Build for a real architecture, such as 90-real")
    return kernels


def _without_hashes(name: str) -> str:
    """nvcc puts what is private to a file in a namespace, which it names after the file's path and contents."""
    while private := _PRIVATE_NAMESPACE.search(name):
        name = name[: private.start()] + private[2] + name[private.end(1) + int(private[1]) :]
    return name


def _disassemble(cubin: Path, names: set[str]) -> dict[str, list[str]]:
    ordered = sorted(names)
    # One argument can hold only so many names.
    batches = (",".join(ordered[start : start + 200]) for start in range(0, len(ordered), 200))
    parts = re.split(r"Function : (\S+)", "".join(_cuobjdump("-sass", "-fun", batch, cubin) for batch in batches))
    return {name: _INSTRUCTION.findall(text) for name, text in zip(parts[1::2], parts[2::2], strict=True)}
