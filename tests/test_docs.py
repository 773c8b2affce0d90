"""Runs the examples and the docs' code, with total_timesteps=1 in every training run and short trajectories."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from stable_baselines3.common.base_class import BaseAlgorithm

import sb3_maxent
from benchmarks.harness import ROOT
from sb3_maxent.rollout.trajectories import TrajectoryCollector
from sb3_maxent.zoo.cli import main
from sb3_maxent.zoo.sweep_plan import plan_sweep

PAGES_WITH_CODE = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()
]


@pytest.fixture
def trained_models(monkeypatch):
    models, setup_learn = [], BaseAlgorithm._setup_learn

    def setup_short_learn(self, total_timesteps, *args, **kwargs):
        models.append(self)
        return setup_learn(self, 1, *args, **kwargs)

    def initialize_short_collector(self, *args, initialize=TrajectoryCollector.__init__, **kwargs):
        initialize(self, *args, **kwargs)
        self.length = min(self.length, 40)

    monkeypatch.setattr(TrajectoryCollector, "__init__", initialize_short_collector)
    monkeypatch.setattr(BaseAlgorithm, "_setup_learn", setup_short_learn)
    return models


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(script, trained_models, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert all(model.num_timesteps > 0 for model in trained_models)
    assert re.search(r"(entropy|return:|stuck from|sequential:)\D*\d", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda path: path.name)
def test_page_code_runs(page, trained_models):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, namespace)
    assert set(namespace) & set(sb3_maxent.__all__)
    assert all(model.num_timesteps > 0 for model in trained_models)


def test_documented_commands_run(trained_models, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    text = (ROOT / "docs/command_line.md").read_text().replace("\\\n", "")
    for command in re.findall(r"^sb3-maxent (.*)", text, re.MULTILINE):
        size_flags = ["-n", "2"] if command.startswith("enjoy") else []
        main([*shlex.split(command, comments=True), *size_flags])
    assert len(trained_models) >= 3 and Path("curves.png").exists()


def test_documented_sweeps_have_the_expected_run_count():
    Path("page.yml").write_text(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.DOTALL)[1])
    assert [len(plan_sweep(path)) for path in (Path("page.yml"), ROOT / "examples/sweep.yml")] == [55, 24]


@pytest.mark.parametrize("page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda path: path.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
