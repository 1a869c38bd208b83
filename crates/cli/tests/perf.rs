// SPDX-License-Identifier: Apache-2.0
//! `quoit perf`, run as a user runs it.

mod command;
#[path = "perf/files.rs"]
mod files;
#[path = "perf/nccl_tests.rs"]
mod nccl_tests;
#[path = "perf/pictures.rs"]
mod pictures;
#[path = "perf/rows.rs"]
mod rows;
#[path = "perf/saved.rs"]
mod saved;
#[path = "perf/tuning.rs"]
mod tuning;

use command::{assert_fails, column, finish_unread, perf, rows, stdout};

const IN_PLACE: &str =
    "all_reduce,all_gather,all_gather_v,reduce_scatter,reduce_scatter_v,broadcast,reduce,gather,scatter,all_to_all";
const OTHERS: &str = "all_to_all_v,sendrecv,barrier";
const TYPES: &str = "i8,u8,i32,u32,i64,u64,f16,bf16,f32,f64,f8e4m3,f8e5m2";
const OPERATORS: &str = "sum,prod,min,max,avg,premul_sum";

fn every_algorithm_and_type_is_right(device: &str) {
    let sweep =
        "--algorithm auto,one-shot,two-shot,direct,staged,ring,ring-ll,hierarchical -d f32,f16,bf16 --sizes 1002";
    assert_eq!(rows(perf(&format!("all_reduce --device {device} --ranks 3 {sweep}"))).len(), 24);
}

fn every_kind_of_buffer_is_right(device: &str) {
    for flags in ["--in-place", "--offset 1 -d bf16", "--buffers staged --max-blocks 2", "--ranks 1"] {
        let rows = rows(perf(&format!("all_reduce --device {device} --sizes 0,4,2049K {flags}")));
        assert_eq!(column(&rows, "bytes"), [0, 4, 2049 << 10], "{flags}");
    }
}

fn every_collective_type_and_operator_is_right(device: &str) {
    // A row is hundreds of calls, so the three are not crossed in full.
    let run = |what: String| rows(perf(&format!("{what} --device {device} --ranks 3 --root 1 --sizes 500"))).len();
    assert_eq!(run(format!("reduce -d {TYPES} -o {OPERATORS}")), 12 * 6);
    assert_eq!(run(format!("all_reduce,reduce_scatter -d bf16 -o {OPERATORS}")), 2 * 6);
    assert_eq!(run(format!("{IN_PLACE},{OTHERS} -d i8,f64")), 12 * 2 + 1);
}

fn every_collective_is_right_on_any_buffers(device: &str) {
    let all = format!("{IN_PLACE},{OTHERS}");
    for (collectives, flags) in [
        (IN_PLACE, "--ranks 3 --root 2 --in-place --offset 1"),
        (IN_PLACE, "--ranks 1 --in-place"),
        (&all, "--ranks 1"),
        (&all, "--ranks 3 --buffers staged --offset 3 -d u8"),
        ("all_reduce,reduce_scatter", "--ranks 3 --hosts 2,1 --buffers window --offset 1 --algorithm auto,ring"),
    ] {
        // The last size is past the period of the data.
        let rows = rows(perf(&format!("{collectives} --device {device} --sizes 0,13,4099K {flags}")));
        let mut names = column(&rows, "collective");
        names.dedup();
        assert_eq!(names, collectives.split(',').collect::<Vec<_>>(), "{flags}");
    }
}

#[test]
fn collectives_types_and_operators() {
    every_collective_type_and_operator_is_right("cpu");
}

#[test]
fn collectives_on_any_buffers() {
    every_collective_is_right_on_any_buffers("cpu");
}

/// A ring rounds at every hop, and e5m2 has whole numbers only up to 8.
#[test]
fn inputs_stay_exact_on_a_ring_of_many_ranks() {
    let flags = format!("--device cpu --ranks 9 --algorithm ring-ll -d f8e5m2 -o {OPERATORS} --sizes 256");
    assert_eq!(rows(perf(&format!("reduce {flags}"))).len(), 6);
}

