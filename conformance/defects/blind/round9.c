/* The defects of round 9. round9.txt names the rules that each one breaks.
 *
 * A comment cites a public report of its mistake, or with "After", one that it only resembles.
 */
#include <fenv.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "board.h"
#include "calls.h"
#include "queue.h"

static bool is_cancelled(const struct comm *comm) {
    return comm->aborted || __atomic_load_n(comm->cancel, __ATOMIC_ACQUIRE);
}

/* Needs the board. */
static bool has_dead_peer(const struct comm *comm) {
    for (uint32_t rank = 0; rank < comm->world; rank++)
        if (has_died(comm, rank)) return true;
    return false;
}

/* The kernel for small float all_reduce calls divides for avg by itself, and the common epilogue
 * divides again. After verl-project/verl#7917 */
static uint64_t divide_by_world(const struct call *c, uint64_t bits) {
    return from_double(c->dtype, to_double(c->dtype, bits) / c->comm->world);
}

static cclkit_status small_average_divided_twice(struct call *c) {
    bool fused = c->kind == ALL_REDUCE && c->op == OP_AVG && is_float(c->dtype) &&
                 c->comm->world > 1 && block_bytes(c) <= 512;
    return fused ? map_output(c, divide_by_world) : forward(c);
}
DEFECT(small_average_divided_twice, .run = small_average_divided_twice)

/* The avg of i64 multiplies the exact sum by 1/W as a double, and so loses the low bits of a large
 * one. After InfiniTensor/InfiniCCL#37 */
static uint64_t scale_as_double(const struct call *c, uint64_t bits) {
    return (int64_t)((double)(int64_t)bits * (1.0 / c->comm->world));
}

static cclkit_status integer_average_scaled_as_double(struct call *c) {
    if (!reduces_with(c, OP_AVG) || c->dtype != I64 || c->comm->world == 1) return forward(c);
    c->op = OP_SUM;
    return map_output(c, scale_as_double);
}
DEFECT(integer_average_scaled_as_double, .run = integer_average_scaled_as_double)

/* The direct reduce_scatter keeps the sum of a 32-bit avg in a 64-bit register, and divides it
 * before it has wrapped. */
static cclkit_status average_sum_does_not_wrap(struct call *c) {
    if (c->kind != REDUCE_SCATTER || c->op != OP_AVG || (c->dtype != I32 && c->dtype != U32) ||
        block_bytes(c) > 256 * KIB)
        return forward(c);
    size_t count = c->count * c->comm->world;
    int64_t *input = allocate(count * sizeof *input), *output = allocate(c->count * sizeof *output);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = get_bits(c->send, c->dtype, i);
        input[i] = c->dtype == I32 ? to_signed(I32, bits) : (int64_t)bits;
    }
    struct call wide = *c;
    wide.dtype = I64;
    wide.recv = output;
    cclkit_status status = forward_from(&wide, input);
    for (size_t i = 0; i < c->count && status == CCLKIT_OK; i++)
        set_bits(c->recv, c->dtype, i, output[i]);
    free(output);
    return status;
}
DEFECT(average_sum_does_not_wrap, .run = average_sum_does_not_wrap)

/* Out of place, a slice's owner in all_reduce receives its peers' slices into the output, which is
 * too short if there are fewer elements than peers. After openucx/ucc#447 */
static cclkit_status output_too_short_for_scratch(struct call *c) {
    TRY(forward(c));
    if (c->kind != ALL_REDUCE || c->send == c->recv || c->comm->rank >= c->count) return CCLKIT_OK;
    for (size_t i = c->count; i + 1 < c->comm->world; i++)
        set_bits(c->recv, c->dtype, i, get_bits(c->send, c->dtype, c->comm->rank));
    return CCLKIT_OK;
}
DEFECT(output_too_short_for_scratch, .run = output_too_short_for_scratch)

/* A factor whose bits are zero stands for "no factor", so a rank that means to give nothing gives
 * its whole input. */
