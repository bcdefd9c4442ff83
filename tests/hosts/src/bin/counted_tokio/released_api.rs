//! Uses every public item of sigdump 0.1.0 (commit c14b71f). If a change to the library needs a
//! change here, it breaks users too.

use std::alloc::{GlobalAlloc, System};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use axum::body::{Body, Bytes};
use axum::http::{Request, Response};
use sigdump::{
    Allocator, Builder, Dump, Dumper, Error, Format, Heartbeat, HttpBody, HttpRoutes, Kind, Mode,
    RunningProfile, Status,
};

const _: Allocator = Allocator::system();
const _: Allocator<System> = Allocator::new(System);
const SECOND: Duration = Duration::from_secs(1);
const MODES: [Mode; 6] = [Mode::Cpu, Mode::Wall, Mode::Lock, Mode::Alloc, Mode::Heap, Mode::Itimer];

/// Compiles only if each of the types has the traits.
macro_rules! have {
    ($($type:ty),* => $($traits:tt)*) => {{
        fn check<T: $($traits)*>() {}
        $(check::<$type>();)*
    }};
}

fn traits() {
    have!(Mode, Format, Kind, Status => Copy + Eq + Hash);
    have!(Mode => Display + std::str::FromStr<Err = Error>);
    have!(Status => serde::Serialize + serde::de::DeserializeOwned);
    have!(Dump => PartialEq);
    have!(Dump, Dumper, Heartbeat, HttpRoutes => Clone);
    have!(Error => std::error::Error);
    have!(Allocator, Allocator<Allocator> => Default + GlobalAlloc);
    have!(HttpBody => axum::body::HttpBody<Data = Bytes, Error = std::io::Error>);
    have!(
        Allocator, Builder, Dump, Dumper, Error, Format, Heartbeat, HttpBody, HttpRoutes, Kind, Mode,
        RunningProfile, Status => Debug + Send + Sync + Unpin + 'static
    );
    have!(Allocator, Dump, Format, Kind, Mode, Status => UnwindSafe + RefUnwindSafe);
}

fn builder() -> Builder {
    let mut calls = 0;
    Dumper::builder()
        .enabled(true)
        .service("shop")
        .root_dir(Path::new("dumps"))
        .label("zone", String::from("eu-1"))
        .state("calls", move || {
            calls += 1;
            calls
        })
        .try_state(String::from("fails"), || Err::<u8, _>("as meant"))
        .volcano()
        .usr1("profile")
        .usr2("snapshot,log")
        .on_signal(libc::SIGQUIT, "threads")
        .mode(Mode::Wall)
        .duration(SECOND)
        .max_duration(100 * SECOND)
        .frequency(199_u32)
        .formats([Format::Pprof, Format::Html, Format::Svg, Format::Folded])
        .history_size(20_usize)
        .history_bytes(1_u64 << 30)
        .file_mode(0o640_u32)
        .dir_mode(0o750_u32)
        .state_timeout(30 * SECOND)
        .state_bytes(1_u64 << 20)
        .stacks(true)
        .include("command_line")
        .memory_log_interval(60 * SECOND)
        .alloc_interval(4096_u64)
        .process_timer(true)
        .signal_waiting(false)
        .recent(10 * SECOND)
        .dump_when("threads > 1000")
        .on_panic(true)
        .control(true)
        .http(":0")
        .http_token("secret")
}

/// Never started: there is no such server.
fn pushing(builder: Builder) -> Builder {
    builder
        .pyroscope_url("https://127.0.0.1:4040")
        .pyroscope_application("shop")
        .pyroscope_modes(MODES)
        .pyroscope_interval(SECOND)
        .pyroscope_user("user")
        .pyroscope_password("password")
        .pyroscope_token("token")
        .pyroscope_tenant("tenant")
        .pyroscope_ca_file(PathBuf::from("ca.pem"))
        .pyroscope_proxy_url("http://127.0.0.1:3128")
        .pyroscope_thread_label(true)
}

