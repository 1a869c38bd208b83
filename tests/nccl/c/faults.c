/* SPDX-License-Identifier: Apache-2.0 */
/* Mismatches, deaths, aborts and recovery. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suite.h"

ON_RANKS(3, mismatch_names_the_rank_and_is_kept) {
    size_t count = r->rank == 2 ? 5 : 4;
    GIVES(ncclInvalidUsage, fate(r->comm, ncclAllReduce(r->from, r->to, count, ncclInt, ncclSum, r->comm, r->stream)));
#ifdef WITH_CUDA
    usleep(20000);
    GIVES(cudaErrorNotReady, cudaStreamQuery(r->stream));
#endif
    REQUIRE(strstr(ncclGetLastError(NULL), "rank 2 gave all_reduce(5 x i32, sum)"));
    GIVES(ncclInvalidUsage, async_error(r->comm));
    GIVES(ncclInvalidUsage, ncclBcast(r->from, 0, ncclInt, 0, r->comm, r->stream));
    meet();
    GIVES(ncclInvalidArgument, ncclGetVersion(NULL));
    REQUIRE(strstr(ncclGetLastError(r->comm), "rank 2 gave"));
    OK(ncclCommDestroy(r->comm));
    r->comm = NULL;
    /* The stream goes on. */
    int_at(r, r->to);
}

static void outlive_rank_2(int rank) {
    ncclComm_t comm, rest;
    OK(ncclCommInitRank(&comm, 3, id_among(rank, 3), rank));
    int value = 1, dead = 2;
    OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, 0));
    if (rank == dead) raise(SIGKILL);
    REFUSED(ncclRemoteError, "rank 2 is gone", ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, 0));
    GIVES(ncclRemoteError, async_error(comm));

    OK(ncclCommShrink(comm, &dead, 1, &rest, NULL, NCCL_SHRINK_ABORT));
    /* As PyTorch does. */
    OK(async_error(comm));
    OK(ncclCommFinalize(comm));
    OK(ncclCommDestroy(comm));
    value = 1;
    OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, rest, 0));
    REQUIRE(value == 2);
    OK(ncclCommDestroy(rest));
}

CASE(death_of_a_process_is_named_and_the_survivors_shrink) {
    int processes[] = {spawn(outlive_rank_2, 0), spawn(outlive_rank_2, 1), spawn(outlive_rank_2, 2)};
    REQUIRE(succeeds(processes[0]) && succeeds(processes[1]) && !succeeds(processes[2]));
}

/* Rank 0 also has a setting of its own, which only narrows a choice. */
static void sum_around_a_pause(int rank) {
    ncclComm_t comm;
    int value = 1;
    if (rank == 0) setenv("NCCL_IB_DISABLE", "1", 1);
    if (rank == 0) setenv("NCCL_HOSTID", "another", 1);
    OK(ncclCommInitRank(&comm, 3, id_among(rank, 3), rank));
    if (rank == 0) raise(SIGSTOP);
    OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, 0));
    GIVES(3, value);
    OK(ncclCommDestroy(comm));
}

CASE(death_is_not_inferred_from_a_pause) {
    setenv("QUOIT_HEARTBEAT_TIMEOUT", "1 s", 1);
    int processes[] = {spawn(sum_around_a_pause, 0), spawn(sum_around_a_pause, 1), spawn(sum_around_a_pause, 2)};
    GIVES(processes[0], waitpid(processes[0], NULL, WUNTRACED));
    sleep(3);
    GIVES(0, kill(processes[0], SIGCONT));
    REQUIRE(succeeds(processes[0]) && succeeds(processes[1]) && succeeds(processes[2]));
}

static ncclComm_t stuck;
static int blocker;

/* Rank 1 never comes, and its thread aborts rank 0 instead. */
static void abort_rank_0(struct rank* r) {
    ncclComm_t child;
    ncclWindow_t window;
    if (r->rank == 0) stuck = r->comm, r->comm = NULL;
    meet();
    if (r->rank == 1) {
        usleep(30000);
        OK(ncclCommAbort(stuck));
        GIVES(ncclInvalidArgument, ncclCommAbort(stuck));
        return;
    }
    switch (blocker) {
        case 0: REQUIRE(ncclAllReduce(r->from, r->to, 1, ncclInt, ncclSum, stuck, 0) != ncclSuccess); break;
        case 1: REQUIRE(ncclRecv(r->to, 1, ncclInt, 1, stuck, 0) != ncclSuccess); break;
        case 2: REQUIRE(ncclCommSplit(stuck, 0, 0, &child, NULL) != ncclSuccess); break;
        case 3: REQUIRE(ncclCommWindowRegister(stuck, r->to, 4096, &window, 0) != ncclSuccess); break;
        case 4: REQUIRE(ncclSignal(1, 0, 0, 0, stuck, 0) != ncclSuccess); break;
        default: REQUIRE(ncclCommSuspend(stuck, NCCL_SUSPEND_MEM) != ncclSuccess);
    }
}

