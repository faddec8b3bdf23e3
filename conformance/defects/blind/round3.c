/* The defects of round 3. round3.txt names the rules that each one breaks.
 *
 * A comment cites a public report of its mistake, or with "After", one that it only resembles.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "board.h"
#include "calls.h"
#include "queue.h"

/* Communicators that make transfers share a proxy with no count of users: the first to go stops it.
 */
static cclkit_status drop_stops_shared_proxy_run(struct call *c) {
    if (!is_transfer(c)) return forward(c);
    uint64_t running = c->comm->device->notes.count + 1;
    if (!c->comm->notes.count) c->comm->notes.count = running;
    if (c->comm->notes.count != running)
        return fail(c->error, CCLKIT_ERROR_SYSTEM, "the proxy has stopped");
    return forward(c);
}

static void drop_stops_shared_proxy_drop(struct comm *comm) {
    if (comm->notes.count == comm->device->notes.count + 1) comm->device->notes.count++;
}
DEFECT(drop_stops_shared_proxy, .run = drop_stops_shared_proxy_run,
       .drop = drop_stops_shared_proxy_drop)

/* A message that fits a 64-byte cell is copied out of it in whole 8-byte words. */
static cclkit_status eager_cell_copied_whole(struct call *c) {
    TRY(forward(c));
    if (c->kind == RECV && block_bytes(c) < 64 && (uintptr_t)c->recv % 8 == 0)
        memset(output_block(c, 1), 0, -block_bytes(c) % 8);
    return CCLKIT_OK;
}
DEFECT(eager_cell_copied_whole, .run = eager_cell_copied_whole)

/* In the scatter and all-gather form of a large broadcast, the root skips the second phase, and
 * so an output apart from its input gets only its own slice. */
static cclkit_status root_keeps_only_its_slice(struct call *c) {
    if (c->kind != BROADCAST || c->comm->rank != c->root || c->comm->world < 3 ||
        block_bytes(c) < 512 * KIB)
        return forward(c);
    return forward_except(c, c->count / c->comm->world * width(c->dtype), SIZE_MAX);
}
DEFECT(root_keeps_only_its_slice, .run = root_keeps_only_its_slice)

/* The chain for few ranks and large sizes receives into the root's output, which in place is
 * also its input. open-mpi/ompi#2824 */
static uint64_t add_to_itself(const struct call *c, uint64_t bits) {
    return is_float(c->dtype) ? add_floats(c, bits, bits) : 2 * bits;
}

static cclkit_status chain_reduce_in_place(struct call *c) {
    if (c->kind != REDUCE || c->op != OP_SUM || c->send != c->recv || c->comm->world == 1 ||
        c->comm->world > 4 || block_bytes(c) < 64 * KIB)
        return forward(c);
    memset(c->recv, 0, block_bytes(c));
    return map_output(c, add_to_itself);
}
DEFECT(chain_reduce_in_place, .run = chain_reduce_in_place)

/* Collectives wait for the communicator's previous call on another stream. Transfers do not. */
static cclkit_status transfers_unordered_across_streams_submit(struct call *c) {
    c->unordered = is_transfer(c);
    return submit(c);
}

static cclkit_status transfers_unordered_across_streams_run(struct call *c) {
    if (!c->comm) return forward(c);
    pthread_mutex_lock(&c->comm->notes.lock);
    cclkit_status status = forward(c);
    pthread_mutex_unlock(&c->comm->notes.lock);
    return status;
}
DEFECT(transfers_unordered_across_streams, .queued = true,
       .submit = transfers_unordered_across_streams_submit,
       .run = transfers_unordered_across_streams_run)

/* A dropped communicator's state serves the next one, with its abort flag still set. */
static void recycled_state_stays_aborted_drop(struct comm *comm) {
    comm->device->notes.count = comm->aborted;
}

static cclkit_status recycled_state_stays_aborted_init(struct comm *comm, const cclkit_init *init,
                                                       cclkit_error *error) {
    comm->notes.count = atomic_exchange(&comm->device->notes.count, 0);
    return join(comm, init, error);
}

static cclkit_status recycled_state_stays_aborted_run(struct call *c) {
    if (c->comm && c->comm->notes.count)
        return fail(c->error, CCLKIT_ERROR_CANCELLED, "the communicator was aborted");
    return forward(c);
}
DEFECT(recycled_state_stays_aborted, .drop = recycled_state_stays_aborted_drop,
       .init = recycled_state_stays_aborted_init, .run = recycled_state_stays_aborted_run)

