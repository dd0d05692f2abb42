import io
import zipfile
from datetime import datetime

import openpyxl
import pytest

from motefix import limits
from motefix.errors import InputError
from motefix.inputs.files import read_inputs
from motefix.inputs.request import InputRequest
from motefix.tables.positions import read_positions
from support.log_formats import list_rows
from support.workbooks import encode_ods

ANCHORS = [["Lab 3"], [], [None, "id", "x", "y"], [None, "007", 1.234, -2], [None, 8, 12.5, "4"]]


def write_xlsx(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes come first"])
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_the_sheet_with_the_table_is_read_from_xlsx_and_ods(tmp_path):
    (tmp_path / "a.ods").write_bytes(encode_ods(ANCHORS))
    for path in (write_xlsx(tmp_path / "a.xlsx", nodes=ANCHORS), tmp_path / "a.ods"):
        table = read_positions(path, 10)
        assert (table.ids, table.xy.tolist()) == (["007", "8"], [[1.234, -2], [12.5, 4]])
        assert table.rows.row_numbers.tolist() == [4, 5]


def test_readings_with_date_cells_share_a_workbook_with_the_anchors(tmp_path):
    time = datetime(2025, 3, 1, 10, 0, 0, 500_000)
    path = write_xlsx(tmp_path / "a.xlsx", nodes=ANCHORS, log=[["time", "tx", "rx", "rssi"], [time, 9, 8, -60.5]])
    assert list_rows(read_inputs(InputRequest([str(path)]))) == [(time.timestamp(), "9", "8", -60.5)]


def test_one_of_several_fitting_sheets_must_be_selected(tmp_path):
    path = write_xlsx(tmp_path / "a.xlsx", nodes=ANCHORS, survey=[["id", "x", "y"], ["p", 1, 2]])
    with pytest.raises(InputError, match=r"'nodes', 'survey' each hold such a table; select one as in 'a.xlsx#nodes'"):
        read_positions(path, 10)
    assert read_positions(tmp_path / "a.xlsx#Survey", 10).ids == ["p"]
    with pytest.raises(InputError, match="no such sheet"):
        read_positions(tmp_path / "a.xlsx#other", 10)


def test_an_error_cell_is_named_by_its_row(tmp_path):
    with pytest.raises(InputError, match="row 6: x '#DIV/0!' is not a number"):
        read_positions(write_xlsx(tmp_path / "a.xlsx", nodes=[*ANCHORS, [None, 9, "#DIV/0!", 1]]), 10)


@pytest.mark.parametrize("cell", ["XFD1048576"])
def test_a_small_workbook_that_spans_a_huge_area_is_rejected(tmp_path, cell):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active[cell] = 1
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="more than the limit"):
        read_positions(tmp_path / "a.xlsx", 10)


def test_an_oversized_workbook_and_an_archive_are_rejected(tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("anchors.csv", "id,x,y\n1,0,0\n")
    (path := tmp_path / "a.zip").write_bytes(archive.getvalue())
    with pytest.raises(InputError, match="ZIP archive"):
        read_positions(path, 10)
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit of 100 bytes"):
        read_positions(path, 10)
