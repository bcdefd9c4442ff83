//! Hangs on peers.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::channels::{Question, ask};
use super::pools::{App, app, order};
use super::{leak, spawn};

/// The kernel accepts its connections, and nobody reads them.
pub fn deaf_peer() -> SocketAddr {
    leak(std::net::TcpListener::bind("127.0.0.1:0").unwrap()).local_addr().unwrap()
}

pub async fn plant(name: &str) -> bool {
    match name {
        "silent-peer" => {
            let (app, payments) = (app().await, deaf_peer());
            spawn(4, || refund(app.clone(), payments)).await;
            spawn(20, || order(app.clone())).await;
        }
        "many-callers" => {
            let payments = deaf_peer();
            spawn(12, || call_payments(payments)).await;
        }
        "multiplexed" => {
            let (requests, to_send) = mpsc::unbounded_channel();
            let (reader, writer) = TcpStream::connect(deaf_peer()).await.unwrap().into_split();
            tokio::spawn(drive_connection(Box::new(reader), writer, to_send));
            spawn(12, || ask(requests.clone())).await;
        }
        "backlog" => {
            let (orders, to_charge) = mpsc::unbounded_channel();
            (0..8).for_each(|_| orders.send(()).unwrap());
            tokio::spawn(charge_orders(to_charge, deaf_peer()));
            leak(orders);
        }
        "deaf-peer" => spawn(1, || upload(deaf_peer())).await,
        _ => return false,
    }
    true
}

pub async fn call_payments(address: SocketAddr) {
    let mut connection = TcpStream::connect(address).await.unwrap();
    connection.write_all(b"pay").await.unwrap();
    connection.read_u8().await.unwrap();
}

async fn refund(app: Arc<App>, payments: SocketAddr) {
    let _connection = app.pool.get().await.unwrap();
    call_payments(payments).await;
}

/// As clients do, it has its socket behind a trait, and the senders of the replies in a queue.
async fn drive_connection(
    mut reader: Box<dyn AsyncRead + Send + Unpin>,
    mut writer: tokio::net::tcp::OwnedWriteHalf,
    mut requests: mpsc::UnboundedReceiver<Question>,
) {
    let mut in_flight = VecDeque::<Question>::new();
    loop {
        tokio::select! {
            Some(request) = requests.recv() => {
                in_flight.push_back(request);
                writer.write_all(b"?").await.unwrap();
            }
            Ok(answer) = reader.read_u64() => in_flight.pop_front().unwrap().send(answer).unwrap(),
        }
    }
}

async fn upload(address: SocketAddr) {
    let (mut connection, block) = (TcpStream::connect(address).await.unwrap(), vec![0; 1 << 20]);
    loop {
        connection.write_all(&block).await.unwrap();
    }
}

async fn charge_orders(mut orders: mpsc::UnboundedReceiver<()>, payments: SocketAddr) {
    while orders.recv().await.is_some() {
        call_payments(payments).await;
    }
}
