//! Hangs on channels and replies.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::{SinkExt, StreamExt};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::{for_good, leak, settle, spawn};

pub type Question = oneshot::Sender<u64>;

struct Post {
    letters: mpsc::Sender<String>,
    letters_in: Mutex<mpsc::Receiver<String>>,
    audit_in: Mutex<mpsc::UnboundedReceiver<String>>,
}

pub async fn plant(name: &str) -> bool {
    match name {
        "full-channel" => {
            let (sender, receiver) = mpsc::channel(4);
            tokio::spawn(write_slowly(receiver));
            spawn(9, || enqueue(sender.clone())).await;
        }
        "receiver-of-thread" => {
            let (sender, receiver) = mpsc::channel(4);
            std::thread::spawn(move || write_to_disk(receiver));
            sender.send(0).await.unwrap();
            drop(sender.reserve_many(4).await);
            spawn(9, || enqueue(sender.clone())).await;
        }
        "abandoned-sender" => {
            let ((sender, mut receiver), (go_on, may_go_on)) = (mpsc::channel(1), oneshot::channel());
            sender.send(0).await.unwrap();
            tokio::spawn(abandon_a_sender(sender, may_go_on));
            settle().await;
            go_on.send(()).unwrap();
            settle().await;
            tokio::spawn(async move { while receiver.recv().await.is_some() {} });
        }
        "futures-channel" => {
            let (sender, receiver) = futures_channel::mpsc::channel(1);
            tokio::spawn(drain_slowly(receiver));
            spawn(3, || feed(sender.clone())).await;
        }
        "flume" => {
            let (sender, receiver) = flume::bounded(2);
            tokio::spawn(ship_slowly(receiver));
            spawn(7, || pack(sender.clone())).await;
        }
        "lost-wake-up" => {
            let flushed = leak(std::sync::Mutex::new(None));
            spawn(3, || commit(flushed)).await;
            spawn(2, std::future::pending::<()>).await;
        }
        "mailbox" => {
            let (mailbox, questions) = mpsc::unbounded_channel();
            tokio::spawn(answer_slowly(questions));
            // More than fit into one block of the channel.
            spawn(100, || ask(mailbox.clone())).await;
        }
        "actors" => {
            let ((to_stock, stock), (to_billing, billing)) =
                (mpsc::unbounded_channel(), mpsc::unbounded_channel());
            tokio::spawn(stock_actor(stock, to_billing));
            tokio::spawn(billing_actor(billing, to_stock.clone()));
            spawn(4, || ask(to_stock.clone())).await;
        }
        "consumer-died" => {
            let ((letters, letters_in), (audit, audit_in)) = (mpsc::channel(2), mpsc::unbounded_channel());
            let post = Arc::new(Post { letters, letters_in: letters_in.into(), audit_in: audit_in.into() });
            post.letters.send("poison".to_owned()).await.unwrap();
            tokio::spawn(mailer(post.clone())).await.unwrap_err();
            // This later panic has nothing to do with the hang.
            audit.send("poison".to_owned()).unwrap();
            tokio::spawn(auditor(post.clone())).await.unwrap_err();
            spawn(8, || sign_up(post.clone())).await;
        }
        _ => return false,
    }
    true
}

async fn enqueue(jobs: mpsc::Sender<u64>) {
    jobs.send(1).await.unwrap();
}

/// The only room in the channel goes to the first future, which is no longer polled.
async fn abandon_a_sender(jobs: mpsc::Sender<u64>, may_go_on: oneshot::Receiver<()>) {
    let mut first = Box::pin(enqueue(jobs.clone()));
    tokio::select! {
        () = &mut first => {}
        _ = may_go_on => jobs.send(2).await.unwrap(),
    }
}

async fn write_slowly(mut jobs: mpsc::Receiver<u64>) {
    while jobs.recv().await.is_some() {
        for_good().await;
    }
}

async fn feed(mut jobs: futures_channel::mpsc::Sender<u64>) {
    loop {
        jobs.send(1).await.unwrap();
    }
}

async fn drain_slowly(mut jobs: futures_channel::mpsc::Receiver<u64>) {
    while jobs.next().await.is_some() {
        for_good().await;
    }
}

async fn pack(parcels: flume::Sender<u64>) {
    parcels.send_async(1).await.unwrap();
}

async fn ship_slowly(parcels: flume::Receiver<u64>) {
    while parcels.recv_async().await.is_ok() {
        for_good().await;
    }
}

pub async fn ask(mailbox: mpsc::UnboundedSender<Question>) -> u64 {
    let (question, answer) = oneshot::channel();
    mailbox.send(question).unwrap();
    answer.await.unwrap()
}

async fn answer_slowly(mut questions: mpsc::UnboundedReceiver<Question>) {
    while let Some(question) = questions.recv().await {
        for_good().await;
        _ = question.send(1);
    }
}

async fn stock_actor(
    mut questions: mpsc::UnboundedReceiver<Question>,
    billing: mpsc::UnboundedSender<Question>,
) {
    while let Some(question) = questions.recv().await {
        _ = question.send(ask(billing.clone()).await + 1);
    }
}

async fn billing_actor(
    mut questions: mpsc::UnboundedReceiver<Question>,
    stock: mpsc::UnboundedSender<Question>,
) {
    while let Some(question) = questions.recv().await {
        _ = question.send(ask(stock.clone()).await + 2);
    }
}

async fn sign_up(post: Arc<Post>) {
    post.letters.send("welcome".to_owned()).await.unwrap();
}

async fn mailer(post: Arc<Post>) {
    let mut letters = post.letters_in.lock().await;
    while let Some(letter) = letters.recv().await {
        assert!(letter != "poison", "a secret address");
    }
}

async fn auditor(post: Arc<Post>) {
    let mut records = post.audit_in.lock().await;
    while let Some(record) = records.recv().await {
        assert!(record != "poison", "a secret record");
    }
}

/// It has room for one waker, so each task takes the place of the one before.
struct Flushed<'a>(&'a std::sync::Mutex<Option<Waker>>);

impl Future for Flushed<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        *self.0.lock().unwrap() = Some(context.waker().clone());
        Poll::Pending
    }
}

async fn commit(flushed: &std::sync::Mutex<Option<Waker>>) {
    Flushed(flushed).await;
}

#[inline(never)]
fn write_to_disk(mut jobs: mpsc::Receiver<u64>) {
    while jobs.blocking_recv().is_some() {
        std::thread::sleep(std::time::Duration::from_secs(3600));
    }
}
