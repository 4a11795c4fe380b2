import msgpack

from viewstack.backends.process import channel


def sent_requests(monkeypatch, keep=lambda request: request):
    """A list that gets each request that this process sends to an executor."""
    seen, send = [], channel.send

    def spy(connection, request, descriptors=()):
        seen.append(keep(request))
        send(connection, request, descriptors)

    monkeypatch.setattr(channel, "send", spy)
    return seen


def sent_graphs(monkeypatch):
    """A list that gets the graph of each request, unpacked, with its `bindings` and whether it was `sent` this time.

    The executor must be new, since a graph crosses only once.
    """
    graphs = {}

    def keep(request):
        if sent := "define" in request:
            graphs[request["graph"]] = msgpack.unpackb(request["define"])
        return graphs[request["graph"]] | {"bindings": request["bindings"], "sent": sent}

    return sent_requests(monkeypatch, keep)
