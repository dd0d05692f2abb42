"""Resolution of the sink settings that apply to each input, from the site file and the command's options."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from motefix.errors import InputError
from motefix.ids import normalize_id
from motefix.inputs.request import InputRequest
from motefix.site.sinks import Sink, TextFormat


def resolve_sinks(request: InputRequest, site_sinks: Sequence[Sink]) -> list[Sink]:
    """Return for each path the sink that wrote it.

    It has the layouts and patterns of the site's sink with the same node or, if there is none, those of all sinks.
    """
    path_count = len(request.paths)
    if len(request.nodes) not in (0, 1, path_count):
        raise InputError(
            f"{path_count} inputs but {len(request.nodes)} times --node: give one for all, or one for each"
        )
    default_node = site_sinks[0].node if len(site_sinks) == 1 == path_count else None
    nodes: list[str | None] = [*request.nodes] or [default_node]
    if len(nodes) == 1:
        nodes *= path_count
    stems = [Path(path).name.partition(".")[0].strip("-") or "sink" for path in request.paths]
    file_names = stems if len(set(stems)) == path_count else request.paths
    option_formats = _parse_pattern_option(request)
    sinks = []
    for node, file_name in zip(nodes, file_names, strict=True):
        same_node = [
            sink for sink in site_sinks if node and sink.node and normalize_id(sink.node) == normalize_id(node)
        ]
        layouts = {repr(layout): layout for sink in same_node or site_sinks for layout in sink.binary}
        formats = {repr(text_format): text_format for sink in same_node or site_sinks for text_format in sink.text}
        sinks.append(
            Sink.model_construct(
                url="file",
                node=node or (file_name if request.name_sinks else None),
                binary=list(layouts.values()),
                text=option_formats or list(formats.values()),
            )
        )
    return sinks


def apply_sink_overrides(request: InputRequest, site_sinks: Sequence[Sink], recorded_sinks: list[Sink]) -> list[Sink]:
    """Replace each recorded sink by the site's sink with the same URL, then apply --node and --pattern."""
    site_sinks_by_url = {(sink.gateway, sink.url): sink for sink in site_sinks}
    sinks = [site_sinks_by_url.get((sink.gateway, sink.url), sink) for sink in recorded_sinks]
    if option_formats := _parse_pattern_option(request):
        sinks = [sink.model_copy(update={"text": option_formats}) for sink in sinks]
    if len(request.nodes) == 1 == len(sinks):
        return [sinks[0].model_copy(update={"node": request.nodes[0]})]
    if request.nodes and not all(sink.node for sink in sinks):
        urls = ", ".join(sink.url for sink in sinks if not sink.node)
        raise InputError(f"{request.name} holds several sinks: give the node of {urls} in the site file's [[sinks]]")
    return sinks


def _parse_pattern_option(request: InputRequest) -> list[TextFormat]:
    """Validate --pattern and --unit, and return them as a list of one text format, or of none if they are absent."""
    if bool(request.pattern) != bool(request.unit):
        raise InputError("--pattern and --unit must be given together: a unit is never guessed")
    if not request.pattern:
        return []
    try:
        return [TextFormat.model_validate({"pattern": request.pattern, "unit": request.unit})]
    except ValidationError as error:
        raise InputError(f"--pattern: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
