/* SPDX-License-Identifier: Apache-2.0 */
/* Processes that exit without destroying their communicators. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "suite.h"

static int own_rank, size;
static void (*last_steps)(struct rank*);

static void join_and_exit(struct rank* r) {
    r->rank = own_rank, r->size = size;
    OK(ncclCommInitRank(&r->comm, size, id_among(own_rank, size), own_rank));
    last_steps(r);
    exit(0);
}

static void be_a_rank(int rank) {
    own_rank = rank;
    on_threads(1, join_and_exit);
}

static void exit_in_silence(int ranks, void (*steps)(struct rank*)) {
    size = ranks, last_steps = steps;
    on_processes(size, be_a_rank);
    use_the_network();
    on_processes(size, be_a_rank);
    REQUIRE(has_said_nothing());
}

/* The last is still there long after the others have gone, and has no error. */
static void linger(struct rank* r) {
    usleep(150000 * r->rank * r->rank);
    OK(async_error(r->comm));
}

CASE(exits_at_different_times_are_silent) { exit_in_silence(3, linger); }

static void work_and_linger(struct rank* r) {
    ncclWindow_t window;
    ncclComm_t child;
    OK(ncclCommWindowRegister(r->comm, r->to, BUFFER_BYTES, &window, 0));
    OK(ncclCommSplit(r->comm, r->rank % 2, 0, &child, NULL));
    OK(ncclAllReduce(r->to, r->to, BUFFER_BYTES / 4, ncclInt, ncclSum, r->comm, r->stream));
    GIVES(3, sum_over(r, r->comm, 1));
    /* Rank 0 may be gone while the others go on between themselves. */
    if (r->rank == 1) OK(ncclSend(r->from, 1 << 20, ncclInt, 2, r->comm, r->stream));
    if (r->rank == 2) OK(ncclRecv(r->to, 1 << 20, ncclInt, 1, r->comm, r->stream));
    int_at(r, r->to);
    linger(r);
}

CASE(exits_after_finished_work_are_silent) { exit_in_silence(3, work_and_linger); }

static atomic_bool has_begun;
static bool is_matched;

static void* make_the_last_call(void* rank) {
    struct rank* r = rank;
    has_begun = true;
    is_matched ? ncclAllReduce(r->from, r->to, 1, ncclInt, ncclSum, r->comm, r->stream)
               : ncclRecv(r->to, 1, ncclInt, 1, r->comm, r->stream);
    return NULL;
}

/* Rank 0 exits with a call queued. The CPU build's calls block, so it is another thread's. */
static void leave_a_call(struct rank* r) {
    pthread_t thread;
    GIVES(2, sum_over(r, r->comm, 1));
    if (r->rank == 0) {
        GIVES(0, pthread_create(&thread, NULL, make_the_last_call, r));
        while (!has_begun) usleep(1000);
        usleep(200000);
    } else if (is_matched) {
        usleep(300000);
        GIVES(3, sum_over(r, r->comm, 2));
    } else {
        usleep(1500000);
    }
}

CASE(exits_wait_a_while_for_a_call_that_a_peer_needs) {
    is_matched = true;
    exit_in_silence(2, leave_a_call);
}

CASE(exits_with_a_receive_that_is_never_matched_are_silent) { exit_in_silence(2, leave_a_call); }
