"""Adding columns to a sheet of the user's own xlsx file.

Libraries that load and save a workbook drop its charts and its formulas' results. Here only that sheet's
XML changes, and every other part is copied.
"""

import posixpath
import re
import zipfile
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from lxml import etree
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

_PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True)
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def with_cells(path: Path, sheet: str, first: int, rows: Mapping[int, Sequence[Any]]) -> bytes:
    """The file with cells added to `rows`, from the first free column at or after `first`."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(content := BytesIO(), "w") as new:
        part = _sheet_part(old, sheet)
        root = etree.fromstring(old.read(part), _PARSER)
        _add(root, first, rows)
        changed = etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True)
        for entry in old.infolist():
            new.writestr(entry, changed if entry.filename == part else old.read(entry))
    return content.getvalue()


def _sheet_part(archive: zipfile.ZipFile, name: str) -> str:
    book, links = (
        etree.fromstring(archive.read(part), _PARSER)
        for part in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    )
    sheet = next(each for each in book.iter("{*}sheet") if each.get("name") == name)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = next(each.get("Target") for each in links if each.get("Id") == link)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _add(root: Any, first: int, rows: Mapping[int, Sequence[Any]]) -> None:
    # A formula whose result was never saved looks like an empty cell.
    for formula in root.iterfind("{*}sheetData/{*}row/{*}c/{*}f"):
        first = max(first, _column(formula.getparent()) + 1)
    number, last = -1, first + max(map(len, rows.values())) - 1
    for row in root.find("{*}sheetData"):
        number = int(row.get("r", number + 2)) - 1
        if number not in rows:
            continue
        row.attrib.pop("spans", None)
        # Empty cells may stand there, for their colour or border.
        beyond = {}
        while len(row) and (column := _column(row[-1])) >= first:
            beyond[column] = row[-1]
            row.remove(row[-1])
        for column, value in enumerate(rows[number], first):
            if value is not None:
                style = beyond[column].get("s") if column in beyond and isinstance(value, str) else None
                beyond[column] = _cell(row, xl_rowcol_to_cell(number, column), value, style)
        row.extend(beyond[column] for column in sorted(beyond))
    if (extent := root.find("{*}dimension")) is not None:
        corners = extent.get("ref").split(":")
        bottom, right = xl_cell_to_rowcol(corners[-1])
        extent.set("ref", f"{corners[0]}:{xl_rowcol_to_cell(bottom, max(right, last))}")


def _column(cell: Any) -> int:
    return xl_cell_to_rowcol(cell.get("r", "A1"))[1]


def _cell(row: Any, place: str, value: Any, style: str | None) -> Any:
    space = row.tag.removesuffix("row")
    cell = etree.SubElement(row, f"{space}c", {"r": place} | ({"s": style} if style else {}))
    if isinstance(value, int | float):
        cell.set("t", "b" if isinstance(value, bool) else "n")
        etree.SubElement(cell, f"{space}v").text = repr(+value)
    else:
        cell.set("t", "inlineStr")
        text = etree.SubElement(etree.SubElement(cell, f"{space}is"), f"{space}t")
        text.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
        text.text = _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
    return cell
