#include "queue.h"

#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct job {
    struct job *next;
    struct mark after;
    bool has_call;
    struct call call;
    void *arrays[4]; /* Copies of what the caller lent only for the time of its call. */
};

static void lock(struct device *device) { pthread_mutex_lock(&device->lock); }
static void unlock(struct device *device) { pthread_mutex_unlock(&device->lock); }

/* The functions from here to `push` need the device's lock. */

static void release(struct stream *stream) {
    if (!stream || --stream->references) return;
    pthread_cond_destroy(&stream->wake);
    free(stream);
}

static void set_mark(struct mark *mark, struct mark to) {
    if (to.stream) to.stream->references++;
    release(mark->stream);
    *mark = to;
}

static struct mark end_of(struct stream *stream) {
    return (struct mark){stream, stream->submitted};
}

static bool reached(const struct mark *mark) {
    return !mark->stream || mark->stream->finished >= mark->position;
}

static bool wait_for(struct device *device, const struct mark *mark, uint64_t limit_ns) {
    if (reached(mark) || limit_ns == 0) return reached(mark);
    uint64_t end = now_ns() + MIN(limit_ns, UINT64_MAX / 4);
    struct timespec deadline = {.tv_sec = end / SECOND, .tv_nsec = end % SECOND};
    while (!reached(mark))
        if (pthread_cond_timedwait(&device->progress, &device->lock, &deadline)) break;
    return reached(mark);
}

static void note_failure(struct stream *stream, struct comm *comm, const struct failure *failure) {
    if (comm && !comm->failure.status) comm->failure = *failure;
    if (stream->failed_at > stream->reported_at) return;
    stream->failure = *failure;
    stream->failed_at = stream->started;
}

static void push(struct stream *stream, struct job *job) {
    *(stream->head ? &stream->tail->next : &stream->head) = job;
    stream->tail = job;
    stream->submitted++;
    pthread_cond_signal(&stream->wake);
}

static void keep_text(cclkit_error *sink, int64_t code, const char *text, const char *help) {
    (void)code, (void)help;
    struct failure *failure = (struct failure *)sink;
    snprintf(failure->text, sizeof failure->text, "%s", text);
}

/* Called with the lock, which it gives up while the call runs. */
static void do_job(struct stream *stream, struct job *job) {
    struct device *device = stream->device;
    wait_for(device, &job->after, UINT64_MAX);
    set_mark(&job->after, (struct mark){0});
    stream->started++;
    if (job->has_call) {
        struct failure failure = {.sink = {.size = sizeof failure.sink, .report = keep_text}};
        job->call.error = &failure.sink;
        unlock(device);
        failure.status = execute(&job->call);
        lock(device);
        if (failure.status) note_failure(stream, job->call.comm, &failure);
    }
    stream->finished++;
    pthread_cond_broadcast(&device->progress);
    for (int i = 0; i < 4; i++) free(job->arrays[i]);
    free(job);
}

static void *work(void *argument) {
    struct stream *stream = argument;
    struct device *device = stream->device;
    fesetenv(FE_DFL_ENV); /* A device does not inherit its host's mode. */
    lock(device);
    while (stream->head || !stream->closing) {
        struct job *job = stream->head;
        if (job) {
            stream->head = job->next;
            do_job(stream, job);
        } else {
            pthread_cond_wait(&stream->wake, &device->lock);
        }
    }
    if (inner.destroy_stream) inner.destroy_stream(device->inner, stream->inner);
    release(stream);
    device->workers--;
    pthread_cond_broadcast(&device->progress);
    unlock(device);
    return NULL;
}

bool start_worker(struct stream *stream) {
    pthread_cond_init(&stream->wake, NULL);
    stream->references = 1;
    lock(stream->device);
    bool started = pthread_create(&stream->worker, NULL, work, stream) == 0;
    stream->device->workers += started;
    unlock(stream->device);
    return started;
}

void stop_worker(struct stream *stream) {
    struct device *device = stream->device;
    lock(device);
    pthread_t worker = stream->worker;
    bool idle = stream->finished == stream->submitted;
    stream->closing = true;
    pthread_cond_signal(&stream->wake);
    unlock(device);
    if (idle)
        pthread_join(worker, NULL);
    else
        pthread_detach(worker);
}

