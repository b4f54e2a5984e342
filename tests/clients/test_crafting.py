"""Poisoned data for any model: closed forms, matching, and gradient cancelling."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.image import imread
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import fedpoison as fp
from fedpoison.clients import Inversion
from fedpoison.clients.tools.pulls import balance
from fedpoison.data import Arrays, Samples
from fedpoison.data.bounds import Bounds
from fedpoison.gradients import Dense
from fedpoison.models import Model
from fedpoison.models.backward.traced import Traced, traced
from fedpoison.strategies import Rule

CPU, FREE = torch.device("cpu"), Bounds()
LINEAR = {
    "glm": 2,
    "glm(link=probit)": 2,
    "relu": 2,
    "robust-regression": None,
    "robust-regression(loss=huber)": None,
    "softmax": 4,
}


def blobs(classes=3, count=90, shape=(6,), seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count + 30, *shape))
    scores = x.reshape(len(x), -1) @ rng.standard_normal((np.prod(shape), classes or 1))
    y = scores.argmax(1) if classes else scores[:, 0]
    return Arrays(inputs=x[30:], labels=y[30:], test_inputs=x[:30], test_labels=y[:30])


def by_autograd(learner, parameters, samples):
    def losses(at):
        return learner.losses(learner.scores(at, samples.inputs), samples.labels)

    return torch.autograd.functional.jacobian(losses, parameters)


def experiment(**changes):
    settings = {"data": blobs(), "model": "mlp(width=5)", "rounds": 3, "dtype": "float64"}
    return fp.Experiment(**settings | {"poisons": 4} | changes)


@pytest.mark.parametrize("name", LINEAR)
def test_a_closed_form_finds_a_datum_for_any_datum_s_gradient(name):
    model, data = Model.resolve(name), blobs(LINEAR[name], 60)
    learner = model.build(data, 0, torch.float64, CPU)
    for seed, size in enumerate([0, 0.01, 0.5, 2]):
        generator = torch.Generator().manual_seed(seed)
        parameters = size * torch.randn(learner.dim, generator=generator).double()
        wanted = by_autograd(learner, parameters, learner.encode(data.load(0).train))
        found = model.closed_form(data)(parameters, wanted, FREE)
        got = learner.gradients(parameters, found).dense() if not size else None
        got = by_autograd(learner, parameters, found) if size else got
        wanted = wanted if size or name != "relu" else got  # autograd has its own subgradient
        assert ((got - wanted).norm(dim=1) <= 1e-6 * wanted.norm(dim=1) + 1e-14).all()


@pytest.mark.parametrize("name", LINEAR)
def test_no_random_datum_is_nearer_than_the_closed_form_s(name):
    model, data = Model.resolve(name), blobs(LINEAR[name], 3000, (2,))
    learner = model.build(data, 0, torch.float64, CPU)
    generator = torch.Generator().manual_seed(1)
    parameters = torch.randn(learner.dim, generator=generator).double()
    wanted = 2 * torch.randn(20, learner.dim, generator=generator).double()
    others = learner.gradients(parameters, learner.encode(data.load(0).train)).dense()
    wanted = 3 * others[:20] if name == "softmax" else wanted  # its nearest is only a near one
    found = model.closed_form(data)(parameters, wanted, FREE)
    gaps = (learner.gradients(parameters, found).dense() - wanted).norm(dim=1)
    slack = 0.2 * wanted.norm(dim=1) if name == "softmax" else 1e-4
    assert (gaps <= torch.cdist(wanted, others).amin(1) + slack).all()
    boxed = model.closed_form(data)(parameters, wanted, Bounds(box=0.1))
    assert boxed.inputs.abs().max() <= 0.1


@pytest.mark.parametrize("loss", ["tukey", "huber"])
def test_robust_regression_s_data_do_all_that_gradients_do(small, loss):
    run = small(model=f"robust-regression(loss={loss})", strategy="clipmean")
    through_data = fp.run(run.replace(level="data"))
    torch.testing.assert_close(through_data.parameters, fp.run(run).parameters)
    assert through_data.history["unrealised"].max() == 0


class Odd(nn.Module):
    """Attention and a recurrence, whose usual kernels have no second derivative."""

    def __init__(self):
        super().__init__()
        self.attention = nn.TransformerEncoderLayer(2, 1, 4, batch_first=True)
        self.lstm, self.scores = nn.LSTM(2, 3, batch_first=True), nn.Linear(3, 3)

    def forward(self, x):
        return self.scores(self.lstm(self.attention(x.view(len(x), 3, 2)))[0][:, -1])


def convolutional():
    return nn.Sequential(
        nn.Unflatten(1, (1, 2, 3)), nn.Conv2d(1, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(4, 3)
    )


def smooth():
    return nn.Sequential(nn.Linear(6, 4, bias=False), nn.Tanh(), nn.Linear(4, 3))


@pytest.mark.parametrize("model", ["softmax", "random-features(dim=4)", smooth, convolutional])
def test_traced_rows_and_their_derivatives_are_autograd_s(model):
    learner = Model.resolve(model).build(blobs(), 0, torch.float64, CPU)
    generator = torch.Generator().manual_seed(0)
    parameters, vector = torch.randn(2, learner.dim, generator=generator).double()
    some = blobs().load(0).train.part(0, 3)
    inputs = some.inputs.double().requires_grad_()

    def rows(x, sizes=None):
        return traced(learner, parameters, x, some.labels, learner.losses, sizes)

    def reductions(x):
        own, ends = rows(x), vector.abs() / 10
        dots = own.dots(vector)
        return own.squares(), dots, own.weighted_sum(dots), own.clamped_sum(-ends, ends)

    plain = by_autograd(learner, parameters, learner.encode(some))
    clamped = plain.clamp(-vector.abs() / 10, vector.abs() / 10).sum(0)
    expected = plain.square().sum(1), plain @ vector, plain @ vector @ plain, clamped
    torch.testing.assert_close(reductions(inputs), expected)
    torch.testing.assert_close(
        rows(inputs, [2, 1]).dense(), torch.stack([plain[:2].mean(0), plain[2]])
    )
    assert torch.autograd.gradcheck(reductions, inputs, fast_mode=True)


@pytest.mark.parametrize("ridge", [0, 0.05])
@pytest.mark.parametrize("name", ["mean", "geomed", "clipmean(radius=2)", "cwtm(f=6)", "cwmed"])
def test_a_rule_s_pulls_cancel_at_its_aggregate(name, ridge):
    generator, rule = torch.Generator().manual_seed(3), Rule.resolve(name)
    honest = torch.randn(35, 7, generator=generator).double() + ridge
    # Where poisons lie far out, the coordinate-wise rules' pulls are exact too.
    poisons = 50 * torch.randn(7, generator=generator).double().sign().expand(6, 7)
    point = rule(torch.cat([honest, poisons]))
    wanted = balance(rule, Dense(honest), 35 / 6, 6, point)
    pull = poisons.sum(0) if wanted.pull is None else wanted.pull(Traced.of(poisons))
    assert wanted.left(pull / 6).norm() < 1e-8
    assert wanted.left(-pull / 6).norm() > 0.1


@pytest.mark.parametrize(
    ("model", "classes"), [(smooth, 3), (convolutional, 3), ("mlp(width=5)", None)]
)
def test_matching_finds_data_with_another_datum_s_gradient(model, classes):
    run = experiment(data=blobs(classes), model=model, attack="mimic", rounds=1, level="data")
    result = fp.run(run.replace(poison_data={"inversion": "matching(steps=300)"}))
    assert result.history.loc[1, "inversion_error"] < 0.02
    moved = result.parameters - fp.run(run.replace(level="gradient")).parameters
    assert moved.norm() < 1e-3
    assert result.poisons.inputs.shape == (4, 6)


@pytest.mark.parametrize("sources", [None, 9])
def test_what_is_left_unmatched_is_recorded(sources):
    torch.manual_seed(0)
    module, target = smooth().double(), smooth()
    inversion = {"name": "matching", "steps": 30, "together": sources is None}
    run = experiment(
        model=module,
        attack={"name": "mpaf", "target": target.state_dict(), "scale": 0.01},
        level="data",
        poison_data={"box": 2, "inversion": inversion},
        sources=sources,
        rounds=1,
    )
    result = fp.run(run)
    poisons = result.poisons
    assert len(poisons) == (40 if sources else 4)
    assert poisons.inputs.abs().max() <= 2
    flat = [parameters_to_vector(own.parameters()).detach() for own in (module, target)]
    wanted = 0.01 * (flat[0] - flat[1]) / 0.1
    loss = nn.functional.cross_entropy(module(poisons.inputs), poisons.labels)
    got = parameters_to_vector(torch.autograd.grad(loss, [*module.parameters()]))
    error = float((got - wanted).norm() / wanted.norm())
    assert result.history.loc[1, "mean_inversion_error"] == pytest.approx(error)
    hasty = run.replace(poison_data={"box": 2, "inversion": inversion | {"steps": 1}})
    assert error < fp.run(hasty).history.loc[1, "mean_inversion_error"]


def test_cancelling_makes_its_target_the_least_squares_fit(small):
    target = np.linspace(-1, 1, 12)
    attack = {"name": "gradient-cancelling", "near": target, "distance": 0, "lr": 0.3}
    result = fp.run(small(strategy="mean", attack=attack, poisons=12, rounds=1))
    train, poisons = small().data.load(0).train, result.poisons
    x, y = torch.cat([train.inputs, poisons.inputs]), torch.cat([train.labels, poisons.labels])
    np.testing.assert_allclose(np.linalg.lstsq(x, y)[0], target, atol=1e-3)
    assert result.history.loc[1, "uncancelled"] < 1e-3


@pytest.mark.parametrize("strategy", ["mean", "geomed", "clipmean", "cwtm", "cwmed"])
def test_cancelling_stills_the_rule_at_the_target(strategy):
    torch.manual_seed(0)
    module = smooth().double()
    attack = {"name": "gradient-cancelling", "near": module, "distance": 0, "steps": 80}
    run = experiment(model=module, strategy=strategy, attack=attack, poisons=40, rounds=1)
    benign = fp.run(run.replace(attack="benign")).history.loc[1, "aggregate_norm"]
    share = 0.85 if strategy.startswith("cw") else 0.3  # these two need over 50 gradients
    assert fp.run(run).history.loc[1, "aggregate_norm"] < share * benign


def test_the_target_lies_up_the_gradient_from_a_clean_run():
    torch.manual_seed(0)
    module = smooth().double()
    clean = fp.run(experiment(model=module, poisons=0, rounds=20))
    trained, train = clean.module(), blobs().load(0).train
    loss = nn.functional.cross_entropy(trained(train.inputs.double()), train.labels)
    slope = parameters_to_vector(torch.autograd.grad(loss, [*trained.parameters()]))
    vector_to_parameters(clean.parameters + 0.5 * slope / slope.norm(), trained.parameters())

    def poisons(**attack):
        attack = {"name": "gradient-cancelling", "steps": 4, **attack}
        return fp.run(experiment(model=module, attack=attack, rounds=20)).poisons.inputs

    torch.testing.assert_close(poisons(), poisons(near=trained, distance=0))
    torch.testing.assert_close(poisons(), poisons(near=clean))


@pytest.mark.parametrize(
    "shared",
    [
        {},
        {"sources": 9, "momentum": 0.5, "strategy": "krum(f=2)"},
        {"sources": 10, "sampled": 3, "compromised": True, "rounds": 10},  # a round has no honest
    ],
)
def test_the_attackers_train_as_the_server_would_from_a_start_of_their_own(shared):
    def poisons(**attack):
        attack = {"name": "gradient-cancelling", "steps": 2, **attack}
        return fp.run(experiment(attack=attack, **shared)).poisons.inputs

    if "compromised" not in shared:
        clean = fp.run(experiment(poisons=0, **shared))
        assert torch.equal(poisons(know_start=True), poisons(near=clean))
    assert not torch.equal(poisons(know_start=True), poisons())


def normalised():
    return nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 3))


SETTINGS = [
    {"model": Odd, "strategy": "geomed", "dtype": "float32"},
    {"model": normalised, "sources": 9, "strategy": "clipmean"},
    {"batch": 30, "ridge": 0.01, "strategy": "cwmed", "attack_rounds": [2]},
    {"sources": 9, "sampled": 6, "compromised": True, "partition": "dirichlet(alpha=2)"},
    {"sources": 9, "sampled": 5, "placed": 1, "batch": 4, "momentum": 0.5, "strategy": "krum"},
    {"data": blobs(2), "loss": lambda scores, labels: (scores[:, 0] - labels).square()},
]
CRAFTED = [
    {"attack": "gradient-cancelling(steps=4)"},
    {"attack": "ipm", "level": "data", "poison_data": {"inversion": "matching(steps=4)"}},
    {
        "attack": "takeover",
        "level": "data",
        "poison_data": {"fixed": True, "inversion": "matching(steps=4, together=true)"},
    },
]


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("crafted", CRAFTED)
@pytest.mark.long
def test_crafted_poisons_go_with_other_settings(settings, crafted, device):
    run = experiment(**settings, **crafted)
    first, second = (fp.run(run, device=device) for _ in range(2))
    assert first.status == "unconverged"
    assert torch.equal(first.parameters, second.parameters)
    assert first.poisons.inputs.isfinite().all()
    assert not torch.equal(
        first.parameters, fp.run(experiment(**settings, attack="benign")).parameters
    )


def test_a_user_s_inversion_is_used_and_checked():
    class Silence(Inversion):
        count: int = 1
        named: float = 0

        def invert(self, wanted):
            return Samples(torch.zeros(self.count, 6), torch.full([self.count], self.named))

    def run(inversion):
        settings = {"attack": "ipm", "level": "data", "poison_data": {"inversion": inversion}}
        return fp.run(experiment(model="softmax", **settings))

    assert run(Silence()).history["inversion_error"].dropna().tolist() == pytest.approx([1] * 3)
    with pytest.raises(fp.ClientError, match="not 1 or 4 data with 6 features"):
        run(Silence(count=3))
    with pytest.raises(fp.ClientError, match=r"inversion 'Silence' failed .* label 7, which"):
        run(Silence(named=7))
    assert len(run(Silence()).poisons) == 4


def test_a_clean_run_that_diverges_is_no_success_for_the_defence(small):
    run = small(strategy="mean", attack="gradient-cancelling", optimizer={"lr": 1e100})
    with pytest.raises(fp.ClientError, match="clean run has diverged"):
        fp.run(run)


def test_an_infinite_row_is_not_realised():
    run = experiment(**CRAFTED[1] | {"attack": "non-finite(value=inf)"})
    assert fp.run(run).history["unrealised"].min() == 1


def test_a_comparison_takes_an_inversion():
    board = fp.compare(experiment(**CRAFTED[1]), ["mean"], seeds=1, jobs=1)
    assert board["attack"].tolist() == ["none", "none", "ipm"]


def test_several_labels_are_exported(tmp_path):
    x = np.random.default_rng(0).standard_normal((20, 6))
    data = Arrays(inputs=x, labels=2 * x[:, :3])
    result = fp.run(experiment(data=data, model=nn.Linear(6, 3), **CRAFTED[0]))
    table = pd.read_csv(result.export_poisons(tmp_path / "poisons.csv"))
    np.testing.assert_allclose(table[["y1", "y2", "y3"]], result.poisons.labels)


class Rounding(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2, 3)

    def forward(self, x):
        return self.table((x > 0).long()).sum(1)


TOKENS = Arrays(inputs=np.arange(40).reshape(10, 4) % 5, labels=np.arange(40).reshape(10, 4) % 5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": TOKENS, "model": "char-lstm", **CRAFTED[0]}, "no derivative"),
        ({"data": TOKENS, "model": "char-lstm", "attack": "ipm", "level": "data"}, "no derivative"),
        ({"model": Rounding, **CRAFTED[0]}, "no derivative"),
        ({"sources": 9, "local": {"steps": 2}, **CRAFTED[0]}, "cancels one gradient"),
        ({**CRAFTED[1], "poison_data": {"inversion": "closed-form"}}, "use 'matching'"),
        ({**CRAFTED[1], "level": "gradient"}, "inversion needs level = 'data'"),
        ({"model": nn.Sequential(nn.Linear(6, 3), nn.Hardsigmoid()), **CRAFTED[1]}, "no deriv"),
        ({"loss": nn.MultiMarginLoss(reduction="none"), **CRAFTED[0]}, "second derivative"),
        ({"attack": {"name": "gradient-cancelling", "near": [1.0]}}, "near has 1 values"),
        ({"attack": {"name": "takeover", "target": smooth()}}, "target lacks"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(fp.ConfigError, match=message):
        experiment(**changes)


def test_poisons_are_saved_and_shown_as_pictures(cli):
    run = experiment(data=blobs(shape=(1, 4, 5)), **CRAFTED[0])
    result = fp.run(run)
    sheet = imread(result.export_poisons("poisons.png"))
    first = result.poisons.inputs[0].view(4, 5)
    scaled = (first - first.min()) / (first.max() - first.min())
    np.testing.assert_allclose(sheet[2:6, 2:7, 0], scaled, atol=1 / 255)
    with pytest.raises(fp.ConfigError, match="are no images"):
        fp.run(experiment(**CRAFTED[0])).export_poisons("flat.png")

    Path("study.py").write_text(
        "from fedpoison.sweeps import Scenario, Sweep\n"
        "from tests.clients.test_crafting import CRAFTED, blobs\n"
        "def scenario(quick):\n"
        "    given = {'data': blobs(shape=(4, 5)), 'model': 'mlp', 'poisons': 2, 'rounds': 2}\n"
        "    return Scenario(panels=[Sweep(settings=given | CRAFTED[0])])\n"
    )
    assert cli("run", "study.py", "--out", "out", "--export-poisons", "png").exit_code == 0
    assert Path("out/poisons.png").exists()
    assert len([*Path("out/poisons").glob("*.png")]) == 1


def test_poisons_that_take_several_passes_are_those_of_one(monkeypatch):
    run = experiment(attack="gradient-cancelling(steps=6)", strategy="geomed", poisons=8, rounds=1)
    whole = fp.run(run).poisons
    monkeypatch.setattr("fedpoison.clients.tools.crafting._DATA", 3)
    parted = fp.run(run).poisons
    torch.testing.assert_close(parted.inputs, whole.inputs)
    assert torch.equal(parted.labels, whole.labels)
