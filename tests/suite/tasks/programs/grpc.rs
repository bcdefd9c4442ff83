//! A gRPC call whose handler hangs, and the client that waits for it. It is built by `slow.rs`.

use std::convert::Infallible;
use std::task::{Context, Poll};

use tokio::sync::Mutex;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, NamedService, UnaryService};
use tonic::transport::{Endpoint, Server, server::TcpIncoming};
use tonic::{Request, Response, Status, body::Body};
use tonic_prost::ProstCodec;

static STOCK: Mutex<u32> = Mutex::const_new(0);

#[tonic::async_trait]
trait Orders {
    async fn reserve(&self, request: Request<()>) -> Result<Response<()>, Status>;
}

#[derive(Clone)]
struct Shop;

#[tonic::async_trait]
impl Orders for Shop {
    async fn reserve(&self, _: Request<()>) -> Result<Response<()>, Status> {
        println!("ready");
        *STOCK.lock().await += 1; // at reserve
        Ok(Response::new(()))
    }
}

// The next three are what tonic's generator would write for one method.
impl UnaryService<()> for Shop {
    type Response = ();
    type Future = BoxFuture<Response<()>, Status>;

    fn call(&mut self, request: Request<()>) -> Self::Future {
        Box::pin(async move { Shop.reserve(request).await })
    }
}

impl Service<http::Request<Body>> for Shop {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(async move { Ok(Grpc::new(ProstCodec::default()).unary(Shop, request).await) })
    }
}

impl NamedService for Shop {
    const NAME: &str = "shop.Orders";
}

async fn order(url: String) {
    let mut client = tonic::client::Grpc::new(Endpoint::new(url).unwrap().connect().await.unwrap());
    client.ready().await.unwrap();
    let (path, codec) = ("/shop.Orders/Reserve".parse().unwrap(), ProstCodec::<(), ()>::default());
    client.unary(Request::new(()), path, codec).await.unwrap(); // at order
}

#[tokio::main]
async fn main() {
    let _held = STOCK.lock().await;
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    tokio::spawn(order(format!("http://{}", incoming.local_addr().unwrap())));
    Server::builder().add_service(Shop).serve_with_incoming(incoming).await.unwrap(); // at main
}
