# The front door. Each target installs what it lacks, builds, and goes on.
BUILD := build
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gpuvet
# Debian's own Python is the one that has Debian's pytest.
PYTHON = $(shell /usr/bin/python3 -c 'import pytest' 2>/dev/null && echo /usr/bin/python3 || echo python3)
CXX_FILES = $(shell find src tests bench -name '*.cpp' -o -name '*.h' -o -name '*.cu')

export GPUVET_CACHE := $(CACHE)
export PYTHONDONTWRITEBYTECODE := 1

.PHONY: all run test test-sanitize test-real test-dcgm-headers test-gpu bench lint format docs dist clean test-programs
.NOTPARALLEL:

all:
	@scripts/install-packages build
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING
	@cmake --build $(BUILD) --target gpuvet

run: all
	@scripts/run $(BUILD)/gpuvet

test-programs:
	@scripts/install-packages build test
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DGPUVET_TESTS=ON
	@cmake --build $(BUILD)

test: test-programs
	$(BUILD)/tests/unit_tests --gtest_brief=1
	$(PYTHON) -m pytest -q tests/e2e

test-sanitize:
	@scripts/install-packages build test
	@cmake -S . -B $(BUILD)/sanitize -G Ninja --log-level=WARNING -DGPUVET_TESTS=ON -DGPUVET_SANITIZE=ON
	@cmake --build $(BUILD)/sanitize --target unit_tests
	$(BUILD)/sanitize/tests/unit_tests --gtest_brief=1

test-real: test-programs
	@scripts/install-packages real
	@scripts/fetch-real-parts
	$(PYTHON) -m pytest -q tests/real

test-dcgm-headers:
	PYTHONPATH=tests python3 tests/real/check_dcgm_abi.py $(or $(DCGM_HEADERS),/usr/include)

# It needs only the binary and Python, since GPU machines often cannot install anything.
test-gpu:
	@test -x $(BUILD)/gpuvet || $(MAKE) all
	PYTHONPATH=tests python3 -m unittest discover -v -s tests/gpu

bench: test-programs
	@scripts/install-packages bench
	@scripts/fetch-real-parts
	PYTHONPATH=tests $(PYTHON) bench/run.py

lint: test-programs
	@scripts/install-packages lint
	@clang-format --dry-run --Werror $(CXX_FILES)
	flake8 tests bench scripts
	MYPYPATH=tests mypy --strict --follow-imports=silent --allow-untyped-calls --cache-dir=$(BUILD)/mypy bench scripts/*.py
	shellcheck .ci/run $(filter-out %.py,$(wildcard scripts/*))
	@printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -P "$$(nproc)" -n 1 scripts/tidy $(BUILD)

format:
	@clang-format -i $(CXX_FILES)

docs: all
	python3 scripts/findings_reference.py $(BUILD)/gpuvet > docs/findings.md
	python3 scripts/field_reference.py $(BUILD)/gpuvet > $(BUILD)/dcgm-exporter.md
	@mv $(BUILD)/dcgm-exporter.md docs

dist:
	@scripts/install-packages build dist
	scripts/dist $(BUILD)/dist

clean:
	rm -rf $(BUILD) dist
