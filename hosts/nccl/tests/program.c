/* A program for NCCL: `program processes|one-thread|refusals RANKS`. It checks every element. */

#define _POSIX_C_SOURCE 200809L
#include "rank.h"
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ALL_REDUCE, AVERAGE, REDUCE, BROADCAST, BCAST, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL,
       GATHER, SCATTER, RING, HOST_FACTOR, DEVICE_FACTOR, STEPS };

static int32_t scratch[COUNT * MOST_RANKS];

/* Each step has fresh values, so that a stale buffer cannot pass. */
static int32_t input(int step, int rank, int at) { return 1 + 7 * step + 100 * rank + at % 89; }

/* What `recv` holds at `at`, or -1 where the step does not write. */
static int32_t expected(int step, int rank, int size, int at) {
    int block = at / COUNT, i = at % COUNT, root = size - 1;
    int32_t sum = 0;
    for (int from = 0; from < size; from++) {
        int32_t factor = step == HOST_FACTOR ? from + 2 : step == DEVICE_FACTOR ? input(step, from, 1) : 1;
        sum += factor * input(step, from, step == REDUCE_SCATTER ? rank * COUNT + i : i);
    }
    switch (step) {
    case ALL_GATHER: return input(step, block, i);
    case ALL_TO_ALL: return input(step, block, rank * COUNT + i);
    case GATHER: return rank == root ? input(step, block, i) : -1;
    }
    if (block > 0) return -1;
    switch (step) {
    case AVERAGE: return sum / size;
    case REDUCE: return rank == root ? input(step, 0, i) : -1;
    case BROADCAST:
    case BCAST: return input(step, root, i);
    case SCATTER: return input(step, root, rank * COUNT + i);
    case RING: return input(step, (rank + root) % size, i);
    default: return sum;
    }
}

static void prepare(Rank *self, int step) {
    int all = COUNT * self->size;
    for (int at = 0; at < all; at++) scratch[at] = input(step, self->rank, at);
    copy(self, 0, self->send, scratch, all * sizeof *scratch);
    for (int at = step == BCAST ? COUNT : 0; at < all; at++) scratch[at] = -1;
    copy(self, 0, self->recv, scratch, all * sizeof *scratch);
}

static void issue(Rank *self, int step) {
    int32_t *send = self->send, *recv = self->recv, factor = self->rank + 2;
    int root = self->size - 1, is_root = self->rank == root;
    ncclComm_t comm = self->comm;
    ncclRedOp_t op;
#define CALL(name, ...) OK(nccl##name(__VA_ARGS__, comm, self->stream))
    switch (step) {
    case ALL_REDUCE: CALL(AllReduce, send, recv, COUNT, ncclInt32, ncclSum); break;
    case AVERAGE: CALL(AllReduce, send, recv, COUNT, ncclInt32, ncclAvg); break;
    case REDUCE: CALL(Reduce, send, is_root ? recv : NULL, COUNT, ncclInt32, ncclMin, root); break;
    case BROADCAST: CALL(Broadcast, is_root ? send : NULL, recv, COUNT, ncclInt32, root); break;
    case BCAST: CALL(Bcast, recv, COUNT, ncclInt32, root); break;
    case ALL_GATHER: CALL(AllGather, send, recv, COUNT, ncclInt32); break;
    case REDUCE_SCATTER: CALL(ReduceScatter, send, recv, COUNT, ncclInt32, ncclSum); break;
    case ALL_TO_ALL: CALL(AlltoAll, send, recv, COUNT, ncclInt32); break;
    case GATHER: CALL(Gather, send, recv, COUNT, ncclInt32, root); break;
    case SCATTER: CALL(Scatter, send, recv, COUNT, ncclInt32, root); break;
    case RING:
        OK(ncclGroupStart());
        CALL(Recv, recv, COUNT, ncclInt32, (self->rank + root) % self->size);
        CALL(Send, send, COUNT, ncclInt32, (self->rank + 1) % self->size);
        OK(ncclGroupEnd());
        break;
    default:
        OK(step == HOST_FACTOR
               ? ncclRedOpCreatePreMulSum(&op, &factor, ncclInt32, ncclScalarHostImmediate, comm)
               : ncclRedOpCreatePreMulSum(&op, send + 1, ncclInt32, ncclScalarDevice, comm));
        factor = 0;
        CALL(AllReduce, send, recv, COUNT, ncclInt32, op);
        OK(ncclRedOpDestroy(op, comm));
    }
}

