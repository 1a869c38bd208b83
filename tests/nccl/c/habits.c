/* SPDX-License-Identifier: Apache-2.0 */
/* What programs do that NCCL lets through, as in python/habits.py. Each runs within a host and between two. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suite.h"

static int own_rank;

static void sum_around_a_stop(struct rank* r) {
    OK(ncclCommInitRank(&r->comm, 2, id_among(own_rank, 2), own_rank));
    GIVES(2, sum_over(r, r->comm, 1));
    if (own_rank == 1) raise(SIGSTOP);
    GIVES(4, sum_over(r, r->comm, 2));
}

static void be_a_rank(int rank) {
    own_rank = rank;
    on_threads(1, sum_around_a_stop);
}

static void hold_rank_1(void) {
    int processes[] = {spawn(be_a_rank, 0), spawn(be_a_rank, 1)}, status;
    REQUIRE(waitpid(processes[1], &status, WUNTRACED) == processes[1] && WIFSTOPPED(status));
    sleep(2);
    kill(processes[1], SIGCONT);
    REQUIRE(succeeds(processes[0]) && succeeds(processes[1]));
}

CASE(habits_of_holding_a_rank_in_a_debugger) {
    setenv("QUOIT_HEARTBEAT_TIMEOUT", "1 s", 1);
    hold_rank_1();
    setenv("NCCL_P2P_DISABLE", "1", 1);
    hold_rank_1();
}
