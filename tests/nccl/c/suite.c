/* SPDX-License-Identifier: Apache-2.0 */
/* Runs the cases whose names begin with one of the arguments. With none it runs all but those that begin with `root_`,
 * which make namespaces; with `all` it runs those too. */
#include "suite.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_CASES = 256, SECONDS = 60 };

static struct {
    const char* name;
    void (*body)(void);
} cases[MOST_CASES];
static int case_count, id_pipe[2];
static char folder[32];

void add_case(const char* name, void (*body)(void)) {
    REQUIRE(case_count < MOST_CASES);
    cases[case_count].name = name;
    cases[case_count++].body = body;
}

void set_int(struct rank* rank, void* place, int value) { upload(rank, place, &value, sizeof value); }

int int_at(struct rank* rank, const void* place) {
    int value;
    download(rank, &value, place, sizeof value);
    return value;
}

int sum_over(struct rank* rank, ncclComm_t comm, int value) {
    set_int(rank, rank->from, value);
    OK(ncclAllReduce(rank->from, rank->to, 1, ncclInt, ncclSum, comm, rank->stream));
    return int_at(rank, rank->to);
}

bool is_rank(ncclComm_t comm, int rank, int size) {
    int own, count;
    OK(ncclCommUserRank(comm, &own));
    OK(ncclCommCount(comm, &count));
    return own == rank && count == size;
}

ncclResult_t async_error(ncclComm_t comm) {
    ncclResult_t error;
    OK(ncclCommGetAsyncError(comm, &error));
    return error;
}

ncclResult_t outcome(ncclComm_t comm) {
    while (async_error(comm) == ncclInProgress) usleep(1000);
    return async_error(comm);
}

ncclResult_t fate(ncclComm_t comm, ncclResult_t result) {
    while (result == ncclSuccess) usleep(1000), result = async_error(comm);
    return result;
}

int spawn(void (*body)(int), int argument) {
    fflush(stdout);
    int process = fork();
    REQUIRE(process >= 0);
    if (process > 0) return process;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(SECONDS);
    body(argument);
    exit(0);
}

ncclUniqueId id_among(int rank, int size) {
    ncclUniqueId id;
    if (rank == 0) OK(ncclGetUniqueId(&id));
    for (int copy = 1; rank == 0 && copy < size; copy++) REQUIRE(write(id_pipe[1], &id, sizeof id) == sizeof id);
    if (rank > 0) REQUIRE(read(id_pipe[0], &id, sizeof id) == sizeof id);
    return id;
}

bool succeeds(int process) {
    int status;
    return waitpid(process, &status, 0) == process && status == 0;
}

void use_the_network(void) {
    setenv("NCCL_P2P_DISABLE", "1", 1);
    setenv("NCCL_SHM_DISABLE", "1", 1);
}

void in_every_layout(int size, void (*body)(struct rank*)) {
    on_ranks(size, NULL, body);
    setenv("NCCL_P2P_DISABLE", "1", 1);
    on_ranks(size, NULL, body);
    use_the_network();
    on_ranks(size, NULL, body);
}

void on_processes(int size, void (*body)(int)) {
    int processes[MOST_RANKS];
    for (int rank = 0; rank < size; rank++) processes[rank] = spawn(body, rank);
    for (int rank = 0; rank < size; rank++) REQUIRE(succeeds(processes[rank]));
}

void shell(const char* format, ...) {
    char command[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    if (system(command) != 0) fail(__FILE__, __LINE__, command);
}

void choose_an_address(const char* host) {
    struct sockaddr_in free_port = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof free_port;
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(!bind(probe, (void*)&free_port, size) && !getsockname(probe, (void*)&free_port, &size) && !close(probe));
    char address[64];
    snprintf(address, sizeof address, "%s:%d", host, ntohs(free_port.sin_port));
    setenv("NCCL_COMM_ID", address, 1);
}

bool file_has(const char* path, const char* words) {
    static char text[1 << 20];
    FILE* file = fopen(path, "r");
    REQUIRE(file != NULL);
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return strstr(text, words);
}

bool has_said(const char* words) { return file_has("stderr", words); }

bool has_said_nothing(void) { return lseek(STDERR_FILENO, 0, SEEK_END) == 0; }

static void run_case(int index) {
    GIVES(0, pipe(id_pipe));
    REQUIRE(!chdir(folder) && !setenv("HOME", folder, 1));
    GIVES(STDERR_FILENO, dup2(open("stderr", O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO));
    cases[index].body();
}

int main(int argc, char** argv) {
    int ran = 0, failed = 0;
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_CONF_FILE", "/dev/null", 1);
    for (int index = 0; index < case_count; index++) {
        const char* name = cases[index].name;
        bool is_wanted = argc == 1 && strncmp(name, "root_", 5);
        for (int word = 1; word < argc; word++)
            is_wanted |= !strcmp(argv[word], "all") || !strncmp(name, argv[word], strlen(argv[word]));
        if (!is_wanted) continue;
        time_t began = time(NULL);
        REQUIRE(mkdtemp(strcpy(folder, "/tmp/quoit-case-XXXXXX")));
        bool is_ok = succeeds(spawn(run_case, index));
        shell("cat %s/stderr >&2; rm -r %s", folder, folder);
        printf("%-6s %2ld s  %s\n", is_ok ? "ok" : "FAILED", (long)(time(NULL) - began), name);
        ran++, failed += !is_ok;
    }
    printf("%d of %d failed\n", failed, ran);
    return failed > 0 || ran == 0;
}
