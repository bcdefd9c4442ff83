//! The public side of pushing to Pyroscope.

use std::path::Path;
use std::time::Duration;

use super::Builder;
use crate::model::Mode;

/// Continuous push to Pyroscope, which needs the feature `pyroscope`.
///
/// ```no_run
/// use sigdump::{Dumper, Mode};
///
/// # fn main() -> Result<(), sigdump::Error> {
/// Dumper::builder()
///     .pyroscope_url("http://localhost:4040")
///     .pyroscope_modes([Mode::Cpu, Mode::Wall])
///     .start()?;
/// # Ok(())
/// # }
/// ```
impl Builder {
    /// Pushes profiles to the server at this `http://` or `https://` URL; by default, or with
    /// `"off"`, nothing is pushed. `SIGDUMP_PYROSCOPE_URL`.
    pub fn pyroscope_url(self, url: impl Into<String>) -> Self {
        self.set("PYROSCOPE_URL", url.into())
    }

    /// The `service_name` of what is pushed; by default the [`service`](Self::service).
    /// `SIGDUMP_PYROSCOPE_APPLICATION`.
    pub fn pyroscope_application(self, name: impl Into<String>) -> Self {
        self.set("PYROSCOPE_APPLICATION", name.into())
    }

    /// What is pushed; by default CPU. [`Mode::Cpu`] and [`Mode::Itimer`] exclude each other.
    /// `SIGDUMP_PYROSCOPE_MODES`.
    pub fn pyroscope_modes(self, modes: impl IntoIterator<Item = Mode>) -> Self {
        self.set("PYROSCOPE_MODES", modes.into_iter().map(Mode::name).collect::<Vec<_>>().join(","))
    }

    /// The length of each pushed window, from 100 ms to 10 minutes; by default 10 seconds.
    /// `SIGDUMP_PYROSCOPE_INTERVAL`.
    pub fn pyroscope_interval(self, interval: Duration) -> Self {
        self.set_duration("PYROSCOPE_INTERVAL", interval)
    }

    /// The user for Basic authentication, in place of any in the URL. `SIGDUMP_PYROSCOPE_USER`.
    pub fn pyroscope_user(self, user: impl Into<String>) -> Self {
        self.set("PYROSCOPE_USER", user.into())
    }

    /// The password for Basic authentication, in place of any in the URL.
    /// `SIGDUMP_PYROSCOPE_PASSWORD`.
    pub fn pyroscope_password(self, password: impl Into<String>) -> Self {
        self.set("PYROSCOPE_PASSWORD", password.into())
    }

    /// A bearer token, for servers that take no user and password. `SIGDUMP_PYROSCOPE_TOKEN`.
    pub fn pyroscope_token(self, token: impl Into<String>) -> Self {
        self.set("PYROSCOPE_TOKEN", token.into())
    }

    /// The tenant, sent as `X-Scope-OrgID`. `SIGDUMP_PYROSCOPE_TENANT`.
    pub fn pyroscope_tenant(self, tenant: impl Into<String>) -> Self {
        self.set("PYROSCOPE_TENANT", tenant.into())
    }

    /// A PEM file of the certificate authorities to trust, in place of Mozilla's, which are built
    /// in. `SIGDUMP_PYROSCOPE_CA_FILE`.
    pub fn pyroscope_ca_file(self, path: impl AsRef<Path>) -> Self {
        self.set("PYROSCOPE_CA_FILE", path.as_ref())
    }

    /// An `http://` proxy to push through; by default, or with `"off"`, none, whatever
    /// `HTTPS_PROXY` says. `SIGDUMP_PYROSCOPE_PROXY_URL`.
    pub fn pyroscope_proxy_url(self, url: impl Into<String>) -> Self {
        self.set("PYROSCOPE_PROXY_URL", url.into())
    }

    /// Whether pushed samples carry their thread's name; by default not, as each name makes a
    /// series of its own on the server. `SIGDUMP_PYROSCOPE_THREAD_LABEL`.
    pub fn pyroscope_thread_label(self, label: bool) -> Self {
        self.set("PYROSCOPE_THREAD_LABEL", label.to_string())
    }
}
