"""JSON Schemas of the specs that users write. `python -m tq1gen.spec.schema DIR` writes them."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.json_schema import GenerateJsonSchema

from tq1gen.spec.catalog import EXTENSIBLE, NEVER_INHERITED


def schema_files() -> dict[str, str]:
    """The text of each schema, by its file name."""
    files = {}
    for model in EXTENSIBLE:
        schema = {"$schema": GenerateJsonSchema.schema_dialect, **model.model_json_schema()}
        _allow_extending(schema)
        files[f"{model.__name__.lower()}.json"] = json.dumps(schema, indent=2) + "\n"
    return files


def _allow_extending(schema: dict[str, Any]) -> None:
    """`extends` is resolved before the model sees the keys. With it, those that are inherited may be missing."""
    required = {}
    for key, value in schema["properties"].items():
        for reference in (choice["$ref"] for choice in value.get("anyOf", ()) if "$ref" in choice):
            section = schema["$defs"][reference.rpartition("/")[2]]
            required[key] = {"required": section.pop("required", [])}
    description = "The name of a shipped spec, or the path of a file, that gives the keys left out here."
    schema["properties"]["extends"] = {"type": "string", "description": description}
    alone = {"required": [key for key in schema["required"] if key not in NEVER_INHERITED], "properties": required}
    schema["required"] = [key for key in schema["required"] if key in NEVER_INHERITED]
    schema.update({"if": {"not": {"required": ["extends"]}}, "then": alone})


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
