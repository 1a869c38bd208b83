/* SPDX-License-Identifier: Apache-2.0 */
/* The functions and fields of NCCL 2.30 to 2.32. */
#include <fcntl.h>
#include <unistd.h>

#include "suite.h"

ON_RANKS(2, configured_calls_give_what_plain_ones_do) {
    ncclCollConfig_t hints = NCCL_COLLCONFIG_INITIALIZER;
    hints.minCTAs = 1, hints.maxCTAs = 64, hints.CTAPolicy = NCCL_CTA_POLICY_EFFICIENCY, hints.userProfilerTag = 7;
    hints.algSelection = "PAT", hints.forceAlgSelection = 0;
    const ncclCollConfig_t* config = r->rank ? &hints : NULL;
    int *from = (int*)r->from, *to = (int*)r->to, got[13];
    upload(r, from, (int[]){1 + r->rank, 10 + r->rank}, 2 * sizeof(int));
    upload(r, to, (int[13]){0}, sizeof got);
    meet();
    OK(ncclAllReduceConfig(from, to, 1, ncclInt, ncclSum, r->comm, r->stream, config));
    OK(ncclReduceScatterConfig(from, to + 1, 1, ncclInt, ncclMax, r->comm, r->stream, config));
    OK(ncclReduceConfig(from + 1, to + 2, 1, ncclInt, ncclProd, 1, r->comm, r->stream, config));
    OK(ncclBroadcastConfig(from, to + 3, 2, ncclInt, 1, r->comm, r->stream, config));
    OK(ncclGatherConfig(from, to + 5, 1, ncclInt, 1, r->comm, r->stream, config));
    OK(ncclScatterConfig(from, to + 7, 1, ncclInt, 1, r->comm, r->stream, config));
    OK(ncclAllGatherConfig(from + 1, to + 8, 1, ncclInt, r->comm, r->stream, config));
    OK(ncclAlltoAllConfig(from, to + 10, 1, ncclInt, r->comm, r->stream, config));
    download(r, got, to, sizeof got);
    const int expected[2][13] = {{3, 2, 0, 2, 11, 0, 0, 2, 10, 11, 1, 2},
                                 {3, 11, 110, 2, 11, 1, 2, 11, 10, 11, 10, 11}};
    REQUIRE(!memcmp(got, expected[r->rank], sizeof got));
}

static void demand_too_much(struct rank* r) {
    const ncclCollConfig_t fresh = NCCL_COLLCONFIG_INITIALIZER;
    ncclCollConfig_t config = fresh;
#define SUM ncclAllReduceConfig(r->from, r->to, 1, ncclInt, ncclSum, r->comm, r->stream, &config)
    config.maxCTAs = 1;
    REFUSED(ncclInvalidUsage, "maxCTAs, 1, cannot be honoured", SUM);
    config = fresh, config.algSelection = "Ring";
    REFUSED(ncclInvalidArgument, "algSelection, \"Ring\", cannot be honoured", SUM);
    config = fresh, config.forceAlgSelection = 2;
    REFUSED(ncclInvalidArgument, "forceAlgSelection cannot be 2", SUM);
    config = fresh, config.CTAPolicy = 4;
    REFUSED(ncclInvalidArgument, "CTAPolicy cannot be 4", SUM);
    config = fresh, config.magic = 0;
    REFUSED(ncclInvalidArgument, "initializer", SUM);
    config = fresh, config.size = 56;
    REFUSED(ncclInvalidArgument, "only 56 bytes", SUM);
    /* NCCL 2.31's ends before the event. */
    config = fresh, config.size = 64, config.maxCTAs = 2, config.launchCompletionEvent = (void*)1;
    OK(SUM);
#ifdef WITH_CUDA
    config = fresh;
    GIVES(cudaSuccess, cudaEventCreateWithFlags(&config.launchCompletionEvent, cudaEventDisableTiming));
    /* The event is behind this work only if it has been recorded. */
    GIVES(cudaSuccess, cudaLaunchHostFunc(r->stream, (cudaHostFn_t)(void (*)(void))usleep, (void*)500000));
    OK(SUM);
    GIVES(cudaErrorNotReady, cudaEventQuery(config.launchCompletionEvent));
    GIVES(cudaSuccess, cudaEventSynchronize(config.launchCompletionEvent));
#endif
}

CASE(configured_calls_are_refused_if_they_demand_another_plan) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.maxCTAs = 2;
    on_ranks(1, &config, demand_too_much);
}

static struct later_config {
    ncclConfig_t first;
    int maxP2pPeers, graphStreamOrdering, launchOrderImplicit, numRmaSig, rmaEagerInit, hostCftMode, nvlsHostMode;
} later_config(void) {
    struct later_config config = {
        NCCL_CONFIG_INITIALIZER, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN};
    config.first.size = sizeof config, config.first.version = 23207;
    return config;
}

static void wait_for(struct rank* r, int count, int signal, int context) {
    OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){count, !r->rank, signal, context}, r->comm, r->stream));
}

