//! A library that starts sigdump in whatever program it is preloaded into. With it, programs of
//! other builds and other authors are tested without building sigdump again for each.

extern "C" fn start() {
    sigdump::init().unwrap();
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;
