"""Errors for misspelled names."""

from collections.abc import Iterable
from difflib import get_close_matches


def check_names(names: Iterable[object], valid_names: Iterable[str], kind: str, source: str = "") -> None:
    """Raise ValueError for the first of ``names`` that is not in ``valid_names``, and suggest the closest match."""
    names_by_lowercase = {name.lower(): name for name in sorted(valid_names)}
    for name in names:
        if name not in names_by_lowercase.values():
            suggestion = names_by_lowercase[get_close_matches(str(name).lower(), names_by_lowercase, n=1, cutoff=0)[0]]
            raise ValueError(f"Unknown {kind} {name!r}{source and f' in {source}'}: did you mean {suggestion!r}?")
