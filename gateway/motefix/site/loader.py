"""Reading and validating a site file and its tables."""

import tomllib
from pathlib import Path
from typing import Any
lazy import difflib
lazy import unicodedata

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from motefix import limits
from motefix.errors import MotefixError, SiteError
from motefix.site.model import Site
from motefix.site.reference_points import read_site_tables
from motefix.site.schema import SiteFile

TYPOGRAPHIC_CHARACTERS = "\u00a0\u201c\u201d\u2018\u2019\u2212"
"""What word processors and web pages substitute for ASCII spaces, quotes and minus signs."""
MAX_REPORTED_ERRORS = 10


def load_site(path: Path, solver: str | None = None) -> Site:
    """Read a site file and its tables, or raise SiteError. `solver` overrides `locate.solver`."""
    site = build_site(read_site_file(path), path)
    return site.with_solver(solver) if solver else site


def build_site(config: SiteFile, path: Path | str) -> Site:
    """Read the tables that `config` names, or raise SiteError. `path` is the site file, for messages."""
    try:
        site = read_site_tables(config)
    except OSError as error:
        raise SiteError(f"{error.filename}, named in {path}: {error.strerror}") from None
    except MotefixError as error:
        raise SiteError(str(error)) from None
    resolve_id = site.engine_config.id_resolver.resolve
    anchor_keys = set(map(resolve_id, site.anchor_ids))
    for key in ("ignore_anchors", "vouched_anchors"):
        for anchor_id in getattr(config.locate, key):
            if resolve_id(anchor_id) not in anchor_keys:
                raise SiteError(f"{path}: locate.{key}: {anchor_id!r} is not in {config.site.anchors}")
    return site


def read_site_file(path: Path) -> SiteFile:
    """Read and validate a site file without reading its tables, or raise SiteError."""
    try:
        if path.stat().st_size > limits.MAX_SITE_FILE_BYTES:
            raise SiteError(f"{path}: larger than the limit of {limits.MAX_SITE_FILE_BYTES:,} bytes")
        return parse_site_file(path.read_text("utf-8-sig"), path)
    except OSError as error:
        raise SiteError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise SiteError(f"{path}, line {line_number}: not UTF-8 text; save the file as UTF-8") from None


def parse_site_file(text: str, path: Path) -> SiteFile:
    """Validate `text` as the content of the site file at `path`, or raise SiteError."""
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SiteError(f"{path}: not valid TOML: {error}{_format_typography_hint(text)}") from None
    return validate_site_file(document, str(path), path.parent)


def validate_site_file(document: dict[str, Any], source_name: str, directory: Path | None = None) -> SiteFile:
    """Validate the tables of a site file, whose relative paths count from `directory`, or raise SiteError."""
    try:
        return SiteFile.model_validate({"site": {}} | document, context=directory)
    except ValidationError as error:
        problems = map(_format_validation_error, error.errors()[:MAX_REPORTED_ERRORS])
        raise SiteError("\n".join(f"{source_name}: {problem}" for problem in problems)) from None


def _format_typography_hint(text: str) -> str:
    """Name the first typographic character in `text`, as the likely cause of a syntax error."""
    for character in TYPOGRAPHIC_CHARACTERS:
        if character in text:
            return f"; retype each {unicodedata.name(character).lower()}"
    return ""


def _format_validation_error(error: ErrorDetails) -> str:
    """Format the key path and the cause of an error. The value is omitted, since it may be a secret."""
    segments = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    key_path = "".join(segments).lstrip(".")
    if error["type"] == "extra_forbidden":
        cause = _describe_unknown_key(str(error["loc"][-1]))
    else:
        cause = error["msg"].removeprefix("Value error, ")
    return f"{key_path}: {cause}" if key_path else cause


def _describe_unknown_key(key: str) -> str:
    """Describe an unknown key, suggesting the most similar key of any section."""
    schema = SiteFile.model_json_schema()
    known_keys = {*section.get("properties", ()) for section in (schema, *schema["$defs"].values())}
    if key in known_keys:
        return "unknown key here; it belongs in another table"
    if suggestions := difflib.get_close_matches(key, known_keys, 1):
        return f"unknown key; did you mean {suggestions[0]!r}?"
    return "unknown key"
