//! A client of debuginfod, with the variables and the cache of elfutils' own, which gdb and perf use too.
//! See <https://sourceware.org/elfutils/Debuginfod.html>.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::env;
use std::error::Error;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::{NamedTempFile, TempDir};
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::Needed;
use crate::cli::output;
use crate::model::text;
use crate::symbols::DebugFile;

/// Many systems set `DEBUGINFOD_URLS` by themselves, so a host without a way out must not wait long.
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// The default of `DEBUGINFOD_TIMEOUT`. A server may have to unpack a package first.
const ANSWER_TIME: Duration = Duration::from_secs(90);
const DOWNLOAD_TIME: Duration = Duration::from_secs(900);
/// An empty file in the cache means that no server has the file. It is believed for this long.
const MISS_TIME: Duration = Duration::from_secs(600);
const FILE_NAME: &str = "debuginfo";

pub(super) struct Servers {
    urls: Vec<String>,
    /// The servers that have failed once. They are not asked again.
    failed: RefCell<BTreeSet<String>>,
    /// The build ids that no server has.
    missing: RefCell<BTreeSet<String>>,
    /// Serves as the cache if that cannot be written.
    scratch: OnceCell<Option<TempDir>>,
    agent: OnceCell<Agent>,
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn number_in(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.trim().parse().ok().filter(|number| *number > 0)
}

fn cache() -> Option<PathBuf> {
    let older = || Some(path_in("HOME")?.join(".debuginfod_client_cache")).filter(|path| path.is_dir());
    let caches = || path_in("XDG_CACHE_HOME").or_else(|| Some(path_in("HOME")?.join(".cache")));
    path_in("DEBUGINFOD_CACHE_PATH").or_else(older).or_else(|| Some(caches()?.join("debuginfod_client")))
}

/// Without the password that the URL may have.
fn host_of(url: &str) -> String {
    // With a `/` in the password, the URL would be parsed as if that began its path.
    let after_password = url.rsplit_once('@').map_or(url, |(_, rest)| rest);
    let after_scheme = after_password.split_once("://").map_or(after_password, |(_, rest)| rest);
    after_scheme.split(['/', '?', '#']).next().unwrap_or_default().to_owned()
}

impl Servers {
    pub(super) fn of_environment() -> Option<Self> {
        let listed = env::var("DEBUGINFOD_URLS").ok()?;
        // Words such as `ima:enforcing` are settings for the URLs that follow.
        let urls = listed.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let urls = urls.map(|url| {
            format!("{}{}", if url.contains("://") { "" } else { "http://" }, url.trim_end_matches('/'))
        });
        let (failed, missing, scratch, agent) = Default::default();
        Some(Self { urls: urls.collect(), failed, missing, scratch, agent })
            .filter(|servers| !servers.urls.is_empty())
    }

