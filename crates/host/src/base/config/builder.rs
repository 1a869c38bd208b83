// SPDX-License-Identifier: Apache-2.0
//! [`Config`]. One table yields the fields, their variables and their documentation.

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use quoit_transport::control::Lookup;

use super::choices::{Algorithm, Check, OnFault, PeerAccess, TransportKind};
use super::environment::Environment;
use super::hooks::TestHooks;
use super::settings::{Hidden, Settings, invalid};
use crate::base::parse;
use crate::base::stderr::notice;
use crate::base::tuning::Tuning;
use crate::transport::{Opener, Site, Transport};
use crate::{AbortHandle, Device, Error, Result};

/// It is for whoever installs a subscriber, and so is no setting.
const LOG_VARIABLE: &str = "QUOIT_LOG";

macro_rules! parameter {
    ($type:ty) => {
        $type
    };
    ($argument:ty, $type:ty) => {
        impl Into<$argument>
    };
}

macro_rules! convert {
    ($value:ident) => {
        $value
    };
    ($value:ident, $argument:ty) => {
        Into::<$argument>::into($value).into()
    };
}

macro_rules! settings {
    ($(
        $(#[doc = $doc:literal])+
        $field:ident $((impl Into<$argument:ty>))?: $type:ty = $default:expr, $variable:literal, $shown:literal, $parse:path;
    )*) => {
        /// How to make a communicator. A setting that is not made here comes from its variable,
        /// read at each creation, or else has its default.
        ///
        /// ```
        /// use std::time::Duration;
        ///
        /// use quoit::{Communicator, Config, Device, Error};
        ///
        /// let config = Config::default().timeout(Duration::from_millis(50));
        /// let comms = Communicator::local(&[Device::cpu(); 2], &config)?;
        /// comms[0].barrier()?;
        /// assert!(matches!(comms[0].synchronize(), Err(Error::Timeout { missing, .. }) if missing == [1]));
        /// # Ok::<(), quoit::Error>(())
        /// ```
        #[derive(Clone, Debug, Default)]
        pub struct Config {
            $($field: Option<$type>,)*
            abort_handle: Option<AbortHandle>,
            transport: Option<Opener>,
            pub(crate) hooks: TestHooks,
            /// What has been read ahead of the making of a communicator.
            captured: Option<Environment>,
            pub(crate) lookup: Option<Lookup>,
            pub(crate) untyped_bytes: bool,
            /// The variable of NCCL's that asks for a network plugin, with its value.
            pub(crate) wanted_plugin: Option<String>,
        }

        impl Config {
            $(
                $(#[doc = $doc])+
                #[doc = concat!("\n\nVariable: `", $variable, "`. Default: ", $shown, ".")]
                #[must_use]
                pub fn $field(mut self, value: parameter!($($argument,)? $type)) -> Config {
                    self.$field = Some(convert!(value $(, $argument)?));
                    self
                }
            )*

            pub(crate) const VARIABLES: &[&str] = &[$($variable),*];

            fn with_variable(mut self, name: &str, text: &str) -> Result<Config> {
                match name {
                    $($variable => {
                        let value = $parse(text).map_err(|reason| invalid($variable, reason))?;
                        self.$field.get_or_insert(value);
                    })*
                    _ => notice(format_args!("{name} is not one of quoit's settings")),
                }
                Ok(self)
            }

            fn without(mut self, name: &str) -> Config {
                $(if name == $variable {
                    self.$field = None;
                })*
                self
            }

            fn or_defaults(self) -> Settings {
                Settings { $($field: self.$field.map_or($default, Into::into),)* abort_handle: self.abort_handle, transport: self.transport, hooks: self.hooks, lookup: self.lookup, untyped_bytes: self.untyped_bytes, wanted_plugin: self.wanted_plugin, tuned: Tuning::default(), environment: Environment::default() }
            }
        }

        #[cfg(test)]
        const TABLE: &[[&str; 4]] = &[$([stringify!($field), $variable, $shown, concat!($($doc),+)],)*];
    };
}

settings! {
    /// How long a call may wait before it fails. `off` in the variable, or `Duration::MAX`, means for ever.
    timeout: Duration = Duration::from_secs(600), "QUOIT_TIMEOUT", "10 min", parse::parse_duration;

    /// How long a process may be silent before it counts as lost. At least 50 ms, or `off`.
    heartbeat_timeout: Duration = Duration::from_secs(10), "QUOIT_HEARTBEAT_TIMEOUT", "10 s", parse::parse_duration;

    /// Whether a process that is silent for longer, as in a debugger, is waited for while its host still answers.
    allow_pauses: bool = false, "QUOIT_ALLOW_PAUSES", "off", parse::on_off;

    /// What a failed call does to a caller's own stream: `hold`, `continue` or `trap`.
    on_fault: OnFault = OnFault::Hold, "QUOIT_ON_FAULT", "`hold`", OnFault::parse;

    /// How long a stream is held before the kernel traps. Unless this is set, a caller who has been given the error gets 30 minutes from then.
    hold_timeout: Duration = None, "QUOIT_HOLD_TIMEOUT", "60 s", parse::parse_duration;

    /// How long a call waits before its rank says on stderr whom it waits for, or `off`.
    stall_warning: Duration = Duration::from_secs(30), "QUOIT_STALL_WARNING", "30 s", parse::parse_duration;

    /// Whether graph replays and eager calls run in the order launched, whatever their streams. It costs each graph two nodes.
    order_graphs: bool = false, "QUOIT_ORDER_GRAPHS", "off", parse::on_off;

    /// The schedule for every call: `auto`, `one-shot`, `two-shot`, `direct`, `staged`, `ring`, `ring-ll` or `hierarchical`.
    algorithm: Algorithm = Algorithm::Auto, "QUOIT_ALGORITHM", "`auto`", Algorithm::parse;

    /// Whether every reduction must be in rank order, which rules out rings and multicast.
    rank_order: bool = false, "QUOIT_RANK_ORDER", "off", parse::on_off;

    /// Whether an element's bits must not depend on the size of its call or its place there, in a job of any size.
    batch_invariant: bool = false, "QUOIT_BATCH_INVARIANT", "off", parse::on_off;

    /// Whether peers may address a rank's buffers. If not, large calls are staged.
    direct: bool = true, "QUOIT_DIRECT", "on", parse::on_off;

    /// How far apart GPUs may be and use peer access: `auto`, `off`, `nvlink`, `switch`, `socket` or `any`.
    peer_access: PeerAccess = PeerAccess::Auto, "QUOIT_PEER_ACCESS", "`auto`", PeerAccess::parse;

    /// Whether GPUs of a machine that lack peer access go through host memory. If not, they use the network.
    through_host: bool = true, "QUOIT_THROUGH_HOST", "on", parse::on_off;

    /// Whether middling calls go in 128-byte lines, on NVLink or within one GPU. If not, their lines have 16 bytes.
    ll128: bool = true, "QUOIT_LL128", "on", parse::on_off;

    /// Whether a call on windows that spans hosts uses them directly within each host. If not, it is staged there.
    hybrid: bool = true, "QUOIT_HYBRID", "on", parse::on_off;

    /// Whether NVSwitch may add up large all-reduces on windows, in an order of its own. No GPU has run this.
    multicast: bool = false, "QUOIT_MULTICAST", "off", parse::on_off;

    /// How closely calls are checked: `normal`, or `debug`, which also validates pointers, bounds, windows and offsets.
    check: Check = Check::Normal, "QUOIT_CHECK", "`normal`", Check::parse;

    /// The most blocks that a rank's kernel takes, from 1 to 128. It is lowered until all the ranks on a GPU fit.
    max_blocks: usize = None, "QUOIT_MAX_BLOCKS", "by the link and the GPU; 1 on the CPU", parse::number;

    /// The most scratch memory that a rank holds, in bytes, up to 1 GiB.
    scratch: usize = 32 << 20, "QUOIT_SCRATCH", "32 MiB", parse::parse_size;

    /// A file from `quoit perf --tune`, whose figures for the links choose the schedules in place of the built-in ones.
    tuning(impl Into<PathBuf>): PathBuf = None, "QUOIT_TUNING", "none", parse::parse_file;

    /// Overrides for the numbers that shape a launch, such as `threads=256,step_bytes=64K`. Their names may change in any release.
    knobs(impl Into<String>): String = None, "QUOIT_KNOBS", "none", parse::text_or_none;

    /// A file to which each rank adds its timeline, for Perfetto. In its name `%h` is the machine and `%p` the process.
    trace(impl Into<PathBuf>): PathBuf = None, "QUOIT_TRACE", "none", parse::parse_file;
    /// How long `join` and `from_env` wait for the other ranks.
    join_timeout: Duration = None, "QUOIT_JOIN_TIMEOUT", "`timeout`, or 10 min if that is off", parse::parse_duration;

    /// The device for `from_env`: `cpu`, or a GPU such as `cuda:1`.
    device: Device = None, "QUOIT_DEVICE", "with `cuda`, the GPU of the local rank; or else `cpu`", parse::parse_device;

    /// Where `from_env` and `join_at_address` find rank 0, as `HOST` or `HOST:PORT`.
    address(impl Into<String>): String = None, "QUOIT_ADDRESS", "what the launcher says", parse::text;

    /// What ranks must know to join a job that they were handed no id for. Make it long and random. It is never sent.
    secret(impl Into<String>): Hidden = None, "QUOIT_SECRET", "a key file's, unless the launcher gives one", parse::secret;

    /// A name that tells this job from all others that meet at the same address.
    job(impl Into<String>): String = None, "QUOIT_JOB", "what the launcher says", parse::text;

    /// Whether a shrink by name goes on without the consent of most ranks. The caller vouches that no other side does.
    force_shrink: bool = false, "QUOIT_FORCE_SHRINK", "off", parse::on_off;

    /// The network interfaces to use, such as `eth`, `=eth0,eth1`, `^docker` or an address.
    interface(impl Into<String>): String = None, "QUOIT_INTERFACE", "any that works", parse::text;

    /// Ranks share memory only if they have the same one. Others use the network.
    host_id(impl Into<String>): String = None, "QUOIT_HOST_ID", "the same for all ranks under one running kernel", parse::text;

    /// What carries data between hosts: `auto`, `ib` for InfiniBand or RoCE, or `tcp`.
    transport_kind: TransportKind = TransportKind::Auto, "QUOIT_TRANSPORT", "`auto`", TransportKind::parse;

    /// Over how many TCP connections a rank spreads what it sends to a peer, once that is several megabytes. From 1 to 32.
    tcp_connections: u8 = 8, "QUOIT_TCP_CONNECTIONS", "8", parse::byte;

    /// The InfiniBand or RoCE ports to use, such as `mlx5`, `=mlx5_0,mlx5_1:2` or `^mlx5_3`.
    ib_devices(impl Into<String>): String = None, "QUOIT_IB_DEVICES", "all", parse::text;

    /// Which entry of its GID table a RoCE port uses. InfiniBand ports ignore it.
    ib_gid_index: u8 = None, "QUOIT_IB_GID_INDEX", "the best RoCE v2 address", parse::byte;

    /// Whether the traffic of a port that fails moves to another. If not, that is an error.
    ib_failover: bool = true, "QUOIT_IB_FAILOVER", "on", parse::on_off;

    /// How long a write may go unanswered before its path counts as failed, from 10 ms to 10 min.
    ib_timeout: Duration = None, "QUOIT_IB_TIMEOUT", "500 ms; without failover, `ib_outage_timeout`", parse::parse_duration;

    /// How long all paths to a peer may keep failing before that is an error, or `off`.
    ib_outage_timeout: Duration = Duration::from_secs(35), "QUOIT_IB_OUTAGE_TIMEOUT", "35 s", parse::parse_duration;

    /// The traffic class of RDMA packets, from 0 to 255. On RoCE that is the DSCP times four, and two bits for ECN.
    ib_traffic_class: u8 = 0, "QUOIT_IB_TRAFFIC_CLASS", "0", parse::byte;

    /// The service level of RDMA packets, from 0 to 15.
    ib_service_level: u8 = 0, "QUOIT_IB_SERVICE_LEVEL", "0", parse::byte;

    /// Which entry of its table of partition keys an InfiniBand port uses. RoCE ports ignore it.
    ib_pkey_index: u8 = 0, "QUOIT_IB_PKEY_INDEX", "0", parse::byte;

    /// How many queue pairs lead from each port to a peer, from 1 to 16. Switches may route each of them differently.
    ib_queue_pairs: u8 = 1, "QUOIT_IB_QUEUE_PAIRS", "1", parse::byte;
}

fn check_known(variable: &str) -> Result<()> {
    match Config::VARIABLES.contains(&variable) {
        true => Ok(()),
        false => Err(Error::invalid(format_args!("{variable} is not one of quoit's settings"))),
    }
}

impl Config {
    /// Makes the setting whose variable is `name`, from the text that this could hold. Like the setting's own method, it wins
    /// over the environment and over an earlier value. An unknown name is an error, as is a value that cannot be parsed.
    pub fn variable(&self, name: &str, value: &str) -> Result<Config> {
        check_known(name)?;
        self.clone().without(name).with_variable(name, value)
    }

    /// Makes a setting as if `variable` were `value`, unless the environment has that variable or the setting is made
    /// already. It is for defaults that come from elsewhere, such as a file. An unknown name is an error, as is a value
    /// that is bad or conflicts with the other settings.
    pub fn or_variable(&self, variable: &str, value: &str) -> Result<Config> {
        check_known(variable)?;
        let variables = self.variables();
        if variables.iter().any(|(name, text)| name == variable && !text.to_string_lossy().trim().is_empty()) {
            return Ok(self.clone());
        }
        let config = self.clone().with_variable(variable, value)?;
        let known = variables.iter().filter(|(name, _)| Config::VARIABLES.iter().any(|known| name == known)).cloned();
        config.resolve(known).map(|_| config)
    }

    /// A handle that ends the making of a communicator from another thread, and later aborts it.
    #[must_use]
    pub fn abort_handle(mut self, handle: AbortHandle) -> Config {
        self.abort_handle = Some(handle);
        self
    }

    /// Has the [transports](crate::transport) that `open` makes carry all data between hosts. Every rank must set this,
    /// or none.
    #[must_use]
    pub fn transport(
        mut self,
        open: impl Fn(&Site) -> io::Result<Box<dyn Transport>> + Send + Sync + 'static,
    ) -> Config {
        self.transport = Some(Opener(Arc::new(open)));
        self
    }
}

impl Config {
    /// Reads the variables now, unless that has been done, and not each time that a communicator is made.
    #[must_use]
    pub fn capture_environment(mut self) -> Config {
        self.captured = Some(Environment(self.variables()));
        self
    }

    /// All of the environment, as it is or as it was captured.
    fn variables(&self) -> Arc<[(OsString, OsString)]> {
        self.captured.as_ref().map_or_else(|| std::env::vars_os().collect(), |captured| Arc::clone(&captured.0))
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        self.resolve(self.variables().iter().cloned())
    }

    pub(crate) fn resolve(&self, environment: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Settings> {
        let mut config = self.clone();
        let environment = Environment(environment.into_iter().collect());
        for (name, text) in environment.0.iter() {
            let (name, text) = (name.to_string_lossy(), text.to_string_lossy());
            // Launch scripts often export a variable with nothing in it.
            if name.to_ascii_uppercase().starts_with("QUOIT_") && name != LOG_VARIABLE && !text.trim().is_empty() {
                config = config.with_variable(&name, &text)?;
            }
        }
        Settings { environment, ..config.or_defaults() }.checked()
    }
}
