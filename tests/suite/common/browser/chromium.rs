//! Headless Chromium, driven through `chromedriver` on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{Child, http};

pub struct Chromium {
    port: u16,
    session: String,
    _driver: Child,
}

impl Chromium {
    pub fn start(home: Arc<TempDir>, downloads: &Path) -> Self {
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", home.path());
        let driver = Child::spawn(command, home, PathBuf::new());
        let greeting = driver.wait_for("started successfully");
        let port = greeting.trim_end_matches('.').rsplit(' ').next().unwrap().parse().unwrap();
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--window-size=1280,900",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2, EXCLUDE localhost",
        ];
        // Chromium does not start as root with its sandbox.
        arguments.extend((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
        let options = json!({ "args": arguments, "prefs": { "download.default_directory": downloads } });
        let wanted = json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "ALL" } });
        let body = json!({ "capabilities": { "alwaysMatch": wanted } }).to_string();
        let created = http::request(port, "POST", "/session", &[], &body).json();
        let session =
            created["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{created}")).to_owned();
        Self { port, session, _driver: driver }
    }

    /// Any WebDriver command of this session. One without a body is a `GET`.
    #[track_caller]
    pub fn send(&self, path: &str, body: &Value) -> Value {
        let (method, body) = if body.is_null() { ("GET", String::new()) } else { ("POST", body.to_string()) };
        let response =
            http::request(self.port, method, &format!("/session/{}/{path}", self.session), &[], &body);
        assert_eq!(response.status, 200, "{path} {body}: {}", response.text());
        response.json()["value"].take()
    }

    pub fn errors(&self) -> Vec<String> {
        let entries = self.send("se/log", &json!({ "type": "browser" }));
        let severe = entries.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE");
        severe.map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        http::request(self.port, "DELETE", &format!("/session/{}", self.session), &[], "");
    }
}
