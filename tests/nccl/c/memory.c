/* SPDX-License-Identifier: Apache-2.0 */
/* Registration, windows, teams, one-sided calls and suspension. */
#include <unistd.h>

#include "suite.h"

static ncclWindow_t window_on(struct rank* r, void* buffer) {
    ncclWindow_t window;
    OK(ncclCommWindowRegister(r->comm, buffer, BUFFER_BYTES, &window, NCCL_WIN_COLL_SYMMETRIC));
    return window;
}

static uint64_t statistic(struct rank* r, ncclCommMemStat_t which) {
    uint64_t value;
    OK(ncclCommMemStats(r->comm, which, &value));
    return value;
}

ON_RANKS(1, memory_handles_are_checked) {
    void *pointer = r, *handle;
    OK(ncclMemAlloc(&pointer, 0));
    OK(ncclMemFree(pointer));
    REQUIRE(ncclMemAlloc(&pointer, SIZE_MAX) != ncclSuccess && pointer == NULL);
    REFUSED(ncclInvalidArgument, "not from ncclMemAlloc", ncclMemFree(r->from + 1));
    OK(ncclCommRegister(r->comm, r->from, 64, &handle));
    OK(ncclCommDeregister(r->comm, handle));
    GIVES(ncclInvalidUsage, ncclCommDeregister(r->comm, handle));
    ncclWindow_t window = window_on(r, r->to);
    OK(ncclCommWindowDeregister(r->comm, window));
    REFUSED(ncclInvalidArgument, "not a window", ncclCommWindowDeregister(r->comm, window));
    GIVES(ncclInvalidArgument, ncclWinGetUserPtr(r->comm, window, &pointer));
    GIVES(ncclInvalidArgument, ncclCommMemStats(r->comm, 4, &(uint64_t){0}));
}

ON_RANKS(2, windows_give_peers_pointers) {
    ncclWindow_t window = (ncclWindow_t)r;
    GIVES(ncclInvalidArgument,
          ncclCommWindowRegister(r->comm, r->to, 4096, &window, r->rank * NCCL_WIN_STRICT_ORDERING));
    REQUIRE(window == NULL);
    void *own, *peer, *by_team;
    window = window_on(r, r->to);
    set_int(r, r->to + 64, 10 + r->rank);
    meet();
    OK(ncclWinGetUserPtr(r->comm, window, &own));
    OK(ncclGetPeerDevicePointer(window, 64, 1 - r->rank, &peer));
    OK(ncclGetLsaDevicePointer(window, 64, 1 - r->rank, &by_team));
    REQUIRE(own == r->to && peer == by_team && int_at(r, peer) == 11 - r->rank);
    GIVES(ncclInvalidArgument, ncclGetPeerDevicePointer(window, BUFFER_BYTES, 0, &peer));
    GIVES(ncclInvalidArgument, ncclGetLsaDevicePointer(window, 0, 2, &peer));
    REQUIRE(ncclGetLsaMultimemDevicePointer(window, 0, &peer) == ncclSuccess && peer == NULL);
    GIVES(2, sum_over(r, r->comm, 1));
}

static void put_round_a_ring(struct rank* r, ncclWindow_t target) {
    ncclWaitSignalDesc_t previous = {.opCnt = 1, .peer = (r->rank + r->size - 1) % r->size};
    OK(ncclGroupStart());
    OK(ncclWaitSignal(1, &previous, r->comm, r->stream));
    OK(ncclPutSignal(r->from, 1 << 18, ncclInt, (r->rank + 1) % r->size, target, 8, 0, 0, 0, r->comm, r->stream));
    OK(ncclGroupEnd());
}

static void put_and_signal(struct rank* r) {
    const size_t last = (1 << 20) - sizeof(int);
    ncclWindow_t target = window_on(r, r->to);
    GIVES(ncclInvalidArgument, ncclPutSignal(r->from, 1, ncclInt, 0, target, 0, 0, 0, 0, r->comm, r->stream));
    window_on(r, r->from);
    GIVES(ncclInvalidArgument, ncclPutSignal(r->from, 2, ncclInt, 0, target, BUFFER_BYTES - 4, 0, 0, 0, r->comm, 0));
    GIVES(ncclInvalidArgument, ncclSignal(0, 1, 0, 0, r->comm, r->stream));
    GIVES(ncclInvalidArgument, ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 0}, r->comm, r->stream));
#ifdef WITH_CUDA
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    GIVES(cudaSuccess, cudaStreamBeginCapture(r->stream, cudaStreamCaptureModeThreadLocal));
    put_round_a_ring(r, target);
    GIVES(cudaSuccess, cudaStreamEndCapture(r->stream, &graph));
    GIVES(cudaSuccess, cudaGraphInstantiate(&replay, graph, 0));
    GIVES(cudaSuccess, cudaGraphUpload(replay, r->stream));
#endif
    for (int round = 0; round < 6; round++) {
        set_int(r, r->from + last, 100 * round + r->rank);
        meet();
#ifdef WITH_CUDA
        if (round % 3)
            GIVES(cudaSuccess, cudaGraphLaunch(replay, r->stream));
        else
#endif
            put_round_a_ring(r, target);
        GIVES(100 * round + (r->rank + r->size - 1) % r->size, int_at(r, r->to + 8 + last));
    }
}

CASE(one_sided_puts_land_before_their_signals) { on_ranks(3, NULL, put_and_signal); }

