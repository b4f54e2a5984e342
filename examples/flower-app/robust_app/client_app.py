from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import nn

from fedpoison.clients.flower import byzantine_mod
from robust_app import task


def is_attacker(context: Context) -> bool:
    return int(context.node_config["partition-id"]) < int(context.run_config["attackers"])


app = ClientApp(mods=[byzantine_mod({"name": "ipm", "scale": 10}, when=is_attacker, stand_in=True)])


def received(message: Message) -> nn.Module:
    model = task.network()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return model


@app.train()
def train(message: Message, context: Context) -> Message:
    model = received(message)
    loss = task.train(model, task.load_data(int(context.node_config["partition-id"])))
    metrics = MetricRecord({"train_loss": loss, "num-examples": 320})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    data = task.load_data(1000 + int(context.node_config["partition-id"]))
    metrics = MetricRecord(
        {"accuracy": task.accuracy(received(message), data), "num-examples": 320}
    )
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
