"""Asking a worker's health port."""

import httpx
from prometheus_client.parser import text_string_to_metric_families


def get(port, path):
    return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=30)


def status(port, path):
    """None while nothing listens."""
    try:
        return get(port, path).status_code
    except httpx.TransportError:
        return None


def scrape(port):
    """Returns a function that adds up a metric's samples with the given labels."""
    families = text_string_to_metric_families(get(port, "/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    return value
