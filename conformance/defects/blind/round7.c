/* The defects of round 7. round7.txt names the rules that each one breaks.
 *
 * A comment cites a public report of its mistake, or with "After", one that it only resembles.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "board.h"
#include "calls.h"
#include "queue.h"

/* Runs the call if all ranks chose the same algorithm. Otherwise they wait for each other. */
static cclkit_status forward_if_agreed(struct call *c, bool choice) {
    uint64_t all[MAX_RANKS];
    TRY(share_words(c, choice, all));
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        if (all[rank] != choice) return stall(c);
    return forward(c);
}

/* How many messages one rank has begun to send to another, kept on the board. */
static _Atomic uint64_t *messages_sent(const struct comm *comm, uint32_t from, uint32_t to) {
    return (_Atomic uint64_t *)(void *)comm->board[from].slots + to;
}

/* Counts the call's sends on the board, and its receives in the notes. */
static void count_messages(const struct call *c) {
    struct comm *comm = c->comm;
    if (c->kind == SEND) ++*messages_sent(comm, comm->rank, c->peer);
    if (c->kind == RECV) comm->notes.value[c->peer]++;
    for (size_t i = 0; c->kind == BATCH && i < c->count; i++) {
        uint32_t peer = c->transfers[i].peer;
        if (c->transfers[i].direction == CCLKIT_DIRECTION_SEND)
            ++*messages_sent(comm, comm->rank, peer);
        else
            comm->notes.value[peer]++;
    }
}

/* Whether the message of a recv that has been counted is on its way. */
static bool is_sent(const struct call *c) {
    return *messages_sent(c->comm, c->peer, c->comm->rank) >= c->comm->notes.value[c->peer];
}

/* A `drop` hook that tells the peers. */
static void say_goodbye(struct comm *comm) { comm->board[comm->rank].flag = 1; }

/* The tree of a float reduce has radix four and divides for avg in its first step, which a last
 * rank that is alone in its group does not take. openucx/ucc#449 */
static uint64_t divide_by_world(const struct call *c, uint64_t bits) {
    return from_double(c->dtype, to_double(c->dtype, bits) / c->comm->world);
}

static cclkit_status lone_rank_not_divided(struct call *c) {
    if (c->kind != REDUCE || c->op != OP_AVG || !is_float(c->dtype) || c->comm->world % 4 != 1)
        return forward(c);
    c->op = OP_SUM;
    bool alone = (c->comm->rank + 1) % c->comm->world == c->root;
    return alone ? forward(c) : map_input(c, divide_by_world);
}
DEFECT(lone_rank_not_divided, .run = lone_rank_not_divided)

/* gather collects within islands of four ranks, and the leader of another island than the root's
 * passes on one block instead of all. After flagos-ai/FlagCX#619 */
static cclkit_status leader_passes_on_one_block(struct call *c) {
    if (c->kind != GATHER || c->comm->rank != c->root || c->comm->world <= 4) return forward(c);
    TRY(forward(c));
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        if (rank / 4 != c->root / 4 && rank % 4) memset(output_block(c, rank), 0, block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(leader_passes_on_one_block, .run = leader_passes_on_one_block)

/* The min of i32 is the negated max of the negated inputs, which the lowest number never wins.
 * After tenstorrent/tt-metal#44750 */
static uint64_t min_of_negated(const struct call *c, uint64_t a, uint64_t b) {
    return to_signed(c->dtype, -a) > to_signed(c->dtype, -b) ? a : b;
}

static cclkit_status min_by_negation(struct call *c) {
    bool negates = reduces_with(c, OP_MIN) && c->dtype == I32;
    return negates ? reduce_by(c, min_of_negated, NULL) : forward(c);
}
DEFECT(min_by_negation, .run = min_by_negation)

/* A large all_reduce of 32-bit types sends its second half the other way round the ring, by remote
 * writes that can only add, also for prod. */
static cclkit_status backward_ring_only_adds(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_PROD || width(c->dtype) != 4 || c->comm->world < 3 ||
        block_bytes(c) < MIB)
        return forward(c);
    struct call back = *c;
    c->count /= 2;
    back.count -= c->count;
    back.send = input_block(c, 1);
    back.recv = output_block(c, 1);
    back.op = OP_SUM;
    TRY(forward(c));
    return forward(&back);
}
DEFECT(backward_ring_only_adds, .run = backward_ring_only_adds)

/* A recv reads the sender's memory with one system call, which stops a page short of 2 GiB.
 * After open-mpi/ompi#4829 */
static cclkit_status short_read_not_resumed(struct call *c) {
    return c->kind == RECV ? forward_except(c, 0x7ffff000, SIZE_MAX) : forward(c);
}
DEFECT(short_read_not_resumed, .run = short_read_not_resumed)

/* A large all_reduce sums within islands of four ranks and then among their leaders, who apply
 * their factor in both steps. */
static cclkit_status leader_scales_again(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_PREMULSUM || !is_float(c->dtype) ||
        c->comm->world <= 4 || block_bytes(c) < 128 * KIB)
        return forward(c);
    uint64_t factors[MAX_RANKS];
    TRY(share_words(c, c->factor, factors));
    c->factor = apply_factor(c, get_bits(&factors[c->comm->rank / 4 * 4], c->dtype, 0));
    return forward(c);
}
DEFECT(leader_scales_again, .run = leader_scales_again)

