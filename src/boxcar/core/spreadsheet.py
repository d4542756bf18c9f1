"""Cells of a CSV file."""


def as_text(cell: str) -> str:
    """Escapes a cell that a spreadsheet would run as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula else cell
