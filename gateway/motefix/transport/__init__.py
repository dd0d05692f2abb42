"""Moves bytes between sinks, gateways and the MQTT broker, without decoding them."""