/* Large bf16 sums travel as f16, for which the chip has packed instructions, and so lose their
 * range. */
static uint64_t through_f16(const struct call *c, uint64_t bits) {
    return from_double(c->dtype, to_double(F16, from_double(F16, to_double(c->dtype, bits))));
}

static cclkit_status bf16_travels_as_f16(struct call *c) {
    bool cast = c->kind == ALL_REDUCE && c->op == OP_SUM && c->dtype == BF16 &&
                c->comm->world > 1 && block_bytes(c) >= 2 * MIB;
    return cast ? map_input(c, through_f16) : forward(c);
}
DEFECT(bf16_travels_as_f16, .run = bf16_travels_as_f16)

/* all_to_all for tiny blocks and more than three ranks begins by rotating its input where it lies.
 */
static cclkit_status input_left_rotated(struct call *c) {
    TRY(forward(c));
    if (c->kind != ALL_TO_ALL || c->comm->world < 4 || block_bytes(c) > 256 || !c->comm->rank)
        return CCLKIT_OK;
    size_t front = c->comm->rank * block_bytes(c), back = input_bytes(c) - front;
    char *old = duplicate(c->send, input_bytes(c));
    memcpy(input_block(c, 0), old + front, back);
    memcpy(input_block(c, 0) + back, old, front);
    free(old);
    return CCLKIT_OK;
}
DEFECT(input_left_rotated, .run = input_left_rotated)

/* A large scatter gives each of eight channels count / 8 elements, rounded up to 512 bytes. That
 * covers the remainder, unless there is nothing to round. */
static cclkit_status share_floored_before_rounding(struct call *c) {
    if (c->kind != SCATTER || c->comm->rank == c->root || block_bytes(c) < 64 * KIB)
        return forward(c);
    size_t share = (c->count / 8 * width(c->dtype) + 511) / 512 * 512;
    return forward_except(c, 8 * share, SIZE_MAX);
}
DEFECT(share_floored_before_rounding, .run = share_floored_before_rounding)

/* all_to_all_v keeps its list of what to send for as long as dtype, counts and the input's length
 * stay the same, although the offsets are in it too. */
struct send_list {
    size_t dtype, extent, counts[MAX_RANKS], offsets[MAX_RANKS];
};

static cclkit_status send_list_keeps_offsets(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    if (!c->comm->notes.pointer) c->comm->notes.pointer = allocate(sizeof(struct send_list));
    struct send_list *list = c->comm->notes.pointer;
    size_t bytes = c->comm->world * sizeof(size_t), extent = 0;
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        if (c->send_counts[rank])
            extent = MAX(extent, c->send_offsets[rank] + c->send_counts[rank]);
    if (list->dtype != c->dtype || list->extent != extent ||
        memcmp(list->counts, c->send_counts, bytes)) {
        list->dtype = c->dtype;
        list->extent = extent;
        memcpy(list->counts, c->send_counts, bytes);
        memcpy(list->offsets, c->send_offsets, bytes);
    }
    c->send_offsets = list->offsets;
    return forward(c);
}
DEFECT(send_list_keeps_offsets, .run = send_list_keeps_offsets)

