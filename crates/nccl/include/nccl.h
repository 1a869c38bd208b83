/* SPDX-License-Identifier: Apache-2.0 */
/* NCCL 2.29.7's host interface, as quoit implements it. quoit's docs/nccl.md lists the differences. */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Programs expect this header to bring in CUDA's. The CPU build needs none of them. */
#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#if __has_include(<cuda_fp16.h>) && __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif
#if defined(__cplusplus) && __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#endif
#else
typedef struct CUstream_st* cudaStream_t;
#endif

#define NCCL_MAJOR 2
#define NCCL_MINOR 29
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 22907
/* Up to 2.8 the major number counted in thousands. */
#define NCCL_VERSION(major, minor, patch) \
    ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * 100 + (patch))

#ifdef __cplusplus
extern "C" {
#endif

/* Each function has a twin that begins with `p`, for a profiler that replaces it to call. */
#define QUOIT_DECLARE(type, name, parameters) \
    type name parameters;                     \
    type p##name parameters
#define QUOIT_API(name, parameters) QUOIT_DECLARE(ncclResult_t, name, parameters)

/* ---- Results ---- */

typedef enum {
    ncclSuccess = 0,
    ncclUnhandledCudaError = 1,
    ncclSystemError = 2,
    ncclInternalError = 3,
    ncclInvalidArgument = 4,
    ncclInvalidUsage = 5,
    ncclRemoteError = 6,
    ncclInProgress = 7,
    ncclTimeout = 8, /* NCCL 2.30's. quoit gives ncclRemoteError for a missed deadline. */
    ncclNumResults = 9
} ncclResult_t;

typedef struct ncclComm* ncclComm_t;
#define NCCL_COMM_NULL NULL

QUOIT_API(ncclGetVersion, (int* version));
QUOIT_DECLARE(const char*, ncclGetErrorString, (ncclResult_t result));
/* Why `comm` has failed, or else the process's latest error. The text lasts until this thread asks again. */
QUOIT_DECLARE(const char*, ncclGetLastError, (ncclComm_t comm));
/* Gives the communicator's first error, or ncclInProgress while it has work on the host. Any thread may ask. */
QUOIT_API(ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t* asyncError));
/* Reads QUOIT_LOG, NCCL_DEBUG and NCCL_DEBUG_FILE again. */
QUOIT_DECLARE(void, ncclResetDebugInit, (void));

/* ---- Making communicators ---- */

#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
    char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2

