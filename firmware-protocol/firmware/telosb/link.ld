/* The MSP430F1611's 48 KB of flash and 10 KB of RAM. The link fails if the image outgrows either. */
MEMORY {
    ram (rw) : ORIGIN = 0x1100, LENGTH = 10K
    mark (r) : ORIGIN = 0x4000, LENGTH = 16
    rom (rx) : ORIGIN = 0x4020, LENGTH = 0xFFE0 - 0x4020
    vectors (r) : ORIGIN = 0xFFE0, LENGTH = 32
}
ENTRY(reset)

saved_settings = 0x1000; /* a segment of the information memory */
identity = 0x4010;       /* left blank for `motefix flash` */
stack_top = ORIGIN(ram) + LENGTH(ram);

SECTIONS {
    .bss (NOLOAD) : { bss_start = .; *(.bss .bss.*) . = ALIGN(2); bss_end = .; *(.noinit) } > ram
    .data : { *(.data .data.*) } > ram
    .mark : { KEEP(*(.mark)) } > mark
    .text : { *(.text .text.* .rodata .rodata.*) . = ALIGN(2); } > rom
    .vectors : { KEEP(*(.vectors)) } > vectors
    /DISCARD/ : { *(__interrupt_vector_*) }
}
ASSERT(SIZEOF(.data) == 0, "start.S copies no initial values: make the variable const or start it at zero")
ASSERT(stack_top - bss_end >= 1K, "less than 1 KB is left for the stack")
