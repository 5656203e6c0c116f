"""The cells of an Excel workbook, as text."""

import zipfile
from pathlib import Path
from typing import Any

from bias_bench.core.errors import InputError, cause_of
from bias_bench.core.files import MAX_FILE_BYTES

SUFFIXES = (".xlsx", ".xlsm")
MAX_ROWS, MAX_COLUMNS = 1_048_576, 1000
#: A sheet's rows that hold anything, each with its number.
Grid = list[tuple[int, list[str]]]


def read_sheets(path: Path) -> dict[str, Grid]:
    """Return the visible sheets that hold anything.

    A formula gives the value that was saved with it.
    """
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                limit = MAX_FILE_BYTES // 10**6
                raise InputError(f"{path} unpacks to over the limit of {limit} MB. Split it.")
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        try:
            sheets = (
                worksheet for worksheet in book.worksheets if worksheet.sheet_state == "visible"
            )
            return {sheet.title: grid for sheet in sheets if (grid := _grid(path, sheet))}
        finally:
            book.close()
    except InputError:
        raise
    except Exception as error:
        cause = cause_of(error)
        raise InputError(f"Cannot read {path}: {cause}. Save it again as .xlsx.") from None


def _grid(path: Path, sheet: Any) -> Grid:
    # Some programs write a wrong size, which would cut the sheet short.
    sheet.reset_dimensions()
    grid = []
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > MAX_ROWS or any(cell.value is not None for cell in row[MAX_COLUMNS:]):
            limit = f"{MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns"
            raise InputError(f"{path} is over the limit of {limit}. Split it.")
        if error := next((cell.value for cell in row if cell.data_type == "e"), None):
            raise InputError(f"{path}, row {number}: a cell holds the error {error}. Correct it.")
        cells = ["" if cell.value is None else _text(cell.value) for cell in row[:MAX_COLUMNS]]
        if "".join(cells).strip():
            grid.append((number, cells))
    return grid


def _text(value: object) -> str:
    """Return a cell's text, without the escape that Excel writes for a carriage return."""
    return str(value).replace("_x000D_", "")
