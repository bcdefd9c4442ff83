//! Memory under each kind of root.
#![allow(dead_code)]

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::{Arc, LazyLock, Mutex, mpsc};

use tokio::task::JoinSet;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use super::{Event, TAKEN, TRUTH, event, events, measured};

const ITEMS: usize = 5000;

static PLAIN: Mutex<Vec<Event>> = Mutex::new(Vec::new());
static LAZY: LazyLock<Vec<Event>> = LazyLock::new(|| events(ITEMS));
lazy_static::lazy_static! {
    static ref OLD_LAZY: Vec<Event> = events(ITEMS);
}
thread_local! {
    static EAGER_LOCAL: RefCell<Vec<Event>> = const { RefCell::new(Vec::new()) };
    static LAZY_LOCAL: Vec<Event> = events(ITEMS);
}

struct App {
    shared: Vec<Event>,
}

struct Leaked {
    on_purpose: Vec<Event>,
}

/// Keeps an event with each span, as a formatter keeps its fields.
struct Fields;

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Fields {
    fn on_new_span(&self, _: &tracing::span::Attributes<'_>, id: &tracing::Id, context: Context<'_, S>) {
        context.span(id).unwrap().extensions_mut().insert(event(id.into_u64() as usize % 1000));
    }
}

pub fn fill() {
    *PLAIN.lock().unwrap() = measured("roots::PLAIN", || events(ITEMS));
    measured("roots::LAZY", || black_box(LAZY.len()));
    measured("roots::OLD_LAZY", || black_box(OLD_LAZY.len()));
    measured("roots::LAZY_LOCAL", || LAZY_LOCAL.with(|local| black_box(local.len())));
    let (is_ready, ready) = mpsc::channel();
    let also_ready = is_ready.clone();
    sigdump_hosts::spawn("plain", move || on_a_thread(&also_ready));
    sigdump_hosts::spawn("runtime", move || {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        runtime.block_on(in_block_on(is_ready));
    });
    ready.iter().take(2).count();
}

#[inline(never)]
fn on_a_thread(is_ready: &mpsc::Sender<()>) {
    EAGER_LOCAL.set(measured("roots::EAGER_LOCAL", || events(ITEMS)));
    let mut on_stack = measured("on_a_thread.on_stack", || events(ITEMS));
    // Its address is never taken, so an optimised build has it in a register.
    let mut in_register = measured("on_a_thread.in_register", || Box::new(events(ITEMS)));
    is_ready.send(()).unwrap();
    loop {
        std::thread::sleep(std::time::Duration::from_secs(3600));
        black_box((&mut on_stack, &mut *in_register));
    }
}

async fn settle() {
    for _ in 0..300 {
        tokio::task::yield_now().await;
    }
}

async fn in_block_on(is_ready: mpsc::Sender<()>) {
    let in_future = measured("in_block_on.in_future", || events(ITEMS));
    let app = Arc::new(App { shared: measured("App.shared", || events(ITEMS)) });
    let leaked: &Leaked =
        Box::leak(Box::new(Leaked { on_purpose: measured("Leaked.on_purpose", || events(ITEMS)) }));
    tokio::spawn(refer_to(leaked));
    measured("roots::serve", || {
        (0..ITEMS).for_each(|number| drop(tokio::spawn(serve(Arc::clone(&app), event(number)))))
    });
    drop(app);
    settle().await;

    let before = TAKEN.get();
    let unreaped = JoinSet::from_iter((0..ITEMS).map(|number| async move { event(number) }));
    settle().await;
    TRUTH.lock().unwrap().push(("in_block_on.unreaped", TAKEN.get() - before));

    tokio::task::spawn_blocking(|| {
        loop {
            std::thread::park();
        }
    });
    measured("roots::queue_work", queue_work);

    let subscriber = tracing::Dispatch::new(tracing_subscriber::registry().with(Fields));
    let span = || tracing::dispatcher::with_default(&subscriber, || tracing::info_span!("request"));
    measured("Registry.spans", || (0..ITEMS).for_each(|_| std::mem::forget(span())));

    is_ready.send(()).unwrap();
    std::future::pending::<()>().await;
    black_box((&in_future, &unreaped, &subscriber));
}

async fn serve(app: Arc<App>, request: Event) {
    std::future::pending::<()>().await;
    black_box((&app, &request));
}

async fn refer_to(leaked: &'static Leaked) {
    std::future::pending::<()>().await;
    black_box(leaked);
}

fn queue_work() {
    for work in (0..ITEMS / 10).map(|_| events(10)) {
        tokio::task::spawn_blocking(move || black_box(work).len());
    }
}