CASE(abort_from_another_thread_ends_any_call) {
    for (blocker = 0; blocker < 6; blocker++) on_ranks(2, NULL, abort_rank_0);
}

static void abort_start_up(struct rank* r) {
    static _Atomic(ncclComm_t) handle;
    ncclUniqueId id;
    if (r->rank == 0) {
        OK(ncclGetUniqueId(&id));
        REFUSED(ncclRemoteError, "aborted", ncclCommInitRank((ncclComm_t*)&handle, 2, id, 0));
        REQUIRE(handle == NULL);
    } else {
        while (handle == NULL) usleep(1000);
        GIVES(ncclInProgress, async_error(handle));
        OK(ncclCommAbort(handle));
    }
}

CASE(abort_from_another_thread_ends_a_start_up) { on_threads(2, abort_start_up); }

ON_RANKS(3, revoked_communicator_takes_no_calls_but_can_be_split) {
    ncclComm_t child;
    if (r->rank > 0) {
        GIVES(ncclRemoteError, fate(r->comm, ncclAllReduce(r->from, r->to, 1, ncclInt, ncclSum, r->comm, r->stream)));
        REQUIRE(strstr(ncclGetLastError(r->comm), "rank 0 revoked"));
    }
    GIVES(ncclInvalidArgument, ncclCommRevoke(r->comm, 1));
    OK(ncclCommRevoke(r->comm, NCCL_REVOKE_DEFAULT));
    OK(async_error(r->comm));
    GIVES(ncclInvalidUsage, ncclBcast(r->from, 1, ncclInt, 0, r->comm, r->stream));
    GIVES(ncclInvalidArgument, ncclCommRevoke(r->comm, 0));
    GIVES(ncclInvalidArgument, ncclCommFinalize(r->comm));
    OK(ncclCommSplit(r->comm, 0, 0, &child, NULL));
    GIVES(3, sum_over(r, child, 1));
    OK(ncclCommDestroy(child));
}

static void poll_during_a_shrink(struct rank* r) {
    static ncclComm_t parent;
    ncclComm_t child;
    int excluded = 2;
    if (r->rank == 0) parent = r->comm;
    meet();
    /* As a watchdog does, while rank 0 waits for this one to shrink too. */
    for (int poll = 0; r->rank == 1 && poll < 100; poll++) usleep(1000), OK(async_error(parent));
    if (r->rank == excluded) return;
    OK(ncclCommShrink(r->comm, &excluded, 1, &child, NULL, NCCL_SHRINK_ABORT));
    OK(ncclCommDestroy(child));
}

CASE(shrink_that_aborts_is_no_fault) { on_ranks(3, NULL, poll_during_a_shrink); }

/* Rank 1 all-reduces, and must learn why rank 0 never will. */
static void wait_in_vain(struct rank* r, const char* words) {
    if (r->rank == 1) {
        GIVES(ncclRemoteError, fate(r->comm, ncclAllReduce(r->from, r->to, 1, ncclInt, ncclSum, r->comm, r->stream)));
        REQUIRE(strstr(ncclGetLastError(r->comm), words));
    }
    meet();
    OK(ncclCommAbort(r->comm));
    r->comm = NULL;
}

ON_RANKS(2, finalize_against_an_all_reduce_is_named) {
    if (r->rank == 0) OK(ncclCommFinalize(r->comm));
    wait_in_vain(r, "rank 0 has not made its part of the call, as it has finalized the communicator");
}

ON_RANKS(2, a_bad_argument_that_is_never_corrected_is_named_to_the_peer) {
    if (r->rank == 0) GIVES(ncclInvalidArgument, ncclAllReduce(r->from, r->to, 1, 99, ncclSum, r->comm, r->stream));
    wait_in_vain(r, "rank 0 has not made its part of the call, as its call was refused: 99");
}

ON_RANKS(2, split_against_an_all_reduce_is_a_mismatch) {
    ncclComm_t child;
    if (r->rank == 0) GIVES(ncclInvalidUsage, ncclCommSplit(r->comm, 0, 0, &child, NULL));
    if (r->rank == 1)
        GIVES(ncclInvalidUsage, fate(r->comm, ncclAllReduce(r->from, r->to, 1, ncclInt, ncclSum, r->comm, r->stream)));
    REQUIRE(strstr(ncclGetLastError(r->comm), "rank 0 came to split, rank 1 gave all_reduce(1 x i32, sum)"));
    meet();
    OK(ncclCommAbort(r->comm));
    r->comm = NULL;
}
