"""The HTTP interface: the live page, `/healthz` and `/metrics`. It reads only immutable engine snapshots."""
