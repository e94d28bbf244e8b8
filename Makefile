# `make` builds build/bin/dtrain and build/bin/dtrain-agent. See docs/development.md for the rest.

BUILD ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
STRIP ?= strip
# With SANITIZE set, the agent is linked dynamically: the sanitizers cannot be static.
SANITIZE ?=
WERROR ?=

# Where Debian 13's mbedTLS, nng and llhttp are unpacked. Left empty, the system's own are used.
ARCHITECTURE := $(shell dpkg --print-architecture 2>/dev/null)
SYSROOT := $(if $(ARCHITECTURE),build/sysroot-$(ARCHITECTURE))
UNPACKED := $(filter build/sysroot-%,$(SYSROOT)/complete)

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes $(if $(WERROR),-Werror)
LANGUAGE := -std=c11 -D_XOPEN_SOURCE=700 -D_DEFAULT_SOURCE -D_DARWIN_C_SOURCE -fsigned-char \
	-I. -isystem $(BUILD)/gen $(if $(SYSROOT),-isystem $(SYSROOT)/usr/include)
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZER_FLAGS) -pthread -ffunction-sections -MD -MP \
	$(CPPFLAGS) $(CFLAGS)
LINK = $(CC) $(SANITIZER_FLAGS) -pthread $(CFLAGS) $(LDFLAGS)