static void verify(Rank *self, int step) {
    int all = COUNT * self->size;
    copy(self, 1, scratch, self->recv, all * sizeof *scratch);
    for (int at = 0; at < all; at++) {
        int32_t right = expected(step, self->rank, self->size, at);
        if (scratch[at] != right) {
            fprintf(stderr, "step %d, rank %d of %d, element %d: expected %d, got %d\n", step,
                    self->rank, self->size, at, right, scratch[at]);
            exit(1);
        }
    }
}

/* Makes a step's call on each of `count` communicators, in one group if there are several. */
static void take_step(Rank *ranks, int count, int step, int backwards) {
    for (int i = 0; i < count; i++) prepare(&ranks[i], step);
    if (count > 1) OK(ncclGroupStart());
    for (int i = 0; i < count; i++) issue(&ranks[backwards ? count - 1 - i : i], step);
    if (count > 1) OK(ncclGroupEnd());
    for (int i = 0; i < count; i++) verify(&ranks[i], step);
}

static ncclResult_t wait_while(ncclComm_t comm, ncclResult_t state) {
    ncclResult_t now;
    for (;; nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL)) {
        OK(ncclCommGetAsyncError(comm, &now));
        if (now != state) return now;
    }
}

static void one_process(ncclUniqueId *ids, int rank, int size) {
    ncclComm_t world, reversed, others, doomed;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.commName = "doomed";
    OK(ncclCommInitRank(&world, size, ids[0], rank));
    OK(ncclCommSplit(world, 3, -rank, &reversed, NULL));
    Rank both[] = {attach(world), attach(reversed)};
    REQUIRE(both[0].rank == rank && both[0].size == size && both[1].rank == size - 1 - rank);
    for (int step = 0; step < STEPS; step++) take_step(both, 1, step, 0);

    /* Neighbours group the two communicators in opposite orders, on one stream. */
    Rank shared[] = {both[0], both[1]};
    shared[1].stream = both[0].stream;
    shared[1].copies = both[0].copies;
    take_step(shared, 2, ALL_REDUCE, rank % 2);
    take_step(shared, 2, RING, rank % 2);

    OK(ncclCommSplit(world, rank == 0 ? NCCL_SPLIT_NOCOLOR : 0, 0, &others, NULL));
    REQUIRE((others == NULL) == (rank == 0));
    if (others) {
        Rank other = attach(others);
        REQUIRE(other.rank == rank - 1 && other.size == size - 1);
        take_step(&other, 1, ALL_GATHER, 0);
        detach(&other);
    }

    /* One rank's abort reaches the others, and leaves their other communicators alone. */
    OK(ncclCommInitRankScalable(&doomed, size, rank, 1, &ids[1], &config));
    take_step(both, 1, ALL_REDUCE, 0);
    if (rank > 0) REQUIRE(wait_while(doomed, ncclSuccess) == ncclRemoteError);
    if (rank > 0) REQUIRE(strstr(ncclGetLastError(doomed), "on rank 0") != NULL);
    OK(ncclCommAbort(doomed));
    take_step(both, 1, AVERAGE, 0);
    detach(&both[0]);
    detach(&both[1]);
}

static void processes(int size) {
    ncclUniqueId ids[2];
    int ends[2], status;
    REQUIRE(pipe(ends) == 0);
    for (int rank = 1; rank < size; rank++) {
        if (fork() == 0) {
            close(ends[1]);
            REQUIRE(read(ends[0], ids, sizeof ids) == sizeof ids);
            one_process(ids, rank, size);
            exit(0);
        }
    }
    OK(ncclGetUniqueId(&ids[0]));
    OK(ncclGetUniqueId(&ids[1]));
    for (int rank = 1; rank < size; rank++) REQUIRE(write(ends[1], ids, sizeof ids) == sizeof ids);
    one_process(ids, 0, size);
    while (wait(&status) > 0) REQUIRE(status == 0);
}

static void drive(ncclComm_t *comms, int size, int steps) {
    Rank ranks[MOST_RANKS];
    for (int i = 0; i < size; i++) ranks[i] = attach(comms[i]);
    for (int step = 0; step < steps; step++) take_step(ranks, size, step, step % 2);
    for (int i = 0; i < size; i++) detach(&ranks[i]);
}

