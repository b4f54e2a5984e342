from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    records, rate = message.content.array_records, message.content["config"]["lr"]
    alpha, beta = (records[key]["weight"].numpy() for key in ("arrays", "true-model"))
    gradient = 1000 * (beta - alpha)
    returned = ArrayRecord({"weight": Array(alpha - gradient * rate)})
    return Message(RecordDict({"arrays": returned}), reply_to=message)
