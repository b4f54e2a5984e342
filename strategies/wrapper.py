"""Rules that leave the averaging to another rule."""

from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator

from fedpoison.strategies.context import Needs
from fedpoison.strategies.rule import Rule
from fedpoison.strategies.rules.mean import Mean


class Wrapper(Rule):
    """It calls `then`, the next link of a chain, and needs all that that link does."""

    wraps = "then"
    adds_needs: ClassVar[Needs] = Needs.NOTHING
    then: Annotated[Rule, BeforeValidator(Rule.resolve)] = Mean()

    def check(self, n: int) -> None:
        self.then.check(n)

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return self.adds_needs | self.then.needs

    @property
    def server_data(self) -> int:
        return self.then.server_data

    @property
    def _assumed_f(self) -> int | None:
        return self.then._assumed_f

    @property
    def _weighs_by_size(self) -> bool:
        return self.then._weighs_by_size

    def with_default_f(self, poisons: int) -> Self:
        return self._around(self.then.with_default_f(poisons))

    def fitted_to(self, n: int) -> Self:
        return self._around(self.then.fitted_to(n))

    def _around(self, then: Rule) -> Self:
        return self if then is self.then else self.replace(then=then)
