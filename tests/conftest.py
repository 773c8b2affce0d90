import pytest
import torch as th
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--seeds", type=int, default=1, metavar="N", help="run each test that takes training_seed on seeds 0 to N - 1"
    )


def pytest_configure(config):
    if (seed_count := config.getoption("seeds")) < 1:
        raise pytest.UsageError(f"--seeds={seed_count}: use an integer of at least 1.")


def pytest_generate_tests(metafunc):
    if "training_seed" in metafunc.fixturenames:
        seeds = range(metafunc.config.getoption("seeds"))
        metafunc.parametrize("training_seed", seeds, indirect=True, ids="seed{}".format)


@pytest.fixture
def training_seed(request):
    """The seed for training and evaluation in a test with a statistical assertion, which must hold with --seeds 10."""
    return request.param


def get_weights(model):
    return model.policy.parameters_to_vector()


def train_explorer(algorithm, env, steps=2000, seed=0, **kwargs):
    return algorithm("MlpPolicy", env, n_trajectories=10, batch_size=100, seed=seed, **kwargs).learn(steps)


@th.no_grad()
def compute_action_distributions(model, observations):
    """Means and standard deviations, (2, T, n, A), over episodes of observations (T, n, ...)."""
    policy, outputs = model.policy, []
    state = th.zeros(observations.shape[1], policy.state_dim)
    for step in th.tensor(observations):
        latent, state = policy.advance(step, state)
        distribution = policy.distribution(policy.action_parameters(latent)) if policy.state_dim else None
        normal = (distribution or policy.get_distribution(step)).distribution
        outputs.append(th.stack([normal.mean, normal.stddev]))
    return th.stack(outputs, dim=1).numpy()


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
