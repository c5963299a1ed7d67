"""MySQL's error numbers. Apart from the dialect, so that reading them needs no driver."""

from enum import IntEnum

BACKENDS = ("mysql", "mariadb")


class Code(IntEnum):
    CHANGED_SINCE_SNAPSHOT = 1020
    NO_DATABASE = 1049
    NO_THREAD = 1094
    NOT_OUR_THREAD = 1095
    NO_TABLE = 1146
    LOCK_TIMEOUT = 1205
    DEADLOCK = 1213
    READ_ONLY_TRANSACTION = 1792


def code_of(error: BaseException) -> object:
    """Of a driver's error, or of SQLAlchemy's wrapper round one."""
    return next(iter(getattr(error, "orig", error).args), None)
