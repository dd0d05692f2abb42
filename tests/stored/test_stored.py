"""Files of the ideal site, as each released version of a format wrote them. They are never regenerated."""

from pathlib import Path

import msgspec
import numpy as np
import pytest

from motefix.site.sinks import BinaryFormat, Sink, TextFormat
from motefix.storage import recording
from motefix.storage.calibration_file import decode_calibration, encode_calibration
from support import ideal_site
from support.harness import parse_messages, run_motefix

VERSION_1 = Path(__file__).parent / "version-1"
each_version = pytest.mark.parametrize(
    "directory", sorted(Path(__file__).parent.glob("version-*")), ids=lambda directory: directory.name
)


@each_version
def test_recording_replays_completely(directory):
    process = run_motefix("replay", directory / "recording.mfx", "--site", directory / "site.toml")
    fixes = parse_messages("fix", process.stdout)
    assert not process.stderr
    assert len(fixes) == fixes[-1]["t"] - fixes[0]["t"] + 1 >= 8
    assert (fixes[0]["calibration"], fixes[-1]["calibration"], fixes[-1]["name"]) == ("prior", "site", "Trolley")
    assert ideal_site.compute_position_error(fixes[-1], (3, 2)) < 1
    assert [event["zone"] for event in parse_messages("zone", process.stdout)] == ["west"]


@each_version
def test_calibration_locates_a_tag(directory, tmp_path):
    tag_links = [link for link in ideal_site.generate_links({101: (8, 6)}) if link[0] == 101]
    readings_path = ideal_site.write_csv(tmp_path / "readings.csv", {1: tag_links})
    process = run_motefix(
        "locate", readings_path, "--site", directory / "site.toml", "--calibration", directory / "calibration.json"
    )
    (fix,) = parse_messages("fix", process.stdout)
    assert not process.stderr
    assert fix["calibration"] == "site"
    assert ideal_site.compute_position_error(fix, (8, 6)) < 1


def test_version_1_calibration_predicts_the_same_after_conversion():
    old = decode_calibration((VERSION_1 / "calibration.json").read_bytes(), "calibration.json")
    new = decode_calibration(encode_calibration(old), "converted")
    points = old.calibration.reference_points
    predictions = [state.calibration.propagation_model.predict_rssi(points.xyz, points.floor) for state in (old, new)]
    assert np.array_equal(*predictions)
    assert new.calibration.anchor_statuses == old.calibration.anchor_statuses
    assert np.array_equal(new.links.rssi_dbm, old.links.rssi_dbm)


def test_version_2_calibration_keeps_its_samples_and_predictions():
    """Of a simulated room with a survey and tag samples."""
    data = (Path(__file__).parent / "calibration-version-2.json").read_bytes()
    state = decode_calibration(data, "calibration.json")
    model = state.calibration.propagation_model
    mean, _ = model.predict_rssi(np.array([[3.0, 2, 1]]), np.zeros(1, int))
    assert mean[0] == pytest.approx([-41.91, -61.24, -57.1, -50.76, -54.83, -51.27], abs=0.01)
    assert (len(state.tag_samples), len(model.residual_field.xy)) == (4, 8)
    assert encode_calibration(state) == data


def test_version_1_record_tags_and_field_order_are_unchanged():
    stored = [
        ["sinks", ['{"url":"a"}']],
        ["data", 0, 1.5, 2.5, b"~"],
        ["start", 1.5, b"{}", True],
        ["refit", b"{}"],
        ["ticked", 1.5, 60.0, 9],
    ]
    records = [
        recording.SinkConfigRecord.from_sinks([Sink(url="a")]),
        recording.DataRecord(sink_index=0, t=1.5, monotonic=2.5, data=b"~"),
        recording.StartRecord(t=1.5, calibration=b"{}", is_reload=True),
        recording.RefitRecord(calibration=b"{}"),
        recording.TickRecord(monotonic_time=1.5, clock_offset=60.0, max_tags_per_tick=9),
    ]
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(stored), type=list[recording.Record]) == records
    encoded = msgspec.msgpack.decode(msgspec.msgpack.encode(records))
    assert [fields[: len(expected)] for fields, expected in zip(encoded, stored, strict=True)] == stored


@pytest.mark.parametrize(
    ("section", "keys"),
    [
        (Sink, "url node gateway baud framing dtr rts reset binary text like"),
        (TextFormat, "pattern unit sender"),
        (
            BinaryFormat,
            "am_type ctp collection_id byte_order fields repeat entries unused sender receiver rssi channel unit",
        ),
    ],
)
def test_sink_keys_of_version_1_recordings_are_accepted(section, keys):
    assert set(keys.split()) <= section.model_json_schema()["properties"].keys()
