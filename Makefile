# The Python that makes .venv. tools/find-python finds or fetches it, unless PYTHON names another.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?=
# The oldest and the newest Python that the package supports, and Colab's.
INSTALL_VERSIONS := 3.12 3.15
COLAB_VERSION := 3.13
OUTER_PATH := $(PATH)
# The environment to use. With conda: make book VENV="$CONDA_PREFIX"
VENV := $(CURDIR)/.venv
# The directory that receives _build/.
export EPGNET_BUILD ?= .
# Jupyter finds its kernel, and the kernel its Python, on the path.
export PATH := $(VENV)/bin:$(PATH)
export TQDM_DISABLE := 1

RUN := "$(VENV)/bin/python"
READY := $(if $(filter file,$(origin VENV)),.venv/installed)
PRINT_VERSION := -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null
EXPECTED_VERSION := $(if $(PYTHON),$(shell "$(PYTHON)" $(PRINT_VERSION)),$(PYTHON_VERSION))
VENV_VERSION := $(or $(shell .venv/bin/python $(PRINT_VERSION)),none)
NEW_VENV := $(if $(filter $(EXPECTED_VERSION),$(VENV_VERSION)),,new-venv)
# One process for each core. A notebook's cells, and the tests that share a fixture, stay in one process.
PYTEST := $(RUN) -m pytest --numprocesses auto --dist loadfile
BUILD := "$(VENV)/bin/jupyter-book" build --all --warningiserror --keep-going --path-output "$(EPGNET_BUILD)" .

.PHONY: book preview lint test test-fast test-install gpu gpu-rehearsal chapters screenshots colab repository clean new-venv

book: $(READY)
	rm -rf "$(EPGNET_BUILD)/_build/.doctrees"
	$(BUILD)

# The book from the stored outputs, without running the chapters.
preview: $(READY)
	rm -rf "$(EPGNET_BUILD)/_build/.doctrees"
	EPGNET_PREVIEW=1 $(BUILD)

lint: $(READY)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	"$(VENV)/bin/lint-imports" --no-cache
	$(RUN) -m mypy

test: lint
	$(PYTEST) --nbval-lax --nbval-current-env tests book

# Leaves out the chapters and the tests that are marked slow.
test-fast: $(READY)
	$(PYTEST) -m "not slow" tests

# A user's installation from the clone, from a wheel and from a git URL.
test-install: $(READY)
	for version in $(INSTALL_VERSIONS); do \
		python=$$(tools/find-python $$version) && $(RUN) tools/fresh_install.py "$$python" || exit; \
	done

# These install nothing, as a GPU's libraries must suit its driver. They take the Python that is active.
GPU_PYTHON ?= python3
gpu gpu-rehearsal:
	@PATH="$(OUTER_PATH)" PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(GPU_PYTHON) benchmarks/gpu.py $(if $(filter gpu-rehearsal,$@),--rehearse)

# Refresh the outputs that are committed with the chapters.
chapters: $(READY)
	$(RUN) tools/chapters.py $(CHAPTERS)

screenshots: $(READY)
	$(RUN) tools/browser.py

colab: $(READY)
	$(RUN) tools/colab.py --python "$${COLAB_PYTHON:-$$(tools/find-python $(COLAB_VERSION))}" $(CHAPTERS)

repository: $(READY)
	$(RUN) tools/repository.py "$(URL)"

clean:
	rm -rf "$(EPGNET_BUILD)/_build"

new-venv:
	@PATH="$(OUTER_PATH)"; python="$(PYTHON)"; \
	[ -n "$$python" ] || python=$$(tools/find-python $(PYTHON_VERSION)) || exit; \
	"$$python" -m venv --clear .venv

.venv/installed: pyproject.toml $(NEW_VENV)
	.venv/bin/python -m pip install --quiet --editable ".[book,test]"
	touch $@
