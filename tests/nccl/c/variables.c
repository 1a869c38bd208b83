/* SPDX-License-Identifier: Apache-2.0 */
/* NCCL's variables, its file and its log. */
#include <unistd.h>

#include "suite.h"

static char conf_path[] = "/tmp/quoit-conf-XXXXXX", log_path[64];

static void remove_files(void) { unlink(conf_path), unlink(log_path); }

/* Saves an nccl.conf that has `lines`, after those that turn the log on. */
static void save_conf(const char* lines) {
    FILE* file = fdopen(mkstemp(conf_path), "w");
    REQUIRE(file != NULL);
    fprintf(file, "\xef\xbb\xbfNCCL_DEBUG = info\r\nexport NCCL_DEBUG_FILE=\"%s.%%p\"  # one each\r\n%s", conf_path,
            lines);
    fclose(file);
    snprintf(log_path, sizeof log_path, "%s.%d", conf_path, getpid());
    setenv("NCCL_CONF_FILE", conf_path, 1);
    atexit(remove_files);
}

static bool is_logged(const char* words) {
    static char text[1 << 20];
    FILE* file = fopen(log_path, "r");
    REQUIRE(file != NULL);
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return strstr(text, words);
}

static void add_up(struct rank* r) { GIVES(r->size, sum_over(r, r->comm, 1)); }

CASE(variables_come_from_a_file_as_people_save_it) {
    /* As a framework may when it is imported, before its user sets anything. */
    OK(ncclGetVersion(&(int){0}));
    save_conf(
        "\r\n# NCCL_ALGO=Tree\r\n  NCCL_ALGO=Ring \r\nNCCL_MAX_CTAS=3\r\nNCCL_P2P_DIRECT_DISABLE=1\r\noops\r\n"
        "NCCL_CHECK_MODE=debug_global\r\nNCCL_SYM_GIN_KERNELS_ENABLE=0\r\nNCCL_IB_GID_INDEX=3\r\n"
        "NCCL_IB_HCA==mlx5_0:1\r\nNCCL_IB_DISABLE=1\r\nNCCL_IB_RESILIENCY_PORT_FAILOVER=0\r\nNCCL_GRAPH_MIXING_SUPPORT="
        "0");
    setenv("NCCL_MAX_CTAS", "0x2", 1);
    on_ranks(2, NULL, add_up);
    REQUIRE(is_logged("NCCL version 2.29.7+quoit") && is_logged("rank 1 of 2 is closed after 1 collectives"));
    REQUIRE(is_logged("QUOIT_ALGORITHM=ring") && is_logged("QUOIT_MAX_BLOCKS=2") && is_logged("QUOIT_DIRECT=off"));
    REQUIRE(is_logged("QUOIT_CHECK=debug") && is_logged("QUOIT_HYBRID=false") && is_logged("QUOIT_ORDER_GRAPHS=false"));
    REQUIRE(is_logged("as QUOIT_IB_GID_INDEX=3") && is_logged("as QUOIT_IB_DEVICES==mlx5_0:1"));
    REQUIRE(is_logged("as QUOIT_TRANSPORT=tcp") && is_logged("as QUOIT_IB_FAILOVER=false") && is_logged("line 8 of"));
}

CASE(variables_that_are_of_no_use_never_fail_a_start_up) {
    save_conf(
        "NCCL_ALGO=allreduce:tree\nNCCL_PROTO=LL128\nNCCL_MAX_CTAS=0\nNCCL_P2P_DISABLE=maybe\nNCCL_CHECK_MODE=loud\n"
        "NCCL_COMM_ID=:0\nNCCL_IB_DISABLE=1\nNCCL_IB_HCA=^mlx5_9\nNCCL_IB_GID_INDEX=-1\nNCCL_CROSS_NIC=0\n");
    on_ranks(2, NULL, add_up);
    REQUIRE(is_logged("NCCL_ALGO=allreduce:tree is ignored") && is_logged("NCCL_PROTO=LL128 is ignored"));
    REQUIRE(is_logged("NCCL_MAX_CTAS=0 is ignored") && is_logged("NCCL_P2P_DISABLE=maybe is ignored"));
    REQUIRE(is_logged("NCCL_COMM_ID=:0 is ignored") && is_logged("QUOIT_ALGORITHM=hierarchical"));
}

CASE(variables_let_quoit_log_win_over_nccl_debug) {
    ncclUniqueId id;
    save_conf("QUOIT_LOG = Warn\nNCCL_MAX_CTAS=0\n");
    on_ranks(2, NULL, add_up);
    REQUIRE(is_logged("NCCL_MAX_CTAS=0 is ignored") && !is_logged("is ready") && !is_logged("QUOIT_LOG"));
    setenv("QUOIT_LOG", "loud", 1);
    REFUSED(ncclInvalidArgument, "QUOIT_LOG", ncclGetUniqueId(&id));
}

CASE(variables_need_no_nccl_debug_beside_quoit_log) {
    save_conf("");
    setenv("NCCL_DEBUG", "NONE", 1);
    setenv("QUOIT_LOG", "info", 1);
    on_ranks(2, NULL, add_up);
    REQUIRE(is_logged("a communicator is ready rank=1 size=2") && !is_logged("schedules="));
}

static void count_hosts(struct rank* r) { GIVES(getenv("QUOIT_HOST_ID") ? 1 : 2, ncclTeamRail(r->comm).nRanks); }

CASE(variables_of_quoit_win_and_are_strict) {
    ncclUniqueId id;
    setenv("NCCL_P2P_DISABLE", "1", 1);
    on_ranks(2, NULL, count_hosts);
    setenv("QUOIT_HOST_ID", "one", 1);
    on_ranks(2, NULL, count_hosts);
    setenv("NCCL_SOCKET_IFNAME", "=nowhere0", 1);
    REFUSED(ncclInvalidArgument, "nowhere0", ncclGetUniqueId(&id));
    setenv("QUOIT_INTERFACE", "lo", 1);
    on_ranks(2, NULL, add_up);
    setenv("QUOIT_SCRATCH", "plenty", 1);
    REFUSED(ncclInvalidArgument, "QUOIT_SCRATCH", ncclGetUniqueId(&id));
}
