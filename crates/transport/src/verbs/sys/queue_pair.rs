// SPDX-License-Identifier: Apache-2.0
//! One end of a reliable connection.

use std::cell::UnsafeCell;
use std::io;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use ffi::{ibv_qp_attr_mask as Mask, ibv_qp_state as State, ibv_send_flags as Flags, ibv_wr_opcode as Opcode};
use ibverbs_sys as ffi;

use super::completions::RECEIVES;
use super::handle::{Handle, check, missing};
use super::{Access, CompletionQueue, Registration};

/// A packet is sent again so often. Seven times would mean for ever to some devices.
const RETRIES: u8 = 6;
const HOP_LIMIT: u8 = 64;

/// It travels inside its request.
type Message = [u64; 8];

/// A page of its own, since a child process may be denied the pages that are registered.
#[repr(align(4096))]
struct Slots([UnsafeCell<Message>; 64]);

// SAFETY: only the NIC writes to them.
unsafe impl Sync for Slots {}

pub(crate) struct QueuePair {
    pair: Handle<ffi::ibv_qp>,
    pub(crate) name: u32,
    /// What the other end must know.
    pub(crate) number: u32,
    pub(crate) first_packet: u32,
    port: u8,
    fabric: Fabric,
    /// It is dropped before the slots, which are where messages arrive.
    registration: Registration,
    slots: Box<Slots>,
    completions: Arc<CompletionQueue>,
}

/// What a site's switches expect of packets, and how long they may take over them.
#[derive(Clone, Copy, Debug)]
pub struct Fabric {
    /// On RoCE this is IP's byte of that name: the DSCP times four, and two bits for ECN.
    pub traffic_class: u8,
    /// From 0 to 15. On RoCE its low three bits are the priority in a VLAN.
    pub service_level: u8,
    /// The entry of a port's table of partition keys.
    pub pkey_index: u16,
    /// A request fails once it has gone unanswered for about so long.
    pub timeout: Duration,
}

/// How to reach the other end.
pub(crate) struct Route {
    pub(crate) number: u32,
    pub(crate) first_packet: u32,
    pub(crate) lid: u16,
    /// The index of this end's GID, and the other's GID, unless the LID is enough.
    pub(crate) global: Option<(u8, [u8; 16])>,
    pub(crate) mtu: u32,
}

/// A request that has a tag yields a completion, and any does if it fails.
pub(crate) enum Request {
    /// Each place is an address, and the key of its registration.
    Write {
        source: (u64, u32),
        target: (u64, u32),
        bytes: u32,
        tag: Option<u16>,
    },
    Send {
        message: Message,
        tag: Option<u16>,
    },
}

