/* cclkit's API for host libraries. Generated from hosts/c/src; do not edit.
 *
 * - A function that can fail returns CCLKIT_OK or a CCLKIT_ERROR_* status. On failure it leaves its
 *   outputs alone and, unless `error` is null, sets `*error` to a text for cclkit_error_free.
 * - The numbers of statuses, dtypes, ops, calls, directions, copies and features are those of
 *   cclkit_adaptor.h.
 * - Any thread may use a handle, but none while or after it is released. Handles may be released
 *   in any order, and releasing null does nothing.
 * - A call is ordered on its stream, and may block until the peers have made theirs. Its buffers
 *   stay valid until the stream has passed it: for good, if the communicator fails first.
 */

#ifndef CCLKIT_H
#define CCLKIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "cclkit_adaptor.h"

/**
 * The colour of a rank that takes no part in a split.
 */
#define CCLKIT_NO_COLOUR -1

/**
 * One rank's end of a group of ranks.
 */
typedef struct cclkit_comm cclkit_comm;

/**
 * An open device of an adaptor.
 */
typedef struct cclkit_device cclkit_device;

/**
 * A point in a stream's work.
 */
typedef struct cclkit_event cclkit_event;

/**
 * A buffer that is registered with a communicator.
 */
typedef struct cclkit_registered_buffer cclkit_registered_buffer;

/**
 * A queue of work on a device.
 */
typedef struct cclkit_stream cclkit_stream;

/**
 * Names one future communicator. Whoever holds it can join, so keep it out of logs.
 */
typedef struct cclkit_unique_id {
  /**
   * Pass all of them on unchanged.
   */
  uint8_t bytes[128];
} cclkit_unique_id;

/**
 * How a communicator behaves. A field of zero leaves it to the variable, or the default.
 *
 * It grows at its end, so start from zeros. A library refuses a field that is set and newer than it.
 */
typedef struct cclkit_config {
  /**
   * sizeof(cclkit_config).
   */
  size_t size;
  /**
   * Its name in logs and errors.
   */
  const char *name;
  /**
   * "KEY=VALUE,..." for the adaptor, on top of CCLKIT_OPTIONS.
   */
  const char *options;
  /**
   * How long init, a blocked call or a wait may last, in seconds. CCLKIT_TIMEOUT.
   */
  double timeout;
  /**
   * Refuse calls that would be emulated through host memory. CCLKIT_STRICT.
   */
  bool strict;
  /**
   * Compare each call's arguments across ranks before data moves. CCLKIT_CHECK.
   */
  bool check;
} cclkit_config;

/**
 * One send or receive of a batch. It is passed in arrays, so it never grows.
 */
typedef struct cclkit_message {
  /**
   * Device memory, which a send only reads.
   */
  void *buffer;
  /**
   * Elements in the message.
   */
  size_t count;
  /**
   * A CCLKIT_DTYPE_*.
   */
  uint32_t dtype;
  /**
   * A CCLKIT_DIRECTION_*.
   */
  uint32_t direction;
  /**
   * The other rank.
   */
  uint32_t peer;
} cclkit_message;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The version of the library, such as "0.1.0".
 */
const char *cclkit_version(void);

/**
 * Frees the text that a failed function left in `*error`.
 */
void cclkit_error_free(char *error);

/**
 * How many devices `adaptor` sees, or CCLKIT_UNKNOWN if any index will do.
 */
cclkit_status cclkit_device_count(const char *adaptor, uint32_t *count, char **error);

/**
 * Opens a device.
 *
 * `adaptor` is a name or a plugin's path; null means CCLKIT_ADAPTOR, or else "shm". `options` is
 * null, or "KEY=VALUE,..." to go on top of CCLKIT_OPTIONS.
 */
cclkit_status cclkit_device_open(const char *adaptor,
                                 uint32_t index,
                                 const char *options,
                                 struct cclkit_device **device,
                                 char **error);

/**
 * Releases the handle. Memory that was not freed through it is freed once its streams are destroyed
 * too, and their work is over; if that work has failed, it stays allocated.
 */
