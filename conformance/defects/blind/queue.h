/* Streams and events of an asynchronous device: a queue and a worker thread for each stream. */
#ifndef QUEUE_H
#define QUEUE_H

#include "wrapper.h"

#pragma GCC visibility push(hidden)

struct event {
    struct mark mark;
    uint64_t reported_at; /* Failures up to here were known before it was recorded. */
};

bool start_worker(struct stream *stream);
/* Does not wait for queued work. The stream is freed once nothing refers to it. */
void stop_worker(struct stream *stream);
void enqueue(const struct call *call);
/* How many jobs of the stream have not finished, and how many have not even started. */
uint64_t unfinished(struct stream *stream);
uint64_t unstarted(struct stream *stream);
cclkit_status sync_stream(struct stream *stream, uint64_t limit_ns, uint32_t *done,
                          cclkit_error *error);

/* Points a zeroed or used event at the present end of the stream. */
void record(struct event *event, struct stream *stream);
cclkit_status sync_event(struct device *device, struct event *event, uint64_t limit_ns,
                         uint32_t *done, cclkit_error *error);
void hold(struct stream *stream, const struct mark *until);
/* Later work on `stream` waits for all that is on `other` now. */
void follow(struct stream *stream, struct stream *other);
void await_mark(struct device *device, const struct mark *mark);
void clear_mark(struct device *device, struct mark *mark);

/* A stream of the communicator's own, made on first use. */
struct stream *helper_stream(struct comm *comm);
/* The first failure of the communicator's queued calls, if any. */
cclkit_status queued_failure(struct comm *comm, cclkit_error *error);

#pragma GCC visibility pop

#endif
