//! What a reader chooses in a file, with recordings of the corpus.

use super::{set, view};
use crate::support::browser::{Browser, key};
use crate::support::offcpud::offcpud;
use crate::support::process::stdout_of;
use crate::support::{repository, scratch};
use std::path::Path;
use std::process::Command;

/// The address of the page for a scene.
fn page_of(scene: &str, directory: &Path) -> String {
    let [recording, page] = ["data", "html"].map(|it| directory.join(scene).with_extension(it));
    let packed = repository(&format!("tests/corpus/{scene}.data.xz"));
    let unpack = ["-c", "xz --decompress < \"$0\" > \"$1\""];
    stdout_of(Command::new("sh").args(unpack).arg(packed).arg(&recording));
    stdout_of(offcpud(&["report", "-o"]).arg(&page).arg(recording).env("TZ", "IST-5:30"));
    format!("file://{}", page.display())
}

#[test]
fn what_is_chosen_in_a_file_is_counted_alike_legible_and_kept_in_its_address() {
    let directory = scratch();
    let browser = Browser::at("about:blank");
    browser.travel_to("America/Los_Angeles");
    let pages = ["tomcat-deadlock", "memcached-beside-xz", "haproxy-cpu-quota", "php-slow-peer"]
        .map(|scene| page_of(scene, directory.path()));
    for page in &pages {
        browser.open(page);
        every_headline_has_the_figures_of_its_flame_graph(&browser);
    }
    search_takes_text_first_and_then_expressions(&browser);
    labels_stay_legible_in_a_search(&browser);
    browser.open(&pages[1]);
    a_link_gives_the_same_view(&browser, &pages[0]);
    browser.open(&pages[2]);
    a_click_shows_its_effect_on_a_small_screen(&browser);
    browser.assert_no_errors();
}

fn every_headline_has_the_figures_of_its_flame_graph(browser: &Browser) {
    let clicked = browser.eval(
        "[...document.querySelectorAll('.headline')].map((button) => {
            button.click();
            const terms = [...button.parentNode.querySelectorAll('dt')];
            const waits = terms.find((it) => it.textContent === 'waits')?.nextSibling;
            const texts = [button, waits, $('#flame-status'), $('.chosen b'), $('.chosen span')];
            return texts.map((it) => it?.textContent ?? '');
        })",
    );
    let clicked: Vec<[String; 5]> = serde_json::from_value(clicked).unwrap();
    assert!(!clicked.is_empty());
    let find = |pattern: &str, text: &str| {
        regex::Regex::new(pattern).unwrap().captures(text).map(|found| found[1].to_owned())
    };
    for texts in &clicked {
        let [headline, waits, flame, who, waited] = texts;
        let threads = find(r"(\d+) (threads of|\S+ processes)", headline).unwrap_or("1".into());
        assert_eq!(find(r"(\d+) threads?", flame).as_ref(), Some(&threads), "{texts:?}");
        if let Some(waits) = find(r"^(\d+(,\d+)*)", waits) {
            assert_eq!(find(r"([\d,]+) waits?", flame), Some(waits), "{texts:?}");
        }
        if let Some(time) = find(r"(?:waited|ran for|slept) ([\d.]+ \w+) (for|\[)", headline) {
            assert!(flame.starts_with(&format!("all: {time},")), "{texts:?}");
            assert!(waited.starts_with(&time), "{texts:?}");
            assert_eq!(find(r"×(\d+)", who).unwrap_or("1".into()), threads, "{texts:?}");
        }
    }
    browser.click("#only");
}

fn search_takes_text_first_and_then_expressions(browser: &Browser) {
    browser.eval("$('#idle').checked || $('#idle').click()");
    let names = "[...document.querySelectorAll('#findings .stack li')].map((it) => it.textContent)";
    let name = browser.eval(&format!("{names}.find((it) => it.includes('+0x'))"));
    let matched = |text: &str| {
        set(browser, "#search", text);
        browser.text("#matched")
    };
    let as_shown = matched(name.as_str().unwrap());
    assert!(!as_shown.starts_with("0 ns"), "{name}: {as_shown}");
    assert_eq!(matched(&format!("({}|none)", regex::escape(name.as_str().unwrap()))), as_shown);
    assert!(matched("unclosed(").starts_with("0 ns"));
}

/// Each label is compared with the pixel that it is drawn on.
fn labels_stay_legible_in_a_search(browser: &Browser) {
    const LEAST_CONTRAST: &str = "(() => {
        const [pen, ratios] = [$('#flame').getContext('2d'), []];
        const card = getComputedStyle($('#flame').parentNode).backgroundColor.match(/\\d+/g);
        const over = (top, alpha, below) => below.map((it, at) => top[at] * alpha + it * (1 - alpha));
        const linear = (it) => (it <= 10 ? it / 3294 : ((it / 255 + 0.055) / 1.055) ** 2.4);
        const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
        pen.fillText = (_, x, y) => {
            const { data } = pen.getImageData(x, y, 1, 1);
            const ground = over(data, data[3] / 255, card);
            const ink = pen.fillStyle.match(/\\w\\w/g).map((it) => parseInt(it, 16));
            const [a, b] = [light(ground), light(over(ink, pen.globalAlpha, ground))];
            ratios.push(Math.max(a / b, b / a));
        };
        $('#search').dispatchEvent(new Event('input'));
        delete pen.fillText;
        return ratios.length > 10 ? Math.min(...ratios) : 0;
    })()";
    set(browser, "#view", "wall");
    set(browser, "#search", "schedule");
    for _theme in 0..2 {
        browser.click("#theme");
        let contrast = browser.eval(LEAST_CONTRAST).as_f64().unwrap();
        assert!(contrast >= 4.5, "{contrast} in {}", view(browser)["theme"]);
    }
}

fn a_link_gives_the_same_view(browser: &Browser, elsewhere: &str) {
    let usual = view(browser);
    for control in ["#theme", ".headline", "#legend button + button", "#kernel"] {
        browser.click(control);
    }
    set(browser, "#thread", "memcached");
    set(browser, "#group", "thread");
    set(browser, "#search", "event");
    browser.press(&["f", key::DOWN, key::DOWN, key::ENTER, "t", key::RIGHT, key::ENTER].concat());
    let (chosen, link) = (view(browser), browser.eval("location.href"));
    let texts = chosen["texts"].as_array().unwrap();
    assert!(texts.iter().all(|text| text != ""), "{chosen}");
    assert!(!browser.text("#flame-status").starts_with("all:"));

    browser.reload();
    assert_eq!(view(browser), chosen);
    browser.open(elsewhere);
    browser.back();
    assert_eq!(view(browser), chosen);
    browser.leave(|browser| _ = browser.eval("location.hash = 'only=none&group=none&span=9-x'"));
    assert_eq!(view(browser), usual);
    browser.leave(|browser| _ = browser.eval(&format!("location.assign({link})")));
    assert_eq!(view(browser), chosen);

    set(browser, "#thread", "no such thread");
    assert_eq!(browser.eval("$('.finding:not([hidden])')"), serde_json::Value::Null);
}

fn a_click_shows_its_effect_on_a_small_screen(browser: &Browser) {
    browser.resize(400, 700);
    let is_seen = |css: &str| {
        let area = browser.eval(&format!("$({css:?}).getBoundingClientRect()"));
        (0.0..650.0).contains(&area["top"].as_f64().unwrap())
    };
    assert!(!is_seen("#flame"));
    browser.click(".headline");
    assert!(is_seen("#only") && is_seen("#flame"));
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= 400"), true);
}
