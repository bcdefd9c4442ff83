//! Whose code a function is. Its file tells, and else the crate in its name.

use crate::layouts::path::{self, without_version};
use crate::layouts::rustc;
use crate::layouts::stdlib::CRATES as STD;
use crate::model::OwnCode;

/// Where a function comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home<'a> {
    Own,
    Std,
    /// A crate from a registry or from git.
    Crate(&'a str),
    /// A system library, or code without a name.
    System(&'a str),
    /// No function, but a remark such as `[truncated]`.
    Marker(&'a str),
}

impl<'a> Home<'a> {
    pub(crate) fn name(self) -> &'a str {
        match self {
            Self::Own => "own code",
            Self::Std => "std",
            Self::Crate(name) | Self::System(name) | Self::Marker(name) => name,
        }
    }
}

const C_CODE: Home<'_> = Home::System("C code");

/// For builds without debug information. `NAME_…` counts too, so no name here may be one that people
/// begin their own crates with, as they do in `http_gateway` and `axum_demo`.
const FAMILIES: &str = "aws_sdk aws_smithy crossbeam futures opentelemetry parking_lot rustls signal_hook";
const CRATES: &str = "\
    actix actix_http actix_rt actix_server actix_service actix_web addr2line ahash anyhow async_channel \
    async_executor async_io async_lock async_std async_task aws_config aws_lc_rs axum axum_core \
    axum_extra backtrace base64 bb8 bytes bytesize chrono clap cpp_demangle dashmap deadpool diesel \
    env_logger event_listener fastrand flate2 flume framehop gimli h2 hashbrown http http_body \
    http_body_util httparse humantime hyper hyper_rustls hyper_util indexmap itoa libc lock_api log \
    matchit memchr mimalloc miniz_oxide mio moka nix once_cell openssl parking polling pprof procfs_core \
    prost psm rand rand_chacha rand_core rayon rayon_core redis regex regex_automata regex_syntax \
    reqwest ring rocket rustc_demangle rustix ruzstd ryu serde serde_core serde_json serde_yaml sha2 \
    slab smallvec smol socket2 sqlx sqlx_core sqlx_mysql sqlx_postgres sqlx_sqlite threadpool \
    tikv_jemallocator tokio tokio_postgres tokio_rustls tokio_stream tokio_util tonic tower tower_http \
    tower_service tracing tracing_core tracing_futures tracing_log tracing_subscriber url uuid warp \
    xz4rust zlib_rs zstd";

impl OwnCode {
    /// `file` is empty where it is not known.
    pub(crate) fn home<'a>(&self, function: &'a str, file: &'a str) -> Home<'a> {
        if function.starts_with('[') && function.ends_with(']') {
            return Home::Marker(function);
        } else if let Some((module, _)) = function.rsplit_once("+0x") {
            return Home::System(module.split(".so").next().unwrap_or(module));
        }
        // The compiler writes these into the file that declares the allocator.
        if rustc::is_allocator_shim(function) {
            return Home::Std;
        }
        let crates = path::crates_of(function);
        let named = || crates.into_iter().flatten();
        let of_file = (!file.is_empty()).then(|| home_of_file(file));
        let is_listed = |name: &str| self.crates.iter().any(|own| *own == name.replace('-', "_"));
        match of_file {
            // A trait's own method for one of the user's types has the user's crate in its name.
            Some(Home::Std) => Home::Std,
            Some(Home::Crate(name)) if is_listed(name) => Home::Own,
            _ if named().any(is_listed) => Home::Own,
            // We may be a dependency by path.
            _ if named().next() == Some("sigdump") => Home::Crate("sigdump"),
            // Other build systems unpack packages in places of their own.
            Some(Home::Own)
                if named().next().is_some_and(|name| is_well_known(name) && has_version(file)) =>
            {
                self.home_of_name(function, crates)
            }
            // An inlined function can lack its path, and then only its file tells.
            Some(Home::Own) if self.is_automatic() || named().next().is_none() => Home::Own,
            Some(home) if home != Home::Own => home,
            _ => self.home_of_name(function, crates),
        }
    }

    fn home_of_name<'a>(&self, function: &str, crates: [Option<&'a str>; 2]) -> Home<'a> {
        let mut outside_std = crates.into_iter().flatten().filter(|name| !STD.contains(name));
        // Only C++ has its parameters in the name.
        if !function.contains("::") || function.trim_end_matches(" const").ends_with(')') {
            C_CODE
        } else if self.is_automatic() && outside_std.clone().any(|name| !is_well_known(name)) {
            Home::Own
        } else {
            outside_std.next().map_or(Home::Std, Home::Crate)
        }
    }
}

fn is_well_known(name: &str) -> bool {
    let is_in_family =
        |family| name.strip_prefix(family).is_some_and(|rest: &str| rest.is_empty() || rest.starts_with('_'));
    name == "sigdump" || FAMILIES.split(' ').any(is_in_family) || CRATES.split(' ').any(|known| known == name)
}

