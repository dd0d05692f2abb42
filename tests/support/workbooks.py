"""A writer of minimal OpenDocument spreadsheets."""

import io
import zipfile

MIME_TYPE = "application/vnd.oasis.opendocument.spreadsheet"
NAMESPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "table", "text", "manifest")
)


def format_ods_cell(value):
    if value is None:
        return "<table:table-cell/>"
    attributes = 'value-type="string"' if isinstance(value, str) else f'value-type="float" office:value="{value}"'
    return f"<table:table-cell office:{attributes}><text:p>{value}</text:p></table:table-cell>"


def encode_ods(rows):
    """Return an .ods file with one sheet, which ends in a million repeated empty rows as LibreOffice's do."""
    body = "".join(f"<table:table-row>{''.join(map(format_ods_cell, row or [None]))}</table:table-row>" for row in rows)
    body += (
        '<table:table-row table:number-rows-repeated="1048000">'
        '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
    )
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", MIME_TYPE)
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {NAMESPACES}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {NAMESPACES}><office:body><office:spreadsheet>"
            f'<table:table table:name="Sheet1">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return data.getvalue()
