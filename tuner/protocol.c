#include "protocol.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/socket.h>

static bool becomes_ready(int socket, short event, double deadline) {
    for (;;) {
        const double left = deadline - bsm_seconds();
        if (deadline > 0 && left <= 0) return false;
        struct pollfd watched = {.fd = socket, .events = event};
        const int ready = poll(&watched, 1, deadline > 0 ? (int)ceil(1e3 * fmin(left, 60)) : -1);
        if (ready > 0) return true;
        if (ready < 0 && errno != EINTR) return false;
    }
}

static bool transfer(int socket, short direction, char *data, size_t bytes, double deadline) {
    while (bytes > 0) {
        if (!becomes_ready(socket, direction, deadline)) return false;
        const ssize_t moved = direction == POLLOUT ? send(socket, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                                                   : recv(socket, data, bytes, MSG_DONTWAIT);
        if (moved < 0 && (errno == EINTR || errno == EAGAIN)) continue;
        if (moved <= 0) return false;
        data += moved;
        bytes -= (size_t)moved;
    }
    return true;
}

bool bsm_send(int socket, const void *data, size_t bytes, double deadline) {
    return transfer(socket, POLLOUT, (char *)data, bytes, deadline);
}

bool bsm_receive(int socket, void *data, size_t bytes, double deadline) {
    return transfer(socket, POLLIN, data, bytes, deadline);
}
