/* SPDX-License-Identifier: Apache-2.0 */
/* At most one side goes on from a shrink, unless the caller forces it. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "suite.h"

enum { SIZE = 4, CUT_OFF = 3 };

static pthread_barrier_t* barrier;
static const char* cut;
static int flags;

static void meet_the_processes(void) { pthread_barrier_wait(barrier); }

/* The last rank has a network namespace of its own. */
static void wire_up(int rank) {
    if (rank == CUT_OFF) {
        GIVES(0, unshare(CLONE_NEWNET));
        shell("ip link add eth0 up type veth peer name eth0 netns %d", getppid());
    }
    meet_the_processes();
    if (rank == 0 || rank == CUT_OFF) {
        shell("ip address add 10.0.0.%d/24 dev eth0 && ip link set lo up && ip link set eth0 up", 1 + rank);
        shell("until ip link show eth0 | grep -q 'state UP'; do sleep 0.02; done");
    }
    meet_the_processes();
}

/* Shrinks away whomever each error names, until a shrink succeeds or names nobody. */
static ncclResult_t shrink_away_the_named(ncclComm_t comm, int* excluded, int* count, ncclComm_t* rest) {
    int value = 1;
    ncclResult_t result = ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, 0);
    GIVES(ncclRemoteError, result);
    if (strstr(cut, "drop")) REQUIRE(strstr(ncclGetLastError(NULL), "may still be alive"));
    while (result != ncclSuccess && strstr(ncclGetLastError(NULL), "is gone")) {
        GIVES(1, sscanf(strstr(ncclGetLastError(NULL), "rank "), "rank %d", &excluded[(*count)++]));
        result = ncclCommShrink(comm, excluded, *count, rest, NULL, flags);
    }
    return result;
}

static void live_through_a_cut(int rank) {
    ncclComm_t comm, rest;
    int excluded[SIZE], count = 0;
    wire_up(rank);
    OK(ncclCommInitRank(&comm, SIZE, id_among(rank, SIZE), rank));
    meet_the_processes();
    if (rank == 0 || rank == CUT_OFF)
        shell("nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; iif eth0 %s; }'", cut);
    meet_the_processes();
    ncclResult_t result = shrink_away_the_named(comm, excluded, &count, &rest);
    if (rank == CUT_OFF) {
        REQUIRE(result == ncclRemoteError && strstr(ncclGetLastError(NULL), "only rank 3 of 4 can be reached"));
        /* PyTorch passes on no flag that it does not know. */
        if (flags == NCCL_SHRINK_ABORT) setenv("QUOIT_FORCE_SHRINK", "1", 1);
        if (flags != NCCL_SHRINK_ABORT) flags = QUOIT_SHRINK_FORCE;
        result = ncclCommShrink(comm, excluded, count, &rest, NULL, flags);
    }
    REQUIRE(result == ncclSuccess && (rank == CUT_OFF ? is_rank(rest, 0, 1) : is_rank(rest, rank, 3)));
    meet_the_processes();
}

static void run_the_job(int turn) {
    pthread_barrierattr_t shared;
    int processes[SIZE];
    cut = turn / 2 ? "meta l4proto tcp tcp flags & rst == 0 reject with tcp reset" : "drop";
    flags = turn % 2 ? NCCL_SHRINK_ABORT : NCCL_SHRINK_DEFAULT;
    GIVES(0, unshare(CLONE_NEWNET));
    barrier = mmap(NULL, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(!pthread_barrierattr_init(&shared) && !pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED));
    GIVES(0, pthread_barrier_init(barrier, &shared, SIZE));
    for (int rank = 0; rank < SIZE; rank++) processes[rank] = spawn(live_through_a_cut, rank);
    for (int rank = SIZE - 1; rank >= 0; rank--) REQUIRE(succeeds(processes[rank]));
}

CASE(root_only_one_side_of_a_partition_shrinks) {
    setenv("NCCL_SOCKET_IFNAME", "eth0", 1);
    use_the_network();
    setenv("QUOIT_HEARTBEAT_TIMEOUT", "2 s", 1);
    for (int turn = 0; turn < 4; turn++) REQUIRE(succeeds(spawn(run_the_job, turn)));
}

ON_RANKS(3, shrink_to_a_minority_works_but_the_rest_cannot_then_go_on_too) {
    ncclComm_t child = NULL;
    if (r->rank == 2) OK(ncclCommShrink(r->comm, (int[]){0, 1}, 2, &child, NULL, NCCL_SHRINK_DEFAULT));
    meet();
    if (r->rank < 2)
        REFUSED(ncclRemoteError, "have shrunk without it", ncclCommShrink(r->comm, (int[]){2}, 1, &child, NULL, 0));
    GIVES(3, sum_over(r, r->comm, 1));
    OK(ncclCommDestroy(child));
}
