/* The registers and bits of the MSP430F1611 that the board uses, under the names in TI's user's guide. */
#ifndef MSP430F1611_H
#define MSP430F1611_H

#include <stdint.h>

#define BYTE(address) (*(volatile uint8_t *)(address))
#define WORD(address) (*(volatile uint16_t *)(address))

#define IE2 BYTE(0x01)
#define IFG1 BYTE(0x02)
#define IFG2 BYTE(0x03)
#define ME1 BYTE(0x04)
#define ME2 BYTE(0x05)
enum { URXIFG0 = 0x40, UTXIFG0 = 0x80, USPIE0 = 0x40, URXIE1 = 0x10, UTXIE1 = 0x20, URXIFG1 = 0x10, UTXIFG1 = 0x20 };
enum { URXE1 = 0x10, UTXE1 = 0x20 };

#define P1IN BYTE(0x20)
#define P1OUT BYTE(0x21)
#define P1DIR BYTE(0x22)
#define P1IFG BYTE(0x23)
#define P1IES BYTE(0x24)
#define P1IE BYTE(0x25)
#define P2OUT BYTE(0x29)
#define P2DIR BYTE(0x2A)
#define P3OUT BYTE(0x19)
#define P3DIR BYTE(0x1A)
#define P3SEL BYTE(0x1B)
#define P4IN BYTE(0x1C)
#define P4OUT BYTE(0x1D)
#define P4DIR BYTE(0x1E)
#define P5OUT BYTE(0x31)
#define P5DIR BYTE(0x32)
#define P6OUT BYTE(0x35)
#define P6DIR BYTE(0x36)

#define DCOCTL BYTE(0x56)
#define BCSCTL1 BYTE(0x57)
#define BCSCTL2 BYTE(0x58)
enum { XT2OFF = 0x80, DIVM1 = 0x20 };

#define U0CTL BYTE(0x70)
#define U0TCTL BYTE(0x71)
#define U0MCTL BYTE(0x73)
#define U0BR0 BYTE(0x74)
#define U0BR1 BYTE(0x75)
#define U0RXBUF BYTE(0x76)
#define U0TXBUF BYTE(0x77)
#define U1CTL BYTE(0x78)
#define U1TCTL BYTE(0x79)
#define U1RCTL BYTE(0x7A)
#define U1MCTL BYTE(0x7B)
#define U1BR0 BYTE(0x7C)
#define U1BR1 BYTE(0x7D)
#define U1RXBUF BYTE(0x7E)
#define U1TXBUF BYTE(0x7F)
enum { SWRST = 0x01, MM = 0x02, SYNC = 0x04, CHAR = 0x10 };
enum { TXEPT = 0x01, STC = 0x02, URXSE = 0x08, SSEL1 = 0x20, CKPH = 0x80, URXEIE = 0x08 };

#define WDTCTL WORD(0x120)
enum { WDTPW = 0x5A00, WDTSSEL = 0x04, WDTCNTCL = 0x08 };

#define FCTL1 WORD(0x128)
#define FCTL2 WORD(0x12A)
#define FCTL3 WORD(0x12C)
#define FWKEY 0xA500u
enum { ERASE = 0x02, WRT = 0x40, FSSEL0 = 0x40, LOCK = 0x10 };

#define TACTL WORD(0x160)
#define TACCTL0 WORD(0x162)
#define TAR WORD(0x170)
#define TACCR0 WORD(0x172)
#define TBCTL WORD(0x180)
#define TBCCTL6 WORD(0x18E)
#define TBCCR6 WORD(0x19E)
enum { TASSEL0 = 0x100, TBSSEL1 = 0x200, MC1 = 0x20, TACLR = 0x04, TBCLR = 0x04 };
enum { CCIFG = 0x01, COV = 0x02, CCIE = 0x10, CAP = 0x100, SCS = 0x800, CCIS0 = 0x1000, CM0 = 0x4000 };

#define ADC12MCTL0 BYTE(0x80)
#define ADC12MEM0 WORD(0x140)
#define ADC12CTL0 WORD(0x1A0)
#define ADC12CTL1 WORD(0x1A2)
enum { ADC12SC = 0x01, ENC = 0x02, ADC12ON = 0x10, REFON = 0x20, REF2_5V = 0x40, SHT0_8 = 0x800 };
enum { ADC12BUSY = 0x01, SHP = 0x200, SREF_1 = 0x10, INCH_11 = 11 };

#define interrupts_off() __asm__ volatile("dint\n nop" ::: "memory")
#define interrupts_on() __asm__ volatile("nop\n eint" ::: "memory")
/* Both turn interrupts on. LPM0 keeps the clock of the serial line running, and LPM3 only the crystal. */
#define enter_lpm0() __asm__ volatile("bis #0x18, r2\n nop" ::: "memory")
#define enter_lpm3() __asm__ volatile("bis #0xD8, r2\n nop" ::: "memory")

#endif
