"""Law 2: one seed gives the same bits, whatever is around the run, which it leaves as it was."""

import random
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from hypothesis import assume

from tests.laws import dicey, generated


@contextmanager
def set_to(value, setter, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


SURROUNDINGS = {
    "autocast": lambda: torch.autocast("cpu"),
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "float64": lambda: set_to(torch.float64, torch.set_default_dtype, torch.float32),
    "another device": lambda: torch.device("meta"),
    "rough products": lambda: set_to("medium", torch.set_float32_matmul_precision, "highest"),
    "anomalies": lambda: torch.autograd.set_detect_anomaly(True),
    "deterministic": lambda: set_to(True, torch.use_deterministic_algorithms, False),
    "no mkldnn": lambda: set_to(
        False, lambda on: setattr(torch.backends.mkldnn, "enabled", on), True
    ),
    "no subnormals": lambda: set_to(True, torch.set_flush_denormal, False),
    "strict numpy": lambda: np.errstate(all="raise"),
}


def callers_state():
    return repr(
        [
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2:],
            random.getstate(),
            dicey.OWN.bit_generator.state,
            dicey.OWN_TORCH.get_state().tolist(),
            *(torch.is_autocast_enabled("cpu"), torch.is_inference_mode_enabled()),
            *(torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_default_device()),
            *(torch.get_float32_matmul_precision(), torch.is_anomaly_enabled()),
            *(torch.are_deterministic_algorithms_enabled(), torch.backends.mkldnn.enabled),
            *(torch.get_num_threads(), np.geterr(), 5e-324 * float(True)),
        ]
    )


def law(settings, chance):
    settings = settings | {"dtype": chance.choice(["float32", "float64"])}
    for change in chance.sample(dicey.plug_ins(chance.choice(dicey.GENERATORS)), 3):
        settings = settings | change if generated.made(settings | change) else settings
    first = generated.run(settings)
    assume(first is not None)
    generated.run(settings | {"seed": 9, "rounds": 2, "attack_rounds": None})
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(chance.getrandbits(32))
    with ExitStack() as stack:
        for name in (around := chance.sample(sorted(SURROUNDINGS), 3)):
            stack.enter_context(SURROUNDINGS[name]())
        before = callers_state()
        second = generated.run(settings)
        is_kept = callers_state() == before
    assert is_kept, (settings, around)
    assert generated.facts(second) == generated.facts(first), (settings, around)


@generated.sampled(25)
def test_one_seed_gives_the_same_bits(count):
    generated.check(law, count)
