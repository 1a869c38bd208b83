/* SPDX-License-Identifier: Apache-2.0 */
/* A forked child has copies of its parent's handles, and none of the threads behind them. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "suite.h"

static ncclComm_t comm;
static ncclWindow_t window;
static ncclRedOp_t operator;
static void *memory, *registration;

static void add_up(ncclComm_t on, int size) {
    int sum = 1;
    OK(ncclAllReduce(&sum, &sum, 1, ncclInt, ncclSum, on, 0));
    REQUIRE(sum == size);
}

#define FOREIGN(call) REFUSED(ncclInvalidUsage, "forked", call)

static void use_the_copies(int is_aborting) {
    ncclComm_t child;
    ncclResult_t error;
    ncclUniqueId id;
    void* pointer;
    int value = 1;
    FOREIGN(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, 0));
    FOREIGN(ncclSend(&value, 1, ncclInt, 0, comm, 0));
    FOREIGN(ncclSignal(0, 0, 0, 0, comm, 0));
    FOREIGN(ncclCommSplit(comm, 0, 0, &child, NULL));
    FOREIGN(ncclCommShrink(comm, &value, 1, &child, NULL, NCCL_SHRINK_ABORT));
    FOREIGN(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    FOREIGN(ncclCommWindowRegister(comm, memory, 4096, &(ncclWindow_t){0}, 0));
    FOREIGN(ncclCommGetAsyncError(comm, &error));
    FOREIGN(ncclGetPeerDevicePointer(window, 0, 0, &pointer));

    OK(ncclRedOpDestroy(operator, comm));
    OK(ncclCommDeregister(comm, registration));
    OK(ncclCommWindowDeregister(comm, window));
    OK(ncclMemFree(memory));
    OK(is_aborting ? ncclCommRevoke(comm, 0) : ncclCommFinalize(comm));
    OK(is_aborting ? ncclCommAbort(comm) : ncclCommDestroy(comm));

    /* It can make its own. */
    OK(ncclGetUniqueId(&id));
    OK(ncclCommInitRank(&child, 1, id, 0));
    add_up(child, 1);
    OK(ncclCommDestroy(child));
    REFUSED(ncclInvalidArgument, "freed", ncclCommDestroy(child));
}

static void end_the_group(int unused) {
    (void)unused;
    FOREIGN(ncclGroupEnd());
}

static atomic_bool is_over;

/* So that forks come while the library's locks are held. */
static void* keep_the_library_busy(void* unused) {
    while (!is_over) {
        void* pointer;
        OK(async_error(comm));
        GIVES(ncclInvalidArgument, ncclGetVersion(NULL));
        OK(ncclMemAlloc(&pointer, 4096));
        OK(ncclMemFree(pointer));
    }
    return unused;
}

static void fork_children(int rank) {
    pthread_t thread;
    int value = 1;
    OK(ncclCommInitRank(&comm, 2, id_among(rank, 2), rank));
    OK(ncclMemAlloc(&memory, 4096));
    OK(ncclCommWindowRegister(comm, memory, 4096, &window, 0));
    OK(ncclCommRegister(comm, memory, 4096, &registration));
    OK(ncclRedOpCreatePreMulSum(&operator, &value, ncclInt, ncclScalarHostImmediate, comm));
    if (rank == 0) GIVES(0, pthread_create(&thread, NULL, keep_the_library_busy, NULL));
    for (int turn = 0; turn < 30; turn++) {
        if (rank == 0) REQUIRE(succeeds(spawn(use_the_copies, turn % 2)));
        add_up(comm, 2);
    }
    is_over = true;
    if (rank == 0) GIVES(0, pthread_join(thread, NULL));

    OK(ncclGroupStart());
    OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, 0));
    REQUIRE(succeeds(spawn(end_the_group, 0)));
    OK(ncclGroupEnd());
    REQUIRE(value == 2);
    OK(ncclCommDestroy(comm));
}

static void run_both_ranks(void) {
    int processes[] = {spawn(fork_children, 0), spawn(fork_children, 1)};
    REQUIRE(succeeds(processes[0]) && succeeds(processes[1]) && !has_said("quoit"));
}

CASE(forked_child_is_refused_calls_and_ends_its_copies_quietly_on_one_host) { run_both_ranks(); }

CASE(forked_child_is_refused_calls_and_ends_its_copies_quietly_on_two_hosts) {
    use_the_network();
    run_both_ranks();
}
