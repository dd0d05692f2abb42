/* The CC2420, on the SPI bus (USART0) that it shares with the M25P80 flash chip. */
#include "board.h"

enum { SNOP, SXOSCON, SRXON = 3, STXON, STXONCCA, SRFOFF, SFLUSHRX = 8, SFLUSHTX };
enum { MDMCTRL0 = 0x11, MDMCTRL1, RSSI, TXCTRL = 0x15, RXCTRL1 = 0x17, FSCTRL, SECCTRL0, IOCFG0 = 0x1C };
enum { TXFIFO = 0x3E, RXFIFO, READ = 0x40, RAM = 0x80, RAM_PANID = 0x168 };
enum { RSSI_VALID = 0x02, TX_ACTIVE = 0x08, XOSC_STABLE = 0x40 }; /* of the status byte */
enum { CRC_OK = 0x80, CHECKSUM_BYTES = 2, RSSI_OFFSET = -45, FLASH_DEEP_POWER_DOWN = 0xB9 };
enum { MIN_FRAME_BYTES = 5, MAX_PHY_BYTES = 127 };

/* Far below the default of -77 dBm, at which motes across a building would not defer to each other. */
enum { CCA_THRESHOLD_DBM = -90 };

static uint16_t own_address;
static uint8_t tuned;
static volatile uint16_t edge_time;
static volatile bool has_edge;

static inline __attribute__((always_inline)) uint8_t exchange(uint8_t byte) {
    U0TXBUF = byte;
    while (!(IFG1 & URXIFG0)) {}
    return U0RXBUF;
}

static uint8_t spi(uint8_t byte) { return exchange(byte); }

static uint8_t begin(uint8_t command) {
    P4OUT &= ~RADIO_CS;
    return spi(command);
}

static void end(void) { P4OUT |= RADIO_CS; }

static uint8_t strobe(uint8_t command) {
    uint8_t status = begin(command);
    end();
    return status;
}

static void set(uint8_t address, uint16_t value) {
    begin(address);
    spi((uint8_t)(value >> 8));
    spi((uint8_t)value);
    end();
}

/* If the radio has hung, so does this, and the watchdog starts the mote afresh. */
static void await(uint8_t bit, bool wanted) {
    while ((bool)(strobe(SNOP) & bit) != wanted) {}
}

static void flush_received(void) {
    begin(RXFIFO | READ); /* the data sheet asks for a read first, and for the strobe twice */
    spi(0);
    end();
    strobe(SFLUSHRX);
    strobe(SFLUSHRX);
}

static int8_t to_dbm(uint8_t rssi) {
    int dbm = (int8_t)rssi + RSSI_OFFSET;
    return dbm < INT8_MIN ? INT8_MIN : (int8_t)dbm;
}

void radio_start(uint16_t address) {
    own_address = address;
    U0CTL = SWRST | CHAR | SYNC | MM;
    U0TCTL = CKPH | SSEL1 | STC;
    U0BR0 = 2;
    U0BR1 = 0;
    U0MCTL = 0;
    P3SEL |= SPI_PINS;
    ME1 |= USPIE0;
    U0CTL &= ~SWRST;
    P4OUT &= ~FLASH_CS; /* the flash chip is not used: put it to sleep, and never select it again */
    spi(FLASH_DEEP_POWER_DOWN);
    P4OUT |= FLASH_CS;
    P1IES = 0;
    P1IFG = 0;
}

static void power_up(void) {
    P4OUT |= RADIO_POWER;
    clock_wait(20); /* the regulator takes 0.6 ms */
    P4OUT &= ~RADIO_RESET;
    clock_wait(1);
    P4OUT |= RADIO_RESET;
    clock_wait(1);
    strobe(SXOSCON);
    await(XOSC_STABLE, true);
    set(MDMCTRL0, 0x0AF2); /* as at reset (address recognition, CRC), with automatic acknowledgements */
    set(MDMCTRL1, 20 << 6); /* the correlation threshold and */
    set(RXCTRL1, 0x2A56);   /* the filter current that the data sheet recommends */
    set(SECCTRL0, 0);
    set(RSSI, (uint16_t)(uint8_t)(CCA_THRESHOLD_DBM - RSSI_OFFSET) << 8);
    set(IOCFG0, 127); /* FIFOP rises only for whole frames */
    begin(RAM | (RAM_PANID & 0x7F));
    spi(RAM_PANID >> 1 & 0xC0);
    spi(PAN);
    spi(0);
    spi((uint8_t)own_address); /* the short address follows the PAN */
    spi((uint8_t)(own_address >> 8));
    end();
}

