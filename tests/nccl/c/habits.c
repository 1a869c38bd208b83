/* SPDX-License-Identifier: Apache-2.0 */
/* What programs do that NCCL lets through, as in python/habits.py. Each runs within a host and between two. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suite.h"

/* Each message has a place of its own, and 8 elements of which the last is its tag. */
static void send_tag(struct rank* r, int tag) {
    set_int(r, r->from + 32 * tag + 28, tag);
    OK(ncclSend(r->from + 32 * tag, 8, ncclInt, !r->rank, r->comm, r->stream));
}

static void receive_tag(struct rank* r, int tag) {
    OK(ncclRecv(r->to, 8, ncclInt, !r->rank, r->comm, r->stream));
    GIVES(tag, int_at(r, r->to + 28));
}

static void send_before_receiving(struct rank* r) {
    send_tag(r, 1 + r->rank);
    receive_tag(r, 2 - r->rank);

    if (r->rank == 0) send_tag(r, 3);
    GIVES(2, sum_over(r, r->comm, 1));
    if (r->rank == 1) receive_tag(r, 3);

    /* Reading waits for the stream. */
    if (r->rank == 0) send_tag(r, 4), int_at(r, r->to);
    meet();
    if (r->rank == 1) receive_tag(r, 4);

    /* SGLang's two stages, with two micro-batches in flight. Each stage's fourth step is a send. */
    if (r->rank == 0) send_tag(r, 10), receive_tag(r, 20), send_tag(r, 11), send_tag(r, 30), receive_tag(r, 21);
    if (r->rank == 1) receive_tag(r, 10), send_tag(r, 20), receive_tag(r, 11), send_tag(r, 21), receive_tag(r, 30);
}

CASE(habits_of_sending_before_the_receive_is_posted) { in_every_layout(2, send_before_receiving); }

static void pass_bytes_for_floats(struct rank* r) {
    ncclDataType_t type = r->rank ? ncclFloat : ncclUint8;
    size_t count = r->rank ? 2 : 8;
    set_int(r, r->from + 4, 5 + r->rank);
    meet();
    OK(r->rank ? ncclRecv(r->to, count, type, 0, r->comm, r->stream)
               : ncclSend(r->from, count, type, 1, r->comm, r->stream));
    if (r->rank == 1) GIVES(5, int_at(r, r->to + 4));
    OK(ncclBroadcast(r->from, r->to, count, type, 1, r->comm, r->stream));
    GIVES(6, int_at(r, r->to + 4));
    OK(ncclAllGather(r->from, r->to, count, type, r->comm, r->stream));
    REQUIRE(int_at(r, r->to + 4) == 5 && int_at(r, r->to + 12) == 6);
}

CASE(habits_of_giving_bytes_for_any_type) { in_every_layout(2, pass_bytes_for_floats); }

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
    use_the_network();
    hold_rank_1();
}
