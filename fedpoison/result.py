"""What a run leaves behind."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fedpoison.data import Samples
from fedpoison.data.pictures import are_images, pictures
from fedpoison.data.source_names import source_numbers
from fedpoison.errors import ConfigError, counted
from fedpoison.models.recipe import Recipe
from fedpoison.support.files import atomic

Status = Literal["converged", "unconverged", "diverged", "undelivered", "outdated", "measured"]
POISON_FILES = (".csv", ".parquet", ".npz", ".png")
_PICTURED = 400


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """`history` has a row for each round, from round 0, which is where training started.

    At data level, `poisons` holds the attackers' fixed data, or those of their last round.
    `sources` has a row for each source: its `size`, its count of each class, and the trained
    model's `accuracy` for it. If the rule rejects rows, `rejections` has a row for each `round`
    and `source` in it: whether it is an `attacker`, was `attacking`, and was `rejected`.
    `triggered` holds the first few data that `attack_success` was last measured on. With
    `trace=True`, `trace` has the rows of `rejections`, each with the `norm` of what was sent, its
    `cosine` with the honest mean, and its `weight` in the aggregate.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=200, dim=5)", model="logistic", rounds=9)
        >>> result = fp.run(small)
        >>> result.rounds, result.parameters.shape, list(result.metrics)
        (9, torch.Size([5]), ['error'])
    """

    status: Status
    metrics: dict[str, float]
    untrained: dict[str, float] = field(repr=False)
    parameters: Tensor = field(repr=False)
    history: pd.DataFrame = field(repr=False)
    poisons: Samples | None = field(default=None, repr=False)
    sources: pd.DataFrame | None = field(default=None, repr=False)
    rejections: pd.DataFrame | None = field(default=None, repr=False)
    triggered: Samples | None = field(default=None, repr=False)
    trace: pd.DataFrame | None = field(default=None, repr=False)
    _recipe: Recipe | None = field(default=None, repr=False)

    @property
    def rounds(self) -> int:
        """The number of rounds that were run."""
        return int(self.history.index[-1])

    def _repr_html_(self) -> str:
        values = pd.DataFrame(
            {"trained": self.metrics, "untrained": self.untrained}, [*self.metrics]
        )
        status = "ran all its rounds" if self.status == "unconverged" else self.status
        table = values.to_html(na_rep="", float_format="{:.4g}".format)
        return f"<p>A run of {counted(self.rounds, 'round')}: {status}.</p>{table}"

    def module(self, model: Any = None, *, source: int | str | None = None) -> nn.Module:
        """The trained model, as a new module on the CPU in eval mode.

        A stored run holds no code, so if its model was your own, pass that as `model`. Where
        sources have models of their own, `source` gives one's name or number.
        """
        return self._made().module(self.parameters, model, self._numbered(source))

    def state_dict(self, *, source: int | str | None = None) -> dict[str, Tensor]:
        """The module's. A stored run of your own model lacks the frozen weights it came with."""
        recipe = self._made()
        if recipe.model is None and recipe.shapes:
            return recipe.state_dict(self.parameters, self._numbered(source))
        return self.module(source=source).state_dict()

    def _numbered(self, source: int | str | None) -> int | None:
        if source is None:
            return None
        if self.sources is None:
            raise ConfigError("this run has no `sources`")
        names = [] if isinstance(self.sources.index, pd.RangeIndex) else [*self.sources.index]
        return source_numbers([source], names, len(self.sources))[0]

    def _made(self) -> Recipe:
        if self._recipe is None:
            raise ConfigError("this run trained no model")
        return self._recipe

    def export_poisons(self, path: str | Path) -> Path:
        """As columns x1, x2, … and y of a .csv or .parquet file, or arrays x and y of an .npz.

        A .png shows the first 400, if they are images.
        """
        path = Path(path)
        suffix = path.suffix.lower()
        if self.poisons is None:
            raise ConfigError("this run has no poisoned data: it needs poisons and level = 'data'")
        if suffix not in POISON_FILES:
            raise ConfigError(f"poisons go to a .csv, .parquet, .npz or .png file, not {path.name}")
        if suffix == ".png":
            return _draw(self.poisons.part(0, _PICTURED), self._made().data.value.shape, path)
        x, y = self.poisons.inputs.double().numpy(), self.poisons.labels.numpy()
        labels = {"y": y} if y.ndim == 1 else _numbered("y", y)
        table = pd.DataFrame(_numbered("x", x) | labels)
        with atomic(path) as file:
            if suffix == ".npz":
                np.savez(file, x=x, y=y)
            else:
                (table.to_csv if suffix == ".csv" else table.to_parquet)(file, index=False)
        return path


def _numbered(letter: str, values: np.ndarray) -> dict[str, np.ndarray]:
    columns = values.reshape(len(values), -1).T
    return {f"{letter}{place}": column for place, column in enumerate(columns, 1)}


def _draw(poisons: Samples, shape: tuple[int, ...], path: Path) -> Path:
    from torchvision.utils import save_image  # slow to import

    if not are_images(shape):
        raise ConfigError(f"inputs of shape {shape} are no images: export the poisons as a table")
    with atomic(path) as file:
        images = torch.from_numpy(pictures(poisons, shape)).movedim(3, 1)
        save_image(images, file, "png", nrow=min(20, len(images)))
    return path
