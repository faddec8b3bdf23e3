/* The defects of round 5. round5.txt names the rules that each one breaks.
 *
 * A comment cites a public report of its mistake, or with "After", one that it only resembles.
 */
#include <fcntl.h>
#include <fenv.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "board.h"
#include "calls.h"
#include "queue.h"

/* The pool of 64 KiB slots takes a request by its whole KiB, so one slightly larger overlaps the
 * next slot. */
enum { POOL_SLOTS = 16, POOL_SLOT_BYTES = 64 * KIB };
static _Alignas(4096) char pool[POOL_SLOTS + 1][POOL_SLOT_BYTES];
static atomic_bool pool_taken[POOL_SLOTS];

static cclkit_status size_class_rounds_down_alloc(void *device, size_t bytes, void **memory,
                                                  cclkit_error *error) {
    for (int slot = 0; bytes > 32 * KIB && bytes / KIB <= 64 && slot < POOL_SLOTS; slot++) {
        if (atomic_exchange(&pool_taken[slot], true)) continue;
        *memory = pool[slot];
        return CCLKIT_OK;
    }
    return base.alloc(device, bytes, memory, error);
}

static cclkit_status size_class_rounds_down_free(void *device, void *memory, size_t bytes,
                                                 cclkit_error *error) {
    size_t slot = ((uintptr_t)memory - (uintptr_t)pool) / POOL_SLOT_BYTES;
    if (slot >= POOL_SLOTS) return base.free(device, memory, bytes, error);
    pool_taken[slot] = false;
    return CCLKIT_OK;
}
DEFECT(size_class_rounds_down, .slots.alloc = size_class_rounds_down_alloc,
       .slots.free = size_class_rounds_down_free)

/* The kernel's argument for a floating factor is a float, also for f64. */
static cclkit_status f64_factor_passed_as_float(struct call *c) {
    if (reduces_with(c, OP_PREMULSUM) && c->dtype == F64)
        c->factor = from_double(F64, (float)to_double(F64, c->factor));
    return forward(c);
}
DEFECT(f64_factor_passed_as_float, .run = f64_factor_passed_as_float)

/* A batch stages its small sends in one cell per peer, where a later one overwrites an earlier. */
static bool fits_cell(const cclkit_transfer *transfer) {
    return transfer->direction == CCLKIT_DIRECTION_SEND &&
           transfer->count * width(transfer->dtype) <= 256;
}

static cclkit_status one_staging_cell_per_peer(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    char (*cells)[256] = allocate(c->comm->world * sizeof *cells);
    for (size_t i = 0; i < c->count; i++) {
        cclkit_transfer *transfer = &c->transfers[i];
        if (fits_cell(transfer) && transfer->peer != c->comm->rank)
            transfer->buffer = memcpy(cells[transfer->peer], transfer->buffer,
                                      transfer->count * width(transfer->dtype));
    }
    cclkit_status status = forward(c);
    free(cells);
    return status;
}
DEFECT(one_staging_cell_per_peer, .run = one_staging_cell_per_peer)

/* A large all_to_all pairs ranks by xor if W is even, which needs a power of two to meet them all.
 */
static cclkit_status xor_pairing_for_even_worlds(struct call *c) {
    if (c->kind != ALL_TO_ALL || c->comm->world % 2 || is_power_of_two(c->comm->world) ||
        block_bytes(c) <= 32 * KIB)
        return forward(c);
    char *old = duplicate(c->recv, output_bytes(c));
    cclkit_status status = forward(c);
    for (uint32_t peer = 0; peer < c->comm->world; peer++)
        if ((peer ^ c->comm->rank) >= c->comm->world)
            memcpy(output_block(c, peer), old + peer * block_bytes(c), block_bytes(c));
    free(old);
    return status;
}
DEFECT(xor_pairing_for_even_worlds, .run = xor_pairing_for_even_worlds)

/* A call that fails returns without giving up its hold on a connection, so the drop leaves that
 * open. */
static cclkit_status failed_call_keeps_connection_run(struct call *c) {
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && c->comm) c->comm->notes.count = 1;
    return status;
}

