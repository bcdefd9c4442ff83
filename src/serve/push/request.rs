//! The body of a call to `push.v1.PusherService/Push`.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::labels::SeriesLabels;
use crate::model::Mode;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}

/// Makes the requests of one process.
pub(super) struct RequestEncoder {
    labels: SeriesLabels,
    random: fastrand::Rng,
}

impl RequestEncoder {
    pub(super) fn new(labels: SeriesLabels, random: fastrand::Rng) -> Self {
        Self { labels, random }
    }

    /// One series to a request: series fail one by one, so a retry of several would count some twice.
    pub(super) fn body(&mut self, mode: Mode, pprof: &[u8]) -> io::Result<Vec<u8>> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(pprof)?;
        let sample = RawSample { raw_profile: gzip.finish()?, id: self.uuid() };
        let mut labels = self.labels.clone();
        labels.insert("__name__".to_owned(), series_name(mode).to_owned());
        let labels = labels.into_iter().map(|(name, value)| LabelPair { name, value }).collect();
        Ok(PushRequest { series: vec![RawProfileSeries { labels, samples: vec![sample] }] }.encode_to_vec())
    }

    /// A random UUID of version 4.
    fn uuid(&mut self) -> String {
        let (start, end) = (self.random.u32(..), self.random.u64(..1 << 48));
        let (middle, version, variant) =
            (self.random.u16(..), self.random.u16(0x4000..0x5000), self.random.u16(0x8000..0xc000));
        format!("{start:08x}-{middle:04x}-{version:04x}-{variant:04x}-{end:012x}")
    }
}

/// The names that Pyroscope's pages know.
fn series_name(mode: Mode) -> &'static str {
    match mode {
        Mode::Cpu | Mode::Itimer => "process_cpu",
        Mode::Wall => "wall",
        Mode::Await => "await",
        Mode::Tasks => "tasks",
        Mode::Retained => "retained",
        Mode::Lock => "mutex",
        Mode::Alloc | Mode::Heap => "memory",
    }
}
