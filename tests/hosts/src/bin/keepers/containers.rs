//! One of each container that sigdump reads.
#![allow(dead_code)]

use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use bytes::{Bytes, BytesMut};
use futures_util::stream::FuturesUnordered;

use super::{Event, SECRET, event, events, measured};

const ITEMS: usize = 5000;

trait Store: Send {}
impl Store for Vec<Event> {}

struct Tree {
    label: String,
    children: Vec<Tree>,
}

fn tree(depth: u32) -> Tree {
    Tree {
        label: SECRET.repeat(20),
        children: (0..4).take_while(|_| depth > 0).map(|_| tree(depth - 1)).collect(),
    }
}

fn pairs() -> impl Iterator<Item = (String, Event)> {
    (0..ITEMS).map(|number| (format!("{SECRET} {number}"), event(number)))
}

/// Fills a channel. Its sender is forgotten, so that it stays open.
fn queue<S, R>((mut sender, receiver): (S, R), send: impl Fn(&mut S, Event) -> bool) -> R {
    assert!((0..ITEMS).all(|number| send(&mut sender, event(number))));
    std::mem::forget(sender);
    receiver
}

macro_rules! kept {
    ($($field:ident: $kind:ty = $value:expr,)*) => {
        struct Kept {
            $($field: $kind,)*
        }

        fn kept() -> Kept {
            Kept { $($field: measured(concat!("Kept.", stringify!($field)), || $value),)* }
        }
    };
}

kept! {
    vec: Vec<Event> = events(ITEMS),
    deque: VecDeque<Event> = events(ITEMS).into(),
    list: LinkedList<Event> = events(ITEMS).into_iter().collect(),
    heap: BinaryHeap<String> = pairs().map(|(_, event)| event.body).collect(),
    hash_map: HashMap<String, Event> = pairs().collect(),
    hash_set: HashSet<Box<str>> = pairs().map(|(key, event)| (key + &event.body).into()).collect(),
    btree_map: BTreeMap<String, Event> = pairs().fold(BTreeMap::new(), |mut map, (key, event)| (map.insert(key, event), map).1),
    numbers: BTreeMap<u64, u64> = (0..100_000).map(|number| (number, number)).collect(),
    emptied: HashMap<u64, u64> = HashMap::with_capacity(100_000),
    nested: HashMap<u8, Vec<Event>> = (0..4).map(|key| (key, events(ITEMS))).collect(),
    recursive: Tree = tree(7),
    boxed_dyn: Vec<Box<dyn Store>> = (0..ITEMS).map(|_| Box::new(events(2)) as _).collect(),
    locked_dyn: Arc<Mutex<dyn Store>> = Arc::new(Mutex::new(events(ITEMS))),
    shared_text: Vec<Arc<str>> = pairs().map(|(_, event)| event.body.into()).collect(),
    shared_twice: [Vec<Arc<Event>>; 2] = {
        let all = Vec::from_iter(events(ITEMS).into_iter().map(Arc::new));
        [all.clone(), all]
    },
    shared_by_all: Vec<Arc<Vec<Event>>> = vec![Arc::new(events(ITEMS)); ITEMS],
    weak: Vec<Weak<[u8; 500]>> = (0..ITEMS).map(|_| Arc::downgrade(&Arc::new([1; 500]))).collect(),
    index_map: indexmap::IndexMap<String, Event> = pairs().collect(),
    dash_map: dashmap::DashMap<String, Event> = pairs().collect(),
    slab: slab::Slab<Event> = events(ITEMS).into_iter().enumerate().collect(),
    small_vec: Vec<smallvec::SmallVec<[Event; 2]>> = (0..ITEMS).map(|number| events(1 + number % 4).into_iter().collect()).collect(),
    swapped: arc_swap::ArcSwap<Vec<Event>> = arc_swap::ArcSwap::from_pointee(events(ITEMS)),
    json: serde_json::Value = pairs().map(|(key, event)| (key, serde_json::json!({ "a": [event.body, 1], "b": {} }))).collect(),
    lru: lru::LruCache<String, Event> = {
        let mut cache = lru::LruCache::new(ITEMS.try_into().unwrap());
        pairs().for_each(|(key, event)| _ = cache.put(key, event));
        cache
    },
    moka: moka::sync::Cache<String, Arc<Event>> = {
        let cache = moka::sync::Cache::new(2 * ITEMS as u64);
        pairs().for_each(|(key, event)| cache.insert(key, Arc::new(event)));
        cache.run_pending_tasks();
        cache
    },
    whole_bytes: Vec<Bytes> = pairs().map(|(_, event)| event.body.into()).collect(),
    pinning_bytes: Vec<Bytes> = (0..ITEMS).map(|_| Bytes::from(vec![1; 2000]).slice(100..110)).collect(),
    split_bytes: Vec<Bytes> = (0..ITEMS).map(|_| BytesMut::from(&[1; 2000][..]).split_to(10).freeze()).collect(),
    two_slices: Vec<[Bytes; 2]> = (0..ITEMS).map(|_| Bytes::from(vec![1; 500])).map(|it| [it.slice(..100), it.slice(100..)]).collect(),
    one_buffer: Vec<Bytes> = {
        let buffer = Bytes::from(vec![1; 4 << 20]);
        (0..ITEMS).map(|at| buffer.slice(at..at + 10)).collect()
    },
    bytes_mut: Vec<BytesMut> = (0..ITEMS).map(|_| BytesMut::with_capacity(1000)).collect(),
    tokio_channel: tokio::sync::mpsc::UnboundedReceiver<Event> = queue(tokio::sync::mpsc::unbounded_channel(), |to, it| to.send(it).is_ok()),
    std_channel: std::sync::mpsc::Receiver<Event> = queue(std::sync::mpsc::channel(), |to, it| to.send(it).is_ok()),
    std_bounded: std::sync::mpsc::Receiver<Event> = queue(std::sync::mpsc::sync_channel(ITEMS), |to, it| to.send(it).is_ok()),
    crossbeam: crossbeam_channel::Receiver<Event> = queue(crossbeam_channel::unbounded(), |to, it| to.send(it).is_ok()),
    crossbeam_bounded: crossbeam_channel::Receiver<Event> = queue(crossbeam_channel::bounded(3 * ITEMS), |to, it| to.send(it).is_ok()),
    closed: std::sync::mpsc::Receiver<Event> = {
        let (sender, receiver) = std::sync::mpsc::sync_channel(ITEMS);
        events(ITEMS).into_iter().for_each(|event| sender.send(event).unwrap());
        drop(sender);
        receiver.iter().count();
        receiver
    },
    flume: flume::Receiver<Event> = queue(flume::unbounded(), |to, it| to.send(it).is_ok()),
    futures_channel: futures_channel::mpsc::UnboundedReceiver<Event> = queue(futures_channel::mpsc::unbounded(), |to, it| to.unbounded_send(it).is_ok()),
    unordered: FuturesUnordered<std::future::Ready<Event>> = events(ITEMS).into_iter().map(std::future::ready).collect(),
}

static KEPT: OnceLock<Mutex<Kept>> = OnceLock::new();

pub fn fill() {
    std::hint::black_box(KEPT.get_or_init(|| Mutex::new(kept())));
}