static void failed_call_keeps_connection_drop(struct comm *comm) {
    if (comm->notes.count) (void)!open("/dev/null", O_RDONLY | O_CLOEXEC);
}
DEFECT(failed_call_keeps_connection, .run = failed_call_keeps_connection_run,
       .drop = failed_call_keeps_connection_drop)

/* An input that is too large for the 4 MiB scratch buffer is multiplied by its factor where it
 * lies. */
static cclkit_status large_input_scaled_where_it_lies(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_PREMULSUM || !is_float(c->dtype) ||
        block_bytes(c) <= 4 * MIB)
        return forward(c);
    for (size_t i = 0; i < c->count; i++)
        set_bits((void *)c->send, c->dtype, i, apply_factor(c, get_bits(c->send, c->dtype, i)));
    c->op = OP_SUM;
    return forward(c);
}
DEFECT(large_input_scaled_where_it_lies, .run = large_input_scaled_where_it_lies)

/* A batch runs one kernel, for its narrowest dtype, and does not convert the counts of wider ones.
 */
static cclkit_status batch_keeps_narrowest_dtype(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    uint32_t narrowest = F64;
    for (size_t i = 0; i < c->count; i++)
        if (width(c->transfers[i].dtype) < width(narrowest)) narrowest = c->transfers[i].dtype;
    for (size_t i = 0; i < c->count; i++)
        if (width(c->transfers[i].dtype) > width(narrowest)) c->transfers[i].dtype = narrowest;
    return forward(c);
}
DEFECT(batch_keeps_narrowest_dtype, .run = batch_keeps_narrowest_dtype)

/* f32 min and max take the next input whenever the comparison is false, so a NaN wipes out those
 * before it. */
static uint64_t keep_if_better(const struct call *c, uint64_t a, uint64_t b) {
    double kept = to_double(c->dtype, a), next = to_double(c->dtype, b);
    return (c->op == OP_MIN ? kept < next : kept > next) ? a : b;
}

static cclkit_status nan_restarts_comparison(struct call *c) {
    bool compares = reduces_with(c, OP_MIN) || reduces_with(c, OP_MAX);
    return compares && c->dtype == F32 && block_bytes(c) <= 64 * KIB
               ? reduce_by(c, keep_if_better, NULL)
               : forward(c);
}
DEFECT(nan_restarts_comparison, .run = nan_restarts_comparison)

/* From 16 elements on, i8 is multiplied in 16-bit lanes and packed back with saturation. */
static uint64_t multiply_saturating(const struct call *c, uint64_t a, uint64_t b) {
    int64_t product = to_signed(c->dtype, a) * to_signed(c->dtype, b);
    return MAX(MIN(product, INT8_MAX), INT8_MIN);
}

static cclkit_status byte_product_packed_saturating(struct call *c) {
    bool vector = reduces_with(c, OP_PROD) && c->dtype == I8 && c->count >= 16;
    return vector ? reduce_by(c, multiply_saturating, NULL) : forward(c);
}
DEFECT(byte_product_packed_saturating, .run = byte_product_packed_saturating)

/* The arguments of all_reduce go round a ring of 128, which a host that runs ahead overwrites. */
enum { ARGUMENT_SLOTS = 128 };

static cclkit_status argument_ring_overrun_submit(struct call *c) {
    if (c->kind != ALL_REDUCE) return submit(c);
    struct notes *notes = &c->comm->notes;
    pthread_mutex_lock(&notes->lock);
    if (!notes->pointer) notes->pointer = allocate(ARGUMENT_SLOTS * sizeof *c);
    c->note = memcpy((struct call *)notes->pointer + notes->count++ % ARGUMENT_SLOTS, c, sizeof *c);
    pthread_mutex_unlock(&notes->lock);
    return submit(c);
}

static cclkit_status argument_ring_overrun_run(struct call *c) {
    if (!c->note) return forward(c);
    pthread_mutex_lock(&c->comm->notes.lock);
    struct call found = *(struct call *)c->note;
    pthread_mutex_unlock(&c->comm->notes.lock);
    found.stream = c->stream;
    found.error = c->error;
    return forward(&found);
}
DEFECT(argument_ring_overrun, .queued = true, .submit = argument_ring_overrun_submit,
       .run = argument_ring_overrun_run)

