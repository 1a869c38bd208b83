/* SPDX-License-Identifier: Apache-2.0 */
/* Calls that could give wrong data and still succeed: empty ones, ones that share memory, averages, and batches. */
#include <stdint.h>

#include "suite.h"

static void skip_an_empty_call(struct rank* r) {
    set_int(r, r->from, r->rank ? 100 : 1);
    meet();
    ncclResult_t result = ncclAllReduce(r->from, r->to, r->rank ? 0 : 8, ncclInt, ncclSum, r->comm, r->stream);
    if (r->rank == 1 && result == ncclSuccess) result = ncclAllReduce(r->from, r->to, 8, ncclInt, ncclSum, r->comm, r->stream);
    GIVES(ncclInvalidUsage, fate(r->comm, result));
    REQUIRE(strstr(ncclGetLastError(r->comm), "rank 1 gave all_reduce(0 x i32, sum)"));
}

CASE(data_empty_collective_is_a_call) { in_every_layout(2, skip_an_empty_call); }

static void pass_empty_messages(struct rank* r) {
    set_int(r, r->from, 7);
    meet();
    OK(ncclAllGather(NULL, NULL, 0, ncclInt, r->comm, r->stream));
    OK(r->rank ? ncclRecv(NULL, 0, ncclInt, 0, r->comm, r->stream) : ncclSend(NULL, 0, ncclInt, 1, r->comm, r->stream));
    GIVES(2, sum_over(r, r->comm, 1));
    meet();
    /* The receive is the match of the empty send, and not of the one after it. */
    OK(ncclGroupStart());
    if (r->rank == 0) OK(ncclSend(NULL, 0, ncclInt, 1, r->comm, r->stream));
    OK(r->rank ? ncclRecv(r->to, 1, ncclInt, 0, r->comm, r->stream) : ncclSend(r->from, 1, ncclInt, 1, r->comm, r->stream));
    GIVES(ncclInvalidUsage, fate(r->comm, ncclGroupEnd()));
    REQUIRE(strstr(ncclGetLastError(r->comm), "rank 0 gave send(0 x i32), rank 1 gave recv(1 x i32)"));
}

CASE(data_empty_message_is_a_message) { in_every_layout(2, pass_empty_messages); }

static void send_first(struct rank* r) {
    set_int(r, r->from, 7 + r->rank);
    meet();
    OK(ncclSend(r->from, 8, ncclFloat, !r->rank, r->comm, r->stream));
    OK(ncclSend(r->from, 1 << 19, ncclUint8, !r->rank, r->comm, r->stream));
    /* It waits for the stream. */
    GIVES(7 + r->rank, int_at(r, r->from));
    meet();
    OK(ncclRecv(r->to, 32, ncclInt8, !r->rank, r->comm, r->stream));
    OK(ncclRecv(r->to + 32, 1 << 18, ncclBfloat16, !r->rank, r->comm, r->stream));
    REQUIRE(int_at(r, r->to) == 8 - r->rank && int_at(r, r->to + 32) == 8 - r->rank);
    meet();
    if (r->rank == 0) {
        OK(ncclSend(r->from, 1 << 20, ncclUint8, 1, r->comm, r->stream));
        OK(ncclCommDestroy(r->comm));
        r->comm = NULL;
    }
    meet();
    if (r->rank == 1) {
        OK(ncclRecv(r->to + 64, 1 << 18, ncclInt, 0, r->comm, r->stream));
        GIVES(7, int_at(r, r->to + 64));
    }
}

CASE(data_sends_are_buffered_and_outlive_their_sender) { in_every_layout(2, send_first); }

static void gather_bytes(struct rank* r) {
    set_int(r, r->from, 7 + r->rank);
    meet();
    OK(ncclAllGather(r->from, r->to, r->rank ? 2 : 4, r->rank ? ncclHalf : ncclUint8, r->comm, r->stream));
    REQUIRE(int_at(r, r->to) == 7 && int_at(r, r->to + 8) == 9);
    meet();
    const ncclDataType_t types[] = {ncclUint8, ncclHalf, ncclBfloat16};
    ncclResult_t result = ncclAllGather(r->from, r->to, r->rank ? 2 : 4, types[r->rank], r->comm, r->stream);
    GIVES(ncclInvalidUsage, fate(r->comm, result));
    REQUIRE(strstr(ncclGetLastError(r->comm), "rank 1 gave all_gather(2 x f16), rank 2 gave all_gather(2 x bf16)"));
}

CASE(data_bytes_match_any_type_but_hide_no_difference) { in_every_layout(3, gather_bytes); }

