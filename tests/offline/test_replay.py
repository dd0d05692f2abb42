import pytest

from motefix.engine.calibration_manager import RefitJob
from motefix.errors import MotefixError
from motefix.events import DaemonStarted
from motefix_calibration.link_statistics import LinkStatistics
from support import ideal_site
from support.engine_runs import ONE_TAG, build_config, build_rounds, replay_events


def test_reading_older_than_the_reorder_window_is_rejected(tmp_path):
    with pytest.raises(MotefixError, match=r"t=2\.000 is 98\.0 s earlier than the preceding t=100\.000"):
        replay_events(build_config(tmp_path), build_rounds([1, 100, 2]))


def test_learning_replay_keeps_its_links_across_a_daemon_restart(tmp_path):
    other_config = build_config(tmp_path, anchors=dict(list(ideal_site.ANCHORS.items())[:7]))
    other_state = RefitJob(other_config, LinkStatistics.empty()).run()
    tag_readings = ideal_site.build_readings(9, [link for link in ideal_site.generate_links(ONE_TAG) if link[0] == 101])
    events = [
        DaemonStarted(0, other_state, is_reload=False),
        *build_rounds([1, 2]),
        DaemonStarted(8, other_state, is_reload=False),
        tag_readings,
    ]
    last_fix = replay_events(build_config(tmp_path), events, "fix")[-1]
    assert (last_fix["t"], last_fix["calibration"]) == (9, "site")
