"""The demo's environment for the daemon: simulated sinks on pseudo-terminals, and an MQTT broker."""
