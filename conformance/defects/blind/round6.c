/* The defects of round 6. round6.txt names the rules that each one breaks.
 *
 * A comment cites a public report of its mistake, or with "After", one that it only resembles.
 */
#include <linux/futex.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "board.h"
#include "calls.h"
#include "queue.h"

static bool compares(const struct call *c) {
    return reduces_with(c, OP_MIN) || reduces_with(c, OP_MAX);
}

/* reduce_scatter by halving moves a rank's block to the front of its work area, while what the
 * socket's 2 MiB could not hold is still being sent from there. jax-ml/jax#40830 */
static cclkit_status block_moved_over_unsent_data(struct call *c) {
    size_t taken = 2 * MIB;
    if (c->kind != REDUCE_SCATTER || c->comm->world == 1 || !is_power_of_two(c->comm->world) ||
        c->comm->rank != c->comm->world / 2 || block_bytes(c) <= taken)
        return forward(c);
    char *input = duplicate(c->send, input_bytes(c));
    memcpy(input + taken, input_block(c, c->comm->rank) + taken, block_bytes(c) - taken);
    return forward_from(c, input);
}
DEFECT(block_moved_over_unsent_data, .run = block_moved_over_unsent_data)

/* The avg of 32-bit integers multiplies by 2^32 / W, rounded up, and lacks the step that corrects
 * the quotient of a large sum. */
static uint64_t divide_by_multiplying(const struct call *c, uint64_t bits) {
    int64_t sum = c->dtype == I32 ? to_signed(I32, bits) : (int64_t)bits;
    uint64_t magic = ((UINT64_C(1) << 32) + c->comm->world - 1) / c->comm->world;
    uint64_t quotient = (uint64_t)llabs(sum) * magic >> 32;
    return sum < 0 ? -quotient : quotient;
}

static cclkit_status quotient_not_corrected(struct call *c) {
    if (!reduces_with(c, OP_AVG) || (c->dtype != I32 && c->dtype != U32)) return forward(c);
    c->op = OP_SUM;
    return map_output(c, divide_by_multiplying);
}
DEFECT(quotient_not_corrected, .run = quotient_not_corrected)

/* In a large all_reduce, a rank that works in place assumes that all do, and so writes its slice of
 * the result to their inputs. */
static cclkit_status peers_assumed_in_place(struct call *c) {
    if (c->kind != ALL_REDUCE || block_bytes(c) < MIB) return forward(c);
    uint32_t world = c->comm->world;
    uint64_t own = c->send == c->recv, in_place[MAX_RANKS];
    TRY(share_words(c, own, in_place));
    if (own || !memchr(in_place, 1, world * sizeof *in_place)) return forward(c);
    char *old = duplicate(c->recv, block_bytes(c));
    cclkit_status status = forward(c);
    for (uint32_t rank = 0; rank < world && status == CCLKIT_OK; rank++) {
        if (!in_place[rank]) continue;
        size_t start = c->count * rank / world * width(c->dtype);
        size_t bytes = c->count * (rank + 1) / world * width(c->dtype) - start;
        memcpy((char *)c->send + start, (char *)c->recv + start, bytes);
        memcpy((char *)c->recv + start, old + start, bytes);
    }
    free(old);
    return status;
}
DEFECT(peers_assumed_in_place, .run = peers_assumed_in_place)

/* For a large all_gather, peers map the input's allocation once, and keep the offset of that first
 * input for any other that is cut from the same allocation. */
enum { MAPPINGS = 256, MAPPED_FROM = 256 * KIB };

struct mapping {
    uintptr_t start, end, first_input;
};

static struct mapping *lock_mappings(struct device *device) {
    pthread_mutex_lock(&device->notes.lock);
    if (!device->notes.pointer) device->notes.pointer = allocate(MAPPINGS * sizeof(struct mapping));
    return device->notes.pointer;
}

static void replace_mapping(struct device *device, uintptr_t start, struct mapping with) {
    struct mapping *mappings = lock_mappings(device);
    size_t i = 0;
    while (i < MAPPINGS && mappings[i].start != start) i++;
    if (i < MAPPINGS) mappings[i] = with;
    pthread_mutex_unlock(&device->notes.lock);
}

static cclkit_status mapping_keeps_first_offset_alloc(void *device, size_t bytes, void **memory,
                                                      cclkit_error *error) {
    TRY(base.alloc(device, bytes, memory, error));
    uintptr_t start = (uintptr_t)*memory;
    if (bytes >= MAPPED_FROM) replace_mapping(device, 0, (struct mapping){start, start + bytes, 0});
    return CCLKIT_OK;
}

static cclkit_status mapping_keeps_first_offset_free(void *device, void *memory, size_t bytes,
                                                     cclkit_error *error) {
    if (bytes >= MAPPED_FROM) replace_mapping(device, (uintptr_t)memory, (struct mapping){0});
    return base.free(device, memory, bytes, error);
}

