/* A small demo SDK that stands in for yours: a device runtime, and a collective library
 * with NCCL's calls. Its devices are this machine's memory, and its links are Unix sockets.
 *
 * A call that takes a stream only enqueues. The stream's own thread does the work, in order, and
 * the next query or wait returns any error that it met. A null stream is the default one.
 */
#ifndef DEMO_H
#define DEMO_H

#include <stddef.h>

#define DEMO_MAX_RANKS 64

typedef enum {
    demoSuccess = 0,
    demoSystemError = 1,
    demoOutOfMemory = 2,
    demoInvalidArgument = 3,
    demoInvalidUsage = 4,
    demoRemoteError = 5,
    demoAborted = 6,
    demoNotReady = 7,
} demoResult_t;

const char *demoGetErrorString(demoResult_t result);
demoResult_t demoGetVersion(int *version);

/* The device runtime. */

typedef struct demoStream *demoStream_t;

typedef enum {
    demoMemcpyHostToDevice = 1,
    demoMemcpyDeviceToHost = 2,
    demoMemcpyDeviceToDevice = 3,
} demoMemcpyKind_t;

demoResult_t demoGetDeviceCount(int *count);
/* Each thread chooses a device before it allocates, makes a stream or joins a communicator. */
demoResult_t demoSetDevice(int device);
demoResult_t demoMalloc(void **memory, size_t bytes);
demoResult_t demoFree(void *memory);
demoResult_t demoMemcpyAsync(void *dst, const void *src, size_t bytes, demoMemcpyKind_t kind,
                             demoStream_t stream);
demoResult_t demoStreamCreate(demoStream_t *stream);
demoResult_t demoStreamDestroy(demoStream_t stream);
/* These two return demoNotReady while work remains. */
demoResult_t demoStreamQuery(demoStream_t stream);
demoResult_t demoStreamWait(demoStream_t stream, unsigned milliseconds);

/* The collective library. */

typedef struct demoComm *demoComm_t;

typedef struct {
    char internal[128];
} demoUniqueId;

typedef enum {
    demoInt8 = 0,
    demoUint8 = 1,
    demoInt32 = 2,
    demoUint32 = 3,
    demoInt64 = 4,
    demoUint64 = 5,
    demoFloat32 = 6,
    demoFloat64 = 7,
} demoDataType_t;

typedef enum { demoSum = 0, demoProd = 1, demoMin = 2, demoMax = 3 } demoRedOp_t;

demoResult_t demoGetUniqueId(demoUniqueId *id);
/* Blocks until every rank has called it with the same id. */
demoResult_t demoCommInitRank(demoComm_t *comm, int ranks, demoUniqueId id, int rank);
demoResult_t demoCommDestroy(demoComm_t comm);
/* Ends the communicator's calls, and destroys it. */
demoResult_t demoCommAbort(demoComm_t comm);
demoResult_t demoCommGetAsyncError(demoComm_t comm, demoResult_t *error);

demoResult_t demoAllReduce(const void *send, void *recv, size_t count, demoDataType_t type,
                           demoRedOp_t op, demoComm_t comm, demoStream_t stream);
demoResult_t demoReduce(const void *send, void *recv, size_t count, demoDataType_t type,
                        demoRedOp_t op, int root, demoComm_t comm, demoStream_t stream);
demoResult_t demoReduceScatter(const void *send, void *recv, size_t count, demoDataType_t type,
                               demoRedOp_t op, demoComm_t comm, demoStream_t stream);
demoResult_t demoBroadcast(const void *send, void *recv, size_t count, demoDataType_t type,
                           int root, demoComm_t comm, demoStream_t stream);
demoResult_t demoAllGather(const void *send, void *recv, size_t count, demoDataType_t type,
                           demoComm_t comm, demoStream_t stream);

/* A send may block its stream until the peer receives. */
demoResult_t demoSend(const void *buffer, size_t count, demoDataType_t type, int peer,
                      demoComm_t comm, demoStream_t stream);
demoResult_t demoRecv(void *buffer, size_t count, demoDataType_t type, int peer, demoComm_t comm,
                      demoStream_t stream);
/* The sends and receives between these two progress together. They share one communicator and
 * one stream. */
demoResult_t demoGroupStart(void);
demoResult_t demoGroupEnd(void);

#endif
