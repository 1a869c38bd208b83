// SPDX-License-Identifier: Apache-2.0
//! A [`Config`](super::Config) with its gaps filled and its values checked.

use super::choices::{Algorithm, Check, OnFault, PeerAccess, TransportKind};
use super::environment::Environment;
use super::hooks::TestHooks;
use crate::Error;
use crate::base::parse;
use crate::base::tuning::{Tuning, TuningFile};
use crate::transport::Opener;
use crate::{AbortHandle, DataType, Device, Result};
use quoit_kernels::abi::MAX_BLOCKS;
use quoit_transport::control::{Abort, InterfaceFilter, Interrupt, Lookup, MeshOptions};
use quoit_transport::ports::PortFilter;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) timeout: Duration,
    pub(crate) heartbeat_timeout: Duration,
    pub(super) allow_pauses: bool,
    pub(crate) on_fault: OnFault,
    pub(crate) hold_timeout: Option<Duration>,
    pub(crate) stall_warning: Duration,
    pub(crate) order_graphs: bool,
    pub(crate) algorithm: Algorithm,
    pub(crate) rank_order: bool,
    pub(crate) batch_invariant: bool,
    pub(crate) direct: bool,
    pub(crate) peer_access: PeerAccess,
    pub(crate) through_host: bool,
    pub(crate) ll128: bool,
    pub(crate) hybrid: bool,
    pub(crate) multicast: bool,
    pub(crate) check: Check,
    pub(crate) max_blocks: Option<usize>,
    pub(crate) scratch: usize,
    pub(super) tuning: Option<PathBuf>,
    pub(super) knobs: Option<String>,
    pub(crate) trace: Option<PathBuf>,
    pub(super) join_timeout: Option<Duration>,
    pub(crate) device: Option<Device>,
    pub(crate) address: Option<String>,
    pub(crate) secret: Option<Hidden>,
    pub(crate) job: Option<String>,
    pub(crate) force_shrink: bool,
    pub(crate) interface: Option<String>,
    pub(crate) host_id: Option<String>,
    pub(crate) transport_kind: TransportKind,
    pub(crate) tcp_connections: u8,
    pub(crate) ib_devices: Option<String>,
    pub(crate) ib_gid_index: Option<u8>,
    pub(crate) ib_failover: bool,
    pub(crate) ib_timeout: Option<Duration>,
    pub(crate) ib_outage_timeout: Duration,
    #[cfg_attr(not(feature = "ib"), allow(dead_code))]
    pub(crate) ib_traffic_class: u8,
    pub(crate) ib_service_level: u8,
    #[cfg_attr(not(feature = "ib"), allow(dead_code))]
    pub(crate) ib_pkey_index: u8,
    pub(crate) ib_queue_pairs: u8,
    pub(crate) abort_handle: Option<AbortHandle>,
    pub(crate) transport: Option<Opener>,
    pub(crate) hooks: TestHooks,
    pub(super) lookup: Option<Lookup>,
    pub(super) untyped_bytes: bool,
    pub(crate) wanted_plugin: Option<String>,
    /// What `tuning` and `knobs` come to.
    pub(crate) tuned: Tuning,
    pub(crate) environment: Environment,
}

impl Settings {
    /// The default of `ib_timeout` where a path that fails has others to fall back on.
    pub(crate) const QUICK_IB_TIMEOUT: Duration = Duration::from_millis(500);

    /// How long a write may go unanswered. Without failover nothing is gained by haste, and a stall would end the job.
    #[cfg_attr(not(feature = "ib"), allow(dead_code))]
    pub(crate) fn ib_path_timeout(&self) -> Duration {
        self.ib_timeout.unwrap_or(if self.ib_failover { Settings::QUICK_IB_TIMEOUT } else { self.ib_outage_timeout })
    }

    /// Whether elements of this type match as many bytes of any other, in a call that only moves them.
    pub(crate) fn is_untyped(&self, data_type: DataType) -> bool {
        self.untyped_bytes && matches!(data_type, DataType::I8 | DataType::U8)
    }

