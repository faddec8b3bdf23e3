/* A cclkit plugin in C: the ten required functions, which call the library in vendor/.
 *
 * Each place to change for your own library says CHANGE. cclkit_adaptor.h describes each function.
 * An older host's structs are shorter: test CCLKIT_HAS_FIELD before a field that is marked "Since".
 */
#include <limits.h>
#include <stdlib.h>

#include <cclkit_adaptor.h>

/* CHANGE: your header, and replace each demo call below with your library's call. */
#include "demo.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

struct device {
    int index;
};

struct mapping {
    uint32_t cclkit;
    int vendor;
};

/* CHANGE: the dtypes that your library reduces, and the ops that it reduces with. */
static const struct mapping dtypes[] = {
    {CCLKIT_DTYPE_I8, demoInt8},     {CCLKIT_DTYPE_U8, demoUint8},
    {CCLKIT_DTYPE_I32, demoInt32},   {CCLKIT_DTYPE_U32, demoUint32},
    {CCLKIT_DTYPE_I64, demoInt64},   {CCLKIT_DTYPE_U64, demoUint64},
    {CCLKIT_DTYPE_F32, demoFloat32}, {CCLKIT_DTYPE_F64, demoFloat64},
};
static const struct mapping ops[] = {
    {CCLKIT_OP_SUM, demoSum},
    {CCLKIT_OP_PROD, demoProd},
    {CCLKIT_OP_MAX, demoMax},
    {CCLKIT_OP_MIN, demoMin},
};
static const struct mapping copy_kinds[] = {
    {CCLKIT_COPY_TO_DEVICE, demoMemcpyHostToDevice},
    {CCLKIT_COPY_TO_HOST, demoMemcpyDeviceToHost},
    {CCLKIT_COPY_ON_DEVICE, demoMemcpyDeviceToDevice},
};

/* The host passes only what is declared. Anything else becomes -1, which the library refuses. */
static int translate(const struct mapping *table, size_t length, uint32_t value) {
    for (size_t i = 0; i < length; i++)
        if (table[i].cclkit == value) return table[i].vendor;
    return -1;
}

/* CHANGE: your result codes. The code and its text reach the user as they are. */
static cclkit_status check(demoResult_t result, cclkit_error *error) {
    if (result == demoSuccess) return CCLKIT_OK;
    error->report(error, result, demoGetErrorString(result), NULL);
    return CCLKIT_ERROR_VENDOR;
}

#define TRY(call)                             \
    do {                                      \
        cclkit_status tried = (call);         \
        if (tried != CCLKIT_OK) return tried; \
    } while (0)

/* Any thread may call these functions, and the library keeps a current device for each. */
static cclkit_status bind_device(const struct device *device, cclkit_error *error) {
    return check(demoSetDevice(device->index), error);
}

static cclkit_status open_device(const cclkit_open *request, void **opened, cclkit_error *error) {
    struct device device = {.index = (int)request->index};
    TRY(bind_device(&device, error));
    *opened = malloc(sizeof device);
    if (!*opened) return check(demoOutOfMemory, error);
    *(struct device *)*opened = device;
    return CCLKIT_OK;
}

static cclkit_status alloc_memory(void *device, size_t bytes, void **memory, cclkit_error *error) {
    TRY(bind_device(device, error));
    return check(demoMalloc(memory, bytes), error);
}

static cclkit_status free_memory(void *device, void *memory, size_t bytes, cclkit_error *error) {
    return check(demoFree(memory), error);
}

static cclkit_status copy_memory(void *device, const cclkit_memcpy *copy, void *stream,
                                 cclkit_error *error) {
    int kind = translate(copy_kinds, LENGTH(copy_kinds), copy->kind);
    return check(demoMemcpyAsync(copy->dst, copy->src, copy->bytes, kind, stream), error);
}

static cclkit_status create_stream(void *device, void **created, cclkit_error *error) {
    demoStream_t stream;
    TRY(bind_device(device, error));
    TRY(check(demoStreamCreate(&stream), error));
    *created = stream;
    return CCLKIT_OK;
}

