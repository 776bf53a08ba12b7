# Every target first sets up what it needs, without root.
PYTHON ?= python3
VENV := .venv
PEERS := .venv-peers
OLD_GYM := .venv-gym-0.15
LAST_GYM := .venv-gym-0.26
LOWEST := .venv-lowest
OPENMPI_EXEC ?= mpiexec.openmpi

export PATH := $(abspath $(VENV))/bin:$(PATH)
# Without bytecode, every process would compile what it imports again. For TensorFlow that takes many seconds.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := -m pip install --disable-pip-version-check
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
PYTEST := $(VENV)/bin/python -m pytest -n 2 --dist loadgroup

.PHONY: setup demo quick test test-all test-openmpi test-gym test-slurm test-lowest lint docs benchmark

setup: $(VENV)/.installed

demo: $(VENV)/.library
	$(VENV)/bin/python -m baselines.demo

quick: lint
	$(PYTEST) --quick $(ARGS)

test: setup
	$(PYTEST) $(ARGS)

# Where `test` lets a few algorithms stand for the rest, this runs them all.
test-all: setup
	BASELINES_ALL_TESTS=1 $(PYTEST) $(ARGS)

# Without MPI4PY_MPIABI, mpi4py would load the environment's own MPICH under Open MPI's launcher.
test-openmpi: setup
	MPI4PY_MPIABI=openmpi MPIEXEC=$(OPENMPI_EXEC) \
	OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
	OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
	$(VENV)/bin/python -m pytest -m mpi $(ARGS)

# The real gym, which `test` does not have and so deselects these. atari-py needs cmake, a C++ compiler and zlib.
test-gym: $(OLD_GYM)/.installed $(LAST_GYM)/.installed
	$(OLD_GYM)/bin/python -m pytest tests/gym $(ARGS)
	$(LAST_GYM)/bin/python -m pytest tests/gym $(ARGS)

# It needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
test-slurm: setup
	tests/slurm/private_cluster.sh $(VENV)/bin/python -m pytest tests/slurm $(ARGS)

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python -m pytest -n 2 --quick $(ARGS)

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# Writes docs/reference from the code, and then the site, which `zensical serve` shows. A broken link fails it.
docs: setup
	$(VENV)/bin/python -m docs._tools.reference
	$(VENV)/bin/python -m docs._tools.site

benchmark: setup $(PEERS)/.installed
	$(VENV)/bin/python -m benchmarks.speed --peer_python=$(PEERS)/bin/python $(ARGS)

# The library without its extras or the tools. The demo compiles the small part of it that it imports.
$(VENV)/.library: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(VENV)/bin/python $(PIP_INSTALL) --no-compile -c constraints.txt -e .
	touch $@

# Everything is compiled here, for the commands that are run outside make and may not write bytecode.
$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(VENV)/bin/python $(PIP_INSTALL) --no-compile -c constraints.txt -e '.[mpich,envpool,pettingzoo,render,wandb,onnx,parquet,tune,tf1,dev]'
	$(VENV)/bin/python -m compileall -q -j 0 -x '/tests/' "$$($(VENV)/bin/python $(SITE_PACKAGES))"
	touch $(VENV)/.library $@

# Each dependency at the lower bound in pyproject.toml, and the tools at their pins.
$(LOWEST)/.installed: pyproject.toml | $(LOWEST)/bin/pip
	sed '/^dev = /,/^]/d' pyproject.toml | grep -oP '"\K[\w-]+(\[\w+\])?>=[\d.]+' | sed -E 's/(\[.*\])?>=/==/' | grep -v setuptools >$(LOWEST)/bounds.txt
	$(LOWEST)/bin/python $(PIP_INSTALL) -c $(LOWEST)/bounds.txt -e '.[mpich,envpool,pettingzoo,render,wandb,onnx,parquet,tune,tf1,dev]'
	touch $@

# PyTorch goes first and alone, so that no other package's range chooses its build.
$(PEERS)/.installed: benchmarks/peers.txt constraints.txt | $(PEERS)/bin/pip
	$(PEERS)/bin/python $(PIP_INSTALL) torch==2.13.0
	$(PEERS)/bin/python $(PIP_INSTALL) -c constraints.txt -r benchmarks/peers.txt
	touch $@

# These borrow all else from $(VENV) through a path file. --no-deps also overrides gym's pin of an old cloudpickle.
# MAKEFLAGS reaches the make that compiles atari-py's emulator.
$(OLD_GYM)/.installed: PACKAGES := gym==0.15.7 atari-py==0.2.6 stable-retro==1.0.1
$(LAST_GYM)/.installed: PACKAGES := gym==0.26.2
$(OLD_GYM)/.installed $(LAST_GYM)/.installed: | $(VENV)/.installed
	$(VENV)/bin/python -m venv --clear --without-pip $(@D)
	MAKEFLAGS=-j2 $(VENV)/bin/python -m pip --python $(@D)/bin/python install --disable-pip-version-check \
		--quiet --use-pep517 --no-deps $(PACKAGES)
	$(VENV)/bin/python $(SITE_PACKAGES) >"$$($(@D)/bin/python $(SITE_PACKAGES))/dependencies.pth"
	touch $@

$(VENV)/bin/pip $(PEERS)/bin/pip $(LOWEST)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/pip=)
