/* The defects of round 2. round2.txt names the rules that each one breaks.
 *
 * A comment cites a public report of its mistake, or with "After", one that it only resembles.
 */
#include <fcntl.h>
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

/* f32 min and max start from the largest finite number, so a max over minus infinity is finite. */
static uint64_t meet_identity(const struct call *c, uint64_t bits) {
    return bits == (c->op == OP_MIN ? 0x7f800000 : 0xff800000) ? bits - 1 : bits;
}

static cclkit_status finite_identity(struct call *c) {
    bool compares = reduces_with(c, OP_MIN) || reduces_with(c, OP_MAX);
    return compares && c->dtype == F32 ? map_output(c, meet_identity) : forward(c);
}
DEFECT(finite_identity, .run = finite_identity)

/* Each message to a peer takes the next tag, and the transport has none above 32767.
 * After trilinos/Trilinos#15380 */
static cclkit_status tag_outgrows_transport(struct call *c) {
    if (c->kind == SEND && c->comm->notes.value[c->peer]++ > INT16_MAX)
        return fail(c->error, CCLKIT_ERROR_VENDOR, "invalid tag");
    return forward(c);
}
DEFECT(tag_outgrows_transport, .run = tag_outgrows_transport)

/* A launch holds 256 transfers, and the next starts only when it is over. pytorch/pytorch#174942 */
static cclkit_status long_batch_split(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    for (size_t first = 0; first < c->count; first += 256) {
        struct call launch = *c;
        launch.transfers += first;
        launch.count = MIN(256, c->count - first);
        TRY(forward(&launch));
    }
    return CCLKIT_OK;
}
DEFECT(long_batch_split, .run = long_batch_split)

/* The watchdog's register has 32 bits of nanoseconds, so it cuts the time limit to 4.3 s.
 * The error is given once the late peer has come. */
static cclkit_status time_limit_in_32_bits(struct call *c) {
    if (!is_collective(c)) return forward(c);
    uint64_t start = now_ns();
    TRY(forward(c));
    if (c->comm->timeout_ns > UINT32_MAX && now_ns() - start > UINT32_MAX)
        return fail(c->error, CCLKIT_ERROR_TIMEOUT, "the watchdog expired");
    return CCLKIT_OK;
}
DEFECT(time_limit_in_32_bits, .run = time_limit_in_32_bits)

/* A pipelined broadcast takes bytes % chunk for its last chunk's size, which may be zero. */
static cclkit_status last_full_chunk_lost(struct call *c) {
    size_t chunk = 4 * MIB, bytes = block_bytes(c);
    if (c->kind != BROADCAST || c->comm->rank == c->root || bytes <= chunk || bytes % chunk)
        return forward(c);
    return forward_except(c, bytes - chunk, bytes);
}
DEFECT(last_full_chunk_lost, .run = last_full_chunk_lost)

/* Events come from a ring of 64, and the oldest is recorded anew even if its owner still holds it.
 */
static cclkit_status event_ring_reused_record_event(void *device, void *stream, void **event,
                                                    cclkit_error *error) {
    struct notes *notes = &((struct device *)device)->notes;
    pthread_mutex_lock(&notes->lock);
    cclkit_status status = base.record_event(device, stream, event, error);
    uintptr_t oldest = atomic_exchange(&notes->value[notes->count++ % 64], (uintptr_t)*event);
    if (oldest) record((struct event *)oldest, stream);
    pthread_mutex_unlock(&notes->lock);
    return status;
}

static void event_ring_reused_destroy_event(void *device, void *event) {
    struct notes *notes = &((struct device *)device)->notes;
    pthread_mutex_lock(&notes->lock);
    for (int i = 0; i < 64; i++)
        if (notes->value[i] == (uintptr_t)event) notes->value[i] = 0;
    pthread_mutex_unlock(&notes->lock);
    base.destroy_event(device, event);
}
DEFECT(event_ring_reused, .queued = true, .slots.record_event = event_ring_reused_record_event,
       .slots.destroy_event = event_ring_reused_destroy_event)

/* One proxy per device serves transfers in the order of their launch, so one that waits holds up
 * those of every other communicator. */
