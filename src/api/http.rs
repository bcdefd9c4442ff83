//! The public side of the built-in server.

use super::Builder;
#[cfg(feature = "http")]
use crate::HttpRoutes;

impl Builder {
    /// Serves the profiler's page, its REST API and `/debug/pprof`; by default nothing is served.
    /// Needs the feature `http`. `SIGDUMP_HTTP`.
    ///
    /// A bare port, such as `"6060"`, means loopback, and `":0"` a free port there, which is logged.
    /// Without a token, only the service's user and root are served.
    /// Any other address, such as `"0.0.0.0:6060"`, needs [`http_token`](Self::http_token).
    pub fn http(self, address: &str) -> Self {
        self.set("HTTP", address)
    }

    /// The bearer token that every HTTP request must carry, to the built-in server and to mounted
    /// routes. Needs the feature `http`. `SIGDUMP_HTTP_TOKEN`.
    pub fn http_token(self, token: &str) -> Self {
        self.set("HTTP_TOKEN", token)
    }
}

#[cfg(feature = "http")]
impl super::Dumper {
    /// The built-in server's routes, to mount in a server of your own. Needs the feature `http`.
    pub fn http_routes(&self) -> HttpRoutes {
        HttpRoutes::new(&self.core)
    }
}
