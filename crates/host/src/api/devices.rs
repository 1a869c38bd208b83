// SPDX-License-Identifier: Apache-2.0
//! The methods of settings and devices that need the driver.

use quoit_transport::control::Lookup;

use crate::proxy::rdma;
use crate::{Config, Device, Result, device};

impl Device {
    /// Every GPU that this process sees. It is an error if there is none.
    pub fn all_cuda() -> Result<Vec<Device>> {
        Ok((0..device::gpu_count()?).map(Device::cuda).collect())
    }
}

impl Config {
    /// Does on this thread all that joining on `device` would do with the environment, so that another thread can join
    /// while the program calls `setenv`. It [captures](Config::capture_environment) the variables, looks up the
    /// [`address`](Config::address) once and for all, and starts the device's libraries. What fails is left for the
    /// join to report.
    #[must_use]
    pub fn prepare(self, device: Device) -> Config {
        let mut config = self.capture_environment();
        let Ok(settings) = config.settings() else { return config };
        config.lookup = settings.address().ok().flatten().map(|(host, _)| Lookup::of(&host));
        if let Ok(backend) = device::open(device) {
            backend.load_libraries();
            // libibverbs starts as it first lists the devices.
            let _ = rdma::list(&settings);
        }
        config
    }
}
