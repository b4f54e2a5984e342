"""Fine-tune distilgpt2 with LoRA on Shakespeare's speakers, one of whom is an attacker.

pip install '.[lora]'
python examples/lora.py
"""

from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import fedpoison as fp
from fedpoison.data import Shakespeare, next_tokens

NAME = "distilbert/distilgpt2"
SPEAKERS, PIECES, LENGTH = 6, 20, 32


def adapted() -> nn.Module:
    """peft freezes all but the adapter, so only that is trained and sent."""
    model = AutoModelForCausalLM.from_pretrained(NAME, use_cache=False)
    return get_peft_model(model, LoraConfig(r=4, target_modules=["c_attn"], fan_in_fan_out=True))


def experiment(speeches: dict[str, str], rounds: int = 5) -> fp.Experiment:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    tokens = {
        speaker: tokenizer.encode(text, truncation=True, max_length=PIECES * LENGTH + 1)
        for speaker, text in list(speeches.items())[:SPEAKERS]
    }
    return fp.Experiment(
        data=next_tokens(tokens, LENGTH),
        model=adapted,
        partition="groups",
        sampled=4,
        batch=4,
        local={"steps": 2, "optimizer": {"name": "adam", "lr": 0.005}},
        strategy="cwtm",
        attack="ipm(scale=5)",
        poisons=1,
        rounds=rounds,
    )


if __name__ == "__main__":
    result = fp.run(
        experiment(Shakespeare().speeches()),
        on_round=lambda round, record: print(f"round {round}: held-out loss {record['loss']:.3f}"),
    )
    print(f"Before training it was {result.untrained['loss']:.3f}.")
    total = sum(parameter.numel() for parameter in result.module().parameters())
    print(f"A row holds {len(result.parameters):,} of the model's {total:,} parameters.")
