#!/usr/bin/env bash
# Installs the package into an empty environment outside the checkout, then pre-trains and fine-tunes there.
# Usage: UV=<path of uv> check_install.sh wheel | git      ("git" installs the last commit, from a URL)
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory"
cp "$checkout/.python-version" .
"$UV" venv --quiet env

if [ "$1" = wheel ]; then
    # Built from a copy, so that stale files in the checkout's build directory are left out.
    mkdir source
    (cd "$checkout" && cp -r pyproject.toml README.md LICENSE sb3_maxent zoo_configs "$temporary_directory/source")
    "$UV" build --quiet --wheel --out-dir . source
    rm -r source
    package=$(ls sb3_maxent-*.whl)
else
    package="git+file://$checkout"
fi
"$UV" pip install --quiet --python env --constraint "$checkout/constraints.txt" "$package"

env/bin/python - "$checkout" <<'PYTHON'
import sys
from pathlib import Path

from sb3_contrib import TRPO

import sb3_maxent
from sb3_maxent import HMepol, evaluate_exploration, make_env_batch, warm_start

checkout, installed, env_id = Path(sys.argv[1]), Path(sb3_maxent.__file__).parent, "MaxEnt/GridSlope-v0"
expected = [path.relative_to(checkout / "sb3_maxent") for path in checkout.glob("sb3_maxent/**/*.py")]
expected += [path.relative_to(checkout) for path in checkout.glob("zoo_configs/**/*.yml")]
assert not installed.is_relative_to(checkout)
assert not (missing := [path for path in expected if not (installed / path).exists()]), missing

explorer = HMepol("MlpPolicy", env_id, seed=0).learn(100_000)
explorer.save("explorer")
# An untrained policy scores under 0.3, and five updates reach about 0.6.
assert evaluate_exploration(explorer, env_id, 10, seed=0).entropy > 0.4
agent = warm_start(TRPO, "explorer.zip", make_env_batch(env_id, 16, member=0, goal_seed=0), seed=0).learn(10_000)
assert any(episode["r"] for episode in agent.ep_info_buffer)
PYTHON
env/bin/sb3-maxent evaluate explorer.zip --env MaxEnt/GridSlope-v0 --n-groups 1
