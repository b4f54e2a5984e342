"""The examples of a user's own data give what the manual says."""

import re
import runpy
from pathlib import Path

import pytest

from fedpoison.data import Shakespeare

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.long


def accuracies(capsys):
    return [*map(float, re.findall(r": accuracy ([\d.]+\d)", capsys.readouterr().out))]


def test_the_largest_hospital_wins_under_fedavg_and_not_under_the_median(capsys):
    runpy.run_path(EXAMPLES / "sites.py")
    assert accuracies(capsys) == pytest.approx([0.97, 0.09, 0.97], abs=0.03)


def test_the_pretrained_classifier_is_attacked_and_defended(capsys, monkeypatch):
    for name in "transformers", "datasets":
        pytest.importorskip(name, reason="needs the extra 'libraries'")
    from huggingface_hub import constants, try_to_load_from_cache

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    if not try_to_load_from_cache("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"):
        pytest.skip("MiniLM has not been downloaded")
    play = "So. " + "Where is the king? The king is asleep. " * 601
    monkeypatch.setattr(Shakespeare, "speeches", lambda self: {"all": play})
    code = (EXAMPLES / "text_classifier.py").read_text().replace("rounds=40", "rounds=4")
    exec(code.replace("600", "60"), {})
    clean, attacked, defended = accuracies(capsys)
    assert clean == defended == 1
    assert attacked < 0.7
