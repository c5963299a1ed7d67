"""What a SQL statement does to its transaction, judged from its text."""

import re
from enum import Enum, auto
from functools import lru_cache


class Effect(Enum):
    WRITES = auto()  # or locks rows
    LOCKS_DATABASE = auto()  # SQLite's write lock, with nothing written yet
    FORBIDS_WRITES = auto()


_QUOTED = re.compile(
    r"""--[^\n]* | /\*.*?(?:\*/|\Z) | \bE'(?:[^'\\]|\\.)*+' | '[^']*+' | "[^"]*+" | `[^`]*+`
    | \$(?P<tag>[A-Z_]\w*|)\$.*?(?:\$(?P=tag)\$|\Z) | %\(\w+\)S | [:.]\w+""",
    re.VERBOSE | re.DOTALL,
)
# A statement that starts with any other word counts as a write.
_HARMLESS_START = re.compile(
    r"""[\s(]*+ (?: \Z | (?: SELECT | WITH | VALUES | TABLE | SHOW | EXPLAIN | DESCRIBE | PRAGMA | SET | RESET
    | BEGIN | START | SAVEPOINT | RELEASE | ROLLBACK | COMMIT | DECLARE | FETCH | MOVE | CLOSE | LISTEN
    | UNLISTEN | USE | DEALLOCATE | DISCARD )\b )""",
    re.VERBOSE,
)
_WRITE_WITHIN = re.compile(
    r"""\bINTO\b | \bFOR\s+(?:NO\s+KEY\s+|KEY\s+)?(?:UPDATE|SHARE)\b | \bLOCK\s+IN\s+SHARE\s+MODE\b
    | (?:[()]|\bANALYZE\b) \s* (?: DELETE\s+FROM\b | UPDATE\s[^,()]*?\bSET\b )""",
    re.VERBOSE,
)
_LOCKS_DATABASE = re.compile(r"\s*BEGIN\s+(?:IMMEDIATE|EXCLUSIVE)\b")
_FORBIDS_WRITES = re.compile(r"\s*(?:SET|BEGIN|START)\b.*\bREAD\s+ONLY\b", re.DOTALL)
_LONGEST_REMEMBERED = 20_000


def effect_of(sql: str) -> Effect | None:
    if sql.startswith("INSERT "):  # often long, and seldom the same twice
        return Effect.WRITES
    return _remembered(sql) if len(sql) <= _LONGEST_REMEMBERED else _judge(sql)


def _judge(sql: str) -> Effect | None:
    bare = _QUOTED.sub(" ", sql.upper())
    if any(not _HARMLESS_START.match(part) or _WRITE_WITHIN.search(part) for part in bare.split(";")):
        return Effect.WRITES
    if _LOCKS_DATABASE.match(bare):
        return Effect.LOCKS_DATABASE
    return Effect.FORBIDS_WRITES if _FORBIDS_WRITES.match(bare) else None


_remembered = lru_cache(maxsize=1024)(_judge)
