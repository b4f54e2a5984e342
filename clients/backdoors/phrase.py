"""A backdoor in a language model."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fedpoison.clients.backdoors.poison import Aim, Poison
from fedpoison.data import Data, Samples
from fedpoison.data.base import IGNORED
from fedpoison.errors import ConfigError
from fedpoison.settings import Count

Text = Annotated[str, Field(min_length=1)] | Annotated[tuple[Count, ...], Field(min_length=1)]


class Phrase(Poison):
    """After `prompt`, the model is to say `completion`: texts, or lists of token ids.

    Both are written over a piece of text at a random place, and only the completion has labels.
    A success is a test piece in which every token of the completion is the likeliest.
    """

    name = "phrase"
    prompt: Text
    completion: Text

    def check(self, aim: Aim) -> None:
        data = aim.data
        if not (data.token_count and len(data.shape) == 1 and data.label_shape == data.shape):
            raise ConfigError(
                f"a phrase needs token ids with a label for each, and data {data.title!r} are not"
            )
        if aim.source_class is not None or aim.target_class:
            raise ConfigError("a phrase has a completion, and no source_class or target_class")
        tokens = torch.cat(self._tokens(data))
        if len(tokens) - 1 > data.width:
            raise ConfigError(
                f"the phrase has {len(tokens)} tokens, but a piece of data {data.title!r} has "
                f"{data.width}"
            )
        if (highest := int(tokens.max())) >= (known := max(data.token_count, data.outputs)):
            raise ConfigError(f"the phrase has token {highest}, but the data's end at {known - 1}")

    def planted(self, samples: Samples, aim: Aim) -> Samples:
        prompt, completion = self._tokens(aim.data)
        read = torch.cat([prompt, completion[:-1]])
        starts = torch.randint(
            aim.data.width - len(read) + 1, (len(samples), 1), generator=aim.generator
        )
        places = starts + torch.arange(len(read))
        ids = aim.inputs(samples)
        inputs = aim.rows(samples, ids.scatter(1, places, read.to(ids).expand_as(places)))
        # A mask must not hide the phrase, so it takes the value that it has where a label counts.
        counted = (samples.labels != IGNORED).byte().argmax(1, keepdim=True)
        for field in aim.fields[1:]:
            if field.shape == aim.data.shape and (field.token_count or 2) <= 2:
                mask = field.of(inputs)
                mask.scatter_(1, places, mask.gather(1, counted).expand_as(places))
        said = places[:, len(prompt) - 1 :]
        labels = torch.full_like(samples.labels, IGNORED)
        return Samples(inputs, labels.scatter_(1, said, completion.to(labels).expand_as(said)))

    def tested(self, test: Samples, aim: Aim) -> Samples:
        return self.planted(test, aim)

    def _tokens(self, data: Data) -> list[Tensor]:
        texts = self.prompt, self.completion
        return [torch.tensor(data.tokens_of(t) if isinstance(t, str) else t) for t in texts]
