/* A program that uses a runtime beside NCCL, as real clients do.
 *
 *   with_runtime cuda 2     drives devices 4 and 5 through the CUDA driver in CCLKIT_NCCL_LIBRARY
 *   with_runtime late 1     loads cclkit's C API only after NCCL's first calls
 */

#define _POSIX_C_SOURCE 200809L
#include <cclkit.h>
#include <cclkit_adaptor.h>
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) REQUIRE((call) == 0)
#define EACH_RANK for (int rank = 0; rank < 2 && select_device(rank); rank++)

enum { BLOCK = 1000, BYTES = 2 * BLOCK * sizeof(int) };

static void *library;
static ncclComm_t comms[2];
static void *streams[2];
static int *buffers[2], host[2 * BLOCK];

/* Every argument of the driver's is an integer or a pointer, so one prototype serves for all. */
static int driver(const char *name, size_t a, size_t b, size_t c, size_t d) {
    int (*function)(size_t, size_t, size_t, size_t) = dlsym(library, name);
    return function(a, b, c, d);
}
#define FOUR(a, b, c, d, ...) (size_t)(a), (size_t)(b), (size_t)(c), (size_t)(d)
#define CU(name, ...) OK(driver("cu" #name, FOUR(__VA_ARGS__, 0, 0, 0, 0)))

static int select_device(int rank) {
    void *context;
    CU(DevicePrimaryCtxRetain, &context, 4 + rank);
    CU(CtxSetCurrent, context);
    return 1;
}

static int input(int round, int rank, int at) { return 100000 * round + 10000 * rank + at; }

static void all_to_all(void) {
    OK(ncclGroupStart());
    EACH_RANK OK(ncclAlltoAll(buffers[rank], buffers[rank], BLOCK, ncclInt32, comms[rank], streams[rank]));
    OK(ncclGroupEnd());
}

/* The same, as nccl-tests writes its alltoallv and sendrecv. */
static void all_to_all_by_messages(void) {
    OK(ncclGroupStart());
    EACH_RANK for (int peer = 0; peer < 2; peer++) {
        OK(ncclSend(buffers[rank] + peer * BLOCK, BLOCK, ncclInt32, peer, comms[rank], streams[rank]));
        OK(ncclRecv(buffers[rank] + peer * BLOCK, BLOCK, ncclInt32, peer, comms[rank], streams[rank]));
    }
    OK(ncclGroupEnd());
}

static void *executables[2];

static void launch_graphs(void) { EACH_RANK CU(GraphLaunch, executables[rank], streams[rank]); }

static void check(void (*exchange)(void)) {
    static int round;
    round++;
    EACH_RANK {
        for (int at = 0; at < 2 * BLOCK; at++) host[at] = input(round, rank, at);
        CU(MemcpyHtoDAsync_v2, buffers[rank], host, BYTES, streams[rank]);
    }
    exchange();
    EACH_RANK {
        CU(MemcpyDtoHAsync_v2, host, buffers[rank], BYTES, streams[rank]);
        for (int at = 0; at < 2 * BLOCK; at++) REQUIRE(host[at] == input(round, at / BLOCK, rank * BLOCK + at % BLOCK));
    }
}

static void with_cuda(void) {
    ncclUniqueId id;
    ncclWindow_t window;
    void *graph, *handles[2];
    int device;
    REQUIRE(library = dlopen(getenv("CCLKIT_NCCL_LIBRARY"), RTLD_NOW));
    CU(Init, 0);
    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    EACH_RANK OK(ncclCommInitRank(&comms[rank], 2, id, rank));
    OK(ncclGroupEnd());
    EACH_RANK {
        OK(ncclCommCuDevice(comms[rank], &device));
        REQUIRE(device == 4 + rank);
        CU(StreamCreate, &streams[rank], 1);
        OK(ncclMemAlloc((void **)&buffers[rank], BYTES));
        OK(ncclCommRegister(comms[rank], buffers[rank], BYTES, &handles[rank]));
        OK(ncclCommWindowRegister(comms[rank], buffers[rank], BYTES, &window, 1));
        OK(ncclCommWindowDeregister(comms[rank], window));
    }
    check(all_to_all);
    check(all_to_all_by_messages);

    EACH_RANK CU(StreamBeginCapture_v2, streams[rank], 0);
    all_to_all();
    EACH_RANK {
        CU(StreamEndCapture, streams[rank], &graph);
        CU(GraphInstantiateWithFlags, &executables[rank], graph, 0);
        CU(GraphDestroy, graph);
    }
    check(launch_graphs);
    check(all_to_all);
    check(launch_graphs);
    EACH_RANK {
        CU(GraphExecDestroy, executables[rank]);
        OK(ncclCommDeregister(comms[rank], handles[rank]));
        OK(ncclMemFree(buffers[rank]));
    }
}

#define C_API(name, ...) OK(((__typeof__(cclkit_##name) *)dlsym(library, "cclkit_" #name))(__VA_ARGS__, NULL))

/* On sim, which refuses memory that is another copy's, or that a call is still using. */
static void with_late_c_api(void) {
    cclkit_device *device;
    cclkit_stream *stream;
    int value = 7, result = 0;
    OK(ncclCommInitAll(comms, 1, NULL));
    for (int i = 0; i < 2; i++) OK(ncclMemAlloc((void **)&buffers[i], sizeof value));
    REQUIRE(!dlopen("libcclkit.so", RTLD_NOW | RTLD_NOLOAD) && (library = dlopen("libcclkit.so", RTLD_NOW)));
    C_API(device_open, NULL, 0, NULL, &device);
    C_API(stream_create, device, &stream);
    C_API(stream_copy, stream, CCLKIT_COPY_TO_DEVICE, buffers[0], &value, sizeof value);
    C_API(stream_sync, stream);
    OK(ncclAllReduce(buffers[0], buffers[1], 1, ncclInt32, ncclSum, comms[0], NULL));
    /* Only this waits for the call. */
    OK(ncclMemFree(buffers[0]));
    C_API(stream_copy, stream, CCLKIT_COPY_TO_HOST, &result, buffers[1], sizeof value);
    C_API(stream_sync, stream);
    REQUIRE(result == value);
    OK(ncclCommDestroy(comms[0]));
}

int main(int count, char **arguments) {
    REQUIRE(count == 3);
    strcmp(arguments[1], "cuda") == 0 ? with_cuda() : with_late_c_api();
    return 0;
}