void cclkit_device_close(struct cclkit_device *device);

/**
 * Whether the device declares a CCLKIT_FEATURE_*.
 */
cclkit_status cclkit_device_has(const struct cclkit_device *device,
                                uint32_t feature,
                                bool *declared,
                                char **error);

/**
 * Allocates device memory with undefined contents; null for no bytes.
 */
cclkit_status cclkit_device_alloc(const struct cclkit_device *device,
                                  size_t bytes,
                                  void **memory,
                                  char **error);

/**
 * Frees memory that this handle allocated, without waiting for any stream. Null is fine.
 */
cclkit_status cclkit_device_free(const struct cclkit_device *device, void *memory, char **error);

/**
 * Makes a stream.
 */
cclkit_status cclkit_stream_create(const struct cclkit_device *device,
                                   struct cclkit_stream **stream,
                                   char **error);

/**
 * Wraps a stream of the vendor's runtime, such as a cudaStream_t; null is its default stream.
 *
 * It takes CCLKIT_FEATURE_ADOPT_STREAM. `native` must outlive the result, and the communicators and
 * events that were last used on it.
 */
cclkit_status cclkit_stream_adopt(const struct cclkit_device *device,
                                  void *native,
                                  struct cclkit_stream **stream,
                                  char **error);

/**
 * The stream as the vendor's runtime knows it. It takes CCLKIT_FEATURE_ADOPT_STREAM.
 */
cclkit_status cclkit_stream_native(const struct cclkit_stream *stream, void **native, char **error);

/**
 * Releases the handle. Sync first, to learn how its work ended.
 */
void cclkit_stream_destroy(struct cclkit_stream *stream);

/**
 * Waits for all work on the stream, or for the failure of a communicator with work on it.
 */
cclkit_status cclkit_stream_sync(const struct cclkit_stream *stream, char **error);

/**
 * Whether all work on the stream is over. It does not block.
 */
cclkit_status cclkit_stream_query(const struct cclkit_stream *stream, bool *done, char **error);

/**
 * Enqueues a copy of a CCLKIT_COPY_* kind. Host memory too is in use until the stream passes it.
 */
cclkit_status cclkit_stream_copy(const struct cclkit_stream *stream,
                                 uint32_t kind,
                                 void *dst,
                                 const void *src,
                                 size_t bytes,
                                 char **error);

/**
 * Marks the end of the work that is on the stream now.
 */
cclkit_status cclkit_stream_record(const struct cclkit_stream *stream,
                                   struct cclkit_event **event,
                                   char **error);

/**
 * Holds back later work on the stream until the event is reached. Without CCLKIT_FEATURE_EVENTS,
 * the caller waits instead.
 */
cclkit_status cclkit_stream_wait(const struct cclkit_stream *stream,
                                 const struct cclkit_event *event,
                                 char **error);

/**
 * Waits for the event to be reached.
 */
cclkit_status cclkit_event_sync(const struct cclkit_event *event, char **error);

/**
 * Releases the handle.
 */
void cclkit_event_destroy(struct cclkit_event *event);

/**
 * Makes the id for one cclkit_comm_init. This process must live until all ranks have joined.
 */
cclkit_status cclkit_unique_id_create(struct cclkit_unique_id *id, char **error);

/**
 * Joins the communicator that `id` names, and waits for the other ranks to. `config` may be null.
 */
cclkit_status cclkit_comm_init(const struct cclkit_device *device,
                               const struct cclkit_unique_id *id,
                               uint32_t rank,
                               uint32_t world_size,
                               const struct cclkit_config *config,
                               struct cclkit_comm **comm,
                               char **error);

/**
 * Opens the device of this process's local rank, and joins the other processes of its launcher's
 * job. With no launcher it is the only rank. `adaptor` is as in cclkit_device_open.
 */
cclkit_status cclkit_comm_from_launcher(const char *adaptor,
                                        const struct cclkit_config *config,
                                        struct cclkit_device **device,
                                        struct cclkit_comm **comm,
                                        char **error);

