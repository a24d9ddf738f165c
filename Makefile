# Each target first installs the packages that it lacks, as tests/tools/packages lists them.

CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
TOOLS := $(CURDIR)/tests/tools
AS_ROOT := $(TOOLS)/as-root
# Cargo builds as the user; only the tests and benchmarks themselves run as root.
ROOT_RUNNER := --config 'target."cfg(all())".runner = ["$(AS_ROOT)"]'
# The tests of other Python versions than Debian's need it, and count as filtered out without.
MICROMAMBA := $(shell command -v micromamba)
SCRIPTS = $(shell git grep -lE '^.!/bin/(ba)?sh' -- ':!*.rs' ':!*.md')

.PHONY: build demo test test-tools lint bench
.PHONY: test-incidents corpus test-kernels test-runtimes dist test-packages fuzz

build:
	@"$(TOOLS)/install" build
	$(CARGO) build --locked --release

demo: build
	@mkdir -p $(TARGET)/demo
	$(CC) -O2 -pthread -o $(TARGET)/demo/shop tests/workloads/shop.c
	@"$(AS_ROOT)" $(TARGET)/release/offcpud record -o $(TARGET)/demo/offcpu.data -- \
		$(TARGET)/demo/shop $(TARGET)/demo 3
	@"$(AS_ROOT)" chown "$$(id -u)" $(TARGET)/demo/offcpu.data
	$(TARGET)/release/offcpud report $(TARGET)/demo/offcpu.data

# ARGS go to the test binaries, as in `make test ARGS=record::`.
test: test-tools
	$(CARGO) test $(ROOT_RUNNER) --locked --no-fail-fast -- $(if $(MICROMAMBA),,--skip conda_) \
		--skip matrix_every_ $(ARGS)

test-tools:
	@"$(TOOLS)/install" build test
	@for suite in bookworm sid; do "$(TOOLS)/fetch" perf $$suite >/dev/null || exit; done
	@for suite in bullseye bookworm sid; do "$(TOOLS)/fetch" kernel $$suite >/dev/null || exit; done
ifdef MICROMAMBA
	@for jdk in 8 25; do "$(TOOLS)/fetch" conda openjdk $$jdk >/dev/null || exit; done
	@for minor in 9 10 11 12 13 14; do "$(TOOLS)/fetch" python 3.$$minor >/dev/null || exit; done
	@"$(TOOLS)/fetch" conda go-nocgo 1.26 >/dev/null
else
	@echo "Without micromamba, the tests named conda_* are left out." >&2
endif
	@"$(TOOLS)/fetch" tree bookworm amd64 systemd dpkg >/dev/null
	@"$(TOOLS)/fetch" perfetto >/dev/null

lint:
	@"$(TOOLS)/install" build lint
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets --test packages -- -D warnings
	shellcheck $(SCRIPTS)
	pyflakes3 tests/workloads tests/incidents tests/incidents/stage
	mypy --strict --cache-dir $(TARGET)/mypy tests/incidents
	! gofmt -l tests/workloads | grep .
	cd tests/workloads/goroutines && go vet ./...
	rubocop --lint --cache false --enable-pending-cops --format quiet \
		tests/workloads tests/incidents/apps
	for script in tests/workloads/*.php tests/incidents/apps/*.php; do php -l "$$script" || exit; done
	@command -v npm >/dev/null || "$(TOOLS)/install" lint-js
	npm ci --prefix tests/lint --ignore-scripts --no-audit --no-fund --loglevel=error
	tests/lint/node_modules/.bin/eslint --config tests/lint/eslint.config.js --max-warnings 0 \
		src tests/workloads tests/incidents/apps
	tests/lint/node_modules/.bin/tsc --project tests/lint

# BENCH is a directory in benches/. `make bench ARGS=--help` lists its cases and settings.
BENCH ?= overhead
bench:
	@"$(TOOLS)/install" build bench
	$(CARGO) bench $(ROOT_RUNNER) --locked --bench $(BENCH) -- $(ARGS)

# Stages every scene of tests/incidents, two at a time, and judges the reports.
STAGED := $(abspath $(TARGET))/incidents
test-incidents: build
	@"$(TOOLS)/install" test test-incidents
	"$(AS_ROOT)" rm -rf "$(STAGED)"
	mkdir "$(STAGED)"
	tests/incidents/stage --list | "$(AS_ROOT)" xargs -P 2 -I {} \
		tests/incidents/stage {} --offcpud $(TARGET)/release/offcpud --out "$(STAGED)"
	OFFCPUD_CORPUS="$(STAGED)" $(CARGO) test $(ROOT_RUNNER) --locked --test it -- the_corpus

# Keeps those recordings for `make test`.
corpus: test-incidents
	"$(AS_ROOT)" chown -R "$$(id -u)" "$(STAGED)"
	xz -9e "$(STAGED)"/*.data
	rm -rf tests/corpus && mkdir tests/corpus
	cp "$(STAGED)"/*.data.xz "$(STAGED)"/*.expect.json tests/corpus

# Every version of Go that offcpud knows, linked in every way. It needs micromamba.
.PHONY: test-go
test-go:
	@"$(TOOLS)/install" build test
	$(CARGO) test $(ROOT_RUNNER) --locked --test it -- goroutines::versions $(ARGS)

JDKS ?= 8 11 17 21 25
.PHONY: test-java
test-java: test-tools
	OFFCPUD_JDKS="$(JDKS)" $(CARGO) test $(ROOT_RUNNER) --locked --test it -- java:: $(ARGS)

KERNELS ?= bullseye bookworm trixie sid bookworm:arm64
test-kernels: test-tools
	@"$(TOOLS)/install" test-kernels
	"$(TOOLS)/test-kernels" $(KERNELS)

# Other versions than the system's come from Debian's suites and from conda-forge.
test-runtimes: test-tools
	$(CARGO) test $(ROOT_RUNNER) --locked --no-fail-fast -- $(or $(ARGS),runtime:: scripts::)

dist:
	deploy/dist

# Kubernetes, and a Prometheus that can discover its pods, come from conda-forge.
CONDA := $(abspath $(TARGET))/conda
test-packages: test-tools
	@"$(TOOLS)/install" test-packages
	test -d "$(CONDA)" || micromamba create -qy -p "$(CONDA)" -c conda-forge \
		kubernetes-server kubernetes-client etcd prometheus
	PATH="$(CONDA)/bin:$$PATH" $(CARGO) test $(ROOT_RUNNER) --locked --test packages -- \
		--test-threads=1 $(ARGS)

# ARGS are the seconds for each target, and then the targets.
fuzz:
	"$(TOOLS)/fuzz" $(ARGS)
