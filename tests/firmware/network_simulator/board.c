/* hal.h on a simulated board. The processing times are those of the built image in an instruction-level emulator. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

#define POLL_S 200e-6
#define SPI_BYTE_S 12e-6
#define SERIAL_BYTE_S 30e-6
#define RADIO_POWER_UP_S 2.1e-3
#define RECEIVER_STARTUP_S 320e-6
#define SERIAL_BYTES_PER_S 11520.0
#define MAX_CLOCK_ERROR 40e-6
enum { STACK_BYTES = 1 << 16, SERIAL_BUFFER_BYTES = 2048, CCA_THRESHOLD_DBM = -90, BATTERY_MV = 2900 };

static ucontext_t scheduler;
static node *current;

static ticks convert_to_ticks(double time) {
    return (ticks)(uint64_t)(current->clock_origin + current->clock_rate * time);
}

/* Returns the simulation time at which the local clock reaches `deadline`. */
static double convert_to_time(ticks deadline) {
    double elapsed_ticks = floor(current->clock_origin + current->clock_rate * current->cpu_time);
    return (elapsed_ticks + (int32_t)(deadline - hal_now()) + 1e-3 - current->clock_origin) / current->clock_rate;
}

/* Yields to the scheduler until `time`, and at least until the processor has finished its work so far. */
static void wait_until(double time) {
    current->resume_time = fmax(time, current->cpu_time);
    swapcontext(&current->context, &scheduler);
    current->cpu_time = sim.time;
}

static void wait_for_transmission(void) {
    wait_until(0);
    while (isfinite(current->tx_end_time)) wait_until(current->tx_end_time + 1e-7);
}

ticks hal_now(void) { return convert_to_ticks(current->cpu_time); }

static void set_channel(node *n, uint8_t channel) {
    if (n->channel != RADIO_OFF) n->powered_s += sim.time - n->powered_since;
    n->powered_since = sim.time;
    n->channel = channel;
    n->source = NULL;
    n->rx_frame_count = 0;
    n->is_receiver_enabled = false;
}

void hal_radio_tune(uint8_t channel, bool enable_receiver) {
    if (current->channel == RADIO_OFF) current->cpu_time += RADIO_POWER_UP_S;
    wait_for_transmission();
    set_channel(current, channel);
    if (channel == RADIO_OFF || !enable_receiver) return;
    current->is_receiver_enabled = true;
    current->cpu_time += RECEIVER_STARTUP_S;
    current->receiver_ready_time = current->cpu_time;
}

void hal_radio_load(const uint8_t *frame, uint8_t length, int8_t power_dbm) {
    if (current->channel == RADIO_OFF) abort();
    current->cpu_time += (length + 20) * SPI_BYTE_S / 2; /* writes are pipelined */
    current->loaded = (radio_frame){.length = length, .dbm = power_dbm};
    memcpy(current->loaded.bytes, frame, length);
}

static bool is_channel_clear(void) {
    return current->is_receiver_enabled && !current->source && medium_measure_dbm(current) <= CCA_THRESHOLD_DBM;
}

bool hal_radio_transmit(ticks start, bool use_cca) {
    if (current->channel == RADIO_OFF) abort();
    if ((int32_t)(start - hal_now()) <= 0) return false;
    wait_until(convert_to_time(start - CCA_SPACING_TICKS));
    if (use_cca && !is_channel_clear()) return false;
    wait_until(convert_to_time(start));
    if (current->source || isfinite(current->tx_end_time)) return false;
    if (use_cca && !is_channel_clear()) return false;
    medium_transmit(current, &current->loaded);
    wait_for_transmission();
    return true;
}

uint8_t hal_radio_receive(uint8_t *frame, frame_metadata *metadata) {
    if (!current->rx_frame_count) return 0;
    radio_frame first = current->rx_buffer[0];
    memmove(current->rx_buffer, current->rx_buffer + 1, (size_t)--current->rx_frame_count * sizeof first);
    memcpy(frame, first.bytes, first.length);
    *metadata = (frame_metadata){first.dbm, first.has_timestamp, convert_to_ticks(first.end_time)};
    current->cpu_time += (first.length + 10) * SPI_BYTE_S;
    return first.is_corrupt ? 0 : first.length;
}

int8_t hal_radio_energy_dbm(void) {
    wait_until(0);
    return (int8_t)lroundf(medium_measure_dbm(current));
}

/* Accounts for `length` bytes in a transmit buffer of `capacity`, and returns whether they fit. */
bool board_queue_serial(node *n, int length, int capacity) {
    double free_time = fmax(n->serial_free_time, sim.time) + length / SERIAL_BYTES_PER_S;
    if ((free_time - sim.time) * SERIAL_BYTES_PER_S > capacity) return false;
    n->serial_free_time = free_time;
    return true;
}

bool hal_serial_write(const uint8_t *bytes, uint8_t length) {
    current->cpu_time += length * SERIAL_BYTE_S;
    if (!board_queue_serial(current, length, SERIAL_BUFFER_BYTES)) return false;
    print_event("serial", current, bytes, length);
    return true;
}

int hal_serial_read(void) {
    return current->serial_offset < current->serial_length ? current->serial_input[current->serial_offset++] : -1;
}

void hal_save_settings(const uint8_t *bytes) { memcpy(current->settings, bytes, MF_SETTINGS_BYTES); }
uint16_t hal_battery_mv(void) { return BATTERY_MV; }
void hal_leds(uint8_t mask) { (void)mask; }

static void run_mote(void) {
    mf_settings settings;
    if (!mf_decode_settings(current->settings, &settings)) abort();
    uint16_t entropy = (uint16_t)(draw_uniform() * UINT16_MAX);
    mote_start(current->logic, (uint16_t)current->address, (uint8_t)current->role, &settings, entropy);
    for (;;) {
        ticks wake_at = mote_poll(current->logic);
        current->cpu_time += POLL_S;
        current->is_asleep = !current->rx_frame_count && current->serial_offset == current->serial_length;
        wait_until(current->is_asleep ? convert_to_time(wake_at) : 0);
        current->is_asleep = false;
    }
}

void board_power_off(node *n) {
    free(n->logic);
    free(n->stack);
    n->logic = n->stack = NULL;
    n->is_on = n->is_asleep = false;
    n->resume_time = n->tx_start_time = INFINITY;
    set_channel(n, RADIO_OFF);
    medium_end_frame(n);
    update_next_event(n);
}

void board_power_on(node *n, double local_ticks) {
    board_power_off(n);
    n->is_on = true;
    n->clock_rate = SECOND * (1 + MAX_CLOCK_ERROR * (2 * draw_uniform() - 1));
    n->clock_origin = local_ticks + 1 + draw_uniform() - sim.time * n->clock_rate;
    if (n->role == BASE_STATION) return;
    n->logic = calloc(1, sizeof *n->logic);
    n->stack = malloc(STACK_BYTES);
    if (!n->logic || !n->stack || getcontext(&n->context)) abort();
    n->context.uc_stack = (stack_t){.ss_sp = n->stack, .ss_size = STACK_BYTES};
    makecontext(&n->context, run_mote, 0);
    n->resume_time = n->cpu_time = sim.time;
    update_next_event(n);
}

void board_resume(node *n) {
    current = n;
    swapcontext(&scheduler, &n->context);
}

void board_interrupt(node *n) {
    if (!n->is_asleep) return;
    n->resume_time = fmax(sim.time, n->cpu_time);
    update_next_event(n);
}
