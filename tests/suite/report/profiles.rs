//! pprof files whose every figure is known.

use std::collections::HashMap;

use prost::encoding::{bytes, sint64, uint64};

fn numbers(fields: &[(u32, u64)]) -> Vec<u8> {
    let mut message = Vec::new();
    fields.iter().for_each(|(tag, number)| uint64::encode(*tag, number, &mut message));
    message
}

/// Samples of one thread, spread over these steps of 100 ms.
#[derive(Default)]
pub struct Stretch {
    pub steps: std::ops::Range<i64>,
    pub tid: i64,
    pub samples: u64,
}

/// A CPU profile that is being written, with the values `samples` and `cpu`.
#[derive(Default)]
pub struct Pprof {
    file: Vec<u8>,
    strings: HashMap<String, u64>,
    locations: HashMap<String, u64>,
    functions: u64,
}

impl Pprof {
    pub fn new() -> Self {
        let mut pprof = Self::default();
        pprof.string("");
        for (name, unit) in [("samples", "count"), ("cpu", "nanoseconds")] {
            let kind = numbers(&[(1, pprof.string(name)), (2, pprof.string(unit))]);
            bytes::encode(1, &kind, &mut pprof.file);
        }
        pprof
    }

    fn string(&mut self, text: &str) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            bytes::encode(6, &text.as_bytes().to_vec(), &mut self.file);
            next
        })
    }

    /// `function@file:line`, or only a function. Those that were inlined into it follow after `|`.
    fn location(&mut self, frame: &str) -> u64 {
        if let Some(known) = self.locations.get(frame) {
            return *known;
        }
        let id = self.locations.len() as u64 + 1;
        let mut location = numbers(&[(1, id)]);
        for part in frame.rsplit('|') {
            let (name, place) = part.split_once('@').unwrap_or((part, ":0"));
            let (file, line) = place.split_once(':').unwrap();
            self.functions += 1;
            let function = numbers(&[(1, self.functions), (2, self.string(name)), (4, self.string(file))]);
            bytes::encode(5, &function, &mut self.file);
            bytes::encode(4, &numbers(&[(1, self.functions), (2, line.parse().unwrap())]), &mut location);
        }
        bytes::encode(4, &location, &mut self.file);
        *self.locations.entry(frame.to_owned()).or_insert(id)
    }

    /// `stack` has the root first, and `;` between its frames. Each sample is 10 ms.
    pub fn add(&mut self, stack: &str, samples: u64, labels: &[(&str, &str)]) -> &mut Self {
        self.add_at(stack, &[Stretch { samples, ..Stretch::default() }], labels)
    }

    pub fn add_at(&mut self, stack: &str, stretches: &[Stretch], labels: &[(&str, &str)]) -> &mut Self {
        let (samples, mut before) = (stretches.iter().map(|stretch| stretch.samples).sum(), 0);
        let mut sample = numbers(&[(2, samples), (2, samples * 10_000_000)]);
        for Stretch { steps, tid, samples } in stretches.iter().filter(|stretch| !stretch.steps.is_empty()) {
            let change = steps.start - std::mem::replace(&mut before, steps.start);
            let moment = [change, steps.end - steps.start, *tid, *samples as i64 * 10_000_000];
            sint64::encode_packed(1000, &moment, &mut sample);
        }
        uint64::encode_packed(
            1,
            &Vec::from_iter(stack.rsplit(';').map(|frame| self.location(frame))),
            &mut sample,
        );
        for (key, value) in labels {
            bytes::encode(3, &numbers(&[(1, self.string(key)), (2, self.string(value))]), &mut sample);
        }
        bytes::encode(2, &sample, &mut self.file);
        self
    }

    pub fn note(&mut self, text: &str) -> &mut Self {
        uint64::encode(13, &self.string(text), &mut self.file);
        self
    }

    pub fn lasting(&mut self, seconds: u64) -> &mut Self {
        uint64::encode(10, &(seconds * 1_000_000_000), &mut self.file);
        self
    }

    /// From 04:00 UTC on. A reading is its end in milliseconds, thousandths of a core, and bytes of memory.
    pub fn timeline(&mut self, readings: &[[u64; 3]]) -> &mut Self {
        self.timeline_from(0, readings)
    }

    /// From so many seconds after 04:00 UTC on.
    pub fn timeline_from(&mut self, seconds: u64, readings: &[[u64; 3]]) -> &mut Self {
        let millis = readings.last().unwrap()[0];
        let mut timeline = numbers(&[
            (1, (4 * 3600 + seconds) * 1_000_000_000),
            (2, 100_000_000),
            (3, millis.div_ceil(100)),
        ]);
        for [end, cores, memory] in readings {
            bytes::encode(4, &numbers(&[(1, *end), (2, *cores), (3, *memory)]), &mut timeline);
        }
        bytes::encode(31, &timeline, &mut self.file);
        uint64::encode(10, &(millis * 1_000_000), &mut self.file);
        self
    }

    pub fn bytes(&self) -> &[u8] {
        &self.file
    }
}

/// Five minutes of a large service: 100,000 distinct stacks of 36 to 75 frames, among 10,000 functions
/// of which a fifth are its own. Each stack is seen at four times, on 16 threads and for 20 tenants.
pub fn large() -> Pprof {
    let (mut random, mut pprof) = (fastrand::Rng::with_seed(1), Pprof::new());
    let frame = |number: usize, line: usize| match number % 5 {
        0 => {
            format!("shop::module{}::function_number_{number}@/srv/shop/src/module{0}.rs:{line}", number % 90)
        }
        _ => format!(
            "<tokio::module{}::Wrapper<T, S> as core::future::Future>::method_{number}@/c/registry/src/r/tokio-1.0.0/src/m{0}.rs:{line}",
            number % 400
        ),
    };
    let runtime = Vec::from_iter((0..30).map(|depth| frame(5 * depth + 1, 1))).join(";");
    for _ in 0..100_000 {
        // Each function has four calls, of which the first are the likeliest.
        let (mut stack, mut function) = (runtime.clone(), 5 * random.usize(..20));
        for _ in 0..random.usize(5..45) {
            let call = random.usize(..4).min(random.usize(..4)).min(random.usize(..4));
            stack = stack + ";" + &frame(function, 10 + call);
            function = (function * 7919 + call * 104_729 + 13) % 10_000;
        }
        stack = stack + ";" + &frame(random.usize(..10_000), 20 + random.usize(..3));
        let mut steps = [(); 4].map(|()| random.i64(0..3000));
        steps.sort_unstable();
        let stretches =
            steps.map(|step| Stretch { steps: step..step + 1, tid: random.i64(100..116), samples: 1 });
        pprof.add_at(
            &stack,
            &stretches,
            &[("thread", "worker"), ("tenant", &format!("t{}", random.u8(..20)))],
        );
    }
    pprof.timeline(&Vec::from_iter(
        (1..=3000).map(|step| [100 * step, random.u64(12_000..15_000), (500 << 20) + 9000 * step]),
    ));
    pprof
}
