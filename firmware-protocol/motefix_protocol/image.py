"""The firmware image in Intel HEX, and the identity block that makes a copy of it specific to one mote."""

from motefix_protocol.fields import Role
from motefix_protocol.settings import Settings

_SIGNATURE_ADDRESS, _IDENTITY_ADDRESS = 0x4000, 0x4010  # as in firmware/telosb/link.ld
_SIGNATURE = b"motefix image 1."
_END_OF_FILE_RECORD = b":00000001FF"


def is_valid_image(image: bytes) -> bool:
    """Return whether `image` starts with this version's signature and is not truncated."""
    records = image.split()
    return records[:1] == [_encode_record(_SIGNATURE_ADDRESS, _SIGNATURE)] and records[-1] == _END_OF_FILE_RECORD


def insert_identity(image: bytes, address: int, role: Role, settings: Settings) -> bytes:
    """Return a copy of a valid `image` with a mote's address, role and initial settings."""
    signature_record, *other_records = image.split()
    identity = bytes([*address.to_bytes(2), role, 0xFF]) + settings.encode()
    return b"\n".join([signature_record, _encode_record(_IDENTITY_ADDRESS, identity), *other_records, b""])


def _encode_record(address: int, data: bytes) -> bytes:
    """Encode an Intel HEX data record."""
    fields = bytes([len(data), *address.to_bytes(2), 0, *data])
    checksum = -sum(fields) & 0xFF
    return f":{fields.hex()}{checksum:02x}".upper().encode()
