/* The defects of round 1. round1.txt names the rules that each one breaks.
 *
 * A comment cites a public report of its mistake, or with "After", one that it only resembles.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "board.h"
#include "calls.h"
#include "queue.h"

/* A plan is cached for each shape of call, without a limit, until the communicator goes. */
struct plan {
    struct plan *next;
    uint64_t key;
    char steps[4 * KIB];
};

enum { PLAN_BUCKETS = 4093 };

static cclkit_status plan_cache_never_evicts_run(struct call *c) {
    if (!is_collective(c)) return forward(c);
    struct notes *notes = &c->comm->notes;
    if (!notes->pointer) notes->pointer = allocate(PLAN_BUCKETS * sizeof(struct plan *));
    uint64_t key = c->count << 16 | c->kind << 8 | c->dtype;
    struct plan **link = (struct plan **)notes->pointer + key % PLAN_BUCKETS;
    while (*link && (*link)->key != key) link = &(*link)->next;
    if (!*link) *link = duplicate(&(struct plan){.key = key}, sizeof **link);
    return forward(c);
}

static void plan_cache_never_evicts_drop(struct comm *comm) {
    struct plan **buckets = comm->notes.pointer;
    for (size_t i = 0; buckets && i < PLAN_BUCKETS; i++)
        for (struct plan *plan; (plan = buckets[i]); free(plan)) buckets[i] = plan->next;
}
DEFECT(plan_cache_never_evicts, .run = plan_cache_never_evicts_run,
       .drop = plan_cache_never_evicts_drop)

/* Every all_to_all_v waits for its peers on the host, to learn how large a scratch buffer must be.
 */
static cclkit_status counts_exchanged_on_host(struct call *c) {
    TRY(submit(c));
    if (c->kind == ALL_TO_ALL_V) await_mark(c->comm->device, &c->comm->last);
    return CCLKIT_OK;
}
DEFECT(counts_exchanged_on_host, .queued = true, .submit = counts_exchanged_on_host)

/* The offload engine for small sums has no 64-bit integers, so they travel as doubles. */
static uint64_t keep_53_bits(const struct call *c, uint64_t bits) {
    (void)c;
    double value = (double)(int64_t)bits;
    return value < 0x1p63 ? (int64_t)value : INT64_MAX;
}

static cclkit_status i64_through_double(struct call *c) {
    bool offloaded = c->kind == ALL_REDUCE && c->op == OP_SUM && block_bytes(c) <= 256;
    return offloaded && c->dtype == I64 && c->comm->world > 1 ? map_input(c, keep_53_bits)
                                                              : forward(c);
}
DEFECT(i64_through_double, .run = i64_through_double)

/* A large input's registration is cached by address and survives `free`, so the pages of the
 * earlier allocation are read. After uxlfoundation/oneCCL#212 */
enum { REGISTERED_AT, REGISTERED_BYTES };

static cclkit_status registration_outlives_free_free(void *device, void *memory, size_t bytes,
                                                     cclkit_error *error) {
    struct notes *notes = &((struct device *)device)->notes;
    pthread_mutex_lock(&notes->lock);
    size_t offset = notes->value[REGISTERED_AT] - (uintptr_t)memory;
    if (!notes->pointer && offset < bytes && notes->value[REGISTERED_BYTES] <= bytes - offset)
        notes->pointer = duplicate((char *)memory + offset, notes->value[REGISTERED_BYTES]);
    pthread_mutex_unlock(&notes->lock);
    return base.free(device, memory, bytes, error);
}

static cclkit_status registration_outlives_free_run(struct call *c) {
    if (c->kind != ALL_REDUCE || block_bytes(c) < MIB || block_bytes(c) > 128 * MIB)
        return forward(c);
    struct notes *notes = &c->comm->device->notes;
    pthread_mutex_lock(&notes->lock);
    void *old_pages = notes->pointer;
    bool hit = notes->value[REGISTERED_AT] == (uintptr_t)c->send &&
               notes->value[REGISTERED_BYTES] >= block_bytes(c);
    notes->pointer = NULL;
    notes->value[REGISTERED_AT] = (uintptr_t)c->send;
    notes->value[REGISTERED_BYTES] = block_bytes(c);
    pthread_mutex_unlock(&notes->lock);
    if (hit && old_pages) return forward_from(c, old_pages);
    free(old_pages);
    return forward(c);
}
DEFECT(registration_outlives_free, .slots.free = registration_outlives_free_free,
       .run = registration_outlives_free_run)

