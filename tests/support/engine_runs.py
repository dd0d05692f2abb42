"""In-process runs of `replay` and `locate` on the ideal site, with messages as dictionaries."""

import numpy as np
from msgspec import to_builtins

from motefix.engine.calibration_manager import CalibrationManager
from motefix.offline.batch import aggregate_readings, locate_stationary_tags
from motefix.offline.replay import Replay
from motefix.site.loader import load_site
from support import ideal_site

TAG_POSITION = (3.0, 2.0)
ONE_TAG = {101: TAG_POSITION}


def build_config(directory, extra_toml="", solver="lirecoful", **site_options):
    return load_site(ideal_site.write_site(directory, extra_toml, **site_options), solver).engine_config


def build_rounds(times, tags=ONE_TAG):
    """One batch of readings for each time, in which every radio sends one beacon."""
    return [ideal_site.build_readings(t, ideal_site.generate_links(tags)) for t in times]


def select_messages(results, message_type=None):
    messages = [to_builtins(message) for result in results for message in result.messages]
    return [message for message in messages if message_type in (None, message["type"])]


def replay_events(config, events, message_type=None):
    return select_messages(Replay(config).run(events), message_type)


def locate_events(config, events):
    aggregated = aggregate_readings(config, events)
    solver = CalibrationManager.start_batch(config, aggregated.reference_links).solver
    return to_builtins(locate_stationary_tags(config, solver, aggregated))


def locate_links(config, links):
    return locate_events(config, [ideal_site.build_readings(np.nan, links)])
