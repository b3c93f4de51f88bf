# The front door. Each target installs what it lacks, builds, and goes on.
BUILD := build
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gpuvet
# Debian's own Python is the one that has Debian's pytest.
PYTHON = $(shell /usr/bin/python3 -c 'import pytest' 2>/dev/null && echo /usr/bin/python3 || echo python3)
# With qemu's -L, a walk from / would begin in that folder.
ON_AARCH64 := qemu-aarch64 /usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1 --library-path /usr/aarch64-linux-gnu/lib
FOR_SANITIZERS := -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_UNITY_BUILD_BATCH_SIZE=0
CXX_FILES = $(shell find src tests bench -name '*.cpp' -o -name '*.h' -o -name '*.cu')

export GPUVET_CACHE := $(CACHE)
export PYTHONDONTWRITEBYTECODE := 1

.PHONY: all run test test-sanitize test-threads test-aarch64 test-real test-packages test-dcgm-headers test-gpu fuzz soak \
  bench lint format docs dist clean test-programs sanitize-programs thread-programs aarch64-programs
.NOTPARALLEL:

all:
	@scripts/install-packages build
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING
	@cmake --build $(BUILD) --target product

run: all
	@scripts/run $(BUILD)/gpuvet

test-programs:
	@scripts/install-packages build test
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DGPUVET_TESTS=ON
	@cmake --build $(BUILD)

test: test-programs
	$(BUILD)/tests/unit_tests --gtest_brief=1
	$(PYTHON) -m pytest -q tests/e2e

sanitize-programs:
	@scripts/install-packages build test sanitize
	@cmake -S . -B $(BUILD)/address $(FOR_SANITIZERS) -DGPUVET_TESTS=ON -DGPUVET_SANITIZE=address
	@cmake --build $(BUILD)/address --target unit_tests fuzzer

test-sanitize: sanitize-programs
	$(BUILD)/address/tests/unit_tests --gtest_brief=1
	$(PYTHON) -m pytest -q tests/fuzz

fuzz: sanitize-programs
	FUZZ_SECONDS=$(or $(SECONDS),600) $(PYTHON) -m pytest -q -s tests/fuzz -k '$(PARSER)'

thread-programs:
	@scripts/install-packages build test sanitize
	@cmake -S . -B $(BUILD)/thread $(FOR_SANITIZERS) -DGPUVET_SANITIZE=thread
	@cmake --build $(BUILD)/thread --target gpuvet

test-threads: test-programs thread-programs
	GPUVET_BINARY=$(abspath $(BUILD))/thread/gpuvet setarch -R $(PYTHON) -m pytest -q -m threads tests/e2e

aarch64-programs:
	@scripts/install-packages build test aarch64
	@scripts/cross-aarch64 $(BUILD)/aarch64

test-aarch64: aarch64-programs
	$(ON_AARCH64) $(BUILD)/aarch64/tests/unit_tests --gtest_brief=1
	$(ON_AARCH64) $(BUILD)/aarch64/gpuvet explain examples/failed-job.log | grep -F '[xid.79]'

soak: test-programs
	SOAK_SECONDS=$(or $(SECONDS),1800) $(PYTHON) -m pytest -q -s tests/e2e/test_soak.py

test-real: test-programs
	@scripts/install-packages real
	@scripts/fetch-real-parts
	$(PYTHON) -m pytest -q tests/real

test-packages: test-programs dist
	@scripts/install-packages packages
	@scripts/fetch-real-parts
	$(PYTHON) -m pytest -q tests/packages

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
	shellcheck .ci/run $(filter-out %.py,$(wildcard scripts/*)) packaging/*-* packaging/deb/postrm
	python3 scripts/tidy.py $(BUILD)

format:
	@clang-format -i $(CXX_FILES)

docs: all
	python3 scripts/findings_reference.py $(BUILD)/gpuvet > docs/findings.md
	python3 scripts/field_reference.py $(BUILD)/gpuvet > $(BUILD)/dcgm-exporter.md
	@mv $(BUILD)/dcgm-exporter.md docs
	cp $(BUILD)/manual/commands.md docs

dist:
	@scripts/install-packages build dist
	scripts/dist $(BUILD)/dist
	scripts/pack $(BUILD)/dist dist

clean:
	rm -rf $(BUILD) dist
