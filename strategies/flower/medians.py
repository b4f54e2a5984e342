"""What clients say of their own training or tests."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from flwr.app import MetricRecord, RecordDict

from fedpoison.strategies.flower.replies import as_float


def medians(contents: Collection[RecordDict], but: str) -> MetricRecord:
    """Of each metric that most replies give, as finite numbers of one length."""
    given = defaultdict(list)
    for content in contents:
        told = {k: v for record in content.metric_records.values() for k, v in record.items()}
        for key, value in told.items():
            values = np.array(
                [*map(as_float, value)] if isinstance(value, list) else as_float(value)
            )
            if key != but and np.isfinite(values).all():
                given[key, values.shape].append(values / 2)  # so that no midpoint overflows
    common = {key: halves for (key, _), halves in given.items() if 2 * len(halves) > len(contents)}
    return MetricRecord(
        {key: (2 * np.median(values, axis=0)).tolist() for key, values in common.items()}
    )