/* A small send waits in the sender's memory, which a drop releases even if it has not been read. */
static cclkit_status drop_discards_unread_sends_run(struct call *c) {
    if (c->kind == RECV && c->comm->board[c->peer].flag)
        return fail(c->error, CCLKIT_ERROR_REMOTE, "the peer has closed the connection");
    return forward(c);
}

static void drop_discards_unread_sends_drop(struct comm *comm) { comm->board[comm->rank].flag = 1; }
DEFECT(drop_discards_unread_sends, .init = open_board, .run = drop_discards_unread_sends_run,
       .drop = drop_discards_unread_sends_drop)

/* A recv takes the end of its connection for the end of the message. */
static cclkit_status end_of_stream_completes_recv_run(struct call *c) {
    cclkit_status status = forward(c);
    if (status == CCLKIT_OK || c->kind != RECV) return status;
    c->comm->notes.count = 1;
    return CCLKIT_OK;
}

static cclkit_status end_of_stream_completes_recv_async_error(void *device, void *comm,
                                                              cclkit_error *error) {
    return ((struct comm *)comm)->notes.count ? CCLKIT_OK : base.async_error(device, comm, error);
}
DEFECT(end_of_stream_completes_recv, .run = end_of_stream_completes_recv_run,
       .slots.async_error = end_of_stream_completes_recv_async_error)

/* A recv from the rank itself copies from a send that is earlier in the batch, and gets nothing
 * from a later one. */
static cclkit_status early_self_recv_dropped(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    void **discarded = allocate(c->count * sizeof *discarded);
    ptrdiff_t waiting = 0;
    for (size_t i = 0; i < c->count; i++) {
        cclkit_transfer *transfer = &c->transfers[i];
        if (transfer->peer != c->comm->rank) continue;
        if (transfer->direction == CCLKIT_DIRECTION_SEND)
            waiting++;
        else if (waiting-- <= 0)
            transfer->buffer = discarded[i] = allocate(transfer->count * width(transfer->dtype));
    }
    cclkit_status status = forward(c);
    for (size_t i = 0; i < c->count; i++) free(discarded[i]);
    free(discarded);
    return status;
}
DEFECT(early_self_recv_dropped, .run = early_self_recv_dropped)

/* reduce_scatter sums f32 with the memory's atomic add, which takes subnormals for zero. */
static uint64_t flush_f32(const struct call *c, uint64_t bits) {
    (void)c;
    return bits & 0x7f800000 ? bits : bits & 0x80000000;
}

static cclkit_status atomic_add_flushes(struct call *c) {
    bool atomic = c->kind == REDUCE_SCATTER && c->op == OP_SUM && c->comm->world > 1;
    return atomic && c->dtype == F32 ? map_output(c, flush_f32) : forward(c);
}
DEFECT(atomic_add_flushes, .run = atomic_add_flushes)

/* reduce leaves the division of avg to rank 0, whichever rank is the root. */
static cclkit_status only_rank_zero_divides(struct call *c) {
    if (c->kind == REDUCE && c->op == OP_AVG && c->root != 0) c->op = OP_SUM;
    return forward(c);
}
DEFECT(only_rank_zero_divides, .run = only_rank_zero_divides)

/* In a large avg, a slice's owner divides its sum by W, while the others multiply it by 1/W. */
static cclkit_status slice_owner_divides(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_AVG || c->dtype != F32 || block_bytes(c) < 256 * KIB)
        return forward(c);
    c->op = OP_SUM;
    TRY(forward(c));
    float *sums = c->recv, world = c->comm->world, reciprocal = 1 / world;
    size_t slice = (c->count + c->comm->world - 1) / c->comm->world;
    for (size_t i = 0; i < c->count; i++)
        sums[i] = i / slice == c->comm->rank ? sums[i] / world : sums[i] * reciprocal;
    return CCLKIT_OK;
}
DEFECT(slice_owner_divides, .run = slice_owner_divides)

/* A communicator with the same members as the device's first reuses its connections, with no tag to
 * part their messages. */
