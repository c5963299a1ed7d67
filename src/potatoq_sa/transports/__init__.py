"""Brokers. A transport moves bytes in batches, and holds no rules."""

from importlib import import_module
from importlib.util import find_spec

from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.transports.address import Address
from potatoq_sa.transports.seam import Delivery, Receiver, Transport

__all__ = ["Delivery", "Receiver", "Transport", "connect"]

_REDIS, _RABBITMQ = ("redis", "redis"), ("rabbitmq", "pika")
_EXTRAS = {"redis": _REDIS, "rediss": _REDIS, "amqp": _RABBITMQ, "amqps": _RABBITMQ}


def connect(url: str, app_name: str) -> Transport:
    """Nothing is opened until it is used."""
    address = Address.parse(url, app_name)
    if address.scheme not in _EXTRAS:
        raise ConfigurationError("A broker's URL begins with redis://, rediss://, amqp:// or amqps://.")
    extra, client = _EXTRAS[address.scheme]
    if find_spec(client) is None:
        raise ConfigurationError(f"{address.name} needs {client}. Run: pip install 'potatoq-sa[{extra}]'")
    module = import_module(f"{__name__}.{extra}")
    try:
        transport: Transport = module.Broker(address)
    except Exception as error:  # the clients evaluate options and open certificates, with errors of all kinds
        raise ConfigurationError(f"The broker's URL {address.name} can't be used: {error}") from None
    return transport