fn home_of_file(file: &str) -> Home<'_> {
    let folder_after = |mark: &str, skipped: usize| file.split_once(mark)?.1.split('/').nth(skipped);
    let in_library = || {
        let rest = file.strip_prefix("library/").or_else(|| Some(file.split_once("/library/")?.1));
        rest.and_then(|rest| rest.split_once("/src/")).is_some_and(|(name, _)| STD.contains(&name))
    };
    let is_rust = file.ends_with(".rs");
    if ["/rustc/", "/rust/deps/"].iter().any(|start| file.starts_with(start))
        || file.contains("/rustlib/src/")
        || in_library()
    {
        Home::Std
    } else if let Some(package) = folder_after("/registry/src/", 1)
        .and_then(without_version)
        .or_else(|| folder_after("/cargo/registry/", 0).and_then(without_version))
        // `--remap-path-prefix` often leaves only the package's folder.
        .or_else(|| without_version(file.trim_start_matches('/').split('/').next()?))
    {
        Home::Crate(package)
    } else if let Some(checkout) = folder_after("/git/checkouts/", 0) {
        Home::Crate(checkout.rsplit_once('-').map_or(checkout, |(name, _)| name))
    } else if let Some(package) = vendored(file) {
        Home::Crate(without_version(package).unwrap_or(package))
    } else if !is_rust && is_of_the_system(file) {
        C_CODE
    } else {
        Home::Own
    }
}

/// The package's folder in what `cargo vendor` or Nix has laid out. A module called `vendor` is none.
fn vendored(file: &str) -> Option<&str> {
    let (_, rest) = file.split_once("/vendor/").or_else(|| file.split_once("vendor-dir/"))?;
    rest.split_once("/src/").map(|(package, _)| package).filter(|package| !package.contains('/'))
}

/// Distributions build their libraries with relative paths, or put the sources under `/usr`.
fn is_of_the_system(file: &str) -> bool {
    !file.starts_with('/')
        || ["/usr/include/", "/usr/lib", "/usr/local/go/", "/usr/src/debug/"]
            .iter()
            .any(|start| file.starts_with(start))
        || ["/glibc", "/musl", "/sysdeps/", "/libgcc/", "/pkg/mod/"].iter().any(|part| file.contains(part))
}

fn has_version(file: &str) -> bool {
    file.split('/').any(|folder| without_version(folder).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGISTRY: &str = "/home/me/.cargo/registry/src/index-1949cf8c/tokio-util-0.7.1-rc.1/src/io.rs";

    #[test]
    fn the_file_tells_whose_a_function_is() {
        for (function, file, home) in [
            ("shop::charge", "/srv/shop/src/pay.rs", "own code"),
            ("{async_fn#0}", "/srv/shop-1.2.3/src/vendor/acme/pay.rs", "own code"),
            ("http::route", "/srv/shop/http/src/lib.rs", "own code"),
            ("lend", "/srv/library/books/src/lib.rs", "own code"),
            ("checksum", "/srv/shop/native/sum.c", "own code"),
            ("<u64>::unchecked_add", "/rustc/5980/library/core/src/num/uint_macros.rs", "std"),
            ("<shop::Rows as core::iter::Iterator>::fold", "library/core/src/iter/mod.rs", "std"),
            ("hashbrown::raw::find", "/rust/deps/hashbrown-0.15.2/src/raw.rs", "std"),
            ("poll", REGISTRY, "tokio-util"),
            ("rare::run", "/usr/share/cargo/registry/rare-1.0.0/src/lib.rs", "rare"),
            ("rare::run", "rare-1.0.0/src/lib.rs", "rare"),
            ("rare::run", "/c/git/checkouts/rare-0a1b2c/9f8e7d/src/lib.rs", "rare"),
            ("rare::run", "/srv/shop/vendor/rare/src/lib.rs", "rare"),
            ("tokio::spawn", "external/crates__tokio-1.40.0/src/task.rs", "tokio"),
            ("__rustc::__rust_alloc", "/srv/shop/src/main.rs", "std"),
            ("start_thread", "./nptl/pthread_create.c", "C code"),
            ("sigdump::init", "/srv/sigdump/src/lib.rs", "sigdump"),
        ] {
            assert_eq!(OwnCode::default().home(function, file).name(), home, "{function} in {file}");
        }
    }

    #[test]
    fn without_a_file_the_name_tells() {
        for (function, home) in [
            ("shop::hash_rounds", "own code"),
            ("http_gateway::route", "own code"),
            ("logistics::plan::<tokio::net::TcpStream>", "own code"),
            ("<shop::Cart as core::fmt::Debug>::fmt", "own code"),
            ("<alloc::vec::Vec<u8> as shop::Encode>::encode", "own code"),
            ("core::ptr::drop_in_place<shop::Cart>", "std"),
            ("<[u8]>::repeat", "std"),
            ("<F as axum::handler::Handler<(), S>>::call", "axum"),
            ("tokio_util::io::read", "tokio_util"),
            ("zstd::encode", "zstd"),
            ("malloc", "C code"),
            ("rocksdb::DB::Get(int) const", "C code"),
            ("libc.so.6+0x10", "libc"),
            ("[truncated]", "[truncated]"),
        ] {
            assert_eq!(OwnCode::default().home(function, "").name(), home, "{function}");
        }
    }

    #[test]
    fn a_list_of_crates_overrides_both() {
        let own = OwnCode { crates: vec!["shop".to_owned(), "tokio_util".to_owned()] };
        for (function, file, home) in [
            ("shop::charge", "", "own code"),
            ("poll", REGISTRY, "own code"),
            ("charge", "/srv/shop/src/pay.rs", "own code"),
            ("billing::send", "/srv/shop/billing/src/lib.rs", "billing"),
            ("billing::send", "", "billing"),
        ] {
            assert_eq!(own.home(function, file).name(), home, "{function} in {file}");
        }
    }
}
