// SPDX-License-Identifier: Apache-2.0
//! An inference server on tokio. Rank 0 takes requests by TCP, and the other ranks are workers that each hold a part of the
//! model. One thread runs them all, and some clients too, since every wait for a call is an `await`.
#![forbid(unsafe_code)]

mod placement;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quoit::{Communicator, Config, Error, Group, Op};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

const FRONT_END: usize = 0;
const WORKERS: usize = 3;
const CLIENTS: usize = 4;
const REQUESTS: usize = 5;
/// The model is a square matrix of this size.
const WIDTH: usize = 48;
/// How long a worker may take over a request.
const TIMEOUT: Duration = Duration::from_secs(3);

type Vector = [f32; WIDTH];
type Request = (Vector, oneshot::Sender<Vec<f32>>);

fn main() -> Result<()> {
    let comms = Communicator::local(&placement::spread(1 + WORKERS)?, &Config::default().timeout(TIMEOUT))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(comms))
}

async fn run(mut comms: Vec<Communicator>) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, (requests, queue)) = (listener.local_addr()?, mpsc::channel(CLIENTS));
    let accepting = tokio::spawn(accept(listener, requests));
    let mut ranks = JoinSet::new();
    ranks.spawn(front_end(comms.remove(FRONT_END), queue));
    for comm in comms {
        ranks.spawn(worker(comm));
    }

    let answered = async {
        run_clients(address).await?;
        println!("answered {} requests; now the workers idle for longer than the timeout", CLIENTS * REQUESTS);
        tokio::time::sleep(TIMEOUT + TIMEOUT / 4).await;
        run_clients(address).await
    };
    let answered = answered.await;

    // With no more requests to come the front end leaves, and that ends the workers' receives.
    accepting.abort();
    ranks.join_all().await.into_iter().collect::<Result<()>>().and(answered)?;
    println!("answered as many again; all answers are right, and all workers have ended");
    Ok(())
}

/// Hands each request to all workers, and adds up their parts of the answer.
async fn front_end(comm: Communicator, mut queue: mpsc::Receiver<Request>) -> Result<()> {
    let (mut input, zeroes, mut output) = (comm.buffer(WIDTH)?, comm.buffer(WIDTH)?, comm.buffer(WIDTH)?);
    while let Some((vector, reply)) = queue.recv().await {
        input.copy_from(&vector)?;
        let mut group = Group::new();
        (1..comm.size()).try_for_each(|worker| group.on(&comm).send(&input, worker))?;
        group.end()?;
        comm.reduce(&zeroes, &mut output, Op::Sum, FRONT_END)?;
        comm.completion().await?;
        // A client that has hung up wants no answer.
        let _ = reply.send(output.to_vec()?);
    }
    Ok(())
}

async fn worker(comm: Communicator) -> Result<()> {
    let columns = WIDTH * (comm.rank() - 1) / WORKERS..WIDTH * comm.rank() / WORKERS;
    let mut values = comm.buffer(WIDTH)?;
    loop {
        let arrival = async {
            comm.recv_without_timeout(&mut values, FRONT_END)?;
            comm.completion().await
        };
        match arrival.await {
            Err(Error::PeerLost { rank: FRONT_END, .. }) => return Ok(()),
            outcome => outcome?,
        }
        let part = multiply(&values.to_vec()?, columns.clone());
        values.copy_from(&part)?;
        // This has the usual deadline, so a worker that is stuck gets named.
        comm.reduce_in_place(&mut values, Op::Sum, FRONT_END)?;
    }
}

/// The product of some of the model's columns with `input`. The numbers are small and whole, so every sum is exact.
fn multiply(input: &[f32], columns: Range<usize>) -> Vector {
    let weight = |row: usize, column: usize| ((row * 7 + column * 3) % 11) as f32 - 5.0;
    std::array::from_fn(|row| columns.clone().map(|column| weight(row, column) * input[column]).sum())
}

async fn accept(listener: TcpListener, requests: mpsc::Sender<Request>) -> Result<()> {
    loop {
        tokio::spawn(serve(listener.accept().await?.0, requests.clone()));
    }
}

/// A request is a vector, and so is its answer.
async fn serve(mut socket: TcpStream, requests: mpsc::Sender<Request>) -> Result<()> {
    loop {
        let mut vector = [0.0; WIDTH];
        match socket.read_exact(bytemuck::cast_slice_mut(&mut vector)).await {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
            outcome => outcome?,
        };
        let (reply, answer) = oneshot::channel();
        requests.send((vector, reply)).await?;
        socket.write_all(bytemuck::cast_slice(&answer.await?)).await?;
    }
}

async fn run_clients(server: SocketAddr) -> Result<()> {
    let clients = JoinSet::from_iter((0..CLIENTS).map(|number| client(server, number)));
    clients.join_all().await.into_iter().collect()
}

/// Checks each answer against the whole model.
async fn client(server: SocketAddr, number: usize) -> Result<()> {
    let mut socket = TcpStream::connect(server).await?;
    for request in 0..REQUESTS {
        let input: Vector = std::array::from_fn(|index| ((index * (1 + number) + request) % 17) as f32);
        let mut answer: Vector = [0.0; WIDTH];
        socket.write_all(bytemuck::cast_slice(&input)).await?;
        socket.read_exact(bytemuck::cast_slice_mut(&mut answer)).await.context("the server gave no answer")?;
        ensure!(answer == multiply(&input, 0..WIDTH), "client {number} got a wrong answer to request {request}");
    }
    Ok(())
}