/**
 * Makes a communicator over the ranks that pass the same colour, ordered by `key` and then by their
 * rank here. Every rank calls this; with CCLKIT_NO_COLOUR it gets null. `config` goes on top of the
 * parent's, and may be null.
 */
cclkit_status cclkit_comm_split(const struct cclkit_comm *comm,
                                int32_t colour,
                                int64_t key,
                                const struct cclkit_config *config,
                                struct cclkit_comm **child,
                                char **error);

/**
 * Makes a communicator over the ranks that are still there, in their old order, and ends `comm` on
 * all ranks. Every rank that is to go on calls this once, usually after an error. It waits for a
 * silent rank up to the time limit of `comm`, and then needs a majority. A rank that gets an error
 * is out. `config` is as in cclkit_comm_split, and `comm` must still be destroyed.
 */
cclkit_status cclkit_comm_shrink(const struct cclkit_comm *comm,
                                 const struct cclkit_config *config,
                                 struct cclkit_comm **child,
                                 char **error);

/**
 * Tells which ranks the shrink that made `comm` left out, by their old numbers. It writes how many
 * there are to `count`, and the first `capacity` of them to `ranks`.
 */
cclkit_status cclkit_comm_lost_ranks(const struct cclkit_comm *comm,
                                     uint32_t *ranks,
                                     size_t capacity,
                                     size_t *count,
                                     char **error);

/**
 * This rank.
 */
cclkit_status cclkit_comm_rank(const struct cclkit_comm *comm, uint32_t *rank, char **error);

/**
 * How many ranks there are.
 */
cclkit_status cclkit_comm_world_size(const struct cclkit_comm *comm,
                                     uint32_t *world_size,
                                     char **error);

/**
 * Tells the adaptor that calls will use this memory, so that it can make them faster.
 *
 * It is a hint for this rank alone, and changes no result. On an adaptor that has no use for it, it
 * succeeds and does nothing. Ranges may overlap, and any thread may call this. The memory must stay
 * allocated until cclkit_comm_deregister, or until the communicator is destroyed.
 */
cclkit_status cclkit_comm_register(const struct cclkit_comm *comm,
                                   void *start,
                                   size_t bytes,
                                   struct cclkit_registered_buffer **buffer,
                                   char **error);

/**
 * Ends a registration and releases its handle, before or after the communicator is destroyed. The
 * calls and graphs that use the memory must have finished.
 */
void cclkit_comm_deregister(struct cclkit_registered_buffer *buffer);

/**
 * Returns the error that has ended the communicator, if any. It does not block.
 */
cclkit_status cclkit_comm_check(const struct cclkit_comm *comm, char **error);

/**
 * Ends the communicator on every rank, also while another thread is in a call on it. The handle
 * must still be destroyed.
 */
cclkit_status cclkit_comm_abort(const struct cclkit_comm *comm, char **error);

/**
 * Waits for the communicator's work, disconnects from the peers, and releases the handle.
 */
void cclkit_comm_destroy(struct cclkit_comm *comm);

/**
 * Every rank gets the reduction of all inputs.
 */
cclkit_status cclkit_comm_all_reduce(const struct cclkit_comm *comm,
                                     const void *send,
                                     void *recv,
                                     size_t count,
                                     uint32_t dtype,
                                     uint32_t op,
                                     const struct cclkit_stream *stream,
                                     char **error);

/**
 * The root gets the reduction of all inputs.
 */
cclkit_status cclkit_comm_reduce(const struct cclkit_comm *comm,
                                 const void *send,
                                 void *recv,
                                 size_t count,
                                 uint32_t dtype,
                                 uint32_t op,
                                 uint32_t root,
                                 const struct cclkit_stream *stream,
                                 char **error);

/**
 * Every rank gets the root's input.
 */
cclkit_status cclkit_comm_broadcast(const struct cclkit_comm *comm,
                                    const void *send,
                                    void *recv,
                                    size_t count,
                                    uint32_t dtype,
                                    uint32_t root,
                                    const struct cclkit_stream *stream,
                                    char **error);