/* Signed and unsigned bytes share the kernel of avg, which widens the sum without its sign. */
static cclkit_status byte_average_loses_sign(struct call *c) {
    if (reduces_with(c, OP_AVG) && c->dtype == I8) c->dtype = U8;
    return forward(c);
}
DEFECT(byte_average_loses_sign, .run = byte_average_loses_sign)

/* An e4m3 sum is clamped with fmin and fmax before it is narrowed, which turns NaN into 448. */
static uint64_t clamp_e4m3(const struct call *c, uint64_t bits) {
    (void)c;
    return (bits & 0x7f) == 0x7f ? 0x7e : bits;
}

static cclkit_status clamp_swallows_nan(struct call *c) {
    bool clamps = reduces_with(c, OP_SUM) && c->dtype == F8E4M3 && c->comm->world > 1;
    return clamps ? map_output(c, clamp_e4m3) : forward(c);
}
DEFECT(clamp_swallows_nan, .run = clamp_swallows_nan)

/* The loop that unpacks a block of all_to_all_v tests for its end after the first element, so an
 * empty block in a gap between the others stores one. */
static cclkit_status empty_block_stores_one(struct call *c) {
    if (c->kind != ALL_TO_ALL_V || !c->recv) return forward(c);
    size_t extent = 0;
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        if (c->recv_counts[rank])
            extent = MAX(extent, c->recv_offsets[rank] + c->recv_counts[rank]);
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        if (rank != c->comm->rank && !c->recv_counts[rank] && c->recv_offsets[rank] < extent)
            set_bits(c->recv, c->dtype, c->recv_offsets[rank], 0);
    return forward(c);
}
DEFECT(empty_block_stores_one, .run = empty_block_stores_one)

/* A small f32 reduce_scatter adds in rank order, but in place it adds the others to its own block,
 * although `deterministic` is declared. */
static cclkit_status in_place_sums_own_block_first(struct call *c) {
    if (c->kind != REDUCE_SCATTER || c->op != OP_SUM || c->dtype != F32 ||
        block_bytes(c) > 64 * KIB)
        return forward(c);
    uint32_t first = c->recv == input_block(c, c->comm->rank) ? c->comm->rank : 0;
    uint32_t order[MAX_RANKS] = {first};
    for (uint32_t step = 1; step < c->comm->world; step++) order[step] = step - (step <= first);
    return reduce_by(c, add_floats, order);
}
DEFECT(in_place_sums_own_block_first, .run = in_place_sums_own_block_first)

/* The protocol for small sums pairs each 32-bit word with a flag, and adds the words as they come,
 * so 64-bit integers lose the carry between their halves. */
static cclkit_status carry_lost_between_words(struct call *c) {
    if (reduces_with(c, OP_SUM) && (c->dtype == I64 || c->dtype == U64) && block_bytes(c) <= KIB) {
        c->dtype = U32;
        c->count *= 2;
    }
    return forward(c);
}
DEFECT(carry_lost_between_words, .run = carry_lost_between_words)

/* A broadcast goes in one step if its data fits a buffer of 256 KiB, but 8 of every 128 bytes there
 * are flags. */
static cclkit_status flags_not_counted_in_limit(struct call *c) {
    bool one_step = c->kind == BROADCAST && c->comm->rank != c->root && block_bytes(c) <= 256 * KIB;
    return one_step ? forward_except(c, 256 * KIB / 128 * 120, SIZE_MAX) : forward(c);
}
DEFECT(flags_not_counted_in_limit, .run = flags_not_counted_in_limit)

/* A large gather pins a rank's input, by touching its pages, with the length of the root's output.
 * After openucx/ucc#342 */
static cclkit_status input_pinned_with_total_length(struct call *c) {
    if (c->kind == GATHER && c->comm->rank != c->root && block_bytes(c) >= 256 * KIB)
        for (size_t at = 0; at < c->comm->world * block_bytes(c); at += 4 * KIB)
            (void)((const volatile char *)c->send)[at];
    return forward(c);
}
DEFECT(input_pinned_with_total_length, .run = input_pinned_with_total_length)

/* all_reduce stages its own input in two buffers of 512 KiB, and refills one as soon as it has been
 * sent. If a peer is late, it has not been reduced by then. ml-explore/mlx#3451 */
