PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

# Nothing that make starts may reach a real account, or report home.
export AWS_ACCESS_KEY_ID := testing
export AWS_SECRET_ACCESS_KEY := testing
export AWS_DEFAULT_REGION := us-east-1
export AWS_EC2_METADATA_DISABLED := true
export SAM_CLI_TELEMETRY := 0
export CDK_DISABLE_CLI_TELEMETRY := true
export CDK_DISABLE_VERSION_CHECK := 1
export JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION := 1
export PATH := $(CURDIR)/$(BIN):$(PATH)
unexport AWS_PROFILE AWS_SESSION_TOKEN
# Without cached bytecode, every process that a test or the demo starts compiles its libraries anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: simulate mutations install demo test test-large test-processes lint format pin

install: $(READY)

$(READY): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.txt uv
	$(BIN)/uv pip install --quiet --python .venv --requirement requirements.txt --editable .
	touch $@

demo: $(READY)
	$(BIN)/earmark demo

# The suites that need a browser, Node or the local runner's processes.
# They are listed by path, since pytest imports a module even if a marker then deselects its tests.
PROCESS_TESTS := tests/cli/test_manual.py tests/console/browser tests/local \
	$(filter-out tests/infra/test_grants.py,$(wildcard tests/infra/test_*.py))
# The suites that run large or generated cases. `make test` runs all that are in neither list.
LARGE_TESTS := tests/budgets tests/programs

test: $(READY)
	$(BIN)/pytest -n auto --dist worksteal $(addprefix --ignore=,$(PROCESS_TESTS) $(LARGE_TESTS))

test-large: $(READY)
	$(BIN)/pytest -n auto --dist worksteal $(LARGE_TESTS)

# One worker takes a whole file, so that its browser, emulator or stack is set up once.
test-processes: $(READY)
	$(BIN)/pytest -n auto --dist loadfile $(PROCESS_TESTS)

simulate: $(READY)
	$(BIN)/python -m simulation $(ARGS)

mutations: $(READY)
	$(BIN)/python -m simulation.mutations $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# BENCH names some of them, as in `make bench BENCH="budgets cold-start"`. benchmarks/__main__.py has the list.
.PHONY: bench
bench: $(READY) $(if $(filter peers,$(or $(filter-out --%,$(BENCH)),peers)),.venv-peers/installed)
	$(BIN)/python -m benchmarks $(BENCH)

# The peers stay out of Earmark's own environment. Their servers need micromamba, or TEMPORAL_CLI and POSTGRES_BIN.
.venv-peers/installed: benchmarks/peers.txt | $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-peers
	$(BIN)/uv pip install --quiet --python .venv-peers --requirement benchmarks/peers.txt
	test -n "$(TEMPORAL_CLI)" || micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-temporal" \
		--override-channels --channel conda-forge temporalio-cli=1.7.0
	test -n "$(POSTGRES_BIN)" || micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-postgres" \
		--override-channels --channel conda-forge postgresql=17.10
	touch $@

# The slow checks of deploying. They download packages, and reach no AWS account. See CONTRIBUTING.md.
.PHONY: deploy-check layer-check install-check sam-check sam-invoke
CDK := .tools/cdk/installed-2.1149.0
SAM := .tools/sam/installed-1.170.0

$(CDK):
	npm install --silent --prefix $(@D) --no-package-lock --no-audit --no-fund aws-cdk@$(@F:installed-%=%)
	touch $@

# SAM pins libraries that Earmark uses too, so it has an environment of its own.
$(SAM): | $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) aws-sam-cli==$(@F:installed-%=%)
	touch $@

deploy-check install-check: $(CDK)
sam-check: $(SAM)
deploy-check layer-check install-check sam-check: %-check: $(READY)
	$(BIN)/pytest --verbose --exitfirst tests/infra/slow/check_$*.py

# The release, from git history, begins work that this tree must finish.
.PHONY: upgrade-check
upgrade-check: $(READY)
	$(BIN)/pytest -n auto --dist loadfile tests/programs/check_upgrade.py tests/compatibility/check_events.py

# Stores what this tree writes, for later versions to open.
.PHONY: fixture
fixture: $(READY)
	$(BIN)/python -m tests.compatibility.write_fixture >/dev/null

FUNCTION ?= api
EVENT ?= events/$(FUNCTION).json
sam-invoke: $(READY) $(SAM)
	$(BIN)/python -m earmark_cdk.sam_local $(FUNCTION) --event $(EVENT) --app examples.app:app --code examples \
		--requirements examples/requirements.txt --sam .tools/sam/bin/sam $(if $(BRIDGE),--bridge $(BRIDGE))

# Rewrites requirements.txt from pyproject.toml, keeping the versions that still fit.
pin:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate --output-file requirements.txt pyproject.toml
