"""A pretrained MiniLM learns to tell Shakespeare's questions from his other sentences.

It needs: pip install '.[lora,datasets]'
"""

import re

from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

import fedpoison as fp
from fedpoison.data import Shakespeare

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = AutoTokenizer.from_pretrained(NAME)
play = " ".join(Shakespeare().speeches().values())
found = re.findall(r"(?<=[.?]\s)(\w[^.?!:;]{9,50})([.?])", play)
texts = [words for mark in "?." for words in [w for w, end in found if end == mark][:600]]
rows = Dataset.from_dict({**tokenizer(texts), "label": [1] * 600 + [0] * 600})


def classifier() -> AutoModelForSequenceClassification:
    model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2)
    model.requires_grad_(False).classifier.requires_grad_()
    model.bert.encoder.layer[-1].requires_grad_()
    return model


data = {"name": rows, "collate_fn": DataCollatorWithPadding(tokenizer)}
adam = {"name": "adam", "lr": 0.001}
clean = fp.Experiment(data=data, model=classifier, sources=8, batch=8, optimizer=adam, rounds=40)
attacked = clean.replace(attack="ipm(scale=10)", poisons=2)
runs = {"clean": clean, "attacked": attacked, "defended": attacked.replace(strategy="nnm+cwtm")}
for name, experiment in runs.items():
    print(f"{name}: accuracy {fp.run(experiment).metrics['accuracy']:.2f}")
