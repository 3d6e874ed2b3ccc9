"""The cells of a table, independent of the file format."""

from typing import NamedTuple

import pandas as pd


class Sheet(NamedTuple):
    """A header and the cells below it.

    Attributes:
        titles: The column titles.
        body: One column per title, with nulls for blanks, indexed by the file's row numbers.
        origin: The input's name.
        uses_semicolons: Whether semicolons separate the cells, so a point may separate thousands.
        is_graph: Whether the columns are a graph's attributes, which identify no node.
        comment_titles: Titles that the format defines as free text.
    """

    titles: list[str]
    body: pd.DataFrame
    origin: str
    uses_semicolons: bool = False
    is_graph: bool = False
    comment_titles: tuple[str, ...] = ()

    @property
    def column_noun(self) -> str:
        return "attribute" if self.is_graph else "column"
