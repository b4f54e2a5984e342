"""Built-in components that tests loop over."""

from fedpoison.clients import Attack, Backdoor
from fedpoison.strategies import Rule

ATTACKS_ON_ANY_DATA = {
    name
    for name, attack in Attack.built_in().items()
    if name not in ("optimal", "auto", "mixed", "gradient-cancelling")
    and not issubclass(attack, Backdoor)
}
RULES = [
    name.replace("deepsight", "deepsight(samples=9, draws=1)") for name in sorted(Rule.built_in())
]
