//! A real browser, used as a person would use it.

mod chromium;
mod firefox;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use self::chromium::Chromium;
use self::firefox::Firefox;
use super::{DEADLINE, eventually};

/// Makes two tests of each of these functions, which take a `&Browser`.
#[cfg(any(feature = "cli", feature = "http"))]
macro_rules! in_both_browsers {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::common::browser::Browser;

            #[test]
            #[ignore = "needs chromium and chromedriver"]
            fn in_chromium() {
                super::$name(&Browser::chromium());
            }

            #[test]
            #[ignore = "needs firefox-esr"]
            fn in_firefox() {
                super::$name(&Browser::firefox());
            }
        }
    )*};
}
#[cfg(any(feature = "cli", feature = "http"))]
pub(crate) use in_both_browsers;

/// WebDriver's letters for keys.
pub mod key {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const SHIFT: &str = "\u{e008}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const END: &str = "\u{e010}";
    pub const HOME: &str = "\u{e011}";
    pub const LEFT: &str = "\u{e012}";
    pub const UP: &str = "\u{e013}";
    pub const RIGHT: &str = "\u{e014}";
    pub const DOWN: &str = "\u{e015}";
}

enum Engine {
    Chromium(Chromium),
    Firefox(Firefox),
}

pub struct Browser {
    engine: Engine,
    /// Where it saves files.
    pub downloads: PathBuf,
}

impl Browser {
    pub fn chromium() -> Self {
        let home = Arc::new(tempfile::tempdir().unwrap());
        let downloads = home.path().join("downloads");
        Self { engine: Engine::Chromium(Chromium::start(home, &downloads)), downloads }
    }

    pub fn firefox() -> Self {
        let home = Arc::new(tempfile::tempdir().unwrap());
        let downloads = home.path().join("downloads");
        std::fs::create_dir(&downloads).unwrap();
        Self { engine: Engine::Firefox(Firefox::start(home, &downloads)), downloads }
    }

    /// In Chromium.
    pub fn open(url: &str) -> Self {
        let browser = Self::chromium();
        browser.go(url);
        browser
    }

    /// A command by its path in WebDriver and its name in Marionette.
    #[track_caller]
    fn send(&self, path: &str, name: &str, body: Value) -> Value {
        match &self.engine {
            Engine::Chromium(chromium) => chromium.send(path, &body),
            Engine::Firefox(firefox) => firefox.send(name, &body),
        }
    }

    pub fn go(&self, url: &str) {
        self.send("url", "Navigate", json!({ "url": url }));
    }

    pub fn back(&self) {
        self.send("back", "Back", json!({}));
    }

    pub fn reload(&self) {
        self.send("refresh", "Refresh", json!({}));
    }

    /// Into the page's first frame, or with `false` out of it.
    pub fn enter_frame(&self, inside: bool) {
        self.send("frame", "SwitchToFrame", json!({ "id": inside.then_some(0) }));
    }

    /// Goes to the second tab, once there is one.
    pub fn enter_new_tab(&self) {
        let current = self.send("window", "GetWindowHandle", Value::Null);
        let other = eventually("a new tab", || {
            let all = self.send("window/handles", "GetWindowHandles", Value::Null);
            all.as_array().unwrap().iter().find(|handle| **handle != current).cloned()
        });
        self.send("window", "SwitchToWindow", json!({ "handle": other }));
    }

