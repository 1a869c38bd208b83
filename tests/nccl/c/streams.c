/* SPDX-License-Identifier: Apache-2.0 */
/* What only a GPU shows: work that is still on its stream. */
#include <unistd.h>

#include "suite.h"

ON_RANKS(2, streams_finish_healthy_work_before_a_destroy_returns) {
    set_int(r, r->from, 21);
    meet();
    if (r->rank == 1) usleep(100000);
    OK(ncclAllReduce(r->from, r->to, 1, ncclInt, ncclSum, r->comm, r->stream));
    OK(ncclCommDestroy(r->comm));
    r->comm = NULL;
    GIVES(cudaSuccess, cudaStreamQuery(r->stream));
    GIVES(42, int_at(r, r->to));
}

static ncclComm_t stuck;
static int blocker;

/* Rank 1 never comes, and its thread aborts rank 0 instead. */
static void abort_rank_0(struct rank* r) {
    ncclResult_t result;
    if (r->rank == 0) stuck = r->comm, r->comm = NULL;
    meet();
    if (r->rank == 1) {
        usleep(300000);
        OK(ncclCommAbort(stuck));
        return;
    }
    OK(ncclAllReduce(r->from, r->to, 1, ncclInt, ncclSum, stuck, r->stream));
    switch (blocker) {
        case 0: GIVES(ncclRemoteError, ncclCommFinalize(stuck)); break;
        case 1: OK(ncclCommDestroy(stuck)); break;
        default:
            /* The driver's queue fills, and a launch blocks. */
            while ((result = ncclAllReduce(r->from, r->to, 1, ncclInt, ncclSum, stuck, r->stream)) == ncclSuccess) {
            }
            REQUIRE(result == ncclRemoteError || result == ncclInvalidArgument);
    }
    GIVES(cudaSuccess, cudaStreamSynchronize(r->stream));
}

CASE(streams_go_on_after_an_abort_from_another_thread) {
    for (blocker = 0; blocker < 3; blocker++) on_ranks(2, NULL, abort_rank_0);
}

/* Returns on rank 0 once its wait for a signal has failed, as rank 1 has left. */
static void wait_in_vain(struct rank* r) {
    ncclWindow_t window;
    OK(ncclCommWindowRegister(r->comm, r->to, BUFFER_BYTES, &window, 0));
    if (r->rank == 0) OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 1, .peer = 1}, r->comm, r->stream));
    meet();
    if (r->rank == 1) {
        OK(ncclCommDestroy(r->comm));
        r->comm = NULL;
        return;
    }
    GIVES(ncclRemoteError, fate(r->comm, ncclSuccess));
    REQUIRE(strstr(ncclGetLastError(r->comm), "rank 1 is gone"));
    usleep(50000);
    GIVES(cudaErrorNotReady, cudaStreamQuery(r->stream));
}

ON_RANKS(2, streams_are_held_by_a_failed_wait_until_an_abort) {
    wait_in_vain(r);
    OK(ncclCommAbort(r->comm));
    r->comm = NULL;
    GIVES(cudaSuccess, cudaStreamSynchronize(r->stream));
}

static void await_the_trap(struct rank* r) {
    wait_in_vain(r);
    if (r->rank == 1) return;
    REQUIRE(cudaStreamSynchronize(r->stream) != cudaSuccess);
    OK(ncclCommAbort(r->comm));
    r->comm = NULL;
}

CASE(streams_trap_once_a_failed_wait_has_held_them_too_long) {
    setenv("QUOIT_HOLD_TIMEOUT", "2 s", 1);
    on_ranks(2, NULL, await_the_trap);
}

/* As torchft does, which aborts on a timer of its own and goes on in the same process. */
ON_RANKS(2, survivor_that_has_its_error_may_abort_late) {
    const char* setting = getenv("LATE_SECONDS");
    int seconds = setting ? atoi(setting) : 65;
    alarm(seconds + 60);
    GIVES(2, sum_over(r, r->comm, 1));
    wait_in_vain(r);
    if (r->rank == 1) return;
    sleep(seconds);
    GIVES(cudaErrorNotReady, cudaStreamQuery(r->stream));
    OK(ncclCommAbort(r->comm));
    r->comm = NULL;
    GIVES(2, int_at(r, r->to));
}

static int own_rank;

static void put_to_each_other(struct rank* r) {
    ncclWindow_t window;
    OK(ncclCommInitRank(&r->comm, 2, id_among(own_rank, 2), own_rank));
    OK(ncclCommWindowRegister(r->comm, r->to, BUFFER_BYTES, &window, 0));
    set_int(r, r->to, 10 + own_rank);
    OK(ncclPutSignal(r->to, 1 << 18, ncclInt, !own_rank, window, 1 << 20, 0, 0, 0, r->comm, r->stream));
    OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 1, .peer = !own_rank}, r->comm, r->stream));
    GIVES(11 - own_rank, int_at(r, r->to + (1 << 20)));
}

static void be_a_rank(int rank) {
    own_rank = rank;
    on_threads(1, put_to_each_other);
}

/* Megatron runs so. A stream that waits for a put must not stand in the way of its copy. */
CASE(puts_need_only_one_hardware_queue) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
    int processes[] = {spawn(be_a_rank, 0), spawn(be_a_rank, 1)};
    REQUIRE(succeeds(processes[0]) && succeeds(processes[1]));
}