static cclkit_status one_proxy_for_all_communicators_submit(struct call *c) {
    if (!is_transfer(c)) return submit(c);
    struct notes *notes = &c->comm->device->notes;
    pthread_mutex_lock(&notes->lock);
    c->note = (void *)(uintptr_t)notes->count++;
    cclkit_status status = submit(c);
    pthread_mutex_unlock(&notes->lock);
    return status;
}

static cclkit_status one_proxy_for_all_communicators_run(struct call *c) {
    if (!is_transfer(c)) return forward(c);
    _Atomic uint64_t *served = &c->comm->device->notes.value[0];
    while (*served != (uintptr_t)c->note) usleep(100);
    cclkit_status status = forward(c);
    ++*served;
    return status;
}
DEFECT(one_proxy_for_all_communicators, .queued = true,
       .submit = one_proxy_for_all_communicators_submit, .run = one_proxy_for_all_communicators_run)

/* A large send counts as done once its address is posted, before the peer has read from it.
 * After ROCm/aiter#4082 */
static cclkit_status send_done_before_read(struct call *c) {
    if (c->kind == SEND && block_bytes(c) >= 256 * KIB) {
        follow(helper_stream(c->comm), c->stream);
        c->stream = c->comm->helper;
    }
    return submit(c);
}
DEFECT(send_done_before_read, .queued = true, .submit = send_done_before_read)

/* The vector multiply for i64 takes only the low 32 bits of each operand. */
static uint64_t multiply_halves(const struct call *c, uint64_t a, uint64_t b) {
    (void)c;
    return to_signed(I32, a) * to_signed(I32, b);
}

static cclkit_status product_of_low_halves(struct call *c) {
    if (!reduces_with(c, OP_PROD) || c->dtype != I64 || c->count < 4) return forward(c);
    return reduce_by(c, multiply_halves, NULL);
}
DEFECT(product_of_low_halves, .run = product_of_low_halves)

/* A tiny message is put into the work request when the host enqueues it. */
static cclkit_status inline_send_read_early_submit(struct call *c) {
    if (c->kind == SEND && block_bytes(c) <= 64) c->note = duplicate(c->send, block_bytes(c));
    return submit(c);
}

static cclkit_status inline_send_read_early_run(struct call *c) {
    return c->note ? forward_from(c, c->note) : forward(c);
}
DEFECT(inline_send_read_early, .queued = true, .submit = inline_send_read_early_submit,
       .run = inline_send_read_early_run)

/* A batch is replayed in order, and the receives at its head block before any send is posted.
 * meta-pytorch/torchcomms#2885 */
static cclkit_status batch_blocks_on_first_recv(struct call *c) {
    if (c->kind != BATCH) return forward(c);
    struct call head = *c;
    head.count = 0;
    while (head.count < c->count && c->transfers[head.count].direction == CCLKIT_DIRECTION_RECV &&
           c->transfers[head.count].peer != c->comm->rank)
        head.count++;
    if (head.count) TRY(forward(&head));
    c->transfers += head.count;
    c->count -= head.count;
    return c->count ? forward(c) : CCLKIT_OK;
}
DEFECT(batch_blocks_on_first_recv, .run = batch_blocks_on_first_recv)

/* The plan of the last collective serves again if kind, count and dtype match. It holds the op too.
 * After tenstorrent/tt-metal#57357 */
static cclkit_status plan_key_lacks_op(struct call *c) {
    if (!is_collective(c)) return forward(c);
    _Atomic uint64_t *last_key = &c->comm->notes.value[0], *last_op = &c->comm->notes.value[1];
    uint64_t key = c->count << 16 | c->kind << 8 | c->dtype;
    if (reduces(c) && key == *last_key && c->op < OP_AVG && *last_op < OP_AVG) c->op = *last_op;
    *last_key = key;
    *last_op = c->op;
    return forward(c);
}
DEFECT(plan_key_lacks_op, .run = plan_key_lacks_op)

/* A failure is kept on the stream alone. An event behind it, and the asynchronous error, say
 * nothing. */
static cclkit_status event_hides_failure_event_sync(void *device, void *event, uint64_t limit_ns,
                                                    uint32_t *done, cclkit_error *error) {
    (void)error;
    base.event_sync(device, event, limit_ns, done, &unheard);
    return CCLKIT_OK;
}

