/* SPDX-License-Identifier: Apache-2.0 */
/* A process that writes to another's window once that has recovered without it. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "suite.h"

enum { RANKS = 3, VICTIM = 1, COUNT = 4 << 20 };

/* How far the case has come, in memory that its processes share. */
static struct {
    _Atomic int working, recovered, has_woken;
}* stage;

static void set_the_stage(void) {
    stage = mmap(NULL, sizeof *stage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(stage != MAP_FAILED);
}

static void await(_Atomic int* count, int least) {
    while (*count < least) usleep(1000);
}

static void require_all(struct rank* r, int* room, int expected) {
    download(r, room, r->to, COUNT * sizeof(int));
    for (int index = 0; index < COUNT; index++) GIVES(expected, room[index]);
}

static void sum_until_it_fails(int rank) {
    struct rank r = {.rank = rank, .size = RANKS};
    ncclComm_t child;
    ncclWindow_t window;
    int *values = malloc(COUNT * sizeof(int)), excluded = VICTIM;
    OK(ncclMemAlloc((void**)&r.to, COUNT * sizeof(int)));
    OK(ncclCommInitRank(&r.comm, RANKS, id_among(rank, RANKS), rank));
    OK(ncclCommWindowRegister(r.comm, r.to, COUNT * sizeof(int), &window, NCCL_WIN_COLL_SYMMETRIC));
    stage->working++;
    /* On a GPU these only queue, and are enough to outlast the wait for the stop. */
    ncclResult_t result = ncclSuccess;
    for (int call = 0; call < 500 && result == ncclSuccess; call++)
        result = ncclAllReduce(r.to, r.to, COUNT, ncclFloat, ncclSum, r.comm, 0);
    GIVES(ncclRemoteError, fate(r.comm, result));
    if (rank == VICTIM) {
        OK(ncclCommAbort(r.comm));
        stage->has_woken = 1;
        return;
    }
    OK(ncclCommShrink(r.comm, &excluded, 1, &child, NULL, NCCL_SHRINK_ABORT));
    OK(ncclCommWindowDeregister(r.comm, window));
    OK(ncclCommDestroy(r.comm));
    for (int index = 0; index < COUNT; index++) values[index] = 1 + rank;
    upload(&r, r.to, values, COUNT * sizeof(int));
    OK(ncclAllReduce(r.to, r.to, COUNT, ncclInt, ncclSum, child, 0));
    require_all(&r, values, 4);
    stage->recovered++;
    await(&stage->has_woken, 1);
    require_all(&r, values, 4);
    OK(ncclCommDestroy(child));
}

CASE(windows_are_safe_from_a_rank_that_wakes_after_the_recovery) {
    setenv("QUOIT_HEARTBEAT_TIMEOUT", "2s", 1);
    setenv("QUOIT_ALLOW_PAUSES", "off", 1);
    set_the_stage();
    int processes[RANKS];
    for (int rank = 0; rank < RANKS; rank++) processes[rank] = spawn(sum_until_it_fails, rank);
    await(&stage->working, RANKS);
    usleep(100000);
    GIVES(0, kill(processes[VICTIM], SIGSTOP));
    await(&stage->recovered, RANKS - 1);
    GIVES(0, kill(processes[VICTIM], SIGCONT));
    for (int rank = 0; rank < RANKS; rank++) REQUIRE(succeeds(processes[rank]));
}

static bool is_deregistered;

/* On a GPU a put keeps its window until the library next looks at its stream, and so past the deregistration. */
static void put_and_fail(int rank) {
    struct rank r = {.rank = rank, .size = 2};
    ncclWindow_t window;
    void* theirs;
    OK(ncclMemAlloc((void**)&r.to, BUFFER_BYTES));
#ifdef WITH_CUDA
    void* pinned;
    GIVES(cudaSuccess, cudaMallocHost(&pinned, sizeof(int)));
#endif
    OK(ncclCommInitRank(&r.comm, 2, id_among(rank, 2), rank));
    OK(ncclCommWindowRegister(r.comm, r.to, BUFFER_BYTES, &window, 0));
    OK(ncclGetPeerDevicePointer(window, 0, !rank, &theirs));
    OK(ncclPutSignal(r.to, 1, ncclInt, !rank, window, 64, 0, 0, 0, r.comm, 0));
    GIVES(0, int_at(&r, r.to));
    stage->working++;
    await(&stage->working, 2);
    GIVES(ncclInvalidUsage, fate(r.comm, ncclAllReduce(r.to, r.to, 1 + rank, ncclInt, ncclSum, r.comm, 0)));
    if (rank == VICTIM) {
        await(&stage->recovered, 1);
        OK(ncclCommRevoke(r.comm, 0));
        set_int(&r, theirs, -1);
        stage->has_woken = 1;
        return;
    }
    if (is_deregistered) OK(ncclCommWindowDeregister(r.comm, window));
#ifdef WITH_CUDA
    /* With one hardware queue, the library's own copies are now behind the held stream. */
    GIVES(cudaSuccess, cudaMemcpyAsync(pinned, r.to, sizeof(int), cudaMemcpyDefault, 0));
#endif
    OK(ncclCommAbort(r.comm));
    set_int(&r, r.to, 5);
    stage->recovered = 1;
    await(&stage->has_woken, 1);
    GIVES(5, int_at(&r, r.to));
}

CASE(windows_are_safe_from_a_pointer_after_a_put_and_a_fault) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
    for (int round = 0; round < 2; round++, is_deregistered = true) {
        set_the_stage();
        int processes[] = {spawn(put_and_fail, 0), spawn(put_and_fail, 1)};
        REQUIRE(succeeds(processes[0]) && succeeds(processes[1]));
    }
}
