"""The wire layouts between motes and a gateway: bytes in, typed values out, with no I/O and no clock.

From the lowest layer up: `framing` and `forwarder` delimit packets, `link_layer` gives both one interface, `packets`
and `batch` parse active messages, and `messages`, `reports`, `tinyos_apps` and `ctp` decode their payloads.
"""
