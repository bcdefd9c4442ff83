//! Headless Chromium, driven through `chromedriver` on loopback.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Child, eventually, http};

pub struct Browser {
    port: u16,
    session: String,
    _driver: Child,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let home = Arc::new(tempfile::tempdir().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", home.path());
        let driver = Child::spawn(command, home, PathBuf::new());
        let port = driver
            .wait_for("started successfully")
            .trim_end_matches('.')
            .rsplit(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap();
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
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
        ];
        // Chromium does not start as root with its sandbox.
        arguments.extend((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
        let wanted =
            json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "ALL" } });
        let created = http::request(
            port,
            "POST",
            "/session",
            &[],
            &json!({ "capabilities": { "alwaysMatch": wanted } }).to_string(),
        )
        .json();
        let session =
            created["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{created}")).to_owned();
        let browser = Self { port, session, _driver: driver };
        browser.go(url);
        browser
    }

    /// Any WebDriver command of this session.
    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        let response = http::request(
            self.port,
            "POST",
            &format!("/session/{}/{path}", self.session),
            &[],
            &body.to_string(),
        );
        assert_eq!(response.status, 200, "{path}: {}", response.text());
        response.json()["value"].take()
    }

    pub fn go(&self, url: &str) {
        self.post("url", json!({ "url": url }));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// The first element that an XPath (if it starts with `/`) or a CSS selector finds, once there is one.
    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let using = if selector.starts_with('/') { "xpath" } else { "css selector" };
        eventually(selector, || {
            let found = self.post("elements", json!({ "using": using, "value": selector }));
            Some(found.get(0)?.as_object()?.values().next()?.as_str()?.to_owned())
        })
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("element/{}/click", self.element(selector)), json!({}));
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, text: &str) {
        let element = self.element(selector);
        self.post(&format!("element/{element}/clear"), json!({}));
        self.post(&format!("element/{element}/value"), json!({ "text": text }));
    }

    /// The visible text of the first element that a CSS selector finds.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        self.element(selector);
        self.eval(&format!("document.querySelector({}).innerText", json!(selector)))
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The errors in the console since the last call.
    pub fn errors(&self) -> Vec<Value> {
        let entries = self.post("se/log", json!({ "type": "browser" }));
        entries.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http::request(self.port, "DELETE", &format!("/session/{}", self.session), &[], "");
    }
}
