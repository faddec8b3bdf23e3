#include "calls.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool reduces(const struct call *c) {
    return c->kind == ALL_REDUCE || c->kind == REDUCE || c->kind == REDUCE_SCATTER;
}

bool reduces_with(const struct call *c, uint32_t op) { return reduces(c) && c->op == op; }

bool is_transfer(const struct call *c) {
    return c->kind == SEND || c->kind == RECV || c->kind == BATCH;
}

bool is_collective(const struct call *c) { return c->comm && !is_transfer(c); }

bool is_power_of_two(uint64_t number) { return (number & (number - 1)) == 0; }

size_t block_bytes(const struct call *c) { return c->count * width(c->dtype); }

size_t input_bytes(const struct call *c) {
    bool many = c->kind == REDUCE_SCATTER || c->kind == ALL_TO_ALL || c->kind == SCATTER;
    return c->send ? block_bytes(c) * (many ? c->comm->world : 1) : 0;
}

size_t output_bytes(const struct call *c) {
    bool many = c->kind == ALL_GATHER || c->kind == ALL_TO_ALL || c->kind == GATHER;
    return c->recv ? block_bytes(c) * (many ? c->comm->world : 1) : 0;
}

char *input_block(const struct call *c, size_t block) {
    return (char *)c->send + block * block_bytes(c);
}

char *output_block(const struct call *c, size_t block) {
    return (char *)c->recv + block * block_bytes(c);
}

cclkit_status forward_from(const struct call *c, void *input) {
    struct call changed = *c;
    changed.send = input;
    cclkit_status status = forward(&changed);
    free(input);
    return status;
}

cclkit_status forward_patched(struct call *c, size_t start, const void *data, size_t bytes) {
    void *saved = duplicate(data, bytes);
    cclkit_status status = forward(c);
    if (status == CCLKIT_OK && bytes) memcpy((char *)c->recv + start, saved, bytes);
    free(saved);
    return status;
}

cclkit_status forward_except(struct call *c, size_t start, size_t end) {
    end = MIN(end, output_bytes(c));
    if (start >= end) return forward(c);
    return forward_patched(c, start, (char *)c->recv + start, end - start);
}

static void map_all(const struct call *c, void *buffer, size_t bytes, map_function *map) {
    for (size_t i = 0, count = bytes / width(c->dtype); i < count; i++)
        set_bits(buffer, c->dtype, i, map(c, get_bits(buffer, c->dtype, i)));
}

cclkit_status map_input(struct call *c, map_function *map) {
    if (!c->send) return forward(c);
    void *input = duplicate(c->send, input_bytes(c));
    map_all(c, input, input_bytes(c), map);
    return forward_from(c, input);
}

cclkit_status map_output(struct call *c, map_function *map) {
    TRY(forward(c));
    map_all(c, c->recv, output_bytes(c), map);
    return CCLKIT_OK;
}

static void fold_blocks(const struct call *c, const struct call *fetched, size_t first,
                        fold_function *fold, const uint32_t *order) {
    for (size_t i = 0; i < fetched->count; i++) {
        uint64_t result = 0;
        for (uint32_t step = 0; step < c->comm->world; step++) {
            size_t rank = order ? order[step] : step;
            uint64_t next = get_bits(fetched->recv, c->dtype, rank * fetched->count + i);
            result = step ? fold(c, result, next) : next;
        }
        set_bits(c->recv, c->dtype, first + i, result);
    }
}

cclkit_status reduce_by(struct call *c, fold_function *fold, const uint32_t *order) {
    /* Pieces keep the copy of all inputs small. That of a reduce_scatter is small as it is. */
    bool scatters = c->kind == REDUCE_SCATTER;
    size_t piece = scatters ? c->count : MIN(c->count, 64 * KIB);
    struct call fetch = *c;
    fetch.kind = scatters ? ALL_TO_ALL : ALL_GATHER;
    fetch.op = fetch.root = fetch.factor = 0;
    fetch.recv = allocate(piece * width(c->dtype) * c->comm->world);
    cclkit_status status = CCLKIT_OK;
    for (size_t first = 0; first < c->count && status == CCLKIT_OK; first += piece) {
        fetch.send = (const char *)c->send + first * width(c->dtype);
        fetch.count = MIN(piece, c->count - first);
        status = forward(&fetch);
        if (status == CCLKIT_OK && c->recv) fold_blocks(c, &fetch, first, fold, order);
    }
    free(fetch.recv);
    return status;
}

uint64_t add_floats(const struct call *c, uint64_t so_far, uint64_t next) {
    return from_double(c->dtype, to_double(c->dtype, so_far) + to_double(c->dtype, next));
}

uint64_t apply_factor(const struct call *c, uint64_t bits) {
    double factor = to_double(c->dtype, get_bits(&c->factor, c->dtype, 0));
    return from_double(c->dtype, to_double(c->dtype, bits) * factor);
}

cclkit_status stall(const struct call *c) {
    while (!c->comm->aborted && !__atomic_load_n(c->comm->cancel, __ATOMIC_ACQUIRE)) usleep(1000);
    return fail(c->error, CCLKIT_ERROR_CANCELLED, "the communicator was aborted");
}

void *sleep_forever(void *unused) {
    (void)unused;
    for (;;) pause();
}

size_t transfer_bytes(const cclkit_transfer *transfer) {
    return transfer->count * width(transfer->dtype);
}

cclkit_status share_words(const struct call *c, uint64_t own, uint64_t *all) {
    return forward(&(struct call){.kind = ALL_GATHER,
                                  .comm = c->comm,
                                  .stream = c->stream,
                                  .error = c->error,
                                  .send = &own,
                                  .recv = all,
                                  .count = 1,
                                  .dtype = U64});
}
