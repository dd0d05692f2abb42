"""The base class and the field types that all sections of the site file share.

Section class names, class docstrings and field descriptions are part of the output of `motefix schema site`.
"""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, ValidationInfo

from motefix import limits


class Section(BaseModel):
    """An immutable table of the site file. Unknown keys are rejected."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Expand `~`, and resolve a relative path against the site file's directory (the validation context)."""
    site_directory: Path = info.context or Path()
    if "\0" in str(path):
        raise ValueError("a path cannot contain a NUL character")
    with suppress(RuntimeError):  # `~name` is an ordinary file name if there is no such user
        path = path.expanduser()
    return site_directory / path


# Plain assignments, because pydantic would emit a `type` alias as a separate definition in the JSON Schema.
SitePath = Annotated[Path, AfterValidator(_resolve_path)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.MAX_ID_LENGTH)]
Metres = Annotated[float, Field(ge=-limits.MAX_COORDINATE_M, le=limits.MAX_COORDINATE_M)]
