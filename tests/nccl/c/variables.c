/* SPDX-License-Identifier: Apache-2.0 */
/* NCCL's variables, its file and its log. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "suite.h"

static void save(const char* path, const void* bytes, size_t count) {
    FILE* file = fopen(path, "w");
    REQUIRE(file != NULL && fwrite(bytes, 1, count, file) == count && !fclose(file));
}

/* Saves an nccl.conf that has `lines`, after those that turn the log on. */
static void save_conf(const char* lines) {
    char text[1024];
    const char* head = "\xef\xbb\xbfNCCL_DEBUG = info\r\nexport NCCL_DEBUG_FILE=\"log.%p\"  # one each\r\n";
    save("nccl.conf", text, snprintf(text, sizeof text, "%s%s", head, lines));
    setenv("NCCL_CONF_FILE", "nccl.conf", 1);
}

static bool is_logged(const char* words) {
    char path[32];
    snprintf(path, sizeof path, "log.%d", getpid());
    return file_has(path, words);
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
    REQUIRE(is_logged("as QUOIT_TRANSPORT=tcp") && is_logged("as QUOIT_IB_FAILOVER=false") && has_said("line 8 of"));
}

CASE(variables_that_are_of_no_use_never_fail_a_start_up) {
    save_conf(
        "NCCL_ALGO=NVLS\nNCCL_PROTO=LL128\nNCCL_MAX_CTAS=0\nNCCL_P2P_DISABLE=maybe\nNCCL_CHECK_MODE=loud\n"
        "NCCL_COMM_ID=:0\nNCCL_IB_DISABLE=1\nNCCL_IB_HCA=^mlx5_9\nNCCL_IB_GID_INDEX=-1\nNCCL_CROSS_NIC=0\n");
    on_ranks(2, NULL, add_up);
    REQUIRE(has_said("NCCL_ALGO=NVLS is ignored") && is_logged("NCCL_PROTO=LL128 is ignored"));
    REQUIRE(has_said("NCCL_MAX_CTAS=0 is ignored") && has_said("NCCL_P2P_DISABLE=maybe is ignored"));
    REQUIRE(has_said("NCCL_COMM_ID=:0 is ignored") && is_logged("QUOIT_ALGORITHM=hierarchical"));
}

static void expect_two_hosts(struct rank* r) { GIVES(2, ncclTeamRail(r->comm).nRanks); }

CASE(variables_come_from_a_file_in_any_unicode_that_has_a_mark) {
    const char text[] = "NCCL_MAX_CTAS=2\r\nNCCL_P2P_DISABLE=1\r\n";
    setenv("NCCL_CONF_FILE", "nccl.conf", 1);
    for (int is_big_endian = 0; is_big_endian < 2; is_big_endian++) {
        unsigned char wide[2 * sizeof text] = {0xff - is_big_endian, 0xfe + is_big_endian};
        for (size_t index = 0; text[index]; index++) wide[2 + 2 * index + is_big_endian] = text[index];
        save("nccl.conf", wide, sizeof wide);
        on_ranks(2, NULL, expect_two_hosts);
    }
    /* Two files that each began with a mark, joined. */
    shell("printf '\\357\\273\\277%%s\\n' NCCL_MAX_CTAS=2 NCCL_P2P_DISABLE=1 >nccl.conf");
    on_ranks(2, NULL, expect_two_hosts);
    REQUIRE(!has_said("quoit"));
}

CASE(variables_that_do_not_apply_are_named_without_a_debug_variable) {
    const char text[] =
        "NCCL_P2P_DISABLE=1\nNCCL_P2P_DISABLE=0\noops\nQUOIT_TIMEOTU=5\nNCL_DEBUG=INFO\nNCCL_HOSTID=r\xf4le\n"
        "NCCL_SOCKET_IFNAM=lo\nNCCL_MAX_CTAS=many\n";
    save("nccl.conf", text, sizeof text - 1);
    setenv("NCCL_CONF_FILE", "nccl.conf", 1);
    setenv("QUOIT_SECERT", "swordfish", 1);
    setenv("NCCL_IB_DISABEL", "1", 1);
    setenv("NCCL_DEBUG_SUBSYS", "ALL", 1);
    on_ranks(2, NULL, expect_two_hosts);
    REQUIRE(has_said("line 2 of nccl.conf is ignored: line 1 has set NCCL_P2P_DISABLE") && has_said("line 3 of"));
    REQUIRE(has_said("QUOIT_TIMEOTU") && has_said("NCL_DEBUG") && has_said("line 6 of"));
    REQUIRE(has_said("NCCL_SOCKET_IFNAM") && has_said("NCCL_MAX_CTAS=many") && has_said("QUOIT_SECERT"));
    REQUIRE(has_said("NCCL_IB_DISABEL is ignored: did you mean NCCL_IB_DISABLE?"));
    REQUIRE(!has_said("swordfish") && !has_said("NCCL_DEBUG_SUBSYS"));
    shell("test $(grep -c QUOIT_SECERT stderr) = 1");

    setenv("NCCL_CONF_FILE", "missing.conf", 1);
    on_ranks(2, NULL, add_up);
    REQUIRE(has_said("missing.conf is ignored: No such file"));
}