#[test]
fn sizes_and_bus_factors_are_those_of_nccl_tests() {
    let expected = [
        ("allreduce", 1000, 250, 1.5),
        ("allgather", 992, 62, 0.75),
        ("reducescatter", 992, 62, 0.75),
        ("allgatherv", 1000, 250, 0.75),
        ("reducescatterv", 1000, 250, 0.75),
        ("broadcast", 1000, 250, 1.0),
        ("reduce", 1000, 250, 1.0),
        ("alltoall", 992, 62, 0.75),
        ("alltoallv", 1000, 250, 0.75),
        ("gather", 992, 62, 0.75),
        ("scatter", 992, 62, 0.75),
        ("sendrecv", 1000, 250, 1.0),
        ("barrier", 0, 0, 0.0),
    ];
    let names = expected.map(|(name, ..)| name).join(",");
    let rows = rows(perf(&format!("{names} --device cpu --ranks 4 --root 3 --sizes 1000")));
    assert_eq!(rows.len(), expected.len());
    for (row, (name, bytes, count, factor)) in rows.iter().zip(expected) {
        let figure = |field: &str| row[field].as_f64().unwrap();
        assert_eq!((&row["bytes"], &row["count"]), (&bytes.into(), &count.into()), "{name}");
        assert!((figure("busbw_gbs") - factor * figure("algbw_gbs")).abs() < 1e-9, "{name}");
        assert_eq!(row["op"], if name.contains("reduce") { "sum" } else { "none" });
        assert_eq!(row["root"] == 3, ["broadcast", "reduce", "gather", "scatter"].contains(&name), "{name}");
    }
}

#[test]
fn a_collective_may_have_its_own_type_operator_and_size() {
    let list = "all_reduce,reduce_scatter:bf16:AVG,reduce:max,sendrecv,sendrecv:u8:3K";
    let rows = rows(perf(&format!("{list} --device cpu --brief -d f64 --sizes 64")));
    assert_eq!(column(&rows, "type"), ["f64", "bf16", "f64", "f64", "u8"]);
    assert_eq!(column(&rows, "op"), ["sum", "avg", "max", "none", "none"]);
    assert_eq!(column(&rows, "bytes"), [64, 64, 64, 64, 3072]);
    for (item, message) in [
        ("reduce:bf17", "\"bf17\" is not a type, an operator or a size"),
        ("reduce:", "\"\" is not a type"),
        ("gather:max", "gather takes no operator"),
        ("barrier:1K", "barrier takes no size"),
        ("reduce:u8:i8", "reduce takes only one type"),
    ] {
        assert_fails(perf(&format!("{item} --device cpu")), message);
    }
}

#[test]
fn the_table_names_each_collective() {
    let table = stdout(perf("gather,barrier --device cpu --root 1 -d u8,f64 --sizes 64,128"));
    let (gather, barrier) = table.split_once("# gather, root 1\n").unwrap().1.split_once("# barrier\n").unwrap();
    let rows = |text: &str| text.lines().filter(|line| !line.starts_with('#')).count();
    assert_eq!((rows(gather), rows(barrier)), (4, 1), "{table}");
}

#[test]
fn algorithms_and_types() {
    every_algorithm_and_type_is_right("cpu");
}

#[test]
fn kinds_of_buffer() {
    every_kind_of_buffer_is_right("cpu");
}

#[test]
fn json_figures_agree_with_each_other() {
    let rows = rows(perf("all_reduce --device cpu --ranks 4 -b 8 -e 1k -f 8"));
    assert_eq!(column(&rows, "bytes"), [8, 64, 512]);
    for row in rows {
        let figure = |field: &str| row[field].as_f64().unwrap();
        assert_eq!((&row["collective"], &row["ranks"]), (&"all_reduce".into(), &4.into()));
        assert!((figure("algbw_gbs") * figure("time_us") * 1e3 / figure("bytes") - 1.0).abs() < 1e-9);
        assert!((figure("busbw_gbs") / figure("algbw_gbs") - 1.5).abs() < 1e-9);
        assert!(figure("eager_us") > 0.0 && figure("copy_us") > 0.0 && row.get("peer_time_us").is_none());
    }
}

#[test]
fn the_table_has_a_row_for_each_size() {
    let table = stdout(perf("all_reduce --device cpu -b 1K -e 2K"));
    let rows = table.lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<Vec<_>> = rows.map(|line| line.split_whitespace().take(4).collect()).collect();
    assert_eq!(rows, [["1024", "256", "f32", "sum"], ["2048", "512", "f32", "sum"]]);
    assert!(table.contains("rank  1 on cpu") && table.contains("# Out of bounds values : 0 OK"), "{table}");
}

#[test]
fn names_and_sizes_are_read_as_people_type_them() {
    for (name, size) in [("all-reduce", "4K"), ("AllReduce", "4 KiB"), ("ALL_REDUCE", "4k")] {
        let mut command = perf(&format!("{name} --device CPU -d Float -o Sum"));
        command.args(["-b", size, "-e", size]);
        assert_eq!(column(&rows(command), "bytes"), [4096]);
    }
}

