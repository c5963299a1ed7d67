"""Resolve annotations one at a time, so that a name imported only for type checkers spoils no other."""

import inspect
import sys
from annotationlib import Format, get_annotations
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints

signature_of = partial(inspect.signature, annotation_format=Format.FORWARDREF)
outline_of = partial(inspect.signature, annotation_format=Format.STRING)
"""It evaluates no annotation, so declaring a task sets off none of its module's lazy imports."""


def resolve(annotation: object, namespace: dict[str, Any]) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        # With distinct locals, typing doesn't reuse what the same text meant in another module.
        return get_type_hints(holder, namespace, {})["it"]
    except Exception:
        return Any


def namespace_of(function: Callable[..., Any]) -> dict[str, Any]:
    target = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return getattr(target, "__globals__", None) or _module_names(target)


def field_annotations(cls: type) -> dict[str, Any]:
    return {
        name: resolve(annotation, _class_names(owner))
        for owner in reversed(cls.__mro__)
        for name, annotation in get_annotations(owner, format=Format.FORWARDREF).items()
    }


def _module_names(member: object) -> dict[str, Any]:
    return getattr(sys.modules.get(getattr(member, "__module__", "")), "__dict__", {})


def _class_names(cls: type) -> dict[str, Any]:
    nested = {name: member for name, member in vars(cls).items() if isinstance(member, type)}
    return {**_module_names(cls), **nested, cls.__name__: cls}
