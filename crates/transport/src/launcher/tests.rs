// SPDX-License-Identifier: Apache-2.0

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::job::*;
use super::variables::Variables;
use super::*;

const TORCHRUN: &str = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 GROUP_WORLD_SIZE=2 MASTER_ADDR=head \
    MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=2 \
    OMPI_COMM_WORLD_LOCAL_SIZE=3 PMIX_RANK=2 PMIX_NAMESPACE=1262747649";
const MPICH: &str = "PMI_RANK=3 PMI_SIZE=4 PMI_FD=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2";
const SBATCH: &str = "SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=16 SLURM_NODELIST=gpu[01-08]";
const SRUN: &str = "SLURM_JOB_ID=77 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_LOCALID=0 SLURM_NTASKS=16 \
    SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[03-04]";

/// Later settings replace earlier ones.
fn detect(settings: &[&str]) -> Result<Option<Launcher>, String> {
    let pairs = settings.iter().flat_map(|text| text.split_whitespace()).map(|pair| pair.split_once('=').unwrap());
    Launcher::among(&Variables(pairs.map(|(name, value)| (name.into(), value.into())).collect()))
}

fn launcher(settings: &[&str]) -> Launcher {
    detect(settings).unwrap().unwrap()
}

#[test]
fn each_launcher_gives_a_place_and_a_way_to_rank_0() {
    let named = |host: &str| FirstHost::Named(host.into());
    for (settings, name, place, first_host) in [
        (&[TORCHRUN][..], "torchrun", (5, 8, 1), named("head")),
        (&[TORCHRUN, "LOCAL_WORLD_SIZE=8"], "torchrun", (5, 8, 1), FirstHost::here()),
        (&["RANK=1 WORLD_SIZE=2 MASTER_ADDR=[::1]"], "RANK and WORLD_SIZE", (1, 2, 1), named("::1")),
        (&["RANK=0 WORLD_SIZE=1"], "RANK and WORLD_SIZE", (0, 1, 0), FirstHost::here()),
        (&[OPEN_MPI], "Open MPI", (2, 3, 2), FirstHost::here()),
        (&[OPEN_MPI, "OMPI_COMM_WORLD_SIZE=6"], "Open MPI", (2, 6, 2), FirstHost::Pmix(pmix::Client::default())),
        (&[MPICH], "MPICH", (3, 4, 1), FirstHost::Pmi { socket: 8 }),
        (&[MPICH, "MPI_LOCALNRANKS=4"], "MPICH", (3, 4, 1), FirstHost::here()),
        (&["PMI_RANK=1 PMI_SIZE=2 PMI_FD=3"], "PMI", (1, 2, 1), FirstHost::Pmi { socket: 3 }),
        (&[SRUN], "Slurm", (1, 2, 0), named("gpu03")),
        (&[SRUN, "SLURM_STEP_NUM_NODES=1"], "Slurm", (1, 2, 0), FirstHost::here()),
    ] {
        let found = launcher(settings);
        assert_eq!((found.name(), (found.rank(), found.size(), found.local_rank())), (name, place));
        assert_eq!(found.first_host, first_host, "{settings:?}");
    }
}

#[test]
fn the_innermost_launcher_counts() {
    for (settings, name) in [
        (&[SRUN, TORCHRUN][..], "torchrun"),
        (&[SBATCH, OPEN_MPI, TORCHRUN], "torchrun"),
        (&[SRUN, OPEN_MPI], "Open MPI"),
        (&[SRUN, MPICH], "MPICH"),
        (&[SRUN, "PMI_RANK=1 PMI_SIZE=2 PMI_FD=9"], "Slurm"),
        (&[SRUN, "RANK=0 WORLD_SIZE=2"], "Slurm"),
        (&[OPEN_MPI, "RANK=captain WORLD_SIZE=big"], "Open MPI"),
        (&[SRUN, "RANK=9 WORLD_SIZE=16"], "RANK and WORLD_SIZE"),
    ] {
        assert_eq!(launcher(settings).name(), name, "{settings:?}");
    }
}

#[test]
fn shells_and_stray_variables_are_no_launcher() {
    for settings in ["", SBATCH, "RANK=3", "RANK=captain", "WORLD_SIZE=8 MASTER_ADDR=head", "RANK= WORLD_SIZE="] {
        assert!(detect(&[settings]).unwrap().is_none(), "{settings}");
    }
    for step in ["SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=-6"] {
        assert!(detect(&[SRUN, step]).unwrap().is_none(), "{step}");
    }
}

