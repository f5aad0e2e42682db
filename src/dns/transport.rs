//! Carrying questions and answers over UDP and TCP.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::answer::Authority;
use super::response::{Response, Transport};
use crate::app::PublicView;

const MOST_THREADS: usize = 4;
const MOST_CONNECTIONS: usize = 512;
/// For a whole question and its answer, so that trickling bytes does not keep a connection open.
const IDLE: Duration = Duration::from_secs(10);
const LARGEST_QUESTION: usize = 4096;
const PORT_ATTEMPTS: usize = 20;

/// Both sockets on one port.
pub async fn bind(listen: &str) -> io::Result<(UdpSocket, TcpListener)> {
    let address = tokio::net::lookup_host(listen).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    // The port that the system picks for TCP may be taken for UDP.
    let mut attempts = if address.port() == 0 { PORT_ATTEMPTS } else { 1 };
    loop {
        let tcp = TcpListener::bind(address).await?;
        attempts -= 1;
        match UdpSocket::bind(tcp.local_addr()?) {
            Err(_) if attempts > 0 => {}
            udp => return Ok((udp?, tcp)),
        }
    }
}

/// An answer never waits, so blocking threads serve it with two system calls and no scheduler.
pub fn serve_udp(socket: UdpSocket, authority: &Arc<Authority>) -> io::Result<()> {
    let socket = Arc::new(socket);
    for _ in 0..std::thread::available_parallelism()?.get().min(MOST_THREADS) {
        let (socket, authority) = (socket.clone(), authority.clone());
        std::thread::Builder::new().name("dns".into()).spawn(move || {
            let _vital = crate::tasks::Vital("DNS over UDP");
            let (mut packet, mut response) = ([0; LARGEST_QUESTION], Response::new(Transport::Udp));
            loop {
                // An error concerns one packet or one peer.
                if let Ok((length, peer)) = socket.recv_from(&mut packet)
                    && let Some(answer) =
                        authority.answer(&packet[..length], &mut response, &authority.catalog.quick())
                    && !(answer.is_over_budget && hand_over(&socket, &authority, &packet[..length], peer))
                {
                    socket.send_to(answer.packet, peer).ok();
                }
            }
        })?;
    }
    Ok(())
}

/// Has the pool answer a question that takes too long for a DNS thread. Returns false if the pool is full.
fn hand_over(socket: &Arc<UdpSocket>, authority: &Arc<Authority>, packet: &[u8], peer: SocketAddr) -> bool {
    let (socket, answer) = (socket.clone(), at_any_cost(authority, packet, Transport::Udp));
    authority
        .catalog
        .spawn_thorough(move |agents| drop(answer(agents).map(|answer| socket.send_to(&answer, peer))))
        .is_ok()
}

/// The pool's job for one question.
fn at_any_cost(
    authority: &Arc<Authority>,
    packet: &[u8],
    transport: Transport,
) -> impl FnOnce(&PublicView) -> Option<Vec<u8>> + use<> {
    let (authority, packet) = (authority.clone(), packet.to_vec());
    move |agents| Some(authority.answer(&packet, &mut Response::new(transport), agents)?.packet.to_vec())
}

pub async fn serve_tcp(listener: TcpListener, authority: Arc<Authority>) {
    let mut open: VecDeque<JoinHandle<io::Result<()>>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        if open.len() == MOST_CONNECTIONS {
            open.retain(|connection| !connection.is_finished());
        }
        // The oldest makes room, so that idle connections never lock a caller out.
        if open.len() == MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::spawn(converse(stream, authority.clone())));
    }
}

async fn converse(stream: TcpStream, authority: Arc<Authority>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::with_capacity(512, stream);
    let (mut packet, mut response) = (Vec::new(), Response::new(Transport::Tcp));
    loop {
        let exchange = async {
            packet.resize(stream.read_u16().await?.into(), 0);
            stream.read_exact(&mut packet).await?;
            let quick = authority
                .answer(&packet, &mut response, &authority.catalog.quick())
                .ok_or(io::ErrorKind::InvalidData)?;
            let mut thorough = None;
            if quick.is_over_budget {
                thorough = authority
                    .catalog
                    .thorough(at_any_cost(&authority, &packet, Transport::Tcp))
                    .await
                    .ok()
                    .flatten();
            }
            let answer = thorough.as_deref().unwrap_or(quick.packet);
            stream.write_all(&[&(answer.len() as u16).to_be_bytes(), answer].concat()).await
        };
        tokio::time::timeout(IDLE, exchange).await??;
    }
}
