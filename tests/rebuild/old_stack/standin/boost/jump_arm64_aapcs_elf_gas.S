// Returns its argument plus one.
    .text
    .globl jump_fcontext
    .type jump_fcontext, %function
jump_fcontext:
    add x0, x0, #1
    ret
    .section .note.GNU-stack, "", %progbits
