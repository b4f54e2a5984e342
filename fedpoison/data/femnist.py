"""FEMNIST: handwritten characters by writer (Caldas et al., 2018, from NIST's database 19)."""

from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fedpoison.data.downloads import downloading
from fedpoison.data.from_files import FromFiles
from fedpoison.data.images import data_root
from fedpoison.errors import ConfigError, cause_of
from fedpoison.settings import PositiveCount, Settings
from fedpoison.support.files import atomic

_ON_THE_HUB = "flwrlabs/femnist"
_COLUMNS = ["image", "writer_id", "character"]
_CHARACTERS = 62


class _Keys(Settings):
    writers: PositiveCount | None = None

    @classmethod
    def label(cls) -> str:
        return "femnist"


class FEMNIST(FromFiles):
    """Handwritten digits and letters, with a source for each writer. `writers` keeps the first few.

    Pixels are in [0, 1], and a fifth of each writer's images are the test set.
    """

    name = "femnist"
    Keys = _Keys

    @property
    def outputs(self) -> int:
        return _CHARACTERS

    @classmethod
    def files(cls, keys: _Keys) -> list[Path]:
        folder = data_root() / "femnist"
        if not any(folder.rglob("*.parquet")):
            with downloading(folder):
                if not any(folder.rglob("*.parquet")):
                    _download(folder)
        return sorted(folder.rglob("*.parquet"))

    @classmethod
    def read(cls, keys: _Keys, files: list[Path]) -> dict[str, Any]:
        try:
            table = pd.concat(pd.read_parquet(file, columns=_COLUMNS) for file in files)
            table = table[table["writer_id"].isin(sorted(set(table["writer_id"]))[: keys.writers])]
            images = [Image.open(BytesIO(cell["bytes"])).convert("L") for cell in table["image"]]
            pixels = np.array(images, np.float32)[:, None]
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = cause_of(error).splitlines()[0]
            raise ConfigError(f"{files[0].parent} holds no whole FEMNIST ({cause})") from None
        pixels /= 255
        return {"inputs": pixels, "labels": table["character"], "groups": table["writer_id"]}


def _download(folder: Path) -> None:
    cure = f"Or put the Parquet files of Hugging Face's {_ON_THE_HUB} in {folder}"
    if find_spec("datasets") is None:
        raise ConfigError(f"downloading FEMNIST needs: pip install 'fedpoison[datasets]'. {cure}")
    from datasets import load_dataset

    try:
        with atomic(folder / "femnist.parquet") as file:
            load_dataset(_ON_THE_HUB, split="train").to_parquet(file)
    except OSError as error:
        raise ConfigError(
            f"FEMNIST could not be downloaded ({error}). Go online once. {cure}"
        ) from None
