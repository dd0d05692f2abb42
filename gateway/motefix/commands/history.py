import math
from collections.abc import Iterable
from contextlib import closing
from itertools import batched
from pathlib import Path
from typing import Any, cast

import click

from motefix.commands._options import TIME, output_format_option, site_option, tags_option
lazy from motefix.messages import Fix, ZoneEvent, ZoneVisit
lazy from motefix.outputs.export import create_export_output
lazy from motefix.site.loader import load_site
lazy from motefix.storage.history import History

OUTPUT_BATCH_SIZE = 10_000


@click.command()
@site_option
@tags_option
@click.option("--zone", help="Print only what lies in this zone.")
@click.option("--at", "t", type=TIME, help="Print each tag's fix in force at this time: Unix seconds or ISO 8601.")
@click.option("--from", "start", type=TIME, help="Print from this time.")
@click.option("--to", "end", type=TIME, help="Print up to this time.")
@click.option("--events", is_flag=True, help="Print zone events instead of fixes.")
@click.option("--visits", is_flag=True, help="Print each stay in a zone, with its start and end.")
@click.option("--emitters", is_flag=True, help="Print each appearance and disappearance of an emitter.")
@output_format_option
@click.option("--erase", is_flag=True, help="Delete everything stored about each --tag.")
def command(
    site_path: Path,
    tags: tuple[str, ...],
    zone: str | None,
    t: float | None,
    start: float | None,
    end: float | None,
    events: bool,
    visits: bool,
    emitters: bool,
    output_format: str,
    erase: bool,
) -> None:
    """Print stored fixes, zone events, visits or emitter events, while the daemon runs or not."""
    has_interval = start is not None or end is not None
    start, end = -math.inf if start is None else start, math.inf if end is None else end
    conflicts = {
        "--at cannot be combined with --from, --to, --events or --visits": t is not None
        and (has_interval or events or visits),
        "--from is later than --to": start > end,
        "give either --events or --visits": events and visits,
        "events and visits have no position, so they cannot be GeoJSON": output_format == "geojson"
        and (events or visits),
        "--emitters prints JSON Lines, and can be combined only with --from and --to": emitters
        and any((tags, zone is not None, t is not None, events, visits, erase, output_format != "jsonl")),
        "--erase needs --tag, and deletes all of its history: give no time, zone, --events or --visits": erase
        and (not tags or has_interval or t is not None or zone is not None or events or visits),
    }
    for message, applies in conflicts.items():
        if applies:
            raise click.UsageError(message)
    site = load_site(site_path)
    history = History(site)
    if erase:
        click.echo(f"Erased the history of {history.erase_tags(tags)} of {len(tags)} tags.", err=True)
        return
    history.warn_of_unknown_zone(zone)
    query = history.iter_events if events else history.list_visits if visits else history.iter_fixes
    results: Iterable[Any]
    if emitters:
        results = history.iter_emitter_events(start, end)
    else:
        results = query(start, end, tags, zone) if t is None else history.find_fixes_at(t, tags, zone)
    message_class = ZoneEvent if events else ZoneVisit if visits else Fix
    result_count = 0
    with closing(create_export_output(output_format, site, message_class)) as output:
        for batch in batched(results, OUTPUT_BATCH_SIZE, strict=False):
            output.publish(cast(Any, batch))  # a ZoneVisit is exported like a message, but is not one
            result_count += len(batch)
    if not result_count:
        click.echo(f"motefix: nothing matches; {history.describe_time_range()}", err=True)