static cclkit_status stream_sync(void *device, void *stream, uint64_t limit_ns, uint32_t *done,
                                 cclkit_error *error) {
    uint64_t milliseconds = limit_ns / 1000000 + (limit_ns % 1000000 != 0);
    demoResult_t result = demoStreamWait(stream, milliseconds < UINT_MAX ? milliseconds : UINT_MAX);
    *done = result == demoSuccess;
    return result == demoNotReady ? CCLKIT_OK : check(result, error);
}

static cclkit_status init_comm(void *device, const cclkit_init *init, void **joined,
                               cclkit_error *error) {
    demoUniqueId id = {{0}};
    demoComm_t comm;
    TRY(bind_device(device, error));
    /* Rank 0 makes the library's id, and the bootstrap sends it to the other ranks. */
    if (init->rank == 0) TRY(check(demoGetUniqueId(&id), error));
    TRY(init->bootstrap->broadcast(init->bootstrap, 0, &id, sizeof id));
    TRY(check(demoCommInitRank(&comm, (int)init->world_size, id, (int)init->rank), error));
    *joined = comm;
    return CCLKIT_OK;
}

static cclkit_status all_reduce(void *device, void *comm, const cclkit_collective *call,
                                void *stream, cclkit_error *error) {
    int dtype = translate(dtypes, LENGTH(dtypes), call->dtype);
    int op = translate(ops, LENGTH(ops), call->op);
    demoResult_t result = demoAllReduce(call->send, call->recv, call->count, dtype, op, comm, stream);
    return check(result, error);
}

/* Only u8 is declared for these two, so the host sends every other dtype as bytes. */
static cclkit_status send_bytes(void *device, void *comm, const cclkit_transfer *call, void *stream,
                                cclkit_error *error) {
    return check(demoSend(call->buffer, call->count, demoUint8, call->peer, comm, stream), error);
}

static cclkit_status recv_bytes(void *device, void *comm, const cclkit_transfer *call, void *stream,
                                cclkit_error *error) {
    return check(demoRecv(call->buffer, call->count, demoUint8, call->peer, comm, stream), error);
}

static void destroy_stream(void *device, void *stream) { demoStreamDestroy(stream); }

static void destroy_comm(void *device, void *comm) { demoCommDestroy(comm); }

/* CHANGE: your library's limits and features. cclkit supplies what is not declared here. */
static cclkit_status declare(void *device, cclkit_capabilities *can, cclkit_error *error) {
    uint32_t reduced = 0;
    for (size_t i = 0; i < LENGTH(dtypes); i++) reduced |= 1u << dtypes[i].cclkit;
    for (size_t i = 0; i < LENGTH(ops); i++) {
        uint32_t op = ops[i].cclkit;
        if (op < CCLKIT_OP_SLOTS)
            can->dtypes[CCLKIT_CALL_ALL_REDUCE][op] |= reduced;
        else if (CCLKIT_HAS_FIELD(cclkit_capabilities, can, more_dtypes))
            can->more_dtypes[CCLKIT_CALL_ALL_REDUCE][op - CCLKIT_OP_SLOTS] |= reduced;
    }
    can->max_world_size = DEMO_MAX_RANKS;
    can->features |= 1u << CCLKIT_FEATURE_NEVER_BLOCKS;
    return CCLKIT_OK;
}

static const cclkit_adaptor adaptor = {
    .size = sizeof adaptor,
    .name = "{{name}}",
    .version = "0.1.0",

    .open = open_device,
    .alloc = alloc_memory,
    .free = free_memory,
    .copy = copy_memory,
    .create_stream = create_stream,
    .stream_sync = stream_sync,
    .init = init_comm,
    .all_reduce = all_reduce,
    .send = send_bytes,
    .recv = recv_bytes,

    .close = free,
    .destroy_stream = destroy_stream,
    .destroy_comm = destroy_comm,
    .capabilities = declare,
};

__attribute__((visibility("default")))
const cclkit_plugin *cclkit_plugin_entry(const cclkit_host *host) {
    static const cclkit_adaptor *const adaptors[] = {&adaptor};
    static const cclkit_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = CCLKIT_ABI_MAJOR,
        .abi_minor = CCLKIT_ABI_MINOR,
        .count = LENGTH(adaptors),
        .adaptors = adaptors,
    };
    return &plugin;
}