/**
 * Every rank gets each rank's `count` elements, in rank order.
 */
cclkit_status cclkit_comm_all_gather(const struct cclkit_comm *comm,
                                     const void *send,
                                     void *recv,
                                     size_t count,
                                     uint32_t dtype,
                                     const struct cclkit_stream *stream,
                                     char **error);

/**
 * Rank r gets block r, of `count` elements, of the reduction of all inputs.
 */
cclkit_status cclkit_comm_reduce_scatter(const struct cclkit_comm *comm,
                                         const void *send,
                                         void *recv,
                                         size_t count,
                                         uint32_t dtype,
                                         uint32_t op,
                                         const struct cclkit_stream *stream,
                                         char **error);

/**
 * Rank r gets block r, of `count` elements, of each input.
 */
cclkit_status cclkit_comm_all_to_all(const struct cclkit_comm *comm,
                                     const void *send,
                                     void *recv,
                                     size_t count,
                                     uint32_t dtype,
                                     const struct cclkit_stream *stream,
                                     char **error);

/**
 * The root gets each rank's `count` elements, in rank order.
 */
cclkit_status cclkit_comm_gather(const struct cclkit_comm *comm,
                                 const void *send,
                                 void *recv,
                                 size_t count,
                                 uint32_t dtype,
                                 uint32_t root,
                                 const struct cclkit_stream *stream,
                                 char **error);

/**
 * Rank r gets block r, of `count` elements, of the root's input.
 */
cclkit_status cclkit_comm_scatter(const struct cclkit_comm *comm,
                                  const void *send,
                                  void *recv,
                                  size_t count,
                                  uint32_t dtype,
                                  uint32_t root,
                                  const struct cclkit_stream *stream,
                                  char **error);

/**
 * A CCLKIT_CALL_ALL_REDUCE, _REDUCE or _REDUCE_SCATTER that sums, after each rank has multiplied
 * its input by its own `factor`: one element of `dtype`, in host memory, which is read at once.
 */
cclkit_status cclkit_comm_premulsum(const struct cclkit_comm *comm,
                                    uint32_t call,
                                    const void *send,
                                    void *recv,
                                    size_t count,
                                    uint32_t dtype,
                                    const void *factor,
                                    uint32_t root,
                                    const struct cclkit_stream *stream,
                                    char **error);

/**
 * An all-to-all whose blocks differ in size. Each list has one entry per rank, in elements.
 */
cclkit_status cclkit_comm_all_to_all_v(const struct cclkit_comm *comm,
                                       const void *send,
                                       const size_t *send_counts,
                                       const size_t *send_offsets,
                                       void *recv,
                                       const size_t *recv_counts,
                                       const size_t *recv_offsets,
                                       uint32_t dtype,
                                       const struct cclkit_stream *stream,
                                       char **error);

/**
 * Sends to another rank. It may wait for the receive.
 */
cclkit_status cclkit_comm_send(const struct cclkit_comm *comm,
                               const void *buffer,
                               size_t count,
                               uint32_t dtype,
                               uint32_t peer,
                               const struct cclkit_stream *stream,
                               char **error);

/**
 * Receives from another rank. Messages between two ranks match in order.
 */
cclkit_status cclkit_comm_recv(const struct cclkit_comm *comm,
                               void *buffer,
                               size_t count,
                               uint32_t dtype,
                               uint32_t peer,
                               const struct cclkit_stream *stream,
                               char **error);

/**
 * Sends and receives that progress together. A message to this rank needs its receive among them.
 */
cclkit_status cclkit_comm_batch(const struct cclkit_comm *comm,
                                const struct cclkit_message *messages,
                                size_t count,
                                const struct cclkit_stream *stream,
                                char **error);

/**
 * Holds back the stream until every rank's has got here. Sync it to hold back the caller too.
 */
cclkit_status cclkit_comm_barrier(const struct cclkit_comm *comm,
                                  const struct cclkit_stream *stream,
                                  char **error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* CCLKIT_H */
