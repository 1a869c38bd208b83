/* SPDX-License-Identifier: Apache-2.0 */
/* Groups of a broadcast or a reduce for each root, which are one call unless their buffers depend on each other. */
#include "suite.h"

enum { RANKS = 4, GAP = 5 };

/* vLLM gives one buffer of its own in every call. PyTorch has a tensor for each part, and gives that for a buffer that
 * the call ignores. An empty tensor is null in both. */
enum style { VLLM, VLLM_IN_PLACE, PYTORCH, STYLES };

static const size_t COUNTS[][RANKS] = {{3, 0, 70, 1}, {0, 0, 0, 0}, {0, 4096, 12288, 8192}, {300001, 7, 0, 150000}};

static float value(int rank, size_t index) { return 1 + rank + index % 251; }

static float sum(size_t index) { return RANKS * value(0, index) + RANKS * (RANKS - 1) / 2; }

/* PyTorch's parts lie apart, and on odd ranks in reverse. */
static size_t start_of(struct rank* r, enum style style, const size_t* counts, int part) {
    size_t start = 0;
    for (int other = 0; other < RANKS; other++)
        if (style == PYTORCH && r->rank % 2 ? other > part : other < part)
            start += counts[other] + (style == PYTORCH ? GAP : 0);
    return start;
}

static void issue(struct rank* r, bool gathers, enum style style, const size_t* counts, float* all, float* own) {
    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++) {
        float* part = counts[root] ? all + start_of(r, style, counts, root) : NULL;
        float* other = style == PYTORCH && root != r->rank ? part : counts[r->rank] ? own : NULL;
        OK(gathers ? ncclBroadcast(other, part, counts[root], ncclFloat, root, r->comm, r->stream)
                   : ncclReduce(part, other, counts[root], ncclFloat, ncclSum, root, r->comm, r->stream));
    }
    OK(ncclGroupEnd());
}

static void check(struct rank* r, bool gathers, enum style style, const size_t* counts, float* host) {
    size_t room = RANKS * GAP, own_start = start_of(r, style, counts, r->rank), own_count = counts[r->rank];
    for (int part = 0; part < RANKS; part++) room += counts[part];
    float *all = (float*)r->to, *own = style == VLLM_IN_PLACE ? all + own_start : (float*)r->from;
    memset(host, 0, room * sizeof(float));
    for (int part = 0; part < RANKS && !gathers; part++) {
        float* at = host + start_of(r, style, counts, part);
        for (size_t index = 0; index < counts[part]; index++) at[index] = value(r->rank, part + index);
    }
    upload(r, all, host, room * sizeof(float));
    for (size_t index = 0; index < own_count; index++) host[index] = value(r->rank, index);
    if (gathers) upload(r, own, host, own_count * sizeof(float));
    meet();
    issue(r, gathers, style, counts, all, own);

    download(r, host, gathers ? all : own, (gathers ? room : own_count) * sizeof(float));
    for (size_t index = 0; index < own_count && !gathers; index++) GIVES(sum(r->rank + index), host[index]);
    for (int part = 0; part < RANKS && gathers; part++) {
        float* at = host + start_of(r, style, counts, part);
        for (size_t index = 0; index < counts[part]; index++) GIVES(value(part, index), at[index]), at[index] = 0;
    }
    for (size_t index = 0; index < room && gathers; index++) GIVES(0, host[index]);
}

/* Ends the communicator with a mismatch, whose message has the number of the call. */
static void has_made(struct rank* r, int calls) {
    char words[32];
    snprintf(words, sizeof words, "call %d: ", calls + 1);
    meet();
    ncclResult_t result = ncclAllReduce(r->from, r->to, 1 + r->rank, ncclInt, ncclSum, r->comm, r->stream);
    GIVES(ncclInvalidUsage, fate(r->comm, result));
    REQUIRE(strstr(ncclGetLastError(r->comm), words));
}

static void check_all(struct rank* r) {
    float* host = malloc(BUFFER_BYTES);
    int groups = 0;
    for (size_t row = 0; row < sizeof COUNTS / sizeof *COUNTS; row++)
        for (enum style style = 0; style < STYLES; style++)
            for (int gathers = 0; gathers < 2; gathers++) check(r, gathers, style, COUNTS[row], host), groups++;
    free(host);
    has_made(r, groups);
}

CASE(uneven_group_is_one_call) {
    on_ranks(RANKS, NULL, check_all);
    setenv("NCCL_P2P_DIRECT_DISABLE", "1", 1);
    on_ranks(RANKS, NULL, check_all);
    use_the_network();
    on_ranks(RANKS, NULL, check_all);
}

/* Two runs in one group, as vLLM makes for two tensors, with an all-reduce between them and a message within one. */
ON_RANKS(RANKS, uneven_runs_are_found_among_other_calls) {
    int *from = (int*)r->from, *to = (int*)r->to;
    set_int(r, from, 10 + r->rank);
    meet();
    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++) {
        OK(ncclBroadcast(from, to + root, 1, ncclInt, root, r->comm, r->stream));
        if (root == 0 && r->rank == 0) OK(ncclSend(to, 1, ncclInt, 1, r->comm, r->stream));
        if (root == 2 && r->rank == 1) OK(ncclRecv(to + 20, 1, ncclInt, 0, r->comm, r->stream));
    }
    OK(ncclAllReduce(to, to + 4, RANKS, ncclInt, ncclMax, r->comm, r->stream));
    for (int root = 0; root < RANKS; root++)
        OK(ncclReduce(to + 4 + root, to + 10, 1, ncclInt, ncclSum, root, r->comm, r->stream));
    OK(ncclGroupEnd());
    GIVES(RANKS * (10 + r->rank), int_at(r, to + 10));
    REQUIRE(r->rank != 1 || int_at(r, to + 20) == 10);
    has_made(r, 3);
}