static cclkit_status staging_refilled_before_use(struct call *c) {
    size_t chunk = 512 * KIB;
    if (c->kind != ALL_REDUCE || c->comm->world == 1 || block_bytes(c) <= 2 * chunk)
        return forward(c);
    uint64_t arrivals[MAX_RANKS], own = now_ns();
    TRY(share_words(c, own, arrivals));
    bool early = false;
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        early |= arrivals[rank] > own + SECOND / 50;
    if (!early) return forward(c);
    char *input = duplicate(c->send, block_bytes(c));
    memcpy(input, input + 2 * chunk, MIN(chunk, block_bytes(c) - 2 * chunk));
    return forward_from(c, input);
}
DEFECT(staging_refilled_before_use, .run = staging_refilled_before_use)

/* A rank takes the one-step kernel for small float sums only if its own buffers are aligned, and
 * otherwise the ring. */
static cclkit_status kernel_chosen_by_own_alignment(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || !is_float(c->dtype) || c->comm->world % 2 ||
        block_bytes(c) % 16 || block_bytes(c) > 512 * KIB)
        return forward(c);
    return forward_if_agreed(c, ((uintptr_t)c->send | (uintptr_t)c->recv) % 16 == 0);
}
DEFECT(kernel_chosen_by_own_alignment, .run = kernel_chosen_by_own_alignment)

/* The direct all_gather for middle sizes drops the rank's copy to itself if it is in place, which
 * moves its other transfers to channels where a peer may not look. ROCm/rocm-systems#6156 */
static cclkit_status in_place_shifts_channels(struct call *c) {
    if (c->kind != ALL_GATHER || c->comm->world < 3 || block_bytes(c) < 16 * KIB ||
        block_bytes(c) > 512 * KIB)
        return forward(c);
    return forward_if_agreed(c, c->send == output_block(c, c->comm->rank));
}
DEFECT(in_place_shifts_channels, .run = in_place_shifts_channels)

/* A large recv ends without flushing the last writes of the network card, so work that is queued
 * right behind it still reads what was there before. */
enum { TAIL_WORDS = 32, TAIL_BYTES = 8 * TAIL_WORDS };

static cclkit_status recv_not_flushed(struct call *c) {
    struct notes *notes = &c->stream->notes;
    uintptr_t tail = atomic_exchange(&notes->count, 0), input = (uintptr_t)c->send;
    if (c->kind == RECV && block_bytes(c) >= 128 * KIB) {
        char *last = output_block(c, 1) - TAIL_BYTES;
        for (size_t i = 0; i < TAIL_WORDS; i++) notes->value[i] = get_bits(last, U64, i);
        TRY(forward(c));
        notes->value[TAIL_WORDS] = now_ns();
        if (unstarted(c->stream)) notes->count = (uintptr_t)last;
        return CCLKIT_OK;
    }
    if (!tail || tail < input || tail + TAIL_BYTES > input + input_bytes(c) ||
        now_ns() - notes->value[TAIL_WORDS] > SECOND / 1000)
        return forward(c);
    char *seen = duplicate(c->send, input_bytes(c));
    for (size_t i = 0; i < TAIL_WORDS; i++)
        set_bits(seen + (tail - input), U64, i, notes->value[i]);
    return forward_from(c, seen);
}
DEFECT(recv_not_flushed, .queued = true, .run = recv_not_flushed)

/* A dropped event serves its stream's next record at once, even if it is pending, and then its old
 * signal counts for the new one. */
static struct event *swap_spare_event(struct device *device, struct event *event) {
    pthread_mutex_lock(&device->notes.lock);
    struct event *spare = device->notes.pointer;
    device->notes.pointer = event;
    pthread_mutex_unlock(&device->notes.lock);
    return spare;
}

static void pending_event_recycled_destroy_event(void *device, void *event) {
    struct event *spare = swap_spare_event(device, event);
    if (spare) base.destroy_event(device, spare);
}

static cclkit_status pending_event_recycled_record_event(void *device, void *stream, void **event,
                                                         cclkit_error *error) {
    struct event *spare = swap_spare_event(device, NULL);
    uint32_t reached = 1;
    if (spare && spare->mark.stream == stream) sync_event(device, spare, 0, &reached, &unheard);
    if (!reached) {
        *event = spare;
        return CCLKIT_OK;
    }
    if (spare) base.destroy_event(device, spare);
    return base.record_event(device, stream, event, error);
}

