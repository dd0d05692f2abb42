import numpy as np

from support.emitter_site import ANCHOR_COUNT, EAST, NO_ANCHORS, WEST, SimulatedChannel, assert_located


def serve_requests(channel, tick_count, unresponsive_anchors=()):
    """Respond to each request in the next tick. Return the last message, and the set of anchors of every request."""
    messages, requests = [], []
    for _ in range(tick_count):
        messages.append(channel.run_tick(np.setdiff1d(channel.requested_anchors, unresponsive_anchors).astype(int)))
        requests.append(set(channel.requested_anchors))
    return [message for message in messages if message][-1], requests


def test_without_emitters_a_third_of_the_anchors_is_sampled_every_five_seconds():
    _, requests = serve_requests(SimulatedChannel(adaptive=True), 11)
    assert [len(request) for request in requests] == [12, 0, 0, 0, 0, 12, 0, 0, 0, 0, 12]


def test_informative_anchors_are_added_until_convergence():
    channel = SimulatedChannel(adaptive=True)
    _, (covering_set, *_) = serve_requests(channel, 4)
    channel.add_emitter(WEST)
    channel.add_emitter(EAST, -5)
    message, requests = serve_requests(channel, 20)
    assert_located(message, WEST, EAST)
    assert sum(map(bool, requests[-10:])) == 2, "after convergence there is one request in each interval"
    assert len(covering_set) < len(set().union(*requests)) < 0.8 * ANCHOR_COUNT


def test_unresponsive_anchors_are_replaced():
    channel = SimulatedChannel(adaptive=True)
    channel.add_emitter(WEST)
    channel.run_tick(NO_ANCHORS)
    unresponsive_anchors = channel.requested_anchors[:4]
    message, requests = serve_requests(channel, 15, unresponsive_anchors)
    assert requests[:2] == [set(), set()]
    assert requests[2]
    assert not set(unresponsive_anchors) & set().union(*requests)
    assert_located(message, WEST)


def test_requests_continue_while_no_anchor_responds():
    channel, request_sizes = SimulatedChannel(adaptive=True), []
    for _ in range(30):
        channel.run_tick(NO_ANCHORS)
        request_sizes.append(len(channel.requested_anchors))
    assert all(request_sizes[::3])


def test_anchors_that_send_unsolicited_samples_get_no_requests():
    channel = SimulatedChannel(adaptive=True)
    for _ in range(8):
        assert channel.run_tick().anchors == ANCHOR_COUNT
        assert not len(channel.requested_anchors)