impl QueuePair {
    /// It has room for so many `requests` and up to 64 incoming `messages`, and so must its completion queue.
    pub(crate) fn new(
        completions: Arc<CompletionQueue>,
        (port, name): (u8, u32),
        (requests, messages): (usize, usize),
        fabric: Fabric,
    ) -> io::Result<QueuePair> {
        let slots = Box::new(Slots(std::array::from_fn(|_| UnsafeCell::default())));
        let device = &completions.device;
        let range = (slots.0.as_ptr() as u64, size_of::<Slots>() as u64);
        // SAFETY: the slots outlive the registration, and each is read only between its completion and its next post.
        let registration = unsafe { device.register(range, None, Access::Local) }?;
        // Stray packets of an earlier connection with the same number then do not pass for this one's.
        let first_packet = getrandom::u32().map_err(|error| io::Error::other(error.to_string()))? >> 8;
        let mut shape = ffi::ibv_qp_init_attr {
            send_cq: completions.queue.get(),
            recv_cq: completions.queue.get(),
            cap: ffi::ibv_qp_cap {
                max_send_wr: requests as u32,
                max_recv_wr: messages as u32,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: size_of::<Message>() as u32,
            },
            qp_type: ffi::ibv_qp_type::IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: the domain and the completion queue outlive the pair.
        let pair =
            Handle::new(unsafe { ffi::ibv_create_qp(device.domain.0.get(), &raw mut shape) }, "make a queue pair")?;
        // SAFETY: the pair is live.
        let number = unsafe { (*pair.get()).qp_num };
        let pair = QueuePair { pair, name, number, first_packet, port, fabric, registration, slots, completions };
        let attributes = ffi::ibv_qp_attr {
            qp_state: State::IBV_QPS_INIT,
            port_num: port,
            pkey_index: fabric.pkey_index,
            qp_access_flags: ffi::ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0,
            ..Default::default()
        };
        pair.modify(attributes, Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS).map_err(
            |error| io::Error::other(format!("{error}, with the partition key at index {}", fabric.pkey_index)),
        )?;
        (0..messages).try_for_each(|slot| pair.listen(slot)).map(|()| pair)
    }

    /// This may take a second.
    pub(crate) fn connect(&self, route: &Route) -> io::Result<()> {
        let Fabric { traffic_class, service_level: sl, timeout, .. } = self.fabric;
        let mut address = ffi::ibv_ah_attr { dlid: route.lid, sl, port_num: self.port, ..Default::default() };
        if let Some((sgid_index, raw)) = route.global {
            let dgid = ffi::ibv_gid { raw };
            address.grh =
                ffi::ibv_global_route { dgid, sgid_index, hop_limit: HOP_LIMIT, traffic_class, flow_label: 0 };
            address.is_global = 1;
        }
        let attributes = ffi::ibv_qp_attr {
            qp_state: State::IBV_QPS_RTR,
            ah_attr: address,
            path_mtu: route.mtu,
            dest_qp_num: route.number,
            rq_psn: route.first_packet,
            sq_psn: self.first_packet,
            timeout: exponent_for(timeout),
            retry_cnt: RETRIES,
            // Credits see to it that a message always finds a slot, so `rnr_retry` stays at none.
            ..Default::default()
        };
        let to_receive = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        self.modify(attributes, to_receive | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER)?;
        let to_send = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let attributes = ffi::ibv_qp_attr { qp_state: State::IBV_QPS_RTS, ..attributes };
        self.modify(attributes, to_send | Mask::IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// Ends its traffic. Unlike a drop, this leaves its completions to be taken.
    pub(crate) fn halt(&self) {
        // Only a device that has died refuses, and that has no traffic either.
        let _ = self.modify(ffi::ibv_qp_attr { qp_state: State::IBV_QPS_ERR, ..Default::default() }, Mask(0));
    }

    /// Does all that a drop does, but for freeing it.
    pub(crate) fn reset(&self) -> io::Result<()> {
        self.modify(ffi::ibv_qp_attr { qp_state: State::IBV_QPS_RESET, ..Default::default() }, Mask(0))
    }

    fn modify(&self, mut attributes: ffi::ibv_qp_attr, mask: Mask) -> io::Result<()> {
        let Mask(mask) = mask | Mask::IBV_QP_STATE;
        // SAFETY: the pair is live, and it reads one structure.
        check(unsafe { ffi::ibv_modify_qp(self.pair.get(), &raw mut attributes, mask as i32) }, "connect a queue pair")
    }

    /// Takes the message that a completion has announced in `slot`, and frees that for another.
    pub(crate) fn take(&self, slot: usize) -> (Message, io::Result<()>) {
        // SAFETY: the NIC has finished with the slot.
        (unsafe { self.slots.0[slot].get().read_volatile() }, self.listen(slot))
    }

    fn listen(&self, slot: usize) -> io::Result<()> {
        let addr = self.slots.0[slot].get() as u64;
        let length = size_of::<Message>() as u32;
        let mut piece = ffi::ibv_sge { addr, length, lkey: self.registration.local_key };
        let wr_id = u64::from(self.name) << 32 | RECEIVES | slot as u64;
        let mut request = ffi::ibv_recv_wr { wr_id, next: null_mut(), sg_list: &raw mut piece, num_sge: 1 };
        let mut refused = null_mut();
        // SAFETY: the context is open, the pair is live, and the slot outlives it.
        let status = unsafe {
            let post =
                (*self.completions.device.context.handle.get()).ops.post_recv.ok_or_else(|| missing("receive"))?;
            post(self.pair.get(), &raw mut request, &raw mut refused)
        };
        check(status, "post a receive")
    }

    /// Posts all `requests` with one ring of the doorbell. The NIC checks each address against its registration.
    pub(crate) fn post(&self, requests: &[Request]) -> io::Result<()> {
        let mut chain: Vec<_> = requests.iter().map(|request| self.translate(request)).collect();
        let mut first = null_mut();
        let mut refused = null_mut();
        for (request, piece) in chain.iter_mut().rev() {
            request.next = first;
            request.sg_list = &raw mut *piece;
            first = &raw mut *request;
        }
        // SAFETY: the context is open, the pair is live, and the call copies the chain and its messages.
        let status = unsafe {
            let post = (*self.completions.device.context.handle.get()).ops.post_send.ok_or_else(|| missing("send"))?;
            post(self.pair.get(), first, &raw mut refused)
        };
        check(status, "post a send")
    }

    fn translate(&self, request: &Request) -> (ffi::ibv_send_wr, ffi::ibv_sge) {
        let mut work = ffi::ibv_send_wr::default();
        let (piece, tag) = match *request {
            Request::Write { source: (addr, lkey), target: (remote_addr, rkey), bytes, tag } => {
                work.opcode = Opcode::IBV_WR_RDMA_WRITE;
                work.wr.rdma.remote_addr = remote_addr;
                work.wr.rdma.rkey = rkey;
                (ffi::ibv_sge { addr, length: bytes, lkey }, tag)
            }
            Request::Send { ref message, tag } => {
                work.opcode = Opcode::IBV_WR_SEND;
                work.send_flags = Flags::IBV_SEND_INLINE.0;
                (ffi::ibv_sge { addr: message.as_ptr() as u64, length: size_of::<Message>() as u32, lkey: 0 }, tag)
            }
        };
        // To some devices a piece of no length is one of 2 GiB.
        work.num_sge = (piece.length > 0).into();
        work.wr_id = u64::from(self.name) << 32 | u64::from(tag.unwrap_or(0));
        work.send_flags |= tag.map_or(0, |_| Flags::IBV_SEND_SIGNALED.0);
        (work, piece)
    }
}

/// Each try waits for 4.096 µs times two to this power. Zero would mean for ever.
fn exponent_for(timeout: Duration) -> u8 {
    (timeout.as_secs_f64() / f64::from(RETRIES + 1) / 4.096e-6).log2().round().clamp(1.0, 31.0) as u8
}

/// After this the NIC reads and writes nothing more for it. Its completions that were not yet taken may be lost.
impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and its events were all acknowledged. This fails only in a multicast group.
        unsafe { ffi::ibv_destroy_qp(self.pair.get()) };
    }
}

#[test]
fn a_timeout_becomes_the_nearest_that_a_device_has() {
    let timeouts = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(30), Duration::MAX];
    assert_eq!(timeouts.map(exponent_for), [1, 14, 20, 31]);
}
