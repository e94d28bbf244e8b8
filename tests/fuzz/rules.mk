# `make fuzz`, and what tests/unit/common/test_fuzz.c links.

FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= $(sort $(notdir $(wildcard tests/fuzz/seeds/*)))

FUZZ_OBJECTS := $(filter-out %/libfuzzer.o,$(call objects,tests/fuzz))
FUZZ_WRAPS := $(shell awk -F '[()]' '/^STAND_IN/ {print "-Wl,--wrap=" $$2}' \
	tests/fuzz/stand_ins.c)

$(BUILD)/tests/common/test_fuzz: $(FUZZ_OBJECTS)
$(BUILD)/tests/common/test_fuzz: private LINK += $(FUZZ_WRAPS)

$(BUILD)/tests/fuzzer: $(call objects,tests/fuzz) $(BUILD)/obj/libtested.a
	@mkdir -p $(@D)
	$(LINK) -fsanitize=fuzzer $(FUZZ_WRAPS) -o $@ $^ $(COORDINATOR_LIBS)

# common/pool.c knows ASan by gcc's macro, which clang does not define.
.PHONY: fuzz
fuzz:
	scripts/install-packages build fuzz
	$(MAKE) -s $(JOBS) build/fuzz/tests/fuzzer BUILD=build/fuzz CC=clang CFLAGS="-O1 -g" \
		SANITIZE=fuzzer-no-link,address,undefined,float-cast-overflow CPPFLAGS=-D__SANITIZE_ADDRESS__
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)
