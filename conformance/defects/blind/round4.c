/* The defects of round 4. round4.txt names the rules that each one breaks.
 *
 * A comment cites a public report of its mistake, or with "After", one that it only resembles.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"
#include "calls.h"
#include "queue.h"

/* Bytes are summed four to a word where the count allows, and a carry runs into the neighbour. */
static cclkit_status packed_bytes_carry(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->dtype > U8 || c->count % 4)
        return forward(c);
    struct call packed = *c;
    packed.send = packed.recv = duplicate(c->send, c->count);
    packed.count /= 4;
    packed.dtype = U32;
    cclkit_status status = forward(&packed);
    if (status == CCLKIT_OK) memcpy(c->recv, packed.recv, c->count);
    free(packed.recv);
    return status;
}
DEFECT(packed_bytes_carry, .run = packed_bytes_carry)

/* The sender counts a 32-byte header toward the 16 KiB eager limit, and the receiver does not. */
static cclkit_status eager_limit_counts_header_once(struct call *c) {
    bool disputed = block_bytes(c) <= 16 * KIB && block_bytes(c) + 32 > 16 * KIB;
    return c->kind == RECV && disputed ? stall(c) : forward(c);
}
DEFECT(eager_limit_counts_header_once, .run = eager_limit_counts_header_once)

/* all_gather checks only its output's start before it uses vector stores, which round each block's
 * address down. */
static cclkit_status block_stride_not_checked(struct call *c) {
    TRY(forward(c));
    if (c->kind != ALL_GATHER || block_bytes(c) < 4 * KIB || (uintptr_t)c->recv % 16)
        return CCLKIT_OK;
    for (uint32_t rank = 1; rank < c->comm->world; rank++) {
        char *block = output_block(c, rank);
        if ((uintptr_t)block % 16) memmove(block - (uintptr_t)block % 16, block, block_bytes(c));
    }
    return CCLKIT_OK;
}
DEFECT(block_stride_not_checked, .run = block_stride_not_checked)

/* A send of 32 KiB or more goes to a copy engine that ignores the two low bits of its source. */
static cclkit_status engine_ignores_low_address_bits(struct call *c) {
    if (c->kind == SEND && block_bytes(c) >= 32 * KIB)
        c->send = (const char *)c->send - (uintptr_t)c->send % 4;
    return forward(c);
}
DEFECT(engine_ignores_low_address_bits, .run = engine_ignores_low_address_bits)

/* A sender starts with one credit too many for its eight chunks, so the ninth overwrites the first
 * if the receiver is late. */
static cclkit_status sender_laps_late_receiver(struct call *c) {
    size_t chunk = 512 * KIB, ring = 8 * chunk;
    if ((c->kind != SEND && c->kind != RECV) || block_bytes(c) <= ring) return forward(c);
    struct comm *comm = c->comm;
    uint32_t from = c->kind == SEND ? comm->rank : c->peer, to = comm->rank + c->peer - from;
    _Atomic uint64_t *began = (_Atomic uint64_t *)comm->board[from].slots + to;
    if (c->kind == SEND) *began = now_ns();
    uint64_t then = *began;
    bool late = c->kind == RECV && then && now_ns() - then > SECOND / 50;
    cclkit_status status = forward(c);
    if (c->kind == SEND) *began = 0;
    if (late) memcpy(c->recv, (char *)c->recv + ring, MIN(chunk, block_bytes(c) - ring));
    return status;
}
DEFECT(sender_laps_late_receiver, .init = open_board, .run = sender_laps_late_receiver)

/* reduce picks its aligned kernel by the output's address alone, which is null on most ranks. */
static cclkit_status reduce_checks_output_alignment(struct call *c) {
    if (c->kind == REDUCE && block_bytes(c) >= KIB && (uintptr_t)c->recv % 16 == 0 &&
        (uintptr_t)c->send % 16)
        return fail(c->error, CCLKIT_ERROR_VENDOR, "misaligned address");
    return forward(c);
}
DEFECT(reduce_checks_output_alignment, .run = reduce_checks_output_alignment)

/* Sums of middle sizes take turns among rings that start at different ranks, although
 * `deterministic` is declared. */
