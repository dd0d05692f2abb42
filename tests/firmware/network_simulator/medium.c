/* The shared radio channel. A receiver locks onto a frame above its sensitivity, or onto a stronger one that starts
 * within the preamble. It decodes the frame if that exceeds the sum of all others by the co-channel rejection. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

#define BYTE_S 32e-6
#define TURNAROUND_S 192e-6
#define PREAMBLE_S 128e-6
#define CO_CHANNEL_REJECTION 2.0F /* 3 dB */
enum { SENSITIVITY_DBM = -94, NOISE_DBM = -98, PHY_OVERHEAD_BYTES = 8, RX_BUFFER_BYTES = 128, ACK_BYTES = 3 };
enum { ACK_FRAME = 0x02, ACK_REQUEST = 0x20, BASE_STATION_QUEUE_BYTES = 12 * 30, SERIAL_OVERHEAD_BYTES = 2 };

static node *transmitters[MAX_NODES];
static int transmitter_count;
static float *external_gains_db[MF_CHANNELS];

void medium_invalidate_gains(void) {
    for (int index = 0; index < MF_CHANNELS; index++) {
        free(external_gains_db[index]);
        external_gains_db[index] = NULL;
    }
}

/* Asks the driver for one channel's gains, as a sender-by-receiver matrix of binary floats. */
static float *read_gains(int channel) {
    size_t count = (size_t)sim.node_count * (size_t)sim.node_count;
    float *gains_db = malloc(count * sizeof *gains_db);
    printf("gains 0 %.4f %d\n", sim.time, channel);
    if (!gains_db || fflush(stdout) || fread(gains_db, sizeof *gains_db, count, stdin) != count) abort();
    return gains_db;
}

static float compute_path_gain_db(float dx, float dy) { return -45 - 25 * log10f(fmaxf(hypotf(dx, dy), 0.5F)); }
static float convert_to_mw(float dbm) { return exp2f(dbm * 0.33219281F); }

static float compute_power_dbm(const node *sender, const node *receiver) {
    float power_dbm = sender->transmitted.dbm;
    if (!sim.has_external_gains)
        return power_dbm + compute_path_gain_db(sender->x - receiver->x, sender->y - receiver->y);
    float **gains_db = &external_gains_db[sender->channel - MF_FIRST_CHANNEL];
    if (!*gains_db) *gains_db = read_gains(sender->channel);
    return power_dbm + (*gains_db)[(sender - sim.nodes) * sim.node_count + (receiver - sim.nodes)];
}

static float sum_interference_mw(const node *receiver, const node *excluded) {
    float total_mw = convert_to_mw(NOISE_DBM);
    if (receiver->channel == sim.emitter_channel)
        total_mw += convert_to_mw(sim.emitter_dbm +
                                  compute_path_gain_db(receiver->x - sim.emitter_x, receiver->y - sim.emitter_y));
    for (int index = 0; index < transmitter_count; index++) {
        const node *other = transmitters[index];
        if (other != excluded && other != receiver && other->channel == receiver->channel)
            total_mw += convert_to_mw(compute_power_dbm(other, receiver));
    }
    return total_mw;
}

float medium_measure_dbm(const node *receiver) { return 10 * log10f(sum_interference_mw(receiver, NULL)); }

void medium_transmit(node *sender, const radio_frame *frame) {
    sender->transmitted = *frame;
    sender->source = NULL;
    sender->tx_start_time = sim.time + TURNAROUND_S;
    sender->tx_end_time = sender->tx_start_time + (frame->length + PHY_OVERHEAD_BYTES) * BYTE_S;
    sender->transmitted.end_time = sender->tx_end_time;
    sender->receiver_ready_time = sender->tx_end_time + TURNAROUND_S;
    sender->is_receiver_enabled = true;
    update_next_event(sender);
    if (sim.is_tracing) print_event("air", sender, frame->bytes, frame->length);
}

static bool is_captured(const node *receiver, float power_dbm) {
    const node *source = receiver->source;
    double source_start = source->tx_end_time - (source->transmitted.length + PHY_OVERHEAD_BYTES) * BYTE_S;
    return sim.time - source_start < PREAMBLE_S && power_dbm > compute_power_dbm(source, receiver);
}

void medium_start_frame(node *sender) {
    sender->tx_start_time = INFINITY;
    transmitters[transmitter_count++] = sender;
    for (node *receiver = sim.nodes; receiver < sim.nodes + sim.node_count; receiver++) {
        if (receiver->channel != sender->channel || !receiver->is_receiver_enabled ||
            sim.time < receiver->receiver_ready_time - PREAMBLE_S / 2)
            continue;
        float power_dbm = compute_power_dbm(sender, receiver);
        if (receiver->source ? is_captured(receiver, power_dbm) : power_dbm >= SENSITIVITY_DBM) {
            receiver->source = sender;
            receiver->interference_mw = 0;
        }
        if (receiver->source)
            receiver->interference_mw =
                fmaxf(receiver->interference_mw, sum_interference_mw(receiver, receiver->source));
    }
}

static bool has_buffer_space(const node *receiver, int length) {
    int used_bytes = length + 3;
    for (int index = 0; index < receiver->rx_frame_count; index++) used_bytes += receiver->rx_buffer[index].length + 3;
    return used_bytes <= RX_BUFFER_BYTES;
}

static void receive_frame(node *receiver, const node *sender) {
    radio_frame frame = sender->transmitted;
    float power_dbm = compute_power_dbm(sender, receiver);
    frame.is_corrupt = convert_to_mw(power_dbm) < CO_CHANNEL_REJECTION * receiver->interference_mw ||
                       draw_uniform() < sim.loss_probability;
    if (receiver->role == BASE_STATION) { /* it forwards every frame of up to 28 bytes, and acknowledges none */
        if (!frame.is_corrupt && frame.length > ACK_BYTES && frame.length <= FRAME_HEADER_BYTES + MF_PAYLOAD_BYTES &&
            board_queue_serial(receiver, frame.length + SERIAL_OVERHEAD_BYTES, BASE_STATION_QUEUE_BYTES))
            print_event("overheard", receiver, frame.bytes, frame.length);
        return;
    }
    unsigned destination = frame.length > ACK_BYTES ? (unsigned)(frame.bytes[5] | frame.bytes[6] << 8) : BROADCAST;
    if (destination != BROADCAST && destination != receiver->address) return;
    if (!has_buffer_space(receiver, frame.length)) { /* an overflow, after which the driver flushes the buffer */
        receiver->rx_frame_count = 0;
        return;
    }
    frame.dbm = (int8_t)lround(power_dbm + 2 * draw_uniform() - 1);
    frame.has_timestamp = !receiver->rx_frame_count;
    receiver->rx_buffer[receiver->rx_frame_count++] = frame;
    board_interrupt(receiver);
    if (frame.is_corrupt || !(frame.bytes[0] & ACK_REQUEST)) return;
    radio_frame ack = {.bytes = {ACK_FRAME, 0, frame.bytes[2]}, .length = ACK_BYTES, .dbm = receiver->loaded.dbm};
    medium_transmit(receiver, &ack);
}

void medium_end_frame(node *sender) {
    for (int index = 0; index < transmitter_count; index++)
        if (transmitters[index] == sender) transmitters[index] = transmitters[--transmitter_count];
    sender->tx_end_time = INFINITY;
    for (node *receiver = sim.nodes; receiver < sim.nodes + sim.node_count; receiver++) {
        if (receiver->source != sender) continue;
        receiver->source = NULL;
        if (sender->channel != RADIO_OFF) receive_frame(receiver, sender);
    }
}