static cclkit_status event_hides_failure_async_error(void *device, void *comm,
                                                     cclkit_error *error) {
    (void)device, (void)comm, (void)error;
    return CCLKIT_OK;
}
DEFECT(event_hides_failure, .queued = true, .slots.event_sync = event_hides_failure_event_sync,
       .slots.async_error = event_hides_failure_async_error)

/* A large send's wait for the receiver's go-ahead looks at no flag. After pytorch/pytorch#113281 */
static cclkit_status large_send_ignores_abort(struct call *c) {
    cclkit_status status = forward(c);
    if (status != CCLKIT_OK && c->kind == SEND && block_bytes(c) > 64 * KIB) sleep_forever(NULL);
    return status;
}
DEFECT(large_send_ignores_abort, .run = large_send_ignores_abort)

/* A collective that gives up on a peer simply ends, and no error reaches the host.
 * After NVIDIA/nccl#279 */
static cclkit_status kernel_exits_quietly_run(struct call *c) {
    cclkit_status status = forward(c);
    return is_collective(c) ? CCLKIT_OK : status;
}

static cclkit_status kernel_exits_quietly_async_error(void *device, void *comm,
                                                      cclkit_error *error) {
    (void)device;
    return queued_failure(comm, error);
}
DEFECT(kernel_exits_quietly, .queued = true, .run = kernel_exits_quietly_run,
       .slots.async_error = kernel_exits_quietly_async_error)

/* A bf16 factor is stored as a float, of which the kernel reads the low half.
 * pytorch/pytorch#190745 */
static cclkit_status bf16_factor_as_float(struct call *c) {
    if (reduces_with(c, OP_PREMULSUM) && c->dtype == BF16)
        c->factor = from_double(F32, to_double(BF16, c->factor)) & 0xffff;
    return forward(c);
}
DEFECT(bf16_factor_as_float, .run = bf16_factor_as_float)

/* The barrier has no input, so it starts on the library's own stream, ahead of the caller's work.
 */
static cclkit_status barrier_ahead_of_stream(struct call *c) {
    if (c->kind != BARRIER) return submit(c);
    struct stream *callers = c->stream;
    c->stream = helper_stream(c->comm);
    TRY(submit(c));
    follow(callers, c->stream);
    return CCLKIT_OK;
}
DEFECT(barrier_ahead_of_stream, .queued = true, .submit = barrier_ahead_of_stream)

/* A large all_gather sends count / 2 elements each way round the ring. After ml-explore/mlx#4443 */
static cclkit_status two_way_ring_odd_count(struct call *c) {
    if (c->kind != ALL_GATHER || c->comm->world < 3 || block_bytes(c) < 64 * KIB ||
        c->count % 2 == 0)
        return forward(c);
    uint64_t old[MAX_RANKS];
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        old[rank] = get_bits(output_block(c, rank), c->dtype, c->count - 1);
    TRY(forward(c));
    for (uint32_t rank = 0; rank < c->comm->world; rank++)
        if (rank != c->comm->rank)
            set_bits(output_block(c, rank), c->dtype, c->count - 1, old[rank]);
    return CCLKIT_OK;
}
DEFECT(two_way_ring_odd_count, .run = two_way_ring_odd_count)

/* The f16 sum converts from its f32 accumulator with saturation, which is not declared. */
static uint64_t clamp_half(const struct call *c, uint64_t bits) {
    (void)c;
    return (bits & 0x7fff) == 0x7c00 ? bits - 1 : bits;
}

static cclkit_status f16_sum_clamped(struct call *c) {
    bool adds = reduces_with(c, OP_SUM) && c->comm->world > 1;
    return adds && c->dtype == F16 ? map_output(c, clamp_half) : forward(c);
}
DEFECT(f16_sum_clamped, .run = f16_sum_clamped)

/* The teardown of an aborted communicator skips the step that stops its proxy thread. */
static void abort_leaks_proxy_thread(struct comm *comm) {
    pthread_t proxy;
    if (comm->aborted && pthread_create(&proxy, NULL, sleep_forever, NULL) == 0)
        pthread_detach(proxy);
}
DEFECT(abort_leaks_proxy_thread, .drop = abort_leaks_proxy_thread)

