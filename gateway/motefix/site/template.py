"""Templates of the files that `motefix init` writes."""

import json
from collections.abc import Sequence

ANCHORS_TEMPLATE = "id,x,y\n"

_SITE_TEMPLATE = """\
# A motefix site. Paths are relative to this file. Try it with `motefix check`, and start it with `motefix run`.

[site]
name = "lab"             # topics begin with motefix/<name>/
anchors = "anchors.csv"  # a row for each anchor: its address, then x and y in metres
tag_height = 1.0         # metres; used if the anchors table has a z column
# bounds = [0, 0, 30, 18]  # x0, y0, x1, y1 that tags stay in; by default they are sought as far as they can be heard
# survey = "survey.csv"    # transmitters at known positions, used only for calibration

# A sink is a mote on a serial line. Its url may also be sf://host:9002 or socket://host:port.
{sinks}
[mqtt]
url = "mqtt://localhost:1883"  # remove this table to publish nothing

[web]
listen = "127.0.0.1:8750"  # the live map

# [[tags]]
# id = "101"
# name = "Trolley"

# [[zones]]
# name = "Workshop"
# polygon = [[0, 0], [6, 0], [6, 8], [0, 8]]
"""

_SINK_TEMPLATE = """\
{prefix}[[sinks]]
{prefix}url = {url}
# node = "{number}"  # this mote's anchor id; required for RssiDemo
"""


def render_site_template(mote_ports: Sequence[str], other_ports: Sequence[str]) -> str:
    """Return a site file with a sink for each of `mote_ports`, and a commented-out one for each of `other_ports`."""
    ports = [*mote_ports, *other_ports] or ["/dev/serial/by-id/usb-..."]
    sinks = (
        _SINK_TEMPLATE.format(
            prefix="" if port in mote_ports else "# ", url=json.dumps(port, ensure_ascii=False), number=number
        )
        for number, port in enumerate(ports, 1)
    )
    return _SITE_TEMPLATE.format(sinks="\n".join(sinks))