    pub(super) fn checked(mut self) -> Result<Settings> {
        for (variable, time) in [("QUOIT_TIMEOUT", self.timeout), ("QUOIT_JOIN_TIMEOUT", self.join_timeout())] {
            if time.is_zero() {
                return Err(invalid(variable, "it must be more than zero; `off` means no deadline"));
            }
        }
        if self.heartbeat_timeout < Duration::from_millis(50) {
            return Err(invalid("QUOIT_HEARTBEAT_TIMEOUT", "it must be at least 50 ms; `off` means no heartbeats"));
        }
        if let Some(blocks) = self.max_blocks.filter(|blocks| !(1..=MAX_BLOCKS as usize).contains(blocks)) {
            return Err(invalid("QUOIT_MAX_BLOCKS", format!("{blocks} is not from 1 to {MAX_BLOCKS}")));
        }
        if self.scratch > 1 << 30 {
            return Err(invalid("QUOIT_SCRATCH", format!("{} bytes is more than 1 GiB", self.scratch)));
        }
        if self.rank_order && !self.algorithm.allows_rank_order() {
            return Err(invalid("QUOIT_ALGORITHM", "a ring cannot reduce in rank order, as QUOIT_RANK_ORDER asks"));
        }
        if self.batch_invariant && !self.algorithm.allows_batch_invariance() {
            let reason = "a ring's order depends on the size of the call, which QUOIT_BATCH_INVARIANT rules out";
            return Err(invalid("QUOIT_ALGORITHM", reason));
        }
        if self.transport_kind == TransportKind::Ib && !cfg!(feature = "ib") {
            return Err(invalid("QUOIT_TRANSPORT", "this program was built without quoit's `ib` feature"));
        }
        if !(1..=32).contains(&self.tcp_connections) {
            return Err(invalid("QUOIT_TCP_CONNECTIONS", "it must be from 1 to 32"));
        }
        if self.ib_timeout.is_some_and(|time| !(Duration::from_millis(10)..=Duration::from_secs(600)).contains(&time)) {
            return Err(invalid("QUOIT_IB_TIMEOUT", "it must be from 10 ms to 10 min"));
        }
        if self.ib_outage_timeout < Duration::from_millis(10) {
            return Err(invalid("QUOIT_IB_OUTAGE_TIMEOUT", "it must be at least 10 ms; `off` means for ever"));
        }
        if self.ib_service_level > 15 {
            return Err(invalid("QUOIT_IB_SERVICE_LEVEL", "it must be from 0 to 15"));
        }
        if !(1..=16).contains(&self.ib_queue_pairs) {
            return Err(invalid("QUOIT_IB_QUEUE_PAIRS", "it must be from 1 to 16"));
        }
        self.interfaces()?;
        self.ib_ports()?;
        self.address()?;
        for file in [&mut self.tuning, &mut self.trace] {
            file.take_if(|path| path.as_os_str().is_empty());
        }
        if let Some(path) = &self.tuning {
            (_, self.tuned.links) = TuningFile::load(path).map_err(|reason| invalid("QUOIT_TUNING", reason))?;
        }
        let knobs = self.knobs.as_deref().unwrap_or_default().parse();
        self.tuned.knobs = knobs.map_err(|reason: String| invalid("QUOIT_KNOBS", reason))?;
        Ok(self)
    }

    pub(crate) fn join_timeout(&self) -> Duration {
        self.join_timeout.unwrap_or(if self.timeout == Duration::MAX { Duration::from_secs(600) } else { self.timeout })
    }

    pub(crate) fn interfaces(&self) -> Result<InterfaceFilter> {
        let parsed = self.interface.as_deref().map_or(Ok(InterfaceFilter::default()), str::parse);
        parsed.map_err(|reason| invalid("QUOIT_INTERFACE", reason))
    }

    pub(crate) fn ib_ports(&self) -> Result<PortFilter> {
        self.ib_devices
            .as_deref()
            .unwrap_or_default()
            .parse()
            .map_err(|reason: String| invalid("QUOIT_IB_DEVICES", reason))
    }

    pub(crate) fn address(&self) -> Result<Option<(String, Option<u16>)>> {
        self.address_or(None)
    }

    pub(crate) fn address_or(&self, default: Option<&str>) -> Result<Option<(String, Option<u16>)>> {
        self.address
            .as_deref()
            .or(default)
            .map(parse::address)
            .transpose()
            .map_err(|reason| invalid("QUOIT_ADDRESS", reason))
    }

    /// How a rank on `device` is to meet the others.
    pub(crate) fn mesh_options(&self, device: Device, abort: &Abort) -> Result<MeshOptions> {
        let (terms, interfaces, abort) = (self.terms(device), self.interfaces()?, abort.clone());
        let lookup = self.lookup.clone();
        Ok(MeshOptions {
            terms,
            interfaces,
            timeout: self.join_timeout(),
            heartbeat: self.heartbeat_timeout,
            allows_pauses: self.allow_pauses,
            abort,
            lookup,
            interrupt: Interrupt::default(),
            stall_warning: None,
        })
    }

    /// What all ranks must share, as no value of one is narrower than another.
    fn terms(&self, device: Device) -> Vec<(String, String)> {
        let heartbeat = match self.heartbeat_timeout {
            Duration::MAX => "off".into(),
            time => humantime::format_duration(time).to_string(),
        };
        let terms = [
            ("the kind of device", if device.is_cuda() { "cuda" } else { "cpu" }.to_string()),
            ("the transport", if self.transport.is_some() { "the caller's" } else { "built in" }.to_string()),
            ("QUOIT_HEARTBEAT_TIMEOUT", heartbeat),
        ];
        terms.into_iter().map(|(name, value)| (name.to_string(), value)).chain(self.tuned.terms()).collect()
    }
}

/// Text that stays out of logs.
#[derive(Clone)]
pub(crate) struct Hidden(pub(crate) String);

impl From<String> for Hidden {
    fn from(text: String) -> Hidden {
        Hidden(text)
    }
}

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("..")
    }
}

pub(crate) fn invalid(variable: &'static str, reason: impl Into<String>) -> Error {
    Error::InvalidSetting { variable, reason: reason.into() }
}
