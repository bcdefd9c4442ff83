use std::collections::BTreeMap;
use std::io::{self, Read};

use fastrand::Rng;

use super::{Content, read};
use crate::analyze::Merger;
use crate::model::Label;
use crate::model::profile::{Profile, ProfileBuilder, Sample, ValueType};
use crate::render::{About, Format, encode_pprof};

fn random_profile(random: &mut Rng) -> Profile {
    let names = ["main", "<A as B>::f", "é::ü", "a b", "{closure#0}", "run", "running", "[unsampled]", "#x"];
    let size = Label { unit: Some("bytes".into()), ..Label::new("size", "64") };
    let labels = [Label::new("thread", "t1"), Label::new("a", "1"), Label::new("a", "é\n"), size];
    let mut tables = ProfileBuilder::default();
    let sample = |random: &mut Rng| Sample {
        stack: (0..random.usize(1..7)).map(|_| tables.named(names[random.usize(..names.len())])).collect(),
        values: vec![random.i64(1..100), random.i64(1..1 << 40) * if random.u8(..9) == 0 { -1 } else { 1 }],
        labels: labels.iter().filter(|_| random.bool()).cloned().collect(),
        moments: Vec::new(),
    };
    let mut seeds: Vec<Rng> = (0..random.usize(1..30)).map(|_| random.fork()).collect();
    let samples = seeds.iter_mut().map(sample).collect();
    let types = vec![ValueType::new("samples", "count"), ValueType::new("cpu", "nanoseconds")];
    tables.finish(Profile { types, shown: 1, samples, ..Profile::default() })
}

/// The profile as a pprof file, a bare pprof message and folded stacks.
fn files(profile: &Profile) -> [Vec<u8>; 3] {
    let mut files = [const { Vec::new() }; 3];
    Format::Pprof.write(profile, &About::default(), &mut files[0]).unwrap();
    encode_pprof(profile, &About::default(), &mut files[1]).unwrap();
    Format::Folded.write(profile, &About::default(), &mut files[2]).unwrap();
    files
}

fn profile(bytes: impl Read) -> Result<Profile, String> {
    match read(bytes, 1 << 20)? {
        Content::Profile(profile) => Ok(*profile),
        Content::Json(_) => Err("JSON".to_owned()),
    }
}

fn sums<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> BTreeMap<Vec<&'a str>, i64> {
    let mut sums = BTreeMap::new();
    for profile in profiles {
        for sample in &profile.samples {
            let names = profile.functions_of(sample).rev().map(|at| profile.functions[at].name.as_str());
            *sums.entry(names.collect()).or_default() += sample.values[profile.shown];
        }
    }
    sums
}

#[test]
fn what_is_written_is_read_back() {
    let mut random = Rng::with_seed(1);
    for _ in 0..200 {
        let original = random_profile(&mut random);
        let [packed, bare, folded] = files(&original).map(|file| profile(&*file).unwrap());
        assert_eq!((&packed, &bare), (&original, &original));
        assert_eq!(sums([&folded]), sums([&original]));
    }
}

#[test]
fn a_merge_is_the_sum_of_its_parts() {
    let mut random = Rng::with_seed(2);
    for _ in 0..100 {
        let mut parts: Vec<Profile> = (0..random.usize(1..5)).map(|_| random_profile(&mut random)).collect();
        let lacking = random.choice(&mut parts).filter(|_| random.bool()).map(|part| {
            (part.types, part.shown) = (vec![part.types[1].clone()], 0);
            part.samples.iter_mut().for_each(|sample| _ = sample.values.remove(0));
        });
        let mut merger = Merger::default();
        parts.iter().for_each(|part| merger.add(part, None).unwrap());
        let mut merged = merger.finish().unwrap();
        assert_eq!(sums([&merged]), sums(&parts));
        assert_eq!(merged.types.len(), if lacking.is_some() { 1 } else { 2 });
        merged.scale_to(12_345);
        assert_eq!(merged.total(), 12_345);
    }
}