void hal_radio_tune(uint8_t channel, bool enable_receiver) {
    if (tuned == RADIO_OFF) power_up();
    await(TX_ACTIVE, false); /* an acknowledgement may be going out */
    strobe(SRFOFF);
    P1IE = 0;
    has_edge = false;
    if (channel == RADIO_OFF) {
        tuned = RADIO_OFF;
        P4OUT &= ~RADIO_POWER;
        return;
    }
    if (tuned != RADIO_OFF) flush_received(); /* a frame may have been cut short */
    tuned = channel;
    set(FSCTRL, 0x4000 + 357 + 5u * (channel - MF_FIRST_CHANNEL));
    P1IFG = 0;
    P1IE = RADIO_FIFOP;
    if (!enable_receiver) return;
    strobe(SRXON);
    await(RSSI_VALID, true);
}

void hal_radio_load(const uint8_t *frame, uint8_t length, int8_t power_dbm) {
    await(TX_ACTIVE, false);
    set(TXCTRL, 0xA0E0 | mf_pa_level(power_dbm));
    strobe(SFLUSHTX);
    begin(TXFIFO);
    spi(length + CHECKSUM_BYTES);
    for (const uint8_t *frame_end = frame + length; frame != frame_end; frame++) { /* without gaps between the bytes */
        while (!(IFG1 & UTXIFG0)) {}
        U0TXBUF = *frame;
    }
    while (!(U0TCTL & TXEPT)) {}
    (void)U0RXBUF;
    end();
}

static void wait_until(uint16_t time) {
    while ((int16_t)(time - clock_read_timer()) > 0) {}
}

bool hal_radio_transmit(ticks start, bool use_cca) {
    if ((int16_t)((uint16_t)start - clock_read_timer()) <= 0) return false;
    wait_until((uint16_t)start - CCA_SPACING_TICKS);
    if (use_cca && (P4IN & RADIO_SFD || !(P1IN & RADIO_CCA))) return false;
    wait_until((uint16_t)start);
    if (P4IN & RADIO_SFD || strobe(SNOP) & TX_ACTIVE) return false; /* receiving, or acknowledging */
    strobe(use_cca ? STXONCCA : STXON);
    if (!(strobe(SNOP) & TX_ACTIVE)) return false;
    await(TX_ACTIVE, false);
    return true;
}

/* FIFOP rises at the end of a frame, if no other frame is in the buffer. */
__attribute__((interrupt(4))) void radio_on_frame(void) {
    edge_time = clock_read_timer();
    has_edge = true;
    P1IFG = 0;
}

bool radio_has_frame(void) { return tuned != RADIO_OFF && P1IN & RADIO_FIFOP; }

/* A frame with a wrong checksum is read like any other, because the radio stored as many bytes as its length byte
 * says, and the frames behind it may have been acknowledged already. */
static uint8_t read_frame(uint8_t *frame, frame_metadata *metadata) {
    begin(RXFIFO | READ);
    uint8_t size = exchange(0);
    if (size < MIN_FRAME_BYTES || size > MAX_PHY_BYTES) { /* the buffer is out of step */
        end();
        flush_received();
        return 0;
    }
    uint8_t length = size - CHECKSUM_BYTES;
    bool fits = length <= MAX_FRAME_BYTES;
    if (fits) for (const uint8_t *frame_end = frame + length; frame != frame_end; frame++) *frame = exchange(0);
    else for (uint8_t i = 0; i < length; i++) spi(0);
    metadata->rssi_dbm = to_dbm(exchange(0));
    bool is_valid = exchange(0) & CRC_OK;
    end();
    return fits && is_valid ? length : 0;
}

uint8_t hal_radio_receive(uint8_t *frame, frame_metadata *metadata) {
    uint8_t pins = P1IN;
    if (!(pins & RADIO_FIFOP)) return 0;
    if (!(pins & RADIO_FIFO)) { /* FIFOP without it means overflow, which stops the receiver until a flush */
        flush_received();
        has_edge = false;
        return 0;
    }
    metadata->has_timestamp = has_edge;
    uint16_t end_time = edge_time;
    ticks now = hal_now();
    metadata->end_time = now - (uint16_t)((uint16_t)now - end_time);
    uint8_t length = read_frame(frame, metadata);
    has_edge = false; /* an edge during the read belongs to a frame that ended earlier */
    return length;
}

int8_t hal_radio_energy_dbm(void) {
    if (P1IN & RADIO_FIFOP && !(P1IN & RADIO_FIFO)) flush_received();
    await(RSSI_VALID, true);
    begin(RSSI | READ);
    spi(0);
    uint8_t rssi = spi(0);
    end();
    return to_dbm(rssi);
}
