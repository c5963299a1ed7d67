"""Which step the user's revisions lead to. They are read, not run."""

import ast
from collections.abc import Callable, Iterator
from pathlib import Path

from alembic.script import ScriptDirectory


def pinned_step(
    history: ScriptDirectory, upgrade_token: str, is_our_schema: Callable[[str | None], bool]
) -> int:
    for revision in history.walk_revisions():  # newest first
        for call in reversed(list(_calls_on_upgrade(Path(revision.path), upgrade_token))):
            arguments = {keyword.arg: keyword.value for keyword in call.keywords}
            match arguments.get("schema", ast.Constant(None)):
                case ast.Constant(str() | None as schema) if not is_our_schema(schema):
                    continue
            match arguments:
                case {"from_": _, "to": ast.Constant(int(step))}:
                    return step
    return 0


def _calls_on_upgrade(revision: Path, upgrade_token: str) -> Iterator[ast.Call]:
    source = revision.read_bytes()
    if revision.suffix != ".py" or b"potatoq_sa" not in source:
        return
    # The multidb templates write `upgrade_billing()` for the token "billing_upgrades".
    names = ("upgrade", f"upgrade_{upgrade_token.removesuffix('_upgrades')}")
    for function in ast.parse(source).body:
        if isinstance(function, ast.FunctionDef) and function.name in names:
            yield from (node for node in ast.walk(function) if isinstance(node, ast.Call))