/* Start from NCCL_CONFIG_INITIALIZER. Only the fields with a comment have any effect. */
typedef struct ncclConfig_v22900 {
    size_t size;
    unsigned int magic;
    unsigned int version;
    int blocking; /* If 0, what would block returns ncclInProgress, and ncclCommGetAsyncError tells when it is over. */
    int cgaClusterSize;
    int minCTAs;
    int maxCTAs; /* The most blocks that a kernel takes. */
    const char* netName;
    int splitShare;
    int trafficClass;
    const char* commName;
    int collnetEnable;
    int CTAPolicy;
    int shrinkShare;
    int nvlsCTAs;
    int nChannelsPerNetPeer;
    int nvlinkCentricSched;
    int graphUsageMode; /* If 0 or 1, the caller orders graph replays and eager calls itself. */
    int numRmaCtx; /* How many contexts one-sided calls may name. */
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                                       \
    {sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN,      \
     INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN}

/* One process makes the id, hands it to all ranks, and lives until they have joined. */
QUOIT_API(ncclGetUniqueId, (ncclUniqueId* uniqueId));
/* Joins on the current device, and waits for all ranks. One thread with several ranks must use a group. */
QUOIT_API(ncclCommInitRank, (ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank));
QUOIT_API(ncclCommInitRankConfig, (ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t* config));
QUOIT_API(ncclCommInitRankScalable,
          (ncclComm_t* comm, int nranks, int rank, int nId, ncclUniqueId* commIds, ncclConfig_t* config));
/* Makes all the ranks, on `devlist` or else on the first `ndev` devices. */
QUOIT_API(ncclCommInitAll, (ncclComm_t* comms, int ndev, const int* devlist));

#define NCCL_SPLIT_NOCOLOR -1
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
/* quoit's own, which may be added to either: go on without the consent of most ranks. */
#define QUOIT_SHRINK_FORCE 0x10000

/* In these three, a null `config` means the parent's. */
/* All ranks call it. Those of one colour make a communicator, in the order of their keys. */
QUOIT_API(ncclCommSplit, (ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config));
/* All but the excluded ranks call it. NCCL_SHRINK_ABORT first ends the parent's calls. */
QUOIT_API(ncclCommShrink, (ncclComm_t comm, int* excludeRanksList, int excludeRanksCount, ncclComm_t* newcomm,
                           ncclConfig_t* config, int shrinkFlags));
/* One member first calls ncclCommGetUniqueId. Members pass rank -1, and newcomers a null `comm` and that id. */
QUOIT_API(ncclCommGrow, (ncclComm_t comm, int nRanks, const ncclUniqueId* uniqueId, int rank, ncclComm_t* newcomm,
                         ncclConfig_t* config));
QUOIT_API(ncclCommGetUniqueId, (ncclComm_t comm, ncclUniqueId* uniqueId));

QUOIT_API(ncclCommCount, (const ncclComm_t comm, int* count));
QUOIT_API(ncclCommUserRank, (const ncclComm_t comm, int* rank));
QUOIT_API(ncclCommCuDevice, (const ncclComm_t comm, int* device));

/* ---- Ending them. Each takes null. ---- */

#define NCCL_REVOKE_DEFAULT 0

/* Waits for the calls made so far, and takes no more. */
QUOIT_API(ncclCommFinalize, (ncclComm_t comm));
/* Waits for them too, unless there has been a fault, and frees the communicator. Its graphs may still exist. */
QUOIT_API(ncclCommDestroy, (ncclComm_t comm));
/* Ends its calls and frees it, from any thread at any time. */
QUOIT_API(ncclCommAbort, (ncclComm_t comm));
/* Ends its calls, and leaves it fit to be split, shrunk or destroyed. */
QUOIT_API(ncclCommRevoke, (ncclComm_t comm, int revokeFlags));

/* ---- Types and operators ---- */

typedef enum {
    ncclInt8 = 0,
    ncclUint8 = 1,
    ncclInt32 = 2,
    ncclUint32 = 3,
    ncclInt64 = 4,
    ncclUint64 = 5,
    ncclFloat16 = 6,
    ncclFloat32 = 7,
    ncclFloat64 = 8,
    ncclBfloat16 = 9,
    ncclFloat8e4m3 = 10,
    ncclFloat8e5m2 = 11,
    ncclNumTypes = 12,
    ncclChar = ncclInt8,
    ncclInt = ncclInt32,
    ncclHalf = ncclFloat16,
    ncclFloat = ncclFloat32,
    ncclDouble = ncclFloat64
} ncclDataType_t;

typedef enum {
    ncclSum = 0,
    ncclProd = 1,
    ncclMax = 2,
    ncclMin = 3,
    ncclAvg = 4,
    ncclNumOps = 5,
    ncclMaxRedOp = INT_MAX
} ncclRedOp_t;

typedef enum {
    ncclScalarDevice = 0,       /* It is read each time a call runs. */
    ncclScalarHostImmediate = 1 /* It is read now. */
} ncclScalarResidence_t;

/* A sum of inputs that are first multiplied by each rank's scalar. It may be destroyed once its call has returned. */
QUOIT_API(ncclRedOpCreatePreMulSum,
          (ncclRedOp_t* op, void* scalar, ncclDataType_t datatype, ncclScalarResidence_t residence, ncclComm_t comm));
QUOIT_API(ncclRedOpDestroy, (ncclRedOp_t op, ncclComm_t comm));

/* ---- Calls. Each is queued on `stream`. In place, the shorter buffer is this rank's part of the longer. ---- */

QUOIT_API(ncclAllReduce, (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                          ncclComm_t comm, cudaStream_t stream));
/* `recvbuff` may also be `sendbuff`, as in MPI, which first copies that. */
QUOIT_API(ncclReduceScatter, (const void* sendbuff, void* recvbuff, size_t recvcount, ncclDataType_t datatype,
                              ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream));
QUOIT_API(ncclReduce, (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                       int root, ncclComm_t comm, cudaStream_t stream));
QUOIT_API(ncclAllGather, (const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                          ncclComm_t comm, cudaStream_t stream));
QUOIT_API(ncclBroadcast, (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                          ncclComm_t comm, cudaStream_t stream));
QUOIT_API(ncclBcast,
          (void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream));
/* In these three, `count` is one rank's part. An all-to-all in place first copies its buffer. */
QUOIT_API(ncclGather, (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                       ncclComm_t comm, cudaStream_t stream));
QUOIT_API(ncclScatter, (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                        ncclComm_t comm, cudaStream_t stream));
QUOIT_API(ncclAlltoAll, (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm,
                         cudaStream_t stream));
/* Each waits for the other, so those that depend on each other must share a group. */
QUOIT_API(ncclSend, (const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                     cudaStream_t stream));
QUOIT_API(ncclRecv,
          (void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm, cudaStream_t stream));

/* ---- Groups. They are a thread's own, and nest. Nothing starts before the outermost ends. ---- */

#define NCCL_UNDEF_FLOAT -1.0f
typedef struct ncclSimInfo_v22200 {
    size_t size;
    unsigned int magic;
    unsigned int version;
    float estimatedTime; /* In microseconds. */
} ncclSimInfo_t;
#define NCCL_SIM_INFO_INITIALIZER {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

QUOIT_API(ncclGroupStart, (void));
/* If any function in the group failed, this returns the same and starts nothing. */
QUOIT_API(ncclGroupEnd, (void));
/* Starts nothing, and guesses how long it would have taken. */
QUOIT_API(ncclGroupSimulateEnd, (ncclSimInfo_t* simInfo));

/* ---- Memory ---- */

typedef struct ncclWindow_vidmem* ncclWindow_t;
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_SUSPEND_MEM 1

typedef enum {
    ncclStatGpuMemSuspend = 0,   /* The bytes that a suspension gives back. */
    ncclStatGpuMemSuspended = 1, /* 1 while it is suspended, or else 0. */
    ncclStatGpuMemPersist = 2,   /* The bytes that it keeps. */
    ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;

/* Memory of the current device that can be a window between processes. */
QUOIT_API(ncclMemAlloc, (void** ptr, size_t size));
QUOIT_API(ncclMemFree, (void* ptr));
QUOIT_API(ncclCommRegister, (const ncclComm_t comm, void* buff, size_t size, void** handle));
QUOIT_API(ncclCommDeregister, (const ncclComm_t comm, void* handle));
/* All ranks call it, each with a size of its own. Large calls on windows need no staging. */
QUOIT_API(ncclCommWindowRegister, (ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win, int winFlags));
QUOIT_API(ncclCommWindowDeregister, (ncclComm_t comm, ncclWindow_t win));
QUOIT_API(ncclWinGetUserPtr, (ncclComm_t comm, ncclWindow_t win, void** outUserPtr));
/* All ranks call these. Addresses stay the same, so graphs work again afterwards. */
QUOIT_API(ncclCommSuspend, (ncclComm_t comm, int flags));
QUOIT_API(ncclCommResume, (ncclComm_t comm));
QUOIT_API(ncclCommMemStats, (ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value));

/* ---- One-sided calls. flags must be 0, and so must sigIdx and ctx unless the config asks for more. ---- */

typedef struct {
    int opCnt; /* How many more signals of `peer` to wait for. */
    int peer;
    int sigIdx;
    int ctx;
} ncclWaitSignalDesc_t;

/* Writes from one of this rank's windows to the peer's part of `peerWin`, at a byte offset, and then signals. */
QUOIT_API(ncclPutSignal,
          (const void* localbuff, size_t count, ncclDataType_t datatype, int peer, ncclWindow_t peerWin,
           size_t peerWinOffset, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm, cudaStream_t stream));
QUOIT_API(ncclSignal, (int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm, cudaStream_t stream));
QUOIT_API(ncclWaitSignal, (int nDesc, ncclWaitSignalDesc_t* signalDescs, ncclComm_t comm, cudaStream_t stream));

/* ---- The queries that NCCL declares in nccl_device.h ---- */

typedef enum { NCCL_GIN_TYPE_NONE = 0, NCCL_GIN_TYPE_PROXY = 2, NCCL_GIN_TYPE_GDAKI = 3 } ncclGinType_t;

typedef struct ncclCommProperties {
    size_t size;
    unsigned int magic;
    unsigned int version;
    int rank;
    int nRanks;
    int cudaDev;
    int nvmlDev;
    bool deviceApiSupport;
    bool multimemSupport;
    ncclGinType_t ginType;
    int nLsaTeams;
    bool hostRmaSupport;
    ncclGinType_t railedGinType;
} ncclCommProperties_t;
#define NCCL_COMM_PROPERTIES_INITIALIZER                                                                      \
    {sizeof(ncclCommProperties_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, 0, 0, 0, 0, false, false, NCCL_GIN_TYPE_NONE, \
     0, false, NCCL_GIN_TYPE_NONE}

/* Member i is the rank `stride` * (i - `rank`) on from this one. An LSA team shares its windows' memory. */
typedef struct ncclTeam {
    int nRanks, rank, stride;
} ncclTeam_t;

QUOIT_API(ncclCommQueryProperties, (ncclComm_t comm, ncclCommProperties_t* props));
QUOIT_DECLARE(ncclTeam_t, ncclTeamWorld, (ncclComm_t comm));
QUOIT_DECLARE(ncclTeam_t, ncclTeamLsa, (ncclComm_t comm));
QUOIT_DECLARE(ncclTeam_t, ncclTeamRail, (ncclComm_t comm));
QUOIT_DECLARE(int, ncclTeamRankToWorld, (ncclComm_t comm, ncclTeam_t team, int rank));
QUOIT_DECLARE(int, ncclTeamRankToLsa, (ncclComm_t comm, ncclTeam_t team, int rank));
QUOIT_API(ncclGetLsaDevicePointer, (ncclWindow_t window, size_t offset, int lsaRank, void** outPtr));
/* These two give null for a rank on another host, and for multicast memory, of which there is none. */
QUOIT_API(ncclGetPeerDevicePointer, (ncclWindow_t window, size_t offset, int peer, void** outPtr));
QUOIT_API(ncclGetLsaMultimemDevicePointer, (ncclWindow_t window, size_t offset, void** outPtr));

/* ---- From later releases ---- */

/* Start from NCCL_COLLCONFIG_INITIALIZER. Only the fields with a comment have any effect. */
typedef struct ncclCollConfig_v23200 {
    size_t size;
    unsigned int magic;
    unsigned int version;
    struct ncclConfigExt* ext;
    int minCTAs;
    int maxCTAs; /* The call is refused if this is below the communicator's own limit. */
    int nvlsCTAs;
    int cgaClusterSize;
    const char* algSelection; /* The call is refused if this names any, unless the next is 0. */
    int forceAlgSelection;
    int CTAPolicy;
    uint64_t userProfilerTag;
    struct CUevent_st* launchCompletionEvent; /* It is recorded on the stream just before the launch. */
} ncclCollConfig_t;
#define NCCL_COLLCONFIG_INITIALIZER                                                                               \
    {sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, 1, \
     INT_MIN, 0, NULL}

/* Each is the call of that name, with a config that may be null. */
#define QUOIT_CONFIGURED(name, ...)                                                                           \
    QUOIT_API(name, (const void* sendbuff, void* recvbuff, size_t count, __VA_ARGS__, ncclComm_t comm, \
                     cudaStream_t stream, const ncclCollConfig_t* config))
QUOIT_CONFIGURED(ncclAllReduceConfig, ncclDataType_t datatype, ncclRedOp_t op);
QUOIT_CONFIGURED(ncclReduceScatterConfig, ncclDataType_t datatype, ncclRedOp_t op);
QUOIT_CONFIGURED(ncclReduceConfig, ncclDataType_t datatype, ncclRedOp_t op, int root);
QUOIT_CONFIGURED(ncclBroadcastConfig, ncclDataType_t datatype, int root);
QUOIT_CONFIGURED(ncclGatherConfig, ncclDataType_t datatype, int root);
QUOIT_CONFIGURED(ncclScatterConfig, ncclDataType_t datatype, int root);
QUOIT_CONFIGURED(ncclAllGatherConfig, ncclDataType_t datatype);
QUOIT_CONFIGURED(ncclAlltoAllConfig, ncclDataType_t datatype);

typedef enum { NCCL_ENCRYPTION_MODE_NONE = 0, NCCL_ENCRYPTION_MODE_PSK = 1 } ncclEncryptionMode_t;
typedef struct ncclEncryptionConfig_v23200 {
    size_t size;
    unsigned int magic;
    unsigned int version;
    int mode;
    const char* psk;
} ncclEncryptionConfig_t;
#define NCCL_ENCRYPTION_CONFIG_INITIALIZER \
    {sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_ENCRYPTION_MODE_NONE, NULL}

/* quoit does not encrypt, so it refuses every mode but NONE. */
QUOIT_API(ncclSetEncryption, (const ncclEncryptionConfig_t* config));

/* A parameter is one of NCCL's variables that quoit reads. Its text is empty if it is not set. */
typedef struct ncclParamHandle* ncclParamHandle_t;
QUOIT_API(ncclParamBind, (ncclParamHandle_t* out, const char* key));
QUOIT_API(ncclParamGetI8, (ncclParamHandle_t h, int8_t* out));
QUOIT_API(ncclParamGetI16, (ncclParamHandle_t h, int16_t* out));
QUOIT_API(ncclParamGetI32, (ncclParamHandle_t h, int32_t* out));
QUOIT_API(ncclParamGetI64, (ncclParamHandle_t h, int64_t* out));
QUOIT_API(ncclParamGetU8, (ncclParamHandle_t h, uint8_t* out));
QUOIT_API(ncclParamGetU16, (ncclParamHandle_t h, uint16_t* out));
QUOIT_API(ncclParamGetU32, (ncclParamHandle_t h, uint32_t* out));
QUOIT_API(ncclParamGetU64, (ncclParamHandle_t h, uint64_t* out));
/* Copies the text with its terminator, and gives their length even if they do not fit. */
QUOIT_API(ncclParamGet, (ncclParamHandle_t h, void* out, int maxLen, int* len));
/* What each of these three gives lasts until this thread calls it again. */
QUOIT_API(ncclParamGetStr, (ncclParamHandle_t h, const char** out));
QUOIT_API(ncclParamGetParameter, (const char* key, const char** value, int* valueLen));
QUOIT_API(ncclParamGetAllParameterKeys, (const char*** table, int* tableLen));
/* Prints them all to stdout. */
QUOIT_DECLARE(void, ncclParamDumpAll, (void));

#undef QUOIT_CONFIGURED
#undef QUOIT_API
#undef QUOIT_DECLARE

#ifdef __cplusplus
}
#endif

#endif
