"""The base of every spec model."""

from typing import Annotated, get_origin

from pydantic import BaseModel, ConfigDict, StringConstraints

# Names reach C++ identifiers and file names, so nothing else may be in them.
Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=64)]
Name = Annotated[Identifier, StringConstraints(to_lower=True)]


class Spec(BaseModel):
    """Parsed once and frozen. An unknown key is an error, since it is usually a misspelt one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def list_keys(cls) -> list[str]:
        return [key for key, field in cls.model_fields.items() if get_origin(field.annotation) is tuple]

    def check_usable(self) -> None:
        """Raises a SpecFault that refuses a file of its own, but not a record with a copy: that must still open."""


class SpecFault(ValueError):
    """Raised by a model's validator to blame one of its keys, so that the message can name that key's line."""

    def __init__(self, message: str, *keys: str | int) -> None:
        super().__init__(message)
        self.keys = keys
