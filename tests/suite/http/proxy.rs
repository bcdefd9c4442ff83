//! nginx in front of a service, set up as the manual shows.

use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use crate::common::{Child, eventually, scratch_dir, section};

pub struct Proxy {
    /// Where it serves the page.
    pub url: String,
    _nginx: Child,
}

impl Proxy {
    pub fn start(service_port: u16) -> Self {
        let manual = section("http.md", "## Behind a proxy");
        let location = manual.split("```nginx\n").nth(1).unwrap().split("```").next().unwrap();
        let location = location.replace(":6060", &format!(":{service_port}"));
        // nginx cannot pick a free port, so it takes the service's port on another loopback address.
        let (home, address) = (Arc::new(scratch_dir()), format!("127.0.0.2:{service_port}"));
        let buffers = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"));
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {} server {{ listen {address}; {location} }} }}",
            buffers.concat()
        );
        std::fs::write(home.path().join("nginx.conf"), settings).unwrap();
        let mut command = Command::new("/usr/sbin/nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(home.path());
        let nginx = Child::spawn(command, home, Default::default());
        eventually("nginx to listen", || TcpStream::connect(&address).ok());
        Self { url: format!("http://{address}/sigdump/"), _nginx: nginx }
    }
}
