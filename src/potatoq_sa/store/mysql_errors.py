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
    PREVENTED_BY_OPTION = 1290
    READ_ONLY_TRANSACTION = 1792
    READ_ONLY_MODE = 1836


def code_of(error: BaseException) -> object:
    """Of a driver's error, or of SQLAlchemy's wrapper round one."""
    return next(iter(getattr(error, "orig", error).args), None)


def says_read_only(error: BaseException) -> bool:
    code = code_of(error)
    if code == Code.PREVENTED_BY_OPTION:  # which may also be --secure-file-priv, and never pass
        return "read-only" in str(getattr(error, "orig", error))
    return code in (Code.READ_ONLY_TRANSACTION, Code.READ_ONLY_MODE)
