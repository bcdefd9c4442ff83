//! Headless Firefox, driven through Marionette on loopback. Debian has no `geckodriver`, and
//! Marionette takes the same commands as that does.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{Child, DEADLINE};

pub struct Firefox {
    stream: RefCell<BufReader<TcpStream>>,
    process: Child,
}

impl Firefox {
    pub fn start(home: Arc<TempDir>, downloads: &Path) -> Self {
        let preferences = json!({
            "marionette.port": 0,
            // With no name resolved, nothing but loopback is reached.
            "network.dns.disabled": true,
            "network.captive-portal-service.enabled": false,
            "network.connectivity-service.enabled": false,
            "dom.ipc.processPrelaunch.enabled": false,
            "browser.download.folderList": 2,
            "browser.download.dir": downloads,
            "browser.download.alwaysOpenPanel": false,
        });
        let lines = preferences
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| format!("user_pref({name:?}, {value});\n"));
        std::fs::write(home.path().join("user.js"), String::from_iter(lines)).unwrap();
        let mut command = Command::new("firefox-esr");
        command.args(["--headless", "--marionette", "--no-remote", "--profile"]).arg(home.path());
        command.env("HOME", home.path()).env("TMPDIR", home.path());
        let process = Child::spawn(command, home, PathBuf::new());
        let port: u16 = process.wait_for("Listening on port").rsplit(' ').next().unwrap().parse().unwrap();
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let firefox = Self { stream: RefCell::new(BufReader::new(stream)), process };
        assert_eq!(firefox.receive()["marionetteProtocol"], 3);
        firefox.send("NewSession", &json!({}));
        firefox.send("SetWindowRect", &json!({ "width": 1280, "height": 900 }));
        firefox
    }

    /// A message is its length, a colon, and JSON.
    fn receive(&self) -> Value {
        let (mut stream, mut length) = (self.stream.borrow_mut(), Vec::new());
        stream.read_until(b':', &mut length).unwrap();
        let length = String::from_utf8(length).unwrap().trim_end_matches(':').parse().unwrap();
        serde_json::from_reader(stream.by_ref().take(length)).unwrap()
    }

    #[track_caller]
    pub fn send(&self, command: &str, body: &Value) -> Value {
        let body = if body.is_null() { &json!({}) } else { body };
        let message = json!([0, 1, format!("WebDriver:{command}"), body]).to_string();
        self.stream
            .borrow_mut()
            .get_mut()
            .write_all(format!("{}:{message}", message.len()).as_bytes())
            .unwrap();
        let mut reply = self.receive();
        assert!(reply[2].is_null(), "{message}: {}", reply[2]["message"]);
        reply[3].get("value").cloned().unwrap_or_else(|| reply[3].take())
    }

    /// Those of pages. Firefox's own scripts log errors too.
    pub fn errors(&self) -> Vec<String> {
        let is_of_a_page = |line: &&str| {
            ["file:", "http:", "about:srcdoc"]
                .iter()
                .any(|start| line.contains(&format!("JavaScript error: {start}")))
        };
        self.process.log().lines().filter(is_of_a_page).map(str::to_owned).collect()
    }
}