static cclkit_status zero_factor_means_unset(struct call *c) {
    if (reduces_with(c, OP_PREMULSUM) && c->dtype < F8E4M3 && !get_bits(&c->factor, c->dtype, 0))
        c->factor = is_float(c->dtype) ? from_double(c->dtype, 1) : 1;
    return forward(c);
}
DEFECT(zero_factor_means_unset, .run = zero_factor_means_unset)

/* reduce widens f16 by shifting its fields, with a special case only for zero, so a subnormal
 * number gains a leading one. */
static uint64_t add_leading_one(const struct call *c, uint64_t bits) {
    if (bits & 0x7c00 || !(bits & 0x3ff)) return bits;
    return (bits & 0x8000) | from_double(c->dtype, ldexp(1024 + (bits & 0x3ff), -25));
}

static cclkit_status subnormal_gains_leading_one(struct call *c) {
    bool widens = c->kind == REDUCE && c->dtype == F16 && c->comm->world > 1;
    return widens ? map_input(c, add_leading_one) : forward(c);
}
DEFECT(subnormal_gains_leading_one, .run = subnormal_gains_leading_one)

/* A small f16 sum that overflows has its exponent clamped and keeps its fraction, which makes it a
 * NaN. */
static uint64_t add_keeping_fraction(const struct call *c, uint64_t a, uint64_t b) {
    double exact = to_double(F16, a) + to_double(F16, b);
    uint64_t bits = add_floats(c, a, b);
    if (!isfinite(exact) || fabs(exact) < 65536) return bits;
    return bits | (lrint(fabs(exact) / 64) & 0x3ff);
}

static cclkit_status overflow_keeps_fraction(struct call *c) {
    bool by_hand = reduces_with(c, OP_SUM) && c->dtype == F16 && block_bytes(c) <= 64 * KIB;
    return by_hand ? reduce_by(c, add_keeping_fraction, NULL) : forward(c);
}
DEFECT(overflow_keeps_fraction, .run = overflow_keeps_fraction)

/* The product of f32 uses the multiply that the chip has for graphics, in which zero times anything
 * is zero, even times infinity. */
static uint64_t multiply_zero_wins(const struct call *c, uint64_t a, uint64_t b) {
    double x = to_double(c->dtype, a), y = to_double(c->dtype, b);
    return x == 0 || y == 0 ? (a ^ b) & 0x80000000 : from_double(c->dtype, x * y);
}

static cclkit_status zero_wins_product(struct call *c) {
    bool multiplies = reduces_with(c, OP_PROD) && c->dtype == F32;
    return multiplies ? reduce_by(c, multiply_zero_wins, NULL) : forward(c);
}
DEFECT(zero_wins_product, .run = zero_wins_product)

/* In a small f32 premulsum, all add in rank order, but the compiler fuses each rank's own product
 * into the sum, while its peers get that product rounded. */
static cclkit_status own_product_fused(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_PREMULSUM || c->dtype != F32 ||
        block_bytes(c) > 32 * KIB)
        return forward(c);
    const float *input = c->send;
    float factor = to_double(F32, get_bits(&c->factor, F32, 0));
    float *scaled = allocate(block_bytes(c)), *all = allocate(block_bytes(c) * c->comm->world);
    for (size_t i = 0; i < c->count; i++) scaled[i] = input[i] * factor;
    struct call fetch = *c;
    fetch.kind = ALL_GATHER;
    fetch.op = fetch.factor = 0;
    fetch.recv = all;
    cclkit_status status = forward_from(&fetch, scaled);
    for (size_t i = 0; i < c->count && status == CCLKIT_OK; i++) {
        float sum = -0.0f;
        for (uint32_t rank = 0; rank < c->comm->world; rank++)
            sum = rank == c->comm->rank ? fmaf(input[i], factor, sum)
                                        : sum + all[rank * c->count + i];
        ((float *)c->recv)[i] = sum;
    }
    free(all);
    return status;
}
DEFECT(own_product_fused, .run = own_product_fused)

/* To spread the load, a ring starts at a rank that follows from the communicator's random id, so
 * sums differ between communicators and runs, although `deterministic` is declared. */
