"""How to read each kind of figure."""

import re

_LINES = "A line is the mean over seeds, and its band is the 95% interval of that mean."
_SHIFT = "the distance from the aggregate to the honest rows' mean"
_CAPTIONS = {
    "figure": f"{_LINES} A cross on the frame marks a cell in which a seed diverged.",
    "heat-map": (
        "Each rule under each attack, with the 95% interval under the mean. Darker is worse. The "
        "last column is a rule's worst case, which is the number to report."
    ),
    "curves": f"Training under each attack, round by round. {_LINES}",
    "distance": (
        f"The shift under each attack: {_SHIFT}, as a moving average. A small shift can "
        "do great harm if it keeps its direction."
    ),
    "weight": (
        "For each attack, the attackers' share of the rule's weight, and beside it the shift: "
        f"{_SHIFT}. No weight does not mean no harm. A row that is trimmed away still pushes an "
        "honest row out at the other end, and that shows only in the shift."
    ),
    "backdoor": (
        "Above, the share of poisoned test inputs that get the attackers' label. Below, the "
        f"accuracy on clean ones, in which a good backdoor does not show. {_LINES}"
    ),
    "triggers": "Some test inputs as each attack marks them, with the label that it wants.",
    "poisons": "The first of the data that the attackers added, with their labels.",
    "trace": (
        "Each row's length and direction, the attackers' share of the rule's weight and, if it was "
        f"noted, the shift: {_SHIFT}. A cosine of −1 points against the honest rows. Attackers "
        "with no weight can still shift a rule that trims."
    ),
    "rejections": (
        "A line for each source and a column for each round, with the attackers on top. Orange is "
        "a poison that got through, and blue an honest row that was thrown away."
    ),
    "sources": (
        "How many data of each class each source holds and, where there are boxes, how the trained "
        "model's accuracy varies from source to source."
    ),
}


def caption(name: str) -> str:
    """For a figure's file, such as `curves-2`."""
    return _CAPTIONS.get(re.sub(r"-\d+$", "", name), _CAPTIONS["figure"])