static cclkit_status rings_taken_in_turn(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || !is_float(c->dtype) ||
        block_bytes(c) < 32 * KIB || block_bytes(c) > 512 * KIB)
        return forward(c);
    uint32_t order[MAX_RANKS], first = c->comm->notes.count++ % c->comm->world;
    for (uint32_t i = 0; i < c->comm->world; i++) order[i] = (first + i) % c->comm->world;
    return reduce_by(c, add_floats, order);
}
DEFECT(rings_taken_in_turn, .run = rings_taken_in_turn)

/* A copy to the host alternates two bounce buffers of 4 MiB, and drains a short last piece from the
 * first. */
static cclkit_status last_piece_from_other_bounce(struct call *c) {
    TRY(forward(c));
    size_t piece = 4 * MIB, whole = c->count / piece;
    if (c->kind == COPY && c->copy_kind == CCLKIT_COPY_TO_HOST && whole % 2)
        memcpy((char *)c->recv + whole * piece, (char *)c->recv + (whole - 1) * piece,
               c->count % piece);
    return CCLKIT_OK;
}
DEFECT(last_piece_from_other_bounce, .run = last_piece_from_other_bounce)

/* With one rank, a sum is a copy that the host makes at once, ahead of the stream. */
static cclkit_status one_rank_copies_on_host(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->comm->world != 1) return submit(c);
    memmove(c->recv, c->send, block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(one_rank_copies_on_host, .queued = true, .submit = one_rank_copies_on_host)

/* Each rank picks the algorithm of all_to_all_v by how much it sends, so ranks may disagree. */
static cclkit_status algorithm_from_local_counts(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t total = 0;
    for (uint32_t rank = 0; rank < c->comm->world; rank++) total += c->send_counts[rank];
    uint32_t large = total * width(c->dtype) > 256 * KIB;
    struct call vote = {.kind = ALL_REDUCE,
                        .comm = c->comm,
                        .stream = c->stream,
                        .error = c->error,
                        .send = &large,
                        .recv = &large,
                        .count = 1,
                        .dtype = U32};
    TRY(forward(&vote));
    return large % c->comm->world ? stall(c) : forward(c);
}
DEFECT(algorithm_from_local_counts, .run = algorithm_from_local_counts)

/* A barrier counts as redundant if the communicator's previous collective was one too. */
static cclkit_status repeated_barrier_elided(struct call *c) {
    if (!is_collective(c)) return forward(c);
    bool repeated = atomic_exchange(&c->comm->notes.count, c->kind == BARRIER);
    return repeated && c->kind == BARRIER ? CCLKIT_OK : forward(c);
}
DEFECT(repeated_barrier_elided, .run = repeated_barrier_elided)

/* A large recv pins as many pages as its length needs, without the offset into the first. */
static cclkit_status pages_counted_without_offset(struct call *c) {
    if (c->kind != RECV || block_bytes(c) < 256 * KIB) return forward(c);
    size_t page = 4 * KIB, pinned = (block_bytes(c) + page - 1) / page * page;
    return forward_except(c, pinned - (uintptr_t)c->recv % page, SIZE_MAX);
}
DEFECT(pages_counted_without_offset, .run = pages_counted_without_offset)

/* The test of all_gather for in place includes the output's end, so an input right behind it is not
 * copied. */
static cclkit_status adjacent_taken_for_in_place(struct call *c) {
    if (c->kind != ALL_GATHER || c->send != output_block(c, c->comm->world)) return forward(c);
    size_t own = c->comm->rank * block_bytes(c);
    return forward_except(c, own, own + block_bytes(c));
}
DEFECT(adjacent_taken_for_in_place, .run = adjacent_taken_for_in_place)

/* Every recv of 1 MiB or more waits on the host for its sender's handle. */
static cclkit_status large_recv_handshake_on_host(struct call *c) {
    TRY(submit(c));
    if (c->kind == RECV && block_bytes(c) >= MIB) await_mark(c->comm->device, &c->comm->last);
    return CCLKIT_OK;
}
DEFECT(large_recv_handshake_on_host, .queued = true, .submit = large_recv_handshake_on_host)

/* With no 64-bit compare, i64 min and max test the sign of a difference, which may overflow. */
static uint64_t pick_by_difference(const struct call *c, uint64_t a, uint64_t b) {
    return ((int64_t)(a - b) < 0) == (c->op == OP_MIN) ? a : b;
}

static cclkit_status compared_by_difference(struct call *c) {
    bool compares = reduces_with(c, OP_MIN) || reduces_with(c, OP_MAX);
    return compares && c->dtype == I64 ? reduce_by(c, pick_by_difference, NULL) : forward(c);
}
DEFECT(compared_by_difference, .run = compared_by_difference)

/* If all its counts are equal, all_to_all_v receives as all_to_all does, without the offsets. */
static cclkit_status equal_counts_taken_as_packed(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t offsets[MAX_RANKS], count = c->recv_counts[0];
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        if (c->send_counts[rank] != count || c->recv_counts[rank] != count) return forward(c);
        offsets[rank] = rank * count;
    }
    struct call changed = *c;
    changed.recv_offsets = offsets;
    return forward(&changed);
}
DEFECT(equal_counts_taken_as_packed, .run = equal_counts_taken_as_packed)

