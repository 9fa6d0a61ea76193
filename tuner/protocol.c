#include "protocol.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/socket.h>

// A wait is cut into slices. One that overruns was spent stopped, and counts only as long as it was meant to be.
static const double SLICE_SECONDS = 0.25;

static bool becomes_ready(int socket, short event, double *seconds_left) {
    for (;;) {
        const double began = bsm_seconds(), slice = seconds_left ? fmax(0, fmin(*seconds_left, SLICE_SECONDS)) : 0;
        struct pollfd watched = {.fd = socket, .events = event};
        const int ready = poll(&watched, 1, seconds_left ? (int)ceil(1e3 * slice) : -1);
        if (ready > 0) return true;
        if (ready < 0 && errno != EINTR) return false;
        if (seconds_left) *seconds_left -= fmin(bsm_seconds() - began, slice);
        if (seconds_left && *seconds_left <= 0) return false;
    }
}

static bool transfer(int socket, short direction, char *data, size_t bytes, double *seconds_left) {
    while (bytes > 0) {
        if (!becomes_ready(socket, direction, seconds_left)) return false;
        const ssize_t moved = direction == POLLOUT ? send(socket, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                                                   : recv(socket, data, bytes, MSG_DONTWAIT);
        if (moved < 0 && (errno == EINTR || errno == EAGAIN)) continue;
        if (moved <= 0) return false;
        data += moved;
        bytes -= (size_t)moved;
    }
    return true;
}

bool bsm_send(int socket, const void *data, size_t bytes, double *seconds_left) {
    return transfer(socket, POLLOUT, (char *)data, bytes, seconds_left);
}

bool bsm_receive(int socket, void *data, size_t bytes, double *seconds_left) {
    return transfer(socket, POLLIN, data, bytes, seconds_left);
}
