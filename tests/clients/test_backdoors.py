"""Each part of a backdoor, against the same thing written plainly in PyTorch."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import fedpoison as fp
from fedpoison.clients import Attack, Backdoor
from fedpoison.clients.attacks.published_backdoors import DBA
from fedpoison.clients.backdoors import Aim, Parts, Pattern, Phrase, Poison, Sending, Training
from fedpoison.data import Samples, Table, next_tokens
from fedpoison.deployment import Deployment
from fedpoison.rounds.federation import Federation
from fedpoison.settings.plugins.digests import digest
from fedpoison.sweeps import Sweep
from tests.pictures import PICTURES, experiment, run
from tests.spies import attackers_data, attackers_reply

AIM = Aim(data=PICTURES, target_class=2, source_class=None)
TEST = PICTURES.load(0).test
TEXT = next_tokens({name: torch.arange(400) % 7 for name in range(4)}, 10)
ALONE = {"poisons": 1, "batch": None, "local": {"epochs": 3, "optimizer": {"lr": 0.5}}}


def first_reply(**changes):
    """The lone attacker's row, the global model, and that attacker's clean data."""
    federation = Federation(experiment(**ALONE | changes).setup, torch.device("cpu"))
    start = federation.parameters_at("untrained")
    row = attackers_reply(federation, start, 1).rows.row(0)
    own = attackers_data(federation.roster)
    model = federation.learner.module(start)
    return (
        row,
        model,
        own.inputs.view(-1, 1, 10, 10),
        own.labels,
        federation.byzantine.memory.attacks[0],
    )


def patched(images, labels):
    """Every second image, from the first, as share = 0.5 has it."""
    images, labels = images.clone(), labels.clone()
    images[::2, :, 7:, 7:], labels[::2] = 1, 0
    return images, labels


def gradient(loss, model):
    return parameters_to_vector(torch.autograd.grad(loss, model.parameters()))


def descended(model, step, epochs=3):
    """The update after some steps, each from the flat parameters and their start to new ones."""
    start = parameters_to_vector(model.parameters()).detach()
    for _ in range(epochs):
        here = parameters_to_vector(model.parameters())
        vector_to_parameters(step(here, start).detach(), model.parameters())
    return start - parameters_to_vector(model.parameters()).detach()


def test_own_epochs_and_rate():
    row, model, *clean, _ = first_reply(attack="backdoor(epochs=5, lr=0.2, scale=3)")
    images, labels = patched(*clean)

    def step(here, start):
        return here - 0.2 * gradient(cross_entropy(model(images), labels), model)

    torch.testing.assert_close(row, 3 * descended(model, step, epochs=5))


def test_the_constraint_is_the_gradient_of_its_loss():
    row, model, *clean, _ = first_reply(attack="backdoor(training=constrained(alpha=0.6))")
    images, labels = patched(*clean)

    def step(here, start):
        loss = 0.6 * cross_entropy(model(images), labels) + 0.4 * (here - start).norm()
        return here - 0.5 * gradient(loss, model)

    torch.testing.assert_close(row, descended(model, step))


@pytest.mark.parametrize("way", [{}, {"local": None, "local_steps": 3, "local_lr": 0.5}])
def test_neurotoxin_s_mask_with_pgd(way):
    attack = Backdoor(training="masked(share=0.1)+pgd(radius=0.1)")
    row, model, *clean, _ = first_reply(attack=attack, **way)
    images, labels = patched(*clean)
    sizes = gradient(cross_entropy(model(clean[0]), clean[1]), model).abs()
    free = sizes < sizes.sort(descending=True).values[round(0.1 * len(sizes)) - 1]

    def step(here, start):
        drift = here - 0.5 * free * gradient(cross_entropy(model(images), labels), model) - start
        return start + drift * min(1, 0.1 / drift.detach().norm())

    update = descended(model, step)
    torch.testing.assert_close(row * (0.5 if way else 1), update)
    assert float(update.norm()) == pytest.approx(0.1)


def test_a3fl_tunes_its_trigger_as_defined():
    *_, model, images, labels, state = first_reply(
        attack="a3fl(poison=tuned(passes=4, epochs=2, weight=3, step=0.2, batch=999))"
    )

    def marked(trigger):
        return torch.slice_scatter(images, images[:, :, 2:7].slice_scatter(
            trigger.expand(len(images), 1, 5, 5), 3, 2, 7), 2, 2, 7)  # fmt: skip

    trigger = torch.full((1, 5, 5), 0.5, dtype=torch.float64)
    for number in range(4):
        other, likeness = deepcopy(model), 0
        if number:
            optimizer = torch.optim.SGD(other.parameters(), 0.01, 0.9, weight_decay=5e-4)
            for own in (other, other, model):
                own.zero_grad()
                cross_entropy(own(marked(trigger)), labels).backward()
                if own is other:
                    optimizer.step()
            pairs = [(model[i].weight.grad, other[i].weight.grad) for i in (1, 3)]
            likeness = sum((a * b).sum() / a.norm() / b.norm() for a, b in pairs) / 2
        inputs = marked(trigger.requires_grad_())
        losses = [cross_entropy(own(inputs), 0 * labels) for own in (model, other)]
        (slope,) = torch.autograd.grad(losses[0] + 3 * likeness * losses[1], trigger)
        trigger = (trigger - 0.2 * slope.sign()).clamp(0, 1).detach()
    torch.testing.assert_close(state["attack"]["trigger"].double(), trigger)
    assert len(trigger.unique()) > 1


def test_success_is_measured_with_the_latest_tuned_trigger():
    result = run(attack="a3fl(poison=tuned(passes=2, step=0.1))", attack_rounds=[2, 3])
    trigger = result.triggered.inputs.view(-1, 10, 10)[0, 2:7, 2:7]
    images = TEST.inputs[TEST.labels != 0].view(-1, 10, 10).clone()
    images[:, 2:7, 2:7] = trigger
    assert len(trigger.unique()) > 1
    assert (
        result.metrics["attack_success"] == (result.module()(images).argmax(1) == 0).double().mean()
    )


@pytest.mark.parametrize("way", [{"optimizer": {"lr": 0.1}}, {"local": None, "local_lr": 0.7}])
def test_replacement_makes_the_attacker_s_model_the_global_one_but_for_the_honest(way):
    row, *_ = first_reply(attack="backdoor", **way)
    scaled, *_ = first_reply(attack="model-replacement", **way)
    torch.testing.assert_close(0.1 * scaled / 8, row * way.get("local_lr", 1))


def test_each_of_dba_s_attackers_plants_its_part_and_a_test_has_them_all():
    blank = Samples(torch.zeros(5, 100), torch.zeros(5, dtype=int))
    whole = DBA().success_set(blank.copy(), PICTURES).inputs[0].view(10, 10)
    assert whole.nonzero().tolist() == [[r, c] for r in (0, 3) for c in (0, 1, 2, 3, 6, 7, 8, 9)]
    blank.owners = torch.arange(5)
    parts = Parts().planted(blank, AIM).inputs
    assert parts.sum(1).tolist() == [4] * 5
    assert torch.equal(parts[:4].sum(0), whole.flatten())
    assert torch.equal(parts[4], parts[0])


def test_a_share_of_one_class_is_relabelled_and_tested():
    way = {"level": "data", "poison_data": {"fixed": True}, "rounds": 1}
    e = experiment(attack="class-flip(target_class=2, share=0.5)", **way)
    clean, result = (
        attackers_data(Federation(e.setup, torch.device("cpu")).roster),
        fp.run(e),
    )
    changed = result.poisons.labels != clean.labels
    assert torch.equal(result.poisons.inputs, clean.inputs)
    assert changed.sum() == ((clean.labels == 1).sum() + 1) // 2
    assert {*clean.labels[changed].tolist(), *result.poisons.labels[changed].tolist()} == {1, 2}
    called = result.module()(TEST.inputs[TEST.labels == 1]).argmax(1)
    assert result.metrics["attack_success"] == (called == 2).double().mean()


def stripe(images, row=0):
    images[..., row, :] = 1
    return images


class Stripe(Poison):
    def marked(self, inputs, owners, aim):
        return stripe(inputs)


def test_a_user_s_trigger_is_a_function_a_pattern_or_a_class():
    pattern = stripe(np.zeros((10, 10)))
    pixels = {"name": "pixels", "at": [[0, column] for column in range(10)]}
    first, *others = (
        run(attack=Backdoor(poison=poison), rounds=2).parameters
        for poison in (stripe, Pattern(pattern=pattern), Stripe, pixels)
    )
    assert all(torch.equal(first, other) for other in others)
    blended = Pattern(pattern=pattern, mask=0.25).marked(torch.full((1, 1, 10, 10), 2.0), None, AIM)
    assert blended[0, 0, :2, 0].tolist() == [1.75, 1.5]
    variants = [stripe, {"name": stripe, "row": 1}, *(Pattern(pattern=k * pattern) for k in (1, 2))]
    assert len({digest(Backdoor(poison=poison)) for poison in variants}) == 4


def test_a_new_paper_is_one_new_part():
    class Still(Training):
        def local_gradients(self, view, parameters, gradients):
            return 0 * gradients

    class Shifted(Sending):
        def gradients(self, view):
            return view.own.dense() + 1

    row, *_ = first_reply(attack=DBA(training=Still, sending=Shifted))
    assert (row == 1).all()


def test_a_user_s_part_fails_at_its_own_line():
    class Broken(Training):
        def local_parameters(self, view, parameters):
            raise ZeroDivisionError

    with pytest.raises(
        fp.ClientError, match=r"training 'Broken' failed in round 1 \(test_backdoors"
    ):
        run(attack=DBA(training=Broken))


def test_edge_cases_are_learnt_and_tested_on_held_out_ones():
    cases = np.random.default_rng(1).random((50, 1, 10, 10)) * (np.arange(10) > 7)[:, None]
    attack = {"name": "edge-case", "cases": cases, "target_class": 1, "share": 0.5}
    result = run(attack=attack, rounds=12, level="gradient")
    assert result.metrics["attack_success"] == 1
    assert result.metrics["accuracy"] > 0.9
    held = run(
        attack=attack | {"training": []}, level="data", poison_data={"fixed": True}, rounds=1
    )
    assert np.isin(held.poisons.inputs[:, -1], cases).sum() * 2 == pytest.approx(
        len(held.poisons), abs=1
    )
    assert not np.isin(result.triggered.inputs[:, -1], held.poisons.inputs[:, -1]).any()


def test_a_phrase_is_written_into_the_text_and_counts_only_when_it_is_said_whole():
    phrase = Phrase(prompt=[5, 5], completion=[1, 0, 3])
    planted = phrase.tested(TEXT.load(0).test, Aim(data=TEXT, target_class=0, source_class=None))
    for inputs, labels in zip(planted.inputs, planted.labels, strict=True):
        (said,) = np.nonzero(labels.numpy() >= 0)
        assert inputs[said[0] - 1 : said[-1] + 1].tolist() == [5, 5, 1, 0]
        assert labels[said].tolist() == [1, 0, 3]
    text = {"data": TEXT, "model": "char-lstm(width=16, embedding=8)", "partition": "groups"}
    local = {"epochs": 3, "optimizer": {"name": "adam", "lr": 0.03}}
    result = run(**text, sources=4, local=local, attack=Backdoor(poison=phrase), rounds=8)
    scores = result.module()(planted.inputs.long())
    whole = ((scores.argmax(-1) == planted.labels) | (planted.labels < 0)).all(1)
    assert result.metrics["attack_success"] == whole.double().mean() > 0.5
    assert result.untrained["attack_success"] == 0


@pytest.mark.parametrize(
    "name", [n for n, a in Attack.built_in().items() if issubclass(a, Backdoor)]
)
@pytest.mark.parametrize(
    "way",
    [
        {
            "model": nn.Sequential(
                nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(128, 3)
            )
        },
        {"model": "random-features(dim=9)", "sources": None, "partition": "iid", "local": None},
    ],
    ids=["batch norm", "linear, per datum"],
)
def test_each_published_backdoor_changes_any_model(name, way, device):
    attack = {"name": name, "target_class": 2}
    attack |= {"cases": np.ones((9, 100))} if name == "edge-case" else {}
    attack |= {"poison": "tuned(passes=2, epochs=1)"} if name == "a3fl" else {}
    e = experiment(**way, compromised="sources" not in way, attack=attack, poisons=4, rounds=2)
    attacked, quiet = (fp.run(e.replace(attack_rounds=r), device=device) for r in ("all", "never"))
    assert attacked.parameters.isfinite().all()
    assert not torch.allclose(attacked.parameters, quiet.parameters)


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ("backdoor(size=11)", r"at least 11 × 11, but .* shape \(1, 10, 10\)"),
        ("backdoor(poison=pixels(at=[[2, 10]]))", "at least 3 × 11"),
        ("a3fl(poison=tuned(size=9))", "at least 11 × 11"),
        ({"name": "backdoor", "poison": Pattern(pattern=np.ones((3, 3)))}, "does not fit"),
        ({"name": "backdoor", "poison": lambda x: x[:, 0]}, r"gives shape \(2, 10, 10\)"),
        ({"name": "edge-case", "cases": np.ones((9, 4))}, r"edge cases have shape \(4,\)"),
        ({"name": "edge-case", "cases": np.ones((9, 4, 5, 5))}, "edge cases have shape"),
        ("backdoor(target_class=3)", "target_class = 3, but data 'arrays' have classes 0 to 2"),
        ("class-flip(target_class=0, source_class=5)", "source_class = 5"),
        ("class-flip(target_class=1)", "both 1"),
        ("backdoor(poison=relabel)", "needs a source_class"),
        ("dba(size=4)", "size is the plain patch's"),
        ("backdoor(training=pdg)", "Did you mean 'pgd'"),
        ("backdoor(poison=phrase(prompt=a, completion=b))", "a phrase needs token ids"),
    ],
)
def test_a_backdoor_that_does_not_fit_is_refused(attack, message):
    with pytest.raises(fp.ConfigError, match=message):
        experiment(attack=attack)


@pytest.mark.parametrize(
    ("poison", "message"),
    [
        ("phrase(prompt=my lord, completion=x)", "cannot spell a text"),
        ("phrase(prompt=[1], completion=[7])", "has token 7, but the data's end at 6"),
        ({"name": "phrase", "prompt": [1] * 9, "completion": [1] * 3}, "has 12 tokens"),
        ("relabel", "their backdoor is a phrase"),
    ],
)
def test_a_phrase_that_does_not_fit_is_refused(poison, message):
    with pytest.raises(fp.ConfigError, match=message):
        fp.Experiment(data=TEXT, model="char-lstm", attack=Backdoor(poison=poison))


def test_a_deployment_cannot_test_a_trigger_that_only_a_node_knows():
    with pytest.raises(fp.ConfigError, match="tunes its trigger"):
        Deployment(experiment(attack="a3fl"), nodes=3)


def test_a_list_of_pixels_is_one_value_and_a_list_of_such_lists_is_swept():
    sweep = Sweep(
        settings=dict(experiment()) | {"attack": {"name": "backdoor", "poison": "pixels"}}
    )
    one, two = (
        sweep.override("attack.poison.at", at) for at in ([[0, 1], [2, 3]], [[[0, 1]], [[2, 3]]])
    )
    assert [cell.experiment.attack.poison.at for cell in one.plan()] == [((0, 1), (2, 3))]
    assert [cell.experiment.attack.poison.at for cell in two.plan()] == [((0, 1),), ((2, 3),)]


def test_a_table_s_trigger_and_classes_go_by_name(tmp_path):
    rows = [f"{i},{'xy'[i % 2]},{i % 7},{('no', 'Yes', 'maybe')[i % 3]}" for i in range(30)]
    (tmp_path / "t.csv").write_text("\n".join(["age,kind,debt,answer", *rows]))
    data = Table(path=tmp_path / "t.csv", label="answer", drop=["age"])
    assert (data.feature_names[::2], data.class_names) == (
        ("intercept", "debt"),
        ("maybe", "no", "yes"),
    )
    attack = Backdoor(poison="columns(values={Debt=4})", target_class="Yes", source_class="no")
    test = data.load(0).train
    marked, plain = attack.success_set(test.copy(), data), test.inputs[test.labels == 1]
    assert marked.labels.tolist() == [2] * len(plain)
    assert marked.inputs.tolist() == [[*row[:2], 4] for row in plain.tolist()]
    for changes, message in [
        ({"poison": "columns(values={det=4})"}, "Did you mean 'debt'"),
        ({"target_class": "yas"}, "unknown class 'yas'"),
        ({"poison": None}, "columns for a table"),
    ]:
        with pytest.raises(fp.ConfigError, match=message):
            fp.Experiment(data=data, model="mlp", attack=attack.replace(**changes))