static cclkit_status mapping_keeps_first_offset_run(struct call *c) {
    if (c->kind != ALL_GATHER || block_bytes(c) < MAPPED_FROM) return forward(c);
    uintptr_t input = (uintptr_t)c->send, seen = input;
    struct mapping *mappings = lock_mappings(c->comm->device);
    for (struct mapping *mapping = mappings; mapping < mappings + MAPPINGS; mapping++) {
        if (input < mapping->start || input >= mapping->end) continue;
        if (!mapping->first_input) mapping->first_input = input;
        if (mapping->first_input + block_bytes(c) <= mapping->end) seen = mapping->first_input;
    }
    pthread_mutex_unlock(&c->comm->device->notes.lock);
    if (seen == input) return forward(c);
    struct call stale = *c;
    stale.send = duplicate((void *)seen, block_bytes(c));
    cclkit_status status =
        forward_patched(&stale, c->comm->rank * block_bytes(c), c->send, block_bytes(c));
    free((void *)stale.send);
    return status;
}
DEFECT(mapping_keeps_first_offset, .slots.alloc = mapping_keeps_first_offset_alloc,
       .slots.free = mapping_keeps_first_offset_free, .run = mapping_keeps_first_offset_run)

/* The binomial scatter for small blocks sends each subtree one range of the input, which stops at
 * the last rank where it should go on with rank 0. */
static cclkit_status subtree_does_not_wrap(struct call *c) {
    if (c->kind != SCATTER || c->comm->rank == c->root || block_bytes(c) > 4 * KIB)
        return forward(c);
    uint32_t world = c->comm->world, place = (c->comm->rank + world - c->root) % world;
    uint32_t head = (c->root + (1u << (31 - __builtin_clz(place)))) % world;
    return c->comm->rank < head ? forward_except(c, 0, SIZE_MAX) : forward(c);
}
DEFECT(subtree_does_not_wrap, .run = subtree_does_not_wrap)

/* all_to_all_v moves 512 KiB per peer and round, and a rank stops when it has no more to send, even
 * if it has more to receive. */
static cclkit_status rounds_counted_from_sends(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t size = width(c->dtype), round = 512 * KIB / size, moved = round;
    char *old[MAX_RANKS] = {0};
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        moved = MAX(moved, (c->send_counts[rank] + round - 1) / round * round);
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        if (c->recv_counts[rank] > moved)
            old[rank] = duplicate((char *)c->recv + (c->recv_offsets[rank] + moved) * size,
                                  (c->recv_counts[rank] - moved) * size);
    cclkit_status status = forward(c);
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        if (!old[rank]) continue;
        memcpy((char *)c->recv + (c->recv_offsets[rank] + moved) * size, old[rank],
               (c->recv_counts[rank] - moved) * size);
        free(old[rank]);
    }
    return status;
}
DEFECT(rounds_counted_from_sends, .run = rounds_counted_from_sends)

/* An all_to_all_v that sends more than 64 KiB stages its input up to the end of the last rank's
 * block, as if the offsets always rose. */
static cclkit_status extent_from_last_block(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    uint32_t last = c->comm->world - 1;
    size_t size = width(c->dtype), total = 0, end = 0;
    size_t extent = c->send_offsets[last] + c->send_counts[last];
    for (uint32_t rank = 0; rank <= last; rank++) {
        total += c->send_counts[rank];
        if (c->send_counts[rank]) end = MAX(end, c->send_offsets[rank] + c->send_counts[rank]);
    }
    if (total * size <= 64 * KIB || end <= extent) return forward(c);
    char *staged = allocate(end * size);
    for (uint32_t rank = 0; rank <= last; rank++) {
        size_t start = c->send_offsets[rank];
        if (start < extent)
            memcpy(staged + start * size, (const char *)c->send + start * size,
                   MIN(c->send_counts[rank], extent - start) * size);
    }
    return forward_from(c, staged);
}
DEFECT(extent_from_last_block, .run = extent_from_last_block)

/* f64 min and max work on pairs, and an odd last element goes through the function for floats. */
static cclkit_status double_tail_compared_as_float(struct call *c) {
    TRY(forward(c));
    if (compares(c) && c->dtype == F64 && c->comm->world > 1 && c->recv && c->count % 2) {
        double *last = (double *)c->recv + c->count - 1;
        *last = (float)*last;
    }
    return CCLKIT_OK;
}
DEFECT(double_tail_compared_as_float, .run = double_tail_compared_as_float)

/* Both fp8 types sort alike and so share one kernel for min and max, which takes the two largest
 * magnitudes of e4m3 for NaN. */
