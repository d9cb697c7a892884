# Every target sets up what it needs. For another pair:
#   make test PYTHON=python3.10 VENV=.venv-old PINS="$(.ci/floors)"
PYTHON ?= python3
VENV ?= .venv
PINS ?=
# Passed to pytest, as in ARGS="-k lease", or to the demo or the consistency checker.
ARGS ?=
# For test-django: sqlite, postgres or mariadb.
DATABASE ?= sqlite
# Test processes. The tests mostly wait, so there are two for each core, up to 8. With 0, pytest runs them itself.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(8, 2 * os.cpu_count()))')

BIN := $(VENV)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
BENCHMARKS := $(filter-out __init__ harness paths publish,$(basename $(notdir $(wildcard benchmarks/*.py)))) real_sites
PARALLEL = --numprocesses $(WORKERS) --dist worksteal
# Fast files that between them reach every package.
QUICK := tests/core/test_protocol.py tests/runtime/test_options.py tests/store/test_compatibility.py \
	tests/redis/test_unsent.py tests/backend/test_exact.py tests/backend/test_loading.py \
	tests/database/test_transactions.py tests/delivery/test_journal.py tests/functions/test_functions.py \
	tests/pages/test_pages.py tests/models/rows/test_reading.py tests/models/test_bloom.py \
	tests/models/write_behind/test_saving.py tests/command/test_inspect.py tests/command/test_purge.py \
	tests/test_observability.py tests/test_testing.py

.PHONY: help demo test test-quick test-servers test-upgrade test-django test-neighbours test-sites test-browser chaos lint docs bench chromium redis postgres mariadb mariadb-server

help:
	@echo "make demo             run the example shop beside django-redis, with a Celery worker; ARGS=--stay to browse it"
	@echo "make test             run the tests, in parallel"
	@echo "make test-quick       run a part of them that takes seconds, on one Redis and SQLite"
	@echo "make test-servers     run them on Valkey and the newest Redis"
	@echo "make test-upgrade     take over what earlier releases stored and queued; needs the repository's history"
	@echo "make test-django      run Django's own ORM tests with TRACK and QUERIES on; DATABASE=postgres or mariadb"
	@echo "make test-neighbours  run the backend under other Django packages, gunicorn and uvicorn"
	@echo "make test-sites       crawl Wagtail, django-wiki, Oscar and django CMS, with the cache and without"
	@echo "make test-browser     drive the example shop in Chromium"
	@echo "make chaos            check the promises over 1,000,000 operations and 200 faults"
	@echo "make lint             run ruff, mypy and import-linter"
	@echo "make docs             build the manual in site/"
	@echo "make bench            run the benchmarks and write down their figures; BENCHMARKS=speed runs one"

demo: $(VENV)/.test redis
	@$(BIN)/python -m example_project.demo $(ARGS)

test: $(VENV)/.test redis postgres mariadb
	$(BIN)/python -m pytest $(PARALLEL) $(ARGS)

test-quick: $(VENV)/.test redis
	$(BIN)/python -m pytest $(PARALLEL) --quick $(QUICK) $(ARGS)

test-servers: $(VENV)/.test
	PYTHON=$(BIN)/python .ci/other-servers $(PARALLEL) $(ARGS)

test-upgrade: $(VENV)/.test redis postgres
	$(BIN)/python -m pytest tests/upgrade $(ARGS)

# Twice: as they are, when most reads miss, and with each read sent ahead, so that they check what hits give.
test-django: $(VENV)/.test redis $(filter postgres mariadb,$(DATABASE))
	$(BIN)/python -m tests.django_suite --database $(DATABASE) $(ARGS)
	$(BIN)/python -m tests.django_suite --database $(DATABASE) --warm $(ARGS)

# In an environment of their own, since some of them hold Django back.
test-neighbours: redis
	@$(MAKE) --no-print-directory VENV=$(VENV)-neighbours $(VENV)-neighbours/.neighbours
	$(VENV)-neighbours/bin/python -m pytest tests/neighbours tests/patches tests/delivery/test_processes.py $(ARGS)

test-sites: redis
	@$(MAKE) --no-print-directory VENV=$(VENV)-neighbours $(VENV)-neighbours/.neighbours
	$(VENV)-neighbours/bin/python -m pytest tests/sites $(ARGS)

test-browser: $(VENV)/.browser redis chromium
	$(BIN)/python -m pytest tests/browser --timeout 300 $(ARGS)

chaos: $(VENV)/.test redis postgres
	$(BIN)/python -m $(if $(ARGS),tests.chaos $(ARGS),benchmarks.publish chaos)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

# django-cachex needs Python 3.14, and django-vcache 3.12. benchmarks/README.md says how to get one.
bench: $(VENV)/.bench redis postgres
	@set -e; for name in $(filter-out real_sites,$(BENCHMARKS)); do $(BIN)/python -m benchmarks.publish $$name; done
ifneq ($(filter real_sites,$(BENCHMARKS)),)
	@# In the neighbours' environment, since django-oscar holds Django back.
	@$(MAKE) --no-print-directory VENV=$(VENV)-neighbours $(VENV)-neighbours/.neighbours
	@$(VENV)-neighbours/bin/python -m benchmarks.publish real_sites
endif

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Python 3.10 or later is needed; set PYTHON.")'
	@# Debian and Ubuntu ship venv's pip in a package of its own.
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || ! command -v apt-get >/dev/null || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq python3-venv; }
	$(PYTHON) -m venv $(VENV)

# Each stamp is named after an extra in pyproject.toml.
$(addprefix $(VENV)/.,test test-mariadb lint bench docs neighbours browser): $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[$*]' $(foreach pin,$(PINS),'$(pin)')
	@touch $@

chromium:
	@has() { command -v "$$1" >/dev/null; }; \
	if [ -n "$$CHROMIUM" ] || has chromium || has chromium-browser || has google-chrome; then exit 0; fi; \
	echo "No Chromium on PATH: installing it."; \
	if has apt-get; then $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends chromium; \
	elif has dnf; then $(SUDO) dnf install -y chromium; \
	elif has pacman; then $(SUDO) pacman -S --noconfirm chromium; \
	else echo "Install Chromium or Chrome, set CHROMIUM to its program, and run this again." >&2; exit 1; fi

redis:
	@has() { command -v "$$1" >/dev/null; }; \
	if [ -n "$$REDIS_SERVER" ] || has redis-server || has valkey-server; then exit 0; fi; \
	if docker info >/dev/null 2>&1; then echo "No redis-server or valkey-server on PATH: using Docker."; exit 0; fi; \
	echo "No redis-server or valkey-server on PATH, and Docker is not running: installing a server."; \
	if has apt-get; then $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq redis-server; \
	elif has brew; then brew install redis; \
	elif has dnf; then $(SUDO) dnf install -y valkey || $(SUDO) dnf install -y redis; \
	elif has pacman; then $(SUDO) pacman -S --noconfirm valkey; \
	elif has apk; then $(SUDO) apk add redis; \
	else echo "No known package manager. Install Redis or Valkey, and run this again." >&2; exit 1; fi

postgres:
	@has() { command -v "$$1" >/dev/null; }; \
	if has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; then exit 0; fi; \
	if docker info >/dev/null 2>&1; then echo "No PostgreSQL found: using Docker."; exit 0; fi; \
	echo "No PostgreSQL found, and Docker is not running: installing a server."; \
	if has apt-get; then $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq postgresql; \
	elif has brew; then brew install postgresql@17 && brew link postgresql@17; \
	elif has dnf; then $(SUDO) dnf install -y postgresql-server; \
	elif has pacman; then $(SUDO) pacman -S --noconfirm postgresql; \
	elif has apk; then $(SUDO) apk add postgresql; \
	else echo "No known package manager. Install PostgreSQL, and run this again." >&2; exit 1; fi

# The driver is compiled, so it comes after the server and its headers. Without them, the tests on MariaDB are skipped.
mariadb: mariadb-server
	@if pkg-config --exists libmariadb 2>/dev/null; then $(MAKE) --silent $(VENV)/.test-mariadb; fi

mariadb-server:
	@has() { PATH="$$PATH:/usr/sbin:/usr/libexec" command -v "$$1" >/dev/null; }; \
	if has mariadbd && pkg-config --exists libmariadb 2>/dev/null; then exit 0; fi; \
	if has mysqld && ! has mariadbd; then echo "MariaDB would replace this machine's MySQL: skipping its tests."; \
	elif has apt-get; then $(SUDO) apt-get update -qq && \
		$(SUDO) apt-get install -y -qq mariadb-server libmariadb-dev pkg-config gcc python3-dev; \
	elif has brew; then brew install mariadb pkgconf; \
	else echo "Install MariaDB 10.11 or later, its headers and pkg-config. Until then its tests are skipped."; fi
