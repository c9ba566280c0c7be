"""Descriptions that would otherwise take a change and lose it."""

from typing import Any, NoReturn

from diabolo._errors import Error


class ReadOnlyError(Error, TypeError):
    """A change that could take no effect."""


class ReadOnlyDict(dict[str, Any]):
    """A dict that refuses changes with `advice`. Its copies are plain dicts."""

    def __init__(self, items: dict[str, Any], advice: str) -> None:
        super().__init__(items)
        self._advice = advice

    def _refuse(self, *_arguments: Any, **_keywords: Any) -> NoReturn:
        raise ReadOnlyError(self._advice)

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