/* Rank 2 takes no part, so the channels must be there already. */
static void signal_apart(struct rank* r) {
    static _Atomic bool has_signalled;
    if (r->rank == 0) {
        REFUSED(ncclInvalidArgument, "numRmaSig is 3", ncclSignal(1, 3, 0, 0, r->comm, r->stream));
        REFUSED(ncclInvalidArgument, "numRmaCtx is 2", ncclSignal(1, 0, 2, 0, r->comm, r->stream));
        /* All but the last of the six signals, and the last only once rank 1 would have taken one of those for it. */
        for (int index = 0; index < 5; index++) OK(ncclSignal(1, index % 3, index / 3, 0, r->comm, r->stream));
        usleep(100000);
        has_signalled = true;
        OK(ncclSignal(1, 2, 1, 0, r->comm, r->stream));
    } else if (r->rank == 1) {
        wait_for(r, 1, 2, 1);
        int_at(r, r->to);
        REQUIRE(has_signalled);
        for (int index = 0; index < 5; index++) wait_for(r, 1, index % 3, index / 3);
    }
    int_at(r, r->to);
}

CASE(one_sided_calls_have_the_signals_and_contexts_of_their_config) {
    struct later_config config = later_config();
    config.first.numRmaCtx = 2, config.numRmaSig = 3, config.rmaEagerInit = 1;
    on_ranks(3, &config.first, signal_apart);

    ncclComm_t comm;
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    config.first.numRmaCtx = config.numRmaSig = INT_MAX;
    REFUSED(ncclInvalidArgument, "more than 1 GiB", ncclCommInitRankConfig(&comm, 1, id, 0, &config.first));
    config = later_config(), config.rmaEagerInit = 2;
    REFUSED(ncclInvalidArgument, "rmaEagerInit cannot be 2", ncclCommInitRankConfig(&comm, 1, id, 0, &config.first));
}

static uint64_t hash_of(ncclComm_t comm) {
    struct {
        ncclCommProperties_t first;
        uint64_t commHash;
        char gin_and_cft[88], later[8];
    } properties;
    memset(&properties, 0xee, sizeof properties);
    properties.first = (ncclCommProperties_t)NCCL_COMM_PROPERTIES_INITIALIZER;
    properties.first.size = sizeof properties;
    OK(ncclCommQueryProperties(comm, &properties.first));
    REQUIRE(!memcmp(properties.gin_and_cft, (char[88]){0}, 88) && properties.later[0] == (char)0xee);
    return properties.commHash;
}

ON_RANKS(2, properties_have_a_hash_that_names_the_communicator) {
    static uint64_t hashes[2];
    ncclComm_t child;
    OK(ncclCommSplit(r->comm, 0, 0, &child, NULL));
    hashes[r->rank] = hash_of(r->comm);
    meet();
    REQUIRE(hashes[0] == hashes[1] && hash_of(child) != hashes[0]);
    OK(ncclCommDestroy(child));
}

CASE(parameters_are_the_variables_that_quoit_reads) {
    ncclParamHandle_t blocks, algorithm;
    const char *text, **keys;
    char bytes[4];
    int len;
    setenv("NCCL_MAX_CTAS", "200", 1);
    setenv("QUOIT_SECRET", "for nobody to read", 1);
    OK(ncclParamBind(&blocks, "NCCL_MAX_CTAS"));
    OK(ncclParamBind(&algorithm, "NCCL_ALGO"));
    REFUSED(ncclInvalidArgument, "QUOIT_SECRET is not", ncclParamBind(&blocks, "QUOIT_SECRET"));
    REFUSED(ncclInvalidArgument, "key is null", ncclParamBind(&blocks, NULL));

    uint8_t narrow;
    int64_t wide;
    REQUIRE(!ncclParamGetU8(blocks, &narrow) && !ncclParamGetI64(blocks, &wide) && narrow == 200 && wide == 200);
    REFUSED(ncclInvalidArgument, "no i8", ncclParamGetI8(blocks, &(int8_t){0}));
    REFUSED(ncclInvalidArgument, "NCCL_ALGO is \"\"", ncclParamGetI64(algorithm, &wide));
    REFUSED(ncclInvalidArgument, "not from ncclParamBind", ncclParamGetStr((ncclParamHandle_t)&len, &text));
    REQUIRE(!ncclParamGetStr(algorithm, &text) && !strcmp(text, ""));
    REQUIRE(!ncclParamGetParameter("NCCL_MAX_CTAS", &text, &len) && !strcmp(text, "200") && len == 3);
    REQUIRE(ncclParamGetParameter("NCCL_PROTO", &text, &len) == ncclInvalidArgument && text == NULL && len == 0);
    REQUIRE(ncclParamGet(blocks, bytes, 3, &len) == ncclInvalidArgument && len == 4);
    REQUIRE(!ncclParamGet(blocks, bytes, 4, &len) && !strcmp(bytes, "200"));

    OK(ncclParamGetAllParameterKeys(&keys, &len));
    REQUIRE(len > 10);
    for (int index = 0; index < len; index++) OK(ncclParamBind(&blocks, keys[index]));
    GIVES(STDOUT_FILENO, dup2(open("stdout", O_WRONLY | O_CREAT, 0600), STDOUT_FILENO));
    ncclParamDumpAll();
    REQUIRE(file_has("stdout", "\nNCCL_MAX_CTAS=200\n") && !file_has("stdout", "nobody"));
}

CASE(encryption_is_refused_and_a_timeout_has_a_name) {
    ncclEncryptionConfig_t config = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
    OK(ncclSetEncryption(NULL));
    OK(ncclSetEncryption(&config));
    config.mode = NCCL_ENCRYPTION_MODE_PSK, config.psk = "a key of thirty-two bytes or more";
    REFUSED(ncclInvalidUsage, "cannot encrypt", ncclSetEncryption(&config));
    config.mode = 2;
    REFUSED(ncclInvalidArgument, "not a mode", ncclSetEncryption(&config));
    REQUIRE(!strcmp(ncclGetErrorString(ncclTimeout), "timeout"));
}