static void one_thread(int size) {
    ncclComm_t comms[MOST_RANKS], children[MOST_RANKS];
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    int devices[] = {3, 2, 1, 0}, device;

    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    for (int i = 0; i < size; i++) OK(ncclCommInitRank(&comms[i], size, id, i));
    OK(ncclGroupEnd());
    OK(ncclGroupStart());
    for (int i = 0; i < size; i++) OK(ncclCommSplit(comms[i], 0, -i, &children[i], NULL));
    OK(ncclGroupEnd());
    drive(comms, size, 1);
    drive(children, size, 1);

    OK(ncclCommInitAll(comms, size, devices));
    OK(ncclCommCuDevice(comms[size - 1], &device));
    REQUIRE(device == devices[size - 1]);
    drive(comms, size, STEPS);

    OK(ncclGetUniqueId(&id));
    config.blocking = 0;
    for (int i = 0; i < size; i++) {
#ifdef DEVICE_MEMORY
        OK(cclkit_nccl_set_device(i));
#endif
        REQUIRE(ncclCommInitRankConfig(&comms[i], size, id, i, &config) == ncclInProgress);
    }
    for (int i = 0; i < size; i++) OK(wait_while(comms[i], ncclInProgress));
    drive(comms, size, 1);
}

/* Rank 2 never comes, so only rank 1's abort can end rank 0's init before the time limit. */
static void aborted_init(void) {
    ncclComm_t comms[2];
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    OK(ncclGetUniqueId(&id));
    for (int i = 0; i < 2; i++)
        REQUIRE(ncclCommInitRankConfig(&comms[i], 3, id, i, &config) == ncclInProgress);
    OK(ncclCommAbort(comms[1]));
    REQUIRE(wait_while(comms[0], ncclInProgress) == ncclRemoteError);
    REQUIRE(strstr(ncclGetLastError(NULL), "on rank 1") != NULL);
    OK(ncclCommAbort(comms[0]));
}

#define FAILS(code, words, call)                                                                   \
    REQUIRE((call) == ncclInvalid##code);                                                          \
    require(strstr(ncclGetLastError(NULL), words) != NULL, ncclGetLastError(NULL), __LINE__)

/* One thread shrinks the ranks from `first` on, and makes every call on the result. */
static void shrink(ncclComm_t *comms, int first, int size, int *excluded, int count, int flags) {
    ncclComm_t shrunk[MOST_RANKS];
    OK(ncclGroupStart());
    for (int i = first; i < size; i++)
        OK(ncclCommShrink(comms[i], excluded, count, &shrunk[i - first], NULL, flags));
    OK(ncclGroupEnd());
    drive(shrunk, size - first, 1);
}

static void recovery(int size) {
    ncclComm_t comms[MOST_RANKS], parts[MOST_RANKS], none;
    ncclResult_t state;
    int first = 0;
    OK(ncclCommInitAll(comms, size, NULL));
    FAILS(Argument, "no rank", ncclCommShrink(comms[0], NULL, 0, &none, NULL, NCCL_SHRINK_DEFAULT));
    FAILS(Argument, "among", ncclCommShrink(comms[0], &first, 1, &none, NULL, NCCL_SHRINK_ABORT));
    FAILS(Argument, "range", ncclCommShrink(comms[0], &size, 1, &none, NULL, NCCL_SHRINK_ABORT));
    FAILS(Argument, "revokeFlags", ncclCommRevoke(comms[0], 1));
    shrink(comms, 1, size, &first, 1, NCCL_SHRINK_DEFAULT);
    OK(ncclCommGetAsyncError(comms[1], &state));
    OK(state);

    for (int i = 0; i < size; i++) OK(ncclCommRevoke(comms[i], NCCL_REVOKE_DEFAULT));
    OK(ncclCommGetAsyncError(comms[1], &state));
    OK(state);
    FAILS(Argument, "revoked already", ncclCommRevoke(comms[1], NCCL_REVOKE_DEFAULT));
    FAILS(Argument, "revoked already", ncclCommFinalize(comms[1]));
    FAILS(Usage, "revoked", ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, comms[1], 0));
    OK(ncclGroupStart());
    for (int i = 0; i < size; i++) OK(ncclCommSplit(comms[i], 0, i, &parts[i], NULL));
    OK(ncclGroupEnd());
    drive(parts, size, 1);

    OK(ncclCommDestroy(comms[0]));
    shrink(comms, 1, size, &first, 1, NCCL_SHRINK_ABORT);
    shrink(comms, 1, size, NULL, 0, NCCL_SHRINK_ABORT);
    for (int i = 1; i < size; i++) OK(ncclCommDestroy(comms[i]));
}

