//! Headless Chromium, driven through WebDriver on loopback.

use super::process::Process;
use super::{PATIENCE, free_port, scratch, wait_until};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// WebDriver's codes for keys that type nothing.
pub mod key {
    pub const BACKSPACE: &str = "\u{e003}";
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const RIGHT: &str = "\u{e014}";
    pub const DOWN: &str = "\u{e015}";
}

/// One window. Dropping it ends the browser, which is in the driver's process group.
pub struct Browser {
    agent: ureq::Agent,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    /// Opens a file.
    pub fn on(file: &Path) -> Self {
        Self::at(&format!("file://{}", file.display()))
    }

    /// Opens a URL, and waits for the page to load.
    pub fn at(url: &str) -> Self {
        let (port, profile) = (free_port(), scratch());
        let mut driver = Command::new("chromedriver");
        let driver =
            Process::spawn(driver.arg(format!("--port={port}")).env("TMPDIR", profile.path()));
        driver.await_stdout("started successfully");
        let mut flags: Vec<_> = "--headless --disable-gpu --disable-quic --no-first-run \
            --disable-background-networking --disable-component-update --disable-sync \
            --disable-dev-shm-usage --no-proxy-server --window-size=1400,2000"
            .split_whitespace()
            .collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost");
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let mut browser = Self {
            agent: config.timeout_global(Some(PATIENCE)).build().into(),
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _profile: profile,
        };
        let wanted = json!({
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "SEVERE" },
            "timeouts": { "script": PATIENCE.as_millis() as u64 },
        });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.open(url);
        browser
    }

    /// Goes to a URL, and waits for the page to load.
    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// Does what leads to a page, and waits until that has loaded.
    #[track_caller]
    pub fn leave(&self, by: impl FnOnce(&Self)) {
        let loaded = || self.eval("document.readyState === 'complete' && performance.timeOrigin");
        let before = loaded();
        by(self);
        wait_until("another page has loaded", || ![&before, &json!(false)].contains(&&loaded()));
    }

    #[track_caller]
    pub fn reload(&self) {
        self.post("/refresh", json!({}));
    }

    #[track_caller]
    pub fn back(&self) {
        self.post("/back", json!({}));
    }

    /// The value of a JavaScript expression or promise, in which `$` is `querySelector`.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script = format!("const $ = (css) => document.querySelector(css); return {expression}");
        self.post("/execute/sync", json!({ "script": script, "args": [] }))
    }

    /// The text of the first element that a selector finds.
    #[track_caller]
    pub fn text(&self, css: &str) -> String {
        self.eval(&format!("$({css:?})?.textContent ?? ''")).as_str().unwrap().to_owned()
    }

    /// Waits until that text holds `words`.
    #[track_caller]
    pub fn await_text(&self, css: &str, words: &str) {
        wait_until(&format!("{css} says {words}"), || self.text(css).contains(words));
    }

    /// Presses each key in turn.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let press = |key: char| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key }));
        self.act("key", keys.chars().flat_map(press).collect());
    }

    /// Clicks the middle of an element.
    #[track_caller]
    pub fn click(&self, css: &str) {
        let found = self.post("/element", json!({ "using": "css selector", "value": css }));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/click"), json!({}));
    }

    /// Holds the button from one share of an element's width to another, `y` pixels below its top.
    #[track_caller]
    pub fn drag(&self, css: &str, from: f64, to: f64, y: f64) {
        let area = self.eval(&format!(
            "($({css:?}).scrollIntoView({{block: 'center'}}), $({css:?}).getBoundingClientRect())"
        ));
        let [left, top, width] = ["left", "top", "width"].map(|it| area[it].as_f64().unwrap());
        let go = |share: f64| json!({ "type": "pointerMove", "x": (left + share * width) as i64, "y": (top + y) as i64 });
        let button = |kind| json!({ "type": kind, "button": 0 });
        self.act("pointer", vec![go(from), button("pointerDown"), go(to), button("pointerUp")]);
    }

    /// Makes the system prefer a `light` or a `dark` theme.
    pub fn prefer(&self, theme: &str) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] });
        self.devtools("Emulation.setEmulatedMedia", features);
    }

    /// Puts the browser into a time zone, such as `Europe/Paris`.
    pub fn travel_to(&self, zone: &str) {
        self.devtools("Emulation.setTimezoneOverride", json!({ "timezoneId": zone }));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    /// Clicks an element, and returns the file that this saves into an empty directory.
    #[track_caller]
    pub fn download(&self, css: &str, directory: &Path) -> PathBuf {
        let allowed = json!({ "behavior": "allow", "downloadPath": directory });
        self.devtools("Browser.setDownloadBehavior", allowed);
        self.click(css);
        let saved = || {
            let mut files = std::fs::read_dir(directory).unwrap().map(|it| it.unwrap().path());
            files.find(|it| it.extension().is_some_and(|it| it != "crdownload") && !is_hidden(it))
        };
        wait_until("the file is saved", || saved().is_some());
        saved().unwrap()
    }

    /// Asserts that no script failed. An answer with an error's status is none of that.
    #[track_caller]
    pub fn assert_no_script_errors(&self) {
        let log = self.post("/se/log", json!({ "type": "browser" }));
        assert!(log.as_array().unwrap().iter().all(|it| it["source"] == "network"), "{log}");
    }

    /// Asserts that no script failed, and that nothing was refused or failed to load.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        assert_eq!(self.post("/se/log", json!({ "type": "browser" })), json!([]));
    }

    #[track_caller]
    fn devtools(&self, command: &str, parameters: Value) {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }));
    }

    #[track_caller]
    fn act(&self, device: &str, actions: Vec<Value>) {
        self.post(
            "/actions",
            json!({ "actions": [{ "type": device, "id": device, "actions": actions }] }),
        );
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let request = self.agent.post(format!("{}{path}", self.session));
        let mut answer = request.content_type("application/json").send(body.to_string()).unwrap();
        let text = answer.body_mut().read_to_string().unwrap();
        assert!(answer.status().is_success(), "{path} {body}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }
}

/// The browser begins a download under such a name.
fn is_hidden(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
