"""The code that trains in a Flower app as an experiment does."""

import math
from collections.abc import Iterator
from pprint import pformat
from typing import Any

import torch

from fedpoison.experiment import Experiment
from fedpoison.settings import chain_of
from fedpoison.settings.component import has_users_code
from fedpoison.settings.keys import show
from fedpoison.strategies import Needs, Rule
from fedpoison.training.optimizer import OPTIMIZERS, Optimizer
from fedpoison.training.schedules import Constant

_NO_LINES = ("augment", "algorithm", "send", "constraint")
_DECIMALS = 2  # of a percentage


def written(e: Experiment) -> str:
    """A module with a `strategy` for the server, and `mods` and `train` for the clients."""
    imports = [
        "from itertools import islice",
        "",
        "import torch",
        "",
        *(["from fedpoison.clients.flower import momentum_mod"] if e.momentum else []),
        "from fedpoison.strategies.flower import RobustStrategy",
    ]
    if e.local and type(e.local.optimizer.schedule) is not Constant:
        imports.append("from fedpoison.training.schedules import Progress, Schedule")
    parts = imports[2 * bool(e.local and e.local.epochs) :], _server(e), _clients(e), _train(e)
    return "\n\n".join(filter(None, ("\n".join(part) for part in (_remarks(e), *parts))))


def _remarks(e: Experiment) -> Iterator[str]:
    """Each is one line, whatever a user has called a thing."""
    others = {key: getattr(e, key) for key in _NO_LINES}
    others |= {f"local.{key}": getattr(e.local, key, None) for key in ("proximal", "clip")}
    said = [f"The model is {show(e.model)}, with {e.task.dim:,} parameters."]
    said += [f"Add this yourself: {key} = {show(value)}." for key, value in others.items() if value]
    if has_users_code(e.rule):
        said.append("In place of the rule's name, give your own rule.")
    if e.rule.server_data:
        said.append("The rule needs data on the server: see `evaluate` in docs/flower.md.")
    if not e.sources:
        said.append("In the simulation each datum was a client.")
    return (f"# {' '.join(line.split())}" for line in said)


def _server(e: Experiment) -> Iterator[str]:
    keywords: dict[str, Any] = {"optimizer": _table(e.optimizer)}
    if type(e.optimizer.schedule) is not Constant:
        keywords["rounds"] = e.rounds
    if e.method.ridge:
        keywords["ridge"] = e.method.ridge
    if Needs.SIZES in e.rule.needs:
        keywords["sizes"] = "claimed"
    if e.sources and e.sampled:
        keywords["fraction_train"] = math.ceil(1e4 * e.population.rows / e.population.total) / 1e4
    yield f"# On the server: strategy.start(grid, arrays, num_rounds={e.rounds})"
    yield "strategy = RobustStrategy("
    yield f"    {show(_with_shares(e.rule, e.population.rows))!r},"
    yield from (f"    {key}={value!r}," for key, value in keywords.items())
    yield ")"


def _table(optimizer: Optimizer) -> dict[str, Any]:
    schedule = (
        {} if type(optimizer.schedule) is Constant else {"schedule": show(optimizer.schedule)}
    )
    return {"name": optimizer.name, "lr": optimizer.lr, **optimizer.options, **schedule}


def _with_shares(rule: Rule, rows: int) -> Rule:
    """So that f follows the number of clients, where a share gives the same count."""
    changes: dict[str, Any] = {}
    if f := getattr(rule, "f", None):
        changes["f"] = f"{math.floor(100 * 10**_DECIMALS * f / rows) / 10**_DECIMALS:g}%"
    if len(chain_of(rule)) > 1:
        changes[rule.wraps] = _with_shares(getattr(rule, rule.wraps), rows)
    if has_users_code(rule) or (shared := rule.replace(**changes)).for_rows(rows) != rule:
        return rule
    return shared


def _clients(e: Experiment) -> Iterator[str]:
    yield "# On each client: ClientApp(mods=mods), whose train function calls `train`"
    yield f"mods = [momentum_mod({e.momentum!r})]" if e.momentum else "mods = []"
    normalization = e.task.normalization(e.seed)
    if normalization is None:
        return
    yield "\n# Every input, in training and in use, becomes (input - MEAN) / STD."
    shape = e.data.shape if len(e.data.fields) == 1 else (e.data.width,)
    for name, values in zip(("MEAN", "STD"), normalization, strict=True):
        numbers = _rounded(_short(values.view(shape)).tolist())
        yield f"{name} = torch.tensor({pformat(numbers, width=80, compact=True)})"


def _short(values: torch.Tensor) -> torch.Tensor:
    """With one number along each axis on which they are all equal."""
    for axis in range(values.ndim):
        first = values.narrow(axis, 0, 1)
        values = first if (values == first).all() else values
    return values


def _rounded(numbers: Any) -> Any:
    return [*map(_rounded, numbers)] if isinstance(numbers, list) else float(f"{numbers:.7g}")


def _train(e: Experiment) -> Iterator[str]:
    local, size = e.local, f"{e.batch} data" if e.batch and e.sources else "all of its data"
    inputs = "(inputs - MEAN) / STD" if e.normalize else "inputs"
    is_summed = not local and e.local_steps > 1
    yield "\ndef train(model, batches, loss, round):"
    yield f'    """`batches` is shuffled, with {size} in each, and `loss` takes their mean."""'
    if is_summed:
        yield "    start = torch.nn.utils.parameters_to_vector(model.parameters()).detach()"
    yield from (f"    {line}" for line in _local_optimizer(e))
    if local and local.epochs:
        yield f"    for inputs, labels in {_repeated(local.epochs)}:"
    else:
        steps = local.steps if local else e.local_steps
        yield f"    for inputs, labels in islice({_repeated(steps or 1)}, {steps}):"
    yield "        optimizer.zero_grad()"
    yield f"        loss(model({inputs}), labels).backward()"
    yield "        optimizer.step()"
    if is_summed:
        yield "    end = torch.nn.utils.parameters_to_vector(model.parameters()).detach()"
        yield f"    summed = start - (start - end) / {e.method.local_lr!r}  # of the gradients"
        yield "    torch.nn.utils.vector_to_parameters(summed, model.parameters())"


def _repeated(times: int) -> str:
    return f"(batch for _ in range({times}) for batch in batches)" if times > 1 else "batches"


def _local_optimizer(e: Experiment) -> Iterator[str]:
    if e.local is None:
        if e.local_steps == 1:
            yield "# At this rate the model changes by its gradient. The server has the real one."
        rate = e.method.local_lr if e.local_steps > 1 else 1.0
        yield f"optimizer = torch.optim.SGD(model.parameters(), lr={rate!r})"
        return
    own, lr = e.local.optimizer, repr(e.local.optimizer.lr)
    if type(own.schedule) is not Constant:
        yield f"progress = Progress(first_rate={lr}, round=round, rounds={e.rounds})"
        lr = f"Schedule.resolve({show(own.schedule)!r}).rate(progress)"
    kind = own.own.__name__ if own.own else f"torch.optim.{OPTIMIZERS[own.name].__name__}"
    options = "".join(f", {key}={value!r}" for key, value in own.options.items())
    yield f"optimizer = {kind}(model.parameters(), lr={lr}{options})"
