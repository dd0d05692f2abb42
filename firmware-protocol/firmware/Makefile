# Builds $(BUILD)/motefix.ihex for the TelosB and the Tmote Sky. `motefix flash` adds each mote's identity to it.
BUILD ?= build
TOOLS = clang ld.lld llvm-objcopy llvm-size
SOURCES = $(wildcard codec/*.c mote/*.c telosb/*.c telosb/*.S)
OBJECTS = $(SOURCES:%=$(BUILD)/%.o)
FLAGS = --target=msp430 -std=c11 -ffreestanding -nostdlibinc -O2 -ffunction-sections -Icodec -Imote -Wall -Wextra -Werror
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)

$(BUILD)/motefix.ihex: $(BUILD)/motefix.elf
	llvm-objcopy -O ihex $< $@
	llvm-size $<

$(BUILD)/motefix.elf: $(OBJECTS) telosb/link.ld
	ld.lld --nmagic --gc-sections -T telosb/link.ld $(OBJECTS) -o $@

$(BUILD)/%.o: % $(wildcard */*.h) Makefile | tools
	@mkdir -p $(@D)
	clang $(FLAGS) -c $< -o $@

tools:
	@which $(TOOLS) >/dev/null || { $(SUDO) apt-get update && $(SUDO) apt-get install -y clang lld llvm; }

clean:
	rm -rf $(BUILD)

.PHONY: tools clean
.DELETE_ON_ERROR:
