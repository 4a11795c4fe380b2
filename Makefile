PYTHON ?= python3

.PHONY: demo test test-peers test-install lint bench clean

demo: .venv/installed
	.venv/bin/viewstack show fixtures/im2col.view
	.venv/bin/python examples/demo.py fixtures/im2col.view

test: .venv/installed
	.venv/bin/pytest -q

# PyTorch has an environment of its own, so `make test` cannot come to depend on it.
test-peers: .venv-peers/installed
	.venv-peers/bin/pytest -q tests/peers

# As users get it: from a wheel and from a git URL, each in a clean environment outside the checkout.
test-install:
	PYTHON=$(PYTHON) .ci/install

bench: .venv-peers/installed
	.venv-peers/bin/python benchmarks/conv.py
	.venv-peers/bin/python benchmarks/gather.py
	.venv-peers/bin/python benchmarks/costs.py
	.venv-peers/bin/python benchmarks/tracker.py
	.venv-peers/bin/python benchmarks/executor.py
	.venv-peers/bin/python benchmarks/cluster.py

lint: .venv/installed-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

clean:
	rm -rf .venv .venv-peers

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e '.[test]'
	touch $@

.venv/installed-lint: .venv/installed
	.venv/bin/pip install -q -e '.[lint]'
	touch $@

.venv-peers/installed: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -e '.[peers]'
	touch $@