ON_RANKS(RANKS, uneven_calls_that_depend_on_each_other_run_in_order) {
    int* at = (int*)r->to;
    /* Each root passes on what the one before it sent. */
    set_int(r, at, 10 + r->rank);
    meet();
    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++)
        OK(ncclBroadcast(at + root, at + root + 1, 1, ncclInt, root, r->comm, r->stream));
    OK(ncclGroupEnd());
    GIVES(10, int_at(r, at + RANKS));

    /* All write to one place, where the last stays. */
    set_int(r, r->from, 20 + r->rank);
    meet();
    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++) OK(ncclBroadcast(r->from, at, 1, ncclInt, root, r->comm, r->stream));
    OK(ncclGroupEnd());
    GIVES(20 + RANKS - 1, int_at(r, at));

    /* Each sum takes in those before it. */
    set_int(r, at, 1);
    meet();
    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++) OK(ncclReduce(at, at, 1, ncclInt, ncclSum, root, r->comm, r->stream));
    OK(ncclGroupEnd());
    GIVES(((int[]){4, 7, 13, 25})[r->rank], int_at(r, at));
    has_made(r, 3 * RANKS);
}

/* As PyTorch makes it, from one tensor for all parts on rank 0 alone. */
ON_RANKS(2, uneven_inputs_may_share_memory) {
    int* from = (int*)r->from;
    for (int index = 0; index < 2; index++) set_int(r, from + index, 1 + 10 * index);
    meet();
    OK(ncclGroupStart());
    for (int root = 0; root < 2; root++) {
        int* part = from + root * r->rank;
        OK(ncclReduce(part, root == r->rank ? (int*)r->to : part, 1, ncclInt, ncclSum, root, r->comm, r->stream));
    }
    OK(ncclGroupEnd());
    GIVES(r->rank ? 12 : 2, int_at(r, r->to));
    has_made(r, 1);
}

ON_RANKS(2, uneven_calls_of_two_types_or_operators_stay_apart) {
    int *from = (int*)r->from, *to = (int*)r->to;
    set_int(r, from, 0x101 * (2 + r->rank));
    set_int(r, to + 1, 0);
    meet();
    OK(ncclGroupStart());
    for (int root = 0; root < 2; root++)
        OK(ncclBroadcast(from, to + root, 1, root ? ncclInt8 : ncclInt, root, r->comm, r->stream));
    for (int root = 0; root < 2; root++)
        OK(ncclReduce(from, to + 2, 1, ncclInt, root ? ncclMin : ncclSum, root, r->comm, r->stream));
    OK(ncclGroupEnd());
    REQUIRE(int_at(r, to) == 0x202 && int_at(r, to + 1) == 3 && int_at(r, to + 2) == (r->rank ? 0x202 : 0x505));
    has_made(r, 4);
}

/* Merging the run would put the broadcast that writes the send's buffer before the send. */
ON_RANKS(2, uneven_run_hides_no_conflict) {
    int* to = (int*)r->to;
    OK(ncclGroupStart());
    OK(ncclBroadcast(r->from, to, 1, ncclInt, 0, r->comm, r->stream));
    if (r->rank == 0) OK(ncclSend(to + 1, 1, ncclInt, 1, r->comm, r->stream));
    OK(ncclBroadcast(r->from, to + 1, 1, ncclInt, 1, r->comm, r->stream));
    GIVES(r->rank ? ncclRemoteError : ncclInvalidUsage, fate(r->comm, ncclGroupEnd()));
    REQUIRE(strstr(ncclGetLastError(r->comm), "calls 2 (send) and 3 (broadcast)"));
}

ON_RANKS(2, uneven_counts_that_differ_are_named) {
    OK(ncclGroupStart());
    for (int root = 0; root < 2; root++)
        OK(ncclBroadcast(r->from, r->to + 64 * root, 3 + root * r->rank, ncclInt, root, r->comm, r->stream));
    GIVES(ncclInvalidUsage, fate(r->comm, ncclGroupEnd()));
    REQUIRE(strstr(ncclGetLastError(r->comm), "rank 1 gave all_gather_v(7 x i32 in all)"));
}

ON_RANKS(2, uneven_group_on_one_rank_only_is_named) {
    if (r->rank == 0) OK(ncclGroupStart());
    ncclResult_t result = ncclBroadcast(r->from, r->to, 3, ncclInt, 0, r->comm, r->stream);
    if (r->rank == 0) {
        OK(ncclBroadcast(r->from, r->to + 64, 4, ncclInt, 1, r->comm, r->stream));
        result = ncclGroupEnd();
    }
    GIVES(ncclInvalidUsage, fate(r->comm, result));
    REQUIRE(strstr(ncclGetLastError(r->comm),
                   "rank 0 gave all_gather_v(7 x i32 in all), rank 1 gave broadcast(3 x i32"));
}
