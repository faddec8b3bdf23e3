/* Devices, memory and streams. */
#include "internal.h"

#include <time.h>

struct demoStream {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t work_came, work_ended;
    /* A task stays first until it has finished. */
    struct task *first, *last;
    demoResult_t error;
    bool closing;
};

struct copy {
    struct task task;
    void *dst;
    const void *src;
    size_t bytes;
};

static _Thread_local bool has_device;

/* Tells cclkit's reports that this is no real vendor's library. */
const int cclkit_stand_in = 1;

const char *demoGetErrorString(demoResult_t result) {
    switch (result) {
    case demoSuccess: return "success";
    case demoSystemError: return "a system call failed";
    case demoOutOfMemory: return "out of memory";
    case demoInvalidArgument: return "invalid argument";
    case demoInvalidUsage: return "invalid usage";
    case demoRemoteError: return "a peer is gone";
    case demoAborted: return "the communicator was aborted";
    case demoNotReady: return "not ready";
    }
    return "unknown result";
}

demoResult_t demoGetVersion(int *version) {
    *version = 10000;
    return demoSuccess;
}

demoResult_t demoGetDeviceCount(int *count) {
    *count = DEMO_MAX_RANKS;
    return demoSuccess;
}

demoResult_t demoSetDevice(int device) {
    if (device < 0 || device >= DEMO_MAX_RANKS) return demoInvalidArgument;
    has_device = true;
    return demoSuccess;
}

demoResult_t demo_need_device(void) { return has_device ? demoSuccess : demoInvalidUsage; }

demoResult_t demoMalloc(void **memory, size_t bytes) {
    TRY(demo_need_device());
    *memory = malloc(bytes);
    return *memory ? demoSuccess : demoOutOfMemory;
}

demoResult_t demoFree(void *memory) {
    free(memory);
    return demoSuccess;
}

static void *run_stream(void *argument) {
    demoStream_t stream = argument;
    pthread_mutex_lock(&stream->lock);
    while (stream->first || !stream->closing) {
        struct task *task = stream->first;
        if (!task) {
            pthread_cond_wait(&stream->work_came, &stream->lock);
            continue;
        }
        pthread_mutex_unlock(&stream->lock);
        demoResult_t result = task->run(task);
        pthread_mutex_lock(&stream->lock);
        if (stream->error == demoSuccess) stream->error = result;
        stream->first = task->next;
        free(task);
        if (!stream->first) pthread_cond_broadcast(&stream->work_ended);
    }
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

static demoResult_t start_stream(demoStream_t *created) {
    demoStream_t stream = calloc(1, sizeof *stream);
    if (!stream) return demoOutOfMemory;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&stream->work_ended, &monotonic);
    pthread_cond_init(&stream->work_came, NULL);
    pthread_mutex_init(&stream->lock, NULL);
    if (pthread_create(&stream->thread, NULL, run_stream, stream) != 0) {
        free(stream);
        return demoSystemError;
    }
    *created = stream;
    return demoSuccess;
}

demoResult_t demoStreamCreate(demoStream_t *created) {
    TRY(demo_need_device());
    return start_stream(created);
}

static demoStream_t default_stream;

static void start_default_stream(void) { start_stream(&default_stream); }

demoResult_t demo_resolve(demoStream_t *stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (*stream) return demoSuccess;
    pthread_once(&once, start_default_stream);
    *stream = default_stream;
    return *stream ? demoSuccess : demoSystemError;
}

demoResult_t demoStreamDestroy(demoStream_t stream) {
    pthread_mutex_lock(&stream->lock);
    stream->closing = true;
    pthread_cond_signal(&stream->work_came);
    pthread_mutex_unlock(&stream->lock);
    pthread_join(stream->thread, NULL);
    free(stream);
    return demoSuccess;
}

demoResult_t demoStreamWait(demoStream_t stream, unsigned milliseconds) {
    TRY(demo_resolve(&stream));
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    int64_t nanoseconds = deadline.tv_nsec + milliseconds * INT64_C(1000000);
    deadline.tv_sec += nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;

    pthread_mutex_lock(&stream->lock);
    bool waiting = milliseconds > 0;
    while (stream->first && waiting)
        waiting = pthread_cond_timedwait(&stream->work_ended, &stream->lock, &deadline) == 0;
    demoResult_t result = stream->first ? demoNotReady : stream->error;
    if (!stream->first) stream->error = demoSuccess;
    pthread_mutex_unlock(&stream->lock);
    return result;
}

demoResult_t demoStreamQuery(demoStream_t stream) { return demoStreamWait(stream, 0); }

void demo_enqueue(demoStream_t stream, struct task *task) {
    pthread_mutex_lock(&stream->lock);
    task->next = NULL;
    *(stream->first ? &stream->last->next : &stream->first) = task;
    stream->last = task;
    pthread_cond_signal(&stream->work_came);
    pthread_mutex_unlock(&stream->lock);
}

static demoResult_t run_copy(struct task *task) {
    struct copy *copy = (struct copy *)task;
    memcpy(copy->dst, copy->src, copy->bytes);
    return demoSuccess;
}

demoResult_t demoMemcpyAsync(void *dst, const void *src, size_t bytes, demoMemcpyKind_t kind,
                             demoStream_t stream) {
    TRY(demo_resolve(&stream));
    if (kind < demoMemcpyHostToDevice || kind > demoMemcpyDeviceToDevice) return demoInvalidArgument;
    struct copy *copy = malloc(sizeof *copy);
    if (!copy) return demoOutOfMemory;
    *copy = (struct copy){.task.run = run_copy, .dst = dst, .src = src, .bytes = bytes};
    demo_enqueue(stream, &copy->task);
    return demoSuccess;
}