    /// Firefox's window goes down to about 500 pixels only.
    pub fn set_width(&self, width: u32) {
        let metrics = json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        match &self.engine {
            Engine::Chromium(chromium) => chromium.send(
                "goog/cdp/execute",
                &json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": metrics }),
            ),
            Engine::Firefox(firefox) => {
                firefox.send("SetWindowRect", &json!({ "width": width, "height": 900 }))
            }
        };
        self.wait_until(&format!("innerWidth <= Math.max({width}, 500)"));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.send(
            "execute/sync",
            "ExecuteScript",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        eventually(condition, || (self.eval(&format!("Boolean({condition})")) == true).then_some(()));
    }

    /// The first element that an XPath (if it starts with `/`) or a CSS selector finds, once there is one.
    #[track_caller]
    fn element(&self, selector: &str) -> Value {
        let using = if selector.starts_with('/') { "xpath" } else { "css selector" };
        let query = json!({ "using": using, "value": selector });
        eventually(selector, || self.send("elements", "FindElements", query.clone()).get(0).cloned())
    }

    #[track_caller]
    fn send_to(&self, selector: &str, (path, name): (&str, &str), mut body: Value) {
        body["id"] = self.element(selector).as_object().unwrap().values().next().unwrap().clone();
        self.send(&format!("element/{}/{path}", body["id"].as_str().unwrap()), name, body);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.send_to(selector, ("click", "ElementClick"), json!({}));
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, text: &str) {
        self.send_to(selector, ("clear", "ElementClear"), json!({}));
        self.send_to(selector, ("value", "ElementSendKeys"), json!({ "text": text }));
    }

    /// Presses these keys in turn. Each may be several that are held together.
    pub fn press(&self, keys: &[&str]) {
        let stroke = |kind| move |letter: char| json!({ "type": kind, "value": letter });
        let chord = |held: &&str| {
            Vec::from_iter(held.chars().map(stroke("keyDown")).chain(held.chars().rev().map(stroke("keyUp"))))
        };
        let actions = Vec::from_iter(keys.iter().flat_map(chord));
        self.send(
            "actions",
            "PerformActions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": actions }] }),
        );
    }

    /// Moves the mouse to `part` of the way across an element.
    #[track_caller]
    fn move_to(&self, selector: &str, part: f64) -> Value {
        let origin = self.element(selector);
        let script = "arguments[0].scrollIntoView({ block: 'nearest' }); return arguments[0].getBoundingClientRect().width";
        let width = self.send("execute/sync", "ExecuteScript", json!({ "script": script, "args": [origin] }));
        json!({ "type": "pointerMove", "origin": origin, "x": ((part - 0.5) * width.as_f64().unwrap()).round() as i64, "y": 0, "duration": 0 })
    }

    fn use_mouse(&self, actions: &[Value]) {
        self.send(
            "actions",
            "PerformActions",
            json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }),
        );
    }

    #[track_caller]
    pub fn hover(&self, selector: &str) {
        self.use_mouse(&[self.move_to(selector, 0.4), self.move_to(selector, 0.5)]);
    }

    /// From one part of the way across an element to another.
    #[track_caller]
    pub fn drag(&self, selector: &str, from: f64, to: f64) {
        let [down, up] = button_strokes();
        self.use_mouse(&[self.move_to(selector, from), down, self.move_to(selector, to), up]);
    }

    /// With the middle button, which opens a link in a new tab.
    #[track_caller]
    pub fn middle_click(&self, selector: &str) {
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 1 }));
        self.use_mouse(&[self.move_to(selector, 0.5), down, up]);
    }

    /// How far the first element that a CSS selector finds is from the top of the window.
    #[track_caller]
    pub fn top_of(&self, selector: &str) -> f64 {
        self.eval(&format!("document.querySelector({}).getBoundingClientRect().top", json!(selector)))
            .as_f64()
            .unwrap()
    }

    /// With a person's pause between the two clicks.
    #[track_caller]
    pub fn double_click(&self, selector: &str) {
        let ([down, up], pause) = (button_strokes(), json!({ "type": "pause", "duration": 150 }));
        self.use_mouse(&[self.move_to(selector, 0.5), down.clone(), up.clone(), pause, down, up]);
    }

    /// The visible text of all that a CSS selector finds, each with single spaces.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let read = "(one) => (one.checkVisibility() ? one.innerText ?? one.textContent : '').trim().replace(/\\s+/g, ' ')";
        let script = format!("[...document.querySelectorAll({})].map({read})", json!(selector));
        // While one page gives way to the next, Firefox answers with nothing.
        super::eventually("a page to read", || serde_json::from_value(self.eval(&script)).ok())
    }

    /// That of the first element, once there is one.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        eventually(selector, || self.texts(selector).into_iter().next())
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, words: &str) {
        let deadline = Instant::now() + DEADLINE.mul_f64(0.9);
        eventually(words, || {
            let text = self.texts(selector).into_iter().next().unwrap_or_default();
            assert!(Instant::now() < deadline, "no {words:?} in {selector}, which has {text:?}");
            text.contains(words).then_some(())
        });
    }

    /// The errors in the console.
    pub fn errors(&self) -> Vec<String> {
        match &self.engine {
            Engine::Chromium(chromium) => chromium.errors(),
            Engine::Firefox(firefox) => firefox.errors(),
        }
    }
}

fn button_strokes() -> [Value; 2] {
    ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 }))
}