    /// Says what it does, and what fails.
    pub(super) fn find(&self, needed: &Needed) -> Option<DebugFile> {
        let id = &needed.build_id;
        // The id may come from a stored dump, and it goes into a path and a URL, so it is checked first.
        if id.is_empty()
            || !id.bytes().all(|digit| digit.is_ascii_hexdigit())
            || self.missing.borrow().contains(id)
        {
            return None;
        }
        let scratch = self.scratch.get().and_then(Option::as_ref).map(|scratch| scratch.path().to_owned());
        for path in cache().into_iter().chain(scratch).map(|cache| cache.join(id).join(FILE_NAME)) {
            let is_recent = |file: fs::Metadata| {
                file.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age < MISS_TIME))
            };
            if path.metadata().ok().filter(|file| file.len() == 0).is_some_and(is_recent) {
                return None;
            } else if let Some(file) = DebugFile::open(&path).filter(|file| file.build_id() == *id) {
                return Some(file);
            }
        }
        for url in &self.urls {
            if self.failed.borrow().contains(url) {
                continue;
            }
            match self.download(url, needed) {
                Ok(None) => {}
                Ok(found) => return found,
                Err(why) => {
                    output::note(format_args!(
                        "debuginfod at {} gave nothing for {}: {why}",
                        host_of(url),
                        needed.path
                    ));
                    self.failed.borrow_mut().insert(url.clone());
                }
            }
        }
        self.missing.borrow_mut().insert(id.clone());
        if self.failed.borrow().is_empty() {
            drop(self.draft(id).map(|(empty, path)| empty.persist(path)));
        }
        None
    }

    /// A new file in the cache, and the name that it is to get.
    fn draft(&self, id: &str) -> io::Result<(NamedTempFile, PathBuf)> {
        let draft_in = |cache: &Path| {
            DirBuilder::new().recursive(true).mode(0o700).create(cache.join(id))?;
            Ok((NamedTempFile::new_in(cache.join(id))?, cache.join(id).join(FILE_NAME)))
        };
        cache().ok_or(io::ErrorKind::NotFound.into()).and_then(|cache| draft_in(&cache)).or_else(
            |_: io::Error| {
                let scratch = self.scratch.get_or_init(|| tempfile::tempdir().ok()).as_ref();
                draft_in(
                    scratch
                        .ok_or_else(|| {
                            io::Error::other("no directory can be written; set DEBUGINFOD_CACHE_PATH")
                        })?
                        .path(),
                )
            },
        )
    }

    /// `None` if the server does not have it.
    fn download(&self, url: &str, needed: &Needed) -> Result<Option<DebugFile>, Box<dyn Error>> {
        let address: Uri = format!("{url}/buildid/{}/{FILE_NAME}", needed.build_id).parse()?;
        let mut request = self.agent.get_or_init(agent).get(address);
        let headers = path_in("DEBUGINFOD_HEADERS_FILE").map(fs::read_to_string).transpose();
        let headers = headers
            .map_err(|error| format!("cannot read DEBUGINFOD_HEADERS_FILE: {error}"))?
            .unwrap_or_default();
        for (name, value) in headers.lines().filter_map(|line| line.split_once(':')) {
            request = request.header(name.trim(), value.trim());
        }
        // The headers may hold a token that is only for this server, so redirects are not followed.
        let request = if headers.is_empty() { request } else { request.config().max_redirects(0).build() };
        let mut answer = match request.call() {
            Ok(answer) if answer.status().is_redirection() => {
                return Err("it redirects, and DEBUGINFOD_HEADERS_FILE is sent to no other server; put the final URL in DEBUGINFOD_URLS".into());
            }
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            answer => answer?,
        };
        let (mut draft, path) = self.draft(&needed.build_id)?;
        let disk = rustix::fs::fstatvfs(draft.as_file())?;
        let most = number_in("DEBUGINFOD_MAXSIZE")
            .unwrap_or(u64::MAX)
            .min(disk.f_bavail.saturating_mul(disk.f_frsize) / 2);
        let size = answer.body().content_length();
        if let Some(size) = size.filter(|size| *size > most) {
            return Err(format!(
                "its file has {}, which is over DEBUGINFOD_MAXSIZE or half of the free disk; set DEBUGINFOD_CACHE_PATH",
                text::bytes(size)
            )
            .into());
        }
        let size = size.map_or(String::new(), |size| format!(", {}", text::bytes(size)));
        output::say(format_args!("fetching the debug file of {} from {}{size}", needed.path, host_of(url)));
        io::copy(&mut answer.body_mut().with_config().limit(most.saturating_add(1)).reader(), &mut draft)?;
        if DebugFile::open(draft.path()).is_none_or(|file| file.build_id() != needed.build_id) {
            return Err("what it sent is not a file of that build".into());
        }
        draft.persist(&path)?;
        Ok(DebugFile::open(&path))
    }
}

fn agent() -> Agent {
    let answer_time = number_in("DEBUGINFOD_TIMEOUT").map_or(ANSWER_TIME, Duration::from_secs);
    // A company's own server has a certificate that only the system knows. A bare container knows none.
    let known = rustls_native_certs::load_native_certs().certs;
    let known = Vec::from_iter(known.iter().map(|certificate| Certificate::from_der(certificate).to_owned()));
    let roots = if known.is_empty() { RootCerts::WebPki } else { known.into() };
    // `ring` lacks only post-quantum key exchange, for which the command would have to build AWS-LC.
    #[allow(deprecated)]
    let provider = std::sync::Arc::new(rustls::crypto::ring::default_provider());
    let config = Agent::config_builder()
        .user_agent(concat!("sigdump/", env!("CARGO_PKG_VERSION")))
        .tls_config(
            TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build(),
        )
        .timeout_resolve(Some(CONNECT_TIME.min(answer_time)))
        .timeout_connect(Some(CONNECT_TIME.min(answer_time)))
        .timeout_recv_response(Some(answer_time))
        .timeout_per_read(Some(answer_time))
        .timeout_recv_body(Some(DOWNLOAD_TIME));
    config.build().into()
}
