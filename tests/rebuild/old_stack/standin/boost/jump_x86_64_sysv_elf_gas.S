// Returns its argument plus one.
    .text
    .globl jump_fcontext
    .type jump_fcontext, @function
jump_fcontext:
    lea 1(%rdi), %rax
    ret
    .section .note.GNU-stack, "", @progbits
