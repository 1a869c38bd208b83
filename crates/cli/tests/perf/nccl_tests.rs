// SPDX-License-Identifier: Apache-2.0
//! Command lines that were written for nccl-tests.

use serde_json::Value;

use crate::command::{assert_fails, column, perf, rows, stdout};

fn run(line: &str) -> Vec<Value> {
    rows(perf(&format!("{line} --device cpu")))
}

#[test]
fn short_and_long_flags_mean_the_same() {
    let short = "-b 8 -e 1K -f 8 -g 3 -t 1 -n 4 -w 2 -m 3 -c 2 -d half -o mulsum -r 2 -G 0 -z 1 -a 1 -p 0 -R 0";
    let long = "--minbytes 8 --maxbytes=1K --stepfactor 8 --ngpus 1 --nthreads 3 --iters 4 --warmup_iters 2 \
                --agg_iters 3 --check 2 --datatype half --op mulsum --root 2 --cudagraph 0 --blocking 1 --average 1";
    for flags in [short, long] {
        let rows = run(&format!("reduce_perf {flags}"));
        assert_eq!(column(&rows, "bytes"), [8, 64, 512]);
        let expected = serde_json::json!({
            "ranks": 3, "type": "f16", "op": "premul_sum", "root": 2, "iters": 4, "warmup_iters": 2, "agg_iters": 3,
            "check": 2, "cudagraph": 0, "blocking": "wait_and_barrier", "average": "mean",
        });
        expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&rows[0][field], value, "{field}"));
    }
}

#[test]
fn sizes_grow_by_a_step_unless_there_is_a_factor() {
    for (flags, sizes) in [
        ("-b 1K -e 2K -i 0.5K", &[1024, 1536, 2048][..]),
        ("-b 1K -e 4K -i 4 -f 4", &[1024, 4096]),
        ("-b 4 -e 1025K -f 1", &[4, 1048580]),
        ("-b 1K -e 1K -i 0", &[1024]),
    ] {
        assert_eq!(column(&run(&format!("all_reduce -n 1 {flags}")), "bytes"), sizes, "{flags}");
    }
}

#[test]
fn all_is_every_type_operator_or_root() {
    assert_eq!(run("all_reduce -n 1 --sizes 64 -g 1 -d all -o all -r all").len(), 12 * 6);
    assert_eq!(column(&run("broadcast -n 1 --sizes 64 -g 2 -t 2\r -r ALL"), "root"), [0, 1, 2, 3]);
}

#[test]
fn every_collective_can_be_aggregated_and_waited_for() {
    let all = "all_reduce,all_gather,reduce_scatter_v,gather,alltoall,alltoallv,sendrecv,barrier";
    for flags in ["-z 2 -g 3", "-z 3 --processes 2 -g 1"] {
        assert_eq!(run(&format!("{all} -n 2 -m 3 --sizes 600 {flags}")).len(), 8);
    }
    assert_eq!(run("alltoall,reduce_scatter -n 2 -m 3 --sizes 600 --in-place").len(), 2);
}

#[test]
fn a_run_that_verifies_nothing_says_so() {
    let table = stdout(perf("all_reduce --device cpu --sizes 64 -n 1 -c 0"));
    assert!(table.contains(", -n 1, -c 0\n") && table.contains("# Out of bounds values : not checked"), "{table}");
    assert!(stdout(perf("all_reduce --device cpu --sizes 64 -n 1 -c 0 --json")).contains(r#""wrong":null"#));
}

#[test]
fn a_flag_that_cannot_be_honoured_says_what_to_use() {
    for (flags, message) in [
        ("-G 5", "use -G 0, or --device cuda"),
        ("--processes 2 -g 2", "a process for each GPU, with -g 1"),
        ("-g 8 -t 9", "at most 64"),
        ("-g 2 --ranks 2", "cannot be used with"),
        ("-m 2 --group 2", "cannot be used with"),
        ("-b 1 -e 1G -i 1", "give a larger -i"),
        ("-R 2", "use --buffers window"),
        ("--timeout 60", "set QUOIT_TIMEOUT"),
        ("-n 0", "--iters"),
        ("-z 4", "--blocking"),
        ("-r first", "or give all"),
    ] {
        assert_fails(perf(&format!("all_reduce --device cpu {flags}")), message);
    }
    assert_fails(perf("--tune file -n 5"), "cannot be used with");
}
