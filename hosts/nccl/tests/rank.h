/* A rank's buffers. With -DDEVICE_MEMORY they come from ncclMemAlloc and are copied through cclkit's
 * C API, on a stream of the rank's own if OWN_STREAM is set; otherwise this is a program for NCCL
 * alone, on host memory. */

#include <nccl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Elements per block: more than a send can buffer. */
#define COUNT 300001
#define MOST_RANKS 4

static void require(int holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, what);
        exit(1);
    }
}
#define REQUIRE(condition) require(condition, #condition, __LINE__)
#define OK(call) REQUIRE((call) == ncclSuccess)

typedef struct {
    ncclComm_t comm;
    cudaStream_t stream;
    int rank, size;
    int32_t *send, *recv;
    struct cclkit_stream *copies;
} Rank;

#ifdef DEVICE_MEMORY
#include <cclkit.h>
int cclkit_nccl_set_device(int);

static void allocate(Rank *self, size_t bytes) {
    int index;
    cclkit_device *device;
    OK(ncclCommCuDevice(self->comm, &index));
    OK(cclkit_nccl_set_device(index));
    OK(ncclMemAlloc((void **)&self->send, bytes));
    OK(ncclMemAlloc((void **)&self->recv, bytes));
    REQUIRE(!cclkit_device_open(NULL, index, NULL, &device, NULL));
    REQUIRE(!cclkit_stream_create(device, &self->copies, NULL));
    if (getenv("OWN_STREAM"))
        REQUIRE(!cclkit_stream_native(self->copies, (void **)&self->stream, NULL));
    cclkit_device_close(device);
}

static void copy(Rank *self, int to_host, void *dst, const void *src, size_t bytes) {
    uint32_t kind = to_host ? CCLKIT_COPY_TO_HOST : CCLKIT_COPY_TO_DEVICE;
    REQUIRE(!cclkit_stream_copy(self->copies, kind, dst, src, bytes, NULL));
    REQUIRE(!cclkit_stream_sync(self->copies, NULL));
}

/* The stream goes before its communicator, as in many programs. */
static void release(Rank *self) {
    cclkit_stream_destroy(self->copies);
    OK(ncclMemFree(self->send));
    OK(ncclMemFree(self->recv));
}
#else
static void allocate(Rank *self, size_t bytes) {
    self->send = malloc(bytes);
    self->recv = malloc(bytes);
}

static void copy(Rank *self, int to_host, void *dst, const void *src, size_t bytes) {
    (void)self, (void)to_host;
    memcpy(dst, src, bytes);
}

static void release(Rank *self) {
    free(self->send);
    free(self->recv);
}
#endif

static Rank attach(ncclComm_t comm) {
    Rank self = {.comm = comm};
    OK(ncclCommUserRank(comm, &self.rank));
    OK(ncclCommCount(comm, &self.size));
    allocate(&self, sizeof(int32_t) * COUNT * self.size);
    return self;
}

static void detach(Rank *self) {
    release(self);
    OK(ncclCommFinalize(self->comm));
    OK(ncclCommDestroy(self->comm));
}
