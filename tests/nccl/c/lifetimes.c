/* SPDX-License-Identifier: Apache-2.0 */
/* Making communicators, from nothing and from each other, and ending them. */
#include <sys/mman.h>

#include "suite.h"

static ncclResult_t start_alone(ncclConfig_t* config) {
    ncclUniqueId id;
    ncclComm_t comm;
    OK(ncclGetUniqueId(&id));
    ncclResult_t result = ncclCommInitRankConfig(&comm, 1, id, 0, config);
    OK(ncclCommDestroy(comm));
    return result;
}

CASE(start_up_refuses_bad_arguments_at_once) {
    ncclUniqueId id, garbage = {{1, 2, 3}};
    ncclComm_t comms[2];
    OK(ncclGetUniqueId(&id));
    REFUSED(ncclInvalidArgument, "is null", ncclGetUniqueId(NULL));
    REFUSED(ncclInvalidArgument, "is null", ncclCommInitRank(NULL, 2, id, 0));
    REFUSED(ncclInvalidArgument, "rank 2", ncclCommInitRank(comms, 2, id, 2));
    REFUSED(ncclInvalidArgument, "ranks is 0", ncclCommInitRank(comms, 0, id, 0));
    REFUSED(ncclInvalidArgument, "16384", ncclCommInitRank(comms, INT_MAX, id, 0));
    REFUSED(ncclInvalidArgument, "not a unique id", ncclCommInitRank(comms, 2, garbage, 0));
    REFUSED(ncclInvalidArgument, "0 ids", ncclCommInitRankScalable(comms, 2, 0, 0, &id, NULL));
    REFUSED(ncclInvalidArgument, "-1 is not a device", ncclCommInitAll(comms, 2, (int[]){0, -1}));
    REFUSED(ncclInvalidArgument, "more than the 64", ncclCommInitAll(comms, INT_MAX, NULL));
    REQUIRE(comms[0] == NULL);
}

CASE(configs_are_read_by_their_size_and_version) {
    ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER, config = fresh;
    char* pages = mmap(NULL, 2 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    GIVES(0, mprotect(pages + (1 << 16), 1 << 16, PROT_NONE));
    /* PyTorch 2.11's, which ends where the memory does. */
    config.size = 80, config.version = 22809;
    OK(start_alone(memcpy(pages + (1 << 16) - 80, &config, 80)));
    /* 2.14's had padding after its one field. */
    config.size = 24, config.version = 21400, config.cgaClusterSize = -7;
    OK(start_alone(&config));
    /* A newer one. */
    config = fresh, config.size = 160, config.version = 24000;
    memcpy(memset(pages, 0xee, 160), &config, sizeof config);
    for (int field = 0; field < 7; field++) ((int*)(pages + sizeof config))[field] = NCCL_CONFIG_UNDEF_INT;
    OK(start_alone((ncclConfig_t*)pages));

    config = fresh, config.magic = 0;
    REFUSED(ncclInvalidArgument, "initializer", start_alone(&config));
    config = fresh, config.blocking = 2;
    REFUSED(ncclInvalidArgument, "blocking cannot be 2", start_alone(&config));
    config = fresh, config.minCTAs = 4, config.maxCTAs = 2;
    REFUSED(ncclInvalidArgument, "minCTAs", start_alone(&config));
}

static void start_scalably(struct rank* r) {
    static ncclUniqueId ids[2];
    int device;
    if (r->rank < 2) OK(ncclGetUniqueId(&ids[r->rank]));
    meet();
    OK(ncclCommInitRankScalable(&r->comm, r->size, r->rank, 2, ids, NULL));
    OK(ncclCommCuDevice(r->comm, &device));
    REQUIRE(is_rank(r->comm, r->rank, 3) && device == r->device && sum_over(r, r->comm, r->rank) == 3);
}

CASE(start_up_takes_several_ids) { on_threads(3, start_scalably); }

CASE(non_blocking_communicators_are_polled) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comms[2], children[2], lonely;
    ncclUniqueId id;
    int values[2] = {1, 2};
    config.blocking = 0;
    OK(ncclGetUniqueId(&id));
    GIVES(ncclInProgress, ncclCommInitRankConfig(&comms[0], 2, id, 0, &config));
    GIVES(ncclInProgress, async_error(comms[0]));
    REFUSED(ncclInvalidArgument, "not ready", ncclBcast(values, 1, ncclInt, 0, comms[0], 0));
    REFUSED(ncclInvalidArgument, "not ready", ncclCommDestroy(comms[0]));
    GIVES(ncclInProgress, ncclCommInitRankConfig(&comms[1], 2, id, 1, &config));
    for (int rank = 0; rank < 2; rank++) OK(outcome(comms[rank]));

    GIVES(ncclInProgress, ncclCommSplit(comms[0], 0, 1, &children[0], NULL));
    REQUIRE(children[0] == NULL && async_error(comms[0]) == ncclInProgress);
    GIVES(ncclInProgress, ncclCommSplit(comms[1], 0, 0, &children[1], NULL));
    for (int rank = 0; rank < 2; rank++)
        REQUIRE(outcome(comms[rank]) == ncclSuccess && is_rank(children[rank], !rank, 2));
    OK(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++) OK(ncclBcast(&values[rank], 1, ncclInt, 0, children[rank], 0));
    OK(ncclGroupEnd());
    REQUIRE(values[0] == 2);
    for (int rank = 0; rank < 2; rank++) {
        GIVES(ncclInProgress, ncclCommFinalize(children[rank]));
        OK(outcome(children[rank]));
        OK(ncclCommDestroy(children[rank]));
        OK(ncclCommDestroy(comms[rank]));
    }

    OK(ncclGetUniqueId(&id));
    GIVES(ncclInProgress, ncclCommInitRankConfig(&lonely, 2, id, 0, &config));
    OK(ncclCommAbort(lonely));
    setenv("QUOIT_JOIN_TIMEOUT", "200 ms", 1);
    OK(ncclGetUniqueId(&id));
    GIVES(ncclInProgress, ncclCommInitRankConfig(&lonely, 2, id, 0, &config));
    REQUIRE(outcome(lonely) != ncclSuccess && strlen(ncclGetLastError(lonely)) > 0);
    GIVES(async_error(lonely), ncclBcast(values, 1, ncclInt, 0, lonely, 0));
    OK(ncclCommDestroy(lonely));
}

