# The front door. Plain `make` only builds. The other targets also install what they lack.
BUILD := build
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gpuvet
# Debian's own Python is the one that has Debian's pytest.
PYTHON = $(shell /usr/bin/python3 -c 'import pytest' 2>/dev/null && echo /usr/bin/python3 || echo python3)
PYTEST = $(PYTHON) -m pytest -q --numprocesses=auto --dist=loadgroup
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
# With qemu's -L, a walk from / would begin in that folder.
ON_AARCH64 := qemu-aarch64 /usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1 --library-path /usr/aarch64-linux-gnu/lib
WITH_CLANG := -DCMAKE_CXX_COMPILER=clang++
E2E = tests/e2e
MAIN_JOB := $(foreach name,checks machine_types readings hooks drop_in release http,tests/e2e/test_$(name).py)
PAGE := src/features/profile/report/page
CXX_FILES = $(shell find src tests bench -name '*.cpp' -o -name '*.h' -o -name '*.cu')

export GPUVET_CACHE := $(CACHE)
export GPUVET_BUILD := $(abspath $(BUILD))
export PYTHONDONTWRITEBYTECODE := 1

.PHONY: all run test test-main test-sanitize test-threads test-aarch64 test-real test-captures test-packages test-debian test-clang \
  test-dcgm-headers test-environments test-gpu fuzz soak bench lint lint-quick lint-tidy format docs dist clean downloads test-programs \
  sanitize-programs thread-programs aarch64-programs real-parts test-real-together test-real-alone
.NOTPARALLEL:

all:
	@$(CONFIGURE) -B $(BUILD) || { scripts/install-packages --missing build; exit 1; }
	@cmake --build $(BUILD) --target product

run:
	@scripts/install-packages build
	@$(MAKE) --no-print-directory all
	@scripts/run $(BUILD)/gpuvet

test-programs:
	@scripts/install-packages build test
	@$(CONFIGURE) -B $(BUILD) -DGPUVET_TESTS=ON
	@cmake --build $(BUILD)

test: test-programs
	$(BUILD)/tests/unit_tests --gtest_brief=1
	$(PYTEST) $(E2E)

test-main:
	@$(MAKE) --no-print-directory test E2E='$(MAIN_JOB)'

sanitize-programs:
	@scripts/install-packages build test sanitize
	@$(CONFIGURE) -B $(BUILD)/address $(WITH_CLANG) -DGPUVET_TESTS=ON -DGPUVET_SANITIZE=address
	@cmake --build $(BUILD)/address --target gpuvet unit_tests fuzzer

# These take minutes under ASan, and the fuzzers of logs and recordings run the same code there. `make test` runs them.
TOO_SLOW_FOR_ASAN := Pasting.*:Scanning.RememberingTemplates*:Recording.AnExportThatRepeatsDeepStacks*

# Its frames are several times larger, and the deepest input that is allowed must still fit. Each process costs seconds to
# start there, so with more tests at once than cores, healthy workers would miss their deadlines.
test-sanitize: test-programs sanitize-programs
	ulimit -s 65536 && $(BUILD)/address/tests/unit_tests --gtest_brief=1 --gtest_filter='-$(TOO_SLOW_FOR_ASAN)' && $(PYTEST) tests/fuzz
	GPUVET_BINARY=$(GPUVET_BUILD)/address/gpuvet GPUVET_SLOWDOWN=4 setarch -R $(PYTEST) --maxprocesses=$(shell nproc) -m memory tests/e2e

fuzz: sanitize-programs
	ulimit -s 65536 && FUZZ_SECONDS=$(or $(SECONDS),600) $(PYTHON) -m pytest -q -s tests/fuzz -k '$(PARSER)'

thread-programs:
	@scripts/install-packages build test sanitize
	@$(CONFIGURE) -B $(BUILD)/thread $(WITH_CLANG) -DGPUVET_SANITIZE=thread
	@cmake --build $(BUILD)/thread --target gpuvet

test-threads: test-programs thread-programs
	GPUVET_BINARY=$(GPUVET_BUILD)/thread/gpuvet setarch -R $(PYTEST) -m threads tests/e2e

aarch64-programs:
	@scripts/install-packages build test aarch64
	@scripts/cross-aarch64 $(BUILD)/aarch64