CASE(variables_name_files_that_must_not_block) {
    REQUIRE(!mkfifo("fifo", 0600) && !symlink("/dev/zero", "endless"));
    setenv("NCCL_DEBUG", "VERSION", 1);
    setenv("NCCL_DEBUG_FILE", "fifo", 1);
    setenv("NCCL_CONF_FILE", "fifo", 1);
    on_ranks(2, NULL, add_up);
    REQUIRE(has_said("fifo is ignored: it is not a regular file") && has_said("NCCL_DEBUG_FILE is ignored"));
    setenv("NCCL_CONF_FILE", "endless", 1);
    on_ranks(2, NULL, add_up);
    REQUIRE(has_said("endless is ignored"));
}

CASE(variables_come_from_a_file_of_limited_size_and_are_named_in_few_lines) {
    setenv("NCCL_CONF_FILE", "nccl.conf", 1);
    shell("(yes x | head -n 500000; echo NCCL_P2P_DISABLE=1) >nccl.conf");
    on_ranks(2, NULL, expect_two_hosts);
    REQUIRE(has_said("499980 more lines of nccl.conf are ignored"));
    shell("test $(wc -l <stderr) = 21 && truncate -s 1T nccl.conf");
    on_ranks(2, NULL, add_up);
    REQUIRE(has_said("nccl.conf is ignored: it is over 1 MiB"));
}

CASE(variables_that_say_off_name_no_file) {
    setenv("NCCL_DEBUG", "VERSION", 1);
    setenv("NCCL_DEBUG_FILE", "off", 1);
    setenv("QUOIT_TRACE", "OFF", 1);
    on_ranks(2, NULL, add_up);
    shell("test \"$(ls)\" = stderr && test ! -s stderr");
}

static void add_up_often(struct rank* r) {
    for (int call = 0; call < 50; call++) add_up(r);
}

CASE(variables_name_a_log_that_nobody_reads_or_a_disk_that_is_full) {
    char filler[4096] = {0};
    REQUIRE(!mkfifo("fifo", 0600));
    for (int fifo = open("fifo", O_RDWR | O_NONBLOCK); write(fifo, filler, sizeof filler) > 0;) continue;
    setenv("NCCL_DEBUG", "TRACE", 1);
    setenv("NCCL_DEBUG_FILE", "fifo", 1);
    on_ranks(2, NULL, add_up_often);
    REQUIRE(has_said("fifo cannot be written to"));
    setenv("NCCL_DEBUG_FILE", "/dev/full", 1);
    ncclResetDebugInit();
    on_ranks(2, NULL, add_up);
    REQUIRE(has_said("/dev/full cannot be written to: No space left"));
}

CASE(variables_let_quoit_log_win_over_nccl_debug) {
    ncclUniqueId id;
    save_conf("QUOIT_LOG = Warn\n");
    on_ranks(2, NULL, add_up);
    REQUIRE(is_logged("NCCL version") && !is_logged("is ready") && !has_said("QUOIT_LOG"));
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

static void count_hosts(struct rank* r) { GIVES(getenv("QUOIT_PEER_ACCESS") ? 1 : 2, ncclTeamRail(r->comm).nRanks); }

CASE(variables_of_quoit_win_and_are_strict) {
    ncclUniqueId id;
    setenv("NCCL_P2P_DISABLE", "1", 1);
    on_ranks(2, NULL, count_hosts);
    setenv("QUOIT_PEER_ACCESS", "any", 1);
    on_ranks(2, NULL, count_hosts);
    setenv("NCCL_SOCKET_IFNAME", "=nowhere0", 1);
    REFUSED(ncclInvalidArgument, "nowhere0", ncclGetUniqueId(&id));
    setenv("QUOIT_INTERFACE", "lo", 1);
    on_ranks(2, NULL, add_up);
    setenv("QUOIT_SCRATCH", "plenty", 1);
    REFUSED(ncclInvalidArgument, "QUOIT_SCRATCH", ncclGetUniqueId(&id));
}