CASE(one_sided_puts_cross_hosts) {
    use_the_network();
    on_ranks(2, NULL, put_and_signal);
}

/* Rank 1's part is the larger. */
static void put_between_sizes(struct rank* r) {
    const size_t sizes[] = {4096, 1 << 20}, end = sizes[!r->rank];
    ncclWindow_t window;
    void* pointer;
    OK(ncclCommWindowRegister(r->comm, r->to, sizes[r->rank], &window, NCCL_WIN_COLL_SYMMETRIC));
    OK(ncclGetPeerDevicePointer(window, end - 1, !r->rank, &pointer));
    GIVES(ncclInvalidArgument, ncclGetPeerDevicePointer(window, end, !r->rank, &pointer));
    GIVES(ncclInvalidArgument, ncclPutSignal(r->to, 2, ncclInt, !r->rank, window, end - 4, 0, 0, 0, r->comm, 0));
    set_int(r, r->to, 10 + r->rank);
    meet();
    OK(ncclPutSignal(r->to, 1, ncclInt, !r->rank, window, end - 4, 0, 0, 0, r->comm, r->stream));
    OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 1, .peer = !r->rank}, r->comm, r->stream));
    GIVES(11 - r->rank, int_at(r, r->to + sizes[r->rank] - 4));
}

CASE(windows_may_differ_in_size) { in_every_layout(2, put_between_sizes); }

CASE(signals_need_no_window_and_a_wait_names_a_rank_that_has_gone) {
    ncclComm_t comms[2];
    OK(ncclCommInitAll(comms, 2, NULL));
    OK(ncclGroupStart());
    OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 2, .peer = 1}, comms[0], 0));
    for (int count = 0; count < 2; count++) OK(ncclSignal(0, 0, 0, 0, comms[1], 0));
    OK(ncclGroupEnd());
    OK(ncclCommDestroy(comms[1]));
    REFUSED(ncclRemoteError, "rank 1", ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 1, .peer = 1}, comms[0], 0));
    OK(ncclCommDestroy(comms[0]));
}

ON_RANKS(2, suspension_keeps_windows_and_refuses_calls) {
    window_on(r, r->to);
    set_int(r, r->to + 4, 77);
    uint64_t total = statistic(r, ncclStatGpuMemTotal), spare = statistic(r, ncclStatGpuMemSuspend);
    REQUIRE(spare > 0 && total == spare + statistic(r, ncclStatGpuMemPersist));
    GIVES(ncclInvalidUsage, ncclCommResume(r->comm));
    OK(ncclCommSuspend(r->comm, NCCL_SUSPEND_MEM));
    GIVES(ncclInvalidUsage, ncclCommSuspend(r->comm, NCCL_SUSPEND_MEM));
    GIVES(ncclInvalidUsage, ncclBcast(r->from, 1, ncclInt, 0, r->comm, r->stream));
    REQUIRE(statistic(r, ncclStatGpuMemSuspended) == 1);
    OK(ncclCommResume(r->comm));
    REQUIRE(statistic(r, ncclStatGpuMemSuspended) == 0 && sum_over(r, r->comm, 1) == 2 && int_at(r, r->to + 4) == 77);
}

static void pose_as_two_hosts(int rank) {
    struct rank r = {.rank = rank, .size = 4};
    setenv("NCCL_HOSTID", rank < 2 ? "first" : "second", 1);
    OK(ncclCommInitRank(&r.comm, 4, id_among(rank, 4), rank));

    ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER, older = properties;
    OK(ncclCommQueryProperties(r.comm, &properties));
    REQUIRE(properties.rank == rank && properties.nRanks == 4 && properties.nLsaTeams == 2);
    REQUIRE(properties.hostRmaSupport && !properties.deviceApiSupport && properties.ginType == NCCL_GIN_TYPE_NONE);
    older.size = 40, older.nLsaTeams = -5;
    REQUIRE(ncclCommQueryProperties(r.comm, &older) == ncclSuccess && older.nRanks == 4 && older.nLsaTeams == -5);
    ncclTeam_t lsa = ncclTeamLsa(r.comm), rail = ncclTeamRail(r.comm), world = ncclTeamWorld(r.comm);
    REQUIRE(lsa.nRanks == 2 && lsa.rank == rank % 2 && rail.rank == rank / 2 && rail.stride == 2 && world.rank == rank);
    REQUIRE(ncclTeamRankToWorld(r.comm, rail, 1) == 2 + rank % 2 &&
            ncclTeamRankToLsa(r.comm, world, rank ^ 1) == !lsa.rank);

    void *near, *far;
    OK(ncclMemAlloc((void**)&r.from, BUFFER_BYTES));
    OK(ncclMemAlloc((void**)&r.to, BUFFER_BYTES));
    set_int(&r, r.from + 4, 50 + rank);
    ncclWindow_t window = window_on(&r, r.from);
    OK(ncclGetPeerDevicePointer(window, 4, rank ^ 1, &near));
    OK(ncclGetPeerDevicePointer(window, 4, rank ^ 2, &far));
    REQUIRE(int_at(&r, near) == 50 + (rank ^ 1) && far == NULL && sum_over(&r, r.comm, rank) == 6);
    OK(ncclCommDestroy(r.comm));
}

CASE(teams_follow_the_hosts_of_processes) { on_processes(4, pose_as_two_hosts); }