static cclkit_status ring_start_follows_id_init(struct comm *comm, const cclkit_init *init,
                                                cclkit_error *error) {
    uint64_t id = now_ns() * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    TRY(init->bootstrap->broadcast(init->bootstrap, 0, &id, sizeof id));
    comm->notes.count = id % comm->world;
    return join(comm, init, error);
}

static cclkit_status ring_start_follows_id_run(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->dtype != F32 || block_bytes(c) < 16 * KIB)
        return forward(c);
    uint32_t order[MAX_RANKS];
    for (uint32_t step = 0; step < c->comm->world; step++)
        order[step] = (c->comm->notes.count + step) % c->comm->world;
    return reduce_by(c, add_floats, order);
}
DEFECT(ring_start_follows_id, .init = ring_start_follows_id_init, .run = ring_start_follows_id_run)

/* If the blocks to send follow each other without gaps, all_to_all_v stages them with one copy,
 * which begins at the buffer's start and not at the first offset. */
static cclkit_status leading_offset_dropped(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t offsets[MAX_RANKS], next = 0;
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        if (c->send_offsets[rank] != c->send_offsets[0] + next) return forward(c);
        offsets[rank] = next;
        next += c->send_counts[rank];
    }
    struct call packed = *c;
    packed.send_offsets = offsets;
    return forward(&packed);
}
DEFECT(leading_offset_dropped, .run = leading_offset_dropped)

/* all_to_all_v gives each peer a staging slot of twice the mean block, or 64 KiB if that is more,
 * and does not fill in what a larger block has beyond it. */
static cclkit_status skewed_block_outgrows_slot(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t size = width(c->dtype), total = 0, largest = 0, offsets[MAX_RANKS];
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        offsets[rank] = total;
        total += c->send_counts[rank];
        largest = MAX(largest, c->send_counts[rank]);
    }
    size_t slot = MAX(2 * total / c->comm->world, 64 * KIB / size);
    if (largest <= slot) return forward(c);
    char *staged = allocate(total * size);
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        if (c->send_counts[rank])
            memcpy(staged + offsets[rank] * size,
                   (const char *)c->send + c->send_offsets[rank] * size,
                   MIN(c->send_counts[rank], slot) * size);
    struct call packed = *c;
    packed.send_offsets = offsets;
    return forward_from(&packed, staged);
}
DEFECT(skewed_block_outgrows_slot, .run = skewed_block_outgrows_slot)

/* The root of a scatter in place skips its own turn of the loop, and with it the step to the next
 * block, so each later rank gets its predecessor's. */
static cclkit_status skipped_root_stops_cursor(struct call *c) {
    if (c->kind != SCATTER || c->comm->rank != c->root || c->recv != input_block(c, c->root))
        return forward(c);
    char *sent = duplicate(c->send, input_bytes(c));
    for (uint32_t rank = c->root + 1; rank < c->comm->world; rank++)
        memcpy(sent + rank * block_bytes(c), input_block(c, rank - 1), block_bytes(c));
    return forward_from(c, sent);
}
DEFECT(skipped_root_stops_cursor, .run = skipped_root_stops_cursor)

/* A large reduce_scatter over six or more ranks works within each of two sockets and then across
 * them, without the transposition of blocks that this needs. */
static cclkit_status two_levels_transpose_blocks(struct call *c) {
    if (c->kind != REDUCE_SCATTER || c->comm->world < 6 || c->comm->world % 2 ||
        input_bytes(c) < MIB)
        return forward(c);
    uint32_t half = c->comm->world / 2;
    char *dealt = allocate(input_bytes(c));
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        memcpy(dealt + rank * block_bytes(c), input_block(c, rank % half * 2 + rank / half),
               block_bytes(c));
    return forward_from(c, dealt);
}
DEFECT(two_levels_transpose_blocks, .run = two_levels_transpose_blocks)

/* A copy to the device of more than 4 KiB goes to an engine that moves whole words, from a bounce
 * buffer that is padded with zeros. */
static cclkit_status upload_padded_to_words(struct call *c) {
    TRY(forward(c));
    if (c->kind == COPY && c->copy_kind == CCLKIT_COPY_TO_DEVICE && c->count > 4 * KIB &&
        (uintptr_t)c->recv % 4 == 0)
        memset((char *)c->recv + c->count, 0, -c->count % 4);
    return CCLKIT_OK;
}
DEFECT(upload_padded_to_words, .run = upload_padded_to_words)

