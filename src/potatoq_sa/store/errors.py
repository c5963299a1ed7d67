"""What a driver's error means, whichever driver raised it."""

from potatoq_sa.store.mysql_errors import says_read_only

_DATA_EXCEPTION = "22"
_READ_ONLY_TRANSACTION = "25006"


def sqlstate(error: BaseException | None) -> str | None:
    """Looks through the wrappers that SQLAlchemy and its async adapters put around it."""
    while error is not None:
        if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return str(code)
        error = getattr(error, "orig", None) or error.__cause__
    return None


def is_bad_data(error: BaseException) -> bool:
    """Such as a character that the database's encoding lacks. Nothing was written."""
    return (sqlstate(error) or "").startswith(_DATA_EXCEPTION)


def is_refusal_to_write(error: BaseException) -> bool:
    return sqlstate(error) == _READ_ONLY_TRANSACTION or says_read_only(error)
