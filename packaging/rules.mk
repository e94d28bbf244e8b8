# Installing, and the packages. Each package holds a portable build: one that is linked against
# Debian 12's libraries, whatever system makes it.

.PHONY: install version wheel dist deb check-macos check-install

SHARE = $(DESTDIR)$(PREFIX)/share

install: all
	install -d "$(DESTDIR)$(PREFIX)/bin" "$(SHARE)/man/man1" "$(SHARE)/zsh/site-functions" \
		"$(SHARE)/bash-completion/completions"
	install -m 755 $(BUILD)/bin/dtrain $(BUILD)/bin/dtrain-agent "$(DESTDIR)$(PREFIX)/bin"
	install -m 644 $(MANUALS) "$(SHARE)/man/man1"
	install -m 644 packaging/dtrain.bash "$(SHARE)/bash-completion/completions/dtrain"
	install -m 644 packaging/dtrain.zsh "$(SHARE)/zsh/site-functions/_dtrain"

# The processors to make packages for. Each package carries the agents of all of them.
PROCESSORS := x86_64 aarch64
VERSION := $(shell sed -n 's/.*DTRAIN_VERSION "\(.*\)"/\1/p' common/base.h)

version:
	@echo $(VERSION)

portable_root = build/sysroot-portable-$(if $(filter aarch64,$(1)),arm64,amd64)
portable_libs = $(call portable_root,$(1))/usr/lib/$(1)-linux-gnu
# A cross compiler looks among its own libraries before the sysroot's, so these are all named.
portable_cc = $(1)-linux-gnu-gcc --sysroot=$(call portable_root,$(1)) -B$(call portable_libs,$(1)) \
	-L$(call portable_libs,$(1)) -isystem $(call portable_root,$(1))/usr/include \
	-isystem $(call portable_root,$(1))/usr/include/$(1)-linux-gnu
portable_files = ROOTS=$(call portable_root,$(1))/usr/share/ca-certificates/mozilla \
	CHART_JS=$(call portable_root,$(1))/usr/share/javascript/chart.js
portable_make = NM=$(1)-linux-gnu-nm $(MAKE) -s BUILD=build/portable/$(1) SANITIZE= CFLAGS=-O2 \
	SYSROOT=$(call portable_root,$(1)) CC="$(call portable_cc,$(1))" STRIP=$(1)-linux-gnu-strip \
	LDFLAGS="-Wl,-rpath-link=$(call portable_libs,$(1)):$(subst /usr/lib/,/lib/,$(call portable_libs,$(1)))" \
	$(call portable_files,$(1))
PORTABLE_AGENTS := $(PROCESSORS:%=build/portable/%/bin/dtrain-agent)
STAGES := $(PROCESSORS:%=build/portable/%/stage)

# The make that builds one of these has no use for the rules that call it.
ifeq ($(filter build/portable/%,$(BUILD)),)

build/portable/%/bin/dtrain-agent: FORCE
	+$(call portable_make,$*) $@

build/portable/%/bin/dtrain: $(PORTABLE_AGENTS) FORCE
	+$(call portable_make,$*) $@ AGENTS="$(PORTABLE_AGENTS)"

# The tree that every package holds. The manuals are written by the programs that run here.
build/portable/%/stage: build/portable/%/bin/dtrain build/portable/$(OWN)/bin/dtrain
	packaging/stage $@ $* $(call portable_root,$*) build/portable/$(OWN)/stage

$(filter-out %/$(OWN)/stage,$(STAGES)): build/portable/$(OWN)/stage

endif

wheel dist deb:
	scripts/install-packages portable $(if $(filter $(OTHER),$(PROCESSORS)),cross)
	$(MAKE) -s $(JOBS) $(addprefix $@-,$(PROCESSORS))
	cd build && sha256sum $$(ls -d dtrain[-_]$(VERSION)[-_]*) >SHA256SUMS

wheel-%: build/portable/%/stage
	python3 packaging/wheel_file.py $< $(VERSION) $* build

dist-%: build/portable/%/stage
	tar -C $< --owner=0 --group=0 --transform='s|^\.|dtrain-$(VERSION)|' \
		-czf build/dtrain-$(VERSION)-linux-$*.tar.gz .
	@echo build/dtrain-$(VERSION)-linux-$*.tar.gz

deb-%: build/portable/%/stage
	packaging/make-deb $< $(VERSION) $* build

# Installs the packages as a user would, in a new Debian 12 and 13. It needs root.
check-install: wheel deb
	scripts/install-packages fresh
	for release in bookworm trixie; do scripts/check-install $$release || exit; done

# Compiles and links the coordinator as a Mac would, with ready-made agents. Nothing here can run it.
MACOS := build/macos

check-macos:
	scripts/install-packages portable cross
	scripts/install-tools
	$(MAKE) -s $(JOBS) $(PORTABLE_AGENTS)
	scripts/prepare-macos $(call portable_root,aarch64) $(MACOS)
	$(MAKE) -s $(JOBS) $(MACOS)/bin/dtrain BUILD=$(MACOS) SYSROOT= SANITIZE= CFLAGS=-O0 CC=$(MACOS)/cc \
		AGENTS="$(PORTABLE_AGENTS)" COORDINATOR_LIBS=$(MACOS)/libraries.o \
		$(call portable_files,aarch64)
