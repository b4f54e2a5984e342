"""Blocks of gradients from nodes, checked against what each may send."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor

from fedpoison.gradients import Dense, Gradients, Outer, Repeated, Stacked
from fedpoison.gradients.forms.features import Features
from fedpoison.strategies.flower.arrays import numbers
from fedpoison.strategies.flower.replies import Refused, the_arrays

Block = dict[str, Tensor]


def row_count(block: Block) -> int:
    """However the block stores its rows."""
    return int(block["copies"]) if "copies" in block else len(next(iter(block.values())))


@dataclass
class Reader:
    """`outputs` is the width of a factored reply's residuals, or None if none may come.

    Where features are `fixed`, a node sends them once, and they are kept here.
    """

    parameters: Tensor
    outputs: int | None
    fixed: bool
    beside: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # what each row may have

    def __post_init__(self) -> None:
        self.columns: dict[int, Tensor] = {}
        self._joined: tuple[list[int], Features] | None = None

    def parse(self, node: int, content: RecordDict, share: int) -> Block:
        dim, dtype = len(self.parameters), np.dtype(f"f{self.parameters.itemsize}")
        forms = [("rows",), ("row", "copies")]
        if self.outputs:
            forms.append(("residuals",) if node in self.columns else ("residuals", "columns"))
        arrays = the_arrays(content, forms, optional=self.beside)

        def read(key: str, *shape: int | None, dtype: np.dtype = dtype) -> Tensor:
            def fits(found: tuple[int, ...]) -> bool:
                pairs = zip(shape, found, strict=False)
                return len(found) == len(shape) and all(n in (None, m) for n, m in pairs)

            return torch.from_numpy(numbers(key, arrays[key], dtype.__eq__, fits).copy())

        if "rows" in arrays:
            block = {"rows": read("rows", None, dim)}
        elif "row" in arrays:
            block = {"row": read("row", dim), "copies": read("copies", 1, dtype=np.dtype("i8"))}
        else:
            kept = self.columns.get(node)
            block = {
                "residuals": read(
                    "residuals", None if kept is None else kept.shape[1], self.outputs
                )
            }
        count = row_count(block)
        if not 0 <= count <= share:
            raise Refused(f"it has {count} rows, and its share is {share}")
        for key in self.beside.keys() & arrays.keys():
            block[key] = read(key, count, *self.beside[key], dtype=np.dtype("f8"))
        if "columns" in arrays:
            block["columns"] = read("columns", dim // (self.outputs or 1), count)
        return {
            key: t if key == "copies" else t.to(self.parameters.device) for key, t in block.items()
        }

    def column(self, blocks: Mapping[int, Block], key: str) -> Tensor | None:
        """What goes beside the rows, with NaN for a node that left it out."""
        if not any(key in block for block in blocks.values()):
            return None
        shapes = {node: (row_count(block), *self.beside[key]) for node, block in blocks.items()}
        missing = partial(self.parameters.new_full, fill_value=torch.nan, dtype=torch.float64)
        return torch.cat([b[key] if key in b else missing(shapes[n]) for n, b in blocks.items()])

    def join(self, blocks: Mapping[int, Block]) -> Gradients:
        """In order, and with blocks of one form as one."""
        factored = {node: block for node, block in blocks.items() if "residuals" in block}
        dense = [block["rows"] for block in blocks.values() if "rows" in block]
        joined: list[Gradients] = [self._outer(factored)] if factored else []
        if dense or not blocks:
            joined.append(Dense(torch.cat(dense) if dense else self.parameters[None][:0]))
        joined += [Repeated(b["row"], int(b["copies"])) for b in blocks.values() if "row" in b]
        return Stacked(joined) if joined[1:] else joined[0]

    def _outer(self, blocks: Mapping[int, Block]) -> Outer:
        residuals = torch.cat([block["residuals"] for block in blocks.values()])
        if self._joined and self._joined[0] == list(blocks):
            return Outer(residuals, self._joined[1])
        parts = [block.get("columns", self.columns.get(node)) for node, block in blocks.items()]
        columns = torch.cat(parts, dim=1)  # type: ignore[arg-type]
        features = Features(columns.T)
        if self.fixed:
            self._joined = list(blocks), features
            sizes = [len(block["residuals"]) for block in blocks.values()]
            self.columns |= zip(blocks, columns.split(sizes, dim=1), strict=True)
        return Outer(residuals, features)