/* broadcast has its dtypes' widths in bits, and multiplies the count by that in 32 bits before it
 * divides by eight, which wraps at 512 MiB. */
static cclkit_status length_in_bits_wraps(struct call *c) {
    if (c->kind != BROADCAST) return forward(c);
    c->count = (uint32_t)(block_bytes(c) * 8) / 8 / width(c->dtype);
    return c->count ? forward(c) : CCLKIT_OK;
}
DEFECT(length_in_bits_wraps, .run = length_in_bits_wraps)

/* The root of a small scatter packs a block for every leaf of a full binomial tree, also for those
 * past the last rank. */
static cclkit_status scatter_packs_full_tree(struct call *c) {
    if (c->kind != SCATTER || c->comm->rank != c->root || block_bytes(c) > 8 * KIB)
        return forward(c);
    size_t leaves = 1;
    while (leaves < c->comm->world) leaves *= 2;
    const volatile char *input = c->send;
    for (size_t i = input_bytes(c); i < leaves * block_bytes(c); i++) (void)input[i];
    return forward(c);
}
DEFECT(scatter_packs_full_tree, .run = scatter_packs_full_tree)

/* The CPU writes a tiny copy to the device through a window at once, under the calls that are still
 * queued on its stream. */
static cclkit_status tiny_upload_overtakes_stream(struct call *c) {
    if (c->kind != COPY || c->copy_kind != CCLKIT_COPY_TO_DEVICE || c->count > 256)
        return submit(c);
    memcpy(c->recv, c->send, c->count);
    return CCLKIT_OK;
}
DEFECT(tiny_upload_overtakes_stream, .queued = true, .submit = tiny_upload_overtakes_stream)

/* An event is a notification that the first wait of a stream uses up, so a second stream does not
 * wait. */
struct notification {
    struct event event;
    atomic_bool used;
};

static cclkit_status event_serves_one_waiter_record(void *device, void *stream, void **event,
                                                    cclkit_error *error) {
    (void)device, (void)error;
    *event = allocate(sizeof(struct notification));
    record(*event, stream);
    return CCLKIT_OK;
}

static cclkit_status event_serves_one_waiter_hold(void *device, void *event, void *stream,
                                                  cclkit_error *error) {
    if (atomic_exchange(&((struct notification *)event)->used, true)) return CCLKIT_OK;
    return base.event_hold(device, event, stream, error);
}
DEFECT(event_serves_one_waiter, .queued = true,
       .slots.record_event = event_serves_one_waiter_record,
       .slots.event_hold = event_serves_one_waiter_hold)

/* The runtime's timed wait for an event gives a positive code when its time is up, and the adaptor
 * takes all that is not negative for "reached". */
static cclkit_status expired_wait_counts_as_reached(void *device, void *event, uint64_t limit_ns,
                                                    uint32_t *done, cclkit_error *error) {
    TRY(base.event_sync(device, event, limit_ns, done, error));
    if (limit_ns) *done = 1;
    return CCLKIT_OK;
}
DEFECT(expired_wait_counts_as_reached, .queued = true,
       .slots.event_sync = expired_wait_counts_as_reached)

/* The event that orders a communicator's calls across streams is recorded before the launch, so the
 * next call waits for this one to begin, and not to end. */
static cclkit_status order_recorded_before_launch_submit(struct call *c) {
    if (!c->comm) return submit(c);
    if (!c->comm->notes.pointer) c->comm->notes.pointer = allocate(sizeof(struct event));
    struct event *previous = c->comm->notes.pointer;
    if (previous->mark.stream && previous->mark.stream != c->stream)
        hold(c->stream, &previous->mark);
    record(previous, c->stream);
    c->unordered = true;
    return submit(c);
}

static void order_recorded_before_launch_drop(struct comm *comm) {
    struct event *previous = comm->notes.pointer;
    if (previous) clear_mark(comm->device, &previous->mark);
}
DEFECT(order_recorded_before_launch, .queued = true, .submit = order_recorded_before_launch_submit,
       .drop = order_recorded_before_launch_drop)

