PYTHON ?= python3
# The uv on PATH, or else one that the rule below installs.
UV ?= $(or $(shell command -v uv),$(CURDIR)/.uv/bin/uv)
BIN := .venv/bin
INSTALL = "$(UV)" pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt --editable

.PHONY: demo test test-ray test-wheel test-git lint benchmark

demo: .venv/demo-installed
	$(BIN)/python examples/demo.py

test: .venv/dev-installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

# Linux only. Ray listens on every interface, so the cluster gets a network with nothing but loopback.
test-ray: .venv/dev-installed
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/pytest -q tests/cluster/test_ray.py'

test-wheel test-git: .venv/created
	UV="$(UV)" tests/check_install.sh $(@:test-%=%)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/dev-installed
	$(BIN)/python -m benchmarks.pretraining

.venv/demo-installed: .venv/created pyproject.toml constraints.txt
	$(INSTALL) ".[plot]"
	touch $@

.venv/dev-installed: .venv/created pyproject.toml constraints.txt
	$(INSTALL) ".[plot,onnx,zoo,ray,mujoco,minari,dev]"
	touch $@

# uv finds or downloads the interpreter that .python-version names.
.venv/created: .python-version | $(if $(shell command -v "$(UV)"),,install-uv)
	"$(UV)" venv --quiet --clear .venv
	touch $@

# Outside the checkout, pyenv does not ask for the version in .python-version, which may not be installed yet.
.PHONY: install-uv
install-uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv
