"""The I2C switch through which a TelosB's USB bridge drives the microcontroller's reset and test pins."""

from collections.abc import Iterable

import serial

SWITCH_ADDRESS = 0x90
RESET_COMMANDS = (3, 2, 0)


def write_i2c_switch(port: serial.Serial, commands: Iterable[int] = RESET_COMMANDS) -> None:
    """Bit-bang one I2C write for each command byte. SCL is the inverse of RTS, and SDA the inverse of DTR."""

    def set_lines(scl: int, sda: int) -> None:
        port.rts, port.dtr = not scl, not sda

    for command in commands:
        set_lines(1, 1)
        set_lines(1, 0)  # start condition
        previous_bit = 0
        # Address, acknowledge, command, acknowledge, and SDA low before the stop condition.
        for bit in map(int, f"{SWITCH_ADDRESS:08b}0{command:08b}00"):
            set_lines(0, previous_bit)
            set_lines(0, bit)
            set_lines(1, bit)
            previous_bit = bit
        set_lines(1, 1)  # stop condition