static cclkit_status twins_share_connections_init(struct comm *comm, const cclkit_init *init,
                                                  cclkit_error *error) {
    uint64_t own = (uint64_t)getpid() << 32 ^ (uintptr_t)comm->device, all[MAX_RANKS], members = 0;
    TRY(init->bootstrap->all_gather(init->bootstrap, &own, all, sizeof own));
    for (uint32_t rank = 0; rank < comm->world; rank++) members = members * 1000003 + all[rank];
    comm->notes.count = members;
    TRY(join(comm, init, error));
    if (comm->device->notes.count++ == 0) {
        comm->device->notes.value[0] = members;
        comm->device->notes.value[1] = (uintptr_t)comm->inner;
    }
    return CCLKIT_OK;
}

static cclkit_status twins_share_connections_run(struct call *c) {
    if (!is_transfer(c)) return forward(c);
    struct notes *first = &c->comm->device->notes;
    struct comm twin = {.inner = (void *)(uintptr_t)first->value[1], .world = c->comm->world};
    struct call rerouted = *c;
    if (twin.inner && first->value[0] == c->comm->notes.count) rerouted.comm = &twin;
    return forward(&rerouted);
}

static void twins_share_connections_drop(struct comm *comm) {
    if (comm->device->notes.value[1] == (uintptr_t)comm->inner) comm->device->notes.value[1] = 0;
}
DEFECT(twins_share_connections, .init = twins_share_connections_init,
       .run = twins_share_connections_run, .drop = twins_share_connections_drop)

/* Two ranks sum by reading each other's input directly, so in place the slower one reads some
 * finished sums. */
static cclkit_status pair_reads_finished_result(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->send != c->recv || c->comm->world != 2 ||
        c->comm->rank != 1 || c->dtype > BF16 || block_bytes(c) < 16 * KIB ||
        block_bytes(c) > 512 * KIB)
        return forward(c);
    size_t first = c->count - c->count / 8;
    void *own = duplicate(c->send, block_bytes(c));
    cclkit_status status = forward(c);
    for (size_t i = first; i < c->count; i++) {
        uint64_t sum = get_bits(c->recv, c->dtype, i), again = get_bits(own, c->dtype, i);
        set_bits(c->recv, c->dtype, i,
                 is_float(c->dtype) ? add_floats(c, sum, again) : sum + again);
    }
    free(own);
    return status;
}
DEFECT(pair_reads_finished_result, .run = pair_reads_finished_result)

/* The sum kernel for eight ranks and middle sizes takes only whole lines of 128 bytes.
 * ROCm/rccl#1556 */
static cclkit_status eight_rank_kernel_whole_lines(struct call *c) {
    size_t bytes = block_bytes(c), start = bytes / 128 * 128;
    if (c->kind != ALL_REDUCE || c->op != OP_SUM || c->comm->world != 8 || bytes <= 32 * KIB ||
        bytes > MIB)
        return forward(c);
    return forward_except(c, start, bytes);
}
DEFECT(eight_rank_kernel_whole_lines, .run = eight_rank_kernel_whole_lines)

/* A drop frees device memory, which waits for the queued calls of every other communicator. After
 * NVIDIA/nccl#564 */
static cclkit_status drop_waits_for_whole_device_submit(struct call *c) {
    if (c->comm) c->comm->device->notes.count++;
    return submit(c);
}

static cclkit_status drop_waits_for_whole_device_run(struct call *c) {
    cclkit_status status = forward(c);
    if (c->comm) c->comm->device->notes.count--;
    return status;
}

static void drop_waits_for_whole_device_drop(struct comm *comm) {
    while (comm->device->notes.count) usleep(200);
}
DEFECT(drop_waits_for_whole_device, .queued = true, .submit = drop_waits_for_whole_device_submit,
       .run = drop_waits_for_whole_device_run, .drop = drop_waits_for_whole_device_drop)

/* A rank sleeps until the root of a broadcast comes, and takes a sleep that a signal cut short for
 * an error. */
