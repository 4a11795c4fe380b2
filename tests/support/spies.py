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


def sent_jobs(monkeypatch):
    return sent_requests(monkeypatch, lambda request: msgpack.unpackb(request["job"]))