#[test]
fn a_variable_counts_unless_its_flag_is_given() {
    for (flag, expected) in [("", "ring"), (" --algorithm direct", "direct")] {
        let mut command = perf(&format!("all_reduce --device cpu --sizes 64{flag}"));
        command.env("QUOIT_ALGORITHM", "ring");
        assert_eq!(column(&rows(command), "algorithm"), [expected]);
    }
    let mut command = perf("all_reduce --device cpu");
    command.env("QUOIT_TIMEOUT", "soon");
    assert_fails(command, "QUOIT_TIMEOUT");
}

#[test]
fn bad_flags_are_explained() {
    let cases = [
        ("--ranks 0", "--ranks"),
        ("--ranks 65", "--ranks"),
        ("-f 1 -i 0", "would never grow"),
        ("-b 2M -e 1M", "below the first"),
        ("-b lots", "not a size"),
        ("--sizes 1K -b 1K", "cannot be used with"),
        ("--sizes 1000T", "out of memory"),
        ("-e 18446744073709551615", "out of memory"),
        ("--offset 18446744073709551615", "out of memory"),
        ("-d f33", "not one of"),
        ("--algorithm auto,tree", "not one of"),
        ("-o sum,xor", "premul_sum"),
        ("--root 2", "not one of the ranks"),
        ("--ranks 3 -o avg --against libnccl.so.2", "power of two"),
        ("--max-blocks 0", "--max-blocks"),
        ("--against libnccl.so.2", "--device cuda"),
        ("--against libmpi.so.40", "start this command with its mpirun"),
        ("--against libmpi.so.40 -d bf16", "cannot time all_reduce (bf16, sum) against Open MPI"),
        ("--against libmpi.so.40 --sizes 8G", "at most 2147483647 elements"),
        ("--against Socket", "only sendrecv"),
        ("--hosts 0", "--hosts"),
        ("--hosts 65", "at most 64"),
        ("--hosts 18446744073709551615,2", "at most 64"),
        ("--hosts 3 --ranks 2", "at least as many ranks"),
        ("--hosts 3,1 --ranks 5", "add up to 4"),
    ];
    for (flags, message) in cases {
        assert_fails(perf(&format!("all_reduce --device cpu {flags}")), message);
    }
    assert_fails(perf("all_produce"), "all_reduce");
    assert_fails(perf("gather,,scatter"), "not one of");
    for name in OTHERS.split(',') {
        assert_fails(perf(&format!("gather,{name} --device cpu --in-place")), &format!("{name} has no in-place form"));
    }
}

#[test]
fn a_missing_gpu_is_an_error() {
    let mut command = perf("all_reduce --device cuda");
    command.env("CUDA_VISIBLE_DEVICES", "");
    assert_fails(command, "device unavailable");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let output = finish_unread(perf("all_reduce --device cpu -e 4K"));
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

/// One test, since processes that share a GPU take turns on it.
#[cfg(feature = "cuda")]
#[test]
fn on_the_gpu() {
    let timed = rows(perf("all_reduce --sizes 1M,2M"));
    assert_eq!(column(&timed, "timing"), ["graph", "eager"]);
    assert_eq!(timed[0]["devices"][0], "cuda:0");
    let timed = rows(perf("all_reduce --sizes 4K,4M --group 4 --empty-kernel --brief --knob threads=128,256"));
    assert!(timed.len() == 4 && timed.iter().all(|row| row["empty_us"].as_f64() > Some(0.0)), "{timed:?}");
    for (flags, timing) in
        [("-n 3", "eager"), ("-n 3 -m 2 -G 2", "graph"), ("-z 1", "eager"), ("-G 1 --in-place", "graph")]
    {
        let timed = rows(perf(&format!("all_reduce,all_to_all -g 2 --sizes 4K,4M {flags}")));
        assert_eq!(column(&timed, "timing"), [timing; 4], "{flags}");
    }
    assert_fails(perf("all_reduce -G 1 -z 1"), "use -z 0, or -G 0");
    every_algorithm_and_type_is_right("cuda");
    every_kind_of_buffer_is_right("cuda");
    every_collective_type_and_operator_is_right("cuda");
    every_collective_is_right_on_any_buffers("cuda");
    assert_fails(perf("all_reduce --against /no/such/libnccl.so"), "cannot load NCCL");
    assert_fails(perf("all_reduce --sizes 1000T"), "out of memory");
}
