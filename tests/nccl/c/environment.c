/* SPDX-License-Identifier: Apache-2.0 */
/* `setenv` may free the environment, so the library's threads must not read it. These cases make it unreadable before
 * those threads start, which crashes any reader at once: the C library and other libraries too. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <locale.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "suite.h"

static ncclComm_t comms[2];

/* Ends the open group and polls the first `count` communicators, with no environment. Returns the first error. */
static ncclResult_t end_group(int count) {
    char** real = environ;
    environ = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ncclResult_t result = ncclGroupEnd();
    if (result == ncclInProgress) result = ncclSuccess;
    for (int rank = 0; rank < count; rank++) {
        ncclResult_t own = outcome(comms[rank]);
        if (result == ncclSuccess) result = own;
    }
    environ = real;
    return result;
}

/* Both ranks do `step` in one group. */
#define TOGETHER(step)                                 \
    ({                                                 \
        OK(ncclGroupStart());                          \
        for (int rank = 0; rank < 2; rank++) OK(step); \
        end_group(2);                                  \
    })

static ncclResult_t start_up(bool is_blocking) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id;
    config.blocking = is_blocking;
    OK(ncclGetUniqueId(&id));
    return TOGETHER(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config));
}

static void take_every_step(bool is_blocking) {
    ncclComm_t children[2];
    ncclWindow_t windows[2];
    int* memory[2];
    OK(start_up(is_blocking));
    for (int rank = 0; rank < 2; rank++) OK(ncclMemAlloc((void**)&memory[rank], 4096));
    OK(TOGETHER(ncclCommSplit(comms[rank], 0, 0, &children[rank], NULL)));
    for (int rank = 0; rank < 2; rank++) OK(ncclCommAbort(children[rank]));
    OK(TOGETHER(ncclCommSuspend(comms[rank], NCCL_SUSPEND_MEM)));
    OK(TOGETHER(ncclCommResume(comms[rank])));
    OK(TOGETHER(ncclCommWindowRegister(comms[rank], memory[rank], 4096, &windows[rank], 0)));
    OK(TOGETHER(ncclAllReduce(memory[rank], memory[rank], 1024, ncclInt, ncclSum, comms[rank], 0)));
    OK(ncclGroupStart());
    OK(ncclCommShrink(comms[0], (int[]){1}, 1, &children[0], NULL, 0));
    OK(end_group(1));
    OK(ncclCommAbort(children[0]));
    for (int rank = 0; rank < 2; rank++) OK(ncclCommAbort(comms[rank]));

    OK(start_up(is_blocking));
    GIVES(ncclInvalidUsage,
          TOGETHER(ncclAllReduce(memory[rank], memory[rank], 1 + rank, ncclInt, ncclSum, comms[rank], 0)));
    for (int rank = 0; rank < 2; rank++) OK(ncclCommAbort(comms[rank]));
}

static void add_up(struct rank* r) { GIVES(r->size, sum_over(r, r->comm, 1)); }

CASE(environment_is_not_read_by_the_threads_of_the_library) {
    /* From now on the C library looks at LANGUAGE whenever it describes an error. */
    REQUIRE(setlocale(LC_ALL, "C.UTF-8"));
    for (int is_blocking = 0; is_blocking < 2; is_blocking++) take_every_step(is_blocking);
    choose_an_address("127.0.0.1");
    use_the_network();
    setenv("QUOIT_TRACE", "trace.json", 1);
    for (int is_blocking = 0; is_blocking < 2; is_blocking++) take_every_step(is_blocking);
    setenv("QUOIT_TRACE", "nowhere/trace.json", 1);
    GIVES(ncclInvalidArgument, start_up(false));
    REQUIRE(strstr(ncclGetLastError(comms[0]), "No such file"));
}

/* Gives the case a network of loopback alone, and its own files `hosts` and `resolv.conf`. */
static void isolate(void) {
    GIVES(0, unshare(CLONE_NEWNET | CLONE_NEWNS));
    shell("ip link set lo up && mount --make-rprivate /");
    shell("echo 127.0.0.1 head >hosts && printf 'nameserver 127.0.0.1\\noptions timeout:30 attempts:3\\n' >resolv.conf");
    shell("mount --bind hosts /etc/hosts && mount --bind resolv.conf /etc/resolv.conf");
}

CASE(root_environment_is_not_read_to_look_up_a_name_behind_a_call) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id;
    isolate();
    /* The caller's thread reads RUST_MIN_STACK as it first starts another, which must not be in `end_group`. */
    on_ranks(2, NULL, add_up);
    choose_an_address("head");
    take_every_step(false);

    choose_an_address("nobody");
    config.blocking = 0;
    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    OK(ncclCommInitRankConfig(&comms[0], 2, id, 1, &config));
    GIVES(ncclSystemError, end_group(1));
    REQUIRE(strstr(ncclGetLastError(comms[0]), "cannot look up nobody"));
}

static void name_the_host_late(int unused) {
    (void)unused;
    sleep(1);
    shell("echo 127.0.0.1 late >>hosts");
}

static void join_at_the_late_host(int rank) { OK(ncclCommInitRank(&comms[rank], 2, id_among(rank, 2), rank)); }

CASE(root_blocking_start_up_waits_for_a_name_but_not_beyond_its_deadline) {
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(53), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    ncclUniqueId id;
    isolate();
    choose_an_address("late");
    int processes[] = {spawn(join_at_the_late_host, 0), spawn(join_at_the_late_host, 1), spawn(name_the_host_late, 0)};
    for (int index = 0; index < 3; index++) REQUIRE(succeeds(processes[index]));

    /* A name server that never answers. */
    GIVES(0, bind(socket(AF_INET, SOCK_DGRAM, 0), (void*)&server, sizeof server));
    choose_an_address("nobody");
    setenv("QUOIT_JOIN_TIMEOUT", "1", 1);
    OK(ncclGetUniqueId(&id));
    GIVES(ncclRemoteError, ncclCommInitRank(&comms[0], 2, id, 1));
    REQUIRE(strstr(ncclGetLastError(NULL), "nobody: no answer to the look-up"));
}
