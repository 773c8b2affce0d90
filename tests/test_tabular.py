"""CEQ(λ), its baselines, and their compiled and general training loops."""

import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor, load_results

from sb3_maxent import MCESP, CEQLambda, OneBitMemory, QLambda, SarsaLambda, TabularPolicy, check_policy, make_env_batch
from sb3_maxent.tabular import loops, mcesp

GRID_ID = "MaxEnt/AliasedGrid-v0"


def get_q_table(model):
    return model.policy.values.numpy()


def make_initialized_model(algorithm, epsilon=1e-12, **kwargs):
    """A learner at observation 0, for ``apply_transitions`` to step."""
    hyperparameters = {
        "exploration_initial_eps": epsilon,
        "exploration_final_eps": epsilon,
        "gamma": 1,
        "trace_decay": 1,
    }
    model = algorithm("TabularPolicy", GRID_ID, **{"learning_rate": 1.0, "seed": 0, **hyperparameters, **kwargs}).learn(
        0
    )
    model._learner.shared["learning_rate"] = model.learning_rate
    get_q_table(model)[:] = [-2, -4, -9, -9]
    env_state = model._learner.env_states[0]
    env_state["observation"], env_state["action"], env_state["override_observation"] = 0, 1, -1
    if algorithm is CEQLambda:
        env_state["override_observation"], env_state["override_action"] = 0, 1
    return model


def apply_transitions(model, *observations, reward=-1.0, terminated=False):
    for observation in observations:
        loops.process_step(model._learner, 0, reward, observation, terminated, False)
    return get_q_table(model) - [-2, -4, -9, -9]


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "td_error", "next_action"),
    [(CEQLambda, {}, -1, 1), (CEQLambda, {"target": "max"}, 1, 1), (QLambda, {}, 1, 0), (SarsaLambda, {}, 1, 0)],
)
def test_td_error_at_overridden_observation(algorithm, kwargs, td_error, next_action):
    model = make_initialized_model(algorithm, **kwargs)
    assert apply_transitions(model, 0)[0, 1] == td_error
    assert model._learner.env_states["action"] == next_action
    assert apply_transitions(make_initialized_model(algorithm, **kwargs), 0, terminated=True)[0, 1] == -1 + 4


def test_isolation_sets_no_traces_for_other_observations_on_cycle():
    isolated, unisolated = (
        apply_transitions(make_initialized_model(CEQLambda, learning_rate=0.1, isolation=isolation), 1, 0, 2, 0)
        for isolation in (True, False)
    )
    assert isolated[2, 0] == 0 and unisolated[2, 0] < 0
    assert isolated[1, 0] == unisolated[1, 0] < 0  # Its trace was set before observation 0 recurred.


def test_override_expires_at_zero_epsilon_or_max_override_steps():
    for kwargs, expected in (({"epsilon": 0}, [0, 0]), ({"max_override_steps": 2}, [1, 0])):
        model, actions = make_initialized_model(CEQLambda, learning_rate=0.01, **kwargs), []
        for _ in range(2):
            apply_transitions(model, 0)
            actions.append(model._learner.env_states["action"][0])
        assert actions == expected


@given(
    st.sampled_from([SarsaLambda, QLambda, CEQLambda]),
    st.sampled_from(["replacing", "accumulating"]),
    st.integers(0, 99),
)
def test_updates_match_dense_reference_implementation(algorithm, traces, seed):
    model = make_initialized_model(
        algorithm, 0.3, learning_rate=0.3, gamma=0.9, trace_decay=0.8, traces=traces, seed=seed
    )
    generator = np.random.default_rng(seed)
    get_q_table(model)[:3] = q_values = generator.normal(size=(3, 4))
    eligibilities, pair, override, override_visited = (
        np.zeros((3, 4)),
        (0, 1),
        (0, 1) if algorithm is CEQLambda else (-1, 0),
        False,
    )
    for _ in range(40):
        observation, reward = int(generator.integers(3)), generator.normal()
        apply_transitions(model, observation, reward=reward)
        action = model._learner.env_states["action"][0]
        policy_action = override[1] if observation == override[0] else q_values[observation].argmax()
        td_error = (
            reward + 0.9 * q_values[observation, action if algorithm is SarsaLambda else policy_action] - q_values[pair]
        )
        if not override_visited or pair[0] == override[0]:
            eligibilities[pair] = 1 + eligibilities[pair] * (traces == "accumulating")
        q_values += 0.3 * td_error * eligibilities
        eligibilities, pair, override_visited = (
            eligibilities * 0.72,
            (observation, action),
            override_visited or observation == override[0],
        )
        if action != policy_action and algorithm is not SarsaLambda:
            eligibilities[:], override, override_visited = 0, pair if algorithm is CEQLambda else override, False
    np.testing.assert_allclose(get_q_table(model)[:3], q_values, atol=1e-6)


