/* SPDX-License-Identifier: Apache-2.0 */
/* The sequences of the backend that PyTorch has from 2.15 on, nccl2, with a process for each rank. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "suite.h"

/* PyTorch's store. */
static struct {
    ncclUniqueId id;
    _Atomic bool has_id;
}* store;
static ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

static void open_the_store(void) {
    store = mmap(NULL, sizeof *store, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    /* A group that can be reconfigured never blocks. */
    config.blocking = 0;
}

static ncclUniqueId stored_id(void) {
    while (!store->has_id) usleep(1000);
    return store->id;
}

static ncclResult_t completed(ncclComm_t comm, ncclResult_t result) {
    return result == ncclInProgress ? outcome(comm) : result;
}

/* It polls the parent first, and takes any error there for the child's. */
static ncclComm_t child_of(ncclComm_t parent, ncclComm_t* child, ncclResult_t result) {
    OK(completed(parent, result));
    REQUIRE(*child != NULL);
    OK(outcome(*child));
    return *child;
}

static ncclComm_t start(ncclUniqueId id, int rank, int size) {
    ncclComm_t comm = NULL;
    ncclResult_t result = ncclCommInitRankConfig(&comm, size, id, rank, &config);
    OK(completed(comm, result));
    REQUIRE(is_rank(comm, rank, size));
    return comm;
}

static int sum(ncclComm_t comm, int value) {
    OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, 0));
    return value;
}

static void train(int rank) {
    ncclComm_t world = start(id_among(rank, 3), rank, 3), pair = NULL;
    ncclResult_t result = ncclCommSplit(world, rank == 1 ? NCCL_SPLIT_NOCOLOR : 0, rank, &pair, &config);
    if (rank == 1) OK(completed(world, result));
    if (rank != 1) GIVES(2, sum(child_of(world, &pair, result), rank));

    /* The allocator's hook registers every segment, and makes windows of a pool's. */
    int* segment;
    void* registration;
    ncclWindow_t window = NULL;
    OK(ncclMemAlloc((void**)&segment, 4096));
    OK(ncclCommRegister(world, segment, 4096, &registration));
    OK(completed(world, ncclCommWindowRegister(world, segment, 4096, &window, NCCL_WIN_COLL_SYMMETRIC)));

    /* An all-gather into a list, and a reduce-scatter from it, which gives no output off the root. */
    int own = 1 + rank, part = 0;
    OK(ncclGroupStart());
    for (int root = 0; root < 3; root++) OK(ncclBroadcast(&own, &segment[2 * root], 1, ncclInt, root, world, 0));
    OK(completed(world, ncclGroupEnd()));
    OK(ncclGroupStart());
    for (int root = 0; root < 3; root++)
        OK(ncclReduce(&segment[2 * root], root == rank ? &part : NULL, 1, ncclInt, ncclSum, root, world, 0));
    OK(completed(world, ncclGroupEnd()));
    REQUIRE(segment[4] == 3 && part == 3 * own);

    /* Each destroys in its own time, with no finalize, while the others' watchdogs poll. */
    usleep(100000 * rank);
    OK(async_error(world));
    OK(ncclCommWindowDeregister(world, window));
    OK(ncclCommDeregister(world, registration));
    OK(ncclCommDestroy(pair));
    OK(ncclCommDestroy(world));
    OK(ncclMemFree(segment));
}

CASE(pytorch_starts_eagerly_and_destroys_without_finalizing) {
    /* Its deterministic mode sets this. */
    setenv("NCCL_ALGO", "^NVLS", 1);
    for (config.blocking = 0; config.blocking < 2; config.blocking++) on_processes(3, train);
    REQUIRE(has_said_nothing());
}

/* No member passes the id, not even the one that made it. */
static ncclComm_t grow(ncclComm_t comm, int rank, int size) {
    ncclComm_t grown = NULL;
    if (rank == 0) OK(ncclCommGetUniqueId(comm, &store->id)), store->has_id = true;
    stored_id();
    child_of(comm, &grown, ncclCommGrow(comm, size, NULL, -1, &grown, &config));
    OK(ncclCommAbort(comm));
    return grown;
}

