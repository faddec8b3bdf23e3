/* The wrapper's slots, which are correct as they stand. */
#include "wrapper.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "board.h"
#include "queue.h"

#define FEATURE(name) (UINT64_C(1) << CCLKIT_FEATURE_##name)

static void drop_report(cclkit_error *error, int64_t code, const char *text, const char *help) {
    (void)error, (void)code, (void)text, (void)help;
}

cclkit_error unheard = {.size = sizeof unheard, .report = drop_report};

cclkit_status fail(cclkit_error *error, cclkit_status status, const char *text) {
    error->report(error, 0, text, NULL);
    return status;
}

void *allocate(size_t bytes) {
    void *memory = calloc(1, MAX(bytes, 1));
    if (!memory) abort();
    return memory;
}

void *duplicate(const void *data, size_t bytes) {
    void *copy = allocate(bytes);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void *inner_device(void *device) { return ((struct device *)device)->inner; }
static void *inner_stream(void *stream) { return ((struct stream *)stream)->inner; }

/* Devices and memory */

static cclkit_status open_device(const cclkit_open *request, void **opened, cclkit_error *error) {
    void *handle;
    TRY(inner.open(request, &handle, error));
    struct device *device = *opened = allocate(sizeof *device);
    device->inner = handle;
    device->index = request->index;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&device->progress, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&device->lock, NULL);
    pthread_mutex_init(&device->notes.lock, NULL);
    return CCLKIT_OK;
}

static void close_device(void *handle) {
    struct device *device = handle;
    pthread_mutex_lock(&device->lock);
    while (device->workers) pthread_cond_wait(&device->progress, &device->lock);
    pthread_mutex_unlock(&device->lock);
    if (inner.close) inner.close(device->inner);
    free(device->notes.pointer);
    free(device);
}

static cclkit_status declare(void *device, cclkit_capabilities *can, cclkit_error *error) {
    TRY(inner.capabilities(inner_device(device), can, error));
    ((struct device *)device)->inner_has_async_error = can->features & FEATURE(ASYNC_ERROR);
    /* Features that are newer than this file may need slots that it lacks. */
    can->features &= 2 * FEATURE(FLUSHES_SUBNORMALS) - 1;
    can->features &= ~FEATURE(ADOPT_STREAM);
    if (planted->queued) {
        can->features &= ~(FEATURE(HOST_MEMORY) | FEATURE(INDEPENDENT_TRANSFERS));
        can->features |= FEATURE(EVENTS) | FEATURE(ASYNC_ERROR) | FEATURE(BLOCKS_ONLY_ON_FIRST_USE);
    }
    if (!can->max_world_size || can->max_world_size > MAX_RANKS) can->max_world_size = MAX_RANKS;
    return CCLKIT_OK;
}

static cclkit_status describe(void *device, cclkit_facts *facts, cclkit_error *error) {
    if (!inner.describe_device) return CCLKIT_OK;
    return inner.describe_device(inner_device(device), facts, error);
}

static cclkit_status alloc_memory(void *device, size_t bytes, void **memory, cclkit_error *error) {
    return inner.alloc(inner_device(device), bytes, memory, error);
}

static cclkit_status free_memory(void *device, void *memory, size_t bytes, cclkit_error *error) {
    return inner.free(inner_device(device), memory, bytes, error);
}

/* Streams and events */

static cclkit_status create_stream(void *device, void **created, cclkit_error *error) {
    void *handle;
    TRY(inner.create_stream(inner_device(device), &handle, error));
    struct stream *stream = allocate(sizeof *stream);
    stream->device = device;
    stream->inner = handle;
    pthread_mutex_init(&stream->notes.lock, NULL);
    if (planted->queued && !start_worker(stream)) {
        if (inner.destroy_stream) inner.destroy_stream(inner_device(device), handle);
        free(stream);
        return fail(error, CCLKIT_ERROR_SYSTEM, "cannot start a stream's thread");
    }
    *created = stream;
    return CCLKIT_OK;
}

static void destroy_stream(void *device, void *stream) {
    if (planted->queued) {
        stop_worker(stream);
        return;
    }
    if (inner.destroy_stream) inner.destroy_stream(inner_device(device), inner_stream(stream));
    free(stream);
}