void enqueue(const struct call *call) {
    struct job *job = allocate(sizeof *job);
    struct comm *comm = call->comm;
    job->has_call = true;
    job->call = *call;
    if (call->kind == BATCH) {
        job->arrays[0] = duplicate(call->transfers, call->count * sizeof *call->transfers);
        job->call.transfers = job->arrays[0];
    } else if (call->kind == ALL_TO_ALL_V) {
        size_t bytes = comm->world * sizeof(size_t);
        job->call.send_counts = job->arrays[0] = duplicate(call->send_counts, bytes);
        job->call.send_offsets = job->arrays[1] = duplicate(call->send_offsets, bytes);
        job->call.recv_counts = job->arrays[2] = duplicate(call->recv_counts, bytes);
        job->call.recv_offsets = job->arrays[3] = duplicate(call->recv_offsets, bytes);
    }
    lock(call->stream->device);
    if (comm && !call->unordered) set_mark(&job->after, comm->last);
    push(call->stream, job);
    if (comm) set_mark(&comm->last, end_of(call->stream));
    unlock(call->stream->device);
}

uint64_t unfinished(struct stream *stream) {
    lock(stream->device);
    uint64_t jobs = stream->submitted - stream->finished;
    unlock(stream->device);
    return jobs;
}

uint64_t unstarted(struct stream *stream) {
    lock(stream->device);
    uint64_t jobs = stream->submitted - stream->started;
    unlock(stream->device);
    return jobs;
}

cclkit_status sync_stream(struct stream *stream, uint64_t limit_ns, uint32_t *done,
                          cclkit_error *error) {
    cclkit_status status = CCLKIT_OK;
    lock(stream->device);
    struct mark end = end_of(stream);
    *done = wait_for(stream->device, &end, limit_ns);
    /* A failure is reported once: the stream may go on to serve other communicators. */
    if (*done && stream->failed_at > stream->reported_at) {
        stream->reported_at = stream->failed_at;
        status = fail(error, stream->failure.status, stream->failure.text);
    }
    unlock(stream->device);
    return status;
}

void record(struct event *event, struct stream *stream) {
    lock(stream->device);
    set_mark(&event->mark, end_of(stream));
    event->reported_at = stream->reported_at;
    unlock(stream->device);
}

cclkit_status sync_event(struct device *device, struct event *event, uint64_t limit_ns,
                         uint32_t *done, cclkit_error *error) {
    cclkit_status status = CCLKIT_OK;
    lock(device);
    *done = wait_for(device, &event->mark, limit_ns);
    const struct stream *stream = event->mark.stream;
    if (*done && stream->failed_at > event->reported_at &&
        stream->failed_at <= event->mark.position)
        status = fail(error, stream->failure.status, stream->failure.text);
    unlock(device);
    return status;
}

void hold(struct stream *stream, const struct mark *until) {
    struct job *job = allocate(sizeof *job);
    lock(stream->device);
    set_mark(&job->after, *until);
    push(stream, job);
    unlock(stream->device);
}

void follow(struct stream *stream, struct stream *other) {
    struct event event = {0};
    record(&event, other);
    hold(stream, &event.mark);
    clear_mark(stream->device, &event.mark);
}

void await_mark(struct device *device, const struct mark *mark) {
    lock(device);
    wait_for(device, mark, UINT64_MAX);
    unlock(device);
}

void clear_mark(struct device *device, struct mark *mark) {
    lock(device);
    set_mark(mark, (struct mark){0});
    unlock(device);
}

struct stream *helper_stream(struct comm *comm) {
    void *stream = comm->helper;
    if (!stream && base.create_stream(comm->device, &stream, &unheard)) abort();
    return comm->helper = stream;
}

cclkit_status queued_failure(struct comm *comm, cclkit_error *error) {
    lock(comm->device);
    cclkit_status status = comm->failure.status;
    if (status) fail(error, status, comm->failure.text);
    unlock(comm->device);
    return status;
}
