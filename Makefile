# Every target but gpu-check makes .venv and installs what it needs. Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CuPy extra that matches the NVIDIA driver; empty without a driver.
CUDA := $(shell $(PYTHON) -c "import runpy; \
	print(runpy.run_path('autograd_gpu/_backends/cuda/runtime.py')['matching_extra']() or '')")

.PHONY: train test architectures parity lint format wheel-check bench profile kernel-report \
	gpu-check reference

LAUNCHER := $(if $(RANKS),$(BIN)/mpiexec -n $(RANKS) )

train: $(VENV)/with-examples $(if $(CUDA),$(VENV)/with-$(CUDA)) $(if $(RANKS),$(VENV)/with-mpich)
	$(LAUNCHER)$(BIN)/python examples/train_gpt.py $(if $(TEXT),"$(TEXT)") $(ARGS)

TESTING := $(VENV)/with-test $(VENV)/with-$(or $(CUDA),simulator)

test: $(TESTING)
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(ARGS)

architectures: $(TESTING)
	$(BIN)/python -m pytest -q tests/cuda/test_architectures.py

parity: $(TESTING) $(VENV)/with-pytorch
	$(BIN)/python -m pytest -q -n auto --dist worksteal tests/parity/test_*.py $(ARGS)

lint: $(TESTING) $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/with-lint
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

reference: $(VENV)/with-test
	$(BIN)/python docs/make_reference.py

wheel-check: $(VENV)/with-lint
	.ci/check-install $(BIN)/python $(or $(CUDA),simulator)

# The examples extra brings Matplotlib, for the plot of a GPU's results.
bench: $(VENV)/with-pytorch $(VENV)/with-mpich $(if $(CUDA),$(VENV)/with-$(CUDA) $(VENV)/with-examples)
	$(BIN)/python -m profiling.bench $(ARGS)
	$(BIN)/python -m profiling.overhead
	$(BIN)/python -m profiling.scaling

# Five steps of the GPT example: under Nsight Systems if it is installed, and otherwise as tables.
PROFILER := $(BIN)/python -m autograd_gpu.profiler --eager --skip 3 --steps 5
PROFILED := examples/train_gpt.py --steps 60 --sample 1 --plot out/profile-loss.png $(ARGS)

profile: $(VENV)/with-examples $(if $(CUDA),$(VENV)/with-$(CUDA))
	@mkdir -p out
ifneq ($(shell command -v nsys),)
	nsys profile --trace=cuda,nvtx --force-overwrite=true --output=out/gpt \
		$(PROFILER) --nvtx --source $(PROFILED)
else
	$(PROFILER) --memory --trace out/gpt.trace.json $(PROFILED)
endif

# Always on the simulator, whose CuPy cannot share an environment with the cuda13 extra.
kernel-report: $(VENV)/with-simulator
	PYTHONPATH=tests $(BIN)/python -m profiling.kernel_budgets $(ARGS)
	PYTHONPATH=tests $(BIN)/python -m profiling.kernel_budgets.whole_step
	PYTHONPATH=tests $(BIN)/python -m profiling.host_time

# For a machine with a GPU and perhaps no network: uses $(PYTHON) as it is.
gpu-check:
	$(PYTHON) -m profiling.gpu_check $(if $(WHEELS),--wheels "$(WHEELS)") $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

.NOTPARALLEL:
