/* TinyOS 2.x serial frames around active messages, in both directions. */
#include "modules.h"

enum { FLAG = 0x7E, ESCAPE = 0x7D, ESCAPE_MASK = 0x20, ACK = 0x43, ACKED_DATA = 0x44, DATA = 0x45 };
enum { AM_HEADER_BYTES = 8, AM_LENGTH_OFFSET = 5, AM_TYPE_OFFSET = 7, CRC_BYTES = 2, CRC_POLYNOMIAL = 0x1021 };
enum { MAX_BODY_BYTES = 1 + AM_HEADER_BYTES + MF_LONG_PAYLOAD_BYTES, OVERFLOWED = MAX_COMMAND_BYTES + 1 };

/* For CRC-16/XMODEM. A sink checksums every byte that it forwards, and the MSP430 shifts one bit at a time. */
static uint16_t crc_table[256];

void serial_start(void) {
    for (uint16_t byte = 0; byte < 256; byte++) {
        uint16_t crc = (uint16_t)(byte << 8);
        for (int bit = 0; bit < 8; bit++) crc = (uint16_t)(crc << 1 ^ (crc & 0x8000u ? CRC_POLYNOMIAL : 0));
        crc_table[byte] = crc;
    }
}

static inline uint16_t update_crc(uint16_t crc, uint8_t byte) {
    return (uint16_t)(crc << 8) ^ crc_table[crc >> 8 ^ byte];
}

/* Escapes `length` bytes to `output`, adds them to `*crc`, and returns the end of the output. */
static uint8_t *append_bytes(uint8_t *output, const uint8_t *bytes, uint8_t length, uint16_t *crc) {
    uint16_t checksum = *crc;
    for (const uint8_t *end = bytes + length; bytes != end; bytes++) {
        uint8_t byte = *bytes;
        checksum = update_crc(checksum, byte);
        if (byte == FLAG || byte == ESCAPE) {
            *output++ = ESCAPE;
            byte ^= ESCAPE_MASK;
        }
        *output++ = byte;
    }
    *crc = checksum;
    return output;
}

static void write_frame(mote *m, const uint8_t *header, uint8_t header_length, const uint8_t *payload, uint8_t length) {
    uint8_t frame[2 * (MAX_BODY_BYTES + CRC_BYTES) + 2];
    uint16_t crc = 0;
    frame[0] = FLAG;
    uint8_t *end = append_bytes(frame + 1, header, header_length, &crc);
    end = append_bytes(end, payload, length, &crc);
    uint8_t trailer[CRC_BYTES] = {(uint8_t)crc, (uint8_t)(crc >> 8)};
    end = append_bytes(end, trailer, CRC_BYTES, &crc);
    *end++ = FLAG;
    uint8_t size = (uint8_t)(end - frame);
    if (is_sink(m)) m->load.serial_bytes += size;
    if (!hal_serial_write(frame, size)) m->dropped_count++;
}

void serial_send(mote *m, const packet *p) {
    uint8_t header[1 + AM_HEADER_BYTES] = {
        DATA, 0, 0xFF, 0xFF, (uint8_t)(m->address >> 8), (uint8_t)m->address, p->payload_length, PAN, get_type(p),
    };
    write_frame(m, header, sizeof header, p->frame + FRAME_HEADER_BYTES, p->payload_length);
}

static void handle_frame(mote *m, const uint8_t *frame, uint8_t length) {
    if (length < 2 + CRC_BYTES || length == OVERFLOWED) return;
    length -= CRC_BYTES;
    uint16_t crc = 0;
    for (uint8_t index = 0; index < length; index++) crc = update_crc(crc, frame[index]);
    if (crc != (frame[length] | (uint16_t)frame[length + 1] << 8)) return;
    if (frame[0] == ACKED_DATA) {
        uint8_t kind = ACK;
        write_frame(m, &kind, 1, &frame[1], 1);
    } else if (frame[0] != DATA) {
        return;
    }
    int packet_offset = frame[0] == DATA ? 1 : 2;
    const uint8_t *header = frame + packet_offset;
    int payload_length = length - packet_offset - AM_HEADER_BYTES;
    mf_message message;
    if (payload_length > 0 && header[0] == 0 && header[AM_LENGTH_OFFSET] == payload_length &&
        mf_decode(header[AM_TYPE_OFFSET], header + AM_HEADER_BYTES, header[AM_LENGTH_OFFSET], &message))
        handle_serial_message(m, &message);
}

void serial_receive(mote *m) {
    serial_state *serial = &m->serial;
    for (int byte = hal_serial_read(); byte >= 0; byte = hal_serial_read()) {
        if (byte == FLAG) {
            handle_frame(m, serial->frame, serial->length);
            serial->length = 0;
        } else if (serial->length >= MAX_COMMAND_BYTES) {
            serial->length = OVERFLOWED;
        } else if (byte != ESCAPE) {
            serial->frame[serial->length++] = (uint8_t)(serial->is_escaped ? byte ^ ESCAPE_MASK : byte);
        }
        serial->is_escaped = byte == ESCAPE;
    }
}