ON_RANKS(4, split_orders_by_key_and_children_outlive_their_parent) {
    ncclComm_t child;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.maxCTAs = 2 + r->rank % 2;
    OK(ncclCommSplit(r->comm, r->rank == 1 ? NCCL_SPLIT_NOCOLOR : r->rank % 2, -r->rank, &child, &config));
    meet();
    OK(ncclCommAbort(r->comm));
    r->comm = child;
    if (r->rank == 1) REQUIRE(child == NULL);
    if (r->rank == 3) REQUIRE(is_rank(child, 0, 1) && sum_over(r, child, 5) == 5);
    if (r->rank % 2 == 0) REQUIRE(is_rank(child, r->rank == 0, 2) && sum_over(r, child, r->rank + 1) == 4);
}

static void split_with_other_limits(struct rank* r) {
    ncclComm_t child;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.maxCTAs = 2 + r->rank;
    OK(ncclCommSplit(r->comm, 0, 0, &child, &config));
    GIVES(2, sum_over(r, child, 1));
    OK(ncclCommDestroy(child));
}

CASE(split_gives_the_child_its_own_config_and_the_least_of_max_ctas_holds) {
    setenv("NCCL_DEBUG", "INFO", 1);
    setenv("NCCL_DEBUG_FILE", "log", 1);
    on_ranks(2, NULL, split_with_other_limits);
    REQUIRE(file_has("log", "blocks=2") && !file_has("log", "blocks=3"));
}

ON_RANKS(4, shrink_and_grow_again) {
    static ncclUniqueId id;
    ncclComm_t fewer = NULL, more;
    int excluded = 1, rank = r->rank == excluded ? 3 : r->rank - (r->rank > excluded);
    GIVES(ncclInvalidArgument, ncclCommShrink(r->comm, &excluded, 0, &fewer, NULL, 0));
    GIVES(ncclInvalidArgument, ncclCommShrink(r->comm, &r->rank, 1, &fewer, NULL, 0));
    if (r->rank != excluded) {
        OK(ncclCommShrink(r->comm, &excluded, 1, &fewer, NULL, NCCL_SHRINK_DEFAULT));
        REQUIRE(is_rank(fewer, rank, 3) && sum_over(r, fewer, r->rank) == 5);
        GIVES(ncclInvalidArgument, ncclCommGrow(fewer, 3, NULL, -1, &more, NULL));
    }
    if (rank == 1) OK(ncclCommGetUniqueId(fewer, &id));
    meet();
    OK(ncclCommGrow(fewer, 4, rank % 2 ? &id : NULL, fewer ? -1 : rank, &more, NULL));
    REQUIRE(is_rank(more, rank, 4) && sum_over(r, more, rank) == 6 && sum_over(r, r->comm, 1) == 4);
    OK(ncclCommDestroy(fewer));
    OK(ncclCommDestroy(more));
}

ON_RANKS(1, ending_takes_null_and_refuses_a_stale_handle) {
    int count;
    REQUIRE(!ncclCommFinalize(NULL) && !ncclCommDestroy(NULL) && !ncclCommAbort(NULL) && !ncclCommRevoke(NULL, 0));
    OK(ncclCommFinalize(r->comm));
    OK(async_error(r->comm));
    REFUSED(ncclInvalidArgument, "finalized", ncclCommFinalize(r->comm));
    REFUSED(ncclInvalidUsage, "finalized", ncclBcast(r->from, 1, ncclInt, 0, r->comm, r->stream));
    OK(ncclCommDestroy(r->comm));
    OK(start_alone(NULL));
    REFUSED(ncclInvalidArgument, "freed", ncclCommDestroy(r->comm));
    REFUSED(ncclInvalidArgument, "freed", ncclCommCount(r->comm, &count));
    REQUIRE(ncclTeamWorld(r->comm).nRanks == 0);
    r->comm = NULL;
}