static cclkit_status e4m3_compared_as_e5m2(struct call *c) {
    if (compares(c) && c->dtype == F8E4M3 && c->comm->world > 1) c->dtype = F8E5M2;
    return forward(c);
}
DEFECT(e4m3_compared_as_e5m2, .run = e4m3_compared_as_e5m2)

/* The direct reduce_scatter stores sum + beta * output with a beta of zero, as a matrix kernel
 * does, so a NaN or infinity that lay in the output spoils the result. */
static cclkit_status old_output_times_zero(struct call *c) {
    if (c->kind != REDUCE_SCATTER || c->op != OP_SUM || !is_float(c->dtype) ||
        c->comm->world == 1 || block_bytes(c) > 256 * KIB ||
        c->recv == input_block(c, c->comm->rank))
        return forward(c);
    void *old = duplicate(c->recv, block_bytes(c));
    cclkit_status status = forward(c);
    for (size_t i = 0; i < c->count; i++)
        if (!isfinite(to_double(c->dtype, get_bits(old, c->dtype, i))))
            set_bits(c->recv, c->dtype, i, from_double(c->dtype, NAN));
    free(old);
    return status;
}
DEFECT(old_output_times_zero, .run = old_output_times_zero)

/* The root of an f32 reduce over three or more ranks adds the rounding errors back at the end, and
 * that of an infinite sum is NaN. */
static uint64_t add_error_term(const struct call *c, uint64_t bits) {
    (void)c;
    return (bits & 0x7fffffff) == 0x7f800000 ? 0x7fc00000 : bits;
}

static cclkit_status compensation_spoils_infinity(struct call *c) {
    bool compensated = c->kind == REDUCE && c->op == OP_SUM && c->comm->world > 2;
    return compensated && c->dtype == F32 ? map_output(c, add_error_term) : forward(c);
}
DEFECT(compensation_spoils_infinity, .run = compensation_spoils_infinity)

/* Large f32 sums are done by a switch that only adds integers. The 64 elements of a packet share an
 * exponent, so small ones beside a large one lose their digits. */
static cclkit_status packet_shares_exponent(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->dtype != F32 || c->comm->world == 1 ||
        block_bytes(c) < 256 * KIB)
        return forward(c);
    float *input = duplicate(c->send, block_bytes(c));
    for (size_t first = 0; first < c->count; first += 64) {
        size_t end = MIN(first + 64, c->count);
        float largest = 0;
        for (size_t i = first; i < end; i++)
            if (isfinite(input[i])) largest = MAX(largest, fabsf(input[i]));
        if (largest == 0) continue;
        double step = ldexp(1, ilogbf(largest) - 27);
        for (size_t i = first; i < end; i++) input[i] = rint(input[i] / step) * step;
    }
    return forward_from(c, input);
}
DEFECT(packet_shares_exponent, .run = packet_shares_exponent)

/* A copy within the device peels a head if both addresses are equally misaligned, but still takes
 * length % 16 for its tail, which may leave a gap before that. */
static cclkit_status copy_tail_ignores_head(struct call *c) {
    if (c->kind != COPY || c->copy_kind != CCLKIT_COPY_ON_DEVICE || c->count < KIB ||
        (uintptr_t)c->send % 16 != (uintptr_t)c->recv % 16)
        return forward(c);
    size_t head = -(uintptr_t)c->recv % 16;
    return forward_except(c, head + (c->count - head) / 16 * 16, c->count / 16 * 16);
}
DEFECT(copy_tail_ignores_head, .run = copy_tail_ignores_head)

/* A recv stores whole 4-byte words. It reads the bytes around its ends before it waits and writes
 * them back after, which undoes what another stream has put there meanwhile. */
static cclkit_status edge_words_written_back(struct call *c) {
    if (c->kind != RECV) return forward(c);
    char *start = c->recv, *end = output_block(c, 1), front[4], back[4];
    size_t before = (uintptr_t)start % 4, after = -(uintptr_t)end % 4;
    memcpy(front, start - before, before);
    memcpy(back, end, after);
    TRY(forward(c));
    memcpy(start - before, front, before);
    memcpy(end, back, after);
    return CCLKIT_OK;
}
DEFECT(edge_words_written_back, .queued = true, .run = edge_words_written_back)

/* In a small min or max, each rank keeps its own value unless a peer's compares better, so only a
 * rank that gave a NaN gets one. */
static cclkit_status own_nan_survives(struct call *c) {
    if (c->kind != ALL_REDUCE || !compares(c) || !is_float(c->dtype) || block_bytes(c) > 8 * KIB)
        return forward(c);
    void *own = duplicate(c->send, block_bytes(c));
    cclkit_status status = forward(c);
    for (size_t i = 0; i < c->count; i++) {
        uint64_t bits = get_bits(own, c->dtype, i);
        if (isnan(to_double(c->dtype, bits))) set_bits(c->recv, c->dtype, i, bits);
    }
    free(own);
    return status;
}
DEFECT(own_nan_survives, .run = own_nan_survives)