def test_td_methods_are_equal_at_zero_epsilon():
    first, *others = (
        get_q_table(algorithm("TabularPolicy", GRID_ID, exploration_initial_eps=0, seed=0).learn(3000))
        for algorithm in (CEQLambda, SarsaLambda, QLambda)
    )
    assert first.any() and all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("algorithm", [CEQLambda, SarsaLambda, MCESP])
@pytest.mark.parametrize("agent", ["active", "memory"])
def test_compiled_and_general_paths_are_equal(algorithm, agent):
    models, recorded_steps = [], []
    for compile_env in (True, False):
        env = Monitor(gym.make(GRID_ID, agent=agent, max_episode_steps=30), f"{compile_env}/0")
        recorded_steps.append([])

        def record_step(callback_locals, _):
            info = callback_locals["infos"][0]
            arrays = [callback_locals[name] for name in ("new_obs", "actions", "rewards", "dones")]
            arrays.append(info.get("terminal_observation"))
            recorded_steps[-1].append([*(np.asarray(array).tolist() for array in arrays), info["TimeLimit.truncated"]])
            return True

        Path(f"{compile_env}").mkdir(exist_ok=True)
        model = algorithm("TabularPolicy", env, seed=3, compile_env=compile_env, callback_interval=1, n_steps=700)
        models.append(model.learn(200, record_step).learn(2000, reset_num_timesteps=False).learn(500))
        assert model.is_compiled == compile_env
    np.testing.assert_array_equal(*map(get_q_table, models))
    assert recorded_steps[0] == recorded_steps[1]
    assert load_results("True")[["r", "l"]].equals(load_results("False")[["r", "l"]])
    assert [(info["r"], info["l"]) for info in models[0].ep_info_buffer] == [
        (info["r"], info["l"]) for info in models[1].ep_info_buffer
    ]


class RecordingCallback(callbacks.BaseCallback):
    def __init__(self):
        super().__init__()
        self.check_freq, self.calls = 250, []

    def _on_step(self):
        self.calls.append((self.n_calls, self.num_timesteps))
        return True


def test_compiled_path_updates_callback_counters():
    model, recorder, child = (
        CEQLambda("TabularPolicy", make_env_batch(GRID_ID, 2), seed=0),
        RecordingCallback(),
        RecordingCallback(),
    )
    eval_callback = callbacks.EvalCallback(
        make_env_batch(GRID_ID, 1, max_episode_steps=5), n_eval_episodes=1, eval_freq=333, log_path=".", verbose=0
    )
    model.learn(1400, [recorder, eval_callback, callbacks.EveryNTimesteps(450, child)], progress_bar=True)
    assert model.is_compiled and eval_callback.evaluations_timesteps == [666, 1332]
    assert child.calls == [(1, 450), (2, 900), (3, 1350)]
    assert all(steps == 2 * calls for calls, steps in recorder.calls)
    assert {100, 250, 500, 700} <= dict(recorder.calls).keys() and len(recorder.calls) < 20
    model.learn(10**6, callbacks.StopTrainingOnMaxEpisodes(50))
    assert model._episode_num in (100, 101)


def test_ceq_finds_optimal_memoryless_policy_on_suttons_maze(training_seed):
    env = gym.make(GRID_ID)
    # The settings of zoo_configs/ceq_lambda.yml. With a higher learning_rate, near-ties end at 418 steps or more.
    hyperparameters = {"learning_rate": 0.01, "gamma": 0.9, "trace_decay": 0.9, "n_steps": 100_000}
    model = CEQLambda("TabularPolicy", env, seed=training_seed, **hyperparameters).learn(3_000_000)
    assert check_policy(model, env).total_steps == 416
    model.save("model")
    assert check_policy(CEQLambda.load("model"), env).total_steps == 416


@pytest.mark.parametrize(
    "kwargs", [{"variant": "saa"}, {"variant": "ce"}, {"variant": "palo", "return_range": (-50, 0), "epsilon": 2}]
)
def test_mcesp_solves_a_small_maze(kwargs, training_seed):
    env = gym.make(GRID_ID, layout="...\n.#G")
    model = MCESP(
        "TabularPolicy",
        make_vec_env(lambda: gym.make(GRID_ID, layout="...\n.#G", max_episode_steps=20), 3),
        gamma=0.9,
        seed=training_seed,
        **kwargs,
    )
    assert check_policy(model.learn(6_000_000), env).total_steps == 1 + 2 + 3 + 4
    assert model.converged == (model.num_timesteps < 6_000_000) == (kwargs["variant"] != "ce")


