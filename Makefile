PYTHON ?= python3
# The aarch64 check takes its Python from Debian's packages, and runs it under qemu.
AARCH64 ?= $(shell command -v qemu-aarch64 >/dev/null && grep -qsx ID=debian /etc/os-release && echo yes)
# What converts PyTorch's models, and so depends on its version.
CONVERTER_TESTS = test_from_torch.py test_torch_compile.py test_torch_eager.py test_windows.py
GPU_TESTS = $(addprefix tests/peers/,test_gpu.py test_gpu_schedules.py test_gpu_shapes.py test_triton.py)

.PHONY: demo test test-lowest test-newest test-peers test-aarch64 test-install gpu lint bench clean

demo: .venv/installed
	.venv/bin/viewstack show fixtures/im2col.view
	.venv/bin/python examples/demo.py fixtures/im2col.view

test: .venv/installed-test
	.venv/bin/pytest -q -n auto --dist worksteal

# Old typer uses names that click has since deprecated.
test-lowest: .venv-lowest/installed
	USERS_PYTEST="$(CURDIR)/.venv-lowest/pytest6" .venv-lowest/bin/pytest -q -m lowest -W "ignore:'click.:DeprecationWarning"

test-newest: .venv-newest/installed
	.venv-newest/bin/pytest -q -n auto --dist worksteal
	.venv-newest/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal $(addprefix tests/peers/,$(CONVERTER_TESTS))

# PyTorch has an environment of its own, so `make test` cannot come to depend on it.
test-peers: .venv-peers/installed
	.venv-peers/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal tests/peers
	.venv-peers/bin/pytest -q -m nvrtc
	PYTHONPATH="$(CURDIR)/.venv-peers/lowest-triton" .venv-peers/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal \
		$(GPU_TESTS)
ifeq ($(AARCH64),yes)
	$(MAKE) test-aarch64
else
	@echo "Skipped the aarch64 check, which needs Debian and its package qemu-user."
endif

test-aarch64: .venv-aarch64/installed
	.venv-aarch64/python -m tests.peers.aarch64_check

# As users get it: from a wheel and from a git URL, each in a clean environment outside the checkout.
test-install:
	PYTHON=$(PYTHON) .ci/install

# The benchmark ends with a table, and refuses to run without a GPU.
gpu: .venv-gpu/installed
	.venv-gpu/bin/python -m pytest -q -n auto --maxprocesses 12 --dist worksteal $(GPU_TESTS)
	.venv-gpu/bin/python benchmarks/gpu.py

bench: .venv-peers/installed
	.venv-peers/bin/python benchmarks/conv.py
	.venv-peers/bin/python benchmarks/networks.py
	.venv-peers/bin/python benchmarks/models.py
	.venv-peers/bin/python benchmarks/serving.py
	.venv-peers/bin/python benchmarks/native.py
	.venv-peers/bin/python benchmarks/compiled.py
	.venv-peers/bin/python benchmarks/drawn_layers.py
	.venv-peers/bin/python benchmarks/jit.py
	.venv-peers/bin/python benchmarks/programs.py
	.venv-peers/bin/python benchmarks/time_steps.py
	.venv-peers/bin/python benchmarks/pipelines.py
	.venv-peers/bin/python benchmarks/sizes.py
	.venv-peers/bin/python benchmarks/fusing.py
	.venv-peers/bin/python benchmarks/gather.py
	.venv-peers/bin/python benchmarks/chains.py
	.venv-peers/bin/python benchmarks/cliffs.py
	.venv-peers/bin/python benchmarks/costs.py
	.venv-peers/bin/python benchmarks/tracker.py
	.venv-peers/bin/python benchmarks/banks.py
	.venv-peers/bin/python benchmarks/compiler.py
	.venv-peers/bin/python benchmarks/executor.py
	.venv-peers/bin/python benchmarks/cluster.py

lint: .venv/installed-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

clean:
	rm -rf .venv .venv-aarch64 .venv-gpu .venv-lowest .venv-newest .venv-peers

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e .
	touch $@

.venv/installed-test: .venv/installed
	.venv/bin/pip install -q -e '.[test]'
	touch $@

.venv/installed-lint: .venv/installed-test
	.venv/bin/pip install -q -e '.[lint]'
	touch $@

.venv-peers/installed: pyproject.toml .ci/lowest
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -e '.[peers]'
	.venv-peers/bin/pip install -q --no-deps --upgrade --target .venv-peers/lowest-triton $$($(PYTHON) .ci/lowest gpu | grep triton)
	touch $@

.venv-gpu/installed: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install -q -e '.[gpu,test]'
	touch $@

# uv, since it is quick to find test tools that still accept these versions.
.venv-lowest/installed: pyproject.toml .ci/lowest
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install -q uv
	.venv-lowest/bin/python .ci/lowest dask >.venv-lowest/pins.txt
	.venv-lowest/bin/uv pip install -q -p .venv-lowest -c .venv-lowest/pins.txt -e '.[test]'
	.venv-lowest/bin/uv pip install -q -p .venv-lowest --target .venv-lowest/pytest6 pytest==6.2.5
	touch $@

.venv-newest/installed: pyproject.toml
	rm -rf .venv-newest
	micromamba create -q -y -p "$(CURDIR)/.venv-newest" --override-channels -c conda-forge python uv
	.venv-newest/bin/uv pip install -q -p .venv-newest -e '.[test,torch]' transformers
	touch $@

.venv-aarch64/installed: pyproject.toml .ci/aarch64
	rm -rf .venv-aarch64
	PYTHON=$(PYTHON) .ci/aarch64 .venv-aarch64
	touch $@
