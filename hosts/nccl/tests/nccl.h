/* The declarations that program.c needs, for machines without NVIDIA's nccl.h.
 * scripts/interop nccl-header builds the same program against the real one. */

#include <limits.h>
#include <stddef.h>

typedef int ncclResult_t, ncclRedOp_t;
typedef void *ncclComm_t, *ncclWindow_t, *cudaStream_t;
typedef struct {
    char internal[128];
} ncclUniqueId;
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking, tuning[7];
    const char *commName;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER {sizeof(ncclConfig_t), 0xcafebeef, 22700, INT_MIN, {0}, NULL}
#define NCCL_SPLIT_NOCOLOR -1
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
enum { ncclSuccess, ncclSystemError = 2, ncclInvalidArgument = 4, ncclInvalidUsage };
enum { ncclRemoteError = 6, ncclInProgress };
enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg };
enum { ncclInt32 = 2, ncclFloat32 = 7 };
enum { ncclScalarDevice, ncclScalarHostImmediate };

#define DATA const void *, void *, size_t, int
#define PLACE ncclComm_t, cudaStream_t
const char *ncclGetErrorString(int), *ncclGetLastError(ncclComm_t);
int ncclGetVersion(int *), pncclGetVersion(int *), ncclGetUniqueId(ncclUniqueId *);
int ncclMemAlloc(void **, size_t), ncclMemFree(void *), ncclGroupStart(void), ncclGroupEnd(void);
int ncclCommInitRank(ncclComm_t *, int, ncclUniqueId, int);
int ncclCommInitRankConfig(ncclComm_t *, int, ncclUniqueId, int, ncclConfig_t *);
int ncclCommInitRankScalable(ncclComm_t *, int, int, int, ncclUniqueId *, ncclConfig_t *);
int ncclCommInitAll(ncclComm_t *, int, const int *);
int ncclCommSplit(ncclComm_t, int, int, ncclComm_t *, ncclConfig_t *);
int ncclCommShrink(ncclComm_t, int *, int, ncclComm_t *, ncclConfig_t *, int);
int ncclCommRevoke(ncclComm_t, int);
int ncclCommFinalize(ncclComm_t), ncclCommDestroy(ncclComm_t), ncclCommAbort(ncclComm_t);
int ncclCommCount(ncclComm_t, int *), ncclCommUserRank(ncclComm_t, int *);
int ncclCommCuDevice(ncclComm_t, int *), ncclCommGetAsyncError(ncclComm_t, int *);
int ncclCommRegister(ncclComm_t, void *, size_t, void **), ncclCommDeregister(ncclComm_t, void *);
int ncclCommWindowRegister(ncclComm_t, void *, size_t, ncclWindow_t *, int);
int ncclCommWindowDeregister(ncclComm_t, ncclWindow_t), ncclCommSuspend(ncclComm_t, int);
int ncclRedOpCreatePreMulSum(int *, void *, int, int, ncclComm_t), ncclRedOpDestroy(int, ncclComm_t);
int ncclAllReduce(DATA, int, PLACE), ncclReduceScatter(DATA, int, PLACE);
int ncclReduce(DATA, int, int, PLACE), ncclBroadcast(DATA, int, PLACE);
int ncclAllGather(DATA, PLACE), ncclAlltoAll(DATA, PLACE);
int ncclGather(DATA, int, PLACE), ncclScatter(DATA, int, PLACE);
int ncclBcast(void *, size_t, int, int, PLACE);
int ncclSend(const void *, size_t, int, int, PLACE), ncclRecv(void *, size_t, int, int, PLACE);