/* The kernel that divides after an all_reduce has a thread for each element and no loop, and its
 * grid is cut to 65535 blocks of 256. */
static cclkit_status division_grid_capped(struct call *c) {
    size_t threads = 65535 * 256;
    if (c->kind != ALL_REDUCE || c->op != OP_AVG || c->count <= threads) return forward(c);
    struct call rest = *c;
    rest.count -= threads;
    c->count = threads;
    rest.send = input_block(c, 1);
    rest.recv = output_block(c, 1);
    rest.op = OP_SUM;
    TRY(forward(c));
    return forward(&rest);
}
DEFECT(division_grid_capped, .run = division_grid_capped)

/* Long messages go over two rails in stripes of 128 KiB. The sender goes on with the rail that is
 * next, while the receiver begins each message with the first. */
static cclkit_status stripes_resume_on_other_rail(struct call *c) {
    size_t stripe = 128 * KIB, bytes = block_bytes(c);
    TRY(forward(c));
    if (c->kind != RECV || bytes < 2 * stripe) return CCLKIT_OK;
    if (atomic_fetch_add(&c->comm->notes.value[c->peer], (bytes + stripe - 1) / stripe) % 2 == 0)
        return CCLKIT_OK;
    char *held = allocate(stripe);
    for (size_t start = 0; start + 2 * stripe <= bytes; start += 2 * stripe) {
        char *pair = (char *)c->recv + start;
        memcpy(held, pair, stripe);
        memcpy(pair, pair + stripe, stripe);
        memcpy(pair + stripe, held, stripe);
    }
    free(held);
    return CCLKIT_OK;
}
DEFECT(stripes_resume_on_other_rail, .run = stripes_resume_on_other_rail)

/* A small all_gather polls its output for the peers' data. The host marks that as empty at launch,
 * when earlier work on the stream may still need what is there. */
static cclkit_status output_cleared_at_launch(struct call *c) {
    if (c->kind == ALL_GATHER && output_bytes(c) <= 32 * KIB)
        for (uint32_t rank = 0; rank < c->comm->world; rank++)
            if (rank != c->comm->rank) memset(output_block(c, rank), 0xff, block_bytes(c));
    return submit(c);
}
DEFECT(output_cleared_at_launch, .queued = true, .submit = output_cleared_at_launch)

/* A stream's wait polls the event's own word, which dropping the event sets to "reached" for its
 * next user. */
struct polled_event {
    struct event event;
    atomic_uint users;
    atomic_bool dropped;
};

static void leave_event(struct device *device, struct polled_event *polled) {
    if (--polled->users == 0) base.destroy_event(device, polled);
}

static cclkit_status dropped_event_ends_wait_record_event(void *device, void *stream, void **event,
                                                          cclkit_error *error) {
    (void)device, (void)error;
    struct polled_event *polled = *event = allocate(sizeof *polled);
    polled->users = 1;
    record(&polled->event, stream);
    return CCLKIT_OK;
}

static cclkit_status dropped_event_ends_wait_event_hold(void *device, void *event, void *stream,
                                                        cclkit_error *error) {
    (void)device, (void)error;
    ((struct polled_event *)event)->users++;
    return submit(&(struct call){.kind = COPY, .stream = stream, .note = event});
}

static void dropped_event_ends_wait_destroy_event(void *device, void *event) {
    ((struct polled_event *)event)->dropped = true;
    leave_event(device, event);
}

static cclkit_status dropped_event_ends_wait_run(struct call *c) {
    struct polled_event *polled = c->note;
    if (!polled) return forward(c);
    for (uint32_t done = 0; !done && !polled->dropped;)
        sync_event(c->stream->device, &polled->event, SECOND / 1000, &done, &unheard);
    leave_event(c->stream->device, polled);
    return CCLKIT_OK;
}
DEFECT(dropped_event_ends_wait, .queued = true, .run = dropped_event_ends_wait_run,
       .slots.record_event = dropped_event_ends_wait_record_event,
       .slots.event_hold = dropped_event_ends_wait_event_hold,
       .slots.destroy_event = dropped_event_ends_wait_destroy_event)

/* A rank zeroes its inbox for small all_to_all calls on first use, and if it is late, wipes what
 * its peers have already put there. */
static cclkit_status first_use_wipes_early_data(struct call *c) {
    if (c->kind != ALL_TO_ALL || block_bytes(c) > 64 * KIB || c->comm->notes.count++)
        return forward(c);
    uint64_t began = c->comm->board[c->comm->rank].flag = now_ns();
    TRY(forward(c));
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        uint64_t then = c->comm->board[rank].flag;
        if (then && then + SECOND / 50 < began) memset(output_block(c, rank), 0, block_bytes(c));
    }
    return CCLKIT_OK;
}
DEFECT(first_use_wipes_early_data, .init = open_board, .run = first_use_wipes_early_data)