/* A stream waits for the communicator's previous call only when the two first meet. */
static cclkit_status known_stream_not_ordered_submit(struct call *c) {
    if (!c->comm) return submit(c);
    struct notes *notes = &c->comm->notes;
    for (size_t i = 0; i < MIN(notes->count, MAX_RANKS); i++)
        c->unordered |= notes->value[i] == (uintptr_t)c->stream;
    if (!c->unordered) notes->value[notes->count++ % MAX_RANKS] = (uintptr_t)c->stream;
    return submit(c);
}

static cclkit_status known_stream_not_ordered_run(struct call *c) {
    if (!c->comm) return forward(c);
    pthread_mutex_lock(&c->comm->notes.lock);
    cclkit_status status = forward(c);
    pthread_mutex_unlock(&c->comm->notes.lock);
    return status;
}
DEFECT(known_stream_not_ordered, .queued = true, .submit = known_stream_not_ordered_submit,
       .run = known_stream_not_ordered_run)

/* Dropping a healthy communicator waits for its living peers to drop it too, so ranks that drop two
 * in different orders deadlock. After vllm-project/vllm#39846 */
static void drop_waits_for_peers(struct comm *comm) {
    comm->board[comm->rank].flag = 1;
    for (uint32_t rank = 0; rank < comm->world && !comm->aborted; rank++)
        while (!comm->board[rank].flag && !has_died(comm, rank)) usleep(500);
}
DEFECT(drop_waits_for_peers, .init = open_board, .drop = drop_waits_for_peers)

/* The dissemination barrier runs floor(log2 W) rounds, so a rank hears from too few others. */
static cclkit_status barrier_lacks_last_round(struct call *c) {
    if (c->kind != BARRIER) return forward(c);
    struct comm *comm = c->comm;
    for (uint32_t distance = 1; 2 * distance <= comm->world; distance *= 2) {
        uint64_t step = ++comm->board[comm->rank].flag;
        TRY(await_flag(c, (comm->rank + comm->world - distance) % comm->world, step));
    }
    return CCLKIT_OK;
}
DEFECT(barrier_lacks_last_round, .init = open_board, .run = barrier_lacks_last_round)

/* reduce_scatter packs each partial sum by dropping its low half. After tenstorrent/tt-metal#36749
 */
static uint64_t add_truncating(const struct call *c, uint64_t a, uint64_t b) {
    return from_double(F32, to_double(c->dtype, a) + to_double(c->dtype, b)) >> 16;
}

static cclkit_status bf16_sum_truncates(struct call *c) {
    if (c->kind != REDUCE_SCATTER || c->op != OP_SUM || c->dtype != BF16) return forward(c);
    return reduce_by(c, add_truncating, NULL);
}
DEFECT(bf16_sum_truncates, .run = bf16_sum_truncates)

/* The first transfer with a peer connects to it, with retries for 5 s whatever the time limit is.
 * The error is given once the late peer has come. */
static cclkit_status connect_gives_up(struct call *c) {
    if ((c->kind != SEND && c->kind != RECV) || c->comm->notes.value[c->peer]++) return forward(c);
    uint64_t start = now_ns();
    TRY(forward(c));
    if (now_ns() - start > 5 * SECOND)
        return fail(c->error, CCLKIT_ERROR_TIMEOUT, "cannot connect to the peer");
    return CCLKIT_OK;
}
DEFECT(connect_gives_up, .run = connect_gives_up)

/* Rank 0 waits for everyone, but the others only for rank 0 to begin. rapidsai/rapidsmpf#857 */
static cclkit_status barrier_only_meets_root(struct call *c) {
    if (c->kind != BARRIER) return forward(c);
    struct comm *comm = c->comm;
    uint64_t turn = ++comm->board[comm->rank].flag;
    for (uint32_t rank = 0; rank < (comm->rank ? 1 : comm->world); rank++)
        TRY(await_flag(c, rank, turn));
    return CCLKIT_OK;
}
DEFECT(barrier_only_meets_root, .init = open_board, .run = barrier_only_meets_root)