/* Small sends share a doorbell, which is rung for every sixteenth, by any other work on the stream
 * and by its sync. An event does not ring it, so a wait for one never ends. */
static void ring_doorbell(struct stream *stream) { stream->notes.value[0] = stream->notes.count; }

static cclkit_status event_leaves_doorbell_unrung_submit(struct call *c) {
    struct notes *notes = &c->stream->notes;
    bool defers = c->kind == SEND && block_bytes(c) <= 4 * KIB;
    if (defers) c->note = (void *)(uintptr_t)++notes->count;
    if (!defers || notes->count - notes->value[0] >= 16) ring_doorbell(c->stream);
    return submit(c);
}

static cclkit_status event_leaves_doorbell_unrung_run(struct call *c) {
    while (c->stream->notes.value[0] < (uintptr_t)c->note) {
        if (is_cancelled(c->comm)) return stall(c);
        usleep(100);
    }
    return forward(c);
}

static cclkit_status event_leaves_doorbell_unrung_sync(void *device, void *stream,
                                                       uint64_t limit_ns, uint32_t *done,
                                                       cclkit_error *error) {
    ring_doorbell(stream);
    return base.stream_sync(device, stream, limit_ns, done, error);
}
DEFECT(event_leaves_doorbell_unrung, .queued = true, .submit = event_leaves_doorbell_unrung_submit,
       .run = event_leaves_doorbell_unrung_run,
       .slots.stream_sync = event_leaves_doorbell_unrung_sync)

/* Small messages that came early wait in one list, which a recv searches by length but not by
 * sender, so it may take another peer's. */
struct early_message {
    _Atomic uint64_t sent_at; /* Zero once it has been received. */
    size_t bytes;
    char data[512];
};

static struct early_message *early_message(const struct comm *comm, uint32_t from, uint32_t to) {
    return (struct early_message *)(void *)comm->board[from].slots[to];
}

static cclkit_status early_list_ignores_sender(struct call *c) {
    struct comm *comm = c->comm;
    if (!is_transfer(c) || comm->world > POST_SLOTS) return forward(c);
    if (c->kind == SEND) {
        struct early_message *own = early_message(comm, comm->rank, c->peer);
        if (!own->sent_at && block_bytes(c) <= sizeof own->data) {
            memcpy(own->data, c->send, own->bytes = block_bytes(c));
            own->sent_at = now_ns();
        }
        return forward(c);
    }
    TRY(forward(c));
    if (c->kind == BATCH) {
        for (size_t i = 0; i < c->count; i++)
            if (c->transfers[i].direction == CCLKIT_DIRECTION_RECV)
                early_message(comm, c->transfers[i].peer, comm->rank)->sent_at = 0;
        return CCLKIT_OK;
    }
    uint64_t oldest = atomic_exchange(&early_message(comm, c->peer, comm->rank)->sent_at, 0);
    for (uint32_t rank = 0; rank < comm->world; rank++) {
        struct early_message *other = early_message(comm, rank, comm->rank);
        uint64_t sent_at = other->sent_at;
        if (!sent_at || sent_at >= oldest || other->bytes != block_bytes(c)) continue;
        memcpy(c->recv, other->data, other->bytes);
        oldest = sent_at;
    }
    return CCLKIT_OK;
}
DEFECT(early_list_ignores_sender, .init = open_board, .run = early_list_ignores_sender)

/* A batch launches its kernel only if it uses a connection, although that kernel also makes the
 * copies to the rank itself. */
static cclkit_status batch_without_peers_not_launched(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    for (size_t i = 0; i < c->count; i++)
        if (c->transfers[i].peer != c->comm->rank) return forward(c);
    return CCLKIT_OK;
}
DEFECT(batch_without_peers_not_launched, .run = batch_without_peers_not_launched)