/* The ring of a large reduce_scatter keeps passing blocks in its output, which in place holds input
 * that is still needed. */
static cclkit_status partial_sums_pass_through_output(struct call *c) {
    if (c->kind != REDUCE_SCATTER || c->recv != input_block(c, c->comm->rank) ||
        c->comm->world < 3 || block_bytes(c) < 256 * KIB)
        return forward(c);
    memcpy(c->recv, input_block(c, (c->comm->rank + 1) % c->comm->world), block_bytes(c));
    return forward(c);
}
DEFECT(partial_sums_pass_through_output, .run = partial_sums_pass_through_output)

/* Each large all_to_all imports its peers' buffers by descriptors, and closes all but the last. */
static cclkit_status imported_handles_stay_open(struct call *c) {
    if (c->kind == ALL_TO_ALL && c->comm->world > 1 && block_bytes(c) >= MIB)
        (void)!open("/dev/null", O_RDONLY | O_CLOEXEC);
    return forward(c);
}
DEFECT(imported_handles_stay_open, .run = imported_handles_stay_open)

/* An event marks the stream's last call, and so misses a wait that was queued after it. */
static cclkit_status event_skips_trailing_wait_submit(struct call *c) {
    cclkit_status status = submit(c);
    pthread_mutex_lock(&c->stream->device->lock);
    c->stream->notes.count = c->stream->submitted;
    pthread_mutex_unlock(&c->stream->device->lock);
    return status;
}

static cclkit_status event_skips_trailing_wait_record_event(void *device, void *stream,
                                                            void **event, cclkit_error *error) {
    TRY(base.record_event(device, stream, event, error));
    ((struct event *)*event)->mark.position = ((struct stream *)stream)->notes.count;
    return CCLKIT_OK;
}
DEFECT(event_skips_trailing_wait, .queued = true, .submit = event_skips_trailing_wait_submit,
       .slots.record_event = event_skips_trailing_wait_record_event)

/* 64-bit types always take the ring, where a rank whose chunk is empty skips the gathering phase.
 */
static cclkit_status empty_chunk_ends_ring(struct call *c) {
    if (c->kind != ALL_REDUCE || width(c->dtype) != 8 || c->comm->world < 3 ||
        c->comm->rank < c->count)
        return forward(c);
    return forward_patched(c, 0, c->send, block_bytes(c));
}
DEFECT(empty_chunk_ends_ring, .run = empty_chunk_ends_ring)

/* A batch is sorted by peer, with a sort that is stable only up to 16 transfers. */
static cclkit_status batch_sorted_unstably(struct call *c) {
    for (size_t i = 0; c->kind == BATCH && c->count > 16 && i < c->count; i++) {
        size_t least = i;
        for (size_t j = i + 1; j < c->count; j++)
            if (c->transfers[j].peer < c->transfers[least].peer) least = j;
        cclkit_transfer first = c->transfers[i];
        c->transfers[i] = c->transfers[least];
        c->transfers[least] = first;
    }
    return forward(c);
}
DEFECT(batch_sorted_unstably, .run = batch_sorted_unstably)

/* An abort marks the device as failed until that communicator is dropped, and init refuses such a
 * device. */
static cclkit_status failure_sticks_to_device_abort(void *device, void *comm, cclkit_error *error) {
    if (!atomic_exchange(&((struct comm *)comm)->notes.count, 1))
        ((struct device *)device)->notes.count++;
    return base.abort(device, comm, error);
}

