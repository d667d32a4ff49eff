PYTHON ?= python3
PYTHON_VERSION = 3.12
MACHINE = x86_64
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test test-stacks wine-bed test-long-build test-gpu hardware-check lint benchmarks lock

# Exit code 1 is a finding about the machine, such as having no GPU, and no failure of ongpu.
run: $(READY)
	$(BIN)/ongpu doctor --python "$$(command -v $(PYTHON))" || test $$? -eq 1
	$(BIN)/ongpu bench --quick --python "$$(command -v $(PYTHON))"

test: $(READY)
	$(BIN)/pytest -q -n auto

# ONLY=ci picks the few that CI runs.
test-stacks: $(READY)
	$(BIN)/pytest -q -m "($(or $(ONLY),stacks)) and not long" tests/stacks

# The Windows test bed, which tests otherwise build as they need it. PARTS names some environments and toolkits.
wine-bed: $(READY)
	$(BIN)/python -m tests.support.wine $(PARTS)

# The current llama-cpp-python with CUDA, which takes over ten minutes.
test-long-build: $(READY)
	$(BIN)/pytest -q -m long tests/stacks/test_build_real.py

# The hardware check, from this clone: on PYTHON, or on each interpreter in ONGPU_GPU_PYTHONS. OPTIONS are passed on.
test-gpu: $(READY)
	pythons="$${ONGPU_GPU_PYTHONS:-$(PYTHON)}"; IFS=:; failed=0; for python in $$pythons; do \
		$(BIN)/python -m hardware --python "$$python" $(OPTIONS) || failed=$$?; test $$failed -ne 130 || break; \
	done; exit $$failed

# The same check as a folder, for a machine with no network.
hardware-check: $(READY)
	$(BIN)/python scripts/build_hardware_check.py --python-version $(PYTHON_VERSION) --machine $(MACHINE) \
		dist/hardware-check

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(READY)
	failed=0; for name in benchmarks/*_*.py; do \
		$(BIN)/python -m benchmarks.$$(basename $$name .py) || failed=$$?; test $$failed -ne 130 || break; \
	done; exit $$failed

lock: $(READY)
	$(BIN)/uv pip compile -q pyproject.toml --extra setup --extra bench --extra aws --group dev --universal --python-version 3.10 \
		--generate-hashes --no-header --no-annotate -o requirements.lock

$(READY): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --require-hashes --no-deps -r requirements.lock
	$(BIN)/python -m pip install -q --no-deps --no-build-isolation -e .
	touch $@
