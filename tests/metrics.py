"""Reading a server's `/metrics`."""

from prometheus_client.parser import text_string_to_metric_families


def samples(text, name):
    return [s for f in text_string_to_metric_families(text) for s in f.samples if s.name == f"gateway_{name}"]


def total(source, name, **labels):
    text = source.http.get("/metrics").text
    return sum(s.value for s in samples(text, name) if labels.items() <= s.labels.items())
