/* SPDX-License-Identifier: Apache-2.0 */
/* Jobs that meet at NCCL_COMM_ID: each rank must join its own, and no stranger's. */
#include <sys/stat.h>
#include <unistd.h>

#include "suite.h"

/* Joins a job of two, and checks that the other rank has the same `job`. */
static ncclResult_t join(ncclUniqueId id, int job, int rank) {
    ncclComm_t comm;
    ncclResult_t result = ncclCommInitRank(&comm, 2, id, rank);
    if (result != ncclSuccess) return result;
    int sum = 100 * job + rank;
    OK(ncclAllReduce(&sum, &sum, 1, ncclInt, ncclSum, comm, 0));
    REQUIRE(sum == 200 * job + 1);
    return ncclCommDestroy(comm);
}

static ncclUniqueId new_id(void) {
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    return id;
}

static void meet_twice(int rank) {
    for (int job = 0; job < 2; job++) OK(join(new_id(), job, rank));
}

CASE(jobs_can_have_an_address_so_that_each_process_makes_the_id) {
    choose_an_address("127.0.0.1");
    int processes[] = {spawn(meet_twice, 1), spawn(meet_twice, 0)};
    REQUIRE(succeeds(processes[0]) && succeeds(processes[1]));
}

static void meet_with_no_id(int rank) { OK(join(rank ? (ncclUniqueId){0} : new_id(), 0, rank)); }

CASE(jobs_at_an_address_need_no_id_on_some_ranks) {
    choose_an_address("127.0.0.1");
    int processes[] = {spawn(meet_with_no_id, 1), spawn(meet_with_no_id, 0)};
    REQUIRE(succeeds(processes[0]) && succeeds(processes[1]));
}

/* Each of these is given 2 * job + rank. */
static int id_pipes[2][2], maker;
static const int* delays;

static void hand_the_id_round(int place) {
    int job = place / 2, rank = place % 2;
    ncclUniqueId id;
    if (rank == maker) id = new_id(), REQUIRE(write(id_pipes[job][1], &id, sizeof id) == sizeof id);
    if (rank != maker) REQUIRE(read(id_pipes[job][0], &id, sizeof id) == sizeof id);
    /* The id is all that they share. */
    setenv("QUOIT_SECRET", rank == maker ? "one" : "another", 1);
    usleep(300000 * delays[place]);
    OK(join(id, job, rank));
}

CASE(jobs_at_one_address_that_hand_their_ids_round_keep_apart) {
    const int orders[][4] = {{0, 2, 3, 1}, {0, 3, 1, 2}, {1, 2, 3, 0}, {0, 0, 0, 0}};
    REQUIRE(!pipe(id_pipes[0]) && !pipe(id_pipes[1]));
    for (int turn = 0; turn < 8; turn++) {
        int processes[4];
        choose_an_address("127.0.0.1");
        maker = turn / 4, delays = orders[turn % 4];
        for (int place = 0; place < 4; place++) processes[place] = spawn(hand_the_id_round, place);
        for (int place = 0; place < 4; place++) REQUIRE(succeeds(processes[place]));
    }
}

static void be_told_of_the_other_job(int place) {
    REFUSED(ncclSystemError, "QUOIT_JOB", join(new_id(), place / 2, place % 2));
}

CASE(jobs_at_one_address_that_cannot_be_told_apart_fail) {
    choose_an_address("127.0.0.1");
    /* Either rank 0 could be the first one's. */
    int processes[] = {spawn(be_told_of_the_other_job, 0), spawn(be_told_of_the_other_job, 2), 0};
    sleep(2);
    processes[2] = spawn(be_told_of_the_other_job, 3);
    for (int index = 0; index < 3; index++) REQUIRE(succeeds(processes[index]));
}

static void be_launched(int place) {
    setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
    setenv("OMPI_COMM_WORLD_RANK", place % 2 ? "1" : "0", 1);
    setenv("PMIX_NAMESPACE", place / 2 ? "second" : "first", 1);
    be_told_of_the_other_job(place);
}

CASE(jobs_at_one_address_do_not_take_ranks_of_another_launch) {
    choose_an_address("127.0.0.1");
    int processes[] = {spawn(be_launched, 0), spawn(be_launched, 3)};
    REQUIRE(succeeds(processes[0]) && succeeds(processes[1]));
}

static void join_by_name(int place) {
    setenv("QUOIT_JOB", place / 2 ? "second" : "first", 1);
    usleep(300000 * (int[]){0, 3, 2, 1}[place]);
    OK(join(new_id(), place / 2, place % 2));
}

CASE(jobs_at_one_address_that_have_names_keep_apart) {
    int processes[4];
    choose_an_address("127.0.0.1");
    for (int place = 0; place < 4; place++) processes[place] = spawn(join_by_name, place);
    for (int place = 0; place < 4; place++) REQUIRE(succeeds(processes[place]));
}

static void come_from_another_home(int rank) {
    char home[256];
    snprintf(home, sizeof home, "%s/%d", getenv("HOME"), rank);
    REQUIRE(!mkdir(home, 0700) && !setenv("HOME", home, 1));
    REFUSED(ncclSystemError, "QUOIT_SECRET", join(new_id(), 0, rank));
    /* Not before the other has failed too. */
    id_among(rank, 2);
    setenv("QUOIT_SECRET", "long, random and the same on both", 1);
    OK(join(new_id(), 0, rank));
}

CASE(jobs_whose_ranks_share_no_key_fail_and_say_what_to_set) {
    choose_an_address("127.0.0.1");
    int processes[] = {spawn(come_from_another_home, 0), spawn(come_from_another_home, 1)};
    REQUIRE(succeeds(processes[0]) && succeeds(processes[1]));
}