#[test]
fn pprof_that_is_cut_anywhere_is_refused_or_whole() {
    let mut random = Rng::with_seed(3);
    for _ in 0..5 {
        let original = random_profile(&mut random);
        let [packed, bare, _] = files(&original);
        // A single byte of a bare message may be a blank line.
        assert!((1..packed.len()).all(|end| profile(&packed[..end]).is_err()));
        for cut in (2..bare.len()).filter_map(|end| profile(&bare[..end]).ok()) {
            assert_eq!(cut.samples, original.samples);
        }
    }
}

#[test]
fn no_damage_makes_a_reader_or_a_writer_panic() {
    let mut random = Rng::with_seed(4);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..300 {
        for mut file in files(&random_profile(&mut random)) {
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..file.len());
                match random.u8(..3) {
                    0 => file[at] = random.u8(..),
                    1 => file.insert(at, random.choice(*b"; \r\n\xff\x009").unwrap()),
                    _ => _ = file.remove(at),
                }
            }
            let Ok(read) = profile(&*file).inspect_err(|_| refused += 1) else { continue };
            accepted += 1;
            assert_eq!(read.top().iter().map(|row| row.own).sum::<i64>(), read.total());
            Format::ALL
                .iter()
                .for_each(|format| format.write(&read, &About::default(), &mut io::sink()).unwrap());
        }
    }
    assert!(accepted > 100 && refused > 300, "{accepted} {refused}");
}

#[test]
fn folded_stacks_are_read_as_editors_save_them() {
    let plain = "main;é f 10\nmain;é f;g 5\nmain 1\n";
    let wide = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(unit).collect();
    let variants: [Vec<u8>; 9] = [
        plain.replace('\n', "\r\n").into(),
        plain.replace('\n', "\r").into(),
        plain.replace('\n', " \t\n\n").into(),
        plain.trim_end().into(),
        format!("\u{feff}# taken at 10\n{plain}\x1a").into(),
        "  main; é f\t10.0\nmain;é f;g;\u{a0}5\n\u{feff}main   1e0\n".into(),
        "main;é f 4\nmain 1\nmain;é f;g 5\nmain;é f 6\n".into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
    ];
    let expected =
        BTreeMap::from([(vec!["main"], 1), (vec!["main", "é f"], 10), (vec!["main", "é f", "g"], 5)]);
    for variant in variants {
        assert_eq!(sums([&profile(&*variant).unwrap()]), expected, "{}", variant.escape_ascii());
    }
}

#[test]
fn doubtful_lines_are_refused_by_number() {
    for line in ["a;b", "a;b 1,234", "a;b 3-", "a;b NaN", "a;b 1e30", "17"] {
        let error = profile(format!("main 1\r\n\r\n{line}").as_bytes()).unwrap_err();
        assert!(error.contains("line 3") && error.contains(line), "{error}");
    }
    assert!(profile(&b"a 1 2\nb 3 4\n"[..]).unwrap_err().contains("two numbers"));
    assert!(profile(&b"a 1 2\n 3 4\n"[..]).unwrap_err().contains("two numbers"));
    assert!(profile(&b"a 1\ncaf\xe9 2\n"[..]).unwrap_err().starts_with("is not UTF-8 text: line 2"));
    assert!(
        profile(&b"a 4000000000000000000\nb 4000000000000000000\n"[..]).unwrap_err().contains("too large")
    );
}

#[test]
fn endless_input_is_refused() {
    assert!(profile(io::repeat(0)).unwrap_err().starts_with(super::FOREIGN));
    assert!(profile(b"a line of prose\n".chain(io::repeat(b'\n'))).unwrap_err().starts_with(super::FOREIGN));
    assert!(profile(b"main 1\n".chain(io::repeat(b'\n'))).unwrap_err().contains("more than 1.0 MiB"));
}

#[test]
fn of_two_values_with_one_name_the_same_is_shown_after_rewriting() {
    let types = vec![ValueType::new("cpu", "count"), ValueType::new("cpu", "nanoseconds")];
    let written = Profile { types, ..random_profile(&mut Rng::with_seed(1)) };
    assert_eq!(profile(&files(&written)[0][..]).unwrap().total(), written.total());
}
