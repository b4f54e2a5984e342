"""How the honest data are shared among sources. A new way is one new file here."""

from fedpoison.data.partitions.base import Partition
from fedpoison.data.partitions.iid import IID
from fedpoison.settings import import_all

__all__ = ["IID", "Partition"]

import_all(__name__)
