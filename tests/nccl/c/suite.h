/* SPDX-License-Identifier: Apache-2.0 */
/* The cases. Each runs in a process of its own, in an empty folder that is also its home. */
#pragma once

#include "ranks.h"

void add_case(const char* name, void (*body)(void));

#define CASE(name)                                                                       \
    static void name(void);                                                              \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
    static void name(void)

/* A case whose body runs on each rank `r` of a communicator. */
#define ON_RANKS(size, name)                        \
    static void name##_on(struct rank* r);          \
    CASE(name) { on_ranks(size, NULL, name##_on); } \
    static void name##_on(struct rank* r)

/* A call must fail so, with `words` in its message. Only one thread at a time may be failing. */
#define REFUSED(result, words, call) (GIVES(result, call), REQUIRE(strstr(ncclGetLastError(NULL), words)))

void set_int(struct rank* rank, void* place, int value);
int int_at(struct rank* rank, const void* place);
/* The sum of every rank's `value`. */
int sum_over(struct rank* rank, ncclComm_t comm, int value);
bool is_rank(ncclComm_t comm, int rank, int size);
ncclResult_t async_error(ncclComm_t comm);
/* Polls until the communicator is no longer in progress. */
ncclResult_t outcome(ncclComm_t comm);
/* The error of a call that gave `result`. The CPU build fails the call itself; on a GPU the error comes later. */
ncclResult_t fate(ncclComm_t comm, ncclResult_t result);
/* Runs `body` in a child process, which must be made before any other thread. */
int spawn(void (*body)(int), int argument);
/* The id that rank 0 of a case's `size` child processes makes. */
ncclUniqueId id_among(int rank, int size);
/* Returns whether the child exited with 0. */
bool succeeds(int process);
/* Runs a shell command, which must succeed. */
__attribute__((format(printf, 1, 2))) void shell(const char* format, ...);
/* Sets NCCL_COMM_ID to a port of `host` that is free on loopback. */
void choose_an_address(const char* host);
/* From now on each rank is a host of its own, and all data goes by TCP. */
void use_the_network(void);
/* Runs `body` on ranks of one host, then through host memory, and then over the network. */
void in_every_layout(int size, void (*body)(struct rank*));
/* Runs `body` in a child process for each of so many ranks, and requires that all succeed. */
void on_processes(int size, void (*body)(int));
/* Whether a file has `words` in it. */
bool file_has(const char* path, const char* words);
/* Whether the case has written `words` to its stderr. */
bool has_said(const char* words);
bool has_said_nothing(void);
