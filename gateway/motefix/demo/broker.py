"""An in-process MQTT broker for the demo. It is not meant for a real site."""

import asyncio
import logging
import socket
import threading

lazy from amqtt.broker import Broker

from motefix.errors import MotefixError

LOOPBACK = "127.0.0.1"


def start_broker(port: int) -> int:
    """Serve on loopback until the process ends, and return the bound port. Port 0 selects any free port."""
    logging.getLogger().addHandler(logging.NullHandler())
    loop = asyncio.new_event_loop()
    try:
        bound_port = loop.run_until_complete(_listen(port))
    except Exception as error:  # amqtt has no common base class, and its lazy import can fail here too
        loop.close()
        cause = " ".join(str(error).split()) or type(error).__name__
        raise MotefixError(f"cannot start the demo's MQTT broker on {LOOPBACK}:{port}: {cause}") from None
    threading.Thread(target=loop.run_forever, name="broker", daemon=True).start()
    return bound_port


async def _listen(port: int) -> int:
    """Start the broker, whose constructor needs a running event loop."""
    with socket.create_server((LOOPBACK, port)) as probe:
        bound_port = int(probe.getsockname()[1])
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{bound_port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    await Broker(config).start()
    return bound_port
