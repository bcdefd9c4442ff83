//! A record here is three words: its number, the version of the walker's tables, and its number again.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::Cell;
use loom::thread::{self, JoinHandle};

use crate::buffers::Buffers;
use crate::sys::fork::GENERATION;

const RECORD_WORDS: usize = 3;

/// loom reports any two uses of `tables` that the lanes' flags have not put in order.
struct Walker {
    tables: Cell<u64>,
    dropped: Arc<AtomicUsize>,
}

impl Drop for Walker {
    fn drop(&mut self) {
        self.tables.set(0);
        self.dropped.fetch_add(1, Relaxed);
    }
}

#[derive(Clone)]
struct Model {
    buffers: Arc<Buffers<Walker>>,
    dropped: Arc<AtomicUsize>,
}

impl Model {
    fn new(lanes: usize, records: usize) -> Self {
        GENERATION.set(1);
        let model = Self { buffers: Arc::new(Buffers::new()), dropped: Arc::default() };
        model.open(lanes, records);
        model
    }

    fn open(&self, lanes: usize, records: usize) {
        let walker = |_| Ok(Walker { tables: Cell::new(1), dropped: Arc::clone(&self.dropped) });
        self.buffers.open((0..lanes).map(walker), records * RECORD_WORDS * 8).unwrap();
    }

    /// What a signal handler does. `midway` runs while its record is half written.
    fn sample_and(&self, number: u64, midway: impl Fn()) {
        self.buffers.append(|walker, free| {
            let [first, tables, last] = free.first_chunk_mut()?;
            (*first, *tables) = (number, walker.tables.get());
            midway();
            walker.tables.set(*tables);
            *last = number;
            Some(RECORD_WORDS)
        });
    }

    fn sample(&self, number: u64) {
        self.sample_and(number, || {});
    }

    fn sample_on_a_thread(&self, numbers: &'static [u64]) -> JoinHandle<()> {
        let model = self.clone();
        thread::spawn(move || numbers.iter().for_each(|number| model.sample(*number)))
    }

    /// Each record's number and tables.
    fn collect(&self, update: impl FnMut(&mut Walker)) -> Vec<(u64, u64)> {
        let mut words = Vec::new();
        self.buffers.empty_into(&mut words, update);
        let (records, []) = words.as_chunks::<RECORD_WORDS>() else { panic!("part of a record: {words:?}") };
        assert!(records.iter().all(|[first, _, last]| first == last), "a torn record: {words:?}");
        records.iter().map(|[number, tables, _]| (*number, *tables)).collect()
    }

    fn numbers(&self) -> Vec<u64> {
        self.collect(|_| {}).into_iter().map(|(number, _)| number).collect()
    }
}

#[test]
fn each_record_is_collected_once_or_counted_as_lost() {
    static SEEN_LOST: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
    loom::model(|| {
        let model = Model::new(2, 1);
        let handlers = [model.sample_on_a_thread(&[1]), model.sample_on_a_thread(&[2])];
        let (mut numbers, mut lost) = (model.numbers(), model.buffers.take_lost());
        handlers.into_iter().for_each(|handler| handler.join().unwrap());
        numbers.extend(model.numbers());
        lost += model.buffers.take_lost();
        assert_eq!(numbers.len() as u64 + lost, 2);
        assert!(matches!(numbers[..], [] | [1 | 2] | [1, 2] | [2, 1]), "{numbers:?}");
        SEEN_LOST[lost as usize].fetch_add(1, Relaxed);
    });
    assert!(SEEN_LOST[..2].iter().all(|orders| orders.load(Relaxed) > 0), "the model never loses a record");
}

#[test]
fn a_full_lane_loses_new_records_and_keeps_the_old() {
    loom::model(|| {
        let model = Model::new(1, 2);
        model.sample(1);
        let handler = model.sample_on_a_thread(&[2, 3]);
        let mut numbers = model.numbers();
        handler.join().unwrap();
        numbers.extend(model.numbers());
        assert_eq!(numbers.len() as u64 + model.buffers.take_lost(), 3);
        assert!(numbers[0] == 1 && numbers.is_sorted_by(|one, next| one < next), "{numbers:?}");
    });
}

#[test]
fn no_record_of_the_old_tables_stays_behind_when_they_change() {
    loom::model(|| {
        let model = Model::new(2, 2);
        let handler = model.sample_on_a_thread(&[1, 2]);
        let before = model.collect(|walker| walker.tables.set(2));
        handler.join().unwrap();
        let after = model.collect(|_| {});
        assert!(before.iter().all(|(_, tables)| *tables == 1), "{before:?}");
        assert!(after.iter().all(|(_, tables)| *tables == 2), "{after:?}");
        assert_eq!((before.len() + after.len()) as u64 + model.buffers.take_lost(), 2);
    });
}

#[test]
fn lanes_are_freed_and_made_anew_under_a_late_signal() {
    loom::model(|| {
        let model = Model::new(2, 1);
        let handler = model.sample_on_a_thread(&[1]);
        model.buffers.close();
        assert_eq!(model.dropped.load(Relaxed), 2);
        model.open(2, 1);
        handler.join().unwrap();
        assert!(matches!(model.collect(|_| {})[..], [] | [(1, 1)]));
    });
}

#[test]
fn a_handler_that_interrupts_the_holder_of_a_lane_does_not_wait() {
    loom::model(|| {
        let model = Model::new(2, 4);
        let other = {
            let model = model.clone();
            thread::spawn(move || model.sample_and(1, || model.sample(2)))
        };
        let mut interrupt = Some(3);
        let first = model.collect(|_| interrupt.take().into_iter().for_each(|number| model.sample(number)));
        other.join().unwrap();
        let mut numbers = Vec::from_iter(first.into_iter().map(|(number, _)| number).chain(model.numbers()));
        numbers.sort_unstable();
        // Record 2 is taken only while record 1 is being written.
        let taken = if numbers.contains(&1) { 3 } else { 2 };
        assert_eq!(numbers.len() as u64 + model.buffers.take_lost(), taken, "{numbers:?}");
        assert!(numbers.is_sorted_by(|one, next| one < next), "{numbers:?}");
    });
}

#[test]
fn the_child_of_a_fork_abandons_a_lane_that_was_half_written() {
    loom::model(|| {
        let model = Model::new(2, 1);
        // In the child, the thread that held the first lane never goes on.
        model.sample_and(1, || {
            GENERATION.set(2);
            let handler = model.sample_on_a_thread(&[2]);
            model.open(2, 1);
            handler.join().unwrap();
            assert_eq!(model.dropped.load(Relaxed), 1);
            assert!(matches!(model.numbers()[..], [] | [2]));
            model.sample(3);
            assert_eq!(model.numbers(), [3]);
        });
    });
}
