"""Blocks of gradients from nodes, checked against what each may send."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor

from fedpoison.gradients import Dense, Gradients, Outer, Repeated, Stacked
from fedpoison.gradients.forms.features import Features
from fedpoison.strategies.flower import wire
from fedpoison.strategies.flower.arrays import numbers
from fedpoison.strategies.flower.replies import Refused, the_arrays
from fedpoison.training.reply import joined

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
    beside: Mapping[str, Tensor]  # an example of each part that a row may have

    def __post_init__(self) -> None:
        self.columns: dict[int, Tensor] = {}
        self._joined: tuple[list[int], Features] | None = None

    def parse(self, node: int, content: RecordDict, share: int) -> Block:
        dim, dtype = len(self.parameters), np.dtype(f"f{self.parameters.itemsize}")
        forms = [("rows",), ("row", "copies")]
        if self.outputs:
            forms.append(("residuals",) if node in self.columns else ("residuals", "columns"))
        beside = wire.named_as_parts(self.beside)
        arrays = the_arrays(content, forms, optional=beside)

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
        for key, like in beside.items():
            if key in arrays:
                block[key] = read(key, count, *like.shape, dtype=np.dtype(f"f{like.itemsize}"))
        if "columns" in arrays:
            block["columns"] = read("columns", dim // (self.outputs or 1), count)
        return {
            key: t if key == "copies" else t.to(self.parameters.device) for key, t in block.items()
        }

    def parts(self, blocks: Mapping[int, Block]) -> dict[str, Tensor]:
        """What goes beside the rows, with NaN for a node that left a part out."""
        each = [wire.parts_among(block) for block in blocks.values()]
        return joined(each, [*map(row_count, blocks.values())])

    def join(self, blocks: Mapping[int, Block]) -> Gradients:
        """In order, and with blocks of one form as one."""
        factored = {node: block for node, block in blocks.items() if "residuals" in block}
        dense = [block["rows"] for block in blocks.values() if len(block.get("rows", ()))]
        forms: list[Gradients] = [self._outer(factored)] if factored else []
        if dense:
            forms.append(Dense(torch.cat(dense)))
        forms += [Repeated(b["row"], int(b["copies"])) for b in blocks.values() if "row" in b]
        if len(forms) > 1:
            return Stacked(forms)
        return forms[0] if forms else Dense(self.parameters[None][:0])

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
