PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TORCH_VENV := .tools/torch-venv
FRAMEWORKS_VENV := .tools/frameworks
# The commits whose data, SDK and sidecars today's code must work with.
RELEASES := cb1324d
RELEASE_VENVS := $(RELEASES:%=.tools/release-%)
TORCH := torch==2.13.0
INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
REQUIREMENTS := pyproject.toml constraints.txt

.NOTPARALLEL:
.PHONY: help demo test test-slow test-docs test-doctor test-observability test-kubernetes test-images test-mcp test-install test-torch test-llm test-frameworks test-upgrade soak lint format proto docs bench bench-routing bench-arguments constraints

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-18s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/.has-product ## Run a whole mesh with sample agents
	@$(BIN)/reachctl demo

test: $(VENV)/.has-dev-tools ## Run all but the slow tests; ARGS goes to pytest
	$(BIN)/pytest $(ARGS)

test-slow: test-mcp test-doctor test-observability test-kubernetes test-images test-frameworks test-docs test-install test-torch test-llm test-upgrade soak ## Run every slow suite

test-docs: $(VENV)/.has-dev-tools $(FRAMEWORKS_VENV)/.has-frameworks ## Slow, on Linux: run the examples in the docs
	$(BIN)/pytest -m slow tests/system/docs $(ARGS)

test-install: $(VENV)/.has-dev-tools ## Slow: install from a wheel and a git URL, on the oldest and newest Python
	$(BIN)/pytest -m slow tests/project $(ARGS)

test-torch: $(TORCH_VENV)/.has-torch ## Slow: compare the embeddings with sentence-transformers
	$(TORCH_VENV)/bin/pytest -m slow tests/control_plane/routing/search $(ARGS)

test-llm: $(VENV)/.has-dev-tools ## Slow: ask a real llama.cpp server to choose and fill calls
	$(BIN)/pytest -m slow tests/system/llm $(ARGS)

test-frameworks: $(VENV)/.has-dev-tools $(FRAMEWORKS_VENV)/.has-frameworks ## Slow: run the LangGraph and CrewAI examples
	$(BIN)/pytest -m slow tests/system/frameworks $(ARGS)

test-kubernetes: $(VENV)/.has-dev-tools ## Slow, as root: install the chart on a real API server, and run its pods
	$(BIN)/pytest -m slow tests/system/kubernetes $(ARGS)

test-images: $(VENV)/.has-dev-tools ## Slow, as root: build the images, and run compose.yaml's services from them
	$(BIN)/pytest -m slow tests/system/images $(ARGS)

test-doctor: $(VENV)/.has-dev-tools ## Slow: break peers and etcd, and ask doctor which
	$(BIN)/pytest -m slow tests/sidecar/doctor $(ARGS)

test-observability: $(VENV)/.has-dev-tools ## Slow: watch a mesh with real Prometheus, Jaeger and Chromium
	$(BIN)/pytest -m slow tests/system/observability $(ARGS)

test-mcp: $(VENV)/.has-dev-tools ## Slow: run the MCP conformance suite against /mcp
	$(BIN)/pytest -m slow tests/sidecar/frontends/test_mcp_conformance.py $(ARGS)

test-upgrade: $(VENV)/.has-dev-tools $(RELEASE_VENVS:%=%/.has-release) ## Slow: run today's code on each release's data, and beside its SDK and sidecar
	RELEASE_VENVS='$(RELEASE_VENVS)' $(BIN)/pytest -m slow tests/system/upgrade $(ARGS)

soak: $(VENV)/.has-dev-tools ## Slow: check the guarantees under faults and outages; SOAK_SEED repeats a run
	$(BIN)/pytest -m slow tests/system/robustness $(ARGS)

lint: $(VENV)/.has-dev-tools ## Check style, types and the order of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python scripts/lint_imports.py --no-cache --no-logo

format: $(VENV)/.has-dev-tools ## Format the code
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

proto: $(VENV)/.has-dev-tools ## Generate the gRPC stubs from proto/
	$(BIN)/python scripts/generate_stubs.py sdk

docs: $(VENV)/.has-dev-tools ## Generate docs/reference/ from the code
	$(BIN)/python scripts/generate_reference.py docs/reference

bench: $(VENV)/.has-dev-tools ## Measure sidecars beside Envoy; ARGS=--help lists the options
	@$(BIN)/python -m benchmarks $(ARGS)

bench-routing: $(TORCH_VENV)/.has-peer ## Measure routing beside semantic-router, on the sets in the folder DATA
	@$(TORCH_VENV)/bin/python -m benchmarks.routing $(if $(DATA),'$(DATA)') $(ARGS)

bench-arguments: $(VENV)/.has-dev-tools ## Measure calls in words beside the model alone, on the cases in the file DATA
	@$(BIN)/python -m benchmarks.routing.arguments $(if $(DATA),'$(DATA)') $(ARGS)

constraints: | $(VENV)/bin/pip ## Pin the newest versions that pyproject.toml allows
	$(BIN)/python scripts/pin_versions.py '.[dev,sentence-transformers]' $(TORCH)

$(VENV)/bin/pip $(FRAMEWORKS_VENV)/bin/pip $(TORCH_VENV)/bin/pip:
	@sh scripts/create_venv.sh '$(PYTHON)' $(@:/bin/pip=)

$(VENV)/.has-product: $(REQUIREMENTS) | $(VENV)/bin/pip
	@echo "Installing Agent-Reach into $(VENV). The first time takes a minute or two."
	@$(BIN)/python $(INSTALL) --editable .
	@touch $@

$(VENV)/.has-dev-tools: $(REQUIREMENTS) | $(VENV)/bin/pip
	@echo "Installing Agent-Reach and its development tools into $(VENV)."
	@$(BIN)/python $(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.has-product

# The frameworks have pins of their own, and need only the SDK beside them.
$(FRAMEWORKS_VENV)/.has-frameworks: examples/frameworks/requirements.txt sdk/pyproject.toml | $(FRAMEWORKS_VENV)/bin/pip
	@echo "Installing LangGraph and CrewAI into $(FRAMEWORKS_VENV)."
	@$(FRAMEWORKS_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $< ./sdk
	@touch $@

# A release is installed from this repository's history, with the pins that it had.
.tools/release-%/.has-release:
	@echo "Installing the release $* into $(@D)."
	@git cat-file -e '$*^{commit}' || { echo "This clone lacks $*. Run: git fetch --unshallow" >&2; exit 1; }
	@sh scripts/create_venv.sh '$(PYTHON)' $(@D)
	@git archive --prefix=source/ $* | tar -x -C $(@D)
	@cd $(@D)/source && ../bin/python $(INSTALL) .
	@touch $@

# PyTorch gets its own environment, so that every other test proves that the product runs without it.
$(TORCH_VENV)/.has-torch: $(REQUIREMENTS) | $(TORCH_VENV)/bin/pip
	@echo "Installing PyTorch and sentence-transformers into $(TORCH_VENV)."
	@$(TORCH_VENV)/bin/python $(INSTALL) --editable '.[dev,sentence-transformers]' $(TORCH)
	@touch $@

$(TORCH_VENV)/.has-peer: $(TORCH_VENV)/.has-torch
	@$(TORCH_VENV)/bin/python $(INSTALL) semantic-router==1.1.1
	@touch $@