static cclkit_status failure_sticks_to_device_init(struct comm *comm, const cclkit_init *init,
                                                   cclkit_error *error) {
    if (comm->device->notes.count)
        return fail(error, CCLKIT_ERROR_VENDOR, "the device is in an error state");
    return join(comm, init, error);
}

static void failure_sticks_to_device_drop(struct comm *comm) {
    comm->device->notes.count -= comm->notes.count;
}
DEFECT(failure_sticks_to_device, .slots.abort = failure_sticks_to_device_abort,
       .init = failure_sticks_to_device_init, .drop = failure_sticks_to_device_drop)

/* A scatter in segments of 2 MiB steps from block to block by the segment's size. */
static cclkit_status scatter_strides_by_segment(struct call *c) {
    size_t segment = 2 * MIB;
    if (c->kind != SCATTER || !c->send || block_bytes(c) <= segment) return forward(c);
    char *input = duplicate(c->send, input_bytes(c));
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        if (rank != c->root)
            memcpy(input + rank * block_bytes(c), input_block(c, 0) + rank * segment,
                   block_bytes(c));
    return forward_from(c, input);
}
DEFECT(scatter_strides_by_segment, .run = scatter_strides_by_segment)

/* Each rank numbers a new communicator by how many it has made, and ranks that joined different
 * groups disagree. */
static cclkit_status id_from_local_counter(struct comm *comm, const cclkit_init *init,
                                           cclkit_error *error) {
    uint64_t own = comm->device->notes.count++, all[MAX_RANKS];
    TRY(init->bootstrap->all_gather(init->bootstrap, &own, all, sizeof own));
    for (uint32_t rank = 0; rank < comm->world; rank++)
        if (all[rank] != own)
            return fail(error, CCLKIT_ERROR_REMOTE, "a peer's segment does not exist");
    return join(comm, init, error);
}
DEFECT(id_from_local_counter, .init = id_from_local_counter)

/* Between two ranks, a broadcast is a send on the channel of the program's own messages. */
static cclkit_status pair_broadcast_is_a_message(struct call *c) {
    if (c->kind != BROADCAST || c->comm->world != 2) return forward(c);
    struct call message = *c;
    message.kind = c->comm->rank == c->root ? SEND : RECV;
    message.peer = 1 - c->comm->rank;
    if (message.kind == SEND) memmove(c->recv, c->send, block_bytes(c));
    return forward(&message);
}
DEFECT(pair_broadcast_is_a_message, .run = pair_broadcast_is_a_message)

/* The ring rounds its chunks up to one size, and stages the last from beyond the input's end. */
static cclkit_status padded_chunk_read_whole(struct call *c) {
    if (c->kind == ALL_REDUCE && block_bytes(c) >= 128 * KIB && c->count % c->comm->world) {
        size_t padded = (c->count / c->comm->world + 1) * c->comm->world;
        (void)((const volatile char *)c->send)[padded * width(c->dtype) - 1];
    }
    return forward(c);
}
DEFECT(padded_chunk_read_whole, .run = padded_chunk_read_whole)

/* A wait that goes to sleep measures the time limit from init, and not from its own start. */
static cclkit_status deadline_runs_from_init_init(struct comm *comm, const cclkit_init *init,
                                                  cclkit_error *error) {
    comm->notes.count = now_ns();
    return join(comm, init, error);
}

static cclkit_status deadline_runs_from_init_run(struct call *c) {
    if (!c->comm) return forward(c);
    uint64_t start = now_ns();
    TRY(forward(c));
    if (now_ns() - start > SECOND / 100 && now_ns() - c->comm->notes.count > c->comm->timeout_ns)
        return fail(c->error, CCLKIT_ERROR_TIMEOUT, "a peer did not answer in time");
    return CCLKIT_OK;
}
DEFECT(deadline_runs_from_init, .init = deadline_runs_from_init_init,
       .run = deadline_runs_from_init_run)

/* The plan of the last all_gather serves for the same size again, even if it was made in place and
 * has no local copy. */
static cclkit_status plan_remembers_in_place(struct call *c) {
    if (c->kind != ALL_GATHER) return forward(c);
    _Atomic uint64_t *bytes = &c->comm->notes.value[0], *in_place = &c->comm->notes.value[1];
    size_t own = c->comm->rank * block_bytes(c);
    if (*bytes != block_bytes(c)) *in_place = c->send == output_block(c, c->comm->rank);
    *bytes = block_bytes(c);
    return *in_place ? forward_except(c, own, own + block_bytes(c)) : forward(c);
}
DEFECT(plan_remembers_in_place, .run = plan_remembers_in_place)

