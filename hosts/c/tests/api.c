/* Drives the C API on the adaptor of CCLKIT_ADAPTOR: `api calls`, `api refusals` or `api closing`. */

#include <cclkit.h>
#include <cclkit_adaptor.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RANKS 3
#define I32 CCLKIT_DTYPE_I32

static void require(int holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, what);
        exit(1);
    }
}
#define REQUIRE(condition) require(condition, #condition, __LINE__)
#define OK(function, ...) REQUIRE(cclkit_##function(__VA_ARGS__, NULL) == CCLKIT_OK)
#define FAILS(kind, words, function, ...)                                                          \
    do {                                                                                           \
        char *error = NULL;                                                                        \
        REQUIRE(cclkit_##function(__VA_ARGS__, &error) == CCLKIT_ERROR_##kind);                    \
        require(strstr(error, words) != NULL, error, __LINE__);                                    \
        cclkit_error_free(error);                                                                  \
    } while (0)

/* Checks the start of `recv`, and wipes it for the next call. */
#define HOLDS(...)                                                                                 \
    do {                                                                                           \
        int32_t expected[] = {__VA_ARGS__}, got[RANKS], zeros[RANKS] = {0};                        \
        OK(stream_copy, stream, CCLKIT_COPY_TO_HOST, got, recv, sizeof got);                       \
        OK(stream_copy, stream, CCLKIT_COPY_TO_DEVICE, recv, zeros, sizeof zeros);                 \
        OK(stream_sync, stream);                                                                   \
        REQUIRE(memcmp(got, expected, sizeof expected) == 0);                                      \
    } while (0)

static cclkit_unique_id id;

static void *calls(void *argument) {
    uint32_t rank = *(uint32_t *)argument, number;
    int32_t r = (int32_t)rank, input[RANKS] = {10 * r + 1, 10 * r + 2, 10 * r + 3};
    cclkit_device *device;
    cclkit_stream *stream, *upload;
    cclkit_event *event;
    cclkit_comm *comm, *child;
    void *send, *recv;
    bool done = false;
    cclkit_config config = {.size = sizeof config, .name = "test", .timeout = 120};
    OK(device_open, NULL, rank, NULL, &device);
    OK(comm_init, device, &id, rank, RANKS, &config, &comm);
    OK(stream_create, device, &stream);
    OK(stream_create, device, &upload);
    OK(device_alloc, device, sizeof input, &send);
    OK(device_alloc, device, sizeof input, &recv);
    OK(stream_copy, upload, CCLKIT_COPY_TO_DEVICE, send, input, sizeof input);
    OK(stream_record, upload, &event);
    OK(stream_wait, stream, event);

    OK(comm_all_reduce, comm, send, recv, 3, I32, CCLKIT_OP_SUM, stream);
    HOLDS(33, 36, 39);
    OK(comm_reduce, comm, send, recv, 3, I32, CCLKIT_OP_MAX, 1, stream);
    HOLDS(r == 1 ? 21 : 0);
    OK(comm_broadcast, comm, send, recv, 3, I32, 2, stream);
    HOLDS(21, 22, 23);
    OK(comm_all_gather, comm, send, recv, 1, I32, stream);
    HOLDS(1, 11, 21);
    OK(comm_reduce_scatter, comm, send, recv, 1, I32, CCLKIT_OP_AVG, stream);
    HOLDS(11 + r, 0);
    OK(comm_all_to_all, comm, send, recv, 1, I32, stream);
    HOLDS(1 + r, 11 + r, 21 + r);
    OK(comm_gather, comm, send, recv, 1, I32, 2, stream);
    HOLDS(r == 2, r == 2 ? 11 : 0);
    OK(comm_scatter, comm, send, recv, 1, I32, 1, stream);
    HOLDS(11 + r);
    OK(comm_premulsum, comm, CCLKIT_CALL_ALL_REDUCE, send, recv, 2, I32, &r, 0, stream);
    HOLDS(53, 56);
    size_t ones[] = {1, 1, 1}, rising[] = {0, 1, 2}, falling[] = {2, 1, 0};
    OK(comm_all_to_all_v, comm, send, ones, rising, recv, ones, falling, I32, stream);
    HOLDS(21 + r, 11 + r, 1 + r);
    cclkit_message ring[] = {{send, 1, I32, CCLKIT_DIRECTION_SEND, (rank + 1) % RANKS},
                             {recv, 1, I32, CCLKIT_DIRECTION_RECV, (rank + 2) % RANKS}};
    OK(comm_batch, comm, ring, 2, stream);
    HOLDS(10 * ((r + 2) % RANKS) + 1);
    if (rank == 0) OK(comm_send, comm, send, 2, I32, 2, stream);
    if (rank == 2) OK(comm_recv, comm, recv, 2, I32, 0, stream);
    HOLDS(r == 2, r == 2 ? 2 : 0);

    OK(comm_split, comm, rank == 1 ? CCLKIT_NO_COLOUR : 7, -r, NULL, &child);
    REQUIRE((child == NULL) == (rank == 1));
    if (child) {
        OK(comm_rank, child, &number);
        REQUIRE(number == (rank == 0));
        OK(comm_world_size, child, &number);
        REQUIRE(number == 2);
        OK(comm_all_gather, child, send, recv, 1, I32, stream);
        HOLDS(21, 1);
    }
    OK(comm_barrier, comm, stream);
    OK(event_sync, event);
    OK(stream_sync, stream);
    OK(stream_query, stream, &done);
    REQUIRE(done);
    OK(comm_check, comm);

    OK(device_free, device, send);
    OK(device_free, device, recv);
    cclkit_device_close(device);
    cclkit_stream_destroy(stream);
    cclkit_stream_destroy(upload);
    cclkit_event_destroy(event);
    cclkit_comm_destroy(comm);
    cclkit_comm_destroy(child);
    return NULL;
}

static void refusals(void) {
    cclkit_device *device;
    cclkit_stream *stream;
    cclkit_comm *comm, *other;
    void *at;
    bool declared;
    cclkit_config unsized = {0}, hasty = {.size = sizeof hasty, .timeout = -1};
    FAILS(UNAVAILABLE, "nonesuch", device_open, "nonesuch", 0, NULL, &device);
    FAILS(INVALID_ARGUMENT, "colour", device_open, NULL, 0, " Colour = red\r\n", &device);
    FAILS(INVALID_ARGUMENT, "`device` is null", device_open, NULL, 0, NULL, NULL);
    OK(comm_from_launcher, NULL, NULL, &device, &comm);
    OK(stream_create, device, &stream);
    OK(device_alloc, device, 64, &at);
    OK(unique_id_create, &id);

    FAILS(INVALID_ARGUMENT, "rank 2", comm_init, device, &id, 2, 2, NULL, &other);
    FAILS(INVALID_ARGUMENT, "size is 0", comm_init, device, &id, 0, 1, &unsized, &other);
    FAILS(INVALID_ARGUMENT, "timeout", comm_init, device, &id, 0, 1, &hasty, &other);
    unsized.size = SIZE_MAX;
    FAILS(INVALID_ARGUMENT, "config's size", comm_init, device, &id, 0, 1, &unsized, &other);
    struct {
        cclkit_config known;
        uint64_t later;
    } newer = {.known.size = sizeof newer, .later = 1};
    FAILS(UNSUPPORTED, "newer than", comm_init, device, &id, 0, 1, &newer.known, &other);
    newer.later = 0;
    OK(comm_init, device, &id, 0, 1, &newer.known, &other);
    cclkit_comm_destroy(other);
    id.bytes[20] ^= 1;
    FAILS(INVALID_ARGUMENT, "corrupted", comm_init, device, &id, 0, 1, NULL, &other);
    FAILS(INVALID_ARGUMENT, "colour -2", comm_split, comm, -2, 0, NULL, &other);
    FAILS(INVALID_ARGUMENT, "feature", device_has, device, 99, &declared);
    FAILS(INVALID_ARGUMENT, "`comm` is null", comm_barrier, NULL, stream);
    FAILS(INVALID_ARGUMENT, "`stream` is null", comm_all_gather, comm, at, at, 1, I32, NULL);
    FAILS(INVALID_ARGUMENT, "buffer is null", comm_all_gather, comm, NULL, at, 1, I32, stream);
    FAILS(INVALID_ARGUMENT, "dtype", comm_all_gather, comm, at, at, 1, 12, stream);
    FAILS(INVALID_ARGUMENT, "any op", comm_all_reduce, comm, at, at, 1, I32, 6, stream);
    FAILS(INVALID_ARGUMENT, "factor", comm_all_reduce, comm, at, at, 1, I32, 5, stream);
    FAILS(INVALID_ARGUMENT, "`factor`", comm_premulsum, comm, 0, at, at, 1, I32, NULL, 0, stream);
    FAILS(INVALID_ARGUMENT, "root 1", comm_broadcast, comm, at, at, 1, I32, 1, stream);
    FAILS(INVALID_ARGUMENT, "peer 4", comm_send, comm, at, 1, I32, 4, stream);
    FAILS(INVALID_ARGUMENT, "`messages` is null", comm_batch, comm, NULL, 1, stream);
    FAILS(INVALID_ARGUMENT, "kind of copy", stream_copy, stream, 3, at, at, 1);
    cclkit_registered_buffer *registered = NULL;
    FAILS(INVALID_ARGUMENT, "no buffer of 64 bytes", comm_register, comm, NULL, 64, &registered);
    OK(comm_register, comm, at, 64, &registered);
    REQUIRE(registered != NULL);
    cclkit_comm_deregister(registered);
    OK(comm_check, comm);

    OK(device_free, device, at);
    FAILS(INVALID_ARGUMENT, "freed already", device_free, device, at);
    OK(comm_abort, comm);
    FAILS(CANCELLED, "aborted", comm_barrier, comm, stream);
    cclkit_comm_destroy(comm);
    cclkit_stream_destroy(stream);
    cclkit_device_close(device);
}

static long mapped_pages(void) {
    long pages;
    FILE *status = fopen("/proc/self/statm", "r");
    REQUIRE(status && fscanf(status, "%ld", &pages) == 1);
    fclose(status);
    return pages;
}

/* Memory outlives its device's handle while a stream can use it, and no longer. */
static void closing(void) {
    const size_t bytes = 32 << 20, rounds = 24;
    long before = 0;
    for (size_t round = 0; round <= rounds; round++) {
        cclkit_device *device;
        cclkit_stream *stream;
        void *memory;
        size_t back = SIZE_MAX;
        OK(device_open, NULL, 0, NULL, &device);
        OK(stream_create, device, &stream);
        OK(device_alloc, device, bytes, &memory);
        if (round % 2 == 0) cclkit_device_close(device);
        OK(stream_copy, stream, CCLKIT_COPY_TO_DEVICE, memory, &round, sizeof round);
        OK(stream_copy, stream, CCLKIT_COPY_TO_HOST, &back, memory, sizeof back);
        cclkit_stream_destroy(stream);
        if (round % 2 == 1) cclkit_device_close(device);
        REQUIRE(back == round);
        if (round == 0) before = mapped_pages();
    }
    /* Threads' stacks and heaps come and go too, so less than a third of it may stay. */
    REQUIRE((mapped_pages() - before) * sysconf(_SC_PAGESIZE) < (long)(rounds * bytes / 3));
}

/* Rank 1 leaves, and the others go on without it. */
static void *shrinking(void *argument) {
    uint32_t rank = *(uint32_t *)argument, shrunk_rank, lost[RANKS];
    size_t count;
    cclkit_device *device;
    cclkit_comm *comm, *shrunk;
    OK(device_open, NULL, rank, NULL, &device);
    OK(comm_init, device, &id, rank, RANKS, NULL, &comm);
    if (rank != 1) {
        FAILS(INVALID_ARGUMENT, "`child` is null", comm_shrink, comm, NULL, NULL);
        OK(comm_shrink, comm, NULL, &shrunk);
        OK(comm_rank, shrunk, &shrunk_rank);
        OK(comm_lost_ranks, shrunk, NULL, 0, &count);
        OK(comm_lost_ranks, shrunk, lost, count, &count);
        REQUIRE(shrunk_rank == rank / 2 && count == 1 && lost[0] == 1);
        cclkit_comm_destroy(shrunk);
    }
    cclkit_comm_destroy(comm);
    cclkit_device_close(device);
    return NULL;
}

int main(int count, char **arguments) {
    REQUIRE(count == 2);
    if (strcmp(arguments[1], "refusals") == 0) {
        refusals();
        return 0;
    }
    if (strcmp(arguments[1], "closing") == 0) {
        closing();
        return 0;
    }
    pthread_t threads[RANKS];
    uint32_t ranks[RANKS] = {0, 1, 2};
    void *(*body)(void *) = strcmp(arguments[1], "shrinking") == 0 ? shrinking : calls;
    OK(unique_id_create, &id);
    for (int i = 0; i < RANKS; i++) REQUIRE(!pthread_create(&threads[i], NULL, body, &ranks[i]));
    for (int i = 0; i < RANKS; i++) pthread_join(threads[i], NULL);
    return 0;
}
