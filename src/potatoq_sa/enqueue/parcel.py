"""What one call wants stored, on its way to a transaction or past it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import Connection

from potatoq_sa.model.job import NewJob
from potatoq_sa.store import inserting
from potatoq_sa.store.database import Database


class Destination(Protocol):
    """Where one app's jobs go."""

    only_stores: bool
    """Whether `send` runs none of the user's code, so that one call can serve several callers."""

    def outbox(self) -> Database | None:
        """Where held jobs get their rows. None: they get none, and are sent after COMMIT."""

    def send(self, jobs: Sequence[NewJob]) -> None:
        """Send now, blocking. Raises `OperationalError`."""

    def announce(self, jobs: Sequence[NewJob]) -> None:
        """Their outbox rows are committed. Never raises and never blocks."""

    def close(self) -> None:
        """Close any connections of its own."""


@dataclass(slots=True, eq=False)
class Jobs:
    destination: Destination
    jobs: Sequence[NewJob]
    written: bool = False

    @property
    def database(self) -> Database | None:
        return self.destination.outbox()

    @property
    def names(self) -> list[str]:
        return [job.stream.task for job in self.jobs]

    def locate(self) -> None:
        """Raise now if the app has no database, rather than in the caller's COMMIT."""
        self.destination.outbox()

    def write(self, connection: Connection, *, wake: bool) -> None:
        inserting.insert(connection, self.jobs, wake=wake)

    def wake(self, connection: Connection) -> None:
        inserting.wake(connection, self.jobs)

    def send(self) -> None:
        self.destination.send(self.jobs)

    def announce(self) -> None:
        self.destination.announce(self.jobs)


@dataclass(slots=True, eq=False)
class Change:
    """Any other write to the store. No worker is waiting for it."""

    database: Database
    change: Callable[[Connection], None]
    written: bool = False

    @property
    def names(self) -> list[str]:
        return ["a change to the queue's tables"]

    def locate(self) -> None:
        """Its database is known already."""

    def write(self, connection: Connection, *, wake: bool) -> None:
        self.change(connection)

    def send(self) -> None:
        self.database.transaction(self.change)


Parcel = Jobs | Change


def merge(parcels: Iterable[Parcel]) -> list[Parcel]:
    """One parcel for all the jobs of each destination, so that they take one statement."""
    merged: list[Parcel] = []
    gathered: dict[int, list[NewJob]] = {}
    for parcel in parcels:
        if isinstance(parcel, Change):
            merged.append(parcel)
        elif (key := id(parcel.destination)) in gathered:
            gathered[key].extend(parcel.jobs)
        else:
            gathered[key] = list(parcel.jobs)
            merged.append(Jobs(parcel.destination, gathered[key]))
    return merged


def describe(parcels: Iterable[Parcel]) -> str:
    return ", ".join(dict.fromkeys(name for parcel in parcels for name in parcel.names))