static cclkit_status stream_sync(void *device, void *stream, uint64_t limit_ns, uint32_t *done,
                                 cclkit_error *error) {
    if (planted->queued) return sync_stream(stream, limit_ns, done, error);
    return inner.stream_sync(inner_device(device), inner_stream(stream), limit_ns, done, error);
}

static cclkit_status record_event(void *device, void *stream, void **event, cclkit_error *error) {
    if (!planted->queued)
        return inner.record_event(inner_device(device), inner_stream(stream), event, error);
    *event = allocate(sizeof(struct event));
    record(*event, stream);
    return CCLKIT_OK;
}

static cclkit_status event_sync(void *device, void *event, uint64_t limit_ns, uint32_t *done,
                                cclkit_error *error) {
    if (planted->queued) return sync_event(device, event, limit_ns, done, error);
    return inner.event_sync(inner_device(device), event, limit_ns, done, error);
}

static cclkit_status event_hold(void *device, void *event, void *stream, cclkit_error *error) {
    if (!planted->queued)
        return inner.event_hold(inner_device(device), event, inner_stream(stream), error);
    hold(stream, &((struct event *)event)->mark);
    return CCLKIT_OK;
}

static void destroy_event(void *device, void *event) {
    if (planted->queued) {
        clear_mark(device, &((struct event *)event)->mark);
        free(event);
    } else if (inner.destroy_event) {
        inner.destroy_event(inner_device(device), event);
    }
}

/* Communicators */

cclkit_status join(struct comm *comm, const cclkit_init *init, cclkit_error *error) {
    void *handle;
    TRY(inner.init(comm->device->inner, init, &handle, error));
    comm->inner = handle;
    return CCLKIT_OK;
}

static void release_comm(struct comm *comm) {
    if (comm->helper) stop_worker(comm->helper);
    if (comm->inner && inner.destroy_comm) inner.destroy_comm(comm->device->inner, comm->inner);
    close_board(comm);
    free(comm->notes.pointer);
    free(comm);
}

static cclkit_status init_comm(void *device, const cclkit_init *init, void **joined,
                               cclkit_error *error) {
    struct comm *comm = allocate(sizeof *comm);
    comm->device = device;
    comm->rank = init->rank;
    comm->world = init->world_size;
    comm->timeout_ns = init->timeout_ns;
    comm->cancel = init->cancel;
    pthread_mutex_init(&comm->notes.lock, NULL);
    cclkit_status status = (planted->init ? planted->init : join)(comm, init, error);
    if (status == CCLKIT_OK)
        *joined = comm;
    else
        release_comm(comm);
    return status;
}

static void destroy_comm(void *device, void *handle) {
    struct comm *comm = handle;
    await_mark(device, &comm->last);
    clear_mark(device, &comm->last);
    if (planted->drop) planted->drop(comm);
    release_comm(comm);
}

static cclkit_status abort_comm(void *device, void *handle, cclkit_error *error) {
    struct comm *comm = handle;
    comm->aborted = true;
    return inner.abort(inner_device(device), comm->inner, error);
}

static cclkit_status async_error(void *device, void *handle, cclkit_error *error) {
    struct comm *comm = handle;
    TRY(queued_failure(comm, error));
    if (!comm->device->inner_has_async_error) return CCLKIT_OK;
    return inner.async_error(inner_device(device), comm->inner, error);
}

/* Work on a stream: each slot turns its arguments into a `struct call`. */

static cclkit_status start(struct call call, void *comm, void *stream, cclkit_error *error) {
    call.comm = comm;
    call.stream = stream;
    call.error = error;
    return (planted->submit ? planted->submit : submit)(&call);
}

static cclkit_status copy(void *device, const cclkit_memcpy *from, void *stream,
                          cclkit_error *error) {
    (void)device;
    struct call call = {.kind = COPY,
                        .send = from->src,
                        .recv = from->dst,
                        .count = from->bytes,
                        .dtype = CCLKIT_DTYPE_U8,
                        .copy_kind = from->kind};
    return start(call, NULL, stream, error);
}

