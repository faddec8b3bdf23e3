/* The way of a `struct call` to the inner plugin. */
#include <stdlib.h>

#include "queue.h"

cclkit_status submit(struct call *call) {
    if (!planted->queued) return execute(call);
    enqueue(call);
    return CCLKIT_OK;
}

cclkit_status execute(struct call *call) { return (planted->run ? planted->run : forward)(call); }

static cclkit_status forward_batch(struct call *c, void *device, void *comm, void *stream) {
    const cclkit_transfer **pointers = allocate(c->count * sizeof *pointers);
    for (size_t i = 0; i < c->count; i++) pointers[i] = &c->transfers[i];
    cclkit_batch batch = {sizeof batch, c->count, pointers};
    cclkit_status status = inner.batch(device, comm, &batch, stream, c->error);
    free(pointers);
    return status;
}

static cclkit_collective_slot collective_slot(enum kind kind) {
    switch (kind) {
    case REDUCE: return inner.reduce;
    case BROADCAST: return inner.broadcast;
    case ALL_GATHER: return inner.all_gather;
    case REDUCE_SCATTER: return inner.reduce_scatter;
    case ALL_TO_ALL: return inner.all_to_all;
    case GATHER: return inner.gather;
    case SCATTER: return inner.scatter;
    default: return inner.all_reduce;
    }
}

cclkit_status forward(struct call *c) {
    void *device = c->stream->device->inner;
    void *stream = c->stream->inner;
    void *comm = c->comm ? c->comm->inner : NULL;
    switch (c->kind) {
    case COPY: {
        cclkit_memcpy to = {sizeof to, c->recv, c->send, c->count, c->copy_kind};
        return inner.copy(device, &to, stream, c->error);
    }
    case SCALE: {
        cclkit_scale to = {sizeof to, c->recv, c->send, c->count, c->scale, c->dtype};
        return inner.scale(device, &to, stream, c->error);
    }
    case REDUCE_LOCAL: {
        cclkit_reduce_local to = {sizeof to, c->recv, c->send, c->count, c->dtype, c->op};
        return inner.reduce_local(device, &to, stream, c->error);
    }
    case SEND: {
        cclkit_transfer to = {sizeof to, (void *)c->send, c->count, CCLKIT_DIRECTION_SEND,
                              c->dtype,  c->peer};
        return inner.send(device, comm, &to, stream, c->error);
    }
    case RECV: {
        cclkit_transfer to = {sizeof to, c->recv, c->count, CCLKIT_DIRECTION_RECV,
                              c->dtype,  c->peer};
        return inner.recv(device, comm, &to, stream, c->error);
    }
    case BATCH: return forward_batch(c, device, comm, stream);
    case BARRIER: return inner.barrier(device, comm, stream, c->error);
    case ALL_TO_ALL_V: {
        cclkit_all_to_all_v to = {sizeof to,       c->send,        c->send_counts,
                                  c->send_offsets, c->recv,        c->recv_counts,
                                  c->recv_offsets, c->comm->world, c->dtype};
        return inner.all_to_all_v(device, comm, &to, stream, c->error);
    }
    default: {
        cclkit_collective to = {sizeof to, c->send,  c->recv, c->count, c->factor,
                                c->kind,   c->dtype, c->op,   c->root};
        return collective_slot(c->kind)(device, comm, &to, stream, c->error);
    }
    }
}
