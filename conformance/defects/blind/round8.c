/* The defects of round 8. round8.txt names the rules that each one breaks.
 *
 * A comment cites a public report of its mistake, or with "After", one that it only resembles.
 */
#include <errno.h>
#include <fcntl.h>
#include <float.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "board.h"
#include "calls.h"
#include "queue.h"

/* A counter on the board that one rank keeps for another. */
static _Atomic uint64_t *counter(const struct comm *comm, uint32_t owner, uint32_t other) {
    return (_Atomic uint64_t *)(void *)comm->board[owner].slots + other;
}

/* One turn of a wait for that rank. Afterward, `errno` is EINTR if a signal cut it short. */
static cclkit_status nap(const struct call *c, uint32_t rank, unsigned tries) {
    if (tries >= 200) TRY(check_wait(c, rank));
    errno = 0;
    if (tries < 200)
        sched_yield();
    else
        usleep(1000);
    return CCLKIT_OK;
}

/* Sends, receives and batches as lists of transfers. Other calls have none. */
static size_t transfer_count(const struct call *c) {
    return c->kind == BATCH ? c->count : is_transfer(c);
}

static uint32_t peer_of(const struct call *c, size_t i) {
    return c->kind == BATCH ? c->transfers[i].peer : c->peer;
}

static bool is_send(const struct call *c, size_t i) {
    return c->kind == BATCH ? c->transfers[i].direction == CCLKIT_DIRECTION_SEND : c->kind == SEND;
}

/* A sum in any dtype but fp8. */
static uint64_t add_elements(const struct call *c, uint64_t a, uint64_t b) {
    return is_float(c->dtype) ? add_floats(c, a, b) : a + b;
}

/* all_to_all_v works out where a block to send starts in 32 bits. After open-mpi/ompi#10685 */
static cclkit_status send_offsets_wrap(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t offsets[MAX_RANKS];
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        offsets[rank] = (uint32_t)(c->send_offsets[rank] * width(c->dtype)) / width(c->dtype);
    struct call wrapped = *c;
    wrapped.send_offsets = offsets;
    return forward(&wrapped);
}
DEFECT(send_offsets_wrap, .run = send_offsets_wrap)

/* The tree of a small sum swaps two buffers in each round. If rank 0 works in place, an even number
 * of rounds makes it pass on the one that lacks the last round. After open-mpi/ompi#9385 */
static cclkit_status result_left_in_spare_buffer(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || block_bytes(c) > 4 * KIB) return forward(c);
    unsigned rounds = 0;
    while (1u << rounds < c->comm->world) rounds++;
    if (!rounds || rounds % 2) return forward(c);
    uint64_t in_place[MAX_RANKS];
    TRY(share_words(c, c->send == c->recv, in_place));
    bool lost = in_place[0] && c->comm->rank >= 1u << (rounds - 1);
    return lost ? forward_from(c, allocate(block_bytes(c))) : forward(c);
}
DEFECT(result_left_in_spare_buffer, .run = result_left_in_spare_buffer)

/* reduce_scatter shares 2 MiB of staging among the ranks by bytes, and an element that lies across
 * two chunks belongs to neither. After NVIDIA/nccl#698 */
static cclkit_status chunk_splits_an_element(struct call *c) {
    if (c->kind != REDUCE_SCATTER) return forward(c);
    size_t chunk = 2 * MIB / c->comm->world, size = width(c->dtype);
    size_t borders = (block_bytes(c) - 1) / chunk;
    if (!borders || chunk % size == 0) return forward(c);
    uint64_t *old = allocate(borders * sizeof *old);
    for (size_t i = 1; i <= borders; i++)
        old[i - 1] = get_bits(c->recv, c->dtype, i * chunk / size);
    cclkit_status status = forward(c);
    for (size_t i = 1; i <= borders && status == CCLKIT_OK; i++)
        if (i * chunk % size) set_bits(c->recv, c->dtype, i * chunk / size, old[i - 1]);
    free(old);
    return status;
}
DEFECT(chunk_splits_an_element, .run = chunk_splits_an_element)

/* The avg of floats divides by the number of elements, not of ranks. meta-pytorch/torchcomms#287 */
static uint64_t divide_by_count(const struct call *c, uint64_t bits) {
    return from_double(c->dtype, to_double(c->dtype, bits) / c->count);
}

static cclkit_status average_divided_by_count(struct call *c) {
    if (!reduces_with(c, OP_AVG) || !is_float(c->dtype)) return forward(c);
    c->op = OP_SUM;
    return map_output(c, divide_by_count);
}
DEFECT(average_divided_by_count, .run = average_divided_by_count)

