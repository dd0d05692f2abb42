"""The censoring threshold, from a compact report to the solver's measurements."""

import numpy as np
import pytest

from motefix.decoding.decoder import Chunk, StreamDecoder
from motefix.engine.registry import NodeRegistry
from motefix.offline.batch import aggregate_readings
from motefix.site.loader import load_site
from motefix.site.sinks import Sink
from motefix_protocol.compact_report import CompactReport
from motefix_protocol.fields import LinkEntry, ReportHeader
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.messages import build_packet
from support import ideal_site


@pytest.fixture
def config(tmp_path):
    return load_site(ideal_site.write_site(tmp_path)).engine_config


def decode_reports(thresholds_dbm):
    """Return the readings of one report for each (anchor, threshold)."""
    decoder = StreamDecoder([Sink(url="sink")])
    for sequence, (anchor, threshold_dbm) in enumerate(thresholds_dbm):
        report = CompactReport(ReportHeader(anchor, 0, sequence), (LinkEntry(101, -50, 26),), threshold_dbm)
        decoder.feed(Chunk(0, 0.0, encode_mote_frame(build_packet(report).encode())))
    return decoder.take_readings()


def test_each_anchor_has_its_highest_threshold_and_a_missing_report_is_no_evidence(config):
    readings = decode_reports([(1, -80), (1, -76), (2, -np.inf), (3, np.inf)])
    assert NodeRegistry(config).classify(readings).threshold_dbm[:4].tolist() == [-76, -np.inf, np.inf, np.inf]


def test_uncensored_reports_have_no_threshold(config):
    readings = decode_reports([(1, -np.inf), (2, -np.inf)])
    assert NodeRegistry(config).classify(readings).threshold_dbm is None
    assert aggregate_readings(config, [readings]).measurements.threshold_dbm is None


def test_whole_input_has_each_anchors_mean_threshold(config):
    batches = [decode_reports([(1, threshold), (2, -np.inf)]) for threshold in (-np.inf, -80, -78, np.inf)]
    assert aggregate_readings(config, batches).measurements.threshold_dbm[:2].tolist() == [-86, -100]
