"""The commands that make, apply, inspect and remove the series."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tq1gen.cli import options

if TYPE_CHECKING:
    from tq1gen.commit import Checkout, SeriesReport
    from tq1gen.spec import Selection

DEFAULT_CLONE = Path("llama.cpp")

OptionalCheckout = Annotated[
    Path | None,
    typer.Argument(metavar="[CHECKOUT]", help="A tree that has ggml in it; by default the pinned llama.cpp."),
]
Models = Annotated[
    list[Path] | None,
    typer.Option("--for", metavar="MODEL.gguf", help="Add the formats that this model needs. Can repeat."),
]

_HEADLINES = {
    "generated": "wrote the series; apply it with `git am` or `patch -p1`",
    "applied": "applied the series; build with {options} as usual",
    "replaced": "replaced the older series; build again",
    "reverted": "removed the series",
    "current": "the series is applied and current",
    "incomplete": "the series is applied, but this tree has changed so that it lost patches; upgrade tq1gen",
    "outdated": "the series is applied but outdated; run `tq1gen apply`",
    "unpatched": "no series is applied",
    "interrupted": "an earlier run was interrupted; run `tq1gen apply` or `tq1gen revert` again",
}


@dataclass(frozen=True)
class _Choices:
    formats: list[str] | None
    dropped_formats: list[str] | None
    models: list[Path] | None
    archs: list[str] | None
    dropped_archs: list[str] | None
    backends: list[str] | None

    def select(self, tree: "Checkout | None" = None) -> "Selection":
        """These options over those that the tree has recorded."""
        from tq1gen.edit.tree_types import with_tree_ids
        from tq1gen.spec import change_formats, select

        added, dropped = list(self.formats or ()), self.dropped_formats or ()
        recorded = tree.recorded() if tree else None
        base = select((), self.archs or (), self.backends or (), recorded, self.dropped_archs or ())
        for model in self.models or ():
            from tq1gen.inspect.needs import model_needs

            present = change_formats(base, added, dropped).formats
            present = with_tree_ids(tree.layout.ggml, present) if tree else present
            added += model_needs(model, present).missing_formats
        return change_formats(base, added, dropped)


def generate(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the patch files.")],
    checkout: OptionalCheckout = None,
    formats: options.Formats = None,
    dropped_formats: options.DroppedFormats = None,
    models: Models = None,
    archs: options.Archs = None,
    dropped_archs: options.DroppedArchs = None,
    backends: options.Backends = None,
    squash: Annotated[bool, typer.Option("--squash", help="Write the series as one patch.")] = False,
    as_json: options.Json = False,
) -> None:
    """Write the series as patch files, changing nothing in the tree."""
    from tq1gen.commit import Checkout, pinned_tree

    choices = _Choices(formats, dropped_formats, models, archs, dropped_archs, backends)
    if checkout is None:
        choices.select()  # a bad spec or model is reported before the download
    tree = Checkout(checkout or pinned_tree())
    _show(tree.generate(choices.select(tree), output, squashed=squash), output, as_json)


def apply(
    checkout: OptionalCheckout = None,
    formats: options.Formats = None,
    dropped_formats: options.DroppedFormats = None,
    models: Models = None,
    archs: options.Archs = None,
    dropped_archs: options.DroppedArchs = None,
    backends: options.Backends = None,
    as_json: options.Json = False,
) -> None:
    """Put the series into a tree, as commits if git tracks it, or update it.

    CHECKOUT is ./llama.cpp by default. If that folder does not exist, the pinned llama.cpp is first cloned into it.
    """
    from tq1gen.commit import Checkout, clone_pin

    choices = _Choices(formats, dropped_formats, models, archs, dropped_archs, backends)
    checkout = checkout or DEFAULT_CLONE
    if checkout == DEFAULT_CLONE and not checkout.exists():
        choices.select()  # a bad spec or model is reported before the download
        clone_pin(checkout)
    tree = Checkout(checkout)
    _show(tree.apply(choices.select(tree)), checkout, as_json)


def status(checkout: options.Checkout, as_json: options.Json = False) -> None:
    """Say what is applied and whether it is current."""
    from tq1gen.commit import Checkout

    _show(Checkout(checkout).status(), checkout, as_json)


def revert(
    checkout: options.Checkout,
    keep_options: Annotated[
        bool, typer.Option("--keep-options", help="Leave .tq1gen.yaml, so that a later apply makes the same choices.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Take the series out of a checkout."""
    from tq1gen.commit import Checkout

    _show(Checkout(checkout).revert(keep_options=keep_options), checkout, as_json)


def _show(report: "SeriesReport", folder: Path, as_json: bool) -> None:
    selection = report.selection
    choices = {
        "formats": [format.name for format in selection.formats] if selection else [],
        "archs": [arch.name for arch in selection.archs] if selection else [],
        "backends": list(selection.backends) if selection else [],
    }
    if as_json:
        print(
            json.dumps(
                {
                    "state": report.state,
                    **choices,
                    "patches": report.patches,
                    "notes": report.notes,
                    "lost": report.lost,
                },
                indent=2,
            )
        )
        return
    cmake_options = " or ".join(f"-DGGML_{backend.upper()}=ON" for backend in choices["backends"])
    print(f"{folder}: {_HEADLINES[report.state].format(options=cmake_options)}")
    if selection:
        print("  " + "; ".join(f"{key}: {', '.join(names)}" for key, names in choices.items()))
    for number, patch in enumerate(report.patches, 1):
        print(f"  {number}. {patch}")
    for note in report.notes:
        print(f"  note: {note}")
    for subject in report.lost:
        print(f"  lost: {subject}")