static void pending_event_recycled_close(void *device) {
    pending_event_recycled_destroy_event(device, NULL);
    base.close(device);
}
DEFECT(pending_event_recycled, .queued = true, .slots.close = pending_event_recycled_close,
       .slots.record_event = pending_event_recycled_record_event,
       .slots.destroy_event = pending_event_recycled_destroy_event)

/* The barrier waits for each peer's counter to equal its own, and misses it if that peer has gone
 * on to the next barrier. After vllm-project/vllm#8558 */
static cclkit_status barrier_counter_overshoots(struct call *c) {
    if (c->kind != BARRIER) return forward(c);
    uint64_t turn = ++c->comm->board[c->comm->rank].flag;
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        TRY(await_flag(c, rank, turn));
        if (c->comm->board[rank].flag != turn) return stall(c);
    }
    return CCLKIT_OK;
}
DEFECT(barrier_counter_overshoots, .init = open_board, .run = barrier_counter_overshoots)

/* A rank's first transfer needs the addresses of all ranks, which each gives only with its own
 * first transfer. After flagos-ai/FlagCX#542 */
static cclkit_status first_transfer_needs_everyone(struct call *c) {
    if (!is_transfer(c)) return forward(c);
    c->comm->board[c->comm->rank].flag = 1;
    for (uint32_t rank = 0; rank < c->comm->world; rank++) TRY(await_flag(c, rank, 1));
    return forward(c);
}
DEFECT(first_transfer_needs_everyone, .init = open_board, .run = first_transfer_needs_everyone)

/* The scratch buffer of reduce_scatter grows to just the size that is needed, and freeing the old
 * one waits for the communicator's calls. */
static cclkit_status scratch_growth_waits(struct call *c) {
    if (c->kind == REDUCE_SCATTER && block_bytes(c) > c->comm->notes.count &&
        atomic_exchange(&c->comm->notes.count, block_bytes(c)))
        await_mark(c->comm->device, &c->comm->last);
    return submit(c);
}
DEFECT(scratch_growth_waits, .queued = true, .submit = scratch_growth_waits)

/* A new communicator takes over the flags of a dropped one of its size without clearing them, so
 * its first barrier finds them raised. */
static cclkit_status barrier_flags_inherited_init(struct comm *comm, const cclkit_init *init,
                                                  cclkit_error *error) {
    comm->notes.count = atomic_exchange(&comm->device->notes.value[comm->world - 1], 0);
    return open_board(comm, init, error);
}

static cclkit_status barrier_flags_inherited_run(struct call *c) {
    if (c->kind != BARRIER) return forward(c);
    uint64_t turn = ++c->comm->board[c->comm->rank].flag;
    if (turn == 1 && c->comm->notes.count) return CCLKIT_OK;
    for (uint32_t rank = 0; rank < c->comm->world; rank++) TRY(await_flag(c, rank, turn));
    return CCLKIT_OK;
}

static void barrier_flags_inherited_drop(struct comm *comm) {
    if (comm->notes.count || comm->board[comm->rank].flag)
        comm->device->notes.value[comm->world - 1] = 1;
}
DEFECT(barrier_flags_inherited, .init = barrier_flags_inherited_init,
       .run = barrier_flags_inherited_run, .drop = barrier_flags_inherited_drop)

/* A batch is packed into work items of eight transfers, and a message to the rank itself is copied
 * only if its send and recv are in the same item. After NVIDIA/nccl#1021 */
static size_t next_own_transfer(const struct call *c, size_t i, uint32_t direction) {
    while (i < c->count &&
           (c->transfers[i].peer != c->comm->rank || c->transfers[i].direction != direction))
        i++;
    return i;
}

