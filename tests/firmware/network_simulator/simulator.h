/* A discrete-event simulator for many instances of the motes' portable logic. Each runs as a coroutine on a simulated
 * board, with a drifting crystal, processing delays, the CC2420's timing and buffer, and a serial line. */
#ifndef SIMULATOR_H
#define SIMULATOR_H

#include <ucontext.h>

#include "mote.h"

enum { MAX_NODES = 1024, BASE_STATION = MF_SINK + 1, RX_BUFFER_FRAMES = 21, SERIAL_INPUT_BYTES = 256 };

typedef struct {
    uint8_t bytes[MAX_FRAME_BYTES], length;
    int8_t dbm; /* transmit power, or RSSI once received */
    bool is_corrupt, has_timestamp;
    double end_time;
} radio_frame;

typedef struct node {
    mote *logic;
    ucontext_t context;
    void *stack;
    unsigned address, role;
    uint8_t settings[MF_SETTINGS_BYTES];
    float x, y;
    bool is_on, is_asleep;
    double clock_origin, clock_rate; /* local ticks = origin + rate * time */
    double resume_time, cpu_time;    /* the processor is busy until `cpu_time` */

    uint8_t channel;
    bool is_receiver_enabled;
    double receiver_ready_time, tx_start_time, tx_end_time;
    radio_frame loaded, transmitted, rx_buffer[RX_BUFFER_FRAMES];
    int rx_frame_count;
    const struct node *source; /* of the frame being received */
    float interference_mw;     /* the most during that frame */
    double powered_since, powered_s;

    double serial_free_time;
    uint8_t serial_input[SERIAL_INPUT_BYTES];
    int serial_length, serial_offset;
} node;

typedef struct {
    node nodes[MAX_NODES];
    int node_count;
    double time;
    double next_event_times[MAX_NODES];
    float loss_probability, emitter_x, emitter_y, emitter_dbm;
    int emitter_channel;
    bool is_tracing, has_external_gains;
} simulation;

extern simulation sim;

/* main.c */
double draw_uniform(void);
void print_event(const char *kind, const node *n, const uint8_t *bytes, int length);
void update_next_event(const node *n);

/* medium.c */
void medium_invalidate_gains(void);
float medium_measure_dbm(const node *receiver);
void medium_transmit(node *sender, const radio_frame *frame);
void medium_start_frame(node *sender);
void medium_end_frame(node *sender);

/* board.c */
void board_power_on(node *n, double local_ticks);
void board_power_off(node *n);
void board_resume(node *n);
void board_interrupt(node *n);
bool board_queue_serial(node *n, int length, int capacity);

#endif
