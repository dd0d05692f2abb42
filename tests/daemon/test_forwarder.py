import signal

from support import ideal_site
from support.daemon_runner import build_daemon_command
from support.harness import Process, PseudoTerminal, parse_messages, run_motefix, wait_until

POSITION_TOPIC = "motefix/lab/tags/101/position"
ANCHORS_BY_GATEWAY = {"north": [1, 2, 3], "south": [4, 5, 6], "west": [6, 7, 8]}


def test_three_forwarders_match_a_single_process_and_recover_from_sigkill(
    register_cleanup, tmp_path, broker, subscriber
):
    terminals = {name: register_cleanup(PseudoTerminal(tmp_path / name)).connect() for name in ANCHORS_BY_GATEWAY}
    register_cleanup(
        ideal_site.MoteNetwork(
            {terminals[name]: anchors for name, anchors in ANCHORS_BY_GATEWAY.items()}, {101: (3, 2)}
        )
    )
    sinks = "".join(f'[[sinks]]\nurl = "{terminal.path}"\ngateway = "{name}"\n' for name, terminal in terminals.items())
    site = ideal_site.write_site(tmp_path, f'{sinks}[mqtt]\nurl = "{broker.url}"')

    def start_forwarder(name, **options):
        return register_cleanup(Process(tmp_path, "run", "--site", site, "--gateway", name, **options))

    def get_stable_fix(anchor_count):
        recent = subscriber.get_messages(POSITION_TOPIC)[-3:]
        return [(fix["anchors"], fix["calibration"]) for fix in recent] == [(anchor_count, "site")] * 3 and recent[-1]

    offset_clock_command = build_daemon_command("--wall-clock-offset", -3e8, "--monotonic-offset", 1e6)
    forwarders = [
        start_forwarder("north"),
        start_forwarder("south"),
        start_forwarder("west", command=offset_clock_command),
    ]
    solver = register_cleanup(Process(tmp_path, "run", "--site", site))
    wait_until(lambda: get_stable_fix(8) and subscriber.get_latest("health")["refits"] >= 2)
    reference_input = ideal_site.write_csv(
        tmp_path / "reference_input.csv", {t: ideal_site.generate_links({101: (3, 2)}) for t in range(8)}
    )
    reference = parse_messages("fix", run_motefix("replay", reference_input, "--site", site).stdout)[-1]
    assert (
        ideal_site.compute_position_error(wait_until(lambda: get_stable_fix(8)), (reference["x"], reference["y"])) < 0.4
    )

    for payload in (subscriber.get_payloads("south/batches")[-1], b"\xc1 not a batch"):
        subscriber.client.publish("motefix/lab/gateways/south/batches", payload)
    forwarders[0].send_signal(signal.SIGKILL)
    wait_until(lambda: get_stable_fix(5))
    start_forwarder("north")
    assert ideal_site.compute_position_error(wait_until(lambda: get_stable_fix(8)), (3, 2)) < 0.7
    expected_causes = {"duplicate forwarded batches", "unreadable forwarded batches"}
    wait_until(lambda: expected_causes <= set(subscriber.get_latest("health")["dropped"]))
    wait_until(terminals["south"].read)  # the solver's Hello reaches a remote sink
    assert (solver.stop(), forwarders[1].stop()) == (0, 0)