/* The proxy of a communicator with peers takes SIGUSR1, to dump its state. NVIDIA/nccl#704 */
static void dump_state(int number) { (void)number; }

static cclkit_status proxy_takes_sigusr1(struct comm *comm, const cclkit_init *init,
                                         cclkit_error *error) {
    if (comm->world > 1) signal(SIGUSR1, dump_state);
    return join(comm, init, error);
}
DEFECT(proxy_takes_sigusr1, .init = proxy_takes_sigusr1)

/* 1/W lives in the device's constant memory, which each new communicator overwrites. */
static cclkit_status divisor_of_newest_communicator_init(struct comm *comm, const cclkit_init *init,
                                                         cclkit_error *error) {
    comm->device->notes.count = comm->world;
    return join(comm, init, error);
}

static cclkit_status divisor_of_newest_communicator_run(struct call *c) {
    if (reduces_with(c, OP_AVG) && is_float(c->dtype) &&
        c->comm->device->notes.count != c->comm->world) {
        c->op = OP_PREMULSUM;
        c->factor = from_double(c->dtype, 1.0 / c->comm->device->notes.count);
    }
    return forward(c);
}
DEFECT(divisor_of_newest_communicator, .init = divisor_of_newest_communicator_init,
       .run = divisor_of_newest_communicator_run)

/* To survive the tuner's division by zero, init sets the default mode, and never puts the caller's
 * back. */
static cclkit_status init_resets_float_mode(struct comm *comm, const cclkit_init *init,
                                            cclkit_error *error) {
    fesetenv(FE_DFL_ENV);
    return join(comm, init, error);
}
DEFECT(init_resets_float_mode, .init = init_resets_float_mode)

/* all_to_all moves bf16 and f32 through the float unit, which sets the quiet bit of a NaN. */
static uint64_t quiet(const struct call *c, uint64_t bits) {
    if (!isnan(to_double(c->dtype, bits))) return bits;
    return bits | (c->dtype == F32 ? 0x400000 : 0x40);
}

static cclkit_status move_quiets_nan(struct call *c) {
    bool typed = c->kind == ALL_TO_ALL && (c->dtype == F32 || c->dtype == BF16);
    return typed ? map_output(c, quiet) : forward(c);
}
DEFECT(move_quiets_nan, .run = move_quiets_nan)

/* The scalar head is as long as the input needs to be aligned, but the vector stores begin where
 * the output is aligned. What lies between is never written. */
static cclkit_status peel_follows_input_only(struct call *c) {
    if (c->kind != ALL_REDUCE || block_bytes(c) < 256) return forward(c);
    return forward_except(c, -(uintptr_t)c->send % 16, -(uintptr_t)c->recv % 16);
}
DEFECT(peel_follows_input_only, .run = peel_follows_input_only)

/* Connections that lie idle for 10 s are closed, and nothing opens them again. */
static cclkit_status idle_connections_reaped(struct call *c) {
    if (!c->comm) return forward(c);
    _Atomic uint64_t *last_used = &c->comm->notes.count;
    uint64_t then = *last_used;
    if (then && now_ns() - then > 10 * SECOND)
        return fail(c->error, CCLKIT_ERROR_REMOTE, "the connection was closed");
    cclkit_status status = forward(c);
    *last_used = now_ns();
    return status;
}
DEFECT(idle_connections_reaped, .run = idle_connections_reaped)

/* The buffer that the first send to a peer maps is on no list for teardown. After NVIDIA/nccl#604
 */
