"""`fedpoison check`"""

from fedpoison.checking.cases import Broken
from fedpoison.checking.verdict import judged
from fedpoison.cli.output import console
from fedpoison.errors import ClientError
from fedpoison.settings import parsing


def check(rule: str, rounds: int) -> bool:
    """Whether the rule keeps its contract."""
    verdict = judged(parsing.value(rule), rounds)
    console.print(str(verdict))
    if verdict.findings[0].fault:
        return False
    try:
        console.print(
            f"κ ≥ {verdict.kappa:.3g}, a lower bound: the largest ‖answer − honest mean‖² over the "
            "honest variance that a search found. Lower is better: `fedpoison check cwtm` gives a "
            "baseline."
        )
    except (Broken, ClientError) as fault:
        console.print(f"FAILED   in the search for κ: {fault}")
        return False
    return verdict.holds