/// The name of an error's variant, once its fields have shown their types.
fn variant(error: Error) -> &'static str {
    match error {
        Error::Setting { name, value, accepted, .. } => ("Setting", [String::new(), name, value, accepted]).0,
        Error::AlreadyStarted => "AlreadyStarted",
        Error::NotRunning(why) => ["NotRunning", why][0],
        Error::Busy { mode, remaining, .. } => ("Busy", [(Mode::Cpu, SECOND), (mode, remaining)]).0,
        Error::Duration { requested, max, .. } => ("Duration", [SECOND, requested, max]).0,
        Error::Unsupported(why) => ("Unsupported", [String::new(), why]).0,
        Error::Io { action, cause, .. } => ("Io", [String::new(), action], std::io::Error::kind(&cause)).0,
        Error::Failed(why) => ("Failed", [String::new(), why]).0,
        _ => "another",
    }
}

fn check(dump: Dump, expected: (Kind, Option<Mode>)) {
    let Dump { kind, mode, status, service, pid, trigger, started, finished, .. } = dump.clone();
    assert_eq!(((kind, mode), status, pid), (expected, Status::Finished, std::process::id()));
    assert_eq!((service, trigger), ("shop".to_owned(), Some("code".to_owned())));
    assert!(Some(started) <= finished && finished <= Some(SystemTime::now()));
    let _: (Option<Duration>, Option<u64>, Option<String>) = (dump.duration, dump.samples, dump.message);
    let files: Vec<PathBuf> = dump.files;
    assert!(!files.is_empty() && files.iter().all(|file| file.exists()));
}

fn status_of(routes: HttpRoutes) -> u16 {
    let request = Request::get("/ops/status").header("Host", "ops").header("Authorization", "Bearer secret");
    let answer = routes.handle(request.body(Body::empty()).unwrap());
    drop(routes);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let response: Response<HttpBody> = runtime.block_on(runtime.spawn(answer)).unwrap();
    response.status().as_u16()
}

pub fn main() -> Result<(), Error> {
    traits();
    drop(pushing(Dumper::builder()));
    assert_eq!(variant(builder().frequency(0).start().unwrap_err()), "Setting");
    assert_eq!(variant("fast".parse::<Mode>().unwrap_err()), "Unsupported");

    let dumper: Dumper = builder().start()?;
    assert_eq!(variant(sigdump::init().unwrap_err()), "AlreadyStarted");
    let () = dumper.add_state("added", || [1, 2]);
    let () = dumper.add_try_state("tried", || "7".parse::<u8>());
    assert!(dumper.remove_state("fails") && !dumper.remove_state("fails"));
    let heartbeat: Heartbeat = dumper.heartbeat("main", 100 * SECOND)?;
    let () = heartbeat.tick();
    check(dumper.snapshot()?, (Kind::Snapshot, None));

    let running: RunningProfile = dumper.profile(Mode::Cpu, 100 * SECOND)?;
    assert_eq!(variant(dumper.profile(Mode::Wall, SECOND).unwrap_err()), "Busy");
    assert!(dumper.history()?.iter().any(|dump| dump.status == Status::Running));
    check(running.stop()?, (Kind::Profile, Some(Mode::Cpu)));
    assert_eq!(variant(dumper.profile(Mode::Cpu, 101 * SECOND).unwrap_err()), "Duration");
    for mode in MODES {
        check(dumper.profile(mode.to_string().parse()?, SECOND / 20)?.wait()?, (Kind::Profile, Some(mode)));
    }
    check(dumper.recent()?, (Kind::Profile, Some(Mode::Cpu)));
    let history: Vec<Dump> = dumper.history()?;
    assert!(history.len() == 9 && history.iter().all(|dump| dump.status != Status::Failed));
    assert_eq!(status_of(dumper.http_routes().strip_prefix("/ops").token_optional(&["ops"])), 200);

    let () = dumper.shutdown();
    assert_eq!(variant(dumper.snapshot().unwrap_err()), "NotRunning");
    sigdump::init()?.shutdown();
    Ok(())
}