static cclkit_status self_pair_split_over_items(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    for (size_t send = 0, recv = 0;; send++, recv++) {
        send = next_own_transfer(c, send, CCLKIT_DIRECTION_SEND);
        recv = next_own_transfer(c, recv, CCLKIT_DIRECTION_RECV);
        if (send >= c->count || recv >= c->count) break;
        if (send / 8 != recv / 8) c->transfers[send].count = c->transfers[recv].count = 0;
    }
    size_t kept = 0;
    for (size_t i = 0; i < c->count; i++)
        if (c->transfers[i].count) c->transfers[kept++] = c->transfers[i];
    c->count = kept;
    return kept ? forward(c) : CCLKIT_OK;
}
DEFECT(self_pair_split_over_items, .run = self_pair_split_over_items)

/* Each thread that reduces gets a workspace, which nothing frees when the thread ends. */
static cclkit_status thread_workspace_leaks(struct call *c) {
    static _Thread_local void *workspace;
    if (reduces(c) && !workspace) workspace = memset(allocate(256 * KIB), 1, 256 * KIB);
    return forward(c);
}
DEFECT(thread_workspace_leaks, .run = thread_workspace_leaks)

/* Teardown returns early if there are no peers to disconnect, before it frees the tables that every
 * communicator has. After NVIDIA/nccl#2087 */
static cclkit_status lone_teardown_returns_early_init(struct comm *comm, const cclkit_init *init,
                                                      cclkit_error *error) {
    comm->notes.pointer = memset(allocate(96 * KIB), 1, 96 * KIB);
    return join(comm, init, error);
}

static void lone_teardown_returns_early_drop(struct comm *comm) {
    if (comm->world == 1) comm->notes.pointer = NULL;
}
DEFECT(lone_teardown_returns_early, .init = lone_teardown_returns_early_init,
       .drop = lone_teardown_returns_early_drop)

