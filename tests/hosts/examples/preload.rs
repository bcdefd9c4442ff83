//! A library that starts sigdump in whatever program it is preloaded into. With it, programs of
//! other builds and other authors are tested without building sigdump again for each.

/// Under `dlopen` the constructor's call is refused, and the program can call this again.
#[unsafe(no_mangle)]
extern "C" fn start_sigdump() {
    if let Err(error) = sigdump::init() {
        eprintln!("not started: {error}");
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start_sigdump;