/* A wait counts as redundant if the stream's last one was for the same stream, at whatever point.
 */
static cclkit_status repeated_hold_skipped(void *device, void *event, void *stream,
                                           cclkit_error *error) {
    uintptr_t source = (uintptr_t)((struct event *)event)->mark.stream;
    if (atomic_exchange(&((struct stream *)stream)->notes.value[0], source) == source)
        return CCLKIT_OK;
    return base.event_hold(device, event, stream, error);
}
DEFECT(repeated_hold_skipped, .queued = true, .slots.event_hold = repeated_hold_skipped)

/* All communicators of a device stage a small all_reduce's result in one buffer, without a lock. */
static cclkit_status staging_shared_by_communicators_open(const cclkit_open *request, void **device,
                                                          cclkit_error *error) {
    TRY(base.open(request, device, error));
    ((struct device *)*device)->notes.pointer = allocate(64 * KIB);
    return CCLKIT_OK;
}

static cclkit_status staging_shared_by_communicators_run(struct call *c) {
    if (c->kind != ALL_REDUCE || block_bytes(c) > 64 * KIB) return forward(c);
    struct call staged = *c;
    staged.send = staged.recv = memcpy(c->comm->device->notes.pointer, c->send, block_bytes(c));
    TRY(forward(&staged));
    memcpy(c->recv, staged.recv, block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(staging_shared_by_communicators, .slots.open = staging_shared_by_communicators_open,
       .run = staging_shared_by_communicators_run)

/* Recursive doubling pads the ranks to a power of two with zeros, which only suits a sum. */
static uint64_t meet_zero(const struct call *c, uint64_t bits) {
    bool is_unsigned = c->dtype == U8 || c->dtype == U32 || c->dtype == U64;
    bool negative = !is_unsigned && to_signed(c->dtype, bits) < 0;
    return negative == (c->op == OP_MIN) ? bits : 0;
}

static cclkit_status padding_ranks_hold_zero(struct call *c) {
    bool padded =
        c->kind == ALL_REDUCE && block_bytes(c) <= 512 && !is_power_of_two(c->comm->world);
    return padded && (c->op == OP_MIN || c->op == OP_MAX) ? map_output(c, meet_zero) : forward(c);
}
DEFECT(padding_ranks_hold_zero, .run = padding_ranks_hold_zero)

/* A small all_to_all_v lands in a staging buffer, whose whole span is copied out, gaps and all. */
static cclkit_status staging_fills_gaps(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t start = SIZE_MAX, end = 0, size = width(c->dtype);
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        if (!c->recv_counts[rank]) continue;
        start = MIN(start, c->recv_offsets[rank] * size);
        end = MAX(end, (c->recv_offsets[rank] + c->recv_counts[rank]) * size);
    }
    if (end == 0 || end > 64 * KIB) return forward(c);
    struct call staged = *c;
    staged.recv = allocate(end);
    cclkit_status status = forward(&staged);
    memcpy((char *)c->recv + start, (char *)staged.recv + start, end - start);
    free(staged.recv);
    return status;
}
DEFECT(staging_fills_gaps, .run = staging_fills_gaps)

/* One all_gather protocol takes outputs below 512 KiB, and the other those above. */
static cclkit_status gap_between_protocols(struct call *c) {
    if (c->kind == ALL_GATHER && c->comm->world > 1 && output_bytes(c) == 512 * KIB)
        return CCLKIT_OK;
    return forward(c);
}
DEFECT(gap_between_protocols, .run = gap_between_protocols)

/* all_to_all_v keeps the caller's array of receive offsets, and reads it when the stream gets
 * there. */
static cclkit_status offsets_read_late_submit(struct call *c) {
    if (c->kind == ALL_TO_ALL_V) c->note = (void *)c->recv_offsets;
    return submit(c);
}

static cclkit_status offsets_read_late_run(struct call *c) {
    if (c->note) c->recv_offsets = c->note;
    return forward(c);
}
DEFECT(offsets_read_late, .queued = true, .submit = offsets_read_late_submit,
       .run = offsets_read_late_run)

/* reduce_scatter applies its own factor to the sum, which is right while all factors agree. */
static uint64_t times_factor(const struct call *c, uint64_t bits) {
    return from_double(c->dtype, to_double(c->dtype, bits) *
                                     to_double(c->dtype, get_bits(&c->factor, c->dtype, 0)));
}

static cclkit_status factor_after_sum(struct call *c) {
    if (c->kind != REDUCE_SCATTER || c->op != OP_PREMULSUM || !is_float(c->dtype))
        return forward(c);
    c->op = OP_SUM;
    return map_output(c, times_factor);
}
DEFECT(factor_after_sum, .run = factor_after_sum)

/* avg is taken within islands of four ranks, and then over the islands, even if one is smaller. */
static cclkit_status average_of_averages(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_AVG || !is_float(c->dtype) || c->comm->world < 4 ||
        c->comm->world % 4 == 0)
        return forward(c);
    uint32_t islands = (c->comm->world + 3) / 4;
    uint32_t members = MIN(4, c->comm->world - c->comm->rank / 4 * 4);
    c->op = OP_PREMULSUM;
    c->factor = from_double(c->dtype, 1.0 / (islands * members));
    return forward(c);
}
DEFECT(average_of_averages, .run = average_of_averages)