# These are static in both programs, and named in full so that no older copy can stand in.
# --undefined has a test program take common/web/newer_libc.c from its archive, for nng.
NETWORK_LIBS := $(patsubst %,$(if $(SYSROOT),$(SYSROOT)/usr/lib/*/,-l:)lib%.a,nng mbedtls mbedx509 \
	mbedcrypto llhttp) -Wl,--undefined=strlcpy
LIBS := $(NETWORK_LIBS) -lprotobuf-c -lsodium -lzstd -ljansson -lexpat -linih -lm
# Mozilla's alone where the system keeps them apart, and not those that its owner has added.
ROOTS ?= $(or $(wildcard /usr/share/ca-certificates/mozilla),$(firstword $(wildcard \
	/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/cert.pem)))
# The folder of Chart.js 3, which has chart.min.js.
CHART_JS ?= /usr/share/javascript/chart.js
# Debian has no static cJSON, and its libcurl needs a shared Kerberos. The rest of the shared ones
# come with libcurl anyway. A wheel has them all in lib/dtrain: unlike a RUNPATH, an RPATH also
# finds the libraries of those libraries, and wins over a conda's LD_LIBRARY_PATH.
COORDINATOR_LIBS := -Wl,-Bstatic -lncursesw -ltinfo -larchive -llzma -lbz2 -lyaml \
	$(filter-out -lzstd -lm,$(LIBS)) -Wl,-Bdynamic -lcurl -lcjson -lzstd -lz -lnettle -lacl -lm \
	-Wl,--gc-sections,--exclude-libs=ALL,--disable-new-dtags,-rpath='$$ORIGIN/../lib/dtrain'
STATIC_FLAGS := -static -Wl,--gc-sections

objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(sort $(shell find $(1) -name '*.[cS]'))))
GENERATED := $(BUILD)/gen/dtrain.pb-c
SHARED := $(call objects,common proto lib storage) $(GENERATED).o
STATIC_ONLY := $(BUILD)/obj/agent/cli/static_link.o
PROGRAMS := agent/embedded/programs
EMBEDDED := $(patsubst $(PROGRAMS)/%.c,$(BUILD)/embedded/%,$(wildcard $(PROGRAMS)/*.c))
AGENT := $(filter-out $(STATIC_ONLY) $(call objects,$(PROGRAMS)),$(call objects,agent))
COORDINATOR := $(call objects,coordinator)
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/*/test_*.c))
TEST_TOOLS := $(patsubst tests/doubles/%.c,$(BUILD)/tests/%,$(wildcard tests/doubles/*.c))

.PHONY: all cross demo test test-quick test-frameworks test-cross gpu-kit test-gpu \
	test-runpod-schema soak bench bench-peers bench-scale bench-mesh bench-recovery bench-goodput bench-keeping \
	bench-low-traffic bench-sweep asan tsan check test-programs lint fmt clean FORCE
.SECONDARY:
.DELETE_ON_ERROR:

MANUALS := $(BUILD)/man/dtrain.1 $(BUILD)/man/dtrain-agent.1

all: $(BUILD)/bin/dtrain $(BUILD)/bin/dtrain-agent $(MANUALS)

build/sysroot-%/complete: scripts/find-sysroot
	scripts/find-sysroot $* >/dev/null
	@touch $@

$(BUILD)/gen/%.pb-c.c $(BUILD)/gen/%.pb-c.h: proto/%.proto
	@mkdir -p $(@D)
	protoc -Iproto --c_out=$(@D) $<

# Rewritten only when it changes. The agent names no commit, so that it changes only with its code.
COMMIT = $(shell git --git-dir=.git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null)
$(BUILD)/gen/commit.h: FORCE
	@mkdir -p $(@D)
	@echo '#define DTRAIN_COMMIT "$(COMMIT)"' >$@.new
	@if cmp -s $@.new $@; then $(RM) $@.new; else mv $@.new $@; fi

$(BUILD)/obj/coordinator/cli/main.o $(BUILD)/tidy/coordinator/cli/main.ok: $(BUILD)/gen/commit.h

$(GENERATED).o: $(GENERATED).c $(UNPACKED)
	$(COMPILE) -w -c -o $@ $<

$(BUILD)/obj/%.o: %.c $(UNPACKED) | $(GENERATED).h
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# These run against the node's glibc, so they take none of the flags that might need a newer one.
$(BUILD)/obj/$(PROGRAMS)/%.o: $(PROGRAMS)/%.c $(UNPACKED)
	@mkdir -p $(@D)
	$(CC) -std=c11 -D_GNU_SOURCE -I. $(WARNINGS) -MD -MP -O2 -fPIC -fvisibility=hidden \
		-fno-stack-protector -U_FORTIFY_SOURCE \
		$(if $(filter aarch64-%,$(shell $(CC) -dumpmachine)),-mno-outline-atomics) -c -o $@ $<

$(BUILD)/embedded/%: $(BUILD)/obj/$(PROGRAMS)/%.o scripts/link-portable
	scripts/link-portable "$(CC)" $@ $< $(if $(filter shim python_path,$*),-shared,-pie)

# A .S file embeds the files that lie beside it. Those that embed others say so below.
.SECONDEXPANSION:
$(BUILD)/obj/%.o: %.S common/embed.inc $(UNPACKED) \
		$$(shell find $$(dir $$*) -type f ! -name '*.[chS]' 2>/dev/null)
	@mkdir -p $(@D)
	$(CC) -I. -I$(<D) $(EMBED_FLAGS) -c -o $@ $<

$(BUILD)/obj/agent/embedded/images.o: $(EMBEDDED)
$(BUILD)/obj/agent/embedded/images.o: private EMBED_FLAGS = -I$(BUILD)/embedded
$(BUILD)/obj/coordinator/image/templates.o: $(wildcard docker/templates/*)
$(BUILD)/obj/coordinator/image/templates.o: private EMBED_FLAGS = -Idocker/templates
$(BUILD)/obj/coordinator/web/page.o: private EMBED_FLAGS = -I$(CHART_JS)

$(BUILD)/obj/common/web/roots.o: common/web/roots.S $(UNPACKED)
	@mkdir -p $(@D)
	find -L $(or $(ROOTS),$(error set ROOTS to a file of certificate authorities)) -type f \
		-exec cat {} + >$(@D)/roots.pem
	$(CC) -I. -I$(@D) -c -o $@ $<

# glibc warns that a static getaddrinfo may load shared libraries; agent/cli/static_link.c prevents it.
$(BUILD)/obj/dtrain-agent: $(AGENT) $(SHARED) $(if $(SANITIZE),,$(STATIC_ONLY))
	$(LINK) $(if $(SANITIZE),,$(STATIC_FLAGS)) -o $@ $^ $(LIBS) 2>$@.log; status=$$?; \
		grep -vE "in function .*(resolv|resolve)|Using 'getaddrinfo'|garbage collection" $@.log >&2; exit $$status

$(BUILD)/bin/dtrain-agent: $(BUILD)/obj/dtrain-agent
	@mkdir -p $(@D)
	$(if $(SANITIZE),cp -f $< $@,$(STRIP) -o $@ $<)

# The agents that dtrain carries, one for each processor. Give ready-made ones, and none is built.
# After `make cross`, every build carries the other processor's too.
OWN := $(subst arm64,aarch64,$(shell uname -m))
OTHER := $(filter-out $(OWN),x86_64 aarch64)
AGENTS := $(BUILD)/bin/dtrain-agent \
	$(if $(wildcard $(BUILD)/cross),build/portable/$(OTHER)/bin/dtrain-agent)

cross:
	scripts/install-packages build cross
	mkdir -p $(BUILD) && touch $(BUILD)/cross
	$(MAKE) -s $(JOBS) all

# Rewritten only when it changes.
$(BUILD)/gen/agents.h: FORCE
	@mkdir -p $(@D)
	@printf '#define %s "%s"\n' FIRST_AGENT $(firstword $(AGENTS)) \
		$(addprefix SECOND_AGENT ,$(word 2,$(AGENTS))) >$@.new
	@if cmp -s $@.new $@; then $(RM) $@.new; else mv $@.new $@; fi

$(BUILD)/obj/coordinator/base/agent_image.o: $(AGENTS) $(BUILD)/gen/agents.h
$(BUILD)/obj/coordinator/base/agent_image.o: private EMBED_FLAGS = -I$(BUILD)/gen

$(BUILD)/bin/dtrain: $(COORDINATOR) $(SHARED)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(COORDINATOR_LIBS)

$(BUILD)/man/%.1: docs/%.1.in $(BUILD)/bin/%
	@mkdir -p $(@D)
	scripts/write-manual $(BUILD)/bin/$* >$@

$(BUILD)/obj/libtested.a: $(filter-out %/main.o,$(AGENT) $(COORDINATOR)) $(SHARED)
	$(RM) $@
	$(AR) qcs $@ $^

SIMULATION := $(call objects,tests/unit/supervision/simulation)
$(BUILD)/tests/supervision/test_supervisor: $(SIMULATION)

$(BUILD)/tests/bench/goodput: $(BUILD)/obj/tests/bench/goodput.o $(SIMULATION) $(BUILD)/obj/libtested.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(COORDINATOR_LIBS)

FALLIBLE := open openat mkstemp mkdir stat lstat statvfs rename unlink fsync read pread write \
	fdopendir readdir
$(BUILD)/tests/checkpoints/test_checkpoint_cache: private LINK += $(FALLIBLE:%=-Wl,--wrap=%)

WEB_STAND_INS := channel_open channel_write channel_read channel_has_input channel_close \
	clock_ms clock_after clock_left clock_sleep
$(BUILD)/tests/data/test_staging: private LINK += $(WEB_STAND_INS:%=-Wl,--wrap=%)

$(BUILD)/tests/checkpoints/test_tracker: private LINK += -Wl,--wrap=notices_open_files

$(UNIT_TESTS): $(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/obj/libtested.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $(filter %.o,$^) $(filter %.a,$^) -lcmocka $(COORDINATOR_LIBS)

$(BUILD)/tests/%: $(BUILD)/obj/tests/doubles/%.o $(BUILD)/obj/libtested.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(COORDINATOR_LIBS)

test-programs: all $(UNIT_TESTS) $(TEST_TOOLS)

JOBS := -j$(shell getconf _NPROCESSORS_ONLN)
TOOLS := build/tools/bin
# As scripts/conda-create exits. The tests that need its programs then skip.
NO_CONDA := 3

demo:
	scripts/install-packages build
	$(MAKE) -s $(JOBS) all
	scripts/demo "$$(scripts/find-pytorch)"

test:
	scripts/install-packages build test
	scripts/install-tools
	scripts/find-pytorch
	scripts/find-nccl
	scripts/find-transformers
	scripts/find-launchers
	scripts/find-model
	scripts/find-ray
	scripts/find-kubernetes || test $$? = $(NO_CONDA)
	scripts/find-released
	$(MAKE) -s $(JOBS) test-programs
	$(if $(SANITIZE),,$(MAKE) -s wheel dist deb)
	$(MAKE) -s check

test-quick:
	scripts/install-packages build test
	scripts/install-tools
	$(MAKE) -s $(JOBS) test-programs
	$(MAKE) -s check PYTEST_FLAGS="-m 'quick and not slow' --durations 3 $(PYTEST_FLAGS)"

# The tests alone, with nothing installed or built. PYTEST_FLAGS narrows them.
check:
	set -e; for program in $(UNIT_TESTS); do $$program; done
	DTRAIN_BUILD=$(abspath $(BUILD)) $(TOOLS)/pytest -q -n 4 --dist loadgroup $(PYTEST_FLAGS)

test-frameworks:
	$(MAKE) test PYTEST_FLAGS="-m frameworks -n 1"

test-cross: cross
	scripts/install-packages emulate
	$(MAKE) test PYTEST_FLAGS="-m cross"

ROUNDS ?= 10

soak:
	DTRAIN_SOAK_ROUNDS=$(ROUNDS) $(MAKE) test PYTEST_FLAGS="-n 0 tests/e2e/supervision/test_soak.py"

gpu-kit:
	scripts/install-packages build
	$(MAKE) -s $(JOBS) all
	STRIP=$(STRIP) scripts/make-gpu-kit $(BUILD)

test-gpu: gpu-kit
	scripts/install-tools
	PYTHON_EXEC="$$(scripts/find-pytorch)" PYTHON=$(TOOLS)/python3 $(BUILD)/dtrain-gpu-kit/run $(PYTEST_FLAGS)

bench:
	for part in peers scale mesh recovery goodput keeping low-traffic sweep; do $(MAKE) -s bench-$$part || exit; done

# Most need root, for their network namespaces. ONLY names some of the comparisons with peers, or
# some parts of bench-keeping and bench-low-traffic. The Python is Debian's, as another would not
# find its matplotlib.
bench-peers bench-scale bench-mesh bench-recovery bench-goodput bench-keeping bench-low-traffic bench-sweep:
	scripts/install-packages build test bench
	$(MAKE) -s $(JOBS) all $(TEST_TOOLS) $(BUILD)/tests/bench/goodput
	PYTHONPATH=tests /usr/bin/python3 -m bench.$(subst -,_,$(@:bench-%=%)) $(ONLY)

test-runpod-schema:
	scripts/install-packages build test
	scripts/install-tools
	$(MAKE) -s $(JOBS) all
	scripts/check-runpod-schema

SANITIZED = $(if $(BRIEF),sanitized,not (static or torch or gpu or frameworks or cross))

asan:
	$(MAKE) test BUILD=build/asan SANITIZE=address,undefined CFLAGS="-O1 -g" \
		PYTEST_FLAGS="-m '$(SANITIZED)' $(PYTEST_FLAGS)"

tsan:
	$(MAKE) test BUILD=build/tsan SANITIZE=thread CFLAGS="-O1 -g" \
		PYTEST_FLAGS="-m '$(SANITIZED)' $(PYTEST_FLAGS)"

C_FILES := $(shell find agent common coordinator lib proto storage tests examples -name '*.[ch]')
SCRIPTS := $(shell find agent coordinator -name '*.py' -o -name '*.sh' -o -name '*.bash')

# Every check runs either way. The analyser gives up on a function after so many states.
ANALYSIS := $(if $(BRIEF),-Xclang -analyzer-config -Xclang max-nodes=25000)

$(BUILD)/tidy/%.ok: %.c .clang-tidy $(filter %.h,$(C_FILES)) $(UNPACKED)
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(LANGUAGE) $(ANALYSIS) -isystem build/nccl/include \
		$(if $(filter $(PROGRAMS)/%,$<),-D_GNU_SOURCE) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

lint:
	scripts/install-packages build test lint
	scripts/install-tools
	scripts/find-nccl
	scripts/check-floors
	$(MAKE) -s $(JOBS) $(MANUALS)
	@clang-format --dry-run --Werror $(C_FILES)
	@$(MAKE) -s $(JOBS) $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))
	NODE_PATH=/usr/share/nodejs eslint --format unix coordinator/web/page
	$(TOOLS)/ruff check .
	$(TOOLS)/ruff format --check .
	$(TOOLS)/mypy --python-executable "$$(scripts/find-pytorch)" examples
	$(TOOLS)/mypy --python-executable "$$(scripts/find-pytorch)" --ignore-missing-imports docker packaging \
		$(filter %.py,$(SCRIPTS))
	shellcheck .ci/run scripts/* tests/gpu/run packaging/make-deb packaging/stage packaging/dtrain.bash \
		$(filter %.sh %.bash,$(SCRIPTS))
	mandoc -T lint -W warning $(MANUALS)

fmt:
	scripts/install-tools
	@clang-format -i $(C_FILES)
	$(TOOLS)/ruff format -q .

clean:
	$(RM) -r build

include packaging/rules.mk tests/fuzz/rules.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
