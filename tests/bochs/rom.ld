/* The 64 KiB in which a PC starts, with the monitor's variables in the memory below. */
OUTPUT_FORMAT(binary)
SECTIONS {
    .bss 0x10000 (NOLOAD) : { *(.bss*) }
    monitor_stack_top = 0xA0000;
    .text 0xF0000 : { *(.boot) *(.text* .rodata*) }
    .reset 0xFFFF0 : { *(.reset) . = 16; }
    /DISCARD/ : { *(*) }
}
