//! Profiles that the first release stored of a stripped service.
//!
//! Its threads spin in `burn`, wait for a mutex in `charge` and for a channel in `idle`, and `remember`
//! keeps 32 MiB. Of its debug file, `shop.debug` has only the symbols that these profiles meet.

use super::*;

fn named(mode: &str) -> Stacks {
    let (directory, stored) =
        (scratch_dir(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/released/stripped"));
    let desk = Desk { debug: text(&directory.path().join("shop.debug")).to_owned(), directory };
    let dump = desk.path("dump.pb.gz");
    fs::copy(stored.join("shop.debug"), &desk.debug).unwrap();
    fs::copy(stored.join(format!("{mode}.pb.gz")), &dump).unwrap();
    let stacks = desk.stacks(&dump);
    let notes = stacks.dump["notes"].to_string();
    assert!(
        stacks.under("shop+0x") == 0.0 && !notes.contains("stripped") && !notes.contains("without symbols"),
        "{stacks:?}"
    );
    stacks
}

#[test]
fn profiles_of_the_first_release_get_names() {
    let share_of_leaf =
        |stacks: &Stacks, leaf: &str| stacks.sum(|stack| stack.ends_with(leaf)) / stacks.total();
    assert!(share_of_leaf(&named("cpu"), ";shop::burn") > 0.9);
    assert!(share_of_leaf(&named("heap"), ";shop::remember") > 0.9);
    assert_eq!(share_of_leaf(&named("lock"), ";shop::charge"), 1.0);
    assert!(named("wall").under("shop::idle") > 0.0);
}
