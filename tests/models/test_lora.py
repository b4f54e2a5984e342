"""The LoRA example, on the real distilgpt2."""

import runpy
from pathlib import Path

import pytest

import fedpoison as fp

LINE = "My lord, the king is at the gate, and {} would speak with thee of war and of peace. "


@pytest.mark.long
def test_it_lowers_held_out_loss_and_sends_only_the_adapter(monkeypatch):
    pytest.importorskip("peft", reason="needs the extra 'lora'")
    from huggingface_hub import constants, try_to_load_from_cache

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    example = runpy.run_path(Path(__file__).parents[2] / "examples/lora.py")
    if not isinstance(try_to_load_from_cache(example["NAME"], "model.safetensors"), str):
        pytest.skip(f"{example['NAME']} has not been downloaded")
    speeches = {name: LINE.format(name) * 8 for name in ("Anne", "Grey", "York", "Kent")}
    result = fp.run(example["experiment"](speeches, rounds=1).replace(batch=2))
    assert result.metrics["loss"] < result.untrained["loss"]
    adapter = [p for name, p in result.module().named_parameters() if "lora_" in name]
    assert len(result.parameters) == sum(p.numel() for p in adapter) == 6 * 4 * (768 + 3 * 768)
