"""The share of attackers that holds a head or an adapter on a pretrained model. Needs `.[lora]`."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fedpoison import ConfigError, Experiment, thresholds
from fedpoison.data import Arrays, Data, FashionMNIST, Shakespeare
from fedpoison.gradients import Dense
from fedpoison.models import Network
from fedpoison.scenarios.network_threshold import GUIDES, against_dimension, untrained
from fedpoison.sweeps import Scenario, Sweep

RESNET, GPT = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"
PER_RANK = 6 * (768 + 3 * 768)  # parameters of an adapter on each layer's attention
TOKENS, AT_ONCE = 16, 16
MEASURED: dict[str, Any] = {
    "obeys": ["strategy"],
    "check": thresholds.check,
    "guides": GUIDES,
    "slopes": True,
}


def all_for_training(inputs: Tensor, labels: Tensor) -> Arrays:
    """Nothing is tested here, so no data are to be held out."""
    return Arrays(inputs=inputs, labels=labels, test_inputs=inputs[:2], test_labels=labels[:2])


@cache
@torch.no_grad()
def embeddings(count: int) -> dict[str, Arrays]:
    """Of Fashion-MNIST, enlarged to 84 pixels. The first d whitened ones need only the first d."""
    from huggingface_hub import hf_hub_download
    from torchvision.models import resnet18

    network, images = resnet18().eval(), FashionMNIST(size=count).load(0).train
    network.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    network.fc = nn.Identity()
    enlarged = nn.functional.interpolate(images.inputs.view(-1, 1, 28, 28), 84, mode="bilinear")
    scaled = ((enlarged - 0.45) / 0.225).expand(-1, 3, -1, -1)
    raw = torch.cat([network(part) for part in scaled.split(100)]).double()
    centred = raw - raw.mean(0)
    root = torch.linalg.cholesky(centred.T.cov() + 1e-6 * torch.eye(raw.shape[1]))
    whitened = torch.linalg.solve_triangular(root, centred.T, upper=False).T
    kinds = {"as they come": raw, "whitened": whitened}
    return {kind: all_for_training(build, images.labels) for kind, build in kinds.items()}


def pieces(count: int) -> Arrays:
    from transformers import AutoTokenizer

    text, length = "\n".join(Shakespeare().speeches().values()), count * (TOKENS + 1)
    tokens = AutoTokenizer.from_pretrained(GPT).encode(text, truncation=True, max_length=length)
    cut = torch.tensor(tokens).view(count, -1)
    return all_for_training(cut[:, :-1], cut[:, 1:])


class Adapted(Network):
    """Both of LoRA's factors are random, since one of zeros would leave the other no gradient."""

    rank: int

    def module(self, data: Data) -> nn.Module:
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM

        adapter = LoraConfig(
            r=self.rank, target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False
        )
        no_dropout = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
        model = AutoModelForCausalLM.from_pretrained(
            GPT, use_cache=False, attn_implementation="eager", **no_dropout
        )
        return get_peft_model(model, adapter)


def piece_by_piece(experiment: Experiment) -> dict[str, float]:
    """A piece's scores take more memory than its gradient."""
    rows = [chunk.dense() for chunk in thresholds.streamed_rows(experiment, "untrained", AT_ONCE)]
    return against_dimension(Dense(torch.cat(rows)), experiment)


def scenario(quick: bool) -> Scenario:
    if find_spec("peft") is None:
        raise ConfigError("this scenario needs the extra 'lora': pip install 'fedpoison[lora]'")
    from transformers import logging

    logging.disable_progress_bar()
    images, texts = (100, 4) if quick else (3000, 192)
    dims = [4, 16] if quick else [8, 32, 128, 512]
    heads = [
        Sweep(
            title=f"Head on ResNet-18's embeddings, {kind}",
            settings={"data": data, "model": "softmax", "strategy": "geomed"},
            axes={"parameters D": {10 * dim: {"model.dim": dim} for dim in dims}},
            measure=untrained,
            **MEASURED,
        )
        for kind, data in embeddings(images).items()
    ]
    ranks = [1, 2] if quick else [1, 4, 16, 32]
    lora = Sweep(
        title="LoRA on distilgpt2",
        settings={"data": pieces(texts), "strategy": "geomed"},
        axes={"parameters D": {PER_RANK * rank: {"model": Adapted(rank=rank)} for rank in ranks}},
        measure=piece_by_piece,
        **MEASURED,
    )
    title = f"GeoMed, with H = {images:,} images or {texts:,} pieces of Shakespeare"
    return Scenario(title=title, panels=[*heads, lora])