static cclkit_status scale(void *device, const cclkit_scale *from, void *stream,
                           cclkit_error *error) {
    (void)device;
    struct call call = {.kind = SCALE,
                        .send = from->src,
                        .recv = from->dst,
                        .count = from->count,
                        .dtype = from->dtype,
                        .scale = from->factor};
    return start(call, NULL, stream, error);
}

static cclkit_status reduce_local(void *device, const cclkit_reduce_local *from, void *stream,
                                  cclkit_error *error) {
    (void)device;
    struct call call = {.kind = REDUCE_LOCAL,
                        .send = from->src,
                        .recv = from->dst,
                        .count = from->count,
                        .dtype = from->dtype,
                        .op = from->op};
    return start(call, NULL, stream, error);
}

static cclkit_status collective(void *device, void *comm, const cclkit_collective *from,
                                void *stream, cclkit_error *error) {
    (void)device;
    struct call call = {.kind = from->call,
                        .send = from->send,
                        .recv = from->recv,
                        .count = from->count,
                        .dtype = from->dtype,
                        .op = from->op,
                        .root = from->root,
                        .factor = from->factor};
    return start(call, comm, stream, error);
}

static cclkit_status all_to_all_v(void *device, void *comm, const cclkit_all_to_all_v *from,
                                  void *stream, cclkit_error *error) {
    (void)device;
    struct call call = {.kind = ALL_TO_ALL_V,
                        .send = from->send,
                        .recv = from->recv,
                        .dtype = from->dtype,
                        .send_counts = from->send_counts,
                        .send_offsets = from->send_offsets,
                        .recv_counts = from->recv_counts,
                        .recv_offsets = from->recv_offsets};
    return start(call, comm, stream, error);
}

static cclkit_status transfer(void *device, void *comm, const cclkit_transfer *from, void *stream,
                              cclkit_error *error) {
    (void)device;
    bool sends = from->direction == CCLKIT_DIRECTION_SEND;
    struct call call = {.kind = sends ? SEND : RECV,
                        .send = sends ? from->buffer : NULL,
                        .recv = sends ? NULL : from->buffer,
                        .count = from->count,
                        .dtype = from->dtype,
                        .peer = from->peer};
    return start(call, comm, stream, error);
}

static cclkit_status batch(void *device, void *comm, const cclkit_batch *from, void *stream,
                           cclkit_error *error) {
    (void)device;
    cclkit_transfer *transfers = allocate(from->count * sizeof *transfers);
    for (size_t i = 0; i < from->count; i++) {
        memcpy(&transfers[i], from->transfers[i], MIN(sizeof *transfers, from->transfers[i]->size));
        transfers[i].size = sizeof *transfers;
    }
    struct call call = {.kind = BATCH, .count = from->count, .transfers = transfers};
    cclkit_status status = start(call, comm, stream, error);
    free(transfers);
    return status;
}

static cclkit_status barrier(void *device, void *comm, void *stream, cclkit_error *error) {
    (void)device;
    return start((struct call){.kind = BARRIER}, comm, stream, error);
}

const cclkit_adaptor base = {
    .size = sizeof base,
    .name = "blind",
    .version = "1.0.0",

    .open = open_device,
    .close = close_device,
    .capabilities = declare,
    .describe_device = describe,
    .alloc = alloc_memory,
    .free = free_memory,

    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .stream_sync = stream_sync,
    .record_event = record_event,
    .event_sync = event_sync,
    .event_hold = event_hold,
    .destroy_event = destroy_event,

    .init = init_comm,
    .destroy_comm = destroy_comm,
    .abort = abort_comm,
    .async_error = async_error,

    .copy = copy,
    .scale = scale,
    .reduce_local = reduce_local,
    .all_reduce = collective,
    .reduce = collective,
    .broadcast = collective,
    .all_gather = collective,
    .reduce_scatter = collective,
    .all_to_all = collective,
    .gather = collective,
    .scatter = collective,
    .all_to_all_v = all_to_all_v,
    .send = transfer,
    .recv = transfer,
    .batch = batch,
    .barrier = barrier,
};