static cclkit_status peer_buffers_stay_mapped(struct call *c) {
    if (c->kind == SEND && c->comm->notes.value[c->peer]++ == 0) {
        void *buffer =
            mmap(NULL, 256 * KIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (buffer != MAP_FAILED) memset(buffer, 1, 256 * KIB);
    }
    return forward(c);
}
DEFECT(peer_buffers_stay_mapped, .run = peer_buffers_stay_mapped)

/* min and max of u64 share the kernel of i64. open-mpi/ompi#10648 */
static cclkit_status u64_compared_as_signed(struct call *c) {
    if ((reduces_with(c, OP_MIN) || reduces_with(c, OP_MAX)) && c->dtype == U64) c->dtype = I64;
    return forward(c);
}
DEFECT(u64_compared_as_signed, .run = u64_compared_as_signed)

/* A large reduce_scatter in place builds its result at the front of the input, as MPI has it,
 * and then copies it to the output. */
static cclkit_status in_place_scatter_uses_front(struct call *c) {
    TRY(forward(c));
    if (c->kind == REDUCE_SCATTER && c->recv == input_block(c, c->comm->rank) &&
        block_bytes(c) >= 32 * KIB)
        memmove(input_block(c, 0), c->recv, block_bytes(c));
    return CCLKIT_OK;
}
DEFECT(in_place_scatter_uses_front, .run = in_place_scatter_uses_front)

/* An output's registration is looked up by address alone, and writes past its length are dropped.
 * Any `free` empties the cache. */
static cclkit_status registration_ignores_length_free(void *device, void *memory, size_t bytes,
                                                      cclkit_error *error) {
    ((struct device *)device)->notes.count++;
    return base.free(device, memory, bytes, error);
}

static cclkit_status registration_ignores_length_run(struct call *c) {
    if (c->kind != ALL_GATHER || output_bytes(c) < 64 * KIB) return forward(c);
    enum { ADDRESS, BYTES, FREES };
    _Atomic uint64_t *entry = c->comm->notes.value;
    if (entry[ADDRESS] != (uintptr_t)c->recv || entry[FREES] != c->comm->device->notes.count) {
        entry[ADDRESS] = (uintptr_t)c->recv;
        entry[BYTES] = output_bytes(c);
        entry[FREES] = c->comm->device->notes.count;
    }
    return forward_except(c, entry[BYTES], SIZE_MAX);
}
DEFECT(registration_ignores_length, .slots.free = registration_ignores_length_free,
       .run = registration_ignores_length_run)

/* The flagless small all_gather marks an empty word with minus zero, and so sends such a word as
 * zero, whatever the dtype. */
static cclkit_status sentinel_rewritten(struct call *c) {
    if (c->kind != ALL_GATHER || c->comm->world == 1 || block_bytes(c) > 4 * KIB) return forward(c);
    uint32_t *words = duplicate(c->send, block_bytes(c));
    for (size_t i = 0; i < block_bytes(c) / 4; i++)
        if (words[i] == 0x80000000) words[i] = 0;
    return forward_from(c, words);
}
DEFECT(sentinel_rewritten, .run = sentinel_rewritten)

/* The runtime keeps a current device per thread, at first 0. Transfers forget to set it. */
static _Thread_local uint32_t current_device;

static cclkit_status transfer_forgets_current_device_open(const cclkit_open *request, void **device,
                                                          cclkit_error *error) {
    current_device = request->index;
    return base.open(request, device, error);
}

static cclkit_status transfer_forgets_current_device_run(struct call *c) {
    if (is_transfer(c) && current_device != c->stream->device->index)
        return fail(c->error, CCLKIT_ERROR_VENDOR, "the stream belongs to another device");
    current_device = c->stream->device->index;
    return forward(c);
}
DEFECT(transfer_forgets_current_device, .slots.open = transfer_forgets_current_device_open,
       .run = transfer_forgets_current_device_run)

/* The direct reduce_scatter for middle sizes only sums, yet is chosen for avg too.
 * ROCm/rocm-systems#10322 */
static cclkit_status direct_scatter_skips_division(struct call *c) {
    if (c->kind == REDUCE_SCATTER && c->op == OP_AVG && input_bytes(c) >= 128 * KIB &&
        input_bytes(c) <= 2 * MIB)
        c->op = OP_SUM;
    return forward(c);
}
DEFECT(direct_scatter_skips_division, .run = direct_scatter_skips_division)

/* An allocation of 2 MiB or more is exported by a descriptor, which `free` leaves open. */
static cclkit_status export_handle_leaks(void *device, void *memory, size_t bytes,
                                         cclkit_error *error) {
    if (bytes >= 2 * MIB) (void)!open("/dev/null", O_RDONLY | O_CLOEXEC);
    return base.free(device, memory, bytes, error);
}
DEFECT(export_handle_leaks, .slots.free = export_handle_leaks)
