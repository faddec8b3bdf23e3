/* Sums a vector across the ranks, on the adaptor that CCLKIT_ADAPTOR names.
 *
 *   cc all_reduce.c -o all_reduce $(pkg-config --cflags --libs cclkit)
 *   cclkit run --ranks 3 -- ./all_reduce
 */

#include <cclkit.h>
#include <stdio.h>
#include <stdlib.h>

static char *error;

static void check(cclkit_status status) {
    if (status != CCLKIT_OK) {
        fprintf(stderr, "error: %s\n", error);
        cclkit_error_free(error);
        exit(1);
    }
}

int main(void) {
    cclkit_device *device;
    cclkit_comm *comm;
    cclkit_stream *stream;
    uint32_t rank, ranks;
    check(cclkit_comm_from_launcher(NULL, NULL, &device, &comm, &error));
    check(cclkit_comm_rank(comm, &rank, &error));
    check(cclkit_comm_world_size(comm, &ranks, &error));
    check(cclkit_stream_create(device, &stream, &error));

    float own = (float)rank + 1;
    float values[3] = {own, 10 * own, 100 * own};
    void *buffer;
    check(cclkit_device_alloc(device, sizeof values, &buffer, &error));
    check(cclkit_stream_copy(stream, CCLKIT_COPY_TO_DEVICE, buffer, values, sizeof values, &error));
    check(cclkit_comm_all_reduce(comm, buffer, buffer, 3, CCLKIT_DTYPE_F32, CCLKIT_OP_SUM, stream,
                                 &error));
    check(cclkit_stream_copy(stream, CCLKIT_COPY_TO_HOST, values, buffer, sizeof values, &error));
    check(cclkit_stream_sync(stream, &error));
    printf("rank %u of %u: %g %g %g\n", rank, ranks, values[0], values[1], values[2]);

    check(cclkit_device_free(device, buffer, &error));
    cclkit_stream_destroy(stream);
    cclkit_comm_destroy(comm);
    cclkit_device_close(device);
    return 0;
}
