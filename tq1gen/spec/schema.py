"""JSON Schemas of the specs that users write. `python -m tq1gen.spec.schema DIR` writes them."""

import json
from pathlib import Path
from typing import Annotated

import typer
from pydantic.json_schema import GenerateJsonSchema

from tq1gen.spec.arch import Arch
from tq1gen.spec.format import Format


def schema_files() -> dict[str, str]:
    """The text of each schema, by its file name."""
    files = {}
    for model in (Format, Arch):
        schema = {"$schema": GenerateJsonSchema.schema_dialect, **model.model_json_schema()}
        files[f"{model.__name__.lower()}.json"] = json.dumps(schema, indent=2) + "\n"
    return files


def write_schemas(folder: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False)]) -> None:
    """Write the JSON Schemas of format and architecture specs into DIR."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in schema_files().items():
            (folder / name).write_bytes(text.encode())
            print(folder / name)
    except OSError as error:
        raise typer.BadParameter(f"{folder}: {error.strerror}") from error


if __name__ == "__main__":
    typer.run(write_schemas)