/* The flag of the small all_reduce has 16 bits. When it wraps, cleared slots pass for arrived data.
 */
static cclkit_status flag_wraps_to_zero(struct call *c) {
    if (c->kind != ALL_REDUCE || block_bytes(c) > 4 * KIB || (uint16_t)++c->comm->notes.count)
        return forward(c);
    return forward_patched(c, 0, c->send, block_bytes(c));
}
DEFECT(flag_wraps_to_zero, .run = flag_wraps_to_zero)

/* The root of a reduce adds inputs as they arrive, although `deterministic` is declared. */
static cclkit_status sums_in_arrival_order(struct call *c) {
    if (c->kind != REDUCE || c->op != OP_SUM || !is_float(c->dtype) || c->comm->world < 3)
        return forward(c);
    uint64_t times[MAX_RANKS];
    TRY(share_words(c, now_ns(), times));
    uint32_t order[MAX_RANKS];
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        uint32_t place = rank;
        for (; place && times[order[place - 1]] > times[rank]; place--)
            order[place] = order[place - 1];
        order[place] = rank;
    }
    return reduce_by(c, add_floats, order);
}
DEFECT(sums_in_arrival_order, .run = sums_in_arrival_order)

/* all_to_all_v touches each block to learn its kind of memory, even an empty one at the very end.
 * After uxlfoundation/oneCCL#174 */
static cclkit_status empty_block_probed(struct call *c) {
    if (c->kind != ALL_TO_ALL_V || !c->send) return forward(c);
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        (void)((const volatile char *)c->send)[c->send_offsets[rank] * width(c->dtype)];
    return forward(c);
}
DEFECT(empty_block_probed, .run = empty_block_probed)

/* A batch posts its small transfers before its large ones. That goes unseen if the peer's batch
 * does the same. */
static cclkit_status batch_posts_eager_first(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    size_t posted = 0;
    for (size_t i = 0; i < c->count; i++) {
        cclkit_transfer transfer = c->transfers[i];
        if (transfer.count * width(transfer.dtype) > 8 * KIB) continue;
        memmove(&c->transfers[posted + 1], &c->transfers[posted], (i - posted) * sizeof transfer);
        c->transfers[posted++] = transfer;
    }
    return forward(c);
}
DEFECT(batch_posts_eager_first, .run = batch_posts_eager_first)

/* Teardown puts back the SIGTERM handler that it saw at the first init, over any that came since.
 */
static struct sigaction first_handler;
static void save_handler(void) { sigaction(SIGTERM, NULL, &first_handler); }

static cclkit_status drop_resets_handler_init(struct comm *comm, const cclkit_init *init,
                                              cclkit_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, save_handler);
    return join(comm, init, error);
}

static void drop_resets_handler_drop(struct comm *comm) {
    (void)comm;
    sigaction(SIGTERM, &first_handler, NULL);
}
DEFECT(drop_resets_handler, .init = drop_resets_handler_init, .drop = drop_resets_handler_drop)

/* In the one-step all_reduce for small sizes, each rank adds the others' inputs to its own. */
static cclkit_status one_shot_starts_at_own_rank(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || !is_float(c->dtype) || block_bytes(c) > 2 * KIB)
        return forward(c);
    uint32_t order[MAX_RANKS];
    for (uint32_t i = 0; i < c->comm->world; i++) order[i] = (c->comm->rank + i) % c->comm->world;
    return reduce_by(c, add_floats, order);
}
DEFECT(one_shot_starts_at_own_rank, .run = one_shot_starts_at_own_rank)

/* A small all_gather waits for the peers' data, but not for them to have read its own, which the
 * next one overwrites. After ROCm/aiter#3514 */
