/* The start of the ROM: from reset to 64-bit mode, and the ways from the program into the monitor. */

#define ROM 0xF0000

    .section .boot, "ax"
    .code16
start:
    /* Three pages of tables map the first 2 MiB onto themselves, until the monitor has made its own. */
    movl $0x2003, 0x1000
    movl $0x3003, 0x2000
    movl $0x83, 0x3000
    mov $0x1000, %eax
    mov %eax, %cr3
    mov $0x40620, %eax /* PAE, OSFXSR, OSXMMEXCPT, OSXSAVE */
    mov %eax, %cr4
    mov $0xC0000080, %ecx
    mov $0x101, %eax /* long mode, and `syscall` */
    xor %edx, %edx
    wrmsr
    lgdtl %cs:segments - start
    mov $0x80000023, %eax /* paging, protection, and the floating-point unit */
    mov %eax, %cr0
    ljmpl $8, $long_mode

segments:
    .word 23
    .long 1f
1:  .quad 0, 0x00AF9B000000FFFF, 0x00CF93000000FFFF

    .code64
long_mode:
    mov $monitor_stack_top, %esp
    call boot

/* The program keeps all registers but rax, rcx and r11, and the red zone below its stack. */
    .globl enter_system_call
enter_system_call:
    mov %rsp, monitor_stack_top - 8
    mov $monitor_stack_top - 8, %esp
    .irp register, rcx, r11, r9, r8, r10, rdx, rsi, rdi
    push %\register
    .endr
    mov %rax, %rdi
    mov %rsp, %rsi
    sub $8, %rsp
    call system_call
    add $8, %rsp
    .irp register, rdi, rsi, rdx, r10, r8, r9
    pop %\register
    .endr
    popf
    pop %rcx
    pop %rsp
    jmp *%rcx

    .section .reset, "ax"
    .code16
    ljmp $ROM >> 4, $0

    .section .note.GNU-stack
