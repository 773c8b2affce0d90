"""Environments from files in Cassandra's .POMDP format."""

import math
import os
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_maxent.finite.model import FiniteEnv, FiniteModel, Outcomes, expand_rows
from sb3_maxent.finite.pomdp_parser import AXES, SUM_TOLERANCE, TABLE_AXES, Parser
from sb3_maxent.finite.pomdp_tokens import Tokenizer

MAX_BYTES, MAX_OUTCOMES = 200_000_000, 20_000_000


def load_pomdp(path: str | os.PathLike[str], max_episode_steps: int | None = 1000) -> gym.Env:
    """
    Load a .POMDP file as an environment whose episodes never terminate.

    :param max_episode_steps: the step count at which episodes are truncated; None disables truncation
    """
    return gym.make("MaxEnt/Pomdp-v0", path=os.fspath(path), max_episode_steps=max_episode_steps or -1)


class Pomdp(FiniteEnv):
    """
    The format defines no initial observation. Ours is sampled from the start state's O rows, averaged over actions.

    :ivar discount: the value of ``discount:``, or 1
    :ivar names: the names of the "states", "actions" and "observations"
    """

    def __init__(self, path: str | None = None, render_mode: None = None):
        if path is None:
            raise ValueError("MaxEnt/Pomdp-v0 needs a file: pass path=..., in env_kwargs for a zoo run.")
        if (byte_count := Path(path).stat().st_size) > MAX_BYTES:
            raise ValueError(f"{path} has {byte_count:,} bytes: the limit is {MAX_BYTES:,}.")
        # errors="replace" permits comments in other encodings.
        parser = Parser(Tokenizer(Path(path).read_text(encoding="utf-8-sig", errors="replace"), path))
        parser.parse_statements()
        super().__init__(_build_model(parser))
        self.discount, self.names = parser.discount, {axis: list(names) for axis, names in parser.names.items()}


def _build_sparse_matrix(parser: Parser, keyword: str, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR offsets, columns and normalized values of T or O. A row is state × action_count + action."""
    table, shape = parser.tables[keyword], [parser.get_size(axis) for axis in TABLE_AXES[keyword]]

    def make_row_error(row: int, predicate: str) -> ValueError:
        state, action = divmod(row, shape[0])
        row_name = f"{keyword}: {list(parser.names['actions'])[action]} : {list(parser.names['states'])[state]}"
        line_number = table.find_line_number(action, state)
        return parser.tokenizer.make_error(f"the probabilities of `{row_name}` {predicate}.", line_number)

    def check_row_sizes(row_sizes: np.ndarray) -> None:
        for row in np.flatnonzero(np.cumsum(row_sizes) > MAX_OUTCOMES)[:1]:
            raise make_row_error(row, f"make {keyword} exceed the limit of {MAX_OUTCOMES:,} non-zero entries")

    rows, columns, values = table.expand_nonzero_entries(shape, start, check_row_sizes)
    offsets = np.searchsorted(rows, np.arange(shape[0] * shape[1] + 1))
    totals = np.array([math.fsum(values.data[begin:end]) for begin, end in pairwise(offsets.tolist())])
    for row in np.flatnonzero(abs(totals - 1) > SUM_TOLERANCE)[:1]:
        raise make_row_error(row, f"sum to {totals[row]:g}: make them sum to 1")
    return offsets, columns, values / totals[rows]


def _build_model(parser: Parser) -> FiniteModel:
    state_count, action_count, observation_count = map(parser.get_size, AXES)
    start = parser.build_start_distribution()
    transition_offsets, next_states, transition_probabilities = _build_sparse_matrix(parser, "T", start)
    observation_offsets, observations, observation_probabilities = _build_sparse_matrix(parser, "O", start)

    def join_observations(rows: np.ndarray, states: np.ndarray, probabilities: np.ndarray) -> list[np.ndarray]:
        """Return the rows, probabilities, states and observations of ``Outcomes``."""
        observation_rows = states * action_count + rows % action_count
        if (count := np.diff(observation_offsets)[observation_rows].sum()) > MAX_OUTCOMES:
            raise parser.tokenizer.make_error(f"{count:,} possible (s, a, s′, o) exceed the limit of {MAX_OUTCOMES:,}.")
        sources, entries = expand_rows(observation_offsets, observation_rows)
        joint_probabilities = probabilities[sources] * observation_probabilities[entries]
        return [rows[sources], joint_probabilities, states[sources], observations[entries]]

    transition_rows = np.repeat(np.arange(state_count * action_count), np.diff(transition_offsets))
    steps = join_observations(transition_rows, next_states, transition_probabilities)
    start_states = np.repeat(np.flatnonzero(start), action_count)
    starts = join_observations(np.arange(len(start_states)), start_states, start[start_states] / action_count)
    rewards = parser.tables["R"].look_up_values(
        (action_count, state_count, state_count, observation_count),
        (steps[0] % action_count, steps[0] // action_count, *steps[2:]),
    )
    rewards[rewards != 0] *= parser.reward_sign
    return FiniteModel.build(
        state_count, action_count, observation_count, Outcomes(*steps)._replace(rewards=rewards), Outcomes(*starts)
    )
