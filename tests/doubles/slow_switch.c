/* A switch between TAP devices whose links are slow and long, for kernels that have no netem.
 *
 * usage: slow_switch MEGABITS ROUND_TRIP_MS FD...
 *
 * The Nth descriptor is a TAP device with virtio headers, whose address ends in the byte N. For
 * each byte of its input it prints what every port has sent so far, and it ends with its input.
 * TCP's 64 KiB super-packets pass whole, but take the time of the frames that they stand for. */
#define _GNU_SOURCE
#include <linux/if_ether.h>
#include <linux/virtio_net.h>
#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/clock.h"

enum {
    MAX_PORTS = 16,
    MAX_PACKET = 66 << 10,
    HEADER = sizeof(struct virtio_net_hdr),
    TCP_HEADERS = 66,
    SLACK_NS = 200000, /* so that one waking serves several packets */
};

struct packet {
    struct packet *next;
    double due_us;
    size_t size, wire_size;
    uint8_t bytes[];
};

/* One direction of one port's link. */
struct wire {
    struct packet *first, *last;
    double free_us; /* when all that it has taken will have left its queue */
};

static struct port {
    int fd;
    struct wire up, down;
    size_t sent;
} ports[MAX_PORTS];
static int port_count;
static double bytes_per_us, one_way_us, longest_queue_us;

static size_t size_on_wire(const struct packet *packet)
{
    struct virtio_net_hdr header;
    memcpy(&header, packet->bytes, sizeof header);
    size_t size = packet->size - HEADER;
    if (header.gso_type == VIRTIO_NET_HDR_GSO_NONE || !header.gso_size || size <= TCP_HEADERS)
        return size;
    return size + (size - TCP_HEADERS - 1) / header.gso_size * TCP_HEADERS;
}

/* Takes the packet, and drops it if the queue is full. */
static void put(struct wire *wire, struct packet *packet, double now_us, double delay_us)
{
    if (wire->free_us - now_us > longest_queue_us) {
        free(packet);
        return;
    }
    wire->free_us = MAX(wire->free_us, now_us) + (double)packet->wire_size / bytes_per_us;
    packet->due_us = wire->free_us + delay_us;
    packet->next = NULL;
    *(wire->first ? &wire->last->next : &wire->first) = packet;
    wire->last = packet;
}

static struct packet *take(struct wire *wire)
{
    struct packet *packet = wire->first;
    wire->first = packet->next;
    return packet;
}

static void receive(struct port *port)
{
    static uint8_t bytes[MAX_PACKET];
    for (ssize_t size; (size = read(port->fd, bytes, sizeof bytes)) >= HEADER + ETH_HLEN;) {
        struct packet *packet = malloc(sizeof *packet + (size_t)size);
        if (!packet)
            return;
        packet->size = (size_t)size;
        memcpy(packet->bytes, bytes, packet->size);
        packet->wire_size = size_on_wire(packet);
        port->sent += packet->wire_size;
        put(&port->up, packet, (double)clock_us(), one_way_us);
    }
}

static void forward(struct packet *packet)
{
    const uint8_t *destination = packet->bytes + HEADER;
    int number = destination[ETH_ALEN - 1];
    bool is_multicast = destination[0] & 1;
    if (is_multicast || number < 1 || number > port_count)
        free(packet);
    else
        put(&ports[number - 1].down, packet, packet->due_us, 0);
}

static bool is_sooner(const struct wire *wire, const struct wire *other)
{
    return wire->first && (!other || wire->first->due_us < other->first->due_us);
}

/* Moves on all that is due, oldest first. Returns the microseconds until more is, or -1. */
static double advance(void)
{
    for (;;) {
        struct wire *wire = NULL;
        struct port *owner = NULL;
        for (struct port *port = ports; port < ports + port_count; port++) {
            if (is_sooner(&port->up, wire))
                wire = &port->up, owner = port;
            if (is_sooner(&port->down, wire))
                wire = &port->down, owner = port;
        }
        if (!wire)
            return -1;
        double left_us = wire->first->due_us - (double)clock_us();
        if (left_us > 0)
            return left_us;
        struct packet *packet = take(wire);
        if (wire == &owner->up) {
            forward(packet);
            continue;
        }
        if (write(owner->fd, packet->bytes, packet->size) < 0)
            perror("slow_switch: a packet was lost");
        free(packet);
    }
}

static bool report(void)
{
    char request;
    if (read(STDIN_FILENO, &request, 1) != 1)
        return false;
    for (int i = 0; i < port_count; i++)
        printf("%zu%c", ports[i].sent, i + 1 < port_count ? ' ' : '\n');
    return fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
    port_count = argc - 3;
    if (port_count < 1 || port_count > MAX_PORTS) {
        fputs("usage: slow_switch MEGABITS ROUND_TRIP_MS FD...\n", stderr);
        return 2;
    }
    bytes_per_us = strtod(argv[1], NULL) / 8;
    one_way_us = strtod(argv[2], NULL) * 1000 / 2;
    longest_queue_us = MAX(2 * one_way_us, 4 * MAX_PACKET / bytes_per_us);
    struct pollfd watched[MAX_PORTS + 1] = {{.fd = STDIN_FILENO, .events = POLLIN}};
    for (int i = 0; i < port_count; i++) {
        ports[i].fd = (int)strtol(argv[3 + i], NULL, 10);
        watched[i + 1] = (struct pollfd){.fd = ports[i].fd, .events = POLLIN};
    }
    /* A real link does not wait for the processor. */
    setpriority(PRIO_PROCESS, 0, -20);
    prctl(PR_SET_TIMERSLACK, SLACK_NS);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    for (;;) {
        int64_t left_ns = (int64_t)(advance() * 1000);
        struct timespec pause = {left_ns / 1000000000, left_ns % 1000000000};
        if (ppoll(watched, (nfds_t)port_count + 1, left_ns < 0 ? NULL : &pause, NULL) < 0)
            continue;
        for (int i = 0; i < port_count; i++)
            if (watched[i + 1].revents)
                receive(&ports[i]);
        if (watched[0].revents && !report())
            return 0;
    }
}
