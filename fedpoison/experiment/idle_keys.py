"""Keys that were given, and that the rest of the settings would leave without effect."""

from typing import TYPE_CHECKING

from fedpoison.errors import ConfigError

if TYPE_CHECKING:
    from fedpoison.experiment import Experiment


def check_heard(e: "Experiment") -> None:
    """Raise a ConfigError for the first such key."""
    if e.attack and "poisons" not in e.model_fields_set:
        raise ConfigError(
            f"attack {e.attack.title!r} has no attackers: give `poisons`, such as 5 or '20%'. For "
            "a run without any, give poisons = 0"
        )