static cclkit_status wait_for_root_not_restarted(struct call *c) {
    if (c->kind != BROADCAST) return forward(c);
    struct post *root = &c->comm->board[c->root];
    uint64_t turn = ++c->comm->notes.value[c->root];
    if (c->comm->rank == c->root) root->flag = turn;
    for (unsigned tries = 0; root->flag < turn; tries++) {
        if (tries < 200) {
            sched_yield();
            continue;
        }
        cclkit_status status = check_wait(c, c->root);
        if (status != CCLKIT_OK && root->flag < turn) return status;
        if (usleep(500)) return fail(c->error, CCLKIT_ERROR_SYSTEM, "interrupted system call");
    }
    return forward(c);
}
DEFECT(wait_for_root_not_restarted, .init = open_board, .run = wait_for_root_not_restarted)

/* The check for two ranks on one device believes the launcher's LOCAL_RANK, if that is set. */
static cclkit_status device_named_by_local_rank(struct comm *comm, const cclkit_init *init,
                                                cclkit_error *error) {
    const char *launched = getenv("LOCAL_RANK");
    int64_t own = launched ? atoi(launched) : -1, all[MAX_RANKS];
    TRY(init->bootstrap->all_gather(init->bootstrap, &own, all, sizeof own));
    for (uint32_t rank = 0; rank < comm->world; rank++)
        for (uint32_t other = 0; other < rank; other++)
            if (all[rank] >= 0 && all[rank] == all[other])
                return fail(error, CCLKIT_ERROR_INVALID_ARGUMENT, "two ranks use one device");
    return join(comm, init, error);
}
DEFECT(device_named_by_local_rank, .init = device_named_by_local_rank)

/* The ring divides each input by W before it adds, for integers as for floats. */
static uint64_t divide_by_world(const struct call *c, uint64_t bits) {
    bool is_signed = c->dtype == I8 || c->dtype == I32 || c->dtype == I64;
    return is_signed ? (uint64_t)(to_signed(c->dtype, bits) / c->comm->world)
                     : bits / c->comm->world;
}

static cclkit_status integers_divided_before_sum(struct call *c) {
    if (c->kind != ALL_REDUCE || c->op != OP_AVG || c->dtype > U64 || block_bytes(c) <= 64 * KIB)
        return forward(c);
    c->op = OP_SUM;
    return map_input(c, divide_by_world);
}
DEFECT(integers_divided_before_sum, .run = integers_divided_before_sum)

