import pytest

from motefix.inputs.files import read_inputs
from motefix.inputs.request import InputRequest
from support.log_formats import PATTERN, list_rows


@pytest.fixture
def read_content(tmp_path):
    """A function from a file's content and the request's options to its rows. `with_pattern` declares PATTERN."""

    def read_content(content, with_pattern=False, **options):
        path = tmp_path / "input"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        defaults = {"pattern": PATTERN, "unit": "dbm"} if with_pattern else {}
        return list_rows(read_inputs(InputRequest([str(path)], **defaults | options)))

    return read_content