#[test]
fn a_bad_value_is_named() {
    for (settings, expected) in [
        ([TORCHRUN, "RANK=-1"], "RANK: \"-1\" is not a whole number"),
        ([TORCHRUN, "RANK=8"], "RANK is 8, but must be below WORLD_SIZE, which is 8"),
        ([TORCHRUN, "LOCAL_RANK=9"], "LOCAL_RANK is 9"),
        (["RANK=0", "WORLD_SIZE=0"], "WORLD_SIZE, which is 0"),
        ([OPEN_MPI, "OMPI_COMM_WORLD_SIZE="], "OMPI_COMM_WORLD_SIZE is not set"),
        ([MPICH, "PMI_FD=-1"], "PMI_FD: \"-1\""),
        ([MPICH, "PMI_RANK= PMI_PORT=head:4000"], "-pmi-port"),
        ([SRUN, "SLURM_STEP_NODELIST=gpu[03"], "SLURM_STEP_NODELIST: \"gpu[03\""),
    ] {
        let error = detect(&settings).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn an_unknown_host_asks_for_an_address() {
    let error = launcher(&["RANK=1 WORLD_SIZE=2"]).first_host(&[], Duration::MAX, &|| false).unwrap_err();
    assert!(error.contains("MASTER_ADDR is not set; set QUOIT_ADDRESS"), "{error}");
}

#[test]
fn ranks_share_an_identity_that_other_jobs_and_attempts_lack() {
    let elastic = &format!("{TORCHRUN} TORCHELASTIC_RUN_ID=42");
    for (job, change, same) in [
        (TORCHRUN, "RANK=0 LOCAL_RANK=0 MASTER_ADDR=localhost", true),
        (TORCHRUN, "TORCHELASTIC_RESTART_COUNT=1", false),
        (TORCHRUN, "MASTER_PORT=29501", false),
        (elastic, "TORCHELASTIC_RUN_ID=43", false),
        (elastic, "TORCHELASTIC_RESTART_COUNT=1", true),
        (&format!("{elastic} GROUP_WORLD_SIZE=1"), "TORCHELASTIC_RESTART_COUNT=1", false),
        (OPEN_MPI, "OMPI_COMM_WORLD_RANK=0 PMIX_RANK=0", true),
        (OPEN_MPI, "PMIX_NAMESPACE=7", false),
        (SRUN, "SLURM_PROCID=0", true),
        (SRUN, "SLURM_JOB_ID=78", false),
        (SRUN, "SLURM_STEP_ID=1", false),
        (SRUN, "SLURM_RESTART_COUNT=1", false),
    ] {
        assert_eq!(launcher(&[job]).identity() == launcher(&[job, change]).identity(), same, "{change}");
    }
}

#[test]
fn only_a_random_number_that_other_users_cannot_see_is_a_key_and_it_is_never_shown() {
    let keyed = launcher(&[OPEN_MPI, "OMPI_MCA_orte_precondition_transports=448c282078d7d52c-4c9bbedcc55ee369"]);
    assert!(
        keyed.key().is_some_and(|key| key.starts_with("448c")) && keyed.identity() == launcher(&[OPEN_MPI]).identity()
    );
    assert!(!format!("{keyed:?}").contains("448c"));
    for job in [OPEN_MPI, MPICH, SRUN, &format!("{TORCHRUN} TORCHELASTIC_RUN_ID=448c2820-78d7-452c-8c9b-bedcc55ee369")]
    {
        assert_eq!(launcher(&[job]).key(), None);
    }
}

#[test]
fn node_lists_give_their_first_name() {
    for (list, first) in [
        ("solo", "solo"),
        ("a,b[1-2]", "a"),
        ("gpu[007-012,020],spare", "gpu007"),
        ("gpu[9,11]", "gpu9"),
        ("rack[2-3]-gpu[07,09-12].lab,spare", "rack2-gpu07.lab"),
    ] {
        assert_eq!(slurm::first_node(list).as_deref(), Some(first));
    }
    for list in [",a", "gpu[]", "gpu[a-b]", "gpu[1", "gpu1]", "gpu[[1]]"] {
        assert_eq!(slurm::first_node(list), None, "{list}");
    }
}

/// Rank 0's answer, and its commands, when a PMI server gives these replies and then hangs up.
fn pmi_talk(replies: &'static [&str]) -> (std::io::Result<Vec<String>>, Vec<String>) {
    let (client, server) = UnixStream::pair().unwrap();
    client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let server = thread::spawn(move || {
        let exchanges = replies.iter().zip(BufReader::new(&server).lines());
        exchanges.map(|(reply, command)| writeln!(&server, "{reply}").and(command).unwrap()).collect()
    });
    let answer = pmi::share_addresses(&client, 0, &["10.0.0.1".parse().unwrap(), "fd00::1".parse().unwrap()]);
    drop(client);
    (answer, server.join().unwrap())
}

#[test]
fn rank_0_publishes_its_addresses_through_pmi() {
    let (answer, commands) = pmi_talk(&[
        "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
        "cmd=my_kvsname kvsname=kvs_7_0",
        "cmd=put_result rc=0 msg=success",
        "cmd=barrier_out",
        "cmd=get_result rc=0 msg=success value=10.0.0.1,fd00::1",
    ]);
    assert_eq!(answer.unwrap(), ["10.0.0.1", "fd00::1"]);
    assert_eq!(commands[2], "cmd=put kvsname=kvs_7_0 key=quoit-first-host value=10.0.0.1,fd00::1");
}

#[test]
fn a_pmi_server_that_refuses_or_hangs_up_is_an_error() {
    for replies in [&["cmd=response_to_init rc=-1"][..], &["rubbish"], &["cmd=response_to_init", "cmd=my_kvsname"], &[]]
    {
        assert!(pmi_talk(replies).0.is_err(), "{replies:?}");
    }
}

#[test]
fn a_slow_answer_is_kept_for_a_later_call() {
    let (answer, wait) = mpsc::channel();
    let error = ask_once(move || wait.recv().unwrap(), Duration::from_millis(5), &|| false).unwrap_err();
    assert!(error.contains("no answer in 5ms"), "{error}");
    let again = |aborted| ask_once(|| Err("asked twice".into()), Duration::from_secs(60), &|| aborted);
    assert!(again(true).unwrap_err().contains("aborted"));
    answer.send(Ok(vec!["head".into()])).unwrap();
    assert_eq!(again(false).unwrap(), ["head"]);
}