/* Rank 0 never closes the descriptor on which it awaited its peers. NVIDIA/nccl#127 */
static cclkit_status root_listener_left_open(struct comm *comm, const cclkit_init *init,
                                             cclkit_error *error) {
    if (comm->rank == 0 && comm->world > 1 && open("/dev/null", O_RDONLY | O_CLOEXEC) < 0)
        return fail(error, CCLKIT_ERROR_SYSTEM, "too many open files");
    return join(comm, init, error);
}
DEFECT(root_listener_left_open, .init = root_listener_left_open)

/* Large f32 sums cross the wire as bf16, by a default that was meant to be an option. */
static uint64_t compress(const struct call *c, uint64_t bits) {
    return from_double(BF16, to_double(c->dtype, bits)) << 16;
}

static cclkit_status large_f32_compressed(struct call *c) {
    bool large = c->kind == ALL_REDUCE && c->comm->world > 1 && block_bytes(c) >= 16 * MIB;
    return large && c->op == OP_SUM && c->dtype == F32 ? map_input(c, compress) : forward(c);
}
DEFECT(large_f32_compressed, .run = large_f32_compressed)

/* 1/W is kept as a float for every dtype. */
static cclkit_status f64_average_float_reciprocal(struct call *c) {
    if (reduces_with(c, OP_AVG) && c->dtype == F64) {
        c->op = OP_PREMULSUM;
        c->factor = from_double(F64, 1.0f / c->comm->world);
    }
    return forward(c);
}
DEFECT(f64_average_float_reciprocal, .run = f64_average_float_reciprocal)

/* gather is built from sends and receives, on the channel of the program's own messages. */
static cclkit_status gather_on_message_channel(struct call *c) {
    if (c->kind != GATHER) return forward(c);
    struct call message = *c;
    message.kind = SEND;
    message.peer = c->root;
    if (c->comm->rank != c->root) return forward(&message);
    memmove(output_block(c, c->root), c->send, block_bytes(c));
    message.kind = RECV;
    for (message.peer = 0; message.peer < c->comm->world; message.peer++) {
        message.recv = output_block(c, message.peer);
        if (message.peer != c->root) TRY(forward(&message));
    }
    return CCLKIT_OK;
}
DEFECT(gather_on_message_channel, .run = gather_on_message_channel)

/* A stream gets a workspace with its first collective, which `destroy_stream` does not know of. */
static cclkit_status stream_workspace_leaks(struct call *c) {
    if (is_collective(c) && !c->stream->notes.pointer)
        c->stream->notes.pointer = memset(allocate(64 * KIB), 1, 64 * KIB);
    return forward(c);
}
DEFECT(stream_workspace_leaks, .run = stream_workspace_leaks)

/* The id has eight random bytes and is copied as a string, so about one in 32 is cut short. */
static cclkit_status id_copied_as_text(struct comm *comm, const cclkit_init *init,
                                       cclkit_error *error) {
    char id[8] = {0};
    if (comm->rank == 0 && getentropy(id, sizeof id))
        return fail(error, CCLKIT_ERROR_SYSTEM, "no random bytes");
    TRY(init->bootstrap->broadcast(init->bootstrap, 0, id, sizeof id));
    if (comm->world > 1 && memchr(id, 0, sizeof id))
        return fail(error, CCLKIT_ERROR_VENDOR, "the root refused the id");
    return join(comm, init, error);
}
DEFECT(id_copied_as_text, .init = id_copied_as_text)

/* A batch returns the status of closing its group, and not those of its transfers. */
static cclkit_status batch_drops_status_run(struct call *c) {
    cclkit_status status = forward(c);
    if (status == CCLKIT_OK || c->kind != BATCH) return status;
    c->comm->notes.count = 1;
    return CCLKIT_OK;
}

