/* SPDX-License-Identifier: Apache-2.0 */
/* Arguments, groups and operators. */
#include "suite.h"

/* quoit's header leaves it out. */
ncclResult_t ncclDevCommCreate(ncclComm_t, const void*, void*);

CASE(library_says_what_it_is) {
    int version = 0;
    OK(pncclGetVersion(&version));
    REQUIRE(version == NCCL_VERSION(2, 29, 7) && version == NCCL_VERSION_CODE);
    REQUIRE(!strcmp(ncclGetLastError(NULL), "") && !strcmp(ncclGetErrorString(ncclSuccess), "no error"));
    REQUIRE(strstr(ncclGetErrorString(-1), "unknown") && strstr(ncclGetErrorString(ncclNumResults), "unknown"));
    REFUSED(ncclInvalidArgument, "quoit: version is null", ncclGetVersion(NULL));
    REQUIRE(sizeof(ncclConfig_t) == 88 && sizeof(ncclCommProperties_t) == 56 && sizeof(ncclSimInfo_t) == 24);
}

ON_RANKS(2, arguments_that_are_bad_are_refused_and_harm_nothing) {
    ncclComm_t comm = r->comm, foreign = (ncclComm_t)&comm;
    char *from = r->from, *to = r->to;
    if (r->rank == 0) {
        REFUSED(ncclInvalidArgument, "is null", ncclAllReduce(from, to, 1, ncclInt, ncclSum, NULL, 0));
        REFUSED(ncclInvalidArgument, "not a communicator", ncclAllReduce(from, to, 1, ncclInt, ncclSum, foreign, 0));
        REFUSED(ncclInvalidArgument, "12 is not a data type", ncclAllGather(from, to, 1, ncclNumTypes, comm, 0));
        REFUSED(ncclInvalidArgument, "-1 is not a data type", ncclAllGather(from, to, 0, -1, comm, 0));
        REFUSED(ncclInvalidArgument, "not an operator", ncclAllReduce(from, to, 1, ncclInt, ncclNumOps, comm, 0));
        REFUSED(ncclInvalidArgument, "not an operator", ncclAllReduce(from, to, 1, ncclInt, -1, comm, 0));
        REFUSED(ncclInvalidArgument, "the root, rank 2,", ncclBcast(from, 1, ncclInt, 2, comm, 0));
        REFUSED(ncclInvalidArgument, "the peer, rank -1,", ncclSend(from, 1, ncclInt, -1, comm, 0));
        REFUSED(ncclInvalidArgument, "the input is null", ncclAllReduce(NULL, to, 1, ncclInt, ncclSum, comm, 0));
        REFUSED(ncclInvalidArgument, "cannot fit", ncclAllGather(from, to, SIZE_MAX, ncclInt, comm, 0));
        REFUSED(ncclInvalidArgument, "overlap", ncclAlltoAll(from, from + 4, 1, ncclInt, comm, 0));
        REFUSED(ncclInvalidArgument, "count is null", ncclCommCount(comm, NULL));
        REFUSED(ncclInvalidArgument, "is null", ncclCommGetAsyncError(comm, NULL));
        REFUSED(ncclInvalidUsage, "ncclDevCommCreate is not supported", ncclDevCommCreate(comm, NULL, NULL));
    }
    GIVES(3, sum_over(r, comm, r->rank + 1));
}

CASE(groups_let_one_thread_drive_several_communicators) {
    ncclComm_t three[3], two[2];
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    for (int rank = 0; rank < 3; rank++) OK(ncclCommInitRank(&three[rank], 3, id, rank));
    OK(ncclGroupEnd());
    OK(ncclCommInitAll(two, 2, NULL));

    int sums[3] = {1, 2, 3}, ring[3] = {0}, own[3] = {10, 20, 30}, most[2] = {7, 9};
    OK(ncclGroupStart());
    for (int rank = 0; rank < 3; rank++) {
        OK(ncclGroupStart());
        OK(ncclRecv(&ring[rank], 1, ncclInt, (rank + 2) % 3, three[rank], (cudaStream_t)&id));
        OK(ncclAllReduce(&sums[rank], &sums[rank], 1, ncclInt, ncclSum, three[rank], 0));
        OK(ncclSend(&own[rank], 1, ncclInt, (rank + 1) % 3, three[rank], 0));
        if (rank < 2) OK(ncclAllReduce(&most[rank], &most[rank], 1, ncclInt, ncclMax, two[rank], 0));
        OK(ncclGroupEnd());
    }
    REQUIRE(sums[0] == 1);
    OK(ncclGroupEnd());
    REQUIRE(sums[0] == 6 && sums[2] == 6 && ring[0] == 30 && ring[1] == 10 && ring[2] == 20 && most[0] == 9);
    for (int rank = 0; rank < 3; rank++) OK(ncclCommDestroy(three[rank]));
    for (int rank = 0; rank < 2; rank++) OK(ncclCommDestroy(two[rank]));
}