/* The barrier is a call of the host, as in MPI, and so returns only when its peers have come. */
static cclkit_status barrier_waits_on_host(struct call *c) {
    TRY(submit(c));
    if (c->kind != BARRIER) return CCLKIT_OK;
    struct event end = {0};
    record(&end, c->stream);
    await_mark(c->comm->device, &end.mark);
    clear_mark(c->comm->device, &end.mark);
    return CCLKIT_OK;
}
DEFECT(barrier_waits_on_host, .queued = true, .submit = barrier_waits_on_host)

/* A new factor goes to the device by a blocking copy, which waits for the communicator's calls. */
static cclkit_status new_factor_waits_for_calls(struct call *c) {
    if (reduces_with(c, OP_PREMULSUM) &&
        atomic_exchange(&c->comm->notes.count, c->factor) != c->factor)
        await_mark(c->comm->device, &c->comm->last);
    return submit(c);
}
DEFECT(new_factor_waits_for_calls, .queued = true, .submit = new_factor_waits_for_calls)

/* Transfers are independent of each other, but none starts while a collective owns the progress
 * engine, even if that only waits for a peer. */
static cclkit_status collective_owns_progress(struct call *c) {
    if (is_collective(c)) {
        c->comm->notes.count++;
        cclkit_status status = forward(c);
        c->comm->notes.count--;
        return status;
    }
    while (is_transfer(c) && c->comm->notes.count && !is_cancelled(c->comm)) usleep(200);
    return forward(c);
}
DEFECT(collective_owns_progress, .run = collective_owns_progress)

/* A send above the eager limit takes two requests from a pool of 1024, for its handshake and its
 * data, and gives back only one. */
static cclkit_status handshake_requests_run_out(struct call *c) {
    if (c->kind == SEND && block_bytes(c) > 16 * KIB && ++c->comm->notes.count >= 1024)
        return fail(c->error, CCLKIT_ERROR_INTERNAL, "no request is free");
    return forward(c);
}
DEFECT(handshake_requests_run_out, .run = handshake_requests_run_out)

/* The watchdog times a call from when it was queued, and so adds in the waits of those before it.
 * The error is given once the late peer has come. */
static cclkit_status watchdog_counts_time_in_queue_submit(struct call *c) {
    c->note = (void *)(uintptr_t)now_ns();
    return submit(c);
}

static cclkit_status watchdog_counts_time_in_queue_run(struct call *c) {
    TRY(forward(c));
    if (c->comm && c->comm->timeout_ns && now_ns() - (uintptr_t)c->note > c->comm->timeout_ns)
        return fail(c->error, CCLKIT_ERROR_TIMEOUT, "the watchdog has ended the call");
    return CCLKIT_OK;
}
DEFECT(watchdog_counts_time_in_queue, .queued = true,
       .submit = watchdog_counts_time_in_queue_submit, .run = watchdog_counts_time_in_queue_run)

/* The runtime answers a second start on one device with "already started", which `open` passes on
 * as an error. */
static atomic_bool started[MAX_RANKS];

static cclkit_status second_open_refused_open(const cclkit_open *request, void **device,
                                              cclkit_error *error) {
    atomic_bool *flag = &started[request->index % MAX_RANKS];
    if (atomic_exchange(flag, true))
        return fail(error, CCLKIT_ERROR_VENDOR, "the device has been started already");
    cclkit_status status = base.open(request, device, error);
    if (status != CCLKIT_OK) *flag = false;
    return status;
}

static void second_open_refused_close(void *device) {
    started[((struct device *)device)->index % MAX_RANKS] = false;
    base.close(device);
}
DEFECT(second_open_refused, .slots.open = second_open_refused_open,
       .slots.close = second_open_refused_close)

/* A large send enables access to its peer's device, which the driver refuses for the rank's own,
 * although `shared_device` is declared. */
static cclkit_status peer_access_to_own_device_init(struct comm *comm, const cclkit_init *init,
                                                    cclkit_error *error) {
    uint32_t devices[MAX_RANKS];
    TRY(init->bootstrap->all_gather(init->bootstrap, &comm->device->index, devices,
                                    sizeof *devices));
    for (uint32_t rank = 0; rank < comm->world; rank++) comm->notes.value[rank] = devices[rank];
    return join(comm, init, error);
}