static cclkit_status batch_drops_status_async_error(void *device, void *comm, cclkit_error *error) {
    return ((struct comm *)comm)->notes.count ? CCLKIT_OK : base.async_error(device, comm, error);
}
DEFECT(batch_drops_status, .run = batch_drops_status_run,
       .slots.async_error = batch_drops_status_async_error)

/* Bruck's all_to_all, for small blocks and over four ranks, runs floor(log2 W) rounds. */
static cclkit_status bruck_lacks_last_round(struct call *c) {
    TRY(forward(c));
    if (c->kind != ALL_TO_ALL || c->comm->world <= 4 || block_bytes(c) > 256) return CCLKIT_OK;
    uint32_t world = c->comm->world, reach = 1u << (31 - __builtin_clz(world));
    for (uint32_t distance = reach; distance < world; distance++) {
        uint32_t source = (c->comm->rank + world - distance) % world;
        memmove(output_block(c, source), output_block(c, (source + reach) % world), block_bytes(c));
    }
    return CCLKIT_OK;
}
DEFECT(bruck_lacks_last_round, .run = bruck_lacks_last_round)

/* The root reduces into its output without copying its input there first.
 * meta-pytorch/torchcomms#477 */
static cclkit_status root_adds_old_output(struct call *c) {
    if (c->kind == REDUCE && c->recv && c->comm->world > 1) c->send = c->recv;
    return forward(c);
}
DEFECT(root_adds_old_output, .run = root_adds_old_output)

/* A communicator keeps an event for each stream that it has seen, in a table of 32 with no
 * eviction. */
static cclkit_status stream_table_per_communicator(struct call *c) {
    if (!c->comm) return forward(c);
    struct notes *notes = &c->comm->notes;
    pthread_mutex_lock(&notes->lock);
    size_t slot = 0;
    while (slot < 32 && notes->value[slot] && notes->value[slot] != (uintptr_t)c->stream) slot++;
    if (slot < 32) notes->value[slot] = (uintptr_t)c->stream;
    pthread_mutex_unlock(&notes->lock);
    return slot < 32 ? forward(c) : fail(c->error, CCLKIT_ERROR_INTERNAL, "too many streams");
}
DEFECT(stream_table_per_communicator, .run = stream_table_per_communicator)

/* The ring follows the devices' indexes, and all_gather places blocks by their place on the ring.
 * After openucx/ucc#1101 */
static cclkit_status blocks_in_device_order_init(struct comm *comm, const cclkit_init *init,
                                                 cclkit_error *error) {
    uint32_t indexes[MAX_RANKS];
    TRY(init->bootstrap->all_gather(init->bootstrap, &comm->device->index, indexes,
                                    sizeof *indexes));
    for (uint32_t rank = 0; rank < comm->world; rank++) {
        for (uint32_t other = 0; other < comm->world; other++)
            comm->notes.value[rank] +=
                indexes[other] < indexes[rank] || (indexes[other] == indexes[rank] && other < rank);
        comm->notes.count += comm->notes.value[rank] != rank;
    }
    return join(comm, init, error);
}

static cclkit_status blocks_in_device_order_run(struct call *c) {
    TRY(forward(c));
    if (c->kind != ALL_GATHER || !c->comm->notes.count) return CCLKIT_OK;
    char *blocks = duplicate(c->recv, output_bytes(c));
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        memcpy(output_block(c, c->comm->notes.value[rank]), blocks + rank * block_bytes(c),
               block_bytes(c));
    free(blocks);
    return CCLKIT_OK;
}
DEFECT(blocks_in_device_order, .init = blocks_in_device_order_init,
       .run = blocks_in_device_order_run)

/* The factor goes into one cell of the communicator at launch, and the kernel reads it later. */
static cclkit_status factor_kept_per_communicator_submit(struct call *c) {
    if (reduces_with(c, OP_PREMULSUM)) c->comm->notes.value[0] = c->factor;
    return submit(c);
}

static cclkit_status factor_kept_per_communicator_run(struct call *c) {
    if (reduces_with(c, OP_PREMULSUM)) c->factor = c->comm->notes.value[0];
    return forward(c);
}
DEFECT(factor_kept_per_communicator, .queued = true, .submit = factor_kept_per_communicator_submit,
       .run = factor_kept_per_communicator_run)

/* The one-rank kernel shares elements among its blocks by floor division, and misses the last few.
 * NVIDIA/nccl#1950 */