/* Small all_gather and all_to_all calls alternate between the same two buffers, but each kind keeps
 * its own turn, so one may overwrite what a slow peer is still to read of the other. */
static cclkit_status kinds_keep_own_turn(struct call *c) {
    if ((c->kind != ALL_GATHER && c->kind != ALL_TO_ALL) || c->comm->world == 1 ||
        input_bytes(c) > POST_BYTES)
        return forward(c);
    struct comm *comm = c->comm;
    size_t slot = comm->notes.value[c->kind]++ % 2;
    size_t start = c->kind == ALL_TO_ALL ? comm->rank * block_bytes(c) : 0;
    memcpy(comm->board[comm->rank].slots[slot], c->send, input_bytes(c));
    uint64_t step = ++comm->board[comm->rank].flag;
    for (uint32_t rank = 0; rank < comm->world; rank++) TRY(await_flag(c, rank, step));
    for (uint32_t rank = 0; rank < comm->world; rank++)
        memcpy(output_block(c, rank), comm->board[rank].slots[slot] + start, block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(kinds_keep_own_turn, .init = open_board, .run = kinds_keep_own_turn)

/* The ring of all_reduce counts all the bytes that it has carried in 32 bits. The call whose target
 * wraps finds it reached already, and does not wait for its last chunk. */
static cclkit_status ring_position_wraps(struct call *c) {
    if (c->kind != ALL_REDUCE) return forward(c);
    size_t bytes = block_bytes(c), chunk = MIN(bytes, 512 * KIB);
    uint64_t position = atomic_fetch_add(&c->comm->notes.count, bytes);
    if (c->comm->world == 1 || position >> 32 == (position + bytes) >> 32) return forward(c);
    return forward_patched(c, bytes - chunk, input_block(c, 1) - chunk, chunk);
}
DEFECT(ring_position_wraps, .run = ring_position_wraps)

/* A batch joins small transfers with one peer whose buffers touch, although the peer's may lie
 * apart. */
static bool continues(const cclkit_transfer *first, const cclkit_transfer *next) {
    return first->peer == next->peer && first->direction == next->direction &&
           first->dtype == next->dtype &&
           transfer_bytes(first) + transfer_bytes(next) <= 64 * KIB &&
           (char *)first->buffer + transfer_bytes(first) == next->buffer;
}

static cclkit_status batch_joins_adjacent_buffers(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    size_t kept = 0;
    for (size_t i = 0; i < c->count; i++) {
        cclkit_transfer next = c->transfers[i];
        if (kept && next.peer != c->comm->rank && continues(&c->transfers[kept - 1], &next))
            c->transfers[kept - 1].count += next.count;
        else
            c->transfers[kept++] = next;
    }
    c->count = kept;
    return forward(c);
}
DEFECT(batch_joins_adjacent_buffers, .run = batch_joins_adjacent_buffers)

/* To be fair to its peers, a batch cuts messages into pieces of 2 MiB, which a plain send or recv
 * at the other end does not. */
static cclkit_status only_batches_cut_messages(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    size_t piece = 2 * MIB, room = 0;
    for (size_t i = 0; i < c->count; i++) room += transfer_bytes(&c->transfers[i]) / piece + 1;
    struct call cut = *c;
    cut.transfers = allocate(room * sizeof *cut.transfers);
    cut.count = 0;
    for (size_t i = 0; i < c->count; i++) {
        cclkit_transfer rest = c->transfers[i];
        while (transfer_bytes(&rest) > piece) {
            cut.transfers[cut.count] = rest;
            cut.transfers[cut.count++].count = piece / width(rest.dtype);
            rest.buffer = (char *)rest.buffer + piece;
            rest.count -= piece / width(rest.dtype);
        }
        cut.transfers[cut.count++] = rest;
    }
    cclkit_status status = forward(&cut);
    free(cut.transfers);
    return status;
}
DEFECT(only_batches_cut_messages, .run = only_batches_cut_messages)

/* Notes the connections that a transfer uses, and says if a send or recv has to make one. */
static bool connects(const struct call *c) {
    _Atomic uint64_t *connected = c->comm->notes.value;
    for (size_t i = 0; c->kind == BATCH && i < c->count; i++)
        connected[c->transfers[i].peer] |= 1u << c->transfers[i].direction;
    if (c->kind == BATCH) return false;
    uint64_t bit = 1u << (c->kind == SEND ? CCLKIT_DIRECTION_SEND : CCLKIT_DIRECTION_RECV);
    return !(atomic_fetch_or(&connected[c->peer], bit) & bit);
}

/* Connections are made on first use under the communicator's lock, which a recv keeps while it
 * waits for its peer to call. */
static cclkit_status connect_holds_lock(struct call *c) {
    if (!is_transfer(c) || !connects(c)) return forward(c);
    pthread_mutex_lock(&c->comm->notes.lock);
    cclkit_status status = c->kind == RECV ? forward(c) : CCLKIT_OK;
    pthread_mutex_unlock(&c->comm->notes.lock);
    return c->kind == RECV ? status : forward(c);
}
DEFECT(connect_holds_lock, .run = connect_holds_lock)

/* The first recv from a peer waits for its connection in a blocking accept, which nothing wakes. */
static cclkit_status accept_cannot_be_ended(struct call *c) {
    bool accepts = is_transfer(c) && connects(c) && c->kind == RECV;
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && accepts) sleep_forever(NULL);
    return status;
}
DEFECT(accept_cannot_be_ended, .run = accept_cannot_be_ended)

/* The kernel for a dtype and op is loaded when it is first needed, and loading waits for the calls
 * that are still running. */
static cclkit_status kernel_load_waits_for_calls(struct call *c) {
    if (!reduces(c)) return submit(c);
    uint64_t bit = UINT64_C(1) << c->dtype;
    if (!(atomic_fetch_or(&c->comm->device->notes.value[c->op], bit) & bit))
        await_mark(c->comm->device, &c->comm->last);
    return submit(c);
}
DEFECT(kernel_load_waits_for_calls, .queued = true, .submit = kernel_load_waits_for_calls)

/* A large send that finds no recv posted is tried six more times, 655 ms apart, whatever the time
 * limit is. The error is given once the late peer has come. */
static cclkit_status receiver_not_ready_retries_end(struct call *c) {
    if (c->kind != SEND || block_bytes(c) <= 64 * KIB) return forward(c);
    uint64_t start = now_ns(), patience = 6 * 655 * (SECOND / 1000);
    TRY(forward(c));
    if (c->comm->timeout_ns > patience && now_ns() - start > patience)
        return fail(c->error, CCLKIT_ERROR_REMOTE, "the receiver was not ready");
    return CCLKIT_OK;
}
DEFECT(receiver_not_ready_retries_end, .run = receiver_not_ready_retries_end)

/* All who open one device share its context, and the first to close resets it under the others. */
static _Atomic uint64_t context_resets[MAX_RANKS];

static bool has_context(const struct device *device) {
    return device->notes.count == context_resets[device->index % MAX_RANKS];
}

static cclkit_status close_resets_shared_context_open(const cclkit_open *request, void **device,
                                                      cclkit_error *error) {
    TRY(base.open(request, device, error));
    ((struct device *)*device)->notes.count = context_resets[request->index % MAX_RANKS];
    return CCLKIT_OK;
}

static void close_resets_shared_context_close(void *device) {
    if (has_context(device)) context_resets[((struct device *)device)->index % MAX_RANKS]++;
    base.close(device);
}

static cclkit_status close_resets_shared_context_run(struct call *c) {
    if (has_context(c->stream->device)) return forward(c);
    return fail(c->error, CCLKIT_ERROR_VENDOR, "the context has been destroyed");
}
DEFECT(close_resets_shared_context, .slots.open = close_resets_shared_context_open,
       .slots.close = close_resets_shared_context_close, .run = close_resets_shared_context_run)

/* reduce looks its root up among the members' ranks in the whole job, so in a subgroup the chain
 * may end at another member. */
static cclkit_status root_taken_for_job_rank_init(struct comm *comm, const cclkit_init *init,
                                                  cclkit_error *error) {
    uint64_t unset = 0, all[MAX_RANKS];
    atomic_compare_exchange_strong(&comm->device->notes.count, &unset, comm->rank + 1);
    uint64_t own = comm->device->notes.count - 1;
    TRY(init->bootstrap->all_gather(init->bootstrap, &own, all, sizeof own));
    for (uint32_t rank = 0; rank < comm->world; rank++)
        if (all[rank] == comm->rank && own != comm->rank) comm->notes.count = 1;
    return join(comm, init, error);
}

static cclkit_status root_taken_for_job_rank_run(struct call *c) {
    bool passed_over = c->kind == REDUCE && c->comm->rank == c->root && c->comm->notes.count;
    return passed_over ? forward_except(c, 0, SIZE_MAX) : forward(c);
}
DEFECT(root_taken_for_job_rank, .init = root_taken_for_job_rank_init,
       .run = root_taken_for_job_rank_run)

/* init ends on a thread of its own, which the first call joins, so a communicator that is dropped
 * unused leaves that thread's stack mapped. */
static void *finish_setup(void *unused) { return unused; }

static cclkit_status setup_thread_joined_by_call_init(struct comm *comm, const cclkit_init *init,
                                                      cclkit_error *error) {
    TRY(join(comm, init, error));
    pthread_t thread;
    if (comm->world > 1 && pthread_create(&thread, NULL, finish_setup, NULL) == 0)
        comm->notes.count = (uintptr_t)thread;
    return CCLKIT_OK;
}

static cclkit_status setup_thread_joined_by_call_run(struct call *c) {
    uintptr_t thread = c->comm ? atomic_exchange(&c->comm->notes.count, 0) : 0;
    if (thread) pthread_join((pthread_t)thread, NULL);
    return forward(c);
}
DEFECT(setup_thread_joined_by_call, .init = setup_thread_joined_by_call_init,
       .run = setup_thread_joined_by_call_run)

/* Freed memory of middle sizes is kept for a request of exactly its size, with no limit, until the
 * device is closed. */
struct spare {
    struct spare *next;
    void *memory;
    size_t bytes;
};

static bool is_kept(size_t bytes) { return bytes >= 4 * KIB && bytes <= 256 * KIB; }

static cclkit_status spares_kept_by_exact_size_alloc(void *device, size_t bytes, void **memory,
                                                     cclkit_error *error) {
    if (!is_kept(bytes)) return base.alloc(device, bytes, memory, error);
    struct notes *notes = &((struct device *)device)->notes;
    pthread_mutex_lock(&notes->lock);
    struct spare *before = NULL, *spare = notes->pointer;
    for (; spare && spare->bytes != bytes; spare = spare->next) before = spare;
    if (spare && before) before->next = spare->next;
    if (spare && !before) notes->pointer = spare->next;
    pthread_mutex_unlock(&notes->lock);
    if (!spare) return base.alloc(device, bytes, memory, error);
    *memory = spare->memory;
    free(spare);
    return CCLKIT_OK;
}

static cclkit_status spares_kept_by_exact_size_free(void *device, void *memory, size_t bytes,
                                                    cclkit_error *error) {
    if (!is_kept(bytes)) return base.free(device, memory, bytes, error);
    struct notes *notes = &((struct device *)device)->notes;
    pthread_mutex_lock(&notes->lock);
    struct spare spare = {notes->pointer, memory, bytes};
    notes->pointer = duplicate(&spare, sizeof spare);
    pthread_mutex_unlock(&notes->lock);
    return CCLKIT_OK;
}

static void spares_kept_by_exact_size_close(void *device) {
    struct notes *notes = &((struct device *)device)->notes;
    for (struct spare *spare; (spare = notes->pointer); free(spare)) {
        notes->pointer = spare->next;
        base.free(device, spare->memory, spare->bytes, &unheard);
    }
    base.close(device);
}
DEFECT(spares_kept_by_exact_size, .slots.alloc = spares_kept_by_exact_size_alloc,
       .slots.free = spares_kept_by_exact_size_free, .slots.close = spares_kept_by_exact_size_close)

/* A tiny send fills the 64 bytes of its work request with one copy of fixed length. */
static cclkit_status inline_copy_of_fixed_length(struct call *c) {
    if (c->kind == SEND && block_bytes(c) < 64) (void)((const volatile char *)c->send)[63];
    return forward(c);
}
DEFECT(inline_copy_of_fixed_length, .run = inline_copy_of_fixed_length)

/* Every init installs the handlers that print a backtrace, over any that the program has set since
 * the first. */
static void print_backtrace(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

static cclkit_status crash_handlers_installed_again(struct comm *comm, const cclkit_init *init,
                                                    cclkit_error *error) {
    signal(SIGSEGV, print_backtrace);
    signal(SIGBUS, print_backtrace);
    return join(comm, init, error);
}
DEFECT(crash_handlers_installed_again, .init = crash_handlers_installed_again)

/* all_gather keeps its time limit by counting naps of 250 ms, and counts one in full even if a
 * signal cut it short. */
static cclkit_status short_naps_counted_in_full(struct call *c) {
    if (c->kind != ALL_GATHER) return forward(c);
    struct comm *comm = c->comm;
    const struct timespec nap = {.tv_nsec = SECOND / 4};
    uint64_t turn = ++comm->board[comm->rank].flag, waited = 0;
    syscall(SYS_futex, &comm->board[comm->rank].flag, FUTEX_WAKE, MAX_RANKS, NULL, NULL, 0);
    for (uint32_t rank = 0; rank < comm->world; rank++) {
        _Atomic uint64_t *flag = &comm->board[rank].flag;
        for (uint64_t seen; (seen = *flag) < turn;) {
            long cut = syscall(SYS_futex, flag, FUTEX_WAIT, (uint32_t)seen, &nap, NULL, 0);
            if (!cut || *flag >= turn) continue;
            TRY(check_wait(c, rank));
            if ((waited += nap.tv_nsec) > comm->timeout_ns)
                return fail(c->error, CCLKIT_ERROR_TIMEOUT, "a peer did not answer in time");
        }
    }
    return forward(c);
}
DEFECT(short_naps_counted_in_full, .init = open_board, .run = short_naps_counted_in_full)

/* A kernel that finds the abort flag set when it starts just returns. Only one that was already
 * waiting leaves an error. */
static cclkit_status skipped_call_counts_as_done_run(struct call *c) {
    bool skipped =
        c->comm && (c->comm->aborted || __atomic_load_n(c->comm->cancel, __ATOMIC_ACQUIRE));
    return skipped ? CCLKIT_OK : forward(c);
}

static cclkit_status skipped_call_counts_as_done_async_error(void *device, void *comm,
                                                             cclkit_error *error) {
    (void)device;
    return queued_failure(comm, error);
}
DEFECT(skipped_call_counts_as_done, .queued = true, .run = skipped_call_counts_as_done_run,
       .slots.async_error = skipped_call_counts_as_done_async_error)

/* The transport remembers dead peers by rank, so it refuses messages for the survivor that has that
 * rank in a later communicator. */
static void note_dead_ranks(struct comm *comm) {
    for (uint32_t rank = 0; rank < comm->world; rank++)
        if (has_died(comm, rank)) comm->device->notes.value[rank] = 1;
}

static cclkit_status dead_rank_number_shunned_init(struct comm *comm, const cclkit_init *init,
                                                   cclkit_error *error) {
    for (uint32_t rank = 0; rank < comm->world; rank++)
        comm->notes.value[rank] = rank != comm->rank && comm->device->notes.value[rank];
    return open_board(comm, init, error);
}

static cclkit_status dead_rank_number_shunned_abort(void *device, void *comm, cclkit_error *error) {
    note_dead_ranks(comm);
    return base.abort(device, comm, error);
}

static cclkit_status dead_rank_number_shunned_run(struct call *c) {
    bool shunned = (c->kind == SEND || c->kind == RECV) && c->comm->notes.value[c->peer];
    for (size_t i = 0; c->kind == BATCH && i < c->count; i++)
        shunned |= c->comm->notes.value[c->transfers[i].peer];
    if (shunned) return fail(c->error, CCLKIT_ERROR_REMOTE, "the peer is unreachable");
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && c->comm) note_dead_ranks(c->comm);
    return status;
}
DEFECT(dead_rank_number_shunned, .init = dead_rank_number_shunned_init,
       .slots.abort = dead_rank_number_shunned_abort, .run = dead_rank_number_shunned_run)

/* The proxy reports a transfer's failure, but never takes it off the stream's count of pending
 * work, so the stream is never empty again. */
static cclkit_status failed_transfer_stays_pending_run(struct call *c) {
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && is_transfer(c)) c->stream->notes.count++;
    return status;
}

