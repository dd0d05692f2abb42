PYTHON_VERSION := $(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# Type stubs constrain numpy's version, so the linters do not share the tests' environment.
LINT_VENV := $(VENV)-lint
# fastrvm, a peer in the benchmarks, has no build for Python 3.15.
FASTRVM_VENV := $(VENV)-fastrvm
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
TEST_PACKAGES := mosquitto openssl systemd chromium clang lld llvm gcc libc6-dev git
LINTED_C := $(wildcard firmware-protocol/firmware/mote/*.c tests/firmware/network_simulator/*.c)
LINTED_C_FLAGS := -std=c99 -D_XOPEN_SOURCE=700 -Ifirmware-protocol/firmware/codec -Ifirmware-protocol/firmware/mote \
	-Xclang -analyzer-config -Xclang mode=shallow

# Installs those of the named Debian packages that are missing.
apt = dpkg-query -W -f '$${Status}\n' $(1) 2>&1 | grep -qv 'ok installed' || exit 0; \
	$(SUDO) apt-get update && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $(1)

.PHONY: demo test test-install lint bench fuzz firmware

demo: $(VENV)/.has-demo
	@$(BIN)/motefix demo $(ARGS)

test: $(VENV)/.has-test
	@$(call apt,$(TEST_PACKAGES))
	@# The tests start motefix hundreds of times, and under PYTHONDONTWRITEBYTECODE each start would compile it.
	@$(BIN)/python -m compileall -q gateway calibration firmware-protocol/motefix_protocol tests/support
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-install: $(VENV)/.has-test
	@$(call apt,git systemd)
	$(BIN)/pytest -n 3 -m install

lint: $(LINT_VENV)/.installed node_modules/.package-lock.json
	node_modules/.bin/biome ci --error-on-warnings --colors=off
	$(LINT_VENV)/bin/ruff check .
	$(LINT_VENV)/bin/ruff format --check .
	$(LINT_VENV)/bin/mypy
	$(LINT_VENV)/bin/lint-imports
	@$(call apt,clang-tidy libc6-dev)
	clang-tidy --quiet $(LINTED_C) -- $(LINTED_C_FLAGS)

bench: $(VENV)/.has-bench $(FASTRVM_VENV)/.installed
	FASTRVM_PYTHON=$(FASTRVM_VENV)/bin/python $(BIN)/python benchmarks/all.py $(ARGS)

fuzz: $(VENV)/.has-fuzz
	$(BIN)/python benchmarks/fuzz.py $(ARGS)

firmware:
	$(MAKE) -C firmware-protocol/firmware

# Creates the environment $(2) on Python $(1). An environment of another Python version is replaced.
create_venv = python=$$(deploy/find-python.sh $(1) "$(CURDIR)/.python") && "$$python" -m venv --clear $(2)

$(VENV)/bin/pip$(PYTHON_VERSION) $(LINT_VENV)/bin/pip$(PYTHON_VERSION):
	@$(call create_venv,$(PYTHON_VERSION),$(@D:/bin=))

$(VENV)/.has-%: pyproject.toml | $(VENV)/bin/pip$(PYTHON_VERSION)
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@

$(LINT_VENV)/.installed: pyproject.toml | $(LINT_VENV)/bin/pip$(PYTHON_VERSION)
	$(LINT_VENV)/bin/pip install --quiet --editable '.[lint]'
	@touch $@

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund

$(FASTRVM_VENV)/.installed:
	@unset PYTHON; $(call create_venv,3.14,$(@D))
	$(@D)/bin/pip install --quiet fastrvm
	@touch $@
