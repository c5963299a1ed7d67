"""A job as a broker carries it. Its fields are named after the columns of the jobs table."""

import base64
from contextlib import suppress
from typing import Annotated

import msgspec

from potatoq_sa.model.exceptions import MalformedPayload
from potatoq_sa.model.job import MAX_NAME_LENGTH, Meta, NewJob, Route

MAX_CARRIED = 64 * 2**10
"""Larger jobs use the table, since a worker can't see a message's size before it takes a batch."""

MALFORMED_TASK = "potatoq.malformed"

_Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH, pattern=r"\A[^\x00-\x1f]+\Z")]
_NO_ARGUMENTS = msgspec.Raw(b"{}")


class Carried(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The part of `Meta` that needs no row."""

    context: dict[str, str] = {}
    headers: dict[str, str] = {}


class Message(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    task: _Name
    id: _Name | None = None
    payload: msgspec.Raw = _NO_ARGUMENTS
    meta: Carried | None = None
    stored: bool = False  # the job has a row, and this only says to look for it


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Message).decode
_decode_carried = msgspec.json.Decoder(Carried).decode


def carrying(job: NewJob) -> bytes | None:
    """None for a job that needs a row."""
    stream = job.stream
    if stream.route is not Route.PLAIN or stream.priority or len(job.payload) > MAX_CARRIED:
        return None
    if job.run_at or job.keys or job.workflow or job.expires_at is not None:
        return None
    try:
        meta = _decode_carried(job.meta) if job.meta else None
    except msgspec.ValidationError:
        return None
    return _encode(Message(stream.task, job.id, msgspec.Raw(job.payload), meta))


def announcing(task: str) -> bytes:
    return _encode(Message(task, stored=True))


def read(body: bytes) -> tuple[Message, str, str | None]:
    """The message, with its payload and meta as a row has them."""
    try:
        message = _decode(body)
        meta = Meta(message.meta.context, message.meta.headers).dump() if message.meta else None
        return message, str(message.payload, "utf-8"), meta
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        example = '{"task": "shop.send_receipt", "payload": {"kwargs": {"order_id": 7}}}'
        raise MalformedPayload(f"The broker's message is not JSON like {example}: {error}") from None


def as_text(body: bytes) -> str:
    """A malformed message in a form that any database keeps, and that gives the bytes back."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in body and not body.startswith(b"base64:"):
            return body.decode()
    return f"base64:{base64.b64encode(body).decode()}"