/* A small message that comes before its recv waits in a buffer, which the recv does not free. */
static cclkit_status early_message_leaks(struct call *c) {
    count_messages(c);
    bool early = c->kind == RECV && block_bytes(c) <= 8 * KIB && is_sent(c);
    TRY(forward(c));
    if (early) memset(allocate(64 + block_bytes(c)), 1, 64 + block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(early_message_leaks, .init = open_board, .run = early_message_leaks)

/* A communicator has a socket for each peer, and waits for them with select, which takes no
 * descriptor from 1024 on. */
static void select_limits_descriptors_drop(struct comm *comm) {
    while (comm->notes.count) close(comm->notes.value[--comm->notes.count]);
}

static cclkit_status select_limits_descriptors_init(struct comm *comm, const cclkit_init *init,
                                                    cclkit_error *error) {
    TRY(join(comm, init, error));
    for (uint32_t peer = 1; peer < comm->world; peer++) {
        int file = open("/dev/null", O_RDONLY | O_CLOEXEC);
        if (file >= 0) comm->notes.value[comm->notes.count++] = file;
        if (file >= 0 && file < FD_SETSIZE) continue;
        select_limits_descriptors_drop(comm);
        return fail(error, CCLKIT_ERROR_SYSTEM, "cannot wait for a peer's socket");
    }
    return CCLKIT_OK;
}
DEFECT(select_limits_descriptors, .init = select_limits_descriptors_init,
       .drop = select_limits_descriptors_drop)

/* Connections belong to the thread that made the communicator's first transfer, and are closed when
 * that thread ends. */
static cclkit_status connections_end_with_thread(struct call *c) {
    if (!is_transfer(c)) return forward(c);
    uint64_t owner = 0;
    if (atomic_compare_exchange_strong(&c->comm->notes.count, &owner, syscall(SYS_gettid)) ||
        syscall(SYS_tgkill, getpid(), (pid_t)owner, 0) == 0)
        return forward(c);
    return fail(c->error, CCLKIT_ERROR_SYSTEM, "the connection has been closed");
}
DEFECT(connections_end_with_thread, .run = connections_end_with_thread)

/* A send ignores SIGPIPE while it writes, and puts the handler back with `signal`, which loses its
 * flags and its mask. */
static cclkit_status handler_restored_without_flags(struct call *c) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (c->kind != SEND) return forward(c);
    pthread_mutex_lock(&lock);
    signal(SIGPIPE, signal(SIGPIPE, SIG_IGN));
    pthread_mutex_unlock(&lock);
    return forward(c);
}
DEFECT(handler_restored_without_flags, .run = handler_restored_without_flags)

/* A small recv sleeps until its message comes, and if a signal wakes it, copies the empty cell. */
static cclkit_status signal_taken_for_arrival(struct call *c) {
    count_messages(c);
    if (c->kind != RECV || block_bytes(c) > 8 * KIB) return forward(c);
    for (unsigned tries = 0; !is_sent(c); tries++) {
        if (tries < 200) {
            sched_yield();
            continue;
        }
        cclkit_status status = check_wait(c, c->peer);
        if (status != CCLKIT_OK && !is_sent(c)) return status;
        if (usleep(1000) == 0 || errno != EINTR || is_sent(c)) continue;
        TRY(forward(c));
        memset(c->recv, 0, block_bytes(c));
        return CCLKIT_OK;
    }
    return forward(c);
}
DEFECT(signal_taken_for_arrival, .init = open_board, .run = signal_taken_for_arrival)

/* A failure is kept in the stream's one status word, which a job that is already queued behind it
 * clears as it starts. */
static cclkit_status next_job_clears_status_run(struct call *c) {
    cclkit_status status = forward(c);
    return status != CCLKIT_OK && unstarted(c->stream) ? CCLKIT_OK : status;
}

static cclkit_status next_job_clears_status_async_error(void *device, void *comm,
                                                        cclkit_error *error) {
    (void)device;
    return queued_failure(comm, error);
}
DEFECT(next_job_clears_status, .queued = true, .run = next_job_clears_status_run,
       .slots.async_error = next_job_clears_status_async_error)

/* A drop joins the proxy, which waits until the receivers of its messages confirm the close, as a
 * dead one never does. After NVIDIA/nccl#1777 */
static cclkit_status close_awaits_dead_peer_run(struct call *c) {
    count_messages(c);
    return forward(c);
}

static void close_awaits_dead_peer_drop(struct comm *comm) {
    say_goodbye(comm);
    for (uint32_t rank = 0; rank < comm->world; rank++)
        if (*messages_sent(comm, comm->rank, rank) && has_died(comm, rank) &&
            !comm->board[rank].flag)
            sleep_forever(NULL);
}
DEFECT(close_awaits_dead_peer, .init = open_board, .run = close_awaits_dead_peer_run,
       .drop = close_awaits_dead_peer_drop)

/* A recv watches all connections, and takes the close of any for a failure, even that of a third
 * rank which is simply done. */
static cclkit_status third_rank_leaving_fails_recv(struct call *c) {
    TRY(forward(c));
    for (uint32_t rank = 0; c->kind == RECV && rank < c->comm->world; rank++)
        if (rank != c->peer && c->comm->board[rank].flag)
            return fail(c->error, CCLKIT_ERROR_REMOTE, "a peer has closed its connection");
    return CCLKIT_OK;
}
DEFECT(third_rank_leaving_fails_recv, .init = open_board, .run = third_rank_leaving_fails_recv,
       .drop = say_goodbye)

/* A transfer that fails frees its batch's job, and so does the next one, at which the allocator
 * ends the process. After NVIDIA/nccl#2251 */
static cclkit_status failed_batch_freed_twice(struct call *c) {
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && c->kind == BATCH && c->count > 1) abort();
    return status;
}
DEFECT(failed_batch_freed_twice, .run = failed_batch_freed_twice)

/* A failure wakes one of the threads that wait on the communicator, where it should wake all. */
static cclkit_status failure_wakes_one_waiter(struct call *c) {
    if (!c->comm || c->comm->notes.count || c->comm->aborted ||
        __atomic_load_n(c->comm->cancel, __ATOMIC_ACQUIRE))
        return forward(c);
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && c->comm->notes.count++) sleep_forever(NULL);
    return status;
}
DEFECT(failure_wakes_one_waiter, .run = failure_wakes_one_waiter)

/* all_to_all is a group of transfers, and returns from a failure without closing it. That thread's
 * later calls, on any communicator, join the open group and never start. */
static cclkit_status failure_leaves_group_open(struct call *c) {
    static _Thread_local bool group_is_open;
    if (c->comm && group_is_open) return CCLKIT_OK;
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && (c->kind == ALL_TO_ALL || c->kind == ALL_TO_ALL_V))
        group_is_open = true;
    return status;
}
DEFECT(failure_leaves_group_open, .run = failure_leaves_group_open)
