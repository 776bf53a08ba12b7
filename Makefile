# Every target first sets up what it needs, without root.
PYTHON ?= python3
VENV := .venv
PEERS := .venv-peers
OPENMPI_EXEC ?= mpiexec.openmpi

export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
PIP_INSTALL := -m pip install --disable-pip-version-check --compile

.PHONY: setup demo test test-openmpi lint benchmark

setup: $(VENV)/.installed

demo: setup
	$(VENV)/bin/python -m baselines.demo

test: setup
	$(VENV)/bin/python -m pytest -n 2 --dist loadgroup $(ARGS)

# Without MPI4PY_MPIABI, mpi4py would load the environment's own MPICH under Open MPI's launcher.
test-openmpi: setup
	MPI4PY_MPIABI=openmpi MPIEXEC=$(OPENMPI_EXEC) \
	OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
	OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
	$(VENV)/bin/python -m pytest -m mpi $(ARGS)

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: setup $(PEERS)/.installed
	$(VENV)/bin/python benchmarks/speed.py --peer_python=$(PEERS)/bin/python $(ARGS)

# Bytecode is compiled now, because TensorFlow imports several times slower without it.
$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(VENV)/bin/python $(PIP_INSTALL) -c constraints.txt -e '.[mpich,envpool,render,wandb,dev]'
	touch $@

# PyTorch goes first and alone, so that no other package's range chooses its build.
$(PEERS)/.installed: benchmarks/peers.txt constraints.txt | $(PEERS)/bin/pip
	$(PEERS)/bin/python $(PIP_INSTALL) torch==2.13.0
	$(PEERS)/bin/python $(PIP_INSTALL) -c constraints.txt -r benchmarks/peers.txt
	touch $@

$(VENV)/bin/pip $(PEERS)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/pip=)