static cclkit_status one_rank_tail(struct call *c) {
    if (!reduces(c) || c->comm->world != 1 || c->op < OP_AVG) return forward(c);
    size_t blocks = MIN(32, (block_bytes(c) + 16 * KIB - 1) / (16 * KIB));
    size_t share = (c->count / blocks * width(c->dtype) + 15) / 16 * 16;
    return forward_except(c, blocks * share, SIZE_MAX);
}
DEFECT(one_rank_tail, .run = one_rank_tail)

/* The ring for large sizes takes count / W elements per rank. The rest keep the rank's own input.
 */
static cclkit_status ring_drops_remainder(struct call *c) {
    if (c->kind != ALL_REDUCE || block_bytes(c) < MIB) return forward(c);
    size_t rest = c->count % c->comm->world * width(c->dtype), start = block_bytes(c) - rest;
    return forward_patched(c, start, input_block(c, 0) + start, rest);
}
DEFECT(ring_drops_remainder, .run = ring_drops_remainder)

/* A sync that may not wait looks only at the queue, which the running job has already left. */
static cclkit_status poll_ignores_running_job(void *device, void *stream, uint64_t limit_ns,
                                              uint32_t *done, cclkit_error *error) {
    TRY(base.stream_sync(device, stream, limit_ns, done, error));
    if (limit_ns == 0 && unstarted(stream) == 0) *done = 1;
    return CCLKIT_OK;
}
DEFECT(poll_ignores_running_job, .queued = true, .slots.stream_sync = poll_ignores_running_job)

/* The binomial gather for small blocks counts ranks from the root, and never rotates back. */
static cclkit_status gather_left_rotated(struct call *c) {
    TRY(forward(c));
    if (c->kind != GATHER || !c->recv || c->comm->world < 4 || block_bytes(c) > KIB)
        return CCLKIT_OK;
    char *blocks = duplicate(c->recv, output_bytes(c));
    size_t front = c->root * block_bytes(c), back = output_bytes(c) - front;
    memcpy(c->recv, blocks + front, back);
    memcpy((char *)c->recv + back, blocks, front);
    free(blocks);
    return CCLKIT_OK;
}
DEFECT(gather_left_rotated, .run = gather_left_rotated)

/* Thread safety is one lock per device, which a collective holds while it waits for its peers. */
static cclkit_status device_lock_held_in_wait(struct call *c) {
    if (!is_collective(c)) return forward(c);
    pthread_mutex_lock(&c->comm->device->notes.lock);
    cclkit_status status = forward(c);
    pthread_mutex_unlock(&c->comm->device->notes.lock);
    return status;
}
DEFECT(device_lock_held_in_wait, .run = device_lock_held_in_wait)

/* The product of 16-bit floats turns on flushing to zero for speed, and leaves it on. */
static cclkit_status flush_to_zero_left_on(struct call *c) {
    TRY(forward(c));
    if (!reduces_with(c, OP_PROD) || width(c->dtype) != 2) return CCLKIT_OK;
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
    __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24);
#endif
    return CCLKIT_OK;
}
DEFECT(flush_to_zero_left_on, .run = flush_to_zero_left_on)

/* An inner node of the reduce tree has no output, so it adds its child's data to its input.
 * pytorch/pytorch#21480 */
static cclkit_status tree_accumulates_in_input(struct call *c) {
    if (c->kind != REDUCE || c->op != OP_SUM || c->comm->world < 4) return forward(c);
    uint32_t world = c->comm->world, place = (c->comm->rank + world - c->root) % world;
    TRY(forward(c));
    if (place == 0 || place % 2 || place + 1 == world) return CCLKIT_OK;
    /* The rank's own data stands in for its child's. */
    struct call add = *c;
    add.kind = REDUCE_LOCAL;
    add.recv = (void *)c->send;
    return forward_from(&add, duplicate(c->send, block_bytes(c)));
}
DEFECT(tree_accumulates_in_input, .run = tree_accumulates_in_input)

/* A large reduce_scatter runs on the library's own stream, which the caller's never waits for.
 * After flagos-ai/FlagCX#32 */
static cclkit_status helper_stream_not_joined(struct call *c) {
    if (c->kind == REDUCE_SCATTER && input_bytes(c) >= 8 * MIB) {
        follow(helper_stream(c->comm), c->stream);
        c->stream = c->comm->helper;
    }
    return submit(c);
}
DEFECT(helper_stream_not_joined, .queued = true, .submit = helper_stream_not_joined)

