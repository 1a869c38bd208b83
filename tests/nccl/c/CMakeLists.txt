# SPDX-License-Identifier: Apache-2.0
cmake_minimum_required(VERSION 3.20)
project(quoit-nccl-tests C)

find_package(NCCL 2.29 REQUIRED)
find_package(Threads REQUIRED)
link_libraries(NCCL::nccl Threads::Threads)
add_compile_options(-Wall -Wextra -Werror)

add_executable(results results.c ranks.c)
add_executable(suite suite.c ranks.c calls.c data.c environment.c exits.c faults.c forks.c habits.c jobs.c
               late_writes.c later_releases.c lifetimes.c memory.c partitions.c pytorch.c uneven.c variables.c)
