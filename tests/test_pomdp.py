"""The .POMDP parser."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_maxent import load_pomdp

FERRY = """# A ferry that is paid for carrying cargo from the quay to the island, and sees only where it is.
discount: 0.9
values: reward
states: quay sea-loaded sea-empty island
actions: out back
observations: harbour water beach
start: quay

T: * identity
T: out : quay
0 1 0 0
T: out : sea-loaded : * 0
T: out : sea-loaded : island 1.0
T: back : island : island 0
T: back : island : 2 1
T: back : sea-empty reset
O: *
1 0 0
0 1 0
0 1 0
0 0 1
R: out : sea-loaded : island : * 1e0
"""


def load_text(text, encoding="utf-8"):
    Path("task.pomdp").write_bytes(text.encode(encoding))
    return load_pomdp("task.pomdp")


def build_dense_arrays(env):
    """Return P(s′, o | s, a) and the rewards, both of shape (S × A + 1, S, O). The last row is the start."""
    model = env.unwrapped.model
    probabilities, rewards = np.zeros((2, model.start_row + 1, model.n_states, model.n_observations))
    indices = model.rows, model.outcomes["state"], model.outcomes["observation"]
    np.add.at(probabilities, indices, model.probabilities)
    rewards[indices] = model.outcomes["reward"]
    return probabilities, rewards


@given(st.integers(0, 1000))
def test_elements_rows_and_matrices_round_trip(seed):
    generator = np.random.default_rng(seed)
    transitions, emissions = generator.dirichlet(np.ones(3), (2, 3)), generator.dirichlet(np.ones(2), (2, 3))
    rewards, start = generator.normal(size=(2, 3, 3, 2)), generator.dirichlet(np.ones(3))
    lines = ["values:cost states:3 actions : a b", "observations: 2", "T:* uniform", "R:*:*:*:* 7"]
    lines.append("start: " + " ".join(map(str, start)))
    for keyword, array in {"T": transitions, "O": emissions, "R": rewards}.items():
        for indices in np.ndindex(array.shape[: generator.integers(1 + (keyword == "R"), array.ndim + 1)]):
            lines.append(f"{keyword}: {' : '.join(map(str, indices))}\n" + " ".join(map(str, array[indices].ravel())))
    probabilities, loaded_rewards = build_dense_arrays(load_text("\n".join(lines)))
    np.testing.assert_allclose(
        probabilities[:-1].reshape(3, 2, 3, 2), np.einsum("ast,ato->sato", transitions, emissions)
    )
    np.testing.assert_allclose(loaded_rewards[:-1].reshape(3, 2, 3, 2), -rewards.swapaxes(0, 1))
    np.testing.assert_allclose(probabilities[-1], start[:, None] * emissions.mean(axis=0))


@pytest.mark.parametrize(
    ("start", "expected"),
    [("start: 2", [0, 0, 1, 0]), ("start include: quay 3", [0.5, 0, 0, 0.5]), ("start exclude: 0 1", [0, 0, 0.5, 0.5]),
     ("start: uniform", [0.25] * 4), ("", [0.25] * 4), ("start: .33 .33 0 .33", [1 / 3, 1 / 3, 0, 1 / 3]),
     ("start: *", [0.25] * 4), ("start include: island*", [0.25] * 4), ("start: + .5 0 0+.5", [0.5, 0, 0, 0.5]),
     ("start: " + "0" * 20 + "3", [0, 0, 0, 1])],
)  # fmt: skip
def test_start_distribution(start, expected):
    env = load_text(FERRY.replace("start: quay", start))
    assert build_dense_arrays(env)[0][-1].sum(axis=1) == pytest.approx(expected)
    env.reset(seed=0)
    states = [env.reset() and env.unwrapped.state for _ in range(1000)]
    assert np.bincount(states, minlength=4) / 1000 == pytest.approx(expected, abs=0.05)


def test_encodings_and_line_endings():
    expected = build_dense_arrays(load_text(FERRY))
    for text, encoding in (
        (FERRY.replace("\n", "\r\n"), "utf-8-sig"), (FERRY.replace("\n", "\r"), "utf-8"),
        (FERRY.replace(" ", "\t").rstrip(), "utf-8"), ("# café\n" + FERRY, "cp1252"),
    ):  # fmt: skip
        np.testing.assert_array_equal(build_dense_arrays(load_text(text, encoding)), expected)
    with pytest.raises(ValueError, match="as UTF-8"):
        load_text(FERRY, "utf-16")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("T: out : quay", "T: out : qay", "line 10: expected one of the 4 states, but found 'qay'"),
        ("0 1 0 0", "0 0.5 0 0", "line 11: the probabilities of `T: out : quay` sum to 0.5"),
        ("0 1 0 0", "0 1 0", "line 12: expected a row of 4"),
        ("0.9", "0,9", "line 2"),
        ("actions: out back", "", "line 9: the actions are not declared"),
        ("quay sea-loaded sea-empty island", "99999999999", "line 4: .* limit"),
        ("1e0", "", "the end of the file"),
        ("1e0", "- - 1", "line 22: expected a reward, but found '--'"),
        ("0 1 0 0", "0 1 - 0.5 0.5", "line 11: .* found '-0.5'"),
        ("0.9", "1.01", "line 2: expected a number from 0 to 1"),
        ("start: quay", "start exclude: *", "line 7: start excludes all 4 states"),
        ("start: quay", "start exclude: uniform", "line 7: expected one of the 4 states"),
        ("start: quay", "start:", "line 7: start is empty"),
        ("out back", "out *", "line 5: expected a count or names of actions"),
        ("harbour water beach", "3.0", "line 6: expected an integer count of observations"),
        ("observations: harbour water beach", "", "line 17: the observations are not declared"),
        ("observations:", "R: out : quay : island 1 observations:", "line 6: `R:` on line 6 has no observation axis"),
        ("R: out : sea-loaded : island : *", "R: out", "line 22: R needs an action and a state"),
        ("T: back : sea-empty reset", "T: * : * : quay 0", "line 16: .* `T: back : quay` sum to 0"),
    ],
)
def test_error_reports_line_number(old, new, message):
    with pytest.raises(ValueError, match=message):
        load_text(FERRY.replace(old, new))


def test_entry_limit_is_checked_before_allocation():
    with pytest.raises(ValueError, match=r"line 1: .* limit of 20,000,000"):
        load_text("states: 100000 actions: 4 observations: 2 T: * uniform")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("R: 0 : 0 : 0 : * -\t3", [-3, -3]),
        ("R: 0 : 0 : 0 : dim + # comment\n.25", [0.25, 0]),
        ("R:0:0:0:*+7", [7, 7]),
        ("R:0:0:0:*.5e1", [5, 5]),
        ("R:0:0:0:1-2e-1", [0, -0.2]),
        ("R:0:0:0:lit-2+6", [0, 6]),
        ("R:0:0:*8-9", [8, -9]),
        ("R:0:0:0:0 1R:0:0:0:1 2.values:cost", [-1, -2]),
    ],
)
def test_token_boundaries_follow_grammar(statement, expected):
    env = load_text(f"states:1actions:1observations:dim lit-2 T:*1 O:*uniform {statement}")
    assert build_dense_arrays(env)[1][0, 0].tolist() == expected


def test_declared_names_outside_grammar_are_single_tokens():
    env = load_text("states: 1st x+1 (0,1) actions: - + start: x+1 T: * identity T: - : x+1 0 0 1 R: - : * : (0,1) - 4")
    assert env.reset(seed=0)[0] == 1
    assert [env.step(action)[:2] for action in (1, 0)] == [(1, 0), (2, -4)]


def test_long_malformed_number_is_rejected():
    with pytest.raises(ValueError, match="line 22: expected a reward"):
        load_text(FERRY.replace("1e0", "1" * 200_000 + "!"))


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("R: * : off : on 3 R: toggle : on : * -1", [3, -1]),
        ("R: toggle : * 4 6", [6, 4]),
        ("R: * 1 2 3 4 values: cost", [-2, -3]),
        ("R: * : on : * : * 9", [0, 9]),
    ],
)
def test_mdp_observation_equals_state(statements, expected):
    env = load_text(f"states: off on actions: toggle start: off T: toggle 0 1 1 0 {statements}")
    assert env.unwrapped.names["observations"] == ["off", "on"]
    assert env.reset(seed=0)[0] == 0
    assert [env.step(0)[:2] for _ in range(2)] == [(1, expected[0]), (0, expected[1])]


@pytest.mark.parametrize("start_index", range(5))
def test_reset_rows_are_independent_of_start_position(start_index):
    statements = ["T: 0 : 0 : 2 1", "T: * : * reset", "T: 0 : 1 : 0 0", "T: * : 1 : 2 0.25"]
    statements.insert(start_index, "start: 0.25 0.75 0")
    probabilities = build_dense_arrays(load_text("states: 3 actions: 1 " + " ".join(statements)))[0]
    assert probabilities[:-1].sum(axis=2).tolist() == [[0.25, 0.75, 0], [0, 0.75, 0.25], [0.25, 0.75, 0]]


def test_overridden_and_zero_assignments_are_not_expanded():
    """Expanding each form of wildcard line would write at least 25 million entries, which exceeds the limit."""
    state_count = 5000
    template = "T: * uniform T: * : {0} reset T: * : * : {0} 0.5 O: * identity O: * : * : {0} 0.5\n"
    text = f"states: {state_count} actions: 1 observations: {state_count}\n"
    text += "".join(map(template.format, range(state_count))) + "T: * identity O: * identity\n"
    for template in ("T: * : * : {0} 0\n", "T: * : {0} : {0} 1 R: * : * : {0} : * {0}\n"):
        text += "".join(map(template.format, range(state_count)))
    outcomes = load_text(text).unwrapped.model.outcomes
    for field in ("state", "observation", "reward"):
        assert outcomes[field][:-state_count].tolist() == list(range(state_count))


@settings(max_examples=100)
@given(st.data(), st.booleans())
def test_rewards_match_dense_reference(data, is_mdp):
    shape = (2, 3, 3) if is_mdp else (2, 3, 3, 2)
    expected = np.zeros(shape)
    text = "states: 3 actions: 2 T: * uniform" + ("" if is_mdp else " observations: 2 O: * uniform")
    for _ in range(data.draw(st.integers(1, 8))):
        index_count = data.draw(st.integers(1 if is_mdp else 2, len(shape)))
        indices = [data.draw(st.sampled_from(["*", *range(size)])) for size in shape[:index_count]]
        values = np.zeros(shape[index_count:])
        values.flat = data.draw(st.lists(st.integers(-9, 9), min_size=values.size, max_size=values.size))
        expected[tuple(slice(None) if index == "*" else index for index in indices)] = values
        text += f"\nR:{':'.join(map(str, indices))}" + "".join(f"{value:+}" for value in values.flat)
    rewards = build_dense_arrays(load_text(text))[1][:-1]
    rewards = rewards.sum(axis=2) if is_mdp else rewards
    np.testing.assert_array_equal(rewards, expected.swapaxes(0, 1).reshape(rewards.shape))


@settings(max_examples=100)
@given(st.lists(st.tuples(st.sampled_from("*01"), st.sampled_from("*012"), st.integers(0, 10)), max_size=8))
def test_transitions_match_dense_reference(statements):
    start, expected = [0.25, 0, 0.25, 0.5], np.zeros((2, 4, 4))
    forms = [
        (" reset", slice(None), start),
        (" .25 0 0 .75", slice(None), [0.25, 0, 0, 0.75]),
        (":* 0", slice(None), 0),
    ]
    forms += [(f":{column} {value}", column, value) for column, value in product(range(4), (0, 0.25))]
    text = "states: 4 actions: 2"
    for action, state, form_index in statements:
        suffix, column, value = forms[form_index]
        expected[*(slice(None) if index == "*" else int(index) for index in (action, state)), column] = value
        text += f"\nT:{action}:{state}{suffix}"
    # Set the last column so that each row sums to 1.
    expected[..., 3] = 1 - expected[..., :3].sum(axis=2)
    text += "".join(f"\nT:{action}:{state}:3 {expected[action, state, 3]}" for action, state in np.ndindex(2, 4))
    probabilities = build_dense_arrays(load_text(text + "\nstart: .25 0 .25 .5"))[0]
    np.testing.assert_array_equal(probabilities[:-1].sum(axis=2), expected.swapaxes(0, 1).reshape(8, 4))


MUTATION_TOKENS = [*"*:#+-TOR019\n²", "", "-1", "nan", "1e999", "uniform", "identity", "reset", "start", "exclude"]


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 500), st.sampled_from(MUTATION_TOKENS)), max_size=3))
def test_mutated_file_loads_or_reports_line_number(mutations):
    tokens = re.findall(r"\s+|:|[^\s:]+", FERRY.partition("\n")[2])
    for index, token in mutations:
        tokens[index % len(tokens)] = token
    try:
        env = load_text("".join(tokens))
    except ValueError as error:
        assert re.match(r"task\.pomdp, line [1-9]\d*: ", str(error))
    else:
        assert build_dense_arrays(env)[0].sum(axis=(1, 2)) == pytest.approx(1)
        assert env.reset(seed=0)[0] in env.observation_space and env.step(0)[0] in env.observation_space