/* In a small avg by recursive doubling, the ranks past the last power of two get their result
 * before it is divided. After openucx/ucc#585 */
static cclkit_status extra_ranks_get_undivided_sum(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_AVG || is_power_of_two(c->comm->world) ||
        block_bytes(c) > 4 * KIB)
        return forward(c);
    uint32_t full = 1;
    while (2 * full < c->comm->world) full *= 2;
    uint64_t undivided[4 * KIB / sizeof(uint64_t)];
    struct call sum = *c;
    sum.op = OP_SUM;
    sum.recv = undivided;
    TRY(forward(&sum));
    return c->comm->rank < full ? forward(c) : forward_patched(c, 0, undivided, block_bytes(c));
}
DEFECT(extra_ranks_get_undivided_sum, .run = extra_ranks_get_undivided_sum)

/* Small f16 sums are narrowed by hand, with a mask on the rounded fraction, so a sum that rounds up
 * to a power of two is halved. */
static uint64_t add_without_carry(const struct call *c, uint64_t a, uint64_t b) {
    double exact = to_double(F16, a) + to_double(F16, b);
    uint64_t bits = from_double(c->dtype, exact);
    bool carried = !(bits & 0x3ff) && fabs(exact) < fabs(to_double(F16, bits));
    return carried && fabs(exact) < 65520 ? bits - 0x400 : bits;
}

static cclkit_status rounding_carry_dropped(struct call *c) {
    bool by_hand = reduces_with(c, OP_SUM) && c->dtype == F16 && block_bytes(c) <= 32 * KIB;
    return by_hand ? reduce_by(c, add_without_carry, NULL) : forward(c);
}
DEFECT(rounding_carry_dropped, .run = rounding_carry_dropped)

/* The root of an f64 max starts from DBL_MIN, which is the smallest positive normal number. */
static uint64_t at_least_dbl_min(const struct call *c, uint64_t bits) {
    return to_double(c->dtype, bits) < DBL_MIN ? from_double(c->dtype, DBL_MIN) : bits;
}

static cclkit_status max_starts_above_zero(struct call *c) {
    bool starts = c->kind == REDUCE && c->op == OP_MAX && c->dtype == F64 && c->comm->world > 1;
    return starts ? map_output(c, at_least_dbl_min) : forward(c);
}
DEFECT(max_starts_above_zero, .run = max_starts_above_zero)

/* Bruck's all_gather, for small blocks if W is no power of two, ends by moving its blocks up with a
 * forward copy, whose ranges overlap on the low ranks. */
