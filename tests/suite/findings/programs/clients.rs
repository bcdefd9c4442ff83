//! Real clients whose servers stop answering: `clients NAME`. The servers are threads that say just enough.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use deadpool_redis::redis;
use sqlx_core::pool::PoolOptions;
use sqlx_postgres::{PgPool, Postgres};

struct App {
    cache: deadpool_redis::Pool,
    database: PgPool,
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    let name = std::env::args().nth(1).unwrap();
    let mut config = deadpool_redis::Config::from_url(format!("redis://{}", server(speak_redis)));
    config.pool = Some(deadpool_redis::PoolConfig::new(4));
    let options = PoolOptions::<Postgres>::new().max_connections(4).acquire_timeout(Duration::from_secs(3600));
    let app = Arc::new(App {
        cache: config.create_pool(Some(deadpool_redis::Runtime::Tokio1)).unwrap(),
        database: options.connect_lazy(&format!("postgres://shop@{}/shop?sslmode=disable", server(speak_postgres))).unwrap(),
    });
    let (deaf, flaky, web) = (server(|_| ()), server(break_off_a_body), web_server().await);
    let (plain, multiplexed) = (reqwest::Client::new(), reqwest::Client::builder().http2_prior_knowledge().build().unwrap());
    for _ in 0..12 {
        match &*name {
            "redis" => drop(tokio::spawn(count_order(app.clone()))),
            "sqlx" => drop(tokio::spawn(load_order(app.clone()))),
            "http1" => drop(tokio::spawn(fetch(plain.clone(), format!("http://{deaf}/")))),
            "http2" => drop(tokio::spawn(fetch(multiplexed.clone(), format!("http://{web}/never")))),
            "tls" => drop(tokio::spawn(fetch(plain.clone(), format!("https://{deaf}/")))),
            "body" => drop(tokio::spawn(fetch(plain.clone(), format!("http://{flaky}/")))),
            // These leave idle connections behind.
            _ => _ = tokio::join!(fetch(plain.clone(), format!("http://{web}/")), fetch(multiplexed.clone(), format!("http://{web}/"))),
        }
    }
    println!("ready");
    std::future::pending().await
}

async fn count_order(app: Arc<App>) {
    let mut connection = app.cache.get().await.unwrap();
    redis::cmd("INCR").arg("orders").query_async::<u64>(&mut connection).await.unwrap();
}

async fn load_order(app: Arc<App>) {
    sqlx_core::query::query::<Postgres>("select 1").execute(&app.database).await.unwrap();
}

async fn fetch(client: reqwest::Client, url: String) {
    client.get(url).send().await.unwrap().text().await.unwrap();
}

async fn web_server() -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let routes = axum::Router::new().route("/", get(|| async { "ok" })).route("/never", get(std::future::pending::<()>));
    (listener.local_addr().unwrap(), tokio::spawn(async { axum::serve(listener, routes).await })).0
}

/// Each connection stays open after `greet` has returned.
fn server(greet: fn(&mut TcpStream)) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            std::thread::spawn(move || (greet(&mut connection), std::mem::forget(connection)));
        }
    });
    address
}

/// Answers each command until the first `INCR`.
fn speak_redis(connection: &mut TcpStream) {
    let mut buffer = [0; 1024];
    while let Ok(length @ 1..) = connection.read(&mut buffer) {
        let commands = String::from_utf8_lossy(&buffer[..length]);
        if commands.contains("INCR") {
            return;
        }
        connection.write_all("+OK\r\n".repeat(commands.matches('*').count()).as_bytes()).unwrap();
    }
}

/// Lets the client in: `AuthenticationOk` and `ReadyForQuery`.
fn speak_postgres(connection: &mut TcpStream) {
    assert!(connection.read(&mut [0; 1024]).unwrap() > 0);
    connection.write_all(b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I").unwrap();
}

fn break_off_a_body(connection: &mut TcpStream) {
    assert!(connection.read(&mut [0; 1024]).unwrap() > 0);
    connection.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\na part").unwrap();
}