static void swap_in_place(struct rank* r) {
    enum { MOST = BUFFER_BYTES / sizeof(int) };
    int* values = malloc(BUFFER_BYTES);
    for (int count = 8; count <= MOST; count *= 64) {
        for (int index = 0; index < count; index++) values[index] = 2 * index + r->rank;
        upload(r, r->from, values, count * sizeof(int));
        meet();
        OK(ncclGroupStart());
        OK(ncclSend(r->from, count, ncclInt, !r->rank, r->comm, r->stream));
        OK(ncclRecv(r->from, count, ncclInt, !r->rank, r->comm, r->stream));
        OK(ncclGroupEnd());
        download(r, values, r->from, count * sizeof(int));
        for (int index = 0; index < count; index++) GIVES(2 * index + !r->rank, values[index]);
    }
    free(values);
}

CASE(data_swap_sends_what_the_buffer_held_before) { in_every_layout(2, swap_in_place); }

/* As NVIDIA's benchmark makes the first, and as MPI has the second. */
static void overwrite_the_input(struct rank* r) {
    int* values = malloc(BUFFER_BYTES);
    for (int count = 1; count * r->size * sizeof(int) <= BUFFER_BYTES; count *= 67) {
        for (int index = 0; index < count * r->size; index++) values[index] = 3 * index + r->rank;
        upload(r, r->from, values, count * r->size * sizeof(int));
        meet();
        OK(ncclAlltoAll(r->from, r->from, count, ncclInt, r->comm, r->stream));
        download(r, values, r->from, count * r->size * sizeof(int));
        for (int index = 0; index < count * r->size; index++)
            GIVES(3 * (r->rank * count + index % count) + index / count, values[index]);
        meet();
        OK(ncclReduceScatter(r->from, r->from, count, ncclInt, ncclSum, r->comm, r->stream));
        download(r, values, r->from, count * sizeof(int));
        for (int index = 0; index < count; index++) GIVES(9 * (count + index) + 3 * r->rank, values[index]);
    }
    free(values);
}

CASE(data_of_an_all_to_all_and_a_reduce_scatter_may_replace_their_input) { in_every_layout(3, overwrite_the_input); }

static bool is_put;

/* Rank 0's first call reads what its second writes, and would run after it. */
static void overtake(struct rank* r) {
    ncclWindow_t window;
    OK(ncclCommWindowRegister(r->comm, r->from, BUFFER_BYTES, &window, 0));
    OK(ncclGroupStart());
    if (r->rank == 0)
        OK(is_put ? ncclPutSignal(r->from, 4, ncclInt, 1, window, 64, 0, 0, 0, r->comm, r->stream)
                  : ncclSend(r->from, 4, ncclInt, 1, r->comm, r->stream));
    OK(ncclAllReduce(r->from, r->from, 4, ncclInt, ncclSum, r->comm, r->stream));
    GIVES(r->rank ? ncclRemoteError : ncclInvalidUsage, fate(r->comm, ncclGroupEnd()));
    REQUIRE(strstr(ncclGetLastError(r->comm), is_put ? "calls 1 (put) and 2 (all_reduce)" : "calls 1 (send) and 2"));
}

CASE(data_conflict_in_a_group_fails_on_all_ranks) {
    on_ranks(2, NULL, overtake);
    is_put = true;
    on_ranks(2, NULL, overtake);
}

static void average_large_halves(struct rank* r) {
    /* 40000, twice. */
    const int pair = 0x78e278e2;
    set_int(r, r->from, pair);
    meet();
    OK(ncclAllReduce(r->from, r->to, 2, ncclHalf, ncclAvg, r->comm, r->stream));
    GIVES(pair, int_at(r, r->to));
}

CASE(data_average_of_large_values_is_finite) { in_every_layout(4, average_large_halves); }

/* The same row of bf16 is the last of each batch. */
static void sum_batches(struct rank* r) {
    enum { ROW = 4096, MOST_ROWS = 67 };
    uint16_t *batch = malloc(MOST_ROWS * ROW * 2), alone[ROW], got[ROW];
    uint32_t random = 1 + r->rank;
    for (int index = 0; index < ROW; index++) random = random * 1664525 + 1013904223, batch[index] = 0x3c00 + (random >> 22);
    for (int row = 1; row < MOST_ROWS; row++) memcpy(batch + row * ROW, batch, sizeof got);
    upload(r, r->from, batch, MOST_ROWS * sizeof got);
    for (int rows = 1; rows <= MOST_ROWS; rows += 22) {
        meet();
        OK(ncclAllReduce(r->from, r->to, rows * ROW, ncclBfloat16, ncclSum, r->comm, r->stream));
        download(r, rows == 1 ? alone : got, r->to + (rows - 1) * sizeof got, sizeof got);
        REQUIRE(rows == 1 || !memcmp(alone, got, sizeof got));
    }
    free(batch);
}

CASE(data_of_a_row_does_not_depend_on_its_batch_if_all_reduces_are_trees) {
    use_the_network();
    setenv("NCCL_ALGO", "allreduce:tree", 1);
    on_ranks(4, NULL, sum_batches);
    setenv("NCCL_ALGO", "ring,tree;allreduce:tree", 1);
    on_ranks(4, NULL, sum_batches);
    setenv("NCCL_CROSS_NIC", "0", 1);
    on_ranks(4, NULL, sum_batches);
}