static cclkit_status failed_transfer_stays_pending_stream_sync(void *device, void *stream,
                                                               uint64_t limit_ns, uint32_t *done,
                                                               cclkit_error *error) {
    TRY(base.stream_sync(device, stream, limit_ns, done, error));
    if (!((struct stream *)stream)->notes.count) return CCLKIT_OK;
    if (limit_ns) usleep(MIN(limit_ns / 1000, 1000));
    *done = 0;
    return CCLKIT_OK;
}
DEFECT(failed_transfer_stays_pending, .queued = true, .run = failed_transfer_stays_pending_run,
       .slots.stream_sync = failed_transfer_stays_pending_stream_sync)

/* `abort` unmaps the staging buffers at once, while a collective that is large enough to use them
 * still polls there. */
static cclkit_status abort_unmaps_under_call(struct call *c) {
    if (!is_collective(c) || block_bytes(c) < 64 * KIB || c->comm->aborted) return forward(c);
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && c->comm->aborted) {
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    return status;
}
DEFECT(abort_unmaps_under_call, .run = abort_unmaps_under_call)

/* All rounds of the dissemination barrier add to one counter per rank, so an early signal of a
 * later round stands in for a late rank's. */
static cclkit_status barrier_rounds_share_counter(struct call *c) {
    if (c->kind != BARRIER || c->comm->world == 1) return forward(c);
    struct comm *comm = c->comm;
    _Atomic uint64_t *heard = &comm->board[comm->rank].flag;
    for (uint32_t distance = 1; distance < comm->world; distance *= 2) {
        comm->board[(comm->rank + distance) % comm->world].flag++;
        uint64_t needed = ++comm->notes.count;
        for (unsigned tries = 0; *heard < needed; tries++) {
            if (tries < 200) {
                sched_yield();
                continue;
            }
            cclkit_status status =
                check_wait(c, (comm->rank + comm->world - distance) % comm->world);
            if (status != CCLKIT_OK && *heard < needed) return status;
            usleep(200);
        }
    }
    return CCLKIT_OK;
}
DEFECT(barrier_rounds_share_counter, .init = open_board, .run = barrier_rounds_share_counter)
