//! A service that shares descriptor 2 or its signals with other code. Its arguments are the steps to take, in order.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::hint::black_box;
use std::os::fd::{AsRawFd, IntoRawFd};

use serde_json::json;
use sigdump_hosts::serve_with;

/// A test changes this in the executable to the name that a program holds if it loads a JVM.
static PLACE_FOR_A_NAME: &[u8] = b"JNI_CreateJavaXX";

#[repr(C)]
struct JavaVmInitArgs {
    version: i32,
    option_count: i32,
    options: *mut c_void,
    ignore_unrecognized: u8,
}

fn load_jvm() -> *mut c_void {
    let path = CString::new(std::env::var("LIBJVM").unwrap()).unwrap();
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null());
    library
}

fn create_jvm() {
    type Create = unsafe extern "C" fn(*mut *mut c_void, *mut *mut c_void, *mut JavaVmInitArgs) -> i32;
    // Put together here, so that the executable does not hold the name.
    let name = CString::new([&black_box(PLACE_FOR_A_NAME)[..14], b"VM"].concat()).unwrap();
    let [mut vm, mut env, options] = [std::ptr::null_mut(); 3];
    let mut arguments =
        JavaVmInitArgs { version: 0x1_0008, option_count: 0, options, ignore_unrecognized: 0 };
    unsafe {
        let create = std::mem::transmute::<*mut c_void, Create>(libc::dlsym(load_jvm(), name.as_ptr()));
        assert_eq!(create(&mut vm, &mut env, &mut arguments), 0);
    }
}

/// The file that has the signal's handler.
fn owner_of(signal: c_int) -> String {
    unsafe {
        let (mut action, mut info): (libc::sigaction, libc::Dl_info) = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        assert_ne!(libc::dladdr(action.sa_sigaction as *const c_void, &mut info), 0);
        CStr::from_ptr(info.dli_fname as *const c_char).to_string_lossy().into_owned()
    }
}

fn reuse_stderr(open: impl FnOnce() -> c_int) {
    unsafe { libc::close(2) };
    assert_eq!(open(), 2);
}

fn redirect_stderr(file: &File) {
    assert_eq!(unsafe { libc::dup2(file.as_raw_fd(), 2) }, 2);
}

pub fn main() -> Result<(), sigdump::Error> {
    let append = || File::options().append(true).create(true).open("file").unwrap();
    let open_in_c = |access| unsafe { libc::open(c"file".as_ptr(), access | libc::O_CREAT, 0o600) };
    let mut dumper = None;
    for step in std::env::args().skip(1) {
        match step.as_str() {
            "init" => dumper = Some(sigdump::init()?),
            "load-jvm" => _ = load_jvm(),
            "create-jvm" => create_jvm(),
            "reuse" => reuse_stderr(|| append().into_raw_fd()),
            "reuse-in-c" => reuse_stderr(|| open_in_c(libc::O_RDWR)),
            "reuse-in-c-to-write" => reuse_stderr(|| open_in_c(libc::O_WRONLY)),
            "redirect-to-append" => redirect_stderr(&append()),
            "redirect-and-close" => redirect_stderr(&File::create("file").unwrap()),
            "redirect-and-keep" => redirect_stderr(Box::leak(Box::new(File::create("file").unwrap()))),
            _ => panic!("unknown step {step}"),
        }
    }
    serve_with(&dumper.unwrap(), |words| match words {
        ["owner", signal] => json!(owner_of(signal.parse().unwrap())),
        ["abort"] => std::process::abort(),
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}