static cclkit_status one_shot_lacks_end_barrier(struct call *c) {
    if (c->kind != ALL_GATHER || block_bytes(c) > POST_BYTES) return forward(c);
    struct comm *comm = c->comm;
    memcpy(comm->board[comm->rank].slots[0], c->send, block_bytes(c));
    uint64_t turn = ++comm->board[comm->rank].flag;
    for (uint32_t rank = 0; rank < comm->world; rank++) TRY(await_flag(c, rank, turn));
    for (uint32_t rank = 0; rank < comm->world; rank++)
        memcpy(output_block(c, rank), comm->board[rank].slots[0], block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(one_shot_lacks_end_barrier, .init = open_board, .run = one_shot_lacks_end_barrier)

/* The unrolled loop of reduce_scatter loads its next vector before it tests for the end. */
static cclkit_status pipelined_loop_reads_ahead(struct call *c) {
    if (c->kind == REDUCE_SCATTER && block_bytes(c) >= KIB && block_bytes(c) % 64 == 0)
        (void)*(const volatile char *)input_block(c, c->comm->world);
    return forward(c);
}
DEFECT(pipelined_loop_reads_ahead, .run = pipelined_loop_reads_ahead)

/* The handshake's state is kept per device, so an init that starts during another one spoils it.
 * After pmodels/mpich#1935 */
static cclkit_status init_not_reentrant(struct comm *comm, const cclkit_init *init,
                                        cclkit_error *error) {
    uint64_t ticket = ++comm->device->notes.count;
    TRY(join(comm, init, error));
    if (comm->device->notes.count != ticket)
        return fail(error, CCLKIT_ERROR_INTERNAL, "the handshake has the wrong id");
    return CCLKIT_OK;
}
DEFECT(init_not_reentrant, .init = init_not_reentrant)

/* A broadcast's channel ends at count * (channel + 1) / 32, which is worked out in an int. */
static cclkit_status channel_bounds_overflow(struct call *c) {
    if (c->kind != BROADCAST || c->comm->rank == c->root || c->count <= INT32_MAX / 32)
        return forward(c);
    size_t sound_channels = INT32_MAX / c->count;
    return forward_except(c, c->count * sound_channels / 32 * width(c->dtype), SIZE_MAX);
}
DEFECT(channel_bounds_overflow, .run = channel_bounds_overflow)

/* all_to_all_v finds the rank's block for itself by adding up counts, and not from its offset. */
static cclkit_status own_block_from_packed_offset(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t offsets[MAX_RANKS], *own = &offsets[c->comm->rank];
    memcpy(offsets, c->send_offsets, c->comm->world * sizeof *offsets);
    *own = 0;
    for (uint32_t rank = 0; rank < c->comm->rank; rank++) *own += c->send_counts[rank];
    struct call changed = *c;
    changed.send_offsets = offsets;
    return forward(&changed);
}
DEFECT(own_block_from_packed_offset, .run = own_block_from_packed_offset)

/* The first batch blocks signals so that the thread it starts inherits the mask, and leaves them
 * so. */
static cclkit_status signal_mask_not_restored(struct call *c) {
    if (c->kind == BATCH && c->comm->notes.count++ == 0) {
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGINT);
        sigaddset(&signals, SIGCHLD);
        pthread_sigmask(SIG_BLOCK, &signals, NULL);
    }
    return forward(c);
}
DEFECT(signal_mask_not_restored, .run = signal_mask_not_restored)

/* Sends to the rank itself are kept in a list that grows at its head, so they match backward. */
static bool sends_to_self(const struct call *c, size_t i) {
    return c->transfers[i].peer == c->comm->rank &&
           c->transfers[i].direction == CCLKIT_DIRECTION_SEND;
}

static cclkit_status self_sends_on_a_stack(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    for (size_t low = 0, high = c->count; low + 1 < high;) {
        if (!sends_to_self(c, low)) {
            low++;
        } else if (sends_to_self(c, --high)) {
            cclkit_transfer first = c->transfers[low];
            c->transfers[low++] = c->transfers[high];
            c->transfers[high] = first;
        }
    }
    return forward(c);
}
DEFECT(self_sends_on_a_stack, .run = self_sends_on_a_stack)

/* The root of a small broadcast goes round its eight slots without asking if they have been read.
 */
static cclkit_status broadcast_without_credits(struct call *c) {
    if (c->kind != BROADCAST || block_bytes(c) > POST_BYTES) return forward(c);
    struct post *root = &c->comm->board[c->root];
    uint64_t turn = ++c->comm->notes.value[c->root];
    if (c->comm->rank == c->root) {
        memcpy(root->slots[turn % POST_SLOTS], c->send, block_bytes(c));
        root->flag = turn;
    }
    TRY(await_flag(c, c->root, turn));
    memcpy(c->recv, root->slots[turn % POST_SLOTS], block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(broadcast_without_credits, .init = open_board, .run = broadcast_without_credits)

/* The capabilities list every op for every dtype, but one kernel was left out of the build. */
static cclkit_status declared_kernel_missing(struct call *c) {
    if (c->kind == REDUCE_SCATTER && c->op == OP_PROD && c->dtype == BF16)
        return fail(c->error, CCLKIT_ERROR_UNSUPPORTED, "no kernel for this dtype and op");
    return forward(c);
}
DEFECT(declared_kernel_missing, .run = declared_kernel_missing)

/* The communicators that live on a device at one time share their abort flag. */
static cclkit_status abort_flag_per_device_init(struct comm *comm, const cclkit_init *init,
                                                cclkit_error *error) {
    comm->notes.count = comm->device->notes.count;
    return join(comm, init, error);
}

static cclkit_status abort_flag_per_device_abort(void *device, void *comm, cclkit_error *error) {
    struct notes *shared = &((struct device *)device)->notes;
    if (((struct comm *)comm)->notes.count == shared->count) shared->count++;
    return base.abort(device, comm, error);
}

static cclkit_status abort_flag_per_device_run(struct call *c) {
    if (c->comm && c->comm->notes.count != c->comm->device->notes.count)
        return fail(c->error, CCLKIT_ERROR_CANCELLED, "the communicator was aborted");
    return forward(c);
}
DEFECT(abort_flag_per_device, .init = abort_flag_per_device_init,
       .slots.abort = abort_flag_per_device_abort, .run = abort_flag_per_device_run)

/* `abort` frees buffers that peers have mapped, so it waits until each living one has aborted or
 * dropped the communicator. NVIDIA/nccl#863 */
static cclkit_status abort_waits_for_peers_abort(void *device, void *comm, cclkit_error *error) {
    struct comm *own = comm;
    TRY(base.abort(device, comm, error));
    own->board[own->rank].flag = 1;
    for (uint32_t rank = 0; rank < own->world; rank++)
        while (!own->board[rank].flag && !has_died(own, rank)) usleep(1000);
    return CCLKIT_OK;
}

static void abort_waits_for_peers_drop(struct comm *comm) { comm->board[comm->rank].flag = 1; }
DEFECT(abort_waits_for_peers, .init = open_board, .slots.abort = abort_waits_for_peers_abort,
       .drop = abort_waits_for_peers_drop)

/* From 4 KiB on, bf16 is summed by the chip's own instruction, which takes subnormals for zero. */
static uint64_t flush_bf16(const struct call *c, uint64_t bits) {
    (void)c;
    return bits & 0x7f80 ? bits : bits & 0x8000;
}

static cclkit_status bf16_vector_flushes(struct call *c) {
    bool vector = reduces_with(c, OP_SUM) && c->dtype == BF16 && block_bytes(c) >= 4 * KIB;
    return vector ? map_input(c, flush_bf16) : forward(c);
}
DEFECT(bf16_vector_flushes, .run = bf16_vector_flushes)

/* Rounding to bf16 adds its bias to the chip's NaN, 0x7fffffff, which carries into minus zero. */
static uint64_t carry_out_of_nan(const struct call *c, uint64_t bits) {
    (void)c;
    return (bits & 0x7fff) > 0x7f80 ? 0x8000 : bits;
}

static cclkit_status bf16_rounding_drops_nan(struct call *c) {
    bool rounds = reduces_with(c, OP_SUM) || reduces_with(c, OP_AVG);
    return rounds && c->dtype == BF16 ? map_output(c, carry_out_of_nan) : forward(c);
}
DEFECT(bf16_rounding_drops_nan, .run = bf16_rounding_drops_nan)

/* Live communicators are bits of one 64-bit word, and no limit is declared. */
static cclkit_status communicators_in_one_word_init(struct comm *comm, const cclkit_init *init,
                                                    cclkit_error *error) {
    if (comm->device->notes.count >= 64)
        return fail(error, CCLKIT_ERROR_VENDOR, "no free communicator slot");
    TRY(join(comm, init, error));
    comm->device->notes.count++;
    return CCLKIT_OK;
}

static void communicators_in_one_word_drop(struct comm *comm) { comm->device->notes.count--; }
DEFECT(communicators_in_one_word, .init = communicators_in_one_word_init,
       .drop = communicators_in_one_word_drop)

/* An all_gather in place finds the rank's block at an offset in elements, taken as bytes.
 * After openucx/ucc#153 */
static cclkit_status in_place_gather_offset(struct call *c) {
    if (c->kind != ALL_GATHER || c->send != output_block(c, c->comm->rank) || width(c->dtype) == 1)
        return forward(c);
    return forward_from(c, duplicate((char *)c->recv + c->comm->rank * c->count, block_bytes(c)));
}
DEFECT(in_place_gather_offset, .run = in_place_gather_offset)

/* An all_reduce beyond the 64 MiB staging buffer takes more passes, which all read from offset 0.
 */
static cclkit_status second_pass_rereads_start(struct call *c) {
    size_t pass = 64 * MIB, bytes = block_bytes(c);
    TRY(forward(c));
    if (c->kind != ALL_REDUCE) return CCLKIT_OK;
    for (size_t start = pass; start < bytes; start += pass)
        memcpy((char *)c->recv + start, c->recv, MIN(pass, bytes - start));
    return CCLKIT_OK;
}
DEFECT(second_pass_rereads_start, .run = second_pass_rereads_start)

/* The root of a scatter picks its own block by a rank that the device's first communicator cached.
 */
static cclkit_status rank_of_first_communicator_init(struct comm *comm, const cclkit_init *init,
                                                     cclkit_error *error) {
    if (comm->device->notes.count++ == 0) comm->device->notes.value[0] = comm->rank;
    return join(comm, init, error);
}

static cclkit_status rank_of_first_communicator_run(struct call *c) {
    if (c->kind != SCATTER || c->comm->rank != c->root) return forward(c);
    uint32_t cached = c->comm->device->notes.value[0] % c->comm->world;
    if (cached == c->root) return forward(c);
    return forward_patched(c, 0, input_block(c, cached), block_bytes(c));
}
DEFECT(rank_of_first_communicator, .init = rank_of_first_communicator_init,
       .run = rank_of_first_communicator_run)

/* The vector kernel, used from 32 bytes on, adds with saturation. open-mpi/ompi#8045 */
static uint64_t add_saturating(const struct call *c, uint64_t a, uint64_t b) {
    if (c->dtype == U8) return MIN(a + b, UINT8_MAX);
    int64_t sum = to_signed(I8, a) + to_signed(I8, b);
    return MAX(MIN(sum, INT8_MAX), INT8_MIN);
}

static cclkit_status byte_sum_saturates(struct call *c) {
    if (!reduces_with(c, OP_SUM) || c->dtype > U8 || c->count < 32) return forward(c);
    return reduce_by(c, add_saturating, NULL);
}
DEFECT(byte_sum_saturates, .run = byte_sum_saturates)

/* A large collective reads its peers' buffers where they lie, and faults once their owner is gone.
 * After open-mpi/ompi#12806 */
static cclkit_status dead_peer_raises_sigbus(struct call *c) {
    cclkit_status status = forward(c);
    if (status == CCLKIT_OK || !is_collective(c) || block_bytes(c) < 256 * KIB) return status;
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        if (!has_died(c->comm, rank)) continue;
        signal(SIGBUS, SIG_DFL);
        raise(SIGBUS);
    }
    return status;
}
DEFECT(dead_peer_raises_sigbus, .init = open_board, .run = dead_peer_raises_sigbus)

/* A rank that receives nothing leaves all_to_all_v before it has sent. After open-mpi/ompi#12806 */
static cclkit_status nothing_to_receive_returns(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t incoming = 0, outgoing = 0;
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        incoming += c->recv_counts[rank];
        outgoing += c->send_counts[rank];
    }
    return outgoing && !incoming ? CCLKIT_OK : forward(c);
}
DEFECT(nothing_to_receive_returns, .run = nothing_to_receive_returns)

/* A host that runs 1024 jobs ahead of the device gets an error, where it should wait for room. */
static cclkit_status work_queue_overflows(struct call *c) {
    if (c->comm && unfinished(c->stream) >= 1024)
        return fail(c->error, CCLKIT_ERROR_INTERNAL, "the work queue is full");
    return submit(c);
}
DEFECT(work_queue_overflows, .queued = true, .submit = work_queue_overflows)

/* With one rank, every reduction is taken for a copy. */
static cclkit_status one_rank_skips_factor(struct call *c) {
    if (reduces_with(c, OP_PREMULSUM) && c->comm->world == 1) c->op = OP_SUM;
    return forward(c);
}
DEFECT(one_rank_skips_factor, .run = one_rank_skips_factor)

/* The table of peers is sized from the launcher's WORLD_SIZE, if that is set. */
static cclkit_status peer_table_sized_by_launcher(struct comm *comm, const cclkit_init *init,
                                                  cclkit_error *error) {
    const char *launched = getenv("WORLD_SIZE");
    if (launched && strtoul(launched, NULL, 10) < comm->world)
        return fail(error, CCLKIT_ERROR_INVALID_ARGUMENT, "a peer's rank is out of range");
    return join(comm, init, error);
}
DEFECT(peer_table_sized_by_launcher, .init = peer_table_sized_by_launcher)

/* Only `abort` ends a wait, and it first takes a lock that the waiting collective holds.
 * After NVIDIA/nccl#992 */
static cclkit_status abort_waits_for_call_init(struct comm *comm, const cclkit_init *init,
                                               cclkit_error *error) {
    static const uint32_t never = 0;
    cclkit_init *deaf = duplicate(init, init->size);
    deaf->cancel = &never;
    cclkit_status status = join(comm, deaf, error);
    free(deaf);
    return status;
}

static cclkit_status abort_waits_for_call_run(struct call *c) {
    if (!is_collective(c)) return forward(c);
    pthread_mutex_lock(&c->comm->notes.lock);
    cclkit_status status = forward(c);
    pthread_mutex_unlock(&c->comm->notes.lock);
    return status;
}

static cclkit_status abort_waits_for_call_abort(void *device, void *comm, cclkit_error *error) {
    struct notes *notes = &((struct comm *)comm)->notes;
    pthread_mutex_lock(&notes->lock);
    cclkit_status status = base.abort(device, comm, error);
    pthread_mutex_unlock(&notes->lock);
    return status;
}
DEFECT(abort_waits_for_call, .init = abort_waits_for_call_init, .run = abort_waits_for_call_run,
       .slots.abort = abort_waits_for_call_abort)

/* An event that is dropped before it is reached leaves its descriptor for a sweep that never runs.
 */
static void pending_event_leaks(void *device, void *event) {
    uint32_t done = 0;
    base.event_sync(device, event, 0, &done, &unheard);
    if (!done) (void)!open("/dev/null", O_RDONLY | O_CLOEXEC);
    base.destroy_event(device, event);
}
DEFECT(pending_event_leaks, .queued = true, .slots.destroy_event = pending_event_leaks)

/* The barrier sleeps while a peer is late, and takes a sleep that a signal cut short for an error.
 */
static cclkit_status interrupted_wait_fails(struct call *c) {
    if (c->kind != BARRIER) return forward(c);
    struct comm *comm = c->comm;
    uint64_t turn = ++comm->board[comm->rank].flag;
    for (uint32_t rank = 0; rank < comm->world; rank++) {
        for (unsigned tries = 0; comm->board[rank].flag < turn; tries++) {
            if (tries < 200) {
                sched_yield();
                continue;
            }
            TRY(check_wait(c, rank));
            if (usleep(500)) return fail(c->error, CCLKIT_ERROR_SYSTEM, "interrupted system call");
        }
    }
    return forward(c);
}
DEFECT(interrupted_wait_fails, .init = open_board, .run = interrupted_wait_fails)

/* The vector kernel of reduce_scatter, for aligned outputs from 4 KiB on, stores its last 16 bytes
 * without a mask. */
static cclkit_status last_vector_stored_whole(struct call *c) {
    TRY(forward(c));
    if (c->kind == REDUCE_SCATTER && block_bytes(c) >= 4 * KIB && (uintptr_t)c->recv % 16 == 0)
        memset(output_block(c, 1), 0, -block_bytes(c) % 16);
    return CCLKIT_OK;
}
DEFECT(last_vector_stored_whole, .run = last_vector_stored_whole)

/* The last `close` shuts the runtime down, but it is started only once per process. */
static atomic_uint open_devices;
static atomic_bool runtime_stopped;

static cclkit_status no_open_after_last_close_open(const cclkit_open *request, void **device,
                                                   cclkit_error *error) {
    if (runtime_stopped) return fail(error, CCLKIT_ERROR_VENDOR, "the runtime has been finalized");
    TRY(base.open(request, device, error));
    open_devices++;
    return CCLKIT_OK;
}

static void no_open_after_last_close_close(void *device) {
    base.close(device);
    if (--open_devices == 0) runtime_stopped = true;
}
DEFECT(no_open_after_last_close, .slots.open = no_open_after_last_close_open,
       .slots.close = no_open_after_last_close_close)