test-aarch64: aarch64-programs
	$(ON_AARCH64) $(BUILD)/aarch64/tests/unit_tests --gtest_brief=1
	$(ON_AARCH64) $(BUILD)/aarch64/gpuvet explain examples/failed-job.log | grep -F '[xid.79]'

soak: test-programs
	SOAK_SECONDS=$(or $(SECONDS),1800) $(PYTHON) -m pytest -q -s tests/e2e/test_soak.py

downloads:
	@scripts/install-packages real sanitize dist packages
	@scripts/fetch-real-parts

test-real: test-real-together test-real-alone

real-parts: test-programs
	@scripts/install-packages real
	@scripts/fetch-real-parts

test-real-together: real-parts
	$(PYTEST) -m 'not alone' tests/real

test-real-alone: real-parts
	$(PYTEST) --maxprocesses=1 -m alone tests/real

test-environments: test-programs
	@scripts/install-packages real
	@scripts/fetch-real-parts environments
	$(PYTEST) --maxprocesses=1 tests/environments

test-captures: test-programs
	$(PYTEST) tests/real/test_saved_output.py

test-packages: test-programs dist
	@scripts/install-packages packages
	@scripts/fetch-real-parts
	$(PYTHON) -m pytest -q tests/packages

test-debian:
	@scripts/install-packages debian
	scripts/try-on-debian bookworm
	scripts/try-on-debian trixie test-main test-clang

test-clang:
	@scripts/install-packages clang
	$(MAKE) test-main test-captures BUILD=$(BUILD)/clang CMAKE_FLAGS='$(WITH_CLANG)'

test-dcgm-headers:
	PYTHONPATH=tests python3 tests/real/check_dcgm_abi.py $(or $(DCGM_HEADERS),/usr/include)

# It needs only a binary and Python, since GPU machines often cannot install anything. It takes the newest binary that
# starts here: that of `make dist` needs no library, and so can be built on another machine.
RUNNABLE = $(shell for path in $$(ls -t $(BUILD)/gpuvet $(BUILD)/dist/gpuvet 2>/dev/null); do \
  $$path --version >/dev/null 2>&1 && echo $$path && break; done)
test-gpu: $(if $(filter --simulated,$(ARGS)),test-programs)
	@test -n '$(RUNNABLE)' || { echo 'No gpuvet in $(BUILD) starts here. Run make, or bring the $(BUILD)/dist/gpuvet of make dist.' >&2; exit 1; }
	GPUVET_BINARY=$(abspath $(RUNNABLE)) python3 tests/gpu/run.py $(ARGS)

# It measures the release, which starts sooner and takes less memory than a build with shared libraries.
bench: test-programs
	@scripts/install-packages bench dist
	@scripts/fetch-real-parts bench
	scripts/dist $(BUILD)/dist
	GPUVET_BINARY=$(GPUVET_BUILD)/dist/gpuvet PYTHONPATH=tests $(PYTHON) bench/run.py $(ARGS)

lint: lint-quick lint-tidy

# A node that is not Debian's must be told where Debian's modules are.
lint-quick:
	@scripts/install-packages lint
	@clang-format --dry-run --Werror $(CXX_FILES)
	flake8 tests bench scripts
	MYPYPATH=tests mypy --strict --follow-imports=silent --allow-untyped-calls --cache-dir=$(BUILD)/mypy bench scripts/*.py
	NODE_PATH=/usr/share/nodejs eslint --format unix $(PAGE)
	tsc -p $(PAGE)
	shellcheck .ci/run $(filter-out %.py,$(wildcard scripts/*)) packaging/*-* packaging/deb/postrm

lint-tidy:
	@scripts/install-packages build test lint
	@$(CONFIGURE) -B $(BUILD)/lint -DGPUVET_TESTS=ON
	python3 scripts/tidy.py $(BUILD)/lint

format:
	@clang-format -i $(CXX_FILES)

docs: all
	python3 scripts/findings_reference.py $(BUILD)/gpuvet > docs/reference/findings.md
	python3 scripts/field_reference.py $(BUILD)/gpuvet > $(BUILD)/dcgm-exporter.md
	@mv $(BUILD)/dcgm-exporter.md docs/reference
	cp $(BUILD)/manual/commands.md docs/reference

dist:
	@scripts/install-packages build dist
	scripts/dist $(BUILD)/dist
	scripts/pack $(BUILD)/dist dist

clean:
	rm -rf $(BUILD) dist
