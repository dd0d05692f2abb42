; Reset, the interrupt vectors, and the waking of the main loop, which C cannot express.
        .text
        .global reset
reset:
        mov     #0x5A80, &0x0120        ; hold the watchdog until the crystal runs
        mov     #stack_top, r1
        mov     #bss_start, r12
1:      clr     0(r12)
        incd    r12
        cmp     #bss_end, r12
        jlo     1b
        call    #main
unexpected:
        clr     &0x0120                 ; a wrong password resets the chip

on_radio:
        bic     #0xF0, 0(r1)
        br      #radio_on_frame

on_alarm:
        bic     #0xF0, 0(r1)            ; return awake
        reti

on_uart_byte:
        bic     #0xF0, 0(r1)
        br      #uart_on_byte

        .section .mark, "a"             ; by which `motefix flash` knows the image
        .ascii  "motefix image 1."

        .section .vectors, "a"
        .short  unexpected, unexpected, uart_on_room, on_uart_byte, on_radio, unexpected, on_alarm, unexpected
        .short  unexpected, unexpected, unexpected, unexpected, unexpected, unexpected, unexpected, reset
