//! The walk on damaged copies of this very process's memory.

use std::collections::{BTreeMap, HashMap, LinkedList, VecDeque};
use std::sync::{Mutex, mpsc};

use super::*;
use crate::collect::tasks::copies::copy_of;
use crate::collect::tasks::tests::{Damage, alone, damaged};
use crate::model::keepers::FrameKind;
use crate::symbols::Program;
use crate::target::{Image, this_process};
use crate::values::kept::{Measure, Setting};
use crate::values::{Value, Values};

const COPIED_BYTES: u64 = 1 << 20;

#[allow(dead_code)]
struct Hoard {
    texts: Vec<String>,
    map: HashMap<u32, VecDeque<Box<[u8]>>>,
    tree: BTreeMap<u32, Arc<str>>,
    list: LinkedList<Box<dyn Send>>,
    queue: mpsc::Receiver<Vec<u8>>,
    ring: Option<Arc<Mutex<Link>>>,
}

#[allow(dead_code)]
struct Link(Option<Arc<Mutex<Link>>>, Vec<u8>);

/// The number keeps it among the statics that come from the program's file, which are copied.
static HOARD: Mutex<(u64, Option<Box<Hoard>>)> = Mutex::new((1, None));

#[test]
fn damage_costs_a_collection_only_its_own_row() {
    alone("damage_costs_a_collection_only_its_own_row", walk_damaged_copies);
}

fn walk_damaged_copies() {
    // The blocks that this thread has freed may be of another arena, which is not copied.
    (0..64 * 16).for_each(|number| _ = std::hint::black_box(vec![1_u8; 8 + number % 64 * 16]).leak());
    let (sender, queue) = mpsc::channel();
    (0..100).for_each(|_| sender.send(vec![1; 100]).unwrap());
    let ring = Arc::new(Mutex::new(Link(None, vec![1; 500])));
    ring.lock().unwrap().0 = Some(Arc::clone(&ring));
    let hoard = Box::new(Hoard {
        texts: Vec::from_iter((0..600).map(|_| "x".repeat(40))),
        map: HashMap::from_iter((0..50).map(|key| (key, VecDeque::from([[1; 64].into()])))),
        tree: BTreeMap::from_iter((0..400).map(|key| (key, "text".into()))),
        list: LinkedList::from_iter((0..50).map(|_| Box::new(vec![1_u8; 30]) as Box<dyn Send>)),
        queue,
        ring: Some(ring),
    });
    let (near, texts) =
        (std::ptr::from_ref(&*hoard).addr() as u64 & !4095, (&raw const hoard.texts).addr() as u64);
    HOARD.lock().unwrap().1 = Some(hoard);
    let (sound, real) = (copy_of(near - COPIED_BYTES / 2..near + COPIED_BYTES / 2), this_process());
    let module = Arc::clone(real.frame_table().modules.iter().find(|module| module.is_executable).unwrap());
    let later = TimeLimit::of(Duration::from_secs(600));

    Program::open(&*real, &module, 256 << 20).with_types(later, |types| {
        let (types, address) = (types.unwrap(), (&raw const HOARD).addr() as u64);
        let inside =
            Vec::from_iter((0..size_of_val(&HOARD) as u64).map(|offset| address + offset - module.bias));
        let root = Value { address, of_type: types.statics_at(&inside, &|_, _| true)[0].of_type };
        let (bias, is_own) = (module.bias, &|_: &str| true);
        let mut cell_of = |_: u64, _: &mut Values<'_, '_, '_>| None;
        let (bytes, most_bytes, cell_of) = (8 << 20, COPIED_BYTES, &mut cell_of);
        let mut measure = Measure::new(Setting {
            bias,
            bytes,
            is_own,
            cell_of,
            most_bytes,
            resident: None,
            allocator: None,
        });
        // The members of our own types get no frames, so the rows are told by their sum.
        let mut walk_in = |memory: &mut Memory<'_>| {
            let values = &mut Values { memory, types: &mut *types };
            measure.begin(1.0, later);
            measure.add_root(FrameKind::Static, "hoard", root, values);
            measure.finish(values)
        };
        let whole = walk_in(&mut Memory::new(&sound).unwrap());
        assert!(!whole.is_cut && !whole.has_met_change && whole.bytes() > 70_000.0, "{whole:?}");

        // The heap has grown since its mappings were listed.
        let mut grown = Memory::new(&sound).unwrap();
        grown.regions.retain(|region| !region.range.contains(&near));
        assert!(walk_in(&mut grown).bytes() < whole.bytes() / 2.0);
        grown.follow_growth();
        assert_eq!(walk_in(&mut grown).bytes().round(), whole.bytes().round());

        let mut walk = |copy: &dyn Image| {
            let mut memory = Memory::new(copy).unwrap();
            memory.follow_growth();
            walk_in(&mut memory)
        };

        let mut torn = copy_of(0..0);
        (torn.memory, torn.files) = (sound.memory.clone(), sound.files.clone());
        let (start, bytes) = torn.memory.range_mut(..=texts).next_back().unwrap();
        bytes[(texts - start) as usize..][..24].fill(0x11);
        let without_texts = walk(&torn);
        assert!(without_texts.has_met_change);
        assert_eq!((whole.bytes() - without_texts.bytes()).round(), 600.0 * (24.0 + 40.0));

        let mut poorer = 0;
        for seed in 0..200 {
            let tree =
                walk(&*damaged(&sound, Damage::Words { seed, one_in: [3, 30, 300][seed as usize % 3] }));
            assert!(!tree.is_cut && tree.bytes() < 4.0 * COPIED_BYTES as f64, "seed {seed}: {tree:?}");
            poorer += usize::from(tree.bytes() < whole.bytes());
        }
        assert!(poorer > 100, "{poorer}");
    });
}