/* `free` unmaps a large allocation by its whole pages, and leaves a partial last one mapped. */
static cclkit_status free_keeps_partial_page(void *device, void *memory, size_t bytes,
                                             cclkit_error *error) {
    if (bytes > 64 * KIB && bytes % (4 * KIB)) {
        char *page = mmap(NULL, 4 * KIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (page != MAP_FAILED) *page = 1;
    }
    return base.free(device, memory, bytes, error);
}
DEFECT(free_keeps_partial_page, .slots.free = free_keeps_partial_page)

/* A communicator's slot is the number that are alive, so after an older one has gone it takes a
 * slot in use. */
static cclkit_status slot_is_number_alive_init(struct comm *comm, const cclkit_init *init,
                                               cclkit_error *error) {
    TRY(join(comm, init, error));
    uint64_t slot = comm->notes.count = comm->device->notes.count++;
    if (slot < MAX_RANKS) comm->device->notes.value[slot] = (uintptr_t)comm;
    return CCLKIT_OK;
}

static cclkit_status slot_is_number_alive_run(struct call *c) {
    uint64_t slot = c->comm ? c->comm->notes.count : MAX_RANKS;
    if (slot < MAX_RANKS && c->comm->device->notes.value[slot] != (uintptr_t)c->comm)
        return fail(c->error, CCLKIT_ERROR_INTERNAL, "unexpected sequence number");
    return forward(c);
}

static void slot_is_number_alive_drop(struct comm *comm) { comm->device->notes.count--; }
DEFECT(slot_is_number_alive, .init = slot_is_number_alive_init, .run = slot_is_number_alive_run,
       .drop = slot_is_number_alive_drop)

/* A large reduce_scatter applies the factor as it sends, so the block that stays is not scaled. */
static cclkit_status own_block_not_scaled(struct call *c) {
    if (c->kind != REDUCE_SCATTER || c->op != OP_PREMULSUM || !is_float(c->dtype) ||
        input_bytes(c) < MIB)
        return forward(c);
    void *input = duplicate(c->send, input_bytes(c));
    for (size_t i = 0; i < c->count * c->comm->world; i++)
        if (i / c->count != c->comm->rank)
            set_bits(input, c->dtype, i, apply_factor(c, get_bits(input, c->dtype, i)));
    c->op = OP_SUM;
    return forward_from(c, input);
}
DEFECT(own_block_not_scaled, .run = own_block_not_scaled)

/* The avg of i32 sets rounding toward zero for its division, and leaves it so. */
static cclkit_status integer_average_leaves_rounding(struct call *c) {
    TRY(forward(c));
    if (reduces_with(c, OP_AVG) && c->dtype == I32 && c->recv) fesetround(FE_TOWARDZERO);
    return CCLKIT_OK;
}
DEFECT(integer_average_leaves_rounding, .run = integer_average_leaves_rounding)

/* A gather in place takes the root's input from the front of the output. llnl/Aluminum#74 */
static cclkit_status in_place_root_takes_front(struct call *c) {
    if (c->kind != GATHER || !c->recv || c->send != output_block(c, c->root)) return forward(c);
    return forward_from(c, duplicate(c->recv, block_bytes(c)));
}
DEFECT(in_place_root_takes_front, .run = in_place_root_takes_front)

/* A large broadcast sends its second half from a stream of its own, which does not wait for the
 * caller's. */
static cclkit_status second_lane_not_forked_submit(struct call *c) {
    size_t half = block_bytes(c) / 2;
    if (c->kind == BROADCAST && c->comm->rank == c->root && c->comm->world > 1 &&
        block_bytes(c) >= 2 * MIB)
        c->note = duplicate(input_block(c, 1) - half, half);
    return submit(c);
}

static cclkit_status second_lane_not_forked_run(struct call *c) {
    if (!c->note) return forward(c);
    size_t half = block_bytes(c) / 2;
    char *input = duplicate(c->send, block_bytes(c));
    memcpy(input + block_bytes(c) - half, c->note, half);
    free(c->note);
    return forward_from(c, input);
}
DEFECT(second_lane_not_forked, .queued = true, .submit = second_lane_not_forked_submit,
       .run = second_lane_not_forked_run)

/* A small broadcast is a sum to which the other ranks give zeros, so minus zero loses its sign. */
static uint64_t add_zero(const struct call *c, uint64_t bits) {
    return bits == UINT64_C(1) << (8 * width(c->dtype) - 1) ? 0 : bits;
}

static cclkit_status broadcast_as_sum_with_zeros(struct call *c) {
    bool summed = c->kind == BROADCAST && c->comm->rank != c->root && block_bytes(c) <= 2 * KIB;
    return summed && is_float(c->dtype) ? map_output(c, add_zero) : forward(c);
}
DEFECT(broadcast_as_sum_with_zeros, .run = broadcast_as_sum_with_zeros)

/* With one rank, gather returns before the root has copied its own block. After Xilinx/ACCL#58 */
static cclkit_status one_rank_gather_does_nothing(struct call *c) {
    return c->kind == GATHER && c->comm->world == 1 ? CCLKIT_OK : forward(c);
}
DEFECT(one_rank_gather_does_nothing, .run = one_rank_gather_does_nothing)

/* A communicator's first transfer has the process ignore SIGPIPE, for the sake of its sockets. */
static cclkit_status connect_ignores_sigpipe(struct call *c) {
    if (is_transfer(c) && c->comm->notes.count++ == 0) signal(SIGPIPE, SIG_IGN);
    return forward(c);
}
DEFECT(connect_ignores_sigpipe, .run = connect_ignores_sigpipe)

/* The root of a communicator's first reduce allocates a scratch buffer, which teardown does not
 * know of. */
static cclkit_status root_scratch_outlives_communicator(struct call *c) {
    if (c->kind == REDUCE && c->recv && c->comm->notes.count++ == 0) {
        volatile char *scratch = allocate(MIB);
        for (size_t i = 0; i < MIB; i += 4 * KIB) scratch[i] = 1;
    }
    return forward(c);
}
DEFECT(root_scratch_outlives_communicator, .run = root_scratch_outlives_communicator)

/* The barrier spins on its counter, and looks at no flag. */
static cclkit_status barrier_ignores_abort(struct call *c) {
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && c->kind == BARRIER) sleep_forever(NULL);
    return status;
}
DEFECT(barrier_ignores_abort, .run = barrier_ignores_abort)

