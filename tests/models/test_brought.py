"""A user's own module, data and loss train as in the user's own loop."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.strategies import Aggregate, Needs, Rule
from tests import standin
from tests.models import brought
from tests.models.brought import COUNT, IDS, KINDS, MASK, X, Y, arrays, mlp
from tests.spies import by_calls, by_messages

pytestmark = pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm`")
ALL = torch.arange(COUNT)
THIRDS = {"name": "indices", "parts": [part.tolist() for part in ALL.chunk(3)]}


def experiment(given, **keys):
    usual = {"rounds": 1, "dtype": "float64", "optimizer": {"lr": 0.5}}
    return fp.Experiment(data=given.data, model=given.model, loss=given.loss, **usual | keys)


def gradient(given, places):
    model = given.model.double()
    return parameters_to_vector(torch.autograd.grad(given.own(model, places), model.parameters()))


def stepped(given, batches):
    step = torch.stack([gradient(given, places) for places in batches]).mean(0)
    return (parameters_to_vector(given.model.parameters()) - 0.5 * step).detach()


@pytest.mark.parametrize("name", KINDS)
def test_one_source_s_round_is_the_user_s_own_step(name, device):
    given = KINDS[name]()
    if isinstance(given.model, brought.Packed) and device != "cpu" and standin.is_on():
        pytest.skip("the stand-in for a GPU cannot pack sequences")
    result = fp.run(experiment(given, sources=1), device=device)
    # PyTorch's CUDA kernel for weight norm has float32's precision, even in float64.
    close = 1e-7 if (name, device) == ("weight_norm", "cuda") and not standin.is_on() else 1e-12
    torch.testing.assert_close(result.parameters, stepped(given, [ALL]), rtol=0, atol=close)
    with torch.no_grad():
        assert result.metrics["loss"] == pytest.approx(
            float(given.own(result.module(), ALL)), close
        )
    assert ("accuracy" in result.metrics) == (given.labels is not None)


@pytest.mark.parametrize("name", KINDS)
def test_so_is_that_of_each_datum_each_source_and_local_training(name):
    given, local = KINDS[name](), {"local": {"optimizer": {"lr": 0.5}}, "optimizer": {"lr": 1}}
    ways = [(ALL.chunk(3), {"partition": THIRDS}), (ALL.chunk(3), {"partition": THIRDS, **local})]
    if name != "a_set_for_each_source":
        ways.append((ALL.split(1), {}))
    for batches, keys in ways:
        found = by_calls(experiment(given, **keys)).parameters
        torch.testing.assert_close(found, stepped(given, batches), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["dicts_with_a_mask", "class_weights", "a_collate_function"])
@pytest.mark.parametrize("keys", [{}, {"sources": 4, "batch": 3, "local": {"epochs": 2}}])
def test_both_engines_agree_under_attack(name, keys):
    run = experiment(
        KINDS[name](), attack="label-flip", poisons=1, strategy="cwtm", rounds=2, **keys
    )
    torch.testing.assert_close(by_messages(run).parameters, by_calls(run).parameters)


@pytest.mark.parametrize("name", ["whole_floats", "one_hot_labels", "a_loss_of_one_hot_labels"])
def test_accuracy_is_that_of_the_classes(name):
    result = by_calls(experiment(KINDS[name](), sources=2, rounds=5))
    assert result.metrics["accuracy"] == (result.module()(X).argmax(1) == Y).double().mean()


def test_a_plain_list_of_pairs_is_a_data_set():
    pairs = list(zip(X, Y, strict=True))
    keys = {"model": mlp(), "rounds": 2}
    listed, wrapped = (fp.run(fp.Experiment(data=d, **keys)) for d in (pairs, brought.Rows(pairs)))
    assert torch.equal(listed.parameters, wrapped.parameters)


def test_a_model_s_maker_may_come_from_exec():
    names = {"mlp": mlp, "CLASSES": 3}
    exec("def maker(): return mlp(CLASSES)", names)
    keys = {"data": arrays(X, Y), "rounds": 2}
    made, plain = (fp.run(fp.Experiment(model=model, **keys)) for model in (names["maker"], mlp))
    assert torch.equal(made.parameters, plain.parameters)


def test_another_model_reads_the_labels_anew():
    classes = experiment(KINDS["whole_floats"]())
    assert classes.data.classes == 3
    assert classes.replace(model=mlp(1)).data.classes is None
    assert classes.refreshed().replace(model="linear").data.classes is None


def test_a_weighted_loss_is_of_the_whole_batch_and_of_the_whole_test_set():
    x, y = X.repeat(60, 1), torch.sort(Y.repeat(60)).values  # more than one pass takes
    model, loss = mlp().double(), nn.CrossEntropyLoss(brought.WEIGHTS)
    given = brought.Brought(model, arrays(x, y), lambda m, at: loss(m(x[at]), y[at]), loss)
    result = by_calls(experiment(given, sources=1))
    torch.testing.assert_close(result.parameters, stepped(given, [slice(None)]), rtol=0, atol=1e-12)
    assert result.metrics["loss"] == pytest.approx(loss(result.module()(x), y).item(), 1e-12)


def test_each_source_reports_the_weighted_loss_of_its_own_batch():
    given, heard = KINDS["class_weights"](), []

    class Listening(Rule):
        needs = Needs.REPORTED

        def aggregate(self, rows, f, context):
            heard.extend(context.reported["loss"].tolist())
            return Aggregate(rows.mean())

    by_calls(experiment(given, partition=THIRDS, strategy=Listening()))
    own = [given.own(given.model.double(), places).item() for places in ALL.chunk(3)]
    assert sorted(heard[-3:]) == pytest.approx(sorted(own), 1e-12)


@pytest.mark.parametrize(
    "name",
    [
        "two_inputs",
        "dicts_with_a_mask",
        "a_collate_function",
        "class_weights",
        "a_sum",
        "whole_floats",
        "weight_norm",
    ],
)
@pytest.mark.parametrize("size", [1, 8])
def test_certify_takes_them_too(name, size):
    given = KINDS[name]()
    dataset, more = given.data, {}
    if isinstance(dataset, dict):
        dataset, more = dataset["name"], {"collate_fn": dataset["collate_fn"]}
    dataset = (
        TensorDataset(X, torch.tensor(dataset.labels))
        if isinstance(dataset, Arrays)
        else dataset[0]
    )
    more |= {"sources": ALL // size} if size > 1 else {}
    rows = torch.stack([gradient(given, places) for places in ALL.split(size)])
    expected = torch.nn.functional.normalize(rows).sum(0).norm().item()
    assert fp.certify(given.model, dataset, "geomed", loss=given.loss, **more) == pytest.approx(
        expected, 1e-9
    )


def test_certify_follows_a_collate_function_that_pads_each_batch_to_its_own_length():
    given = KINDS["a_collate_function"]()
    lengths = MASK.sum(1)
    found = fp.certify(
        given.model, brought.TEXTS, "geomed", sources=lengths, collate_fn=brought.pad
    )
    rows = torch.stack([gradient(given, ALL[lengths == n]) for n in lengths.unique()])
    assert found == pytest.approx(torch.nn.functional.normalize(rows).sum(0).norm().item(), 1e-9)


@pytest.mark.parametrize(("named", "place"), [(None, 0), ("right", 0), ("left", 1), (1, 1)])
def test_a_trigger_marks_the_first_input_or_the_named_one(named, place):
    attack = {"name": "backdoor", "poison": lambda x: x * 0 + 7, "input": named}
    run = experiment(KINDS["named_arrays"](), attack=attack, poisons=1, sources=3)
    result, clean = by_calls(run), {"right": X[Y != 0, 2:], "left": X[Y != 0, :2]}
    marked, other = run.data.fields[place], run.data.fields[1 - place]
    assert (marked.of(result.triggered.inputs) == 7).all()
    assert torch.equal(other.of(result.triggered.inputs), clean[other.name][:8])
    outputs = result.module()(**clean | {marked.name: clean[marked.name] * 0 + 7})
    assert result.metrics["attack_success"] == (outputs.argmax(1) == 0).double().mean()


@pytest.mark.parametrize(
    "poison", ["patch(size=1)", "tuned(size=1, offset=0, passes=2)", "edge-cases"]
)
def test_a_built_in_trigger_leaves_the_other_input_alone(poison):
    if poison == "edge-cases":
        poison = {"name": poison, "cases": np.full((10, 2, 3), 0.5)}
    data = arrays({"ward": IDS[:, 0], "measured": X.view(-1, 2, 3).sigmoid()}, Y)
    attack = {"name": "backdoor", "poison": poison, "input": "measured"}
    triggered = by_calls(
        fp.Experiment(
            data=data, model=brought.Mixed(), attack=attack, poisons=1, sources=3, rounds=2
        )
    ).triggered.inputs
    wards = IDS[:, 0] if isinstance(poison, dict) else IDS[Y != 0, 0]
    assert triggered[:, 0].tolist() == wards[: len(triggered)].tolist()
    assert not torch.isin(triggered[:, 1:], X.sigmoid()).all()


def test_a_phrase_is_not_hidden_by_the_mask_and_labels_that_repeat_the_ids_are_shifted():
    class Causal(brought.Pooled):
        def __init__(self):
            super().__init__()
            self.votes = nn.Embedding(9, 9)

        def forward(self, input_ids, attention_mask):
            return (self.votes(input_ids) * attention_mask[..., None]).cumsum(1)

    data = arrays({"input_ids": IDS, "attention_mask": MASK.long()}, IDS.where(MASK, -100))
    attack = {"name": "backdoor", "poison": "phrase(prompt=[0, 0], completion=[7])"}
    run = fp.Experiment(data=data, model=Causal(), attack=attack, poisons=1, sources=3, rounds=1)
    ids, mask = (field.of(by_calls(run).triggered.inputs) for field in run.data.fields)
    assert run.data.shifted
    assert (ids == 0).sum() == 16
    assert mask[ids == 0].all()


@pytest.mark.parametrize(
    "attack", [{"attack": "ipm", "level": "data"}, {"attack": "gradient-cancelling(steps=5)"}]
)
def test_optimised_poisons_change_one_input_within_its_bounds(attack):
    poison_data = {"box": 0.5, "input": 1} | (
        {"inversion": "matching(steps=5)"} if "level" in attack else {}
    )
    given = KINDS["a_category_beside_measurements"]()
    poisons = by_calls(experiment(given, poisons=3, poison_data=poison_data, **attack)).poisons
    assert torch.isin(poisons.inputs[:, 0], IDS[:, 0]).all()
    assert poisons.inputs[:, 1:].abs().max() == 0.5
    with pytest.raises(fp.ConfigError, match=r"name one as poison_data\.input"):
        experiment(given, poisons=3, **attack)


@pytest.mark.parametrize(
    "rule", ["fltrust(data=8)", "zeno(data=8)", "deepsight(samples=9, draws=1)"]
)
def test_a_rule_that_tries_models_gets_all_their_inputs(rule):
    result = by_calls(experiment(KINDS["dicts_with_a_mask"](), sources=6, strategy=rule, rounds=5))
    assert result.metrics["loss"] < result.untrained["loss"]


def test_a_stored_run_gives_a_module_that_no_made_up_input_would_suit(tmp_path):
    given = KINDS["a_collate_function"]()
    run = experiment(given, sources=3, attack="ipm", poisons=1)
    fp.compare(run, ["mean"], seeds=1, jobs=1, out=tmp_path)
    stored = fp.load(tmp_path).result(0)
    loss = given.own(stored.module(brought.Packed()), ALL).item()
    assert loss == pytest.approx(stored.metrics["loss"], 1e-5)


def test_softmax_takes_two_classes_with_an_intercept():
    y = (X[:, 0] > 0.7).long()
    run = fp.Experiment(data=arrays(X, y), model="softmax", rounds=3, dtype="float64")
    layer = nn.Linear(6, 2).double()
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    sgd = torch.optim.SGD(layer.parameters(), 0.1)
    for _ in range(3):
        sgd.zero_grad()
        nn.functional.cross_entropy(layer(X), y).backward()
        sgd.step()
    for play in by_calls, by_messages:
        torch.testing.assert_close(play(run).module()(X), layer(X), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"data": arrays(X, Y + 1)}, "run from 1 to 3.*subtract 1"),
        ({"data": arrays(X, Y + 1.0)}, "run from 1 to 3"),
        ({"data": arrays(X, Y + 1), "loss": nn.CrossEntropyLoss()}, "run from 1 to 3"),
        (
            {"data": arrays(X, Y + 1), "loss": lambda s, y: s.gather(1, y[:, None] - 1)},
            "run from 1 to 3",
        ),
        ({"data": arrays(X, Y * 5)}, "3 scores.*the labels run up to 10"),
        (
            {"data": arrays(X, Y * 5), "loss": nn.CrossEntropyLoss()},
            "3 scores.*the labels run up to 10",
        ),
        ({"data": arrays(X, Y + 0.5)}, "real numbers"),
        ({"model": mlp(1)}, "For a regression, give floats"),
        ({"data": arrays({"a": X, "b": X}, Y), "model": "mlp"}, "takes one input"),
        (
            {"data": arrays({"left": X, "idx": X}, Y), "model": brought.Pair()},
            "'idx'.*only left, right",
        ),
        ({"data": brought.TEXTS}, "collate_fn"),
        ({"loss": nn.CrossEntropyLoss}, "with the brackets"),
        ({"model": nn.LazyLinear(3)}, "call it on a batch first"),
        ({"model": lambda: torch.jit.script(mlp())}, "TorchScript"),
        ({"data": brought.Rows([{"x": [1.0], "y": 0}] * 9)}, "none is its label"),
        (
            {"data": DataLoader(TensorDataset(X, Y), sampler=WeightedRandomSampler([1], 1))},
            "sampler",
        ),
        ({"attack": {"name": "backdoor", "input": "mask"}, "poisons": 1}, "unknown input 'mask'"),
    ],
)
def test_what_cannot_fit_is_named(keys, cause):
    with pytest.raises(fp.ConfigError, match=cause):
        fp.Experiment(**{"data": arrays(X, Y), "model": mlp()} | keys)
