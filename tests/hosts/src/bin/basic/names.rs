//! A host whose threads wait inside shared libraries, while the files change under it.

use serde_json::json;
use sigdump_hosts::*;

extern "C" fn wait_for_good() {
    loop {
        std::thread::park();
    }
}

pub fn main() -> Result<(), sigdump::Error> {
    let dumper = sigdump::init()?;
    serve_with(&dumper, |words| match *words {
        ["wait_in", library] => {
            let library = library.to_owned();
            json!(drop(spawn("waiter", move || Library::open(&library).enter(0, wait_for_good))))
        }
        ["chdir", directory] => json!(std::env::set_current_dir(directory).is_ok()),
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}
