"""Stock RssiDemo sinks on pseudo-terminals, for the anchors of the ideal site. They only receive."""

import threading

from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.tinyos_apps import build_rssi_demo_packet
from support import ideal_site
from support.harness import PseudoTerminal
from support.log_formats import encode_printf_frames


class StockNetwork:
    """A thread that writes each sink's readings of `senders`, which maps an address to its position."""

    def __init__(self, directory, senders):
        self.senders = senders
        self.anchors = dict(ideal_site.ANCHORS)
        """The true positions."""
        self.deaf_anchors = set()
        """They print text and report nothing."""
        self._terminals = {anchor: PseudoTerminal(directory / f"sink-{anchor}").connect() for anchor in self.anchors}
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._write_readings, daemon=True)
        self._thread.start()

    def format_sinks(self, wrong_nodes=frozendict()):
        """Return the `[[sinks]]` tables. `wrong_nodes` maps a sink's true anchor to the node to state instead."""
        return "".join(
            f'[[sinks]]\nurl = "{terminal.path}"\nnode = "{wrong_nodes.get(anchor, anchor)}"\n'
            for anchor, terminal in self._terminals.items()
        )

    def close(self):
        self._stop_event.set()
        self._thread.join()
        for terminal in self._terminals.values():
            terminal.close()

    def _write_readings(self):
        while not self._stop_event.wait(ideal_site.REPORT_INTERVAL_S):
            senders = dict(self.senders)
            for anchor, terminal in self._terminals.items():
                packets = [
                    build_rssi_demo_packet(sender, round(ideal_site.compute_rssi(position, self.anchors[anchor])))
                    for sender, position in senders.items()
                ]
                frames = b"".join(encode_mote_frame(packet.encode()) for packet in packets)
                terminal.write(encode_printf_frames(b"alive\n")[0] if anchor in self.deaf_anchors else frames)