static ncclComm_t join_late(int rank, int size) {
    ncclComm_t comm = NULL;
    ncclUniqueId id = stored_id();
    GIVES(ncclInProgress, ncclCommGrow(NULL, size, &id, rank, &comm, &config));
    OK(outcome(comm));
    return comm;
}

static void finish(ncclComm_t comm, int rank, int size) {
    REQUIRE(is_rank(comm, rank, size) && sum(comm, 1) == size);
    OK(ncclCommDestroy(comm));
}

static bool dies_before_a_window;

/* Rank 1 dies, and the fourth process takes the last place. */
static void reconfigure(int rank) {
    if (rank == 3) return finish(join_late(2, 3), 2, 3);
    ncclComm_t comm = start(id_among(rank, 3), rank, 3), shrunk = NULL;
    ncclWindow_t window;
    int dead = 1, *segment;
    OK(ncclMemAlloc((void**)&segment, 4096));
    GIVES(3, sum(comm, 1));
    if (rank == dead) usleep(100000), raise(SIGKILL);
    ncclResult_t result = dies_before_a_window ? ncclCommWindowRegister(comm, segment, 4096, &window, 0)
                                               : ncclBcast(segment, 1, ncclInt, 0, comm, 0);
    GIVES(ncclRemoteError, completed(comm, result));
    /* Only a rank that has work pending, or whose watchdog has looked, revokes. */
    if (rank == 0) OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    outcome(comm);
    child_of(comm, &shrunk, ncclCommShrink(comm, &dead, 1, &shrunk, &config, NCCL_SHRINK_ABORT));
    OK(ncclCommAbort(comm));
    finish(grow(shrunk, rank / 2, 3), rank / 2, 3);
}

static void replace_a_rank(void) {
    int processes[4];
    open_the_store();
    for (int rank = 0; rank < 4; rank++) processes[rank] = spawn(reconfigure, rank);
    for (int rank = 0; rank < 4; rank++) GIVES(rank != 1, succeeds(processes[rank]));
}

CASE(pytorch_replaces_a_dead_rank_by_revoke_shrink_and_grow) {
    replace_a_rank();
    setenv("NCCL_P2P_DISABLE", "1", 1);
    replace_a_rank();
    use_the_network();
    replace_a_rank();
}

CASE(pytorch_replaces_a_rank_that_died_before_a_window_was_made) {
    dies_before_a_window = true;
    replace_a_rank();
}

/* Nobody has died, but rank 0 has revoked, which fails a call of rank 1. */
static void grow_after_a_fault(int rank) {
    if (rank == 2) return finish(join_late(2, 3), 2, 3);
    ncclComm_t comm = start(id_among(rank, 2), rank, 2);
    if (rank == 0) OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    if (rank == 1) GIVES(ncclRemoteError, ncclBcast(&rank, 1, ncclInt, 0, comm, 0));
    finish(grow(comm, rank, 3), rank, 3);
}

CASE(pytorch_grows_a_communicator_that_has_failed) {
    open_the_store();
    on_processes(3, grow_after_a_fault);
}

/* By default it shrinks nothing: the ranks swap a new id, abort in their own time, and start again in another order. */
static void start_afresh(int rank) {
    ncclComm_t comm = start(id_among(rank, 3), rank, 3);
    GIVES(3, sum(comm, 1));
    if (rank == 2) OK(ncclGetUniqueId(&store->id)), store->has_id = true;
    ncclUniqueId id = stored_id();
    if (rank == 0) OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    usleep(50000 * rank);
    OK(ncclCommAbort(comm));
    finish(start(id, 2 - rank, 3), 2 - rank, 3);
}

CASE(pytorch_aborts_and_starts_afresh) {
    open_the_store();
    on_processes(3, start_afresh);
    REQUIRE(has_said_nothing());
}
