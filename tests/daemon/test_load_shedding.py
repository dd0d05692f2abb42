from motefix.daemon.load_shedding import LoadShedder


def run_ticks(shedder, tick_count, seconds_per_tag, tag_count=1000):
    """Return the number of tags that were solved in the last of `tick_count` ticks of one second."""
    for _ in range(tick_count):
        solved_count = min(tag_count, shedder.max_tags_per_tick)
        shedder.record_tick(solved_count, solved_count * seconds_per_tag, 0.0)
    return solved_count


def test_shedding_ends_once_all_tags_fit_the_target_utilization():
    shedder = LoadShedder()
    assert run_ticks(shedder, 5, 2e-3) == 300
    assert run_ticks(shedder, 5, 0.55e-3) == 1000