def test_mcesp_returns_and_palo_thresholds_match_formulas():
    model = MCESP(
        "TabularPolicy", GRID_ID, gamma=0.5, variant="palo", return_range=(-3, 1), epsilon=2, delta=0.1
    ).learn(0)
    learner = model._learner
    env_state, shared = learner.env_states[0], learner.shared[0]
    env_state["override_observation"], env_state["override_action"], env_state["override_visited"] = 7, 2, 0
    for reward, observation, done in ((100.0, 7, False), (4.0, 9, False), (8.0, 9, True)):
        mcesp.process_step(learner, 0, reward, observation, done)
    assert get_q_table(model)[7, 2] == 0.5 * 4 + 0.25 * 8
    shared["n_visited"], shared["n_switches"] = 5, 1
    n_neighbors, delta = 15, 0.6 / (math.pi**2 * 4)
    required_samples = math.ceil(2 * 16 / 4 * math.log(2 * n_neighbors / delta))
    assert mcesp.compute_required_samples(learner) == required_samples
    expected = [4 * math.sqrt(math.log(2 * (required_samples - 1) * n_neighbors / delta) / 6), 1, math.inf]
    sample_counts = (3, 3), (required_samples, required_samples), (3, 4)
    assert [mcesp.compute_switch_threshold(learner, *counts) for counts in sample_counts] == pytest.approx(expected)


class ParityEnv(gym.Env):
    """A continuing task: the rewarded action, 5 or 6, is 5 plus the parity of the observation's sum."""

    action_space = gym.spaces.Discrete(2, start=5)

    def __init__(self, observation_space, reward=1.0, seed=0):
        self.observation_space, self.reward = observation_space, reward
        observation_space.seed(seed)

    def reset(self, *, seed=None, options=None):
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        reward = self.reward * (action == 5 + np.sum(self.observation) % 2)
        return self.reset()[0], reward, False, False, {}


@pytest.mark.parametrize(
    "space",
    [
        gym.spaces.Discrete(3, start=-1),
        gym.spaces.MultiDiscrete([2, 3], start=[1, -2]),
        gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Discrete(2, start=4)]),
    ],
)
def test_continuing_task_supports_discrete_spaces(space, training_seed):
    model = CEQLambda("TabularPolicy", ParityEnv(space, seed=training_seed), gamma=0.1, seed=training_seed).learn(1500)
    assert not model.is_compiled
    model.policy.save("policy.pth")
    for observation in (space.sample() for _ in range(20)):
        assert model.predict(observation)[0] == 5 + np.sum(observation) % 2
    assert TabularPolicy.load("policy.pth").predict(model.env.reset())[0].shape == (1,)


def test_time_limits_bootstrap(training_seed):
    env = gym.wrappers.TimeLimit(ParityEnv(gym.spaces.Discrete(1)), 3)
    model = QLambda("TabularPolicy", env, 0.2, gamma=0.5, seed=training_seed).learn(1000)
    assert get_q_table(model)[0, 0] == pytest.approx(2, abs=0.01)


def test_only_unmodified_toy_text_is_compiled(training_seed):
    model = QLambda("TabularPolicy", "CliffWalking-v1", 0.5, trace_decay=0, seed=training_seed).learn(200_000)
    # Without max_episode_steps, a policy that misses the goal never ends its episode.
    evaluation_env = make_env_batch("CliffWalking-v1", 1, seed=training_seed, max_episode_steps=100)
    assert model.is_compiled and evaluate_policy(model, evaluation_env, 1)[0] == -13

    class ConstantActionLake(gym.envs.toy_text.FrozenLakeEnv):
        def step(self, action):
            return super().step(0)

    slippery_flags = iter([True, False])
    modified_envs = [
        ConstantActionLake(),
        gym.make("Taxi-v4", fickle_passenger=True),
        gym.wrappers.TransformReward(gym.make(GRID_ID), abs),
        make_vec_env(lambda: gym.make("FrozenLake-v1", is_slippery=next(slippery_flags)), 2),
    ]
    assert not any(QLambda("TabularPolicy", env).learn(5).is_compiled for env in modified_envs)
    assert QLambda("TabularPolicy", OneBitMemory(gym.make("FrozenLake-v1"))).learn(5).is_compiled


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: CEQLambda("TabularPolicy", "CartPole-v1"), "DiscretizeObservation"),
        (lambda: CEQLambda("MlpPolicy", GRID_ID), "use 'TabularPolicy'"),
        (lambda: CEQLambda("TabularPolicy", GRID_ID, trace_decay=1.5), "trace_decay=1.5"),
        (lambda: CEQLambda("TabularPolicy", ParityEnv(gym.spaces.MultiDiscrete([100] * 5))), "limit is"),
        (lambda: CEQLambda("TabularPolicy", ParityEnv(gym.spaces.Discrete(2), math.nan)).learn(5), "finite rewards"),
        (lambda: CEQLambda("TabularPolicy", GRID_ID).predict(256), "is not in"),
        (lambda: MCESP("TabularPolicy", GRID_ID, variant="palo"), "return_range=None"),
    ],
)
def test_invalid_input_raises_value_error(build, message):
    with pytest.raises(ValueError, match=message):
        build()
