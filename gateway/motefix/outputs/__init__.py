"""Destinations of published messages: MQTT, Home Assistant and the console."""