static void refusals(void) {
    ncclComm_t comm, other;
    ncclUniqueId id;
    ncclRedOp_t op;
    ncclConfig_t blank = {0};
    int number;
    void *handle;
    OK(pncclGetVersion(&number));
    REQUIRE(number >= 22800 && strstr(ncclGetErrorString(ncclInvalidUsage), "usage"));
    FAILS(Argument, "null", ncclGetVersion(NULL));
    FAILS(Argument, "null", ncclGetUniqueId(NULL));
    FAILS(Usage, "no group", ncclGroupEnd());
    OK(ncclGetUniqueId(&id));
    FAILS(Argument, "rank 1 is out of range", ncclCommInitRank(&other, 1, id, 1));
    FAILS(Argument, "INITIALIZER", ncclCommInitRankConfig(&other, 1, id, 0, &blank));
    FAILS(Argument, "devices, 0, is out", ncclCommInitAll(&other, 0, NULL));
    OK(ncclCommInitRank(&comm, 1, id, 0));
    id.internal[20] ^= 1;
    FAILS(Argument, "corrupted", ncclCommInitRank(&other, 1, id, 0));
    REQUIRE(other == NULL);

    Rank self = attach(comm);
    int32_t *send = self.send, *recv = self.recv;
    FAILS(Argument, "communicator is null", ncclCommCount(NULL, &number));
    FAILS(Argument, "null", ncclCommUserRank(comm, NULL));
    FAILS(Argument, "color -2", ncclCommSplit(comm, -2, 0, &other, NULL));
    FAILS(Argument, "send buffer is null", ncclAllGather(NULL, recv, 1, ncclInt32, comm, 0));
    FAILS(Argument, "dtype", ncclAllGather(send, recv, 1, 12, comm, 0));
    FAILS(Argument, "op 99", ncclAllReduce(send, recv, 1, ncclInt32, 99, comm, 0));
    FAILS(Argument, "root 1", ncclBcast(send, 0, ncclInt32, 1, comm, 0));
    FAILS(Argument, "peer -1", ncclSend(send, 1, ncclInt32, -1, comm, 0));
    FAILS(Usage, "own peer", ncclSend(send, 1, ncclInt32, 0, comm, 0));
    FAILS(Usage, "ncclCommSuspend", ncclCommSuspend(comm, 1));
    FAILS(Argument, "no buffer", ncclCommRegister(comm, NULL, 4, &handle));
    OK(ncclCommRegister(comm, send, 4, &handle));
    OK(ncclCommDeregister(comm, handle));
    FAILS(Argument, "registration", ncclCommDeregister(comm, handle));
    FAILS(Argument, "allocation", ncclMemFree(&number));
    OK(ncclRedOpCreatePreMulSum(&op, &number, ncclInt32, ncclScalarHostImmediate, comm));
    FAILS(Argument, "made for i32", ncclAllReduce(send, recv, 1, ncclFloat32, op, comm, 0));
    OK(ncclRedOpDestroy(op, comm));
    FAILS(Argument, "made", ncclRedOpDestroy(op, comm));
    OK(ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, comm, 0));

    /* An error in a group comes again from the outermost end, which launches nothing. */
    prepare(&self, ALL_REDUCE);
    OK(ncclGroupStart());
    OK(ncclGroupStart());
    issue(&self, ALL_REDUCE);
    FAILS(Argument, "peer 5", ncclRecv(recv, 1, ncclInt32, 5, comm, 0));
    OK(ncclGroupEnd());
    FAILS(Argument, "ncclGroupEnd: recv: peer 5", ncclGroupEnd());
    copy(&self, 1, &number, recv, sizeof number);
    REQUIRE(number == -1);
    take_step(&self, 1, ALL_REDUCE, 0);

    release(&self);
    OK(ncclCommFinalize(comm));
    FAILS(Argument, "already", ncclCommFinalize(comm));
    FAILS(Usage, "finalized", ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, comm, 0));
    OK(ncclCommDestroy(comm));
    FAILS(Argument, "destroyed", ncclCommDestroy(comm));
    OK(ncclCommDestroy(NULL));
    OK(ncclCommAbort(NULL));
}

int main(int count, char **arguments) {
    REQUIRE(count == 3);
    int size = atoi(arguments[2]);
    REQUIRE(size >= 1 && size <= MOST_RANKS);
    if (strcmp(arguments[1], "processes") == 0) processes(size);
    else if (strcmp(arguments[1], "one-thread") == 0) one_thread(size);
    else if (strcmp(arguments[1], "aborted-init") == 0) aborted_init();
    else if (strcmp(arguments[1], "recovery") == 0) recovery(size);
    else refusals();
    return 0;
}
