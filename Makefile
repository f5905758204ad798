PYTHON ?= python3
BIN := .venv/bin
RUNTIMES := .venv/runtimes
# Without an NVIDIA card, torch's CPU build saves gigabytes. If that index is out of reach, PyPI's build serves.
TORCH_INDEX ?= $(if $(shell command -v nvidia-smi),,https://download.pytorch.org/whl/cpu)

# The processes share the cores, so each gets one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses=2 --dist=worksteal

.PHONY: compiled demo test test-on-ray test-without-ray test-weights test-runtimes test-faults test-hosts test-gpu lint setup torch

demo: setup
	$(BIN)/bitmill minimize minimize-digits

test: compiled
	$(PYTEST)

test-on-ray: compiled
	$(BIN)/python -m pytest -q -m ray

test-without-ray: compiled
	$(PYTEST) -m "not ray"

# Where Python may not write its bytecode, each of the tests' many processes would compile the package again.
compiled: setup
	$(BIN)/python -m compileall -q platform

# Fetches the real pretrained weights, without which their tests are skipped.
test-weights: setup
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python -c "from huggingface_hub import snapshot_download as fetch; \
	[fetch(name, allow_patterns=['*.json', '*.safetensors']) for name in ('timm/resnet18.a1_in1k', 'facebook/dinov2-small')]"

# Installs the other runtimes that exported files are tried in, without which their tests are skipped.
test-runtimes: $(RUNTIMES)/onnxruntime-1.20 $(RUNTIMES)/openvino $(RUNTIMES)/web

# Both need only NumPy. OpenVINO's one other dependency is the package that sends its telemetry.
$(RUNTIMES)/onnxruntime-1.20: | setup
	$(BIN)/python -m pip install --quiet --no-deps --target $@ 'onnxruntime==1.20.*'

$(RUNTIMES)/openvino: | setup
	$(BIN)/python -m pip install --quiet --no-deps --target $@ 'openvino==2026.*'

$(RUNTIMES)/web: | setup
	npm install --prefix $@.partial --no-save --no-package-lock --ignore-scripts \
	--no-audit --no-fund --no-update-notifier onnxruntime-web@1
	mv $@.partial/node_modules/onnxruntime-web $@
	rm -r $@.partial

test-faults: setup
	$(BIN)/python -m pytest -rs tests/faults

test-hosts: setup
	$(BIN)/python -m pytest -rs tests/hosts

test-gpu: setup
	$(BIN)/python -m pytest -rs tests/gpu tests/compression/test_every_codec.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	@# pip takes a torch and a torchvision of different builds for a match, and would leave them.
	$(BIN)/python -c "import torchvision" 2>/dev/null || $(BIN)/python -m pip uninstall -qq --yes torch torchvision
	$(MAKE) --no-print-directory torch PYTHON=$(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev,mlflow,optuna,transformers]'
	$(BIN)/python -c "import torchvision"
	touch $@

# Both must be of one build, so pip's other sources are blanked out. It would ignore an empty value.
torch:
ifneq ($(TORCH_INDEX),)
	PIP_EXTRA_INDEX_URL=' ' PIP_FIND_LINKS=' ' \
	$(PYTHON) -m pip install --retries 1 --timeout 20 --index-url $(TORCH_INDEX) torch torchvision \
	|| echo "torch's CPU build is out of reach, so the usual one will be installed with bitmill."
endif
