BIN := .venv/bin
DATA ?= ../shared/data/covid-128

.PHONY: setup constraints demo test test-orchestrator test-others test-slow test-cluster lint docs findings bench bench-gpu bench-fidelity bench-memory bench-audit bench-statistics bench-referral bench-rare bench-commands bench-outlines

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	sh install.sh .venv --editable '.[dev]'
	touch $@

# Pins what .venv holds. The build of torch chooses its own CUDA libraries, and the platform
# chooses between XGBoost's two names.
constraints:
	frozen=$$($(BIN)/pip freeze --exclude-editable) && { \
	    echo '# The tested versions, written by `make constraints`.'; \
	    echo "$$frozen" | grep -Ev '^(nvidia-|cuda-|triton=)' | sed -E 's/\+.*//' \
	        | sed -E '/^xgboost/{s/[-_]cpu//;p;s/=/-cpu=/;}' | LC_ALL=C sort -fu; \
	} > constraints.txt

demo: setup
	$(BIN)/orchestrate sweep --all --data digits --preset smoke --binary 3,8

# Side by side, as each half keeps about one core busy. These even the halves, and need no shared Ray.
WITHOUT_RAY := $(addprefix tests/orchestrator/,comparison config export planning report scoring)
test: setup
	$(MAKE) --jobs=2 test-orchestrator test-others

test-orchestrator: setup
	$(BIN)/pytest -q tests/orchestrator $(addprefix --ignore=,$(WITHOUT_RAY))

test-others: setup
	$(BIN)/pytest -q $(filter-out tests/orchestrator %/__pycache__,$(wildcard tests/*)) $(WITHOUT_RAY)

test-slow: setup
	$(BIN)/pytest -q -m slow

# Linux, as root, with sshd and rsync installed. Nothing in it can reach or kill anything outside.
test-cluster: setup
	unshare --net --pid --fork --kill-child --mount-proc \
	    bash -c 'ip link set lo up && $(BIN)/pytest -q -m cluster $(ARGS); exit $$?'

docs: setup
	$(BIN)/python -m uqsweep.orchestrator.cli.reference > docs/settings.md

findings: setup
	for run in methods samples; do \
	    $(BIN)/orchestrate sweep --local --config benchmarks/findings/$$run.yaml --data "$(DATA)" \
	        --out runs/findings/$$run --store runs/findings/store || exit; \
	done
	$(BIN)/python -m benchmarks.findings runs/findings

# torch-uncertainty is plain Python and runs on 3.14, though it declares no support for it.
bench: setup
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python torch-uncertainty==0.13.0
	$(BIN)/python -m benchmarks.speed "$(DATA)" $(ARGS)

bench-fidelity: findings
	$(BIN)/python -m benchmarks.fidelity runs/findings/methods

bench-gpu bench-memory bench-audit: bench-%: setup
	$(BIN)/python -m benchmarks.$* $(ARGS)

bench-commands: setup
	$(BIN)/python -m benchmarks.commands "$(dir $(DATA))" $(ARGS)

bench-statistics: setup
	$(BIN)/python -m benchmarks.error_rates $(ARGS)

bench-referral: setup
	$(BIN)/python -m benchmarks.referral "$(MODEL)" $(ARGS)

bench-outlines: setup
	$(BIN)/python -m benchmarks.outlines "$(RUN)"

bench-rare: setup
	$(BIN)/python -m benchmarks.rare_class "$(DATA)" runs/rare quick transfer

# mypy and import-linter find the three folders under their installed name through a link.
lint: setup
	mkdir -p build/typing && ln -sfn ../.. build/typing/uqsweep
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p uqsweep.data -p uqsweep.methods -p uqsweep.orchestrator
	PYTHONPATH=build/typing $(BIN)/lint-imports