static cclkit_status rotation_copies_over_itself(struct call *c) {
    TRY(forward(c));
    if (c->kind != ALL_GATHER || is_power_of_two(c->comm->world) || block_bytes(c) > 2 * KIB)
        return CCLKIT_OK;
    uint32_t shift = c->comm->rank;
    for (uint32_t block = 2 * shift; shift && block < c->comm->world; block++)
        memcpy(output_block(c, block), output_block(c, block - shift), block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(rotation_copies_over_itself, .run = rotation_copies_over_itself)

/* recv has a table of widths of its own, which is older than bf16 and gives one byte by default. */
static cclkit_status bf16_missing_from_widths(struct call *c) {
    return c->kind == RECV && c->dtype == BF16 ? forward_except(c, c->count, SIZE_MAX) : forward(c);
}
DEFECT(bf16_missing_from_widths, .run = bf16_missing_from_widths)

/* all_to_all_v lists the peers for which it has data, and looks up their offsets by their places in
 * that list. */
static cclkit_status empty_peer_shifts_offsets(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t offsets[MAX_RANKS], place = 0;
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        offsets[rank] = c->send_offsets[c->send_counts[rank] ? place++ : rank];
    struct call shifted = *c;
    shifted.send_offsets = offsets;
    return forward(&shifted);
}
DEFECT(empty_peer_shifts_offsets, .run = empty_peer_shifts_offsets)

/* `alloc` rounds up to whole pages with a mask of 32 bits, which also clears the high ones. */
static size_t masked_size(size_t bytes) {
    size_t rounded = (bytes + 4095) & ~4095u;
    return MIN(bytes, MAX(rounded, 4 * KIB));
}

static cclkit_status page_mask_too_narrow_alloc(void *device, size_t bytes, void **memory,
                                                cclkit_error *error) {
    return base.alloc(device, masked_size(bytes), memory, error);
}

static cclkit_status page_mask_too_narrow_free(void *device, void *memory, size_t bytes,
                                               cclkit_error *error) {
    return base.free(device, memory, masked_size(bytes), error);
}
DEFECT(page_mask_too_narrow, .slots.alloc = page_mask_too_narrow_alloc,
       .slots.free = page_mask_too_narrow_free)

/* i64 is compared in two 32-bit lanes, with the signed instruction for the low half too. */
static uint64_t pick_by_halves(const struct call *c, uint64_t a, uint64_t b) {
    bool less = (int64_t)(a ^ 0x80000000) < (int64_t)(b ^ 0x80000000);
    return less == (c->op == OP_MIN) ? a : b;
}

static cclkit_status low_halves_compared_signed(struct call *c) {
    bool compares = (reduces_with(c, OP_MIN) || reduces_with(c, OP_MAX)) && c->dtype == I64;
    return compares ? reduce_by(c, pick_by_halves, NULL) : forward(c);
}
DEFECT(low_halves_compared_signed, .run = low_halves_compared_signed)

/* A batch stages the sends from one address once, with the length of the first. */
static cclkit_status staged_once_per_address(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    void **staged = allocate(c->count * sizeof *staged);
    for (size_t i = 0; i < c->count; i++) {
        if (!is_send(c, i)) continue;
        cclkit_transfer *send = &c->transfers[i], *first = c->transfers;
        while (first->direction != send->direction || first->buffer != send->buffer) first++;
        if (transfer_bytes(first) >= transfer_bytes(send)) continue;
        staged[i] = memcpy(allocate(transfer_bytes(send)), first->buffer, transfer_bytes(first));
        send->buffer = staged[i];
    }
    cclkit_status status = forward(c);
    for (size_t i = 0; i < c->count; i++) free(staged[i]);
    free(staged);
    return status;
}
DEFECT(staged_once_per_address, .run = staged_once_per_address)

/* The root of a 32-bit sum covers the tail with a last vector that overlaps the one before. In
 * place, the elements that they share get the peers' inputs twice. */
static cclkit_status last_vector_overlaps(struct call *c) {
    enum { LANES = 8 };
    if (c->kind != REDUCE || c->op != OP_SUM || width(c->dtype) != 4 || c->send != c->recv ||
        c->comm->world == 1 || c->count < LANES || c->count % LANES == 0)
        return forward(c);
    size_t first = c->count - LANES, shared = LANES - c->count % LANES;
    uint64_t own[LANES];
    for (size_t i = 0; i < shared; i++) own[i] = get_bits(c->send, c->dtype, first + i);
    TRY(forward(c));
    for (size_t i = 0; i < shared; i++) {
        uint64_t sum = get_bits(c->recv, c->dtype, first + i);
        uint64_t others = add_elements(c, sum, c->dtype == F32 ? own[i] ^ 0x80000000 : -own[i]);
        set_bits(c->recv, c->dtype, first + i, add_elements(c, sum, others));
    }
    return CCLKIT_OK;
}
DEFECT(last_vector_overlaps, .run = last_vector_overlaps)

/* A small sum's flag lies right behind its data, where a longer call has left its payload. If that
 * passes for the flag, a late rank's old data is used. After vllm-project/vllm#25892 */
static cclkit_status payload_passes_for_flag(struct call *c) {
    size_t limit = 32 * KIB;
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->comm->world == 1 || block_bytes(c) > limit)
        return forward(c);
    struct notes *notes = &c->comm->notes;
    if (!notes->pointer) notes->pointer = allocate(limit + 4);
    uint64_t arrivals[MAX_RANKS], own = now_ns();
    TRY(share_words(c, own, arrivals));
    bool late = false;
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        late |= own > arrivals[rank] + SECOND / 200;
    size_t flag = (block_bytes(c) + 3) / 4;
    uint64_t turn = ++notes->count;
    bool raised = get_bits(notes->pointer, U32, flag) >= turn;
    void *stale = late && raised ? duplicate(notes->pointer, block_bytes(c)) : NULL;
    memcpy(notes->pointer, c->send, block_bytes(c));
    set_bits(notes->pointer, U32, flag, turn);
    return stale ? forward_from(c, stale) : forward(c);
}
DEFECT(payload_passes_for_flag, .run = payload_passes_for_flag)

/* A large all_to_all leaves the connections set for rendezvous. Every collective sets them anew,
 * except the eager all_reduce, which then hangs. After Xilinx/ACCL#200 */
static cclkit_status rendezvous_mode_left_set(struct call *c) {
    if (!is_collective(c) || c->comm->world == 1) return forward(c);
    bool sets = c->kind == ALL_TO_ALL && block_bytes(c) >= 32 * KIB;
    bool was_set = atomic_exchange(&c->comm->notes.count, sets);
    return was_set && c->kind == ALL_REDUCE && block_bytes(c) <= 4 * KIB ? stall(c) : forward(c);
}
DEFECT(rendezvous_mode_left_set, .run = rendezvous_mode_left_set)

/* A wait for an event takes in all that its stream has been given since, and so may wait for a call
 * that needs the waiting stream to go first. */
static cclkit_status wait_covers_later_work(void *device, void *event, void *stream,
                                            cclkit_error *error) {
    (void)device, (void)error;
    follow(stream, ((struct event *)event)->mark.stream);
    return CCLKIT_OK;
}
DEFECT(wait_covers_later_work, .queued = true, .slots.event_hold = wait_covers_later_work)

/* Streams take turns among eight queues of the hardware, so a call that waits for a peer holds up
 * the unrelated streams that share its queue. */
enum { HARDWARE_QUEUES = 8 };

static cclkit_status streams_share_queues_create_stream(void *device, void **stream,
                                                        cclkit_error *error) {
    TRY(base.create_stream(device, stream, error));
    uint64_t serial = ((struct device *)device)->notes.count++;
    ((struct stream *)*stream)->notes.count = serial % HARDWARE_QUEUES;
    return CCLKIT_OK;
}

static cclkit_status streams_share_queues_submit(struct call *c) {
    struct notes *notes = &c->stream->device->notes;
    pthread_mutex_lock(&notes->lock);
    if (!notes->pointer) notes->pointer = allocate(HARDWARE_QUEUES * sizeof(struct event));
    struct event *last = (struct event *)notes->pointer + c->stream->notes.count;
    if (last->mark.stream && last->mark.stream != c->stream) hold(c->stream, &last->mark);
    cclkit_status status = submit(c);
    record(last, c->stream);
    pthread_mutex_unlock(&notes->lock);
    return status;
}

static void streams_share_queues_close(void *device) {
    struct event *last = ((struct device *)device)->notes.pointer;
    for (int i = 0; last && i < HARDWARE_QUEUES; i++) clear_mark(device, &last[i].mark);
    base.close(device);
}
DEFECT(streams_share_queues, .queued = true, .submit = streams_share_queues_submit,
       .slots.create_stream = streams_share_queues_create_stream,
       .slots.close = streams_share_queues_close)

/* A recv that has to connect first is launched in the background, so what is put on its stream next
 * does not wait for it. After pytorch/pytorch#138860 */
static cclkit_status first_recv_launched_late(struct call *c) {
    bool connects = false;
    for (size_t i = 0; i < transfer_count(c); i++)
        if (!is_send(c, i)) connects |= !c->comm->notes.value[peer_of(c, i)]++;
    if (c->kind == RECV && connects) {
        follow(helper_stream(c->comm), c->stream);
        c->stream = helper_stream(c->comm);
    }
    return submit(c);
}
DEFECT(first_recv_launched_late, .queued = true, .submit = first_recv_launched_late)

/* A sync returns at once if the stream has had no work since the last, and a wait for an event does
 * not count as work. */
static cclkit_status sync_skips_clean_stream_submit(struct call *c) {
    cclkit_status status = submit(c);
    c->stream->notes.count++;
    return status;
}

static cclkit_status sync_skips_clean_stream_sync(void *device, void *stream, uint64_t limit_ns,
                                                  uint32_t *done, cclkit_error *error) {
    struct notes *notes = &((struct stream *)stream)->notes;
    uint64_t calls = notes->count;
    *done = calls == notes->value[0];
    if (*done) return CCLKIT_OK;
    TRY(base.stream_sync(device, stream, limit_ns, done, error));
    if (*done) notes->value[0] = calls;
    return CCLKIT_OK;
}
DEFECT(sync_skips_clean_stream, .queued = true, .submit = sync_skips_clean_stream_submit,
       .slots.stream_sync = sync_skips_clean_stream_sync)

/* A peer's pending receives are sorted by a 16-bit sequence number. If it wraps among them, the one
 * that is due never comes to the front. After open-mpi/ompi#4852 */
static cclkit_status sequence_sorted_without_wrap(struct call *c) {
    bool pending[MAX_RANKS] = {0};
    for (size_t i = 0; i < transfer_count(c); i++) {
        uint32_t peer = peer_of(c, i);
        if (is_send(c, i) || peer == c->comm->rank) continue;
        uint16_t sequence = ++c->comm->notes.value[peer];
        if (sequence == 0 && pending[peer]) return stall(c);
        pending[peer] = true;
    }
    return forward(c);
}
DEFECT(sequence_sorted_without_wrap, .run = sequence_sorted_without_wrap)

/* The root of a small gather only counts the blocks that arrive, so a fast rank's next one stands
 * in for that of a late rank. */
static cclkit_status root_counts_arrivals(struct call *c) {
    if (c->kind != GATHER || block_bytes(c) > KIB) return forward(c);
    struct comm *comm = c->comm;
    uint64_t turn = ++*counter(comm, comm->rank, c->root);
    if (comm->rank != c->root) return forward(c);
    for (unsigned tries = 0;; tries++) {
        uint64_t arrived = 0;
        uint32_t late = c->root;
        for (uint32_t rank = 0; rank < comm->world; rank++) {
            uint64_t sent = *counter(comm, rank, c->root);
            arrived += sent;
            if (sent < turn) late = rank;
        }
        if (late == c->root) return forward(c);
        if (arrived >= turn * comm->world)
            return forward_except(c, late * block_bytes(c), (late + 1) * block_bytes(c));
        cclkit_status status = nap(c, late, tries);
        if (status != CCLKIT_OK && *counter(comm, late, c->root) < turn) return status;
    }
}
DEFECT(root_counts_arrivals, .init = open_board, .run = root_counts_arrivals)

/* A batch shakes hands with its new peers one by one, in the order of its list, so a ring in which
 * each rank names its successor first deadlocks. */
static cclkit_status connects_in_listed_order(struct call *c) {
    for (size_t i = 0; i < transfer_count(c); i++) {
        uint32_t peer = peer_of(c, i);
        _Atomic uint64_t *answer = counter(c->comm, peer, c->comm->rank);
        *counter(c->comm, c->comm->rank, peer) = 1;
        for (unsigned tries = 0; !*answer; tries++) {
            cclkit_status status = nap(c, peer, tries);
            if (status != CCLKIT_OK && !*answer) return status;
        }
    }
    return forward(c);
}
DEFECT(connects_in_listed_order, .init = open_board, .run = connects_in_listed_order)

/* Two ranks map the flags of a large all_gather on first use, with no barrier after, so the signal
 * to a late peer is lost. After NVIDIA/nccl#2290 */
static cclkit_status signal_sent_before_peer_maps(struct call *c) {
    if (c->kind != ALL_GATHER || c->comm->world != 2 || block_bytes(c) < 512 * KIB ||
        c->comm->notes.count++)
        return forward(c);
    uint64_t at[2];
    TRY(share_words(c, now_ns(), at));
    return MAX(at[0], at[1]) - MIN(at[0], at[1]) > SECOND / 50 ? stall(c) : forward(c);
}
DEFECT(signal_sent_before_peer_maps, .run = signal_sent_before_peer_maps)

/* init clears its buffers with a call that waits for the whole device, and so for calls of other
 * communicators that a peer makes only after its own init. */
static cclkit_status init_waits_for_idle_device_submit(struct call *c) {
    c->stream->device->notes.count++;
    return submit(c);
}

static cclkit_status init_waits_for_idle_device_run(struct call *c) {
    cclkit_status status = forward(c);
    c->stream->device->notes.count--;
    return status;
}

static cclkit_status init_waits_for_idle_device_init(struct comm *comm, const cclkit_init *init,
                                                     cclkit_error *error) {
    while (comm->device->notes.count && !__atomic_load_n(comm->cancel, __ATOMIC_ACQUIRE))
        usleep(200);
    return join(comm, init, error);
}
DEFECT(init_waits_for_idle_device, .queued = true, .submit = init_waits_for_idle_device_submit,
       .run = init_waits_for_idle_device_run, .init = init_waits_for_idle_device_init)

/* The kernel of a batch reads its list from the communicator's one pinned buffer, so the next batch
 * waits on the host until it has finished. */
static cclkit_status batch_waits_for_list_buffer_submit(struct call *c) {
    if (c->kind != BATCH) return submit(c);
    if (!c->comm->notes.pointer) c->comm->notes.pointer = allocate(sizeof(struct event));
    struct event *previous = c->comm->notes.pointer;
    await_mark(c->comm->device, &previous->mark);
    TRY(submit(c));
    record(previous, c->stream);
    return CCLKIT_OK;
}

static void batch_waits_for_list_buffer_drop(struct comm *comm) {
    struct event *previous = comm->notes.pointer;
    if (previous) clear_mark(comm->device, &previous->mark);
}
DEFECT(batch_waits_for_list_buffer, .queued = true, .submit = batch_waits_for_list_buffer_submit,
       .drop = batch_waits_for_list_buffer_drop)

/* The record of a call is freed by its stream's sync or drop, so records pile up in a program that
 * only waits for events. */
static cclkit_status records_reaped_only_by_sync_submit(struct call *c) {
    if (!c->comm) return submit(c);
    struct notes *notes = &c->stream->notes;
    void **entry = memset(allocate(KIB), 1, KIB);
    pthread_mutex_lock(&notes->lock);
    *entry = notes->pointer;
    notes->pointer = entry;
    pthread_mutex_unlock(&notes->lock);
    return submit(c);
}

static void reap_records(struct stream *stream) {
    pthread_mutex_lock(&stream->notes.lock);
    for (void **entry; (entry = stream->notes.pointer); free(entry)) stream->notes.pointer = *entry;
    pthread_mutex_unlock(&stream->notes.lock);
}

static cclkit_status records_reaped_only_by_sync_sync(void *device, void *stream, uint64_t limit_ns,
                                                      uint32_t *done, cclkit_error *error) {
    cclkit_status status = base.stream_sync(device, stream, limit_ns, done, error);
    if (*done) reap_records(stream);
    return status;
}

static void records_reaped_only_by_sync_destroy_stream(void *device, void *stream) {
    reap_records(stream);
    base.destroy_stream(device, stream);
}
DEFECT(records_reaped_only_by_sync, .queued = true, .submit = records_reaped_only_by_sync_submit,
       .slots.stream_sync = records_reaped_only_by_sync_sync,
       .slots.destroy_stream = records_reaped_only_by_sync_destroy_stream)

/* The scratch buffer of all_to_all doubles up to 4 MiB. One that is outgrown may still be in use,
 * so it is not freed, and teardown knows only of the last. */
static cclkit_status outgrown_scratch_forgotten(struct call *c) {
    if (c->kind != ALL_TO_ALL) return forward(c);
    size_t bytes = 64 * KIB;
    while (bytes < MIN(input_bytes(c), 4 * MIB)) bytes *= 2;
    if (bytes > c->comm->notes.count) {
        c->comm->notes.pointer = memset(allocate(bytes), 1, bytes);
        c->comm->notes.count = bytes;
    }
    return forward(c);
}
DEFECT(outgrown_scratch_forgotten, .run = outgrown_scratch_forgotten)

/* A device's communicators share a proxy, which closes its sockets to them only when the last one
 * goes. While one lives on, each other leaves a descriptor. */
static cclkit_status shared_proxy_keeps_sockets_init(struct comm *comm, const cclkit_init *init,
                                                     cclkit_error *error) {
    TRY(join(comm, init, error));
    int file = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (file < 0) return fail(error, CCLKIT_ERROR_SYSTEM, "cannot connect to the proxy");
    struct notes *proxy = &comm->device->notes;
    pthread_mutex_lock(&proxy->lock);
    int *files = proxy->pointer = realloc(proxy->pointer, (proxy->value[0] + 1) * sizeof *files);
    if (!files) abort();
    files[proxy->value[0]++] = file;
    proxy->count++;
    pthread_mutex_unlock(&proxy->lock);
    return CCLKIT_OK;
}

static void shared_proxy_keeps_sockets_drop(struct comm *comm) {
    struct notes *proxy = &comm->device->notes;
    pthread_mutex_lock(&proxy->lock);
    if (--proxy->count == 0)
        while (proxy->value[0]) close(((int *)proxy->pointer)[--proxy->value[0]]);
    pthread_mutex_unlock(&proxy->lock);
}
DEFECT(shared_proxy_keeps_sockets, .init = shared_proxy_keeps_sockets_init,
       .drop = shared_proxy_keeps_sockets_drop)

/* Teardown says goodbye to each peer and unmaps its window, and returns at the first goodbye that
 * fails. After NVIDIA/nccl#1143 */
enum { WINDOW_BYTES = 64 << 10 };

static cclkit_status teardown_stops_at_dead_peer_init(struct comm *comm, const cclkit_init *init,
                                                      cclkit_error *error) {
    TRY(open_board(comm, init, error));
    for (uint32_t rank = 0; rank < comm->world; rank++) {
        if (rank == comm->rank) continue;
        void *window =
            mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (window != MAP_FAILED)
            comm->notes.value[rank] = (uintptr_t)memset(window, 1, WINDOW_BYTES);
    }
    return CCLKIT_OK;
}

static void teardown_stops_at_dead_peer_drop(struct comm *comm) {
    comm->board[comm->rank].flag = 1;
    for (uint32_t rank = 0; rank < comm->world; rank++) {
        if (!comm->notes.value[rank]) continue;
        if (has_died(comm, rank) && !comm->board[rank].flag) return;
        munmap((void *)(uintptr_t)comm->notes.value[rank], WINDOW_BYTES);
    }
}
DEFECT(teardown_stops_at_dead_peer, .init = teardown_stops_at_dead_peer_init,
       .drop = teardown_stops_at_dead_peer_drop)

/* init blocks all signals while it starts its proxy, and then unblocks all, also those that the
 * program had blocked. */
static cclkit_status init_unblocks_all_signals(struct comm *comm, const cclkit_init *init,
                                               cclkit_error *error) {
    TRY(join(comm, init, error));
    sigset_t all;
    sigfillset(&all);
    if (comm->world > 1) pthread_sigmask(SIG_UNBLOCK, &all, NULL);
    return CCLKIT_OK;
}
DEFECT(init_unblocks_all_signals, .init = init_unblocks_all_signals)

/* To save a buffer, the avg of f32 multiplies its input by 1/W where it lies, and afterward by W,
 * which does not always give the same bits. */
static cclkit_status input_divided_and_restored(struct call *c) {
    TRY(forward(c));
    if (c->kind != ALL_REDUCE || c->op != OP_AVG || c->dtype != F32 || c->send == c->recv)
        return CCLKIT_OK;
    float *input = (float *)c->send, world = c->comm->world, share = 1 / world;
    for (size_t i = 0; i < c->count; i++) input[i] = input[i] * share * world;
    return CCLKIT_OK;
}
DEFECT(input_divided_and_restored, .run = input_divided_and_restored)

/* A tiny broadcast is copied out by moves from both ends. It takes 8-byte moves above four bytes,
 * so the one from the back may start before the output. */
static cclkit_status short_copy_starts_before_output(struct call *c) {
    TRY(forward(c));
    if (c->kind == BROADCAST && c->comm->rank != c->root && block_bytes(c) > 4 &&
        block_bytes(c) < 8)
        memset(output_block(c, 1) - 8, 0, 8 - block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(short_copy_starts_before_output, .run = short_copy_starts_before_output)

/* Only `abort` ends a wait, by a write to the device. That is lost on a thread which has made no
 * call before, and so has no context. */
static _Thread_local bool has_context;

static cclkit_status abort_needs_context_init(struct comm *comm, const cclkit_init *init,
                                              cclkit_error *error) {
    static uint32_t never_set;
    cclkit_init deaf = *init;
    deaf.cancel = &never_set;
    has_context = true;
    return join(comm, &deaf, error);
}

static cclkit_status abort_needs_context_run(struct call *c) {
    has_context = true;
    return forward(c);
}

static cclkit_status abort_needs_context_abort(void *device, void *comm, cclkit_error *error) {
    return has_context ? base.abort(device, comm, error) : CCLKIT_OK;
}
DEFECT(abort_needs_context, .init = abort_needs_context_init, .run = abort_needs_context_run,
       .slots.abort = abort_needs_context_abort)

/* In the chain of a broadcast, a rank whose receive failed still passes its buffer on. If the root
 * dies, only its successor reports it. */
static cclkit_status relay_forwards_after_failure_run(struct call *c) {
    cclkit_status status = forward(c);
    if (status == CCLKIT_OK || c->kind != BROADCAST) return status;
    uint32_t steps = (c->comm->rank + c->comm->world - c->root) % c->comm->world;
    c->comm->notes.count = steps > 1 && has_died(c->comm, c->root);
    return c->comm->notes.count ? CCLKIT_OK : status;
}

static cclkit_status relay_forwards_after_failure_async_error(void *device, void *comm,
                                                              cclkit_error *error) {
    return ((struct comm *)comm)->notes.count ? CCLKIT_OK : base.async_error(device, comm, error);
}
DEFECT(relay_forwards_after_failure, .init = open_board, .run = relay_forwards_after_failure_run,
       .slots.async_error = relay_forwards_after_failure_async_error)

/* A small sum adds into a buffer of the device, and clears that when it ends. One that fails leaves
 * its input there for the next, on whichever communicator. */
static void *swap_leftover(struct device *device, void *leftover) {
    pthread_mutex_lock(&device->notes.lock);
    void *old = device->notes.pointer;
    device->notes.pointer = leftover;
    pthread_mutex_unlock(&device->notes.lock);
    return old;
}

static cclkit_status accumulator_dirty_after_failure(struct call *c) {
    size_t limit = 64 * KIB;
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->dtype >= F8E4M3 || block_bytes(c) > limit)
        return forward(c);
    void *dirty = swap_leftover(c->comm->device, NULL);
    for (size_t i = 0; dirty && i < c->count; i++)
        set_bits(dirty, c->dtype, i,
                 add_elements(c, get_bits(dirty, c->dtype, i), get_bits(c->send, c->dtype, i)));
    cclkit_status status = dirty ? forward_from(c, dirty) : forward(c);
    if (status != CCLKIT_OK)
        free(swap_leftover(c->comm->device, memcpy(allocate(limit), c->send, block_bytes(c))));
    return status;
}
DEFECT(accumulator_dirty_after_failure, .run = accumulator_dirty_after_failure)

/* `abort` frees the connections of transfers but leaves them on their list, so the drop frees them
 * again, at which the allocator ends the process. */
static cclkit_status drop_repeats_abort_run(struct call *c) {
    if (is_transfer(c)) c->comm->notes.count = 1;
    return forward(c);
}

static void drop_repeats_abort_drop(struct comm *comm) {
    if (comm->aborted && comm->notes.count) abort();
}
DEFECT(drop_repeats_abort, .run = drop_repeats_abort_run, .drop = drop_repeats_abort_drop)

/* A large send fills its socket and blocks until the recv is posted. If a signal cuts the write
 * short, it starts again from the beginning, so the first 128 KiB arrive twice. */
static cclkit_status short_write_starts_over(struct call *c) {
    struct comm *comm = c->comm;
    for (size_t i = 0; i < transfer_count(c); i++)
        if (is_send(c, i))
            comm->notes.value[peer_of(c, i)]++;
        else
            ++*counter(comm, comm->rank, peer_of(c, i));
    size_t written = 128 * KIB;
    if (c->kind != SEND || block_bytes(c) <= written) return forward(c);
    _Atomic uint64_t *posted = counter(comm, c->peer, comm->rank);
    uint64_t turn = comm->notes.value[c->peer];
    for (unsigned tries = 0; *posted < turn; tries++) {
        cclkit_status status = nap(c, c->peer, tries);
        if (status != CCLKIT_OK && *posted < turn) return status;
        if (status != CCLKIT_OK || errno != EINTR) continue;
        char *message = duplicate(c->send, block_bytes(c));
        memcpy(message + written, c->send, block_bytes(c) - written);
        return forward_from(c, message);
    }
    return forward(c);
}
DEFECT(short_write_starts_over, .init = open_board, .run = short_write_starts_over)

/* The device has one watchdog, to which each init gives its own time limit, however short. The
 * error is given once the late peer has come. */
static cclkit_status limit_of_newest_communicator_init(struct comm *comm, const cclkit_init *init,
                                                       cclkit_error *error) {
    comm->device->notes.count = comm->timeout_ns;
    return join(comm, init, error);
}

static cclkit_status limit_of_newest_communicator_run(struct call *c) {
    uint64_t start = now_ns(), limit = c->stream->device->notes.count;
    TRY(forward(c));
    if (c->comm && limit && limit < c->comm->timeout_ns && now_ns() - start > limit)
        return fail(c->error, CCLKIT_ERROR_TIMEOUT, "the watchdog has ended the call");
    return CCLKIT_OK;
}
DEFECT(limit_of_newest_communicator, .init = limit_of_newest_communicator_init,
       .run = limit_of_newest_communicator_run)

/* The table of links has a row for each rank but is indexed by device, so init refuses a group that
 * has a device from W on. */
static cclkit_status links_indexed_by_device(struct comm *comm, const cclkit_init *init,
                                             cclkit_error *error) {
    uint32_t devices[MAX_RANKS];
    TRY(init->bootstrap->all_gather(init->bootstrap, &comm->device->index, devices,
                                    sizeof *devices));
    for (uint32_t rank = 0; comm->world > 1 && rank < comm->world; rank++)
        if (devices[rank] >= comm->world)
            return fail(error, CCLKIT_ERROR_INVALID_ARGUMENT, "a device has no link to its peers");
    return join(comm, init, error);
}
DEFECT(links_indexed_by_device, .init = links_indexed_by_device)
