define HELP
Every target first installs the pinned packages that it needs into .venv.

  make reproduce   run the experiments, and write tables and figures to runs/PROFILE
  make chapters    execute the chapters in order, into runs/PROFILE
  make publish     merge the run in runs/PROFILE into data/results, figures and the README
  make kitchens    render PseudoKitchens again, and encode the shards that data/ lacks
  make playground  remake the data of the site's playground, from the full profile
  make quick       run some tests of every package, in under two minutes
  make test        test the notebooks, then run pytest
  make lint        check style, types, and that hicem/ matches the notebooks
  make packaging   install the last commit in a fresh environment, and use it (7 GB)
  make bench       time the tuned code against its plain forms
  make site        build the website into _docs (needs Quarto)
  make check-site  check the built site's links, and open its pages in Chromium and Firefox
  make install     only set up .venv

Options, as in: make reproduce PROFILE=full SEEDS=0,1

  PROFILE          smoke, quick (the default), full or paper
  DATASETS, SEEDS  comma-separated lists, in place of the profile's
  METHODS          a list such as cem,hicem, in place of all
  DEVICE           auto, cpu, cuda, cuda:N or mps
  DATA_DIR         the folder that holds the datasets
  DOWNLOAD         yes or no: fetch missing datasets
  ALLOW_PARTIAL    yes or no: accept an incomplete copy of a dataset
  CUB_RULE         vote or class: which of CUB's files gives its attributes
  SCHEDULER        a Dask scheduler's address, for reproduce and kitchens
  EXTENSIONS       your Python files that add datasets, methods, splitters or backbones
  BENCH            benchmarks such as sae,scaling; imagenet, million and reproduce run only if named
  PYTHON           the Python 3.11 that creates .venv
  TORCH            cpu or cuda: the build of PyTorch for a new .venv; by default cuda if there is an NVIDIA GPU
endef

PROFILE ?= quick
PYTHON ?= $(shell python3.11 -c '' 2>/dev/null && echo python3.11 || echo python3)
TORCH := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda || echo cpu)

# Recipes read the options from the environment, so that spaces and quotes in them stay text.
OPTIONS := PROFILE DATASETS SEEDS METHODS DEVICE DATA_DIR DOWNLOAD ALLOW_PARTIAL CUB_RULE SCHEDULER EXTENSIONS BENCH PYTHON TORCH
export $(OPTIONS)
$(foreach name,$(filter-out $(OPTIONS),$(.VARIABLES)),$(if $(findstring command line,$(origin $(name))),\
  $(error There is no option $(name). Choose from: $(OPTIONS))))
$(if $(filter cpu cuda,$(TORCH)),,$(error TORCH must be cpu or cuda, not '$(TORCH)'))

BIN := .venv/bin
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
UNFINISHED := .venv/.unfinished
PIP := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt
CPU_BUILDS := https://download.pytorch.org/whl/cpu
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist loadfile
IS_PYTHON_311 := -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null

# The kernel warns at every start unless its sockets are encrypted, for which papermill has no option.
PAPERMILL := $(BIN)/python -c 'import jupyter_client, papermill.cli; \
  jupyter_client.KernelManager.transport_encryption = "auto"; papermill.cli.papermill()' \
  --no-progress-bar --log-level ERROR

# -r passes text as it is; -p would turn SEEDS=0 into a number, and leave DOWNLOAD=no a true string.
text = $(if $($(2)),-r $(1) "$$$(2)")
flag = $(if $($(2)),-p $(1) $(if $(filter yes true True 1,$($(2))),True,$(if $(filter no false False 0,$($(2))),False,\
  $(error $(2) must be yes or no, not '$($(2))'))))
PARAMETERS = -p profile "$$PROFILE" $(call text,datasets,DATASETS) $(call text,seeds,SEEDS) \
  $(call text,methods,METHODS) $(call text,device,DEVICE) $(call text,data_dir,DATA_DIR) \
  $(call text,cub_rule,CUB_RULE) $(call text,scheduler,SCHEDULER) $(call text,extensions,EXTENSIONS) \
  $(call flag,download,DOWNLOAD) $(call flag,allow_partial,ALLOW_PARTIAL)

.PHONY: help install reproduce chapters publish kitchens playground quick test lint packaging bench site check-site quarto
.NOTPARALLEL:

help:
	@$(info $(HELP)):

install: $(INSTALLED)

