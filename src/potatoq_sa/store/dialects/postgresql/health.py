"""What the doctor asks PostgreSQL."""

from typing import NamedTuple

from sqlalchemy import Connection, text

# Not their SQL, which may hold a password.
_OLD_TRANSACTIONS = text(
    "SELECT pid, coalesce(CAST(usename AS text), ''), date_part('epoch', now() - xact_start)"
    " FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
    " AND pid <> pg_backend_pid() AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)"
    " AND xact_start < now() - make_interval(secs => :seconds) ORDER BY xact_start LIMIT 10"
)


class OpenTransaction(NamedTuple):
    pid: int
    user: str
    seconds: float


def old_transactions(connection: Connection, seconds: float) -> list[OpenTransaction]:
    """Those that keep vacuum from clearing finished jobs away, as far as our role may see them."""
    return [OpenTransaction(*row) for row in connection.execute(_OLD_TRANSACTIONS, {"seconds": seconds})]
