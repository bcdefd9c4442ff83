//! What the `pyroscope` crate takes to set a tag and take it off again, in nanoseconds.
//!
//! Its `tag_wrapper` makes these calls. The backend is used alone, so that no server is needed.

use pyroscope::ThreadId;
use pyroscope::backend::{BackendConfig, PprofConfig, Tag, ThreadTag, pprof_backend};
use sigdump_benches::{median, seconds};

const ROUNDS: u32 = 50;

fn main() {
    let backend = pprof_backend(PprofConfig::default(), BackendConfig::default()).initialize().unwrap();
    let tag = || ThreadTag::new(ThreadId::pthread_self(), Tag::new("tenant".to_owned(), "acme".to_owned()));
    let round = || backend.add_tag(tag()).and_then(|()| backend.remove_tag(tag())).unwrap();
    let taken = median((0..ROUNDS).map(|_| seconds(round)));
    println!("{}", serde_json::json!({ "tag": taken * 1e9 }));
}
