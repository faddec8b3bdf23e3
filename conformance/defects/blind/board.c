#include "board.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static struct post *map_board(const char *name, int flags, size_t bytes) {
    int file = shm_open(name, O_RDWR | flags, 0600);
    if (file < 0) return NULL;
    void *board = MAP_FAILED;
    if (ftruncate(file, bytes) == 0)
        board = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return board == MAP_FAILED ? NULL : board;
}

cclkit_status open_board(struct comm *comm, const cclkit_init *init, cclkit_error *error) {
    static atomic_uint serial;
    const cclkit_bootstrap *bootstrap = init->bootstrap;
    size_t bytes = comm->world * sizeof(struct post);
    char name[64] = {0}, mapped[MAX_RANKS];
    TRY(join(comm, init, error));
    if (comm->rank == 0) {
        snprintf(name, sizeof name, "/cclkit-blind-%d-%u", getpid(), serial++);
        comm->board = map_board(name, O_CREAT | O_EXCL, bytes);
    }
    cclkit_status status = bootstrap->broadcast(bootstrap, 0, name, sizeof name);
    if (status == CCLKIT_OK) {
        if (comm->rank != 0) comm->board = map_board(name, 0, bytes);
        if (comm->board) comm->board[comm->rank].pid = getpid();
        char own = comm->board != NULL;
        status = bootstrap->all_gather(bootstrap, &own, mapped, 1);
    }
    if (comm->rank == 0 && comm->board) shm_unlink(name);
    TRY(status);
    for (uint32_t rank = 0; rank < comm->world; rank++)
        if (!mapped[rank]) return fail(error, CCLKIT_ERROR_SYSTEM, "cannot map shared memory");
    return CCLKIT_OK;
}

void close_board(struct comm *comm) {
    if (comm->board) munmap(comm->board, comm->world * sizeof(struct post));
}

/* A zombie still has its pid, but no pages. */
bool has_died(const struct comm *comm, uint32_t rank) {
    char path[32], first = '0';
    snprintf(path, sizeof path, "/proc/%d/statm", comm->board[rank].pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return true;
    bool dead = read(file, &first, 1) != 1 || first == '0';
    close(file);
    return dead;
}

cclkit_status check_wait(const struct call *call, uint32_t rank) {
    struct comm *comm = call->comm;
    if (comm->aborted || __atomic_load_n(comm->cancel, __ATOMIC_ACQUIRE))
        return fail(call->error, CCLKIT_ERROR_CANCELLED, "the communicator was aborted");
    if (has_died(comm, rank)) return fail(call->error, CCLKIT_ERROR_REMOTE, "a peer has gone");
    return CCLKIT_OK;
}

cclkit_status await_flag(const struct call *call, uint32_t rank, uint64_t value) {
    const struct post *post = &call->comm->board[rank];
    for (unsigned tries = 0; post->flag < value; tries++) {
        if (tries < 200) {
            sched_yield();
            continue;
        }
        /* A peer may raise its flag and leave between the two looks. */
        cclkit_status status = check_wait(call, rank);
        if (status != CCLKIT_OK && post->flag < value) return status;
        usleep(200);
    }
    return CCLKIT_OK;
}
