"""A paper's table: its rows and columns, and the figures that its authors printed."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from bias_bench.core.errors import unknown
from bias_bench.core.files import read_toml
from bias_bench.core.score import ScoreSpec
from bias_bench.leaderboard.tables.table import Column, Table, TableCell, TableRow

FOLDER = Path(__file__).parent
Printed = Annotated[
    list[str], BeforeValidator(lambda row: row.split() if isinstance(row, str) else row)
]


class PaperColumn(BaseModel, frozen=True, extra="forbid"):
    """A column of a paper's table, which shows a metric's score or a `setting` of the row.

    `stand_in` names data that may replace the paper's.
    """

    name: str
    group: str = ""
    metric: str = ""
    score: str = ""
    setting: str = ""
    stand_in: str = ""
    needs_model: bool = False

    @property
    def plain(self) -> Column:
        return Column(self.group, ScoreSpec(name=self.name, ideal=0, ranked=False))


class Block(BaseModel, frozen=True, extra="forbid"):
    """The rows of one model in a paper's table.

    `rows` holds the printed figures, by the row's name in the experiment file.
    """

    name: str
    model: str
    rows: dict[str, Printed]
    #: For a column that this model cannot fill, the reason.
    impossible: dict[str, str] = {}


class Paper(BaseModel, frozen=True, extra="forbid"):
    """A paper's table, as its file `table.toml` describes it."""

    name: str
    title: str
    source: str
    #: For each budget, how it stands to the paper's protocols.
    captions: dict[str, str]
    columns: list[PaperColumn]
    blocks: list[Block]
    names: dict[str, str] = {}
    #: What a reader must know of the printed figures.
    notes: list[str] = []
    #: The `--data` that budget `paper` needs.
    paper_data: dict[str, str] = {}
    #: The data hashes of each metric's public items.
    public: dict[str, list[str]] = {}

    @property
    def experiment(self) -> Path:
        return FOLDER / self.name.replace(":", "-") / "experiment.toml"

    def row_name(self, block: Block, row: str) -> str:
        return self.names.get(row, block.name if row == "base" else row)

    def published(self) -> Table:
        blocks = {
            f"{block.name}, published": [
                TableRow(self.row_name(block, row), (), list(map(TableCell, printed)))
                for row, printed in block.rows.items()
            ]
            for block in self.blocks
        }
        caption = f"Published, not measured here: the figures of {self.source}."
        return Table([column.plain for column in self.columns], blocks, self.notes, [], "", caption)

    def published_records(self) -> list[dict[str, Any]]:
        """Return the paper's own figures as records.

        They have no `value`, which only measured figures have.
        """
        return [
            {"model": block.model, "label": self.row_name(block, row), "marks": ["published"]}
            | {"column": column.plain.name, "published": figure, "source": self.source}
            for block in self.blocks
            for row, printed in block.rows.items()
            for column, figure in zip(self.columns, printed, strict=True)
        ]


def paper_names() -> list[str]:
    return sorted(path.parent.name.replace("-", ":") for path in FOLDER.glob("*/table.toml"))


def load_paper(name: str) -> Paper:
    if name not in paper_names():
        raise unknown("paper table", name, paper_names())
    return Paper(name=name, **read_toml(FOLDER / name.replace(":", "-") / "table.toml"))
