/* The event loop and the driver's commands. Each line of input is a command, which is answered by its events and
 * "done". */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

enum { MAX_LINE_BYTES = 1024, MAX_NUMBERS = 5 };

simulation sim;

double draw_uniform(void) { return drand48(); }

void print_event(const char *kind, const node *n, const uint8_t *bytes, int length) {
    printf("%s %d %.5f %d ", kind, (int)(n - sim.nodes), sim.time, n->channel);
    for (int index = 0; index < length; index++) printf("%02x", bytes[index]);
    puts("");
}

void update_next_event(const node *n) {
    sim.next_event_times[n - sim.nodes] = fmin(n->resume_time, fmin(n->tx_start_time, n->tx_end_time));
}

static void run_until(double end_time) {
    for (;;) {
        int next = -1;
        double time = end_time;
        for (int index = 0; index < sim.node_count; index++) {
            if (sim.next_event_times[index] >= time) continue;
            next = index;
            time = sim.next_event_times[index];
        }
        sim.time = time;
        if (next < 0) break;
        node *n = &sim.nodes[next];
        if (n->tx_start_time <= time) medium_start_frame(n);
        else if (n->tx_end_time <= time) medium_end_frame(n);
        else board_resume(n);
        update_next_event(n);
    }
    medium_invalidate_gains();
}

/* A command is its name, up to MAX_NUMBERS numbers, and optionally bytes in hexadecimal after an "x". */
typedef struct {
    const char *name;
    double numbers[MAX_NUMBERS];
    uint8_t bytes[SERIAL_INPUT_BYTES];
    int length;
} command;

static command parse_command(char *line) {
    command parsed = {.name = strtok(line, " \n")};
    int number_count = 0;
    for (const char *word = strtok(NULL, " \n"); word; word = strtok(NULL, " \n")) {
        if (*word != 'x' && number_count < MAX_NUMBERS) parsed.numbers[number_count++] = strtod(word, NULL);
        if (*word != 'x') continue;
        for (word++; word[0] && word[1] && parsed.length < SERIAL_INPUT_BYTES; word += 2) {
            char digits[] = {word[0], word[1], 0};
            parsed.bytes[parsed.length++] = (uint8_t)strtol(digits, NULL, 16);
        }
    }
    return parsed;
}

static bool is_named(const command *c, const char *name) { return !strcmp(c->name, name); }

/* Runs a command whose first number is the index of a node, and returns whether it is one. */
static bool execute_node_command(const command *c) {
    node *n = &sim.nodes[(int)c->numbers[0]];
    if (is_named(c, "add")) { /* address, role, settings */
        sim.node_count++;
        n->address = (unsigned)c->numbers[1];
        n->role = (unsigned)c->numbers[2];
        memcpy(n->settings, c->bytes, MF_SETTINGS_BYTES);
        board_power_off(n);
    } else if (is_named(c, "on")) { /* the local clock in seconds */
        board_power_on(n, c->numbers[1] * SECOND);
    } else if (is_named(c, "off")) {
        board_power_off(n);
    } else if (is_named(c, "move")) {
        n->x = (float)c->numbers[1];
        n->y = (float)c->numbers[2];
    } else if (is_named(c, "write")) {
        memcpy(n->serial_input, c->bytes, sizeof c->bytes);
        n->serial_length = c->length;
        n->serial_offset = 0;
        board_interrupt(n);
    } else if (is_named(c, "tune")) { /* a BaseStation */
        n->channel = (uint8_t)c->numbers[1];
        n->is_receiver_enabled = true;
    } else if (is_named(c, "inject")) { /* through a BaseStation */
        radio_frame frame = {.length = (uint8_t)c->length};
        memcpy(frame.bytes, c->bytes, sizeof frame.bytes);
        medium_transmit(n, &frame);
    } else if (is_named(c, "radio_time")) {
        printf("result 0 %f\n", n->powered_s + (n->channel == RADIO_OFF ? 0 : sim.time - n->powered_since));
    } else {
        return false;
    }
    return true;
}

static bool execute_command(const command *c) {
    if (is_named(c, "run")) run_until(sim.time + c->numbers[0]);
    else if (is_named(c, "seed")) srand48((long)c->numbers[0]);
    else if (is_named(c, "loss")) sim.loss_probability = (float)c->numbers[0];
    else if (is_named(c, "trace")) sim.is_tracing = c->numbers[0] > 0;
    else if (is_named(c, "external_gains")) sim.has_external_gains = true;
    else if (is_named(c, "emitter")) { /* channel, x, y, power */ sim.emitter_channel = (int)c->numbers[0];
        sim.emitter_x = (float)c->numbers[1];
        sim.emitter_y = (float)c->numbers[2];
        sim.emitter_dbm = (float)c->numbers[3];
    } else return c->numbers[0] < MAX_NODES && execute_node_command(c);
    return true;
}

int main(void) {
    char line[MAX_LINE_BYTES];
    while (fgets(line, sizeof line, stdin)) {
        command parsed = parse_command(line);
        if (!parsed.name || !execute_command(&parsed)) return 1;
        puts("done");
        if (fflush(stdout)) return 1;
    }
    return 0;
}
