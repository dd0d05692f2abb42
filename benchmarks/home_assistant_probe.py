"""Runs Home Assistant's core and MQTT integration against a broker, for home_assistant.py.

It runs in Home Assistant's own environment. For each line on standard input it prints the entities as one JSON line.
"""

import asyncio
import json
import logging
import sys
import tempfile
from pathlib import Path

from homeassistant import bootstrap, config_entries, const, core, loader
from homeassistant.components.mqtt.const import CONFIG_ENTRY_MINOR_VERSION, CONFIG_ENTRY_VERSION
from homeassistant.helpers import device_registry, entity_registry
from homeassistant.setup import async_setup_component


async def start_home_assistant(directory, port):
    """Start the core with the zone and MQTT integrations. Its web server is never started."""
    Path(directory, "configuration.yaml").write_text("{}")
    hass = core.HomeAssistant(directory)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.config.components.update({"http", "file_upload"})
    await async_setup_component(hass, "zone", {})
    entry = config_entries.ConfigEntry(
        domain="mqtt",
        title="motefix",
        data={"broker": "127.0.0.1", "port": port, "protocol": "5"},
        options={},
        source="user",
        unique_id=None,
        discovery_keys={},
        subentries_data=(),
        version=CONFIG_ENTRY_VERSION,
        minor_version=CONFIG_ENTRY_MINOR_VERSION,
    )
    await hass.config_entries.async_add(entry)
    await hass.async_start()
    return hass


async def main():
    logging.basicConfig(level=logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        hass = await start_home_assistant(directory, int(sys.argv[1]))
        while await asyncio.to_thread(sys.stdin.readline):
            entities = entity_registry.async_get(hass).entities.values()
            devices = device_registry.async_get(hass)
            report = {
                "version": const.__version__,
                "states": {
                    each.entity_id: state.state for each in entities if (state := hass.states.get(each.entity_id))
                },
                "devices": sorted({devices.async_get(each.device_id).name for each in entities}),
            }
            print(json.dumps(report), flush=True)
        await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main())
