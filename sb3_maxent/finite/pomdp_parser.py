"""The parser for the statements of a .POMDP file."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from sb3_maxent.finite.pomdp_tables import IDENTITY, RESET, WILDCARD, AssignmentTable
from sb3_maxent.finite.pomdp_tokens import Tokenizer

MAX_PAIRS = 2_000_000
SUM_TOLERANCE = 0.02
AXES = ("states", "actions", "observations")
TABLE_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_KEYWORDS = ("discount", "values", *AXES, "start", *TABLE_AXES)
_PROBABILITY_BOUNDS = (0, 1 + SUM_TOLERANCE)
_NUMBER_PREFIXES = tuple("0123456789.+-")


class Parser:
    """
    Records each statement in time proportional to its length.

    :ivar names: for each declared axis, the index of each name
    :ivar tables: the assignments to "T", "O" and "R"
    """

    def __init__(self, tokenizer: Tokenizer):
        self.tokenizer, self.discount, self.reward_sign = tokenizer, 1.0, 1.0
        self.names: dict[str, dict[str, int]] = {}
        self.tables = {keyword: AssignmentTable(len(axes)) for keyword, axes in TABLE_AXES.items()}
        # The probabilities of the listed start states, and the probability of each other state (None: uniform).
        self._start: tuple[dict[int, float], float] | None = None
        self._mdp_reward_line_number = 0

    def parse_statements(self) -> None:
        tokenizer = self.tokenizer
        while keyword := tokenizer.read_token():
            if keyword not in _KEYWORDS:
                raise tokenizer.make_token_error(keyword, f"one of {', '.join(_KEYWORDS)}")
            start_mode = tokenizer.accept_word("include", "exclude") if keyword == "start" else ""
            if not tokenizer.accept_word(":"):
                raise tokenizer.make_token_error(tokenizer.read_word(), f"a colon after {keyword}")
            if keyword in AXES:
                self._parse_declaration(keyword)
            elif keyword == "discount":
                self.discount = tokenizer.parse_number(tokenizer.read_token(), "a number from 0 to 1", (0, 1))
            elif keyword == "values":
                if (token := tokenizer.read_token()) not in ("reward", "cost"):
                    raise tokenizer.make_token_error(token, "reward or cost")
                self.reward_sign = 1.0 if token == "reward" else -1.0
            elif keyword == "start":
                self._start = self._parse_start(start_mode)
            elif keyword == "R":
                self._parse_rewards()
            else:
                self._parse_probabilities(keyword)
        if "observations" not in self.names and "states" in self.names:
            # The file is an MDP: the observation is the state.
            self.names["observations"] = self.names["states"]
            self.tables["O"].assign_value([], IDENTITY, 0)

    def get_size(self, axis: str) -> int:
        if axis not in self.names:
            raise self.tokenizer.make_error(f"the {axis} are not declared yet: add `{axis}:` above.")
        return len(self.names[axis])

    def build_start_distribution(self) -> np.ndarray:
        state_count = self.get_size("states")
        probabilities, default_probability = self._start or ({}, 1 / state_count)
        distribution = np.full(state_count, default_probability)
        distribution[list(probabilities)] = list(probabilities.values())
        return distribution

    def _parse_declaration(self, axis: str) -> None:
        tokenizer, names = self.tokenizer, []
        if axis == "observations" and self._mdp_reward_line_number:
            raise tokenizer.make_error(
                f"`R:` on line {self._mdp_reward_line_number} has no observation axis: move `observations:` above it."
            )
        while tokenizer.has_list_item():
            if (name := tokenizer.read_word()) in ("*", ":"):
                raise tokenizer.make_token_error(name, f"a count or names of {axis}")
            names.append(name)
        is_count = len(names) == 1 and names[0].startswith(_NUMBER_PREFIXES)
        count = _parse_integer(names[0]) if is_count else len(names)
        if count is None:
            raise tokenizer.make_token_error(names[0], f"an integer count of {axis}")
        paired_axis = {"states": "actions", "actions": "states"}.get(axis, "")
        if count * (self.get_size(paired_axis) if paired_axis in self.names else 1) > MAX_PAIRS:
            raise tokenizer.make_error(
                f"{count:,} {axis} exceed the limit of {MAX_PAIRS:,} observations or state-action pairs."
            )
        if axis in self.names or count == 0 or len(set(names)) < len(names):
            raise tokenizer.make_error(f"declare the {axis} once, as a positive count or as distinct names.")
        self.names[axis] = {name: index for index, name in enumerate(map(str, range(count)) if is_count else names)}

    def _parse_index(self, token: str, axis: str) -> int:
        if token == "*":
            return WILDCARD
        size = self.get_size(axis)
        index = self.names[axis][token] if token in self.names[axis] else _parse_integer(token)
        if index is None or index >= size:
            raise self.tokenizer.make_token_error(token, f"one of the {size} {axis}")
        return index

    def _parse_probability(self, token: str) -> float:
        return self.tokenizer.parse_number(token, "a number from 0 to 1", _PROBABILITY_BOUNDS)

    def _parse_start(self, mode: str) -> tuple[dict[int, float], float] | None:
        tokenizer, state_count, tokens = self.tokenizer, self.get_size("states"), []
        while tokenizer.has_list_item():
            tokens.append(tokenizer.read_token(self.names["states"]))
        if not tokens:
            raise tokenizer.make_error("start is empty: list states or probabilities.")
        if tokens == ["uniform"] and (not mode or (mode == "include" and "uniform" not in self.names["states"])):
            return None
        # Several numbers are probabilities. One number is a state index, unless it is the only state's probability.
        is_single_state = len(tokens) == 1 and (state_count > 1 or tokens == ["0"])
        if not mode and not is_single_state and tokens[0].startswith(_NUMBER_PREFIXES):
            values = [self._parse_probability(token) for token in tokens]
            if len(values) != state_count:
                raise tokenizer.make_error(
                    f"start has {len(values)} probabilities, but there are {state_count} states."
                )
            if abs((total := math.fsum(values)) - 1) > SUM_TOLERANCE:
                raise tokenizer.make_error(f"the probabilities of start sum to {total:g}: make them sum to 1.")
            return {state: value / total for state, value in enumerate(values)}, 0.0
        states = {self._parse_index(token, "states") for token in tokens}
        if mode != "exclude":
            return None if WILDCARD in states else (dict.fromkeys(states, 1 / len(states)), 0.0)
        if WILDCARD in states or len(states) == state_count:
            raise tokenizer.make_error(f"start excludes all {state_count} states: at least one must remain.")
        return dict.fromkeys(states, 0.0), 1 / (state_count - len(states))

    def _parse_indices(self, axes: Sequence[str]) -> list[int]:
        indices: list[int] = []
        while len(indices) < len(axes) and (not indices or self.tokenizer.accept_word(":")):
            axis = axes[len(indices)]
            indices.append(self._parse_index(self.tokenizer.read_token(self.names.get(axis, ())), axis))
        return indices

    def _parse_probabilities(self, keyword: str) -> None:
        tokenizer, axes = self.tokenizer, TABLE_AXES[keyword]
        indices = self._parse_indices(axes)
        _, state_count, column_count = map(self.get_size, axes)
        if len(indices) == 3:
            value = self._parse_probability(tokenizer.read_token())
        elif tokenizer.accept_word("uniform"):
            value = 1 / column_count
        elif len(indices) == 2 and keyword == "T" and tokenizer.accept_word("reset"):
            value = RESET
        elif len(indices) == 1 and state_count == column_count and tokenizer.accept_word("identity"):
            value = IDENTITY
        else:
            expected = f"a row of {column_count} numbers from 0 to 1"
            return self._parse_rows(self.tables[keyword], indices, axes, expected, _PROBABILITY_BOUNDS)
        self.tables[keyword].assign_value(indices, value, tokenizer.line_number)

    def _parse_rewards(self) -> None:
        tokenizer, axes = self.tokenizer, TABLE_AXES["R"]
        indices = self._parse_indices(axes)
        if "observations" not in self.names and len(indices) < 4:
            axes, self._mdp_reward_line_number = axes[:3], tokenizer.line_number
        elif len(indices) < 2:
            raise tokenizer.make_error(
                "R needs an action and a state: write `R: action : state : next_state : observation value`."
            )
        if len(indices) < len(axes):
            return self._parse_rows(self.tables["R"], indices, axes, "a reward", (-math.inf, math.inf))
        value = tokenizer.parse_number(tokenizer.read_token(), "a reward")
        self.tables["R"].assign_value(indices, value, tokenizer.line_number)

    def _parse_rows(
        self,
        table: AssignmentTable,
        indices: list[int],
        axes: Sequence[str],
        expected: str,
        bounds: tuple[float, float],
    ) -> None:
        """Parse a row or matrix over the ``axes`` that ``indices`` omits. Each row is stored as 0 and its non-zeros."""
        tokenizer, (*row_shape, column_count) = self.tokenizer, map(self.get_size, axes[len(indices) :])
        for row_indices in product(*map(range, row_shape)):
            values = [tokenizer.parse_number(tokenizer.read_token(), expected, bounds) for _ in range(column_count)]
            table.assign_value([*indices, *row_indices], 0.0, tokenizer.line_number)
            for column, value in enumerate(values):
                if value:
                    table.assign_value([*indices, *row_indices, column], value, tokenizer.line_number)


def _parse_integer(token: str) -> int | None:
    """Return None unless ``token`` is an unsigned integer of at most 18 significant digits."""
    digits = token.lstrip("0") or "0"
    return int(digits) if token.isdecimal() and len(digits) <= 18 else None
