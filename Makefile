# Each target sets up .venv and a release build by itself. It needs Python 3.14+, Rust 1.100+ and make.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find rust -name '*.rs' -o -name Cargo.toml) Cargo.toml Cargo.lock pyproject.toml

.PHONY: demo test test-all test-arm lint fuzz docs bench wheel build clean

demo: build
	$(BIN)/python examples/demo.py

# The quick tier. Once built, it needs no package index and no data sets.
test: build .venv/has-test
	cargo test --locked --workspace --exclude ppcrs-bindings
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal -m "not slow"

# Adds the slow tier. The tests of a file share its fixtures, such as a wheel, so one worker runs them.
test-all: test test-arm
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m slow

# Runs the tests of the byte kernels and the search on an emulated 64-bit ARM processor, with and
# without `sdot`. ARM_RUSTC must have the standard library of ARM_TARGET.
ARM_RUSTC ?= rustc
ARM_TARGET := aarch64-unknown-linux-gnu
# The library path keeps the loader of the cross toolchain from using another build of libc.
ARM_RUNNER := qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib
ARM_TEST = RUSTC=$(ARM_RUSTC) CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="$(ARM_RUNNER)" \
	cargo test --locked --ignore-rust-version --target $(ARM_TARGET) --target-dir target/arm \
	-p ppcrs-core -p ppcrs-search --test byte_kernels
test-arm:
	@if command -v qemu-aarch64 >/dev/null && command -v aarch64-linux-gnu-gcc >/dev/null \
		&& test -d "$$($(ARM_RUSTC) --print target-libdir --target $(ARM_TARGET))"; then \
		PPCRS_SIMD=neon $(ARM_TEST) && PPCRS_SIMD=neon_dotprod $(ARM_TEST) --lib --test requests; \
	else \
		echo "Skipped test-arm: it needs qemu-aarch64, aarch64-linux-gnu-gcc and the Rust target $(ARM_TARGET)"; \
	fi

# PyO3 makes an __all__, which the stubs need not repeat.
lint: build .venv/has-lint fuzz/Cargo.lock
	cargo fmt --all --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	echo ppcrs._native.__all__ | $(BIN)/stubtest ppcrs._native --mypy-config-file pyproject.toml --allowlist /dev/stdin

# Needs cargo-fuzz. RUSTC_BOOTSTRAP lets the stable compiler take its flags. SANITIZER=none is quicker.
FUZZ_SECONDS ?= 180
SANITIZER ?= address
fuzz: fuzz/Cargo.lock
	mkdir -p fuzz/corpus/load
	cp tests/format_1/*.ppcrs fuzz/corpus/load
	RUSTC_BOOTSTRAP=1 cargo fuzz run --fuzz-dir fuzz --release --debug-assertions --sanitizer $(SANITIZER) load -- \
		-max_total_time=$(FUZZ_SECONDS) -timeout=10

fuzz/Cargo.lock: Cargo.lock
	cp $< $@

docs: build .venv/has-test
	$(BIN)/python docs/write_api.py

# BENCH picks benchmarks by name, as in `make bench BENCH=ppc-small`.
bench: build .venv/has-bench
	$(BIN)/python -m benches $(BENCH)

wheel: .venv/has-build
	$(BIN)/maturin build --out dist
	$(BIN)/maturin sdist --out dist

build: .venv/built

clean:
	rm -rf .venv target fuzz/target dist python/ppcrs/_native*.so

.venv/built: .venv/has-build $(SOURCES)
	VIRTUAL_ENV=$(abspath .venv) PIP_QUIET=1 $(BIN)/maturin develop --locked --release
	touch $@

.venv/has-pip:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=26.3"
	touch $@

.venv/has-%: pyproject.toml .venv/has-pip
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
