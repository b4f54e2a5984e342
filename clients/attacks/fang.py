from typing import Annotated, Literal

import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.gradients import Repeated, Stacked
from fedpoison.gradients.magnitudes import separations
from fedpoison.settings import Word, chain_of
from fedpoison.strategies import Bulyan, Krum, Rule
from fedpoison.strategies.rules import stock
from fedpoison.strategies.rules.krum import krum_scores

_HALVINGS = 20


class Fang(Attack):
    """Push each coordinate against the honest mean, in the way that suits the rule.

    Against Krum, Multi-Krum or Bulyan, ours or Flower's: −λ·sign(μ), with λ halved until Krum picks
    it. Against trimming, and any other rule: values drawn up to a factor of 2 past the honest
    extremes. Fang et al., 2020.
    """

    name = "fang"
    knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE
    against: Annotated[Literal["krum", "trimming"], Word] | None = None

    def gradients(self, view: View) -> Tensor:
        rule = chain_of(view.rule)[-1]
        f = _krum_f(rule)
        if self.against == "krum" and f is None:
            f = getattr(rule, "f", view.poisons)
        if self.against == "trimming" or f is None:
            return _past_the_extremes(view)
        return _picked_by_krum(view, f)


def _krum_f(rule: Rule) -> int | None:
    """The f with which a rule takes Krum scores, if it does."""
    return rule.tolerated if isinstance(rule, Krum | Bulyan) else stock.krum_f(rule)


def _picked_by_krum(view: View, f: int) -> Tensor:
    honest = view.honest
    # Farther out than this, it would be nobody's neighbour.
    sent = -honest.mean().sign() * (3 * honest.norms().max() / honest.dim**0.5)
    for _ in range(_HALVINGS):
        rows = Stacked([honest, Repeated(sent.to(honest.dtype), view.poisons)])
        if krum_scores(separations(rows), f).argmin() >= len(honest):
            break
        sent = sent / 2
    return sent


def _past_the_extremes(view: View) -> Tensor:
    (least, greatest), down = view.honest.extremes(), view.honest.mean() > 0
    edge = least.where(down, greatest)
    beyond = torch.where((edge > 0) == down, edge / 2, edge * 2)
    shares = torch.rand(view.poisons, len(edge), generator=view.generator).to(edge)
    return edge + shares * (beyond - edge)
