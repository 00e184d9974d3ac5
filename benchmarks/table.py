"""Prints figures as a Markdown table, which reads well in a terminal and in the docs."""

from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_table(title: str, rows: dict[str, dict[str, str]]) -> None:
    """`rows` maps each row's label to its cells, by column."""
    columns = list(next(iter(rows.values())))
    table = Table("", *(Column(column, justify="right") for column in columns), box=box.MARKDOWN)
    for label, cells in rows.items():
        table.add_row(label, *(cells.get(column, "") for column in columns))
    print(f"\n{title}")
    Console(width=160).print(table)