static cclkit_status peer_access_to_own_device_run(struct call *c) {
    if (c->kind == SEND && block_bytes(c) > 8 * KIB &&
        c->comm->notes.value[c->peer] == c->comm->device->index)
        return fail(c->error, CCLKIT_ERROR_VENDOR, "cannot enable access to the peer's device");
    return forward(c);
}
DEFECT(peer_access_to_own_device, .init = peer_access_to_own_device_init,
       .run = peer_access_to_own_device_run)

/* The device lists its communicators' windows, and a drop looks for its own only at the head, so
 * one that is not the newest stays mapped. */
enum { WINDOW_BYTES = 256 << 10 };

static cclkit_status only_newest_window_unmapped_init(struct comm *comm, const cclkit_init *init,
                                                      cclkit_error *error) {
    TRY(join(comm, init, error));
    uint64_t *window =
        mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (window == MAP_FAILED) return fail(error, CCLKIT_ERROR_SYSTEM, "cannot map a window");
    memset(window, 1, WINDOW_BYTES);
    struct notes *list = &comm->device->notes;
    pthread_mutex_lock(&list->lock);
    *window = list->count;
    comm->notes.count = list->count = (uintptr_t)window;
    pthread_mutex_unlock(&list->lock);
    return CCLKIT_OK;
}

static void only_newest_window_unmapped_drop(struct comm *comm) {
    uint64_t *window = (uint64_t *)(uintptr_t)comm->notes.count;
    struct notes *list = &comm->device->notes;
    pthread_mutex_lock(&list->lock);
    if (list->count == (uintptr_t)window) {
        list->count = *window;
        munmap(window, WINDOW_BYTES);
    }
    pthread_mutex_unlock(&list->lock);
}
DEFECT(only_newest_window_unmapped, .init = only_newest_window_unmapped_init,
       .drop = only_newest_window_unmapped_drop)

/* A reduction copies an input that is not aligned to 16 bytes into a bounce buffer of up to 64 KiB,
 * and never frees that. */
static cclkit_status misaligned_bounce_leaks(struct call *c) {
    if (reduces(c) && (uintptr_t)c->send % 16)
        c->comm->notes.count = (uintptr_t)duplicate(c->send, MIN(input_bytes(c), 64 * KIB));
    return forward(c);
}
DEFECT(misaligned_bounce_leaks, .run = misaligned_bounce_leaks)

/* The driver has 128 queues, of which each communicator takes two, and no limit is declared. Only
 * the creation of a stream checks for a free one. */
static cclkit_status driver_queues_run_out_create_stream(void *device, void **stream,
                                                         cclkit_error *error) {
    struct notes *queues = &((struct device *)device)->notes;
    if (queues->count >= 128) return fail(error, CCLKIT_ERROR_VENDOR, "no queue is free");
    TRY(base.create_stream(device, stream, error));
    queues->count++;
    return CCLKIT_OK;
}

static void driver_queues_run_out_destroy_stream(void *device, void *stream) {
    ((struct device *)device)->notes.count--;
    base.destroy_stream(device, stream);
}

static cclkit_status driver_queues_run_out_init(struct comm *comm, const cclkit_init *init,
                                                cclkit_error *error) {
    TRY(join(comm, init, error));
    comm->device->notes.count += 2;
    return CCLKIT_OK;
}

static void driver_queues_run_out_drop(struct comm *comm) { comm->device->notes.count -= 2; }
DEFECT(driver_queues_run_out, .init = driver_queues_run_out_init,
       .drop = driver_queues_run_out_drop,
       .slots.create_stream = driver_queues_run_out_create_stream,
       .slots.destroy_stream = driver_queues_run_out_destroy_stream)

/* min and max of floats mask all traps, so that a NaN can be compared, and leave them masked. */
static cclkit_status comparison_leaves_traps_masked(struct call *c) {
    fenv_t saved;
    if ((reduces_with(c, OP_MIN) || reduces_with(c, OP_MAX)) && is_float(c->dtype))
        feholdexcept(&saved);
    return forward(c);
}
DEFECT(comparison_leaves_traps_masked, .run = comparison_leaves_traps_masked)

/* `abort` installs an empty handler for SIGUSR2, with which it would break its threads out of
 * their system calls, and leaves it there. */
