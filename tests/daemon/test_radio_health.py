"""The summary of the radio network in `health`."""

from motefix.daemon.radio_health import RadioMonitor
from motefix.messages import RadioHealth
from motefix_protocol.control import LoadReport
from motefix_protocol.fields import ReportHeader
from motefix_protocol.reports import MoteStatistics


def build_sink(tag_superframes, congestion_level):
    load = LoadReport(ReportHeader(1, 0, 0), 150, tag_superframes, congestion_level, 80, 70, 50)
    return MoteStatistics(load=load, load_received_at=0.0)


def test_without_motefix_firmware_there_is_no_summary():
    assert RadioMonitor(1.0).assess_network(0.0, []) == (None, [])


def test_censoring_is_named_but_is_no_problem():
    assert RadioMonitor(1.0).assess_network(1.0, [build_sink(4, 5)]) == (
        RadioHealth(None, "censoring", 0.7, 0.8, 0.5, 0.5),
        [],
    )


def test_tags_that_are_slower_than_the_ticks_are_a_problem():
    health, [problem] = RadioMonitor(1.0).assess_network(1.0, [build_sink(16, 9)])
    assert health.congestion == "overloaded"
    assert "every 2 s" in problem
    assert RadioMonitor(2.0).assess_network(1.0, [build_sink(16, 9)])[1] == []


def test_losses_are_a_problem_until_they_leave_the_window():
    """The mote has firmware 0.1, and so reports no load."""
    monitor, mote = RadioMonitor(1.0), MoteStatistics()
    results = []
    for t in range(200):
        mote.sequence.accept(0, min(2 * t, t + 100), t)
        results.append(monitor.assess_network(t, [mote]))
    assert results[100][0] == RadioHealth(0.5, "overloaded")
    assert "congestion" in results[100][1][0]
    assert results[-1] == (RadioHealth(1.0, "none"), [])
