/* A plugin that wraps a correct one, and what a planted defect may see and change of it.
 *
 * The inner plugin must work on CPU memory, and finish each call before it returns.
 */
#ifndef WRAPPER_H
#define WRAPPER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include <cclkit_adaptor.h>

#pragma GCC visibility push(hidden)

#define MAX_RANKS 128
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define SECOND UINT64_C(1000000000)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define TRY(call)                             \
    do {                                      \
        cclkit_status tried = (call);         \
        if (tried != CCLKIT_OK) return tried; \
    } while (0)

/* The kinds of call: the ABI's, then the work that needs no communicator. */
enum kind {
    ALL_REDUCE = CCLKIT_CALL_ALL_REDUCE,
    REDUCE = CCLKIT_CALL_REDUCE,
    BROADCAST = CCLKIT_CALL_BROADCAST,
    ALL_GATHER = CCLKIT_CALL_ALL_GATHER,
    REDUCE_SCATTER = CCLKIT_CALL_REDUCE_SCATTER,
    ALL_TO_ALL = CCLKIT_CALL_ALL_TO_ALL,
    ALL_TO_ALL_V = CCLKIT_CALL_ALL_TO_ALL_V,
    GATHER = CCLKIT_CALL_GATHER,
    SCATTER = CCLKIT_CALL_SCATTER,
    SEND = CCLKIT_CALL_SEND,
    RECV = CCLKIT_CALL_RECV,
    BATCH = CCLKIT_CALL_BATCH,
    BARRIER = CCLKIT_CALL_BARRIER,
    COPY = CCLKIT_CALL_SLOTS,
    SCALE,
    REDUCE_LOCAL,
};

/* State that belongs to the planted defect. It starts as zeros. */
struct notes {
    pthread_mutex_t lock;
    _Atomic uint64_t count;
    _Atomic uint64_t value[MAX_RANKS];
    void *pointer;
};

/* The point on a stream after its first `position` jobs. Without a stream, it is always reached. */
struct mark {
    struct stream *stream;
    uint64_t position;
};

/* An error that is kept for whoever asks later. */
struct failure {
    cclkit_error sink;
    cclkit_status status;
    char text[256];
};

struct device {
    void *inner;
    uint32_t index;
    atomic_bool inner_has_async_error; /* A slot may be filled, and yet not declared. */
    pthread_mutex_t lock; /* Guards all queues, marks and failures of the device. */
    pthread_cond_t progress;
    unsigned workers;
    struct notes notes;
};

struct stream {
    struct device *device;
    void *inner;
    struct notes notes;
    /* The rest is for queued streams. */
    pthread_t worker;
    pthread_cond_t wake;
    struct job *head, *tail;
    uint64_t submitted, started, finished;
    unsigned references;
    bool closing;
    struct failure failure;
    uint64_t failed_at, reported_at;
};

struct comm {
    struct device *device;
    void *inner;
    uint32_t rank, world;
    uint64_t timeout_ns;
    const uint32_t *cancel;
    atomic_bool aborted;
    struct mark last;      /* Of its latest queued call. */
    struct stream *helper; /* See helper_stream. */
    struct failure failure;
    struct post *board; /* See open_board. */
    struct notes notes;
};

/* Any work on a stream, in one shape, so that one hook sees all of it. */
struct call {
    enum kind kind;
    struct comm *comm; /* Null from COPY on. */
    struct stream *stream;
    cclkit_error *error;
    const void *send;
    void *recv;
    size_t count; /* Elements per block, or transfers in a batch. */
    uint32_t dtype, op, root, peer, copy_kind;
    uint64_t factor;
    double scale;
    const size_t *send_counts, *send_offsets, *recv_counts, *recv_offsets;
    cclkit_transfer *transfers;
    bool unordered; /* Queue it without waiting for the communicator's previous call. */
    void *note;     /* From a defect's `submit` to its `run`. */
};

/* Hooks that are null leave the correct behaviour in place. */
struct defect {
    const char *name;
    bool queued; /* Streams have worker threads, as on an asynchronous device. */
    cclkit_status (*submit)(struct call *call); /* On the caller's thread, instead of `submit`. */
    cclkit_status (*run)(struct call *call);    /* In stream order, instead of `forward`. */
    /* Instead of `join`. */
    cclkit_status (*init)(struct comm *comm, const cclkit_init *init, cclkit_error *error);
    void (*drop)(struct comm *comm); /* When a communicator is idle and about to go. */
    cclkit_adaptor slots;            /* Instead of those of `base`; see `plant` for which. */
    struct defect *next;
};

void register_defect(struct defect *defect);

#define DEFECT(id, ...)                                            \
    __attribute__((constructor)) static void register_##id(void) { \
        static struct defect defect = {.name = #id, __VA_ARGS__};  \
        register_defect(&defect);                                  \
    }

extern const struct defect *planted;
extern cclkit_adaptor inner;      /* The wrapped adaptor. */
extern const cclkit_adaptor base; /* The wrapper's slots, before a defect replaces any. */

extern cclkit_error unheard; /* Drops what is reported to it. */

cclkit_status fail(cclkit_error *error, cclkit_status status, const char *text);
/* Zeroed memory. Running out of it ends the process. */
void *allocate(size_t bytes);
void *duplicate(const void *data, size_t bytes);
uint64_t now_ns(void);

cclkit_status join(struct comm *comm, const cclkit_init *init, cclkit_error *error);
/* Queues the call, or runs it if streams are not queued. */
cclkit_status submit(struct call *call);
/* Does the call's work now, through the defect's `run` if there is one. */
cclkit_status execute(struct call *call);
/* Hands the call to the inner plugin. */
cclkit_status forward(struct call *call);

#pragma GCC visibility pop

#endif