ON_RANKS(1, groups_with_a_failure_or_a_simulation_run_nothing) {
    int one = 1, result = 0;
    ncclComm_t never;
    ncclUniqueId id;
    REFUSED(ncclInvalidUsage, "no group", ncclGroupEnd());
    OK(ncclGroupStart());
    OK(ncclGroupEnd());

    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    OK(ncclCommInitRank(&never, 2, id, 0));
    OK(ncclAllReduce(&one, &result, 1, ncclInt, ncclSum, r->comm, 0));
    GIVES(ncclInvalidArgument, ncclBcast(&one, 1, ncclInt, 5, r->comm, 0));
    GIVES(ncclInvalidUsage, ncclDevCommCreate(r->comm, NULL, NULL));
    REFUSED(ncclInvalidArgument, "rank 5", ncclGroupEnd());
    REQUIRE(never == NULL);

    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    OK(ncclGroupStart());
    OK(ncclAllReduce(&one, &result, 1, ncclInt, ncclSum, r->comm, 0));
    OK(ncclGroupSimulateEnd(&info));
    REQUIRE(info.estimatedTime > 0 && result == 0);

    OK(ncclGroupStart());
    OK(ncclSend(&one, 1, ncclInt, 0, r->comm, 0));
    OK(ncclRecv(&result, 1, ncclInt, 0, r->comm, 0));
    OK(ncclGroupEnd());
    REQUIRE(result == 1);
}

CASE(groups_with_a_bad_call_queue_nothing_on_any_communicator) {
    ncclComm_t comms[2];
    int values[2] = {1, 2};
    OK(ncclCommInitAll(comms, 2, NULL));
    OK(ncclGroupStart());
    OK(ncclRecv(&values[0], 1, ncclInt, 1, comms[0], 0));
    OK(ncclSend(&values[1], 1, ncclInt, 1, comms[1], 0));
    REFUSED(ncclInvalidArgument, "sends to itself", ncclGroupEnd());
    OK(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++) OK(ncclAllReduce(&values[rank], &values[rank], 1, ncclInt, ncclSum, comms[rank], 0));
    OK(ncclGroupEnd());
    REQUIRE(values[0] == 3 && values[1] == 3);
    for (int rank = 0; rank < 2; rank++) OK(ncclCommDestroy(comms[rank]));
}

ON_RANKS(2, operators_read_their_scalar_when_they_should_and_belong_to_one_communicator) {
    static ncclRedOp_t made[2];
    int *scalar = (int*)r->from + 1, three = 3;
    ncclRedOp_t now, *later = &made[r->rank];
    OK(ncclRedOpCreatePreMulSum(&now, &three, ncclInt, ncclScalarHostImmediate, r->comm));
    OK(ncclRedOpCreatePreMulSum(later, scalar, ncclInt, ncclScalarDevice, r->comm));
    three = 0;
    set_int(r, scalar, 10 * (r->rank + 1));
    set_int(r, r->from, 1);
    meet();
    GIVES(ncclInvalidArgument, ncclAllReduce(r->from, r->to, 1, ncclInt, made[1 - r->rank], r->comm, r->stream));
    GIVES(ncclInvalidArgument, ncclAllReduce(r->from, r->to, 1, ncclFloat, now, r->comm, r->stream));
    GIVES(ncclInvalidArgument, ncclRedOpCreatePreMulSum(&now, scalar, ncclInt, 2, r->comm));
    GIVES(ncclInvalidArgument, ncclRedOpDestroy(ncclSum, r->comm));

    OK(ncclGroupStart());
    OK(ncclAllReduce(r->from, r->to, 1, ncclInt, now, r->comm, r->stream));
    OK(ncclAllReduce(r->from, r->to + 4, 1, ncclInt, *later, r->comm, r->stream));
    OK(ncclRedOpDestroy(now, r->comm));
    OK(ncclGroupEnd());
    REQUIRE(int_at(r, r->to) == 6 && int_at(r, r->to + 4) == 30);
    GIVES(ncclInvalidArgument, ncclRedOpDestroy(now, r->comm));
}

static void send_scalars(struct rank* r) {
    const int64_t wide = 0x1122334455667788;
    const float narrow = 1.5f;
    struct {
        int64_t wide;
        float narrow;
        int32_t lower_half, beyond;
    } got = {0};
    upload(r, r->from, &wide, 8);
    upload(r, r->from + 8, &narrow, 4);
    meet();
    OK(ncclGroupStart());
    OK(ncclSend(r->from, 1, ncclInt64, !r->rank, r->comm, r->stream));
    OK(ncclSend(r->from + 8, 1, ncclFloat, !r->rank, r->comm, r->stream));
    OK(ncclRecv(r->to, 1, ncclInt64, !r->rank, r->comm, r->stream));
    OK(ncclRecv(r->to + 8, 1, ncclFloat, !r->rank, r->comm, r->stream));
    OK(ncclGroupEnd());
    OK(r->rank ? ncclRecv(r->to + 12, 1, ncclFloat, 0, r->comm, r->stream)
               : ncclSend(r->from, 1, ncclInt64, 1, r->comm, r->stream));
    download(r, &got, r->to, sizeof got);
    REQUIRE(got.wide == wide && got.narrow == narrow && got.lower_half == r->rank * 0x55667788 && got.beyond == 0);
}

CASE(scalars_of_two_types_pair_up_for_pytorch_2_9) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.size = 72, config.version = 22705;
    on_ranks(2, &config, send_scalars);
    use_the_network();
    on_ranks(2, &config, send_scalars);
}

ON_RANKS(2, scalars_of_two_types_are_a_mismatch_for_others) {
    GIVES(ncclInvalidUsage, fate(r->comm, r->rank ? ncclRecv(r->to, 1, ncclFloat, 0, r->comm, r->stream)
                                                  : ncclSend(r->from, 1, ncclInt64, 1, r->comm, r->stream)));
    REQUIRE(strstr(ncclGetLastError(r->comm), "rank 0 gave send(1 x i64), rank 1 gave recv(1 x f32)"));
}