static void ignore_signal(int number) { (void)number; }

static cclkit_status abort_takes_sigusr2(void *device, void *comm, cclkit_error *error) {
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    return base.abort(device, comm, error);
}
DEFECT(abort_takes_sigusr2, .slots.abort = abort_takes_sigusr2)

/* A stream's sync sleeps in the driver, and passes on EINTR as a failure of the device. */
static cclkit_status interrupted_sync_fails(void *device, void *stream, uint64_t limit_ns,
                                            uint32_t *done, cclkit_error *error) {
    uint64_t start = now_ns();
    TRY(base.stream_sync(device, stream, MIN(limit_ns, SECOND / 1000), done, error));
    while (!*done && now_ns() - start < limit_ns) {
        if (usleep(500)) return fail(error, CCLKIT_ERROR_SYSTEM, "the wait for the device failed");
        TRY(base.stream_sync(device, stream, 0, done, error));
    }
    return CCLKIT_OK;
}
DEFECT(interrupted_sync_fails, .queued = true, .slots.stream_sync = interrupted_sync_fails)

/* A stream keeps its first failure for good, and gives it also for the calls of a healthy
 * communicator. */
static cclkit_status failure_sticks_to_stream(void *device, void *stream, uint64_t limit_ns,
                                              uint32_t *done, cclkit_error *error) {
    struct notes *notes = &((struct stream *)stream)->notes;
    cclkit_status status = base.stream_sync(device, stream, limit_ns, done, error);
    if (status != CCLKIT_OK) return notes->count = status;
    if (*done && notes->count) return fail(error, notes->count, "a call on the stream has failed");
    return CCLKIT_OK;
}
DEFECT(failure_sticks_to_stream, .queued = true, .slots.stream_sync = failure_sticks_to_stream)

/* The barrier waits for each peer's socket to be readable, which that of a dead peer is too. */
static cclkit_status hang_up_counts_as_arrival_run(struct call *c) {
    cclkit_status status = forward(c);
    if (status == CCLKIT_OK || c->kind != BARRIER) return status;
    /* The death may be known a moment before the process has gone. */
    for (int tries = 0; tries < 20 && !has_dead_peer(c->comm); tries++) usleep(1000);
    c->comm->notes.count = has_dead_peer(c->comm);
    return c->comm->notes.count ? CCLKIT_OK : status;
}

static cclkit_status hang_up_counts_as_arrival_async_error(void *device, void *comm,
                                                           cclkit_error *error) {
    return ((struct comm *)comm)->notes.count ? CCLKIT_OK : base.async_error(device, comm, error);
}
DEFECT(hang_up_counts_as_arrival, .init = open_board, .run = hang_up_counts_as_arrival_run,
       .slots.async_error = hang_up_counts_as_arrival_async_error)

/* After a call has failed, a watchdog looks once a second for a dead peer, and then ends the
 * process, unless the communicator has been dropped. After meta-pytorch/torchcomms#830 */
static void *watch_failed_communicator(void *argument) {
    struct comm *comm = argument;
    for (uint64_t due = now_ns() + SECOND; !comm->notes.value[1]; usleep(2000)) {
        if (now_ns() < due) continue;
        if (has_dead_peer(comm)) abort();
        due += SECOND;
    }
    return NULL;
}

static cclkit_status watchdog_ends_survivor_run(struct call *c) {
    cclkit_status status = forward(c);
    if (status == CCLKIT_OK || !c->comm || c->comm->notes.count++) return status;
    pthread_t watchdog;
    if (pthread_create(&watchdog, NULL, watch_failed_communicator, c->comm) == 0)
        c->comm->notes.value[0] = (uintptr_t)watchdog;
    return status;
}

static void watchdog_ends_survivor_drop(struct comm *comm) {
    comm->notes.value[1] = true;
    if (comm->notes.value[0]) pthread_join((pthread_t)comm->notes.value[0], NULL);
}
DEFECT(watchdog_ends_survivor, .init = open_board, .run = watchdog_ends_survivor_run,
       .drop = watchdog_ends_survivor_drop)