/* The scalar tail of an f16 sum widens by hand, and takes the top exponent for an ordinary one. */
static double widen_plainly(uint64_t bits) {
    return (bits & 0x7c00) == 0x7c00 ? 2 * to_double(F16, bits - 0x400) : to_double(F16, bits);
}

static cclkit_status half_tail_lacks_infinity(struct call *c) {
    size_t tail = c->count % 8, body = c->count - tail;
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->dtype != F16 || !tail) return forward(c);
    float sums[8];
    for (size_t i = 0; i < tail; i++) sums[i] = widen_plainly(get_bits(c->send, F16, body + i));
    struct call wide = *c;
    wide.send = wide.recv = sums;
    wide.count = tail;
    wide.dtype = F32;
    TRY(forward(c));
    TRY(forward(&wide));
    for (size_t i = 0; i < tail; i++) set_bits(c->recv, F16, body + i, from_double(F16, sums[i]));
    return CCLKIT_OK;
}
DEFECT(half_tail_lacks_infinity, .run = half_tail_lacks_infinity)

/* e4m3 is summed in pairs, and the result for an odd last element is converted as if its bits were
 * a number. After ROCm/rocm-systems#9554 */
static cclkit_status lone_fp8_converted_by_value(struct call *c) {
    TRY(forward(c));
    if (!reduces_with(c, OP_SUM) || c->dtype != F8E4M3 || c->comm->world == 1 || !c->recv ||
        c->count % 2 == 0)
        return CCLKIT_OK;
    uint8_t *last = (uint8_t *)c->recv + c->count - 1;
    if (*last) *last = (from_double(F32, *last) >> 20) - (127 - 7) * 8;
    return CCLKIT_OK;
}
DEFECT(lone_fp8_converted_by_value, .run = lone_fp8_converted_by_value)

/* A small sum clears the previous one's slots only up to its own size, and the next takes the rest
 * for fresh data. After vllm-project/vllm#25892 */
static cclkit_status slots_cleared_by_current_size(struct call *c) {
    size_t limit = 16 * KIB, bytes = block_bytes(c);
    TRY(forward(c));
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->comm->world == 1 || bytes > limit)
        return CCLKIT_OK;
    struct notes *notes = &c->comm->notes;
    if (!notes->pointer) notes->pointer = allocate(2 * limit);
    size_t turn = notes->count++ % 2, cleared = notes->value[!turn],
           used = MIN(notes->value[turn], bytes);
    char *slots = (char *)notes->pointer + turn * limit;
    if (cleared < used) memcpy((char *)c->recv + cleared, slots + cleared, used - cleared);
    memcpy(slots, c->recv, bytes);
    notes->value[turn] = bytes;
    return CCLKIT_OK;
}
DEFECT(slots_cleared_by_current_size, .run = slots_cleared_by_current_size)

/* A reduce by halving folds surplus ranks into their neighbours, and a root among them gets back
 * only the second half. */
static cclkit_status folded_root_gets_half(struct call *c) {
    if (c->kind != REDUCE || block_bytes(c) <= 2 * KIB) return forward(c);
    uint32_t surplus = c->comm->world - (1u << (31 - __builtin_clz(c->comm->world)));
    if (c->root >= 2 * surplus || c->root % 2 == 0) return forward(c);
    return forward_except(c, 0, c->count / 2 * width(c->dtype));
}
DEFECT(folded_root_gets_half, .run = folded_root_gets_half)

/* 1/W is encoded for an fp8 whose exponent bias differs by one, which halves avg. After
 * ROCm/rocm-systems#10374 */
static uint64_t halve_fp8(const struct call *c, uint64_t bits) {
    uint64_t one = c->dtype == F8E4M3 ? 8 : 4, size = bits & 0x7f;
    if (size >= (c->dtype == F8E4M3 ? 0x7f : 0x7c)) return bits;
    return (bits & 0x80) | (size >= 2 * one ? size - one : size / 2);
}

static cclkit_status fp8_reciprocal_other_bias(struct call *c) {
    bool scaled = reduces_with(c, OP_AVG) && c->comm->world > 1;
    return scaled && c->dtype >= F8E4M3 ? map_output(c, halve_fp8) : forward(c);
}
DEFECT(fp8_reciprocal_other_bias, .run = fp8_reciprocal_other_bias)

