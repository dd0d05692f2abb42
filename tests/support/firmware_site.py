"""The motes' own logic in a simulated building, with shadowing, fading and walking tags, and its evaluation."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from motefix.decoding.decoder import Chunk, StreamDecoder
from motefix.messages import Fix
from motefix.offline.replay import Replay
from motefix.simulator.export import write_site
from motefix.simulator.network import Network
from motefix.site.loader import load_site
from motefix.site.sinks import Sink
from motefix_protocol.fields import Role
from motefix_protocol.messages import Hello
from support.firmware_network import BASE_STATION, DEFAULT_SETTINGS, FirmwareNetwork

STEP_S = 0.125
PACKET_LOSS = 0.02
MIN_ANCHORS_TO_LOCATE = 6
POWER_ON_WINDOW_S = 5.0


class LinkGains:
    """The gains between all motes of a simulated `Network` at `t`. Those between two tags are updated less often."""

    TAG_UPDATE_S = 2.0

    def __init__(self, network):
        self.t = 0.0
        self._network = network
        self._motes = np.arange(len(network.ids))
        self._gains_db = np.zeros((len(self._motes), len(self._motes)))
        self._tags_updated_at = -np.inf

    def __call__(self, channel):
        network, model = self._network, self._network.channel_model
        xyz = network.get_positions(self.t)
        senders = network.anchor_indices
        if self.t - self._tags_updated_at >= self.TAG_UPDATE_S:
            senders, self._tags_updated_at = self._motes, self.t
        power_dbm = model.compute_received_power(xyz, senders, self._motes, channel, self.t)
        self._gains_db[senders], self._gains_db[:, senders] = power_dbm, power_dbm.T
        return self._gains_db + model.rssi_offset_db


@dataclass
class SiteRun:
    """The result of `simulate_site`. Its statistics cover the whole seconds from `start_s` to `end_s`."""

    network: Network
    firmware: FirmwareNetwork
    sink: int
    start_s: int
    end_s: int
    tag_xy: dict[int, np.ndarray]
    """The tags' true positions at each whole second."""
    tag_radio_share: float
    """The fraction of the time in which a tag's radio was on."""

    def decode_readings(self):
        """Return the readings in the sink's serial bytes, and the decoder."""
        decoder = StreamDecoder([Sink(url="simulated")])
        for mote, t, data in self.firmware.serial_output:
            if mote == self.sink:
                decoder.feed(Chunk(0, t, data))
        return decoder.take_readings(), decoder

    def count_anchors(self, readings):
        """Return the number of anchors whose reports of each tag arrived in each second: (second_count, tag_count)."""
        scenario = self.network.scenario
        readings = readings[(readings.t >= self.start_s) & (readings.t < self.end_s)]
        mote_indices = np.array([self.network.ids.index(mote_id) for mote_id in readings.ids])
        is_reported = np.zeros((self.end_s - self.start_s, len(self.network.ids), scenario.anchors), bool)
        is_reported[readings.t.astype(int) - self.start_s, mote_indices[readings.tx], mote_indices[readings.rx]] = True
        return is_reported[:, scenario.anchors :].sum(axis=2)

    def compute_errors(self, readings, directory):
        """Run the daemon's engine on `readings` from a cold start, and return the error in metres of each fix."""
        config = load_site(write_site(self.network, directory)).engine_config
        tag_indices = {tag_id: index for index, tag_id in enumerate(self.network.ids[self.network.scenario.anchors :])}
        fixes = [message for tick in Replay(config).run([readings]) for message in tick.messages]
        return np.array(
            [
                np.hypot(*(self.tag_xy[round(fix.t)][tag_indices[fix.id]] - (fix.x, fix.y)))
                for fix in fixes
                if isinstance(fix, Fix) and self.start_s < fix.t <= self.end_s
            ]
        )


def simulate_site(
    executable,
    scenario,
    warm_up_s,
    duration_s,
    *,
    sink_xy=None,
    sink_role=Role.SINK,
    scatter_addresses=False,
    settings=DEFAULT_SETTINGS,
):
    """Switch all motes on within a few seconds, and run them with a gateway on the anchor nearest to `sink_xy`.

    By default that is the centre of the building.
    """
    network, rng = Network(scenario), np.random.default_rng(scenario.seed)
    if scatter_addresses:
        network.addresses = rng.choice(0xFFFF, len(network.ids), replace=False)
        network.ids = [str(address) for address in network.addresses]
    offsets = network.get_anchor_truth().xyz[:, :2] - (network.building.size / 2 if sink_xy is None else sink_xy)
    sink = int(np.hypot(*offsets.T).argmin())
    roles = [Role.ANCHOR] * scenario.anchors + [Role.TAG] * scenario.tags
    roles[sink] = sink_role
    power_on_steps = rng.integers(POWER_ON_WINDOW_S / STEP_S, size=len(roles))
    power_on_steps[np.equal(roles, BASE_STATION)] = -1  # it is on from the start
    gains, tag_xy, end_s = LinkGains(network), {}, warm_up_s + duration_s

    with closing(FirmwareNetwork(executable, scenario.seed, PACKET_LOSS, gains)) as firmware:

        def measure_radio_time():
            return np.mean([firmware.execute("radio_time", tag) for tag in network.tag_indices])

        for address, role in zip(network.addresses, roles, strict=True):
            mote = firmware.add_mote(address, role, settings=settings)
            if role != BASE_STATION:
                firmware.execute("off", mote)
        for step in range(round(end_s / STEP_S)):
            for mote in np.flatnonzero(power_on_steps == step):
                firmware.execute("on", mote, 0)
            if firmware.now == warm_up_s:
                warm_up_radio_s = measure_radio_time()
            if firmware.now % Hello.INTERVAL_S == 0:
                send = firmware.broadcast_message if sink_role == BASE_STATION else firmware.write_message
                send(sink, Hello())
            gains.t = firmware.now + STEP_S / 2
            firmware.run(STEP_S)
            if firmware.now.is_integer():
                tag_xy[int(firmware.now)] = network.mobility.get_positions(firmware.now)[:, :2]
        tag_radio_share = (measure_radio_time() - warm_up_radio_s) / duration_s
    return SiteRun(network, firmware, sink, warm_up_s, end_s, tag_xy, tag_radio_share)