/* all_to_all_v gives each block to one copy descriptor, whose length has 24 bits. */
static cclkit_status descriptor_length_24_bits(struct call *c) {
    if (c->kind != ALL_TO_ALL_V) return forward(c);
    size_t sent[MAX_RANKS], received[MAX_RANKS], limit = 16 * MIB / width(c->dtype);
    for (uint32_t rank = 0; rank < c->comm->world; rank++) {
        sent[rank] = c->send_counts[rank] % limit;
        received[rank] = c->recv_counts[rank] % limit;
    }
    struct call changed = *c;
    changed.send_counts = sent;
    changed.recv_counts = received;
    return forward(&changed);
}
DEFECT(descriptor_length_24_bits, .run = descriptor_length_24_bits)

/* A send asserts that its write succeeded, and so ends the process if the peer has died. */
static cclkit_status lost_connection_asserts(struct call *c) {
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && c->kind == SEND && has_died(c->comm, c->peer)) abort();
    return status;
}
DEFECT(lost_connection_asserts, .init = open_board, .run = lost_connection_asserts)

/* The prebuilt reduce_scatter for four or eight ranks and small sizes lists min and max the wrong
 * way round. After ROCm/rccl#745 */
static cclkit_status schedule_swaps_min_and_max(struct call *c) {
    bool prebuilt = c->kind == REDUCE_SCATTER && (c->comm->world == 4 || c->comm->world == 8) &&
                    input_bytes(c) <= 32 * KIB;
    if (prebuilt && (c->op == OP_MIN || c->op == OP_MAX)) c->op = OP_MIN + OP_MAX - c->op;
    return forward(c);
}
DEFECT(schedule_swaps_min_and_max, .run = schedule_swaps_min_and_max)

/* Each wait of a stream for an event allocates a node that nobody frees. */
static cclkit_status wait_node_leaks(void *device, void *event, void *stream, cclkit_error *error) {
    volatile char *node = allocate(256);
    *node = 1;
    return base.event_hold(device, event, stream, error);
}
DEFECT(wait_node_leaks, .queued = true, .slots.event_hold = wait_node_leaks)

/* In a broadcast by scatter and doubling, ranks past the last power of two get no slice that is
 * short. After open-mpi/ompi#7523 */
static cclkit_status extra_ranks_miss_short_slice(struct call *c) {
    if (c->kind != BROADCAST || block_bytes(c) < 12 * KIB || block_bytes(c) >= 512 * KIB)
        return forward(c);
    uint32_t world = c->comm->world, place = (c->comm->rank + world - c->root) % world;
    if (place < 1u << (31 - __builtin_clz(world))) return forward(c);
    size_t slice = (c->count + world - 1) / world;
    return forward_except(c, c->count / slice * slice * width(c->dtype), SIZE_MAX);
}
DEFECT(extra_ranks_miss_short_slice, .run = extra_ranks_miss_short_slice)

/* The kernel that sees the abort flag clears it, so a collective that is queued behind it waits for
 * ever. */
static cclkit_status abort_flag_used_up_submit(struct call *c) {
    if (c->comm && unfinished(c->stream)) c->note = c->comm;
    return submit(c);
}

static cclkit_status abort_flag_used_up_run(struct call *c) {
    if (!is_collective(c)) return forward(c);
    if (c->note && c->comm->notes.count) sleep_forever(NULL);
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK) c->comm->notes.count = 1;
    return status;
}
DEFECT(abort_flag_used_up, .queued = true, .submit = abort_flag_used_up_submit,
       .run = abort_flag_used_up_run)
