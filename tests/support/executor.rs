// SPDX-License-Identifier: Apache-2.0
//! The least executor that can await a future.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        // The future may have been given up.
        let _ = self.0.send(());
    }
}

/// A waker, and what gets a message for each of its wakes.
pub fn waker() -> (Waker, mpsc::Receiver<()>) {
    let (bell, wakes) = mpsc::channel();
    (Arc::new(Bell(bell)).into(), wakes)
}

/// Polls again only when it is woken.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let (mut future, (waker, wakes)) = (pin!(future.into_future()), waker());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => wakes.recv().unwrap(),
        }
    }
}