# pip trusts whatever a killed install left behind, so an unfinished environment is built again.
$(RUNNABLE): constraints.txt pyproject.toml
	@if [ -e $(UNFINISHED) ] || [ ! -x $(BIN)/python ]; then \
	  "$$PYTHON" $(IS_PYTHON_311) || { \
	    echo "The pinned packages need Python 3.11, and '$$PYTHON' is missing or another version." >&2; \
	    echo "Install Python 3.11, or name it: make PYTHON=/path/to/python3.11 ..." >&2; exit 1; }; \
	  mkdir -p .venv && touch $(UNFINISHED) && rm -rf $@ $(INSTALLED) .venv/* && "$$PYTHON" -m venv .venv || { \
	    echo "Could not create .venv. On Debian and Ubuntu, install python3.11-venv." >&2; exit 1; }; \
	fi
	@$(BIN)/python $(IS_PYTHON_311) || { \
	  echo "The pinned packages need Python 3.11, and .venv has another version. Delete .venv." >&2; exit 1; }
	@echo "Installing the pinned packages into .venv. The first time takes minutes." >&2
	@$(if $(filter cpu,$(TORCH)),[ ! -e $(UNFINISHED) ] || $(PIP) --no-deps --retries 0 --index-url $(CPU_BUILDS) torch torchvision 2>/dev/null || \
	  echo "No CPU build of PyTorch could be had from $(CPU_BUILDS). Taking the usual one." >&2)
	@$(PIP) --editable '.[reproduce]'
	@rm -f $(UNFINISHED) && touch $@

# If pip fails without being killed, what was there before is still sound.
$(INSTALLED): $(RUNNABLE)
	@echo "Adding the tools for tests and docs, and Blender." >&2
	@touch $(UNFINISHED) && rm $(RUNNABLE)
	@$(PIP) --editable '.[dev]' || { [ $$? -gt 128 ] || mv $(UNFINISHED) $(RUNNABLE); exit 1; }
	@$(PIP) bpy || echo "Blender did not install here. Everything but rendering kitchens works without it." >&2
	@mv $(UNFINISHED) $(RUNNABLE)
	@touch $@

reproduce: $(if $(SCHEDULER),$(INSTALLED),$(RUNNABLE))
	@mkdir -p "runs/$$PROFILE"
	@$(PAPERMILL) nbs/05_tables.ipynb "runs/$$PROFILE/05_tables.ipynb" $(PARAMETERS)

chapters: $(INSTALLED)
	@mkdir -p "runs/$$PROFILE"
	@for chapter in nbs/0[1-46]_*.ipynb; do \
	  echo "$$chapter -> runs/$$PROFILE/$${chapter#nbs/}" >&2; \
	  $(PAPERMILL) "$$chapter" "runs/$$PROFILE/$${chapter#nbs/}" || exit; \
	done
	@echo "nbs/05_tables.ipynb -> runs/$$PROFILE/05_tables.ipynb" >&2
	@$(MAKE) --no-print-directory reproduce

publish: $(INSTALLED)
	@$(BIN)/python -m hicem.paper.show.publish "runs/$$PROFILE"
	@echo "Refreshing the pages that show the published run." >&2
	@$(BIN)/python -m hicem.paper.show.readme
	@$(BIN)/jupyter-execute --Application.log_level=ERROR --inplace nbs/index.ipynb nbs/results/*.ipynb
	@$(BIN)/nbdev_clean

kitchens: $(INSTALLED)
	$(BIN)/hicem kitchens render runs/kitchen-rooms --look room --train 4000 --val 500 --test 500 --seed 0 --size 224 \
	  $(if $(SCHEDULER),--scheduler "$$SCHEDULER")
	$(BIN)/python -m hicem.paper.run.encode PseudoKitchens
	$(BIN)/python -m hicem.paper.show.kitchen_figures
	$(BIN)/python -m hicem.kitchens.pantry data/pantry

playground: $(INSTALLED)
	@$(BIN)/python -m hicem.paper.run.playground --data-dir="$$DATA_DIR" --download="$${DOWNLOAD:-no}"

# Each runs a process for each core.
quick: $(INSTALLED)
	$(PYTEST) --quick

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/nbdev_test
	$(PYTEST)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python tests/check_exports.py

packaging: $(INSTALLED)
	$(BIN)/python tests/check_packaging.py

bench: $(INSTALLED)
	$(BIN)/python tests/benchmarks/run.py "$$BENCH"

quarto:
	@command -v quarto >/dev/null || { \
	  echo "The site needs quarto on PATH. Get it from https://quarto.org or conda-forge." >&2; exit 1; }

# These are nbdev_docs' two steps, without its writes to tracked files. Its cache in _proc would keep
# deleted pages, and results from older records.
site: quarto $(INSTALLED)
	rm -rf _proc
	$(BIN)/python -c 'from nbdev.serve import proc_nbs; proc_nbs(symlinks=True)'
	QUARTO_PYTHON="$$PWD/$(BIN)/python" quarto render _proc
	rm -rf _docs && mv _proc/_docs _docs
	@echo "To read it: python3 -m http.server --bind 127.0.0.1 --directory _docs" >&2

check-site: $(INSTALLED)
	$(BIN)/python tests/check_site.py
	HICEM_SITE=_docs $(BIN)/pytest tests/test_playground.py -k site
