"""Pydantic's findings become messages here that say where the fault is and how to mend it."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from manyt5.files.errors import UserError, suggestion

KeyPath = tuple[str, ...]
_Model = TypeVar("_Model", bound=BaseModel)


def checked(
    kind: type[BaseModel], given: Mapping[str, Any], place: Callable[[KeyPath], str]
) -> dict[str, Any]:
    """Validates the given keys, and gives them with their parsed values.

    `place` names the file and line of a key.
    """
    return dict(_given_values(validated(kind, given, place)))


def validated(
    kind: type[_Model], given: Mapping[str, Any], place: Callable[[KeyPath], str]
) -> _Model:
    """Builds the model, or raises a user error with every finding."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problems = []
        for finding in error.errors():
            path = tuple(map(str, finding["loc"]))
            key = ".".join(path)
            if finding["type"] == "extra_forbidden":
                cause = f"unknown key {key!r}; {_advice(kind, path)}"
            elif finding["type"] == "value_error":
                cause = f"{key}: {finding['ctx']['error']}".removeprefix(": ")
            elif finding["type"] in ("model_type", "dict_type"):
                cause = f"{key} must hold `key: value` pairs, not {_shown(finding['input'])}"
            elif finding["type"] == "missing":
                cause = f"{key} is missing; add it"
            elif finding["type"] == "less_than_equal":
                value, limit = _shown(finding["input"]).strip("'"), _shown(finding["ctx"]["le"])
                cause = f"{key} is {value}, but its limit is {limit}; lower it"
            else:
                rule = finding["msg"].replace("Input should", "it should")
                cause = f"{key} is {_shown(finding['input'])}, but {rule}"
            problems.append(f"{place(path)}: {cause}")
        raise UserError(*problems) from None


def _shown(value: Any) -> str:
    """Gives a value as it is quoted in a message, where it may take a line at most."""
    if isinstance(value, int | float) and abs(value) >= 10**7:
        return f"{Decimal(str(value)).normalize():e}".replace("e+", "e")
    text = repr(value)
    return text if len(text) <= 100 else f"{text[:100]}..."


def _given_values(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return {key: _given_values(item) for key, item in value if key in value.model_fields_set}
    if isinstance(value, dict):
        return {key: _given_values(item) for key, item in value.items()}
    return value


def _advice(kind: type[BaseModel], path: KeyPath) -> str:
    for section in kind.model_fields:
        if _model_within(kind.model_fields[section].annotation) and path[-1] in _keys_at(
            kind, (section,)
        ):
            return f"it belongs under `{section}`"
    return suggestion(path[-1], _keys_at(kind, path[:-1]))


def _keys_at(kind: type[BaseModel], path: KeyPath) -> list[str]:
    for key in path:
        if key in kind.model_fields:
            kind = _model_within(kind.model_fields[key].annotation) or kind
    return list(kind.model_fields)


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)