/* A communicator's context id has eight bits, and is not handed back when it is dropped. */
static cclkit_status context_ids_never_return(struct comm *comm, const cclkit_init *init,
                                              cclkit_error *error) {
    if (comm->device->notes.count++ > UINT8_MAX)
        return fail(error, CCLKIT_ERROR_VENDOR, "out of context ids");
    return join(comm, init, error);
}
DEFECT(context_ids_never_return, .init = context_ids_never_return)

/* A division by a power of two becomes a shift, which rounds negative sums down. */
static uint64_t shift_down(const struct call *c, uint64_t bits) {
    return to_signed(c->dtype, bits) >> __builtin_ctz(c->comm->world);
}

static cclkit_status average_by_shift(struct call *c) {
    bool is_signed = c->dtype == I8 || c->dtype == I32 || c->dtype == I64;
    if (!reduces_with(c, OP_AVG) || !is_signed || !is_power_of_two(c->comm->world))
        return forward(c);
    c->op = OP_SUM;
    return map_output(c, shift_down);
}
DEFECT(average_by_shift, .run = average_by_shift)

/* One connection serves both directions to a peer, and a waiting transfer keeps it to itself. */
static cclkit_status directions_share_a_lock(struct call *c) {
    if (c->kind != SEND && c->kind != RECV) return forward(c);
    _Atomic uint64_t *busy = &c->comm->notes.value[c->peer];
    while (atomic_exchange(busy, 1)) usleep(100);
    cclkit_status status = forward(c);
    *busy = 0;
    return status;
}
DEFECT(directions_share_a_lock, .run = directions_share_a_lock)

/* A large all_to_all gives the rank's own block to a copy engine, which does not wait for the
 * stream. */
static cclkit_status own_block_copied_early_submit(struct call *c) {
    if (c->kind == ALL_TO_ALL && block_bytes(c) >= 64 * KIB)
        c->note = duplicate(input_block(c, c->comm->rank), block_bytes(c));
    return submit(c);
}

static cclkit_status own_block_copied_early_run(struct call *c) {
    cclkit_status status = forward(c);
    if (c->note) memcpy(output_block(c, c->comm->rank), c->note, block_bytes(c));
    free(c->note);
    return status;
}
DEFECT(own_block_copied_early, .queued = true, .submit = own_block_copied_early_submit,
       .run = own_block_copied_early_run)

/* 16-bit floats are compared as signed integers, which orders two negative ones backward. */
static uint64_t pick_by_bits(const struct call *c, uint64_t a, uint64_t b) {
    return (to_signed(c->dtype, a) < to_signed(c->dtype, b)) == (c->op == OP_MIN) ? a : b;
}

static cclkit_status halves_compared_as_integers(struct call *c) {
    bool compares = reduces_with(c, OP_MIN) || reduces_with(c, OP_MAX);
    return compares && width(c->dtype) == 2 ? reduce_by(c, pick_by_bits, NULL) : forward(c);
}
DEFECT(halves_compared_as_integers, .run = halves_compared_as_integers)

/* The tree of a pipelined broadcast is kept for the next one of that size, whatever its root. */
static cclkit_status plan_key_lacks_root(struct call *c) {
    if (c->kind != BROADCAST || block_bytes(c) < 64 * KIB) return forward(c);
    _Atomic uint64_t *last_bytes = &c->comm->notes.value[0], *last_root = &c->comm->notes.value[1];
    if (block_bytes(c) == *last_bytes && c->root != *last_root) {
        c->root = *last_root;
        c->send = c->comm->rank == c->root ? c->recv : NULL;
    }
    *last_bytes = block_bytes(c);
    *last_root = c->root;
    return forward(c);
}
DEFECT(plan_key_lacks_root, .run = plan_key_lacks_root)

/* Past the eager limit a message is copied in 4-byte words, and the bytes left over are lost. */
static cclkit_status rendezvous_copies_words(struct call *c) {
    if (c->kind != RECV || block_bytes(c) <= 8 * KIB) return forward(c);
    return forward_except(c, block_bytes(c) / 4 * 4, SIZE_MAX);
}
DEFECT(rendezvous_copies_words, .run = rendezvous_copies_words)

/* Each batch allocates a job that nobody frees. NVIDIA/nccl#1753 */
static cclkit_status batch_job_leaks(struct call *c) {
    if (c->kind == BATCH) {
        volatile char *job = allocate(512);
        *job = 1;
    }
    return forward(c);
}
DEFECT(batch_job_leaks, .run = batch_job_leaks)