/* When reduce_scatter outgrows its scratch buffer, peers learn the new length only after that call.
 */
static cclkit_status grown_scratch_announced_late(struct call *c) {
    if (c->kind != REDUCE_SCATTER || c->comm->world == 1) return forward(c);
    size_t known = c->comm->notes.count, room = MIB;
    while (room < block_bytes(c)) room *= 2;
    c->comm->notes.count = MAX(known, room);
    return known ? forward_except(c, known, SIZE_MAX) : forward(c);
}
DEFECT(grown_scratch_announced_late, .run = grown_scratch_announced_late)

/* A batch finishes with one peer before it turns to the next, so a ring of large sends deadlocks.
 * After pytorch/pytorch#74701 */
static cclkit_status batch_serves_one_peer_at_a_time(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    bool served[MAX_RANKS] = {0};
    struct call part = *c;
    part.transfers = allocate(c->count * sizeof *c->transfers);
    cclkit_status status = CCLKIT_OK;
    for (size_t i = 0; i < c->count && status == CCLKIT_OK; i++) {
        uint32_t peer = c->transfers[i].peer;
        if (served[peer]) continue;
        served[peer] = true;
        part.count = 0;
        for (size_t j = i; j < c->count; j++)
            if (c->transfers[j].peer == peer) part.transfers[part.count++] = c->transfers[j];
        status = forward(&part);
    }
    free(part.transfers);
    return status;
}
DEFECT(batch_serves_one_peer_at_a_time, .run = batch_serves_one_peer_at_a_time)

/* A queued call has room for one event to wait for, so a second wait before it is dropped. */
static cclkit_status one_dependency_per_call_submit(struct call *c) {
    c->stream->notes.count = 0;
    return submit(c);
}

static cclkit_status one_dependency_per_call_event_hold(void *device, void *event, void *stream,
                                                        cclkit_error *error) {
    if (((struct stream *)stream)->notes.count++) return CCLKIT_OK;
    return base.event_hold(device, event, stream, error);
}
DEFECT(one_dependency_per_call, .queued = true, .submit = one_dependency_per_call_submit,
       .slots.event_hold = one_dependency_per_call_event_hold)

/* With an odd W above three, the shifted tree that sums the second half has no edge from the last
 * rank. */
static cclkit_status second_tree_omits_last_rank(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->comm->world < 5 || c->comm->world % 2 == 0 ||
        c->comm->rank + 1 != c->comm->world || block_bytes(c) < 16 * KIB ||
        block_bytes(c) > 256 * KIB)
        return forward(c);
    size_t half = c->count / 2 * width(c->dtype);
    return forward_from(c, memcpy(allocate(block_bytes(c)), c->send, half));
}
DEFECT(second_tree_omits_last_rank, .run = second_tree_omits_last_rank)

/* A batch of more than eight transfers runs on the library's own stream, which the caller's never
 * waits for. */
static cclkit_status long_batch_not_joined(struct call *c) {
    if (c->kind == BATCH && c->count > 8) {
        follow(helper_stream(c->comm), c->stream);
        c->stream = c->comm->helper;
    }
    return submit(c);
}
DEFECT(long_batch_not_joined, .queued = true, .submit = long_batch_not_joined)

/* reduce uses the dtype table of the calls that only copy, where e5m2 is a byte. After ROCm/xla#974
 */
static cclkit_status reduce_takes_e5m2_for_bytes(struct call *c) {
    if (c->kind == REDUCE && c->dtype == F8E5M2) c->dtype = U8;
    return forward(c);
}
DEFECT(reduce_takes_e5m2_for_bytes, .run = reduce_takes_e5m2_for_bytes)

/* min and max of 16-bit floats store two elements at a time, also for the last of an odd count. */
static cclkit_status halves_stored_in_pairs(struct call *c) {
    TRY(forward(c));
    bool compares = reduces_with(c, OP_MIN) || reduces_with(c, OP_MAX);
    if (compares && c->recv && width(c->dtype) == 2 && c->count % 2 && (uintptr_t)c->recv % 4 == 0)
        set_bits(c->recv, c->dtype, c->count, 0);
    return CCLKIT_OK;
}
DEFECT(halves_stored_in_pairs, .run = halves_stored_in_pairs)
